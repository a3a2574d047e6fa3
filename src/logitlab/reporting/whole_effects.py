"""What a column adds to the log-odds, with its pairs averaged over the rows, and what a pair adds.

A column's whole effect is Friedman's partial dependence, less its mean. A pair's is what remains
beyond the whole effects of its two columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks
from logitlab.data.arrow import as_table, text_array, to_arrow
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.evaluation.coefficients import without_copies
from logitlab.model.classifier import Classifier
from logitlab.model.terms import Category, Factor, Interaction, SparseTerms, Spline
from logitlab.reporting.numerals import plain, point_names

_NEARLY_ALL = 0.95  # of a column's blanks; the rest are too few to show what one means by itself
_DECILES = np.linspace(0.1, 0.9, 9)  # at which a column without knots is read
ENDS = np.array([0.01, 0.99])  # a column is read at least between these quantiles


@dataclass(frozen=True)
class ColumnPoints:
    """Where a column is read: at ascending quantities, and then at values that have no order."""

    column: Column
    numbers: Floats
    codes: Sequence[float] = ()  # NaN stands for a missing value
    levels: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        codes = ["missing" if np.isnan(code) else plain(code) for code in self.codes]
        return [*point_names(self.numbers.tolist(), self.column), *codes, *self.levels]

    @property
    def rows(self) -> Rows:
        """One row for each point, which has only this column."""
        if self.levels:
            cells = text_array(self.levels).dictionary_encode()
        else:
            cells = to_arrow(np.append(self.numbers, self.codes))
        return Rows.unlabelled(as_table({self.column.name: cells}))


class WholeEffects:
    """A model with a sample of its table's rows. Effects have a first axis for the classes."""

    def __init__(self, model: Classifier, sample: Blocks[Rows]) -> None:
        self.model = model
        self.margins = {each.name: each for each in model.encoder.main_effects}
        grids = {each.name: each.grid()[0] for each in model.encoder.categories}
        weights, *values = np.hstack(list(sample.map(partial(_as_numbers, [*self.margins], grids))))
        self.weights: Floats = weights / weights.sum()
        cells = dict(zip(self.margins, map(to_arrow, values), strict=True))
        for name, grid in grids.items():
            cells[name] = (
                text_array(grid.levels).dictionary_encode().take(cells[name].cast("int32"))
            )
        self.sample = Rows.unlabelled(as_table(cells))
        self._coefficients, self.copies = without_copies(model)
        if len(model.classes) > 2:
            self._coefficients = model.centred_contrasts() @ self._coefficients

    def quantities(self, column: Column) -> tuple[Floats, Floats]:
        """Return the sample's values that are neither missing nor codes, and their weights."""
        values = self.sample.quantities(column)
        is_kept = ~np.isnan(values) & (self.weights > 0)
        return values[is_kept], self.weights[is_kept]

    def quantiles(self, column: Column, shares: Floats) -> Floats:
        values, weights = self.quantities(column)
        if not len(values):
            return np.zeros_like(shares)
        return np.quantile(values, shares, weights=weights, method="inverted_cdf")

    def missing_with(self, name: str) -> list[str]:
        """Name the other numbers that are missing in nearly all rows where this one is."""
        weights = self.weights * self.sample.is_missing(name)
        flagged = (each.name for each in self.model.encoder.numeric if each.flags_missing)
        least = _NEARLY_ALL * weights.sum()
        return [n for n in flagged if n != name and weights @ self.sample.is_missing(n) > least]

    def is_whole(self, column: Column) -> bool:
        return not (self.quantities(column)[0] % 1).any()

    def points(self, factors: Sequence[Factor]) -> ColumnPoints:
        """Choose where to read one column's factors: at their knots or, if straight, deciles."""
        margin = self.margins[factors[0].name]
        if isinstance(margin, Category):
            return ColumnPoints(margin.column, np.zeros(0), levels=margin.grid()[0].levels)
        values = self.quantities(margin.column)[0]
        quantiles = partial(self.quantiles, margin.column)
        grids = (each.grid()[0] for each in factors if isinstance(each, Spline))
        knots = [knot for each in grids if len(each.knots) > 2 for knot in each.knots]
        numbers = np.zeros(0)
        if len(values):
            low, high = quantiles(ENDS)
            inner = np.clip(knots, values.min(), values.max()) if knots else quantiles(_DECILES)
            numbers = np.append(inner, [min(low, inner.min()), max(high, inner.max())])
        numbers = np.unique(numbers.round() if self.is_whole(margin.column) else numbers)
        if len(numbers) < 2:  # the sample has hardly any other value
            numbers = np.array(margin.grid()[0].knots)
        codes = [*(margin.column.special or []), *([np.nan] if margin.flags_missing else [])]
        return ColumnPoints(margin.column, numbers, codes)

    def shares(self, *sides: ColumnPoints) -> Floats:
        """Return the share of the rows that is nearest to each point, or to each two points."""
        shares = np.zeros([len(side.names) for side in sides])
        np.add.at(shares, tuple(map(self._nearest, sides)), self.weights)
        return shares

    def of_column(self, points: ColumnPoints) -> Floats:
        name, classes, parts = points.column.name, len(self._coefficients), []
        for group, span in self.model.encoder.groups:
            if name in group.columns:
                weights = group.rescaling[0] * self._coefficients[:, span]
                others = self._mean_terms([each for each in group.factors if each.name != name])
                if group.factors[0].name == name:
                    weights = weights.reshape(classes, -1, len(others)) @ others
                else:
                    weights = others @ weights.reshape(classes, len(others), -1)
                own = [each for each in group.factors if each.name == name]
                parts.append(self._read(weights, own, points))
        return np.sum(parts, axis=0)

    def of_pair(self, pair: Interaction, first: ColumnPoints, second: ColumnPoints) -> Floats:
        shape = (len(self._coefficients), len(pair.first.term_names), -1)
        weights = self._coefficients[:, self.model.encoder.effect_terms[pair.name]].reshape(shape)
        by_second = self._read(weights, [pair.second], second).swapaxes(1, 2)
        return self._read(by_second, [pair.first], first).swapaxes(1, 2)

    def _read(self, weights: Floats, factors: Sequence[Factor], points: ColumnPoints) -> Floats:
        """Turn the last axis from the factors' terms into the points, less the rows' mean."""
        terms = _product(factors, points.rows)
        values = (weights[..., terms.terms] * terms.values).sum(axis=-2)
        return values - (weights @ self._mean_terms(factors))[..., None]

    def _mean_terms(self, factors: Sequence[Factor]) -> Floats:
        terms = _product(factors, self.sample)
        sums = np.bincount(terms.terms.ravel(), (terms.values * self.weights).ravel(), terms.width)
        return sums.astype(np.float64)

    def _nearest(self, points: ColumnPoints) -> Integers:
        if points.levels:
            return self.sample.levels[points.column.name].codes
        values, numbers = self.sample.numbers[points.column.name], points.numbers
        filled = np.nan_to_num(values, nan=numbers.mean())
        nearest = np.searchsorted((numbers[1:] + numbers[:-1]) / 2, filled)
        for at, code in enumerate(points.codes, len(numbers)):
            nearest[np.isnan(values) if np.isnan(code) else values == code] = at
        return nearest


def _product(factors: Sequence[Factor], rows: Rows) -> SparseTerms:
    one = SparseTerms.single(np.ones(len(rows)))
    return reduce(SparseTerms.times, (each.values(rows) for each in factors), one)


def _as_numbers(names: Sequence[str], grids: dict[str, Category], rows: Rows) -> Floats:
    """Return the rows' weights and then these columns, with each level as its place in the grid."""
    values = (grids[n].term_codes(rows).clip(0) if n in grids else rows.numbers[n] for n in names)
    return np.array([rows.as_cases(None).weights, *values])
