"""Reading the pipeline's table, one row group at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from logitlab.data.levels import class_key
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema
from logitlab.data.table_file import GroupFile

Loaders = Sequence[Callable[[], Rows]]


def table_loaders(table: Path, schema: Schema, columns: Sequence[str] | None = None) -> Loaders:
    """Each reads one row group: its labels, its weights, and these columns or else all."""
    file = GroupFile(table.resolve())
    if columns is not None:
        columns = list(dict.fromkeys(filter(None, [*columns, schema.target, schema.weight])))
    roles = schema.model_copy(update={"features": []})  # what a Dask worker must be sent
    return [
        partial(_read_rows, file, group, start, columns, roles)
        for group, start in enumerate(accumulate(file.sizes[:-1], initial=0))
    ]


def _read_rows(
    file: GroupFile, group: int, start: int, columns: Sequence[str] | None, schema: Schema
) -> Rows:
    rows = Rows.unlabelled(file.read(group, columns), start)
    key = class_key(schema.classes)
    classes = {key(name): label for label, name in enumerate(schema.classes)}
    return replace(
        rows,
        labels=rows.levels[schema.target].recoded(classes, -1, key).astype(np.int16),
        weights=rows.numbers[schema.weight] if schema.weight else None,
        counted=schema.weight_kind != "sampling",
    )
