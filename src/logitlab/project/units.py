"""Finds rows that belong together though no id says so: those of one person, or of a series.

If such rows fall on both sides of a split, a curve can learn their answers by heart. That takes
columns that tell them apart from other rows, and classes that are alike among them, so each rule
here asks for both.
"""

from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import listed, quoted
from logitlab.base.settings import ROW_ORDER
from logitlab.data.likeness import CLEAR_Z, STRETCHES, likeness, standardised_classes
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema

Unit = tuple[dict[str, Any], str | None]  # the keys of `split` that keep it whole, and a note
_Numbers = dict[str, Floats]
_Found = tuple[float, list[Unit]]  # how clear a unit is, as a z statistic, and ways to split by it

_MOST_ROWS = 50_000
_FEWEST_ROWS = 40
_COMMON_ROWS = 60  # a level with fewer may be one person's
_FEWEST_VALUES = 5  # a column with fewer hardly tells people apart
_PROMISING_Z, _TRIED_COLUMNS = 1, 10  # every pair of the most promising columns is tried
_MOST_SHARED = 4  # so many columns tell thousands of people apart
_FEWEST_UNITS = 15
_MOST_COARSE_VALUES = 31  # an hour or a day of the month may have an effect for each value
_MOST_UNEVEN = 10  # where one value has so many times the mean rows, it is a count or an amount
_LEAST_CORRELATION = 0.02  # of two classes in one unit; less flatters no score
_LEAST_UNDATED_CORRELATION = 0.04  # a file's order may not be time; less is worth 0.02 in log-loss
# In a series, the classes within runs of so many rows are alike. If only nearer rows are, a curve
# can hardly learn them by heart.
_NEAR_ROWS = 20
_ISOLATION = 3  # a person's values are this many times as common as the values next to them
_NEARLY_ALL = 0.9
_FEWEST_STEPS = 0.1  # a reading rises in this share of its steps and falls too, unlike a sort key
_SLOW, _SLOW_BY_DATE = 0.45, 0.7  # see `_has_slow_reading`; a date makes a series likelier
_ONE_PERSON = "seem to be of one person or thing, so the split keeps them together"


def find_units(rows: Rows, schema: Schema) -> list[Unit]:
    """Return the units that the table's first rows show, the best to split by first."""
    rows = rows.take(slice(_MOST_ROWS))
    if len(rows) < _FEWEST_ROWS or schema.weight_kind == "count":
        return []
    if schema.group and len(np.unique(rows.id_hashes(schema.group))) < _NEARLY_ALL * len(rows):
        return []
    scores = _unexplained(rows, schema)
    numbers = {c.name: rows.numbers[c.name] for c in schema.features if c.kind != "category"}
    dates = [column.name for column in schema.features if column.kind == "date"]
    found = _people(numbers, dates, scores), _series(numbers, dates, scores, rows.labels)
    # Slow readings repeat, and a person's rows are often neighbours, so the clearer unit wins.
    return max(found, key=lambda each: each[0])[1]


def _unexplained(rows: Rows, schema: Schema) -> Floats:
    """Return the classes' scores less what common levels explain, as those are meant to recur."""
    scores = standardised_classes(rows.labels)
    for column in schema.features:
        if column.kind == "category":
            codes = rows.levels[column.name].codes
            sizes = np.bincount(codes)[codes]
            scores -= (sizes >= _COMMON_ROWS) * np.bincount(codes, scores)[codes] / sizes
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


def _people(numbers: _Numbers, dates: list[str], scores: Floats) -> _Found:
    """Search for the columns whose values rows share because they are one person's."""
    ranks: dict[str, Integers] = {}
    for name, values in numbers.items():
        if _FEWEST_VALUES <= len(np.unique(values)) <= len(values) / 1.5:
            ranks[name] = np.unique(values, return_inverse=True)[1]

    @cache
    def z_of(key: tuple[str, ...]) -> float:
        cells = _cells([ranks[name] for name in key]) if len(key) > 1 else ranks[key[0]]
        return likeness(cells, scores, beyond_neighbours=True)[1]

    lone = sorted((key for key in zip(ranks) if z_of(key) > _PROMISING_Z), key=z_of, reverse=True)
    tried = [name for (name,) in lone[:_TRIED_COLUMNS]]
    pairs = combinations(tried, 2)
    keys: list[tuple[str, ...]] = [(a, b) for a, b in pairs if not _restates(ranks[a], ranks[b])]
    for _ in range(_MOST_SHARED - 2):
        if best := max(keys, key=z_of, default=None):
            keys += [(*best, name) for name in tried if name not in best]
    for key in [*sorted(keys, key=z_of, reverse=True), *lone[:1]]:
        if z_of(key) <= _PROMISING_Z:
            continue
        cells = _cells(columns := [ranks[name] for name in key])
        if len(sizes := np.bincount(cells)) < _FEWEST_UNITS or np.median(sizes) < 2:
            continue
        is_borne_out = len(key) > 1 and _isolated_share(columns) > 0.5
        is_fine = all(ranks[name].max() >= _MOST_COARSE_VALUES for name in key)
        if (is_borne_out or is_fine) and _are_people(cells, scores, is_borne_out):
            ids = [n for n in tried if n not in dates and _is_id(numbers[n], ranks[n], cells)]
            shared = [name for name in numbers if name in key]
            return z_of(key), [
                ({"method": "group", "group": group}, f"rows with the same {named} {_ONE_PERSON}")
                for group, named in [*((n, quoted(n)) for n in ids), (shared, listed(shared))]
            ]
    return 0, []


def _are_people(cells: Integers, scores: Floats, is_borne_out: bool) -> bool:
    """Tell whether the cells are of like sizes, and the classes within them are alike."""
    sizes = np.bincount(cells)
    if not is_borne_out and sizes.max() >= _MOST_UNEVEN * sizes.mean():
        return False
    # The commonest values are left out, since a zero or a round sum can have its own effect.
    usual = (sizes <= np.quantile(sizes, _NEARLY_ALL))[cells]
    return _are_alike(np.unique(cells[usual], return_inverse=True)[1], scores[usual], is_borne_out)


def _are_alike(cells: Integers, scores: Floats, is_borne_out: bool) -> bool:
    """Where no pattern in the columns bears a unit out, each third of the cells must show it.

    Otherwise a mere step in a column's effect would pass for one.
    """
    parts = cells * (1 if is_borne_out else 3) // (cells.max() + 1)
    found = (
        likeness(cells[own] - cells[own].min(), scores[own], beyond_neighbours=True)
        for own in parts == np.unique(parts)[:, None]
    )
    return all(z >= CLEAR_Z and correlation >= _LEAST_CORRELATION for correlation, z in found)


def _cells(columns: list[Integers]) -> Integers:
    """Number the rows' combinations of ranks in order."""
    codes = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    return np.unique(codes, return_inverse=True)[1]


def _isolated_share(columns: list[Integers]) -> float:
    """Return the share of rows whose combination of ranks repeats far more than those next to it.

    No mere correlation between the columns brings that about.
    """
    sizes = [column.max() + 2 for column in columns]  # the spare rank keeps the ends apart
    codes = np.ravel_multi_index(columns, sizes)
    distinct, counts = np.unique(codes, return_counts=True)
    strides = np.cumprod([1, *sizes[:0:-1]])
    beside = distinct + np.append(strides, -strides)[:, None]
    at = np.searchsorted(distinct[:-1], beside)
    around = np.where(distinct[at] == beside, counts[at], 0).mean(axis=0)
    is_isolated = (counts > np.maximum(1, _ISOLATION * around)) & (counts < len(codes) / 10)
    return float(counts[is_isolated].sum() / len(codes))


def _restates(one: Integers, other: Integers) -> bool:
    """Tell whether two columns restate each other, as a number and its log or its square do."""
    ranks = np.array([one, other], float)
    spreads = np.abs(ranks - ranks.mean(axis=1, keepdims=True))
    return bool(np.abs(np.corrcoef(ranks, spreads)[::2, 1::2]).max() > 0.95)


def _is_id(values: Floats, ranks: Integers, cells: Integers) -> bool:
    """Tell whether a column counts 1, 2, 3 from some start, with a number for each cell."""
    count = ranks.max() + 1
    is_run = np.array_equal(values, np.floor(values)) and count > _NEARLY_ALL * np.ptp(values)
    return bool(is_run and count > _NEARLY_ALL * len(np.unique(cells * count + ranks)))


def _series(numbers: _Numbers, dates: list[str], scores: Floats, labels: Integers) -> _Found:
    """Search the dates, and then the file's order, for one in which the rows are a series."""
    size = len(scores)
    stretches = np.arange(size) * min(STRETCHES, size // 10) // size
    clearest, units = 0.0, list[Unit]()
    for time in [*dates[:_TRIED_COLUMNS], ROW_ORDER]:
        order = np.argsort(numbers.get(time, stretches), kind="stable")
        # In a long table a stretch outlasts the likeness, so its size is measured among near rows.
        correlation, near_z = likeness(np.arange(size) // _NEAR_ROWS, scores[order])
        z = likeness(stretches, scores[order])[1]
        is_clear = z >= CLEAR_Z and (time in dates or correlation >= _LEAST_UNDATED_CORRELATION)
        # Rows that were sorted by class change class too seldom for a series.
        if not is_clear or np.count_nonzero(np.diff(labels[order])) <= 2 * labels.max():
            continue
        readings = [values[order] for name, values in numbers.items() if name not in dates]
        wanders = time in dates and _are_alike(stretches, scores[order], is_borne_out=False)
        if wanders or _has_slow_reading(readings, _SLOW_BY_DATE if time in dates else _SLOW):
            by = "the file's order" if time == ROW_ORDER else quoted(time)
            note = f"the rows seem to be a series in {by}, so the split holds out later ones"
            clearest = max(clearest, min(z, near_z))
            units.append(({"method": "time", "time": time}, note))
    return clearest, units


def _has_slow_reading(columns: list[Floats], most: float) -> bool:
    """Tell whether a column's step from row to row is under `most` of that between stretches.

    It must rise and fall, and not merely follow a column that the rows were sorted by.
    """
    slow, keys = [], []
    for column in columns:
        filled = column[~np.isnan(column)]
        if len(filled) < _FEWEST_ROWS:
            continue
        steps, lag = np.diff(filled), max(len(filled) // STRETCHES, 10)
        centred = np.nan_to_num(column - filled.mean())
        fewer, more = sorted([np.mean(steps > 0), np.mean(steps < 0)])
        if fewer < _FEWEST_STEPS * more:
            keys.append(centred / np.linalg.norm(centred))
        elif (
            fewer > _FEWEST_STEPS
            and abs(steps).mean() < most * abs(filled[lag:] - filled[:-lag]).mean()
        ):
            slow.append(centred / np.linalg.norm(centred))
    return any(all(abs(each @ key) < _NEARLY_ALL for key in keys) for each in slow)
