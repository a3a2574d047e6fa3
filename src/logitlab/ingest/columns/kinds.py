"""Deciding from the evidence what each column is, and how a file spells it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, TypeVar

from logitlab.base.read_settings import ReadSettings
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.ingest.columns.tallies import Tally
from logitlab.ingest.values.dates import DateOrder
from logitlab.ingest.values.numerals import CURRENCY, TEXT_MISSING_MARKS, Decimal, other_mark

Kind = Literal["number", "date", "category"]
Way = TypeVar("Way", bound=str)

_MARKS: tuple[Decimal, Decimal] = (".", ",")
_ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
_CODE_NAME = re.compile(r"\b(id|code|zip|zipcode|postcode)$")


@dataclass(frozen=True)
class Dialect:
    """What the settings and all columns together say about how a file spells its values."""

    read: ReadSettings
    separator: str | None
    cells: Counter[str]

    @classmethod
    def of(cls, read: ReadSettings, separator: str | None, tallies: Iterable[Tally]) -> Self:
        cells: Counter[str] = Counter()
        for tally in tallies:
            if 2 * max(tally.cells["number"], tally.cells["date"]) > tally.cells["all"]:
                cells.update(tally.cells)
        return cls(read, separator, cells)

    def spell(self, column: Column, tally: Tally) -> Column:
        """The column as this file spells it. `grouped` then means that 1,234 can be trusted."""
        if column.kind == "date":
            # A stored order comes before the evidence, which a row on its own would lack.
            order = self.read.date_order or column.date_order or self._shown(tally, _ORDERS)
            return column.model_copy(update={"date_order": order})
        if column.kind == "category" and not column.codes:
            return column
        decimal, sure = self.read.decimal or self._shown(tally, _MARKS), True
        if decimal is None and self.separator == ",":
            # Only an odd file quotes its decimal commas, and then it was seen to.
            decimal, sure = ".", column.decimal != ","
        elif decimal is None:
            decimal = column.decimal or ("," if self.separator == ";" else ".")
            sure = column.grouped
        unit = column.unit or (shared_unit(tally) if column.decimal is None else "")
        return column.model_copy(update={"decimal": decimal, "grouped": sure, "unit": unit})

    def _shown(self, tally: Tally, ways: tuple[Way, Way]) -> Way | None:
        """The way that most of a column's cells show, or else the only one that the file shows."""
        if any(tally.cells[way] for way in ways):
            return max(ways, key=tally.cells.__getitem__)
        seen = [way for way in ways if self.cells[way]]
        return seen[0] if len(seen) == 1 else None


def name_words(name: str) -> str:
    """`customerID` as `customer id`."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def guess_kind(name: str, tally: Tally) -> Kind:
    """Numbers with stray words are numbers, so that converting them points to the words."""
    cells = tally.cells
    if cells["level"]:
        return "category"
    if cells["date"] >= 0.8 * cells["all"] > 0:
        return "date"
    unit = shared_unit(tally)
    many = len(tally.numbers) > FEW_LEVELS
    if unit.isalpha() and not many:  # 3G, 4G, 5G
        return "category"
    odd_units = tally.units.total() - tally.units[unit]
    words = cells["all"] - cells["number"] + odd_units
    # 01234 is a code, but 05 among many numbers is a day or an age.
    padded = cells["padded"] and (not many or min(tally.widths) > 2)
    if not words:
        whole = cells["all"] and not cells["fraction"]
        is_code = whole and (padded or _CODE_NAME.search(name_words(name)))
        return "category" if is_code else "number"
    rare = words <= max(1, cells["all"] // (10 if many else 100)) < cells["all"] - words
    kinds_of_word = len(tally.words) + len(tally.units) - bool(unit)
    few_kinds = kinds_of_word <= max(3, len(tally.numbers) // 10) and odd_units < cells["all"] / 2
    return "number" if (rare or (many and few_kinds)) and not padded else "category"


def shared_unit(tally: Tally) -> str:
    """A currency, or a unit that nearly all cells have. A lone `5k` is a stray word."""
    for unit, count in tally.units.most_common(1):
        if count >= max(2, 0.9 * tally.cells["number"]) or re.fullmatch(CURRENCY, unit):
            return unit
    return ""


def describe(name: str, kind: Kind, tally: Tally, declared: bool = False) -> Column:
    """A column with the rules for its levels. The user has `declared` that it holds levels."""
    if kind != "category":
        return Column(name=name, kind=kind)
    cells = tally.cells
    if cells["all"] == cells["number"] > 0 and not tally.units and not _has_versions(tally):
        same_width = cells["padded"] and len(tally.widths) == 1
        return Column(
            name=name, kind=kind, codes=True, digits=max(tally.widths) if same_width else 0
        )
    keeps = list(TEXT_MISSING_MARKS) if declared else []
    if not declared:
        codes = [word for word in tally.words if re.fullmatch("[A-Z]{2,5}", word)]
        answers = tally.words <= {"YES", "NO", "TRUE", "FALSE"}
        keeps += ["NA"] * (2 * len(codes) > len(tally.words) and not answers)
        keeps += ["-", "--"] * ("+" in tally.words)
    return Column(name=name, kind=kind, keeps=keeps)


def stored_form(column: Column, tally: Tally) -> Column:
    """Without what this file's cells didn't show, so that it can't mislead about another's."""
    if column.decimal is None:
        return column
    grouped = bool(tally.cells[f"has {other_mark(column.decimal)}"])
    return column.model_copy(update={"grouped": grouped})


def plain_decimal(column: Column, tally: Tally) -> Decimal | None:
    """The decimal mark, if pyarrow may be left to parse the column."""
    return column.decimal if column.kind == "number" and not tally.cells["dressed"] else None


def _has_versions(tally: Tally) -> bool:
    """Whether 1.1 and 1.10 both occur, and so must mean different things."""
    decimals = [text for text in tally.numbers if re.fullmatch(r"\d+\.\d*[1-9]0*", text)]
    return len(set(map(float, decimals))) < len(decimals)
