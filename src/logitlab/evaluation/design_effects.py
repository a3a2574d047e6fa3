"""By how much a metric varies more than it would on independent rows that one model never saw.

The intervals are for a number of independent rows, and that number is divided by these factors, as
Korn and Graubard do for surveys.
"""

from collections.abc import Sequence

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.evaluation.influence_values import RATIOS, metric_influence
from logitlab.evaluation.intervals import Z
from logitlab.evaluation.scoring import Predictions

_METRICS = ("accuracy", "log_loss", "auc", *RATIOS)
_VARIES_LIKE = {"brier": "log_loss", "average_precision": "auc"}


def design_effects(scored: Predictions, share: float = 1.0) -> dict[str, float]:
    """For clusters and sampling weights. `scored` is this share of the scored rows."""
    names = (*_METRICS, "cost") if scored.costs else _METRICS
    if scored.groups is None and (scored.counted or not len(scored.labels)):
        return dict.fromkeys([*names, *_VARIES_LIKE], 1.0)
    cases, influence = scored.cases, np.empty((len(names), len(scored.labels)))
    for row, name in zip(influence, names, strict=True):  # a list of them would be a second copy
        row[:] = metric_influence(name, scored)[1]
    moments = cases.moments(influence, np.broadcast_to(1.0, influence.shape))
    found = (moments.variance().margin() / Z) ** 2
    # What the intervals take by themselves: Kish's number of rows in each class.
    weights, squares = cases.weights, cases.weights * cases.case_weights
    typical = np.bincount(scored.labels, squares) / np.maximum(
        np.bincount(scored.labels, weights), 1e-300
    )
    assumed = np.einsum("mr,mr,r->m", influence, influence, weights * typical[scored.labels])
    most = np.inf
    if cases.groups is not None:  # at worst, a cluster says no more than one of its rows
        most = moments.squared_information[0] / (squares * cases.case_weights**2).sum()
    # Where no row has any influence, as at a perfect score, the rows can't show how alike they are.
    unknown = 1.0 if cases.groups is None else most
    effects = np.divide(found, assumed, out=np.full(len(found), unknown), where=assumed > 0)
    effects = np.full(len(found), most) if moments.clusters < 2 else effects
    by_name = dict(
        zip(names, (1 + (np.clip(effects, 1, max(most, 1)) - 1) / share).tolist(), strict=True)
    )
    return by_name | {name: by_name[like] for name, like in _VARIES_LIKE.items()}


def refitting_variance(by_fold: Sequence[Floats], probabilities: Floats, weights: Floats) -> float:
    """What folds add to the variance of a row's held-out loss, by training on each other's rows.

    A row's label pulls the other folds' models, whose rows pull its own model back, and the losses'
    own variance shows only half of that (Bengio and Grandvalet, 2004). The other half is the
    variance of the fitted log-probabilities, which the jackknife over the folds' models estimates.
    `by_fold` holds each model's log-probabilities for the same rows, or two runs' differences.
    """
    deviations = np.array(by_fold) - np.mean(by_fold, axis=0)
    squares = sum(logit_variance(each, probabilities, weights) for each in deviations)
    return squares * (1 - 1 / len(by_fold))


def logit_variance(changes: Floats, probabilities: Floats, weights: Floats) -> float:
    """The variance that these changes of the log-probabilities give a row's loss, on average."""
    changes = changes - (probabilities * changes).sum(axis=0)
    return float((probabilities * changes**2).sum(axis=0) @ weights / weights.sum())
