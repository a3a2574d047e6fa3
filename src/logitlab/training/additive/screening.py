"""Which curves, steps and pairs are worth a closer look, by cheap score tests on the residuals."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.training.additive.axes import Directions, LevelAxis, NumberAxis
from logitlab.training.additive.posterior import (
    INTERCEPT_PRECISION,
    VARIANCES,
    Component,
    Posterior,
    Proposal,
    averaged,
    by_effect,
    log_factors,
    row_blocks,
    singles,
    stacked,
)
from logitlab.training.additive.subsample import Singles

LEAST_SCREENED = -1.0  # a log Bayes factor, below which the rows speak against a component
_UNUSUAL_LEVELS = 3  # the prior odds allow for so many in a table
_PLAUSIBLE = 1.0  # a step rises over all places within this of the best, in log Bayes factor
_MOST_FUNCTIONS = 128  # of all screened columns; the cost grows with the square of this
_MOST_PROPOSALS = 40
_VARIANCES = VARIANCES[1::2]  # half the grid is fine enough to screen pairs
_OVERLAP = 2.0  # in log Bayes factor: what screening loses by ignoring a pair's coarse surface


def screen_levels(posterior: Posterior) -> Iterator[Proposal]:
    """Propose each category's most unusual level. All levels share one variance, which many quiet
    ones would make too small for a single strong one."""
    by_row = _by_row(posterior)
    columns = {
        axis: own
        for (axis, *others), own in by_effect(posterior.components).items()
        if not others and isinstance(axis, LevelAxis) and len(axis.shares) > 2
    }
    levels = sum(len(axis.shares) for axis in columns)
    for axis, own in columns.items():
        factors = _ColumnScores(posterior, own, by_row).of_levels()
        factors[[posterior.components[at].sides[0].kept[0] for at in own[1:]]] = -np.inf  # found
        level = Component("level", (axis.level(int(factors.argmax())),))
        yield Proposal(level, float(factors.max()), math.ceil(levels / _UNUSUAL_LEVELS))


def screen_bends(posterior: Posterior, refines: bool = True) -> list[Proposal]:
    """Propose a curve for each number without one, the likeliest first; then steps and detail."""
    columns = {
        axis: own
        for (axis, *others), own in by_effect(posterior.components).items()
        if not others and isinstance(axis, NumberAxis) and axis.may_bend and len(axis.positions) > 2
    }
    by_row = _by_row(posterior)
    curves, refinements = [], []
    for axis, own in columns.items():
        scores = _ColumnScores(posterior, own, by_row)
        kinds = {posterior.components[at].kind for at in own}
        if "curve" not in kinds:
            curve = Component("curve", (axis.curve,))
            curves.append(Proposal(curve, float(averaged(scores.of(axis.curve))), len(columns)))
        elif refines and "detail" not in kinds and axis.detail.width:
            detail = Component("detail", (axis.detail,))
            refinements.append(
                Proposal(detail, float(averaged(scores.of(axis.detail))), len(columns))
            )
        refinements += _best_step(axis, scores, len(columns)) if refines else []
    return sorted(curves, key=lambda each: -each.screened) + refinements


def _by_row(posterior: Posterior) -> Floats:
    """Return each row's information and residuals. A close fit leaves smaller residuals than the
    information expects, which would hide every effect, so they are scaled up to it."""
    residuals = posterior.residuals / math.sqrt(posterior.residual_ratio)
    return np.vstack([posterior.row_information, residuals]).T.copy()


class _ColumnScores:
    """Log Bayes factors for functions of one column, allowing only for its own components."""

    def __init__(self, posterior: Posterior, own: list[int], by_row: Floats) -> None:
        components = [posterior.components[at] for at in own]
        axis = components[0].axes[0]
        variances = posterior.variances[own] * axis.design_effect
        sums = (axis.transposed @ by_row).T / axis.design_effect
        self._information, self._residuals = sums[: len(sums) // 2], sums[len(sums) // 2 :]
        ones = np.ones((len(axis.shares), 1))
        table = np.hstack([ones, *(each.sides[0].table for each in components)])
        ridge = np.repeat(1 / variances, [each.width for each in components])
        self._weighted = self._information[:, :, None] * table
        precision = table.T @ self._weighted + np.diag(np.append(INTERCEPT_PRECISION, ridge))
        self._covariance = np.linalg.inv(precision)

    def of(self, directions: Directions) -> Floats:
        """Return these functions' joint log Bayes factor, for each variance."""
        table = directions.table
        sums = (self._information @ table**2, table.T @ self._weighted, self._residuals @ table)
        return self._log_factors(*sums).sum(axis=1)

    def of_steps(self, segments: int) -> Floats:
        """Return the log Bayes factor of a step in each segment."""
        parts = (self._information, self._weighted, self._residuals)
        sums = (each[:, : segments + 1].cumsum(axis=1)[:, 1:] for each in parts)
        return averaged(self._log_factors(*sums))

    def of_levels(self) -> Floats:
        """Return the log Bayes factor of each level by itself."""
        return averaged(self._log_factors(self._information, self._weighted, self._residuals))

    def _log_factors(self, squares: Floats, overlaps: Floats, scores: Floats) -> Floats:
        explained = ((overlaps @ self._covariance) * overlaps).sum(axis=2)
        return log_factors(squares - explained, scores).sum(axis=1)


def _best_step(axis: NumberAxis, scores: _ColumnScores, rivals: int) -> list[Proposal]:
    """Propose the likeliest step. The less sure its place along the ranks, the wider its rise."""
    widths = np.diff(axis.positions)
    factors = scores.of_steps(len(widths)) + np.log(widths / widths.mean())
    best, overall = factors.argmax(), float(averaged(factors))
    if overall < LEAST_SCREENED:
        return []
    unlikely = np.flatnonzero(factors < factors[best] - _PLAUSIBLE)
    start = unlikely[unlikely < best].max(initial=-1) + 1
    step = axis.step(start, unlikely[unlikely > best].min(initial=len(factors)))
    search_cost = max(float(averaged(scores.of(step))) - overall, 0)
    return [Proposal(Component("step", (step,)), overall, rivals, search_cost)]


def screen_pairs(posterior: Posterior) -> Iterator[Proposal]:
    """Propose the best products of two columns' coarse functions, or of steps already found.

    Columns with strong effects interact more often (effect heredity: Chipman, 1996), so a pair's
    prior probability falls with the product of its columns' ranks.
    """
    sides = _strongest_sides(posterior)
    if len(sides) < 2:
        return
    widths = [side.width for side in sides]
    values = stacked((side.values for side in sides), sum(widths), len(posterior.sample.rows))
    # Centred where the rows are informative, a product has little in common with its factors.
    weights = posterior.row_information.sum(axis=0) + np.finfo(np.float32).eps
    values -= (values @ (weights / weights.sum()).astype(np.float32))[:, None]
    effects = np.repeat([side.axis.design_effect for side in sides], widths)
    factors = _product_log_factors(posterior, values, values, np.minimum.outer(effects, effects))
    starts = np.cumsum([0, *widths[:-1]])
    ones, others = np.triu_indices(len(sides), 1)
    factors = np.add.reduceat(np.add.reduceat(factors, starts, axis=1), starts, axis=2)
    screened = averaged(factors[:, ones, others])
    rank_products = (ones + 1) * (others + 1)
    rivals = rank_products * (1 / rank_products).sum()

    present = {each.sides for each in posterior.components}
    best = np.argsort(np.log(rivals) - screened, kind="stable")[:_MOST_PROPOSALS]
    for at in best[screened[best] > LEAST_SCREENED]:  # which spares building hopeless pairs
        pair = Component.pair(sides[ones[at]], sides[others[at]])
        if pair.axes[0] is pair.axes[1]:
            continue
        # Two lines' product has one coefficient, so it wins wherever it is enough.
        lines = tuple(
            side.axis.straight if side is side.axis.coarse else side for side in pair.sides
        )
        for form in dict.fromkeys([pair.sides, lines]):
            if form not in present:
                yield Proposal(Component("pair", form), screened[at], rivals[at])


def screen_pair_details(posterior: Posterior) -> Iterator[Proposal]:
    """Propose a finer surface for each pair that has a coarse one.

    A required direction would flatten most of that detail, and make the fit many times slower.
    """
    present = {each.sides for each in posterior.components}
    pairs = [each.sides for each in posterior.components if each.kind == "pair"]
    for sides in pairs:
        first, second = (side.axis.fine if side is side.axis.coarse else side for side in sides)
        if (first, second) not in present and not (first.axis.is_ordered or second.axis.is_ordered):
            detail = Component("pair detail", (first, second))
            factors = _product_log_factors(
                posterior, first.values, second.values, detail.design_effect
            )
            screened = float(averaged(factors.sum(axis=(1, 2)))) + _OVERLAP
            yield Proposal(detail, screened, len(pairs))


def _product_log_factors(
    posterior: Posterior, first: Singles, second: Singles, design_effects: Floats | float
) -> Floats:
    """Score each product as if all were uncorrelated. The shape is (variances, first, second)."""
    information, scores = np.zeros((2, posterior.sample.logits, len(first), len(second)))
    roots, residuals = np.sqrt(singles(posterior.row_information)), singles(posterior.residuals)
    for rows in row_blocks(first):
        left, right = first[:, rows], second[:, rows]
        squares = left**2
        for at, root in enumerate(roots[:, rows]):
            # NumPy computes only half of an array's product with itself.
            scaled = squares * root
            information[at] += np.dot(scaled, (scaled if first is second else right**2 * root).T)
            scores[at] += (left * residuals[at, rows]) @ right.T
    return log_factors(information / design_effects, scores / design_effects, _VARIANCES).sum(
        axis=1
    )


def _strongest_sides(posterior: Posterior) -> list[Directions]:
    """Rank the columns by the variance of their own effects, and keep as many as are screened."""
    squares = (posterior.coefficients**2).sum(axis=0)
    strengths: dict[Directions, float] = defaultdict(float)
    for component, edge in zip(posterior.components, posterior.edges, strict=False):
        axis, side = component.axes[0], component.sides[0]
        has_sides = axis.has_knots if isinstance(axis, NumberAxis) else isinstance(axis, LevelAxis)
        if len(component.axes) == 1 and has_sides:
            variances = axis.shares @ side.table**2 - (axis.shares @ side.table) ** 2
            strength = variances @ squares[edge : edge + side.width]
            strengths[axis.coarse] += strength
            if component.kind == "step":
                strengths[side] += strength
    sides = sorted(strengths, key=lambda side: -strengths[side])
    widths = np.cumsum([side.width for side in sides])
    return sides[: np.searchsorted(widths, _MOST_FUNCTIONS, side="right")]
