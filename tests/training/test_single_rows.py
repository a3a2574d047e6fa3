"""No one row shows through a model's numbers, and a blank moves no row."""

import gc
import weakref
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitlab
from logitlab import LogitClassifier
from logitlab.training.additive.axes import Axis
from logitlab.training.additive.knots import quantile_knots

AUTO = {"l2": "auto", "splines": "auto", "interactions": "auto"}


def table(rows=1300, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.lognormal(size=rows), random.normal(size=rows)
    label = random.random(rows) < expit(3 * np.exp(-((np.log(a) - 0.6) ** 2) * 4) + b - 2)
    return random, pd.DataFrame({"a": a, "b": b, "label": label.astype(int)})


def test_the_rare_values_of_a_column_of_zeros_become_means_of_five():
    rare = np.sort(np.random.default_rng(0).uniform(1000, 9000, 26))
    knots = quantile_knots(np.append(np.zeros(1274), rare), np.ones(1300), 240, fewest_rows=5)
    assert knots[0] == 0
    np.testing.assert_allclose(knots[1:], rare[:20].reshape(4, 5).mean(axis=1), atol=50)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("others", [np.nan, 0])
def test_no_difference_of_the_folds_means_is_a_cell(project, others, degree):
    random, frame = table(400)
    cells = random.uniform(-9000, 9000, 9).round(2)
    frame["rare"] = np.append(cells, np.full(391, others))
    project.use(frame).set({"split.folds": 5, "model.degree": degree}).run(until="train_gd")
    whole = project.json("models/gd.json")
    models = [whole, *whole["fold_models"].values()]
    means = [n["fill"] for m in models for n in m["encoder"]["numbers"][2:]]
    assert len(means) > 3
    counts = [range(5, 10) if others else (m["fit"]["rows"],) for m in models]
    sums = [np.array(count) * mean for count, mean in zip(counts, means, strict=False)]
    found = np.hstack([np.subtract.outer(*pair).ravel() for pair in combinations(sums, 2)])
    assert not np.isclose(np.abs(found)[:, None], np.abs(cells), rtol=1e-4).any()


def test_a_lone_huge_value_is_not_the_standard_deviation_times_a_known_factor():
    random, frame = table()
    frame["salary"] = np.append(98_765_432.11, random.normal(50_000, 9000, 1299))
    model = logitlab.fit(frame, "label", {"model": {"l2": 1, "splines": []}}).model
    salary = next(each for each in model.encoder.numeric if each.name == "salary")
    guesses = np.array([salary.std * 1300**0.5, (salary.mean - 50_000) * 1300])
    assert (np.abs(guesses / 98_765_432.11 - 1) > 0.01).all()
    assert 0.7 < salary.std / frame.salary.std() < 1.42


def test_a_lone_row_shows_in_no_cell_of_a_pair():
    """Its weights on the four corners around it are the products of its places along both sides."""
    random = np.random.default_rng(0)
    a = random.uniform(size=400)
    frame = pd.DataFrame({"a": a, "b": a + random.normal(0, 0.02, 400), "label": a * 400 // 1 % 2})
    frame.loc[0, ["a", "b"]] = 0.13, 0.87
    settings = {"model": {"splines": ["a", "b"], "interactions": [["a", "b"]], "l2": 0, "l1": 1}}
    pair = logitlab.fit(frame, "label", settings).model.fit.effects[-1]
    along_a, along_b = (
        np.interp(0.13, pair.points[0][:2], [1, 0]),
        np.interp(0.87, pair.points[1][-2:], [0, 1]),
    )
    corner = np.reshape(pair.shares, (5, 5))[0, -1] * 400
    assert abs(corner - along_a * along_b) > 0.1


@pytest.mark.parametrize("rows", [3000, 60_000])
@pytest.mark.filterwarnings("ignore:.*with a")
def test_a_blank_in_a_curved_column_adds_nothing_to_the_typical_row(rows):
    _, frame = table(rows)
    model = logitlab.fit(frame, "label").model
    assert model.encoder.shapes["a"] == "curve"
    scored = model.predict({"a": None, "b": 0.3}, reasons=2)
    assert (scored["reason_2"], scored["reason_2_log_odds"]) == ("a", pytest.approx(0, abs=0.03))
    others = model.predict(frame.assign(b=0.3)).probability_1
    mean_log_odds = np.log(others / (1 - others)).mean()
    assert scored["probability_1"] == pytest.approx(expit(mean_log_odds), abs=0.01)


def test_a_fit_leaves_no_column_of_its_subsample_to_the_garbage_collector():
    _, frame = table()
    gc.collect()
    gc.disable()
    try:
        LogitClassifier(**AUTO).fit(frame[["a", "b"]], frame.label)
        left = [weakref.ref(each) for each in gc.get_objects() if isinstance(each, Axis)]
    finally:
        gc.enable()
    assert not left


def test_clustered_errors_are_the_same_bytes_under_any_budget(project, monkeypatch):
    random, frame = table(120_000)
    frame = frame.assign(person=random.integers(30_000, size=120_000), c=frame.b**2, d=frame.b**3)
    frame["town"] = random.choice(list("pqrstuvw"), 120_000)
    project.use(frame).set({"split.method": "group", "split.group": "person"}).run(until="train_gd")
    roomy = (project.root / "models/gd.json").read_bytes()
    monkeypatch.setenv("LOGITLAB_MEMORY", "20MB")
    assert (project.run("train_gd").root / "models/gd.json").read_bytes() == roomy


def test_a_flipped_sign_in_the_lesson_is_blamed_and_not_the_empty_rate(project):
    lesson = project.root / "src/gradient_descent.py"
    lesson.write_text(lesson.read_text().replace("w = w - rate", "w = w + rate"))
    project.set({"train_gd.solver": "gd"}).run(until="split")
    said = project.shell("python", "src/train_gd.py", check=False).stderr
    assert "your edits to src/gradient_descent.py" in said
    assert "leave it empty" not in said
