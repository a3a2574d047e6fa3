"""How well scores rank one class above the rest: ROC, precision-recall and their areas."""

from dataclasses import dataclass

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class Ranking:
    cuts: Floats  # the distinct scores, the highest first
    true_positives: Floats  # weight of the positives at or above each cut
    false_positives: Floats  # weight of the negatives there

    @classmethod
    def of(cls, scores: Floats, positive: Mask, weights: Floats) -> "Ranking":
        # Rounded, so that rows that tie do so on every machine.
        order = np.argsort(-(scores := scores.round(10)))
        scores, positive, weights = scores[order], positive[order], weights[order]
        last = np.flatnonzero(np.diff(scores, append=-np.inf))
        true_positives = np.cumsum(weights * positive)
        false_positives = np.cumsum(weights * ~positive)
        return cls(scores[last], true_positives[last], false_positives[last])

    @property
    def has_both(self) -> bool:
        return bool(len(self.cuts) and self.true_positives[-1] and self.false_positives[-1])

    @property
    def recall(self) -> Floats:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> Floats:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> Floats:
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1e-300)

    def auc(self) -> float:
        area = np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate))
        return min(float(area), 1.0)

    def average_precision(self) -> float:
        return min(float(np.diff(self.recall, prepend=0) @ self.precision), 1.0)

    def placements(self, scores: Floats, positive: Mask) -> Floats:
        """For each row, the share of the other side that it is rightly ranked against."""
        at = np.searchsorted(-self.cuts, -scores.round(10))
        above = [
            (np.append(0, r[:-1]) + r)[at] / 2 for r in (self.false_positive_rate, self.recall)
        ]
        return np.where(positive, 1 - above[0], above[1])

    def landmarks(self, most: int) -> Integers:
        """Cuts spread evenly along the ROC curve, to draw it by."""
        length = self.recall + self.false_positive_rate
        if len(length) <= most:
            return np.arange(len(length))
        return np.unique(np.searchsorted(length, np.linspace(0, length[-1], most)))


def class_scores(log_probabilities: Floats, label: int) -> Floats:
    """Log-odds of the class, which keep their order where probabilities round to 1."""
    own = log_probabilities[label]
    if len(log_probabilities) == 2:
        return own - log_probabilities[1 - label]
    scores = own - np.log(-np.expm1(np.minimum(own, -0.5)))
    likely = np.flatnonzero(own > -0.5)
    others = np.delete(log_probabilities[:, likely], label, axis=0)
    scores[likely] = own[likely] - np.logaddexp.reduce(others, axis=0)
    return scores
