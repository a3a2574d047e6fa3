"""What the luck of the training rows adds to a paired comparison of two ways to fit."""

from collections.abc import Sequence

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.evaluation.design_effects import refitting_variance
from logitlab.evaluation.paired import Refitting
from logitlab.models.classifier import Classifier

JACKKNIFE_ROWS = 2000  # a mean over this many is good to a few percent


def across_folds(sides: Sequence[Floats], weights: Floats, same_folds: bool) -> Refitting:
    """Cross-validation's folds train on each other's rows, which the jackknife allows for.

    Each side that has folds gives its models' log-probabilities for the same rows.
    """
    probabilities = np.exp(sides[-1]).mean(axis=0)
    if same_folds and len(sides) == 2 and sides[0].shape == sides[1].shape:
        sides = [sides[1] - sides[0]]  # what the fits share cancels
    return Refitting(sum(refitting_variance(list(each), probabilities, weights) for each in sides))


def training_luck(
    before: Sequence[Classifier], after: Sequence[Classifier], scored: float
) -> Refitting:
    """For models that are scored on other rows than any of them was trained on.

    A coefficient fitted to n rows costs χ²/2n of log-loss. That adds 1/n to the variance of a row's
    difference, and 1/2n² to that of the mean difference, which no number of scored rows shows.
    """
    training = float(np.mean([model.fit.rows for model in (*before, *after)]))
    coefficients = sum(np.size(side[-1].coefficients) for side in (before, after))
    share = scored / training / 2
    return Refitting(share * coefficients / training, most=share)
