"""Proof of which rows a model was trained on, that holds none of their values."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from logitlab.base.arrays import Hashes
from logitlab.base.records import Record
from logitlab.base.seeded import scramble
from logitlab.base.settings import SplitSettings
from logitlab.data.rows import Rows
from logitlab.parallel.blocks import Blocks


class Fingerprint(Record):
    """Splitting a table's first `rows` rows by `split` gives the training rows, if they match."""

    rows: int
    split: SplitSettings
    salt: int | None = None  # of a split by groups' values; format 1 split them by position
    digests: dict[str, str]  # column -> digest of its training values and their positions


def digest_columns(blocks: Blocks[Rows], names: Sequence[str]) -> dict[str, str]:
    sums = blocks.sum(partial(_block_digests, names))
    return {name: f"{total:016x}" for name, total in zip(names, sums.tolist(), strict=True)}


def _block_digests(names: Sequence[str], rows: Rows) -> Hashes:
    """A sum that wraps around, so that it doesn't depend on where blocks end."""
    factors = scramble(rows.positions) | np.uint64(1)
    return np.array([rows.hashes(name) @ factors for name in names], np.uint64)
