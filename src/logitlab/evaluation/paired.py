"""Differences between two models on the same rows, with intervals that allow for the pairing.

Each metric is, to first order, a sum of one small term for each row: that row's influence. The
spread of the two models' differences in influence gives the standard error of their difference.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Literal

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.records import Record
from logitlab.evaluation.metrics import HEADLINE, RATIOS
from logitlab.evaluation.ranking import class_scores
from logitlab.evaluation.scoring import Predictions

Verdict = Literal["better", "worse", "no detectable change", "not comparable", "no baseline"]

# Two solvers of one objective differ steadily, but by less than both of these.
_NEGLIGIBLE_NATS = 0.001
_NEGLIGIBLE_SHARE = 0.01


class Change(Record):
    before: float | None
    after: float | None
    change: float | None = None
    low: float | None = None
    high: float | None = None


def paired_changes(
    before: Predictions, after: Predictions, groups: Integers | None = None, tests: int = 1
) -> dict[str, Change]:
    """Rows of one group count as one observation. All `tests` intervals hold together at 95%."""
    units = len(after.labels) if groups is None else int(groups.max()) + 1
    z = NormalDist().inv_cdf(1 - 0.025 / tests)
    changes = {}
    for name in HEADLINE:
        (old, old_influence), (new, new_influence) = (_metric(name, p) for p in (before, after))
        if old is None or new is None:
            changes[name] = Change(before=old, after=new)
            continue
        influence = new_influence - old_influence
        if groups is not None:
            influence = np.bincount(groups, influence).astype(np.float64)
        change, low, high = new - old, None, None
        if units > z * z + 1:
            # The changes that a test by flipping signs would not reject; much like Student's t.
            margin = z * math.sqrt(influence @ influence * units / (units - z * z))
            low, high = change - margin, change + margin
        changes[name] = Change(before=old, after=new, change=change, low=low, high=high)
    return changes


def verdict(log_loss: Change) -> Verdict:
    if log_loss.low is None or log_loss.high is None:
        return "not comparable"
    negligible = min(_NEGLIGIBLE_NATS, _NEGLIGIBLE_SHARE * (log_loss.before or 0))
    if abs(log_loss.change or 0) <= negligible or log_loss.low <= 0 <= log_loss.high:
        return "no detectable change"
    return "worse" if log_loss.low > 0 else "better"


def _metric(name: str, scored: Predictions) -> tuple[float | None, Floats]:
    """Its value and each row's influence, averaged over the judged classes."""
    value, influence, count = 0.0, np.zeros(len(scored.labels)), 0
    for part in _parts(name, scored):
        if part is None:
            return None, influence
        value, influence, count = value + part[0], influence + part[1], count + 1
    return value / count, influence / count


def _parts(name: str, scored: Predictions) -> Iterator[tuple[float, Floats] | None]:
    weights = scored.weights
    if name == "accuracy":
        yield _ratio(weights * (scored.labels == scored.decisions), weights)
    elif name == "log_loss":
        yield _ratio(weights * scored.log_losses, weights)
    elif name == "auc":
        yield from (_auc(scored, label) for label in scored.judged)
    else:
        above, below = np.array(RATIOS[name])
        for label in scored.judged:
            outcomes = 2 * (scored.decisions != label) + (scored.labels != label)
            yield _ratio(weights * above[outcomes], weights * below[outcomes])


def _ratio(above: Floats, below: Floats) -> tuple[float, Floats] | None:
    if not (total := below.sum()):
        return None
    value = float(above.sum() / total)
    return value, (above - value * below) / total


def _auc(scored: Predictions, label: int) -> tuple[float, Floats] | None:
    """DeLong's: the AUC is the mean placement of the positives, and of the negatives too."""
    ranking, positive = scored.ranking(label), scored.labels == label
    if not ranking.has_both:
        return None
    placements = ranking.placements(class_scores(scored.log_probabilities, label), positive)
    shares = scored.weights / np.where(
        positive, ranking.true_positives[-1], ranking.false_positives[-1]
    )
    return ranking.auc(), shares * (placements - ranking.auc())
