"""Coefficients' variances for clusters and sampling weights, from each row's influence on them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logitlab.base.arrays import Floats
from logitlab.base.blocks import Blocks
from logitlab.base.resources import memory_budget
from logitlab.base.seeded import uniform
from logitlab.data.clusters import BIAS_OF_SLOPES, STRETCH, Cases, ClusterMoments, Variance
from logitlab.data.rows import Rows
from logitlab.model.classifier import EffectTest
from logitlab.solvers.design import Design
from logitlab.solvers.objective import class_probabilities
from logitlab.training.logistic_fit import LogisticFit

_BLOCK_CELLS = 2**21  # rows times estimates times logits, at once
_CLUSTER_BYTES = 200  # for each estimate: two totals, and their copies while blocks are merged
_SHARE_BYTES = 2**27
_MOST_TESTED_PAIRS = 5000  # covariances within effects; each costs as much as a standard error


@dataclass(frozen=True)
class Sandwich:
    rows: Blocks[Rows]
    encode: Callable[[Rows], Design]
    fitted: LogisticFit
    clusters: str | None

    def variance(self, directions: Floats) -> Variance:
        """Each column of `directions` turns a row's score into its influence on one estimate."""
        # Rows are read in the encoder's terms, which are sparser than the solved ones.
        fitted, estimates = self.fitted, directions.shape[1]
        by_logit = directions.T.reshape(-1, fitted.problem.terms)
        directions = fitted.to_terms(by_logit).reshape(estimates, -1).T
        work = partial(_influence, self.encode, fitted.coefficients, directions, self.clusters)
        if self.clusters is None:
            return self.rows.sum(partial(_block_moments, work, estimates)).variance()
        # The clusters' totals must fit in memory, so they are summed in shares. The budget only
        # decides how many shares a pass takes, so that it never changes the order of a sum.
        shares = math.ceil(fitted.problem.rows * estimates * _CLUSTER_BYTES / _SHARE_BYTES)
        if self.clusters == STRETCH:
            shares = 1  # A series has few stretches, and each must be compared with the next.
        at_once, moments = max(memory_budget() // _SHARE_BYTES, 1), []
        for first in range(0, shares, at_once):
            turns = range(shares)[first : first + at_once]
            totals = partial(_block_totals, work, estimates, self.clusters, shares, turns)
            moments += [each.moments(BIAS_OF_SLOPES) for each in self.rows.sum(totals)]
        return reduce(add, moments).variance()

    def wald_tests(
        self, covariance: Floats, hypotheses: Mapping[str, Floats]
    ) -> dict[str, EffectTest]:
        """Test whether each matrix times the coefficients is zero.

        With clusters or sampling weights a likelihood ratio has no χ² distribution, so this uses
        Wald's statistic, in the F form that allows for the variance being estimated.
        """
        from scipy.special import fdtrc

        if sum(len(each) ** 2 for each in hypotheses.values()) > _MOST_TESTED_PAIRS:
            most = _MOST_TESTED_PAIRS / len(hypotheses)
            hypotheses = {name: each for name, each in hypotheses.items() if len(each) ** 2 <= most}
        # Var(a + b) − Var(a − b) is 4·Cov(a, b), so variances alone give each effect's covariance.
        pairs, estimates = [], {}
        for name, matrix in hypotheses.items():
            errors = np.sqrt(np.maximum(np.vecdot(matrix @ covariance, matrix), 1e-300))
            units = covariance @ matrix.T / errors
            estimates[name] = matrix @ self.fitted.solution.coefficients.ravel() / errors
            for sign in (1, -1):
                pairs.append((units[:, :, None] + sign * units[:, None]).reshape(len(units), -1))
        if not pairs:
            return {}
        found, edges = self.variance(np.hstack(pairs)), np.cumsum([each.shape[1] for each in pairs])
        values, degrees = np.split(found.value, edges), np.split(found.degrees_of_freedom, edges)
        tests = {}
        for at, (name, scaled) in enumerate(estimates.items()):
            df = len(scaled)
            own = (values[2 * at] - values[2 * at + 1]).reshape(df, df) / 4
            statistic = float(scaled @ np.linalg.pinv(own, hermitian=True) @ scaled)
            residual = degrees[2 * at][:: df + 1].mean()
            if (denominator := residual - df + 1) > 0:  # Hotelling's T², widened as `for_leverage`
                p_value = fdtrc(df, denominator, statistic * denominator / (residual + 1) / df)
                tests[name] = EffectTest(
                    test="robust Wald", statistic=statistic, df=df, p_value=p_value
                )
        return tests


def for_leverage(variance: Variance) -> Variance:
    """Widen a variance from few clusters, much as the jackknife does. A fit follows its own
    clusters, so their residuals understate its error."""
    df = variance.degrees_of_freedom
    return Variance(variance.value * (df + 1) / df, df)


_Influence = Callable[[Rows], tuple[Cases, Floats, Floats]]


def _influence(
    encode: Callable[[Rows], Design],
    coefficients: Floats,
    directions: Floats,
    clusters: str | None,
    rows: Rows,
) -> tuple[Cases, Floats, Floats]:
    """Return each row's influence on each estimate, and the variance that the model expects."""
    design, (logits, terms) = encode(rows), coefficients.shape
    p = class_probabilities(design.logits(coefficients))
    residuals = (design.labels == np.arange(len(p))[:, None]) - p
    moves = np.array([design.logits(each.T) for each in directions.reshape(logits, terms, -1)])
    influence = np.einsum("kqi,ki->qi", moves, residuals[-logits:])
    mean = np.einsum("kqi,ki->qi", moves, p[-logits:])
    information = np.einsum("kqi,ki->qi", moves**2, p[-logits:]) - mean**2
    return rows.as_cases(clusters), influence, information


def _cache_blocks(rows: Rows, estimates: int) -> list[Rows]:
    size = max(_BLOCK_CELLS // estimates, 1)
    return [rows.take(slice(at, at + size)) for at in range(0, max(len(rows), 1), size)]


def _block_moments(work: _Influence, estimates: int, rows: Rows) -> ClusterMoments:
    found = map(work, _cache_blocks(rows, estimates))
    return reduce(add, (cases.moments(*values) for cases, *values in found))


def _block_totals(
    work: _Influence, estimates: int, clusters: str, shares: int, turns: range, rows: Rows
) -> NDArray[Any]:
    """Return the cluster totals of each of these shares, in an array, which adds up by entry."""
    share_of = (uniform(rows.id_hashes(clusters), seed=2**42) * shares).astype(int)
    totals = []
    for turn in turns:
        found = map(work, _cache_blocks(rows.where(share_of == turn), estimates))
        totals.append(reduce(add, (cases.totals(*values) for cases, *values in found)))
    return np.array(totals, object)
