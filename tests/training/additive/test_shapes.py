"""Plain shapes, required directions, codes, tails and cliffs, against simulated truths."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import logitlab
from designs import drawn, normal_columns
from logitlab import LogitClassifier
from logitlab.base.errors import LogitlabError
from logitlab.prediction.python_module import python_module

AUTO = {"splines": "auto", "interactions": "auto", "l2": "auto", "allow_drift": True}
ONE_FIT = {"split": {"method": "stratified", "folds": None, "test_size": 0}}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of rows far from the training rows


def loss(model, X, y):
    return -model.predict_log_proba(X)[np.arange(len(y)), y].mean()


def along(model, rows, name, values):
    """The log-odds of each row as one column takes each value: an array of values by rows."""
    varied = pd.concat([rows] * len(values)).assign(**{name: np.repeat(values, len(rows))})
    return model.decision_function(varied).reshape(len(values), -1)


def turns(heights):
    moves = np.diff(heights)
    return np.count_nonzero(np.diff(np.sign(moves[np.abs(moves) > 1e-6])))


def curves(model):
    return {term.split("@")[0] for term in model.terms_ if "@" in term and ":" not in term}


def pairs(model):
    crossed = (term.split(":") for term in model.terms_ if ":" in term)
    return {tuple(side.split("@")[0].split("=")[0] for side in sides) for sides in crossed}


def test_each_curve_has_the_turns_of_its_truth_and_noise_has_no_curve():
    right = false = 0
    for seed in range(10):
        random, x = normal_columns(seed, 3000, 5)
        truth = np.tanh(3 * x.x0) - np.abs(x.x1) + np.sin(2 * x.x2.clip(-2.3, 2.3)) + x.x3 / 2
        model = LogitClassifier(**AUTO).fit(x, drawn(random, truth))
        found = [along(model, x[:1], name, np.linspace(-2, 2, 81))[:, 0] for name in x]
        right += [turns(each) for each in found[:3]] == [0, 1, 2]
        false += len(curves(model) & {"x3", "x4"})
    assert right >= 9
    assert false <= 1


def test_a_pair_brings_no_wiggle_back():
    random, x = normal_columns(0, 6000, 2)
    model = LogitClassifier(**AUTO).fit(x, drawn(random, 6 * expit(3 * x.x0) * expit(3 * x.x1) - 2))
    assert pairs(model) == {("x0", "x1")}
    assert np.diff(along(model, x[:300], "x0", np.linspace(-3, 3, 61)), axis=0).min() > -1e-12


@pytest.fixture(scope="module")
def contrary():
    """x0 rises and falls, by itself and in pairs, and the line of x3 falls."""
    random, x = normal_columns(0, 5000, 4)
    x["kind"] = random.choice(list("abcdefghijklmnop"), len(x), p=[0.25] + [0.05] * 15)
    truth = np.sin(2 * x.x0) + x.x0 * (x.x1 + 2 * (x.kind == "a")) + x.x0 * np.abs(x.x2) - x.x3
    x.loc[random.random(len(x)) < 0.1, "x1"] = np.nan
    return x, drawn(random, truth)


@pytest.mark.parametrize(
    "options",
    [
        AUTO,
        AUTO | {"splines": [], "interactions": [["x0", "kind"], ["x0", "x1"]], "l2": 2.0},
        {"allow_drift": True, "standardize": False},
    ],
)
def test_a_required_direction_holds_for_any_row(contrary, options):
    x, y = contrary
    signs = {"x0": 1, "x1": -1, "x3": 1}
    monotone = {name: "up" if sign > 0 else "down" for name, sign in signs.items()}
    model = LogitClassifier(**options, monotone=monotone).fit(x, y)
    assert bool(pairs(model)) == ("interactions" in options)
    random, rows = normal_columns(1, 200, 4)
    rows = (rows * random.choice([1, 5, 100, np.nan], rows.shape)).assign(
        kind=random.choice([*"abcdefghijklmnop", "unseen", None], len(rows))
    )
    values = np.concatenate([[-1e6, -20], np.linspace(-9, 9, 181), [20, 1e6]])
    for name, sign in signs.items():
        logits = along(model, rows, name, values)
        assert (sign * np.diff(logits, axis=0) >= -1e-14 * np.abs(logits).max()).all()
    assert np.ptp(along(model, x[:50], "x0", [-1, 1]).mean(axis=1)) > 1


def test_a_required_direction_reaches_the_check_and_the_export(contrary):
    x, y = contrary
    result = logitlab.fit(x.assign(y=y), "y", ONE_FIT | {"model": {"monotone": {"X0": "up"}}})
    assert result.summary.agreeing_digits >= 3
    exec(python_module(result.model), module := {})
    for row in x[:20].to_dict("records"):
        risks = [module["predict"](row | {"x0": at / 4})["probability_1"] for at in range(-12, 13)]
        assert risks == sorted(risks)


@pytest.mark.parametrize(
    ("classes", "params", "message"),
    [
        (3, {}, "has 3 classes"),
        (2, {"model": {"l2": 0}}, "needs a ridge"),
        (2, {"model": {"l1": 1}}, "needs a ridge"),
        (2, {"model": {"degree": 2}}, "needs a ridge"),
        (2, {"model": {"monotone": {"kind": "up"}}}, "holds categories"),
        (2, {"model": {"monotone": {"x00": "up"}}}, 'Did you mean "x0"'),
        (2, {"model": {"monotone": {"x0": "rising"}}}, "up"),
        (2, {"data": {"derive": {"square": "x0 * x0"}}}, "is derived from"),
    ],
)
def test_a_direction_that_cannot_hold_is_an_error(contrary, classes, params, message):
    table = contrary[0][:300].assign(y=np.arange(300) % classes)
    params = params | {"model": {"monotone": {"x0": "up"}} | params.get("model", {})}
    with pytest.raises(LogitlabError, match=message):
        logitlab.fit(table, "y", params)


@pytest.mark.parametrize(("setting", "count"), [("auto", 10), (2, 2), (0, 0)])
def test_pairs_are_capped_and_the_strongest_come_first(setting, count):
    random, x = normal_columns(0, 5000, 6)
    crossed = [(one, other) for one in x for other in x if one < other]
    truth = sum(x[one] * x[other] for one, other in crossed + crossed[:2] * 2) / 3
    model = LogitClassifier(**AUTO | {"interactions": setting}).fit(x, drawn(random, truth))
    assert len(pairs(model)) == count
    assert pairs(model) >= set(crossed[: min(count, 2)])


@pytest.mark.parametrize(
    ("codes", "settings"),
    [([-9, -8, -7], {}), ([-1], {}), ([999], {}), ([-9999], {}), ([-9, -7], {"l2": 0})],
)
def test_codes_are_found_and_are_levels(codes, settings):
    random = np.random.default_rng(0)
    months, is_code = random.poisson(20, 20_000), random.random(20_000) < 0.3
    months = np.where(is_code, random.choice(codes, 20_000), months)
    y = drawn(random, np.where(is_code, months == codes[-1], (months - 20) / 10))
    params = ONE_FIT | {"model": settings}
    result = logitlab.fit(pd.DataFrame({"months": months, "y": y}), "y", params)
    rows = result.model.encoder.report(np.array(result.model.coefficients))[0]
    found = dict(zip(result.model.encoder.terms[1:], rows[1:], strict=True))
    expected = {f"months={code}": float(code == codes[-1]) for code in codes}
    assert found == pytest.approx({"months": 0.1} | expected, abs=0.15)
    assert found["months"] == pytest.approx(0.1, abs=0.01)
    assert "are levels" in result.summary.columns["months"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.normal(8, 4, 2000).round(),
        lambda random: random.binomial(30, 0.2, 2000) - 3,
        lambda random: random.integers(-3, 4, 2000),
        lambda random: random.choice([1, 2, 5, 100], 2000),
        lambda random: random.lognormal(3, 1.5, 2000).round().clip(max=1000),
    ],
)
def test_ordinary_numbers_are_no_codes(draw):
    random = np.random.default_rng(0)
    x = pd.DataFrame({"x": draw(random)})
    model = LogitClassifier(**AUTO).fit(x, drawn(random, x.x > x.x.median()))
    assert not [term for term in model.terms_ if term.startswith("x=") and "missing" not in term]


def test_a_declared_code_is_no_quantity_even_if_training_never_saw_it():
    random, x = normal_columns(0, 3000, 2)
    y = drawn(random, np.abs(x.x0) + x.x0 * x.x1)
    x.loc[:200, "x0"] = 1.5
    model = logitlab.fit(x.assign(y=y), "y", ONE_FIT | {"data": {"special": [1.5, 50]}}).model
    assert [term for term in model.encoder.terms if term[3:] in ("1.5", "50")] == ["x0=1.5"]
    scored = model.predict(pd.DataFrame({"x0": [50, x.x0[201:].mean()], "x1": 1.0}))
    assert np.ptp(scored.probability_1) < 1e-9
    assert not scored.extrapolated.any()


def test_a_parabola_keeps_bending_at_its_ends_and_the_band_covers_there():
    covered = []
    for seed in range(15):
        random, x = normal_columns(seed, 5000, 1)
        table = x.assign(y=drawn(random, 0.4 * x.x0**2 - 1))
        (curve,) = logitlab.fit(table, "y", ONE_FIT).model.fit.effects
        truth = 0.4 * np.square(curve.points[0])
        errors = np.abs(truth - truth @ curve.shares - curve.values[0])
        covered += list((errors < curve.margins[0])[[0, 1, -2, -1]])
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize("seed", [10_003, 10_005, 10_046])
def test_a_column_with_a_very_long_tail_gets_its_curve(seed):
    """A line fits its largest values with certainty, so the first steps of a curve overshoot."""
    random, logs = normal_columns(seed, 23_000, 2)
    truth = 1.2 * logs.x0 + 0.5 * logs.x1
    x, y = np.exp(2 * logs), drawn(random, truth)
    model = LogitClassifier(**AUTO).fit(x[:3000], y[:3000])
    least = np.logaddexp(0, (1 - 2 * y) * truth)[3000:].mean()
    assert loss(model, x[3000:], y[3000:]) < least + 0.005


def test_a_trend_in_time_goes_on():
    random = np.random.default_rng(0)
    days = random.integers(0, 1000, 20_000)

    def dated(days):
        return pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})

    y = drawn(random, days / 250 - 4 + 1.5 * (days < 200))
    model = LogitClassifier(**AUTO).fit(dated(days), y)
    assert curves(model) == {"day"}
    assert model.predict_proba(dated([1365]))[0, 1] == pytest.approx(expit(1365 / 250 - 4), abs=0.1)


@pytest.mark.parametrize(("classes", "useless"), [(10, 85), (10, 105), (10, 300), (2, 1200)])
def test_useless_columns_make_no_cliff(classes, useless):
    random, x = normal_columns(0, 6000, 10)
    effects = np.column_stack([x.iloc[:, :5], 1.3 * np.abs(x.iloc[:, 5:]) - 1])
    logits = effects @ random.normal(0, 0.5, (10, classes))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    X = np.column_stack([x, random.normal(size=(len(x), useless))])
    model = LogitClassifier(**AUTO).fit(X[:3000], y[:3000])
    best = -np.log(softmax(logits, axis=1)[np.arange(len(y)), y])[3000:].mean()
    assert loss(model, X[3000:], y[3000:]) < 1.06 * best


def test_a_wide_table_of_weak_columns_does_as_well_as_a_tuned_ridge():
    random, x = normal_columns(0, 4000, 500)
    X, y = x.to_numpy(), drawn(random, x @ random.normal(0, 0.1, 500) + 2 * np.abs(x.x0) - 1.6)
    ours, ridge = (LogitClassifier(**o).fit(X[:2000], y[:2000]) for o in (AUTO, {"l2": "auto"}))
    assert "x0" in curves(ours)
    assert loss(ours, X[2000:], y[2000:]) < loss(ridge, X[2000:], y[2000:]) - 0.02


def test_a_small_table_of_skewed_columns_gets_faint_curves():
    ratios = []
    for seed in range(4):
        random, x = normal_columns(seed, 2170, 60)
        z = (x.to_numpy() + np.roll(x, 1, axis=1) + np.roll(x, 2, axis=1)) / np.sqrt(3)
        X, y = np.exp(1.5 * z), drawn(random, z @ random.normal(0, 0.6, 60))
        fits = (LogitClassifier(**o).fit(X[:170], y[:170]) for o in (AUTO, {"l2": "auto"}))
        ratios.append(np.divide(*(loss(each, X[170:], y[170:]) for each in fits)))
    assert np.mean(ratios) < 0.9


@pytest.mark.parametrize("is_skewed", [False, True])
def test_a_tiny_table_of_noise_stays_close_to_guessing(is_skewed):
    ratios = []
    for seed in range(100, 124):
        random, x = normal_columns(seed, 560, [3, 8, 20, 80][seed % 4])
        X, y = np.exp(1.5 * x) if is_skewed else x, random.integers(0, 2, len(x))
        rows = random.integers(30, 61)
        model = LogitClassifier(**AUTO).fit(X[:rows].to_numpy(), y[:rows])
        ratios.append(loss(model, X[60:].to_numpy(), y[60:]) / np.log(2))
    assert np.mean(ratios) < 1.07
    assert max(ratios) < 1.25


def test_a_required_direction_holds_at_values_that_look_like_codes():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"n": np.where(random.random(3000) < 0.2, -1, random.poisson(9, 3000))})
    y = drawn(random, np.where(x.n < 0, 2, (x.n - 9) / 3))
    model = LogitClassifier(**AUTO, monotone={"n": "up"}).fit(x, y)
    assert np.diff(along(model, x[:1], "n", np.arange(-2, 20))[:, 0]).min() >= 0


def test_a_required_column_may_be_constant_in_a_fold():
    random, x = normal_columns(0, 500, 1)
    table = x.assign(flag=np.arange(500) < 6, site=np.arange(500) // 10, y=drawn(random, x.x0))
    params = {
        "model": {"monotone": {"flag": "up"}},
        "split": {"method": "group", "group": "site", "folds": 5},
    }
    model = logitlab.fit(table.astype({"flag": int}), "y", params).model
    risks = model.predict(pd.DataFrame({"x0": 0.0, "flag": [0, 1]})).probability_1
    assert risks[0] <= risks[1]


def test_a_learnt_penalty_ignores_units_in_a_wide_table_too():
    random, x = normal_columns(0, 1000, 300)
    y, X = drawn(random, x @ random.normal(0, 0.12, 300)), x.to_numpy() * np.logspace(-3, 6, 300)
    fits = (LogitClassifier(**AUTO, standardize=each).fit(X, y) for each in (True, False))
    np.testing.assert_allclose(*(each.predict_proba(X) for each in fits), atol=1e-3)


def test_many_weak_columns_stay_beside_strong_ones():
    random, x = normal_columns(0, 6000, 30)
    weights = np.hstack([random.normal(0, 2.5, (3, 3)), random.normal(0, 0.3, (3, 27))])
    y = (x.to_numpy() @ weights.T + random.gumbel(size=(len(x), 3))).argmax(axis=1)
    fits = (LogitClassifier(**o).fit(x[:1000], y[:1000]) for o in (AUTO, {"l2": "auto"}))
    assert np.divide(*(loss(each, x[1000:], y[1000:]) for each in fits)) < 1.06
