"""One block of a table's rows as NumPy arrays, and seeded samples of such rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitlab.base.arrays import Floats, Hashes, Integers, Mask
from logitlab.base.blocks import Blocks
from logitlab.base.seeded import oversampling, scramble, uniform
from logitlab.data.arrow import as_floats, joined_bytes, to_floats, to_numpy, unchunked
from logitlab.data.clusters import STRETCH, STRETCH_IDS, Cases
from logitlab.data.names import match_key
from logitlab.data.schema import Column

STRIP_CELLS = 65_536  # enough to hide the cost of a call, and few enough to stay in the cache
_MOST_IMBALANCE = 10  # a class far rarer than the others still needs rows of its own
_FEWEST_SAMPLED = 20  # rows that a class expects in a sample, so that none is ever absent


@dataclass(frozen=True, slots=True)
class Levels:
    """A text column. Each code points into `names`, whose last entry, "", means missing."""

    codes: Integers
    dictionary: pa.Array  # stays in Arrow, because a column of ids is hashed and never spelled

    @classmethod
    def of(cls, column: pa.DictionaryArray) -> "Levels":
        if column.null_count or not len(column):
            codes = np.nan_to_num(as_floats(column.indices), nan=len(column.dictionary))
        else:
            codes = to_numpy(column.indices)
        return cls(codes.astype(np.int32, copy=False), column.dictionary)

    @property
    def names(self) -> list[str]:
        return [*self.dictionary.to_pylist(), ""]

    def __getitem__(self, rows: Integers | slice) -> "Levels":
        return Levels(self.codes[rows], self.dictionary)

    def recoded(
        self, new_codes: Mapping[str, int], otherwise: int, key: Callable[[str], str] = match_key
    ) -> Integers:
        """Return each row's entry in `new_codes`, looked up by the `key` of its level."""
        lookup = [new_codes.get(key(name), otherwise) for name in self.names]
        return np.array(lookup, np.int32)[self.codes]


@dataclass(frozen=True, slots=True)
class Rows:
    numbers: Mapping[str, Floats]  # NaN is a missing value
    levels: Mapping[str, Levels]
    positions: Integers  # in the table
    labels: Integers  # indices into the list of classes
    folds: Integers  # see data.splitting
    weights: Floats | None = None
    counted: bool = True  # a weight is a number of cases, and not a sampling weight
    tuning_folds: Integers | None = None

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
        spellings = sum(each.dictionary.nbytes for each in self.levels.values())
        return len(self) * (8 * len(self.numbers) + 4 * len(self.levels) + 12) + spellings

    def class_weights(self, classes: int) -> Floats:
        """Sum the rows' weights in each class."""
        return np.bincount(self.labels, self.weights, classes).astype(np.float64)

    def with_number(self, name: str, values: Floats | Integers) -> "Rows":
        return replace(self, numbers={**self.numbers, name: values.astype(np.float64)})

    def only(self, names: Collection[str | None]) -> "Rows":
        """Keep only these columns."""
        numbers = {name: own for name, own in self.numbers.items() if name in names}
        levels = {name: own for name, own in self.levels.items() if name in names}
        return replace(self, numbers=numbers, levels=levels)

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
            self.counted,
            None if self.tuning_folds is None else self.tuning_folds[rows],
        )

    @property
    def cases(self) -> Floats:
        """The number of cases that each row stands for."""
        if self.weights is None:
            return np.ones(len(self))
        return np.ceil(self.weights) if self.counted else np.sign(self.weights)

    def as_cases(self, clusters: str | None = None) -> Cases:
        weights = np.ones(len(self)) if self.weights is None else self.weights
        if clusters == STRETCH:
            return Cases(weights, self.counted, self.numbers[STRETCH].astype(STRETCH_IDS))
        return Cases(weights, self.counted, self.id_hashes(clusters) if clusters else None)

    def is_missing(self, name: str) -> Mask:
        if name in self.numbers:
            return np.isnan(self.numbers[name])
        return self.levels[name].codes == len(self.levels[name].dictionary)

    def complete(self, names: Iterable[str]) -> "Rows":
        """Keep the rows that have a value in each of these columns."""
        is_complete = np.ones(len(self), bool)
        for name in names:
            is_complete &= ~self.is_missing(name)
        return self.where(is_complete)

    def quantities(self, column: Column, otherwise: float = np.nan) -> Floats:
        """Return a column's numbers, with this value in place of each that is a special code."""
        values = self.numbers[column.name]
        if not column.special:
            return values
        return np.where(np.isin(values, column.special), otherwise, values)

    def hashes(self, name: str) -> Hashes:
        """Hash a column's values. Equal values give equal hashes, in any block, on any machine."""
        if name in self.numbers:
            values = self.numbers[name] + 0.0  # -0.0 becomes 0.0
            values[np.isnan(values)] = np.inf  # NaN has many bit patterns
            return scramble(values.view(np.uint64))
        column = self.levels[name]
        digests = (blake2b(match_key(text).encode(), digest_size=8) for text in column.names)
        return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")[column.codes]

    def id_hashes(self, name: str) -> Hashes:
        """Hash a column of ids, quickly even if most differ. Splits by group rest on these."""
        if name in self.numbers:
            return self.hashes(name)
        column = self.levels[name]
        return np.append(_text_hashes(pc.utf8_lower(column.dictionary)), np.uint64(0))[column.codes]

    def cell_hashes(self, names: Sequence[str]) -> Iterator[Hashes]:
        """Hash each column in a way of its own, so that a row's sum of them stands for the row."""
        factors = scramble(np.arange(len(names))) | np.uint64(1)
        return (self.id_hashes(name) * factor for name, factor in zip(names, factors, strict=True))


def strips(columns: Sequence[Floats]) -> Iterator[tuple[slice, Floats]]:
    """Yield batches of neighbouring columns, each as a slice and a matrix of a row per column."""
    width = max(STRIP_CELLS // max(len(columns[0]), 1), 1) if columns else 1
    for start in range(0, len(columns), width):
        own = columns[start : start + width]
        yield slice(start, start + width), np.array(own) if len(own) > 1 else own[0][None]


def class_sample(blocks: Blocks[Rows], share: float, class_sizes: Floats) -> Blocks[Rows]:
    """Sample about this share of the rows, and more of a rare class, weighted to stand for all.

    `class_sizes` are the classes' summed weights. The sample depends on the rows' positions, and
    never on where blocks end.
    """
    if share >= 1:
        return blocks
    rates = np.minimum(1, share * oversampling(class_sizes, _MOST_IMBALANCE))
    return blocks.derive(partial(_sample, rates, _FEWEST_SAMPLED / class_sizes))


def _text_hashes(texts: pa.Array) -> Hashes:
    """Hash each text's length, and mix in its bytes eight at a time."""
    lengths = to_numpy(pc.binary_length(texts)).astype(np.int64)
    starts = np.cumsum(lengths) - lengths
    content = bytes(joined_bytes(texts)) + bytes(8)
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))  # one starts at each byte
    hashes = scramble(lengths)
    longer = np.arange(len(texts))
    for done in range(0, lengths.max(initial=0), 8):
        longer = longer[lengths[longer] > done]
        spare_bits = 8 * np.maximum(done + 8 - lengths[longer], 0).astype(np.uint64)
        hashes[longer] = scramble(hashes[longer] ^ (words[starts[longer] + done] << spare_bits))
    return hashes


def _sample(rates: Floats, least_by_weight: Floats, rows: Rows) -> Rows:
    weights = rows.as_cases().weights
    chances = np.maximum(rates[rows.labels], least_by_weight[rows.labels] * weights).clip(max=1)
    drawn = uniform(rows.positions, seed=2**40) < chances
    return replace(rows.where(drawn), weights=weights[drawn] / chances[drawn])
