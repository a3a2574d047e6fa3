"""The default solver: quasi-Newton steps from a measured Hessian, warm-started on samples.

It solves on samples that grow eightfold, so that all rows are read only a few times. It measures
the Hessian again whenever that is cheaper than the steps that it would save, and stops on the
Newton decrement of the full gradient, which estimates how far the objective is above its minimum.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.numerics.arrays import Floats
from logitlab.numerics.blocks import single_threaded_blas
from logitlab.numerics.centring import Centring
from logitlab.numerics.curvature import Curvature, FullCurvature
from logitlab.numerics.design import Problem, concatenate
from logitlab.numerics.measuring import Plan, measure, plan_measurement, stratified_sample
from logitlab.numerics.objective import Loss, Penalty, total_loss

DEFAULT_GAP = 1e-8

_GROWTH = 8
_SAMPLE_CELLS = 2**23  # a sample always fits in memory
_FAST = 0.05  # a step that leaves less of the gap than this shows that the curvature is right
_ROUNDING = 1e-14


@dataclass(frozen=True, slots=True)
class Solution:
    coefficients: Floats
    objectives: list[float]  # before each step over all rows
    converged: bool


def solve(
    problem: Problem,
    penalty: Penalty,
    *,
    start: Floats | None = None,
    gap: float = DEFAULT_GAP,
    max_iter: int = 10_000,
    seed: int = 0,
) -> Solution:
    with single_threaded_blas():
        return Solver(problem, start, seed).solve(penalty, gap, max_iter)


class Solver:
    """Keeps its point, gradient and curvature, so each penalty of a path starts from the last."""

    def __init__(self, problem: Problem, start: Floats | None = None, seed: int = 0) -> None:
        samples = _samples(problem, seed)
        problems = [*samples, problem]
        self._centring = Centring.of(problems[0])
        problems = [self._centring.problem(each) for each in problems]
        self._samples = problems[:-1] if start is None else []
        point = problem.zeros() if start is None else self._centring.apply(start)
        self._descent = _Descent(problems[-1], point, None, seed)

    def solve(self, penalty: Penalty, gap: float = DEFAULT_GAP, max_iter: int = 10_000) -> Solution:
        descent = self._descent
        while self._samples:
            sample = self._samples.pop(0)
            rough = _Descent(sample, descent.point, descent.curvature, descent.seed)
            # Solving a sample more closely than it resembles the table would be wasted.
            solution = rough.run(penalty, 0.2 * descent.point.size / sample.rows, 25)
            if solution.converged:
                descent.point = solution.coefficients
                descent.curvature = rough.curvature
                if not self._samples:
                    rough.point = descent.point
                    rough.measure(penalty, effort=descent.problem.rows / sample.rows)
                    descent.curvature = rough.curvature
        solution = descent.run(penalty, gap, max_iter)
        return replace(solution, coefficients=self._centring.undo(solution.coefficients))


class _Descent:
    def __init__(
        self, problem: Problem, point: Floats, curvature: Curvature | None, seed: int
    ) -> None:
        self.problem = problem
        self.point = point
        self.curvature = curvature
        self.seed = seed
        self._loss: Loss | None = None
        self._effort = 1.0
        self._passes = 0
        self._measured_at = -1  # in passes

    def plan(self, penalty: Penalty, effort: float) -> Plan:
        # Orthant steps from partial curvature are slow, so L1 is worth a dearer Hessian.
        patience = max(30, self._passes, 4 * effort) * (1 if penalty.l1 is None else 20)
        return plan_measurement(self.problem, effort, patience)

    def measure(self, penalty: Penalty, effort: float) -> Curvature:
        known = None if self.curvature is None else self.curvature.diagonal + penalty.l2
        plan = self.plan(penalty, effort)
        self.curvature = measure(self.problem, self.point, plan, known, self.seed + self._passes)
        self._measured_at = self._passes
        return self.curvature

    def run(self, penalty: Penalty, gap: float, max_iter: int) -> Solution:
        if self._loss is None:
            if len(self.point) > 1 and penalty.l1 is None:
                self.point = self.point - self.point.mean(axis=0)
            self._loss = self._evaluate(self.point)
            if not np.isfinite(self._loss.gradient).all():
                raise LogitlabError("the input holds NaN or infinity, or numbers too large to add.")
        loss, curvature = self._loss, self.curvature or self.measure(penalty, self._effort)
        objectives: list[float] = []
        last_gain, steady = 0.0, True

        for _ in progress(range(max_iter), "fitting", total=0):
            objective = loss.value + penalty(self.point)
            objectives.append(objective)
            if penalty.is_zero and objective <= 1e-10 * objectives[0]:
                break  # the classes are separated, and there is no minimum to approach
            enough = max(gap, _ROUNDING) * objective
            step, gain = self._propose(curvature, loss, penalty)
            contraction = gain / last_gain if last_gain else 0.0
            steady = steady and contraction <= _FAST
            trusted = steady and last_gain > 0 and isinstance(curvature, FullCurvature)

            if not self._is_fresh and self._should_measure(
                penalty, gain / enough, contraction, trusted
            ):
                self._effort *= 2
                curvature, steady = self.measure(penalty, self._effort), True
                step, gain = self._propose(curvature, loss, penalty)
            if isinstance(curvature, FullCurvature):
                if gain <= enough and (trusted or (self._is_fresh and gain <= enough / 10)):
                    # The step is known already, and it takes most of the gap that is left.
                    return Solution(self.point + step, objectives, True)
            elif gain <= _ROUNDING * objective or _has_dried_up(objectives, gain, enough):
                return Solution(self.point, objectives, True)

            if (reached := self._search(curvature, loss, penalty, step, gain)) is not None:
                loss, last_gain = reached, gain
            elif self._is_fresh:
                return Solution(self.point, objectives, gain <= enough)
            else:
                self._effort *= 8
                curvature, last_gain, steady = self.measure(penalty, self._effort), 0.0, True
        return Solution(self.point, objectives, False)

    @property
    def _is_fresh(self) -> bool:
        return self._measured_at == self._passes

    def _should_measure(
        self, penalty: Penalty, excess: float, contraction: float, trusted: bool
    ) -> bool:
        is_full = isinstance(self.curvature, FullCurvature)
        if excess <= 1:
            return is_full and not trusted  # stale curvature could be hiding part of the gap
        if contraction <= _FAST / 5:
            return False
        steps_left = math.log(excess) / -math.log(min(contraction, 0.95))
        plan = self.plan(penalty, 2 * self._effort)
        age = self._passes - self._measured_at
        if not is_full:
            # Measuring forgets what L-BFGS has learned, so it waits longer each time.
            if plan.full and steps_left > 10:
                return True
            age = age if age >= self._passes / 2 else 0
        return age >= plan.cost or (age >= plan.cost / 3 and steps_left > 1 + plan.cost)

    def _propose(self, curvature: Curvature, loss: Loss, penalty: Penalty) -> tuple[Floats, float]:
        """A step, and the fall in the objective that it promises."""
        gradient = loss.gradient + penalty.l2 * self.point
        step = curvature.step(self.point, gradient, penalty)
        slope = np.vdot(gradient, step)
        if penalty.l1 is not None:
            if isinstance(curvature, FullCurvature):
                growth = np.abs(self.point + step) - np.abs(self.point)
            else:
                growth = np.where(self.point != 0, np.sign(self.point) * step, 0)
                growth -= (self.point == 0) * np.sign(gradient) * step
            slope += (growth @ penalty.l1).sum()
        return step, max(-float(slope) / 2, 0.0)

    def _search(
        self, curvature: Curvature, loss: Loss, penalty: Penalty, step: Floats, gain: float
    ) -> Loss | None:
        """Move along the step as far as the objective really falls; None if it never does."""
        objective, length = loss.value + penalty(self.point), 1.0
        while length * gain > _ROUNDING * objective / 10:
            trial = curvature.advance(self.point, length * step, penalty)
            reached = self._evaluate(trial)
            fall = objective - reached.value - penalty(trial)
            if fall > 2e-4 * length * gain:
                curvature.learn(trial - self.point, reached.gradient - loss.gradient)
                self.point, self._loss = trial, reached
                return reached
            vertex = length * gain / (2 * length * gain - fall)  # of the parabola through both ends
            length *= min(vertex, 0.5) if vertex > 0.05 else 0.05
        return None

    def _evaluate(self, point: Floats) -> Loss:
        self._passes += 1
        return total_loss(self.problem, point)


def _has_dried_up(objectives: list[float], gain: float, enough: float) -> bool:
    """Partial curvature understates the gap, the more so the longer a fit takes, so the last third
    of the steps must have gained next to nothing either."""
    steps = len(objectives)
    recent = objectives[-max(3, steps // 3) :]
    return steps > 2 and gain <= enough / steps**2 and recent[0] - recent[-1] <= enough


def _samples(problem: Problem, seed: int) -> list[Problem]:
    """Ever smaller samples of the rows, the smallest first."""
    share = min(1 / _GROWTH, _SAMPLE_CELLS / problem.cells)
    if share * problem.rows < max(1500, 15 * problem.terms, 5 * problem.logits * problem.terms):
        return []
    pieces = list(problem.blocks.map(partial(stratified_sample, share, problem.classes, seed)))
    # Tiny blocks cost more to hand to a thread than to compute.
    wanted = max(1, sum(piece.cells for piece in pieces) * problem.logits // 2**18)
    size = -(-len(pieces) // wanted)
    merged = [concatenate(pieces[at : at + size]) for at in range(0, len(pieces), size)]
    sample = Problem.of(merged, problem.classes)
    return [*_samples(sample, seed + 1), sample]
