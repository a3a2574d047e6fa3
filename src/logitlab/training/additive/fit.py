"""The additive logistic model: choose its terms on a subsample, then fit it to all rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.cores import in_threads
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings, SolverSettings
from logitlab.data.rows import Rows
from logitlab.model.encoder import Encoder
from logitlab.model.terms import Number
from logitlab.solvers.design import Problem
from logitlab.solvers.newton.constrained import confine
from logitlab.solvers.newton.descent import Stop
from logitlab.solvers.newton.solver import DEFAULT_GAP
from logitlab.solvers.objective import Penalty, Solution
from logitlab.training.additive.assembly import (
    Assembly,
    Background,
    RidgeHessian,
    assemble,
    curved_columns,
)
from logitlab.training.additive.axes import SAMPLED_LEVELS, Axis, LevelAxis, NumberAxis
from logitlab.training.additive.background import Folds, shrunk_background, split_columns
from logitlab.training.additive.named import Named
from logitlab.training.additive.posterior import Component, Posterior, converge
from logitlab.training.additive.selection import grow, useful_components, without_useless
from logitlab.training.additive.shapes import plainest_shapes
from logitlab.training.additive.subsample import Subsample, draw_subsample

# Choosing the shapes inverts a matrix of terms by terms some fifty times.
_MOST_NAMED_TERMS = 3000
_MOST_SAMPLE_ROWS = 30_000  # a bend that these don't show is worth about 0.0003 in log-loss
_MOST_SAMPLE_CELLS = 4_000_000  # rows times linear coefficients
_THREADED_ROWS = 10_000  # on fewer, threads mostly wait for each other's Python
_ROUGH_GAP = 1e-6  # a predicted decrease that is small enough to judge columns and shapes


@dataclass(frozen=True)
class AdditiveFit:
    """The coefficients are γ·Tᵀ, where γ solves a ridge on X·T within a cone. See `Prior`."""

    assembly: Assembly
    problem: Problem  # whose matrix is X·T
    solution: Solution  # of γ
    loss: float  # without the penalty
    hessian: RidgeHessian
    pull: Floats | None  # see `Projection.pull`; None if no shape constraint binds
    straight: "AdditiveFit | None" = None  # the same without curves and pairs


@dataclass(frozen=True)
class AdditiveFitter:
    """A number in `settings.l2` penalises the plain terms alone."""

    blocks: Blocks[Rows]
    classes: int
    settings: ModelSettings
    solver: SolverSettings
    class_factors: Floats | None = None
    clusters: str | None = None  # the column whose rows are not independent
    keeps_all: bool = False  # the user listed the columns, so none may leave the model

    def fit(self, linear: Encoder, folds: Folds, with_straight: bool = False) -> AdditiveFit:
        """Call with BLAS at one thread. Only a wide table needs the folds."""
        settings, named = self.settings, Named.of(linear, self.settings)
        if named.signs and self.classes > 2:
            raise LogitlabError(
                "a required direction is that of the positive class's risk, and the target has "
                f"{self.classes} classes.",
                "Empty {model.monotone}.",
            )
        if settings.l2 == "auto" and not settings.standardize:
            linear = _standardised(linear)
        shaped, background = split_columns(self.blocks, linear, self.classes, named.columns)
        sample = self._subsample(shaped)
        plain, bent = _required_components(shaped, sample, settings, named)
        lines = converge(Posterior.start(sample, plain))
        drops = self._drops_columns and sample.has_all_rows
        grown = grow(lines, bent, settings.most_pairs, settings.l2 == "auto", drops)
        if background and settings.l2 != "auto":
            background = replace(background, std=1 / math.sqrt(settings.l2))
        elif background:
            background, helps = shrunk_background(
                self._for_all_rows(grown), background, folds, self.class_factors
            )
            background = background if helps or not self._drops_columns else None
        fit = self._fit_all_rows(grown, background, named, self.solver.tol)
        if with_straight and fit.assembly.encoder.curves_and_pairs:
            lines = without_useless(lines) if drops else lines
            straight = self._fit_all_rows(lines, background, named, _ROUGH_GAP)
            fit = replace(fit, straight=straight)
        for component in plain:
            component.axes[0].release()
        return fit

    @property
    def _drops_columns(self) -> bool:
        return self.settings.seeks_shapes and self.settings.l2 == "auto" and not self.keeps_all

    def _subsample(self, shaped: Encoder) -> Subsample:
        levels = sum(min(each.width, SAMPLED_LEVELS) for each in shaped.categories)
        size = (1 if self.classes == 2 else self.classes) * (shaped.dense_terms + levels)
        most_rows = min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS // size)
        blocks = self.blocks.derive(methodcaller("only", {*shaped.shapes, self.clusters}))
        return draw_subsample(
            blocks, self.classes, most_rows, self.class_factors, self.solver.seed, self.clusters
        )

    def _for_all_rows(self, posterior: Posterior) -> Posterior:
        """Also give the plain terms any fixed ridge. Set earlier, it could breed false curves."""
        posterior, l2 = posterior.for_all_rows(), self.settings.l2
        if l2 == "auto":
            return posterior
        variances, curved = posterior.variances.copy(), curved_columns(posterior)
        for at, component in enumerate(posterior.components):
            axis = component.axes[0]
            if component.is_linear and axis.name not in curved:
                variances[at] = 1 / l2
                if isinstance(axis, NumberAxis) and component.kind == "line":
                    variances[at] *= (axis.unit / axis.number.scale) ** 2
                elif isinstance(axis, LevelAxis) and component.kind == "line":
                    variances[at] *= (
                        axis.unit / (axis.std if self.settings.standardize else 1)
                    ) ** 2
        return replace(posterior, variances=variances)

    def _fit_all_rows(
        self, sampled: Posterior, background: Background | None, named: Named, gap: float | None
    ) -> AdditiveFit:
        """All rows have their say in which columns stay and in the shapes, because a weak effect
        may not show in the subsample."""
        posterior = self._for_all_rows(sampled)
        sample, assembly = posterior.sample, assemble(posterior, background)
        rows = assembly.encoder.problem(self.blocks, self.classes, sample.table_rows)
        rows = rows.reweighted(self.class_factors)
        hessian = RidgeHessian(posterior, assembly)
        descent = hessian.descent(rows.transformed(assembly.transform))
        ridge = unit_ridge(descent.problem)
        here = descent.run(ridge, _ROUGH_GAP, self.solver.max_iter, Stop.DECREASE).coefficients

        if self._drops_columns and not sample.has_all_rows:
            means = here[:, hessian.sampled] * hessian.stds
            kept, _ = useful_components(posterior, means, sample.dispersion)
            if len(kept) < len(posterior.components):
                # The encoded rows serve again: no column of T reaches the terms that have left.
                others = range(len(posterior.components), len(assembly.priors))
                columns = np.append(0, hessian.columns([*kept, *others]))
                problem = rows.transformed(assembly.transform[:, columns])
                posterior = posterior.select(kept)
                assembly = assemble(posterior, background)
                hessian, ridge = RidgeHessian(posterior, assembly), unit_ridge(problem)
                descent = hessian.descent(problem, here[:, columns])

        projection = None
        if self.classes == 2 and (
            cone := plainest_shapes(assembly, hessian, descent.iterate, named.signs)
        ):
            projection = confine(descent, cone)
        solution = descent.run(ridge, DEFAULT_GAP if gap is None else gap, self.solver.max_iter)
        pull = projection.pull if projection and len(projection.rows) else None
        return AdditiveFit(
            assembly, descent.problem, solution, descent.iterate.loss.value, hessian, pull
        )


def _standardised(encoder: Encoder) -> Encoder:
    """A learnt penalty doesn't depend on the columns' units, and neither may the background's."""
    numbers = [
        each.model_copy(update={"centre": each.mean, "scale": each.std or 1})
        for each in encoder.numbers
    ]
    return encoder.replaced(numbers=numbers)


def unit_ridge(problem: Problem) -> Penalty:
    return Penalty.of(1, 0, np.ones(problem.terms - 1))


def _required_components(
    encoder: Encoder, sample: Subsample, settings: ModelSettings, named: Named
) -> tuple[list[Component], list[Component]]:
    """List the components of the linear model, and the curves and pairs that were named."""
    required = partial(Component, required=True)

    def axis_of(number: Number) -> NumberAxis:
        may_bend = settings.splines == "auto" or number.name in named.splines
        return NumberAxis(number, sample, may_bend, settings.min_level_rows)

    axes: dict[str, Axis] = {}
    plain, bent = [], []
    mapped: Callable[..., Iterator[NumberAxis]] = map
    if len(sample.rows) > _THREADED_ROWS:
        mapped = in_threads
    for axis in mapped(axis_of, encoder.numbers):
        axes[axis.name], axis.is_ordered = axis, axis.name in named.signs
        plain.append(required("line", (axis.line,)))
        if axis.number.flags_missing:
            plain.append(required("levels", (axis.missing,)))
        if axis.name in named.splines and axis.may_bend:
            bent.append(required("curve", (axis.curve,)))
    codes = (flag for flag in encoder.flags if flag.code is not None)
    plain += [required("levels", (Axis(flag, sample).level(0),)) for flag in codes]
    for category in encoder.categories:
        axes[category.name] = levels = LevelAxis(category, sample)
        if len(category.levels) == 2:
            plain.append(required("line", (levels.line,)))
        else:
            plain.append(required("levels", (levels.indicators(SAMPLED_LEVELS),)))
    bent += [
        Component.pair(axes[one].coarse, axes[other].coarse, True) for one, other in named.pairs
    ]
    if (terms := sum(each.width for each in plain + bent)) > _MOST_NAMED_TERMS:
        raise LogitlabError(
            f"the named shapes and their columns make {terms:,} terms, and the limit is "
            f"{_MOST_NAMED_TERMS:,}.",
            "Name fewer in {model.splines} and {model.interactions}.",
        )
    return plain, bent
