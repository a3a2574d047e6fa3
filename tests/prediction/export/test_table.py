"""Rows that are scored from the exported table alone, by the manual's rule, against `predict`."""

import csv
import io
import json
from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import logitlab
from harness import ROOT
from logitlab.base.errors import LogitlabError
from logitlab.base.records import save_model
from logitlab.commands.export import export
from logitlab.model.encoder import Encoder
from logitlab.prediction.effect_table import effect_table
from logitlab.prediction.python_module import python_module

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

POINTS = {"score": 600, "odds": 50, "double": 20}
PAIRS = [["age", "months"], ["plan", "debt"], ["plan", "zip"], ["joined", "owner"]]
SHAPES = {
    "curves": {"splines": ["age", "months", "joined"], "interactions": PAIRS},
    "lines": {"splines": [], "interactions": [["age", "debt"], ["plan", "months"]], "l2": 0},
    "three classes": {"splines": ["months"], "interactions": PAIRS[:2]},
    "by default": {},
}


def applicants(seed, rows=900):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.uniform(18, 80, rows).round(1),
            "debt": random.lognormal(8, 1, rows).round(),
            "months": random.choice([-7, -8, *range(40)], rows, p=[0.1, 0.1, *[0.02] * 40]),
            "owner": random.integers(0, 2, rows),
            "plan": random.choice(["basic", "plus", "=1+1", None], rows),
            "zip": random.choice(["101", "202", "303"], rows),
            "joined": (np.datetime64("2020-01-01") + random.integers(0, 900, rows)).astype(str),
        }
    )
    risk = ((frame.age - 45) / 20) ** 2 + 2 * (frame.months == -7) - frame.months.clip(0) / 20
    risk += frame.owner + (frame.plan == "plus") * frame.debt / 9000 + random.logistic(size=rows)
    frame.loc[:59, "age"], frame.loc[40:99, "months"], frame.loc[90:129, "debt"] = None, None, -999
    return frame, risk


@cache
def fitted(kind):
    frame, risk = applicants(0)
    is_binary = kind != "three classes"
    data = {"categorical": ["zip"], "special": {"months": []}, "read": {"missing": ["-999"]}}
    params = {
        "data": data | {"derive": {"load": "debt / age"}},
        "model": SHAPES[kind],
        "split": {"folds": None},
        "evaluate": {"points": POINTS if is_binary else None},
    }
    frame["label"] = pd.qcut(risk, 2 if is_binary else 3, labels=False)
    return with_codes(logitlab.fit(frame, "label", params).model)


def with_codes(model):
    """Make -7 and -8 codes of `months`, with effects of their own, whatever shapes were fitted."""

    def coded(part):
        return part | {"special": [-7, -8]} if part.get("name") == "months" else part

    content = json.loads(model.model_dump_json(), object_hook=coded)
    old, terms = model.encoder.terms, Encoder(**content["encoder"]).terms
    content["coefficients"] = [
        [own[old.index(term)] if term in old else (1 + at) * float(term[-1]) / 9 for term in terms]
        for at, own in enumerate(model.coefficients)
    ]
    return type(model)(**content)


def new_rows():
    frame = applicants(1, 200)[0].astype({"debt": float})
    odd = {
        "age": [1, 130, 2000],
        "debt": [-5e4, 9e6],
        "months": [-7.5, -50, 900],
        "plan": ["unheard of", "-999"],
        "zip": ["404", None],
        "joined": ["1980-02-29", "2090-01-01", None],
        "owner": [None],
    }
    changed = [frame[130:138].assign(**{name: x}) for name, values in odd.items() for x in values]
    return pd.concat([frame, *changed], ignore_index=True)


def number(text):
    return float(np.datetime64(text, "ms").astype(float) if text[4:5] == "-" else text)


def weights(labels, value):
    """How much each of an effect's values counts for one cell."""
    if pd.isna(value):
        return {"(missing)": 1}
    if "(other)" in labels:
        return {value if value in labels else "(other)": 1}
    if not isinstance(value, str) and (code := f"(code {value:g})") in labels:
        return {code: 1}
    knots = [each for each in labels if not each.startswith("(")]
    x, places = number(str(value)), list(map(number, knots))
    return {k: np.interp(x, places, own) for k, own in zip(knots, np.eye(len(knots)), strict=True)}


def by_hand(table, frame, column="log_odds"):
    effects = defaultdict(dict)
    for line in table:
        if line["value"] == "(derived as)":
            known = frame.replace({"debt": {-999: np.nan}}).astype({"age": float})
            frame = frame.assign(**{line["effect"]: known.eval(line["other_value"])})
        else:
            cell = tuple(line[key].removeprefix("'") for key in ("value", "other_value"))
            effects[line["effect"]][cell] = float(line[column])
    totals = np.full(len(frame), effects.pop("(intercept)")["", ""])
    for effect, cells in effects.items():
        labels = [list(dict.fromkeys(side)) for side in zip(*cells, strict=True)]
        for at, row in enumerate(frame[effect.split(":")].to_numpy(object)):
            first, second, *_ = [*map(weights, labels, row), {"": 1}]
            totals[at] += sum(cells[a, b] * first[a] * second[b] for a in first for b in second)
    return totals


def table_of(model):
    return list(csv.DictReader(io.StringIO(effect_table(model))))


@pytest.mark.parametrize("kind", ["curves", "lines", "by default"])
def test_the_table_alone_gives_the_answers_of_predict(kind):
    table, rows = table_of(fitted(kind)), new_rows()
    expected = fitted(kind).predict(rows, allow_drift=True)
    assert list(table[0]) == ["effect", "value", "other_value", "log_odds", "points"]
    np.testing.assert_allclose(expit(by_hand(table, rows)), expected.probability_1, atol=1e-6)
    np.testing.assert_allclose(by_hand(table, rows, "points"), expected.score, atol=1e-3)
    assert not any(line["value"].startswith("=") for line in table)


def test_each_of_several_classes_has_its_own_rows():
    model, rows = fitted("three classes"), new_rows()
    table = table_of(model)
    logits = [by_hand([x for x in table if x["class"] in (own, "")], rows) for own in "012"]
    expected = model.predict(rows, allow_drift=True).filter(like="probability_")
    np.testing.assert_allclose(softmax(np.transpose(logits), axis=1), expected, atol=1e-6)


def test_a_line_is_two_knots_and_a_curve_has_only_those_at_which_it_bends():
    model = fitted("curves")
    curve, span = model.encoder.curves_and_pairs[0]
    heights, coefficients = np.clip(curve.knots, curve.knots[2], curve.knots[5]), model.coefficients
    straightened = [
        [*coefficients[0][: span.start], *heights, *coefficients[0][span.start + len(heights) :]]
    ]
    table = table_of(model.model_copy(update={"coefficients": straightened}))
    values = [line["value"] for line in table if line["effect"] == curve.name]
    assert [float(x) for x in values if x[0] != "("] == [curve.knots[2], curve.knots[5]]
    assert [x["value"] for x in table if x["effect"] == "owner"] == [
        "0",
        "1",
        "(code -999)",
        "(missing)",
    ]


def test_a_plain_model_reads_as_its_equation():
    frame, risk = applicants(0)
    frame = frame[200:][["age", "zip"]].assign(label=risk > 1)
    params = {"data": {"categorical": ["zip"]}, "model": {"l2": 0}, "split": {"folds": None}}
    result = logitlab.fit(frame, "label", params)
    table = pd.read_csv(io.StringIO(effect_table(result.model))).set_index(["effect", "value"])
    found = [
        table.log_odds.iloc[0],
        table.log_odds["age", "1000000"] / 1e6,
        table.log_odds["zip", "202"],
    ]
    assert found == pytest.approx(result.coefficients.estimate[:3].tolist())


@pytest.mark.parametrize("splines", [["rate"], "auto"])
def test_limits_are_spelled_without_errors_of_rounding(splines):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"rate": random.uniform(0.1, 0.8, 600).round(3)})
    frame["label"] = 6 * frame.rate + random.logistic(size=600) > 3
    params = {"model": {"splines": splines}, "split": {"folds": None}}
    model = logitlab.fit(frame, "label", params).model
    table = table_of(model)
    assert max(len(line["value"]) for line in table[1:]) <= len("(missing)")
    rows = pd.DataFrame({"rate": [-9, -0.5, 0.4, 1.4, 9]})
    expected = model.predict(rows).probability_true
    np.testing.assert_allclose(expit(by_hand(table, rows)), expected, atol=1e-8)


def test_powers_are_refused_and_nothing_is_written(tmp_path):
    frame, risk = applicants(0)
    params = {"model": {"degree": 2}, "split": {"folds": None}}
    model = logitlab.fit(frame[["age"]].assign(label=risk > 1), "label", params).model
    save_model(model, tmp_path / "model.json")
    with pytest.raises(LogitlabError, match="has powers"):
        export("table", None, tmp_path / "out.csv", tmp_path / "model.json")
    assert not (tmp_path / "out.csv").exists()
    for _ in range(2):
        export("table", None, tmp_path / "out.csv", ROOT / "tests/fixtures/format_1/softmax.json")


def test_points_follow_the_odds_and_are_for_two_classes():
    scored = fitted("curves").predict(new_rows()[:200])
    odds = scored.probability_0 / scored.probability_1
    np.testing.assert_allclose(scored.score, 600 + 20 * np.log2(odds / 50), atol=1e-4)
    frame, risk = applicants(0, 200)
    frame = frame[["age"]].assign(label=pd.qcut(risk, 3, labels=False))
    for points, cause in [
        (POINTS, "evaluate.points is for two classes"),
        ({"score": 600, "odds": 50}, "evaluate.points.double is missing"),
        (POINTS | {"odds": 0}, "evaluate.points.odds is 0"),
    ]:
        with pytest.raises(LogitlabError, match=cause):
            logitlab.fit(frame, "label", {"evaluate": {"points": points}})


@pytest.mark.parametrize("kind", ["curves", "lines"])
def test_sql_and_python_apply_points_and_special_codes(database, kind):
    model, frame = fitted(kind), new_rows()
    assert "months=-7" in model.encoder.terms
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    exec(python_module(model), module := {})
    expected = model.predict(frame, allow_drift=True)
    for found in (database.score(model, rows), list(map(module["predict"], rows))):
        for name, margin in (("probability_1", 1e-9), ("score", 1e-6)):
            np.testing.assert_allclose([row[name] for row in found], expected[name], atol=margin)
