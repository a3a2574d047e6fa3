"""Whether two models differ by more than noise, with intervals for each metric's change.

On shared rows, the standard error of a change comes from the differences in the rows' influences.
Another draw of training rows would give other fits, and the variance of that is added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.records import Record
from logitlab.base.seeded import uniform
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.evaluation.intervals import Estimate, Z, weighted_sum
from logitlab.evaluation.metrics import METRICS, FoldEffects, compared_metrics
from logitlab.evaluation.scoring import FoldModels, Predictions, Scorecard, Scorer
from logitlab.model.classifier import Classifier
from logitlab.solvers.objective import class_log_probabilities

Verdict = Literal[
    "better",
    "worse",
    "no detectable change",
    "leak suspected",
    "leak removed",
    "not comparable",
    "no baseline",
]

# Two solvers of one objective differ steadily, but by less than both of these.
_NEGLIGIBLE_NATS = 0.001
_NEGLIGIBLE_SHARE = 0.01
# Differences in loss are skewed. By Edgeworth's expansion, a t interval of n such values is too
# short by about their squared skewness over n, and a few values can't show their skewness.
_SQUARED_SKEWNESS = 2
_FEWEST_CLUSTERS = 3  # or rows; two always differ by exactly their own standard deviation
JACKKNIFE_ROWS = 2000  # a mean over this many is good to a few percent
# A few folds estimate their own variance roughly. Without this, an AUC of 0.5 is covered only 90%.
_JACKKNIFE_MARGIN = 1.5


class Change(Record):
    before: float | None
    after: float | None
    change: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def between(cls, before: float | None, after: float | None, margin: float | None) -> Self:
        if before is None or after is None:
            return cls(before=before, after=after)
        change = after - before
        low, high = (None, None) if margin is None else (change - margin, change + margin)
        return cls(before=before, after=after, change=change, low=low, high=high)


class CurveGain(Record):
    """What splines and interactions changed. Each `before` is with straight lines."""

    log_loss: Change
    auc: Change
    verdict: Verdict


class TrainingVariance(NamedTuple):
    """What the choice of training rows adds to the variance of a row's difference in loss."""

    variance: float
    most: float = 1.0  # as a share of the variance that the rows show


def paired_changes(
    before: Predictions,
    after: Predictions,
    tests: int = 1,
    training: TrainingVariance | None = None,
) -> dict[str, Change]:
    """Return each metric's change on the same rows, by the later weights, clusters and costs.

    The intervals of `tests` comparisons hold together at 95%. Without `training`, they are about
    these very fits, and not about their settings.
    """
    names = compared_metrics(after.costs is not None)
    before = replace(before, weights=after.weights, costs=after.costs)
    old, new = ([METRICS[name].influence(side) for name in names] for side in (before, after))
    influence = np.array([ours - theirs for (_, theirs), (_, ours) in zip(old, new, strict=True)])
    moments = after.cases.moments(influence, np.broadcast_to(1.0, influence.shape))
    margins = moments.variance().margin(1 - 0.05 / tests)
    margins *= 1 + _SQUARED_SKEWNESS / max(moments.clusters, 1)
    differences = after.log_losses - before.log_losses
    differences -= np.average(differences, weights=after.weights)
    if training and (own := np.average(differences**2, weights=after.weights)):
        margins *= np.sqrt(1 + min(training.variance / own, training.most))
    has_intervals = moments.clusters >= _FEWEST_CLUSTERS
    return {
        name: Change.between(was, now, margin if has_intervals else None)
        for name, (was, _), (now, _), margin in zip(names, old, new, margins.tolist(), strict=True)
    }


def unpaired_changes(
    before: Mapping[str, Estimate], after: Mapping[str, Estimate], tests: int = 1
) -> dict[str, Change]:
    """Return each metric's change from the two runs' own intervals, taken as independent.

    Rows that the runs share make their scores move together, so this errs on the wide side.
    """
    widening = NormalDist().inv_cdf(1 - 0.025 / tests) / Z
    changes = {}
    for name in compared_metrics("cost" in before and "cost" in after):
        was, now = before[name], after[name]
        found = weighted_sum([was, now], np.array([-1.0, 1.0]), widening)
        changes[name] = Change(
            before=was.value, after=now.value, change=found.value, low=found.low, high=found.high
        )
    return changes


def verdict(loss: Change) -> Verdict:
    """Judge the change in a metric for which lower is better."""
    if loss.low is None or loss.high is None:
        return "not comparable"
    negligible = min(_NEGLIGIBLE_NATS, _NEGLIGIBLE_SHARE * (loss.before or 0))
    if abs(loss.change or 0) <= negligible or loss.low <= 0 <= loss.high:
        return "no detectable change"
    return "worse" if loss.low > 0 else "better"


def training_variance(
    models: Sequence[Sequence[Classifier]],
    scored: float,
    by_fold: Sequence[Floats],
    weights: Floats,
    same_folds: bool = True,
) -> TrainingVariance:
    """Return the training variance of two runs, given their models and the number of scored rows.

    Each run whose folds train on each other's rows has an entry in `by_fold`: its models'
    log-probabilities for a sample of rows, which have these `weights`.
    """
    if not by_fold:
        # A coefficient fitted to n rows costs χ²/2n of log-loss. That adds 1/n to the variance of
        # a row's difference, and 1/2n² to that of the mean, which no number of scored rows shows.
        training = float(np.mean([model.fit.rows for side in models for model in side]))
        coefficients = sum(np.size(side[-1].coefficients) for side in models)
        share = scored / training / 2
        return TrainingVariance(share * coefficients / training, most=share)
    probabilities = np.exp(by_fold[-1]).mean(axis=0)
    if same_folds and len(by_fold) == 2 and by_fold[0].shape == by_fold[1].shape:
        by_fold = [by_fold[1] - by_fold[0]]  # what the fits share cancels
    added = (_jackknife_variance(each, probabilities, weights) for each in by_fold)
    return TrainingVariance(sum(added))


def curve_gain(
    dataset: Dataset, model: Classifier, curved: Scorer, card: Scorecard
) -> CurveGain | None:
    """Test the model's curves and pairs, whose results are in `card`, as `compare` would."""
    straight: FoldModels = dict(model.straight_models.items())
    if not straight:
        return None
    sides, by_fold, weights = (straight, curved.models), [], np.ones(0)
    if _trains_across_folds(dataset):
        for side in sides:
            answers, *_, weights = _jackknife_sample(dataset, side)
            by_fold.append(answers)
    training = training_variance([[*side.values()] for side in sides], card.cases, by_fold, weights)
    before = dataset.rows.sum(replace(curved, models=straight).card)
    changes = paired_changes(before.predictions, card.predictions, 1, training)
    loss = changes["log_loss"]
    return CurveGain(log_loss=loss, auc=changes["auc"], verdict=verdict(loss))


def fold_effects(dataset: Dataset, ours: FoldModels) -> FoldEffects:
    """Estimate how cross-validation's metrics differ from those of one model on fresh rows."""
    if not _trains_across_folds(dataset):
        return FoldEffects()
    answers, folds, labels, weights = _jackknife_sample(dataset, ours)
    if not weights.any():
        return FoldEffects()
    mean = partial(np.average, axis=-1, weights=weights, keepdims=True)
    own = np.searchsorted(np.array(list(ours)), folds)
    held_out = answers[own, :, np.arange(len(own))].T
    probabilities = np.exp(answers).mean(axis=0)
    added = _jackknife_variance(answers, probabilities, weights)
    # The added variance is taken as a share of the scores' whole variance, for every metric.
    whole = _logit_variance(held_out - mean(held_out), probabilities, weights)
    shifts = mean(answers - answers.mean(axis=0))[own, :, 0].T
    pooled, level = (
        METRICS["auc"].influence(Predictions(labels, weights, each, labels))[0] or 0
        for each in (held_out, class_log_probabilities(held_out - shifts))
    )
    inflation = 1 + _JACKKNIFE_MARGIN * min(added / whole, 1) if whole else 1.0
    return FoldEffects(inflation, max(level - pooled, 0))


def _jackknife_variance(by_fold: Floats, probabilities: Floats, weights: Floats) -> float:
    """Return what folds that train on each other's rows add to the variance of a row's loss.

    A row's label pulls the other folds' models, whose rows pull its own model back, so the losses
    are correlated. No estimator of their mean's variance is unbiased for every distribution (Bengio
    and Grandvalet, 2004). Ours adds the jackknife variance of the fitted log-probabilities.
    `by_fold` holds each model's log-probabilities for the same rows, or two runs' differences.
    """
    deviations = by_fold - by_fold.mean(axis=0)
    squares = sum(_logit_variance(each, probabilities, weights) for each in deviations)
    return squares * (1 - 1 / len(by_fold))


def _logit_variance(changes: Floats, probabilities: Floats, weights: Floats) -> float:
    """Return the mean variance that these changes of the log-probabilities give a row's loss."""
    changes = changes - (probabilities * changes).sum(axis=0)
    return float((probabilities * changes**2).sum(axis=0) @ weights / weights.sum())


def _trains_across_folds(dataset: Dataset) -> bool:
    """Tell whether the folds train on each other's rows, which folds by time don't."""
    return len(dataset.split.held_out) > 1 and dataset.split.settings.method != "time"


def _jackknife_sample(dataset: Dataset, models: FoldModels) -> list[np.ndarray]:
    """Return all models' log-probabilities for a sample, and its folds, labels and weights."""
    share = JACKKNIFE_ROWS / dataset.split.stored_rows
    parts = zip(*dataset.rows.map(partial(_by_every_model, models, share)), strict=True)
    return [np.concatenate(each, axis=-1) for each in parts]


def _by_every_model(models: FoldModels, share: float, rows: Rows) -> list[np.ndarray]:
    rows = rows.where(uniform(rows.positions) < share)
    answers = np.array([model.log_probabilities(rows) for model in models.values()])
    return [answers, rows.folds, rows.labels.astype(np.intp), rows.as_cases().weights]
