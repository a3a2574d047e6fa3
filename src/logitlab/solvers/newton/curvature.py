"""Models of the loss's curvature, which turn a gradient into a step.

Each starts from a measured Hessian and learns from every step by the BFGS rule. The penalty is
added only when a step is asked for, so one model serves a whole path of penalties.
"""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.loss import Penalty
from logitlab.solvers.newton.arrowhead import Arrow
from logitlab.solvers.newton.lasso import clamp, minimise_quadratic, orthant

_REMEMBERED_STEPS = 30
_Pair = tuple[Floats, Floats, float]  # a move, the change in the gradient, and their product


class FullCurvature:
    """The whole Hessian over the flattened coefficients."""

    def __init__(self, hessian: Floats, logits: int) -> None:
        self._hessian = hessian
        self._logits = logits
        self._history: list[tuple[Floats, Floats]] = []  # steps that are not in the Hessian yet
        self._factorised: tuple[Penalty, Cholesky] | None = None

    @property
    def diagonal(self) -> Floats:
        return self._hessian.diagonal().reshape(self._logits, -1)

    @property
    def heads(self) -> Floats:
        """Each logit's own block."""
        shape = self.diagonal.shape
        return np.einsum("kikj->kij", self._hessian.reshape(*shape, *shape))

    def step(self, coefficients: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if penalty.l1 is not None:
            l1 = np.tile(penalty.l1, len(coefficients))
            target = minimise_quadratic(
                self._with(penalty), gradient.ravel(), coefficients.ravel(), l1
            )
            return target.reshape(coefficients.shape) - coefficients
        if not self._factorised or self._factorised[0] is not penalty:
            self._factorised = penalty, Cholesky(self._with(penalty))
        solve = self._factorised[1].solve
        pairs = _secant_pairs(self._history, penalty)
        return _two_loops(
            pairs, gradient, lambda right: solve(right.ravel()).reshape(coefficients.shape)
        )

    def advance(self, coefficients: Floats, step: Floats, penalty: Penalty) -> Floats:
        return coefficients + step

    def growth(self, coefficients: Floats, step: Floats) -> Floats:
        """How much the step adds to the size of each coefficient."""
        return np.abs(coefficients + step) - np.abs(coefficients)

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self._history.append((move, gradient_change))

    def _with(self, penalty: Penalty) -> Floats:
        """The objective's Hessian, after every step so far."""
        while self._history:
            move, seen = map(np.ravel, self._history.pop(0))
            expected = self._hessian @ move
            seen_curvature, expected_curvature = move @ seen, move @ expected
            if min(seen_curvature, expected_curvature) > 1e-10 * abs(seen_curvature):
                vectors = np.array([seen, expected])
                self._hessian += (vectors.T / [seen_curvature, -expected_curvature]) @ vectors
        logits, hessian = self._logits, self._hessian.copy()
        blocks = hessian.reshape(logits, len(penalty.l2), logits, -1)
        if logits > 1:
            # Adding one vector to every class changes no probability. Curvature in that
            # direction holds the sum over classes at zero, except where L1 must choose it.
            held = slice(None) if penalty.l1 is None else slice(1)
            mean_block = np.einsum("kikj->ij", blocks[:, held, :, held]) / logits**2
            blocks[:, held, :, held] += mean_block[None, :, None, :]
        np.einsum("kiki->ki", blocks)[...] += penalty.l2
        return hessian


class PartialCurvature:
    """For problems too wide for the whole Hessian: L-BFGS from an arrow for each logit."""

    def __init__(self, heads: Floats, diagonal: Floats) -> None:
        self.heads = heads  # of shape (logits, head, terms)
        self.diagonal = diagonal
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED_STEPS)
        self._penalty: Penalty | None = None
        self._arrows: list[Arrow] = []
        self._signs = np.zeros(0)
        # L1 frees and stops terms as if they were centred, or each would upset the intercept.
        self._means = heads[:, 0] / np.maximum(heads[:, 0, :1], 1e-100)
        self._means[:, 0] = 0

    def step(self, coefficients: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if penalty is not self._penalty:
            self._penalty = penalty
            parts = zip(self.heads, self.diagonal, strict=True)
            self._arrows = [Arrow(head, diagonal, penalty) for head, diagonal in parts]
        free = None
        if penalty.l1 is not None:
            self._signs = orthant(
                coefficients, gradient - self._means * gradient[:, :1], penalty.l1
            )[0]
            free = (self._signs != 0) | (penalty.l1 == 0)
            gradient = (gradient + penalty.l1 * self._signs) * free

        pairs, scale = _secant_pairs(self._history, penalty, free), 1.0
        if pairs:
            _, change, curvature = pairs[-1]
            scale = curvature / np.vdot(change, self._precondition(change, free))
        return _two_loops(pairs, gradient, lambda right: scale * self._precondition(right, free))

    def advance(self, coefficients: Floats, step: Floats, penalty: Penalty) -> Floats:
        if penalty.l1 is None:
            return coefficients + step
        reached = clamp(coefficients + step, self._signs, penalty.l1)
        reached[:, 0] += ((coefficients + step - reached) * self._means).sum(axis=1)
        return reached

    def growth(self, coefficients: Floats, step: Floats) -> Floats:
        return self._signs * step

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self._history.append((move, gradient_change))

    def _precondition(self, vector: Floats, free: Mask | None) -> Floats:
        masks = [None] * len(vector) if free is None else free
        parts = zip(self._arrows, vector, masks, strict=True)
        result = np.array([arrow.solve(row, mask) for arrow, row, mask in parts])
        if len(result) > 1 and free is None:
            result -= result.mean(axis=0)
        return result


def _secant_pairs(
    history: Iterable[tuple[Floats, Floats]], penalty: Penalty, free: Mask | None = None
) -> list[_Pair]:
    pairs = []
    for move, change in history:
        change = change + penalty.l2 * move
        if free is not None:
            move, change = move * free, change * free
        if (curvature := float(np.vdot(move, change))) > 0:
            pairs.append((move, change, curvature))
    return pairs


def _two_loops(pairs: list[_Pair], gradient: Floats, solve: Callable[[Floats], Floats]) -> Floats:
    """The L-BFGS step, from the matrix that `solve` inverts."""
    step, shares = -gradient, []
    for move, change, curvature in reversed(pairs):
        shares.append(np.vdot(move, step) / curvature)
        step -= shares[-1] * change
    step = solve(step)
    for (move, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        step += (share - np.vdot(change, step) / curvature) * move
    return step


Curvature = FullCurvature | PartialCurvature
