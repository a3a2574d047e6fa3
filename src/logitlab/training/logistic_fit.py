"""One logistic fit on an encoded problem, with an honest account of how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings, SolverSettings
from logitlab.logistic.centring import Centring
from logitlab.logistic.dependence import dependent_terms, gram_matrix
from logitlab.logistic.design import Problem
from logitlab.logistic.information import MOST_COEFFICIENTS, Information
from logitlab.logistic.loss import Penalty, total_loss
from logitlab.logistic.separation import find_separation, has_finite_optimum
from logitlab.models.classifier import Separation
from logitlab.solvers.firth import solve_firth
from logitlab.solvers.newton.solver import DEFAULT_GAP, solve
from logitlab.solvers.solution import Solution
from logitlab.solvers.textbook import descend

LOOSE_GAP = 1e-4  # within which a solver that stopped by a rule of its own counts as converged
_INFERENCE_GAP = 1e-12  # so that even an estimate far smaller than its error has all its digits
_RAN_OUT = "it used all {:,} iterations"


@dataclass(frozen=True)
class LogisticFit:
    coefficients: Floats
    objectives: list[float]
    termination_reason: str | None  # why it did not converge
    kept: Mask  # the terms that were not dropped as dependent
    dependent: dict[int, list[int]]
    separation: Separation | None


def balancing(class_weights: Floats) -> Floats:
    """The factor for each class that makes all weigh the same."""
    return class_weights.mean() / class_weights


def penalty_of(settings: ModelSettings, scales: Floats) -> Penalty:
    """For settings whose `auto` penalties have been chosen."""
    return Penalty.of(0 if settings.firth else float(settings.l2), float(settings.l1), scales)


def fit_logistic(
    problem: Problem, penalty: Penalty, firth: bool, solver: SolverSettings, terms: Sequence[str]
) -> LogisticFit:
    """Call with BLAS at one thread. `terms` names the coefficients in messages."""
    is_textbook = solver.method != "preconditioned"
    if firth and is_textbook:
        raise LogitlabError(
            f"{solver.method} can't fit model.firth.",
            "Set {train_gd.solver} to auto, and leave {train_gd.learning_rate} empty.",
        )
    kept, dependent, separation = np.ones(problem.terms, bool), {}, None
    if penalty.is_zero:
        dependent = _dependent_terms(problem)
        kept[list(dependent)] = False
        problem, penalty = problem.select(kept), penalty.select(kept)

    gap = _INFERENCE_GAP if penalty.is_zero else DEFAULT_GAP
    if solver.tol is not None and not is_textbook:
        gap = solver.tol
    max_iter = 1000 if is_textbook else solver.max_iter
    if firth:
        solution = _firth(problem, gap, max_iter)
    else:
        if is_textbook:
            descent = descend(problem, penalty, solver)
        solution = solve(problem, penalty, gap=gap, max_iter=max_iter, seed=solver.seed)
        if penalty.is_zero:
            separation = _separation(problem, solution, np.array(terms, object)[kept])

    termination_reason = None
    if separation:
        termination_reason = "the classes are separated, so there is no finite optimum"
    elif is_textbook:
        termination_reason = _textbook_termination(problem, penalty, descent, solution)
    elif not solution.converged:
        ran_out = len(solution.objectives) >= max_iter
        termination_reason = (
            _RAN_OUT.format(max_iter) if ran_out else "rounding errors stopped all progress"
        )
    solution = descent if is_textbook else solution
    coefficients = np.zeros((problem.logits, len(kept)))
    coefficients[:, kept] = solution.coefficients
    return LogisticFit(
        coefficients, solution.objectives, termination_reason, kept, dependent, separation
    )


def require_optimum(fit: LogisticFit) -> None:
    """The default solver converges or fails."""
    if fit.separation:
        raise LogitlabError(
            f"{fit.separation.describe()}, so without a penalty there is no finite estimate.",
            "Set {model.l2} above 0 or {model.firth} to true, or drop those columns.",
        )
    if fit.termination_reason:
        raise LogitlabError(
            f"the fit did not converge: {fit.termination_reason}.",
            "Raise {train_gd.max_iter} or {model.l2}.",
        )


def excess(problem: Problem, penalty: Penalty, coefficients: Floats, optimum: Floats) -> float:
    """How far the objective at `coefficients` is above its minimum, as a share of that minimum."""
    here, best = (total_loss(problem, at).value + penalty(at) for at in (coefficients, optimum))
    return here / best - 1


def describe_excess(share: float) -> str:
    return f"the objective is still {100 * share:,.{2 if share < 1 else 0}f}% above its minimum"


def _textbook_termination(
    problem: Problem, penalty: Penalty, descent: Solution, optimum: Solution
) -> str | None:
    left = excess(problem, penalty, descent.coefficients, optimum.coefficients)
    if left <= LOOSE_GAP:
        return None if descent.converged else _RAN_OUT.format(len(descent.objectives))
    stop = "its steps became small" if descent.converged else _RAN_OUT
    return f"{stop.format(len(descent.objectives))}, and {describe_excess(left)}"


def _dependent_terms(problem: Problem) -> dict[int, list[int]]:
    if (count := problem.logits * problem.terms) > MOST_COEFFICIENTS:
        raise LogitlabError(
            f"the model has {count:,} coefficients, and the limit without a penalty is "
            f"{MOST_COEFFICIENTS:,}. Set l2 above 0, or use fewer columns."
        )
    return dependent_terms(gram_matrix(Centring.of(problem).problem(problem)))


def _firth(problem: Problem, gap: float, max_iter: int) -> Solution:
    centring = Centring.of(problem)
    solution = solve_firth(centring.problem(problem), problem.zeros(), gap, max_iter)
    return replace(solution, coefficients=centring.undo(solution.coefficients))


def _separation(problem: Problem, solution: Solution, terms: np.ndarray) -> Separation | None:
    centring = Centring.of(problem)
    problem, near = centring.problem(problem), centring.apply(solution.coefficients)
    if solution.converged and has_finite_optimum(problem, near, Information.at(problem, near)):
        return None
    found = find_separation(problem)
    if found is None:
        return None
    return Separation(complete=found.complete, terms=terms[found.terms].tolist())
