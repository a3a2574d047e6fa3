"""A fingerprint tells which rows a model was trained on. It holds only sums, so shows no row."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from logitlab.base.arrays import Hashes, Integers
from logitlab.base.blocks import Blocks
from logitlab.base.records import Record
from logitlab.base.seeded import scramble
from logitlab.base.settings import SplitSettings
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows

_BUCKETS = 256
SKETCH_ERROR = (2 / _BUCKETS) ** 0.5  # the relative standard error of `sketch_distance`


class Sketches(Record):
    """Count sketches (Charikar, Chen and Farach-Colton, 2002) of a table with a key.

    The key is the column of groups or times. Each row adds 1 or -1 to one bucket of each sketch.
    """

    columns: list[str]  # the columns whose values are sketched
    keys: str
    values: str
    keyed_values: str


class Fingerprint(Record):
    rows: int
    split: SplitSettings
    # A split by position: splitting a table's first `rows` rows gives the training rows, if these
    # digests of their values and positions match.
    digests: dict[str, str] = Field(default_factory=dict)
    deal: str | None = None  # a digest of the fold that each unit of each count was assigned to
    # A split by key: a row's fold follows from its group or its time, wherever the row stands.
    salt: int | None = None  # see `by_value`
    latest_times: dict[int, float] = Field(default_factory=dict)  # see `_time_after_training`
    sketches: Sketches | None = None
    # Digests of whole columns, to say which have changed.
    contents: dict[str, str] = Field(default_factory=dict)


def digest_columns(
    blocks: Blocks[Rows], names: Sequence[str], key: str | None = None
) -> dict[str, str]:
    """Return a digest of each column's values, tied to their rows' keys or else positions."""
    sums = blocks.sum(partial(_block_digests, names, key))
    return {name: f"{total:016x}" for name, total in zip(names, sums.tolist(), strict=True)}


def digest_assignment(blocks: Blocks[Rows]) -> str:
    return f"{blocks.sum(_block_assignment)[0]:016x}"


def sketch_rows(blocks: Blocks[Rows], key: str, columns: Sequence[str]) -> Sketches:
    sums = blocks.sum(partial(_block_sketches, key, columns))
    keys, values, keyed_values = (" ".join(map(str, each)) for each in sums.tolist())
    return Sketches(columns=list(columns), keys=keys, values=values, keyed_values=keyed_values)


def sketch_distance(one: str, other: str = "0") -> float:
    """Estimate how many rows only one of two tables has. One that occurs n times counts n²."""
    difference = np.array(one.split(), float) - np.array(other.split(), float)
    return float(difference @ difference)


def fingerprint_of(dataset: Dataset, columns: Sequence[str]) -> Fingerprint:
    """Return the fingerprint of the models scored on held-out rows, never of a refitted one."""
    schema, split = dataset.schema, dataset.split
    key = schema.group or schema.time
    names = [schema.target, *(column.name for column in schema.features)]
    contents = digest_columns(dataset.rows, names + ([schema.weight] if schema.weight else []), key)
    if key is None:
        training = dataset.without(dataset.shipped_fold(refit=False))
        return Fingerprint(
            rows=schema.rows,
            split=split.settings,
            digests=digest_columns(training.rows, [schema.target, *columns]),
            deal=digest_assignment(dataset.rows) if schema.weight_kind == "count" else None,
            contents=contents,
        )
    timed = split.held_out if schema.time else []
    return Fingerprint(
        rows=schema.rows,
        split=split.settings,
        salt=split.salt if schema.group else None,
        latest_times={fold: _time_after_training(dataset, key, fold) for fold in timed},
        sketches=sketch_rows(dataset.rows, key, [name for name in columns if name != key]),
        contents=contents,
    )


def _block_digests(names: Sequence[str], key: str | None, rows: Rows) -> Hashes:
    """Return sums that wrap around, so that they don't depend on where blocks end."""
    rows = rows.where(np.diff(rows.positions, prepend=-1) > 0)  # a count may be split over rows
    factors = scramble(rows.id_hashes(key) if key else rows.positions) | np.uint64(1)
    return np.array([rows.hashes(name) @ factors for name in names], np.uint64)


def _block_assignment(rows: Rows) -> Hashes:
    cells = scramble(scramble(rows.positions) + rows.folds.astype(np.uint64))
    return np.array([cells @ rows.cases.astype(np.uint64)])


def _block_sketches(key: str, columns: Sequence[str], rows: Rows) -> Integers:
    keys = rows.id_hashes(key)
    values = sum(rows.cell_hashes(columns), np.zeros(len(rows), np.uint64))
    return np.array([_sketch(each) for each in (keys, values, keys + values)], np.int64)


def _sketch(hashes: Hashes) -> Integers:
    cells = (scramble(hashes) % np.uint64(2 * _BUCKETS)).astype(np.intp)
    added, subtracted = np.bincount(cells, minlength=2 * _BUCKETS).reshape(2, -1)
    return added - subtracted


def _time_after_training(dataset: Dataset, column: str, fold: int) -> float:
    """Return a round time between a fold's training rows and its own, so that it is no row's."""
    last = max(dataset.without(fold).rows.map(lambda r: r.numbers[column].max(initial=-np.inf)))
    first = min(dataset.rows.map(lambda r: r.numbers[column][r.folds == fold].min(initial=np.inf)))
    step = 2 ** np.floor(np.log2((first - last) / 2))
    return float((last // step + 1) * step)
