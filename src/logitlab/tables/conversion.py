"""From cells as they were written to the types of the pipeline's table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitlab.base.errors import LogitlabError, quoted
from logitlab.tables.arrays import (
    as_floats,
    decoded,
    is_flat,
    is_moment,
    is_number,
    text_array,
    to_arrow,
    to_flags,
)
from logitlab.tables.dates import native_days, read_dates
from logitlab.tables.numerals import (
    NUMBER_GAPS,
    TEXT_GAPS,
    matches,
    other_mark,
    plain_numbers,
    read_numbers,
    split_units,
    without_gaps,
)
from logitlab.tables.parts import Batch
from logitlab.tables.schema import Column

Refuse = Callable[[NDArray[np.bool_], str], None]


class MisfitError(LogitlabError):
    """A cell that its column can't take."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class Converter:
    """Converts one column. `column` says how it is spelled in the file at hand."""

    column: Column
    missing: Sequence[str]

    def __call__(self, batch: Batch) -> pa.Array:
        cells = decoded(batch.cells[self.column.name])
        refuse = partial(refuse_cells, batch, self.column.name)
        if not is_flat(cells.type):
            refuse(to_flags(cells.is_valid()), "is not a single value. Leave the column out.")
            cells = pa.nulls(len(cells), pa.string())
        if self.column.kind == "category":
            return self.levels(cells)
        if is_moment(cells.type):
            return to_arrow(native_days(cells))
        if is_number(cells.type) or pa.types.is_boolean(cells.type):
            values = as_floats(cells)
            if self.column.kind == "date":
                refuse(~np.isnan(values), f"is not a date. {_MEND}")
        elif self.column.kind == "date":
            values = self._dates(self._present(cells), refuse)
        else:
            plain = plain_numbers(cells.cast(pa.string()), self.column.decimal or ".")
            values = self._numbers(self._present(cells), refuse) if plain is None else plain
        if self.missing:  # -999 also stands for -999.0
            values = np.where(np.isin(values, _numbers_among(self.missing)), np.nan, values)
        refuse(np.isinf(values), f"is not a finite number. {_MEND}")
        return to_arrow(values)

    def levels(self, cells: pa.Array) -> pa.DictionaryArray:
        column = self.column
        coded = pc.dictionary_encode(cells.cast(pa.string()))
        usual = NUMBER_GAPS if column.codes else TEXT_GAPS
        marks = [*(mark for mark in usual if mark not in column.keeps), *self.missing]
        text = without_gaps(coded.dictionary, marks)
        if column.decimal != ",":
            text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
        if column.codes:
            text = self._respell_codes(text)
        levels = pc.dictionary_encode(without_gaps(text, self.missing))
        return pa.DictionaryArray.from_arrays(levels.indices.take(coded.indices), levels.dictionary)

    def _present(self, cells: pa.Array) -> pa.Array:
        return without_gaps(cells.cast(pa.string()), [*NUMBER_GAPS, *self.missing])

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
                f"is not a number with the decimal mark {quoted(decimal)}. "
                "Mend it, or set data.read.decimal.",
            )
            refuse(unread, f"is not a number. {_MEND}")
            refuse(
                (np.abs(values) > np.abs(otherwise)) & (not self.column.grouped),
                'may hold thousands or decimals. Set data.read.decimal to "." or ",".',
            )
        refuse(foreign, f"is not a number like the others. {_MEND}")
        return values

    def _dates(self, text: pa.Array, refuse: Refuse) -> NDArray[np.float64]:
        order = self.column.date_order
        days = read_dates(text, order or "dmy")
        present = to_flags(text.is_valid())
        if order is None or np.isnan(days[present]).any():
            otherwise = read_dates(text, "dmy" if order == "mdy" else "mdy")
            differs = ~np.isnan(otherwise) & (np.isnan(days) if order else days != otherwise)
            cause = f"is not in the order {order}" if order else "may have its day or month first"
            refuse(differs, f"{cause}. Set data.read.date_order to dmy or mdy.")
        refuse(present & np.isnan(days), f"is not a date. {_MEND}")
        return days


_MEND = "Mend it, or list it in data.read.missing if it marks a gap."


def refuse_cells(batch: Batch, name: str, faulty: NDArray[np.bool_], cause: str) -> None:
    if faulty.any():
        index = int(faulty.argmax())
        cell = batch.cells[name][index].as_py()
        shown = "" if cell is None else str(cell).strip()[:60]
        shown = shown.removesuffix(".0") if isinstance(cell, float) else shown
        message = f"{batch.place(index)}: {quoted(shown)} in column {quoted(name)} {cause}"
        raise MisfitError(message, name)


def _numbers_among(marks: Sequence[str]) -> list[float]:
    found = (plain_numbers(text_array([mark]), ".") for mark in marks)
    return [values[0] for values in found if values is not None]
