"""Finding the terms that are linear combinations of earlier ones."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty

_UNEXPLAINED = 1e-11  # share of a term's sum of squares below which the rest is rounding


def gram_matrix(problem: Problem) -> Floats:
    """XᵀX over the rows that have any weight."""
    return problem.blocks.sum(_block_gram)


def _block_gram(block: Design) -> Floats:
    parts = (
        rows.gram(np.sign(rows.weighted(np.ones(len(rows)))), rows.terms)
        for rows in block.cache_blocks()
    )
    return np.asarray(sum(parts))


def dependent_terms(gram: Floats) -> dict[int, list[int]]:
    """Each term that earlier ones add up to, with those terms. As in R, the later one gives way."""
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    cosines = gram / sizes / sizes[:, None]
    whole = Cholesky(cosines)
    if whole.jitter == 0 and whole.pivots.min() > _UNEXPLAINED:
        return {}

    factor = np.zeros_like(cosines)
    kept: list[int] = []
    dependent = {}
    for term in range(len(cosines)):
        rank = len(kept)
        column = cosines[term:, term] - factor[term:, :rank] @ factor[term, :rank]
        if column[0] > _UNEXPLAINED:
            factor[term:, rank] = column / np.sqrt(column[0])
            kept.append(term)
        else:
            shares = solve_triangular(factor[kept, :rank].T, factor[term, :rank])
            dependent[term] = [kept[at] for at in np.flatnonzero(np.abs(shares) > 1e-5)]
    return dependent


@dataclass(frozen=True, slots=True)
class KeptTerms:
    """The terms that are fitted, when others are held at zero."""

    mask: Mask

    @classmethod
    def without(cls, dropped: Iterable[int], terms: int) -> "KeptTerms":
        mask = np.ones(terms, bool)
        mask[list(dropped)] = False
        return cls(mask)

    def restrict(self, problem: Problem, penalty: Penalty) -> tuple[Problem, Penalty]:
        return problem.select(self.mask), penalty.select(self.mask)

    def among(self, terms: list[int]) -> Integers:
        """The places of these terms among the kept ones."""
        return np.flatnonzero(np.isin(np.flatnonzero(self.mask), terms))

    def scatter(self, values: Floats) -> Floats:
        """Values for the kept terms, as values for all."""
        full = np.zeros((len(values), len(self.mask)))
        full[:, self.mask] = values
        return full
