"""The variance of an estimate from rows that are weighted, or that come in clusters.

To first order an estimate is a sum of one influence value for each row. Those are added up within
each cluster, and the variance is that of the totals: the sandwich, as in R's `vcovCL`. Metrics,
comparisons and coefficients all use it. Without groups, each case is a cluster of its own.
A series' clusters are stretches of time, and neighbouring ones may be alike too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask

STRETCH = "(stretch of time)"  # the column that is added to a series, to name its clusters
# An array of each row's cluster. Ids are 64-bit hashes, whose order means nothing. Stretches are
# numbered in order of time, and have a type of their own so that their neighbours can be compared.
Groups = Integers
STRETCH_IDS = np.int16
_MOST_AUTOCORRELATION = 0.85  # at which 36 stretches are worth three independent ones
# An autocorrelation r of n totals is too low by (1 + 3r)/n if only their mean was fitted (Kendall,
# 1954). A slow column's slope takes out more: with 3 in place of 12, its interval covers under 90%.
_BIAS_OF_MEAN, BIAS_OF_SLOPES = 3, 12
_MANY_DEGREES = 20  # from here on, five terms of a series give Student's t to six digits


@dataclass(frozen=True, slots=True)
class Variance:
    """The variances of several estimates."""

    value: Floats
    # Few clusters may carry an estimate although there are many. This is their effective number
    # (Carter, Schnepel and Steigerwald, 2017), less one.
    degrees_of_freedom: Floats

    def margin(self, level: float = 0.95) -> Floats:
        return t_quantile(self.degrees_of_freedom, (1 + level) / 2) * np.sqrt(self.value)


@dataclass(frozen=True, slots=True)
class ClusterMoments:
    """Sums over whole clusters, with an entry for each estimate."""

    clusters: float
    squares: Floats  # of the influence totals
    information: Floats
    squared_information: Floats

    def __add__(self, other: "ClusterMoments") -> "ClusterMoments":
        return ClusterMoments(
            self.clusters + other.clusters,
            self.squares + other.squares,
            self.information + other.information,
            self.squared_information + other.squared_information,
        )

    def variance(self) -> Variance:
        effective = self.information**2 / np.maximum(self.squared_information, 1e-300)
        correction = self.clusters / max(self.clusters - 1, 1)
        return Variance(correction * self.squares, np.maximum(effective - 1, 1))


@dataclass(frozen=True, slots=True)
class ClusterTotals:
    """Sums over one block, whose clusters may go on in others. The last axis is the cluster."""

    ids: Groups  # in ascending order
    influence: Floats
    information: Floats

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        return _by_cluster(
            np.concatenate([self.ids, other.ids]),
            np.hstack([self.influence, other.influence]),
            np.hstack([self.information, other.information]),
        )

    def moments(self, bias: float = _BIAS_OF_MEAN) -> ClusterMoments:
        """Sum over the clusters. Stretches of time that are alike raise each variance.

        Their autocorrelation r, measured on n stretches, is too low by (1 + `bias`·r)/n.
        """
        factors = _persistence(self.influence, bias) if self.ids.dtype == STRETCH_IDS else 1
        squares = [factors * np.vecdot(each, each) for each in (self.influence, self.information)]
        return ClusterMoments(len(self.ids), squares[0], self.information.sum(axis=1), squares[1])


@dataclass(frozen=True, slots=True)
class Cases:
    """The weights and groups of some rows, which say what cases those rows stand for."""

    weights: Floats
    counted: bool = True  # a weight is a number of cases, and not a sampling weight
    groups: Groups | None = None

    @property
    def case_weights(self) -> Floats:
        return np.ones(len(self.weights)) if self.counted else self.weights

    def take(self, rows: Mask | Integers) -> "Cases":
        groups = None if self.groups is None else self.groups[rows]
        return Cases(self.weights[rows], self.counted, groups)

    def totals(self, influence: Floats, information: Floats) -> ClusterTotals:
        """Add up influence and information within each group.

        Both are per unit of weight, with a row for each estimate. `information` is what each row is
        expected to add to the variance, up to a factor.
        """
        assert self.groups is not None
        at = np.flatnonzero(self.weights)
        weights, squared = self.weights[at], (self.weights * self.case_weights)[at]
        return _by_cluster(
            self.groups[at],
            (each[at] * weights for each in influence),
            (each[at] * squared for each in information),
        )

    def moments(self, influence: Floats, information: Floats) -> ClusterMoments:
        """Return the sums over clusters, for rows whose clusters go on in no other block."""
        if self.groups is not None:
            return self.totals(influence, information).moments()
        squared = self.weights * self.case_weights
        cases = float(self.weights.sum() if self.counted else np.count_nonzero(self.weights))
        fourth = squared * self.case_weights**2
        return ClusterMoments(
            cases, influence**2 @ squared, information @ squared, information**2 @ fourth
        )


def _persistence(totals: Floats, bias: float) -> Floats:
    """Return the factor by which likeness between neighbouring stretches raises each variance.

    An estimate's totals are taken as a first-order autoregression (Andrews and Monahan, 1992). A
    slow column's are alike from one stretch to the next, whereas a quick one keeps its precision.
    """
    found = np.vecdot(totals[:, 1:], totals[:, :-1]) / np.maximum(np.vecdot(totals, totals), 1e-300)
    unbiased = found + (1 + bias * found) / max(totals.shape[1], 1)
    correlation = unbiased.clip(0, _MOST_AUTOCORRELATION)
    return (1 + correlation) / (1 - correlation)


def t_quantile(degrees_of_freedom: Floats, probability: float) -> Floats:
    if np.min(degrees_of_freedom) >= _MANY_DEGREES:  # the series spares importing SciPy
        z = NormalDist().inv_cdf(probability)
        terms = [  # Abramowitz and Stegun, 26.7.5
            z,
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
            (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        ]
        return np.asarray(np.polyval(terms[::-1], 1 / np.asarray(degrees_of_freedom)), np.float64)
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, probability)


def _by_cluster(
    ids: Groups, influence: Iterable[Floats], information: Iterable[Floats]
) -> ClusterTotals:
    """Sum by cluster, one estimate at a time, so that no second copy of them all is held."""
    distinct, codes = np.unique(ids, return_inverse=True)
    sums = (
        np.array([np.bincount(codes, each, len(distinct)) for each in estimates], np.float64)
        for estimates in (influence, information)
    )
    return ClusterTotals(distinct, *sums)
