"""Moving columns that lie far from zero, such as timestamps, to where rounding can't hide them.

The intercept is free, so this changes neither the objective nor any slope.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.logistic.design import Design, Problem


@dataclass(frozen=True, slots=True)
class Centring:
    offsets: Floats | None  # for each dense column; None when none needs to move

    @classmethod
    def of(cls, problem: Problem) -> "Centring":
        rows = next(rows for rows in problem.blocks.map(_some_rows) if len(rows))
        with np.errstate(invalid="ignore"):
            offsets = np.where(_is_far(rows[0], rows), rows[0], 0).astype(np.float64)
        # A standardised rare indicator looks constant in a few rows, but needs no moving.
        unsure = np.flatnonzero((offsets != 0) & (rows == rows[0]).all(axis=0))
        if len(unsure) and len(rows) < problem.rows:
            for far in problem.blocks.map(partial(_stays_far, unsure, offsets[unsure])):
                offsets[unsure] *= far
                if not offsets[unsure].any():
                    break
        return cls(offsets if offsets.any() else None)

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


def _is_far(values: Floats, rows: Floats) -> Mask:
    return np.abs(rows - values).max(axis=0, initial=0) < np.abs(values) / 300


def _stays_far(columns: Integers, values: Floats, block: Design) -> Mask:
    with np.errstate(invalid="ignore"):
        return _is_far(values, block.dense[:, columns])


def _some_rows(block: Design) -> Floats:
    return block.dense[:: 1 + len(block) // 64]


def _shifted(offsets: Floats, block: Design) -> Design:
    return replace(block, dense=block.dense - offsets)
