"""The plainest shape of each column's effect that the rows don't speak against.

A shape says whether the effect rises or falls between each knot and the next, which makes it a cone
of the ridge's coefficients γ. What it costs in log-likelihood is half the squared distance from
the free fit to that cone, in the metric of the posterior. A turn stays only if it is worth its
price. Pya and Wood (2015) describe additive models under such constraints.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.model.encoder import Encoder
from logitlab.model.terms import Category, Factor, Number, Spline
from logitlab.solvers.newton.constrained import Cone, Projection
from logitlab.solvers.objective import Iterate
from logitlab.training.additive.assembly import Assembly, RidgeHessian
from logitlab.training.additive.posterior import NEGLIGIBLE_SHARE, PRICE, block
from logitlab.training.additive.subsample import Subsample

_MARGIN = 1e-9  # by which a monotone effect rises, so that rounding never reverses it


@dataclass(frozen=True)
class Rises:
    """How far a column's effect rises between each knot and the next, as linear functions of γ.

    There is a part for its own terms and for each of its pairs, of the shape (segments, cases,
    coefficients). A pair's cases are its other column's knots or levels, and any row is a mixture
    of those. So the effect rises for every row if it does in each part's worst case.
    """

    columns: Integers  # of γ, for one part after another
    parts: list[Floats]
    margin: float = 0.0

    def signed(self, signs: Floats) -> "Rises":
        # The column's line can always make a margin in one direction. Around a turn nothing may.
        margin = 0 if np.ptp(signs) else _MARGIN
        return Rises(self.columns, [part * signs[:, None, None] for part in self.parts], margin)

    def lowest(self, own: Floats) -> Floats:
        """Return each segment's function in its worst case, given the coefficients of `columns`."""
        rows, start = [], 0
        for part in self.parts:
            cases = (part @ own[start : start + part.shape[2]]).argmin(axis=1)
            rows.append(part[np.arange(len(part)), cases])
            start += part.shape[2]
        return np.concatenate(rows, axis=1)

    def violated(self, own: Floats) -> tuple[Floats, Floats]:
        rows = self.lowest(own)
        lengths = np.linalg.norm(rows, axis=1)
        at = rows @ own < (self.margin - _MARGIN / 2) * lengths
        return rows[at] / lengths[at, None], np.full(at.sum(), self.margin)


def plainest_shapes(
    assembly: Assembly, hessian: RidgeHessian, free: Iterate, required: Mapping[str, float]
) -> Cone | None:
    """Return the cone of the `required` signs, and of the other columns' plainest shapes."""
    encoder, sample, shapes = assembly.encoder, hessian.posterior.sample, []
    bent = {name for group, _ in encoder.curves_and_pairs for name in group.columns}
    by_term = assembly.transform.tocsr()
    # The fit has already chosen where each turn lies, so a turn must be worth twice the price.
    price = 2 * PRICE + NEGLIGIBLE_SHARE * free.loss.value / sample.dispersion
    for number in encoder.numeric:
        if number.name not in bent | required.keys():
            continue
        every, average = _rises(number, encoder, by_term, sample)
        if sign := required.get(number.name):
            shapes.append(every.signed(np.full(len(every.parts[0]), sign)))
        else:
            at = hessian.sampled.searchsorted(every.columns)
            errors = sample.dispersion * block(hessian.sampled_inverse, at)[0]
            own = free.coefficients[0, every.columns]
            shapes.append(_plainest(every, average, own, errors, price))
    return partial(_violated, shapes) if shapes else None


def _violated(shapes: Sequence[Rises], ridge: Floats) -> tuple[Floats, Floats]:
    found, margins = zip(*(each.violated(ridge[each.columns]) for each in shapes), strict=True)
    rows, start = np.zeros((sum(map(len, found)), len(ridge))), 0
    for shape, own in zip(shapes, found, strict=True):
        rows[start : start + len(own), shape.columns] = own
        start += len(own)
    return rows, np.concatenate(margins)


def _plainest(every: Rises, average: Rises, own: Floats, errors: Floats, price: float) -> Rises:
    """Choose the shape of the average row's effect, and hold every row to it if that is cheap."""

    def cost(shape: Rises, most: float) -> float:
        projection = Projection(shape.violated, len(own))
        nearest = projection.nearest(own, lambda rows: rows @ errors, most)
        return float((nearest - own) @ projection.pull) / 2

    least, on_average, best = np.inf, np.inf, np.zeros(0)
    for signs in reversed(list(_simplified(average.lowest(own), own, errors))):
        if (turns := price * np.count_nonzero(np.diff(signs))) >= least:
            break
        if turns + (spent := cost(average.signed(signs), least - turns)) < least:
            least, on_average, best = turns + spent, spent, signs
    allowed = on_average + 2 * price  # a wiggle has two turns
    if len(every.parts) > 1 and cost(every.signed(best), allowed) < allowed:
        return every.signed(best)
    return average.signed(best)


def _simplified(rows: Floats, own: Floats, errors: Floats) -> Iterator[Floats]:
    """Yield the signs of these rises, and then reverse the least sure stretch, again and again."""
    signs = np.where(rows @ own < 0, -1.0, 1.0)
    if len(signs) > 2:  # the first and the last are tails, which have no rows to turn for
        signs[[0, -1]] = signs[[1, -2]]
    while True:
        yield signs
        starts = np.flatnonzero(np.diff(signs, prepend=0))
        if len(starts) == 1:
            return
        wholes = np.add.reduceat(rows, starts)
        sizes = (
            signs[starts] * (wholes @ own) / np.sqrt(np.vecdot(wholes @ errors, wholes) + 1e-300)
        )
        at, signs = sizes.argmin(), signs.copy()
        signs[slice(*np.append(starts, len(signs))[at : at + 2])] *= -1


def _rises(
    number: Number | Spline, encoder: Encoder, transform: Any, sample: Subsample
) -> tuple[Rises, Rises]:
    """Return the rises for every row, and those for the average row. T is stored by rows."""
    sides = [
        (side, group, span)
        for group, span in encoder.groups
        for side in group.factors
        if side.name == number.name and isinstance(side, Number | Spline)
    ]
    points = np.unique(np.concatenate([side.stops for side, _, _ in sides]))
    if number.column.matching == "boolean":  # a later row may hold other numbers than 0 and 1
        points = np.union1d(points, [-1, 2])
    columns, parts, averages = [], [], []
    for side, group, span in sides:
        own = transform[span.start : span.stop]
        columns.append(np.unique(own.indices))
        shape = [each.width for each in group.factors]
        terms, at = own[:, columns[-1]].toarray().reshape(*shape, -1), group.factors.index(side)
        rises = np.tensordot(np.diff(_terms_at(side, points), axis=0), terms, (1, at))
        if len(group.factors) == 1:
            parts.append(rises[:, None])
            averages.append(rises[:, None])
            continue
        other = group.factors[1 - at]
        averages.append((_mean_terms(other, sample) @ rises)[:, None])
        # A level that the pair lacks is one more case, in which it adds nothing.
        parts.append(np.pad(rises, ((0, 0), (0, int(isinstance(other, Category))), (0, 0))))
    return Rises(np.concatenate(columns), parts), Rises(np.concatenate(columns), averages)


def _terms_at(side: Number | Spline, points: Floats) -> Floats:
    """Compute a line's or a curve's terms at these values, even one that is also a special code."""
    if isinstance(side, Number):
        return points.clip(*side.limits or (-np.inf, np.inf))[:, None] / side.scale
    return np.array(
        [np.interp(points, side.knots, each) for each in np.eye(side.width, len(side.knots))]
    ).T


def _mean_terms(factor: Factor, sample: Subsample) -> Floats:
    terms = factor.values(sample.rows)
    sums = np.bincount(terms.terms.ravel(), (terms.values * sample.weights).ravel(), terms.width)
    return sums / sample.weights.sum()
