"""Writing scored rows in the format that a file's name asks for."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from logitlab.base.errors import LogitlabError
from logitlab.base.files import FORMULA, NUMBER, spreadsheet_text
from logitlab.data.arrow import decoded, is_flat, joined_bytes, text_array, to_arrow, to_floats

_APOSTROPHE, _NOTHING = text_array(["'", ""])
_NUMERALS = b"0123456789.-"
_STARTS = [code for code in range(128) if re.match(FORMULA, chr(code))]  # a formula's first byte
_GZIP_LEVEL = 1  # higher ones take several times as long as the scoring


@dataclass(frozen=True)
class TextFormat:
    """CSV or TSV. `render` runs on any thread, and `write` takes one or more results in order."""

    separator: str
    gzipped: bool = False

    def render(self, columns: Mapping[str, pa.Array]) -> tuple[list[str], pa.Buffer]:
        table = pa.Table.from_arrays(list(map(_as_cells, columns.values())), list(columns))
        try:
            return list(columns), self._lines(table, "none")
        except pa.ArrowInvalid:  # a cell needs quotes, and then pyarrow gives them to all text
            return list(columns), self._lines(table, "needed")

    def write(self, blocks: Iterable[tuple[list[str], pa.Buffer]], file: IO[bytes]) -> None:
        packed = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if self.gzipped else None
        with packed or nullcontext(file) as stream:
            for index, (names, lines) in enumerate(blocks):
                if index == 0:
                    header = io.StringIO()
                    writer = csv.writer(header, delimiter=self.separator, lineterminator="\n")
                    writer.writerow(map(spreadsheet_text, names))
                    stream.write(header.getvalue().encode())
                stream.write(lines)

    def _lines(self, table: pa.Table, quoting: str) -> pa.Buffer:
        options = arrow_csv.WriteOptions(
            include_header=False, delimiter=self.separator, quoting_style=quoting
        )
        lines = pa.BufferOutputStream()
        arrow_csv.write_csv(table, lines, options)
        return lines.getvalue()


class ParquetFormat:
    def render(self, columns: Mapping[str, pa.Array]) -> pa.Table:
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def write(self, blocks: Iterable[pa.Table], file: IO[bytes]) -> None:
        tables = iter(blocks)
        first = next(tables)
        with pq.ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                try:
                    writer.write_table(table.cast(first.schema))
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise LogitlabError(
                        f"the parts differ in a column's type ({error}). Write CSV instead."
                    ) from None


CSV = TextFormat(",")
_FORMATS: dict[str, Any] = {
    ".csv": CSV,
    ".csv.gz": TextFormat(",", gzipped=True),
    ".tsv": TextFormat("\t"),
    ".tsv.gz": TextFormat("\t", gzipped=True),
    ".parquet": ParquetFormat(),
    ".pq": ParquetFormat(),
}


def format_of(name: str) -> Any:
    """Return a file name's format. Git ignores all of them, so scored rows are never committed."""
    for ending, found in _FORMATS.items():
        if name.lower().endswith(ending):
            return found
    raise LogitlabError(
        f"{name} names no format that can be written. End it in one of {' '.join(_FORMATS)}."
    )


def without_nan(numbers: pa.Array) -> pa.Array:
    missing = np.isnan(to_floats(numbers.cast(pa.float64())))
    return pc.if_else(to_arrow(missing), pa.nulls(1, numbers.type)[0], numbers)


def _as_cells(column: pa.Array) -> pa.Array:
    """Turn NaN into an empty cell, and keep a spreadsheet from running text as a formula."""
    column = decoded(column)
    if pa.types.is_floating(column.type):
        return without_nan(column)
    if not is_flat(column.type):
        column = text_array([None if cell is None else str(cell) for cell in column.to_pylist()])
    text = column.cast(pa.string())
    content = joined_bytes(text).tobytes()
    if not content.translate(None, _NUMERALS) or not any(map(content.__contains__, _STARTS)):
        return text  # most columns end here, without the slow regular expressions
    coded = pc.dictionary_encode(text)
    text = coded.dictionary
    runs = pc.and_not(
        pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER)
    )
    guarded = pc.if_else(runs, pc.binary_join_element_wise(_APOSTROPHE, text, _NOTHING), text)
    return guarded.take(coded.indices)
