"""Working on several columns in each call."""

from collections.abc import Iterator, Sequence

import numpy as np

from logitlab.base.arrays import Floats

STRIP_CELLS = 65_536  # enough to hide the cost of a call, and few enough to stay in the cache


def strips(columns: Sequence[Floats]) -> Iterator[tuple[slice, Floats]]:
    """Runs of neighbouring columns, each as its place and a matrix with a row for each column."""
    width = max(STRIP_CELLS // max(len(columns[0]), 1), 1) if columns else 1
    for start in range(0, len(columns), width):
        own = columns[start : start + width]
        yield slice(start, start + width), np.array(own) if len(own) > 1 else own[0][None]
