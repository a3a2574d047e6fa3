"""Each metric as, to first order, a weighted sum of one small term for each row: its influence."""

from collections.abc import Iterator

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.evaluation.decisions import cost_matrix
from logitlab.evaluation.ranking import class_scores
from logitlab.evaluation.scoring import Predictions

# Numerator and denominator over (true positives, false positives, false negatives, true negatives).
RATIOS = {
    "precision": ((1, 0, 0, 0), (1, 1, 0, 0)),
    "recall": ((1, 0, 0, 0), (1, 0, 1, 0)),
    "specificity": ((0, 0, 0, 1), (0, 1, 0, 1)),
    "f1": ((2, 0, 0, 0), (2, 1, 1, 0)),
}


def metric_influence(name: str, scored: Predictions) -> tuple[float | None, Floats]:
    """Its value and the influence of a unit of each row's weight, over the judged classes."""
    value, influence, count = 0.0, np.zeros(len(scored.labels)), 0
    for part in _by_class(name, scored):
        if part is None:
            return None, influence
        value, influence, count = value + part[0], influence + part[1], count + 1
    return value / count, influence / count


def _by_class(name: str, scored: Predictions) -> Iterator[tuple[float, Floats] | None]:
    weights, ones = scored.weights, np.ones(len(scored.labels))
    if name == "accuracy":
        yield _ratio(ones * (scored.labels == scored.decisions), ones, weights)
    elif name == "log_loss":
        yield _ratio(scored.log_losses, ones, weights)
    elif name == "cost" and scored.costs:
        yield _ratio(cost_matrix(scored.costs)[scored.labels, scored.decisions], ones, weights)
    elif name == "auc":
        yield from (_auc(scored, label) for label in scored.judged)
    else:
        above, below = np.array(RATIOS[name])
        for label in scored.judged:
            outcomes = 2 * (scored.decisions != label) + (scored.labels != label)
            yield _ratio(above[outcomes], below[outcomes], weights)


def _ratio(above: Floats, below: Floats, weights: Floats) -> tuple[float, Floats] | None:
    if not (total := below @ weights):
        return None
    value = float(above @ weights / total)
    return value, (above - value * below) / total


def _auc(scored: Predictions, label: int) -> tuple[float, Floats] | None:
    """DeLong's: the AUC is the mean placement of the positives, and of the negatives too."""
    ranking, positive = scored.ranking(label), scored.labels == label
    if not ranking.has_both:
        return None
    placements = ranking.placements(class_scores(scored.log_probabilities, label), positive)
    totals = np.where(positive, ranking.true_positives[-1], ranking.false_positives[-1])
    return ranking.auc(), (placements - ranking.auc()) / totals
