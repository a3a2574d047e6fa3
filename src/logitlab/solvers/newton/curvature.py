"""Models of the loss's curvature, which turn a gradient into a step.

Most start from a measured Hessian and learn from every step by the BFGS rule (Nocedal and Wright,
Numerical Optimization, chapters 6 and 7). The penalty is added only when a step is asked for, so
one model serves a whole path of penalties.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrsv

from logitlab.base.arrays import Floats, Mask
from logitlab.base.blocks import Blocks
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.information import MOST_COEFFICIENTS, Cholesky
from logitlab.solvers.newton.duality_gap import DualPoint, exact_in, penalty_gap
from logitlab.solvers.newton.lasso import newton_step, with_penalty
from logitlab.solvers.objective import Iterate, Penalty

_LEAST_CURVATURE_RATIO = 1e-8  # a BFGS update that leaves less could make the Hessian indefinite
_MOST_MOVES = 24  # that L-BFGS remembers; it then forgets the older half
_IGNORED = 1e300  # stands for a curvature that is not positive, so that its move has no effect


class Detail(IntEnum):
    """How much of the Hessian is measured. Each has the intercept's rows and the diagonal."""

    DIAGONAL = auto()
    POOLED = auto()  # one covariance of the terms serves every class
    DENSE_TERMS = auto()  # their rows in each class's own block
    BY_CLASS = auto()  # each class's own block
    FULL = auto()

    def head(self, dense_terms: int, terms: int) -> int:
        """Return the number of terms whose rows of the Hessian are measured."""
        return {Detail.DIAGONAL: 1, Detail.DENSE_TERMS: dense_terms}.get(self, terms)


class Curvature(ABC):
    """What a descent asks of a model. The defaults suit any fit whose slopes are all penalised."""

    detail = Detail.DIAGONAL
    may_lengthen = True  # a step; under constraints, a longer one could break them
    known_decrease: float | None = None  # of the next step, where working that step out is dear

    def __init__(self, history: "History") -> None:
        self.history = history

    @abstractmethod
    def step(self, at: Iterate, penalty: Penalty) -> Floats: ...

    def advance(self, coefficients: Floats, step: Floats) -> Floats:
        return coefficients + step

    def l1_slope(self, coefficients: Floats, step: Floats, l1: Floats) -> float:
        return float(((np.abs(coefficients + step) - np.abs(coefficients)) @ l1).sum())

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self.history.add(move, gradient_change)

    def likely_gap(self, at: Iterate, penalty: Penalty, decrease: float) -> float:
        """Estimate the duality gap without a pass over the rows."""
        return decrease + penalty_gap(at, at.loss.gradient, penalty)

    def dual_point(
        self, problem: Problem, at: Iterate, penalty: Penalty, thorough: bool
    ) -> DualPoint | None:
        """Take Newton's step in the intercepts or, if thorough, in all dense terms. The penalty
        must bound the other terms' share of the gap, so without one there is no dual point."""
        if not penalty.covers_slopes:
            return None
        is_feasible = problem.logits * problem.dense_terms <= MOST_COEFFICIENTS
        head = np.arange(problem.terms) < (problem.dense_terms if thorough and is_feasible else 1)
        return exact_in(head, problem, at, penalty, thorough)


class Measured(Curvature):
    """It starts from sums over the rows. `heads` are the first rows of each logit's own block of
    the Hessian, and `diagonal` is the Hessian's whole diagonal."""

    def __init__(self, detail: Detail, heads: Floats, diagonal: Floats, history: "History") -> None:
        super().__init__(history)
        self.detail, self.heads, self.diagonal = detail, heads, diagonal

    @cached_property
    def term_means(self) -> Floats:
        """The mean of each term, weighted by each row's curvature. The intercept gets zero."""
        means = self.heads[:, 0] / np.maximum(self.heads[:, 0, :1], 1e-100)
        means[:, 0] = 0
        return means


class FullCurvature(Measured):
    """The whole Hessian over the flattened coefficients. Under L1, steps are proximal Newton's."""

    def __init__(self, hessian: Floats, rows: Blocks[Design], share: float, at: Floats) -> None:
        """`rows` are that share of the problem's, and gave the Hessian at these coefficients."""
        heads = np.einsum("kikj->kij", hessian.reshape(*at.shape, *at.shape))
        diagonal = hessian.diagonal().reshape(at.shape)
        super().__init__(Detail.FULL, heads, diagonal, History(at.shape))
        self._measured, self._rows, self._share, self._at = hessian, rows, share, at
        self._updated = hessian  # after the steps that have left the history
        self._factorised: tuple[Penalty, Floats, Cholesky] | None = None

    def step(self, at: Iterate, penalty: Penalty) -> Floats:
        if penalty.l1 is not None or self._factorised is None or self._factorised[0] is not penalty:
            self._absorb_history()
        return self._solve(self._updated, at, penalty, self.history)

    def likely_gap(self, at: Iterate, penalty: Penalty, decrease: float) -> float:
        return decrease / self._share  # a sample's bound is looser by its share

    def dual_point(
        self, problem: Problem, at: Iterate, penalty: Penalty, thorough: bool
    ) -> DualPoint | None:
        step = self._solve(self._measured, at, penalty, History(self._at.shape))
        is_exact = penalty.covers_slopes or not self._factor(self._measured, penalty).jitter
        return DualPoint(step, self._rows, self._at) if is_exact else None

    def _solve(self, hessian: Floats, at: Iterate, penalty: Penalty, history: "History") -> Floats:
        if penalty.l1 is not None:
            return newton_step(hessian, at, penalty)
        gradient, solve = at.smooth_gradient(penalty), self._factor(hessian, penalty).solve
        return history.step(gradient, lambda by: solve(by.ravel()).reshape(by.shape), penalty.l2)

    def _factor(self, hessian: Floats, penalty: Penalty) -> Cholesky:
        known = self._factorised
        if known is None or known[0] is not penalty or known[1] is not hessian:
            known = self._factorised = penalty, hessian, Cholesky(with_penalty(hessian, penalty))
        return known[2]

    def _absorb_history(self) -> None:
        """Apply the remembered moves to the matrix itself, by the BFGS rule."""
        for move, seen in self.history.drain():
            expected = self._updated @ move
            curvatures = np.array([move @ seen, move @ expected])
            if curvatures.min() <= _LEAST_CURVATURE_RATIO * np.abs(curvatures).max():
                continue
            vectors = np.array([seen, expected])
            updated = self._updated + (vectors.T / (curvatures * [1, -1])) @ vectors
            if (updated.diagonal() >= _LEAST_CURVATURE_RATIO * self._updated.diagonal()).all():
                self._updated = updated


class History:
    """The last moves and the gradient's changes along them, from which L-BFGS takes its steps.

    The changes are those of the loss alone, so one history serves a whole path of penalties. The
    two-loop recursion is written as two triangular solves (Byrd, Nocedal and Schnabel's compact
    form), so that a step takes a few calls however many moves are remembered.
    """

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
        """Return each flattened move with its change, and forget them."""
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
        """Update the matrix that `solve` inverts, and step. `rescale` first fits its size to the
        last move.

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
        """Return the changes of the whole objective's gradient, in the free coefficients."""
        assert self._l2 is not None
        changes = self._l2 * self._moves[which].reshape(-1, *self._shape)
        changes += self._changes[which].reshape(changes.shape)
        if self._free is not None:
            changes *= self._free
        return changes
