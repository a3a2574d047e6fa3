"""Methods for tables with about as many terms as rows, or more.

Under a lasso most coefficients stay zero, so `WorkingSets` descends in a few terms at a time. Under
a ridge the optimum lies in the span of the rows, so `RowSpace` solves a problem of their size.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.cores import in_threads
from logitlab.base.resources import progress
from logitlab.solvers.design import Design, Problem, concatenate
from logitlab.solvers.information import MOST_COEFFICIENTS, KeptTerms
from logitlab.solvers.line_search import ROUNDING
from logitlab.solvers.newton.curvature import Curvature, Detail, History
from logitlab.solvers.newton.descent import Descent, Stop
from logitlab.solvers.newton.duality_gap import duality_gap, exact_in, penalty_gap
from logitlab.solvers.newton.lasso import (
    minimise_quadratic,
    orthant,
    orthant_slope,
    promising_terms,
    terms_in_use,
)
from logitlab.solvers.newton.schedule import Plan, measure_curvature, newton_cost
from logitlab.solvers.objective import Iterate, Penalty, Solution, exact_hessian

_MOST_ROWS = {50: 4, 200: 10}  # of a wide table, for each coefficient, from so many coefficients
_MOST_COUNTED_CLASSES = 10  # with more, the general solver's pooled Hessian makes up for them
_FEWEST_ENTERING, _ROWS_PER_ENTERING = 100, 2
_NEAR = 0.9  # share of its l1 from which a gradient may come to outweigh it
_MOST_ROUNDS, _MOST_TESTS = 60, 3  # the general solver then takes over
_SETTLED = 0.1  # the gap below which few terms will still enter or leave
_ROUGH_SHARE = 0.2  # of the gap, to which a round solves until then
_FIRST_TEST = 0.5  # share of the allowed gap at which the duality gap is first computed
_SAVED_STEPS = 3.5  # of L-BFGS, by one of Newton's
_NEWTON_STEPS = 4  # Newton takes over when L-BFGS has spent what so many of its steps cost
_NEWTON_CONTRACTION = 1e-3  # of the predicted decrease, by the last step, at least
_EARLY_STEPS, _EARLY_NEWTON_STEPS = 8, 2  # of a round, while some terms must still wait to enter
_MOST_STEPS, _MOST_NEWTON_STEPS = 100, 20
_DAMPING = 0.3  # at most, times the root of the share of the objective that single terms could gain
_EASING = 5  # by which the damping falls when it alone held a step back, or rises after a wild one
_WHOLE = 0.9  # share of a step; a shorter move was cut short by the line search
_FEWEST_ENTERING_STEP = 30  # terms that one of Newton's steps may take in
_FEWEST_TERMS, _TERMS_PER_ROW = 200, 2  # that make a table wide
_MOST_BYTES = 2**27  # that Z may take, since it is copied whole
_MOST_SPREAD = 1e3  # a column with so many times the median sum of squares drowns the others
_PRODUCTS = 2  # Z·Zᵀ is summed from so many parts, so that threads can share it
_NOISE = 10  # a pivot below so many times the largest entry's rounding error counts as zero


def suits_working_sets(problem: Problem, penalty: Penalty) -> bool:
    size = problem.terms * (problem.logits if problem.logits <= _MOST_COUNTED_CLASSES else 1)
    is_wide = any(size >= max(fewest, problem.rows / rows) for fewest, rows in _MOST_ROWS.items())
    return is_wide and not penalty.is_smooth[1:].any()


class WorkingSets:
    """Each round descends in the terms that are in use and those that most want to enter, as Celer
    and skglm do. Only one pass a round reads all columns. A round takes Newton's steps or those of
    L-BFGS, whichever should cost less. The fit ends on the duality gap of the whole problem."""

    def __init__(self, problem: Problem, start: Iterate) -> None:
        self.problem, self.iterate = problem, start
        self._damping = _DAMPING

    def run(
        self, penalty: Penalty, tolerance: float, max_iter: int, stop: Stop = Stop.DUALITY_GAP
    ) -> Solution:
        objectives: list[float] = []
        goal, failures = tolerance if stop is Stop.DECREASE else _FIRST_TEST * tolerance, 0
        for _ in progress(range(_MOST_ROUNDS), "fitting", total=0):
            if self._round(penalty, goal, stop, objectives, max_iter):
                if stop is Stop.DECREASE or self._gap(penalty, thorough=failures > 0) <= tolerance:
                    return Solution(self.iterate.coefficients, objectives, True)
                goal, failures = goal / 10, failures + 1
            if len(objectives) >= max_iter or failures == _MOST_TESTS:
                break
        return Solution(self.iterate.coefficients, objectives, False)

    def _round(
        self, penalty: Penalty, goal: float, stop: Stop, objectives: list[float], max_iter: int
    ) -> bool:
        """Descend in one working set. Tell whether that seems to solve the whole problem."""
        assert penalty.l1 is not None
        at, rows, objective = self.iterate, self.problem.rows, self.iterate.objective(penalty)
        gap = penalty_gap(at, at.loss.gradient, penalty) / objective
        fewest = max(_FEWEST_ENTERING, rows // _ROWS_PER_ENTERING)
        terms = promising_terms(at.coefficients, at.loss.gradient, _NEAR * penalty.l1, fewest)
        is_early = _others_want_in(at, penalty, terms)
        is_settled = gap < _SETTLED and not is_early

        part, start, own = self.problem.gathered(terms), at.select(terms), penalty.select(terms)
        used = max(terms_in_use(start.coefficients).sum(), min(terms.sum(), rows) // 2)
        cost = newton_cost(part, used)
        patience = math.ceil(_NEWTON_STEPS * cost) - len(objectives)
        curvature: Curvature
        if cost <= _SAVED_STEPS or patience <= 0:
            curvature = DampedNewton(part, objective, self._damping)
            steps = _EARLY_NEWTON_STEPS if is_early else _MOST_NEWTON_STEPS
        else:
            plan = Plan(Detail.DIAGONAL, rows, cost=1)
            curvature = measure_curvature(part, start.coefficients, plan, None, own, seed=0)
            steps = _EARLY_STEPS if is_early else min(max(patience, _EARLY_STEPS), _MOST_STEPS)

        # While terms still come and go, it is enough to shrink the gap by a share.
        rough = _ROUGH_SHARE * min(gap, curvature.likely_gap(start, own, 0) / objective)
        is_rough = not is_settled and rough > goal
        found = Descent(part, start, curvature).run(
            own,
            rough if is_rough else goal,
            min(steps, max_iter - len(objectives)),
            Stop.DECREASE if stop is Stop.DECREASE and not is_rough else Stop.LIKELY_GAP,
        )
        objectives += found.objectives
        self._damping = curvature.damping if isinstance(curvature, DampedNewton) else _DAMPING
        self.iterate = at = Iterate.at(self.problem, KeptTerms(terms).scatter(found.coefficients))
        is_stuck = objective - at.objective(penalty) <= ROUNDING * objective
        is_solved = is_stuck or (found.converged and not is_rough)
        return is_solved and not _others_want_in(at, penalty, terms)

    def _gap(self, penalty: Penalty, thorough: bool) -> float:
        """Return the whole problem's duality gap, as a share of the objective."""
        problem, at, terms = self.problem, self.iterate, terms_in_use(self.iterate.coefficients)
        thorough = thorough and bool(problem.logits * terms.sum() <= MOST_COEFFICIENTS)
        terms[1:] &= thorough
        dual = exact_in(terms, problem, at, penalty, thorough)
        return duality_gap(at, penalty, dual) / at.objective(penalty)


class DampedNewton(Curvature):
    """Each step measures a fresh Hessian, of only the terms that are in use or about to be.

    With more such terms than rows that Hessian is singular. Damping it by its diagonal, as
    Levenberg and Marquardt do, keeps the steps short, and fades as the gradient does.
    """

    def __init__(self, problem: Problem, objective: float, damping: float) -> None:
        super().__init__(History((0, 0)))
        self._problem, self._objective, self.damping = problem, objective, damping
        self._step, self._stiffness, self._decrease = problem.zeros(), 0.0, 0.0

    def step(self, at: Iterate, penalty: Penalty) -> Floats:
        assert penalty.l1 is not None
        coefficients, gradient = at.coefficients, at.smooth_gradient(penalty)
        mask = promising_terms(coefficients, gradient, penalty.l1, _FEWEST_ENTERING_STEP)
        start, gradient = coefficients[:, mask], gradient[:, mask].ravel()
        l2, l1 = (np.concatenate([each[mask]] * len(start)) for each in (penalty.l2, penalty.l1))
        hessian = exact_hessian(self._problem.gathered(mask), start)
        diagonal = np.einsum("ii->i", hessian)
        diagonal += l2
        slope = orthant_slope(orthant(start.ravel(), gradient, l1), gradient, l1)
        gain = slope @ (slope / np.maximum(diagonal, 1e-200))
        added = diagonal * self.damping * math.sqrt(min(gain / self._objective, 100))
        diagonal += added
        found = minimise_quadratic(hessian, gradient, start.ravel(), l1, enough=1)
        self._step = KeptTerms(mask).scatter(found.reshape(start.shape))
        self._stiffness, self._decrease = float(found @ (added * found)), -float(slope @ found) / 2
        return self._step

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self.known_decrease = abs(self._decrease)
        if np.vdot(move, self._step) < _WHOLE * np.vdot(self._step, self._step):
            self.damping = min(self.damping * _EASING, _DAMPING)
            return
        self.known_decrease *= _NEWTON_CONTRACTION
        if self._stiffness > np.vdot(move, gradient_change):
            self.damping /= _EASING


def _others_want_in(at: Iterate, penalty: Penalty, terms: Mask) -> bool:
    """Tell whether the gradient of some term outside the set outweighs its L1 penalty."""
    return bool(((np.abs(at.loss.gradient) > penalty.l1) & ~terms).any())


@dataclass(frozen=True, slots=True)
class RowSpace:
    """With Z the centred columns over the roots of their ridges, and Z·Zᵀ = L·Lᵀ, a fit of L has
    the same logits and the same penalty as one of X (Hastie and Tibshirani, 2004)."""

    problem: Problem  # whose matrix is L
    _scaled: Floats  # Z
    _centres: Floats
    _ridges: Floats
    _factor: Floats  # the rows of L that are triangular
    _pivots: Integers  # which rows those are

    @classmethod
    def of(
        cls, problem: Problem, penalty: Penalty, most_rows: int, precision: type
    ) -> "RowSpace | None":
        """Return None unless the problem is a ridge on a small, wide and mostly dense table."""
        cells = problem.rows * problem.terms
        is_wide = problem.terms >= max(_FEWEST_TERMS, _TERMS_PER_ROW * problem.rows)
        is_small = problem.rows <= most_rows and cells * np.dtype(precision).itemsize <= _MOST_BYTES
        is_ridge = penalty.l1 is None and penalty.covers_slopes
        if not (is_ridge and is_wide and is_small and 2 * problem.cells > cells):
            return None
        centres, ridges = next(problem.blocks.map(_means)), penalty.l2[1:]
        factors: Floats = (ridges**-0.5).astype(precision)
        whole = concatenate(list(problem.blocks.map(partial(_scaled_block, centres, factors))))
        squares = np.einsum("ij,ij->j", whole.dense, whole.dense)
        if not squares.max() < _MOST_SPREAD * np.median(squares) < np.finfo(precision).max / cells:
            return None

        parts = np.array_split(whole.dense, _PRODUCTS, axis=1)
        kernel = np.sum(list(in_threads(lambda part: part @ part.T, parts)), axis=0, dtype=float)
        least = _NOISE * np.finfo(precision).eps * kernel.diagonal().max()
        factor, order, rank, _ = dpstrf(kernel.T, tol=least, lower=True, overwrite_a=True)
        factor, order = np.tril(factor[:, :rank]), order - 1
        reduced = Problem.in_memory(
            replace(whole, dense=factor[np.argsort(order)]), problem.classes
        )
        return cls(reduced, whole.dense, centres, ridges, factor[:rank], order[:rank])

    def penalty(self, whole: Penalty) -> Penalty:
        """Convert a penalty, which must be a multiple of the ridge that this was made for."""
        return Penalty.of(whole.l2[1] / self._ridges[0], 0, np.ones(len(self._pivots)))

    def expand(self, reduced: Floats) -> Floats:
        """Convert the reduced problem's coefficients to those of the whole."""
        by_row = np.zeros((len(reduced), self.problem.rows), self._scaled.dtype)
        found = solve_triangular(
            self._factor, reduced[:, 1:].T, trans="T", lower=True, check_finite=False
        )
        by_row[:, self._pivots] = found.T
        slopes = by_row @ self._scaled / np.sqrt(self._ridges)
        return np.column_stack([reduced[:, 0] - slopes @ self._centres, slopes])


def _means(block: Design) -> Floats:
    return block.project(np.full((1, len(block)), 1 / max(len(block), 1)))[0, 1:]


def _scaled_block(centres: Floats, factors: Floats, block: Design) -> Design:
    scaled = np.empty((len(block), len(centres)), factors.dtype)
    with np.errstate(all="ignore"):  # what is not finite fails the test of the spread
        np.subtract(block.matrix(), centres, out=scaled)
        scaled *= factors
    return replace(block, dense=scaled, sparse=None)
