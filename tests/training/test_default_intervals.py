"""Odds ratios under a first table's defaults, against a plain fit in NumPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import designs
import logitlab
from designs import plain_fit
from logitlab.evaluation.coefficients import coefficient_rows

TRIALS = 6


@pytest.mark.parametrize(
    "name",
    ["sites", "missing_confounder", "weak_confounders", "strong_level", "clinics", "undersampled"],
)
def test_intervals_are_those_of_a_plain_fit(name, tmp_path):
    """A plain fit's intervals cover, so ones of the same place and width do too."""
    ratios = []
    for seed in range(1, TRIALS + 1):  # about one line in 25 gets a curve, and then has no slope
        trial = getattr(designs, name)(np.random.default_rng(seed))
        row, (estimate, width) = trial.row(tmp_path), plain_fit(trial)
        assert row.unshrunk == pytest.approx(estimate, abs=0.2 * width)
        ratios.append((row.high - row.low) / width)
    assert 0.95 < np.mean(ratios) < 1.3


@pytest.mark.parametrize("design", [partial(designs.strong_level, rows=12_000), designs.clinics])
def test_a_clear_effect_is_not_shrunk_away(design, tmp_path):
    trials = [design(np.random.default_rng(seed)) for seed in range(TRIALS)]
    rows = [trial.row(tmp_path) for trial in trials]
    assert sum(row.estimate for row in rows) > 0.8 * sum(row.unshrunk for row in rows)


def test_a_strong_level_with_a_hundred_rows_keeps_most_of_its_effect(tmp_path):
    rows = [designs.strong_level(np.random.default_rng(seed)).row(tmp_path) for seed in range(40)]
    assert sum(row.estimate or 0 for row in rows) > 0.7 * sum(row.unshrunk for row in rows)


def test_undersampled_rows_keep_their_slope_and_their_curve(tmp_path):
    model = designs.undersampled(np.random.default_rng(1)).model(tmp_path)
    slope = next(row for row in coefficient_rows("", model) if row.term == "x")
    assert slope.estimate == pytest.approx(0.8, abs=0.15)
    assert model.encoder.shapes["bent"] == "curve"


def test_a_flag_gives_the_same_model_however_it_is_spelled(tmp_path):
    digits, words = (
        designs.rare_flag(np.random.default_rng(0), spelling).row(tmp_path)
        for spelling in [(0, 1), ("no", "yes")]
    )
    assert words.estimate == pytest.approx(digits.estimate, abs=1e-3)
    assert words.low == pytest.approx(digits.low, abs=0.01)


def test_a_listed_column_stays_and_one_that_leaves_has_an_interval(tmp_path):
    trial = designs.weak_confounders(np.random.default_rng(0))
    model, row = trial.model(tmp_path), trial.row(tmp_path)
    assert "treated" in model.fit.left_out
    assert (row.estimate, row.note) == (0, "left out: it doesn't help prediction")
    assert row.low < 0 < row.high
    trial.params = {"data": {"features": list(trial.table.columns[:-1])}}
    assert not trial.model(tmp_path).fit.left_out


def test_too_few_rows_give_no_interval_and_a_reason(tmp_path):
    trial = designs.strong_level(np.random.default_rng(0), rows=150, share=0.1)
    row = trial.row(tmp_path)
    assert row.low is None
    assert "are too few for" in row.note


def test_a_rare_level_s_error_comes_from_every_row(tmp_path):
    trial = designs.strong_level(np.random.default_rng(0), rows=100_000, share=0.001)
    row = trial.row(tmp_path)
    assert row.high - row.low == pytest.approx(plain_fit(trial)[1], rel=0.01)


def test_a_blank_has_no_interval_and_its_note_says_why(tmp_path):
    model = designs.missing_confounder(np.random.default_rng(0)).model(tmp_path)
    blank = next(row for row in coefficient_rows("", model) if row.term == "severity=(missing)")
    assert blank.low is None
    assert "leaves out rows with a missing value" in blank.note


def test_a_blank_that_was_filled_is_not_said_to_be_left_out():
    random = np.random.default_rng(0)
    x, y = random.normal(size=600), random.random(600) < 0.5
    # The column is known only for some positives, so its blanks are too common, and unbounded.
    table = pd.DataFrame({"x": x, "fee": np.where(y & (x > 0), random.normal(size=600), np.nan)})
    notes = logitlab.fit(table.assign(y=y), "y").coefficients.set_index("term").note
    assert "the classes are separated" in notes["fee=(missing)"]
