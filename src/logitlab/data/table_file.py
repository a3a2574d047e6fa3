"""The pipeline's table on disk."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.data.schema import Column

MOST_GROUP_ROWS = 131_072
_GROUP_CELLS = 3_000_000


def rows_per_group(columns: int) -> int:
    """A row group is the unit of work of every later stage."""
    return min(MOST_GROUP_ROWS, _GROUP_CELLS // columns)


def write_table(tables: Iterable[pa.Table], columns: Sequence[Column], path: Path) -> None:
    levels = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(
        [(c.name, levels if c.kind == "category" else pa.float64()) for c in columns]
    )
    coded = [column.name for column in columns if column.kind == "category"]
    rows = rows_per_group(len(columns))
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


def read_back(path: Path, columns: Sequence[Column]) -> Iterator[pa.Table]:
    names = [column.name for column in columns]
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, names).select(names)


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
