"""The least-squares fit against certified values and exact arithmetic."""

import json
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from logitlab import PolynomialRegressor
from logitlab.base.errors import LogitlabError
from logitlab.polynomial.least_squares import BLOCK_ROWS, fit_curve, in_blocks

_random = np.random.default_rng(0)
DISTRIBUTIONS = {
    "uniform": _random.random(120),
    "skewed": _random.lognormal(0, 2, 120),
    "clustered": np.append(_random.normal(0, 1e-3, 60), _random.normal(5, 1e-6, 60)),
    "one remote": np.append(_random.random(119), 1e6),
    "timestamps": 1.7e9 + 1e3 * _random.random(120),
    "negative": -2.5 - _random.random(120),
    "as many rows as terms": np.arange(31.0),
}


def solve_normal_equations(x, y, degree, number=Fraction):
    """Coefficients and fitted values, by Gauss-Jordan elimination in the given arithmetic."""
    powers = np.vander(np.array([number(value) for value in x]), degree + 1, increasing=True)
    powers[:, 0] = number(1)
    system = powers.T @ np.column_stack([powers, [number(value) for value in y]])
    for pivot in range(degree + 1):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:, -1].astype(float), (powers @ system[:, -1]).astype(float)


@pytest.mark.parametrize("name", ["Norris", "Filip", "Wampler1", "Wampler4"])
def test_nist_sets_to_thirteen_digits(reference_data, name):
    certified = json.loads((reference_data / "nist/index.json").read_text())[name]
    x, y = np.loadtxt(reference_data / f"nist/{name}.csv", delimiter=",", skiprows=1).T
    coefficients = np.array(certified["coefficients"], dtype=float)
    fit = fit_curve(in_blocks(x, y), certified["degree"])
    np.testing.assert_allclose(fit.powers, coefficients, rtol=1e-13)
    residual_sd = fit.residual_sd
    np.testing.assert_allclose(residual_sd, float(certified["residual_sd"]), rtol=1e-13)
    errors = np.array(certified["std_errors"], dtype=float)
    np.testing.assert_allclose(residual_sd * fit.power_errors, errors, rtol=1e-12)

    copies = 3 * BLOCK_ROWS // len(x)
    many = PolynomialRegressor(certified["degree"]).fit(np.repeat(x, copies), np.repeat(y, copies))
    np.testing.assert_allclose(many.coef_, coefficients, rtol=1e-13)


@pytest.mark.parametrize("noise", [0, 1e3, 1e7])
def test_large_residuals_cost_no_digits(noise):
    x = np.arange(21.0)
    y = np.polyval(np.ones(6), x) + noise * np.random.default_rng(1).standard_normal(21)
    exact, _ = solve_normal_equations(x, y, 5)
    np.testing.assert_allclose(PolynomialRegressor(5).fit(x, y).coef_, exact, rtol=1e-15)


@pytest.mark.parametrize("degree", [0, 1, 7, 30])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_any_distribution_of_x_at_any_degree(distribution, degree):
    x = DISTRIBUTIONS[distribution]
    y = np.sin(x.argsort().argsort() / 20) + np.random.default_rng(2).normal(0, 0.1, len(x))
    with localcontext(prec=900):  # fractions would take minutes at degree 30
        coefficients, fitted = solve_normal_equations(x, y, degree, Decimal)
    model = PolynomialRegressor(degree).fit(x, y)
    np.testing.assert_allclose(model.predict(x), fitted, rtol=0, atol=1e-13)
    np.testing.assert_allclose(model.coef_, coefficients, rtol=1e-12)


def test_skewed_x_in_several_blocks():
    x = np.sort(DISTRIBUTIONS["skewed"])
    y = np.random.default_rng(3).standard_normal(len(x))
    with localcontext(prec=400):
        _, fitted = solve_normal_equations(x, y, 12, Decimal)
    model = PolynomialRegressor(12).fit(np.repeat(x, 1500), np.repeat(y, 1500))
    np.testing.assert_allclose(model.predict(x), fitted, rtol=0, atol=1e-13)


@given(
    st.lists(st.integers(-9, 9), min_size=1, max_size=4),
    st.lists(st.integers(-40, 40), min_size=8, max_size=30, unique=True),
    st.integers(0, 3),
)
def test_an_exact_polynomial_comes_back_with_exact_zeros(coefficients, values, extra):
    x = np.array(values, dtype=float)
    y = np.polynomial.polynomial.polyval(x, coefficients)
    found = PolynomialRegressor(len(coefficients) - 1 + extra).fit(x, y).coef_
    np.testing.assert_allclose(found, coefficients + [0] * extra, rtol=1e-13)


def test_a_sextic_in_calendar_years():
    def sextic(year):
        return np.polyval([1, -0.5, 0.3, 0.8, -1, 0.2, 0.4], (year - 2012) / 12)

    years, between = np.arange(2000.0, 2025), np.linspace(2000, 2024, 97)
    model = PolynomialRegressor(6).fit(years, sextic(years))
    np.testing.assert_allclose(model.predict(between), sextic(between), rtol=0, atol=1e-14)


@pytest.mark.parametrize("x", [np.logspace(-90, 90, 12), np.append(np.arange(30.0), 1e30)])
def test_x_over_many_orders_of_magnitude_is_interpolated(x):
    y = np.cos(np.arange(len(x)))
    np.testing.assert_allclose(PolynomialRegressor(len(x) - 1).fit(x, y).predict(x), y, atol=1e-13)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-60, 1e60), (1e60, 1e-60)])
def test_units_never_change_predictions(x_unit, y_unit):
    x, y = DISTRIBUTIONS["uniform"], np.cos(9 * DISTRIBUTIONS["uniform"])
    scaled = PolynomialRegressor(8).fit(x * x_unit, y * y_unit).predict(x * x_unit) / y_unit
    np.testing.assert_allclose(scaled, np.polynomial.Chebyshev.fit(x, y, 8)(x), atol=1e-12)


@pytest.mark.parametrize(
    ("degree", "x", "y", "message"),
    [
        (4, [1, 2, 3] * 5, range(15), "only 3 distinct values.*allow is 2"),
        (1, [7] * 5, range(5), "only 1 distinct value,.*allow is 0"),
        (31, range(50), range(50), "from 0 to 30"),
        (2.5, range(50), range(50), "whole number"),
        (1, [1, 2, np.nan], [1, 2, 3], "row 3 .* not a finite number"),
        (1, [1, 2, 3], [1, np.inf, 3], "row 2 .* not a finite number"),
        (1, [1, 2, 3], [1, 2], "one y for each x"),
        (1, [[1, 2], [3, 4]], [1, 2], "one column"),
        (1, [1e-200, 2e-200], [1, 2], "Change the units"),
    ],
)
def test_the_estimator_refuses_what_it_cannot_fit(degree, x, y, message):
    with pytest.raises(LogitlabError, match=message):
        PolynomialRegressor(degree).fit(list(x), list(y))


def test_the_estimator_in_a_pipeline_and_a_grid_search():
    random = np.random.default_rng(4)
    frame = pd.DataFrame({"dose": random.uniform(-2, 2, 200)})
    y = frame.dose**3 - frame.dose + random.normal(0, 0.2, 200)
    pipeline = make_pipeline(StandardScaler(), PolynomialRegressor())
    grid = {"polynomialregressor__degree": [1, 2, 3, 25]}
    search = GridSearchCV(pipeline, grid, cv=KFold(5)).fit(frame, y)
    assert search.best_params_ == {"polynomialregressor__degree": 3}
    expected = np.polynomial.Polynomial.fit(frame.dose, y, 3)(frame.dose)
    np.testing.assert_allclose(search.predict(frame), expected, atol=1e-12)

    named = PolynomialRegressor("auto").fit(frame, y)
    assert (named.degree_, list(named.feature_names_in_)) == (3, ["dose"])
    with pytest.raises(ValueError, match="feature names"):
        named.predict(frame.rename(columns={"dose": "age"}))
