"""Quasi-Newton steps over one set of rows, from a measured Hessian.

The Hessian is measured again whenever that is cheaper than the steps that it would save. The
descent stops on the Newton decrement, which estimates how far the objective is above its minimum.
"""

import math

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.logistic.design import Problem
from logitlab.logistic.loss import Loss, Penalty, total_loss
from logitlab.solvers.line_search import step_length
from logitlab.solvers.newton.curvature import Curvature, FullCurvature
from logitlab.solvers.newton.hessian_estimation import Plan, measure, plan_measurement
from logitlab.solvers.solution import Solution

_FAST = 0.15  # a step that leaves less of the gap than this shows that the curvature is right
_ROWS_PER_TERM, _ROUGH_ROWS_PER_TERM = 20, 5  # the least from which a Hessian is measured
_ROUNDING = 1e-14


class Descent:
    """A rough descent only finds a start, and proves nothing."""

    def __init__(
        self,
        problem: Problem,
        coefficients: Floats,
        curvature: Curvature | None,
        seed: int,
        rough: bool = False,
    ) -> None:
        self.problem = problem
        self.coefficients = coefficients
        self.curvature = curvature
        self.seed = seed
        self.expected = math.inf  # the objective that a sample reached at the starting coefficients
        self._rough = rough
        self._loss: Loss | None = None
        self._effort = 1.0
        self.passes = 0
        self._measured_at = -1  # in passes
        self._record: list[float] = []  # the share of the gap left by each step since then

    def plan(self, penalty: Penalty, effort: float) -> Plan:
        # Orthant steps from partial curvature are slow, so L1 is worth a dearer Hessian.
        patience = max(30, self.passes, 4 * effort) * (1 if penalty.l1 is None else 20)
        rows_per_term = _ROUGH_ROWS_PER_TERM if self._rough else _ROWS_PER_TERM
        return plan_measurement(self.problem, effort, patience, rows_per_term)

    def measure(self, penalty: Penalty, effort: float) -> Curvature:
        plan, seed = self.plan(penalty, effort), self.seed + self.passes
        self.curvature = measure(
            self.problem, self.coefficients, plan, self.curvature, penalty, seed
        )
        self._measured_at, self._record = self.passes, []
        return self.curvature

    def run(self, penalty: Penalty, gap: float, max_iter: int) -> Solution:
        loss = self._loss or self._begin(penalty)
        curvature = self.curvature or self.measure(penalty, self._effort)
        objectives: list[float] = []
        last_gain, length = 0.0, 1.0

        for _ in progress(range(max_iter), "fitting", total=0):
            objective = loss.value + penalty(self.coefficients)
            objectives.append(objective)
            if penalty.is_zero and objective <= 1e-10 * objectives[0]:
                break  # the classes are separated, and there is no minimum to approach
            enough = max(gap, _ROUNDING) * objective
            step, gain = self._propose(curvature, loss, penalty)
            contraction = gain / last_gain if last_gain else 0.0
            surprise = abs((objectives[-2] - objective) / last_gain - 1) if last_gain else 0.0
            surprise = surprise if length == 1 else 1.0
            if last_gain:
                self._record.append(contraction if surprise <= 2 * _FAST else 1.0)

            if not self._is_fresh and self._should_measure(penalty, gain / enough, contraction):
                self._effort *= 2
                curvature = self.measure(penalty, self._effort)
                step, gain = self._propose(curvature, loss, penalty)
            if isinstance(curvature, FullCurvature):
                if gain <= enough * self._margin(surprise):
                    # This step takes most of the gap that is left. It needs no pass to test it
                    # once the curvature has proved right.
                    if self._record and self._record[-1] <= _FAST:
                        return Solution(self.coefficients + step, objectives, True)
                    self._search(curvature, loss, penalty, step, gain, tries=1)
                    return Solution(self.coefficients, objectives, True)
            elif _has_dried_up(objectives, gain, enough):
                return Solution(self.coefficients, objectives, True)

            if length := self._search(curvature, loss, penalty, step, gain, tries=60):
                loss, last_gain = self._loss or loss, gain
            elif self._is_fresh:
                return Solution(self.coefficients, objectives, gain <= enough)
            else:
                self._effort *= 8
                curvature, last_gain = self.measure(penalty, self._effort), 0.0
        return Solution(self.coefficients, objectives, False)

    def _begin(self, penalty: Penalty) -> Loss:
        if len(self.coefficients) > 1 and penalty.l1 is None:
            self.coefficients = self.coefficients - self.coefficients.mean(axis=0)
        loss = self._evaluate(self.coefficients)
        if not np.isfinite(loss.gradient).all():
            raise LogitlabError("the input holds NaN or infinity, or numbers too large to add.")
        # A sample's solution can be wildly wrong on outliers that it missed, and there Newton's
        # steps are poor. A more timid start is then better.
        while loss.value > 1.5 * self.expected:
            if not (halved := self._evaluate(self.coefficients / 2)).value < 0.97 * loss.value:
                break
            self.coefficients, loss = self.coefficients / 2, halved
        self._loss = loss
        return loss

    @property
    def _is_fresh(self) -> bool:
        return self._measured_at == self.passes

    @property
    def _is_trusted(self) -> bool:
        return self._rough or max(self._record, default=1) <= _FAST

    def _margin(self, surprise: float) -> float:
        """The share of the true gap that a step's promised gain is safely taken to show."""
        if self._rough:
            return 1.0
        if self._is_trusted:
            # Slowing progress points to a direction whose curvature is overstated.
            return 1.0 if len(self._record) > 1 and self._record[-1] < 2 * self._record[-2] else 0.1
        # Where the objective is far from quadratic, even fresh curvature hides some gap.
        return self._is_fresh * (0.1 if surprise < 0.5 else 0.001)

    def _should_measure(self, penalty: Penalty, excess: float, contraction: float) -> bool:
        is_full = isinstance(self.curvature, FullCurvature)
        if excess <= 1:
            return is_full and not self._is_trusted  # stale curvature could hide part of the gap
        if contraction <= 0.01:
            return False
        steps_left = math.log(excess) / -math.log(min(contraction, 0.95))
        plan = self.plan(penalty, 2 * self._effort)
        age = self.passes - self._measured_at
        if not is_full:
            # Measuring forgets what L-BFGS has learned, so it waits longer each time.
            if plan.full and steps_left > 10:
                return True
            age = age if age >= self.passes / 2 else 0
        elif self._is_trusted and not self._rough:
            noise = max(
                self.coefficients.size / plan.rows - self.coefficients.size / self.problem.rows,
                0.003,
            )
            return steps_left - math.log(excess) / -math.log(min(noise, 0.95)) > 1 + plan.cost
        return age >= plan.cost or (age >= plan.cost / 3 and steps_left > 1 + plan.cost)

    def _propose(self, curvature: Curvature, loss: Loss, penalty: Penalty) -> tuple[Floats, float]:
        """A step, and the fall in the objective that it promises."""
        gradient = loss.gradient + penalty.l2 * self.coefficients
        step = curvature.step(self.coefficients, gradient, penalty)
        slope = np.vdot(gradient, step)
        if penalty.l1 is not None:
            slope += (curvature.growth(self.coefficients, step) @ penalty.l1).sum()
        return step, max(-float(slope) / 2, 0.0)

    def _search(
        self,
        curvature: Curvature,
        loss: Loss,
        penalty: Penalty,
        step: Floats,
        gain: float,
        tries: int,
    ) -> float:
        """Move along the step as far as the objective really falls. Returns the share moved."""
        objective = loss.value + penalty(self.coefficients)
        tried: dict[float, tuple[Floats, Loss]] = {}

        def fall(length: float) -> float:
            trial = curvature.advance(self.coefficients, length * step, penalty)
            tried[length] = trial, self._evaluate(trial)
            return objective - tried[length][1].value - penalty(trial)

        if length := step_length(fall, gain, _ROUNDING * objective / 10, tries):
            trial, self._loss = tried[length]
            curvature.learn(trial - self.coefficients, self._loss.gradient - loss.gradient)
            self.coefficients = trial
        return length

    def _evaluate(self, coefficients: Floats) -> Loss:
        self.passes += 1
        return total_loss(self.problem, coefficients)


def _has_dried_up(objectives: list[float], gain: float, enough: float) -> bool:
    """Partial curvature understates the gap, the more so the longer a fit takes, so the last third
    of the steps must have gained next to nothing either."""
    steps = len(objectives)
    recent = objectives[-max(3, steps // 3) :]
    little = max(enough / steps**2, 10 * _ROUNDING * objectives[-1])
    return steps > 2 and gain <= little and recent[0] - recent[-1] <= enough
