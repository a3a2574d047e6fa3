"""The columns of `evaluate.by`. Those that the pipeline's table lacks are read from its source.

Keeping them out of that table means that a change of `evaluate.by` retrains nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.files import scratch_folder
from logitlab.base.settings import Params
from logitlab.data.arrow import to_arrow
from logitlab.data.dataset import Dataset
from logitlab.data.names import Lookup
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, Schema
from logitlab.data.table_file import GroupFile
from logitlab.reader.building import convert_table, open_data
from logitlab.reader.roles import Roles
from logitlab.reader.sources import Source


@contextmanager
def segment_columns(
    dataset: Dataset, params: Params, table: Path, source: Source | None = None
) -> Iterator[tuple[Dataset, list[Column]]]:
    """Yield the dataset with the columns of `evaluate.by` added, and those columns' contracts.

    `table` is the dataset's file, and `source` stands in for `data.path`.
    """
    schema = dataset.schema
    names = list(dict.fromkeys(_find(name, schema) for name in params.evaluate.by))
    columns = {column.name: column for column in schema.features}
    columns[schema.target] = Column(name=schema.target, kind="category")
    if schema.weight:
        columns[schema.weight] = Column(name=schema.weight, kind="number")
    if not (others := [name for name in names if name not in columns]):
        yield dataset, [columns[name] for name in names]
        return
    # Beside the table, where Dask's workers can read it too.
    with scratch_folder(table) as scratch:
        path = scratch / "segments.parquet"
        source = source or open_data(params.data, params.generate)
        columns |= _convert(source, params, others, path)
        file = GroupFile(path)
        if sum(file.sizes) != schema.rows:
            raise LogitlabError(
                f"{schema.source} has changed since it was read.", "Run `dvc repro`."
            )
        rows = dataset.rows.derive(partial(_joined, file, others))
        yield replace(dataset, rows=rows), [columns[name] for name in names]


def _find(name: str, schema: Schema) -> str:
    roles = filter(None, [schema.target, schema.weight, schema.group, schema.time])
    known = [*(column.name for column in schema.features), *schema.left_out, *roles]
    if found := Lookup(known)(name):
        return found
    raise LogitlabError(
        f"{schema.source} has no column {quoted(name)}. {suggestion(name, known)}",
        "Set {evaluate.by in params.yaml}.",
    )


def _convert(source: Source, params: Params, names: list[str], path: Path) -> dict[str, Column]:
    """Write these columns as `generate` would if they were the features, to keep its rows."""
    data = params.data.model_copy(update={"features": names, "drop": []})
    try:
        done = convert_table(source, Roles(source, data, params.split), data.read, path)
    except LogitlabError as error:
        raise error.extended(before="for evaluate.by, ") from None
    return {name: column for name, column in done.columns().items() if name in names}


def _joined(file: GroupFile, names: list[str], rows: Rows) -> Rows:
    if not len(rows):
        return rows
    size = file.sizes[0]  # every row group but the last has this size
    first, last = int(rows.positions.min()) // size, int(rows.positions.max()) // size
    groups = pa.concat_tables(file.read(at, names) for at in range(first, last + 1))
    own = groups.unify_dictionaries().take(to_arrow(rows.positions - first * size))
    added = Rows.unlabelled(own)
    return replace(
        rows, numbers={**added.numbers, **rows.numbers}, levels={**added.levels, **rows.levels}
    )
