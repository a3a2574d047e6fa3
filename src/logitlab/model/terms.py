"""The kinds of term that a model can have, each of which describes itself.

A term is one column of the design matrix, with one coefficient. Terms come in groups: the line of a
number, the levels of a category, the knots of a curve. A `Factor` is a group made from one column
of the table, and every other group is a product of factors.

Encoding, the coefficient table, reasons, the report's words and the exports only call the methods
of `TermGroup` and `Factor`. So a new kind of term is a class here and a field of `TermList`, and
`training` decides when a model gets one. A `Margin` also has `grid` and `describe`.
"""

import math
from abc import abstractmethod
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, product
from typing import ClassVar, Protocol, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import counted
from logitlab.base.records import Record
from logitlab.data.expressions import Call, Case, Constant, Expression, Operation, Text, Variable
from logitlab.data.names import LEVEL_KEYS
from logitlab.data.rows import Rows, strips
from logitlab.data.schema import Column

INTERCEPT = "(intercept)"
MISSING = "(missing)"
OTHER = "(other)"

_LINE_POINTS = 5  # at which a plain number is shown in a pair
_ENDLESS_STDS = 1e4  # so far from its mean, a line without limits has long decided any row
_CALENDAR = (-719_162, 2_932_896)  # the first and the last day of the years 1 to 9999
_MOST_COMPARED_KNOTS = 32

# A sum of products of unscaled terms. Each key is the sorted names of the terms that are
# multiplied, and () is the constant. The first key is the term itself.
Polynomial = dict[tuple[str, ...], float]


@dataclass(frozen=True, slots=True)
class SparseTerms:
    """A few of `width` terms for each row. Both arrays have the shape (few, rows)."""

    terms: Integers
    values: Floats
    width: int

    @classmethod
    def single(cls, values: Floats) -> "SparseTerms":
        return cls(np.zeros((1, len(values)), np.int32), values[None], 1)

    def times(self, other: "SparseTerms") -> "SparseTerms":
        shape = (len(self.terms) * len(other.terms), self.terms.shape[1])
        terms = self.terms[:, None] * other.width + other.terms
        values = self.values[:, None] * other.values
        return SparseTerms(terms.reshape(shape), values.reshape(shape), self.width * other.width)


class Inputs(Protocol):
    """One row's values, as the variables of an export. `prediction.formula` provides them."""

    def number(self, column: Column) -> Variable: ...
    def level(self, column: Column, keys: Collection[str]) -> Expression: ...
    def step(self, name: str, value: Expression) -> Expression: ...


class Scaled(Record):
    """The term is (value − centre) / scale."""

    centre: float = 0.0
    scale: PositiveFloat = 1.0

    def times(self, weight: Expression, value: Expression) -> Expression:
        """Return the formula of weight · term, with its slope in the value's own units."""
        slope: Expression = Operation("/", weight, Constant(self.scale))
        if isinstance(weight, Constant):
            slope = Constant(float(f"{weight.value / self.scale:.15g}"))
        return Operation("*", slope, Operation("-", value, Constant(self.centre)))


class TermGroup(Record):
    """One term for each way to take a term from every factor. The last factor varies fastest."""

    SHAPE: ClassVar[str]  # as reports/effects.csv names it

    @property
    @abstractmethod
    def factors(self) -> Sequence["Factor"]: ...

    @property
    def rescaling(self) -> tuple[float, float]:
        """A gain and an offset: each term is gain · (the product of its factors) + offset."""
        return 1.0, 0.0

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(factor.column.name for factor in self.factors))

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def effects(self) -> list[str]:
        """The rows of reports/effects.csv that these terms count towards."""
        return [self.name]

    @property
    def term_names(self) -> list[str]:
        return [":".join(names) for names in product(*(each.term_names for each in self.factors))]

    @property
    def width(self) -> int:
        """The number of terms."""
        return math.prod(factor.width for factor in self.factors)

    def values(self, rows: Rows) -> SparseTerms:
        terms = reduce(SparseTerms.times, (factor.values(rows) for factor in self.factors))
        if self.rescaling == (1, 0):
            return terms
        gain, offset = self.rescaling
        return SparseTerms(terms.terms, gain * terms.values + offset, terms.width)

    def unscaled(self) -> list[Polynomial]:
        """Multiply each term out in the table's own units, in which coefficients are reported."""
        gain, offset = self.rescaling
        constant: Polynomial = {(): gain}
        polynomials = []
        for choice in product(*(factor.unscaled() for factor in self.factors)):
            polynomial = reduce(_multiplied, choice, constant)
            polynomials.append(polynomial | {(): polynomial.get((), 0.0) + offset})
        return polynomials

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        """Return the sum of the terms, each times its weight, for an export to write out."""
        for factor in reversed(self.factors):
            width = factor.width
            starts = range(0, len(weights), width)
            weights = [factor.formula(inputs, weights[at : at + width]) for at in starts]
        return weights[0]


class Factor(TermGroup):
    """The terms that one column makes by itself."""

    column: Column

    @property
    def factors(self) -> Sequence["Factor"]:
        return [self]

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def stops(self) -> Sequence[float | str]:
        """The levels, or the numbers between which the terms are straight and beyond which flat."""
        return []

    @property
    def width(self) -> int:
        return len(self.term_names)

    def unscaled(self) -> list[Polynomial]:
        return [{(name,): 1.0} for name in self.term_names]

    @abstractmethod
    def typical(self, shares: Floats | None) -> Floats:
        """The terms of the typical row. A curve or a pair stores the rows' `shares` at `points`."""


class Number(Factor, Scaled):
    """A straight line in a number or a date."""

    SHAPE = "linear"

    fill: float  # stands in for a missing value
    std: float  # the standard deviation, whether or not it is the scale
    flags_missing: bool = False  # the model also has a `Flag` for this column's missing values
    limits: tuple[float, float] | None = None  # a value beyond one counts as at it

    @property
    def mean(self) -> float:
        return self.fill

    @property
    def term_names(self) -> list[str]:
        return [self.name]

    @property
    def stops(self) -> Sequence[float]:
        """A line without limits ends at a power of ten, which leaves its slope to be read off."""
        if self.column.matching == "boolean":
            return 0, 1
        if self.limits or self.column.kind == "date":
            return self.limits or _CALENDAR
        end = 10.0 ** math.ceil(math.log10(abs(self.mean) + _ENDLESS_STDS * self.std or 1))
        return -end, end

    def values(self, rows: Rows) -> SparseTerms:
        return SparseTerms.single(number_terms([self], rows, np.empty((1, len(rows))))[0])

    def unscaled(self) -> list[Polynomial]:
        return [{(self.name,): 1 / self.scale, (): -self.centre / self.scale}]

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        x, limits = inputs.number(self.column), map(Constant, self.limits or ())
        ends = [(Operation(sign, x, end), end) for sign, end in zip("<>", limits, strict=False)]
        filled = [(test, Constant(self.fill)) for test in _aside(x, self.column)]
        return self.times(weights[0], Case([*filled, *ends], x))

    def typical(self, shares: Floats | None) -> Floats:
        return np.array([(self.mean - self.centre) / self.scale])

    def grid(self) -> tuple["Spline", Floats]:
        """The points at which the column is drawn, each a term, and its own terms at each."""
        central = (self.mean - 2 * self.std, self.mean + 2 * self.std)
        low, high = self.column.usual or central
        count = 2 if (low, high) == (0, 1) else _LINE_POINTS
        knots = np.linspace(*((low, high) if low < high else central), count)
        points = Spline(column=self.column, knots=knots.tolist(), fill=self.fill)
        return points, ((knots - self.centre) / self.scale)[:, None]

    def describe(self) -> str:
        scaled = "standardised; " if (self.centre, self.scale) != (0, 1) else ""
        flag = " and a flag" if self.flags_missing else ""
        return f"{scaled}missing values get the training mean{flag}{_codes(self.column)}"

    def spline(self, knots: Floats, referenced: bool = False) -> "Spline":
        """The same column as a curve through these knots."""
        return Spline(
            column=self.column,
            knots=knots.tolist(),
            fill=None if self.flags_missing else self.fill,
            referenced=referenced,
            mean=self.mean,
            std=self.std,
        )


class Flag(Factor):
    """One where a number is missing, or is a special code, and zero elsewhere.

    Where it is a code, the column's line or curve and its pairs see the column's mean instead.
    """

    SHAPE = "linear"

    code: float | None = None  # None stands for a missing value

    @property
    def level(self) -> str:
        return MISSING if self.code is None else spelled_knot(self.code, self.column)

    @property
    def term_names(self) -> list[str]:
        return [f"{self.name}={self.level}"]

    def values(self, rows: Rows) -> SparseTerms:
        values = rows.numbers[self.name]
        is_set = np.isnan(values) if self.code is None else values == self.code
        return SparseTerms.single(is_set.astype(np.float64))

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        codes = [None, *(self.column.special or [])]
        test = _aside(inputs.number(self.column), self.column)[codes.index(self.code)]
        return Case([(test, weights[0])], Constant(0))

    def typical(self, shares: Floats | None) -> Floats:
        return np.zeros(1)


class Category(Factor):
    """An indicator for each level of a text column."""

    SHAPE = "levels"

    levels: list[str]  # each has a term
    reference: str | None = None  # a level without a term
    commonest: str | None = None  # without a reference, the level that odds ratios are against
    pooled: NonNegativeInt = 0  # how many rare levels share OTHER or, without it, have no term
    rare_share: float | None = None  # of the training rows, roughly, if it is known
    shares: list[float] | None = None  # of the training rows in each of `levels`, if they are known

    @model_validator(mode="after")
    def _commonest_is_a_level(self) -> Self:
        if self.commonest is not None and self.commonest not in self.levels:
            raise ValueError("a column's commonest level is not among its levels")
        return self

    @property
    def term_names(self) -> list[str]:
        return [f"{self.column.name}={level}" for level in self.levels]

    @property
    def points(self) -> list[float | str]:
        return [*self.levels]

    @property
    def stops(self) -> Sequence[str]:
        return self.grid()[0].levels

    @property
    def baseline(self) -> str | None:
        """The level that odds ratios are against."""
        return self.commonest if self.reference is None else self.reference

    @cached_property
    def codes(self) -> dict[str, int]:
        """The term of each known level, by the level's key. The reference has -1."""
        key = LEVEL_KEYS[self.column.matching]
        codes = {key(level): code for code, level in enumerate(self.levels)}
        if self.reference is not None:
            codes[key(self.reference)] = -1
        return codes | ({"": codes[MISSING]} if MISSING in codes else {})

    def coded(self, rows: Rows, otherwise: int) -> Integers:
        key = LEVEL_KEYS[self.column.matching]
        return rows.levels[self.name].recoded(self.codes, otherwise, key)

    def term_codes(self, rows: Rows) -> Integers:
        """A level without a term of its own counts as OTHER or, if there is none, gets -1."""
        return self.coded(rows, self.codes.get(OTHER, -1))

    def values(self, rows: Rows) -> SparseTerms:
        codes = self.term_codes(rows)[None]
        return SparseTerms(np.maximum(codes, 0), (codes >= 0).astype(np.float64), len(self.levels))

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        effects = [*weights, Constant(0)]  # the last is for the code -1
        known = [(Text(key), effects[code]) for key, code in self.codes.items()]
        level = inputs.level(self.column, self.codes)
        return Case(known, effects[self.codes.get(OTHER, -1)], level)

    def typical(self, shares: Floats | None) -> Floats:
        if shares is not None:
            return shares[-len(self.levels) :]
        return np.array(self.shares or [each == self.baseline for each in self.levels], np.float64)

    def grid(self) -> tuple["Category", Floats]:
        levels = self.levels if self.reference is None else [self.reference, *self.levels]
        points = Category(column=self.column, levels=levels)
        return points, np.eye(len(levels))[:, -len(self.levels) :]

    def describe(self) -> str:
        words = counted(len(self.levels) + (self.reference is not None), "level")
        if self.pooled:
            fate = f"pooled as {OTHER}" if OTHER in self.codes else "given no term"
            words += f", with {counted(self.pooled, 'rare one')} {fate}"
        return words if self.baseline is None else f"{words}; the reference is {self.baseline}"


class Spline(Factor):
    """A curve that is linear between its knots and flat beyond them.

    Each knot has a term, whose coefficient is the effect at that knot.
    """

    SHAPE = "curve"

    knots: list[float] = Field(min_length=2)
    fill: float | None  # stands in for a missing value; None gives missing values the last term
    learns_missing: bool = True  # or else too few were missing, and that term has the mean effect
    referenced: bool = False  # the first knot has no term, so the effect there is zero
    has_tails: bool = False  # the outer knots lie far beyond the rows, and only carry the trend on
    mean: float = 0.0  # of the training values
    std: float = 0.0

    @model_validator(mode="after")
    def _knots_increase(self) -> Self:
        if any(low >= high for low, high in pairwise(self.knots)):
            raise ValueError("the knots of a spline must increase")
        return self

    @property
    def flags_missing(self) -> bool:
        return self.fill is None and self.learns_missing

    @property
    def factors(self) -> Sequence["Spline"]:
        return [self]

    @property
    def term_names(self) -> list[str]:
        knots = self.knots[1:] if self.referenced else self.knots
        names = [f"{self.column.name}@{spelled_knot(knot, self.column)}" for knot in knots]
        return [*names, f"{self.name}={MISSING}"] if self.fill is None else names

    @property
    def width(self) -> int:
        return len(self.knots) - self.referenced + (self.fill is None)

    @property
    def points(self) -> list[float | str]:
        return [*self.knots, MISSING] if self.flags_missing else [*self.knots]

    @property
    def stops(self) -> Sequence[float]:
        return self.knots

    def values(self, rows: Rows) -> SparseTerms:
        """Share each value between the knots to its left and right, by how near it is to each."""
        knots, values = np.array(self.knots), rows.quantities(self.column, self.mean).copy()
        missing = np.flatnonzero(np.isnan(values))
        values[missing] = knots[0] if self.fill is None else self.fill
        np.clip(values, knots[0], knots[-1], out=values)
        left = _intervals(knots, values)
        weights = np.empty((2, len(values)))
        np.divide(values - knots.take(left), np.diff(knots).take(left), out=weights[1])
        np.subtract(1, weights[1], out=weights[0])
        terms, width = np.array([left, left + 1], np.int32), len(knots)
        if self.fill is None:
            terms[:, missing], width = width, width + 1
        if self.referenced:
            weights[terms == 0] = 0
            terms, width = np.maximum(terms - 1, 0), width - 1
        return SparseTerms(terms, weights, width)

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        x, knots = inputs.number(self.column), self.knots
        heights = [Constant(0), *weights] if self.referenced else weights

        def height(value: float) -> Expression:
            value = min(max(value, knots[0]), knots[-1])
            at = bisect(knots[1:-1], value)
            return _line(Constant(value), knots[at : at + 2], heights[at : at + 2])

        is_missing, *is_code = _aside(x, self.column)
        aside = [(is_missing, heights[-1] if self.fill is None else height(self.fill))]
        aside += [(test, height(self.mean)) for test in is_code]
        lines = [_line(x, *ends) for ends in zip(pairwise(knots), pairwise(heights), strict=False)]
        below = [Operation("<", x, Constant(knot)) for knot in knots]
        branches = zip(below, [heights[0], *lines], strict=True)
        return Case([*aside, *branches], heights[len(knots) - 1])

    def typical(self, shares: Floats | None) -> Floats:
        assert shares is not None
        return shares @ self.grid()[1]

    def grid(self) -> tuple["Spline", Floats]:
        terms = np.eye(len(self.points), len(self.knots) + (self.fill is None))
        fill = None if self.flags_missing else self.mean
        knots = self.knots
        if self.has_tails:
            knots, terms = knots[1:-1], np.delete(terms, [0, len(knots) - 1], axis=0)
        plain = {"knots": knots, "fill": fill, "referenced": False, "has_tails": False}
        points = self.model_copy(update=plain)
        return points, terms[:, 1:] if self.referenced else terms

    def describe(self) -> str:
        missing = "have an effect of their own" if self.flags_missing else "count as typical"
        codes = _codes(self.column)
        return f"a curve through {len(self.knots)} knots; missing values {missing}{codes}"


Margin = Spline | Number | Category  # the kinds that can be drawn, and be one side of a pair


class Interaction(TermGroup):
    """A pair of columns, whose effects depend on each other."""

    SHAPE = "pair"

    first: Margin
    second: Margin

    @property
    def factors(self) -> Sequence[Margin]:
        return [self.first, self.second]


class Product(Scaled):
    """How a `Monomial` is stored."""

    factors: list[NonNegativeInt]  # places in the list of numbers


class Monomial(TermGroup, Scaled):
    """A power or a product of numbers, as `model.degree` makes them."""

    SHAPE = "polynomial"

    numbers: list[Number]

    @property
    def factors(self) -> Sequence[Number]:
        return self.numbers

    @property
    def rescaling(self) -> tuple[float, float]:
        return 1 / self.scale, -self.centre / self.scale

    @property
    def effects(self) -> list[str]:
        return self.columns

    @property
    def term_names(self) -> list[str]:
        powers = Counter(number.name for number in self.numbers)
        return [":".join(name if n == 1 else f"{name}^{n}" for name, n in powers.items())]

    def formula(self, inputs: Inputs, weights: Sequence[Expression]) -> Expression:
        lines = [inputs.step(f"z_{x.name}", x.formula(inputs, [Constant(1)])) for x in self.numbers]
        return self.times(weights[0], reduce(partial(Operation, "*"), lines))


class TermList(Record):
    """All of a model's terms, as its file holds them."""

    numbers: list[Number]
    products: list[Product] = Field(default_factory=list)
    categories: list[Category]
    splines: list[Spline] = Field(default_factory=list)
    interactions: list[Interaction] = Field(default_factory=list)

    @model_validator(mode="after")
    def _factors_exist(self) -> Self:
        if any(at >= len(self.numbers) for each in self.products for at in each.factors):
            raise ValueError("a product names a number that is not there")
        return self

    @cached_property
    def groups(self) -> list[tuple[TermGroup, range]]:
        """Each group with the places of its terms. The intercept has place 0."""
        monomials = [
            Monomial(
                numbers=[self.numbers[at] for at in each.factors],
                centre=each.centre,
                scale=each.scale,
            )
            for each in self.products
        ]
        dense: list[TermGroup] = [*self.numbers, *monomials, *self.flags]
        groups = [*dense, *self.categories, *self.splines, *self.interactions]
        edges = accumulate((group.width for group in groups), initial=1)
        return [(group, range(*span)) for group, span in zip(groups, pairwise(edges), strict=True)]

    @property
    def width(self) -> int:
        return self.groups[-1][1].stop if self.groups else 1

    @cached_property
    def dense_terms(self) -> int:
        """How many terms, the intercept included, are stored densely. They come first."""
        return 1 + len(self.numbers) + len(self.products) + len(self.flags)

    @cached_property
    def flags(self) -> list[Flag]:
        """A curve has its own term for missing values, so it needs flags only for its codes."""
        blanks = [Flag(column=each.column) for each in self.numbers if each.flags_missing]
        columns = [each.column for each in (*self.numbers, *self.splines)]
        return blanks + [Flag(column=c, code=code) for c in columns for code in _flagged(c)]

    @property
    def main_effects(self) -> list[Margin]:
        """One for each column of the model. The columns of an interaction are among them."""
        return [*self.numbers, *self.splines, *self.categories]


def number_terms(numbers: Sequence[Number], rows: Rows, out: Floats) -> Floats:
    """Fill `out` with a row for each number. Several at a time, which wide tables need."""
    for place, values in strips([rows.quantities(each.column) for each in numbers]):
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


def _multiplied(first: Polynomial, second: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for (names, factor), (other_names, other_factor) in product(first.items(), second.items()):
        result[tuple(sorted(names + other_names))] += factor * other_factor
    return result


def _aside(x: Expression, column: Column) -> list[Expression]:
    """Return the tests for a value that is no quantity: missing, and then each special code."""
    codes = (Operation("==", x, Constant(code)) for code in column.special or [])
    return [Call("missing", x), *codes]


def _flagged(column: Column) -> list[float]:
    return [code for code in column.special or [] if code not in column.rare_codes]


def _codes(column: Column) -> str:
    codes = [spelled_knot(code, column) for code in _flagged(column)]
    return f"; the codes {', '.join(codes)} are levels" if codes else ""


def _line(x: Expression, knots: Sequence[float], heights: Sequence[Expression]) -> Expression:
    """Return the formula of the line through two points. Plain numbers are worked out."""
    (left, right), (low, high) = knots, heights
    past = Operation("-", x, Constant(left))
    if isinstance(low, Constant) and isinstance(high, Constant):
        slope = float(f"{(high.value - low.value) / (right - left):.12g}")
        if isinstance(x, Constant):
            return Constant(round(low.value + slope * (x.value - left), 12))
        return Operation("+", low, Operation("*", Constant(slope), past))
    # In a pair each height is a long formula, so this form names it only once.
    shares = Operation("*", low, Operation("-", Constant(right), x)), Operation("*", high, past)
    return Operation("/", Operation("+", *shares), Constant(right - left))


def _intervals(knots: Floats, values: Floats) -> Integers:
    """Count the inner knots at or below each value."""
    # Comparing all values with a knot is many times faster than a binary search for each value.
    # So a few evenly spread knots are compared, and the search is only among those between.
    stride = 1 << ((len(knots) - 2) // _MOST_COMPARED_KNOTS).bit_length()
    reached = values >= knots[stride:-1:stride, None]
    found = stride * reached.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
    padded = np.append(knots[:-1], np.full(stride, np.inf))
    while stride := stride // 2:
        found += stride * (values >= padded[stride:].take(found))
    return found


def spelled_knot(knot: float, column: Column) -> str:
    if column.kind == "date":
        moment = np.datetime64(round(knot * 86_400_000), "ms")
        return str(np.datetime_as_string(moment, unit="auto"))
    return repr(knot + 0.0).removesuffix(".0")
