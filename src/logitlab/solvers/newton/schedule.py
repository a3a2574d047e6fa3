"""When to measure the Hessian, how much of it, and from which rows.

It is measured afresh whenever that should cost less than it saves. Costs are counted in cells of X
read, never timed, so that every run takes the same path.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.solvers.design import GATHERED_CELLS, Design, Problem
from logitlab.solvers.newton.curvature import Curvature, Detail, FullCurvature, History
from logitlab.solvers.newton.partial_curvature import PartialCurvature, indicator_runs
from logitlab.solvers.newton.subsampling import by_leverage, thinned
from logitlab.solvers.objective import Iterate, Penalty, class_probabilities, exact_hessian

_MOST_ENTRIES = 2**24  # 128 MB for each copy of the Hessian
_ROWS_PER_TERM, _ROUGH_ROWS_PER_TERM = 20, 5  # the fewest from which a Hessian is measured
_FEW_PASSES, _LITTLE_WORK = 4, 3e6  # either of which a Hessian may always cost
# Factorisations under L1, for one without it, as terms enter and leave.
_FULL_SOLVES, _ARROWHEAD_SOLVES, _DAMPED_SOLVES = 30, 5, 1.5

# Costs, in cells read. Python's calls: in a pass, a Gram matrix, and a step of L-BFGS under L1.
_PASS_OVERHEAD, _CALL_OVERHEAD, _STEP_OVERHEAD = 150_000, 80_000, 300_000
_EXPONENTIAL = 8  # for each logit of a row
_DENSE_PRODUCT = 1 / 40  # BLAS works from the cache
_SPARSE_PRODUCT = 10
_FACTORISING = 1 / 60  # for each cubed side of the matrix
_COPYING = 10  # for each entry
# A step's contraction is the share of the predicted decrease that the next step still predicts.
_FAST, _SLOWEST = 0.15, 0.95
_BEST_CONTRACTION = 0.003  # of an exact Hessian, which ages as the coefficients move
# L-BFGS is uneven, so it is judged by several steps.
_FEWEST_JUDGED, _MOST_JUDGED = 4, 8
_FEW_STEPS = 4  # which no new curvature would save
# A curvature must save so many times its cost, and may cost so many times the passes spent.
_MARGIN = 2
_LEAST_AGE = 10  # passes, before a partial curvature is measured again
# A first step that is cut this short shows correlated terms, which are worth so many passes.
_SHORT_STEP, _CORRELATED_PATIENCE = 0.25, 15
_ROUNDING = 1e-12  # share of a sum of squares that centring it can get wrong


@dataclass(frozen=True, slots=True)
class Plan:
    """How much of the Hessian to measure, and from how many rows."""

    detail: Detail
    rows: int
    cost: float  # in passes over the rows


def plan_estimate(
    problem: Problem,
    penalty: Penalty,
    known: Detail,
    effort: float,
    precise: bool,
    patience: float = 0,
) -> Plan:
    """Choose the most detail that costs little, or at most `patience` passes, and never less than
    is `known`. A sample gets about `effort` passes' worth of rows."""
    if not penalty.covers_slopes:  # nothing else could bound the gap
        return _plan(problem, penalty, Detail.FULL, effort, precise)
    patience = max(patience, _FEW_PASSES + effort, _LITTLE_WORK / _pass_cost(problem))
    for detail in _details(problem):
        plan = _plan(problem, penalty, detail, effort, precise)
        if plan.cost <= patience or detail <= known:
            break
    return plan


def _details(problem: Problem) -> list[Detail]:
    """List the details that suit the problem and fit in memory, the fullest first."""
    logits, terms, dense = problem.logits, problem.terms, problem.dense_terms
    entries = {Detail.FULL: (logits * terms) ** 2}
    if logits > 1:
        entries[Detail.BY_CLASS if dense < terms else Detail.POOLED] = logits * terms**2
    if 1 < dense < terms:
        entries[Detail.DENSE_TERMS] = logits * dense * terms
    return [*(each for each, count in entries.items() if count <= _MOST_ENTRIES), Detail.DIAGONAL]


def _plan(problem: Problem, penalty: Penalty, detail: Detail, effort: float, precise: bool) -> Plan:
    logits, terms, dense = problem.logits, problem.terms, problem.dense_terms
    head, one_pass = detail.head(dense, terms), _pass_cost(problem)
    grams = {Detail.FULL: _pairs(problem), Detail.POOLED: 1}.get(detail, logits)
    per_row = _gram_cost(problem.cells / problem.rows, dense, min(head, dense), head > dense)
    fewest = terms * (_ROWS_PER_TERM if precise else _ROUGH_ROWS_PER_TERM)
    in_memory = problem.rows * GATHERED_CELLS / problem.cells
    wanted = max(effort * min(one_pass / (grams * per_row), in_memory / 2), fewest)
    is_sampled = detail >= Detail.BY_CLASS and 2 * wanted <= problem.rows
    rows = int(wanted) if is_sampled else problem.rows
    if detail is Detail.FULL:
        factorising = 2 * _factorising_cost(logits * terms)
    else:
        factorising = logits * _factorising_cost(head)
    if penalty.l1 is not None:
        factorising *= _FULL_SOLVES if detail is Detail.FULL else _ARROWHEAD_SOLVES
    work = grams * (rows * per_row + _CALL_OVERHEAD) + factorising
    return Plan(detail, rows, work / one_pass + (2 if is_sampled else 1))  # drawing takes a pass


def newton_cost(problem: Problem, used: int) -> float:
    """Estimate the cost of a damped Newton step with so many terms in use, in L-BFGS steps."""
    share, side = used / problem.terms, problem.logits * used
    dense = share * problem.dense_terms
    per_row = _gram_cost(share * problem.cells / problem.rows, dense, dense, is_whole=True)
    hessian = _pairs(problem) * (problem.rows * per_row + _CALL_OVERHEAD)
    work = hessian + _DAMPED_SOLVES * _factorising_cost(side)
    return 2 + work / (_pass_cost(problem) + _STEP_OVERHEAD)  # its calls alone are two steps' worth


def _pass_cost(problem: Problem) -> float:
    logits = problem.logits
    return (
        problem.cells * max(1, logits / 2) + _EXPONENTIAL * logits * problem.rows + _PASS_OVERHEAD
    )


def _gram_cost(width: float, dense: float, dense_head: float, is_whole: bool) -> float:
    """Estimate what one row, which stores `width` numbers, adds to the cost of a Gram matrix."""
    cost = 2 * width + _DENSE_PRODUCT * dense_head**2 + (width - dense) * dense_head
    return cost + (_SPARSE_PRODUCT * (width - dense) ** 2 if is_whole else 0)


def _factorising_cost(side: float) -> float:
    return _FACTORISING * side**3 + _COPYING * side**2


def _pairs(problem: Problem) -> int:
    return problem.classes * (problem.classes - 1) // 2


class Schedule:
    """Decides when a descent measures its Hessian, from the passes spent and the progress made."""

    def __init__(self, problem: Problem, seed: int, precise: bool) -> None:
        """A `precise` descent ends on a duality gap, which needs a Hessian from more rows."""
        self.problem, self._seed, self._precise = problem, seed, precise
        self._passes = 1
        self._measured_at = 0  # in passes
        self._is_exact = False  # the Hessian is of all rows
        self._effort = 1.0  # passes' worth of rows for the next Hessian
        self._steps: deque[tuple[float, float]] = deque(maxlen=_MOST_JUDGED)  # decrease, length

    @property
    def is_stale(self) -> bool:
        """Tell whether the coefficients have moved since the last measurement."""
        return self._measured_at != self._passes

    @property
    def is_at_best(self) -> bool:
        """Tell whether measuring again would give the same."""
        return self._is_exact and not self.is_stale

    def restart(self) -> None:
        """Forget the earlier steps, which say nothing of the pace under another penalty."""
        self._steps.clear()

    def stepped(self, decrease: float, length: float, passes: int) -> None:
        self._steps.append((decrease, length))
        self._passes += passes

    def measure(
        self, at: Iterate, known: Curvature | None, penalty: Penalty, plan: Plan | None = None
    ) -> Curvature:
        plan = plan or self._plan(known, penalty)
        self._measured_at, self._is_exact = self._passes, plan.rows == self.problem.rows
        self._effort *= 2 if plan.detail >= Detail.BY_CLASS else 1
        self._steps.clear()
        seed = self._seed + self._passes
        return measure_curvature(self.problem, at.coefficients, plan, known, penalty, seed)

    def rescue(
        self, at: Iterate, known: Curvature, penalty: Penalty, is_stuck: bool
    ) -> Curvature | None:
        """After a step without progress, measure afresh. If that can't help, measure in more detail
        at any cost. Return None if there is no more detail to be had."""
        plan = self._plan(known, penalty, math.inf if is_stuck else 0)
        if is_stuck and plan.detail <= known.detail:
            return None
        return self.measure(at, known, penalty, plan)

    def due(
        self, known: Curvature, penalty: Penalty, decrease: float, excess: float
    ) -> Plan | None:
        """Plan a measurement if one would pay. `decrease` is predicted for the next step, and
        `excess` is the gap over the one that is allowed."""
        if not self.is_stale:
            return None
        if known.detail is Detail.FULL:
            return self._due_afresh(self._plan(known, penalty), decrease, excess)
        if len(self._steps) == 1 and self._steps[0][1] < _SHORT_STEP:
            plan = self._plan(known, penalty, _CORRELATED_PATIENCE)
            return plan if plan.detail > known.detail else None
        if len(self._steps) < _FEWEST_JUDGED or not (first := self._steps[0][0]):
            return None
        left = _steps_left(excess, (decrease / first) ** (1 / len(self._steps)))
        plan = self._plan(known, penalty, min(left / _MARGIN, _MARGIN * self._passes))
        is_old = self._passes - self._measured_at >= max(_LEAST_AGE, self._passes / 2)
        pays = left > _FEW_STEPS + _MARGIN * plan.cost
        return plan if pays and (is_old or plan.detail > known.detail) else None

    def _plan(self, known: Curvature | None, penalty: Penalty, patience: float = 0) -> Plan:
        detail = known.detail if known else Detail.DIAGONAL
        return plan_estimate(self.problem, penalty, detail, self._effort, self._precise, patience)

    def _due_afresh(self, plan: Plan, decrease: float, excess: float) -> Plan | None:
        """Return the plan if measuring the whole Hessian again would save more than it costs."""
        if excess == math.inf:
            return plan  # this Hessian gives no duality gap
        if not self._steps:
            return None
        last, length = self._steps[-1]
        contraction = decrease / (last or math.inf) if length == 1 else 1.0
        left, age = _steps_left(excess, contraction), self._passes - self._measured_at
        if contraction <= _FAST and self._precise:
            # What is left to gain is the noise of the Hessian's sample, which more rows lower.
            problem = self.problem
            noise = problem.logits * problem.terms * (1 / plan.rows - 1 / problem.rows)
            return plan if left - _steps_left(excess, noise) > 1 + plan.cost else None
        # On heavy-tailed columns, waiting the whole age out can make a fit 1.8 times as slow.
        is_slow = age >= plan.cost / 3 and left > 1 + plan.cost
        return plan if age >= plan.cost or is_slow else None


def _steps_left(excess: float, contraction: float) -> float:
    rate = min(max(contraction, _BEST_CONTRACTION), _SLOWEST)
    return math.log(max(excess, 1)) / -math.log(rate)


def measure_curvature(
    problem: Problem,
    coefficients: Floats,
    plan: Plan,
    known: Curvature | None,
    penalty: Penalty,
    seed: int,
) -> Curvature:
    """An earlier curvature, if one is `known`, guides the sample and hands on what it learnt."""
    sample = problem
    if plan.rows < problem.rows:
        rates = by_leverage(plan.rows, problem, coefficients, known, penalty)
        rows = problem.blocks.derive(partial(thinned, rates, seed))
        is_small = plan.rows * problem.cells / problem.rows <= GATHERED_CELLS
        # The duality gap reads these rows again.
        sample = replace(problem, blocks=rows.kept() if is_small else rows)
    if plan.detail is Detail.FULL:
        hessian = exact_hessian(sample, coefficients)
        return FullCurvature(hessian, sample.blocks, plan.rows / problem.rows, coefficients)

    sums = sample.blocks.sum(partial(_block_sums, coefficients, plan.detail))
    if plan.detail is Detail.POOLED:
        heads = _unpooled(sums[: problem.logits], sums[problem.logits :])
        diagonal = np.einsum("kii->ki", heads)
    else:
        heads, diagonal = sums[:, :-1], sums[:, -1]
    runs, is_wide = indicator_runs(problem, heads, diagonal), 2 * problem.terms > problem.rows
    if is_wide and plan.detail is Detail.DIAGONAL and penalty.l1 is None and runs is None:
        diagonal = _along_rows(heads[:, 0], diagonal, penalty.l2, problem.rows)
    history = known.history if known and known.detail is plan.detail else History(diagonal.shape)
    return PartialCurvature(plan.detail, heads, diagonal, history, runs)


def _block_sums(coefficients: Floats, detail: Detail, block: Design) -> Floats:
    def sums(rows: Design) -> Floats:
        p = class_probabilities(rows.logits(coefficients))
        variances = rows.weighted(p[:1] * p[1:] if len(coefficients) == 1 else p - p**2)
        if detail is Detail.POOLED:
            pooled = rows.gram(variances.sum(axis=0), rows.terms)
            return np.concatenate([rows.project(variances), pooled])
        if (head := detail.head(rows.dense_terms, rows.terms)) == 1:
            heads = rows.project(variances)[:, None]
        else:
            heads = np.array([rows.gram(weights, head) for weights in variances])
        return np.concatenate([heads, rows.squared().project(variances)[:, None]], axis=1)

    with np.errstate(over="ignore", invalid="ignore"):  # Cholesky reports what is not finite
        return np.asarray(sum(map(sums, block.cache_blocks(len(coefficients)))))


def _unpooled(sums: Floats, pooled: Floats) -> Floats:
    """Estimate each class's block, as if the terms varied alike about each class's own means."""
    totals = np.maximum(sums[:, :1, None], 1e-100)
    between = sums[:, :, None] * sums[:, None] / totals
    within = pooled - between.sum(axis=0)
    within[0] = within[:, 0] = 0
    within += np.diag(_ROUNDING * pooled.diagonal())
    return between + totals / totals.sum() * within


def _along_rows(sums: Floats, squares: Floats, l2: Floats, rows: int) -> Floats:
    """Raise the diagonal for a ridge on a wide table. Its steps lie in the span of the rows, where
    the curvature is greater by what a row's own length adds."""
    stiffness = (squares - sums**2 / np.maximum(sums[:, :1], 1e-100))[:, 1:] / l2[1:]
    return squares + np.median(stiffness, axis=1, keepdims=True) * len(l2) / rows * l2
