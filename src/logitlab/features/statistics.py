"""Summaries of one block of rows that add up to those of the whole table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.data.rows import Levels
from logitlab.data.schema import Column
from logitlab.features.usual_range import Sample


@dataclass(frozen=True, slots=True)
class Moments:
    """Weighted, over the values that are present."""

    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # about the mean
    lowest: float = np.inf
    highest: float = -np.inf
    missing: int = 0
    # Numbers of rows, in which a count is that many.
    rows: float = 0.0
    at_lowest: float = 0.0
    at_highest: float = 0.0

    @classmethod
    def of(cls, values: Floats, weights: Floats | None, cases: Floats | None) -> "Moments":
        missing = 0
        if np.isnan(lowest := values.min(initial=np.inf)):
            present = ~np.isnan(values)
            missing = int(_count(~present, cases))
            cases = None if cases is None else cases[present]
            values, weights = values[present], None if weights is None else weights[present]
            lowest = values.min(initial=np.inf)
        if not len(values):
            return cls(missing=missing)
        weight = len(values) if weights is None else weights.sum()
        with np.errstate(over="ignore", invalid="ignore"):  # the encoder names such a column
            mean = (values.sum() if weights is None else values @ weights) / weight
            deviations = values - mean
            squares = (deviations if weights is None else deviations * weights) @ deviations
        highest = values.max()
        chosen = (np.ones(len(values), bool), values == lowest, values == highest)
        rows = [_count(each, cases) for each in chosen]
        return cls(float(weight), float(mean), float(squares), lowest, highest, missing, *rows)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        distance = other.mean - self.mean
        lowest, highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Moments(
            weight,
            self.mean + share * distance,
            self.squares + other.squares + self.weight * share * distance * distance,
            lowest,
            highest,
            self.missing + other.missing,
            self.rows + other.rows,
            sum(each.at_lowest for each in (self, other) if each.lowest == lowest),
            sum(each.at_highest for each in (self, other) if each.highest == highest),
        )

    @property
    def is_flag(self) -> bool:
        return (self.lowest, self.highest) == (0, 1) and self.has_two_values

    @property
    def varies(self) -> bool:
        return self.lowest < self.highest

    @property
    def has_two_values(self) -> bool:
        """Only then does the variance reach its bound, (mean − lowest)·(highest − mean)."""
        bound = (self.mean - self.lowest) * (self.highest - self.mean)
        return self.squares >= (1 - 1e-9) * self.weight * bound


def _count(chosen: Mask, cases: Floats | None) -> float:
    return float(np.count_nonzero(chosen) if cases is None else cases[chosen].sum())


def count_levels(column: Levels, cases: Floats | None) -> Counter[str]:
    """Rows of each spelling."""
    names = column.names
    counts = np.bincount(column.codes, cases, len(names))
    return Counter({names[code]: int(counts[code]) for code in counts.nonzero()[0].tolist()})


@dataclass(frozen=True, slots=True)
class TrainingStatistics:
    rows: int
    cases: int
    class_weights: Floats  # the summed row weights of each class
    moments: list[Moments]
    levels: list[Counter[str]]
    sample: Sample  # of the numbers

    def __add__(self, other: "TrainingStatistics") -> "TrainingStatistics":
        return TrainingStatistics(
            self.rows + other.rows,
            self.cases + other.cases,
            self.class_weights + other.class_weights,
            [ours + theirs for ours, theirs in zip(self.moments, other.moments, strict=True)],
            [ours + theirs for ours, theirs in zip(self.levels, other.levels, strict=True)],
            self.sample + other.sample,
        )

    def incomplete_columns(self, columns: Sequence[Column]) -> list[str]:
        """Those with some missing values, the emptiest first. One without any value has no term."""
        moments, levels = iter(self.moments), iter(self.levels)
        missing = {
            column.name: next(levels)[""] if column.kind == "category" else next(moments).missing
            for column in columns
        }
        found = [name for name, count in missing.items() if 0 < count < self.cases]
        return sorted(found, key=lambda name: -missing[name])
