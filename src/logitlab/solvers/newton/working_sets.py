"""The lasso on a wide table, where most coefficients stay zero.

Each round solves for the terms in use and for those that most want to enter, as Celer and skglm do.
Only one pass a round reads all columns.
"""

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.logistic.dependence import KeptTerms
from logitlab.logistic.design import Problem
from logitlab.logistic.loss import Loss, Penalty, exact_hessian
from logitlab.solvers.newton.curvature import FullCurvature
from logitlab.solvers.newton.descent import Descent, Iterate
from logitlab.solvers.newton.duality_gap import DualPoint, duality_gap
from logitlab.solvers.solution import Solution

_FEWEST_TERMS, _MOST_ROWS_PER_TERM = 200, 10  # of a wide table
_MOST_RIDGE = 5  # over the lasso's square. More keeps many terms in use, and suits L-BFGS
_FIRST_TERMS = 30
_GROWTH = 1.6  # of the working set over the terms in use
_MOST_COEFFICIENTS = 3000  # of a working set, whose Hessian is factorised many times
_MOST_ROUNDS = 100
_ROUGH_GAP = 1e-2
_ROUGH_SHARE = 0.02  # of the last round's gain: solving the next more closely would be wasted
_MARGIN = 30  # by which the predicted decrease must undercut the gap before a proof is tried


def suits_working_sets(problem: Problem, penalty: Penalty) -> bool:
    # A term enters for all classes at once, so with more of them a set saves less.
    least = max(_FEWEST_TERMS, problem.rows * problem.logits / _MOST_ROWS_PER_TERM)
    is_wide = problem.terms >= least
    if not is_wide or penalty.l1 is None:
        return False
    return bool((penalty.l2 < _MOST_RIDGE * penalty.l1**2)[1:].all())


def solve_by_working_sets(
    problem: Problem, penalty: Penalty, start: Floats, gap: float, max_iter: int, prove: bool
) -> Solution:
    """If it has not converged, too many terms are in use, or the proof failed. It is then a start
    for the general solver."""
    assert penalty.l1 is not None
    at, objectives = Iterate.at(problem, start), list[float]()
    mask, tolerance = _in_use(start), _ROUGH_GAP
    for _ in range(_MOST_ROUNDS):
        kept = KeptTerms(mask)
        part, own = kept.restrict(problem, penalty)
        within = Iterate(at.coefficients[:, mask], Loss(at.loss.value, at.loss.gradient[:, mask]))
        found = Descent(part, within, None, seed=0).run(
            own, tolerance, max_iter - len(objectives), prove=False
        )
        objectives += found.objectives
        at = Iterate.at(problem, kept.scatter(found.coefficients))
        in_use = _in_use(at.coefficients)
        pull = np.abs(at.loss.gradient).max(axis=0) / np.where(in_use, np.inf, penalty.l1)
        entering = np.count_nonzero(pull[~mask] > 1)
        if not entering and tolerance == gap / _MARGIN:
            is_close = _gap(problem, penalty, at) <= gap if prove else found.converged
            return Solution(at.coefficients, objectives, is_close)
        used = int(in_use.sum())
        gain = found.objectives[0] / found.objectives[-1] - 1 if mask[1:].any() else 1
        tolerance = np.clip(_ROUGH_SHARE * gain * bool(entering), gap / _MARGIN, _ROUGH_GAP)
        size = min(max(int(_GROWTH * used), used + _FIRST_TERMS), problem.terms)
        if size * problem.logits > _MOST_COEFFICIENTS or len(objectives) >= max_iter:
            break
        mask = in_use.copy()
        mask[np.argsort(-pull, kind="stable")[: size - used]] = True
    return Solution(at.coefficients, objectives, False)


def _in_use(coefficients: Floats) -> Mask:
    return coefficients.any(axis=0) | (np.arange(coefficients.shape[1]) == 0)


def _gap(problem: Problem, penalty: Penalty, at: Iterate) -> float:
    """The whole problem's duality gap, from Newton's step in the terms that are in use."""
    kept = KeptTerms(mask := _in_use(at.coefficients))
    part, own = kept.restrict(problem, penalty)
    coefficients = at.coefficients[:, mask]
    exact = FullCurvature(exact_hessian(part, coefficients), part.blocks, part.rows, coefficients)
    step = exact.step(coefficients, at.smooth_gradient(penalty)[:, mask], own)
    dual = DualPoint(kept.scatter(step), problem.blocks, at.coefficients)
    return duality_gap(at.coefficients, at.loss, penalty, dual) / at.objective(penalty)
