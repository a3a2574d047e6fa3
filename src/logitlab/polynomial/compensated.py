"""Residuals and their products with the basis to about 22 digits, from float64 alone.

Each number is cut into a short head and a small tail. Products and sums of heads fit in 53 bits,
so they are exact, in whatever order BLAS takes them; only the terms with a tail are rounded.
"""

import math

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.polynomial.newton_basis import Basis

_HALF = 26  # bits in each of two factors whose product must be exact
_LEADING_HALF = np.int64(-1 << (53 - _HALF))


def power_above(size: float) -> float:
    return math.ldexp(1.0, math.frexp(size)[1])


def residual_products(
    basis: Basis, x: Floats, y: Floats, high: Floats, low: Floats, x_width: float
) -> tuple[Floats, Floats, float]:
    """Aᵀr as an exact part and a rest, and rᵀr, for r = y − A(high + low) and |y| ≤ 1."""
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
    residual_head = _head(residual, max(residual.max(), -residual.min()), bits)
    exact -= residual_head
    rest += exact
    heads, tails = heads[:-1], tails[:-1]
    return heads @ residual_head, heads @ rest + tails @ residual, float(residual @ residual)


def _split_columns(
    basis: Basis, x: Floats, y: Floats, x_width: float, bits: int
) -> tuple[Floats, Floats]:
    """The basis columns and then y, each as a multiple of 2⁻ᵇⁱᵗˢ plus a tail."""
    heads, tails = np.empty((2, basis.degree + 2, len(x)))
    heads[0], tails[0] = 1, 0
    heads[-1], tails[-1] = y, 0

    # Heads of x and of the nodes lie on one grid, so that their differences are short and exact.
    origin = _origin(basis, x_width)
    nodes = basis.nodes - origin
    x = x - origin if origin else x
    x_head, node_heads = _head(x, 4 * x_width, _HALF + 1), _head(nodes, 4 * x_width, _HALF + 1)
    x_tail, node_tails = x - x_head, nodes - node_heads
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


def _origin(basis: Basis, x_width: float) -> float:
    """The first node if x is far from zero, in which case subtracting it is exact; otherwise 0."""
    first = float(basis.nodes[0]) if basis.degree else 0.0
    return first if abs(first) > 2 * x_width else 0.0


def _head(values: Floats, bound: float, bits: int) -> Floats:
    """Values of at most `bound` in size, rounded to the given number of bits below it."""
    rounder = _rounder(power_above(bound), bits)
    head = values + rounder
    head -= rounder
    return head


def _rounder(unit: float, bits: int) -> float:
    """Adding this and taking it away again rounds to a multiple of unit·2⁻ᵇⁱᵗˢ."""
    return 1.5 * unit * 2.0 ** (52 - bits)
