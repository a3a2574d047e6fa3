"""The one reader: from a source's cells to typed columns, for training and for new rows alike.

1. A `Source` (sources.py) gives blocks of cells, as they were written.
2. The first block is tallied (tallies.py): how many cells are numbers, dates or words.
3. The tallies, and a column's contract if it has one, give each column a `Converter` (kinds.py).
4. The converters turn every block into numbers or levels (conversion.py).

A contract is a `Column` that a model has stored. Without one a column is `Inferred`, and only then
can later blocks contradict step 3: see `Reader.settled`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from logitlab.base.arrays import Mask
from logitlab.base.errors import Message
from logitlab.base.resources import progress
from logitlab.base.settings import ReadSettings
from logitlab.data.arrow import as_table, as_text, decoded, is_number, to_arrow, to_flags, to_floats
from logitlab.data.expressions import names_in
from logitlab.data.names import choose_matching
from logitlab.data.schema import Column, raw_columns
from logitlab.reader.cells import CellBlock, Cells, Changes, MisfitError, Typed, describe_changes
from logitlab.reader.conversion import Converter
from logitlab.reader.derivation import derive, derived_column
from logitlab.reader.kinds import Dialect, Inferred, is_doubtful, stored_form
from logitlab.reader.sources import Source, open_source
from logitlab.reader.tallies import Tally, add_tallies, tally_block
from logitlab.reader.values import Decimal, without_missing

Result = TypeVar("Result")
Columns = dict[str, Column]


class Reader:
    """Converts the wanted columns of a source: a `Column` by its contract, others as inferred.

    Rows with no value in the `target` column are left out. The `ids` column loses leading zeros.
    """

    def __init__(
        self,
        source: Source,
        wanted: Sequence[Column | Inferred],
        read: ReadSettings,
        target: str | None = None,
        ids: str | None = None,
    ) -> None:
        self.source, self.read, self._ids = source, read, ids
        contracts = [each for each in wanted if isinstance(each, Column)]
        inferred = [each for each in wanted if isinstance(each, Inferred)]
        # A derived column comes with its contract, or else as an expression of inferred operands.
        self._derived = [column for column in contracts if column.derivation]
        self._expressions = {each.name: each.expression for each in inferred if each.expression}
        self._operands = {name for text in self._expressions.values() for name in names_in(text)}
        derivations = filter(None, (column.derivation for column in contracts))
        self._sources = self._operands.union(*(each.kinds for each in derivations))
        # These, the tallies and the converters are keyed by the source's spelling of each name.
        self._contracts = source.locate(raw_columns(contracts))
        self._inferred = {each.name: each for each in inferred if not each.expression}
        self._names = [*self._contracts, *self._inferred]
        self._target = target if not target or target in self._inferred else source.find(target, "")

        # A text file's other columns are parsed anyway, and may show a model its decimal mark.
        tallies_all = bool(contracts and source.first.separator)
        self.first_block = source.first_block(source.names if tallies_all else self._names)
        self.tallies = {name: Tally() for name in self._names}
        tallied = filter(self._needs_tally, self.first_block.cells)
        self.tallies |= self._tally(tallied, self.first_block)
        self._converters = self._choose_converters(self._names)
        # These columns are tallied in every block, as a later one may change their kind.
        self._watched = {
            name: Tally()
            for name in self._inferred
            if is_doubtful(self._converters[name].column, self.tallies[name])
        }
        self.unlabelled = 0  # the rows that `map` has left out so far
        self.changes: Changes = Counter()  # what `map` has changed so far

    def columns(self) -> Columns:
        """Return each typed column's contract. An inferred one is final only after `settled`."""
        columns = {column.name: column for column in self._contracts.values()}
        for name in self._inferred:
            columns[name] = stored_form(self._converters[name].column, self.tallies[name])
        empty = {name for name in self._operands if not self.tallies[name].cells["all"]}
        new = [derived_column(*named, columns, empty) for named in self._expressions.items()]
        return columns | {column.name: column for column in (*self._derived, *new)}

    def notes(self) -> list[Message]:
        """Return a line for each thing that was guessed, changed or skipped."""
        return [*self.source.notes, *map(Message, describe_changes(self.changes))]

    def table(self) -> pa.Table:
        """Convert a table in memory, which is a single block."""
        _, typed, _ = self._convert(self.first_block, self.columns())
        self.changes = self.first_block.changes
        return as_table(typed)

    def map(
        self, function: Callable[[CellBlock, Typed], Result], keep_cells: bool = False
    ) -> Iterator[Result]:
        """Yield the function of each block and its typed columns, in order, using all cores.

        With `keep_cells`, the block holds every column of the source just as it was written.
        """
        columns, watched = self.columns(), list(self._watched)

        def work(block: CellBlock) -> tuple[list[Result], int, dict[str, Tally], Changes]:
            kept, typed, unlabelled = self._convert(block, columns)
            results = [function(kept, typed)] if len(kept) else []
            return results, unlabelled, tally_block(kept, watched, self.read), block.changes

        self.unlabelled, self.changes = 0, Counter()
        names = self.source.names if keep_cells else self._names
        plain = {} if keep_cells else self._plain_numbers()
        for results, unlabelled, tallies, changes in self.source.map(
            work, names, plain, len(self.first_block)
        ):
            self.unlabelled += unlabelled
            self.changes += changes
            self._watched = add_tallies(self._watched, tallies)
            yield from results

    def settled(self, use_rows: Callable[[], Result]) -> Result:
        """Call a function that goes through `map`, and call it again if the first block misled.

        Inferring from the first block lets most files be read once. If later rows contradict it,
        all rows are tallied before the second call.
        """
        before, misfit = self._converters, None
        try:
            result = use_rows()
            if self._inferences_held():
                return result
        except MisfitError as error:
            if error.column not in (*self._inferred, *self._expressions):
                raise
            misfit = error
        tally = partial(self._tally, self._inferred)
        tallies = self.source.map(tally, self._names, self._plain_numbers(), len(self.first_block))
        whole = reduce(add_tallies, progress(tallies, f"Surveying {self.source.title}"))
        for name in self._inferred:
            whole[name].keep_spelling(self.tallies[name])
            self.tallies[name] = whole[name]
        self._converters, self._watched = self._choose_converters(self._names), {}
        if misfit and (name := misfit.column) in before and before[name] == self._converters[name]:
            raise misfit  # a second pass would only stop at the same cell
        return use_rows()

    def _needs_tally(self, name: str) -> bool:
        """Return whether a column's kind is open, or its cells can show a mark or a date order."""
        column, cells = self._contracts.get(name), self.first_block.cells[name]
        is_text = column and column.kind == "category" and not column.codes
        return name in self._inferred or not (is_text or is_number(cells.type))

    def _tally(self, names: Iterable[str], block: CellBlock) -> dict[str, Tally]:
        """Tally these columns, without the rows that have no label, such as a footnote."""
        if self._target:
            block = block.only(_is_filled(block.cells[self._target]))
        return tally_block(block, names, self.read)

    def _dialect(self) -> Dialect:
        return Dialect(self.read, self.source.first.separator, self.tallies.values())

    def _choose_converters(self, names: Sequence[str]) -> dict[str, Converter]:
        dialect, converters = self._dialect(), {}
        for name in names:
            tally = self.tallies[name]
            column = self._contracts.get(name) or self._inferred[name].column(tally, dialect)
            if name in self._operands and column.kind == "category":
                matching = choose_matching(tally.examples, column.declared)
                column = column.model_copy(update={"matching": matching})
            converters[name] = replace(
                dialect.converter(column, tally),
                in_workbook=self.source.first.is_sheet,
                holds_ids=column.name == self._ids,
                is_operand=column.name in self._sources,
            )
        return converters

    def _inferences_held(self) -> bool:
        """Return whether all rows say the same about the watched columns as the first block."""
        self.tallies |= self._watched
        return all(
            getattr(later.column, field) == getattr(self._converters[name].column, field)
            for name, later in self._choose_converters(list(self._watched)).items()
            for field in ("kind", "keeps", "codes", "first_year", "matching", "duration")
        )

    def _plain_numbers(self) -> dict[str, Decimal]:
        """Return the columns that pyarrow may parse as numbers, which is much the fastest way."""
        return {
            name: each.column.decimal
            for name, each in self._converters.items()
            if name not in self._watched and not self.tallies[name].cells["formatted"]
            if each.column.kind == "number" and not each.column.duration
            if each.column.decimal and each.column.decimal not in each.doubted
        }

    def _convert(self, block: CellBlock, columns: Columns) -> tuple[CellBlock, Typed, int]:
        """Return the block's labelled rows, their typed columns, and the count of other rows."""
        unlabelled = 0
        if self._target:
            labels = self._convert_column(block, self._target)
            is_levels = pa.types.is_dictionary(labels.type)
            labelled = to_flags(labels.is_valid()) if is_levels else ~np.isnan(to_floats(labels))
            if not labelled.all():
                unlabelled = _count_filled(block.only(~labelled))
                block, labels = block.only(labelled), labels.filter(to_arrow(labelled))
        typed = {
            each.column.name: labels if name == self._target else self._convert_column(block, name)
            for name, each in self._converters.items()
        }
        typed |= {name: derive(c, typed, block) for name, c in columns.items() if c.derivation}
        return block, typed, unlabelled

    def _convert_column(self, block: CellBlock, name: str) -> pa.Array:
        column, first = self._contracts.get(name), self.tallies[name]
        try:
            return self._converters[name](Cells(block, name))
        except MisfitError:
            showed_mark = first.cells["has ."] or first.cells["has ,"]
            if showed_mark or not column or column.kind != "number":
                raise
        # The first block showed no decimal mark in this column, and this block may show one.
        for key in [key for key in block.changes if key[1] == name]:  # or they would count twice
            del block.changes[key]
        seen = replace(first, cells=tally_block(block, [name], self.read)[name].cells)
        return self._dialect().converter(column, seen)(Cells(block, name))


def read_columns(path: Path, columns: Sequence[Column], read: ReadSettings) -> Iterator[pa.Table]:
    """Yield these columns of a file or a folder, block by block."""
    source = open_source(path, [column.name for column in raw_columns(columns)], read)
    return Reader(source, columns, read).map(lambda _, typed: as_table(typed))


def _is_filled(cells: pa.Array) -> Mask:
    cells = decoded(cells)
    if cells.type in (pa.string(), pa.large_string()):
        cells = without_missing(as_text(cells), ())
    return to_flags(cells.is_valid())


def _count_filled(block: CellBlock) -> int:
    """Count the rows that hold anything. A blank row is no row, and so not an unlabelled one."""
    return int(np.any([_is_filled(cells) for cells in block.cells.values()], axis=0).sum())
