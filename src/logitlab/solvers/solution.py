"""What every solver returns."""

from dataclasses import dataclass

from logitlab.base.arrays import Floats


@dataclass(frozen=True, slots=True)
class Solution:
    coefficients: Floats
    objectives: list[float]  # before each step over all rows
    converged: bool
