"""Scoring a block of rows, into sums that add up over blocks and give all of a model's metrics."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Self

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.blocks import Blocks
from logitlab.base.errors import quoted
from logitlab.base.seeded import uniform
from logitlab.base.settings import Costs
from logitlab.data.clusters import Cases, Groups
from logitlab.data.rows import Rows
from logitlab.model.classifier import Classifier
from logitlab.solvers.objective import class_log_probabilities

SLIDER_STEPS = 100  # thresholds in reports/thresholds.csv
# Ranking needs its rows in one place, so beyond this many rows times classes it takes a sample.
MOST_RANKED_CELLS = 4_000_000

# Each model under the fold that it is scored on. None stands for all rows, if none is held out.
FoldModels = Mapping[int | None, Classifier]


@dataclass(frozen=True)
class Ranking:
    """How well scores rank one class above the rest: the ROC and precision-recall curves."""

    cuts: Floats  # the distinct scores, the highest first
    true_positives: Floats  # weight of the positives at or above each cut
    false_positives: Floats  # weight of the negatives there

    @classmethod
    def of(cls, scores: Floats, positive: Mask, weights: Floats) -> "Ranking":
        # Rounded, so that rows that tie do so on every machine.
        order = np.argsort(-(scores := scores.round(10)))
        scores, positive, weights = scores[order], positive[order], weights[order]
        last = np.flatnonzero(np.diff(scores, append=-np.inf))
        true, false = np.cumsum(weights * positive), np.cumsum(weights * ~positive)
        return cls(scores[last], true[last], false[last])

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

    @cached_property
    def auc(self) -> float:
        area = np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate))
        return min(float(area), 1.0)

    @cached_property
    def average_precision(self) -> float:
        return min(float(np.diff(self.recall, prepend=0) @ self.precision), 1.0)

    def placements(self, scores: Floats, positive: Mask) -> Floats:
        """Return, for each row, the share of the other side that it is rightly ranked against."""
        at = np.searchsorted(-self.cuts, -scores.round(10))
        rates = self.false_positive_rate, self.recall
        negatives_above, positives_above = ((np.append(0, r[:-1]) + r)[at] / 2 for r in rates)
        return np.where(positive, 1 - negatives_above, positives_above)

    def landmarks(self, most: int) -> Integers:
        """Return the indices of at most so many cuts, spread evenly along the ROC curve."""
        length = self.recall + self.false_positive_rate
        if len(length) <= most:
            return np.arange(len(length))
        return np.unique(np.searchsorted(length, np.linspace(0, length[-1], most)))


@dataclass(frozen=True)
class Predictions:
    """One model's answers for some rows."""

    labels: Integers
    weights: Floats
    log_probabilities: Floats  # of shape (classes, rows)
    decisions: Integers
    counted: bool = True  # a weight is a number of cases, and not a sampling weight
    groups: Groups | None = None
    costs: Costs | None = None

    @classmethod
    def of(
        cls,
        model: Classifier,
        rows: Rows,
        log_probabilities: Floats | None = None,
        clusters: str | None = None,
    ) -> Self:
        if log_probabilities is None:
            log_probabilities = model.log_probabilities(rows)
        labels, cases = rows.labels.astype(np.intp), rows.as_cases(clusters)
        answers = log_probabilities, model.decide(log_probabilities)
        costs = model.criteria.costs if model.criteria else None
        return cls(labels, cases.weights, *answers, cases.counted, cases.groups, costs)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        arrays = {name: np.hstack([getattr(p, name) for p in parts]) for name in parts[0]._arrays}
        return replace(parts[0], **arrays)  # type: ignore[arg-type]

    def where(self, kept: Mask | Integers) -> Self:
        return replace(self, **{name: getattr(self, name)[..., kept] for name in self._arrays})

    @property
    def _arrays(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]

    @property
    def cases(self) -> Cases:
        return Cases(self.weights, self.counted, self.groups)

    @property
    def judged(self) -> range:
        return judged_classes(len(self.log_probabilities))

    @property
    def log_losses(self) -> Floats:
        return -self.log_probabilities[self.labels, np.arange(len(self.labels))]

    def ranking(self, label: int) -> Ranking:
        scores = class_scores(self.log_probabilities, label)
        return Ranking.of(scores, self.labels == label, self.weights)


@dataclass(frozen=True)
class Totals:
    confusion: Floats  # weight by actual and predicted class
    squared_weights: Floats  # likewise, but of squared weights, for effective row counts
    log_loss: Floats  # the four sums of `_loss_sums`
    brier: Floats
    expected: Floats  # the weight of each class, by the model's probabilities
    histogram: Floats  # weight by actual class and by the last class's probability

    @classmethod
    def of(cls, scored: Predictions) -> Self:
        labels, weights, classes = scored.labels, scored.weights, len(scored.log_probabilities)
        probabilities = np.exp(scored.log_probabilities)
        squares = weights * scored.cases.case_weights
        cells = labels * classes + scored.decisions
        # Each row's Brier score for each class that it could have. Of two, one class is counted.
        briers = (probabilities**2).sum(axis=0) + 1 - 2 * probabilities
        briers /= 2 if classes == 2 else 1
        steps = np.minimum((probabilities[-1] * SLIDER_STEPS).astype(np.intp), SLIDER_STEPS - 1)
        return cls(
            _crosstab(cells, weights, classes, classes),
            _crosstab(cells, squares, classes, classes),
            _loss_sums(-scored.log_probabilities, probabilities, scored),
            _loss_sums(np.maximum(briers, 0), probabilities, scored),
            probabilities @ weights,
            _crosstab(labels * SLIDER_STEPS + steps, weights, classes, SLIDER_STEPS),
        )

    @property
    def effective_rows(self) -> float:
        """Kish's effective number of rows, which is their count when they weigh the same."""
        return float(self.confusion.sum() ** 2 / self.squared_weights.sum())

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Scorecard:
    """All that is kept of one model's predictions, in order to work out its metrics."""

    classes: list[str]
    totals: Totals  # of all rows
    ranked: list[Predictions]  # a seeded share of each block's rows
    share: float
    cases: float
    guesses: bool = False

    def __add__(self, other: Self) -> Self:
        totals, cases = self.totals + other.totals, self.cases + other.cases
        return replace(self, totals=totals, ranked=self.ranked + other.ranked, cases=cases)

    @property
    def predictions(self) -> Predictions:
        if len(self.ranked) > 1:  # the whole replaces its parts, so that one copy is held
            self.ranked[:] = [Predictions.join(self.ranked)]
        return self.ranked[0]

    @cached_property
    def rankings(self) -> list[Ranking]:
        return [self.predictions.ranking(label) for label in range(len(self.classes))]


@dataclass(frozen=True)
class HeldOut:
    """How our fit, scikit-learn's and guessing did on the held-out rows."""

    gd: Scorecard
    sklearn: Scorecard
    baseline: Scorecard
    unseen: Counter[str]  # for each column, the rows with a level that training lacked

    def __add__(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Scorer:
    """Scores a block of rows, each row by the model that never saw its fold."""

    models: FoldModels
    clusters: str | None  # the column whose rows are not independent
    share: float  # of the rows, that are ranked

    def card(self, block: Rows) -> Scorecard:
        return reduce(add, (self._score(model, rows) for _, model, rows in self._folds(block)))

    def guessing_own_shares(self, blocks: Blocks[Rows]) -> Scorecard:
        """Guess these rows' own class shares: the training rows may have been undersampled."""
        (model,) = self.models.values()
        sizes = blocks.sum(partial(Rows.class_weights, classes=len(model.classes)))
        return blocks.sum(partial(self._guess, model, shares=(sizes / sizes.sum()).clip(1e-300)))

    def beside(self, theirs: Classifier, block: Rows) -> HeldOut:
        """Also score scikit-learn's fit, which shares our encoder, threshold and costs."""
        parts = []
        for fold, ours, rows in self._folds(block):
            design = ours.encoder.encode(rows)
            check = theirs if fold is None else theirs.fold_models.get(fold, theirs)
            answers = (class_log_probabilities(model.logits(design)) for model in (ours, check))
            gd, sklearn = (self._score(ours, rows, each) for each in answers)
            unseen = ours.encoder.count_unseen(rows)
            parts.append(
                HeldOut(gd, sklearn, self._guess(ours, rows, ours.fit.class_shares), unseen)
            )
        return reduce(add, parts)

    def notes(self) -> Iterator[str]:
        if self.clusters:
            yield f"All intervals allow for rows with the same {quoted(self.clusters)} being alike."
        if self.share < 1:
            yield (
                "The metrics that rank the rows, their curves and any verdict come from a seeded "
                f"{self.share:.1%} of the scored rows. Their intervals allow for that."
            )

    def _folds(self, block: Rows) -> Iterator[tuple[int | None, Classifier, Rows]]:
        for fold, model in self.models.items():
            yield fold, model, block if fold is None else block.where(block.folds == fold)

    def _score(self, model: Classifier, rows: Rows, answers: Floats | None = None) -> Scorecard:
        scored = Predictions.of(model, rows, answers, self.clusters)
        ranked = scored.where(uniform(rows.positions) < self.share)
        return Scorecard(model.classes, Totals.of(scored), [ranked], self.share, rows.cases.sum())

    def _guess(self, model: Classifier, rows: Rows, shares: Floats) -> Scorecard:
        """Give every row these class shares, and score that."""
        guesses = np.repeat(np.log(shares)[:, None], len(rows), axis=1)
        card = self._score(model.model_copy(update={"threshold": 0.5}), rows, guesses)
        # Guessing ranks no row above another, though each fold guesses its own shares.
        card.predictions.log_probabilities[:] = -1
        return replace(card, guesses=True)


def share_to_rank(rows: int, classes: int, room: float = math.inf) -> float:
    """`room` is the number of rows times classes that memory holds."""
    return min(1.0, min(MOST_RANKED_CELLS, room) / (rows * classes))


def judged_classes(classes: int) -> range:
    """Return the classes that metrics are averaged over: of two, only the positive one."""
    return range(1 if classes == 2 else 0, classes)


def class_scores(log_probabilities: Floats, label: int) -> Floats:
    """Return the class's log-odds, which keep their order where probabilities round to 1."""
    own = log_probabilities[label]
    if len(log_probabilities) == 2:
        return own - log_probabilities[1 - label]
    scores = own - np.log(-np.expm1(np.minimum(own, -0.5)))
    likely = np.flatnonzero(own > -0.5)
    others = np.delete(log_probabilities[:, likely], label, axis=0)
    scores[likely] = own[likely] - np.logaddexp.reduce(others, axis=0)
    return scores


def _crosstab(cells: Integers, weights: Floats, rows: int, columns: int) -> Floats:
    return np.bincount(cells, weights, rows * columns).astype(np.float64).reshape(rows, columns)


def _loss_sums(by_class: Floats, probabilities: Floats, scored: Predictions) -> Floats:
    """Return Σ loss and Σ loss² as they came out, then as the model itself expects them."""
    losses = by_class[scored.labels, np.arange(len(scored.labels))]
    expected = probabilities * by_class
    terms = (losses, losses**2, expected.sum(axis=0), (expected * by_class).sum(axis=0))
    return np.array([scored.weights @ term for term in terms])
