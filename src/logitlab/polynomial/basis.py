"""The basis that polynomials are fitted, stored and evaluated in.

Column k is the product of (x − node)·scale over the first k nodes. A product of differences is
accurate wherever x lies. Each node is where the previous column peaks (Leja's order), which is
Gaussian elimination with pivoting on the powers of x, and keeps the columns far from dependent.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import MAX_PREC, Decimal, localcontext
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from logitlab.base.arrays import Floats

_SAME_VALUE = 1e-200  # share of the range within which telling two x apart would overflow
_CANDIDATE_NODES = 1025  # evenly spaced, and finer than the 30 nodes of the highest degree lie
_ZERO, _TINY, _HUGE = map(Decimal, (0, sys.float_info.min, sys.float_info.max))
_HALF = 26  # bits in each of two factors whose product must be exact
_LEADING_HALF = np.int64(-1 << (53 - _HALF))


@dataclass(frozen=True)
class Basis:
    nodes: Floats
    scales: Floats  # powers of two, so scaling is exact; they bring each column's peak near 1

    @classmethod
    def across(cls, low: float, high: float, degree: int) -> "Basis":
        """Return a basis for x that fills its range. It reveals nothing else about the rows."""
        nodes, growth = _unit_nodes(degree)
        width = (high - low) or 1.0
        return cls(low + width * nodes, _scales([width * factor for factor in growth]))

    @classmethod
    def through(cls, x: Floats, degree: int) -> "Basis":
        """Return a basis for any x, of a lower degree if x has too few distinct values."""
        points, growth = leja_points(x, degree + 1)
        return cls(points[:-1], _scales(growth))

    @property
    def degree(self) -> int:
        return len(self.nodes)

    def columns(self, x: Floats, y: Floats | None = None) -> Floats:
        """Return a matrix of shape (degree + 1, len(x)), with y as one more row if given."""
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
        """Return the polynomial at each x. Fewer coefficients than columns give a lower degree.

        The sum starts at the first column, since Horner's rule can overflow at a remote node.
        """
        column = np.where(np.isnan(x), np.nan, 1.0)
        values = column * coefficients[0]
        for weight, node, scale in zip(coefficients[1:], self.nodes, self.scales, strict=False):
            column *= (x - node) * scale
            values += weight * column
        return values

    def leverages(self, root: Floats, x: Floats) -> Floats:
        """Return the fitted curve's variance at each x, in units of the residual variance."""
        whitened = root @ self.columns(x)
        return np.einsum("ij,ij->j", whitened, whitened)

    def matrix_in(self, other: "Basis") -> Floats:
        """Entry (j, k) is the coefficient of the other basis's column j in column k of this one."""
        matrix = np.eye(self.degree + 1)
        for k, (node, scale) in enumerate(zip(self.nodes, self.scales, strict=True)):
            same = matrix[:-1, k] * (other.nodes - node)
            raised = matrix[:-1, k] / other.scales
            matrix[:, k + 1] = (np.append(same, 0) + np.append(0, raised)) * scale
        return matrix

    def exact_powers(self, high: Floats, low: Floats) -> Floats:
        """Return w₀…w_D for the coefficients high + low, or NaN where no float can hold one.

        Raw powers come from sums that cancel, so this is Horner's rule without any rounding.
        """
        powers: list[Decimal] = []
        factors = [*zip(self.nodes.tolist(), self.scales.tolist(), strict=True), (0, 0)]
        with localcontext(prec=MAX_PREC):
            for k in reversed(range(self.degree + 1)):
                node, scale = map(Decimal, factors[k])
                powers = [(a - b * node) * scale for a, b in pairwise([_ZERO, *powers, _ZERO])]
                powers[0] += Decimal(high[k]) + Decimal(low[k])
        return np.array([float(w) if not w or _TINY <= abs(w) <= _HUGE else np.nan for w in powers])


def leja_points(x: Floats, most: int) -> tuple[Floats, list[float]]:
    """Return distinct values of x in Leja's order, and each column's peak over the last one's."""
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


def power_above(size: float) -> float:
    """Return the smallest power of two that is larger than `size`."""
    return math.ldexp(1.0, math.frexp(size)[1])


def rounded_range(low: float, high: float) -> tuple[float, float]:
    """Widen a range by up to a sixteenth at each end, so that neither end is a row's own value."""
    if low == high:
        return low, high
    step = power_above((high - low) / 32)
    return math.floor(low / step) * step, math.ceil(high / step) * step


def residual_products(
    basis: Basis, x: Floats, y: Floats, high: Floats, low: Floats, x_width: float
) -> tuple[Floats, Floats, float]:
    """Return Aᵀr as an exact part and a rest, and rᵀr, for r = y − A(high + low) and |y| ≤ 1.

    The sum has about 22 digits, from float64 alone. Each number is cut into a short head and a
    small tail. Products and sums of heads fit in 53 bits, so they are exact in whatever order BLAS
    takes them. Only the terms with a tail are rounded.
    """
    bits = (51 - max(len(x), 32).bit_length()) // 2  # leaves room for a sum over rows or terms
    heads, tails = _split_columns(basis, x, y, x_width, bits)

    weights = np.append(-high, 1.0)
    weight_heads = _head(weights, float(np.abs(weights).max()), 47 - bits)
    weight_tails = weights - weight_heads
    weight_tails[:-1] -= low
    exact = weight_heads @ heads
    rest = weight_tails @ heads
    rest += weights @ tails

    residual = exact + rest
    residual_head = _head(residual, max(residual.max(initial=0), -residual.min(initial=0)), bits)
    exact -= residual_head
    rest += exact
    heads, tails = heads[:-1], tails[:-1]
    return heads @ residual_head, heads @ rest + tails @ residual, float(residual @ residual)


def _split_columns(
    basis: Basis, x: Floats, y: Floats, x_width: float, bits: int
) -> tuple[Floats, Floats]:
    """Return the basis columns and then y, each as a multiple of 2⁻ᵇⁱᵗˢ plus a tail."""
    heads, tails = np.empty((2, basis.degree + 2, len(x)))
    heads[0], tails[0] = 1, 0
    heads[-1], tails[-1] = y, 0

    # Heads of x and of the nodes lie on one grid, so that their differences are short and exact.
    # If x is far from zero, it is measured from the first node, which is then exact too.
    origin = basis.nodes[0] if basis.degree and abs(basis.nodes[0]) > 2 * x_width else 0.0
    nodes = basis.nodes - origin
    x = x - origin if origin else x
    x_head, node_heads = _head(x, 4 * x_width, _HALF + 1), _head(nodes, 4 * x_width, _HALF + 1)
    x_tail, node_tails = x - x_head, nodes - node_heads
    # The steps work in place, since new arrays make a large fit a fifth slower.
    step_head, step_tail, scratch = np.empty((3, len(x)))
    for k, scale in enumerate(basis.scales.tolist()):
        head, tail = heads[k + 1], tails[k + 1]
        np.subtract(x_head, node_heads[k], out=step_head)
        np.subtract(x_tail, node_tails[k], out=step_tail)
        if k == 0:
            np.multiply(step_head, scale, out=head)
            np.multiply(step_tail, scale, out=tail)
            continue
        # (a + a′)(b + b′) = ab + (ab′ + a′(b + b′)), where ab is exact.
        np.multiply(heads[k], step_tail, out=tail)
        step_tail += step_head
        step_tail *= tails[k]
        tail += step_tail
        tail *= scale
        step_head *= heads[k]
        step_head *= scale
        np.bitwise_and(step_head.view(np.int64), _LEADING_HALF, out=head.view(np.int64))
        step_head -= head
        tail += step_head

    rounder = _rounder(1.0, bits)
    for head, tail in zip(heads[1:], tails[1:], strict=True):
        np.add(head, rounder, out=scratch)
        scratch -= rounder
        head -= scratch
        tail += head
        head[:] = scratch
    return heads, tails


def _head(values: Floats, bound: float, bits: int) -> Floats:
    """Round values of at most `bound` in size to the given number of bits below it."""
    rounder = _rounder(power_above(bound), bits)
    return (values + rounder) - rounder


def _rounder(unit: float, bits: int) -> float:
    """Return the number that, added and taken away again, rounds to a multiple of unit·2⁻ᵇⁱᵗˢ."""
    return 1.5 * unit * 2.0 ** (52 - bits)


@cache
def _unit_nodes(degree: int) -> tuple[Floats, list[float]]:
    points, growth = leja_points(np.linspace(0, 1, _CANDIDATE_NODES), degree + 1)
    return points[:-1], growth


def _scales(growth: Sequence[float]) -> Floats:
    exponents = [math.ceil(size) for size in accumulate(map(math.log2, growth), initial=0.0)]
    return np.array([2.0 ** (before - after) for before, after in pairwise(exponents)])
