"""Scoring each row by the models that never saw it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from logitlab.base.seeded import uniform
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.evaluation.design_effects import logit_variance, refitting_variance
from logitlab.evaluation.influence_values import metric_influence
from logitlab.evaluation.scoring import Predictions, Totals
from logitlab.logistic.loss import class_log_probabilities
from logitlab.models.classifier import Classifier

# The fold that each model is scored on. None stands for all rows, when none is held out.
Scorers = Mapping[int | None, Classifier]

_MOST_RANKED_CELLS = 4_000_000  # rows times classes; ranking needs them all in one place
_JACKKNIFE_ROWS = 2000


@dataclass(frozen=True)
class Scored:
    totals: dict[str, Totals]  # for gd, sklearn and the baseline
    ranked: list[dict[str, Predictions]]  # one entry a block
    largest_difference: float  # between the two models' probabilities
    summed_difference: float
    rows: int
    unseen: Counter[str]

    def __add__(self, other: "Scored") -> "Scored":
        return Scored(
            {name: totals + other.totals[name] for name, totals in self.totals.items()},
            self.ranked + other.ranked,
            max(self.largest_difference, other.largest_difference),
            self.summed_difference + other.summed_difference,
            self.rows + other.rows,
            self.unseen + other.unseen,
        )

    def predictions(self, name: str) -> Predictions:
        return Predictions.join([block[name] for block in self.ranked])


def scorers_of(model: Classifier, held_out: list[int]) -> dict[int | None, Classifier]:
    """`model` is one from a trainer, which holds its folds' models."""
    return {fold: model.fold_models.get(fold, model) for fold in held_out} or {None: model}


def ranked_share(dataset: Dataset) -> float:
    """Of the scored rows."""
    scored = dataset.split.scored_rows or dataset.split.stored_rows
    return min(1.0, _MOST_RANKED_CELLS / (scored * len(dataset.schema.classes)))


def score_held_out(dataset: Dataset, ours: Scorers, theirs: Scorers) -> Scored:
    work = partial(_score_block, ours, theirs, dataset.clusters, ranked_share(dataset))
    return dataset.rows.sum(work)


@dataclass(frozen=True)
class FoldEffects:
    """How cross-validation's metrics differ from those of one model on fresh rows."""

    inflation: float = 1.0  # of their variance, since the folds train on each other's rows
    # A fold with many positives leaves its model few, and so a low intercept. Pooled, the folds'
    # scores then rank the rows worse than each model does, by this much of the AUC.
    pooling_bias: float = 0.0


def fold_effects(dataset: Dataset, ours: Scorers) -> FoldEffects:
    split = dataset.split
    if len(ours) < 2 or split.settings.method == "time":  # where no later row has a say
        return FoldEffects()
    share = _JACKKNIFE_ROWS / split.stored_rows
    parts = zip(*dataset.rows.map(partial(_by_every_model, ours, share)), strict=True)
    by_fold, folds, labels, weights = (np.concatenate(each, axis=-1) for each in parts)
    if not weights.any():
        return FoldEffects()
    mean = partial(np.average, axis=-1, weights=weights, keepdims=True)
    own = np.searchsorted(np.array(list(ours)), folds)
    held_out = by_fold[own, :, np.arange(len(own))].T
    probabilities = np.exp(by_fold).mean(axis=0)
    added = refitting_variance(list(by_fold), probabilities, weights)
    # As a share of all that varies in the scores: no metric rests on less.
    whole = logit_variance(held_out - mean(held_out), probabilities, weights)
    shifts = mean(by_fold - by_fold.mean(axis=0))[own, :, 0].T
    pooled, level = (
        metric_influence("auc", Predictions(labels, weights, each, labels))[0] or 0
        for each in (held_out, class_log_probabilities(held_out - shifts))
    )
    return FoldEffects(1 + min(added / whole, 1) if whole else 1.0, max(level - pooled, 0))


def _by_every_model(models: Scorers, share: float, rows: Rows) -> list[np.ndarray]:
    rows = rows.where(uniform(rows.positions) < share)
    by_fold = np.array([model.log_probabilities(rows) for model in models.values()])
    return [by_fold, rows.folds, rows.labels.astype(np.intp), rows.as_cases(None).weights]


def _score_block(
    ours: Scorers, theirs: Scorers, clusters: str | None, share: float, rows: Rows
) -> Scored:
    by_fold = (
        _score_fold(
            ours[fold],
            theirs[fold],
            clusters,
            share,
            rows if fold is None else rows.where(rows.folds == fold),
        )
        for fold in ours
    )
    return reduce(add, by_fold)


def _score_fold(
    ours: Classifier, theirs: Classifier, clusters: str | None, share: float, rows: Rows
) -> Scored:
    design = ours.encoder.encode(rows)  # which both models share
    gd, sklearn = (class_log_probabilities(model.logits(design)) for model in (ours, theirs))
    shares = np.array(ours.fit.class_weights) / sum(ours.fit.class_weights)
    guesses = np.repeat(np.log(shares)[:, None], len(rows), axis=1)
    scored = {
        "gd": Predictions.of(ours, rows, gd, clusters),
        "sklearn": Predictions.of(theirs, rows, sklearn, clusters),
        "baseline": Predictions.of(
            ours.model_copy(update={"threshold": 0.5}), rows, guesses, clusters
        ),
    }
    differences = np.abs(np.exp(gd) - np.exp(sklearn)).max(axis=0)
    ranked = uniform(rows.positions) < share
    rankable = {name: each.where(ranked) for name, each in scored.items()}
    # Guessing ranks no row above another, though each fold guesses its own shares.
    rankable["baseline"] = rankable["baseline"].without_ranking()
    return Scored(
        {name: Totals.of(each) for name, each in scored.items()},
        [rankable],
        float(differences.max(initial=0)),
        float(differences.sum()),
        len(rows),
        ours.encoder.count_unseen(rows),
    )
