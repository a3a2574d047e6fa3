"""A whole fit: prepare the rows, choose any `auto` penalty by cross-validation, and solve.

The pipeline and the estimator both go through here, each with its own kind of input and folds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from logitlab.base.arrays import Floats
from logitlab.base.settings import ModelSettings
from logitlab.logistic.design import Problem, by_class_weight
from logitlab.logistic.loss import Penalty
from logitlab.models.classifier import PenaltyScore
from logitlab.solvers.solution import Solver
from logitlab.training import penalty_selection
from logitlab.training.logistic_fit import LogisticFit, balancing, fit_logistic, penalty_of
from logitlab.training.preparation import Input, Prepared


@dataclass(frozen=True)
class TunedFit:
    problem: Problem  # with any class weights
    penalty: Penalty
    settings: ModelSettings  # with `auto` penalties replaced by those chosen
    penalty_scores: list[PenaltyScore]
    fitted: LogisticFit


@dataclass(frozen=True)
class Tuner(Generic[Input]):
    prepare: Callable[[Input], Prepared[Input] | None]
    settings: ModelSettings
    solver: Solver
    class_factors: Floats | None = None  # given ones, in place of `settings.class_weight`
    grid: Sequence[float] | None = None

    def fit(self, prepared: Prepared[Input], folds: Iterable[tuple[Input, Input]]) -> TunedFit:
        """Call with BLAS at one thread. `folds` are pairs of rows to learn from and to judge by."""
        settings, scores = self.settings, []
        problem = prepared.rows.reweighted(self._factors(prepared))
        if "auto" in (settings.l2, settings.l1):
            pairs = penalty_selection.candidates(settings, problem, prepared.scales, self.grid)
            seed = self.solver.settings.seed
            scores = penalty_selection.score_penalties(self._folds(folds), pairs, seed)
            settings = penalty_selection.with_best(settings, scores)
        penalty = penalty_of(settings, prepared.scales)
        fitted = fit_logistic(problem, penalty, settings.firth, self.solver, prepared.terms)
        return TunedFit(problem, penalty, settings, scores, fitted)

    def _factors(self, prepared: Prepared[Input]) -> Floats | None:
        return (
            balancing(prepared.class_weights) if self.settings.class_weight else self.class_factors
        )

    def _folds(self, folds: Iterable[tuple[Input, Input]]) -> Iterator[penalty_selection.Fold]:
        """Each learns its own encoding. One that lacks a class is passed over."""
        for learning, judging in folds:
            if (fold := self.prepare(learning)) is not None:
                factors = self._factors(fold)
                held_out = by_class_weight(fold.encode(judging), factors)
                yield penalty_selection.Fold(fold.rows.reweighted(factors), fold.scales, held_out)
