"""Decides from the tallies what kind each column is, and how the file spells its values.

A cell such as 1,139 has two readings. It gets the one that the settings, the model or the separator
imply. Other cells may settle what those leave open, but they never overturn a model's reading, and
a few odd ones overturn nothing. A cell that doesn't fit is refused with its line.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from logitlab.base.settings import ReadSettings
from logitlab.data.expressions import Kind
from logitlab.data.names import TRUTH
from logitlab.data.schema import FEW_LEVELS, Clock, Column
from logitlab.reader.conversion import Converter
from logitlab.reader.tallies import MOST_EXAMPLES, Tally
from logitlab.reader.values import (
    CURRENCY,
    DIGIT_DATES,
    FIRST_YEAR,
    TEXT_MISSING_MARKS,
    DateOrder,
    Decimal,
    other_mark,
    years_of,
)

LABEL_NAME = re.compile(r"\b(id|zip|zipcode|postcode|(zip|post|postal) code)$")
CODE_NAME = re.compile(r"\bcode$")  # a weaker hint, because `lines of code` has it too
# Under such a name 201001 is no month, unless the name also speaks of time, as `month id` does.
_SERIAL_NAME = re.compile(r"(?!.*(date|day|month|period)).*\b(id|zip|\w*code|pin|no|nr|number)")
_TICKS = re.compile(r"[1-9]\d?(, ?[1-9]\d?)*")
_ROWS_PER_CODE = 10  # values that repeat so often may be codes
_DATE_SHARE = 0.8  # a column with this share of dates is one, and its other cells are refused
_VALID_SHARE = 0.99  # of the numbers as large as 202412 must be dates; the rest are typos
_UNIT_SHARE = 0.9  # a unit beside this share of the numbers is the column's
_MARKS: tuple[Decimal, Decimal] = (".", ",")
_ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
# Unambiguous cells, such as 1,5, decide how ambiguous ones are read, unless they are few enough to
# be typos. These are the numbers needed for each ambiguous cell.
_AMPLE_SHARE = 1 / 4
_SMALL_SHARE = 1 / 20  # as when numbers with three decimals drop their last zeros
_FEWEST_UNAMBIGUOUS = 3  # for the small share to count

Way = TypeVar("Way", bound=str)  # a decimal mark, or an order of day and month


@dataclass(frozen=True)
class Inferred:
    """A wanted column that has no contract, so its cells decide whatever is left open here."""

    name: str
    kind: Kind | Literal["time"] | None = None  # a time orders the rows: a date or a number
    declared: bool = False  # the user has listed it as categorical
    expression: str | None = None  # computes it from other inferred columns

    def column(self, tally: Tally, dialect: "Dialect") -> Column:
        cells, digits = tally.cells, _date_digits(tally)
        if self.kind in (None, "category") and dialect.shows_ticks(tally):
            return Column(name=self.name, kind="category", declared=self.declared)
        kind = self.kind or _guess_kind(self.name, tally)
        if kind == "time":
            kind = "date" if digits or cells["date"] > cells["number"] else "number"
        if kind == "category":
            return _category(self.name, tally, self.declared)
        if kind == "date":
            return Column(name=self.name, kind=kind, digits=digits)
        return Column(name=self.name, kind=kind, duration=_clock(tally))


class Dialect:
    """How a file spells its values, going by the settings and all its columns together."""

    def __init__(self, read: ReadSettings, separator: str | None, tallies: Iterable[Tally]) -> None:
        self.read, self.separator = read, separator
        self.cells: Counter[str] = Counter()  # of the columns that are mostly numbers or dates
        for tally in tallies:
            if 2 * max(tally.cells["number"], tally.cells["date"]) > tally.cells["all"]:
                self.cells.update(tally.cells)

    def converter(self, column: Column, tally: Tally) -> Converter:
        """Return the converter for a column, which is newly inferred or a model's contract."""
        missing = self.read.marks_of(column.name)
        if column.kind == "date":
            shown, unambiguous = self._shown(tally, _ORDERS)
            order = self.read.date_order or column.date_order
            order = order or (shown if _settles(unambiguous, tally) else None)
            spelling = {"date_order": order, "first_year": self._first_year(column, tally)}
            return Converter(column.model_copy(update=spelling), missing)
        if column.kind == "category" and not column.codes:
            return Converter(column, missing)
        decimal, doubted = self._decimal(column, tally)
        unit = column.unit or (_shared_unit(tally) if column.decimal is None else "")
        return Converter(
            column.model_copy(update={"decimal": decimal, "unit": unit}),
            missing,
            frozenset(doubted),
            percent_as_fraction=self.read.percent == "fraction",
            needs_unit=self._needs_unit(unit, tally),
        )

    def shows_ticks(self, tally: Tally) -> bool:
        """Return whether cells such as 1,2 list the boxes that were ticked, and are no decimals.

        No box is ticked twice, and most are also ticked alone. Halves, such as 2,5, are decimals.
        """
        if self.read.decimal or not tally.cells["has ,"]:
            return False
        if not all(map(_TICKS.fullmatch, tally.examples)):
            return False
        lists = [re.split(", ?", text) for text in tally.examples if "," in text]
        boxes = {box for ticked in lists for box in ticked}
        return (
            all(len(set(ticked)) == len(ticked) for ticked in lists)
            and any(ticked[1:] != ["5"] for ticked in lists)
            and 2 * len(boxes.intersection(tally.examples)) > len(boxes)
        )

    def _decimal(self, column: Column, tally: Tally) -> tuple[Decimal, set[Decimal]]:
        """Return the decimal mark, and the marks that leave a cell such as 1,139 in doubt."""
        if self.read.decimal:
            return self.read.decimal, set()
        implied: Decimal = column.decimal or ("," if self.separator == ";" else ".")
        grouped = column.grouped
        if self.separator == ",":  # only an odd file quotes its decimal commas
            implied, grouped = ".", column.decimal != ","
        doubted = set() if grouped else {other_mark(implied)}
        shown, unambiguous = self._shown(tally, _MARKS)
        if shown is None:
            return implied, doubted
        if shown == implied:
            return implied, set() if _settles(unambiguous, tally) else doubted
        # From here on, some cells show the other mark than the implied one.
        if self.separator == ",":  # a column of lists such as "1,2" says nothing about the others
            unambiguous = tally.cells[shown]
        if unambiguous > 1 and _settles(unambiguous, tally):
            # A cell is refused if the model would read it differently in a file of that one row.
            return shown, (set(_MARKS) - doubted if column.decimal else set())
        if not tally.cells[shown]:  # only other columns do
            return implied, {shown}
        return (implied, doubted) if tally.cells["either"] else (shown, set(_MARKS))

    def _shown(self, tally: Tally, ways: tuple[Way, Way]) -> tuple[Way | None, int]:
        """Return the mark or order that the file or else the column shows, and in how many cells.

        If a column shows both, converting refuses the cells of the rarer, the likely typos.
        """
        cells = self.cells
        if all(cells[way] for way in ways) or any(tally.cells[w] > cells[w] for w in ways):
            cells = tally.cells
        way = max(ways, key=cells.__getitem__)
        return way if cells[way] else None, cells[way]

    def _needs_unit(self, unit: str, tally: Tally) -> bool:
        """Return whether a bare number is an error: yes among 5k, no among prices."""
        if unit == "%":
            return bool(self.separator and tally.units[unit])
        return bool(tally.units[unit]) and not re.fullmatch(CURRENCY, unit)

    def _first_year(self, column: Column, tally: Tally) -> int | None:
        """Return the first year that two-digit years can mean, or None if it is unclear."""
        if given := self.read.first_year or column.first_year:
            return given
        if column.usual:
            return int(years_of(np.array(column.usual)).mean()) - 50
        # The usual century fits if it begins in the longest run of years that the column lacks.
        years = sorted((year - FIRST_YEAR) % 100 for year in tally.short_years) or [0]
        fits = years[0] + 100 - years[-1] >= np.diff(years).max(initial=0)
        return FIRST_YEAR if fits else None


def is_doubtful(column: Column, tally: Tally) -> bool:
    """Return whether later rows could change an inferred column although every cell converts."""
    if column.kind == "category":  # `pending` at first, and numbers later
        return len(tally.words) + len(tally.numbers) <= 2 * FEW_LEVELS
    if tally.short_years:  # later ones may not fit the century
        return True
    # Empty so far, or digits of one width, which may be postcodes that will start with 0.
    like_codes = len(tally.widths) == 1 and min(tally.widths) > 2
    return not tally.cells["all"] or (like_codes and not tally.cells["fraction"])


def name_words(name: str) -> str:
    """Split a name into words, as `customerID` into `customer id`."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def stored_form(column: Column, tally: Tally) -> Column:
    """Return the contract to store, with only those spellings that this file's cells showed."""
    if column.first_year and not tally.short_years:
        return column.model_copy(update={"first_year": None})
    if column.decimal and tally.cells[f"has {other_mark(column.decimal)}"]:
        return column.model_copy(update={"grouped": True})
    return column


def _guess_kind(name: str, tally: Tally) -> Kind:
    """Guess a kind. Numbers with stray words are numbers, so that the words get refused."""
    cells = tally.cells
    if cells["level"] or (tally.words and all(text.casefold() in TRUTH for text in tally.examples)):
        return "category"
    if _are_dates(tally):
        return "date"
    if _clock(tally):  # a few that repeat are levels, such as the times at which shifts start
        repeat = 0 < len(tally.words) <= min(FEW_LEVELS, cells["all"] / 2)
        return "category" if repeat else "number"
    if _date_digits(tally) and not _SERIAL_NAME.fullmatch(name_words(name)):
        return "date"
    unit = _shared_unit(tally)
    many = len(tally.numbers) > FEW_LEVELS
    if unit and not _is_symbol(unit) and not many:  # 3G, 4G and 5G; 0_no and 1_yes
        return "category"
    if _are_codes(tally):
        return "category"
    odd_units = tally.units.total() - tally.units[unit]
    words = cells["all"] - cells["number"] + odd_units
    if not words:
        return "category" if _are_named_codes(name_words(name), tally) else "number"
    rare = words <= max(1, cells["all"] // (10 if many else 100)) < cells["all"] - words
    kinds_of_word = len(tally.words) + len(tally.units) - bool(unit)
    few_kinds = kinds_of_word <= max(3, len(tally.numbers) // 10) and odd_units < cells["all"] / 2
    return "number" if rare or (many and few_kinds) else "category"


def _are_dates(tally: Tally) -> bool:
    """Return whether most cells are dates. Jan-01 to Jan-31 are days of no year, not Januaries."""
    years = sorted(tally.short_years)
    like_days = bool(years) and 2001 <= years[0] <= 2010 and 2028 <= years[-1] <= 2031
    if like_days and all(re.fullmatch(r"\D+\d\d", text) for text in tally.examples):
        return False
    return tally.cells["date"] >= _DATE_SHARE * tally.cells["all"] > 0


def _date_digits(tally: Tally) -> int:
    """Return the width of dates such as 202412, or 0 if the cells are other numbers.

    Seven in eight prices or ids of that size are no month. A mark such as 0 is not of that size.
    """
    cells = tally.cells
    for digits, form in DIGIT_DATES.items():
        if 2 * cells[form] > cells["all"] and cells[form] >= _VALID_SHARE * cells[f"near {form}"]:
            return digits
    return 0


def _clock(tally: Tally) -> Clock | None:
    """Return how a column's durations are written, or None if it holds something else."""
    cells = tally.cells
    if not cells["duration"] >= _DATE_SHARE * cells["all"] > 0:
        return None
    if cells["time of day"] == cells["duration"]:
        return "h:mm"
    return "m:ss" if cells["two parts"] else "h:mm:ss"


def _shared_unit(tally: Tally) -> str:
    """Return a currency, % or a unit that nearly all cells have. A lone `5k` is a stray word."""
    for unit, count in tally.units.most_common(1):
        if count >= max(2, _UNIT_SHARE * tally.cells["number"]) or _is_symbol(unit):
            return unit
    return ""


def _category(name: str, tally: Tally, declared: bool) -> Column:
    """Return a categorical column, with its rules for codes and for marks that are levels."""
    cells = tally.cells
    if cells["all"] == cells["number"] > 0 and not tally.units and not _has_versions(tally):
        digits = max(tally.widths) if cells["padded"] and len(tally.widths) == 1 else 0
        return Column(name=name, kind="category", declared=declared, codes=True, digits=digits)
    keeps = list(TEXT_MISSING_MARKS) if declared else []
    if not declared:
        words = set(tally.words.to_pylist())
        codes = [word for word in words if re.fullmatch("[A-Z]{2,5}", word)]
        if 2 * len(codes) > len(words) and not words <= {"YES", "NO", "TRUE", "FALSE"}:
            keeps.append("NA")
        if "+" in words:
            keeps += ["-", "--"]
    return Column(name=name, kind="category", declared=declared, keeps=keeps)


def _is_symbol(unit: str) -> bool:
    return unit == "%" or re.fullmatch(CURRENCY, unit) is not None


def _are_codes(tally: Tally) -> bool:
    """Return whether reading the cells as numbers would lose leading zeros or last digits."""
    cells = tally.cells
    if 2 * cells["long"] > cells["all"]:
        return True
    if not cells["padded"]:
        return False
    if cells["fraction"] and len(set(map(len, tally.numbers.to_pylist()))) == 1:
        return False  # 098.6 is a measure in a field of fixed width
    # 01234 and 038.9 are codes, but 05 among many numbers is a day or an age.
    return len(tally.numbers) <= FEW_LEVELS or min(tally.widths) > 2


def _are_named_codes(words: str, tally: Tally) -> bool:
    """Return whether the name says that these are codes, and the values don't disagree."""
    if LABEL_NAME.search(words):
        return bool(tally.cells["all"]) and not tally.cells["fraction"]
    if not CODE_NAME.search(words):
        return False
    distinct = len(tally.numbers)
    repeat = 0 < distinct <= min(tally.cells["all"] / _ROWS_PER_CODE, MOST_EXAMPLES - 1)
    return repeat and (distinct <= FEW_LEVELS or len(tally.widths) == 1)


def _has_versions(tally: Tally) -> bool:
    """Return whether 1.1 and 1.10 both occur, and so must mean different things."""
    decimals = [text for text in tally.examples if re.fullmatch(r"\d+\.\d*[1-9]0*", text)]
    return len(set(map(float, decimals))) < len(decimals)


def _settles(unambiguous: int, tally: Tally) -> bool:
    """Return whether so many unambiguous cells decide how the column's others are read."""
    ambiguous = tally.cells["either"]
    few = max(_FEWEST_UNAMBIGUOUS, _SMALL_SHARE * ambiguous)
    return unambiguous >= min(_AMPLE_SHARE * ambiguous, few)
