"""How a table can flatter a model: by a column that gives the class away, or by copied rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats, Hashes
from logitlab.base.seeded import scramble
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows
from logitlab.data.sampling import class_sample
from logitlab.data.splitting import TEST

_LEAK_CELLS = 1_000_000
_LEAK_SHARE = 0.02  # of the disagreements between neighbours that chance would give
_LEAST_DISAGREEMENTS = 40  # by chance; with fewer, a good column can't be told from a leak
_MOST_HASHES = 4_000_000


@dataclass(frozen=True)
class Copies:
    share: float  # of the test rows, equal to a training row in every feature and the class
    by_chance: float  # the same, once each column is shuffled on its own


def leaking_columns(dataset: Dataset, class_sizes: Floats) -> list[str]:
    """Columns by which, once the rows are sorted, neighbours almost always share their class."""
    features = dataset.schema.features
    share = max(2000, min(20_000, _LEAK_CELLS // len(features))) / dataset.split.train
    blocks = class_sample(dataset.training, share, class_sizes)
    names = [column.name for column in features]
    sample = np.hstack(list(blocks.map(partial(_sort_keys, names))))
    # Shuffled, or a table that is sorted by class would have its ties sorted by class too.
    labels, *keys = sample[:, np.argsort(scramble(np.arange(sample.shape[1])))]
    chance = 1 - ((np.bincount(labels.astype(np.intp)) / len(labels)) ** 2).sum()
    leaks = []
    for column, key in zip(features, keys, strict=True):
        order = np.argsort(key, kind="stable")
        differs, allowed = np.diff(labels[order]) != 0, len(class_sizes) - 1
        if column.kind == "category":  # levels have no order, so only equal ones are neighbours
            differs, allowed = differs[np.diff(key[order]) == 0], 0
        expected = chance * len(differs)
        enough = expected >= _LEAST_DISAGREEMENTS and 2 * len(differs) >= len(labels)
        if enough and differs.sum() <= allowed + _LEAK_SHARE * expected:
            leaks.append(column.name)
    return leaks


def copied_rows(dataset: Dataset) -> Copies:
    """Large tables are sampled by each row's hash, which keeps or drops all its copies together."""
    schema = dataset.schema
    names = [schema.target, *(column.name for column in schema.features)]
    ceiling = np.uint64(min(2**64 - 1, 2**64 * _MOST_HASHES // schema.rows))
    parts = zip(*dataset.rows.map(partial(_row_hashes, names, ceiling)), strict=True)
    train, test, mixed_train, mixed_test = (np.sort(np.concatenate(part)) for part in parts)
    return Copies(_share_found(test, train), _share_found(mixed_test, mixed_train))


def _sort_keys(names: Sequence[str], rows: Rows) -> Floats:
    keys = (rows.numbers[n] if n in rows.numbers else rows.hashes(n) >> 11 for n in names)
    return np.array([rows.labels, *keys], np.float64)


def _row_hashes(names: Sequence[str], ceiling: np.uint64, rows: Rows) -> list[Hashes]:
    real, mixed = np.zeros((2, len(rows)), np.uint64)
    for name, factor in zip(names, scramble(np.arange(len(names))) | np.uint64(1), strict=True):
        hashes = rows.hashes(name) * factor
        real += hashes
        mixed += np.roll(hashes, int(factor) % len(rows))
    is_test = rows.folds == TEST
    return [h[side & (h <= ceiling)] for h in (real, mixed) for side in (~is_test, is_test)]


def _share_found(wanted: Hashes, ordered: Hashes) -> float:
    if not len(wanted) or not len(ordered):
        return 0.0
    return float((ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted).mean())
