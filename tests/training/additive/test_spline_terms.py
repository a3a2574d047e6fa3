"""The stored records, and the terms for fits without a ridge."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.model.encoder import sparse_matrix
from logitlab.model.terms import Interaction, Spline
from logitlab.solvers.design import Problem
from logitlab.solvers.newton.solver import solve
from logitlab.solvers.objective import Penalty
from logitlab.training.additive.knots import quantile_knots
from logitlab.training.additive.named import fixed_terms

X = Column(name="x", kind="number")


@given(st.integers(0, 10**6), st.integers(2, 300), st.booleans(), st.booleans())
def test_a_spline_interpolates_its_coefficients(seed, count, flags_missing, referenced):
    random = np.random.default_rng(seed)
    knots, heights = np.sort(random.normal(size=count)), random.normal(size=count + 1)
    values = np.concatenate([random.normal(0, 2, 200), knots, [np.nan]])
    fill = None if flags_missing else 0.1
    spline = Spline(column=X, knots=knots.tolist(), fill=fill, referenced=referenced)
    if referenced:
        heights[0] = 0
    expected = np.interp(np.nan_to_num(values, nan=0.1), knots, heights[:-1])
    if flags_missing:
        expected[-1] = heights[-1]
    zeros = np.zeros(len(values), int)
    matrix = sparse_matrix([spline.values(Rows({"x": values}, {}, zeros, zeros, zeros))])
    coefficients = heights[int(referenced) : count + flags_missing]
    np.testing.assert_allclose(matrix @ coefficients, expected, atol=1e-9)
    assert len(spline.term_names) == matrix.shape[1]


def test_knots_must_increase():
    with pytest.raises(ValidationError, match="must increase"):
        Spline(column=X, knots=[1, 1], fill=None)


def test_the_knots_of_a_date_are_named_as_dates():
    spline = Spline(column=Column(name="day", kind="date"), knots=[0, 365], fill=None)
    assert spline.term_names == ["day@1970-01-01", "day@1971-01-01", "day=(missing)"]


@given(st.integers(0, 10**6), st.integers(2, 240), st.floats(-12, 12))
def test_no_knot_is_a_single_rows_value(seed, segments, exponent):
    values = np.random.default_rng(seed).lognormal(size=500) * 10**exponent
    knots = quantile_knots(values, np.ones(500), segments, fewest_rows=5)
    assert (np.diff(knots) > 0).all()
    assert not np.isin(knots, values).any()


def test_a_named_interaction_matches_r(prepare, reference_data):
    fits = json.loads((reference_data / "r" / "index.json").read_text())
    expected = next(fit for fit in fits.values() if "race * smoke" in str(fit))["values"][
        "estimate"
    ]
    table = pd.read_csv(reference_data / "r" / "birthwt.csv")
    frame = table[["lwt", "smoke"]].assign(race=table.race.map({1: "a", 2: "b", 3: "c"}))
    blocks, linear, rows = prepare(frame, table.low, l2=0)
    encoder = fixed_terms(
        blocks, linear, ModelSettings(splines="auto", interactions=[["race", "smoke"]])
    )
    terms = encoder.terms
    problem = Problem.in_memory(encoder.encode(rows), 2)
    fitted = solve(problem, Penalty(np.zeros(len(terms)), None), gap=1e-13).coefficients
    found = encoder.in_table_units(fitted)[0]
    names = [name.replace("=b", "2").replace("=c", "3").replace("(i", "(I") for name in terms]
    assert dict(zip(names, found, strict=True)) == pytest.approx(expected, rel=1e-5)


@pytest.fixture
def mixed(prepare):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(50, 10, (400, 3)), columns=list("uvw"))
    frame["kind"], frame["side"] = random.choice(list("abc"), 400), random.choice(list("lr"), 400)
    return frame, *prepare(frame, random.integers(0, 2, 400), l2=0)


def test_fixed_terms_have_full_rank_and_survive_json(mixed):
    _, blocks, linear, rows = mixed
    pairs = [["u", "kind"], ["v", "w"], ["kind", "side"], ["w", "v"]]
    encoder = fixed_terms(blocks, linear, ModelSettings(splines=["u"], interactions=pairs))
    matrix = encoder.encode(rows).matrix_with_ones()
    assert np.linalg.matrix_rank(matrix) == len(set(encoder.terms)) == 1 + 4 + 2 + 3 + 8 + 1 + 2
    for pair in encoder.interactions:
        assert Interaction.model_validate_json(pair.model_dump_json()) == pair


def test_unscaled_products_give_the_same_logits_from_raw_values(mixed):
    frame, blocks, linear, rows = mixed
    encoder = fixed_terms(
        blocks, linear, ModelSettings(splines=[], interactions=[["v", "w"], ["side", "v"]])
    )
    terms = encoder.terms
    scaled = np.random.default_rng(1).normal(size=(1, len(terms)))
    unscaled = encoder.in_table_units(scaled)[0]
    raw = pd.get_dummies(frame, prefix_sep="=", dtype=float).assign(**{"(intercept)": 1})
    columns = np.array([raw[term.split(":")].prod(axis=1) for term in terms])
    np.testing.assert_allclose(unscaled @ columns, encoder.encode(rows).logits(scaled)[0])


@pytest.mark.parametrize(
    ("splines", "interactions", "message"),
    [
        (["kind"], [], "holds categories"),
        ([], [["u", "knid"]], 'Did you mean "kind"'),
        ([], [["u", "U"]], "two different columns"),
    ],
)
def test_a_wrong_name_gets_a_message(mixed, splines, interactions, message):
    with pytest.raises(LogitlabError, match=message):
        fixed_terms(*mixed[1:3], ModelSettings(splines=splines, interactions=interactions))
