"""Splines and interactions: their stored records, and their terms in the design matrix.

A spline has a term for each knot, whose coefficient is the effect at that knot. The effect is
linear between knots and flat beyond them. An interaction has a term for each product of a term of
one column with a term of the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from logitlab.base.arrays import Floats, Integers
from logitlab.base.records import Record
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.features.plain_terms import INTERCEPT, MISSING, Category, Number, number_terms
from logitlab.logistic.design import Design

_MOST_COMPARED_KNOTS = 64  # up to here, comparing with every knot is faster than a binary search


class Spline(Record):
    column: Column
    knots: list[float] = Field(min_length=2)
    fill: float | None  # stands in for a missing value; None gives missing values the last term
    referenced: bool = False  # the first knot has no term, so the effect there is zero
    mean: float = 0.0  # of the training values
    std: float = 0.0

    @model_validator(mode="after")
    def _knots_increase(self) -> Self:
        if any(low >= high for low, high in pairwise(self.knots)):
            raise ValueError("the knots of a spline must increase")
        return self

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def flags_missing(self) -> bool:
        return self.fill is None

    def describe(self) -> str:
        missing = "have an effect of their own" if self.flags_missing else "get a typical value"
        return f"a curve through {len(self.knots)} knots; missing values {missing}"


Margin = Spline | Number | Category  # one side of an interaction; a number is its plain term


class Interaction(Record):
    """Its terms are the first column's first term times each of the second's, and so on."""

    first: Margin
    second: Margin

    @property
    def columns(self) -> list[str]:
        return [self.first.column.name, self.second.column.name]

    @property
    def name(self) -> str:
        return ":".join(self.columns)


@dataclass(frozen=True, slots=True)
class SparseTerms:
    """A few of `width` terms for each row. Both arrays have the shape (few, rows)."""

    terms: Integers
    values: Floats
    width: int

    def times(self, other: "SparseTerms") -> "SparseTerms":
        shape = (len(self.terms) * len(other.terms), self.terms.shape[1])
        terms = self.terms[:, None] * other.width + other.terms
        values = self.values[:, None] * other.values
        return SparseTerms(terms.reshape(shape), values.reshape(shape), self.width * other.width)


def spline_of(number: Number, knots: Floats, referenced: bool = False) -> Spline:
    return Spline(
        column=number.column,
        knots=knots.tolist(),
        fill=None if number.flags_missing else number.fill,
        referenced=referenced,
        mean=number.mean,
        std=number.std,
    )


def term_names(record: Margin | Interaction) -> list[str]:
    if isinstance(record, Interaction):
        pairs = product(term_names(record.first), term_names(record.second))
        return [f"{first}:{second}" for first, second in pairs]
    name = record.column.name
    if isinstance(record, Number):
        return [name]
    if isinstance(record, Category):
        return [f"{name}={level}" for level in record.levels]
    knots = record.knots[1:] if record.referenced else record.knots
    names = [f"{name}@{_spelled(knot, record.column)}" for knot in knots]
    return names if record.fill is not None else [*names, f"{name}={MISSING}"]


def sparse_terms(record: Margin | Interaction, rows: Rows) -> SparseTerms:
    if isinstance(record, Interaction):
        return sparse_terms(record.first, rows).times(sparse_terms(record.second, rows))
    if isinstance(record, Category):
        codes = record.term_codes(rows)
        return SparseTerms(
            np.maximum(codes, 0)[None], np.where(codes < 0, 0.0, 1.0)[None], len(record.levels)
        )
    if isinstance(record, Number):
        values = number_terms([record], rows, np.empty((1, len(rows))))
        return SparseTerms(np.zeros(values.shape, np.int32), values, 1)
    return _hat_functions(record, rows.numbers[record.column.name])


def sparse_matrix(parts: Sequence[SparseTerms]) -> Any:
    """The parts side by side, as a SciPy CSR array."""
    from scipy.sparse import csr_array

    edges = np.cumsum([0, *(each.width for each in parts)]).tolist()
    terms = np.concatenate([each.terms + edge for each, edge in zip(parts, edges, strict=False)])
    values = np.concatenate([each.values for each in parts])
    few, rows = terms.shape
    starts = np.arange(rows + 1, dtype=np.int32) * few
    matrix = csr_array((values.T.flatten(), terms.T.flatten(), starts), shape=(rows, edges[-1]))
    matrix.eliminate_zeros()
    return matrix


def append_terms(design: Design, records: Sequence[Spline | Interaction], rows: Rows) -> Design:
    """The design of these rows, with the records' terms at the end of its sparse part."""
    if not records:
        return design
    from scipy.sparse import hstack

    added = sparse_matrix([sparse_terms(record, rows) for record in records])
    if design.sparse is not None:
        added = hstack([design.sparse, added], format="csr")
    return replace(design, sparse=added)


def unscale_products(
    interactions: Sequence[Interaction], terms: Sequence[str], coefficients: Floats
) -> Floats:
    """Coefficients, along the last axis, for products of unscaled numbers, as R gives them.

    Multiplying out (x − centre)/scale · z moves a part of the product's coefficient to z's. The
    coefficients of the numbers themselves must already be in the table's units.
    """
    scaled = [pair for pair in interactions if Number in (type(pair.first), type(pair.second))]
    if not scaled:
        return coefficients
    places = {term: at for at, term in enumerate(terms)}
    result = coefficients.copy()
    for pair in scaled:
        own_places = [places[term] for term in term_names(pair)]
        result[..., own_places] -= coefficients[..., own_places]
        for first, second in product(_expansions(pair.first), _expansions(pair.second)):
            own = coefficients[..., places[f"{first[0][0]}:{second[0][0]}"]]
            for (one, factor), (other, other_factor) in product(first, second):
                term = ":".join(name for name in (one, other) if name) or INTERCEPT
                result[..., places[term]] += own * factor * other_factor
    return result


def _expansions(margin: Margin) -> list[list[tuple[str, float]]]:
    """Each term as a sum of unscaled terms with factors, itself first. "" is the constant."""
    if isinstance(margin, Number):
        return [[(margin.column.name, 1 / margin.scale), ("", -margin.centre / margin.scale)]]
    return [[(name, 1.0)] for name in term_names(margin)]


def _hat_functions(spline: Spline, values: Floats) -> SparseTerms:
    """Each value's weights on the knots to its left and right."""
    knots = np.array(spline.knots)
    missing = np.flatnonzero(np.isnan(values))
    values = values.copy()
    values[missing] = knots[0] if spline.fill is None else spline.fill
    np.clip(values, knots[0], knots[-1], out=values)
    left = _intervals(knots, values)
    weights = np.empty((2, len(values)))
    np.divide(values - knots.take(left), np.diff(knots).take(left), out=weights[1])
    np.subtract(1, weights[1], out=weights[0])
    terms, width = np.array([left, left + 1], np.int32), len(knots)
    if spline.fill is None:
        terms[:, missing], width = width, width + 1
    if spline.referenced:
        weights[terms == 0] = 0
        terms, width = np.maximum(terms - 1, 0), width - 1
    return SparseTerms(terms, weights, width)


def _intervals(knots: Floats, values: Floats) -> Integers:
    """The number of inner knots at or below each value."""
    if len(knots) > _MOST_COMPARED_KNOTS:
        return np.searchsorted(knots[1:-1], values, side="right")
    reached = values >= knots[1:-1, None]
    return reached.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)


def _spelled(knot: float, column: Column) -> str:
    if column.kind == "date":
        moment = np.datetime64(round(knot * 86_400_000), "ms")
        return str(np.datetime_as_string(moment, unit="auto"))
    return repr(knot + 0.0).removesuffix(".0")
