"""The solvers of the lessons: batch descent, and three that step on small batches of rows.

All step on the summed gradient, so a learning rate means the same in each: a batch's gradient is
scaled up to stand for all rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.base.settings import SolverSettings
from logitlab.logistic.design import Design, Problem, concatenate
from logitlab.logistic.loss import Penalty, block_loss, total_loss
from logitlab.solvers.solution import Solution

DEFAULT_STEP_TOLERANCE = 1e-6

_MOMENTUM = 0.9
_ADAM_MEMORY = 0.999
_PATIENCE = 5  # passes without a new lowest loss, after which a stochastic solver halves its step
_WINDOW = 50  # passes in which a rising loss is looked for


def descend(problem: Problem, penalty: Penalty, settings: SolverSettings) -> Solution:
    """`converged` says only that the steps became small, which is no proof of an optimum."""
    method = settings.method
    if penalty.l1 is not None and method in ("momentum", "adam"):
        raise LogitlabError(
            f"{method} can't reach the exact zeros of model.l1.",
            "Set {train_gd.solver} to preconditioned, gd or sgd.",
        )
    random = np.random.default_rng(settings.seed)
    coefficients = _start(problem, settings, random)
    rate = settings.learning_rate or safe_rate(problem, penalty, settings)
    stepper = _Stepper(method, rate, penalty)
    tolerance = DEFAULT_STEP_TOLERANCE if settings.tol is None else settings.tol
    objectives: list[float] = []
    lowest, stale, settled = np.inf, 0, False

    with np.errstate(all="ignore"):  # overflow is reported below, as divergence
        for _ in progress(range(settings.max_iter), f"fitting by {method}"):
            loss = total_loss(problem, coefficients)
            objectives.append(loss.value + penalty(coefficients))
            if _is_lost(objectives, settings):
                raise _divergence(problem, penalty, settings, rate)
            before = coefficients
            if method == "gd":
                coefficients = stepper.step(coefficients, loss.gradient)
            else:
                stale = 0 if objectives[-1] < lowest else stale + 1
                lowest = min(lowest, objectives[-1])
                if stale and stale % _PATIENCE == 0:
                    stepper.rate /= 2
                for batch in _batches(problem, settings.batch_size, random):
                    gradient = block_loss(coefficients, batch).gradient * (
                        problem.rows / len(batch)
                    )
                    coefficients = stepper.step(coefficients, gradient)
            if settled := np.linalg.norm(coefficients - before) <= tolerance * np.linalg.norm(
                coefficients
            ):
                break
        ending = [*objectives, total_loss(problem, coefficients).value + penalty(coefficients)]
    swings = method == "gd" and _rises(ending[-min(_WINDOW, len(ending) // 2 + 1) :])
    if (swings and not settled) or _is_lost(ending, settings):
        raise _divergence(problem, penalty, settings, rate)
    return Solution(coefficients, objectives, bool(settled))


def safe_rate(problem: Problem, penalty: Penalty, settings: SolverSettings) -> float:
    """1/L, where L bounds the objective's curvature: no step of that size can raise it."""
    steepest = 0.25 if problem.classes == 2 else 0.5  # the most curvature in one row's logits
    smoothness = steepest * _largest_eigenvalue(problem) + penalty.l2.max()
    if settings.method == "gd":
        return 1 / smoothness
    if settings.method == "adam":
        # Adam moves each coefficient by about the rate, whatever the size of its gradient.
        return 0.1 / np.sqrt(max(problem.blocks.map(_longest_row)))
    heaviest = max(problem.blocks.map(_heaviest_row))
    smoothness += steepest * heaviest * problem.rows / min(settings.batch_size, problem.rows)
    return (1 if settings.method == "sgd" else 0.3) / smoothness


class _Stepper:
    def __init__(self, method: str, rate: float, penalty: Penalty) -> None:
        self.rate = rate
        self._method = method
        self._penalty = penalty
        self._velocity: Floats | float = 0.0
        self._squares: Floats | float = 0.0
        self._steps = 0

    def step(self, coefficients: Floats, gradient: Floats) -> Floats:
        direction = gradient + self._penalty.l2 * coefficients
        self._steps += 1
        if self._method == "momentum":
            direction = self._velocity = _MOMENTUM * self._velocity + direction
        elif self._method == "adam":
            self._velocity = _MOMENTUM * self._velocity + (1 - _MOMENTUM) * direction
            self._squares = _ADAM_MEMORY * self._squares + (1 - _ADAM_MEMORY) * direction**2
            size = np.sqrt(self._squares / (1 - _ADAM_MEMORY**self._steps))
            direction = self._velocity / (1 - _MOMENTUM**self._steps) / (size + 1e-8)
        coefficients = coefficients - self.rate * direction
        if self._penalty.l1 is None:
            return coefficients
        return np.sign(coefficients) * np.maximum(
            np.abs(coefficients) - self.rate * self._penalty.l1, 0
        )


def _start(problem: Problem, settings: SolverSettings, random: np.random.Generator) -> Floats:
    zeros = problem.zeros()
    if isinstance(settings.init, str):
        return zeros if settings.init == "zeros" else random.standard_normal(zeros.shape)
    if len(settings.init) != zeros.size:
        each = f" for each of {problem.classes} classes" if problem.classes > 2 else ""
        raise LogitlabError(
            f"train_gd.init has {len(settings.init)} numbers, but the model has {zeros.size}: "
            f"the intercept and {problem.terms - 1} terms{each}."
        )
    return np.reshape(settings.init, zeros.shape)


def _batches(problem: Problem, size: int, random: np.random.Generator) -> Iterator[Design]:
    """Equal batches of shuffled rows. Each round of them draws on every block alike, so a table
    sorted by class is mixed well although it is never in memory at once."""
    rounds = -(-problem.cells // 2**24)
    seed = int(random.integers(2**32))
    for turn in range(rounds):
        rows = concatenate(list(problem.blocks.map(partial(_share, seed, turn, rounds))))
        yield from rows.take(random.permutation(len(rows))).split(-(-len(rows) // size))


def _share(seed: int, turn: int, rounds: int, block: Design) -> Design:
    if rounds == 1:
        return block
    return block.take(np.random.default_rng(seed).permutation(len(block))[turn::rounds])


def _is_lost(objectives: list[float], settings: SolverSettings) -> bool:
    """Whether going on is pointless: the loss has overflowed, or swings without improving."""
    if not np.isfinite(objectives[-1]):
        return True
    if settings.method != "gd":  # noise always makes some passes worse, but not by this much
        return settings.learning_rate is not None and objectives[-1] > 2 * objectives[0]
    if len(objectives) % _WINDOW or len(objectives) < 2 * _WINDOW:
        return False
    recent, earlier = objectives[-_WINDOW:], objectives[-2 * _WINDOW : -_WINDOW]
    return _rises(recent) and min(recent) >= min(earlier)


def _rises(objectives: list[float]) -> bool:
    return bool((np.diff(objectives) > 1e-12 * objectives[0]).any())


def _divergence(
    problem: Problem, penalty: Penalty, settings: SolverSettings, rate: float
) -> LogitlabError:
    safe = safe_rate(problem, penalty, settings)
    unit = 10 ** np.floor(np.log10(safe) - 1)
    return LogitlabError(
        f"{settings.method} diverged: with learning rate {rate:g} the loss grows or oscillates. "
        f"Set train_gd.learning_rate to {safe // unit * unit:.2g} or less, or leave it empty."
    )


def _largest_eigenvalue(problem: Problem) -> float:
    """Of Xᵀ·diag(weights)·X, by power iteration. Steps up to 2/L are stable, so 1% is plenty."""
    vector, estimate = np.random.default_rng(0).standard_normal((1, problem.terms)), 0.0
    for _ in range(100):
        vector = problem.blocks.sum(partial(_gram_times, vector / np.linalg.norm(vector)))
        previous, estimate = estimate, float(np.linalg.norm(vector))
        if estimate - previous <= 1e-4 * estimate:
            break
    return estimate


def _gram_times(vector: Floats, block: Design) -> Floats:
    return block.project(block.weighted(block.logits(vector)))


def _heaviest_row(block: Design) -> float:
    squares = block.squared().logits(np.ones((1, block.terms)))
    return float(block.weighted(squares).max(initial=0))


def _longest_row(block: Design) -> float:
    return _heaviest_row(replace(block, weights=None))
