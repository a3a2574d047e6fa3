"""Opens a file of any format, a folder of parts or a DataFrame as one table of cells."""

import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.base.cores import in_threads
from logitlab.base.errors import LogitlabError, Message, listed, quoted, suggestion
from logitlab.base.resources import memory_budget
from logitlab.base.settings import EVERY_COLUMN, ReadSettings
from logitlab.data.arrow import is_flat, text_array, unchunked
from logitlab.data.names import Lookup, name_columns, natural_key
from logitlab.data.schema import Column
from logitlab.reader.cells import CellBlock, Loader, Part
from logitlab.reader.text import open_text
from logitlab.reader.values import Decimal

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")

FRAME_TITLE = "the table"  # what messages call a DataFrame

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), *_WORKBOOKS, *_PARQUET)
# A file's first bytes tell its format better than its name does. The first match counts.
_SIGNATURES = {
    "Parquet": rb"PAR1\x15",
    "a zip archive": rb"PK\x03\x04.{26}[^\0]+?\.(csv|tsv|txt|parquet|xlsx)",
    "workbook": rb"\xd0\xcf\x11\xe0|PK\x03\x04",
    "a PDF document": rb"%PDF-",
    "an archive other than gzip": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    "another tool's file": rb"SQLite format 3\0|ARROW1\0|\$FL[23]@|<stata_dta>|\x89PNG",
    "a web page": rb"(?i)\s*<(!doctype html|html)",
}
_STRIP_COLUMNS = 200  # Parquet's reader holds pages of up to a few MB for each open column
_CELL_BYTES = 40  # of the budget for a cell in a block, which is held as written and as converted
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}  # list the files that still count
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # stands for a missing value in a folder's name


class TypedPart(Part):
    """Columns that have types already, from a Parquet file or a table in memory."""

    def __init__(self, content: Path | pa.Table, title: str) -> None:
        self._content, self.title, self.notes = content, title, []
        if isinstance(content, Path):
            with self._parquet() as file:
                schema = file.schema_arrow
        else:
            schema = content.schema
        self.header = schema.names
        self.names = name_columns(self.header, title)
        self.opaque = [n for n, t in zip(self.names, schema.types, strict=True) if not is_flat(t)]
        saved = (schema.pandas_metadata or {}).get("index_columns", [])
        self.indexes = [n for n, cell in zip(self.names, self.header, strict=True) if cell in saved]

    def loaders(self, wanted: Collection[str], plain: Mapping[str, Decimal]) -> Iterator[Loader]:
        if not isinstance(self._content, Path):
            columns = dict(zip(self.names, self._content.columns, strict=True))
            yield self._loader({name: columns[name] for name in wanted}, 0)
            return
        stored = dict(zip(self.names, self.header, strict=True))
        rows, start = max(1000, min(65_536, 1_000_000 // len(self.names))), 0
        with self._parquet() as file:
            for block in _batches(file, rows, [stored[name] for name in wanted]):
                yield self._loader({name: block[stored[name]] for name in wanted}, start)
                start += len(block)

    def _loader(self, columns: dict[str, Any], start: int) -> Loader:
        cells = {name: _as_array(column) for name, column in columns.items()}
        return partial(CellBlock, cells, lambda index: f"{self.title}, row {start + index + 1}")

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self._content,
                buffer_size=1 << 16,  # so that a huge row group is not held whole
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # in nanoseconds, years past 2262 wrap around
            ) as file:
                yield file
        except (pa.ArrowException, OSError, KeyError) as error:
            cause = " ".join(str(error).split())
            raise LogitlabError(
                f"{self.title} can't be read as Parquet ({cause}). Get or save it again."
            ) from None


class Source:
    """One table, made of parts with the same columns. The first part spells their names."""

    def __init__(self, title: str, parts: Sequence[Part]) -> None:
        self.title, self._parts, self.first = title, parts, parts[0]
        self.names = list(dict.fromkeys([*self.first.names, *self.first.constants]))
        self.has_header = any(self.first.header)
        named = list(zip(self.first.names, self.first.header, strict=True))
        self._as_written = {cell: name for name, cell in reversed(named)}
        self.unnamed = {name for name, cell in named if not cell.strip()}
        self._lookup, self._index = Lookup(self.names), {n: at for at, n in enumerate(self.names)}
        self._spellings = list(map(self._match, parts))

    @property
    def notes(self) -> list[Message]:
        return list(dict.fromkeys(note for part in self._parts for note in part.notes))

    def find(self, name: str, remedy: str) -> str:
        """Return the table's spelling of a column's name, or raise an error."""
        if found := self._as_written.get(name) or self._lookup(name):
            return found
        if not self.has_header:
            remedy = "No header was found; {data.read.header} gives its line. " + remedy
        hint = suggestion(name, self.names)
        raise LogitlabError(f"{self.title} has no column {quoted(name)}. {hint}", remedy)

    def locate(self, columns: Sequence[Column]) -> dict[str, Column]:
        """Key a model's columns by their names here. Without a header, they go by position."""
        if self.has_header or not all(column.positions for column in columns):
            return {self.find(column.name, ""): column for column in columns}
        width = len(self.names)
        if columns and width not in columns[0].positions:
            usual = " or ".join(map(str, columns[0].positions))
            raise LogitlabError(
                f"{self.title} has no header and {width} columns, but the model's table has "
                f"{usual}, with and without its target. Give it those columns, or a header."
            )
        return {self.names[column.positions[width]]: column for column in columns}

    def placed(self, column: Column, target: str) -> Column:
        """Record for `locate` where a column stands, with and without the target, if need be."""
        if self.has_header:
            return column
        if derivation := column.derivation:
            sources = [self.placed(each, target) for each in derivation.sources]
            derivation = derivation.model_copy(update={"sources": sources})
            return column.model_copy(update={"derivation": derivation})
        at, width = self._index[column.name], len(self.names)
        positions = {width: at, width - 1: at - 1 if at > self._index[target] else at}
        return column.model_copy(update={"positions": positions})

    def check_marks(self, read: ReadSettings) -> None:
        """Refuse missing-value marks for an unknown column, as they would stay values."""
        for name in read.marks.keys() - {EVERY_COLUMN}:
            self.find(name, "Check {data.read.missing}.")

    def loaders(self, wanted: Collection[str], plain: Mapping[str, Decimal]) -> Iterator[Loader]:
        for part, spelling in zip(self._parts, self._spellings, strict=True):
            own = {name: spelling[name] for name in wanted}
            used = set(own.values())
            # Constants alone would not show how many rows there are.
            stored = [name for name in part.names if name in used] or part.names[:1]
            for load in part.loaders(stored, {spelling[name]: plain[name] for name in plain}):
                yield partial(_renamed, load, own, part.constants)

    def first_block(self, wanted: Sequence[str]) -> CellBlock:
        """Return the first block that has rows, as it was written, or else an empty one."""
        blocks = (load() for load in self.loaders(wanted, {}))
        return next(filter(len, blocks), CellBlock(dict.fromkeys(wanted, text_array([])), str))

    def map(
        self,
        function: Callable[[CellBlock], Result],
        wanted: Collection[str],
        plain: Mapping[str, Decimal],
        rows: int,
    ) -> Iterator[Result]:
        """Yield the function's result for each block of about so many rows, using all cores."""
        loaders, fit = self.loaders(wanted, plain), _blocks_that_fit(rows * len(self.names))
        for first in loaders:
            run = chain([first], islice(loaders, fit - 1))
            yield from in_threads(lambda load: function(load()), run)

    def _match(self, part: Part) -> dict[str, str]:
        """Return a part's own spelling of each of the table's names."""
        spelling = {self._lookup(name) or name: name for name in (*part.names, *part.constants)}
        if differing := sorted(set(spelling) ^ set(self.names)):
            raise LogitlabError(
                f"{part.title} and {self.first.title} differ in the columns {listed(differing)}. "
                "Give all parts the same columns, or move the odd one out of the folder."
            )
        return spelling


def table_source(table: pa.Table, title: str) -> Source:
    return Source(title, [TypedPart(table, title)])


def is_frame(value: object) -> bool:
    """Return whether this is a table of pandas, Polars, Arrow or the like, and not one column."""
    is_column = isinstance(value, pa.ChunkedArray) or hasattr(type(value), "dtype")
    return hasattr(type(value), "__arrow_c_stream__") and not is_column


def frame_source(frame: Any) -> Source:
    """Open anything that `is_frame`. The index of a pandas DataFrame is no column."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):  # its own stream refuses untidy columns
        columns = [_arrow_column(column) for _, column in frame.items()]
        table = pa.Table.from_arrays(columns, list(map(str, frame.columns)))
        return table_source(table, FRAME_TITLE)
    try:
        return table_source(pa.RecordBatchReader.from_stream(frame).read_all(), FRAME_TITLE)
    except pa.ArrowException as error:
        raise LogitlabError(f"{FRAME_TITLE} can't be read through Arrow ({error}).") from None


def open_source(path: Path, expected: Sequence[str], read: ReadSettings) -> Source:
    """Open a file or a folder. The `expected` names of columns help to find the header."""
    if not path.exists():
        raise LogitlabError(f"{path} does not exist. Check the path.")
    title = path.name or path.resolve().name
    if not path.is_dir():
        return Source(title, [_open_part(path, title, expected, read)])
    parts = []
    for file in _files_in(path, title):
        parts.append(_open_part(path / file, f"{title}/{file.as_posix()}", expected, read))
        pairs = (unquote(step).split("=", 1) for step in file.parent.parts if "=" in step)
        parts[-1].constants = {name: value.replace(_NO_PARTITION, "") for name, value in pairs}
    return Source(title, parts)


def _files_in(folder: Path, title: str) -> list[Path]:
    """Return the relative paths of a folder's parts, in natural order."""
    for name, tool in _TABLE_LOGS.items():
        if any(folder.rglob(name)):
            raise LogitlabError(
                f"{title} is a {tool} table, whose folder also holds the rows that were removed "
                "or replaced. Export its current rows as Parquet or CSV."
            )
    filled = (file for file in folder.rglob("*") if file.is_file() and file.stat().st_size)
    files = [file.relative_to(folder) for file in filled]
    # Tools leave markers and checksums beside the parts.
    files = [file for file in files if not any(step[0] in "._" for step in file.parts)]
    if not files:
        raise LogitlabError(f"the folder {folder} holds no tables. Check the path.")
    return sorted(files, key=lambda file: (natural_key(file.as_posix()), file))


def _open_part(path: Path, title: str, expected: Sequence[str], read: ReadSettings) -> Part:
    if not (name := path.name.lower()).endswith(SUFFIXES):
        raise LogitlabError(
            f"{title} is not a kind of file that can be read. Its name should end in one of "
            f"{' '.join(SUFFIXES)}."
        )
    with path.open("rb") as file:
        head = file.read(300)
    kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.S)), None)
    if kind not in (None, "Parquet", "workbook"):
        raise LogitlabError(
            f"{title} is {kind}, whatever its name says. Save the table in it as CSV or Parquet."
        )
    if kind == "Parquet" or (not kind and name.endswith(_PARQUET)):
        return TypedPart(path, title)
    if kind == "workbook" or name.endswith(_WORKBOOKS):
        from logitlab.reader.workbooks import open_workbook

        return open_workbook(path, title, expected, read)
    return open_text(path, title, expected, read)


def _batches(file: pq.ParquetFile, rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield blocks of so many rows. A wide file is read in strips of columns."""
    if len(columns) <= 4 * _STRIP_COLUMNS:
        yield from file.iter_batches(rows, columns=columns)
        return
    strips = [columns[at : at + _STRIP_COLUMNS] for at in range(0, len(columns), _STRIP_COLUMNS)]
    fit = _blocks_that_fit(rows * len(columns))
    for group in range(file.num_row_groups):
        for first in range(0, math.ceil(file.metadata.row_group(group).num_rows / rows), fit):
            spans = (file.iter_batches(rows, [group], strip) for strip in strips)
            for pieces in zip(*(list(islice(s, first, first + fit)) for s in spans), strict=True):
                arrays = [column for piece in pieces for column in piece.columns]
                names = [name for piece in pieces for name in piece.column_names]
                yield pa.RecordBatch.from_arrays(arrays, names)


def _blocks_that_fit(cells: int) -> int:
    return max(1, memory_budget() // (_CELL_BYTES * max(cells, 1)))


def _renamed(load: Loader, spelling: Mapping[str, str], constants: Mapping[str, str]) -> CellBlock:
    block = load()
    cells = {name: pa.repeat(text_array([text])[0], len(block)) for name, text in constants.items()}
    cells.update(block.cells)
    return replace(block, cells={name: cells[own] for name, own in spelling.items()})


def _as_array(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Join chunks, and copy Polars' views of text, which few of Arrow's functions take."""
    if cells.type == pa.string_view():
        cells = cells.cast(pa.string())
    elif pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string_view():
        cells = cells.cast(pa.dictionary(pa.int32(), pa.string()))
    return unchunked(cells) if isinstance(cells, pa.ChunkedArray) else cells


def _arrow_column(column: "pd.Series") -> pa.Array:
    """Convert a column. Python objects go by their text, as they may mix numbers and words."""
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        levels = _arrow_column(column.cat.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    column = column.astype("string") if column.dtype.kind == "O" else column
    return _as_array(pa.array(column, from_pandas=True))
