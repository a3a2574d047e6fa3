"""The tables of coefficients and of effects, and the figures that R prints under the first."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks
from logitlab.base.records import Record
from logitlab.data.dataset import TrainingSet
from logitlab.data.rows import Rows, class_sample
from logitlab.evaluation.intervals import Z
from logitlab.model.classifier import Classifier, Inference
from logitlab.model.encoder import Encoder
from logitlab.model.terms import MISSING
from logitlab.solvers.design import Design, concatenate

REFERENCE = "the reference level"
LEFT_OUT_NOTE = "left out: it doesn't help prediction"
PART = "part of a curve or a pair, which the report draws"
_UNBOUNDED = "no interval: the classes are separated, other terms copy it, or its rows are too few"
_BLANKS_UNUSED = "no interval: the second fit leaves out rows with a missing value"
LARGEST_LOG_ODDS = 700  # no float holds the odds of much more
LEAST_MOVE = 0.002  # in log-odds; a curve that moves less is flat
_TRENDS: dict[tuple[bool, ...], str] = {  # by whether each of a curve's moves is a rise
    (True,): "rising",
    (False,): "falling",
    (True, False): "peak",
    (False, True): "valley",
}
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 4_000_000  # enough for an importance to two digits


class Coefficient(NamedTuple):
    model: str
    of_class: str
    term: str
    estimate: float | None = None
    std_error: float | None = None
    low: float | None = None
    high: float | None = None
    odds_ratio: float | None = None
    odds_ratio_low: float | None = None
    odds_ratio_high: float | None = None
    p_value: float | None = None
    note: str = ""
    against: str | None = None  # the level that a level is compared with
    unshrunk: float | None = None  # the estimate that the error, bounds and p-value belong to


HEADER = tuple(name.removeprefix("of_") for name in Coefficient._fields)


class EffectRow(NamedTuple):
    effect: str
    shape: str
    importance: float  # the standard deviation of what it adds to the log-odds
    test: str | None = None
    statistic: float | None = None
    df: int | None = None
    p_value: float | None = None
    trend: str | None = None  # of a curve, in the risk of the positive one of two classes


class Goodness(Record):
    """How well the model fits its training rows."""

    method: str  # what the estimates and their errors are
    reference_class: str | None
    deviance: float
    null_deviance: float
    aic: float | None  # None for a penalised or reweighted fit, where terms aren't free parameters
    pseudo_r2: float  # McFadden's


def goodness(model: Classifier) -> Goodness:
    fit, inference = model.fit, model.fit.inference
    null_deviance = -2 * float(fit.class_weights @ np.log(fit.fitted_shares))
    free = (len(model.classes) - 1) * (len(model.encoder.terms) - len(fit.dropped))
    is_classical = (
        inference is not None
        and inference.method == "wald"
        and not (fit.settings.firth or inference.estimates)
    )
    return Goodness(
        method=inference.note if inference else "",
        reference_class=model.reference,
        deviance=fit.deviance,
        null_deviance=null_deviance,
        aic=fit.deviance + 2 * free if is_classical else None,
        pseudo_r2=1 - fit.deviance / null_deviance,
    )


def coefficient_rows(name: str, model: Classifier) -> Iterator[Coefficient]:
    """Yield a row for each class and term. Naive Bayes has none, since it is not linear."""
    if model.squares is not None:
        return
    fit, encoder = model.fit, model.encoder
    terms = _terms(encoder) + (_terms(fit.left_out_terms)[1:] if fit.left_out_terms else [])
    blank = dict.fromkeys(fit.dropped, "dropped: follows from other terms")
    if fit.separation and not fit.separation.complete:
        infinite = map(encoder.terms.index, fit.separation.terms)
        blank |= dict.fromkeys(infinite, "infinite: it separates the classes")

    for row, (of_class, estimates) in enumerate(
        zip(model.contrasts()[0], model.estimates(), strict=True)
    ):
        for at, (term, is_reported, against) in enumerate(terms):
            if not is_reported:
                yield Coefficient(name, of_class, term, 0.0, odds_ratio=1.0, note=REFERENCE)
            elif at in blank:
                yield Coefficient(name, of_class, term, note=blank[at])
            else:
                estimate = float(estimates[at]) + 0.0 if at < len(estimates) else 0.0
                unshrunk, error, low, high, p_value = _uncertainty(fit.inference, row, at, estimate)
                odds = [None if fit.separation else _odds(x) for x in (estimate, low, high)]
                figures = (estimate, error, low, high, odds[0], odds[1], odds[2], p_value)
                note = _note(model, at, term, has_interval=error is not None)
                yield Coefficient(name, of_class, term, *figures, note, against, unshrunk)


def effect_rows(model: Classifier, training: TrainingSet) -> list[EffectRow]:
    """Return the rows of reports/effects.csv, the most important first."""
    encoder, inference = model.encoder, model.fit.inference
    design = concatenate(list(effect_sample(model, training).map(encoder.encode)))
    coefficients = without_copies(model)[0]
    sparse = design.sparse.tocsc() if design.sparse is not None else None
    rows, trends = [], {}
    for curve in model.fit.effects if len(model.classes) == 2 else []:
        if len(curve.columns) == 1:
            knots = sum(not isinstance(point, str) for point in curve.points[0])
            trends[curve.columns[0]] = trend((model.contrasts()[1] @ curve.values)[0, :knots])
    for name, terms in encoder.effect_terms.items():
        test = inference.tests.get(name) if inference else None
        shape = encoder.shapes[name] if coefficients[:, terms].any() else "left out"
        importance = _importance(design, sparse, coefficients, np.array(terms))
        rows.append(EffectRow(name, shape, importance, **dict(test or {}), trend=trends.get(name)))
    rows += [EffectRow(name, "left out", 0.0) for name in model.fit.left_out]
    return sorted(rows, key=lambda row: -round(row.importance, 6))


def without_copies(model: Classifier) -> tuple[Floats, dict[str, str]]:
    """Give the effect of a level that only copies another column's level to that original.

    "No internet service" in five columns is one fact, which a penalty spreads over all five. No
    real row's log-odds change. Also return each copy's term with its original's.
    """
    coefficients, copies, terms = np.array(model.coefficients), {}, model.encoder.terms
    levels = {terms[at]: (at, each) for each, span in model.encoder.level_terms for at in span}
    for copy, parts in (model.fit.dependent or {}).items():
        if len(parts) == 1 and {copy, parts[0]} <= levels.keys():
            at, category = levels[copy]
            if len(category.grid()[0].levels) > 2:
                base = levels.get(f"{category.name}={category.baseline}")
                excess = coefficients[:, at] - (coefficients[:, base[0]] if base else 0)
                coefficients[:, at] -= excess
                coefficients[:, levels[parts[0]][0]] += excess
                copies[copy] = parts[0]
    return coefficients, copies


def effect_sample(model: Classifier, training: TrainingSet) -> Blocks[Rows]:
    wanted = min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(len(model.encoder.columns), 1))
    return class_sample(training.rows, wanted / training.size, np.array(model.fit.class_weights))


def trend(heights: Floats, least: float = LEAST_MOVE) -> str | None:
    """Name a curve's course, unless it is flat or turns more than once."""
    return _TRENDS.get(tuple((np.diff(heights[turning_points(heights, least)]) > 0).tolist()))


def turning_points(heights: Floats, least: float) -> list[int]:
    """Return the curve's start, and where each rise or fall of more than `least` ends."""
    ends = [0]
    for at, height in enumerate(heights):
        move = height - heights[ends[-1]]
        if len(ends) > 1 and move * (heights[ends[-1]] - heights[ends[-2]]) > 0:
            ends[-1] = at
        elif abs(move) > least:
            ends.append(at)
    return ends


def _terms(encoder: Encoder) -> list[tuple[str, bool, str | None]]:
    """List each term's name, whether it has an estimate, and the level that it is compared with."""
    against = {at: each.baseline for each, span in encoder.level_terms for at in span}
    reported = encoder.reported.tolist()
    return [(term, reported[at], against.get(at)) for at, term in enumerate(encoder.terms)]


def _note(model: Classifier, at: int, term: str, has_interval: bool) -> str:
    fit, encoder = model.fit, model.encoder
    if not has_interval and encoder.plain_terms <= at < len(encoder.terms):
        return PART
    if fit.separation:
        return "where the solver stopped: the classes are separated, and there is no estimate"
    if not fit.converged:
        return "not converged"
    note = "classes reweighted" if fit.settings.class_weight else ""
    if model.family == "logistic" and fit.settings.penalised:
        note = "penalised" if at < len(encoder.terms) else LEFT_OUT_NOTE
    if has_interval or fit.inference is None or not note:
        return note
    if fit.inference.method == "none":
        return f"{note}; {fit.inference.note}"
    column = term.removesuffix(f"={MISSING}")
    is_unused = column != term and column not in fit.inference.filled
    return f"{note}; {_BLANKS_UNUSED if is_unused else _UNBOUNDED}"


def _uncertainty(
    inference: Inference | None, row: int, at: int, estimate: float
) -> tuple[float | None, ...]:
    """Return the unshrunk estimate with its standard error, its bounds and its p-value."""
    errors = inference.std_errors[row] if inference and inference.std_errors else []
    if not (inference and at < len(errors) and (error := errors[at])):
        return None, None, None, None, None
    estimate = inference.estimates[row][at] if inference.estimates else estimate
    if inference.lows and inference.highs and inference.p_values:
        bounds = inference.lows[row][at], inference.highs[row][at]
        return estimate, error, *bounds, inference.p_values[row][at]
    p_value = math.erfc(abs(estimate) / error / math.sqrt(2))
    return estimate, error, estimate - Z * error, estimate + Z * error, p_value


def _odds(log_odds: float | None) -> float | None:
    return math.exp(log_odds) if log_odds is not None and abs(log_odds) < LARGEST_LOG_ODDS else None


def _importance(design: Design, sparse: Any, coefficients: Floats, terms: Integers) -> float:
    dense, stored = terms[terms < design.dense_terms], terms[terms >= design.dense_terms]
    added = design.dense[:, dense - 1] @ coefficients[:, dense].T
    if len(stored):
        added += sparse[:, stored - design.dense_terms] @ coefficients[:, stored].T
    if len(coefficients) > 1:  # only differences between the classes count
        added -= added.mean(axis=1, keepdims=True)
    added -= np.average(added, axis=0, weights=design.weights)
    return float(np.sqrt(np.average((added**2).mean(axis=1), weights=design.weights)))
