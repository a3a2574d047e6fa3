"""From cells as they were written to the types of the pipeline's table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import quoted
from logitlab.data.arrow import (
    as_floats,
    decoded,
    is_flat,
    is_moment,
    is_number,
    text_array,
    to_arrow,
    to_flags,
)
from logitlab.data.schema import Column
from logitlab.ingest.formats.parts import CellBlock
from logitlab.ingest.values.dates import native_days, read_dates
from logitlab.ingest.values.numerals import (
    NUMBER_MISSING_MARKS,
    TEXT_MISSING_MARKS,
    matches,
    other_mark,
    plain_numbers,
    read_numbers,
    split_units,
    without_missing,
)

Refuse = Callable[[NDArray[np.bool_], str, str], None]  # faulty cells, cause and remedy


class MisfitError(LogitlabError):
    """A cell that its column can't take."""

    def __init__(self, cause: str, remedy: str, column: str = "") -> None:
        super().__init__(cause, remedy)
        self.column = column


@dataclass(frozen=True)
class Converter:
    """Converts one column. `column` says how it is spelled in the file at hand."""

    column: Column
    missing: Sequence[str]

    def __call__(self, block: CellBlock) -> pa.Array:
        cells = decoded(block.cells[self.column.name])
        refuse = partial(refuse_cells, block, self.column.name)
        if not is_flat(cells.type):
            refuse(to_flags(cells.is_valid()), "is not a single value.", "Leave the column out.")
            cells = pa.nulls(len(cells), pa.string())
        if self.column.kind == "category":
            return self.levels(cells)
        if is_moment(cells.type):
            return to_arrow(native_days(cells))
        if is_number(cells.type) or pa.types.is_boolean(cells.type):
            values = as_floats(cells)
            if self.column.kind == "date":
                refuse(~np.isnan(values), "is not a date.", _FIX)
        elif self.column.kind == "date":
            values = self._dates(self._present(cells), refuse)
        else:
            plain = plain_numbers(cells.cast(pa.string()), self.column.decimal or ".")
            values = self._numbers(self._present(cells), refuse) if plain is None else plain
        if self.missing:  # -999 also stands for -999.0
            values = np.where(np.isin(values, _numbers_among(self.missing)), np.nan, values)
        refuse(np.isinf(values), "is not a finite number.", _FIX)
        return to_arrow(values)

    def levels(self, cells: pa.Array) -> pa.DictionaryArray:
        column = self.column
        coded = pc.dictionary_encode(cells.cast(pa.string()))
        usual = NUMBER_MISSING_MARKS if column.codes else TEXT_MISSING_MARKS
        marks = [*(mark for mark in usual if mark not in column.keeps), *self.missing]
        text = without_missing(coded.dictionary, marks)
        if column.decimal != ",":
            text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
        if column.codes:
            text = self._respell_codes(text)
        levels = pc.dictionary_encode(without_missing(text, self.missing))
        return pa.DictionaryArray.from_arrays(levels.indices.take(coded.indices), levels.dictionary)

    def _present(self, cells: pa.Array) -> pa.Array:
        return without_missing(cells.cast(pa.string()), [*NUMBER_MISSING_MARKS, *self.missing])

    def _respell_codes(self, text: pa.Array) -> pa.Array:
        """One spelling for each number. Plain digits stay: they may be long, or start with 0."""
        digits = matches(text, r"^\d+$")
        if not digits.all():
            decimal = self.column.decimal or "."
            values = read_numbers(text, decimal)
            values = np.where(np.isnan(values), read_numbers(text, other_mark(decimal)), values)
            chosen = ~digits & (np.abs(values) < 1e15)
            spelled = [repr(value + 0).removesuffix(".0") for value in values[chosen].tolist()]
            text = pc.replace_with_mask(text, to_arrow(chosen), text_array(spelled))
        if self.column.digits:
            padded = pc.utf8_lpad(text, self.column.digits, "0")
            text = pc.if_else(pc.ascii_is_decimal(text), padded, text)
        return text

    def _numbers(self, text: pa.Array, refuse: Refuse) -> NDArray[np.float64]:
        decimal = self.column.decimal or "."
        if (values := plain_numbers(text, decimal)) is not None:
            return values
        bare, units = split_units(text)
        values = read_numbers(bare, decimal)
        foreign = to_flags(pc.not_equal(units, text_array([self.column.unit])[0]))
        unread = to_flags(text.is_valid()) & np.isnan(values)
        if unread.any() or not self.column.grouped:
            otherwise = read_numbers(bare, other_mark(decimal))
            refuse(
                unread & ~np.isnan(otherwise),
                f"is not a number with the decimal mark {quoted(decimal)}.",
                "Fix it, or set {data.read.decimal}.",
            )
            refuse(unread, "is not a number.", _FIX)
            refuse(
                (np.abs(values) > np.abs(otherwise)) & (not self.column.grouped),
                "may hold thousands or decimals.",
                'Set {data.read.decimal} to "." or ",".',
            )
        refuse(foreign, "is not a number like the others.", _FIX)
        return values

    def _dates(self, text: pa.Array, refuse: Refuse) -> NDArray[np.float64]:
        order = self.column.date_order
        days = read_dates(text, order or "dmy")
        present = to_flags(text.is_valid())
        if order is None or np.isnan(days[present]).any():
            otherwise = read_dates(text, "dmy" if order == "mdy" else "mdy")
            differs = ~np.isnan(otherwise) & (np.isnan(days) if order else days != otherwise)
            cause = f"is not in the order {order}" if order else "may have its day or month first"
            refuse(differs, f"{cause}.", "Set {data.read.date_order} to dmy or mdy.")
        refuse(present & np.isnan(days), "is not a date.", _FIX)
        return days


_FIX = "Fix it, or list it in {data.read.missing} if it marks a missing value."


def refuse_cells(
    block: CellBlock, name: str, faulty: NDArray[np.bool_], cause: str, remedy: str
) -> None:
    if faulty.any():
        index = int(faulty.argmax())
        cell = block.cells[name][index].as_py()
        shown = "" if cell is None else str(cell).strip()[:60]
        shown = shown.removesuffix(".0") if isinstance(cell, float) else shown
        message = f"{block.place(index)}: {quoted(shown)} in column {quoted(name)} {cause}"
        raise MisfitError(message, remedy, name)


def _numbers_among(marks: Sequence[str]) -> list[float]:
    found = (plain_numbers(text_array([mark]), ".") for mark in marks)
    return [values[0] for values in found if values is not None]
