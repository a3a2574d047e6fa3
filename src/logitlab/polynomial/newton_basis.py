"""The basis that polynomials are fitted, stored and evaluated in.

Column k is the product of (x − node)·scale over the first k nodes. A product of differences is
accurate wherever x lies. Each node is where the previous column peaks (Leja's order), which is
Gaussian elimination with pivoting on the powers of x, and keeps the columns far from dependent.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from logitlab.base.arrays import Floats

_SAME_VALUE = 1e-200  # share of the range within which telling two x apart would overflow
_CANDIDATE_NODES = 1025  # evenly spaced, and finer than the 30 nodes of the highest degree lie


@dataclass(frozen=True)
class Basis:
    nodes: Floats
    scales: Floats  # powers of two, so scaling is exact; they bring each column's peak near 1

    @classmethod
    def across(cls, low: float, high: float, degree: int) -> "Basis":
        """Suits x that fills its range, and reveals nothing about the rows but that range."""
        nodes, growth = _unit_nodes(degree)
        width = (high - low) or 1.0
        return cls(low + width * nodes, _scales([width * factor for factor in growth]))

    @classmethod
    def through(cls, x: Floats, degree: int) -> "Basis":
        """Suits any x. The degree comes out lower if x has too few distinct values."""
        points, growth = leja_points(x, degree + 1)
        return cls(points[:-1], _scales(growth))

    @property
    def degree(self) -> int:
        return len(self.nodes)

    def columns(self, x: Floats, y: Floats | None = None) -> Floats:
        """Shape (degree + 1, len(x)), with y as one more row if it is given."""
        matrix = np.empty((self.degree + 1 + (y is not None), len(x)))
        matrix[0] = 1
        factors = matrix[1 : self.degree + 1]
        np.subtract(x, self.nodes[:, None], out=factors)
        factors *= self.scales[:, None]
        for previous, column in pairwise(factors):
            column *= previous
        if y is not None:
            matrix[-1] = y
        return matrix

    def evaluate(self, coefficients: Floats, x: Floats) -> Floats:
        """Fewer coefficients than columns give a polynomial of lower degree.

        Summed from the first column on, since Horner's rule can overflow at a remote node.
        """
        column = np.where(np.isnan(x), np.nan, 1.0)
        values = column * coefficients[0]
        for coefficient, node, scale in zip(
            coefficients[1:], self.nodes, self.scales, strict=False
        ):
            column *= (x - node) * scale
            values += coefficient * column
        return values

    def powers_matrix(self) -> Floats:
        """Entry (j, k) is the coefficient of xʲ in column k, or not finite if it overflows."""
        column = [1.0] + [0.0] * self.degree
        columns = [column]
        for node, scale in zip(self.nodes.tolist(), self.scales.tolist(), strict=True):
            column = [(lower - node * same) * scale for lower, same in pairwise([0.0, *column])]
            columns.append(column)
        return np.array(columns).T

    def exact_powers(self, high: Floats, low: Floats) -> Floats:
        """w₀…w_D for the coefficients high + low, rounded once. NaN where no float can hold one.

        Raw powers come from sums that cancel, so this is Horner's rule on whole numbers.
        """
        terms = self.degree + 1
        numerators, denominator = _over_one_denominator([*high.tolist(), *low.tolist()])
        nodes, node_unit = _over_one_denominator(self.nodes.tolist())
        powers = [numerators[terms - 1] + numerators[-1]]
        unit = 1
        for k in reversed(range(self.degree)):
            up, down = float(self.scales[k]).as_integer_ratio()
            unit *= down * node_unit
            powers = [(a * node_unit - b * nodes[k]) * up for a, b in pairwise([0, *powers, 0])]
            powers[0] += (numerators[k] + numerators[terms + k]) * unit
        return np.array([_quotient(power, denominator * unit) for power in powers])


def leja_points(x: Floats, most: int) -> tuple[Floats, list[float]]:
    """Distinct values of x in Leja's order, and the ratio of each column's peak to the last."""
    points, growth = [x.min()], []
    column, closest = np.ones(len(x)), _SAME_VALUE * (x.max() - points[0])
    while len(points) < most:
        column *= np.abs(x - points[-1])
        peak = column.argmax()
        if column[peak] <= closest:
            break
        points.append(x[peak])
        growth.append(float(column[peak]))
        column /= growth[-1]
    return np.array(points), growth


@cache
def _unit_nodes(degree: int) -> tuple[Floats, list[float]]:
    points, growth = leja_points(np.linspace(0, 1, _CANDIDATE_NODES), degree + 1)
    return points[:-1], growth


def _scales(growth: Sequence[float]) -> Floats:
    exponents = [math.ceil(size) for size in accumulate(map(math.log2, growth), initial=0.0)]
    return np.array([2.0 ** (before - after) for before, after in pairwise(exponents)])


def _over_one_denominator(values: list[float]) -> tuple[list[int], int]:
    ratios = [value.as_integer_ratio() for value in values]
    common = max((denominator for _, denominator in ratios), default=1)
    return [numerator * (common // denominator) for numerator, denominator in ratios], common


def _quotient(numerator: int, denominator: int) -> float:
    try:
        value = numerator / denominator
    except OverflowError:
        return math.nan
    return math.nan if numerator and abs(value) < sys.float_info.min else value
