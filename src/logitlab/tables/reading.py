"""Reading columns whose kinds are known, as a model stores them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ReadSettings
from logitlab.tables.arrays import is_moment, is_number
from logitlab.tables.conversion import Converter
from logitlab.tables.kinds import Dialect, plain_decimal
from logitlab.tables.numerals import TEXT_GAPS, Decimal
from logitlab.tables.parts import Batch
from logitlab.tables.schema import Column
from logitlab.tables.sources import SUFFIXES, Source, TypedPart, open_source
from logitlab.tables.tallies import Tally, tally_batch

__all__ = ["SUFFIXES", "conform", "infer_columns", "map_rows", "read_columns"]

Result = TypeVar("Result")


def read_columns(
    path: Path, columns: Sequence[Column], read: ReadSettings, setting: str = "data.read."
) -> Iterator[pa.Table]:
    """Every row of a file or a folder, in batches. `setting` leads `read`'s keys in messages."""
    return map_rows(lambda _, typed: typed, path, columns, read, setting, keep_cells=False)


def map_rows(
    function: Callable[[Mapping[str, pa.Array], pa.Table], Result],
    path: Path,
    columns: Sequence[Column],
    read: ReadSettings,
    setting: str,
    keep_cells: bool = True,
    tell: Callable[[str], None] = lambda _: None,
) -> Iterator[Result]:
    """The function of each batch's cells, as they were written, and its typed columns.

    At the end, `tell` gets a line for each thing that the reader guessed or skipped.
    """
    try:
        source = open_source(path, [column.name for column in columns], read)
        names = _locate(source, columns)
        # Other columns of a text file are parsed anyway, and may show its decimal mark.
        surveyed = source.names if source.first.separator else names
        if (sample := source.first_batch(surveyed)) is None:
            return
        tallies = tally_batch(sample, surveyed, read.missing)
        convert, plain = _converter(source, names, columns, tallies, read)

        def work(batch: Batch) -> list[Result]:
            return [function(batch.cells, convert(batch))] if len(batch) else []

        wanted, plain = (source.names, {}) if keep_cells else (names, plain)
        yield from chain.from_iterable(source.map(work, wanted, plain))
        for note in source.notes:
            tell(note.replace("data.read.", setting))
    except LogitlabError as error:
        raise LogitlabError(str(error).replace("data.read.", setting)) from None


def conform(table: pa.Table, columns: Sequence[Column], read: ReadSettings) -> pa.Table:
    """The columns of a table in memory, typed as `read_columns` types a file's."""
    source = Source("the table", [TypedPart(table, "the table")])
    names = _locate(source, columns)
    batch = next(source.loaders(names, {}))()
    tallies = {name: Tally() for name in names}
    spelled = [
        name
        for name, column in zip(names, columns, strict=True)
        if not is_number(batch.cells[name].type) and (column.kind != "category" or column.codes)
    ]
    tallies |= tally_batch(batch, spelled, read.missing)
    return _converter(source, names, columns, tallies, read)[0](batch)


def infer_columns(table: pa.Table) -> list[Column]:
    """Kinds by type alone. A table in memory has real nulls, so no text marks a gap."""
    return [
        Column(name=field.name, kind="number")
        if is_number(field.type) or pa.types.is_duration(field.type)
        else Column(name=field.name, kind="date")
        if is_moment(field.type)
        else Column(name=field.name, kind="category", keeps=list(TEXT_GAPS))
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
) -> tuple[Callable[[Batch], pa.Table], dict[str, Decimal]]:
    dialect = Dialect.of(read, source.first.separator, tallies.values())
    spelled = [
        dialect.spell(column.model_copy(update={"name": name}), tallies[name])
        for name, column in zip(names, columns, strict=True)
    ]
    plain = {c.name: mark for c in spelled if (mark := plain_decimal(c, tallies[c.name]))}

    def convert(batch: Batch) -> pa.Table:
        arrays = [Converter(column, read.missing)(batch) for column in spelled]
        return pa.Table.from_arrays(arrays, names=[column.name for column in columns])

    return convert, plain
