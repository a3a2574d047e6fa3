"""A bound on how far the objective is above its minimum, which holds for any data.

Any table q of class probabilities for the rows is a point of the dual problem, and by Fenchel's
inequality the objective at w exceeds its minimum by at most

    Σᵢ weightᵢ · KL(qᵢ ‖ pᵢ)  +  Σⱼ [ hⱼ(wⱼ) + hⱼ*(−gⱼ) + wⱼ·gⱼ ],      g = Xᵀ·weight·(q − y),

where p are the model's probabilities, hⱼ is a term's penalty and hⱼ* its conjugate. For a term
without a penalty, gⱼ must be zero. Our q is p, moved as a Newton step would move it to first order,
which brings those gⱼ to zero. Only the rows of that step's Hessian move, so a sample is enough.

The Newton decrement alone is no bound: one huge cell can hide any gap from it. That row's q would
then be negative, and no bound is claimed.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.base.blocks import Blocks
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.newton.lasso import newton_step
from logitlab.solvers.objective import (
    NEGLIGIBLE_PROBABILITY,
    Iterate,
    Loss,
    Penalty,
    class_probabilities,
    exact_hessian,
)

_ROWS_PER_CLASS, _MOST_STRIDE = 16, 32  # so few rows are enough to settle the intercepts
_MOST_FALL = 0.5  # share of a probability that q may take away; the rest is room for rounding
_KL_PER_CHI_SQUARE = 0.62  # within that fall, KL(q ‖ p) ≤ 0.62 · Σ (q − p)² / p
_TINY = np.finfo(float).tiny  # added to a divisor, so that 0/0 gives 0


@dataclass(frozen=True, slots=True)
class DualPoint:
    """A Newton step that is exact in the terms without a penalty, and where its Hessian is from."""

    step: Floats
    rows: Blocks[Design]
    measured_at: Floats
    # Under the constraints A·w ≥ b, with multipliers λ, these are Aᵀ·λ and λᵀ·(A·w − b).
    pull: Floats | float = 0.0
    slack: float = 0.0


def exact_in(
    terms: Mask, problem: Problem, at: Iterate, penalty: Penalty, thorough: bool
) -> DualPoint:
    """Make a dual point from Newton's step in these terms. Unless thorough, few rows move."""
    if not thorough:
        problem = problem.every(
            min(1 + problem.rows // (_ROWS_PER_CLASS * problem.classes), _MOST_STRIDE)
        )
    hessian, step = exact_hessian(problem, at.coefficients, terms), problem.zeros()
    step[:, terms] = newton_step(hessian, at.select(terms), penalty.select(terms))
    return DualPoint(step, problem.blocks, at.coefficients)


def duality_gap(at: Iterate, penalty: Penalty, dual: DualPoint) -> float:
    moved = dual.rows.sum(partial(_block_moves, at.coefficients, dual.measured_at, dual.step))
    if not math.isfinite(moved.value):
        return math.inf
    gradient = at.loss.gradient + moved.gradient
    gap = moved.value + dual.slack + penalty_gap(at, gradient - dual.pull, penalty)
    if penalty.l1 is not None:  # an active-set solve can end early, and leave the intercept a slope
        gap += float(np.abs(gradient[:, 0]) @ (1 + np.abs(at.coefficients[:, 0])))
    return gap


def penalty_gap(at: Iterate, gradient: Floats, penalty: Penalty) -> float:
    """Compute the bound's second sum, over the terms that have a penalty."""
    coefficients, l2, l1 = at.coefficients, penalty.l2, penalty.l1
    if l1 is None:
        residuals = gradient + l2 * coefficients
        return float(np.vdot(residuals, residuals / np.where(l2 > 0, l2, np.inf)) / 2)
    gradient = np.where(penalty.is_free, 0, gradient)
    own, product = penalty(coefficients), float(np.vdot(coefficients, gradient))
    excess = np.maximum(np.abs(gradient) - l1, 0)
    # The ridge pays for slopes beyond the lasso's reach. Or q moves towards y until there are none,
    # which costs that share of the loss at most.
    with np.errstate(over="ignore"):
        conjugate = float(np.vdot(excess, excess / (l2 + _TINY)))
    shrinkage = float((excess / (np.abs(gradient) + _TINY)).max())
    return own + product + min(conjugate / 2, shrinkage * (at.loss.value - product))


def _block_moves(coefficients: Floats, measured_at: Floats, step: Floats, block: Design) -> Loss:
    """Compute the bound's first sum, and how q changes the gradient."""
    divergence, gradient = 0.0, np.zeros(step.shape)
    stacked = np.concatenate([coefficients, measured_at, step])
    with np.errstate(all="ignore"):
        for rows in block.cache_blocks(len(stacked)):
            now, then, moves = rows.logits(stacked).reshape(3, len(step), len(rows))
            changes = _linear_changes(class_probabilities(then), moves)
            # Each row stands for several in the Hessian, and so must move as far as they all would.
            relative = changes / (class_probabilities(now) + NEGLIGIBLE_PROBABILITY)
            relative *= 1 if rows.inflation is None else rows.inflation
            changes = rows.weighted(changes)
            if relative.min(initial=0, where=changes != 0) < -_MOST_FALL:
                return Loss(math.inf, gradient)
            divergence += _KL_PER_CHI_SQUARE * float(np.vdot(changes, relative))
            gradient += rows.project(changes[-len(step) :])
    return Loss(divergence, gradient)


def _linear_changes(probabilities: Floats, moves: Floats) -> Floats:
    """Return the change of each class's probability, to first order, when the logits move."""
    if len(moves) == 1:
        change = probabilities[0] * probabilities[1] * moves[0]
        return np.array([-change, change])
    # Measured from the likeliest class, whose small change would otherwise be lost in rounding.
    moves = moves - np.take_along_axis(moves, probabilities.argmax(axis=0)[None], axis=0)
    return probabilities * (moves - (probabilities * moves).sum(axis=0))
