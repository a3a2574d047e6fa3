"""Names for array types, and the integer hash behind every seeded choice of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


def scramble(values: Integers, seed: int = 0) -> Hashes:
    """SplitMix64 of each value: the same on every machine, however the rows are cut into blocks."""
    bits = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniform(values: Integers, seed: int = 0) -> Floats:
    """A number in [0, 1) for each value, which depends on that value and the seed alone."""
    return (scramble(values, seed) >> np.uint64(11)) * 2.0**-53
