"""Deciding whether the likelihood has a finite maximum.

It has none exactly when some direction of the coefficients lowers no row's margin (its own logit
less another class's) and raises at least one. Finding such a direction is a linear program.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.information import Information
from logitlab.logistic.loss import total_loss

_SLACK = 1e-7  # margins are scaled to a mean of one, so smaller ones are rounding
_NEW_CONSTRAINTS = 400


@dataclass(frozen=True, slots=True)
class SeparatingTerms:
    complete: bool  # every row can be predicted with certainty, not only some
    terms: list[int]


def has_finite_optimum(problem: Problem, near: Floats, information: Information) -> bool:
    """A quick proof from a converged fit; False only means that the linear program must decide.

    If Newton's step moves every margin by less than one, the residuals that it predicts keep their
    signs and sum to a zero gradient. By Stiemke's lemma, no separating direction then exists.
    """
    step = information.newton_step(total_loss(problem, near).gradient)
    largest_move = max(problem.blocks.map(partial(_largest_margin, step)))
    return information.is_well_conditioned and largest_move < 0.1


def find_separation(problem: Problem) -> SeparatingTerms | None:
    """Directions of least L1 size, each sought among the rows that earlier ones left undecided."""
    sizes = np.sqrt(problem.blocks.sum(_column_squares) / problem.rows)
    sizes = np.tile(np.where(sizes > 0, sizes, 1), problem.logits)
    found: list[Floats] = []
    complete = False
    for _ in progress(range(problem.logits * problem.terms + 1), "checking separation", total=0):
        totals = problem.blocks.sum(partial(_undecided_totals, found, problem.logits))
        if complete := totals[-1] == 0:
            break
        direction = _sparsest_direction(problem, found, totals[:-1] / totals[-1], sizes)
        if direction is None:
            break
        found.append(direction)
    if not found:
        return None
    scaled = np.abs(np.array(found)) * sizes.reshape(problem.logits, -1)
    used = (scaled > 1e-9 * scaled.max(axis=(1, 2), keepdims=True)).any(axis=(0, 1))
    return SeparatingTerms(bool(complete), [int(term) for term in np.flatnonzero(used) if term])


def _sparsest_direction(
    problem: Problem, found: list[Floats], mean_margin: Floats, sizes: Floats
) -> Floats | None:
    """The program starts with no rows and takes in those that its answer wrongs, until none is."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array, hstack, vstack

    costs = np.ones((problem.logits, problem.terms))
    costs[:, 0] = 1e-3
    rows = csr_array(mean_margin[None])
    while True:
        scaled = rows.multiply(1 / sizes)
        floors = np.append(1.0, np.zeros(rows.shape[0] - 1))
        answer = linprog(
            np.tile(costs.ravel(), 2),
            A_ub=hstack([-scaled, scaled]),
            b_ub=-floors,
            options={"primal_feasibility_tolerance": _SLACK / 100},
        )
        if answer.status == 2:
            return None
        if answer.status != 0:
            raise LogitlabError(
                f"separation could not be decided ({answer.message}).", "Set {model.l2} above 0."
            )
        direction = (np.subtract(*np.split(answer.x, 2)) / sizes).reshape(costs.shape)
        wronged = list(problem.blocks.map(partial(_wronged, found, direction)))
        margins = np.concatenate([margins for margins, _ in wronged])
        if not len(margins):
            return direction
        worst = np.argsort(margins, kind="stable")[:_NEW_CONSTRAINTS]
        added = vstack([constraints for _, constraints in wronged], format="csr")[worst]
        rows = vstack([rows, added], format="csr")


def _margins(direction: Floats, block: Design) -> Floats:
    """Of shape (classes, rows): zero for a row's own class."""
    logits = block.logits(direction)
    if len(logits) == 1:
        logits = np.concatenate([np.zeros_like(logits), logits])
    return logits[block.labels, np.arange(len(block))] - logits


def _undecided(found: list[Floats], classes: int, block: Design) -> Mask:
    undecided = block.labels != np.arange(classes)[:, None]
    undecided &= block.weighted(np.ones(len(block))) > 0
    for direction in found:
        undecided &= _margins(direction, block) <= _SLACK
    return undecided


def _undecided_totals(found: list[Floats], logits: int, block: Design) -> Floats:
    """The summed gradient of the undecided margins, followed by their number."""
    undecided = _undecided(found, max(logits, 2), block)
    signs = -undecided.astype(np.float64)
    signs[block.labels, np.arange(len(block))] = undecided.sum(axis=0)
    return np.append(block.project(signs[-logits:]), undecided.sum())


def _wronged(found: list[Floats], direction: Floats, block: Design) -> tuple[Floats, Any]:
    """The most negative undecided margins, and each as a linear function of the coefficients."""
    from scipy.sparse import csr_array, hstack

    margins = _margins(direction, block)
    others, rows = np.nonzero(_undecided(found, len(margins), block) & (margins < -_SLACK))
    worst = np.argsort(margins[others, rows], kind="stable")[:_NEW_CONSTRAINTS]
    others, rows = others[worst], rows[worst]
    chosen = block.take(rows)
    matrix = hstack([csr_array(np.ones((len(rows), 1))), chosen.matrix(sparse=True)])
    parts = [
        matrix.multiply(((chosen.labels == label) * 1.0 - (others == label))[:, None])
        for label in range(len(margins))[-len(direction) :]
    ]
    return margins[others, rows], hstack(parts, format="csr")


def _largest_margin(direction: Floats, block: Design) -> float:
    return float(np.abs(_margins(direction, block)).max(initial=0))


def _column_squares(block: Design) -> Floats:
    return block.squared().project(np.ones((1, len(block))))[0]
