"""The additive logistic model: choose its terms on a subsample, then fit it to all rows."""

from dataclasses import dataclass, replace

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks, in_threads
from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.settings import ModelSettings, SolverSettings
from logitlab.data.names import match_key
from logitlab.data.rows import Rows
from logitlab.model.encoder import Encoder
from logitlab.model.terms import Category, Interaction, Number, Spline
from logitlab.solvers.design import Problem
from logitlab.solvers.newton.curvature import Preconditioned
from logitlab.solvers.newton.descent import Descent, Stop
from logitlab.solvers.newton.solver import DEFAULT_GAP
from logitlab.solvers.objective import Iterate, Penalty, Solution
from logitlab.training.additive.assembly import Assembly, RidgeHessian, assemble
from logitlab.training.additive.axes import Axis, LevelAxis, NumberAxis, quantile_knots
from logitlab.training.additive.posterior import Component, Posterior
from logitlab.training.additive.selection import curved_columns, grow, useful_components
from logitlab.training.additive.subsample import Subsample, draw_subsample

# Choosing the shapes inverts a matrix of coefficients by coefficients some fifty times.
_MOST_LINEAR_COEFFICIENTS = 1000
_MOST_NAMED_COEFFICIENTS = 3000
_MOST_SAMPLED_LEVELS = 64  # of one category; they are enough to learn its variance
_MOST_SAMPLE_ROWS = 30_000  # a bend that these don't show is worth about 0.0003 in log-loss
_MOST_SAMPLE_CELLS = 4_000_000  # rows times linear coefficients
_ROUGH_GAP = 3e-7  # a predicted decrease that is small enough to tell which columns are useless
_SEGMENTS = 4  # knots at the quartiles give a curve 4 degrees of freedom
_SAMPLE_ROWS = 20_000  # they place a quartile to within half a percent of the rows


@dataclass(frozen=True)
class AdditiveFit:
    """The coefficients are γ·Tᵀ, where γ solves a ridge on X·T. See `Prior`."""

    assembly: Assembly
    problem: Problem  # whose matrix is X·T
    solution: Solution  # of γ
    hessian: RidgeHessian


def fit_additive(
    blocks: Blocks[Rows],
    encoder: Encoder,
    classes: int,
    settings: ModelSettings,
    solver: SolverSettings,
    class_factors: Floats | None = None,
    clusters: str | None = None,
    keeps_all: bool = False,
) -> AdditiveFit | None:
    """Return None if nothing was named, and the table is too wide for more than the linear model.

    Call it with BLAS at one thread. A number in `settings.l2` penalises the plain terms alone.
    """
    logits = 1 if classes == 2 else classes
    levels = sum(min(len(each.levels), _MOST_SAMPLED_LEVELS) for each in encoder.categories)
    size = logits * (encoder.dense_terms + levels)
    is_named = settings.names_shapes
    if size > _MOST_LINEAR_COEFFICIENTS and not is_named:
        return None
    most_rows = min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS // size)
    sample = draw_subsample(blocks, classes, most_rows, class_factors, solver.seed, clusters)
    if len(encoder.numbers) > sample.rows.cases.sum() and not is_named:
        return None
    _check_size(size)
    components = _required_components(encoder, sample, settings)
    _check_size(logits * sum(each.width for each in components))
    finds_pairs, learns_l2 = settings.interactions == "auto", settings.l2 == "auto"
    posterior = grow(Posterior.start(sample, components), finds_pairs, find_levels=learns_l2)
    curved = curved_columns(posterior)
    posterior = posterior.for_all_rows()
    if settings.l2 != "auto":
        posterior = _with_ridge(posterior, settings.l2, curved, settings.standardize)
    is_searched = "auto" in (settings.splines, settings.interactions) or not is_named

    assembly = assemble(encoder, posterior, curved)
    rows = assembly.encoder.problem(blocks, classes, sample.table_rows).reweighted(class_factors)
    hessian = RidgeHessian(posterior, assembly.priors)
    start = hessian.to_ridge(posterior.coefficients)
    descent = _descent(rows.transformed(assembly.transform), start, hessian)
    if is_searched and learns_l2 and not keeps_all:
        # All rows have their say in this, because a weak effect may not show in the subsample.
        rough = descent.run(unit_ridge(descent.problem), _ROUGH_GAP, solver.max_iter, Stop.DECREASE)
        kept = useful_components(hessian, rough.coefficients)
        if len(kept) < len(posterior.components):
            # The encoded rows serve again: no column of T reaches the terms that have left.
            columns = np.append(0, hessian.columns(kept))
            problem = rows.transformed(assembly.transform[:, columns])
            posterior = posterior.select(kept)
            assembly = assemble(encoder, posterior, curved)
            hessian = RidgeHessian(posterior, assembly.priors)
            descent = _descent(problem, rough.coefficients[:, columns], hessian)
    gap = DEFAULT_GAP if solver.tol is None else solver.tol
    solution = descent.run(unit_ridge(descent.problem), gap, solver.max_iter)
    if solution.converged and sample.table_rows <= most_rows:
        # Beside choosing the shapes on all these rows, one more step and its digit cost nothing.
        polished = descent.polish(unit_ridge(descent.problem), afresh=False)
        solution = replace(solution, coefficients=polished)
    for component in components:
        component.axes[0].release()
    return AdditiveFit(assembly, descent.problem, solution, hessian)


def unit_ridge(problem: Problem) -> Penalty:
    return Penalty.of(1, 0, np.ones(problem.terms - 1))


def _descent(problem: Problem, start: Floats, hessian: RidgeHessian) -> Descent:
    """The subsample's Hessian spares measuring one on X·T, which is dense and wide."""
    return Descent(problem, Iterate.at(problem, start), Preconditioned(hessian.solve, start.shape))


def _with_ridge(posterior: Posterior, l2: float, curved: set[Axis], standardize: bool) -> Posterior:
    """Give the plain terms this ridge. Set any earlier, a strong one would breed false curves."""
    variances = posterior.variances.copy()
    for at, component in enumerate(posterior.components):
        axis = component.axes[0]
        if component.is_linear and axis not in curved:
            variances[at] = 1 / l2
            if isinstance(axis, NumberAxis) and component.kind == "line":
                variances[at] *= (axis.unit / axis.number.scale) ** 2
            elif isinstance(axis, LevelAxis) and component.kind == "line":
                variances[at] *= (axis.unit / (axis.std if standardize else 1)) ** 2
    return replace(posterior, variances=variances)


def _check_size(coefficients: int) -> None:
    if coefficients > _MOST_NAMED_COEFFICIENTS:
        raise LogitlabError(
            f"the model has at least {coefficients:,} coefficients, and the limit with named "
            f"splines or interactions is {_MOST_NAMED_COEFFICIENTS:,}.",
            "Name fewer in {model.splines} and {model.interactions}, or use fewer columns.",
        )


def _required_components(
    encoder: Encoder, sample: Subsample, settings: ModelSettings
) -> list[Component]:
    """List the components of the linear model, and those that were asked for by name."""
    named = _named_splines(encoder, settings)
    axes: dict[str, Axis] = {}
    components = []

    def axis_of(number: Number) -> NumberAxis:
        may_bend = settings.splines == "auto" or number in named
        return NumberAxis(number, sample, may_bend, settings.min_level_rows)

    for number, axis in zip(encoder.numbers, in_threads(axis_of, encoder.numbers), strict=True):
        axes[axis.name] = axis
        components.append(Component("line", (axis.line,), required=True))
        for at in axis.jumps:
            components.append(Component("step", (axis.step(at, at + 1),), required=True))
        if number.flags_missing:
            components.append(Component("levels", (axis.missing,), required=True))
        if number in named and axis.may_bend:
            components.append(Component("curve", (axis.curve,), required=True))
    for category in encoder.categories:
        axes[category.column.name] = levels = LevelAxis(category, sample)
        if len(category.levels) == 2:
            components.append(Component("line", (levels.line,), required=True))
        else:
            indicators = levels.indicators(_MOST_SAMPLED_LEVELS)
            components.append(Component("levels", (indicators,), required=True))
    for pair in _named_pairs(encoder, settings):
        first, second = (axes[source.column.name].coarse for source in pair)
        components.append(Component.pair(first, second, required=True))
    return components


def _named_splines(encoder: Encoder, settings: ModelSettings) -> list[Number]:
    """Find the named numbers, each once. "auto" names none."""
    numbers = []
    for name in [] if settings.splines == "auto" else settings.splines:
        source = _source(encoder, name, "{model.splines}")
        if isinstance(source, Category):
            raise LogitlabError(
                f"{quoted(name)} holds categories, and only a number or a date can have a spline.",
                "Take it out of {model.splines}.",
            )
        if source not in numbers:
            numbers.append(source)
    return numbers


def _named_pairs(encoder: Encoder, settings: ModelSettings) -> list[list[Number | Category]]:
    """Find the named pairs, each once and in the order in which it was first given."""
    pairs: list[list[Number | Category]] = []
    for names in settings.interactions if isinstance(settings.interactions, list) else []:
        pair = [_source(encoder, name, "{model.interactions}") for name in names]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise LogitlabError(
                f"an interaction needs two different columns, not {', '.join(map(quoted, names))}.",
                "Fix {model.interactions}.",
            )
        if pair not in pairs and pair[::-1] not in pairs:
            pairs.append(pair)
    return pairs


def _source(encoder: Encoder, name: str, setting: str) -> Number | Category:
    sources: list[Number | Category] = [*encoder.numbers, *encoder.categories]
    for source in sources:
        if match_key(source.name) == match_key(name):
            return source
    hint = suggestion(name, [source.name for source in sources])
    raise LogitlabError(
        f"{quoted(name)} is not a feature that varies in the training rows. {hint}".strip(),
        f"Fix {setting}.",
    )


def fixed_terms(blocks: Blocks[Rows], encoder: Encoder, settings: ModelSettings) -> Encoder:
    """Add the named terms for a fit without a ridge, where the labels may choose nothing.

    The terms have full rank, with R's treatment contrasts. A spline replaces its column's plain
    term, in interactions too, and "auto" adds nothing.
    """
    if encoder.products:
        raise LogitlabError(
            "splines and interactions take the place of a polynomial degree.",
            "Set {model.degree} to 1, or {model.splines} and {model.interactions} to [].",
        )
    named = _named_splines(encoder, settings)
    curves = {}
    if named:
        sample = draw_subsample(blocks.derive(_without_labels), 1, _SAMPLE_ROWS, None, seed=0)
        curves = {number.name: _spline(number, sample, settings.min_level_rows) for number in named}
    pairs = []
    for pair in _named_pairs(encoder, settings):
        first, second = (curves.get(source.name, source) for source in pair)
        pairs.append(Interaction(first=first, second=second))
    numbers = [number for number in encoder.numbers if number.name not in curves]
    return encoder.replaced(numbers=numbers, splines=list(curves.values()), interactions=pairs)


def _without_labels(rows: Rows) -> Rows:
    return replace(rows, labels=np.zeros_like(rows.labels))


def _spline(number: Number, sample: Subsample, fewest_rows: int) -> Spline:
    knots = quantile_knots(
        sample.rows.numbers[number.name], sample.rows.cases, _SEGMENTS, fewest_rows
    )
    if len(knots) < 2:
        raise LogitlabError(
            f"too few rows differ in {quoted(number.name)} for a spline.",
            "Take it out of {model.splines}.",
        )
    return number.spline(knots, referenced=True)
