"""Faults of a table that mislead a model: a column that leaks the class, copied rows, outliers."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from logitlab.base.arrays import Floats, Hashes, Integers
from logitlab.base.blocks import Blocks
from logitlab.base.errors import counted, quoted
from logitlab.base.seeded import assign_folds, scramble
from logitlab.data.dataset import Dataset, TrainingSet
from logitlab.data.fingerprint import Sketches, sketch_distance
from logitlab.data.rows import Rows, class_sample
from logitlab.data.schema import Column
from logitlab.data.splitting import TEST
from logitlab.evaluation.intervals import area_under_curve
from logitlab.evaluation.scoring import judged_classes

# Few honest columns reach this AUC alone. A measurement must be surely above it, since good ones
# come close. A state, such as a refund that is missing or zero, is suspect sooner.
_LEAK_AUC, _LEAK_AUC_BY_STATES = 0.955, 0.9
_FEWEST_LEAK_ROWS = 15  # of the rarest class; with fewer, a good column can't be told from a leak
# A leak is too strong to hide in a sample.
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 1_000_000, 2000, 20_000
_FOLDS = 5
_BINS = 32  # of a number, besides its common values
_COMMON_SHARE = 0.1  # of the rows: a value that so many have is a state, not a measurement
_PRIOR_ROWS = 1e-3  # enough to rank a bin without rows between those of either class
_MOST_HASHES = 4_000_000  # that are sorted in one place, to find copies
SURELY_LARGER = 1.6  # a ratio of two sketches' distances that chance gives once in 10,000 times

_TAIL = 25  # distinct values at each end of a column, among which outliers are looked for
_MOST_ODD_VALUES = 5
_FEWEST_OTHER_VALUES = 8
_FAR = 8  # an outlier is this many times as far out as the other values are wide
# A skewed column's largest values lie at steady ratios, with exponential spacings of their logs.
# One that is this many times the mean spacing has a probability of about 1 in 400.
_SURPRISE = 6
_NAMED_ROWS = 3


class ColumnStrength(NamedTuple):
    name: str
    auc: float  # of this column alone, on rows that it didn't learn from
    is_suspect: bool  # it seems to give the class away


class Copies(NamedTuple):
    share: float  # of the held-out rows, equal to a training row in every feature and the class
    by_chance: float  # the same, once each column is shuffled on its own within each class
    of_another_class: float  # of all rows, equal in every feature to a row of another class


class Outliers(NamedTuple):
    """Values so far from the rest of their column that they decide its slope, such as −9999."""

    column: Column
    values: list[float]
    others: tuple[float, float]  # the range of the rest


def column_strengths(
    training: TrainingSet, columns: Sequence[Column], class_sizes: Floats
) -> list[ColumnStrength]:
    """Return each column's strength, the strongest first."""
    wanted = np.clip(_SAMPLE_CELLS // len(columns), _FEWEST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS)
    blocks = class_sample(training.rows, wanted / training.size, class_sizes)
    names = [column.name for column in columns]
    labels, cases, *values = np.hstack(list(blocks.map(partial(_as_numbers, names))))
    folds = assign_folds(np.argsort(np.argsort(labels, kind="stable")), _FOLDS, scramble)
    score = partial(_held_out_auc, labels.astype(np.intp), cases, folds, len(class_sizes))
    sizes = np.bincount(labels.astype(np.intp), cases, len(class_sizes))
    rarest, others = float(sizes.min()), float(sizes.sum() - sizes.min())
    found = []
    for column, own in zip(columns, values, strict=True):
        states, bins = _binned(own, is_category=column.kind == "category")
        by_states = score(states) if states.any() else 0.5
        auc = by_states if bins is states else max(by_states, score(bins))
        is_suspect = rarest >= _FEWEST_LEAK_ROWS and by_states >= _LEAK_AUC_BY_STATES
        if rarest >= _FEWEST_LEAK_ROWS and auc >= _LEAK_AUC:
            is_suspect |= (area_under_curve(auc, rarest, others).low or 0) >= _LEAK_AUC
        found.append(ColumnStrength(column.name, auc, is_suspect))
    return sorted(found, key=lambda each: -each.auc)


def copied_rows(dataset: Dataset) -> Copies:
    """Large tables are sampled by each row's hash, which keeps or drops all its copies together."""
    schema = dataset.schema
    names = [column.name for column in schema.features]
    ceiling = np.uint64(min(2**64 - 1, 2**64 * _MOST_HASHES // schema.rows))
    parts = zip(*dataset.rows.map(partial(_row_hashes, names, ceiling)), strict=True)
    features, real, real_folds, mixed, mixed_folds = map(np.concatenate, parts)
    copied = _share_copied(dataset.split.held_out, real, real_folds)
    by_chance = _share_copied(dataset.split.held_out, mixed, mixed_folds)
    _, first = np.unique(real, return_index=True)
    kinds, classes = np.unique(features[first], return_counts=True)
    return Copies(copied, by_chance, float(np.isin(features, kinds[classes > 1]).mean()))


def crowded_share(names: Sequence[str], rows: Rows) -> float:
    """Return the share of the repeated rows that are common patterns, and so not copies.

    Around a common pattern, such as a vote along party lines, lie rows that differ from it in just
    one column. A row counts as one if, in two columns or more, such rows have most of the values.
    """
    cells = np.array(list(rows.cell_hashes(names)))
    whole, first, counts = np.unique(cells.sum(axis=0), return_index=True, return_counts=True)
    near_misses = np.zeros(len(whole))
    for column in cells[:, first]:
        _, others, sizes = np.unique(whole - column, return_inverse=True, return_counts=True)
        near_misses += 2 * sizes[others] > max(len(np.unique(column)), 2)
    return float((near_misses > 1) @ (counts - 1) / max((counts - 1).sum(), 1))


def tells_rows_apart(sketches: Sketches) -> bool:
    """Tell whether the sketched values show which row is which: few keys may share theirs."""
    return sketch_distance(sketches.values) <= SURELY_LARGER * sketch_distance(
        sketches.keyed_values
    )


def find_outliers(blocks: Blocks[Rows], columns: Sequence[Column]) -> list[Outliers]:
    def merged(kept: list[Floats], new: list[Floats]) -> list[Floats]:
        return [_tails(np.concatenate(pair)) for pair in zip(kept, new, strict=True)]

    found, by_column = [], reduce(merged, blocks.map(partial(_block_tails, columns)))
    for column, tails in zip(columns, by_column, strict=True):
        # Each end is judged without the other's suspects, which would widen the rest.
        spare = min(_MOST_ODD_VALUES, len(tails) // 5)
        high, low = _odd_values(tails[spare:]), _odd_values(-tails[::-1][spare:])
        if high or low:
            rest = tails[low : len(tails) - high]
            odd = [*tails[:low].tolist(), *tails[len(tails) - high :].tolist()]
            found.append(Outliers(column, odd, (float(rest[0]), float(rest[-1]))))
    return found


def describe_outliers(blocks: Blocks[Rows], odd: Outliers) -> str:
    counts, numbers = zip(*blocks.map(partial(_rows_holding, odd)), strict=True)
    first = np.unique(np.concatenate(numbers))[:_NAMED_ROWS]
    rows = ", ".join(map(str, first)) + (", …" if sum(counts) > len(first) else "")
    values = " or ".join(odd.column.spelled(value) for value in odd.values)
    low, high = (odd.column.spelled(end, digits=2) for end in odd.others)
    return (
        f"{quoted(odd.column.name)} is {values} in {counted(sum(counts), 'row')} ({rows}), "
        f"and otherwise about {low} to {high}"
    )


def _as_numbers(names: Sequence[str], rows: Rows) -> Floats:
    keys = (rows.numbers[n] if n in rows.numbers else rows.id_hashes(n) >> 11 for n in names)
    return np.array([rows.labels, rows.cases, *keys], np.float64)


def _binned(values: Floats, is_category: bool) -> tuple[Integers, Integers]:
    """Return codes for the states alone, and for the states with bins of the other values."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if is_category:
        return codes, codes
    is_state = (counts >= _COMMON_SHARE * len(values)) | np.isnan(distinct)
    states = np.where(is_state, np.cumsum(is_state, dtype=np.intp), 0)
    count = min(_BINS, 1 + int(np.sqrt(len(values))))
    bins = states.max() + 1 + (np.cumsum(counts) - counts) * count // len(values)
    return states[codes], np.where(is_state, states, bins)[codes]


def _held_out_auc(
    labels: Integers, cases: Floats, folds: Integers, classes: int, bins: Integers
) -> float:
    """Each bin's rows are scored by the classes' shares in that bin in the other folds."""
    width = int(bins.max()) + 1
    cells = (labels * _FOLDS + folds) * width + bins
    counts = np.bincount(cells, cases, classes * _FOLDS * width).reshape(classes, _FOLDS, width)
    learned = counts.sum(axis=1, keepdims=True) - counts
    prior = _PRIOR_ROWS * counts.sum(axis=(1, 2), keepdims=True) / counts.sum()
    shares = (learned + prior) / (learned.sum(axis=0) + _PRIOR_ROWS)
    areas, totals = [], counts.sum(axis=0)
    for label in judged_classes(classes):
        # Ranked within each fold, since each has its own scores.
        order = np.argsort(shares[label], axis=1, kind="stable")
        own, others = (
            np.take_along_axis(each, order, 1) for each in (counts[label], totals - counts[label])
        )
        pairs = own.sum(axis=1) @ others.sum(axis=1)
        ahead = (own * (np.cumsum(others, axis=1) - others / 2)).sum()
        areas.append(ahead / pairs if pairs else 0.5)
    return float(np.mean(areas))


def _row_hashes(names: Sequence[str], ceiling: np.uint64, rows: Rows) -> list[Hashes | Integers]:
    """Hash rows without and with their class, then with each column shuffled within each class."""
    real, mixed = np.zeros((2, len(rows)), np.uint64)
    # In a seeded order, because shifting a table whose copies follow a pattern keeps them whole.
    order = np.argsort(scramble(rows.positions) >> 16 | rows.labels.astype(np.uint64) << 48)
    classes = np.split(order, np.cumsum(np.bincount(rows.labels))[:-1])
    shifts = scramble(np.arange(len(names))).tolist()
    for hashes, shift in zip(rows.cell_hashes(names), shifts, strict=True):
        real += hashes
        shifted = [np.roll(each, shift % max(len(each), 1)) for each in classes]
        mixed += hashes[np.concatenate(shifted)]
    kept, mixed_kept = real <= ceiling, mixed <= ceiling
    labels, moved = scramble(rows.labels), order[mixed_kept]
    as_they_are = [real[kept], real[kept] + labels[kept], rows.folds[kept]]
    return [*as_they_are, mixed[mixed_kept] + labels[moved], rows.folds[moved]]


def _share_copied(held_out: list[int], hashes: Hashes, folds: Integers) -> float:
    sides = folds == TEST if held_out == [TEST] else folds
    order = np.argsort(hashes)
    hashes, sides, scored = hashes[order], sides[order], np.isin(folds[order], held_out)
    if not scored.any():
        return 0.0
    is_first = np.append(True, hashes[1:] != hashes[:-1])
    starts = np.flatnonzero(is_first)
    straddles = np.minimum.reduceat(sides, starts) != np.maximum.reduceat(sides, starts)
    return float(straddles[np.cumsum(is_first) - 1][scored].mean())


def _odd_values(ascending: Floats) -> int:
    """Return how many of the last values stand apart from the others."""
    for count in range(min(_MOST_ODD_VALUES, len(ascending) - _FEWEST_OTHER_VALUES), 0, -1):
        distances = ascending[1:] - ascending[0]
        rest = distances[:-count][-_TAIL + _MOST_ODD_VALUES :]
        rest = rest[len(rest) // 2 :]
        if (ratio := distances[-count] / rest[-1]) <= _FAR:
            continue
        tail_index = np.log(rest[1:] / rest[0]).mean()  # Hill's estimate
        if count * np.log(ratio) > _SURPRISE * tail_index:
            return count
    return 0


def _block_tails(columns: Sequence[Column], rows: Rows) -> list[Floats]:
    return [_tails(rows.quantities(column)) for column in columns]


def _tails(values: Floats) -> Floats:
    """Return the lowest and the highest distinct values, in order."""
    subsample = np.unique(values[:: 1 + len(values) // 1000])
    subsample = subsample[~np.isnan(subsample)]
    if len(subsample) > 2 * _TAIL:  # which spares sorting the middle
        values = values[(values <= subsample[_TAIL]) | (values >= subsample[-_TAIL])]
    distinct = np.unique(values)
    distinct = distinct[~np.isnan(distinct)]
    return distinct if len(distinct) <= 2 * _TAIL else np.delete(distinct, slice(_TAIL, -_TAIL))


def _rows_holding(odd: Outliers, rows: Rows) -> tuple[int, Integers]:
    """Return how many of the block's cases hold an outlier, and the first few rows' numbers."""
    holds = np.isin(rows.numbers[odd.column.name], odd.values)
    return int(rows.cases[holds].sum()), np.unique(rows.positions[holds])[:_NAMED_ROWS] + 1
