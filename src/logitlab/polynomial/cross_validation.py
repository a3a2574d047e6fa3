"""Cross-validation of a polynomial at every degree.

Each fold is reduced to R in the QR factorisation of [A y], for the basis columns A. That small
factor stands in for its rows in any fit or squared error, and factors merge by stacking.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import LocalBlocks
from logitlab.base.errors import LogitlabError
from logitlab.base.seeded import assign_folds, scramble
from logitlab.polynomial.basis import Basis
from logitlab.polynomial.least_squares import Extent, Points, basis_through, fit_curve

FOLDS = 10
_GROUPS = FOLDS * 10  # a finer division than the folds, by which two runs' errors are paired
_TIED = 2.0**-48  # errors below this share of y are rounding, and tell no degree from another
_UNDETERMINED = 1e10  # condition number from which a fit has too few digits left
_NEGLIGIBLE_PIVOT = 1e-100  # columns peak near 1, and dividing by less could overflow


@dataclass(frozen=True)
class FoldFactors:
    """The R factor of each fold, from which every degree is scored."""

    blocks: LocalBlocks[Points]
    basis: Basis
    extent: Extent
    r_factors: Floats  # (folds, terms + 1, terms + 1), with y measured from its lowest value

    @classmethod
    def of(cls, blocks: LocalBlocks[Points], highest_degree: int) -> "FoldFactors":
        extent, basis = Extent.of(blocks), basis_through(blocks, highest_degree)
        by_block = blocks.map(lambda points: _r_factors(basis, extent, by_fold(points)))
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
            for fold, part in enumerate(by_fold(points)):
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


def by_fold(points: Points) -> Iterator[Points]:
    folds = fold_of(points.rows)
    return (points[np.flatnonzero(folds == fold)] for fold in range(FOLDS))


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
