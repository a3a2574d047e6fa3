"""What scikit-learn's solvers cost, and how much of that a check may spend.

Work is estimated from a problem's sizes, never from a clock, so every machine stops at the same
iteration. A unit is about a nanosecond of one core.
"""

import math
from dataclasses import dataclass
from typing import Any

WORK = 1e9  # for all the fits of a stage, if they take a usual number of iterations
_MOST_OVERRUN = 2  # times that, before they are cut short
_FEWEST_PASSES = 50  # over rows that can't be sampled: still less than reading them took
_FEWEST_ROWS_PER_TERM = 30  # in a sample. With fewer, its noise would hide any fault
_MOST_NEWTON_COEFFICIENTS = 1000
_SPARSE_COST = 4  # of a stored entry, against a dense one


@dataclass(frozen=True)
class Method:
    options: dict[str, Any]  # of LogisticRegression
    row_work: float  # of one iteration
    usual_iterations: int
    fewest_iterations: int = 1  # that are worth starting

    @property
    def usual_work(self) -> float:
        return self.row_work * self.usual_iterations


@dataclass(frozen=True)
class Shape:
    """Of one row of a problem."""

    terms: int
    stored: float  # entries
    logits: int

    @property
    def is_sparse(self) -> bool:
        return _SPARSE_COST * self.stored < self.terms

    @property
    def width(self) -> float:
        return min(self.terms, _SPARSE_COST * self.stored)

    @property
    def pass_work(self) -> float:
        """Of the loss and its gradient. The exponentials cost as much as 20 columns."""
        return (self.width + 20) * (1 + self.logits / 3)

    def methods(self, has_l1: bool, has_l2: bool) -> list[Method]:
        """Those that suit, in the order to try. The factors were measured on scikit-learn 1.9."""
        if has_l1:
            epoch = self.width * (10 + 5 * self.logits)
            saga = Method({"solver": "saga", "tol": 1e-6, "max_iter": 100_000}, epoch, 50)
            if has_l2 or self.logits > 1:
                return [saga]
            # liblinear penalises the intercept, which a large scale makes negligible.
            options = {"solver": "liblinear", "intercept_scaling": 1e3, "max_iter": 200}
            # It is the surer, but with a weak penalty each iteration takes many sweeps.
            surer = [Method(options | {"tol": tol}, 25 * epoch, 40, 20) for tol in (1e-5, 1e-7)]
            return [*surer, saga]
        lbfgs = {"solver": "lbfgs", "max_iter": 10_000}
        methods = [Method(lbfgs | {"tol": tol}, self.pass_work, 150) for tol in (1e-8, 1e-12)]
        if self.logits * self.terms <= _MOST_NEWTON_COEFFICIENTS:
            hessian = math.comb(self.logits + 1, 2) * self.width * (5 + self.width / 30)
            newton = {"solver": "newton-cholesky", "max_iter": 200}
            work = hessian + 3 * self.pass_work
            methods += [Method(newton | {"tol": tol}, work, 6, 6) for tol in (1e-7, 1e-13)]
        return sorted(methods, key=lambda method: method.usual_work)

    def affordable_rows(self, work: float, has_l1: bool, has_l2: bool) -> float:
        usual = work / min(method.usual_work for method in self.methods(has_l1, has_l2))
        return max(usual, _FEWEST_ROWS_PER_TERM * self.terms)

    def most_work(self, work: float, rows: int) -> float:
        return max(_MOST_OVERRUN * work, _FEWEST_PASSES * rows * self.pass_work)
