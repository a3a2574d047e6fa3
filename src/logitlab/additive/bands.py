"""Each effect with its standard errors, from the posterior covariance.

Such bands cover the true curve at about their stated rate on average along it, though not at
every point (Nychka, 1988; Marra and Wood, 2012).
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from logitlab.additive.assembly import stored_margins
from logitlab.additive.axes import Axis, NumberAxis
from logitlab.additive.components import by_effect
from logitlab.additive.effects import Effect, Shape
from logitlab.additive.priors import kronecker
from logitlab.additive.uncertainty import RidgeHessian
from logitlab.base.arrays import Floats, Integers
from logitlab.features.encoder import MISSING, Category
from logitlab.features.splines import SparseTerms, Spline, sparse_terms

_DECIMALS = 5


def describe_effects(hessian: RidgeHessian, ridge: Floats, curved: set[Axis]) -> list[Effect]:
    """The most important first."""
    parts = by_effect(hessian.posterior.components)
    effects = [_effect(hessian, ridge, own, _shape(axes, curved)) for axes, own in parts.items()]
    return sorted(effects, key=lambda each: -each.importance)


def _shape(axes: Sequence[Axis], curved: set[Axis]) -> Shape:
    if len(axes) == 2:
        return "pair"
    if axes[0] in curved:
        return "curve"
    return "linear" if isinstance(axes[0], NumberAxis) else "levels"


def _effect(hessian: RidgeHessian, ridge: Floats, own: Sequence[int], shape: Shape) -> Effect:
    sample = hessian.posterior.sample
    components = [hessian.posterior.components[at] for at in own]
    axes = components[0].axes
    is_plain = shape in ("linear", "levels")
    stored = [axes[0].stored(axes[0].shown)] if is_plain else stored_margins(components)
    margins, kept = zip(*stored, strict=True)
    rows = reduce(SparseTerms.times, (sparse_terms(margin, sample.rows) for margin in margins))
    weights = sample.weights / sample.class_factors[sample.rows.labels]
    weights /= weights.sum()
    shares = np.bincount(rows.terms.ravel(), (rows.values * weights).ravel(), rows.width)

    values, variances = _at_points(hessian, ridge, own, kept, shares.astype(np.float64))
    mean = (values @ shares)[:, None]
    by_row = (values.take(rows.terms, axis=1) * rows.values).sum(axis=1) - mean
    return Effect(
        columns=[axis.name for axis in axes],
        shape=shape,
        importance=round(float(np.sqrt((by_row**2 @ weights).mean())), _DECIMALS),
        points=[_points(margin) for margin in margins],
        shares=shares.round(_DECIMALS).tolist(),
        values=(values - mean).round(_DECIMALS).tolist(),
        errors=np.sqrt(np.maximum(variances, 0)).round(_DECIMALS).tolist(),
    )


def _at_points(
    hessian: RidgeHessian,
    ridge: Floats,
    own: Sequence[int],
    kept: Sequence[Integers],
    shares: Floats,
) -> tuple[Floats, Floats]:
    """These components' sum at the kept terms of their axes, and its variance once centred."""
    posterior = hessian.posterior
    tables = (
        [
            side.table[terms]
            for side, terms in zip(posterior.components[at].sides, kept, strict=True)
        ]
        for at in own
    )
    table = np.hstack([kronecker(sides) for sides in tables])
    terms = posterior.terms(own)
    places = posterior.places(terms)
    variances = _variances(hessian.covariance[places[:, None], places], table - shares @ table)
    first = posterior.components[own[0]]
    if first.is_linear and first.axes[0] in hessian.partly_steered:
        columns, prior_variance = hessian.columns(own), posterior.variances[own[0]]
        rough = prior_variance * hessian.rough_variances(columns)
        values = np.sqrt(prior_variance) * ridge[:, columns]
        return values, np.where(table.any(axis=1), variances, rough)
    return hessian.from_ridge(ridge)[:, terms] @ table.T, variances


def _variances(covariance: Floats, table: Floats) -> Floats:
    """Of table·coefficients for each logit, less the mean over the logits if there are several."""
    width = table.shape[1]
    logits = len(covariance) // width
    blocks = covariance.reshape(logits, width, logits, width)
    if logits > 1:
        blocks = blocks - blocks.mean(axis=0)
        blocks -= blocks.mean(axis=2, keepdims=True)
    return ((table @ np.einsum("kikj->kij", blocks)) * table).sum(axis=2)


def _points(margin: Spline | Category) -> list[float | str]:
    if isinstance(margin, Category):
        return [*margin.levels]
    return [*margin.knots] if margin.fill is not None else [*margin.knots, MISSING]
