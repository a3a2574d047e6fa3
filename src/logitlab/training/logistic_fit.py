"""One logistic fit on an encoded problem, and how it ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.settings import ModelSettings, SolverSettings
from logitlab.model.classifier import Separation
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.firth import solve_firth
from logitlab.solvers.information import (
    MOST_COEFFICIENTS,
    Centring,
    Information,
    KeptTerms,
    dependent_terms,
)
from logitlab.solvers.newton.solver import newton_descent, target_gap
from logitlab.solvers.objective import Penalty, Solution, Solver, losses_and_residuals, total_loss
from logitlab.solvers.separation import find_separation, has_finite_optimum

LOOSE_GAP = 1e-4  # within which a solver that stopped by a rule of its own counts as converged
_FEWEST_CAPPED_ROWS = 100
RAN_OUT, ROUNDING_STOPPED = "it used all {:,} iterations", "rounding errors stopped all progress"


@dataclass(frozen=True)
class LogisticFit:
    """`problem` is as it was solved: without dependent terms, or in an additive model's basis."""

    problem: Problem
    penalty: Penalty
    solution: Solution
    to_terms: Callable[[Floats], Floats]  # from that problem's coefficients to the encoder's
    termination_reason: str | None  # why it did not converge
    dependent: dict[int, list[int]] = field(default_factory=dict)
    separation: Separation | None = None

    @property
    def coefficients(self) -> Floats:
        return self.to_terms(self.solution.coefficients)


def balancing(class_weights: Floats) -> Floats:
    """Return the factor for each class that makes all weigh the same."""
    return class_weights.mean() / class_weights


def penalty_of(settings: ModelSettings, scales: Floats) -> Penalty:
    """Any `auto` penalty in the settings must have been replaced by a number."""
    return Penalty.of(0 if settings.firth else float(settings.l2), float(settings.l1), scales)


def held_out_losses(path: Floats, training_rows: int, block: Design) -> Floats:
    """Sum the loss at each point of a path of coefficients, and append the summed weight."""
    # No n rows can justify odds beyond about n² to 1. A held-out row that loses more has a wild
    # value, and would otherwise choose the penalty alone.
    most = 2 * np.log(max(training_rows, _FEWEST_CAPPED_ROWS))
    totals = np.zeros(len(path) + 1)
    stacked = path.reshape(-1, path.shape[-1])
    for rows in block.cache_blocks(len(stacked)):
        logits = rows.logits(stacked).reshape(*path.shape[:2], len(rows))
        losses = [
            *(np.minimum(losses_and_residuals(each, rows.labels)[0], most) for each in logits),
            np.ones(len(rows)),
        ]
        totals += [rows.weighted(each).sum() for each in losses]
    return totals


def default_solver(**settings: Any) -> Solver:
    return Solver(newton_descent, SolverSettings(**settings))


def fit_logistic(
    problem: Problem,
    penalty: Penalty,
    firth: bool,
    solver: Solver,
    names: Sequence[str] | None,
) -> LogisticFit:
    """Call with BLAS at one thread. `names` are those of the slopes, for messages."""
    is_first_order = solver.settings.method != "preconditioned"
    if firth and is_first_order:
        raise LogitlabError(
            f"{solver.settings.method} can't fit model.firth.",
            "Set {train_gd.solver} to auto, and leave {train_gd.learning_rate} empty.",
        )
    dependent = _dependent_terms(problem) if penalty.is_zero else {}
    kept = KeptTerms.without(dependent, problem.terms)
    problem, penalty = problem.select(kept.mask), penalty.select(kept.mask)

    def name(term: int) -> str:
        slope = np.flatnonzero(kept.mask)[term] - 1
        return f"x{slope}" if names is None else names[slope]

    solution = _firth(problem, penalty, solver.settings) if firth else solver(problem, penalty)
    # Small steps can come far from the optimum, so a first-order fit is judged against it.
    optimum = default_solver()(problem, penalty) if is_first_order else solution
    separation = _separation(problem, optimum, name) if penalty.is_zero and not firth else None
    reason: str | None
    if separation:
        reason = "the classes are separated, so there is no finite optimum"
    elif is_first_order:
        reason = _first_order_termination(problem, penalty, solution, optimum)
    elif (reason := termination_reason(solution, solver.settings)) == ROUNDING_STOPPED:
        largest = name(1 + int(problem.blocks.sum(Design.square_sums)[1:].argmax()))
        reason = f"{reason}, and the largest values are in {quoted(largest)}"
    return LogisticFit(problem, penalty, solution, kept.scatter, reason, dependent, separation)


def require_optimum(fit: LogisticFit) -> None:
    """Raise an error unless the fit converged, as the default solver must."""
    if fit.separation:
        raise LogitlabError(
            f"{fit.separation.describe()}, so without a penalty there is no finite estimate.",
            "Set {model.l2} above 0 or {model.firth} to true, or drop those columns.",
        )
    if fit.termination_reason:
        raise LogitlabError(
            f"the fit did not converge: {fit.termination_reason}.",
            "Look for outliers, or raise {train_gd.max_iter} or {model.l2}.",
        )


def excess(problem: Problem, penalty: Penalty, coefficients: Floats, optimum: Floats) -> float:
    """Measure how far the objective is above its minimum, as a share of that minimum."""
    here, best = (total_loss(problem, at).value + penalty(at) for at in (coefficients, optimum))
    return here / best - 1


def describe_excess(share: float) -> str:
    return f"the objective is still {100 * share:,.{2 if share < 1 else 0}f}% above its minimum"


def termination_reason(solution: Solution, settings: SolverSettings) -> str | None:
    if solution.converged:
        return None
    ran_out = len(solution.objectives) >= settings.max_iter
    return RAN_OUT.format(settings.max_iter) if ran_out else ROUNDING_STOPPED


def _first_order_termination(
    problem: Problem, penalty: Penalty, descent: Solution, optimum: Solution
) -> str | None:
    left = excess(problem, penalty, descent.coefficients, optimum.coefficients)
    if left <= LOOSE_GAP:
        return None if descent.converged else RAN_OUT.format(len(descent.objectives))
    stop = "its steps became small" if descent.converged else RAN_OUT
    return f"{stop.format(len(descent.objectives))}, and {describe_excess(left)}"


def _dependent_terms(problem: Problem) -> dict[int, list[int]]:
    if (count := problem.logits * problem.terms) > MOST_COEFFICIENTS:
        raise LogitlabError(
            f"the model has {count:,} coefficients, and the limit without a penalty is "
            f"{MOST_COEFFICIENTS:,}.",
            "Set {model.l2} above 0, or use fewer columns.",
        )
    return dependent_terms(problem)


def _firth(problem: Problem, penalty: Penalty, settings: SolverSettings) -> Solution:
    centring, gap = Centring.of(problem), target_gap(penalty, settings)
    solution = solve_firth(centring.problem(problem), problem.zeros(), gap, settings.max_iter)
    return replace(solution, coefficients=centring.undo(solution.coefficients))


def _separation(
    problem: Problem, solution: Solution, name: Callable[[int], str]
) -> Separation | None:
    centring = Centring.of(problem)
    problem, near = centring.problem(problem), centring.apply(solution.coefficients)
    if solution.converged and has_finite_optimum(problem, near, Information.at(problem, near)):
        return None
    found = find_separation(problem)
    if found is None:
        return None
    return Separation(complete=found.complete, terms=list(map(name, found.terms)))
