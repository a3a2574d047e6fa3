"""From the dataset to our classifier, and to one for each fold that it is judged by."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitlab.base.cores import in_forks, workers_for
from logitlab.base.errors import LogitlabError, counted
from logitlab.base.resources import single_threaded_blas
from logitlab.base.settings import ModelSettings
from logitlab.data.dataset import Dataset, TrainingSet
from logitlab.data.names import match_key
from logitlab.data.schema import Schema
from logitlab.model.classifier import Classifier, Fit
from logitlab.model.encoder import Encoder
from logitlab.solvers.design import Problem
from logitlab.solvers.information import dependent_terms
from logitlab.solvers.objective import Solver, total_loss
from logitlab.training.encoding import thin_columns
from logitlab.training.fitting import Prepared, TunedFit, Tuner, prepare_rows
from logitlab.training.inference import Sampling, infer
from logitlab.training.logistic_fit import require_optimum

_MOST_CHECKED_TERMS = 2000  # under a penalty, dependent terms only earn a note, so few are checked
_FIT_BYTES = 200_000_000  # what a fit needs for its subsample, beside its rows
_FORKED_BYTES = 100_000  # a smaller table, or a linear fit, takes less time than a fork costs
_THREADED_BYTES = 3_000_000  # on a smaller table, threads mostly wait for each other's Python
_FIRST_CHECKED_ROWS = 50_000  # enough to hold all but the rarest levels


class Trained(NamedTuple):
    model: Classifier
    objectives: list[float]  # before each iteration
    straight: Classifier | None  # without curves and pairs, if that was asked for


def train_classifier(
    dataset: Dataset, settings: ModelSettings, solver: Solver
) -> tuple[Classifier, list[float]]:
    """Return the model to ship, and its objective per unit of weight before each iteration."""
    shipped, held_out = dataset.shipped_fold(settings.refit), dataset.split.held_out
    folds = [fold for fold in held_out if fold != shipped]
    dataset = dataset.kept() if folds else dataset
    sampling = Sampling(dataset.clusters, sampled=dataset.schema.weight_kind == "sampling")
    blurred = thin_columns(dataset, settings.min_level_rows) if folds else []

    def fit(fold: int | None) -> Trained:
        given = (dataset.without(fold), dataset.schema, settings, solver)
        if fold == shipped:
            return fit_model(*given, sampling, with_straight=fold in held_out)
        try:
            return fit_model(*given, with_straight=True, blurred=blurred)
        except LogitlabError as error:
            raise error.extended(before="with some rows held out, ") from None

    order = [shipped, *folds]
    label = f"fitting {counted(len(order), 'model')}"
    workers = workers_for(3 * dataset.size + _FIT_BYTES)
    work = dataset.size * (len(dataset.schema.classes) - 1)
    forks = workers if settings.learns_shapes and work > _FORKED_BYTES else 1
    # OpenBLAS takes its limit only from the first thread that sets one.
    with single_threaded_blas():
        fits = in_forks(fit, order, label, forks, workers if work > _THREADED_BYTES else 1)
    trained = dict(zip(order, fits, strict=True))
    model, objectives, _ = trained[shipped]
    others = {"fold_models": {fold: trained[fold].model for fold in folds}}
    if any(each.model.encoder.curves_and_pairs for each in trained.values()):
        others["straight_models"] = {
            at: trained[at].straight or trained[at].model for at in held_out
        }
    losses = np.array(objectives) / sum(model.fit.class_weights)
    return model.model_copy(update=others), losses.tolist()


def fit_model(
    training: TrainingSet,
    schema: Schema,
    settings: ModelSettings,
    solver: Solver,
    sampling: Sampling | None = None,
    with_straight: bool = False,
    blurred: Sequence[str] = (),
) -> Trained:
    """Standard errors depend on how the rows were sampled. Without `sampling`, the model is only
    for scoring, and gets no errors or diagnoses."""
    prepare = partial(
        prepare_rows, schema.features, len(schema.classes), settings, schema.reference
    )
    with single_threaded_blas():
        if (prepared := prepare(training.rows, blurred=blurred)) is None:
            raise LogitlabError("some class has no training row.", "Check {split.method}.")
        if not sampling and settings.monotone and prepared.encoder:
            # A rare flag may not vary in a fold. The shipped fit is the one to check the names.
            varying = set(map(match_key, prepared.encoder.shapes))
            kept = {
                name: to for name, to in settings.monotone.items() if match_key(name) in varying
            }
            settings = settings.model_copy(update={"monotone": kept})
        tuner = Tuner(
            partial(prepare, is_stored=False),
            settings,
            solver,
            clusters=training.clusters,
            with_straight=with_straight,
            keeps_all=schema.is_listed,
        )
        tuned = tuner.fit(prepared, training.tuning_folds())
        if solver.settings.method == "preconditioned":
            require_optimum(tuned.fitted)
        model = _classifier(tuned, prepared, schema, solver, is_shipped=bool(sampling))
        if sampling:
            model = model.model_copy(update={"fit": infer(model, tuned, prepared.source, sampling)})
        straight = _classifier(tuned.straight, prepared, schema, solver) if tuned.straight else None
    if with_straight and model.encoder.curves_and_pairs and not straight:
        plain = settings.model_copy(update={"splines": [], "interactions": []})
        straight = fit_model(training, schema, plain, solver, blurred=blurred).model
    return Trained(model, tuned.fitted.solution.objectives, straight)


def _classifier(
    tuned: TunedFit,
    prepared: Prepared[Any],
    schema: Schema,
    solver: Solver,
    is_shipped: bool = False,
) -> Classifier:
    settings, fitted, encoder, additive = (
        tuned.settings,
        tuned.fitted,
        tuned.encoder,
        tuned.additive,
    )
    assert encoder is not None
    dependent: dict[int, list[int]] | None = fitted.dependent
    if settings.penalised:
        dependent = _harmless_dependence(tuned.rows, encoder) if is_shipped else None
    fit = Fit(
        solver="firth" if settings.firth else solver.settings.method,
        rows=sum(prepared.class_rows),
        incomplete=prepared.incomplete,
        incomplete_columns=list(prepared.incomplete_columns),
        whole_class_weights=prepared.whole_class_weights,
        iterations=len(fitted.solution.objectives),
        converged=fitted.termination_reason is None,
        termination_reason=fitted.termination_reason,
        settings=settings,
        penalty_scores=tuned.penalty_scores if is_shipped else [],
        class_weights=prepared.class_weights.tolist(),
        class_rows=prepared.class_rows,
        deviance=2 * (tuned.loss or total_loss(tuned.rows, fitted.coefficients).value),
        dependent=None if dependent is None else _named(dependent, encoder),
        dropped=list(fitted.dependent),
        separation=fitted.separation,
        left_out=tuned.left_out,
        left_out_terms=tuned.left_out_terms if is_shipped else None,
        priors=additive.assembly.priors if additive else None,
        pull=additive.pull.tolist() if additive and additive.pull is not None else None,
    )
    default_reference = None if settings.penalised else schema.classes[0]
    return Classifier(
        target=schema.target,
        classes=schema.classes,
        reference=schema.reference.get(schema.target, default_reference),
        read=schema.read,
        encoder=encoder,
        coefficients=fitted.coefficients.tolist(),
        fit=fit,
    )


def _harmless_dependence(problem: Problem, encoder: Encoder) -> dict[int, list[int]] | None:
    """Look among the plain terms, less one level of each column: all levels add up to one."""
    if encoder.plain_terms > min(_MOST_CHECKED_TERMS, problem.rows):
        return None
    checked = encoder.reported & (np.arange(problem.terms) < encoder.plain_terms)
    # Terms that are independent in some of the rows are so in all.
    stride = problem.rows // _FIRST_CHECKED_ROWS
    if stride > 1 and not dependent_terms(problem.every(stride).select(checked)):
        return {}
    at, found = np.flatnonzero(checked), dependent_terms(problem.select(checked))
    return {int(at[term]): at[parts].tolist() for term, parts in found.items()}


def _named(dependent: dict[int, list[int]], encoder: Encoder) -> dict[str, list[str]]:
    terms = encoder.terms if dependent else []
    return {terms[term]: [terms[part] for part in parts] for term, parts in dependent.items()}
