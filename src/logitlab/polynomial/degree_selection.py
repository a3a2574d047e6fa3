"""Cross-validation of polynomials of every degree, from one small triangle for each fold.

The triangle is R in the QR factorisation of [A y], for the basis columns A. It stands in for its
rows in any least-squares fit or squared error, and triangles merge by stacking.
"""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import LogitlabError
from logitlab.base.seeded import deal, scramble
from logitlab.parallel.blocks import Blocks
from logitlab.polynomial.least_squares import Curve, Extent, Points, basis_through, fit_curve
from logitlab.polynomial.newton_basis import Basis

FOLDS = 10
GROUPS = FOLDS * 10
_UNDETERMINED = 1e10  # condition number from which a fit has too few digits left
_NEGLIGIBLE_PIVOT = 1e-100  # columns peak near 1, and dividing by less could overflow
_ROUNDING = 2.0**-48  # errors below this share of y are rounding, and tell no degree from another


def fold_of(rows: Integers) -> Integers:
    return deal(rows, FOLDS, scramble)


def group_of(rows: Integers) -> Integers:
    """A finer division than the folds, by which two runs' held-out errors are paired."""
    return rows // FOLDS * FOLDS % GROUPS + fold_of(rows)


@dataclass(frozen=True)
class FoldFactors:
    basis: Basis
    extent: Extent
    triangles: Floats  # (folds, terms + 1, terms + 1), with y measured from its lowest value

    @classmethod
    def of(cls, blocks: Blocks[Points], extent: Extent, highest_degree: int) -> "FoldFactors":
        basis = basis_through(blocks, highest_degree)
        triangles = reduce(
            lambda kept, new: _triangle(np.concatenate([kept, new], axis=1)),
            blocks.map(partial(_fold_triangles, basis, extent.y_low)),
        )
        return cls(basis, extent, triangles)

    def training_errors(self) -> Floats:
        """Squared error by degree, of the fits to all rows."""
        squares = _triangle(np.vstack(list(self.triangles)))[1:, -1] ** 2
        return np.cumsum(squares[::-1])[::-1]

    def errors(self, hidden: int | None = None) -> Floats:
        """Held-out squared error by fold and degree, as if the hidden fold did not exist."""
        triangles = self.triangles if hidden is None else np.delete(self.triangles, hidden, axis=0)
        return _squared_errors(triangles, _solve_each_degree(_without_each(triangles)))

    def best_degree(self, hidden: int | None = None) -> int:
        """The lowest degree whose held-out error is within a standard error of the least."""
        counts = np.delete(_row_counts(self.triangles), [] if hidden is None else hidden)
        errors = self.errors(hidden)[counts > 0]
        totals = errors.sum(axis=0)
        if len(errors) < 2 or np.isnan(totals).all():
            return 0
        # Paired by fold, because how hard each fold is varies far more than the degrees differ.
        excess = errors - errors[:, [np.nanargmin(totals)]]
        rounding = (_ROUNDING * self.extent.y_size) ** 2 * self.extent.count
        with np.errstate(over="ignore", invalid="ignore"):
            margin = excess.std(axis=0, ddof=1) * np.sqrt(len(errors)) + rounding
        return int(np.argmax(excess.sum(axis=0) <= margin))

    def held_out_curves(self, blocks: Blocks[Points], degrees: list[int]) -> list[Curve] | None:
        """For each fold, the curve of its degree through the others; None if one has no such."""
        solutions = _solve_each_degree(_without_each(self.triangles))
        curves = []
        for fold, degree in enumerate(degrees):
            coefficients = solutions[fold, : degree + 1, degree].copy()
            coefficients[0] += self.extent.y_low
            if not np.isnan(coefficients).any():
                curves.append(Curve(self.basis, coefficients))
                continue
            # This fold holds a point so remote that the other rows need a basis of their own.
            try:
                curves.append(fit_curve(blocks.derive(partial(_outside, fold)), degree).curve)
            except LogitlabError:
                return None
        return curves

    def errors_at_size(self, shuffled: Points, size: int) -> tuple[Floats, Floats]:
        """Mean squared training and held-out error by degree, learning from `size` rows a fold."""
        folds = fold_of(shuffled.rows)
        samples = [shuffled[np.flatnonzero(folds != fold)[:size]] for fold in range(FOLDS)]
        training = np.array([_triangle_of(self.basis, self.extent.y_low, s) for s in samples])
        return self._mean_errors(training)

    def errors_at_full_size(self) -> tuple[Floats, Floats]:
        return self._mean_errors(_without_each(self.triangles))

    def _mean_errors(self, training: Floats) -> tuple[Floats, Floats]:
        solutions = _solve_each_degree(training)
        return (
            _squared_errors(training, solutions).sum(axis=0) / _row_counts(training).sum(),
            _squared_errors(self.triangles, solutions).sum(axis=0) / self.extent.count,
        )


def group_errors(curves: list[Curve], points: Points) -> Floats:
    """The number of rows and the sum of their squared held-out errors, by group."""
    groups = group_of(points.rows)
    folds, errors = groups % FOLDS, np.empty(len(groups))
    with np.errstate(over="ignore", invalid="ignore"):
        for fold, curve in enumerate(curves):
            inside = np.flatnonzero(folds == fold)
            errors[inside] = (points.y[inside] - curve(points.x[inside])) ** 2
    return np.array([np.bincount(groups, weights, GROUPS) for weights in (None, errors)])


def _outside(fold: int, points: Points) -> Points:
    return points[fold_of(points.rows) != fold]


def _triangle(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _row_counts(triangles: Floats) -> Floats:
    return np.round(triangles[:, 0, 0] ** 2)  # the first column is all ones


def _triangle_of(basis: Basis, y_origin: float, points: Points) -> Floats:
    triangle = np.zeros((basis.degree + 2, basis.degree + 2))
    triangle[: len(points.x)] = _triangle(basis.columns(points.x, points.y - y_origin).T)
    return triangle


def _fold_triangles(basis: Basis, y_origin: float, points: Points) -> Floats:
    folds = fold_of(points.rows)
    members = (points[np.flatnonzero(folds == fold)] for fold in range(FOLDS))
    return np.array([_triangle_of(basis, y_origin, inside) for inside in members])


def _without_each(triangles: Floats) -> Floats:
    others = [np.delete(triangles, fold, axis=0) for fold in range(len(triangles))]
    return _triangle(np.reshape(others, (len(triangles), -1, triangles.shape[-1])))


def _solve_each_degree(triangles: Floats) -> Floats:
    """Coefficients by triangle, term and degree; NaN for a degree that the rows leave open.

    A lower degree uses the leading columns, whose inverse is the leading part of the inverse.
    """
    factors, targets = triangles[:, :-1, :-1].copy(), triangles[:, :-1, -1]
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


def _squared_errors(triangles: Floats, solutions: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.sum((triangles[:, :, :-1] @ solutions - triangles[:, :, -1:]) ** 2, axis=1)
    return np.where(np.isfinite(errors), errors, np.nan)
