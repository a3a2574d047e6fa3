"""95% intervals that stay honest on a few rows: none has zero width at a perfect score."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from logitlab.base.records import Record

Z = NormalDist().inv_cdf(0.975)


class Estimate(Record):
    """A metric with its interval or, if it is undefined, the reason."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


def proportion(share: float, rows: float) -> Estimate:
    """Wilson's interval, with the continuity correction that keeps its coverage near 0 and 1."""

    def lower(observed: float) -> float:
        if (p := observed - 0.5 / rows) <= 0:
            return 0.0
        k = Z * Z / rows
        return (p + k / 2 - math.sqrt(k * p * (1 - p) + k * k / 4)) / (1 + k)

    return Estimate(value=share, low=lower(share), high=1 - lower(1 - share))


def f1_score(f1: float, rows: float) -> Estimate:
    """F1 is 2J/(1 + J), where J is the share of true positives among all but the true negatives."""
    jaccard = proportion(f1 / (2 - f1), rows)
    low, high = (2 * j / (1 + j) for j in (jaccard.low or 0.0, jaccard.high or 0.0))
    return Estimate(value=f1, low=low, high=high)


def area_under_curve(area: float, positives: float, negatives: float) -> Estimate:
    """Newcombe's score interval: the areas from which the one seen is at most Z deviations away."""
    others = (positives + negatives) / 2 - 1

    def bound(inside: float, outside: float) -> float:
        for _ in range(40):
            a = (inside + outside) / 2
            factor = 1 + others * ((1 - a) / (2 - a) + a / (1 + a))
            fits = (area - a) ** 2 * positives * negatives <= Z * Z * a * (1 - a) * factor
            inside, outside = (a, outside) if fits else (inside, a)
        return inside

    return Estimate(value=area, low=bound(area, 0.0), high=bound(area, 1.0))


def mean_loss(mean: float, dispersion: float, rows: float, most: float = math.inf) -> Estimate:
    """A score interval for a loss whose variance is `dispersion` times its mean.

    Losses are skewed: a small test set often lacks the rare confident miss. This interval reaches
    further up than down for that reason.
    """
    k = Z * Z * dispersion / rows
    half = math.sqrt(k * mean + k * k / 4)
    return Estimate(
        value=mean, low=max(mean + k / 2 - half, 0), high=min(mean + k / 2 + half, most)
    )


def macro_average(parts: Sequence[Estimate], shared: bool) -> Estimate:
    """The classes' distances to their bounds, added in quadrature (the MOVER method).

    `shared` says that one mistake counts against two classes, which can double the variance.
    """
    if len(parts) == 1:
        return parts[0]
    if undefined := next((part for part in parts if part.value is None), None):
        return undefined
    known = [(part.value or 0.0, part.low or 0.0, part.high or 0.0) for part in parts]
    mean, scale = (
        sum(value for value, _, _ in known) / len(parts),
        math.sqrt(2 if shared else 1) / len(parts),
    )
    down = scale * math.hypot(*(value - low for value, low, _ in known))
    up = scale * math.hypot(*(high - value for value, _, high in known))
    return Estimate(value=mean, low=max(mean - down, 0), high=min(mean + up, 1))
