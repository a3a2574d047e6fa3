"""What the estimator is given, as a problem for the solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from logitlab.base.arrays import Floats, Integers
from logitlab.base.settings import ModelSettings
from logitlab.features.encoder import Encoder
from logitlab.logistic.centring import Centring
from logitlab.logistic.design import Design, Problem


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    scales: Floats  # by which the penalty weighs each term
    encode: Callable[[Any], Design]  # for more rows like X, without their labels
    encoder: Encoder | None = None  # for a table; a matrix is used as it is


def prepare_matrix(
    matrix: Any, labels: Integers, weights: Floats | None, classes: int, settings: ModelSettings
) -> Prepared:
    """The matrix is never copied: standardising it is the same as scaling the penalty."""
    design = replace(matrix_design(matrix), labels=labels, weights=weights)
    problem, scales = Problem.in_memory(design, classes), np.ones(matrix.shape[1])
    if settings.standardize and settings.penalised:
        with np.errstate(invalid="ignore"):
            sums, squares = Centring.of(problem).problem(problem).blocks.sum(_power_sums)
            variances = (squares / sums[0] - (sums / sums[0]) ** 2)[1:]
            scales = np.sqrt(np.where(variances > 1e-13 * squares[1:] / sums[0], variances, 1))
    return Prepared(problem, scales, matrix_design)


def matrix_design(matrix: Any) -> Design:
    labels = np.zeros(matrix.shape[0], np.int8)
    if isinstance(matrix, np.ndarray):
        return Design(matrix, None, labels)
    return Design(np.zeros((len(labels), 0)), csr_array(matrix, dtype=np.float64), labels)


def _power_sums(block: Design) -> Floats:
    sums = np.zeros((2, block.terms))
    with np.errstate(all="ignore"):  # the solver reports what is not finite
        for rows in block.cache_blocks():
            weights = rows.weighted(np.ones((1, len(rows))))
            sums += [rows.project(weights)[0], rows.square_sums()]
    return sums
