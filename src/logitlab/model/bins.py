"""How a column's training rows were spread, and the population stability index of new rows."""

import math
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from logitlab.base.arrays import Floats, Integers
from logitlab.base.pooling import pool_starts
from logitlab.base.records import Record
from logitlab.base.settings import Share

NOTABLE_INDEX = 0.1  # by convention, a population with a lower index is called stable
_BINS = 10
_SHARE_DECIMALS = 6
_STANDARD_ERRORS = 4  # chance exceeds so many in 1 of 30,000 columns


class Bins(Record):
    """A bin up to each edge, one above the last, one for each code, and one for missing values."""

    edges: list[float]
    codes: list[float] = Field(default_factory=list)
    shares: list[Share]  # of the training rows

    @model_validator(mode="after")
    def _shares_match(self) -> Self:
        if len(self.shares) != len(self.edges) + len(self.codes) + 2:
            raise ValueError("its bins do not match their shares")
        return self

    @classmethod
    def of(cls, values: Floats, cases: Floats, codes: list[float], fewest_rows: int) -> Self:
        """Cut the values into tenths. Git holds the bins, so none has under `fewest_rows` rows."""
        plain = ~np.isnan(values) & ~np.isin(values, codes)
        edges = _tenths(values[plain], cases[plain], fewest_rows) if plain.any() else []
        counts = _counts(values, cases, edges, codes)
        starts, aside = pool_starts(counts[: len(edges) + 1], fewest_rows), len(edges) + 1
        counts = np.append(np.add.reduceat(counts[:aside], starts), counts[aside:])
        # The rows of a rare code, or a few missing values, are hidden in the largest bin.
        shown = np.where(counts < fewest_rows, 0, counts)
        shown[counts.argmax()] += counts.sum() - shown.sum()
        shares = (shown / shown.sum()).round(_SHARE_DECIMALS).tolist()
        return cls(edges=[edges[at - 1] for at in starts[1:]], codes=codes, shares=shares)

    def counts(self, values: Floats, cases: Floats) -> Floats:
        return _counts(values, cases, self.edges, self.codes)


class Shift(NamedTuple):
    """The same bins in training and now."""

    shares: Floats  # of the training rows
    training_rows: float
    counts: Floats  # of the new rows

    @property
    def stability_index(self) -> float:
        """Σ (new − old) · ln(new / old) over the bins' shares. An empty bin has half a row."""
        used, rows = (self.shares > 0) | (self.counts > 0), self.counts.sum()
        old = np.where(self.shares > 0, self.shares, 0.5 / self.training_rows)[used]
        new = np.where(self.counts > 0, self.counts, 0.5)[used] / rows
        return float((new - old) @ (np.log(new) - np.log(old)))

    def exceeds(self, least: float = NOTABLE_INDEX) -> bool:
        """Tell whether the index is above `least`, and above what chance gives so few rows.

        By chance it is χ² · (1/n + 1/m), whose quantile is that of Wilson and Hilferty.
        """
        freedom = max(int(np.count_nonzero(self.shares + self.counts)) - 1, 1)
        variance = 2 / (9 * freedom)
        quantile = freedom * (1 - variance + _STANDARD_ERRORS * math.sqrt(variance)) ** 3
        by_chance = quantile * (1 / self.training_rows + 1 / self.counts.sum())
        return bool(self.stability_index > max(least, by_chance))


def _counts(values: Floats, cases: Floats, edges: list[float], codes: list[float]) -> Floats:
    places: Integers = np.searchsorted(edges, values)
    asides = [*(values == code for code in codes), np.isnan(values)]
    for place, is_aside in enumerate(asides, len(edges) + 1):
        places[is_aside] = place
    return np.bincount(places, cases, len(edges) + 1 + len(asides)).astype(np.float64)


def _tenths(values: Floats, cases: Floats, fewest_rows: int) -> list[float]:
    """Return an edge near each decile. A value that a tenth of the rows share gets its own bin."""
    if (cases == 1).all():  # finding each row's place takes several times as long as sorting
        distinct, sizes = np.unique(values, return_counts=True)
    else:
        distinct, places = np.unique(values, return_inverse=True)
        sizes = np.bincount(places, cases).astype(np.intp)
    reached = np.cumsum(sizes)
    ends = reached.searchsorted(reached[-1] * np.arange(1, _BINS) / _BINS)
    below = np.append(reached[ends], (reached - sizes)[sizes >= reached[-1] / _BINS])
    below = below[(below >= fewest_rows) & (below <= reached[-1] - fewest_rows)]
    # An edge is a round number anywhere among the rows around its cut, so it shows none of them.
    low = distinct[reached.searchsorted(below - fewest_rows + 1)]
    high = distinct[reached.searchsorted(below + fewest_rows)]
    steps = 10 ** np.floor(np.log10(high - low))
    return sorted({float(f"{edge:.15g}") for edge in np.ceil((low / steps).round(9)) * steps + 0})
