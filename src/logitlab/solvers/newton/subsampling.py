"""Samples of the rows, weighted to stand for them all, that the solver starts and measures on."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.logistic.design import Design, Problem, concatenate
from logitlab.logistic.loss import Penalty, class_probabilities
from logitlab.solvers.newton.curvature import Curvature

Chances = Callable[[Design], Floats | float]  # of each row of a block being drawn

_GROWTH = 8
_SAMPLE_CELLS = 2**23  # a sample always fits in memory


def growing_samples(problem: Problem, seed: int) -> list[Problem]:
    """Each is a sample of the next. A small problem has none."""
    share = min(1 / _GROWTH, _SAMPLE_CELLS / problem.cells)
    if share * problem.rows < max(1500, 15 * problem.terms, 5 * problem.logits * problem.terms):
        return []
    sample = draw(problem, by_class(share, problem.classes), seed)
    return [*growing_samples(sample, seed + 1), sample]


def draw(problem: Problem, chances: Chances, seed: int) -> Problem:
    blocks = list(problem.blocks.map(partial(thinned, chances, seed)))
    # Tiny blocks cost more to hand to a thread than to compute.
    wanted = max(1, sum(rows.cells for rows in blocks) * problem.logits // 2**18)
    size = -(-len(blocks) // wanted)
    merged = [concatenate(blocks[at : at + size]) for at in range(0, len(blocks), size)]
    return Problem.of(merged, problem.classes)


def thinned(chances: Chances, seed: int, block: Design) -> Design:
    with np.errstate(over="ignore", invalid="ignore"):
        by_row = chances(block)
    random = np.random.default_rng(seed)
    if isinstance(by_row, float):  # one row of each stretch, which takes far fewer draws
        stretches = np.arange(math.ceil(by_row * len(block)))
        rows = ((stretches + random.random(len(stretches))) / by_row).astype(np.intp)
        sample = block.take(rows[rows < len(block)])
        return sample.reweighted(np.full(len(sample), 1 / by_row))
    rows = np.flatnonzero(random.random(len(block), np.float32) < by_row)
    return block.take(rows).reweighted(1 / np.minimum(by_row[rows], 1))


def by_class(share: float, classes: int) -> Chances:
    """About this share of the rows, and more of a rare class."""
    return partial(_class_chances, share, classes)


def by_leverage(
    rows: int, problem: Problem, coefficients: Floats, known: Curvature, penalty: Penalty
) -> Chances:
    """About this many rows, each by its share of Σ weight·variance·(x − mean)² over the terms.

    Rows with a rare column or an extreme value, which a plain sample would miss, are always taken.
    """
    totals = np.maximum(known.diagonal[:, :1], 1e-100)
    means = known.heads[:, 0] / totals
    means[:, 0] = 0
    spreads = np.maximum(known.diagonal - totals * means**2, 1e-12 * known.diagonal)
    of_squares = rows / spreads.size / np.maximum(spreads + penalty.l2, 1e-100)
    of_values = -2 * means * of_squares
    of_values[:, 0] = (means**2 * of_squares).sum(axis=1)
    return partial(_leverages, rows / problem.rows, coefficients, of_squares, of_values)


def _class_chances(share: float, classes: int, block: Design) -> Floats | float:
    glimpse = block.labels[:: 1 + len(block) // 4096]
    counts = np.maximum(np.bincount(glimpse, minlength=classes), 1)
    boosts = np.maximum(1, len(glimpse) / (4 * classes * counts))
    return share if boosts.max() == 1 else share * boosts[block.labels]


def _leverages(
    share: float, coefficients: Floats, of_squares: Floats, of_values: Floats, block: Design
) -> Floats:
    parts = []
    for rows in block.cache_blocks(len(coefficients)):
        chances = class_probabilities(rows.logits(coefficients))[-len(coefficients) :]
        actual = rows.labels == np.arange(max(len(coefficients), 2))[-len(coefficients) :, None]
        # A row that is confidently wrong has no variance yet, but will have once it is put right.
        variances = (chances - chances**2 + (chances - actual) ** 2) / 2
        distances = rows.squared().logits(of_squares) + rows.logits(of_values)
        parts.append(rows.weighted((variances * distances).sum(axis=0)))
    # The bounds keep the sample representative and in memory, however wrong `known` was.
    drawn = np.clip(np.concatenate(parts), share / 4, 1)
    return drawn * min(1, 8 * share * len(block) / (drawn.sum() or 1))
