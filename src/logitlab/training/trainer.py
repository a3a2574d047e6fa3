"""From the training rows to our classifier: encode, choose the penalty, fit, diagnose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings
from logitlab.base.wording import quoted
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.features.encoder import Encoder
from logitlab.features.learning import learn_encoder, summarise
from logitlab.features.statistics import TrainingStatistics
from logitlab.logistic.centring import Centring
from logitlab.logistic.dependence import dependent_terms, gram_matrix
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import total_loss
from logitlab.models.classifier import Classifier, Fit, PenaltyScore
from logitlab.parallel.blocks import Blocks
from logitlab.parallel.resources import single_threaded_blas
from logitlab.solvers.solution import Solver
from logitlab.training import penalty_selection
from logitlab.training.inference import infer
from logitlab.training.logistic_fit import (
    LogisticFit,
    balancing,
    fit_logistic,
    penalty_of,
    require_optimum,
)

_MOST_CHECKED_TERMS = 2000  # for dependence, when a penalty makes it harmless


@dataclass(frozen=True)
class Encoded:
    encoder: Encoder
    rows: Problem  # by their own weights
    class_weights: Floats
    settings: ModelSettings

    @classmethod
    def learn(
        cls,
        blocks: Blocks[Rows],
        summary: TrainingStatistics,
        columns: Sequence[Column],
        settings: ModelSettings,
        reference: Mapping[str, str],
    ) -> "Encoded":
        encoder = learn_encoder(blocks, summary, columns, settings, reference)
        problem = Problem(
            blocks.derive(encoder.encode).kept(),
            classes=len(summary.class_weights),
            rows=summary.rows,
            terms=len(encoder.terms),
            dense_terms=encoder.dense_terms,
            cells=summary.rows * (encoder.dense_terms + len(encoder.categories)),
        )
        return cls(encoder, problem, summary.class_weights, settings)

    @property
    def class_factors(self) -> Floats | None:
        return balancing(self.class_weights) if self.settings.class_weight else None

    @property
    def problem(self) -> Problem:
        return self.rows.reweighted(self.class_factors)

    @property
    def scales(self) -> Floats:
        """Ones, because the encoder has scaled what should be scaled."""
        return np.ones(self.rows.terms - 1)

    def fit(self, settings: ModelSettings, solver: Solver) -> LogisticFit:
        penalty = penalty_of(settings, self.scales)
        return fit_logistic(self.problem, penalty, settings.firth, solver, self.encoder.terms)


def train_classifier(
    dataset: Dataset, settings: ModelSettings, solver: Solver
) -> tuple[Classifier, list[float]]:
    """The model, and the objective for each unit of weight before each iteration."""
    schema = dataset.schema
    with single_threaded_blas():
        summary = summarise(dataset.training, schema.features, len(schema.classes))
        if not summary.class_weights.all():
            name = schema.classes[int(summary.class_weights.argmin())]
            raise LogitlabError(
                f"every training row of the class {quoted(name)} has weight 0.",
                "Check {data.weight}.",
            )
        encoded = Encoded.learn(
            dataset.training, summary, schema.features, settings, schema.reference
        )
        scores = _penalty_scores(dataset, encoded, solver.settings.seed)
        settings = penalty_selection.with_best(settings, scores) if scores else settings
        fitted = encoded.fit(settings, solver)
        if solver.settings.method == "preconditioned":
            require_optimum(fitted)

        terms = encoded.encoder.terms
        dependent = _harmless_dependence(encoded) if settings.penalised else fitted.dependent
        fit = Fit(
            solver="firth" if settings.firth else solver.settings.method,
            rows=summary.rows,
            iterations=len(fitted.objectives),
            converged=fitted.termination_reason is None,
            termination_reason=fitted.termination_reason,
            settings=settings,
            penalty_scores=scores,
            class_weights=summary.class_weights.tolist(),
            deviance=2 * total_loss(encoded.rows, fitted.coefficients).value,
            dependent=None if dependent is None else _named(dependent, terms),
            dropped=list(fitted.dependent),
            separation=fitted.separation,
        )
        default_reference = None if settings.penalised else schema.classes[0]
        model = Classifier(
            target=schema.target,
            classes=schema.classes,
            reference=schema.reference.get(schema.target, default_reference),
            read=schema.read,
            encoder=encoded.encoder,
            coefficients=fitted.coefficients.tolist(),
            fit=fit,
        )
        inference = infer(model, encoded.problem, penalty_of(settings, encoded.scales), fitted.kept)
    model = model.model_copy(update={"fit": fit.model_copy(update={"inference": inference})})
    return model, (np.array(fitted.objectives) / summary.class_weights.sum()).tolist()


def encoded_folds(
    dataset: Dataset, settings: ModelSettings
) -> Iterator[tuple[Encoded, Blocks[Rows]]]:
    """For each fold that has every class: its own encoding, and the rows that it left out."""
    schema = dataset.schema
    for learning, held_out in dataset.cross_validation():
        summary = summarise(learning, schema.features, len(schema.classes))
        if summary.class_weights.all():
            yield (
                Encoded.learn(learning, summary, schema.features, settings, schema.reference),
                held_out,
            )


def _penalty_scores(dataset: Dataset, encoded: Encoded, seed: int) -> list[PenaltyScore]:
    settings = encoded.settings
    if "auto" not in (settings.l2, settings.l1):
        return []
    folds = (
        penalty_selection.Fold(
            fold.problem,
            fold.scales,
            held_out.derive(partial(_encode_weighted, fold.encoder, fold.class_factors)),
        )
        for fold, held_out in encoded_folds(dataset, settings)
    )
    pairs = penalty_selection.candidates(settings, encoded.problem, encoded.scales)
    return penalty_selection.score_penalties(folds, pairs, seed)


def _encode_weighted(encoder: Encoder, class_factors: Floats | None, rows: Rows) -> Design:
    design = encoder.encode(rows)
    return design if class_factors is None else design.reweighted(class_factors[rows.labels])


def _harmless_dependence(encoded: Encoded) -> dict[int, list[int]] | None:
    """Apart from each column's levels adding up to the intercept, which is by design."""
    problem, encoder = encoded.rows, encoded.encoder
    if problem.terms > min(_MOST_CHECKED_TERMS, problem.rows):
        return None
    checked = np.ones(problem.terms, bool)
    checked[[levels.start for levels in encoder.unreferenced_levels]] = False
    at = np.flatnonzero(checked)
    gram = gram_matrix(Centring.of(problem).problem(problem))[np.ix_(at, at)]
    return {int(at[term]): at[parts].tolist() for term, parts in dependent_terms(gram).items()}


def _named(dependent: dict[int, list[int]], terms: list[str]) -> dict[str, list[str]]:
    return {terms[term]: [terms[part] for part in parts] for term, parts in dependent.items()}
