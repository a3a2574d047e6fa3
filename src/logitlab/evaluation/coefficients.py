"""The coefficient table, and the figures that R prints under it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitlab.base.records import Record
from logitlab.evaluation.intervals import Z
from logitlab.models.classifier import Classifier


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
    is_classical = inference is not None and inference.method == "wald"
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
    fit, terms, inference = model.fit, model.encoder.terms, model.fit.inference
    blank = dict.fromkeys((terms[at] for at in fit.dropped), "dropped: follows from other terms")
    note = ""
    if fit.separation:
        note = "where the solver stopped: the classes are separated, and there is no estimate"
        if not fit.separation.complete:
            blank |= dict.fromkeys(fit.separation.terms, "infinite: it separates the classes")
    elif not fit.converged:
        note = "not converged"
    elif model.family == "logistic" and fit.settings.penalised:
        note = "penalised" + "; approximate Bayesian interval" * bool(
            inference and inference.std_errors
        )
    elif fit.settings.class_weight:
        note = "classes reweighted"

    for row, (of_class, estimates) in enumerate(
        zip(model.contrasts()[0], model.estimates(), strict=True)
    ):
        for at, term in enumerate(terms):
            if term in blank:
                yield Coefficient(name, of_class, term, note=blank[term])
                continue
            estimate, error, low, high, p_value = float(estimates[at]) + 0.0, None, None, None, None
            if inference and inference.std_errors and (error := inference.std_errors[row][at]):
                low, high = estimate - Z * error, estimate + Z * error
                if inference.method != "posterior":
                    p_value = math.erfc(abs(estimate) / error / math.sqrt(2))
            odds = [None if fit.separation else _odds(x) for x in (estimate, low, high)]
            figures = (estimate, error, low, high, odds[0], odds[1], odds[2], p_value)
            yield Coefficient(name, of_class, term, *figures, note)


def _odds(log_odds: float | None) -> float | None:
    return math.exp(log_odds) if log_odds is not None and abs(log_odds) < 700 else None
