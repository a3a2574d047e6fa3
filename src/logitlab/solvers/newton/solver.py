"""The default solver: quasi-Newton descent, warm-started on samples that grow eightfold, so that
all rows are read only a few times."""

from dataclasses import replace

from logitlab.base.arrays import Floats
from logitlab.logistic.centring import Centring
from logitlab.logistic.design import Problem
from logitlab.logistic.loss import Penalty
from logitlab.parallel.resources import single_threaded_blas
from logitlab.solvers.newton.descent import Descent
from logitlab.solvers.newton.subsampling import by_leverage, draw, growing_samples
from logitlab.solvers.solution import Solution

DEFAULT_GAP = 1e-8

_EASY_PASSES = 6
_TINY_CELLS = 2500  # a last Newton step then takes microseconds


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
        solver = Solver(problem, start, seed)
        solution = solver.solve(penalty, gap, max_iter)
        if solution.converged and problem.cells < _TINY_CELLS:
            solution = replace(solution, coefficients=solver.polished(penalty, solution))
        return solution


class Solver:
    """Keeps its state, so that each penalty of a path starts from the last."""

    def __init__(self, problem: Problem, start: Floats | None = None, seed: int = 0) -> None:
        samples = growing_samples(problem, seed)
        self._centring = Centring.of(samples[-1] if samples else problem)
        self._samples = [self._centring.problem(each) for each in samples if start is None]
        coefficients = problem.zeros() if start is None else self._centring.apply(start)
        self._descent = Descent(self._centring.problem(problem), coefficients, None, seed)

    def solve(self, penalty: Penalty, gap: float = DEFAULT_GAP, max_iter: int = 10_000) -> Solution:
        self._start_on_samples(penalty)
        solution = self._descent.run(penalty, gap, max_iter)
        return replace(solution, coefficients=self._centring.undo(solution.coefficients))

    def polished(self, penalty: Penalty, solution: Solution) -> Floats:
        """After one step from a fresh Hessian, which doubles the correct digits."""
        start = self._centring.apply(solution.coefficients)
        last = Descent(self._descent.problem, start, None, self._descent.seed)
        return self._centring.undo(last.run(penalty, 0, 1).coefficients)

    def _start_on_samples(self, penalty: Penalty) -> None:
        descent, redrawn = self._descent, False
        while self._samples:
            rows, sample = self._samples[-1].rows, self._samples.pop(0)
            rough = Descent(
                sample, descent.coefficients, descent.curvature, descent.seed, rough=True
            )
            rough.expected = descent.expected
            # Solving a sample more closely than it resembles the table would be wasted.
            solution = rough.run(penalty, 0.2 * descent.coefficients.size / sample.rows, 25)
            if not (solution.converged and rough.curvature):
                continue
            descent.coefficients, descent.curvature = solution.coefficients, rough.curvature
            descent.expected = solution.objectives[-1]
            if rough.passes > _EASY_PASSES and not redrawn:
                # A few rows decide this fit, and finding them costs less than missing them.
                chances = by_leverage(
                    rows, descent.problem, descent.coefficients, rough.curvature, penalty
                )
                del rough, sample, self._samples[:]  # to make room
                self._samples, redrawn = [draw(descent.problem, chances, descent.seed + 1)], True
            elif not self._samples:
                close = Descent(sample, descent.coefficients, rough.curvature, descent.seed)
                descent.curvature = close.measure(penalty, descent.problem.rows / sample.rows / 2)
