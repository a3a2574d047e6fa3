"""Reading columns whose kinds are known, as a model stores them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from logitlab.base.errors import LogitlabError
from logitlab.base.read_settings import ReadSettings
from logitlab.base.wording import Message
from logitlab.data.arrow import is_moment, is_number
from logitlab.data.schema import Column
from logitlab.ingest.columns.conversion import Converter
from logitlab.ingest.columns.kinds import Dialect, plain_decimal
from logitlab.ingest.columns.tallies import Tally, tally_block
from logitlab.ingest.formats.parts import CellBlock
from logitlab.ingest.formats.sources import Source, TypedPart, open_source
from logitlab.ingest.values.numerals import TEXT_MISSING_MARKS, Decimal

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")


def read_columns(path: Path, columns: Sequence[Column], read: ReadSettings) -> Iterator[pa.Table]:
    """Every row of a file or a folder, in blocks."""
    return map_rows(lambda _, typed: typed, path, columns, read, keep_cells=False)


def map_rows(
    function: Callable[[Mapping[str, pa.Array], pa.Table], Result],
    path: Path,
    columns: Sequence[Column],
    read: ReadSettings,
    keep_cells: bool = True,
    tell: Callable[[Message], None] = lambda _: None,
) -> Iterator[Result]:
    """The function of each block's cells, as they were written, and its typed columns.

    At the end, `tell` gets a line for each thing that the reader guessed or skipped.
    """
    source = open_source(path, [column.name for column in columns], read)
    names = _locate(source, columns)
    # Other columns of a text file are parsed anyway, and may show its decimal mark.
    surveyed = source.names if source.first.separator else names
    if (sample := source.first_block(surveyed)) is None:
        return
    tallies = tally_block(sample, surveyed, read.missing)
    convert, plain = _converter(source, names, columns, tallies, read)

    def work(block: CellBlock) -> list[Result]:
        return [function(block.cells, convert(block))] if len(block) else []

    wanted, plain = (source.names, {}) if keep_cells else (names, plain)
    yield from chain.from_iterable(source.map(work, wanted, plain))
    for note in source.notes:
        tell(note)


def conform(table: pa.Table, columns: Sequence[Column], read: ReadSettings) -> pa.Table:
    """The columns of a table in memory, typed as `read_columns` types a file's."""
    source = Source("the table", [TypedPart(table, "the table")])
    names = _locate(source, columns)
    block = next(source.loaders(names, {}))()
    tallies = {name: Tally() for name in names}
    spelled = [
        name
        for name, column in zip(names, columns, strict=True)
        if not is_number(block.cells[name].type) and (column.kind != "category" or column.codes)
    ]
    tallies |= tally_block(block, spelled, read.missing)
    return _converter(source, names, columns, tallies, read)[0](block)


def frame_table(frame: "pd.DataFrame") -> pa.Table:
    """Columns of Python objects go by their text, since they may mix numbers and words."""
    columns = [
        pa.array(column.astype("string") if column.dtype == object else column, from_pandas=True)
        for _, column in frame.items()
    ]
    return pa.Table.from_arrays(columns, names=[str(name) for name in frame.columns])


def infer_columns(table: pa.Table) -> list[Column]:
    """Kinds by type alone. A table in memory has real nulls, so no text marks a missing value."""
    return [
        Column(name=field.name, kind="number")
        if is_number(field.type) or pa.types.is_duration(field.type)
        else Column(name=field.name, kind="date")
        if is_moment(field.type)
        else Column(name=field.name, kind="category", keeps=list(TEXT_MISSING_MARKS))
        for field in table.schema
    ]


def _locate(source: Source, columns: Sequence[Column]) -> list[str]:
    """The source's name for each column."""
    if any(source.first.header) or not all(column.positions for column in columns):
        return [source.find(column.name, "") for column in columns]
    width = len(source.names)
    if width not in columns[0].positions:
        usual = " or ".join(map(str, columns[0].positions))
        raise LogitlabError(
            f"{source.title} has no header and {width} columns, but the model's table has "
            f"{usual}, with and without its target. Give it those columns, or a header."
        )
    return [source.names[column.positions[width]] for column in columns]


def _converter(
    source: Source,
    names: Sequence[str],
    columns: Sequence[Column],
    tallies: Mapping[str, Tally],
    read: ReadSettings,
) -> tuple[Callable[[CellBlock], pa.Table], dict[str, Decimal]]:
    dialect = Dialect.of(read, source.first.separator, tallies.values())
    spelled = [
        dialect.spell(column.model_copy(update={"name": name}), tallies[name])
        for name, column in zip(names, columns, strict=True)
    ]
    plain = {c.name: mark for c in spelled if (mark := plain_decimal(c, tallies[c.name]))}

    def convert(block: CellBlock) -> pa.Table:
        arrays = [Converter(column, read.missing)(block) for column in spelled]
        return pa.Table.from_arrays(arrays, names=[column.name for column in columns])

    return convert, plain
