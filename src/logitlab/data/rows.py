"""One block of a table's rows, as NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from logitlab.base.arrays import Floats, Hashes, Integers, Mask
from logitlab.base.seeded import scramble
from logitlab.data.arrow import as_floats, to_floats, to_numpy, unchunked
from logitlab.data.schema import match_key


@dataclass(frozen=True, slots=True)
class Levels:
    """A text column. Each code points into `names`, whose last entry, "", means missing."""

    codes: Integers
    names: Sequence[str]

    @classmethod
    def of(cls, column: pa.DictionaryArray) -> "Levels":
        names = [*column.dictionary.to_pylist(), ""]
        if column.null_count or not len(column):
            codes = as_floats(column.indices)
            return cls(np.nan_to_num(codes, nan=len(names) - 1).astype(np.int32), names)
        return cls(to_numpy(column.indices).astype(np.int32, copy=False), names)

    def __getitem__(self, rows: Integers | slice) -> "Levels":
        return Levels(self.codes[rows], self.names)

    def recoded(self, new_codes: Mapping[str, int], otherwise: int) -> Integers:
        """Each row's entry in `new_codes`, which is keyed by `match_key`."""
        lookup = [new_codes.get(match_key(name), otherwise) for name in self.names]
        return np.array(lookup, np.int32)[self.codes]


@dataclass(frozen=True, slots=True)
class Rows:
    numbers: Mapping[str, Floats]  # NaN is a missing value
    levels: Mapping[str, Levels]
    positions: Integers  # in the table
    labels: Integers  # into the list of classes
    folds: Integers  # see data.splitting
    weights: Floats | None = None

    @classmethod
    def unlabelled(cls, table: pa.Table, start: int = 0) -> "Rows":
        numbers, levels = {}, {}
        for name, chunked in zip(table.column_names, table.columns, strict=True):
            column = unchunked(chunked)
            if pa.types.is_dictionary(column.type):
                levels[name] = Levels.of(column)
            else:
                numbers[name] = to_floats(column)
        zeros = np.zeros(len(table), np.int8)
        return cls(numbers, levels, np.arange(start, start + len(table)), zeros, zeros)

    def __len__(self) -> int:
        return len(self.positions)

    def __sizeof__(self) -> int:
        return len(self) * (8 * len(self.numbers) + 4 * len(self.levels) + 12)

    def where(self, kept: Mask) -> "Rows":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def take(self, rows: Integers | slice) -> "Rows":
        return Rows(
            {name: column[rows] for name, column in self.numbers.items()},
            {name: column[rows] for name, column in self.levels.items()},
            self.positions[rows],
            self.labels[rows],
            self.folds[rows],
            None if self.weights is None else self.weights[rows],
        )

    def hashes(self, name: str) -> Hashes:
        """Of each value in a column: equal for equal values, in any block and on any machine."""
        if name in self.numbers:
            values = self.numbers[name] + 0.0  # -0.0 becomes 0.0
            values[np.isnan(values)] = np.inf  # NaN has many bit patterns
            return scramble(values.view(np.uint64))
        column = self.levels[name]
        digests = (blake2b(match_key(text).encode(), digest_size=8) for text in column.names)
        return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")[column.codes]
