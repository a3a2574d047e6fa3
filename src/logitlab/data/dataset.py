"""The pipeline's table together with its split, read one row group at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.base.arrays import Integers
from logitlab.base.files import replacing
from logitlab.base.settings import SplitSettings
from logitlab.data.arrow import to_arrow, to_numpy, unchunked
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema, match_key
from logitlab.data.splitting import FOLDS, TEST, Split, assign_folds, check_split
from logitlab.parallel.blocks import Blocks, LocalBlocks

Loaders = Sequence[Callable[[], Rows]]


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    split: Split
    rows: Blocks[Rows]

    @classmethod
    def open(
        cls,
        table: Path,
        schema: Schema,
        split: Path,
        place: Callable[[Loaders], Blocks[Rows]] = LocalBlocks,
    ) -> "Dataset":
        """`place` decides where the blocks are read and worked on."""
        summary = Split.model_validate_json(pq.read_metadata(split).metadata[b"split"])
        loaders = [
            partial(_with_folds, load, split.resolve(), group)
            for group, load in enumerate(table_loaders(table, schema))
        ]
        return cls(schema, summary, place(loaders))

    @property
    def training(self) -> Blocks[Rows]:
        return self.in_folds(range(FOLDS + 1))

    @property
    def testing(self) -> Blocks[Rows]:
        """The rows to score on, which are the training rows when none is held out."""
        return self.in_folds([TEST]) if self.split.test else self.rows

    def in_folds(self, folds: Sequence[int]) -> Blocks[Rows]:
        return self.rows.derive(partial(_in_folds, list(folds)))

    def cross_validation(self) -> list[tuple[Blocks[Rows], Blocks[Rows]]]:
        """Rows to learn from and rows to judge by, for each fold. Time only runs forwards."""
        if self.split.settings.method == "time":
            plans = [(list(range(fold)), fold) for fold in range(1, FOLDS + 1)]
        else:
            plans = [([k for k in range(FOLDS) if k != fold], fold) for fold in range(FOLDS)]
        return [(self.in_folds(learn), self.in_folds([judge])) for learn, judge in plans]


def table_loaders(table: Path, schema: Schema, columns: Sequence[str] | None = None) -> Loaders:
    """Each reads one row group: its labels, its weights, and these columns or else all."""
    sizes = _group_sizes(table)
    if columns is not None:
        columns = list(dict.fromkeys(filter(None, [*columns, schema.target, schema.weight])))
    roles = (schema.target, schema.classes, schema.weight)
    return [
        partial(_read_rows, table.resolve(), group, start, columns, *roles)
        for group, start in enumerate(accumulate(sizes[:-1], initial=0))
    ]


def split_table(table: Path, schema: Schema, settings: SplitSettings, destination: Path) -> Split:
    """Write each row's fold, in the table's own row groups."""
    keys = [name for name in (schema.group, schema.time) if name]
    blocks = LocalBlocks(table_loaders(table, schema, keys))
    folds = assign_folds(blocks.map(lambda rows: rows), schema, settings)
    counts = blocks.sum(partial(_class_counts, folds, len(schema.classes)))
    split = check_split(counts, schema.classes, settings)
    layout = pa.schema([("fold", pa.int8())], metadata={"split": split.model_dump_json()})
    with replacing(destination) as scratch, pq.ParquetWriter(scratch, layout) as writer:
        for group in np.split(folds, np.cumsum(_group_sizes(table))[:-1]):
            writer.write_table(pa.Table.from_arrays([to_arrow(group)], schema=layout), len(group))
    return split


def _group_sizes(table: Path) -> list[int]:
    metadata = pq.read_metadata(table)
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def _read_group(path: Path, group: int, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        return file.read_row_group(group, columns, use_threads=False)


def _read_rows(
    table: Path,
    group: int,
    start: int,
    columns: Sequence[str] | None,
    target: str,
    classes: list[str],
    weight: str | None,
) -> Rows:
    rows = Rows.unlabelled(_read_group(table, group, columns), start)
    labels = rows.levels[target].recoded({match_key(c): k for k, c in enumerate(classes)}, -1)
    weights = rows.numbers[weight] if weight else None
    return replace(rows, labels=labels.astype(np.int16), weights=weights)


def _with_folds(load: Callable[[], Rows], split: Path, group: int) -> Rows:
    folds = to_numpy(unchunked(_read_group(split, group)["fold"]))
    return replace(load(), folds=folds.astype(np.int8))


def _in_folds(folds: list[int], rows: Rows) -> Rows:
    return rows.where(np.isin(rows.folds, folds))


def _class_counts(folds: Integers, classes: int, rows: Rows) -> Integers:
    cells = 2 * rows.labels + (folds[rows.positions] == TEST)
    return np.bincount(cells, minlength=2 * classes).reshape(classes, 2)
