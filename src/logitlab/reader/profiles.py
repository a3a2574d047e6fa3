"""Finds the columns that can't help a model: empty ones, constants, ids, counters and free text.

A tally looks at how cells are spelled, before they are converted. A profile looks at the converted
values. A name is only a hint: the values have to bear it out before a column is left out.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import listed, quoted
from logitlab.data.arrow import to_flags, to_floats, to_numpy
from logitlab.data.names import LEVEL_KEYS, choose_matching, exact_key
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.reader.cells import Changes, first_few
from logitlab.reader.kinds import CODE_NAME, LABEL_NAME, name_words
from logitlab.reader.values import matches

_SAMPLE_BYTES = 64_000_000  # for all columns together
_COMMON_LEVEL_ROWS = 10
_FEWEST_ROWS = 20  # fewer numbers may count up, or all differ, by chance
_NEARLY_ALL = 0.9
_SAMPLED_SHARE = 0.1  # a sample of a table's rows keeps at least this share of their numbers
_FEW_ROWS_PER_ID = 30  # so few rows teach nothing about an id but its own answers
_MANY_IDS = 30  # enough to split by
_SERIAL_DIGITS = 6  # a quantity seldom keeps one width of so many digits in all rows
_INSPECTED_LEVELS = 1000  # enough to show what a column's text is like
_COUNTER = "a row counter"
_FREE_TEXT = "free text: few of its values repeat"

# What pandas, R and spreadsheets call the numbers of rows, and names that a quantity may have too.
_INDEX_NAME = re.compile(r"unnamed \d+|index level \d+|row ?(names?|number|num|no)|#|序号|编号")
_COUNTER_NAME = re.compile(r"index|idx|row|(sr |sl |s |serial )?no")
_QUANTITY_NAME = re.compile(
    r"\b(age|dose|time|(second|minute|hour|day|week|month|year)s?|rank|size|count|score|[tx])\b"
)
_ENTITY = (
    "user|cust|customer|client|patient|participant|person|household|account|member|employee|"
    "student|subject"
)
_SERIAL = "id|no|nr|num|number|key|serial"
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|seqn)|id .*|({_ENTITY}|order|record|case) ?({_SERIAL})"
)
_SERIAL_NAME = re.compile(rf"(.* )?({_SERIAL})")  # a weaker hint: see `platelet number`
_ENTITY_NAME = re.compile(_ENTITY)
_SERIAL_VALUE = r"^[A-Za-z]*[-_ ]?\d{4,}$|^[0-9a-fA-F-]{16,}$|@"  # C-0042, a UUID or an address

IdSigns = tuple[bool, bool]  # whether a column is named as an id, and whether its values repeat


class Profile:
    """What is learned about one column as its rows pass. Ask it only when all have passed.

    Whether it varies is known from all rows; whether it is an id, from the first that fit a sample.
    """

    def __init__(self, column: Column, columns: int, unnamed: bool = False) -> None:
        self._column, self._words = column, name_words(column.name)
        # An index is blank in a header that names the other columns, or has a tool's name for it.
        self._unnamed = unnamed or _INDEX_NAME.fullmatch(self._words) is not None
        self._bytes_left = _SAMPLE_BYTES // columns
        self._rows = self._missing = 0
        self._values: set[object] = set()  # two are enough; None is a missing value
        self._numbers: list[Floats] = []
        self._levels: list[pa.Array] = []
        self._level_rows: list[Integers] = []

    def add(self, cells: pa.Array, counts: Floats | None = None) -> None:
        """Add a block's values. With `counts`, a level is as common as its cases are."""
        self._rows += len(cells)
        self._missing += cells.null_count
        if self._column.kind == "category":
            self._add_levels(cells, counts)
        elif len(self._values) < 2 or self._bytes_left > 0:
            self._add_numbers(to_floats(cells))

    def why_empty(self) -> str | None:
        """Return why the column tells nothing, if so. One value among missing ones does tell."""
        if len(self._values) > 1:
            return None
        return "empty" if None in self._values else "the same in every row"

    def why_identifier(self, alone: bool) -> str | None:
        """Return why the column seems to name rows. If it is `alone`, 1, 2, 3 is a dose."""
        if self._levels:
            return self._why_text_identifier
        if not self._numbers:
            return None
        values, distinct = np.concatenate(self._numbers), self._distinct_numbers
        all_differ = len(distinct) >= _NEARLY_ALL * len(values)
        density = len(distinct) / (distinct[-1] - distinct[0] + 1)
        unbroken, rising = density >= _NEARLY_ALL, bool((np.diff(values) > 0).all())
        in_order = rising or unbroken or (density >= _SAMPLED_SHARE >= distinct[0] / len(values))
        if self._unnamed or (_COUNTER_NAME.fullmatch(self._words) and in_order):
            restarts = unbroken and distinct[0] in (0, 1) and len(distinct) > FEW_LEVELS
            if len(distinct) == len(values) or restarts:
                return _COUNTER
        if len(values) < _FEWEST_ROWS or alone:
            return None
        counts_up = distinct[0] in (0, 1) and rising and unbroken
        if counts_up and not _QUANTITY_NAME.search(self._words):
            return _COUNTER
        one_width = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}") >= _SERIAL_DIGITS
        serial = _SERIAL_NAME.fullmatch(self._words) and (in_order or one_width)
        return "an id" if all_differ and (serial or _ID_NAME.fullmatch(self._words)) else None

    def id_signs(self) -> IdSigns | None:
        """Return what speaks for splitting by this column, or None if it is no id."""
        if self._missing > (1 - _NEARLY_ALL) * self._rows or not (self._levels or self._numbers):
            return None
        named = bool(_ID_NAME.fullmatch(self._words) or _ENTITY_NAME.fullmatch(self._words))
        reason = self.why_identifier(alone=False)
        if self._levels:
            names, rows = self._counts
            distinct, total = len(names), rows.sum()
            may_be_ids = distinct >= _MANY_IDS and total <= _FEW_ROWS_PER_ID * distinct
            alike = may_be_ids and not self._column.codes
            alike = alike and bool(matches(names[:_INSPECTED_LEVELS], _SERIAL_VALUE).all())
        else:
            distinct, total = len(self._distinct_numbers), sum(map(len, self._numbers))
            alike = False
        by_values = reason not in (None, _COUNTER, _FREE_TEXT)
        if by_values or (named and reason) or ((named or alike) and distinct >= _MANY_IDS):
            return named, bool(distinct < _NEARLY_ALL * total)
        return None

    def merges(self) -> list[Counter[str]]:
        """Return the rows of each spelling, for each level that has several."""
        if not self._levels:
            return []
        names, rows = self._counts
        spellings = Counter(dict(zip(names.to_pylist(), map(int, rows), strict=True)))
        found = [*spellings, ""] if self._missing else spellings
        key = LEVEL_KEYS[choose_matching(found, self._column.declared)]
        levels: dict[str, Counter[str]] = {}
        for spelling, count in spellings.most_common():
            levels.setdefault(key(spelling), Counter())[spelling] = count
        return [level for level in levels.values() if len(level) > 1]

    def _add_numbers(self, values: Floats) -> None:
        present = values[~np.isnan(values)]
        if len(present) < len(values):
            self._values.add(None)
        if len(present):
            self._values |= {present.min(), present.max()}
        if self._bytes_left > 0:
            self._bytes_left -= values.nbytes
            self._numbers.append(values)
            if self._column.kind == "date" or not np.array_equal(values, np.floor(values)):
                self._bytes_left, self._numbers = 0, []

    def _add_levels(self, cells: pa.DictionaryArray, counts: Floats | None) -> None:
        if len(self._values) < 2:
            self._values |= set(map(exact_key, cells.dictionary[:100].to_pylist()))
            self._values |= {None} if cells.null_count else set()
        if self._bytes_left > 0 and len(cells.dictionary):
            codes = to_numpy(cells.indices.drop_null())
            self._bytes_left -= cells.dictionary.nbytes + 8 * len(cells.dictionary)
            self._levels.append(cells.dictionary)
            cases = None if counts is None else counts[to_flags(cells.is_valid())]
            self._level_rows.append(np.bincount(codes, cases, len(cells.dictionary)))

    @cached_property
    def _distinct_numbers(self) -> Floats:
        return np.unique(np.concatenate(self._numbers))

    @cached_property
    def _counts(self) -> tuple[pa.Array, Floats]:
        """The sample's spellings, and the rows of each."""
        merged = pc.dictionary_encode(pa.concat_arrays(self._levels))
        rows = np.bincount(to_numpy(merged.indices), np.concatenate(self._level_rows))
        return merged.dictionary, rows.astype(np.float64)

    @cached_property
    def _why_text_identifier(self) -> str | None:
        """Text names rows if few values come often enough to learn from, or its name says so."""
        names, rows = self._counts
        total = rows.sum()
        all_differ = len(rows) == total >= 6
        most_differ = len(rows) > max(_FEWEST_ROWS, total / 2)
        if (all_differ or most_differ) and rows[rows >= _COMMON_LEVEL_ROWS].sum() <= total / 10:
            spaces = pc.mean(pc.count_substring(names[:_INSPECTED_LEVELS], " ")).as_py()
            return _FREE_TEXT if spaces >= 2 else "an id or a name: few of its values repeat"
        many = len(rows) > FEW_LEVELS and total <= _FEW_ROWS_PER_ID * len(rows)
        named = _ID_NAME.fullmatch(self._words) or _SERIAL_NAME.fullmatch(self._words)
        return "an id" if many and named else None


def useless_columns(profiles: Mapping[str, Profile], chosen: Collection[str]) -> dict[str, str]:
    """Return why each useless column is so. One that the user has `chosen` is never an id."""
    reasons = {name: why for name, profile in profiles.items() if (why := profile.why_empty())}
    alone = len(profiles) - len(reasons) == 1
    for name, profile in profiles.items():
        if name not in reasons and name not in chosen and (why := profile.why_identifier(alone)):
            reasons[name] = why
    return reasons


def id_columns(profiles: Mapping[str, Profile], chosen: Collection[str]) -> dict[str, IdSigns]:
    """Return the columns that look like ids, the best to split by first."""
    found = {name: profile.id_signs() for name, profile in profiles.items() if name not in chosen}
    ids = [(name, signs) for name, signs in found.items() if signs]
    return dict(sorted(ids, key=lambda item: item[1], reverse=True))


def describe_merges(profiles: Mapping[str, Profile], changes: Changes) -> list[str]:
    """Return a line for each column with merged spellings, and count those cells in `changes`."""
    lines = []
    for name, profile in profiles.items():
        if merges := profile.merges():
            merged = sum(each.total() - max(each.values()) for each in merges)
            changes["a level is merged with another spelling of it", name] += merged
            levels = first_few([f"({listed(spellings)})" for spellings in merges], "more level")
            lines.append(f"in {quoted(name)}, these spellings are one level: {levels}")
    return lines


def is_telling_name(name: str) -> bool:
    """Return whether this name can change what becomes of a column of whole numbers."""
    words, patterns = name_words(name), (_INDEX_NAME, _COUNTER_NAME, _ID_NAME, _SERIAL_NAME)
    names_codes = LABEL_NAME.search(words) or CODE_NAME.search(words)
    return bool(names_codes) or any(pattern.fullmatch(words) for pattern in patterns)
