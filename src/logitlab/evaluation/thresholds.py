"""Choosing the threshold on a model's own training rows, so that no test row has a say."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import Costs, EvaluateSettings
from logitlab.data.dataset import Dataset, TrainingSet
from logitlab.data.rows import Rows, class_sample
from logitlab.data.schema import Schema
from logitlab.evaluation.scoring import Predictions
from logitlab.model.classifier import Classifier, Criteria
from logitlab.solvers.objective import class_probabilities

_MOST_ROWS = 2_000_000  # that are ranked, which needs them all in one place


def with_thresholds(model: Classifier, dataset: Dataset, settings: EvaluateSettings) -> Classifier:
    """Give the model its threshold and costs. Each fold's model chooses without its own fold."""
    roles = dataset.schema.model_dump(include={"weight", "weight_kind", "has_trials"})
    criteria = Criteria(costs=settings.costs, **roles)

    def tuned(model: Classifier, fold: int | None) -> Classifier:
        chosen = _choose_threshold(settings, dataset.without(fold), dataset.schema, model)
        return model.model_copy(update={"threshold": chosen, "criteria": criteria})

    folds = {fold: tuned(each, fold) for fold, each in model.fold_models.items()}
    shipped = tuned(model, dataset.shipped_fold(model.fit.settings.refit))
    return shipped.model_copy(update={"fold_models": folds})


def _choose_threshold(
    settings: EvaluateSettings, training: TrainingSet, schema: Schema, model: Classifier
) -> float:
    setting, costs = settings.threshold, settings.costs
    if len(model.classes) > 2 and (costs or setting != 0.5):
        raise LogitlabError(
            f"evaluate.{'costs' if costs else 'threshold'} is for two classes, and there are "
            f"{len(model.classes)}: the likeliest is predicted.",
            "Leave {evaluate.costs} empty, and set {evaluate.threshold} to 0.5.",
        )
    if not isinstance(setting, str):
        return setting
    if setting == "cost" and costs and model.fit.converged:
        return _break_even(costs, model)
    # Fits to other rows stand in for a model at its optimum, but not for one that stopped early.
    scorers = [(model, training.rows)]
    if model.fit.converged:
        scorers = _tuning_models(training, schema, model)
    share, sizes = _MOST_ROWS / training.size, np.array(model.fit.class_weights)
    parts: list[Predictions] = []
    for scorer, rows in scorers:
        parts += class_sample(rows, share, sizes).map(partial(Predictions.of, scorer))
    if not parts or not (ranking := Predictions.join(parts).ranking(1)).has_both:
        raise LogitlabError(
            "there are too few training rows of each class to choose a threshold by "
            "cross-validation.",
            "Set {evaluate.threshold} to a number.",
        )
    merit: Floats = ranking.recall - ranking.false_positive_rate
    if setting == "f1":
        found = ranking.true_positives
        merit = 2 * found / (found + ranking.false_positives + found[-1])
    elif setting == "cost" and costs:
        saved = costs.false_negative * ranking.true_positives
        merit = saved - costs.false_positive * ranking.false_positives
    at = int(merit.round(12).argmax())
    # Halfway to the next lower score, so that rounding moves no row across it.
    probabilities = np.append(class_probabilities(ranking.cuts[None])[1], 0)
    return float(f"{probabilities[at : at + 2].mean():.6g}")


def _break_even(costs: Costs, model: Classifier) -> float:
    """Return the probability at which both decisions cost the same (Elkan, 2001)."""
    odds = costs.false_positive / costs.false_negative
    if model.fit.settings.class_weight:  # which multiplies the model's odds by this
        negatives, positives = model.fit.class_weights
        odds *= negatives / positives
    return odds / (1 + odds)


def _tuning_models(
    training: TrainingSet, schema: Schema, model: Classifier
) -> list[tuple[Classifier, Blocks[Rows]]]:
    """Fit a model for each tuning fold that allows one, and give the rows that it left out."""
    # Imported here, because a fixed threshold needs no solver.
    from logitlab.training.logistic_fit import default_solver
    from logitlab.training.trainer import fit_model

    models = []
    for learning, judging in training.tuning_folds():
        with suppress(LogitlabError):  # these rows lack a class, or separate the classes
            fold = replace(training, rows=learning)
            fitted = fit_model(fold, schema, model.fit.settings, default_solver()).model
            models.append((fitted, judging))
    return models
