"""A whole fit: encode the rows, choose the shapes or any `auto` penalty, and solve.

The pipeline and the estimator both go through here, each with its own kind of input and folds.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, listed
from logitlab.base.resources import progress
from logitlab.base.settings import ModelSettings
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.model.classifier import PenaltyScore
from logitlab.model.encoder import Encoder
from logitlab.solvers.design import Design, Problem, by_class_weight
from logitlab.solvers.newton.solver import solve_path
from logitlab.solvers.objective import Penalty, Solver, total_loss
from logitlab.training.codes import with_found_codes
from logitlab.training.encoding import learn_encoder, summarise, with_missing_shares
from logitlab.training.logistic_fit import (
    LogisticFit,
    balancing,
    fit_logistic,
    held_out_losses,
    penalty_of,
    termination_reason,
)

Input = TypeVar("Input")  # blocks of rows, or the estimator's matrix
_RIDGE_GRID = np.logspace(4, -4, 17)
_LASSO_SHARES = np.logspace(0, -4, 17)  # of the least l1 that makes every slope zero
_TIE = 1e-7  # share of the loss within which the solver's tolerance decides


@dataclass(frozen=True)
class Prepared(Generic[Input]):
    source: Input  # the rows that are fitted
    rows: Problem  # by their own weights
    class_weights: Floats  # the summed row weights of each class
    scales: Floats  # by which the penalty weighs each term
    encoder: Encoder | None = None  # a matrix is used as it is
    class_rows: list[int] = field(default_factory=list)  # in which a count is that many
    incomplete: int = 0  # cases left out for a missing value
    incomplete_columns: Sequence[str] = ()
    whole_class_weights: list[float] | None = None  # with those cases

    def encode(self, more: Any) -> Blocks[Design]:
        if self.encoder is None:
            return Problem.in_memory(more, self.rows.classes).blocks
        return more.derive(self.encoder.encode)


def prepare_rows(
    columns: Sequence[Column],
    classes: int,
    settings: ModelSettings,
    reference: Mapping[str, str],
    blocks: Blocks[Rows],
    is_stored: bool = True,
    blurred: Sequence[str] = (),
    finds_codes: bool = True,
) -> Prepared[Blocks[Rows]] | None:
    """Learn an encoder from these rows, and encode them. Return None if some class has no row."""
    statistics = whole = summarise(blocks, columns, classes)
    if finds_codes and (coded := with_found_codes(columns, whole, settings)):
        columns = coded
        statistics = whole = summarise(blocks, columns, classes)
    if not whole.class_weights.all():
        return None
    if incomplete := [] if settings.penalised else whole.incomplete_columns(columns):
        # A filled value leaves its row's confounding in place, and p-values would mislead.
        blocks = complete_rows(blocks, incomplete)
        statistics = summarise(blocks, columns, classes)
        if not statistics.class_weights.all():
            raise LogitlabError(
                "a fit with p-values uses only complete rows, and some class has none: there are "
                f"missing values in {listed(incomplete)}.",
                "List the emptiest in {data.drop}, or set {model.l2} above 0.",
            )
    # New tables are compared with all training rows, also those that the fit leaves out.
    if is_stored:
        columns = with_missing_shares(columns, whole)
    encoder = learn_encoder(blocks, statistics, columns, settings, reference, is_stored, blurred)
    if settings.names_shapes and not settings.learns_shapes:
        from logitlab.training.additive.named import fixed_terms

        encoder = fixed_terms(blocks, encoder, settings)
    return Prepared(
        source=blocks,
        rows=encoder.problem(blocks, classes, statistics.rows),
        class_weights=statistics.class_weights,
        scales=np.ones(len(encoder.terms) - 1),  # the encoder has scaled what should be scaled
        encoder=encoder,
        class_rows=statistics.class_cases.astype(int).tolist(),
        incomplete=whole.cases - statistics.cases,
        incomplete_columns=incomplete,
        whole_class_weights=whole.class_weights.tolist() if incomplete else None,
    )


def complete_rows(blocks: Blocks[Rows], names: Sequence[str]) -> Blocks[Rows]:
    """Keep the rows that have a value in each of these columns."""
    return blocks.derive(partial(Rows.complete, names=names)) if names else blocks


if TYPE_CHECKING:
    from logitlab.training.additive.fit import AdditiveFit


@dataclass(frozen=True)
class TunedFit:
    encoder: Encoder | None  # a matrix has none
    rows: Problem  # by their own weights, without any class weights
    settings: ModelSettings  # with `auto` penalties replaced by those chosen
    fitted: LogisticFit
    penalty_scores: list[PenaltyScore] = field(default_factory=list)
    additive: "AdditiveFit | None" = None
    left_out_terms: Encoder | None = None  # the columns that don't help prediction
    loss: float | None = None  # on `rows`, if the solver has summed it
    straight: "TunedFit | None" = None

    @property
    def left_out(self) -> list[str]:
        return [each.name for each in self.left_out_terms.columns] if self.left_out_terms else []


@dataclass(frozen=True)
class Tuner(Generic[Input]):
    prepare: Callable[[Input], Prepared[Input] | None]
    settings: ModelSettings
    solver: Solver
    class_factors: Floats | None = None  # given ones, in place of `settings.class_weight`
    grid: Sequence[float] | None = None
    clusters: str | None = None  # the column whose rows are not independent
    with_straight: bool = False  # also fit an additive model without its curves and pairs
    keeps_all: bool = False  # the user listed the columns, so none may leave the model
    column_names: Sequence[str] | None = None  # of a matrix

    def fit(self, prepared: Prepared[Input], folds: Iterable[tuple[Input, Input]]) -> TunedFit:
        """Call with BLAS at one thread. `folds` are pairs of rows to learn from and to judge by."""
        settings, scores = self.settings, []
        is_textbook = self.solver.settings.method != "preconditioned"
        if settings.learns_shapes and (settings.names_shapes or not is_textbook):
            return self._fit_additive(prepared, folds)
        problem = prepared.rows.reweighted(self._factors(prepared))
        if "auto" in (settings.l2, settings.l1):
            scores = self._cross_validate(self._candidates(problem, prepared.scales), folds)
            # Among penalties that tie, to within the solver's tolerance, the strongest wins.
            tie = min(each.log_loss for each in scores) * (1 + _TIE)
            l2, l1 = max((each.l2, each.l1) for each in scores if each.log_loss <= tie)
            settings = settings.model_copy(update={"l2": l2, "l1": l1})
        penalty = penalty_of(settings, prepared.scales)
        names = prepared.encoder.terms[1:] if prepared.encoder else self.column_names
        fitted = fit_logistic(problem, penalty, settings.firth, self.solver, names)
        return TunedFit(prepared.encoder, prepared.rows, settings, fitted, scores)

    def _fit_additive(self, prepared: Prepared[Input], folds: Any) -> TunedFit:
        # Imported here, so that a linear fit doesn't wait for it.
        from logitlab.training.additive.fit import AdditiveFitter, unit_ridge

        settings, solver, linear = self.settings, self.solver.settings, prepared.encoder
        if solver.method != "preconditioned":
            raise LogitlabError(
                f"{solver.method} can't learn the penalties of splines and interactions, or keep "
                "to a direction.",
                "Empty {model.splines}, {model.interactions} and {model.monotone}, or set "
                "{train_gd.solver} to auto and {train_gd.learning_rate} to null.",
            )
        assert linear is not None
        blocks, classes = cast(Blocks[Rows], prepared.source), prepared.rows.classes
        factors = self._factors(prepared)

        def tuned(found: "AdditiveFit", straight: TunedFit | None = None) -> TunedFit:
            encoder, problem, solution = found.assembly.encoder, found.problem, found.solution
            reason = termination_reason(solution, solver)
            fitted = LogisticFit(
                problem, unit_ridge(problem), solution, found.assembly.to_terms, reason
            )
            rows = encoder.problem(blocks, classes, problem.rows)
            left_out = linear.shapes.keys() - encoder.shapes.keys()
            return TunedFit(
                encoder,
                rows,
                settings,
                fitted,
                additive=found,
                left_out_terms=linear.only(left_out) if left_out else None,
                loss=found.loss if factors is None else None,
                straight=straight,
            )

        fitter = AdditiveFitter(
            blocks, classes, settings, solver, factors, self.clusters, self.keeps_all
        )
        found = fitter.fit(linear, folds, self.with_straight)
        return tuned(found, tuned(found.straight) if found.straight else None)

    def _factors(self, prepared: Prepared[Input]) -> Floats | None:
        if self.settings.class_weight:
            return balancing(prepared.class_weights)
        return self.class_factors

    def _candidates(self, problem: Problem, scales: Floats) -> list[tuple[float, float]]:
        """List the pairs (l2, l1) to try: the strongest first, and each next to the one before."""
        l2, l1 = self.settings.l2, self.settings.l1

        def values(usual: Floats) -> list[float]:
            if self.grid is not None:
                return sorted(map(float, self.grid), reverse=True)
            # Rounded, so that the grid is the same on every machine and can be typed as a param.
            return [float(f"{value:.3g}") for value in usual[:: 2 if l2 == l1 else 1]]

        ridges = values(_RIDGE_GRID) if l2 == "auto" else [l2]
        lassos = values(_strongest_lasso(problem, scales) * _LASSO_SHARES) if l1 == "auto" else [l1]
        return [
            (ridge, lasso)
            for turn, ridge in enumerate(ridges)
            for lasso in lassos[:: -1 if turn % 2 else 1]
        ]

    def _cross_validate(
        self, pairs: Sequence[tuple[float, float]], folds: Iterable[tuple[Input, Input]]
    ) -> list[PenaltyScore]:
        """Each fold learns its own encoding. One that lacks a class is passed over."""
        totals = np.zeros(len(pairs) + 1)
        for learning, judging in folds:
            if (fold := self.prepare(learning)) is None:
                continue
            factors, seed = self._factors(fold), self.solver.settings.seed
            penalties = (
                Penalty.of(*each, fold.scales) for each in progress(pairs, "cross-validating")
            )
            path = np.array(list(solve_path(fold.rows.reweighted(factors), penalties, seed)))
            held_out = by_class_weight(fold.encode(judging), factors)
            totals += held_out.sum(partial(held_out_losses, path, fold.rows.rows))
        if not totals[-1]:
            raise LogitlabError(
                "there are too few training rows to cross-validate: every fold lacks a class.",
                "Give {model.l2} and {model.l1} as numbers.",
            )
        return [
            PenaltyScore(l2=l2, l1=l1, log_loss=loss)
            for (l2, l1), loss in zip(pairs, totals[:-1] / totals[-1], strict=True)
        ]


def _strongest_lasso(problem: Problem, scales: Floats) -> float:
    """Find the least l1 that keeps every slope at zero: the largest gradient there."""
    totals = problem.blocks.sum(partial(_class_totals, problem.classes))
    intercepts = problem.zeros()
    intercepts[:, 0] = np.log(totals / totals[0])[-problem.logits :]
    slopes = np.abs(total_loss(problem, intercepts).gradient[:, 1:]) / scales
    return 1.01 * float(slopes.max(initial=0)) or 1.0


def _class_totals(classes: int, block: Design) -> Floats:
    return np.bincount(block.labels, block.weights, classes).astype(np.float64)
