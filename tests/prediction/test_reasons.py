"""Reasons, against Shapley values that are found by scoring changed rows."""

import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest

import logitlab
from harness import ROOT, Project
from logitlab.base.errors import LogitlabError
from logitlab.commands.predict import predict
from logitlab.reader import text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMAT_1 = ROOT / "tests/fixtures/format_1"
ROWS = 300
STRAIGHT = {"splines": [], "interactions": [], "l2": 1.0}


def simulated(classes=2):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": random.normal(2, 1, ROWS),
            "b": random.exponential(3, ROWS),
            "c": random.normal(-1, 1, ROWS),
            "plan": random.choice(["basic", "plus", "pro"], ROWS, p=[0.6, 0.3, 0.1]),
        }
    )
    signal = frame.a * (frame.plan == "plus") + np.log(frame.b) + random.logistic(size=ROWS)
    return frame, pd.qcut(signal, classes, labels=False)


def fitted(frame, label, **model):
    params = {"model": STRAIGHT | model, "split": {"folds": None}}
    return logitlab.fit(frame.assign(label=label), "label", params).model


def log_odds(scored):
    if "runner_up" not in scored:
        first, second = scored.filter(like="probability_").to_numpy().T
        return np.log(second / first)
    second, first = np.sort(scored.filter(like="probability_").to_numpy())[:, -2:].T
    return np.log(first / second)


def contributions(row):
    names = row.filter(regex=r"^reason_\d+$")
    return {name: row[f"{rank}_log_odds"] for rank, name in names.items()}


def shapley_values(model, row, typical):
    """`typical` holds values for each column, which are averaged over independently."""

    def value(known):
        choices = [[row[name]] if name in known else typical[name] for name in typical]
        rows = pd.DataFrame(itertools.product(*choices), columns=list(typical))
        return log_odds(model.predict(rows, allow_drift=True)).mean()

    sizes = range(len(typical) + 1)
    values = {
        frozenset(s): value(s) for size in sizes for s in itertools.combinations(typical, size)
    }
    found = dict.fromkeys(typical, 0.0)
    for order in itertools.permutations(typical):
        for at, name in enumerate(order):
            gain = values[frozenset(order[: at + 1])] - values[frozenset(order[:at])]
            found[name] += gain / math.factorial(len(order))
    return found, values[frozenset()]


@pytest.mark.parametrize(
    "settings",
    [
        {"degree": 3},
        {"degree": 2, "standardize": False},
        {"interactions": [["a", "plan"], ["a", "c"]], "l2": 0},
        {"splines": ["b"], "interactions": [["a", "b"]], "l2": 0},
        {"splines": ["b"], "interactions": [["b", "plan"]]},
    ],
    ids=str,
)
def test_reasons_are_shapley_values_about_the_training_rows(settings):
    frame, label = simulated()
    model = fitted(frame, label, **settings)
    typical = {name: [frame[name].mean()] for name in "abc"} | {"plan": frame.plan}
    if "splines" in settings:
        typical["b"] = frame.b
    row = model.predict(frame.iloc[[7]], reasons=4).iloc[0]
    expected, base = shapley_values(model, row, typical)
    # A learnt curve's typical row counts the few rows in its tails as at the outer knots.
    tolerance = 0.02 if model.fit.settings.learns_shapes else 1e-3
    assert contributions(row) == pytest.approx(expected, abs=tolerance)
    assert row.typical_log_odds == pytest.approx(base, abs=tolerance)
    assert list(contributions(row)) == sorted(expected, key=lambda name: -abs(expected[name]))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_parts_add_up_to_the_log_odds(classes):
    frame, label = simulated(classes)
    frame.loc[:30, ["a", "b"]] = None
    model = fitted(frame, label, splines=["b"], interactions=[["b", "plan"], ["a", "c"]])
    frame.loc[25:40, "plan"] = "unseen"
    scored = model.predict(frame, reasons=2)
    np.testing.assert_allclose(
        scored.filter(like="log_odds").sum(axis=1), log_odds(scored), 0, 1e-6
    )
    assert (scored.reason_1_log_odds.abs() >= scored.reason_2_log_odds.abs()).all()
    if classes > 2:
        second = scored.filter(like="probability_").to_numpy().argsort()[:, -2]
        assert scored.runner_up.tolist() == [int(model.classes[at]) for at in second]


@pytest.mark.parametrize("name", ["classifier", "gda", "naive_bayes", "softmax"])
def test_a_model_of_format_1_has_reasons(name):
    model = logitlab.load_model(FORMAT_1 / f"{name}.json")
    scored = model.predict(FORMAT_1 / "rows.csv", reasons=99)
    assert set(contributions(scored.iloc[0])) == {each.name for each in model.encoder.columns}
    assert (scored.other_log_odds == 0).all()
    np.testing.assert_allclose(scored.filter(like="log_odds").sum(axis=1), log_odds(scored), 1e-4)


def test_the_command_gives_the_same_reasons_in_blocks(tmp_path, monkeypatch):
    model, rows = FORMAT_1 / "classifier.json", FORMAT_1 / "training.csv"
    done = Project(tmp_path).shell("logitlab", "predict", rows, "--model", model, "--reasons", 2)
    assert list(pd.read_csv(io.StringIO(done.stdout)))[-6:] == [
        *("reason_1", "reason_1_log_odds", "reason_2", "reason_2_log_odds"),
        *("other_log_odds", "typical_log_odds"),
    ]
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    predict(rows, tmp_path / "scored.csv", model, reasons=2)
    assert (tmp_path / "scored.csv").read_text() == done.stdout


@pytest.mark.parametrize(("name", "reasons"), [("classifier", -1), ("polyfit", 1)])
def test_reasons_that_cannot_be_given_are_refused(name, reasons):
    with pytest.raises(LogitlabError, match="reasons"):
        predict(FORMAT_1 / "rows.csv", None, FORMAT_1 / f"{name}.json", reasons=reasons)


def test_a_dict_is_one_row():
    model = logitlab.load_model(FORMAT_1 / "classifier.json")
    expected = pd.read_csv(FORMAT_1 / "classifier.expected.csv").filter(like="probability_")
    typed = pd.read_csv(FORMAT_1 / "rows.csv", parse_dates=["day"])
    written = pd.read_csv(FORMAT_1 / "rows.csv", dtype=str, keep_default_na=False)
    for frame in (typed, written):
        found = pd.DataFrame(map(model.predict, frame.to_dict("records")))
        assert list(found) == ["prediction", *expected]
        np.testing.assert_allclose(found[list(expected)], expected, atol=1e-9)
    row = written.iloc[0].to_dict()
    assert model.predict(row | {"tags": [1, 2]}, reasons=1)["reason_1"] in row
    for change, cause in (({"a": "many"}, "not a number"), ({"town": [1, 2]}, "several values")):
        with pytest.raises(LogitlabError, match=cause):
            model.predict(row | change)


@pytest.mark.parametrize(("toward", "sign"), [(1, 1), ("No", -1)])
def test_reasons_toward_a_class_are_those_that_push_that_way(toward, sign):
    frame, label = simulated()
    model = fitted(frame, label)
    every, found = model.predict(frame, reasons=4), model.predict(frame, reasons=3, toward=toward)
    for at, row in every.iterrows():
        pushes = {name: sign * x for name, x in contributions(row).items() if sign * x > 0}
        given = {name: x for name, x in contributions(found.loc[at]).items() if pd.notna(name)}
        assert list(given) == sorted(pushes, key=pushes.get, reverse=True)[:3]
        assert given == pytest.approx({name: pushes[name] for name in given})
    assert found.reason_3.isna().equals(found.reason_3_log_odds.isna())
    np.testing.assert_allclose(
        found.filter(like="_log_odds").sum(axis=1), sign * log_odds(found), atol=1e-6
    )
    for options, cause in [({"reasons": 1, "toward": "2"}, "no class"), ({"toward": 1}, "number")]:
        with pytest.raises(LogitlabError, match=cause):
            model.predict(frame, **options)


def test_reasons_toward_one_of_several_classes_are_against_its_best_rival():
    frame, label = simulated(classes=3)
    found = fitted(frame, label).predict(frame, reasons=2, toward=2)
    rivals = found[["probability_0", "probability_1"]]
    expected = np.log(found.probability_2 / rivals.max(axis=1))
    np.testing.assert_allclose(found.filter(like="_log_odds").sum(axis=1), expected, atol=1e-6)
    assert found.runner_up.tolist() == rivals.to_numpy().argmax(axis=1).tolist()
    assert found.reason_1_log_odds.min() > 0
