"""The arrowhead preconditioner: exact in its first rows (head), diagonal in the rest (tail)."""

from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.loss import Penalty


class Arrowhead:
    def __init__(self, head: Floats, diagonal: Floats, penalty: Penalty) -> None:
        size = self._size = len(head)
        self._corner = head[:, :size] + np.diag(penalty.l2[:size])
        self._edge = head[:, size:]
        self._tail = diagonal[size:] + penalty.l2[size:]
        self._factorise(np.ones(size, bool))

        # The indicators of one column add up to the intercept, so only the ridge, and levels held
        # at zero, resist raising them against it. A diagonal can't see that; they get a correction.
        self._runs: Any = None
        if len(self._tail):
            self._runs = _indicator_runs(head[0, 0], self._edge[0], diagonal[size:])
            self._run_squares = self._runs**2
        self._ridge, self._diagonal = penalty.l2[size:], diagonal[size:]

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
        if self._runs is not None and self._runs.nnz:
            moving = True if free is None else free[size:]
            resistance = self._run_squares @ np.where(moving, self._ridge, self._diagonal)
            push = self._runs @ (tail * moving) - vector[0]
            raised = np.divide(push, resistance, out=np.zeros_like(push), where=resistance > 0)
            result[size:] += (raised @ self._runs) * moving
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
