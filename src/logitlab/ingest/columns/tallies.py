"""Evidence on what a column holds and how it is spelled, which adds up over blocks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitlab.base.read_settings import ReadSettings
from logitlab.data.arrow import (
    as_floats,
    decoded,
    is_flat,
    is_moment,
    is_number,
    to_arrow,
    to_flags,
    to_numpy,
)
from logitlab.ingest.formats.parts import CellBlock
from logitlab.ingest.values.dates import has_short_year, read_dates, years_of
from logitlab.ingest.values.numerals import (
    NUMBER_MISSING_MARKS,
    matches,
    plain_numbers,
    read_numbers,
    split_units,
    without_missing,
)

MOST_EXAMPLES = 200
_TYPED_EXAMPLE_ROWS = 5000  # show 200 different values, if a column has them
_EXACT_DIGITS = 15  # a float64 holds so many


@dataclass
class Tally:
    """`cells` counts the cells that aren't missing values, and those of them that are:

    number, date       readable as such
    ".", ","           numbers with that decimal mark alone
    either             read differently by each mark or order, such as 1,139 and 01/02/2024
    long               whole numbers with more digits than a float holds
    dmy, mdy           dates in that order alone
    fraction           numbers that aren't whole
    padded             digits after a leading zero
    "has .", "has ,"   numbers with that mark in them
    dressed            cells that pyarrow can't read as numbers by itself
    level              categorical by their type in the file
    """

    cells: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    widths: set[int] = field(default_factory=set)  # digits before the point, of plain numbers
    numbers: set[str] = field(default_factory=set)  # some of each
    words: set[str] = field(default_factory=set)
    short_years: set[int] = field(default_factory=set)  # that were written with two digits

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.cells + other.cells,
            Counter(dict((self.units + other.units).most_common(MOST_EXAMPLES))),
            self.widths | other.widths,
            _some(self.numbers | other.numbers),
            _some(self.words | other.words),
            self.short_years | other.short_years,
        )

    def keep_spelling(self, sample: "Tally") -> None:
        """Take over what a sample's text showed, for cells that were parsed before being seen."""
        for key in (".", ",", "either", "has .", "has ,"):
            self.cells[key] = max(self.cells[key], sample.cells[key])


def tally_block(block: CellBlock, names: Iterable[str], read: ReadSettings) -> dict[str, Tally]:
    return {name: tally(block.cells[name], read.marks_of(name)) for name in names}


def add_tallies(left: Mapping[str, Tally], right: Mapping[str, Tally]) -> dict[str, Tally]:
    return {name: left[name] + right[name] for name in left}


def tally(cells: pa.Array, missing: Sequence[str]) -> Tally:
    declared = pa.types.is_dictionary(cells.type)
    cells = decoded(cells).drop_null()
    if not is_flat(cells.type):
        return Tally(Counter(all=len(cells), level=len(cells)))
    if is_moment(cells.type):
        kind = "number" if pa.types.is_duration(cells.type) else "date"
        return Tally(Counter({"all": len(cells), kind: len(cells)}))
    if is_number(cells.type):
        values = as_floats(cells)
        values = values[~np.isnan(values)]
        fractions = int(np.count_nonzero(values != np.floor(values)))
        counts = Counter(all=len(values), number=len(values), fraction=fractions)
        if pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
            counts["long"] = int(np.count_nonzero(np.abs(values) >= 10**_EXACT_DIGITS))
        distinct = np.unique(values[:_TYPED_EXAMPLE_ROWS])[:MOST_EXAMPLES].tolist()
        some = {repr(value).removesuffix(".0") for value in distinct}
        found = Tally(counts, widths={len(text.partition(".")[0]) for text in some}, numbers=some)
    else:
        found = _tally_text(cells.cast(pa.string()), missing)
    found.cells["level"] = len(cells) * declared
    return found


def _tally_text(cells: pa.Array, missing: Sequence[str]) -> Tally:
    distinct = pc.value_counts(cells)
    text = without_missing(distinct.field(0), [*NUMBER_MISSING_MARKS, *missing])
    counts = as_floats(distinct.field(1).filter(text.is_valid()))
    text = text.drop_null()
    found = Tally()
    if not len(text):
        return found

    points = to_numpy(pc.find_substring(text, "."))  # -1 where there is none
    point = plain_numbers(text, ".")
    if point is not None:
        comma = np.where(points < 0, point, np.nan)
        is_grouped = matches(text, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
        comma[is_grouped] = 1000 * point[is_grouped]
        bare, plain = text, np.ones(len(text), bool)
    else:
        bare, units = split_units(text)
        point, comma = read_numbers(bare, "."), read_numbers(bare, ",")
        plain = matches(text, r"^[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?$")
        with_unit = to_flags(units.is_valid()) & ~(np.isnan(point) & np.isnan(comma))
        spelled = units.filter(to_arrow(with_unit)).to_pylist()
        for unit, count in zip(spelled, counts[with_unit].tolist(), strict=True):
            found.units[unit] += int(count)
    number = ~(np.isnan(point) & np.isnan(comma))
    value = np.fmin(np.abs(point), np.abs(comma))
    # Of a number without a sign or separators: how many digits stand before its point.
    lengths = to_numpy(pc.binary_length(text))
    widths = np.where(points < 0, lengths, points)
    unsigned = plain & (widths > 0) & (point >= 0)
    flags = {
        "all": np.ones(len(text), bool),
        "number": number,
        ".": number & np.isnan(comma),
        ",": number & np.isnan(point),
        "fraction": number & (value != np.floor(value)),
        "either": (point < comma) | (point > comma),
        "long": plain & (points < 0) & (lengths > _EXACT_DIGITS) & (value >= 10**_EXACT_DIGITS),
        "padded": unsigned & (widths > 1) & to_flags(pc.starts_with(text, "0")),
        "dressed": ~plain,
    }
    if not number.all():
        days = [read_dates(text, order) for order in ("dmy", "mdy")]
        dmy, mdy = ~np.isnan(days)
        flags |= {"date": dmy | mdy, "dmy": dmy & ~mdy, "mdy": mdy & ~dmy}
        flags["either"] |= np.abs(days[0] - days[1]) > 0
        if flags["date"].any():
            short = np.fmin(*days)[flags["date"] & has_short_year(text)]
            found.short_years = set(years_of(short).tolist())
    for mark in ".,":
        flags[f"has {mark}"] = number & to_flags(pc.match_substring(bare, mark))
    found.cells = Counter({name: int(counts[flag].sum()) for name, flag in flags.items()})
    found.widths = set(np.unique(widths[unsigned]).tolist())
    found.numbers = set(text.filter(to_arrow(number))[:MOST_EXAMPLES].to_pylist())
    found.words = set(text.filter(to_arrow(~number))[:MOST_EXAMPLES].to_pylist())
    return found


def _some(values: set[str]) -> set[str]:
    return set(sorted(values)[:MOST_EXAMPLES])
