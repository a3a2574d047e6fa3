"""Running the project's own src/gradient_descent.py over blocks of rows, and watching its loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.progress import progress
from logitlab.base.settings import SolverSettings
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty
from logitlab.solvers.first_order import divergence, initial_coefficients, safe_rate, step_tolerance
from logitlab.solvers.solution import Solution

_WINDOW = 50  # steps in which a rising loss is looked for
_ROUNDING = 1e-12  # share of the first loss by which a later one may rise


@dataclass(frozen=True, slots=True)
class _Cases:
    """A block as the textbook has it."""

    X: Any  # a SciPy array if it has indicators
    y: Floats
    row_weights: Floats | float

    @classmethod
    def of(cls, classes: int, block: Design) -> "_Cases":
        y = block.labels.astype(np.float64) if classes == 2 else np.eye(classes)[block.labels]
        X = block.matrix_with_ones(sparse=block.sparse is not None)
        return cls(X, y, 1.0 if block.weights is None else block.weights)

    def __sizeof__(self) -> int:
        return 12 * self.X.size + self.y.nbytes


def batch_descent(
    descend: Callable[..., Iterator[tuple[float, Floats]]],
    problem: Problem,
    penalty: Penalty,
    settings: SolverSettings,
) -> Solution:
    """`converged` says only that the steps became small, which is no proof of an optimum."""
    blocks = problem.blocks.derive(partial(_Cases.of, problem.classes)).kept()

    def total(function: Callable[..., Any], w: Floats) -> Any:
        return blocks.sum(partial(_apply, function, w))

    def by_term(values: Floats) -> Floats:
        """We keep a row for each logit, and the textbook a column, or a vector for just one."""
        return values[0] if problem.classes == 2 else values.T

    w = by_term(initial_coefficients(problem, settings, np.random.default_rng(settings.seed)))
    l2 = by_term(penalty.l2[None])
    l1 = np.zeros_like(l2) if penalty.l1 is None else by_term(penalty.l1[None])
    rate = settings.learning_rate or safe_rate(problem, penalty, settings)
    steps = descend(total, w, rate, l2, l1, step_tolerance(settings))
    losses: list[float] = []
    with np.errstate(all="ignore"):  # overflow is reported below, as divergence
        for loss, reached in progress(islice(steps, settings.max_iter), "fitting by gd"):
            losses.append(loss)
            w = reached
            if _is_lost(losses):
                raise divergence(problem, penalty, settings, rate)
        after = next(steps, None)  # holds the loss that the last step led to
    if after is not None:
        recent = [*losses, after[0]][-min(_WINDOW, (len(losses) + 3) // 2) :]
        if _rises(recent) or not np.isfinite(after[0]):
            raise divergence(problem, penalty, settings, rate)
    elif not np.isfinite(np.vdot(w, w)):
        raise divergence(problem, penalty, settings, rate)
    return Solution(np.atleast_2d(w.T), losses, converged=after is None)


def _apply(function: Callable[..., Any], w: Floats, cases: _Cases) -> Any:
    with np.errstate(all="ignore"):
        return function(cases.X, cases.y, w, cases.row_weights)


def _is_lost(losses: list[float]) -> bool:
    """Whether going on is pointless: the loss has overflowed, or swings without improving."""
    if not np.isfinite(losses[-1]):
        return True
    if len(losses) % _WINDOW or len(losses) < 2 * _WINDOW:
        return False
    recent, earlier = losses[-_WINDOW:], losses[-2 * _WINDOW : -_WINDOW]
    return _rises(recent) and min(recent) >= min(earlier)


def _rises(losses: list[float]) -> bool:
    return bool((np.diff(losses) > _ROUNDING * losses[0]).any())
