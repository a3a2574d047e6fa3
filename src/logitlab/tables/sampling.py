"""Seeded samples of rows. They depend on the rows' positions, never on where blocks end."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.numerics.arrays import Floats, uniform
from logitlab.numerics.blocks import Blocks
from logitlab.tables.rows import Rows


def class_sample(blocks: Blocks[Rows], share: float, class_sizes: Floats) -> Blocks[Rows]:
    """About this share of the rows, and more of a rare class, weighted to stand for them all."""
    if share >= 1:
        return blocks
    floor = class_sizes.mean() / (10 * class_sizes)
    chances = np.minimum(1, share * np.maximum(1, floor))
    return blocks.derive(partial(_sample, chances))


def _sample(chances: Floats, rows: Rows) -> Rows:
    rows = rows.where(uniform(rows.positions, seed=2**40) < chances[rows.labels])
    factors = 1 / chances[rows.labels]
    return replace(rows, weights=factors if rows.weights is None else factors * rows.weights)
