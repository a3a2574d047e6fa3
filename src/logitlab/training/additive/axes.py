"""A column on the subsample: the functions of it from which effects are built.

A curve's prior is like a random walk along the column's ranks, whose eigenfunctions are cosines.
With each cosine scaled by its prior standard deviation, the prior is a plain ridge.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from logitlab.base.arrays import Floats, Integers
from logitlab.model.drift import far_limits
from logitlab.model.encoder import sparse_matrix
from logitlab.model.terms import OTHER, Category, Factor, Flag, Number, Spline
from logitlab.training.additive.knots import CURVE_SEGMENTS, quantile_knots, rank_positions, thinned
from logitlab.training.additive.subsample import Singles, Subsample

SAMPLED_LEVELS = 64  # of one category; they are enough to learn its variance
_GRID_SEGMENTS = 240  # a step can then be placed to within a percent of the rows
_PAIR_SEGMENTS = 12  # a pair stores the square of this. It also has so many of a column's levels
_COSINES = 8  # of a curve. A pair has half as many for each column, or all if it needs detail
_DETAIL_COSINES = 20  # the highest frequency of a curve that needs detail
# Standardising would make a large effect likely for a rare flag or a long tail. These bound it.
_LEAST_VARIANCE = 0.3
_MOST_UNITS = 5  # of a line's scale that may lie between the outer knots
_MOST_PLAIN_STD = 1e4  # in units, of a line with outliers; more could overflow single precision
_TAIL_SHARE = 0.005  # of the ranks, left beyond each outer knot so that its normal score is finite
_TINY = 1e-12  # a share for every knot, in case the sample holds only missing values


@dataclass(frozen=True, eq=False)
class Directions:
    """A few functions of one column."""

    axis: "Axis"
    table: Floats  # of shape (the axis's terms, functions)
    kept: Integers  # the knots or levels that it takes to store them
    known: Singles | None = None  # their values on the subsample, if the table doesn't give them

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def values(self) -> Singles:
        """The functions on the subsample, of shape (functions, rows). Keeping them would double
        the memory of a fit, and save it little time."""
        if self.known is not None:
            return self.known
        return np.ascontiguousarray((self.axis.matrix @ self.table).T, np.float32)


class Axis:
    """One column in the finest terms that it could have: all levels, or a dense grid of knots.

    A special code's flag has a plain axis of its own.
    """

    is_ordered = False  # `model.monotone` gives it a direction

    def __init__(self, finest: Factor, sample: Subsample) -> None:
        self.name, self.finest, self._sample = finest.name, finest, sample
        self.matrix = sparse_matrix([finest.values(sample.rows)])
        self.transposed = self.matrix.T
        self.shares: Floats = self.transposed @ sample.weights / sample.weights.sum()

    @cached_property
    def design_effect(self) -> float:
        return (
            1.0 if self._sample.clusters is None else self._sample.design_effect(self.coarse.values)
        )

    @property
    def covers_column(self) -> bool:
        """Whether its components stand for all of its column's terms."""
        return not isinstance(self.finest, Flag)

    def release(self) -> None:
        """Let go of the cached functions. They refer back to this axis, and such a cycle would keep
        their arrays in memory until the next garbage collection, several fits later."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Directions):
                delattr(self, name)

    def stored(self, kept: Integers) -> tuple[Any, Integers]:
        """Keep only these knots or levels. Also return their places among the axis's terms."""
        return self.finest, kept

    def level(self, at: int) -> Directions:
        return Directions(self, 1.0 * (np.arange(len(self.shares)) == at)[:, None], np.array([at]))

    @property
    def coarse(self) -> Directions:
        """This column's side of a pair."""
        return self.level(0)

    @property
    def straight(self) -> Directions:
        """This column's side of a pair that is a plain product."""
        return self.coarse

    @property
    def fine(self) -> Directions:
        """This column's side of a pair that needs more detail."""
        return self.coarse

    def _standardised(self, table: Floats, kept: Integers) -> Directions:
        """Scale the functions so that one coefficient's variance is that of the whole effect."""
        table = table - self.shares @ table
        variance = max((self.shares @ table**2).sum(), _LEAST_VARIANCE)
        return Directions(self, table / np.sqrt(variance), kept)


class LevelAxis(Axis):
    def __init__(self, category: Category, sample: Subsample) -> None:
        super().__init__(category, sample)
        self._category = category
        # OTHER goes last: in a pair without some level, it would be given that level's rows.
        self._by_size = np.lexsort((-self.shares, np.array(category.levels, object) == OTHER))

    def stored(self, kept: Integers) -> tuple[Category, Integers]:
        whole = self._category
        levels = [whole.levels[at] for at in kept]
        return Category(column=whole.column, levels=levels, reference=whole.reference), kept

    @property
    def covers_column(self) -> bool:
        return len(self.shares) <= SAMPLED_LEVELS

    def indicators(self, count: int) -> Directions:
        """Make an indicator for each of the commonest levels."""
        kept = np.sort(self._by_size[:count])
        table = np.zeros((len(self.shares), len(kept)))
        table[kept, np.arange(len(kept))] = 1
        return Directions(self, table, kept)

    @property
    def std(self) -> float:
        """The standard deviation of the first level's indicator."""
        return float(np.sqrt(self.shares[0] * (1 - self.shares[0])))

    @property
    def unit(self) -> float:
        return max(self.std, 1 / _MOST_UNITS)

    @property
    def line(self) -> Directions:
        """Two levels as the line of a column of zeros and ones, so that spelling doesn't matter."""
        return Directions(self, (np.eye(2)[:, :1] - self.shares[0]) / self.unit, np.arange(2))

    @cached_property
    def coarse(self) -> Directions:
        common = self.indicators(_PAIR_SEGMENTS)
        if common.width < len(self.shares):
            return common  # not centred, so that the other levels need no terms
        if common.width == 2 and self._category.reference is None:
            return self._standardised(common.table[:, :1] - common.table[:, 1:], common.kept)
        return self._standardised(common.table, common.kept)


class NumberAxis(Axis):
    """Its first and last knots are tails, far beyond the rows. A line goes on up to them, and what
    follows the ranks is flat there. So a typing error in a later row does limited harm."""

    def __init__(self, number: Number, sample: Subsample, may_bend: bool, fewest_rows: int) -> None:
        column, values = number.column, sample.rows.quantities(number.column)
        inner = quantile_knots(values, sample.rows.cases, _GRID_SEGMENTS, fewest_rows)
        self.has_knots = len(inner) > 1  # or else too few rows differ for more than a slope
        if not self.has_knots:
            reach = max(_MOST_UNITS * number.std, np.spacing(abs(number.fill) + 1))
            inner = np.array([number.fill - reach, number.fill + reach])
        self.may_bend = may_bend and self.has_knots
        usual = np.append(inner, column.usual or [])
        low, high = far_limits(usual.min(), usual.max(), column.kind == "date")
        self.number, self.knots = number, np.concatenate([[low], inner, [high]])
        super().__init__(self._spline(self.knots), sample)

        self._present = self._among_knots(self.shares)
        self._in_table = self._among_knots(self.transposed @ sample.table_weights)
        # Values beyond the inner knots count as at them, so outliers don't move the centre.
        self._inside = self.knots.clip(inner[0], inner[-1])
        self.centre = float(self._present @ self._inside)
        limited = np.where(np.isnan(values), number.fill, values).clip(low, high)
        std = np.sqrt(sample.weights @ (limited - self.centre) ** 2 / sample.weights.sum())
        self.unit = max(float(std), float(np.ptp(inner)) / _MOST_UNITS)
        if self.may_bend:
            self.number = number.model_copy(update={"limits": (float(low), float(high))})
        else:
            self.unit = max(self.unit, number.std / _MOST_PLAIN_STD)
            limited = np.where(np.isnan(values), number.fill, values)
        self._line_values = ((limited - self.centre) / self.unit).astype(np.float32)[None]
        shares = self._among_knots(self.transposed @ sample.knot_weights)
        self.positions = rank_positions(shares[1:-1])  # of the inner knots

    def _among_knots(self, weights: Floats) -> Floats:
        own = weights[: len(self.knots)] + _TINY
        return own / own.sum()

    def _spline(self, knots: Floats) -> Spline:
        own_term = {"fill": None, "learns_missing": self.number.flags_missing}
        tails = {"has_tails": bool(knots[0] == self.knots[0])}
        return self.number.spline(knots).model_copy(update=own_term | tails)

    def stored(self, kept: Integers) -> tuple[Spline, Integers]:
        return self._spline(self.knots[kept]), np.append(kept, len(self.knots))

    @cached_property
    def line(self) -> Directions:
        last = len(self.knots) - 1
        table = self._padded((self.knots[:, None] - self.centre) / self.unit)
        return Directions(self, table, np.array([0, 1, last - 1, last]), self._line_values)

    @cached_property
    def missing(self) -> Directions:
        return replace(self.level(len(self.knots)), kept=np.zeros(0, int))

    def step(self, start: int, end: int) -> Directions:
        """Make the function that rises by one between these inner knots."""
        kept = np.array([start, end]) + 1
        table = self._through(kept, np.array([[0.0], [1.0]]))
        return Directions(self, table - self.shares @ table, kept)

    @cached_property
    def curve(self) -> Directions:
        """Cosines level off at both ends, so two functions that go on are added: a parabola, and
        the ranks' normal scores, which straighten a skewed column much as its logarithm would."""
        kept = self._curve_knots
        values = (self.knots[kept, None] - self.centre) / self.unit
        scores = ndtri(_TAIL_SHARE + (1 - 2 * _TAIL_SHARE) * self.positions[kept - 1, None])
        shapes = self._through(kept, np.hstack([values, scores, values**2]))
        shapes -= self.shares @ shapes
        shapes /= np.sqrt(np.maximum(self.shares @ shapes**2, _LEAST_VARIANCE))
        line, bends = shapes[:, :1], shapes[:, 1:] * [1, 0.5]
        # Neither may copy the line, which alone goes on beyond the knots.
        bends -= line * (self.shares @ (line * bends)) / (self.shares @ line**2)
        cosines = self._standardised(self._cosines(kept, 1, _COSINES), kept)
        return Directions(self, np.hstack([cosines.table, bends]), kept)

    @cached_property
    def detail(self) -> Directions:
        kept = self._curve_knots
        table = self._cosines(kept, _COSINES + 1, _DETAIL_COSINES)
        return self._standardised(table, kept)

    @cached_property
    def coarse(self) -> Directions:
        table = self._cosines(self._pair_knots, 1, _COSINES // 2)
        if self.number.flags_missing:
            table = np.hstack([table, self.missing.table])
        return self._standardised(table, self._pair_knots)

    @cached_property
    def straight(self) -> Directions:
        if len(self.positions) == 2:
            return self.coarse
        table = self._padded((self._inside[:, None] - self.centre) / self.unit)
        return Directions(self, table, self.line.kept[1:-1])

    @cached_property
    def fine(self) -> Directions:
        if len(self.positions) <= _COSINES // 2 + 1:
            return self.coarse
        kept = self._pair_knots
        # A pair that needs detail has sharp edges, so its quick waves are damped less.
        return self._standardised(self._cosines(kept, 1, _COSINES, decay=0.5), kept)

    @cached_property
    def _curve_knots(self) -> Integers:
        return 1 + thinned(self.positions, CURVE_SEGMENTS)

    @cached_property
    def _pair_knots(self) -> Integers:
        return 1 + thinned(self.positions, _PAIR_SEGMENTS)

    def _cosines(self, kept: Integers, first: int, last: int, decay: float = 1) -> Floats:
        """Make cosines of these frequencies, which are straight between the kept knots."""
        frequencies = np.arange(first, min(last + 1, len(kept)))
        waves = np.cos(np.pi * self.positions[kept - 1, None] * frequencies)
        return self._through(kept, waves / frequencies**decay)

    def _through(self, kept: Integers, heights: Floats) -> Floats:
        """Make the functions that have these heights at the kept knots, and are flat beyond."""
        places = np.interp(self.knots, self.knots[kept], np.arange(len(kept)))
        left = np.minimum(places.astype(int), len(kept) - 2)
        along = (places - left)[:, None]
        return self._padded((1 - along) * heights.take(left, 0) + along * heights.take(left + 1, 0))

    def _padded(self, table: Floats) -> Floats:
        """Add a row for missing values, which get the mean effect in the whole table."""
        return np.concatenate([table, self._in_table[None] @ table])
