"""The polyfit stage, what it reports, and the comparison of two of its models."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from logitlab import PolynomialRegressor, load_model
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import BodySettings, PolyfitSettings
from logitlab.compare.verdicts import compare_polynomials
from logitlab.polynomial.cross_validation import fold_of
from logitlab.polynomial.fitting import fit_polynomial
from logitlab.polynomial.model import load_curve, parse_curve
from logitlab.reader.examples import simulate_body, write_body

OUTPUTS = ("models/polyfit.json", "reports/polynomial.csv", "data/curve_points.json")


@pytest.fixture
def analyse(tmp_path):
    def fit_file(x, y, degree=3, names=("x", "y"), fewest_rows=5):
        path = tmp_path / "points.parquet"
        pd.DataFrame(dict(zip(names, (x, y), strict=True))).to_parquet(path)
        settings = PolyfitSettings(path=str(path), x=names[0], y=names[1], degree=degree)
        return fit_polynomial(settings, fewest_rows=fewest_rows)

    return fit_file


@pytest.fixture
def fit(analyse):
    return lambda *arguments, **options: analyse(*arguments, **options)[0]


@pytest.fixture
def body(project):
    columns = simulate_body(BodySettings())
    write_body(columns, project.root / "data/data.txt")
    return columns


def noisy_cubic(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, rows)
    return x, 2 * x**3 - x + random.normal(0, 0.2, rows)


def refitted_rmse(x, y, degree, rows=None):
    folds = fold_of(np.arange(len(x)) if rows is None else rows)
    errors = [
        y[folds == k]
        - np.polynomial.Chebyshev.fit(x[folds != k], y[folds != k], degree)(x[folds == k])
        for k in set(folds)
    ]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def test_weight_from_height(project, body, capsys):
    project.run("polyfit")
    model, x, y = load_model(project.root / OUTPUTS[0]), body["height"], body["weight"]
    estimates, covariance = np.polyfit(x, y, 3, cov=True)
    table = project.csv(OUTPUTS[1])
    assert list(table.power) == [0, 1, 2, 3]
    np.testing.assert_allclose(table.estimate, estimates[::-1], rtol=1e-8)
    np.testing.assert_allclose(table.std_error, np.sqrt(np.diag(covariance))[::-1], rtol=1e-6)
    np.testing.assert_allclose([model.line.slope, model.line.intercept], np.polyfit(x, y, 1))
    assert model.rmse == pytest.approx(refitted_rmse(x, y, 3))
    assert model.r2 == pytest.approx(1 - model.rmse**2 / y.var())
    assert model.rmse < model.line.rmse == pytest.approx(refitted_rmse(x, y, 1))
    lower, upper = model.confidence_band(np.array([165.0, 200.0]))
    assert (upper - lower)[1] > 4 * (upper - lower)[0]
    lower, upper = model.prediction_band(np.array([125.0, 185.0]))
    assert (upper - lower)[1] > 2 * (upper - lower)[0]  # children's weights vary less
    assert (model.simulated, model.undefined) == (True, {})
    assert "200 simulated rows" in capsys.readouterr().out
    points = {"x": list(x), "y": list(y), "rows": list(range(1, 201)), "total": 200}
    assert project.json(OUTPUTS[2]) == points | {"influential": []}


def test_a_long_table_gives_the_same_small_files_in_any_memory(project, monkeypatch):
    x, y = noisy_cubic(140_000)
    y[100_000], x[7] = 500, np.nan
    pd.DataFrame({"height": x, "weight": y}).to_parquet(project.root / "long.parquet")
    project.set({"polyfit.path": "long.parquet"}).run("polyfit")
    first = [(project.root / name).read_bytes() for name in OUTPUTS]
    monkeypatch.setenv("LOGITLAB_MEMORY", "1MB")
    project.run("polyfit")
    assert [(project.root / name).read_bytes() for name in OUTPUTS] == first
    assert len(first[0]) < 10_000

    model, points = load_curve(project.root / OUTPUTS[0]), project.json(OUTPUTS[2])
    rows = np.flatnonzero(~np.isnan(x))
    assert model.rmse == pytest.approx(refitted_rmse(x[rows], y[rows], 3, rows))
    assert model.degree_curve[3].rmse == pytest.approx(model.rmse)
    assert (model.simulated, model.dropped, points["total"]) == (False, 1, 139_999)
    assert points["influential"] == [100_001]
    assert len(set(points["rows"])) == 2000
    assert 100_001 in points["rows"]
    assert points["y"] == list(y[np.array(points["rows"]) - 1])


def test_no_curve_reads_nothing_and_loads_no_numerical_library(project):
    project.set({"polyfit.x": None, "polyfit.path": "absent.csv"})
    imports = project.shell(sys.executable, "-X", "importtime", "src/polyfit.py").stderr
    assert not {"numpy", "pyarrow", "sklearn"} & set(imports.split())
    assert load_curve(project.root / OUTPUTS[0]) is None
    assert project.csv(OUTPUTS[1]).empty
    assert project.json(OUTPUTS[2])["total"] == 0
    with pytest.raises(LogitlabError, match=r"no curve, because polyfit\.x is empty"):
        load_model(project.root / OUTPUTS[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"polyfit.x": "sex"}, r'data\.txt.*"sex".*2 distinct values.*allow is 1'),
        ({"polyfit.x": "hieght"}, r'Did you mean "height"\?'),
        ({"polyfit.y": None}, "two different columns"),
        ({"polyfit.y": "Height"}, "two different columns"),
    ],
)
def test_wrong_settings_are_named(project, body, changes, message):
    with pytest.raises(LogitlabError, match=message):
        project.set(changes).run("polyfit")


@pytest.mark.parametrize(
    ("record", "field", "message"),
    [
        ("curve", "coefficients", "do not match its degree"),
        ("variance", "root", "do not match its degree"),
        ("variance", "ratios", "do not match their knots"),
    ],
)
def test_a_damaged_model_is_refused(project, body, record, field, message):
    content = project.run("polyfit").json(OUTPUTS[0])
    content[record][field].pop()
    with pytest.raises(LogitlabError, match=message):
        parse_curve(json.dumps(content), "polyfit.json")


@pytest.mark.parametrize("degree", [1, 3, "auto"])
@pytest.mark.parametrize("step", [1.0, 0.1])
def test_a_line_prints_as_itself(analyse, step, degree):
    x = np.arange(11) * step
    model, points = analyse(x, 3 + 2 * x, degree)
    assert model.describe()[1] == "y = 3 + 2·x"
    assert model.rmse < 1e-13
    assert points["influential"] == []


def test_ten_rows_are_left_out_one_at_a_time(fit):
    x, y = noisy_cubic(10)
    errors = [
        np.polyval(np.polyfit(np.delete(x, i), np.delete(y, i), 3), x[i]) - y[i] for i in range(10)
    ]
    assert fit(x, y).rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_a_remote_point_gets_its_true_held_out_error(analyse):
    x, y = noisy_cubic(50)
    x[20] = 1e9
    others = fold_of(np.arange(50)) != fold_of(np.array([20]))
    model, points = analyse(x, y)
    miss = np.polyval(np.polyfit(x[others], y[others], 3), 1e9)
    assert model.rmse == pytest.approx(abs(miss) / np.sqrt(50))
    assert points["influential"] == [21]
    assert model.line.rmse == pytest.approx(refitted_rmse(x, y, 1), 1e-5)


@pytest.mark.parametrize(
    ("x", "y", "degree", "undefined"),
    [
        ([1, 2, 3, 4], [1, 5, 2, 9], 3, {"rmse", "r2", "std_errors", "residual_sd", "t_quantile"}),
        (range(20), [0.1] * 20, 2, {"r2", "line_r2"}),
        ([5] * 20, range(20), "auto", {"line"}),
        ([0] * 19 + [1], range(20), 1, {"rmse", "r2", "line_rmse", "line_r2"}),
        (np.arange(40) * 1e-90, np.sin(range(40)), 5, {"estimates", "std_errors"}),
        ([1], [2], "auto", {"rmse", "r2", "line", "std_errors", "residual_sd", "t_quantile"}),
    ],
)
def test_what_is_undefined_has_a_reason(fit, x, y, degree, undefined):
    x, y = np.array(x, dtype=float), np.array(y, dtype=float)
    model = fit(x, y, degree)
    assert set(model.undefined) == undefined
    assert model.predict(x).mean() == pytest.approx(y.mean())
    assert "nan" not in " ".join(model.describe())


def test_a_table_of_missing_values_is_refused(fit):
    with pytest.raises(LogitlabError, match="no row has both"):
        fit([1.0, np.nan], [np.nan, 2.0])


def test_bands_are_the_textbook_ones_and_extrapolation_is_flagged(fit):
    x, y = noisy_cubic(25)
    new = np.array([-1.5, x.min(), 0.3, x.max(), 1.2, np.nan])
    estimates, unscaled = np.polyfit(x, y, 3, cov="unscaled")
    leverage = np.sum(np.vander(new, 4) @ unscaled * np.vander(new, 4), axis=1)
    variance = np.sum((y - np.polyval(estimates, x)) ** 2) / 21
    middle, model = np.polyval(estimates, new), fit(x, y)
    expected = stats.t.interval(0.95, 21, middle, np.sqrt(variance * leverage))
    np.testing.assert_allclose(model.confidence_band(new), expected)
    columns = model.predict_columns(new)
    expected = stats.t.interval(0.95, 21, middle, np.sqrt(variance * (1 + leverage)))
    np.testing.assert_allclose([columns["lower"], columns["upper"]], expected)
    np.testing.assert_allclose(columns["prediction"], middle)
    assert list(columns["extrapolated"]) == [True, False, False, False, True, False]
    assert np.isnan(fit(x, y, 0).predict(new)[-1])


def test_bands_cover_as_stated(fit):
    covered = []
    for seed in range(150):
        model, (x, y) = fit(*noisy_cubic(12, seed)), noisy_cubic(200, seed + 1000)
        cases = ((model.confidence_band(x), 2 * x**3 - x), (model.prediction_band(x), y))
        covered.append([np.mean((low < truth) & (truth < high)) for (low, high), truth in cases])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)


@pytest.mark.parametrize(
    ("rows", "powers"), [(100, [0, 1, 0.6]), (30, [0, 0, 1]), (300, [0, -0.5, 0, 0.8])]
)
def test_the_band_of_a_chosen_degree_covers_terms_too_faint_to_be_chosen(fit, rows, powers):
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        x = random.uniform(-1, 1, rows)
        truth = np.polynomial.polynomial.polyval(x, powers)
        low, high = fit(x, truth + random.standard_normal(rows), "auto").confidence_band(x)
        covered.append(np.mean((low <= truth) & (truth <= high)))
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(("degree", "remote"), [(3, None), (3, 61_372.19), (8, None)])
def test_the_stored_curve_is_least_squares_and_names_no_x(fit, degree, remote):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1, 300)
    y = np.log(x) + random.normal(0, 0.2, 300)
    x[0] = remote or x[0]
    model = fit(x, y, degree)
    assert not set(x) & {*model.curve.nodes, *model.x_range}
    expected = PolynomialRegressor(degree).fit(x, y).predict(x)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)


def test_runs_that_pool_their_errors_differently_are_paired(fit):
    x, y = noisy_cubic(200)
    change = compare_polynomials(fit(x, y, 3, fewest_rows=1), fit(x, y, 1))
    assert change.interval == pytest.approx(compare_polynomials(fit(x, y), fit(x, y, 1)).interval)
    assert change.change == pytest.approx(refitted_rmse(x, y, 1) - refitted_rmse(x, y, 3))
    assert "too few rows" in compare_polynomials(fit(x[:9], y[:9], 1), fit(x[:9], y[:9], 2)).reason


@pytest.mark.parametrize(("shift", "is_named"), [(0.2, False), (3, True)])
def test_a_row_is_named_if_refitting_without_it_moves_the_curve(analyse, shift, is_named):
    x, y = noisy_cubic(40)
    wild = x.argmax()
    y[wild] += shift
    fitted = np.polyval(np.polyfit(x, y, 3), x)
    without, squares, *_ = np.polyfit(np.delete(x, wild), np.delete(y, wild), 3, full=True)
    distance = np.sum((fitted - np.polyval(without, x)) ** 2) / 4 / (squares[0] / 35)
    assert (wild + 1 in analyse(x, y)[1]["influential"]) == (distance > 1) == is_named


@pytest.mark.parametrize("degree", [1, 3, "auto"])
@pytest.mark.parametrize(("x", "y"), [("height", "weight"), ("weight", "height")])
def test_the_swapped_row_of_davis_is_named(reference_data, x, y, degree):
    path = str(reference_data / "body/Davis.csv")
    _, points = fit_polynomial(PolyfitSettings(path=path, x=x, y=y, degree=degree))
    assert points["influential"][0] == 12


def test_the_degree_curve_matches_refitting(fit):
    x, y = noisy_cubic(80)
    curve = fit(x, y).degree_curve
    assert [score.degree for score in curve] == list(range(11))
    for score in curve:
        residuals = y - np.polynomial.Chebyshev.fit(x, y, score.degree)(x)
        assert score.train_rmse == pytest.approx(np.sqrt(np.mean(residuals**2)))
        assert score.rmse == pytest.approx(refitted_rmse(x, y, score.degree))


def test_auto_mostly_finds_the_true_degree():
    degrees = [PolynomialRegressor("auto").fit(*noisy_cubic(200, s)).degree_ for s in range(60)]
    assert min(degrees) == 3
    assert degrees.count(3) >= 50


def test_auto_passes_over_a_degree_that_swings_wide_in_one_fold(reference_data):
    path = reference_data / "r/mcycle.csv"
    model, _ = fit_polynomial(PolyfitSettings(path=str(path), x="times", y="accel", degree="auto"))
    _, x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
    assert model.degree == PolynomialRegressor("auto").fit(x, y).degree_ == 8
    assert refitted_rmse(x, y, 8) == pytest.approx(27.68, abs=0.005)
    assert "RMSE 27.68 at this degree" in model.describe()[2]


def test_auto_never_takes_a_degree_that_a_lower_one_beats():
    for seed in range(60):
        random = np.random.default_rng(seed)
        x = random.lognormal(0, 0.5, random.integers(30, 150))  # a thin tail makes curves swing
        y = np.sin(4 * x) + 0.3 * random.standard_t(4, len(x))
        chosen = PolynomialRegressor("auto").fit(x, y).degree_
        assert np.argmin([refitted_rmse(x, y, degree) for degree in range(chosen + 1)]) == chosen


def test_a_fold_never_helps_to_choose_the_degree_that_predicts_it(fit):
    x, y = noisy_cubic(100)
    first = fold_of(np.arange(100)) == 0
    # Only the signs of this fold's errors change, unless the fold's own curve changes too.
    curve = np.polynomial.Chebyshev.fit(x[~first], y[~first], 3)(x)
    raised, lowered = (
        fit(x, np.where(first, curve + d, y), "auto", fewest_rows=1) for d in (30, -30)
    )
    assert max(raised.degree, lowered.degree) < 3
    for model in (raised, lowered):
        np.testing.assert_allclose(model.held_out.squares[::10], 900)


def test_growth_curve_earns_a_higher_degree_with_more_people(fit):
    def growth(count):
        people = simulate_body(BodySettings(n_samples=count))
        return fit(people["age"], people["height"], "auto")

    few, many = growth(20), growth(3000)
    assert 1 <= few.degree < many.degree
    smallest, largest = many.learning_curve[0], many.learning_curve[-1]
    assert smallest.train_rmse < largest.train_rmse < largest.rmse < smallest.rmse
    assert smallest.best_degree < largest.best_degree
    assert (largest.rows, largest.rmse) == (
        2700,
        pytest.approx(many.degree_curve[many.degree].rmse),
    )


def test_comparison_tells_a_real_change_from_none(fit):
    x, y = noisy_cubic(200)
    line, cubic = fit(x, y, 1), fit(x, y, 3)
    change = compare_polynomials(cubic, line)
    assert change.change == pytest.approx(refitted_rmse(x, y, 1) - refitted_rmse(x, y, 3))
    assert 0 < change.interval[0] < change.change < change.interval[1]
    assert change.describe().startswith("worse: held-out RMSE 0.")
    assert compare_polynomials(line, cubic).verdict == "better"
    for same in (cubic, fit(1e3 * x + 5, y, names=("metres", "y"))):
        assert compare_polynomials(cubic, same).verdict == "no detectable change"


def test_comparison_prints_tiny_errors_and_ignores_rounding(fit):
    x, y = noisy_cubic(200)
    tiny = compare_polynomials(fit(x, 1e-8 * y, 3), fit(x, 1e-8 * y, 1))
    assert (tiny.verdict, tiny.describe().count("e-09") >= 2) == ("worse", True)
    exact = compare_polynomials(fit(x, 3 + 2 * x, 1), fit(x, 3 + 2 * x, 12))
    assert exact.verdict == "no detectable change"


def test_comparison_says_why_it_cannot_pair(fit):
    x, y = noisy_cubic(50)
    model = fit(x, y)
    others = {
        "later run has no curve": None,
        "different rows (50 and 49)": fit(x[:49], y[:49]),
        'predicts "y" and the other "z"': fit(x, -y, names=("x", "z")),
        'values of "y"': fit(x, y + 1),
        "no held-out error": fit(x[:4], y[:4]),
    }
    for reason, other in others.items():
        change = compare_polynomials(model, other)
        assert (change.verdict, change.interval) == ("not comparable", None)
        assert reason in change.describe()
    assert compare_polynomials(None, model).verdict == "no baseline"


def test_comparison_gives_few_false_positives(fit):
    random, detected = np.random.default_rng(0), []
    for _ in range(80):
        a, b, noise = random.uniform(-1, 1, (3, 100))
        base = fit(a, a + b + noise, 1)
        others = (fit(b, a + b + noise, 1), fit(a, a + b + noise, 2))
        detected += [compare_polynomials(base, o).verdict in ("better", "worse") for o in others]
    assert np.mean(detected) <= 0.07
