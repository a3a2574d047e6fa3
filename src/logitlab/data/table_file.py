"""Writes the pipeline's table as Parquet, and reads it one row group at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.base.seeded import scramble, uniform
from logitlab.base.settings import ROW_ORDER
from logitlab.data.names import class_key
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, Schema

# A row group is the unit of work of every later stage, so its rows and cells are limited.
MOST_GROUP_ROWS = 131_072
MOST_GROUP_CELLS = 3_000_000

Loaders = Sequence[Callable[[], Rows]]


@dataclass(frozen=True)
class GroupFile:
    """A Parquet file that is read one row group at a time, on any thread or worker."""

    path: Path

    @cached_property
    def _footer(self) -> pq.FileMetaData:
        """The footer is cached, because a wide table's takes longer to read than a row group."""
        return pq.read_metadata(self.path)

    def __getstate__(self) -> dict[str, Path]:
        return {"path": self.path}

    @property
    def sizes(self) -> list[int]:
        return [self._footer.row_group(at).num_rows for at in range(self._footer.num_row_groups)]

    def read(self, group: int, columns: Sequence[str] | None = None) -> pa.Table:
        with pq.ParquetFile(self.path, metadata=self._footer, pre_buffer=False) as file:
            return file.read_row_group(group, columns, use_threads=False)


def write_table(tables: Iterable[pa.Table], columns: Sequence[Column], path: Path) -> None:
    levels = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(
        [(c.name, levels if c.kind == "category" else pa.float64()) for c in columns]
    )
    coded = [column.name for column in columns if column.kind == "category"]
    rows = min(MOST_GROUP_ROWS, MOST_GROUP_CELLS // len(columns))
    with pq.ParquetWriter(
        path,
        schema,
        compression="none",
        use_dictionary=coded,
        write_statistics=False,
        dictionary_pagesize_limit=1 << 26,
    ) as writer:
        for group in _regroup(tables, rows):
            writer.write_table(group.unify_dictionaries(), rows)


def read_back(path: Path, names: list[str]) -> Iterator[pa.Table]:
    file = GroupFile(path)
    return (file.read(group, names).select(names) for group in range(len(file.sizes)))


def table_loaders(table: Path, schema: Schema, columns: Sequence[str] | None = None) -> Loaders:
    """Return a loader for each row group, of its labels, weights, and these columns or all."""
    file = GroupFile(table.resolve())
    if columns is not None:
        names = [*columns, *schema.shared, schema.target, schema.weight]
        computed = (ROW_ORDER, schema.group if schema.shared else None)
        columns = list(dict.fromkeys(name for name in names if name and name not in computed))
    roles = schema.model_copy(update={"features": []})  # what a Dask worker must be sent
    return [
        partial(_read_rows, file, group, start, columns, roles)
        for group, start in enumerate(accumulate(file.sizes[:-1], initial=0))
    ]


def _regroup(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    for table in tables:
        pending.append(table)
        while sum(map(len, pending)) >= rows:
            joined = pa.concat_tables(pending)
            yield joined.slice(0, rows)
            pending = [joined.slice(rows)]
    if sum(map(len, pending)):
        yield pa.concat_tables(pending)


def _read_rows(
    file: GroupFile, group: int, start: int, columns: Sequence[str] | None, schema: Schema
) -> Rows:
    rows = Rows.unlabelled(file.read(group, columns), start)
    if schema.time == ROW_ORDER:
        rows = rows.with_number(ROW_ORDER, rows.positions)
    if schema.shared:
        hashes = reduce(lambda a, b: scramble(a) + b, map(rows.id_hashes, schema.shared))
        rows = rows.with_number(str(schema.group), uniform(hashes))
    key = class_key(schema.classes)
    classes = {key(name): label for label, name in enumerate(schema.classes)}
    return replace(
        rows,
        labels=rows.levels[schema.target].recoded(classes, -1, key).astype(np.int16),
        weights=rows.numbers[schema.weight] if schema.weight else None,
        counted=schema.weight_kind != "sampling",
    )
