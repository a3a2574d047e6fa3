"""One logistic objective minimised by scikit-learn, and how close to the minimum it came.

The limits here follow from a problem's sizes, never from a clock, so that every machine stops at
the same iteration.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError
from logitlab.model.classifier import CUT_SHORT, CUT_SHORT_AHEAD
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.information import Centring, KeptTerms
from logitlab.solvers.newton.solver import DEFAULT_GAP, solve
from logitlab.solvers.objective import Penalty, total_loss
from logitlab.training.logistic_fit import LOOSE_GAP, describe_excess, excess

# For each solver: its tolerance, and then its iterations. Those are the fewest that it gets, what
# it gets on a matrix at the cap on cells, and the most on a smaller one.
_SOLVERS = {
    "newton-cholesky": (1e-13, 12, 12, 200),
    "lbfgs": (1e-12, 50, 150, 10_000),
    "liblinear": (1e-7, 4, 4, 200),
    "saga": (1e-6, 5, 100, 100_000),
}
_MOST_NEWTON_COEFFICIENTS = 1000
_NEWTON_FIRST = 750  # terms times logits squared, up to which Newton's method is quicker than lbfgs
# The shares of the cap up to which a solver is tried. A very wide table's sample exceeds the cap.
_NEWTON_FILL = 1.5  # it is of no use with few iterations, and each takes long
_LIBLINEAR_FILL = 0.2  # it is surer than saga, but slow under a weak penalty
_SPARSE_COST = 5  # of a stored entry, in dense ones
_FINISHED_GAP = 1e-7  # from further off, a wide table's new rows can still look like a fault
_LARGEST_STD = 1e4  # of a column whose Hessian scikit-learn still factorises
_NEARLY_ACTIVE = 0.9  # of the L1 penalty: the gradient from which a term might leave zero


@dataclass(frozen=True)
class Outcome:
    coefficients: Floats
    solver: str
    iterations: int = 1
    termination_reason: str | None = None
    squares: Floats | None = None  # the coefficients of the squared terms, for naive Bayes


def row_cells(terms: int, stored: float, logits: int) -> float:
    """Return how many cells a row counts for, if it has `stored` entries that aren't zero."""
    return min(terms, _SPARSE_COST * stored) * logits


@dataclass(frozen=True)
class SklearnProblem:
    classes: int
    solver: str  # one of scikit-learn's, or auto
    most_cells: float  # the cap, from which the iterations of `auto` follow
    design: Design
    penalty: Penalty

    def closest(self, ours: Floats) -> Outcome:
        """Return the attempt that came closest to the optimum, which is found from our fit.

        The distance is measured, because scikit-learn can stop far away without a warning.
        """
        problem, penalty = Problem.in_memory(self.design, self.classes), self.penalty
        optimum = solve(problem, penalty, start=ours, gap=DEFAULT_GAP / 10).coefficients
        kept = KeptTerms(self._active_terms(problem, optimum))
        narrow = replace(
            self, design=self.design.select(kept.mask), penalty=penalty.select(kept.mask)
        )
        tried = []
        for attempt in narrow.attempts():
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
        """Return all terms but those whose gradient is too small to move them off a lasso's zero.

        If `optimum` is wrong, a term that shows it is among them, so the check loses nothing.
        """
        if self.penalty.l1 is None or self.solver != "auto":
            return np.ones(problem.terms, bool)
        pull = np.abs(total_loss(problem, optimum).gradient).max(axis=0)
        active = (pull >= _NEARLY_ACTIVE * self.penalty.l1) | optimum.any(axis=0)
        active[1 + pull[1:].argmax()] = True  # scikit-learn needs a column
        return active

    def attempts(self) -> Iterator[Outcome]:
        """Run the named solver at its defaults, or each that suits until one reaches its cap."""
        design, penalty, rows = self.design, self.penalty, len(self.design)
        l2, l1 = penalty.l2[-1], 0.0 if penalty.l1 is None else penalty.l1[-1]
        options = _penalty_options(l2, l1) | {"random_state": 0}
        is_sparse = _SPARSE_COST * design.cells < rows * design.terms
        if self.solver != "auto":
            yield _run(design.matrix(is_sparse), design, options | {"solver": self.solver})
            return

        logits = 1 if self.classes == 2 else self.classes
        cells = rows * row_cells(design.terms, design.cells / rows, logits)
        solvers = _suitable_solvers(design.terms, logits, l2, l1, cells / self.most_cells)
        means = design.dense.mean(axis=0)  # centring changes only the intercept
        for scales, solver in product(_scalings(design.dense.std(axis=0), penalty), solvers):
            tolerance, fewest, at_cap, most = _SOLVERS[solver]
            iterations = int(np.clip(at_cap * self.most_cells / cells, fewest, most))
            matrix = replace(design, dense=(design.dense - means) / scales).matrix(is_sparse)
            limits = {"solver": solver, "tol": tolerance, "max_iter": iterations}
            # liblinear penalises the intercept, which a large scale makes negligible.
            outcome = _run(matrix, design, options | limits | {"intercept_scaling": 1e3})
            coefficients = outcome.coefficients
            if l1 and not coefficients[:, 1:].any():
                # saga watches only the slopes. If they stay zero, it never fits the intercept.
                alone = _run(np.zeros((rows, 1)), design, {"solver": "newton-cg", "tol": 1e-10})
                coefficients[:, 0] = alone.coefficients[:, 0]
            coefficients[:, 1 : design.dense_terms] /= scales
            yield replace(outcome, coefficients=Centring(means).undo(coefficients))
            if iterations <= outcome.iterations < most:  # the cap stopped it
                return


def _suitable_solvers(terms: int, logits: int, l2: float, l1: float, fill: float) -> list[str]:
    """Return the solvers in the order to try, for a matrix that fills this share of the cap."""
    if l1:
        is_small_lasso = not l2 and logits == 1 and fill <= _LIBLINEAR_FILL
        return ["liblinear", "saga"] if is_small_lasso else ["saga"]
    if logits * terms > _MOST_NEWTON_COEFFICIENTS or fill > _NEWTON_FILL:
        return ["lbfgs"]
    solvers = ["newton-cholesky", "lbfgs"]
    return solvers if logits**2 * terms <= _NEWTON_FIRST else solvers[::-1]


def _scalings(stds: Floats, penalty: Penalty) -> Iterator[Floats]:
    """Yield the units to try for the columns.

    scikit-learn has one penalty for all columns, which other units would change. So a penalised
    fit tries them second, and only for columns so large that their penalty is negligible anyway.
    """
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
    try:
        fitted = LogisticRegression(**options).fit(matrix, design.labels, design.weights)
    except ValueError as error:
        raise LogitlabError(
            f"scikit-learn's {solver} can't fit this model: {' '.join(str(error).split())}",
            "Set {train_sklearn.solver} to auto.",
        ) from None
    iterations = int(np.max(fitted.n_iter_))
    gave_up = iterations >= fitted.max_iter
    termination_reason = f"it gave up after {iterations:,} iterations" if gave_up else None
    coefficients = np.column_stack([fitted.intercept_, fitted.coef_])
    if len(coefficients) > 1:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return Outcome(coefficients, solver, iterations, termination_reason)
