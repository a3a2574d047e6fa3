"""Which columns can't help a model: empty ones, constants, ids, row counters and free text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logitlab.data.arrow import to_floats, to_numpy
from logitlab.data.schema import FEW_LEVELS, Column, match_key
from logitlab.ingest.columns.kinds import name_words

_SAMPLE_BYTES = 64_000_000  # of all columns together
_COMMON_LEVEL_ROWS = 10
_COUNTER_NAME = re.compile(
    r"index|idx|row|row ?(names?|number|num|no)|(sr |sl |s |serial )?no|#|unnamed \d+|"
    r"index level \d+|序号|编号"
)
_QUANTITY_NAME = re.compile(
    r"\b(age|dose|time|(second|minute|hour|day|week|month|year)s?|rank|size|count|score|[tx])\b"
)
_FEW_ROWS_PER_ID = 30
_ID_NAME = re.compile(
    r"(.* )?(no|nr|num|number|key|seqn|serial|uid)|id .*|"
    r"(user|cust|customer|client|patient|order|member|employee|student|record|case|subject)id"
)


class Profile:
    """What is learned about one column as its rows pass.

    Whether it varies is known from all rows; whether it is an id, from the first that fit a sample.
    """

    def __init__(self, column: Column, columns: int, unnamed: bool) -> None:
        self._column = column
        self._unnamed = unnamed  # blank in a header that names others, as an index is
        self._room = _SAMPLE_BYTES // columns
        self._rows = 0
        self._values: set[object] = set()  # two are enough; None is a missing value
        self._numbers: list[NDArray[np.float64]] = []
        self._levels: list[pa.Array] = []
        self._level_rows: list[NDArray[np.intp]] = []

    def add(self, cells: pa.Array) -> None:
        self._rows += len(cells)
        if self._column.kind == "category":
            self._add_levels(cells)
        elif len(self._values) < 2 or self._room > 0:
            self._add_numbers(to_floats(cells))

    def emptiness(self) -> str | None:
        """Why the column tells nothing. One value among missing values does tell something."""
        if len(self._values) > 1:
            return None
        return "empty" if None in self._values else "the same in every row"

    def identity(self, alone: bool) -> str | None:
        """Why the column seems to name rows. If it is `alone`, 1, 2, 3 is a dose or a time."""
        if self._levels:
            # So few rows teach nothing about an id but its own answers.
            repeats = 0 < self.rows_per_id() <= _FEW_ROWS_PER_ID
            return self._text_identity() or ("an id" if repeats else None)
        if not self._numbers:
            return None
        values, name = np.concatenate(self._numbers), name_words(self._column.name)
        distinct = np.unique(values)
        from_one = distinct[0] in (0, 1)
        if self._unnamed or _COUNTER_NAME.fullmatch(name):
            unbroken = from_one and len(distinct) >= 0.9 * distinct[-1]
            if len(distinct) == len(values) or (unbroken and len(distinct) > FEW_LEVELS):
                return "a row counter"
        if len(values) < 20 or alone:
            return None
        steps = np.diff(values)
        counts_up = from_one and (steps > 0).all() and (steps == 1).mean() >= 0.9
        if counts_up and not _QUANTITY_NAME.search(name):
            return "a row counter"
        return "an id" if _ID_NAME.fullmatch(name) and len(distinct) >= 0.9 * len(values) else None

    def rows_per_id(self) -> float:
        """If it is named like an id, and yet its many values come several times each; else 0."""
        name = name_words(self._column.name)
        if not self._levels or not (name.split()[-1:] == ["id"] or _ID_NAME.fullmatch(name)):
            return 0
        rows = sum(int(each.sum()) for each in self._level_rows)
        ids = len(pc.unique(pa.concat_arrays(self._levels)))
        return rows / ids if FEW_LEVELS < ids < 0.9 * rows else 0

    def _add_numbers(self, values: NDArray[np.float64]) -> None:
        present = values[~np.isnan(values)]
        if len(present) < len(values):
            self._values.add(None)
        if len(present):
            self._values |= {present.min(), present.max()}
        if self._room > 0:
            self._room -= values.nbytes
            self._numbers.append(values)
            if self._column.kind == "date" or not np.array_equal(values, np.floor(values)):
                self._room, self._numbers = 0, []

    def _add_levels(self, cells: pa.DictionaryArray) -> None:
        if len(self._values) < 2:
            self._values |= set(map(match_key, cells.dictionary[:100].to_pylist()))
            self._values |= {None} if cells.null_count else set()
        if self._room > 0 and len(cells.dictionary):
            codes = to_numpy(cells.indices.drop_null())
            self._room -= cells.dictionary.nbytes + 8 * len(cells.dictionary)
            self._levels.append(cells.dictionary)
            self._level_rows.append(np.bincount(codes, minlength=len(cells.dictionary)))

    def _text_identity(self) -> str | None:
        """Most values are new, and hardly any come often enough to learn from."""
        merged = pc.dictionary_encode(pa.concat_arrays(self._levels))
        rows = np.bincount(to_numpy(merged.indices), np.concatenate(self._level_rows))
        total = rows.sum()
        all_differ = len(rows) == total >= 6
        most_differ = len(rows) > max(20, total / 2)
        if not (all_differ or most_differ) or rows[rows >= _COMMON_LEVEL_ROWS].sum() > total / 10:
            return None
        spaces = pc.mean(pc.count_substring(merged.dictionary[:1000], " ")).as_py()
        return f"{'free text' if spaces >= 2 else 'an id or a name'}: few of its values repeat"
