"""What a polynomial's residuals show: influential rows, and a variance that changes with x.

For the variance, squared residuals are summed at a few knots. Their logarithm is smoothed by a
gamma regression whose prior is a trend plus a random walk along the knots. The result is averaged
over the walk's roughness, weighted by the marginal likelihood in Laplace's approximation.
"""

from functools import partial

import numpy as np
from scipy.special import stdtrit

from logitlab.base.arrays import Floats
from logitlab.base.blocks import LocalBlocks
from logitlab.base.pooling import pooled_values
from logitlab.polynomial.least_squares import TAIL, CurveFit, Points
from logitlab.polynomial.model import VarianceFunction

_ALONE = 0.99  # above this leverage, one row all but decides the curve at its x
_PINNED = 1e-8  # with a leverage this close to 1, the curve follows the row wherever it lies
_NAMED_ROWS = 10  # influential ones: as many as a reader will look up
_KNOTS = 25  # fine enough to follow a jump, and still a small file
_FEWEST_DEGREES_OF_FREEDOM = 10  # fewer residuals hardly give one variance
# Prior standard deviations of the log variance's change from one end of x to the other.
_TREND = 3.0  # a standard deviation that grows fivefold is ordinary
_ROUGHNESSES = (0.5, 1, 2, 4, 8, 16)  # of the random walk: from gentle bends to jumps
_SMALLEST_RATIO = 1e-12  # keeps the logarithm finite where the curve meets every row
_TOLERANCE = 1e-4  # of the log variance: far less than its standard error
_MOST_STEPS = 200  # each moves the log variance by up to about 1


def typical_x(fit: CurveFit, sample: Points) -> Floats:
    """Return the sample's x and both extremes in order, less any that decides its part alone."""
    x = np.unique([fit.extent.x_low, fit.extent.x_high])
    x = np.sort(np.append(sample.x, x[~np.isin(x, sample.x)]))
    is_typical = fit.basis.leverages(fit.root, x) <= _ALONE
    return x[is_typical] if is_typical.any() else x


def fit_variance(
    blocks: LocalBlocks[Points], fit: CurveFit, stored: CurveFit, sample: Points, fewest_rows: int
) -> VarianceFunction | None:
    """Return the variance as a function of x, or None unless the residuals show that it changes.

    `stored` is the same fit, in the basis of the model file.
    """
    x = typical_x(fit, sample)
    knots = _knots(pooled_values(x, np.ones(len(x)), fewest_rows))
    if fit.is_exact or fit.degrees_of_freedom < _FEWEST_DEGREES_OF_FREEDOM or len(knots) < 2:
        return None
    sums = blocks.sum(partial(_residual_sums, fit, knots))
    # Heavy tails must not pass for a changing variance, so this test uses the kurtosis of all
    # residuals, as Koenker's does. What is left of it after a first fit then weighs the second.
    first, _, log_evidence = _averaged_posterior(sums, np.zeros(len(knots)))
    if log_evidence < 0:  # as for about 97% of tables with one variance
        return None
    log_ratios, variances, _ = _averaged_posterior(sums, first)

    # The log of a variance with ν degrees of freedom has a variance of about 2/ν.
    degrees_of_freedom = np.maximum(2 / variances, 1)

    def sandwich(points: Points) -> Floats:
        """Return the middle of the sandwich, for columns that have been made orthonormal."""
        whitened = fit.root @ fit.basis.columns(points.x)
        return (whitened * np.exp(np.interp(points.x, knots, log_ratios))) @ whitened.T

    sizes, directions = np.linalg.eigh(blocks.sum(sandwich))
    return VarianceFunction(
        knots=knots.tolist(),
        ratios=np.exp(log_ratios).tolist(),
        t_quantiles=stdtrit(degrees_of_freedom, 1 - TAIL).tolist(),
        root=((directions * np.sqrt(np.maximum(sizes, 0))).T @ stored.root).tolist(),
    )


def influential_points(blocks: LocalBlocks[Points], fit: CurveFit) -> Points:
    """Return the points whose removal moves the curve by over a standard error, strongest first.

    That is a Cook's distance above 1, with the residual variance taken from the other rows, so
    that a wild value cannot hide behind the variance that it adds. Points that decide their part
    of the curve alone count too, since the other rows can neither confirm nor contradict them.
    """
    if fit.is_exact or fit.degrees_of_freedom < 2:
        return next(iter(blocks))[:0]
    return _strongest(fit, blocks.sum(partial(_strongest, fit)))


def _knots(sorted_x: Floats) -> Floats:
    """Space knots evenly in rank plus distance, so that a crowd and a thin tail both get some."""
    width = np.ptp(sorted_x) or 1.0
    places = np.linspace(0, 1, len(sorted_x)) + (sorted_x - sorted_x[0]) / width
    return np.unique(np.interp(np.linspace(0, 2, _KNOTS), places, sorted_x))


def _residual_sums(fit: CurveFit, knots: Floats, points: Points) -> Floats:
    """Return the sums of d, r², d², r²d and r⁴ over the points nearest to each knot.

    r is the residual over its pooled standard deviation, and d = 1 − leverage is the row's degrees
    of freedom, which is also the mean of r² under one variance.
    """
    nearest = np.searchsorted((knots[:-1] + knots[1:]) / 2, points.x)
    d = np.maximum(1 - fit.basis.leverages(fit.root, points.x), 0)
    r2 = ((points.y - fit.curve(points.x)) / fit.residual_sd) ** 2 + _SMALLEST_RATIO * d
    return np.array([np.bincount(nearest, v, len(knots)) for v in (d, r2, d * d, r2 * d, r2 * r2)])


def _dispersion(sums: Floats, log_ratios: Floats) -> float:
    """Return how many times more the squared residuals vary than those of normal errors."""
    _, _, dd, r2d, r4 = sums
    ratios = np.exp(log_ratios)
    return max(float(np.sum(r4 / ratios**2 - 2 * r2d / ratios + dd) / (2 * dd.sum())), 1.0)


def _averaged_posterior(sums: Floats, guess: Floats) -> tuple[Floats, Floats, float]:
    """Average `_posterior` over the roughness. The dispersion is measured about a guess of g."""
    counts, squares = sums[:2] / (2 * _dispersion(sums, guess))
    posteriors = [_posterior(counts, squares, roughness) for roughness in _ROUGHNESSES]
    log_ratios, variances, log_evidences = map(np.array, zip(*posteriors, strict=True))
    total = np.logaddexp.reduce(log_evidences)
    weights = np.exp(log_evidences - total)
    mean = weights @ log_ratios
    variance = weights @ (variances + (log_ratios - mean) ** 2)
    return mean, variance, total - np.log(len(weights))


def _posterior(counts: Floats, squares: Floats, roughness: float) -> tuple[Floats, Floats, float]:
    """Return the log ratios g, their variances, and the log Bayes factor against one variance.

    g minimises Σ(counts·g + squares·e⁻ᵍ) + ½ gᵀPg, where P is the prior's precision.
    """
    steps = len(counts) - 1
    step_covariance = roughness**2 / steps * np.eye(steps) + (_TREND / steps) ** 2
    differences = np.diff(np.eye(len(counts)), axis=0)
    precision = differences.T @ np.linalg.solve(step_covariance, differences)

    g = np.zeros(len(counts))
    for _ in range(_MOST_STEPS):
        scaled = squares * np.exp(-g)
        # The larger of the observed and the expected curvature keeps a step from overshooting.
        curvature = np.diag(np.maximum(scaled, counts)) + precision
        step = np.linalg.solve(curvature, scaled - counts - precision @ g)
        g += step
        if np.abs(step).max() < _TOLERANCE:
            break

    information = np.diag(counts) + precision
    gain = squares.sum() - counts @ g - squares @ np.exp(-g) - g @ precision @ g / 2
    complexity = np.linalg.slogdet(information)[1] + np.linalg.slogdet(step_covariance)[1]
    log_evidence = gain - (complexity - np.log(counts.sum())) / 2
    return g, np.diag(np.linalg.inv(information)), float(log_evidence)


def _strongest(fit: CurveFit, points: Points) -> Points:
    leverage = np.minimum(fit.basis.leverages(fit.root, points.x), 1)
    slack = np.maximum(1 - leverage, _PINNED)
    # Deleting a row saves this much squared error, and shifts the curve by this much.
    saved = (points.y - fit.curve(points.x)) ** 2 / slack
    shift = np.where(slack > _PINNED, saved * leverage / slack / len(fit.powers), np.inf)
    others_variance = (fit.squared_error - saved) / (fit.degrees_of_freedom - 1)
    found = np.flatnonzero((shift > others_variance) | (leverage > _ALONE))
    return points[found[np.argsort(-shift[found], kind="stable")[:_NAMED_ROWS]]]
