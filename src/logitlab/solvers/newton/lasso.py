"""Steps under an L1 penalty, which end on exact zeros."""

from collections.abc import Iterator

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.logistic.cholesky import Cholesky

_MOST_ROUNDS = 200  # the next Newton step goes on from wherever these end
_FIRST_TERMS = 20  # that may enter at once
_NEGLIGIBLE_GAIN = 1e-6  # of what the rounds have gained so far


def orthant(coefficients: Floats, gradient: Floats, l1: Floats) -> tuple[Floats, Floats]:
    """The signs that descent keeps or gives, and the objective's slope among those signs.

    A zero whose gradient the penalty outweighs gets sign 0 and slope 0: it stays where it is.
    """
    leaving_zero = np.where(np.abs(gradient) > l1, -np.sign(gradient), 0)
    signs = np.where(coefficients != 0, np.sign(coefficients), leaving_zero)
    return signs, np.where((signs != 0) | (l1 == 0), gradient + l1 * signs, 0)


def clamp(coefficients: Floats, signs: Floats, l1: Floats) -> Floats:
    """Stop at zero whatever has left its orthant."""
    return np.where((coefficients * signs <= 0) & (l1 > 0), 0.0, coefficients)


def minimise_quadratic(hessian: Floats, gradient: Floats, start: Floats, l1: Floats) -> Floats:
    """The step d that minimises gᵀd + ½·dᵀHd + Σ l1·|start + d|, by active sets."""
    step, settled, gained = np.zeros_like(start), False, 0.0
    sizes = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
    for _ in range(_MOST_ROUNDS):
        coefficients = start + step
        signs, slope = orthant(coefficients, gradient, l1)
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
        gained += max(gain, 0)
        if gain <= 0 or (settled and gain <= _NEGLIGIBLE_GAIN * gained):
            break
    return step


def _moves(
    hessian: Floats, slope: Floats, coefficients: Floats, signs: Floats, l1: Floats
) -> Iterator[tuple[Floats, bool]]:
    """Moves within these signs, the boldest first, and whether each is optimal for its zeros."""

    def newton_step(may_stop: Mask) -> Floats:
        """With every coordinate that may stop held at zero, if it would change its sign."""
        free = (signs != 0) | (l1 == 0)
        while True:
            step, at = np.where(free, 0, -coefficients), np.flatnonzero(free)
            rows = hessian[at]
            step[at] = -Cholesky(rows[:, at]).solve(slope[at] + rows @ step)
            if not (crossed := may_stop & ((coefficients + step) * signs < 0)).any():
                return step
            free &= ~crossed

    yield newton_step(l1 > 0), True
    step = newton_step((l1 > 0) & (coefficients == 0))
    crossing = np.flatnonzero(((coefficients + step) * signs < 0) & (l1 > 0))
    reach = -coefficients[crossing] / step[crossing]
    # Up to the first crossing the model surely falls; further on it often falls more.
    lengths = np.append(np.sort(reach), 1.0)
    for halvings in range(len(reach).bit_length() + 1):
        length = lengths[len(reach) >> halvings]
        move, stopped = length * step, crossing[reach <= length]
        move[stopped] = -coefficients[stopped]
        yield move, not len(crossing)
