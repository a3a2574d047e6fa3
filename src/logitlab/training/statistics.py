"""Summaries of one block of rows that add up to those of the whole table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.data.rows import Levels, strips
from logitlab.data.schema import Column
from logitlab.model.drift import Sample

# Of a sum of squares. A mean and a variance give away two far values, and one of those has half.
_DOMINANT_SHARE = 0.45
_ROUNDING = 1e-9  # relative, of a sum of squares


@dataclass(frozen=True, slots=True)
class Moments:
    """Weighted sums over the values that are present. Each array has an entry for each column."""

    weight: Floats
    mean: Floats
    squares: Floats  # about the mean
    lowest: Floats
    highest: Floats
    # Numbers of rows, in which a count is that many.
    missing: Floats
    rows: Floats
    at_lowest: Floats
    at_highest: Floats
    at_zero: Floats

    @classmethod
    def of(
        cls, columns: Sequence[Floats], weights: Floats | None, cases: Floats | None
    ) -> "Moments":
        found = np.empty((len(fields(cls)), len(columns)))
        with np.errstate(over="ignore", invalid="ignore"):  # the encoder names such a column
            for place, values in strips(columns):
                found[:, place] = _strip_moments(values, weights, cases)
        return cls(*found)

    def __getitem__(self, columns: Integers) -> "Moments":
        return Moments(*(getattr(self, each.name)[columns] for each in fields(self)))

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = np.where(weight > 0, other.weight / weight, 0)
        distance = other.mean - self.mean
        lowest = np.minimum(self.lowest, other.lowest)
        highest = np.maximum(self.highest, other.highest)
        both = (self, other)
        return Moments(
            weight,
            self.mean + share * distance,
            self.squares + other.squares + self.weight * share * distance * distance,
            lowest,
            highest,
            self.missing + other.missing,
            self.rows + other.rows,
            np.add(*(np.where(each.lowest == lowest, each.at_lowest, 0) for each in both)),
            np.add(*(np.where(each.highest == highest, each.at_highest, 0) for each in both)),
            self.at_zero + other.at_zero,
        )

    @property
    def tied(self) -> Floats:
        """The number of rows at the value that is most likely a default: an end, or zero."""
        return np.max([self.at_lowest, self.at_highest, self.at_zero], axis=0)

    @np.errstate(all="ignore")
    def rests_on_one_row(self, fewest: int) -> Mask:
        """Find the columns with a lone value so far out that their variance would give it away."""
        ends = np.array([self.lowest, self.highest])
        shares = (ends - self.mean) ** 2 * self.weight / self.rows / self.squares
        is_lone = np.array([self.at_lowest, self.at_highest]) < fewest
        return (is_lone & (shares > _DOMINANT_SHARE)).any(axis=0) & ~self.is_flag

    @np.errstate(all="ignore")
    def blurred(self, chosen: Mask) -> "Moments":
        """Round these columns' means to about their standard error, and their standard deviations
        to a factor of two. That hides any one row, and costs a model less than its own noise."""
        step = 2 ** np.ceil(np.log2(self.squares / self.weight / self.rows) / 2)
        chosen = chosen & np.isfinite(step) & (step > 0)
        mean = np.where(chosen, np.round(self.mean / step) * step, self.mean)
        squares = np.where(chosen, 4 ** np.round(np.log2(self.squares) / 2), self.squares)
        return replace(self, mean=mean, squares=squares)

    @property
    def is_flag(self) -> Mask:
        return (self.lowest == 0) & (self.highest == 1) & self.has_two_values

    @property
    def varies(self) -> Mask:
        return self.lowest < self.highest

    @property
    def has_two_values(self) -> Mask:
        """Only with two values does a variance reach (mean − lowest)·(highest − mean)."""
        with np.errstate(over="ignore", invalid="ignore"):
            bound = (self.mean - self.lowest) * (self.highest - self.mean)
            return self.squares >= (1 - _ROUNDING) * self.weight * bound


def _strip_moments(values: Floats, weights: Floats | None, cases: Floats | None) -> list[Floats]:
    """Compute the fields of `Moments`, for each row of `values`."""
    absent = np.isnan(values)
    has_missing = absent.any()
    filled = np.where(absent, 0, values) if has_missing else values
    weight = _count(~absent, weights)
    total = filled.sum(axis=1) if weights is None else np.vecdot(filled, weights)
    mean = np.where(weight > 0, total / weight, 0)
    deviations = filled - mean[:, None]
    if has_missing:
        deviations[absent] = 0
    squares = np.vecdot(deviations if weights is None else deviations * weights, deviations)
    lowest = np.fmin.reduce(values, axis=1, initial=np.inf)
    highest = np.fmax.reduce(values, axis=1, initial=-np.inf)
    counted = (absent, ~absent, values == lowest[:, None], values == highest[:, None], values == 0)
    return [weight, mean, squares, lowest, highest, *(_count(each, cases) for each in counted)]


def _count(chosen: Mask, weights: Floats | None) -> Floats:
    if weights is not None:
        return np.vecdot(chosen, weights)
    # Counting along an axis is several times slower than counting bits.
    return np.bitwise_count(np.packbits(chosen, axis=1)).sum(axis=1, dtype=np.float64)


def count_levels(column: Levels, cases: Floats | None) -> Counter[str]:
    """Count the rows of each spelling."""
    names = column.names
    counts = np.bincount(column.codes, cases, len(names))
    return Counter({names[code]: int(counts[code]) for code in counts.nonzero()[0].tolist()})


@dataclass(frozen=True, slots=True)
class TrainingStatistics:
    rows: int
    class_cases: Floats  # the rows of each class, in which a count is that many
    class_weights: Floats  # the summed row weights of each class
    moments: Moments
    levels: list[Counter[str]]
    sample: Sample  # of the numbers
    codes: Counter[tuple[str, float]]  # each special code's rows, which `moments` has as missing

    def __add__(self, other: "TrainingStatistics") -> "TrainingStatistics":
        return TrainingStatistics(
            self.rows + other.rows,
            self.class_cases + other.class_cases,
            self.class_weights + other.class_weights,
            self.moments + other.moments,
            [ours + theirs for ours, theirs in zip(self.levels, other.levels, strict=True)],
            self.sample + other.sample,
            self.codes + other.codes,
        )

    @property
    def cases(self) -> int:
        return int(self.class_cases.sum())

    def blanks(self, columns: Sequence[Column]) -> Floats:
        """Count the rows that each of the numeric columns lacks, which a special code doesn't."""
        coded = (
            sum(self.codes[each.name, code] for code in each.special or [])
            for each in columns
            if each.kind != "category"
        )
        return self.moments.missing - np.fromiter(coded, float)

    def missing(self, columns: Sequence[Column]) -> list[float]:
        """Count the rows that each column lacks, whatever its kind."""
        numbers, levels = iter(self.blanks(columns).tolist()), iter(self.levels)
        return [next(levels)[""] if each.kind == "category" else next(numbers) for each in columns]

    def incomplete_columns(self, columns: Sequence[Column]) -> list[str]:
        """Name the columns that have both values and missing ones, the emptiest first."""
        missing = dict(zip((each.name for each in columns), self.missing(columns), strict=True))
        found = [name for name, count in missing.items() if 0 < count < self.cases]
        return sorted(found, key=lambda name: -missing[name])
