"""Measuring curvature: how much of the Hessian to compute, from which rows, and at what cost."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.logistic.cholesky import least_eigenvalue
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.loss import Penalty, assemble_hessian, class_probabilities, pair_grams
from logitlab.solvers.newton.curvature import Curvature, FullCurvature, PartialCurvature
from logitlab.solvers.newton.subsampling import by_class, by_leverage, thinned

_MOST_ENTRIES = 2**24  # 128 MB for each copy of the Hessian
_ROWS_PER_TERM, _ROUGH_ROWS_PER_TERM = 20, 5  # the fewest from which a Hessian is measured
_PATIENCE = 30  # passes that a first Hessian may cost
_L1_PATIENCE = 20  # times as many, because orthant steps from partial curvature are slow
_FLOAT32_FLOOR = 3e-5  # of the least eigenvalue, which must stay well above float32's rounding
_FLOAT32_WORK = 2e7  # multiplications from which float32 saves more than checking it costs

# Costs are counted in cells of X read, never timed, so that every run takes the same path.
_PASS_OVERHEAD = 150_000  # of Python's calls
_CALL_OVERHEAD = 80_000
_EXPONENTIAL = 8  # for each logit of a row
_DENSE_PRODUCT = 1 / 40  # BLAS works from the cache
_SPARSE_PRODUCT = 10
_FACTORISING = 1 / 60  # for each cubed side of the matrix
_COPYING = 10  # for each entry


@dataclass(frozen=True, slots=True)
class Plan:
    full: bool  # the whole Hessian, or an arrowhead for each logit
    head: int
    rows: int
    cost: float  # in passes over the rows
    precision: type = np.float64


def plan_estimate(
    problem: Problem, penalty: Penalty, effort: float, passes: int, precise: bool
) -> Plan:
    """The richest curvature worth having after `passes`, from `effort` passes' worth of rows."""
    logits, terms, dense = problem.logits, problem.terms, problem.dense_terms
    patience = max(_PATIENCE, passes, 4 * effort) * (1 if penalty.l1 is None else _L1_PATIENCE)
    needs_full = not penalty.covers_slopes  # or nothing could bound the gap
    fewest_rows = terms * (_ROWS_PER_TERM if precise else _ROUGH_ROWS_PER_TERM)
    width = problem.cells / problem.rows
    one_pass = problem.cells * max(1, logits / 2) + _EXPONENTIAL * logits * problem.rows
    one_pass += _PASS_OVERHEAD
    pairs = problem.classes * (problem.classes - 1) // 2

    for full, head in ((True, terms), (False, terms), (False, dense), (False, 1)):
        grams = pairs if full else logits
        side = logits * terms if full else head
        entries = side**2 if full else logits * head * terms
        if head > 1 and entries > _MOST_ENTRIES and not needs_full:
            continue
        dense_head = min(head, dense)
        per_row = 2 * width + _DENSE_PRODUCT * dense_head**2 + (width - dense) * dense_head
        per_row += _SPARSE_PRODUCT * (width - dense) ** 2 if head > dense else 0
        wanted = max(effort * one_pass / (grams * per_row), fewest_rows)
        rows = problem.rows if head < terms or 2 * wanted > problem.rows else int(wanted)
        factorising = (_FACTORISING * side**3 + _COPYING * side**2) * (2 if full else logits)
        cost = 2.0 if rows < problem.rows else 1.0  # drawing the rows takes a pass too
        cost += (grams * (rows * per_row + _CALL_OVERHEAD) + factorising) / one_pass
        if cost <= patience or needs_full:
            break
    return Plan(full, head, rows, cost)


def estimate_curvature(
    problem: Problem,
    coefficients: Floats,
    plan: Plan,
    known: Curvature | None,
    penalty: Penalty,
    seed: int,
) -> Curvature:
    """`known` is an earlier curvature, which guides the sample and the choice of precision."""
    rows = problem.blocks
    if plan.rows < problem.rows:
        if known is None:
            rates = by_class(plan.rows / problem.rows, problem.classes)
        else:
            rates = by_leverage(plan.rows, problem, coefficients, known, penalty)
        rows = rows.derive(partial(thinned, rates, seed))

    def measured(plan: Plan) -> Curvature:
        sums = rows.sum(partial(_block_sums, coefficients, plan))
        if not plan.full:
            return PartialCurvature(sums[:, :-1], sums[:, -1])
        return FullCurvature(assemble_hessian(sums, problem.classes), rows, plan.rows, coefficients)

    work = plan.rows * min(plan.head, problem.dense_terms) ** 2 * problem.logits
    if work > _FLOAT32_WORK and known is not None and _suits_float32(known):
        quick = measured(replace(plan, precision=np.float32))
        if _suits_float32(quick):
            return quick
    return measured(plan)


def _suits_float32(curvature: Curvature) -> bool:
    corners = curvature.heads[:, :, : curvature.heads.shape[1]]
    return all(least_eigenvalue(corner) > _FLOAT32_FLOOR for corner in corners)


def _block_sums(coefficients: Floats, plan: Plan, block: Design) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):  # callers test for what is not finite
        sums = (_sums(rows, coefficients, plan) for rows in block.cache_blocks(len(coefficients)))
        return np.asarray(sum(sums))


def _sums(rows: Design, coefficients: Floats, plan: Plan) -> Floats:
    p = class_probabilities(rows.logits(coefficients))
    if plan.full:
        return pair_grams(rows, p, plan.precision)
    variances = rows.weighted(p[:1] * p[1:] if len(coefficients) == 1 else p - p**2)
    heads = np.array([rows.gram(weights, plan.head, plan.precision) for weights in variances])
    return np.concatenate([heads, rows.squared().project(variances)[:, None]], axis=1)
