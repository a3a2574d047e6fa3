"""The last moves and the changes of the gradient along them, from which L-BFGS takes its steps.

The two-loop recursion is written as two triangular solves (Byrd, Nocedal and Schnabel's compact
form), so that a step takes a few calls however many moves are remembered.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.blas import dtrsv

from logitlab.base.arrays import Floats, Mask

_MOST_MOVES = 24  # the older half is then forgotten
_IGNORED = 1e300  # in place of a curvature that is not positive, it leaves that move no part


class History:
    """The changes are those of the loss alone, so one history serves a whole path of penalties."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._moves, self._changes = np.empty((2, _MOST_MOVES, shape[0] * shape[1]))
        self._products = np.zeros((_MOST_MOVES, _MOST_MOVES), order="F")  # moveᵢ·changeⱼ, i ≤ j
        self._count = self._known = 0  # of the moves, and of those whose products are up to date
        self._l2: Floats | None = None
        self._free: Mask | None = None

    def add(self, move: Floats, gradient_change: Floats) -> None:
        if self._count == _MOST_MOVES:
            half = self._count = _MOST_MOVES // 2
            self._moves[:half], self._changes[:half] = self._moves[half:], self._changes[half:]
            self._products[:half, :half] = self._products[half:, half:]
            self._known = max(self._known - half, 0)
        self._moves[self._count], self._changes[self._count] = move.ravel(), gradient_change.ravel()
        self._count += 1

    def drain(self) -> Iterator[tuple[Floats, Floats]]:
        """Each move with its change, flattened, which are then forgotten."""
        count, self._count, self._known = self._count, 0, 0
        return zip(self._moves[:count], self._changes[:count], strict=True)

    def step(
        self,
        gradient: Floats,
        solve: Callable[[Floats], Floats],
        l2: Floats,
        free: Mask | None = None,
        rescale: bool = False,
    ) -> Floats:
        """From the matrix that `solve` inverts, which `rescale` sizes to fit the last move.

        With `free`, only those coefficients move. The gradient and `solve` give zero for the rest.
        """
        if not (count := self._count):
            return solve(-gradient)
        self._update_products(l2, free)
        moves, changes, shape = self._moves[:count], self._changes[:count], self._shape
        products = np.asfortranarray(self._products[:count, :count])
        curvatures = products.diagonal()

        alphas = dtrsv(products, moves @ gradient.ravel())
        right = (alphas @ changes).reshape(shape) + l2 * (alphas @ moves).reshape(shape) - gradient
        step = solve(right if free is None else right * free)
        if rescale and curvatures[-1] < _IGNORED:
            last = self._penalised(slice(count - 1, count))[0]
            step *= curvatures[-1] / np.vdot(last, solve(last))
        seen = changes @ step.ravel() + moves @ (l2 * step).ravel()
        step -= (dtrsv(products, curvatures * alphas + seen, trans=1) @ moves).reshape(shape)
        return step if free is None else step * free

    def _update_products(self, l2: Floats, free: Mask | None) -> None:
        if l2 is not self._l2 or (free is not None and (free != self._free).any()):
            self._known = 0
        self._l2, self._free = l2, free
        if self._known == self._count:
            return
        new = slice(self._known, self._count)
        changes = self._penalised(new).reshape(self._count - self._known, -1)
        self._products[: self._count, new] = self._moves[: self._count] @ changes.T
        curvatures = np.einsum("ii->i", self._products)[new]
        curvatures[~(curvatures > 0)] = _IGNORED
        self._known = self._count

    def _penalised(self, which: slice) -> Floats:
        """The changes of the objective's gradient, in the coefficients that are free."""
        assert self._l2 is not None
        changes = self._l2 * self._moves[which].reshape(-1, *self._shape)
        changes += self._changes[which].reshape(changes.shape)
        if self._free is not None:
            changes *= self._free
        return changes
