"""Choosing the threshold on out-of-fold predictions, so that no test row has a say."""

from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.data.dataset import Dataset
from logitlab.data.sampling import class_sample
from logitlab.evaluation.scoring import Predictions
from logitlab.logistic.loss import class_probabilities
from logitlab.models.classifier import Classifier
from logitlab.parallel.resources import single_threaded_blas

_MOST_ROWS = 2_000_000


def choose_threshold(setting: float | str, dataset: Dataset, model: Classifier) -> float:
    if len(model.classes) > 2 and setting != 0.5:
        raise LogitlabError(
            f"evaluate.threshold is for two classes, and there are {len(model.classes)}: the "
            "likeliest is predicted. Set it to 0.5."
        )
    if not isinstance(setting, str):
        return setting
    ranking = _out_of_fold(dataset, model).ranking(1)
    if not ranking.has_both:
        raise _too_few_rows()
    merit: Floats = ranking.recall - ranking.false_positive_rate
    if setting == "f1":
        merit = (
            2
            * ranking.true_positives
            / (ranking.true_positives + ranking.false_positives + ranking.true_positives[-1])
        )
    at = int(merit.round(12).argmax())
    # Halfway to the next lower score, so that rounding moves no row across it.
    probabilities = np.append(class_probabilities(ranking.cuts[None])[1], 0)
    return float(f"{probabilities[at : at + 2].mean():.6g}")


def _out_of_fold(dataset: Dataset, model: Classifier) -> Predictions:
    # Imported here, because a fixed threshold needs no solver.
    from logitlab.training.logistic_fit import default_solver
    from logitlab.training.trainer import encoded_folds

    settings = model.fit.settings
    parts: list[Predictions] = []
    share, sizes = _MOST_ROWS / dataset.split.train, np.array(model.fit.class_weights)
    with single_threaded_blas():
        for encoded, held_out in encoded_folds(dataset, settings):
            coefficients = encoded.fit(settings, default_solver()).coefficients.tolist()
            fold = model.model_copy(
                update={"encoder": encoded.encoder, "coefficients": coefficients}
            )
            parts += class_sample(held_out, share, sizes).map(partial(Predictions.of, fold))
    if not parts:
        raise _too_few_rows()
    return Predictions.join(parts)


def _too_few_rows() -> LogitlabError:
    return LogitlabError(
        "there are too few training rows of each class to choose a threshold by cross-validation.",
        "Set {evaluate.threshold} to a number.",
    )
