"""How far from ours a fit to a sample of the same rows may lie by chance."""

import math
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.models.classifier import Classifier


def sampling_noise(dataset: Dataset, model: Classifier, sampled_rows: int) -> float:
    """A bound on the mean difference of probabilities.

    In a fit to m rows, a probability p has a variance of about p(1 − p)·terms/m. That product is
    at most ¼, and its sum over several classes less than 1. Unequal weights make m smaller (Kish's
    design effect). The bound is twice the standard deviation.
    """
    factors = np.ones(len(model.classes))
    if model.fit.settings.class_weight:
        factors = factors / model.fit.class_weights
    rows, total, squares = dataset.rows.sum(partial(_weight_moments, factors))
    design_effect = rows * squares / total**2
    variance = 1 / 4 if len(model.classes) == 2 else 1
    return 2 * math.sqrt(variance * design_effect * len(model.encoder.terms) / sampled_rows)


def _weight_moments(class_factors: Floats, rows: Rows) -> Floats:
    weights = class_factors[rows.labels] * (1 if rows.weights is None else rows.weights)
    return np.array([len(rows), weights.sum(), weights @ weights])
