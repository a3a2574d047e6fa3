"""The one place that knows how values are written: missing values, numbers, dates and durations.

Tallying and converting both call these functions, so a spelling that is added here is both
recognised and read. A date is held as days since 1970, and a time without an offset is in UTC.
A period, such as a month or a quarter, is the date of its first day. A duration is held in seconds.
"""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import nan
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.data.arrow import as_floats, text_array, to_arrow, to_flags, to_numpy
from logitlab.data.schema import Clock

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

EXACT_DIGITS = 15  # that a float64 holds

TEXT_MISSING_MARKS = (
    *("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "?", ".", "-", "--", "—"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
# Among numbers and dates, these too can only mean a missing value.
_WORDS = ("na", "n.a.", "n/a", "nan", "-nan", "null", "none", "missing", "unknown", "nat")
NUMBER_MISSING_MARKS = (
    *TEXT_MISSING_MARKS,
    *(spell(word) for word in _WORDS for spell in (str.lower, str.upper, str.title)),
    *("NaT", "..", "...", "–", "0000-00-00"),
)

CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽₺]"
_UNIT = r"[^\d\s.,+\-()':/_][^\d\s+\-()]*(?:m[23])?|m[23]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
NUMBER_PATTERNS = {
    ".": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d\d|[,' ]\d{{3}})*[,' ]\d{{3}})(?:\.\d*)?|\.\d+)"
    rf"{_EXPONENT}$",
    ",": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[.' ]\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}$",
}

FIRST_YEAR = 1940  # that a two-digit year can mean, as birthdays outnumber far futures

DAY_SECONDS = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
MONTHS = {name[:cut]: month for month, name in enumerate(_MONTH_NAMES, 1) for cut in (3, 4, 9)}
# A quarter or a half of a year stands for its first month.
MONTHS |= {name: 3 * n - 2 for n in range(1, 5) for name in (f"q{n}", f"{n}q")} | {"h1": 1, "h2": 7}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FULL_YEAR = r"(?P<year>(?:19|20)\d\d)"
_GAP = r"[-/_. ]?'?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATE_SPELLINGS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
    # With points the day is always first; `1.2.10` is a version.
    rf"(?=\d\d\.\d\d\.|.*\.\d{{4}})(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
    rf"(?:[a-z]+, )?{_DAY}[-/ ]?(?P<month>[a-z]{{3,}})[-/., ]*{_YEAR}",
    rf"(?:[a-z]+, )?(?P<month>[a-z]{{3,}})[-. ]+{_DAY}[-, ]+{_YEAR}",
    rf"{_FULL_YEAR}(?:[-/](?=\d\d)|-?m|年)(?P<month>\d\d?)月?",
    rf"{_FULL_YEAR}{_GAP}(?P<month>[a-z]{{3,}}|q\d|h\d)",
    rf"(?P<month>\d\d?(?=[-/])|h\d){_GAP}{_FULL_YEAR}",
    rf"(?P<month>[a-z]{{3,}}|q\d(?!\d\d$)|\dq)[.,]?{_GAP}{_YEAR}",
    rf"{_FULL_YEAR}{_GAP}w(?P<week>\d\d?)(?:-(?P<day>[1-7]))?",
    rf"w(?P<week>\d\d?)[-/ ]{_FULL_YEAR}",
)
DATE_PATTERNS = [re.compile(spelling + _TIME) for spelling in _DATE_SPELLINGS]
# These are numbers too, so they are dates only in a column that is known to hold such dates. All
# begin with a full year and a month: 241231 could be in three orders, and 202405 a month or a week.
DIGIT_DATES = {6: "yyyymm", 8: "yyyymmdd", 12: "yyyymmddhhmm", 14: "yyyymmddhhmmss"}
DIGIT_DATE_PATTERN = re.compile(
    rf"{_FULL_YEAR}(?P<month>\d\d)(?:(?P<day>\d\d)"
    r"(?:(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>[0-5]\d)?)?)?(?:\.0+)?"
)
# A quick test that must pass every spelling above. Only those cells are read one by one.
MAY_BE_DATE = (
    r"(?i)^(?:\d+[-/.年]\d+[-/.月]\d|\d\d?[-/]\d{4}$|[qhw]\d.*\d\d$|\dq|"
    r"(?:19|20)\d\d(?:[-/_. ]?'?[a-z年]|[-/]\d\d$))|(?:^|[^a-z])(?:"
    + "|".join(name[:3] for name in _MONTH_NAMES)
    + r").*\d\d"
)
# As a stopwatch, pandas or Python writes one: 0:40:14, 40:14, or 1 days 02:00:00.
DURATION_PATTERN = (
    r"^(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?"
    r"(?P<first>\d+):(?:(?P<middle>[0-5]\d):)?(?P<last>[0-5]\d(?:\.\d+)?)$"
)


def matches(text: pa.Array, pattern: str) -> Mask:
    return to_flags(pc.match_substring_regex(text, pattern))


def without_missing(text: pa.Array, marks: Iterable[str]) -> pa.Array:
    """Trim the cells, and turn those that are empty or one of the marks into nulls."""
    text = pc.utf8_trim_whitespace(text)
    return _only(text, pc.invert(pc.is_in(text, value_set=_value_set("", *marks))))


def plain_numbers(text: pa.Array, decimal: Decimal) -> Floats | None:
    """Read a column quickly, or return None unless it has only signs, digits and the mark."""
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        text[:8].cast(pa.float64())  # a cast that fails is slow, so most should fail here
        return as_floats(text)
    except pa.ArrowInvalid:
        return None


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Split `($1,200)` into `-1,200` and `$`. The unit is arbitrary if the rest is no number."""
    if not to_flags(pc.string_is_ascii(text.drop_null())).all():
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring(pc.replace_substring_regex(text, "[−–]", "-"), "’", "'")
    text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.*\d)-$", r"-\1\2")
    bare = pc.replace_substring_regex(text, rf"^([-+]?) *{CURRENCY} *", r"\1")
    bare = pc.replace_substring_regex(bare, rf"(\d) *(?:{_UNIT})$", r"\1")
    with_unit = _only(text, pc.not_equal(bare, text))
    number = rf"^([^\d\s.,+\-]*)[-+ ]*[\d.,' ]*\d{_EXPONENT} *"
    return bare, pc.replace_substring_regex(pc.utf8_ltrim(with_unit, "+- "), number, r"\1")


def read_numbers(text: pa.Array, decimal: Decimal) -> Floats:
    """Read each cell with this decimal mark. One that is no number gives NaN."""
    text = _only(text, pc.match_substring_regex(text, NUMBER_PATTERNS[decimal]))
    for separator in (other_mark(decimal), " ", "'"):
        text = pc.replace_substring(text, separator, "")
    return as_floats(pc.replace_substring(text, ",", "."))


def other_mark(decimal: Decimal) -> Decimal:
    return "," if decimal == "." else "."


def native_time(cells: pa.Array, seconds: int = DAY_SECONDS) -> Floats:
    """Convert Arrow's dates, timestamps and durations to days, or to a unit of so many seconds."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    return as_floats(cells.cast(pa.int64())) / (seconds * _TICKS_A_SECOND[cells.type.unit])


def years_of(days: Floats) -> Integers:
    return days.astype(np.int64).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970


def has_short_year(dates: pa.Array) -> Mask:
    """Mark the dates whose year has two digits. Four digits after a time are its offset."""
    return to_flags(dates.is_valid()) & ~matches(dates, r"^[^:]*\d{4}")


def read_dates(
    text: pa.Array, order: DateOrder, first_year: int = FIRST_YEAR, digits: int = 0
) -> Floats:
    """Read each cell as days, or NaN. The order matters only to the likes of 01/02/2024."""
    for zone in (None, "UTC"):
        try:
            text[:8].cast(pa.timestamp("us", zone))  # a cast that fails is slow
            return native_time(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    likely = rf"{MAY_BE_DATE}|^\d" if digits else MAY_BE_DATE
    return _read_each(text, likely, lambda cell: read_date(cell, order, first_year, digits))


def read_date(text: str, order: DateOrder, first_year: int, digits: int = 0) -> float:
    """Read one cell as days, or NaN. An exported Python module holds a copy of this."""
    has_width = digits and len(text.partition(".")[0]) == digits
    patterns = [DIGIT_DATE_PATTERN, *DATE_PATTERNS] if has_width else DATE_PATTERNS
    found = next(filter(None, (pattern.fullmatch(text.lower()) for pattern in patterns)), None)
    if found is None:
        return nan
    parts = {name: part for name, part in found.groupdict().items() if part}
    if "first" in parts:
        roles = ("day", "month") if order == "dmy" else ("month", "day")
        parts.update(zip(roles, (parts["first"], parts["next"]), strict=True))
    year, hour = int(parts["year"]), int(parts.get("hour", 0))
    if len(parts["year"]) == 2:
        year = first_year + (year - first_year) % 100
    if "half" in parts:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    try:
        day = int(parts.get("day", 1))
        if "week" in parts:
            start = datetime.fromisocalendar(year, int(parts["week"]), day)
            year, month, day = start.year, start.month, start.day
        else:
            month = MONTHS.get(parts["month"]) or int(parts["month"])
        moment = datetime(year, month, day, hour, int(parts.get("minute", 0)), tzinfo=UTC)
    except ValueError:
        return nan
    offset = timedelta(hours=int(parts.get("hours", 0)), minutes=int(parts.get("minutes", 0)))
    since = moment - datetime(1970, 1, 1, tzinfo=UTC)
    since += timedelta(seconds=float(parts.get("second", 0)))
    return (since + offset if parts.get("sign") == "-" else since - offset) / timedelta(days=1)


def read_durations(text: pa.Array, clock: Clock) -> Floats:
    return _read_each(text, DURATION_PATTERN, lambda cell: read_duration(cell, clock))


def read_duration(text: str, clock: Clock) -> float:
    """Read one cell as seconds, or NaN. An exported Python module holds a copy of this."""
    found = re.match(DURATION_PATTERN, text)
    if found is None or (clock == "h:mm:ss" and not found["middle"]):
        return nan
    parts = [float(part) for part in found.group("first", "middle", "last") if part]
    hours, minutes, seconds = [*parts, 0][:3] if clock == "h:mm" else [0, *parts][-3:]
    if clock == "h:mm" and seconds:  # the cells with two parts may then have been m:ss
        return nan
    seconds += 3600 * hours + 60 * minutes
    return -seconds if found["minus"] else seconds + DAY_SECONDS * float(found["days"] or 0)


def _read_each(text: pa.Array, likely: str, read: Callable[[str], float]) -> Floats:
    """Read in Python each distinct cell that matches the `likely` pattern. The rest give NaN."""
    coded = pc.dictionary_encode(text, null_encoding="encode")
    values, chosen = np.full(len(coded.dictionary), nan), matches(coded.dictionary, likely)
    values[chosen] = list(map(read, coded.dictionary.filter(to_arrow(chosen)).to_pylist()))
    return values[to_numpy(coded.indices)]


@lru_cache
def _value_set(*texts: str) -> pa.Array:
    return text_array(texts)


def _only(text: pa.Array, kept: pa.Array) -> pa.Array:
    return pc.if_else(kept, text, pa.nulls(1, text.type)[0])
