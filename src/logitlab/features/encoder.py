"""Rows as terms: numbers, their products, missing-value flags, then one indicator a level."""

import math
from collections import Counter
from functools import cached_property
from itertools import accumulate, groupby, pairwise, product
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.records import Record
from logitlab.base.wording import counted
from logitlab.data.levels import LEVEL_KEYS
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.logistic.design import Design

INTERCEPT = "(intercept)"
MISSING = "(missing)"
OTHER = "(other)"
_UNSEEN = -2  # neither a term nor the reference


class Scaled(Record):
    """The term is (value − centre) / scale."""

    centre: float = 0.0
    scale: PositiveFloat = 1.0


class Number(Scaled):
    column: Column
    fill: float  # stands in for a missing value
    std: float  # the standard deviation, whether or not it is the scale
    flags_missing: bool = False  # has a second term, which is 1 at a missing value

    def describe(self) -> str:
        scaled = "standardised; " if (self.centre, self.scale) != (0, 1) else ""
        flag = " and a flag" if self.flags_missing else ""
        return f"{scaled}missing values get the training mean{flag}"


class Product(Scaled):
    factors: list[NonNegativeInt]  # the numbers whose terms are multiplied


class Category(Record):
    column: Column
    levels: list[str]  # each has a term
    reference: str | None = None  # a level without a term
    commonest: str | None = None  # without a reference, the level that odds ratios are against
    pooled: NonNegativeInt = 0  # how many rare levels share OTHER or, without it, have no term
    rare_share: float | None = None  # of the training rows, roughly; format 1 has none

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

    def describe(self) -> str:
        words = counted(len(self.levels) + (self.reference is not None), "level")
        if self.pooled:
            fate = f"pooled as {OTHER}" if OTHER in self.codes else "given no term"
            words += f", with {counted(self.pooled, 'rare one')} {fate}"
        return words if self.baseline is None else f"{words}; the reference is {self.baseline}"

    @property
    def baseline(self) -> str | None:
        return self.commonest if self.reference is None else self.reference


class Encoder(Record):
    numbers: list[Number]
    products: list[Product] = Field(default_factory=list)
    categories: list[Category]

    @model_validator(mode="after")
    def _factors_exist(self) -> Self:
        if any(at >= len(self.numbers) for each in self.products for at in each.factors):
            raise ValueError("a product names a number that is not there")
        if any(each.commonest not in (None, *each.levels) for each in self.categories):
            raise ValueError("a column's commonest level is not among its levels")
        return self

    @property
    def columns(self) -> list[Column]:
        return [each.column for each in self.numbers] + [each.column for each in self.categories]

    @property
    def treatments(self) -> dict[str, str]:
        """What is done to each column, in words."""
        parts: list[Number | Category] = [*self.numbers, *self.categories]
        return {each.column.name: each.describe() for each in parts}

    @cached_property
    def terms(self) -> list[str]:
        names = [number.column.name for number in self.numbers]
        powers = [Counter(each.factors).items() for each in self.products]
        return [
            INTERCEPT,
            *names,
            *(":".join(_power(names[at], n) for at, n in each) for each in powers),
            *(f"{number.column.name}={MISSING}" for number in self._flagged),
            *(f"{each.column.name}={level}" for each in self.categories for level in each.levels),
        ]

    @property
    def dense_terms(self) -> int:
        return 1 + len(self.numbers) + len(self.products) + len(self._flagged)

    @cached_property
    def level_terms(self) -> list[tuple[Category, range]]:
        edges = accumulate((len(each.levels) for each in self.categories), initial=self.dense_terms)
        spans = zip(self.categories, pairwise(edges), strict=True)
        return [(each, range(*span)) for each, span in spans]

    @cached_property
    def effect_terms(self) -> dict[str, list[int]]:
        """The terms that each column is in."""
        found = {number.column.name: [at] for at, number in enumerate(self.numbers, start=1)}
        for at, each in enumerate(self.products, start=1 + len(self.numbers)):
            for factor in set(each.factors):
                found[self.numbers[factor].column.name].append(at)
        for at, number in enumerate(self._flagged, start=self.dense_terms - len(self._flagged)):
            found[number.column.name].append(at)
        return found | {each.column.name: list(span) for each, span in self.level_terms}

    @cached_property
    def shapes(self) -> dict[str, str]:
        """Of each entry of `effect_terms`."""
        curved = {factor for each in self.products for factor in each.factors}
        numbers = {
            number.column.name: "polynomial" if at in curved else "linear"
            for at, number in enumerate(self.numbers)
        }
        return numbers | {each.column.name: "levels" for each in self.categories}

    @property
    def reported(self) -> Mask:
        """The terms with an estimate: all but the levels that others are set against."""
        mask = np.ones(len(self.terms), bool)
        mask[[at for at, _ in self._baselines]] = False
        return mask

    @property
    def _baselines(self) -> list[tuple[int, range]]:
        return [
            (span[each.levels.index(each.commonest)], span)
            for each, span in self.level_terms
            if each.commonest is not None
        ]

    @property
    def _flagged(self) -> list[Number]:
        return [number for number in self.numbers if number.flags_missing]

    def encode(self, rows: Rows) -> Design:
        dense = np.empty((self.dense_terms - 1, len(rows)))
        terms = iter(dense)
        for number, term in zip(self.numbers, terms, strict=False):
            np.subtract(rows.numbers[number.column.name], number.centre, out=term)
            if np.isnan(term.min(initial=0)):
                term[np.isnan(term)] = number.fill - number.centre
            term /= number.scale
        for each, term in zip(self.products, terms, strict=False):
            term[:] = (math.prod(dense[at] for at in each.factors) - each.centre) / each.scale
        for number, term in zip(self._flagged, terms, strict=True):
            term[:] = np.isnan(rows.numbers[number.column.name])
        return Design(dense.T, self._indicators(rows), rows.labels, rows.weights)

    def _indicators(self, rows: Rows) -> Any:
        """A level without a term of its own counts as OTHER or, if there is none, sets no term."""
        if not self.categories:
            return None
        from scipy.sparse import csr_array

        terms, width = np.empty((len(rows), len(self.categories)), np.int32), 0
        for each, column in zip(self.categories, terms.T, strict=True):
            codes = each.coded(rows, each.codes.get(OTHER, -1))
            column[:] = np.where(codes < 0, -1, codes + width)
            width += len(each.levels)
        if terms.min(initial=0) < 0:
            starts, terms = np.append(0, np.cumsum((terms >= 0).sum(axis=1))), terms[terms >= 0]
        else:
            starts = np.arange(len(rows) + 1) * len(self.categories)
        parts = (np.ones(terms.size), terms.ravel(), starts.astype(np.int32))
        return csr_array(parts, shape=(len(rows), width))

    def count_unseen(self, rows: Rows) -> Counter[str]:
        """For each column, the rows whose level was absent from training or too rare to keep."""
        unseen = {
            each.column.name: each.coded(rows, _UNSEEN) == _UNSEEN for each in self.categories
        }
        return +Counter({name: int(found.sum()) for name, found in unseen.items()})

    def report(self, coefficients: Floats) -> Floats:
        """Coefficients, along the last axis, in the table's units and against named levels.

        A penalty shrinks all levels alike, so each has a term. Only their differences are read.
        """
        result = self.in_table_units(coefficients)
        for at, span in self._baselines:
            baseline = result[..., at : at + 1].copy()
            result[..., span.start : span.stop] -= baseline
            result[..., :1] += baseline
        return result

    def in_table_units(self, coefficients: Floats) -> Floats:
        """Coefficients, along the last axis, that give the same logits from unscaled values."""
        scaled: list[Scaled] = [*self.numbers, *self.products]
        result, end = coefficients.copy(), 1 + len(scaled)
        result[..., 1:end] /= [each.scale for each in scaled]
        result[..., 0] -= result[..., 1:end] @ [each.centre for each in scaled]

        # Π((x − c)/s)ⁿ spreads over every lower power, by the binomial theorem.
        monomials: list[tuple[int, ...]] = [(), *((at,) for at in range(len(self.numbers)))]
        monomials += [tuple(each.factors) for each in self.products]
        places = {monomial: at for at, monomial in enumerate(monomials)}
        for each in self.products:
            own = result[..., places[tuple(each.factors)]].copy()
            result[..., places[tuple(each.factors)]] = 0
            expansions = [self._expand(at, len(list(run))) for at, run in groupby(each.factors)]
            for choice in product(*expansions):
                monomial = tuple(at for factors, _ in choice for at in factors)
                result[..., places[monomial]] += own * math.prod(share for _, share in choice)
        return result

    def _expand(self, at: int, power: int) -> list[tuple[tuple[int, ...], float]]:
        centre, scale = np.float64(self.numbers[at].centre), np.float64(self.numbers[at].scale)
        return [
            (
                (at,) * kept,
                math.comb(power, kept) * (-centre / scale) ** (power - kept) / scale**kept,
            )
            for kept in range(power + 1)
        ]


def _power(name: str, exponent: int) -> str:
    return name if exponent == 1 else f"{name}^{exponent}"
