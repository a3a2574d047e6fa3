"""Moving columns that lie far from zero, such as timestamps, to where rounding can't hide them.

The intercept is free, so this changes neither the objective nor any slope.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.numerics.arrays import Floats
from logitlab.numerics.design import Design, Problem


@dataclass(frozen=True, slots=True)
class Centring:
    offsets: Floats | None  # for each dense column; None when none needs to move

    @classmethod
    def of(cls, problem: Problem) -> "Centring":
        rows = next(rows for rows in problem.blocks.map(_some_rows) if len(rows))
        with np.errstate(invalid="ignore"):
            far = np.abs(rows[0]) > 300 * np.abs(rows - rows[0]).max(axis=0)
        return cls(np.where(far, rows[0], 0).astype(np.float64) if far.any() else None)

    def problem(self, problem: Problem) -> Problem:
        if self.offsets is None:
            return problem
        return replace(problem, blocks=problem.blocks.derive(partial(_shifted, self.offsets)))

    def apply(self, coefficients: Floats, direction: int = 1) -> Floats:
        """The coefficients that give the same logits on the moved columns."""
        if self.offsets is None:
            return coefficients
        moved = coefficients.copy()
        moved[..., 0] += direction * (moved[..., 1 : 1 + len(self.offsets)] @ self.offsets)
        return moved

    def undo(self, coefficients: Floats) -> Floats:
        return self.apply(coefficients, -1)


def _some_rows(block: Design) -> Floats:
    return block.dense[:: 1 + len(block) // 64]


def _shifted(offsets: Floats, block: Design) -> Design:
    return replace(block, dense=block.dense - offsets)
