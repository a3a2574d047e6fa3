"""What changed between two runs, and whether it is more than noise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from logitlab.base.errors import LogitlabError
from logitlab.base.records import Record
from logitlab.compare.held_out import HeldOut
from logitlab.compare.polynomial_comparison import PolynomialChange
from logitlab.evaluation.check_results import Check
from logitlab.evaluation.paired import Change, Verdict, paired_changes
from logitlab.models.classifier import Classifier

_SHOWN_COEFFICIENTS = 5
_LEAST_MOVE = 0.005  # in log-odds for each standard deviation


class Pairing(Record):
    rows: int  # that both runs held out
    flipped: int  # predictions that changed
    now_right: int
    now_wrong: int
    metrics: dict[str, Change]


class Move(Record):
    of_class: str
    term: str
    before: float | None  # None where that run has no such term
    after: float | None


class Comparison(Record):
    before: str
    after: str
    verdict: Verdict  # on the classifier's log-loss
    reason: str | None = None  # why there is no paired interval
    simulated: bool = False
    params: dict[str, dict[str, Any]] = Field(default_factory=dict)  # key -> before and after
    rows: int | None = None
    flipped: int | None = None
    now_right: int | None = None
    now_wrong: int | None = None
    metrics: dict[str, Change] = Field(default_factory=dict)
    coefficients: list[Move] = Field(default_factory=list)
    new_checks: list[Check] = Field(default_factory=list)
    polynomial: PolynomialChange | None = None


def pair(before: HeldOut, after: HeldOut, tests: int = 1) -> Pairing:
    """Both are scored by the later run's row weights and positive class."""
    newest = max(side.model.trained_on.rows for side in (before, after) if side.model.trained_on)
    rows = min(len(before.unseen), len(after.unseen), newest)
    shared = np.pad(
        before.unseen[:rows] & after.unseen[:rows],
        (0, max(before.schema.rows, after.schema.rows) - rows),
    )
    if not shared.any():
        raise LogitlabError("no row was held out by both runs; see split.test_size")
    old, new = (side.predictions(shared, after.model.classes) for side in (before, after))
    if not np.array_equal(old.labels, new.labels):
        raise LogitlabError("the two runs' settings find different rows in the table")
    old = replace(old, weights=new.weights)
    metrics = paired_changes(old, replace(new, groups=after.groups(shared)), tests)
    if metrics["log_loss"].low is None:
        raise LogitlabError(f"too few rows were held out by both runs ({int(shared.sum())})")
    was_right, is_right = (side.decisions == side.labels for side in (old, new))
    return Pairing(
        rows=int(shared.sum()),
        flipped=int((old.decisions != new.decisions).sum()),
        now_right=int((is_right & ~was_right).sum()),
        now_wrong=int((was_right & ~is_right).sum()),
        metrics=metrics,
    )


def changed_params(
    before: Mapping[str, Any], after: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    old, new = _flattened(before), _flattened(after)
    return {
        key: {"before": old.get(key), "after": new.get(key)}
        for key in old | new
        if old.get(key) != new.get(key)
    }


def moved_coefficients(before: Classifier, after: Classifier) -> list[Move]:
    """Ranked by their effect on the log-odds, so that a column's units don't decide."""
    if before.contrasts()[0] != after.contrasts()[0]:
        return []
    old, new = _estimates(before), _estimates(after)
    spreads = {
        number.column.name: number.std
        for model in (before, after)
        for number in model.encoder.numbers
    }
    sizes = {
        key: abs(new.get(key, 0) - old.get(key, 0)) * spreads.get(key[1], 1) for key in old | new
    }
    largest = sorted(sizes, key=lambda key: -sizes[key])[:_SHOWN_COEFFICIENTS]
    return [
        Move(of_class=key[0], term=key[1], before=old.get(key), after=new.get(key))
        for key in largest
        if sizes[key] >= _LEAST_MOVE
    ]


def _estimates(model: Classifier) -> dict[tuple[str, str], float]:
    """Without the intercepts, which move with every slope."""
    classes, terms = model.contrasts()[0], model.encoder.terms[1:]
    slopes = np.ndenumerate(model.estimates()[:, 1:])
    return {(classes[row], terms[at]): float(value) for (row, at), value in slopes}


def _flattened(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in section.items():
        is_section = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
