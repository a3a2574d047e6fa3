"""Quasi-Newton descent over one set of rows.

Each iteration proposes a step from a model of the curvature, tests for convergence, and searches
along the step. The Hessian is measured afresh whenever that costs less than it would save.

Stopping rule: the duality gap, which bounds the objective's distance from its minimum, is at most
`tolerance` times the objective. The predicted decrease only says when that is worth computing.
"""

import math
from dataclasses import dataclass

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.logistic.design import Problem
from logitlab.logistic.loss import Loss, Penalty, total_loss
from logitlab.solvers.line_search import Trial, line_search
from logitlab.solvers.newton.curvature import Curvature, FullCurvature
from logitlab.solvers.newton.duality_gap import duality_gap
from logitlab.solvers.newton.hessian_estimation import Plan, estimate_curvature, plan_estimate
from logitlab.solvers.solution import Solution

_LEAST_TOLERANCE = 1e-14  # the objective itself has few more digits
_SEPARATED = 1e-10  # share of the first objective that only separated classes can get below
# A step's contraction is the share of the predicted decrease that the next step still predicts.
_PERFECT, _FAST, _SLOWEST = 0.01, 0.15, 0.95
_BEST_CONTRACTION = 0.003  # of an exact Hessian, which ages as the coefficients move
# On rows that are all but certain the loss falls like e⁻ˣ: Newton's step leaves 1/e of the slope.
_EXPONENTIAL_SLOPE = 1 / 3
_LEAST_PATIENCE = 10  # iterations without progress, beyond as many as led to the last progress
_REAL_FALL = 1e-6  # share of the objective
_FEW_STEPS = 10  # fewer than this are not worth a change from partial to full curvature


@dataclass(frozen=True, slots=True)
class Iterate:
    coefficients: Floats
    loss: Loss

    @classmethod
    def at(cls, problem: Problem, coefficients: Floats) -> "Iterate":
        return cls(coefficients, total_loss(problem, coefficients))

    def objective(self, penalty: Penalty) -> float:
        return self.loss.value + penalty(self.coefficients)

    def smooth_gradient(self, penalty: Penalty) -> Floats:
        return self.loss.gradient + penalty.l2 * self.coefficients


class Descent:
    """Keeps its iterate and its curvature, so that it can go on under another penalty."""

    def __init__(
        self, problem: Problem, start: Iterate, curvature: Curvature | None, seed: int
    ) -> None:
        if not np.isfinite(start.loss.gradient).all():
            raise LogitlabError("the input holds NaN or infinity, or numbers too large to add.")
        self.problem, self.iterate, self.curvature = problem, start, curvature
        self.passes = 1
        self._seed = seed
        self._effort = 1.0  # passes' worth of rows for the next Hessian
        self._measured_at = 0  # in passes
        self._is_exact = False  # the Hessian is of all rows

    def run(self, penalty: Penalty, tolerance: float, max_iter: int, prove: bool) -> Solution:
        """Without `prove`, it stops on the predicted decrease, which is enough for a start."""
        tolerance, objectives = max(tolerance, _LEAST_TOLERANCE), []
        curvature = self.curvature or self._measure(penalty, prove)
        watch, last_decrease, misjudged = _StagnationWatch(), math.inf, False

        for _ in progress(range(max_iter), "fitting", total=0):
            objectives.append(objective := self.iterate.objective(penalty))
            if penalty.is_zero and objective <= _SEPARATED * objectives[0]:
                return Solution(self.iterate.coefficients, objectives, False)

            step, decrease = self._propose(curvature, penalty)
            likely_gap = self._likely_gap(curvature, penalty, decrease) if prove else decrease
            excess = likely_gap / (tolerance * objective)
            if excess <= 1 and (
                self._gap(curvature, penalty) <= tolerance if prove else not misjudged
            ):
                return Solution(self.iterate.coefficients, objectives, True)
            if watch.has_stagnated(objective, likely_gap):
                break

            contraction = 1.0 if misjudged else decrease / last_decrease
            if self._is_stale and self._should_measure(penalty, prove, excess, contraction):
                curvature = self._measure(penalty, prove)
                step, decrease = self._propose(curvature, penalty)

            has_best_curvature = self._is_exact and not self._is_stale
            if not (length := self._search(curvature, penalty, step, decrease)):
                if has_best_curvature:
                    break
                curvature = self._measure(penalty, prove)
            last_decrease, misjudged = decrease or math.inf, length != 1

        is_close = prove and self._gap(curvature, penalty, thorough=True) <= tolerance
        return Solution(self.iterate.coefficients, objectives, is_close)

    def polish(self, penalty: Penalty, afresh: bool) -> Floats:
        """The coefficients after one more step. From a fresh Hessian it doubles their digits."""
        curvature = self._measure(penalty, True) if afresh or not self.curvature else self.curvature
        step, start = self._propose(curvature, penalty)[0], self.iterate
        reached = Iterate.at(self.problem, curvature.advance(start.coefficients, step, penalty))
        is_sound = reached.objective(penalty) <= start.objective(penalty) * (1 + _LEAST_TOLERANCE)
        return (reached if is_sound else start).coefficients

    def _propose(self, curvature: Curvature, penalty: Penalty) -> tuple[Floats, float]:
        """A step, and the decrease of the objective that the curvature predicts for it."""
        coefficients, gradient = self.iterate.coefficients, self.iterate.smooth_gradient(penalty)
        step = curvature.step(coefficients, gradient, penalty)
        slope = float(np.vdot(gradient, step))
        if penalty.l1 is not None:
            slope += curvature.l1_slope(coefficients, step, penalty.l1)
        return step, max(-slope / 2, 0.0)

    def _likely_gap(self, curvature: Curvature, penalty: Penalty, decrease: float) -> float:
        at = self.iterate
        return curvature.likely_gap(self.problem, at.coefficients, at.loss, penalty, decrease)

    def _gap(self, curvature: Curvature, penalty: Penalty, thorough: bool = False) -> float:
        """The duality gap, as a share of the objective."""
        at = self.iterate
        dual = curvature.dual_point(self.problem, at.coefficients, at.loss, penalty, thorough)
        if dual is None:
            return math.inf
        return duality_gap(at.coefficients, at.loss, penalty, dual) / at.objective(penalty)

    def _search(
        self, curvature: Curvature, penalty: Penalty, step: Floats, decrease: float
    ) -> float:
        """Move along the step, and let the curvature learn from it. Returns the step length."""
        start = self.iterate

        def evaluate(length: float) -> Trial[Iterate]:
            self.passes += 1
            at = Iterate.at(
                self.problem, curvature.advance(start.coefficients, length * step, penalty)
            )
            move = at.coefficients - start.coefficients
            slope = float(np.vdot(at.smooth_gradient(penalty), move))
            if penalty.l1 is not None:
                slope += curvature.l1_slope(start.coefficients, move, penalty.l1)
            return Trial(length, at.objective(penalty), slope / length, at)

        first = Trial(0.0, start.objective(penalty), -2 * decrease, start)
        with np.errstate(all="ignore"):  # a wild trial overflows, and is refused
            if self._is_stale:
                found = line_search(evaluate, first)
            else:
                found = line_search(evaluate, first, _EXPONENTIAL_SLOPE)
        if found is None:
            return 0.0
        self.iterate = reached = found.state
        curvature.learn(
            reached.coefficients - start.coefficients, reached.loss.gradient - start.loss.gradient
        )
        return found.length

    @property
    def _is_stale(self) -> bool:
        return self._measured_at != self.passes

    def _plan(self, penalty: Penalty, precise: bool) -> Plan:
        return plan_estimate(self.problem, penalty, self._effort, self.passes, precise)

    def _measure(self, penalty: Penalty, precise: bool) -> Curvature:
        plan, seed = self._plan(penalty, precise), self._seed + self.passes
        self.curvature = estimate_curvature(
            self.problem, self.iterate.coefficients, plan, self.curvature, penalty, seed
        )
        self._measured_at, self._is_exact = self.passes, plan.rows == self.problem.rows
        self._effort *= 2
        return self.curvature

    def _should_measure(
        self, penalty: Penalty, precise: bool, excess: float, contraction: float
    ) -> bool:
        """Whether a fresh Hessian pays. `excess` is the gap as a multiple of the one allowed."""
        is_full = isinstance(self.curvature, FullCurvature)
        if excess <= 1 and is_full:
            return True  # the proof has failed, though this Hessian predicted that it would hold
        if contraction <= _PERFECT:
            return False

        def steps_left(rate: float) -> float:
            return math.log(max(excess, 1)) / -math.log(min(rate, _SLOWEST))

        plan, age = self._plan(penalty, precise), self.passes - self._measured_at
        if not is_full:
            if plan.full and steps_left(contraction) > _FEW_STEPS:
                return True
            if age < self.passes / 2:
                return False  # measuring forgets what L-BFGS has learned, so it waits ever longer
        elif contraction <= _FAST and precise:
            noise = self.iterate.coefficients.size * (1 / plan.rows - 1 / self.problem.rows)
            saved = steps_left(contraction) - steps_left(max(noise, _BEST_CONTRACTION))
            return saved > 1 + plan.cost
        return age >= plan.cost or (
            age >= plan.cost / 3 and steps_left(contraction) > 1 + plan.cost
        )


class _StagnationWatch:
    """Progress is a real fall of the objective, or a halving of the likely gap."""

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
