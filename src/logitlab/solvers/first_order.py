"""What batch and stochastic descent share: the start, the learning rate and its failure.

All step on the summed gradient, so a learning rate means the same in each.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import SolverSettings
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty

_STEP_TOLERANCE = 1e-6
_ADAM_LOGIT_STEP = 0.1  # Adam moves each coefficient by about the rate, whatever its gradient
_MOMENTUM_SHARE = 0.3  # of sgd's rate, since momentum adds up several steps
_POWER_ITERATIONS = 100
_POWER_TOLERANCE = 1e-4  # steps of up to 2/L are stable, so L needs few digits


def step_tolerance(settings: SolverSettings) -> float:
    return _STEP_TOLERANCE if settings.tol is None else settings.tol


def initial_coefficients(
    problem: Problem, settings: SolverSettings, random: np.random.Generator
) -> Floats:
    zeros = problem.zeros()
    if isinstance(settings.init, str):
        return zeros if settings.init == "zeros" else random.standard_normal(zeros.shape)
    if len(settings.init) != zeros.size:
        each = f" for each of {problem.classes} classes" if problem.classes > 2 else ""
        raise LogitlabError(
            f"train_gd.init has {len(settings.init)} numbers, but the model has {zeros.size}: "
            f"the intercept and {problem.terms - 1} terms{each}."
        )
    return np.reshape(settings.init, zeros.shape)


def safe_rate(problem: Problem, penalty: Penalty, settings: SolverSettings) -> float:
    """1/L, where L bounds the objective's curvature: no step of that size can raise it."""
    steepest = 0.25 if problem.classes == 2 else 0.5  # the most curvature in one row's logits
    smoothness = steepest * _largest_eigenvalue(problem) + penalty.l2.max()
    if settings.method == "gd":
        return 1 / smoothness
    if settings.method == "adam":
        return _ADAM_LOGIT_STEP / np.sqrt(max(problem.blocks.map(_longest_row)))
    heaviest = max(problem.blocks.map(_heaviest_row))
    smoothness += steepest * heaviest * problem.rows / min(settings.batch_size, problem.rows)
    return (1 if settings.method == "sgd" else _MOMENTUM_SHARE) / smoothness


def divergence(
    problem: Problem, penalty: Penalty, settings: SolverSettings, rate: float
) -> LogitlabError:
    safe = safe_rate(problem, penalty, settings)
    unit = 10 ** np.floor(np.log10(safe) - 1)
    return LogitlabError(
        f"{settings.method} diverged: with learning rate {rate:g} the loss grows or oscillates.",
        f"Set {{train_gd.learning_rate}} to {safe // unit * unit:.2g} or less, or leave it empty.",
    )


def _largest_eigenvalue(problem: Problem) -> float:
    """Of Xᵀ·diag(weights)·X, by power iteration."""
    vector, estimate = np.random.default_rng(0).standard_normal((1, problem.terms)), 0.0
    for _ in range(_POWER_ITERATIONS):
        vector = problem.blocks.sum(partial(_gram_times, vector / np.linalg.norm(vector)))
        previous, estimate = estimate, float(np.linalg.norm(vector))
        if estimate - previous <= _POWER_TOLERANCE * estimate:
            break
    return estimate


def _gram_times(vector: Floats, block: Design) -> Floats:
    return block.project(block.weighted(block.logits(vector)))


def _heaviest_row(block: Design) -> float:
    squares = block.squared().logits(np.ones((1, block.terms)))
    return float(block.weighted(squares).max(initial=0))


def _longest_row(block: Design) -> float:
    return _heaviest_row(replace(block, weights=None))
