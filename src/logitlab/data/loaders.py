"""Reading the pipeline's table, one row group at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.data.levels import class_key
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema

Loaders = Sequence[Callable[[], Rows]]


def table_loaders(table: Path, schema: Schema, columns: Sequence[str] | None = None) -> Loaders:
    """Each reads one row group: its labels, its weights, and these columns or else all."""
    metadata = pq.read_metadata(table)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if columns is not None:
        columns = list(dict.fromkeys(filter(None, [*columns, schema.target, schema.weight])))
    roles = schema.model_copy(update={"features": []})  # what a Dask worker must be sent
    return [
        partial(_read_rows, table.resolve(), group, start, columns, roles)
        for group, start in enumerate(accumulate(sizes[:-1], initial=0))
    ]


def read_group(path: Path, group: int, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        return file.read_row_group(group, columns, use_threads=False)


def _read_rows(
    table: Path, group: int, start: int, columns: Sequence[str] | None, schema: Schema
) -> Rows:
    rows = Rows.unlabelled(read_group(table, group, columns), start)
    key = class_key(schema.classes)
    classes = {key(name): label for label, name in enumerate(schema.classes)}
    return replace(
        rows,
        labels=rows.levels[schema.target].recoded(classes, -1, key).astype(np.int16),
        weights=rows.numbers[schema.weight] if schema.weight else None,
        counted=schema.weight_kind != "sampling",
    )
