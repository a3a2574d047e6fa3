"""The coefficient table, and the figures that R prints under it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitlab.base.records import Record
from logitlab.evaluation.intervals import Z
from logitlab.models.classifier import Classifier, Inference

REFERENCE = "the reference level"
_PART = "part of a curve or a pair, which the report draws"
LARGEST_LOG_ODDS = 700  # no float holds the odds of much more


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


HEADER = tuple(name.removeprefix("of_") for name in Coefficient._fields)


class Goodness(Record):
    """On the training rows."""

    method: str  # what the estimates and their errors are
    reference_class: str | None
    deviance: float
    null_deviance: float
    aic: float | None  # None for a penalised or reweighted fit, where terms aren't free parameters
    pseudo_r2: float  # McFadden's


def goodness(model: Classifier) -> Goodness:
    fit, inference = model.fit, model.fit.inference
    totals = np.array(fit.class_weights)
    null_deviance = -2 * float(totals @ np.log(totals / totals.sum()))
    free = (len(model.classes) - 1) * (len(model.encoder.terms) - len(fit.dropped))
    is_classical = inference is not None and inference.method == "wald" and not fit.settings.firth
    return Goodness(
        method=inference.note if inference else "",
        reference_class=model.reference,
        deviance=fit.deviance,
        null_deviance=null_deviance,
        aic=fit.deviance + 2 * free if is_classical else None,
        pseudo_r2=1 - fit.deviance / null_deviance,
    )


def coefficient_rows(name: str, model: Classifier) -> Iterator[Coefficient]:
    """Naive Bayes has none: its logits are not linear in the terms."""
    if model.squares is not None:
        return
    fit, encoder, note = model.fit, model.encoder, _note(model)
    blank = dict.fromkeys(
        (encoder.terms[at] for at in fit.dropped), "dropped: follows from other terms"
    )
    if fit.separation and not fit.separation.complete:
        blank |= dict.fromkeys(fit.separation.terms, "infinite: it separates the classes")
    against = {at: each.baseline for each, span in encoder.level_terms for at in span}
    reported = encoder.reported

    for row, (of_class, estimates) in enumerate(
        zip(model.contrasts()[0], model.estimates(), strict=True)
    ):
        for at, term in enumerate(encoder.terms):
            if not reported[at]:
                yield Coefficient(name, of_class, term, 0.0, odds_ratio=1.0, note=REFERENCE)
                continue
            if term in blank:
                yield Coefficient(name, of_class, term, note=blank[term])
                continue
            estimate = float(estimates[at]) + 0.0
            error, low, high, p_value = _uncertainty(fit.inference, row, at, estimate)
            odds = [None if fit.separation else _odds(x) for x in (estimate, low, high)]
            figures = (estimate, error, low, high, odds[0], odds[1], odds[2], p_value)
            own_note = _PART if error is None and at >= encoder.plain_terms else note
            yield Coefficient(name, of_class, term, *figures, own_note, against.get(at))


def _note(model: Classifier) -> str:
    fit = model.fit
    if fit.separation:
        return "where the solver stopped: the classes are separated, and there is no estimate"
    if not fit.converged:
        return "not converged"
    if model.family == "logistic" and fit.settings.penalised:
        has_intervals = fit.inference and fit.inference.std_errors
        return "penalised; approximate Bayesian interval" if has_intervals else "penalised"
    return "classes reweighted" if fit.settings.class_weight else ""


def _uncertainty(
    inference: Inference | None, row: int, at: int, estimate: float
) -> tuple[float | None, float | None, float | None, float | None]:
    """The standard error, the bounds and the p-value."""
    errors = inference.std_errors[row] if inference and inference.std_errors else []
    if not (inference and at < len(errors) and (error := errors[at])):
        return None, None, None, None
    low, high, p_value = estimate - Z * error, estimate + Z * error, None
    if inference.lows and inference.highs:
        low, high = inference.lows[row][at], inference.highs[row][at]
    if inference.p_values:
        p_value = inference.p_values[row][at]
    elif inference.method != "posterior":
        p_value = math.erfc(abs(estimate) / error / math.sqrt(2))
    return error, low, high, p_value


def _odds(log_odds: float | None) -> float | None:
    return math.exp(log_odds) if log_odds is not None and abs(log_odds) < LARGEST_LOG_ODDS else None
