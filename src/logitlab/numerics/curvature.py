"""Models of the loss's curvature, which turn a gradient into a step.

Each starts from a measured Hessian and learns from every step by the BFGS rule. The penalty is
added only when a step is asked for, so one model serves a whole path of penalties.
"""

from collections import deque
from typing import Any

import numpy as np

from logitlab.numerics.arrays import Floats, Mask
from logitlab.numerics.cholesky import Cholesky
from logitlab.numerics.lasso import clamp, minimise_quadratic, orthant
from logitlab.numerics.objective import Penalty

_REMEMBERED_STEPS = 30


class FullCurvature:
    """The whole Hessian over the flattened coefficients."""

    def __init__(self, hessian: Floats, logits: int) -> None:
        self._hessian = hessian
        self._logits = logits

    @property
    def diagonal(self) -> Floats:
        return self._hessian.diagonal().reshape(self._logits, -1)

    @property
    def heads(self) -> Floats:
        """Each logit's own block."""
        shape = self.diagonal.shape
        return np.einsum("kikj->kij", self._hessian.reshape(*shape, *shape))

    def step(self, point: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        logits, terms = point.shape
        hessian = self._hessian.copy()
        blocks = hessian.reshape(logits, terms, logits, terms)
        if logits > 1:
            # Adding one vector to every class changes no probability. Curvature in that
            # direction holds the sum over classes at zero, except where L1 must choose it.
            held = slice(None) if penalty.l1 is None else slice(1)
            mean_block = np.einsum("kikj->ij", blocks[:, held, :, held]) / logits**2
            blocks[:, held, :, held] += mean_block[None, :, None, :]
        np.einsum("kiki->ki", blocks)[...] += penalty.l2
        if penalty.l1 is None:
            return -Cholesky(hessian).solve(gradient.ravel()).reshape(point.shape)
        l1 = np.tile(penalty.l1, logits)
        target = minimise_quadratic(hessian, gradient.ravel(), point.ravel(), l1)
        return target.reshape(point.shape) - point

    def advance(self, point: Floats, step: Floats, penalty: Penalty) -> Floats:
        return point + step

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        move, seen = move.ravel(), gradient_change.ravel()
        expected = self._hessian @ move
        seen_curvature, expected_curvature = move @ seen, move @ expected
        if min(seen_curvature, expected_curvature) > 1e-10 * abs(seen_curvature):
            vectors = np.array([seen, expected])
            self._hessian += (vectors.T / [seen_curvature, -expected_curvature]) @ vectors


class PartialCurvature:
    """For problems too wide for the whole Hessian: L-BFGS from one arrow matrix for each logit.

    An arrow is exact in its first rows (the head) and diagonal in the rest (the tail).
    """

    def __init__(self, heads: Floats, diagonal: Floats) -> None:
        self.heads = heads  # of shape (logits, head, terms)
        self.diagonal = diagonal
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED_STEPS)
        self._penalty: Penalty | None = None
        self._arrows: list[_Arrow] = []
        self._signs = np.zeros(0)

    def step(self, point: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if penalty is not self._penalty:
            self._penalty = penalty
            parts = zip(self.heads, self.diagonal, strict=True)
            self._arrows = [_Arrow(head, diagonal, penalty) for head, diagonal in parts]
        free = None
        if penalty.l1 is not None:
            self._signs, gradient = orthant(point, gradient, penalty.l1)
            free = (self._signs != 0) | (penalty.l1 == 0)

        pairs = []
        for move, change in self._history:
            change = change + penalty.l2 * move
            if free is not None:
                move, change = move * free, change * free
            if (curvature := np.vdot(move, change)) > 0:
                pairs.append((move, change, curvature))
        step, shares = -gradient, []
        for move, change, curvature in reversed(pairs):
            shares.append(np.vdot(move, step) / curvature)
            step -= shares[-1] * change
        step = self._precondition(step, free)
        if pairs:
            _, change, curvature = pairs[-1]
            step *= curvature / np.vdot(change, self._precondition(change, free))
        for (move, change, curvature), share in zip(pairs, reversed(shares), strict=True):
            step += (share - np.vdot(change, step) / curvature) * move
        return step

    def advance(self, point: Floats, step: Floats, penalty: Penalty) -> Floats:
        return point + step if penalty.l1 is None else clamp(point + step, self._signs, penalty.l1)

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self._history.append((move, gradient_change))

    def _precondition(self, vector: Floats, free: Mask | None) -> Floats:
        masks = [None] * len(vector) if free is None else free
        parts = zip(self._arrows, vector, masks, strict=True)
        result = np.array([arrow.solve(row, mask) for arrow, row, mask in parts])
        if len(result) > 1 and free is None:
            result -= result.mean(axis=0)
        return result


class _Arrow:
    def __init__(self, head: Floats, diagonal: Floats, penalty: Penalty) -> None:
        size = self._size = len(head)
        self._corner = head[:, :size] + np.diag(penalty.l2[:size])
        self._edge = head[:, size:]
        self._tail = diagonal[size:] + penalty.l2[size:]
        self._factorise(np.ones(size, bool))

        # The indicators of one column add up to the intercept, so only the ridge resists raising
        # them all against it. A diagonal can't see that; such runs get their own correction.
        self._runs: Any = None
        if penalty.l1 is None and len(self._tail) and penalty.l2[size:].all():
            self._runs = _indicator_runs(head[0, 0], self._edge[0], diagonal[size:])
            self._run_ridge = self._runs**2 @ penalty.l2[size:]

    def _factorise(self, free: Mask) -> None:
        self._free = free
        self._factor = Cholesky(self._corner[np.ix_(free, free)])
        edge = self._edge[free]
        self._reach = self._factor.solve(edge) if edge.size else edge
        unexplained = np.maximum(self._tail - (edge * self._reach).sum(axis=0), 1e-12 * self._tail)
        self._pivots = np.where(unexplained > 0, unexplained, 1.0)

    def solve(self, vector: Floats, free: Mask | None) -> Floats:
        size = self._size
        if free is not None and not np.array_equal(free[:size], self._free):
            self._factorise(free[:size])
        result = np.zeros_like(vector)
        head, tail = vector[:size][self._free], vector[size:]
        result[size:] = (tail - head @ self._reach) / self._pivots
        if free is not None:
            result *= free
        result[:size][self._free] = self._factor.solve(head) - self._reach @ result[size:]
        if self._runs is not None:
            raised = (self._runs @ tail - vector[0]) / self._run_ridge
            result[size:] += raised @ self._runs
            result[0] -= raised.sum()
        return result


def _indicator_runs(total: float, sums: Floats, squares: Floats) -> Any:
    """A sparse row for each run of indicators, in any units: the factors that add them up to one.

    An indicator's sum²/squares is the weight of its rows, and over a run those make the total.
    """
    from scipy.sparse import csr_array

    factors = np.divide(sums, squares, out=np.zeros_like(sums), where=squares > 0)
    filled = np.append(0, np.cumsum(sums * factors) / (total or 1))
    stops = np.minimum(np.searchsorted(filled, filled + 1 - 1e-10), len(sums))
    runs = [range(0)]
    for start in np.flatnonzero(np.abs(filled[stops] - filled - 1) < 1e-10).tolist():
        if start >= runs[-1].stop:
            runs.append(range(start, stops[start]))
    terms = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    edges = np.cumsum([len(run) for run in runs])
    return csr_array((factors[terms], terms, edges), shape=(len(runs) - 1, len(sums)))


Curvature = FullCurvature | PartialCurvature
