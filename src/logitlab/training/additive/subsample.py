"""The subsample of rows on which knots, pairs and penalties are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks
from logitlab.base.seeded import uniform
from logitlab.data.arrow import text_array
from logitlab.data.clusters import ClusterTotals, Groups
from logitlab.data.rows import Levels, Rows

# Choosing shapes needs few digits, and products in single precision take half the time.
Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Subsample:
    """Each class is sampled at its own rate, which changes only the intercepts of a logistic model
    (Prentice and Pyke, 1979). So do class factors, and a class's mean sampling weight, which is
    one more rate. The choice of shapes ignores all three."""

    rows: Rows
    weights: Floats  # how many independent rows each is worth
    rates: Floats  # for each class
    class_factors: Floats
    table_rows: int
    dispersion: float  # the objective's weight that is worth one independent row
    mean_weights: Floats  # of each class's rows, if those are sampling weights
    clusters: tuple[Groups, Integers] | None  # their ids, and each row's place among those

    @property
    def logits(self) -> int:
        return 1 if len(self.rates) == 2 else len(self.rates)

    @property
    def has_all_rows(self) -> bool:
        return len(self.rows) == self.table_rows

    @property
    def table_weights(self) -> Floats:
        """The weights with which these rows stand for the objective over all rows."""
        factors = (self.class_factors / self.rates)[self.rows.labels]
        return factors if self.rows.weights is None else factors * self.rows.weights

    def design_effect(self, functions: Singles) -> float:
        """Measure how much less these functions' rows tell than independent ones would, because
        the rows of a cluster are alike. It is the ratio of the two variances of their score."""
        if self.clusters is None or len(self.clusters[0]) < 2:
            return 1.0
        from scipy.sparse import csr_array

        weights, shares = self.weights, self.class_weights / self.weights.sum()
        ids, places = self.clusters
        by_cluster = csr_array((weights, (places, np.arange(len(weights)))))
        centred = functions.T - np.average(functions, axis=1, weights=weights)
        clustered = independent = 0.0
        for label in range(len(shares))[-self.logits :]:
            scores = centred * ((self.rows.labels == label) - shares[label])[:, None]
            scores -= np.average(scores, axis=0, weights=weights)
            totals = (by_cluster @ scores).T
            clustered += ClusterTotals(ids, totals, totals**2).moments().variance().value.sum()
            independent += (weights @ scores**2).sum()
        return max(clustered / independent, 1.0) if independent else 1.0

    @cached_property
    def class_weights(self) -> Floats:
        return np.bincount(self.rows.labels, self.weights, len(self.rates)).astype(np.float64)

    @cached_property
    def knot_weights(self) -> Floats:
        """Weights halfway to balanced classes, so that knots are closer where a rare class lies."""
        weights = self.weights / np.sqrt(self.class_weights)[self.rows.labels]
        return weights / weights.sum()


def contrasts(by_class: Floats) -> Floats:
    """Turn a value for each class into one for each logit."""
    return np.diff(by_class) if len(by_class) == 2 else by_class - by_class.mean()


def draw_subsample(
    blocks: Blocks[Rows],
    classes: int,
    most_rows: int,
    class_factors: Floats | None,
    seed: int,
    clusters: str | None = None,
) -> Subsample:
    sizes, totals, squares = blocks.sum(partial(_class_sums, classes))
    rates = np.minimum(1, _class_quota(sizes, most_rows) / np.maximum(sizes, 1))
    rows = _joined(list(blocks.map(partial(_drawn, rates, seed))))
    weights = rows.as_cases().weights
    factors = np.ones(classes) if class_factors is None else class_factors
    mean_weights = np.ones(classes)
    if rows.counted:
        squares = totals
    else:
        # Only unequal weights within a class cost rows: Kish's (1965) effective sample size.
        mean_weights = totals / sizes
        weights = (
            weights / mean_weights[rows.labels] * sizes.sum() / (squares / mean_weights**2).sum()
        )
    # A class adds to the score by its residuals, which are small for a class that weighs most.
    residuals = (1 - factors * totals / (factors @ totals)) ** 2 if classes > 1 else np.ones(1)
    dispersion = float(factors**2 * squares @ residuals / (factors * totals @ residuals))
    groups = rows.as_cases(clusters).groups
    codes = None if groups is None else np.unique(groups, return_inverse=True)
    return Subsample(
        rows, weights, rates, factors, int(sizes.sum()), dispersion, mean_weights, codes
    )


def _class_sums(classes: int, rows: Rows) -> Floats:
    weights = rows.as_cases().weights
    powers = (np.sign(weights), weights, weights**2)
    return np.array([np.bincount(rows.labels, power, classes) for power in powers])


def _class_quota(sizes: Floats, most_rows: int) -> float:
    """Find how many rows one class may have, when smaller classes keep all of theirs."""
    ordered = np.sort(sizes)
    left = most_rows - (np.cumsum(ordered) - ordered)
    return float((left / np.arange(len(sizes), 0, -1)).max())


def _drawn(rates: Floats, seed: int, rows: Rows) -> Rows:
    # The offset keeps this draw apart from the split's, which may have the same seed.
    chosen = uniform(rows.positions, seed + 2**41) < rates[rows.labels]
    return rows.where(chosen if rows.weights is None else chosen & (rows.weights > 0))


def _joined(blocks: Sequence[Rows]) -> Rows:
    first = blocks[0]
    if len(blocks) == 1:
        return first
    weights = [rows.weights for rows in blocks if rows.weights is not None]
    return Rows(
        {name: np.concatenate([rows.numbers[name] for rows in blocks]) for name in first.numbers},
        {name: _joined_levels([rows.levels[name] for rows in blocks]) for name in first.levels},
        np.concatenate([rows.positions for rows in blocks]),
        np.concatenate([rows.labels for rows in blocks]),
        np.concatenate([rows.folds for rows in blocks]),
        np.concatenate(weights) if weights else None,
        first.counted,
    )


def _joined_levels(blocks: Sequence[Levels]) -> Levels:
    places: dict[str, int] = {}
    codes = []
    for block in blocks:
        recoding = [places.setdefault(name, len(places)) for name in block.names]
        codes.append(np.array(recoding, np.int32)[block.codes])
    return Levels(np.concatenate(codes), text_array(list(places)))
