"""Firth's estimate: it maximises log-likelihood + ½·log det(information), and is always finite."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.progress import progress
from logitlab.logistic.design import Design, Problem, concatenate
from logitlab.logistic.information import Information
from logitlab.logistic.loss import class_probabilities, total_loss
from logitlab.solvers.solution import Solution


def solve_firth(problem: Problem, start: Floats, gap: float, max_iter: int) -> Solution:
    """Fisher scoring on the adjusted score, with the step halved until the objective falls."""
    coefficients, objectives = start, []
    loss, information = total_loss(problem, coefficients), Information.at(problem, coefficients)
    for _ in progress(range(max_iter), "fitting by Firth's method", total=0):
        objectives.append(loss.value - information.log_determinant / 2)
        adjustment = partial(_score_adjustment, coefficients, information.covariance())
        gradient = loss.gradient - problem.blocks.sum(adjustment)
        step = information.newton_step(gradient)
        # Convergence is only linear, so the gap is asked to be well below what Newton would need.
        if (gain := -np.vdot(gradient, step) / 2) <= max(1e-4 * gap, 1e-14) * loss.value:
            return Solution(coefficients + step, objectives, True)
        for halvings in range(40):
            trial = coefficients + step / 2**halvings
            loss, information = total_loss(problem, trial), Information.at(problem, trial)
            fall = objectives[-1] - (loss.value - information.log_determinant / 2)
            if fall >= gain / 2 ** (halvings + 1):
                break
        else:
            return Solution(coefficients, objectives, gain <= gap * loss.value)
        coefficients = trial
    return Solution(coefficients, objectives, False)


def with_pseudo_rows(block: Design, classes: int, coefficients: Floats) -> Design:
    """The rows once for each class, weighted so that Firth's estimate is their plain optimum."""
    covariance = Information.at(Problem.in_memory(block, classes), coefficients).covariance()
    counts = _pseudo_counts(coefficients, covariance, block)
    counts += block.weighted(block.labels == np.arange(classes)[:, None])
    return concatenate(
        [
            replace(block, labels=np.full(len(block), label), weights=weights)
            for label, weights in enumerate(counts)
        ]
    )


def _score_adjustment(coefficients: Floats, covariance: Floats, block: Design) -> Floats:
    counts = _pseudo_counts(coefficients, covariance, block)
    residuals = counts - class_probabilities(block.logits(coefficients)) * counts.sum(axis=0)
    return block.project(residuals[-len(coefficients) :])


def _pseudo_counts(coefficients: Floats, covariance: Floats, block: Design) -> Floats:
    """½·weight·pₖ·Var(log pₖ) for each class and row: what the penalty adds to the data."""
    logits, terms = coefficients.shape
    blocks = covariance.reshape(logits, terms, logits, terms)
    counts = []
    for rows in block.split(-(-len(block) * max(terms, logits**2) // 2**18)):
        chances = class_probabilities(rows.logits(coefficients))
        matrix = np.column_stack([np.ones(len(rows)), rows.matrix()])
        classes = len(chances)
        spread = np.zeros((classes, classes, len(rows)))  # covariance of each row's logits
        for one in range(1, classes):
            for other in range(1, one + 1):
                mapped = matrix @ blocks[one - classes, :, other - classes]
                spread[one, other] = spread[other, one] = np.einsum("ij,ij->i", mapped, matrix)
        mixed = np.einsum("kli,li->ki", spread, chances)
        variances = np.einsum("kki->ki", spread) - 2 * mixed + (mixed * chances).sum(axis=0)
        counts.append(rows.weighted(chances * np.maximum(variances, 0) / 2))
    return np.concatenate(counts, axis=1) if counts else np.zeros((max(logits, 2), 0))
