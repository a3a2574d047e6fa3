"""The one descent, by which every default fit reaches its optimum.

Each iteration asks a model of the curvature for a step, tests for convergence, and searches along
the step (Nocedal and Wright, Numerical Optimization, chapters 3 and 6). Tall tables, wide tables
and additive models differ only in the `Curvature` that they bring.

Stopping rule: the duality gap, which bounds the objective's distance from its minimum, is at most
`tolerance` times the objective. The predicted decrease only says when that is worth computing.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.resources import progress
from logitlab.solvers.design import Problem
from logitlab.solvers.line_search import CURVATURE_CONDITION, Trial, line_search
from logitlab.solvers.newton.curvature import Curvature
from logitlab.solvers.newton.duality_gap import duality_gap
from logitlab.solvers.newton.lasso import least_penalised
from logitlab.solvers.newton.schedule import Schedule
from logitlab.solvers.objective import Iterate, Penalty, Solution

_LEAST_TOLERANCE = 1e-14  # the objective itself has few more digits
_SEPARATED = 1e-10  # share of the first objective that only separated classes can get below
# A predicted decrease is not believed below this share of the gap: it may miss a flat direction.
_LEAST_BELIEVED = 1e-6
# On rows that are all but certain the loss falls like e⁻ˣ: Newton's step leaves 1/e of the slope.
_EXPONENTIAL_SLOPE = 1 / 3
_LEAST_PATIENCE = 10  # iterations without progress, beyond as many as led to the last progress
_REAL_FALL = 1e-6  # share of the objective


class Stop(Enum):
    """What must fall below the tolerance. The last two are for fits that prepare another."""

    DUALITY_GAP = auto()
    LIKELY_GAP = auto()  # an estimate of it, which takes no pass over the rows
    DECREASE = auto()  # that the next step predicts


@dataclass
class Descent:
    """A fit in progress. It keeps its state between runs, so it can go on under another penalty."""

    problem: Problem
    iterate: Iterate
    curvature: Curvature
    schedule: Schedule | None = None  # without one, the Hessian is never measured again

    @classmethod
    def scheduled(
        cls, schedule: Schedule, start: Floats, known: Curvature | None, penalty: Penalty
    ) -> "Descent":
        """Begin on the schedule's problem, and measure the curvature unless one is known."""
        at = Iterate.starting(schedule.problem, start)
        return cls(schedule.problem, at, known or schedule.measure(at, None, penalty), schedule)

    def run(
        self, penalty: Penalty, tolerance: float, max_iter: int, stop: Stop = Stop.DUALITY_GAP
    ) -> Solution:
        tolerance, objectives = max(tolerance, _LEAST_TOLERANCE), []
        schedule, watch, length = self.schedule, _StagnationWatch(), 1.0
        if schedule:
            schedule.restart()
        for _ in progress(range(max_iter), "fitting", total=0):
            at = self.iterate
            objectives.append(objective := at.objective(penalty))
            if penalty.is_zero and objective <= _SEPARATED * objectives[0]:
                return Solution(at.coefficients, objectives, converged=False)

            proposal = _Proposal(self.curvature, penalty, at)
            decrease = self.curvature.known_decrease or proposal.decrease
            allowed = tolerance * objective
            gap = self._estimate_gap(penalty, decrease, allowed, stop)
            is_stuck = watch.has_stagnated(objective, gap)
            if stop is Stop.DUALITY_GAP and gap <= allowed:
                gap = self.gap(penalty, thorough=False)
            # After a step that was cut short or lengthened, the model's predictions are suspect.
            if gap <= allowed and (stop is not Stop.DECREASE or length == 1):
                return Solution(at.coefficients, objectives, converged=True)

            if not is_stuck:
                plan = schedule and schedule.due(self.curvature, penalty, decrease, gap / allowed)
                if schedule and plan:
                    self.curvature = schedule.measure(at, self.curvature, penalty, plan)
                    proposal = _Proposal(self.curvature, penalty, at)
                is_stuck = schedule is None or schedule.is_at_best  # should the search fail
                if length := self._search(proposal, objective):
                    continue
            # There was no progress, so only a better curvature can help.
            if not (better := schedule and schedule.rescue(at, self.curvature, penalty, is_stuck)):
                break
            self.curvature = better
            if is_stuck:
                watch = _StagnationWatch()
        allowed = tolerance * self.iterate.objective(penalty)
        is_close = stop is Stop.DUALITY_GAP and self.gap(penalty, thorough=True) <= allowed
        return Solution(self.iterate.coefficients, objectives, is_close)

    def gap(self, penalty: Penalty, thorough: bool) -> float:
        """Compute the duality gap. A thorough one is tighter, and may cost a Hessian."""
        dual = self.curvature.dual_point(self.problem, self.iterate, penalty, thorough)
        return math.inf if dual is None else duality_gap(self.iterate, penalty, dual)

    def polish(self, penalty: Penalty, afresh: bool) -> Floats:
        """Return the coefficients one step on. With a fresh Hessian, twice the digits are right."""
        curvature, start = self.curvature, self.iterate
        if afresh and self.schedule:
            curvature = self.schedule.measure(start, curvature, penalty)
        step = curvature.step(start, penalty)
        reached = Iterate.at(self.problem, curvature.advance(start.coefficients, step))
        is_sound = reached.objective(penalty) <= start.objective(penalty) * (1 + _LEAST_TOLERANCE)
        return (reached if is_sound else start).coefficients

    def _estimate_gap(self, penalty: Penalty, decrease: float, allowed: float, stop: Stop) -> float:
        """Estimate how far the objective is above its minimum, without a pass over the rows."""
        if stop is Stop.LIKELY_GAP and decrease > allowed:
            return decrease  # the likely gap is larger still, so the fit goes on either way
        gap = self.curvature.likely_gap(self.iterate, penalty, decrease)
        return max(decrease, _LEAST_BELIEVED * gap) if stop is Stop.DECREASE else gap

    def _search(self, proposal: "_Proposal", objective: float) -> float:
        """Move along the step, and let the curvature learn from it. Return the step's length."""
        start, penalty, schedule, passes = self.iterate, proposal.penalty, self.schedule, 0

        def evaluate(length: float) -> Trial[Iterate]:
            nonlocal passes
            passes += 1
            reached = self.curvature.advance(start.coefficients, length * proposal.step)
            at = Iterate.at(self.problem, reached)
            slope = proposal.slope(at, reached - start.coefficients)
            return Trial(length, at.objective(penalty), slope / length, at)

        steep = _EXPONENTIAL_SLOPE if schedule and not schedule.is_stale else CURVATURE_CONDITION
        steep = steep if self.curvature.may_lengthen else math.inf
        first = Trial(0.0, objective, -2 * proposal.decrease, start)
        with np.errstate(all="ignore"):  # a wild trial overflows, and is refused
            found = line_search(evaluate, first, steep) or first
        if schedule:
            schedule.stepped(proposal.decrease, found.length, passes)
        if found.length:
            self.iterate = end = found.state
            change = end.loss.gradient - start.loss.gradient
            self.curvature.learn(end.coefficients - start.coefficients, change)
            if penalty.l1 is not None and self.problem.logits > 1:
                shifted = least_penalised(end.coefficients, penalty.l2, penalty.l1)
                self.iterate = Iterate(shifted, end.loss)
        return found.length


@dataclass(frozen=True)
class _Proposal:
    """The next step, which is worked out only if it is needed."""

    curvature: Curvature
    penalty: Penalty
    start: Iterate

    @cached_property
    def step(self) -> Floats:
        return self.curvature.step(self.start, self.penalty)

    @cached_property
    def decrease(self) -> float:
        """Predict how far the objective falls, if it is a parabola along the step."""
        return max(-self.slope(self.start, self.step) / 2, 0.0)

    def slope(self, at: Iterate, move: Floats) -> float:
        """Return the objective's slope at this iterate, along a move from the start."""
        slope = float(np.vdot(at.smooth_gradient(self.penalty), move))
        if self.penalty.l1 is not None:
            slope += self.curvature.l1_slope(self.start.coefficients, move, self.penalty.l1)
        return slope


class _StagnationWatch:
    """Tells when the objective has long stopped falling, and the likely gap stopped halving."""

    def __init__(self) -> None:
        self._objective = self._gap = math.inf
        self._iterations = self._last_progress = 0

    def has_stagnated(self, objective: float, gap: float) -> bool:
        self._iterations += 1
        if objective < self._objective * (1 - _REAL_FALL):
            self._objective, self._gap, self._last_progress = objective, gap, self._iterations
        elif gap < self._gap / 2:
            self._gap, self._last_progress = gap, self._iterations
        return self._iterations > _LEAST_PATIENCE + 2 * self._last_progress
