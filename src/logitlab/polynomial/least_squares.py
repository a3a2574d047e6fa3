"""Least-squares polynomials, and their cross-validation at every degree.

A fit solves the normal equations in a well-conditioned basis, and then refines the solution.
Cross-validation reduces each fold to R in the QR factorisation of [A y], for the basis columns A.
That small factor stands in for its rows in any fit or squared error, and factors merge by stacking.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.blocks import LocalBlocks
from logitlab.base.errors import LogitlabError, counted
from logitlab.base.seeded import assign_folds, scramble
from logitlab.polynomial.basis import (
    Basis,
    leja_points,
    power_above,
    residual_products,
    rounded_range,
)

FOLDS = 10
_GROUPS = FOLDS * 10  # a finer division than the folds, by which two runs' errors are paired
TAIL = 0.025  # the probability beyond each edge of a 95% interval
BLOCK_ROWS = 2**16 - 1  # one row more would cost the compensated sums a bit
_SIZES = (1e-100, 1e100)  # squares and their sums stay far inside the range of float64
_WELL_CONDITIONED = 1e7  # of AᵀA: up to here, a refinement gains nine digits or more
_EPSILON = 2.0**-52
_REFINED = 2.0**-70  # relative accuracy of the compensated residuals
_MOST_REFINEMENTS = 8  # one or two are usual
_ROUNDING = 2.0**-44  # relative to y: what evaluating a curve of 31 terms may lose
_NOISE_MARGIN = 8  # residuals within this many times the arithmetic's noise count as zero
_TIED = 2.0**-48  # errors below this share of y are rounding, and tell no degree from another
_KEPT = 1e-8  # relative to y: what a change of basis may lose
_UNDETERMINED = 1e10  # condition number from which a fit has too few digits left
_NEGLIGIBLE_PIVOT = 1e-100  # columns peak near 1, and dividing by less could overflow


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

    def by_fold(self) -> Iterator["Points"]:
        folds = fold_of(self.rows)
        return (self[np.flatnonzero(folds == fold)] for fold in range(FOLDS))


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


@dataclass(frozen=True)
class FoldFactors:
    """The R factor of each fold, from which every degree is scored."""

    blocks: LocalBlocks[Points]
    basis: Basis
    extent: Extent
    r_factors: Floats  # (folds, terms + 1, terms + 1), with y measured from its lowest value

    @classmethod
    def of(cls, blocks: LocalBlocks[Points], highest_degree: int) -> "FoldFactors":
        extent, basis = Extent.of(blocks), _basis_through(blocks, highest_degree)
        by_block = blocks.map(lambda points: _r_factors(basis, extent, points.by_fold()))
        r_factors = reduce(lambda kept, new: _r_factor(np.hstack([kept, new])), by_block)
        return cls(blocks, basis, extent, r_factors)

    def training_errors(self) -> Floats:
        """Return the mean squared error of the fit to all rows, for each degree."""
        squares = _r_factor(np.vstack(list(self.r_factors)))[1:, -1] ** 2
        return np.cumsum(squares[::-1])[::-1] / self.extent.count

    def best_degree(self, hidden: int | None = None) -> int:
        """Return the best degree up to the lowest that is within a standard error of the best.

        Paired standard errors differ by degree. A curve that swings wide in one fold has a large
        one, and so can pass where a lower and steadier degree, with less error, does not.
        The `hidden` fold takes no part in the choice.
        """
        r_factors = self.r_factors if hidden is None else np.delete(self.r_factors, hidden, axis=0)
        errors = _squared_errors(r_factors, _solve_each_degree(_without_each(r_factors)))
        errors = errors[_row_counts(r_factors) > 0]
        totals = errors.sum(axis=0)
        if len(errors) < 2 or np.isnan(totals).all():
            return 0
        # Paired by fold, because how hard each fold is varies far more than the degrees differ.
        excess = errors - errors[:, [np.nanargmin(totals)]]
        rounding = (_TIED * self.extent.y_size) ** 2 * self.extent.count
        with np.errstate(over="ignore", invalid="ignore"):
            margin = excess.std(axis=0, ddof=1) * np.sqrt(len(errors)) + rounding
        enough = np.argmax(excess.sum(axis=0) <= margin)
        return int(np.nanargmin(totals[: enough + 1]))

    def held_out_errors(self, degrees: list[int]) -> Floats | None:
        """Return the rows and the held-out squared error of each group, given each fold's degree.

        The result is None if the rows outside some fold don't determine its curve.
        """
        solutions = _solve_each_degree(_without_each(self.r_factors))
        curves: list[Callable[[Floats], Floats]] = []
        for fold, degree in enumerate(degrees):
            coefficients = solutions[fold, : degree + 1, degree].copy()
            coefficients[0] += self.extent.y_low
            if not np.isnan(coefficients).any():
                curves.append(partial(self.basis.evaluate, coefficients))
                continue
            # This fold holds a point so remote that the other rows need a basis of their own.
            try:
                curves.append(fit_curve(self.blocks.derive(partial(_outside, fold)), degree).curve)
            except LogitlabError:
                return None

        def by_group(points: Points) -> Floats:
            sums = np.zeros((2, _GROUPS // FOLDS, FOLDS))
            for fold, part in enumerate(points.by_fold()):
                with np.errstate(over="ignore", invalid="ignore"):
                    errors = (part.y - curves[fold](part.x)) ** 2
                groups = part.rows % _GROUPS // FOLDS
                sums[..., fold] = [np.bincount(groups, v, _GROUPS // FOLDS) for v in (None, errors)]
            return sums.reshape(2, -1)

        sums = self.blocks.sum(by_group)
        return sums[:, sums[0] > 0] if np.isfinite(sums).all() else None

    def mean_errors(self, shuffled: Points | None = None, size: int = 0) -> tuple[Floats, Floats]:
        """Return the mean squared training and held-out errors, by degree.

        Each fold's curve learns from all other rows, or from the first `size` of them in a sample.
        """
        if shuffled is None:
            training = _without_each(self.r_factors)
        else:
            samples = (_outside(fold, shuffled)[:size] for fold in range(FOLDS))
            training = _r_factors(self.basis, self.extent, samples)
        solutions = _solve_each_degree(training)
        return (
            _squared_errors(training, solutions).sum(axis=0) / _row_counts(training).sum(),
            _squared_errors(self.r_factors, solutions).sum(axis=0) / self.extent.count,
        )


def fold_of(rows: Integers) -> Integers:
    return assign_folds(rows, FOLDS, scramble)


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
        basis = _basis_through(blocks, degree)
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


def _basis_through(blocks: LocalBlocks[Points], degree: int) -> Basis:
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


def _outside(fold: int, points: Points) -> Points:
    return points[fold_of(points.rows) != fold]


def _r_factor(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _row_counts(r_factors: Floats) -> Floats:
    return np.round(r_factors[:, 0, 0] ** 2)  # the first column is all ones


def _r_factors(basis: Basis, extent: Extent, parts: Iterable[Points]) -> Floats:
    """Return a square R factor for each fold's part of the points, however few it has."""
    r_factors = np.zeros((FOLDS, basis.degree + 2, basis.degree + 2))
    for r_factor, part in zip(r_factors, parts, strict=True):
        r_factor[: len(part.x)] = _r_factor(basis.columns(part.x, part.y - extent.y_low).T)
    return r_factors


def _without_each(r_factors: Floats) -> Floats:
    others = [np.delete(r_factors, fold, axis=0) for fold in range(len(r_factors))]
    return _r_factor(np.reshape(others, (len(r_factors), -1, r_factors.shape[-1])))


def _solve_each_degree(r_factors: Floats) -> Floats:
    """Return coefficients by R factor, term and degree, or NaN where the rows leave them open.

    A lower degree uses the leading columns, whose inverse is the leading part of the inverse.
    """
    factors, targets = r_factors[:, :-1, :-1].copy(), r_factors[:, :-1, -1]
    norms = np.linalg.norm(factors, axis=1)
    terms = np.arange(factors.shape[-1])
    pivots = factors[:, terms, terms]
    vanishing = np.abs(pivots) <= np.maximum(norms / _UNDETERMINED, _NEGLIGIBLE_PIVOT)
    singular = np.logical_or.accumulate(vanishing, axis=1)
    factors /= np.where(singular, 1, norms)[:, None, :]
    factors = np.where(singular[:, None, :], np.eye(len(terms)), factors)
    inverses = np.linalg.inv(factors)
    conditions = np.maximum.accumulate(np.abs(inverses).max(axis=1), axis=1)
    undetermined = singular | (conditions > _UNDETERMINED)
    steps = np.where(undetermined[:, None, :], np.nan, inverses) * targets[:, None, :]
    return np.cumsum(steps, axis=2) / np.where(singular, 1, norms)[:, :, None]


def _squared_errors(r_factors: Floats, solutions: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.sum((r_factors[:, :, :-1] @ solutions - r_factors[:, :, -1:]) ** 2, axis=1)
    return np.where(np.isfinite(errors), errors, np.nan)
