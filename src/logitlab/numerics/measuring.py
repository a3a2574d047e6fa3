"""Measuring curvature: how much of the Hessian to compute, from which rows, and at what cost."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from logitlab.numerics.arrays import Floats
from logitlab.numerics.curvature import Curvature, FullCurvature, PartialCurvature
from logitlab.numerics.design import Design, Problem
from logitlab.numerics.objective import assemble_hessian, pair_grams, probabilities

_MOST_ENTRIES = 2**24
_ROWS_PER_TERM = 20
# Costs are counted in cells of X read, never timed, so that every run takes the same path.
_PASS_OVERHEAD = 150_000
_CALL_OVERHEAD = 30_000


@dataclass(frozen=True, slots=True)
class Plan:
    full: bool  # the whole Hessian, or an arrow for each logit
    head: int
    rows: int
    cost: float  # in passes over the rows


def plan_measurement(problem: Problem, effort: float, patience: float) -> Plan:
    """The richest curvature that costs at most `patience` passes, on `effort` passes' worth of rows."""
    logits, terms, dense = problem.logits, problem.terms, problem.dense_terms
    width = problem.cells / problem.rows
    one_pass = problem.cells * max(1, logits / 2) + 8 * logits * problem.rows + _PASS_OVERHEAD
    pairs = problem.classes * (problem.classes - 1) // 2

    for full, head in ((True, terms), (False, terms), (False, dense), (False, 1)):
        grams = pairs if full else logits
        side = logits * terms if full else head
        if head > 1 and (side**2 if full else logits * head * terms) > _MOST_ENTRIES:
            continue
        dense_head = min(head, dense)
        per_row = 2 * width + dense_head**2 / 20 + (width - dense) * dense_head
        per_row = grams * (per_row + (head > dense) * 10 * (width - dense) ** 2)
        wanted = max(effort * one_pass / per_row, _ROWS_PER_TERM * terms)
        rows = problem.rows if head < terms or 2 * wanted > problem.rows else int(wanted)
        # The whole Hessian is factorised at every step; arrows only once.
        factorising = (side**3 / 60 + 10 * side**2) * (5 if full and side > 100 else logits)
        cost = 1 + (rows * per_row + grams * _CALL_OVERHEAD + factorising) / one_pass
        if cost <= patience:
            break
    return Plan(full, head, rows, cost)


def measure(
    problem: Problem, point: Floats, plan: Plan, diagonal: Floats | None, seed: int
) -> Curvature:
    """`diagonal` is the last known one of the objective's Hessian, which guides the sample."""
    rates: Floats | float | None = None
    if plan.rows < problem.rows and diagonal is None:
        rates = plan.rows / problem.rows
    elif plan.rows < problem.rows and diagonal is not None:
        rates = plan.rows / diagonal.size / np.maximum(diagonal, 1e-100)
    sums = problem.blocks.sum(partial(_block_sums, point, plan, rates, seed))
    if plan.full:
        return FullCurvature(assemble_hessian(sums, problem.classes), problem.logits)
    return PartialCurvature(sums[:, :-1], sums[:, -1])


def _block_sums(
    point: Floats, plan: Plan, rates: Floats | float | None, seed: int, block: Design
) -> Floats:
    random = None if rates is None else np.random.default_rng(seed)
    if random is not None and isinstance(rates, float):
        block = _thinned(block, np.full(len(block), rates), random)
    elif random is not None and isinstance(rates, np.ndarray):
        # Rows are drawn by their share of the Hessian's diagonal, so those with a rare column, a
        # rare class or an extreme value, which a plain sample would miss, are always taken.
        shares = [
            (_variances(chunk, probabilities(chunk.logits(point))) * chunk.squared().logits(rates))
            for chunk in block.chunks(len(point))
        ]
        block = _thinned(block, np.concatenate(shares, axis=1).sum(axis=0), random)
    return np.asarray(sum(_chunk_sums(chunk, point, plan) for chunk in block.chunks(len(point))))


def _chunk_sums(chunk: Design, point: Floats, plan: Plan) -> Floats:
    chances = probabilities(chunk.logits(point))
    if plan.full:
        return pair_grams(chunk, chances)
    variances = _variances(chunk, chances)
    heads = np.array([chunk.gram(weights, plan.head) for weights in variances])
    return np.concatenate([heads, chunk.squared().project(variances)[:, None]], axis=1)


def _variances(chunk: Design, chances: Floats) -> Floats:
    return chunk.weighted(chances[:1] * chances[1:] if len(chances) == 2 else chances - chances**2)


def _thinned(block: Design, chances: Floats, random: np.random.Generator) -> Design:
    """Each row with its chance, weighted to stand for those left out."""
    rows = np.flatnonzero(random.random(len(block), np.float32) < chances)
    return block.take(rows).reweighted(1 / np.minimum(chances[rows], 1))


def stratified_sample(share: float, classes: int, seed: int, block: Design) -> Design:
    """About this share of the rows, and more of a rare class, weighted to stand for them all."""
    counts = np.maximum(np.bincount(block.labels, minlength=classes), 1)
    chances = share * np.maximum(1, len(block) / (4 * classes * counts))
    by_row = np.broadcast_to(share, len(block)) if chances.max() == share else chances[block.labels]
    return _thinned(block, by_row, np.random.default_rng(seed))
