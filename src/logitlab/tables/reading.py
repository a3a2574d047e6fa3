"""Reading tables by a stored schema."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.settings import ReadSettings
from logitlab.tables.schema import Column, match_key

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
SUFFIXES = (
    *_TEXT,
    *(f"{s}.gz" for s in _TEXT),
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".parquet",
    ".pq",
)


def read_file(path: Path) -> pa.Table:
    with path.open() as file:
        separator = max(",;\t", key=file.readline().count)
    return csv.read_csv(
        path,
        parse_options=csv.ParseOptions(delimiter=separator),
        convert_options=csv.ConvertOptions(strings_can_be_null=True),
    )


def read_columns(path: Path, columns: Sequence[Column], read: ReadSettings) -> Iterator[pa.Table]:
    yield conform(read_file(path), columns, read)


def conform(table: pa.Table, columns: Sequence[Column], read: ReadSettings) -> pa.Table:
    names = {match_key(name): name for name in table.column_names}
    typed = {}
    for column in columns:
        if match_key(column.name) not in names:
            hint = suggestion(column.name, table.column_names)
            raise LogitlabError(f"the table has no column {quoted(column.name)}. {hint}")
        cells = table[names[match_key(column.name)]].combine_chunks()
        is_text = column.kind == "category"
        typed[column.name] = (
            cells.cast("string").dictionary_encode() if is_text else cells.cast("float64")
        )
    return pa.table(typed)


def infer_columns(table: pa.Table) -> list[Column]:
    return [
        Column(name=field.name, kind="number" if pa.types.is_primitive(field.type) else "category")
        for field in table.schema
    ]
