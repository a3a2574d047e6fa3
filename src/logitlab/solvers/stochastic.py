"""Stochastic gradient descent: plain, with momentum, and Adam.

A batch's gradient is scaled up to stand for all rows.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.base.settings import SolverSettings
from logitlab.logistic.design import Design, Problem, concatenate
from logitlab.logistic.loss import Penalty, block_loss, total_loss
from logitlab.solvers.first_order import divergence, initial_coefficients, safe_rate, step_tolerance
from logitlab.solvers.solution import Solution

# The usual values, as in Kingma and Ba's Adam.
_MOMENTUM, _ADAM_MEMORY, _ADAM_EPSILON = 0.9, 0.999, 1e-8
_PATIENCE = 5  # passes without a new lowest loss, after which the rate is halved
_MOST_NOISE = 2  # noise makes some passes worse, but not this many times worse than the start
_SHUFFLED_CELLS = 2**24  # in memory at once


def stochastic_descent(problem: Problem, penalty: Penalty, settings: SolverSettings) -> Solution:
    """`converged` says only that the steps became small, which is no proof of an optimum."""
    if penalty.l1 is not None and settings.method != "sgd":
        raise LogitlabError(
            f"{settings.method} can't reach the exact zeros of model.l1.",
            "Set {train_gd.solver} to preconditioned, gd or sgd.",
        )
    random = np.random.default_rng(settings.seed)
    w = initial_coefficients(problem, settings, random)
    rate = settings.learning_rate or safe_rate(problem, penalty, settings)
    stepper = _Stepper(settings.method, rate, penalty)
    stale_passes, settled = 0, np.False_

    with np.errstate(all="ignore"):  # overflow is reported below, as divergence
        objectives = [lowest := total_loss(problem, w).value + penalty(w)]
        highest = _MOST_NOISE * lowest if settings.learning_rate else np.inf
        for _ in progress(range(settings.max_iter), f"fitting by {settings.method}"):
            before = w
            for batch in _batches(problem, settings.batch_size, random):
                w = stepper.step(w, block_loss(w, batch).gradient * (problem.rows / len(batch)))
            objectives.append(total_loss(problem, w).value + penalty(w))
            if not objectives[-1] < highest:
                raise divergence(problem, penalty, settings, rate)
            settled = np.linalg.norm(w - before) <= step_tolerance(settings) * np.linalg.norm(w)
            if settled:
                break
            stale_passes = 0 if objectives[-1] < lowest else stale_passes + 1
            lowest = min(lowest, objectives[-1])
            if stale_passes and stale_passes % _PATIENCE == 0:
                stepper.rate /= 2
    return Solution(w, objectives[:-1], bool(settled))


class _Stepper:
    def __init__(self, method: str, rate: float, penalty: Penalty) -> None:
        self.rate = rate
        self._method = method
        self._penalty = penalty
        self._velocity: Floats | float = 0.0
        self._squares: Floats | float = 0.0
        self._steps = 0

    def step(self, w: Floats, gradient: Floats) -> Floats:
        direction = gradient + self._penalty.l2 * w
        self._steps += 1
        if self._method == "momentum":
            direction = self._velocity = _MOMENTUM * self._velocity + direction
        elif self._method == "adam":
            self._velocity = _MOMENTUM * self._velocity + (1 - _MOMENTUM) * direction
            self._squares = _ADAM_MEMORY * self._squares + (1 - _ADAM_MEMORY) * direction**2
            size = np.sqrt(self._squares / (1 - _ADAM_MEMORY**self._steps))
            direction = self._velocity / (1 - _MOMENTUM**self._steps) / (size + _ADAM_EPSILON)
        w = w - self.rate * direction
        if self._penalty.l1 is None:
            return w
        return np.sign(w) * np.maximum(np.abs(w) - self.rate * self._penalty.l1, 0)


def _batches(problem: Problem, size: int, random: np.random.Generator) -> Iterator[Design]:
    """Equal batches of shuffled rows. Each round of them draws on every block alike, so a table
    sorted by class is mixed well although it is never in memory at once."""
    rounds = math.ceil(problem.cells / _SHUFFLED_CELLS)
    seed = int(random.integers(2**32))
    for turn in range(rounds):
        rows = concatenate(list(problem.blocks.map(partial(_round_of, seed, turn, rounds))))
        yield from rows.take(random.permutation(len(rows))).split(math.ceil(len(rows) / size))


def _round_of(seed: int, turn: int, rounds: int, block: Design) -> Design:
    if rounds == 1:
        return block
    return block.take(np.random.default_rng(seed).permutation(len(block))[turn::rounds])
