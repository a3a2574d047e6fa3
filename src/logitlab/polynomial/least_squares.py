"""Least squares: solve the normal equations in a well-conditioned basis, and then refine."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.blocks import LocalBlocks
from logitlab.base.errors import LogitlabError, counted
from logitlab.polynomial.basis import (
    Basis,
    leja_points,
    power_above,
    residual_products,
    rounded_range,
)

TAIL = 0.025  # the probability beyond each edge of a 95% interval
BLOCK_ROWS = 2**16 - 1  # one row more would cost the compensated sums a bit
_SIZES = (1e-100, 1e100)  # squares and their sums stay far inside the range of float64
_WELL_CONDITIONED = 1e7  # of AᵀA: up to here, a refinement gains nine digits or more
_EPSILON = 2.0**-52
_REFINED = 2.0**-70  # relative accuracy of the compensated residuals
_MOST_REFINEMENTS = 8  # one or two are usual
_ROUNDING = 2.0**-44  # relative to y: what evaluating a curve of 31 terms may lose
_NOISE_MARGIN = 8  # residuals within this many times the arithmetic's noise count as zero
_KEPT = 1e-8  # relative to y: what a change of basis may lose


@dataclass(frozen=True)
class Points:
    x: Floats
    y: Floats
    rows: Integers  # position of each point in its table, from 0

    def __getitem__(self, chosen: Mask | Integers | slice) -> "Points":
        return Points(self.x[chosen], self.y[chosen], self.rows[chosen])

    def __add__(self, other: "Points") -> "Points":
        x, y = np.append(self.x, other.x), np.append(self.y, other.y)
        return Points(x, y, np.append(self.rows, other.rows))


@dataclass(frozen=True)
class Extent:
    """The count and the ranges of some points."""

    count: int
    x_low: float
    x_high: float
    y_low: float
    y_size: float  # the largest absolute value

    @classmethod
    def of(cls, blocks: LocalBlocks[Points]) -> "Extent":
        """Measure the points, or refuse them if no curve can be fitted."""
        if not (parts := list(filter(None, blocks.map(_count_and_ranges)))):
            raise LogitlabError(
                "no row has both an x and a y. Fill the missing values, or choose other columns."
            )
        counts, x_lows, x_highs, y_lows, y_highs = zip(*parts, strict=True)
        x_low, x_high, y_size = min(x_lows), max(x_highs), max(map(abs, y_lows + y_highs))
        if any(0 < size < _SIZES[0] for size in (x_high - x_low, y_size)):
            raise LogitlabError(f"x or y varies by less than {_SIZES[0]:g}. Change the units.")
        return cls(int(sum(counts)), x_low, x_high, min(y_lows), y_size)


@dataclass(frozen=True)
class CurveFit:
    basis: Basis
    coefficients: Floats
    extent: Extent
    root: Floats  # (AᵀA)^−½, for the basis columns A
    squared_error: float
    powers: Floats  # w₀…w_D; NaN where float64 cannot hold one
    power_errors: Floats  # their standard errors at a residual standard deviation of 1

    def curve(self, x: Floats) -> Floats:
        return self.basis.evaluate(self.coefficients, x)

    def in_round_basis(self, x: Floats) -> "CurveFit":
        """Move the nodes off the rows' own values, unless that would spoil the curve at these x."""
        basis = Basis.across(*rounded_range(x.min(), x.max()), self.basis.degree)
        with np.errstate(all="ignore"):
            change = self.basis.matrix_in(basis)
            coefficients, root = change @ self.coefficients, self.root @ change.T
            error = np.abs(basis.evaluate(coefficients, x) - self.curve(x)).max()
            ratios = basis.leverages(root, x) / self.basis.leverages(self.root, x)
        if error <= _KEPT * self.extent.y_size and np.abs(ratios - 1).max() <= math.sqrt(_KEPT):
            return replace(self, basis=basis, coefficients=coefficients, root=root)
        return self

    @property
    def degrees_of_freedom(self) -> int:
        return self.extent.count - len(self.powers)

    @property
    def residual_sd(self) -> float:
        """This is NaN if the curve has as many coefficients as there are rows."""
        return math.sqrt(self.squared_error / (self.degrees_of_freedom or math.nan))

    @property
    def is_exact(self) -> bool:
        """A fit is exact if its residuals are no more than rounding."""
        return self.squared_error <= (_ROUNDING * self.extent.y_size) ** 2 * self.extent.count


def in_blocks(x: Floats, y: Floats) -> LocalBlocks[Points]:
    points = Points(x, y, np.arange(len(x)))
    starts = range(0, max(len(x), 1), BLOCK_ROWS)
    return LocalBlocks.of(points[start : start + BLOCK_ROWS] for start in starts)


def fit_curve(blocks: LocalBlocks[Points], degree: int) -> CurveFit:
    extent = Extent.of(blocks)
    basis = Basis.across(extent.x_low, extent.x_high, degree)
    sums = blocks.sum(partial(_cross_products, basis))
    sizes, directions = np.linalg.eigh(sums[:-1, :-1])
    if sizes[-1] > _WELL_CONDITIONED * sizes[0]:
        basis = basis_through(blocks, degree)
        if basis.degree < degree:
            values = counted(basis.degree + 1, "distinct value")
            raise LogitlabError(
                f"x has only {values}, too few for degree {degree}. The highest degree that these "
                f"data allow is {basis.degree}; set the degree to that or less."
            )
        sums = blocks.sum(partial(_cross_products, basis))
        sizes, directions = np.linalg.eigh(sums[:-1, :-1])
    root = (directions / np.sqrt(sizes)) @ directions.T
    condition = float(sizes[-1] / sizes[0])
    high, low, squared_error = _refine(blocks, basis, extent, root, sums[-1, :-1], condition)

    powers = basis.exact_powers(high, low)
    noise = _REFINED * extent.y_size * math.sqrt(extent.count)
    with np.errstate(all="ignore"):
        in_powers = basis.matrix_in(Basis(np.zeros(degree), np.ones(degree)))
        errors = np.hypot.reduce(in_powers @ root, axis=1, initial=0.0)
        errors[~np.isfinite(errors) | (errors == 0)] = np.nan
        # What is smaller than the rounding of the arithmetic is zero, as for x² in y = 3 + 2x.
        powers[np.abs(powers) <= noise * errors] = 0
    squared_error = squared_error if squared_error > (_NOISE_MARGIN * noise) ** 2 else 0.0
    return CurveFit(basis, high, extent, root, squared_error, powers, errors)


def basis_through(blocks: LocalBlocks[Points], degree: int) -> Basis:
    """Return a basis with nodes at the points, of this degree or the highest that they allow."""
    candidates = blocks.map(lambda p: leja_points(p.x, degree + 1)[0] if len(p.x) else p.x)
    return Basis.through(np.concatenate(list(candidates)), degree)


def _cross_products(basis: Basis, points: Points) -> Floats:
    columns = basis.columns(points.x, points.y)
    return columns @ columns.T


def _count_and_ranges(points: Points) -> tuple[float, ...]:
    x, y = points.x, points.y
    if len(x) == 0:
        return ()
    ends = [float(end) for end in (x.min(), x.max(), y.min(), y.max())]
    if not all(abs(end) <= _SIZES[1] for end in ends):
        first = np.argmin(np.maximum(np.abs(x), np.abs(y)) <= _SIZES[1])
        raise LogitlabError(
            f"row {points.rows[first] + 1} holds a value that is not a finite number of at "
            f"most {_SIZES[1]:g} in size. Remove the row, or change the units."
        )
    return len(x), *ends


def _refine(
    blocks: LocalBlocks[Points],
    basis: Basis,
    extent: Extent,
    root: Floats,
    aty: Floats,
    condition: float,
) -> tuple[Floats, Floats, float]:
    """Return the coefficients as a sum of two floats each, and the residual sum of squares."""
    y_unit = power_above(extent.y_size)
    high = root @ (root @ aty) / y_unit
    low, x_width = np.zeros_like(high), extent.x_high - extent.x_low

    def products(points: Points) -> tuple[Floats, Floats, float]:
        return residual_products(basis, points.x, points.y * (1 / y_unit), high, low, x_width)

    for _ in range(_MOST_REFINEMENTS):
        exact, rest, squares = zip(*blocks.map(products), strict=True)
        gradient = np.array([math.fsum(terms) for terms in np.array(exact + rest).T.tolist()])
        whitened = root @ gradient
        step = root @ whitened
        low = low + step
        total = high + low
        high, low = total, low - (total - high)
        # The step is wrong by condition·ε of its size, and the residuals' own rounding moves the
        # solution by √condition times as much as itself. Past that, another pass gains nothing.
        if math.sqrt(condition) * _EPSILON * np.abs(step).max() <= _REFINED:
            break
    return high * y_unit, low * y_unit, (math.fsum(squares) - whitened @ whitened) * y_unit**2
