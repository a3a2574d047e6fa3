"""The same objective fitted by scikit-learn as an independent check, and its Gaussian classifiers.

The check has a cap on its cells. A larger table is sampled, and a fit that uses up its iterations
is cut short. Both are recorded, so that the `disagreement` check claims no more than was tested.
"""

import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.sparse import eye_array
from scipy.sparse.linalg import spsolve

from logitlab.base.arrays import Floats
from logitlab.base.cores import side_by_side, workers_for
from logitlab.base.errors import LogitlabError
from logitlab.base.resources import single_threaded_blas
from logitlab.base.settings import ModelSettings, SklearnSettings
from logitlab.data.dataset import Dataset, TrainingSet
from logitlab.data.rows import class_sample
from logitlab.model.classifier import Classifier, Fit
from logitlab.model.encoder import RidgeBasis
from logitlab.solvers.design import Design, concatenate
from logitlab.solvers.firth import with_pseudo_rows
from logitlab.solvers.information import KeptTerms
from logitlab.solvers.objective import losses_and_residuals
from logitlab.training.fitting import complete_rows
from logitlab.training.logistic_fit import balancing, penalty_of
from logitlab.training.sklearn_solvers import Outcome, SklearnProblem, row_cells

MOST_CELLS = 10_000_000  # rows times terms times logits, over all folds: about a second's work
_L1_SLOWDOWN = 7.5  # how many times longer a cell takes scikit-learn's solvers for an L1 penalty
_FEWEST_ROWS_PER_TERM = 30  # in a sample. With fewer, its noise would hide any fault
_MOST_DENSE_CELLS = 100_000_000  # for the Gaussian classifiers, which need a dense matrix
_CELL_BYTES = 40  # a fit holds several copies of its matrix
_TIE_BREAK = (
    1e-12  # a ridge that picks the shortest γ for our coefficients, where several give them
)


def train_check(dataset: Dataset, ours: Classifier, settings: SklearnSettings) -> Classifier:
    """Return scikit-learn's fit of our model, with one for each of our folds' models."""
    dataset = dataset.kept() if ours.fold_models else dataset
    most_cells = MOST_CELLS / (1 + len(ours.fold_models))
    if ours.fit.settings.l1:
        most_cells /= _L1_SLOWDOWN
    if settings.max_rows is None or settings != SklearnSettings(max_rows=settings.max_rows):
        most_cells = math.inf  # the user asked for this fit, so it is more than a check
    shipped = dataset.shipped_fold(ours.fit.settings.refit)
    models = dict([(shipped, ours), *ours.fold_models.items()])

    def refit(fold: int | None) -> Classifier:
        return _refit(dataset.without(fold), models[fold], settings, most_cells)

    # Threads and not forks, because OpenMP, which scikit-learn uses, can hang after a fork.
    threads = workers_for(int(_CELL_BYTES * min(most_cells, dataset.size) + dataset.size))
    with single_threaded_blas(), warnings.catch_warnings():
        # How close each fit came is measured, so the solvers' own doubts add nothing.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        theirs, *others = side_by_side(refit, list(models), "fitting by scikit-learn", threads)
    folds = dict(zip(ours.fold_models, others, strict=True))
    return theirs.model_copy(update={"fold_models": folds, "straight_models": {}})


def _refit(
    training: TrainingSet, ours: Classifier, settings: SklearnSettings, most_cells: float
) -> Classifier:
    """Fit with our model's encoder and penalty, but never from its coefficients."""
    most_rows = min(settings.max_rows or math.inf, _most_rows(ours, most_cells))
    share = min(1.0, most_rows / training.size)
    rows = complete_rows(training.rows, ours.fit.incomplete_columns)
    rows = class_sample(rows, share, np.array(ours.fit.class_weights))
    design = concatenate(list(rows.map(ours.encoder.encode)))
    pa.default_memory_pool().release_unused()  # scikit-learn is about to need the room
    weighted, classes = design, len(ours.classes)
    if ours.fit.settings.class_weight:
        weighted = design.reweighted(balancing(np.array(ours.fit.class_weights))[design.labels])

    objective = ours.fit.settings
    if settings.C is not None:
        objective = objective.model_copy(update={"l2": 1 / settings.C, "l1": 0.0, "firth": False})
    if settings.model == "gda":
        outcome = _fit_gda(weighted, classes)
    elif settings.model == "naive_bayes":
        outcome = _fit_naive_bayes(weighted, classes)
    else:
        outcome = _fit_logistic(weighted, ours, objective, settings, most_cells)
    model = ours.model_copy(
        update={
            "family": settings.model,
            "coefficients": outcome.coefficients.tolist(),
            "squares": None if outcome.squares is None else outcome.squares.tolist(),
        }
    )

    losses = losses_and_residuals(model.logits(design), design.labels)[0]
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
        class_rows=ours.fit.class_rows,
        deviance=2 * float(design.weighted(losses).sum()),
        dropped=ours.fit.dropped if is_free else [],
        separation=ours.fit.separation if is_free else None,
    )
    return model.model_copy(update={"fit": fit})


def _most_rows(ours: Classifier, most_cells: float) -> float:
    encoder = ours.encoder
    terms, stored = len(encoder.terms), encoder.dense_terms + len(encoder.categories)
    if ours.fit.priors:  # in their basis, curves and pairs are dense
        terms = 1 + sum(prior.width for prior in ours.fit.priors)
        stored += sum(prior.width for prior in ours.fit.priors if prior.matrices)
    cells = row_cells(terms, stored, len(ours.coefficients))
    if ours.fit.settings.firth:
        cells *= len(ours.classes)  # each row stands once for each class
    return max(most_cells / cells, _FEWEST_ROWS_PER_TERM * terms)


def _fit_logistic(
    design: Design,
    ours: Classifier,
    objective: ModelSettings,
    settings: SklearnSettings,
    most_cells: float,
) -> Outcome:
    classes, estimate = len(ours.classes), np.array(ours.coefficients)
    problem_of = partial(SklearnProblem, classes, settings.solver, most_cells)
    if ours.fit.priors is not None and settings.C is None:
        # In the priors' own basis, the penalty is a plain ridge.
        basis = RidgeBasis(ours.fit.priors, ours.encoder)
        design, transform = basis.design(design), basis.transform
        penalty = penalty_of(ModelSettings(l2=1), np.ones(design.terms - 1))
        gram = transform.T @ transform + _TIE_BREAK * eye_array(design.terms)
        start = spsolve(gram.tocsc(), transform.T @ estimate.T).T.reshape(len(estimate), -1)
        if ours.fit.pull:
            # scikit-learn takes no constraint. But once this direction is projected out of the
            # matrix, the ridge keeps the coefficients at zero along it, as the constraints do.
            pull = np.array(ours.fit.pull)[basis.order[1 : design.dense_terms]]
            pull /= np.linalg.norm(pull)
            design = replace(design, dense=design.dense - np.outer(design.dense @ pull, pull))
        outcome = problem_of(design, penalty).closest(np.ascontiguousarray(start))
        return replace(outcome, coefficients=basis.to_terms(outcome.coefficients))

    penalty = penalty_of(objective, np.ones(design.terms - 1))
    kept = KeptTerms.without(ours.fit.dropped if penalty.is_zero else [], design.terms)
    design, estimate = design.select(kept.mask), estimate[:, kept.mask]
    if objective.firth:
        # scikit-learn has no Firth penalty, but the estimate is a fixed point that it can check.
        design = with_pseudo_rows(design, classes, estimate)
    problem = problem_of(design, penalty.select(kept.mask))
    if penalty.is_zero and ours.fit.separation:  # there is no optimum to come close to
        outcome = replace(next(problem.attempts()), termination_reason=ours.fit.termination_reason)
    else:
        outcome = problem.closest(estimate)
    return replace(outcome, coefficients=kept.scatter(outcome.coefficients))


def _fit_gda(design: Design, classes: int) -> Outcome:
    """Fit Gaussian discriminant analysis. With one shared covariance, the logits are linear."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    totals = np.bincount(design.labels, design.weights, classes)
    typical = (totals / np.bincount(design.labels, minlength=classes))[design.labels]
    if design.weights is not None and not np.allclose(design.weights, typical):
        raise LogitlabError(
            "scikit-learn's gda takes no row weights.",
            "Empty {data.weight}, or set {train_sklearn.model} to logistic or naive_bayes.",
        )
    matrix = _dense(design, "gda")
    with np.errstate(invalid="ignore", divide="ignore"):  # in its explained-variance ratios
        fitted = LinearDiscriminantAnalysis(priors=totals / totals.sum()).fit(matrix, design.labels)
    return Outcome(np.column_stack([fitted.intercept_, fitted.coef_]), "gda")


def _fit_naive_bayes(design: Design, classes: int) -> Outcome:
    """Fit Gaussian naive Bayes, whose logits are linear in the terms and their squares."""
    from sklearn.naive_bayes import GaussianNB

    fitted = GaussianNB().fit(_dense(design, "naive_bayes"), design.labels, design.weights)
    means, variances = fitted.theta_, fitted.var_
    constants = np.log(fitted.class_prior_) - (np.log(variances) + means**2 / variances).sum(1) / 2
    linear = np.column_stack([constants, means / variances])
    squares = np.column_stack([np.zeros(classes), -0.5 / variances])
    if classes == 2:
        linear, squares = np.diff(linear, axis=0), np.diff(squares, axis=0)
    return Outcome(linear, "naive_bayes", squares=squares)


def _dense(design: Design, name: str) -> Floats:
    if design.terms == 1 or len(design) <= design.labels.max() + 1:
        raise LogitlabError(
            f"{name} needs a column that varies, and more training rows than classes.",
            "Set {train_sklearn.model} to logistic.",
        )
    if len(design) * design.terms > _MOST_DENSE_CELLS:
        raise LogitlabError(
            f"{name} needs {len(design):,} rows by {design.terms:,} terms in memory, and the "
            f"limit is {_MOST_DENSE_CELLS:,} cells.",
            "Lower {train_sklearn.max_rows}.",
        )
    return design.matrix()
