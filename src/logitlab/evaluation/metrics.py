"""Every metric, each defined once: its names, its interval and its influence.

To add a metric, subclass `Metric` and list it in `_ALL`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import quoted
from logitlab.base.records import Record
from logitlab.evaluation.intervals import (
    Estimate,
    Z,
    area_under_curve,
    f1_score,
    mean_loss,
    proportion,
    weighted_sum,
)
from logitlab.evaluation.scoring import Predictions, Scorecard, Totals, class_scores
from logitlab.solvers.objective import class_probabilities

HEADLINE = ("accuracy", "log_loss", "auc", "precision", "recall", "specificity", "f1")
# In reports/metrics.json, which is short so that `dvc exp show` fits a screen.
REPORTED = ("log_loss", "auc", "accuracy", "precision", "recall", "f1")

_TOP = 0.1  # the share of the rows with the highest scores
_NEAR_CUT = 0.05  # the share on each side of the cut that shows the precision there
_BEST_CUT_WIDENING = 1.1  # KS picks its cut on the rows, and without this is covered only 92%
_MOST_STEPS = 100  # of Newton's method, in the calibration fits
_MOST_LOGIT_STEP = 2  # on a typical row: Newton's step overshoots from far away
_SETTLED = 1e-9  # a step in log-odds that ends those fits
_SEPARATED = "the scores put the scored rows' classes apart, or all rows together"
_NO_POSITIVES, _NO_NEGATIVES = "no scored row is {}", "every scored row is {}"
_NONE_PREDICTED = "no row was predicted to be {}"
# These pick true positives, false positives, false negatives and true negatives from `_outcomes`.
_TP, _FP, _FN, _TN = np.eye(4)

# A metric's value, or None if it is undefined, and what a unit of each row's weight adds to it.
Influence = tuple[float | None, Floats]
# For each metric's name, how many times more it varies than it would on independent, fresh rows.
DesignEffects = Mapping[str, float]


class Performance(Record):
    metrics: dict[str, Estimate]
    per_class: dict[str, dict[str, Estimate]]
    confusion: list[list[float]]  # actual by predicted


class FoldEffects(NamedTuple):
    """How cross-validation's metrics differ from those of one model on fresh rows."""

    inflation: float = 1.0  # of their variance, since the folds train on each other's rows
    # A fold with many positives leaves its model few, and so a low intercept. Pooled, the folds'
    # scores then rank the rows worse than each model does, by this much of the AUC.
    pooling_bias: float = 0.0


@dataclass(frozen=True)
class Metric:
    name: str
    title: str  # in the terminal
    needs_two_classes: bool = False

    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate | None:
        """Return the value with its interval, or None if the metric is not for such a model."""
        raise NotImplementedError

    def influence(self, scored: Predictions) -> Influence:
        """Only the metrics that `compared_metrics` lists need this."""
        raise NotImplementedError


@dataclass(frozen=True)
class ClassMetric(Metric):
    """A metric of one class against the rest, which is averaged over the judged classes."""

    counts_twice: bool = False  # one mistake counts against two classes, doubling the variance

    def class_estimate(self, card: Scorecard, effects: DesignEffects, label: int) -> Estimate:
        raise NotImplementedError

    def class_influence(self, scored: Predictions, label: int) -> Influence:
        raise NotImplementedError

    def average(self, parts: Sequence[Estimate]) -> Estimate:
        if len(parts) == 1:
            return parts[0]
        return weighted_sum(parts, 1 / len(parts), math.sqrt(2 if self.counts_twice else 1), (0, 1))

    def influence(self, scored: Predictions) -> Influence:
        return _mean_over_classes(self.class_influence, scored)


class Accuracy(Metric):
    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        confusion, rows = card.totals.confusion, card.totals.effective_rows / effects[self.name]
        return proportion(min(confusion.trace() / confusion.sum(), 1), rows)

    def influence(self, scored: Predictions) -> Influence:
        return _ratio(scored, 1.0 * (scored.labels == scored.decisions))


class LogLoss(Metric):
    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        return _loss(card.totals.log_loss, card.totals, effects[self.name], math.inf)

    def influence(self, scored: Predictions) -> Influence:
        return _ratio(scored, scored.log_losses)


class Brier(Metric):
    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        most = 1 if len(card.classes) == 2 else 2
        return _loss(card.totals.brier, card.totals, effects["log_loss"], most)


@dataclass(frozen=True, kw_only=True)
class Ratio(ClassMetric):
    """A ratio of sums of true positives, false positives, false negatives and true negatives."""

    above: Floats
    below: Floats
    if_empty: str  # why it is undefined, with {} for the class
    interval: Callable[[float, float], Estimate] = proportion

    def class_estimate(self, card: Scorecard, effects: DesignEffects, label: int) -> Estimate:
        cells = _outcomes(card.totals.confusion, label)
        if not (total := cells @ self.below):
            return Estimate(reason=self.if_empty.format(quoted(card.classes[label])))
        rows = _effective_rows(card.totals, label, self.below) / effects[self.name]
        return self.interval(float(cells @ self.above / total), rows)

    def class_influence(self, scored: Predictions, label: int) -> Influence:
        outcomes = 2 * (scored.decisions != label) + (scored.labels != label)
        return _ratio(scored, self.above[outcomes], self.below[outcomes])


class Auc(ClassMetric):
    def class_estimate(self, card: Scorecard, effects: DesignEffects, label: int) -> Estimate:
        if not card.rankings[label].has_both:
            return _unranked(card, label)
        return area_under_curve(card.rankings[label].auc, *_ranked_rows(card, effects, label))

    def class_influence(self, scored: Predictions, label: int) -> Influence:
        """The AUC is the mean placement of the positives, and of the negatives too (DeLong)."""
        ranking, positive = scored.ranking(label), scored.labels == label
        if not ranking.has_both:
            return None, np.zeros(len(positive))
        placements = ranking.placements(class_scores(scored.log_probabilities, label), positive)
        totals = np.where(positive, ranking.true_positives[-1], ranking.false_positives[-1])
        return ranking.auc, (placements - ranking.auc) / totals


class AveragePrecision(ClassMetric):
    def class_estimate(self, card: Scorecard, effects: DesignEffects, label: int) -> Estimate:
        if not (ranking := card.rankings[label]).has_both:
            return _unranked(card, label)
        return proportion(ranking.average_precision, _ranked_rows(card, effects, label)[0])


@dataclass(frozen=True)
class TopTenth(Metric):
    """The share of positives in the tenth with the highest scores. Ties share the last places."""

    as_lift: bool = False  # divided by their share among all rows

    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        if not (ranking := card.rankings[1]).has_both:
            return _unranked(card, 1)
        depths = np.append(0, ranking.true_positives + ranking.false_positives)
        found = np.append(0, ranking.true_positives) / depths[-1]
        inner, top, outer, positives = np.interp(
            [_TOP - _NEAR_CUT, _TOP, _TOP + _NEAR_CUT, 1], depths / depths[-1], found
        ).tolist()
        among = positives if self.as_lift else _TOP  # the lift is the top's recall, over a tenth
        share = min(top / among, 1)

        # The cut varies with the rows too, which moves rows of the precision there in or out.
        cells = np.array([top, _TOP - top, positives - top, 1 - _TOP - positives + top])
        in_top, is_positive = _TP + _FP, _TP + _FN
        influence = in_top * (is_positive - (outer - inner) / (2 * _NEAR_CUT))
        if self.as_lift:
            influence -= share * is_positive
        variance = float(cells @ (influence - cells @ influence) ** 2) / among**2
        rows = card.share * card.totals.effective_rows / effects["auc"]
        rows *= share * (1 - share) / variance if 0 < round(share, 9) < 1 and variance else among
        return weighted_sum([proportion(share, rows)], 1 / _TOP if self.as_lift else 1)


class Gini(Metric):
    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        auc = _AUC.class_estimate(card, effects, 1)
        return weighted_sum([auc, Estimate(value=1, low=1, high=1)], np.array([2, -1]))


class KolmogorovSmirnov(Metric):
    """The most by which recall exceeds the false positive rate, with the interval at that cut."""

    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate:
        if not (ranking := card.rankings[1]).has_both:
            return _unranked(card, 1)
        rates = np.array([ranking.recall, ranking.false_positive_rate])
        widest = rates[:, (rates[0] - rates[1]).argmax()].tolist()
        shares = list(map(proportion, widest, _ranked_rows(card, effects, 1)))
        return weighted_sum(shares, np.array([1, -1]), _BEST_CUT_WIDENING, (0, 1))


class Cost(Metric):
    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate | None:
        if card.predictions.costs is None:
            return None
        prices, confusion = self._prices(card.predictions), card.totals.confusion
        if card.guesses:  # by flagging no row or every row, whichever is cheaper
            sizes = confusion.sum(axis=1)
            confusion = np.outer(sizes, np.eye(2)[(sizes @ prices).argmin()])
        rows = card.totals.effective_rows / effects["auc" if card.guesses else self.name]
        shares = [proportion(share, rows) for share in (confusion / confusion.sum()).flat]
        return weighted_sum(shares, prices.ravel(), limits=(0, prices.max()))

    def influence(self, scored: Predictions) -> Influence:
        return _ratio(scored, self._prices(scored)[scored.labels, scored.decisions])

    def _prices(self, scored: Predictions) -> Floats:
        assert scored.costs
        return np.array([[0, scored.costs.false_positive], [scored.costs.false_negative, 0]])


@dataclass(frozen=True)
class Calibration(Metric):
    """A coefficient of the logistic regression of the class on the model's own log-odds.

    The slope is below 1 where probabilities are too extreme. The intercept, fitted with the slope
    held at 1, is above 0 where they are too low on the whole (Van Calster and others, 2019).
    """

    is_slope: bool = False

    def estimate(self, card: Scorecard, effects: DesignEffects) -> Estimate | None:
        if card.guesses:
            return None
        value, influence = _mean_over_classes(self._fit, card.predictions)
        if value is None:
            return Estimate(reason=_SEPARATED)
        moments = card.predictions.cases.moments(influence[None], np.ones((1, len(influence))))
        margin = float(moments.variance().margin()[0]) * math.sqrt(effects[self.name])
        return Estimate(value=value, low=value - margin, high=value + margin)

    def _fit(self, scored: Predictions, label: int) -> Influence:
        scores, actual = class_scores(scored.log_probabilities, label), scored.labels == label
        ones, weights = np.ones(len(scores)), scored.weights
        sides = [scores[side & (weights > 0)] for side in (actual, ~actual)]
        if not all(map(len, sides)):
            return None, 0 * ones
        if self.is_slope and min(map(np.max, sides)) <= max(map(np.min, sides)):
            return None, 0 * ones
        terms, offsets = (np.array([ones, scores]), 0) if self.is_slope else (ones[None], scores)
        coefficients = np.zeros(len(terms))
        for _ in range(_MOST_STEPS):
            against, p = class_probabilities((coefficients @ terms + offsets)[None])
            residuals = np.where(actual, against, -p)
            inverse = np.linalg.pinv((terms * (weights * p * against)) @ terms.T, hermitian=True)
            step = inverse @ (terms @ (weights * residuals))
            if (move := np.average(np.abs(step @ terms), weights=weights)) < _SETTLED:
                return float(coefficients[-1] + step[-1]), (inverse[-1] @ terms) * residuals
            coefficients += step * min(1, _MOST_LOGIT_STEP / move)
        return None, 0 * ones


_AUC = Auc("auc", "AUC", counts_twice=True)
_ALL = [
    Accuracy("accuracy", "accuracy"),
    LogLoss("log_loss", "log-loss"),
    _AUC,
    Ratio("precision", "precision", above=_TP, below=_TP + _FP, if_empty=_NONE_PREDICTED),
    Ratio("recall", "recall", above=_TP, below=_TP + _FN, if_empty=_NO_POSITIVES),
    Ratio("specificity", "specificity", above=_TN, below=_TN + _FP, if_empty=_NO_NEGATIVES),
    Ratio(
        "f1",
        "F1",
        counts_twice=True,
        above=2 * _TP,
        below=2 * _TP + _FP + _FN,
        if_empty="no scored row is {} or was predicted to be",
        interval=f1_score,
    ),
    AveragePrecision("average_precision", "average precision", counts_twice=True),
    Brier("brier", "Brier score"),
    TopTenth("top_precision", "top-tenth precision", needs_two_classes=True),
    TopTenth("top_lift", "top-tenth lift", needs_two_classes=True, as_lift=True),
    Gini("gini", "Gini", needs_two_classes=True),
    KolmogorovSmirnov("ks", "KS", needs_two_classes=True),
    Cost("cost", "cost per row"),
    Calibration("calibration_slope", "calibration slope", is_slope=True),
    Calibration("calibration_intercept", "calibration intercept"),
]
METRICS = {metric.name: metric for metric in _ALL}


def compared_metrics(has_costs: bool) -> Sequence[str]:
    """Return the names of the metrics whose change between two models is tested."""
    return (*HEADLINE, "cost") if has_costs else HEADLINE


def performance(card: Scorecard, folds: FoldEffects | None = None) -> Performance:
    """Return all of a model's metrics. Without `folds`, one model was scored on fresh rows."""
    inflation, pooling_bias = folds or FoldEffects()
    found = _design_effects(card.predictions, card.share)
    effects = {name: inflation * found.get(name, 1.0) for name in METRICS}
    metrics: dict[str, Estimate] = {}
    per_class: dict[str, dict[str, Estimate]] = {name: {} for name in card.classes}
    for metric in _ALL:
        if metric.needs_two_classes and len(card.classes) > 2:
            continue
        if isinstance(metric, ClassMetric):
            parts = [metric.class_estimate(card, effects, at) for at in range(len(card.classes))]
            for name, part in zip(card.classes, parts, strict=True):
                per_class[name][metric.name] = part
            metrics[metric.name] = metric.average([parts[at] for at in card.predictions.judged])
        elif estimate := metric.estimate(card, effects):
            metrics[metric.name] = estimate
    for name, bias in (("auc", pooling_bias), ("gini", 2 * pooling_bias)):
        if name in metrics and (high := metrics[name].high) is not None:
            metrics[name] = metrics[name].model_copy(update={"high": min(high + bias, 1)})
    confusion = card.totals.confusion.tolist()
    return Performance(metrics=metrics, per_class=per_class, confusion=confusion)


def _design_effects(scored: Predictions, share: float) -> dict[str, float]:
    """Return the factor by which clusters and sampling weights raise each metric's variance.

    An interval's number of rows is divided by it, as Korn and Graubard do for surveys. `scored` is
    this share of the scored rows.
    """
    names = compared_metrics(scored.costs is not None)
    if scored.groups is None and (scored.counted or not len(scored.labels)):
        return {}
    cases, influence = scored.cases, np.empty((len(names), len(scored.labels)))
    for row, name in zip(influence, names, strict=True):  # a list of them would be a second copy
        row[:] = METRICS[name].influence(scored)[1]
    moments = cases.moments(influence, np.broadcast_to(1.0, influence.shape))
    found = (moments.variance().margin() / Z) ** 2
    # The intervals already allow for Kish's effective number of rows in each class.
    weights, squares = cases.weights, cases.weights * cases.case_weights
    typical = np.bincount(scored.labels, squares) / np.bincount(scored.labels, weights).clip(1e-300)
    assumed = np.einsum("mr,mr,r->m", influence, influence, weights * typical[scored.labels])
    most = np.inf
    if cases.groups is not None:  # at worst, a cluster says no more than one of its rows
        most = moments.squared_information[0] / (squares * cases.case_weights**2).sum()
    # Where no row has any influence, as at a perfect score, the rows can't show how alike they are.
    unknown = 1.0 if cases.groups is None else most
    effects = np.divide(found, assumed, out=np.full(len(found), unknown), where=assumed > 0)
    effects = np.full(len(found), most) if moments.clusters < 2 else effects
    effects = 1 + (np.clip(effects, 1, max(most, 1)) - 1) / share
    return dict(zip(names, effects.tolist(), strict=True))


def _mean_over_classes(
    of_class: Callable[[Predictions, int], Influence], scored: Predictions
) -> Influence:
    """The mean is undefined if any class's value is, but the others still give their influence."""
    values, influence = [], np.zeros(len(scored.labels))
    for label in scored.judged:
        value, own = of_class(scored, label)
        values.append(value)
        influence += own / len(scored.judged)
    return None if None in values else float(np.array(values).mean()), influence


def _ratio(scored: Predictions, above: Floats, below: Floats | None = None) -> Influence:
    """Return Σ w·above / Σ w·below over the rows or, without `below`, the mean of `above`."""
    below = np.ones(len(above)) if below is None else below
    if not (total := below @ scored.weights):
        return None, np.zeros(len(above))
    value = float(above @ scored.weights / total)
    return value, (above - value * below) / total


def _loss(sums: Floats, totals: Totals, design_effect: float, most: float) -> Estimate:
    """The dispersion is the larger of the one seen and the one that the model expects."""
    moments = sums.reshape(2, 2) / totals.confusion.sum()
    dispersion = max((square / mean - mean for mean, square in moments if mean > 0), default=1.0)
    return mean_loss(moments[0, 0], max(dispersion, 0), totals.effective_rows / design_effect, most)


def _outcomes(confusion: Floats, label: int) -> Floats:
    """Return the class's true positives, false positives, false negatives and true negatives."""
    rest = np.arange(len(confusion)) != label
    parts = (confusion[rest, label], confusion[label, rest], confusion[np.ix_(rest, rest)])
    return np.array([confusion[label, label], *(part.sum() for part in parts)])


def _effective_rows(totals: Totals, label: int, outcomes: Floats) -> float:
    """Return Kish's effective number of the rows whose outcome for this class is marked."""
    weight = _outcomes(totals.confusion, label) @ np.sign(outcomes)
    return float(weight**2 / (_outcomes(totals.squared_weights, label) @ np.sign(outcomes)))


def _ranked_rows(card: Scorecard, effects: DesignEffects, label: int) -> list[float]:
    """Return how many independent positives and negatives the class's ranking is worth."""
    sides = (_effective_rows(card.totals, label, each) for each in (_TP + _FN, _TN + _FP))
    return [max(card.share * rows / effects["auc"], 1) for rows in sides]


def _unranked(card: Scorecard, label: int) -> Estimate:
    reason = _NO_NEGATIVES if card.rankings[label].true_positives.any() else _NO_POSITIVES
    return Estimate(reason=reason.format(quoted(card.classes[label])))
