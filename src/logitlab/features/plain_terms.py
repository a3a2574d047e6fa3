"""How a number or a category enters the model by itself."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from logitlab.base.arrays import Floats, Integers
from logitlab.base.records import Record
from logitlab.base.wording import counted
from logitlab.data.levels import LEVEL_KEYS
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.data.strips import strips

INTERCEPT = "(intercept)"
MISSING = "(missing)"
OTHER = "(other)"


class Scaled(Record):
    """The term is (value − centre) / scale."""

    centre: float = 0.0
    scale: PositiveFloat = 1.0


class Number(Scaled):
    column: Column
    fill: float  # stands in for a missing value
    std: float  # the standard deviation, whether or not it is the scale
    flags_missing: bool = False  # has a second term, which is 1 at a missing value
    limits: tuple[float, float] | None = None  # a value beyond one counts as at it

    @property
    def mean(self) -> float:
        return self.fill

    def describe(self) -> str:
        scaled = "standardised; " if (self.centre, self.scale) != (0, 1) else ""
        flag = " and a flag" if self.flags_missing else ""
        return f"{scaled}missing values get the training mean{flag}"


def number_terms(numbers: Sequence[Number], rows: Rows, out: Floats) -> Floats:
    """Fills `out` with a row for each number."""
    for place, values in strips([rows.numbers[each.column.name] for each in numbers]):
        own, terms = numbers[place], out[place]
        centres = np.array([each.centre for each in own])[:, None]
        if any(each.limits for each in own):
            limits = np.array([each.limits or (-np.inf, np.inf) for each in own])
            values = np.clip(values, limits[:, :1], limits[:, 1:], out=terms)
        np.subtract(values, centres, out=terms)
        if np.isnan(terms.min(initial=0)):
            fills = np.array([each.fill for each in own])[:, None]
            np.copyto(terms, fills - centres, where=np.isnan(terms))
        terms /= np.array([each.scale for each in own])[:, None]
    return out


class Product(Scaled):
    factors: list[NonNegativeInt]  # the numbers whose terms are multiplied


class Category(Record):
    column: Column
    levels: list[str]  # each has a term
    reference: str | None = None  # a level without a term
    commonest: str | None = None  # without a reference, the level that odds ratios are against
    pooled: NonNegativeInt = 0  # how many rare levels share OTHER or, without it, have no term
    rare_share: float | None = None  # of the training rows, roughly; format 1 has none
    shares: list[float] | None = None  # of the training rows, in each of `levels`; likewise

    @cached_property
    def codes(self) -> dict[str, int]:
        """Each known level's term, or -1 for the reference."""
        key = LEVEL_KEYS[self.column.matching]
        codes = {key(level): code for code, level in enumerate(self.levels)}
        if self.reference is not None:
            codes[key(self.reference)] = -1
        return codes | ({"": codes[MISSING]} if MISSING in codes else {})

    def coded(self, rows: Rows, otherwise: int) -> Integers:
        key = LEVEL_KEYS[self.column.matching]
        return rows.levels[self.column.name].recoded(self.codes, otherwise, key)

    def term_codes(self, rows: Rows) -> Integers:
        """A level without a term of its own counts as OTHER or, if there is none, gets -1."""
        return self.coded(rows, self.codes.get(OTHER, -1))

    def describe(self) -> str:
        words = counted(len(self.levels) + (self.reference is not None), "level")
        if self.pooled:
            fate = f"pooled as {OTHER}" if OTHER in self.codes else "given no term"
            words += f", with {counted(self.pooled, 'rare one')} {fate}"
        return words if self.baseline is None else f"{words}; the reference is {self.baseline}"

    @property
    def baseline(self) -> str | None:
        return self.commonest if self.reference is None else self.reference
