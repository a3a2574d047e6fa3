"""Models of the loss's curvature, which turn a gradient into a step.

Each starts from a measured Hessian and learns from every step by the BFGS rule (Nocedal and Wright,
Numerical Optimization, chapters 6 and 7). The penalty is added only when a step is asked for, so
one model serves a whole path of penalties.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property, partial

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.design import Design, Problem
from logitlab.logistic.information import MOST_COEFFICIENTS
from logitlab.logistic.loss import Loss, Penalty, assemble_hessian, class_probabilities, pair_grams
from logitlab.parallel.blocks import Blocks
from logitlab.solvers.newton.arrowhead import Arrowhead
from logitlab.solvers.newton.duality_gap import DualPoint, penalty_gap
from logitlab.solvers.newton.lasso import clamp, minimise_quadratic, orthant

_REMEMBERED_STEPS = 30
_LEAST_CURVATURE_RATIO = 1e-8  # a BFGS update that leaves less could make the Hessian indefinite
_SecantPair = tuple[Floats, Floats, float]  # a move, the change in the gradient, and their product


class _Curvature:
    heads: Floats  # the first rows of each logit's own block of the Hessian
    diagonal: Floats  # of shape (logits, terms)

    @cached_property
    def term_means(self) -> Floats:
        """Weighted by each row's curvature, and zero for the intercept."""
        means = self.heads[:, 0] / np.maximum(self.heads[:, 0, :1], 1e-100)
        means[:, 0] = 0
        return means


class FullCurvature(_Curvature):
    """The whole Hessian over the flattened coefficients. Under L1, steps are proximal Newton's."""

    def __init__(self, hessian: Floats, rows: Blocks[Design], count: int, at: Floats) -> None:
        """It was measured on about `count` of the rows, at these coefficients."""
        self._measured, self._rows, self._count, self._at = hessian, rows, count, at
        self.heads = np.einsum("kikj->kij", hessian.reshape(*at.shape, *at.shape))
        self.diagonal = hessian.diagonal().reshape(at.shape)
        self._updated = hessian  # after the steps that have left the history
        self._history: list[tuple[Floats, Floats]] = []
        self._factorised: tuple[Penalty, Floats, Cholesky] | None = None

    def step(self, coefficients: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if penalty.l1 is not None or self._factorised is None or self._factorised[0] is not penalty:
            self._absorb_history()
        return self._solve(self._updated, coefficients, gradient, penalty, self._history)

    def advance(self, coefficients: Floats, step: Floats, penalty: Penalty) -> Floats:
        return coefficients + step

    def l1_slope(self, coefficients: Floats, step: Floats, l1: Floats) -> float:
        return float(((np.abs(coefficients + step) - np.abs(coefficients)) @ l1).sum())

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self._history.append((move, gradient_change))

    def likely_gap(
        self, problem: Problem, coefficients: Floats, loss: Loss, penalty: Penalty, decrease: float
    ) -> float:
        """What `duality_gap` should find, at no cost. A sample's bound is looser by its share."""
        return decrease * problem.rows / self._count

    def dual_point(
        self, problem: Problem, coefficients: Floats, loss: Loss, penalty: Penalty, thorough: bool
    ) -> DualPoint | None:
        gradient = loss.gradient + penalty.l2 * coefficients
        step = self._solve(self._measured, coefficients, gradient, penalty, [])
        is_exact = penalty.covers_slopes or not self._factor(self._measured, penalty).jitter
        return DualPoint(step, self._rows, self._at) if is_exact else None

    def _solve(
        self,
        hessian: Floats,
        coefficients: Floats,
        gradient: Floats,
        penalty: Penalty,
        history: list[tuple[Floats, Floats]],
    ) -> Floats:
        shape = coefficients.shape
        if penalty.l1 is not None:
            matrix, l1 = self._penalised(hessian, penalty), np.tile(penalty.l1, shape[0])
            return minimise_quadratic(matrix, gradient.ravel(), coefficients.ravel(), l1).reshape(
                shape
            )
        solve = self._factor(hessian, penalty).solve
        pairs = _secant_pairs(history, penalty)
        return two_loops(pairs, gradient, lambda right: solve(right.ravel()).reshape(shape))

    def _factor(self, hessian: Floats, penalty: Penalty) -> Cholesky:
        known = self._factorised
        if known is None or known[0] is not penalty or known[1] is not hessian:
            known = self._factorised = penalty, hessian, Cholesky(self._penalised(hessian, penalty))
        return known[2]

    def _absorb_history(self) -> None:
        while self._history:
            move, seen = map(np.ravel, self._history.pop(0))
            expected = self._updated @ move
            curvatures = np.array([move @ seen, move @ expected])
            if curvatures.min() <= _LEAST_CURVATURE_RATIO * np.abs(curvatures).max():
                continue
            vectors = np.array([seen, expected])
            updated = self._updated + (vectors.T / (curvatures * [1, -1])) @ vectors
            if (updated.diagonal() >= _LEAST_CURVATURE_RATIO * self._updated.diagonal()).all():
                self._updated = updated

    def _penalised(self, hessian: Floats, penalty: Penalty) -> Floats:
        (logits, terms), hessian = self._at.shape, hessian.copy()
        blocks = hessian.reshape(logits, terms, logits, terms)
        if logits > 1:
            # Adding one number to a term in every class changes no probability. Where no penalty
            # chooses that number, curvature in its direction holds the sum over classes at zero.
            held = np.flatnonzero(penalty.is_free)
            blocks[:, held, :, held] += (self.diagonal[:, held].mean(axis=0) / logits)[
                :, None, None
            ]
        np.einsum("kiki->ki", blocks)[...] += penalty.l2
        return hessian


class PartialCurvature(_Curvature):
    """For problems too wide for the whole Hessian: L-BFGS, from an arrowhead for each logit.

    Under L1 each step stays in one orthant, as in Andrew and Gao's OWL-QN.
    """

    def __init__(self, heads: Floats, diagonal: Floats) -> None:
        self.heads, self.diagonal = heads, diagonal
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED_STEPS)
        self._penalty: Penalty | None = None
        self._arrowheads: list[Arrowhead] = []
        self._signs = np.zeros(0)

    def step(self, coefficients: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if penalty is not self._penalty:
            self._penalty = penalty
            by_logit = zip(self.heads, self.diagonal, strict=True)
            self._arrowheads = [Arrowhead(head, diagonal, penalty) for head, diagonal in by_logit]
        free = None
        if penalty.l1 is not None:
            # Terms enter and stop as if they were centred, or each would upset the intercept.
            self._signs = orthant(coefficients, self._centred(gradient), penalty.l1)[0]
            free = (self._signs != 0) | (penalty.l1 == 0)
            gradient = (gradient + penalty.l1 * self._signs) * free

        pairs, scale = _secant_pairs(self._history, penalty, free), 1.0
        if pairs:
            _, change, curvature = pairs[-1]
            scale = curvature / np.vdot(change, self._precondition(change, free))
        return two_loops(pairs, gradient, lambda right: scale * self._precondition(right, free))

    def advance(self, coefficients: Floats, step: Floats, penalty: Penalty) -> Floats:
        if penalty.l1 is None:
            return coefficients + step
        reached = clamp(coefficients + step, self._signs, penalty.l1)
        reached[:, 0] += ((coefficients + step - reached) * self.term_means).sum(axis=1)
        return reached

    def l1_slope(self, coefficients: Floats, step: Floats, l1: Floats) -> float:
        return float(((self._signs * step) @ l1).sum())

    def learn(self, move: Floats, gradient_change: Floats) -> None:
        self._history.append((move, gradient_change))

    def likely_gap(
        self, problem: Problem, coefficients: Floats, loss: Loss, penalty: Penalty, decrease: float
    ) -> float:
        return decrease + penalty_gap(coefficients, self._centred(loss.gradient), loss, penalty)

    def dual_point(
        self, problem: Problem, coefficients: Floats, loss: Loss, penalty: Penalty, thorough: bool
    ) -> DualPoint | None:
        """Newton's step in the intercepts or, if thorough, the dense terms. The penalty must pay
        for the others."""
        if not penalty.covers_slopes:
            return None
        is_feasible = problem.logits * problem.dense_terms <= MOST_COEFFICIENTS
        head = np.arange(problem.terms) < (problem.dense_terms if thorough and is_feasible else 1)
        grams = problem.blocks.sum(partial(_head_grams, coefficients, head))
        at, own = coefficients[:, head], penalty.select(head)
        exact = FullCurvature(
            assemble_hessian(grams, problem.classes), problem.blocks, problem.rows, at
        )
        step = problem.zeros()
        step[:, head] = exact.step(at, loss.gradient[:, head] + own.l2 * at, own)
        return DualPoint(step, problem.blocks, coefficients)

    def _centred(self, gradient: Floats) -> Floats:
        return gradient - self.term_means * gradient[:, :1]

    def _precondition(self, vector: Floats, free: Mask | None) -> Floats:
        masks = [None] * len(vector) if free is None else free
        by_logit = zip(self._arrowheads, vector, masks, strict=True)
        result = np.array([arrowhead.solve(row, mask) for arrowhead, row, mask in by_logit])
        if len(result) > 1 and free is None:
            result -= result.mean(axis=0)
        return result


def _head_grams(coefficients: Floats, head: Mask, block: Design) -> Floats:
    grams = (
        pair_grams(rows.select(head), class_probabilities(rows.logits(coefficients)))
        for rows in block.cache_blocks(len(coefficients))
    )
    return np.asarray(sum(grams))


def _secant_pairs(
    history: Iterable[tuple[Floats, Floats]], penalty: Penalty, free: Mask | None = None
) -> list[_SecantPair]:
    pairs = []
    for move, change in history:
        change = change + penalty.l2 * move
        if free is not None:
            move, change = move * free, change * free
        if (curvature := float(np.vdot(move, change))) > 0:
            pairs.append((move, change, curvature))
    return pairs


def two_loops(
    pairs: list[_SecantPair], gradient: Floats, solve: Callable[[Floats], Floats]
) -> Floats:
    """The L-BFGS step, from the matrix that `solve` inverts."""
    step, alphas = -gradient, []
    for move, change, curvature in reversed(pairs):
        alphas.append(np.vdot(move, step) / curvature)
        step -= alphas[-1] * change
    step = solve(step)
    for (move, change, curvature), alpha in zip(pairs, reversed(alphas), strict=True):
        step += (alpha - np.vdot(change, step) / curvature) * move
    return step


Curvature = FullCurvature | PartialCurvature
