"""The same objective fitted by scikit-learn, as an independent check, and its generative models."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from logitlab.additive.priors import Prior, ridge_design, ridge_transform
from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import waiting
from logitlab.base.settings import ModelSettings, SklearnSettings
from logitlab.crosscheck.generative import fit_gda, fit_naive_bayes
from logitlab.data.dataset import Dataset, TrainingSet
from logitlab.data.sampling import class_sample
from logitlab.logistic.centring import Centring
from logitlab.logistic.dependence import KeptTerms
from logitlab.logistic.design import Design, Problem, concatenate
from logitlab.logistic.loss import Penalty, losses_and_residuals
from logitlab.models.classifier import Classifier, Fit
from logitlab.parallel.resources import single_threaded_blas
from logitlab.solvers.firth import with_pseudo_rows
from logitlab.solvers.newton.solver import DEFAULT_GAP, solve
from logitlab.training.logistic_fit import LOOSE_GAP, balancing, describe_excess, excess, penalty_of
from logitlab.training.preparation import fitted_rows

_MOST_DENSE_CELLS = 40_000_000
_MOST_NEWTON_COEFFICIENTS = 1000
_MOST_CURVE_CELLS = 10_000_000  # the columns of curves and pairs are dense for scikit-learn
_LARGEST_STD = 1e4  # of a column whose Hessian scikit-learn still factorises


@dataclass(frozen=True)
class _Outcome:
    coefficients: Floats
    solver: str
    iterations: int = 1
    termination_reason: str | None = None
    squares: Floats | None = None


def train_check(dataset: Dataset, ours: Classifier, settings: SklearnSettings) -> Classifier:
    """A twin of our model, and of each of its folds' models."""
    dataset = dataset.kept() if ours.fold_models else dataset
    twin = _twin(dataset.without(dataset.shipped_fold(ours.fit.settings.refit)), ours, settings)
    folds = {
        at: _twin(dataset.without(at), each, settings) for at, each in ours.fold_models.items()
    }
    return twin.model_copy(update={"fold_models": folds, "straight_models": {}})


def _twin(training: TrainingSet, ours: Classifier, settings: SklearnSettings) -> Classifier:
    """It takes from our model the encoder and the penalty, never a coefficient to start from."""
    share = min(1.0, _most_rows(ours, settings) / training.size)
    rows = class_sample(fitted_rows(training.rows, ours), share, np.array(ours.fit.class_weights))
    design = concatenate(list(rows.map(ours.encoder.encode)))
    pa.default_memory_pool().release_unused()  # scikit-learn is about to need the room
    weighted, classes = design, len(ours.classes)
    if ours.fit.settings.class_weight:
        weighted = design.reweighted(balancing(np.array(ours.fit.class_weights))[design.labels])

    objective = ours.fit.settings
    if settings.C is not None:
        objective = objective.model_copy(update={"l2": 1 / settings.C, "l1": 0.0, "firth": False})
    if settings.model == "gda":
        outcome = _Outcome(fit_gda(weighted, classes), "gda")
    elif settings.model == "naive_bayes":
        linear, squares = fit_naive_bayes(weighted, classes)
        outcome = _Outcome(linear, "naive_bayes", squares=squares)
    elif ours.fit.priors is not None and settings.C is None:
        outcome = _fit_additive(weighted, ours.fit.priors, ours, settings.solver)
    else:
        outcome = _fit_logistic(weighted, ours, objective, settings.solver)

    is_free = settings.model == "logistic" and not objective.penalised
    fit = Fit(
        solver=outcome.solver,
        rows=len(design) if share < 1 else ours.fit.rows,
        incomplete=ours.fit.incomplete,
        sampled=share < 1,
        iterations=outcome.iterations,
        converged=outcome.termination_reason is None,
        termination_reason=outcome.termination_reason,
        settings=objective,
        class_weights=ours.fit.class_weights,
        deviance=0,
        dropped=ours.fit.dropped if is_free else [],
        separation=ours.fit.separation if is_free else None,
    )
    model = ours.model_copy(
        update={
            "family": settings.model,
            "coefficients": outcome.coefficients.tolist(),
            "squares": None if outcome.squares is None else outcome.squares.tolist(),
        }
    )
    deviance = (
        2 * design.weighted(losses_and_residuals(model.logits(design), design.labels)[0]).sum()
    )
    return model.model_copy(update={"fit": fit.model_copy(update={"deviance": float(deviance)})})


def _most_rows(ours: Classifier, settings: SklearnSettings) -> float:
    if settings.max_rows is None or not ours.fit.priors:
        return settings.max_rows or np.inf
    width = sum(prior.width for prior in ours.fit.priors if prior.matrices)
    return min(settings.max_rows, _MOST_CURVE_CELLS / max(width * len(ours.coefficients), 1))


def _fit_additive(design: Design, priors: list[Prior], ours: Classifier, solver: str) -> _Outcome:
    """In the priors' own basis, the penalty is a plain ridge."""
    design, transform = ridge_design(design, ridge_transform(priors, design.terms))
    outcome = _fit_logistic(design, ours, ModelSettings(l2=1), solver)
    return replace(outcome, coefficients=(transform @ outcome.coefficients.T).T)


def _fit_logistic(
    design: Design, ours: Classifier, objective: ModelSettings, solver: str
) -> _Outcome:
    penalty = penalty_of(objective, np.ones(design.terms - 1))
    kept = KeptTerms.without(ours.fit.dropped if penalty.is_zero else [], design.terms)
    design, penalty = design.select(kept.mask), penalty.select(kept.mask)
    if objective.firth:
        # scikit-learn has no Firth penalty, but the estimate is a fixed point that it can check.
        estimate = np.array(ours.coefficients)[:, kept.mask]
        design = with_pseudo_rows(design, len(ours.classes), estimate)
    problem = Problem.in_memory(design, len(ours.classes))
    attempts = _attempts(design, problem, penalty, solver)
    if penalty.is_zero and ours.fit.separation:
        outcome = replace(next(attempts), termination_reason=ours.fit.termination_reason)
    else:
        outcome = _closest(attempts, problem, penalty, is_named=solver != "auto")
    return replace(outcome, coefficients=kept.scatter(outcome.coefficients))


def _closest(
    attempts: Iterator[_Outcome], problem: Problem, penalty: Penalty, is_named: bool
) -> _Outcome:
    """scikit-learn can stop far from the optimum without a warning, so the gap is measured."""
    optimum, tried = solve(problem, penalty, gap=DEFAULT_GAP / 10).coefficients, []
    for outcome in attempts:
        with single_threaded_blas():
            tried.append((excess(problem, penalty, outcome.coefficients, optimum), outcome))
        if tried[-1][0] <= DEFAULT_GAP:
            break
    left, outcome = min(tried, key=itemgetter(0))
    if left <= LOOSE_GAP:
        return outcome if is_named else replace(outcome, termination_reason=None)
    # Our own fit has its proof, so a failure here is reported and stops nothing.
    stop = outcome.termination_reason or "it stopped by its own rule"
    return replace(outcome, termination_reason=f"{stop}, and {describe_excess(left)}")


def _attempts(
    design: Design, problem: Problem, penalty: Penalty, solver: str
) -> Iterator[_Outcome]:
    """The named solver at scikit-learn's defaults, or else each that suits, the fastest first."""
    l2, l1 = penalty.l2[-1], 0.0 if penalty.l1 is None else penalty.l1[-1]
    options = _penalty_options(l2, l1) | {"random_state": 0}
    if solver != "auto":
        yield _run(_matrix(design), design, {**options, "solver": solver})
        return

    means = design.dense.mean(axis=0)  # centring changes only the intercept
    for scales in _scalings(design.dense.std(axis=0), penalty):
        matrix = _matrix(replace(design, dense=(design.dense - means) / scales))
        for tuning in _tunings(problem, bool(l2), bool(l1)):
            outcome = _run(matrix, design, options | tuning)
            coefficients = outcome.coefficients
            if l1 and not coefficients[:, 1:].any():
                # saga watches only the slopes. If they stay zero, it leaves the intercept unfitted.
                nothing = np.zeros((len(design), 1))
                alone = _run(nothing, design, {"solver": "newton-cg", "tol": 1e-10})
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


def _tunings(problem: Problem, has_l2: bool, has_l1: bool) -> list[dict[str, Any]]:
    if has_l1:
        saga = [{"solver": "saga", "tol": 1e-5, "max_iter": 100_000}]
        # liblinear penalises the intercept, which a large scale makes negligible.
        liblinear = {"solver": "liblinear", "intercept_scaling": 1e3, "max_iter": 200}
        quicker = [liblinear | {"tol": tol} for tol in (1e-5, 1e-7)]
        return saga if has_l2 or problem.classes > 2 else [*quicker, *saga]
    newton = {"solver": "newton-cholesky", "tol": 1e-7, "max_iter": 200}
    conjugate = {"solver": "newton-cg", "tol": 1e-7, "max_iter": 500}
    order = [conjugate]
    if problem.logits * problem.terms <= _MOST_NEWTON_COEFFICIENTS:
        # scikit-learn's Hessian takes a pass for each pair of classes.
        order = [newton, conjugate] if problem.classes <= 8 else [conjugate, newton]
    return [*order, order[0] | {"tol": 1e-13}]


def _matrix(design: Design) -> Any:
    is_sparse = design.sparse is not None and len(design) * design.terms > max(
        _MOST_DENSE_CELLS * (design.terms <= 300), 3 * design.cells
    )
    return design.matrix(sparse=is_sparse)


def _run(matrix: Any, design: Design, options: dict[str, Any]) -> _Outcome:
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
    return _Outcome(coefficients, solver, iterations, termination_reason)
