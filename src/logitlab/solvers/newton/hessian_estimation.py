"""Measuring curvature: how much of the Hessian to compute, from which rows, and at what cost."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.logistic.cholesky import least_eigenvalue
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty, assemble_hessian, class_probabilities, pair_grams
from logitlab.solvers.newton.curvature import Curvature, FullCurvature, PartialCurvature
from logitlab.solvers.newton.subsampling import Chances, by_class, by_leverage, thinned

_MOST_ENTRIES = 2**24
_FLOAT32_FLOOR = 3e-5  # of the least eigenvalue, which must stay well above float32's rounding
# Costs are counted in cells of X read, never timed, so that every run takes the same path.
_PASS_OVERHEAD = 150_000
_CALL_OVERHEAD = 80_000


@dataclass(frozen=True, slots=True)
class Plan:
    full: bool  # the whole Hessian, or an arrow for each logit
    head: int
    rows: int
    cost: float  # in passes over the rows
    precision: type = np.float64


def plan_measurement(problem: Problem, effort: float, patience: float, rows_per_term: int) -> Plan:
    """The richest curvature within `patience` passes, from `effort` passes' worth of rows."""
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
        per_row = 2 * width + dense_head**2 / 40 + (width - dense) * dense_head
        per_row = grams * (per_row + (head > dense) * 10 * (width - dense) ** 2)
        wanted = max(effort * one_pass / per_row, rows_per_term * terms)
        rows = problem.rows if head < terms or 2 * wanted > problem.rows else int(wanted)
        factorising = (side**3 / 60 + 10 * side**2) * (2 if full else logits)
        cost = 1.0 + (rows < problem.rows)  # drawing the rows takes a pass
        cost += (rows * per_row + grams * _CALL_OVERHEAD + factorising) / one_pass
        if cost <= patience:
            break
    return Plan(full, head, rows, cost)


def measure(
    problem: Problem,
    coefficients: Floats,
    plan: Plan,
    known: Curvature | None,
    penalty: Penalty,
    seed: int,
) -> Curvature:
    """`known` is an earlier curvature, which guides the sample and the choice of precision."""
    chances = None
    if plan.rows < problem.rows and known is None:
        chances = by_class(plan.rows / problem.rows, problem.classes)
    elif plan.rows < problem.rows and known is not None:
        chances = by_leverage(plan.rows, problem, coefficients, known, penalty)

    def measured(plan: Plan) -> Curvature:
        sums = problem.blocks.sum(partial(_block_sums, coefficients, plan, chances, seed))
        if plan.full:
            return FullCurvature(assemble_hessian(sums, problem.classes), problem.logits)
        return PartialCurvature(sums[:, :-1], sums[:, -1])

    is_dear = plan.rows * min(plan.head, problem.dense_terms) ** 2 * problem.logits > 2e7
    if is_dear and known is not None and _suits_float32(known):
        quick = measured(replace(plan, precision=np.float32))
        if _suits_float32(quick):
            return quick
    return measured(plan)


def _suits_float32(curvature: Curvature) -> bool:
    corners = curvature.heads[:, :, : curvature.heads.shape[1]]
    return all(least_eigenvalue(corner) > _FLOAT32_FLOOR for corner in corners)


def _block_sums(
    coefficients: Floats, plan: Plan, chances: Chances | None, seed: int, block: Design
) -> Floats:
    blocks = (thinned(chances, seed, block) if chances else block).cache_blocks(len(coefficients))
    with np.errstate(over="ignore", invalid="ignore"):  # callers test for what is not finite
        return np.asarray(sum(_chunk_sums(rows, coefficients, plan) for rows in blocks))


def _chunk_sums(rows: Design, coefficients: Floats, plan: Plan) -> Floats:
    chances = class_probabilities(rows.logits(coefficients))
    if plan.full:
        return pair_grams(rows, chances, plan.precision)
    variances = rows.weighted(
        chances[:1] * chances[1:] if len(coefficients) == 1 else chances - chances**2
    )
    heads = np.array([rows.gram(weights, plan.head, plan.precision) for weights in variances])
    return np.concatenate([heads, rows.squared().project(variances)[:, None]], axis=1)
