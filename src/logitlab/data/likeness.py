"""Whether rows come in clusters: groups with several cases, or stretches of time that are alike."""

from collections.abc import Iterable

import numpy as np

from logitlab.base.arrays import Floats, Hashes, Integers
from logitlab.base.records import Record
from logitlab.data.clusters import STRETCH
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema

# A series is cut in so many stretches. The first fold then learns from six of them.
STRETCHES = 36
CLEAR_Z = 3  # standard errors by which the classes of a unit must be alike


class Clusters(Record):
    column: str | None = None  # rows that share its value are not independent
    time: str | None = None
    cuts: tuple[float, ...] = ()  # the times at which a series' stretches end

    @classmethod
    def of(cls, blocks: Iterable[Rows], schema: Schema) -> "Clusters":
        if schema.time and (cuts := _cut_stretches(blocks, schema.time)):
            return cls(column=STRETCH, time=schema.time, cuts=tuple(cuts))
        return cls(column=schema.group if schema.group and _repeats(blocks, schema.group) else None)

    def named_in(self, rows: Rows) -> Rows:
        """Return the rows with their `column`, which a series doesn't have by itself."""
        if self.time is None:
            return rows
        return rows.with_number(STRETCH, np.searchsorted(self.cuts, rows.numbers[self.time]))


def _repeats(blocks: Iterable[Rows], column: str) -> bool:
    """Return whether some group has several cases. Usually the first block shows that."""
    seen = []
    for rows in blocks:
        seen.append(rows.id_hashes(column)[rows.cases > 0])
        if rows.cases.max(initial=0) > 1 or _has_repeats(seen[-1]):
            return True
    return _has_repeats(np.concatenate(seen))


def _cut_stretches(blocks: Iterable[Rows], column: str) -> list[float]:
    """Cut time into stretches of equal rows, if the classes within a stretch are alike."""
    parts = [(rows.numbers[column], rows.labels) for rows in blocks]
    times, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    times = np.nan_to_num(times, nan=np.finfo(float).max)  # a file to evaluate may lack some
    cuts = np.unique(np.quantile(times, np.arange(1, STRETCHES) / STRETCHES, method="lower"))
    _, z = likeness(np.searchsorted(cuts, times), standardised_classes(labels))
    return cuts.tolist() if z >= CLEAR_Z else []


def standardised_classes(labels: Integers) -> Floats:
    """Return whether each row is of the commonest class, with mean 0 and variance 1."""
    is_commonest = labels == np.bincount(labels).argmax()
    return np.asarray((is_commonest - is_commonest.mean()) / (is_commonest.std() or 1))


def likeness(
    cells: Integers, scores: Floats, beyond_neighbours: bool = False
) -> tuple[float, float]:
    """Return the correlation of two rows' standardised scores within a cell, and its z statistic.

    Taking off the correlation between neighbouring cells leaves what no smooth trend explains.
    """
    sizes, sums, squares = (np.bincount(cells, each) for each in (None, scores, scores**2))
    partners = np.maximum(sizes - 1, 1)
    rows = max(sizes[sizes > 1].sum(), 1)
    correlation = ((sums**2 - squares) / partners).sum() / rows
    variance = 2 * max((sizes / partners)[sizes > 1].sum(), 1) / rows**2
    if beyond_neighbours and len(sizes) > 1:
        weights = np.sqrt(sizes[1:] * sizes[:-1])
        correlation -= (sums[1:] * sums[:-1] / weights).sum() / weights.sum()
        variance += len(weights) / weights.sum() ** 2
    return float(correlation), float(correlation / np.sqrt(variance))


def _has_repeats(ids: Hashes) -> bool:
    return not np.diff(np.sort(ids)).all()
