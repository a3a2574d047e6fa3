"""Newton's step under a penalty. Under L1 it is found by active sets, and has exact zeros."""

import math
from collections.abc import Iterator

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.solvers.information import Cholesky
from logitlab.solvers.objective import Iterate, Penalty

_MOST_ROUNDS = 200  # the next Newton step goes on from wherever these end
_FIRST_TERMS = 20  # that may enter at once
_NEGLIGIBLE_GAIN = 1e-6  # of what the rounds have gained so far


def with_penalty(hessian: Floats, penalty: Penalty) -> Floats:
    """Return the Hessian of the loss plus that of the ridge, made invertible."""
    terms, hessian = len(penalty.l2), hessian.copy()
    logits = len(hessian) // terms
    blocks = hessian.reshape(logits, terms, logits, terms)
    diagonal = np.einsum("kiki->ki", blocks)
    if logits > 1:
        # Adding one number to a term in every class changes no probability. Where no penalty
        # chooses that number, curvature in its direction holds the sum over classes at zero.
        held = np.flatnonzero(penalty.is_free)
        blocks[:, held, :, held] += (diagonal[:, held].mean(axis=0) / logits)[:, None, None]
    diagonal += penalty.l2
    return hessian


def newton_step(hessian: Floats, at: Iterate, penalty: Penalty) -> Floats:
    """Minimise the penalty plus the loss's quadratic model, whose Hessian is given."""
    matrix, gradient = with_penalty(hessian, penalty), at.smooth_gradient(penalty)
    if penalty.l1 is None:
        return -Cholesky(matrix).solve(gradient.ravel()).reshape(gradient.shape)
    l1 = np.tile(penalty.l1, len(gradient))
    step = minimise_quadratic(matrix, gradient.ravel(), at.coefficients.ravel(), l1)
    return step.reshape(gradient.shape)


def orthant(coefficients: Floats, gradient: Floats, l1: Floats) -> Floats:
    """Return the signs that descent keeps or gives. A zero stays if l1 outweighs its gradient."""
    leaving_zero = (np.abs(gradient) > l1) & (coefficients == 0)
    return np.sign(coefficients - gradient * leaving_zero)


def orthant_slope(signs: Floats, gradient: Floats, l1: Floats) -> Floats:
    """Return the objective's gradient among coefficients with these signs."""
    return (gradient + l1 * signs) * (signs != 0)


def terms_in_use(coefficients: Floats) -> Mask:
    mask = np.asarray(coefficients.any(axis=0))
    mask[0] = True
    return mask


def promising_terms(coefficients: Floats, gradient: Floats, l1: Floats, fewest: int) -> Mask:
    """Choose the terms in use, and the strongest others whose gradient passes their l1. It takes as
    many others as there are terms in use, or `fewest` if that is more."""
    mask = terms_in_use(coefficients)
    sizes = np.abs(gradient).max(axis=0)
    entering = np.flatnonzero((sizes > l1) & ~mask)
    if len(entering) > (most := max(fewest, int(mask.sum()))):
        entering = entering[np.argpartition(l1[entering] / sizes[entering], most)[:most]]
    mask[entering] = True
    return mask


def minimise_quadratic(
    hessian: Floats, gradient: Floats, start: Floats, l1: Floats, enough: float = math.inf
) -> Floats:
    """Find the step d that minimises gᵀd + ½·dᵀHd + Σ l1·|start + d|, by active sets.

    It ends sooner once `enough` rounds have found the best step for their zeros.
    """
    step, settled, gained = np.zeros_like(start), False, 0.0
    sizes = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
    for _ in range(_MOST_ROUNDS):
        coefficients = start + step
        signs = orthant(coefficients, gradient, l1)
        slope = orthant_slope(signs, gradient, l1)
        entering = np.flatnonzero((coefficients == 0) & (signs != 0) & (l1 > 0))
        if settled and not len(entering):
            break
        # Letting the free set at most double keeps it small, and its Hessian far from singular.
        entering = entering[np.argsort(-np.abs(slope / sizes)[entering], kind="stable")]
        signs[entering[max(_FIRST_TERMS, np.count_nonzero(coefficients)) :]] = 0

        for move, is_optimal in _moves(hessian, slope, coefficients, signs, l1):
            change = hessian @ move
            if (gain := -float(move @ (slope + change / 2))) > 0:
                step = np.where(coefficients + move == 0, -start, step + move)
                gradient, settled = gradient + change, is_optimal
                break
        gained, enough = gained + max(gain, 0), enough - int(settled)
        if gain <= 0 or not enough or (settled and gain <= _NEGLIGIBLE_GAIN * gained):
            break
    return step


def _moves(
    hessian: Floats, slope: Floats, coefficients: Floats, signs: Floats, l1: Floats
) -> Iterator[tuple[Floats, bool]]:
    """Yield moves within these signs, the boldest first, and whether each is optimal there."""

    def restricted_step(may_stop: Mask) -> Floats:
        """Take Newton's step, holding at zero each of these coordinates that would change sign."""
        free = (signs != 0) | (l1 == 0)
        while True:
            step, at = np.where(free, 0, -coefficients), np.flatnonzero(free)
            part = hessian if len(at) == len(free) else hessian.take(at, 0).take(at, 1)
            step[at] = -Cholesky(part).solve((slope + hessian @ step)[at])
            if not (crossed := may_stop & ((coefficients + step) * signs < 0)).any():
                return step
            free &= ~crossed

    yield restricted_step(l1 > 0), True
    step = restricted_step((l1 > 0) & (coefficients == 0))
    crossing = np.flatnonzero(((coefficients + step) * signs < 0) & (l1 > 0))
    reach = -coefficients[crossing] / step[crossing]
    # Up to the first crossing the model surely falls; further on it often falls more.
    lengths = np.append(np.sort(reach), 1.0)
    for halvings in range(len(reach).bit_length() + 1):
        length = lengths[len(reach) >> halvings]
        move, stopped = length * step, crossing[reach <= length]
        move[stopped] = -coefficients[stopped]
        yield move, not len(crossing)


def least_penalised(coefficients: Floats, l2: Floats, l1: Floats) -> Floats:
    """Adding one number to a term in every class changes no probability, so no curvature guides a
    step that way. This adds the numbers that lower the penalty most, as glmnet does."""
    classes = len(coefficients)
    ordered = np.sort(coefficients, axis=0)
    # Between two neighbours the penalty is a parabola, and these are the lowest points of each.
    balance = l1 * np.arange(classes, -classes, -2)[:, None]
    # Without a ridge it is a line, and a level one asks for no shift.
    with np.errstate(all="ignore"):
        lowest = np.nan_to_num((l2 * coefficients.sum(axis=0) + balance) / (classes * l2))
    shifts = np.minimum(lowest, ordered).max(axis=0)
    return coefficients - shifts * (l1 > 0)
