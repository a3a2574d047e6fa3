"""Quasi-Newton steps for a ridge, within a cone: coefficients γ for which A·γ ≥ b.

The margins b are zero, or just enough to outweigh rounding.
A cone may have far too many faces to list, as when a curve must rise whatever its partners in
pairs are. So it is a function that returns the rows of A that a point violates (Kelley's cutting
planes). With multipliers λ ≥ 0 for the rows, the ridge's part of the duality gap is that of the
gradient less Aᵀ·λ, plus λᵀ·(A·γ − b).
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dtrtrs

from logitlab.base.arrays import Floats
from logitlab.solvers.design import Problem
from logitlab.solvers.information import Cholesky
from logitlab.solvers.newton.curvature import Curvature, History
from logitlab.solvers.newton.descent import Descent
from logitlab.solvers.newton.duality_gap import DualPoint, penalty_gap
from logitlab.solvers.objective import Iterate, Penalty

# From a point to the rows of A that it violates, each of length one, and their margins b.
Cone = Callable[[Floats], tuple[Floats, Floats]]
_MOST_ROUNDS = 1000  # of adding violated rows; a few are usual, and a hundred with many pairs


class Projection:
    """The nearest point of a cone. It remembers the rows that bound it, to start from next time."""

    def __init__(self, cone: Cone, width: int) -> None:
        self._cone, self.rows = cone, np.zeros((0, width))
        self.margins = self.multipliers = np.zeros(0)

    @property
    def pull(self) -> Floats:
        """Aᵀ·λ, with which the constraints hold the point against the objective's gradient."""
        return self.multipliers @ self.rows

    def nearest(
        self, point: Floats, covariance: Callable[[Floats], Floats], most_cost: float = math.inf
    ) -> Floats:
        """Distances are Mahalanobis's, and the function multiplies rows by the covariance.

        Half the squared distance only grows from round to round. Past `most_cost`, this gives up.
        """
        rows, margins, moves = self.rows, self.margins, covariance(self.rows)
        gram = moves @ rows.T
        for _ in range(_MOST_ROUNDS):
            multipliers = _multipliers(gram, rows @ point - margins, self.multipliers)
            at = np.flatnonzero(multipliers)
            self.rows, self.margins, self.multipliers = rows[at], margins[at], multipliers[at]
            moves = moves[at]
            move = self.multipliers @ moves
            violated, their_margins = self._cone(point + move)
            overlaps = violated @ moves.T
            # A row that binds can miss by rounding, and adding it again would never end.
            is_new = (violated @ self.rows.T).max(axis=1, initial=0) < 1 - 1e-14
            if not is_new.any() or move @ self.pull / 2 > most_cost:
                break
            violated, overlaps = violated[is_new], overlaps[is_new]
            added = covariance(violated)
            rows, moves = np.vstack([self.rows, violated]), np.vstack([moves, added])
            margins = np.append(self.margins, their_margins[is_new])
            gram = np.block([[gram[at][:, at], overlaps.T], [overlaps, added @ violated.T]])
        return point + move


def _multipliers(gram: Floats, slack: Floats, before: Floats) -> Floats:
    """Minimise ½·λᵀ·gram·λ + slackᵀ·λ over λ ≥ 0. `before` is the first rows' last answer.

    Most of those rows will bind again. So they are solved for without a bound, and only those that
    then turn out negative join the new rows in the much dearer non-negative least squares.
    """
    from scipy.optimize import nnls

    before = np.append(before, np.zeros(len(slack) - len(before)))
    found, is_free = before.copy(), before > 0
    while len(slack):
        order, free = np.argsort(~is_free, kind="stable"), np.count_nonzero(is_free)
        factor = Cholesky(gram[order][:, order])
        # Dependent rows need jitter. Centred on the last answer, it doesn't bias the final one.
        slope = slack - factor.jitter * gram.diagonal() * before
        root, own = factor.lower.T, np.zeros(len(order))
        target = dtrtrs(root, -slope[order], trans=1)[0]
        if free < len(order):
            own[free:] = nnls(root[free:, free:], target[free:], maxiter=30 * len(order))[0]
        if free:
            own[:free] = dtrtrs(root[:free, :free], (target - root @ own)[:free])[0]
        found[order] = own
        if found.min() >= 0:
            break
        is_free &= found >= 0
    return found


class Preconditioned(Curvature):
    """BFGS for a ridge, from a Hessian of the objective that the caller can solve with.

    The inverse is that Hessian's plus Σ (move·changeᵀ + change·moveᵀ), which multiplies all of a
    cone's rows at once. A cone needs a single logit.
    """

    def __init__(self, solve: Callable[[Floats], Floats], shape: tuple[int, ...]) -> None:
        """`solve` takes and gives arrays of the shape (logits, any number, terms)."""
        super().__init__(History((0, 0)))
        self._solve, self._shape = solve, shape
        self._moves = self._changes = np.zeros((0, shape[0] * shape[1]))
        self._last: tuple[Iterate, Penalty, Floats] | None = None  # a step, and what it is for
        self.projection: Projection | None = None

    def covariance(self, rows: Floats) -> Floats:
        """Multiply each row, of flattened coefficients, by the inverse Hessian."""
        solved = self._solve(rows.reshape(len(rows), *self._shape).swapaxes(0, 1)).swapaxes(0, 1)
        moves, changes = self._moves, self._changes
        return solved.reshape(rows.shape) + rows @ moves.T @ changes + rows @ changes.T @ moves

    def step(self, at: Iterate, penalty: Penalty) -> Floats:
        if self._last is None or self._last[0] is not at:
            step = -self.covariance(at.smooth_gradient(penalty).reshape(1, -1))
            if self.projection:
                start = at.coefficients[0]
                step = self.projection.nearest(start + step[0], self.covariance) - start
            self._last = at, penalty, step.reshape(self._shape)
        return self._last[2]

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        assert self._last is not None
        change, move = (gradient_change + self._last[1].l2 * move).ravel(), move.ravel()
        if (curvature := change @ move) > 0:
            solved = self.covariance(change[None])[0]
            update = ((1 + change @ solved / curvature) / 2 * move - solved) / curvature
            self._moves = np.vstack([self._moves, move])
            self._changes = np.vstack([self._changes, update])

    def likely_gap(self, at: Iterate, penalty: Penalty, decrease: float) -> float:
        pull = self.projection.pull if self.projection else 0
        return decrease + penalty_gap(at, at.loss.gradient - pull, penalty)

    def dual_point(
        self, problem: Problem, at: Iterate, penalty: Penalty, thorough: bool
    ) -> DualPoint | None:
        if not self.projection:
            return super().dual_point(problem, at, penalty, thorough)
        self.step(at, penalty)
        pull = self.projection.pull[None]
        pulled = replace(at, loss=replace(at.loss, gradient=at.loss.gradient - pull))
        dual = super().dual_point(problem, pulled, penalty, thorough)
        slack = pull[0] @ at.coefficients[0] - self.projection.multipliers @ self.projection.margins
        return dual and replace(dual, pull=pull, slack=float(slack))


def confine(descent: Descent, cone: Cone) -> Projection:
    """Move a preconditioned descent into the cone, and keep it there from now on."""
    curvature, point = descent.curvature, descent.iterate.coefficients[0]
    assert isinstance(curvature, Preconditioned)
    curvature.projection, curvature.may_lengthen = Projection(cone, len(point)), False
    nearest = curvature.projection.nearest(point, curvature.covariance)
    descent.iterate = Iterate.at(descent.problem, nearest[None])
    return curvature.projection
