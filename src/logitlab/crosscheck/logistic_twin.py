"""One logistic objective minimised by scikit-learn, and how close to the minimum it came."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import waiting
from logitlab.crosscheck.effort import Shape
from logitlab.logistic.centring import Centring
from logitlab.logistic.dependence import KeptTerms
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty, total_loss
from logitlab.solvers.newton.solver import DEFAULT_GAP, solve
from logitlab.training.cut_short import CUT_SHORT, CUT_SHORT_AHEAD
from logitlab.training.logistic_fit import LOOSE_GAP, describe_excess, excess

_FINISHED_GAP = 1e-7  # from further off, a wide table's new rows can still look like a fault
_LARGEST_STD = 1e4  # of a column whose Hessian scikit-learn still factorises
_NEARLY_ACTIVE = 0.9  # of the L1 penalty: the gradient from which a term might leave zero


@dataclass(frozen=True)
class Outcome:
    coefficients: Floats
    solver: str
    iterations: int = 1
    termination_reason: str | None = None
    squares: Floats | None = None


@dataclass(frozen=True)
class LogisticTwin:
    design: Design
    classes: int
    penalty: Penalty
    solver: str  # one of scikit-learn's, or auto
    work: float  # that auto may spend

    def first_attempt(self) -> Outcome:
        return next(self._attempts())

    def closest(self, ours: Floats) -> Outcome:
        """scikit-learn can stop far from the optimum without a warning, so the gap is measured."""
        problem, penalty = Problem.in_memory(self.design, self.classes), self.penalty
        optimum = solve(problem, penalty, start=ours, gap=DEFAULT_GAP / 10).coefficients
        kept = KeptTerms(self._active_terms(problem, optimum))
        narrow = replace(
            self, design=self.design.select(kept.mask), penalty=penalty.select(kept.mask)
        )
        tried = []
        for attempt in narrow._attempts():
            outcome = replace(attempt, coefficients=kept.scatter(attempt.coefficients))
            tried.append((excess(problem, penalty, outcome.coefficients, optimum), outcome))
            if tried[-1][0] <= DEFAULT_GAP:
                break
        left, outcome = min(tried, key=itemgetter(0))

        reason = outcome.termination_reason
        if self.solver != "auto":
            if left > LOOSE_GAP:
                reason = f"{reason or 'it stopped by its own rule'}, and {describe_excess(left)}"
        elif left <= _FINISHED_GAP:
            reason = None
        elif excess(problem, penalty, ours, outcome.coefficients) > LOOSE_GAP:
            reason = CUT_SHORT_AHEAD
        else:
            reason = CUT_SHORT
        return replace(outcome, termination_reason=reason)

    def _active_terms(self, problem: Problem, optimum: Floats) -> Mask:
        """All but those whose gradient is too small to move them off the lasso's zero.

        If `optimum` is wrong, a term that shows it is among them, so the check loses nothing.
        """
        if self.penalty.l1 is None or self.solver != "auto":
            return np.ones(problem.terms, bool)
        pull = np.abs(total_loss(problem, optimum).gradient).max(axis=0)
        active = (pull >= _NEARLY_ACTIVE * self.penalty.l1) | optimum.any(axis=0)
        active[1 + pull[1:].argmax()] = True  # scikit-learn needs a column
        return active

    def _attempts(self) -> Iterator[Outcome]:
        """The named solver at scikit-learn's defaults, or each that suits while the work lasts."""
        design, penalty, rows = self.design, self.penalty, len(self.design)
        l2, l1 = penalty.l2[-1], 0.0 if penalty.l1 is None else penalty.l1[-1]
        options = _penalty_options(l2, l1) | {"random_state": 0}
        shape = Shape(design.terms, design.cells / rows, 1 if self.classes == 2 else self.classes)
        if self.solver != "auto":
            yield _run(design.matrix(shape.is_sparse), design, options | {"solver": self.solver})
            return

        means = design.dense.mean(axis=0)  # centring changes only the intercept
        scalings = _scalings(design.dense.std(axis=0), penalty)
        work = shape.most_work(self.work, rows)
        for scales, method in product(scalings, shape.methods(bool(l1), bool(l2))):
            iterations = int(min(method.options["max_iter"], work / (rows * method.row_work)))
            if iterations < method.fewest_iterations:
                continue
            matrix = replace(design, dense=(design.dense - means) / scales).matrix(shape.is_sparse)
            outcome = _run(matrix, design, options | method.options | {"max_iter": iterations})
            work -= outcome.iterations * rows * method.row_work
            coefficients = outcome.coefficients
            if l1 and not coefficients[:, 1:].any():
                # saga watches only the slopes. If they stay zero, it leaves the intercept unfitted.
                alone = _run(np.zeros((rows, 1)), design, {"solver": "newton-cg", "tol": 1e-10})
                coefficients[:, 0] = alone.coefficients[:, 0]
            coefficients[:, 1 : design.dense_terms] /= scales
            yield replace(outcome, coefficients=Centring(means).undo(coefficients))


def _scalings(stds: Floats, penalty: Penalty) -> Iterator[Floats]:
    """Units for the columns. scikit-learn has one penalty for all, which other units would change,
    so they come second, for columns so large that their penalty is negligible either way."""
    if penalty.is_zero:
        yield np.where(stds > 0, stds, 1)
        return
    yield np.ones_like(stds)
    if (stds > _LARGEST_STD).any():
        yield np.maximum(stds / _LARGEST_STD, 1)


def _penalty_options(l2: float, l1: float) -> dict[str, Any]:
    strength, ratio = l2 + l1, l1 / (l2 + l1) if l1 else 0.0
    if "alpha" in LogisticRegression().get_params():  # it replaces C from scikit-learn 1.10 on
        return {"alpha": strength, "l1_ratio": ratio}
    return {"C": 1 / strength if strength else np.inf, "l1_ratio": ratio}


def _run(matrix: Any, design: Design, options: dict[str, Any]) -> Outcome:
    solver = options["solver"]
    with warnings.catch_warnings(record=True) as caught, waiting(f"fitting by {solver}"):
        warnings.simplefilter("always")
        try:
            fitted = LogisticRegression(**options).fit(matrix, design.labels, design.weights)
        except ValueError as error:
            raise LogitlabError(
                f"scikit-learn's {solver} can't fit this model: {' '.join(str(error).split())}",
                "Set {train_sklearn.solver} to auto.",
            ) from None
    for warning in caught:
        if issubclass(warning.category, FutureWarning):  # what the next scikit-learn will refuse
            warnings.warn(warning.message, stacklevel=1)
    iterations = int(np.max(fitted.n_iter_))
    warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    termination_reason = f"it gave up after {iterations:,} iterations" if warned else None
    coefficients = np.column_stack([fitted.intercept_, fitted.coef_])
    if len(coefficients) > 1:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return Outcome(coefficients, solver, iterations, termination_reason)
