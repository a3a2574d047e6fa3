"""From rows to the design matrix, and from its coefficients back to the table's own units."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from logitlab.base.arrays import Floats, Mask
from logitlab.base.blocks import Blocks
from logitlab.base.records import Record
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, raw_columns
from logitlab.model.terms import (
    INTERCEPT,
    Category,
    Interaction,
    Number,
    Polynomial,
    Scaled,
    SparseTerms,
    Spline,
    TermList,
    number_terms,
)
from logitlab.solvers.design import Design, Problem

_UNSEEN = -2  # neither a term nor the reference
_LEAST_SCALE = 1e-170  # below the root of the smallest variance that a float can hold
_PRODUCT_ROWS = 2048  # whose sparse product takes a few MB


class Encoder(TermList):
    """Turns rows into the design matrix of these terms, and coefficients into the table's units."""

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        kinds = {each.name: each.column.kind for each in self.main_effects}
        if len(kinds) < len(self.main_effects):
            raise ValueError("two of its columns have one name")
        factors = [*self.main_effects, *(x for pair in self.interactions for x in pair.factors)]
        scales = (each.scale for each in [*factors, *self.products] if isinstance(each, Scaled))
        if min(scales, default=1) < _LEAST_SCALE:
            raise ValueError("a scale is too small to divide by")
        for each in factors:
            kind = each.column.kind
            if kinds.get(each.name) != kind or isinstance(each, Category) != (kind == "category"):
                raise ValueError("its terms do not match its columns")
        if any(column.digits < 0 for column in raw_columns(self.columns)):
            raise ValueError("a code's width is negative")  # Arrow would write outside its memory
        if not all(each.factors for each in self.products):
            raise ValueError("a product has no factors")
        for each in self.categories:
            shares = each.shares or [0]
            is_whole = each.shares is None or len(each.shares) == len(each.levels)
            if not (is_whole and 0 <= min(shares) <= max(shares) <= 1):
                raise ValueError("a column's shares do not match its levels")
        return self

    def replaced(self, **groups: Any) -> "Encoder":
        """Swap some kinds of term and keep the rest. A plain copy would keep stale caches."""
        return Encoder(**{name: getattr(self, name) for name in Encoder.model_fields} | groups)

    def only(self, names: Collection[str]) -> "Encoder":
        """Keep the lines and levels of only these columns."""
        return Encoder(
            numbers=[each for each in self.numbers if each.name in names],
            categories=[each for each in self.categories if each.name in names],
        )

    @property
    def columns(self) -> list[Column]:
        return [each.column for each in self.main_effects]

    @property
    def numeric(self) -> list[Number | Spline]:
        return [*self.numbers, *self.splines]

    @property
    def treatments(self) -> dict[str, str]:
        """What is done to each column, in words."""
        return {each.name: each.describe() for each in self.main_effects}

    @cached_property
    def terms(self) -> list[str]:
        return [INTERCEPT, *(name for group, _ in self.groups for name in group.term_names)]

    @property
    def term_keys(self) -> list[tuple[str, str]]:
        """Each term's column and name, which together tell it from all others."""
        keys = ((group.name, name) for group, _ in self.groups for name in group.term_names)
        return [(INTERCEPT, INTERCEPT), *keys]

    @cached_property
    def plain_terms(self) -> int:
        """How many terms come before those of the splines and interactions."""
        return self.dense_terms + sum(len(each.levels) for each in self.categories)

    @cached_property
    def level_terms(self) -> list[tuple[Category, range]]:
        return [(group, span) for group, span in self.groups if isinstance(group, Category)]

    @cached_property
    def curves_and_pairs(self) -> list[tuple[Spline | Interaction, range]]:
        return [
            (each, span) for each, span in self.groups if isinstance(each, Spline | Interaction)
        ]

    @cached_property
    def effect_terms(self) -> dict[str, list[int]]:
        """The places of the terms of each column, and of each pair."""
        places: dict[str, list[int]] = defaultdict(list)
        for group, span in self.groups:
            for effect in group.effects:
                places[effect] += span
        return dict(places)

    @cached_property
    def shapes(self) -> dict[str, str]:
        """The shape of each column and pair. A line gives way to the powers of its column."""
        shapes: dict[str, str] = {}
        for group, _ in self.groups:
            for effect in group.effects:
                if shapes.get(effect, Number.SHAPE) == Number.SHAPE:
                    shapes[effect] = group.SHAPE
        return shapes

    @property
    def reported(self) -> Mask:
        """Which terms have an estimate: all but the levels that others are compared with."""
        mask = np.ones(len(self.terms), bool)
        mask[[at for at, _ in self._baselines]] = False
        return mask

    def encode(self, rows: Rows) -> Design:
        dense = np.empty((self.dense_terms - 1, len(rows)))
        number_terms(self.numbers, rows, dense[: len(self.numbers)])
        # Products use the lines that were just computed, since a degree makes thousands of them.
        for at, each in enumerate(self.products, len(self.numbers)):
            dense[at] = (math.prod(dense[line] for line in each.factors) - each.centre) / each.scale
        sparse = []
        for group, span in self.groups[len(self.numbers) + len(self.products) :]:
            if span.start < self.dense_terms:
                dense[span.start - 1] = group.values(rows).values[0]
            else:
                sparse.append(group.values(rows))
        return Design(dense.T, sparse_matrix(sparse) if sparse else None, rows.labels, rows.weights)

    def problem(self, blocks: Blocks[Rows], classes: int, rows: int) -> Problem:
        """Encode so many rows for the solvers, and keep them in memory as far as they fit."""
        stored = len(self.categories) + 2 * len(self.splines) + 4 * len(self.interactions)
        designs, cells = blocks.derive(self.encode).kept(), rows * (self.dense_terms + stored)
        return Problem(designs, classes, rows, self.width, self.dense_terms, cells)

    def count_unseen(self, rows: Rows) -> Counter[str]:
        """Count the rows of each column whose level was absent from training, or too rare."""
        unseen = {each.name: each.coded(rows, _UNSEEN) == _UNSEEN for each in self.categories}
        return +Counter({name: int(found.sum()) for name, found in unseen.items()})

    def report(self, coefficients: Floats) -> Floats:
        """Put rows of coefficients in the table's units, and each level against its baseline.

        A penalty shrinks all levels alike, so each has a term. Only their differences are read.
        """
        result = self.in_table_units(coefficients)
        for at, span in self._baselines:
            baseline = result[:, [at]]
            result[:, span.start : span.stop] -= baseline
            result[:, :1] += baseline
        return result

    def in_table_units(self, coefficients: Floats) -> Floats:
        """Return the rows of coefficients that give the same logits from unscaled values."""
        polynomials: list[Polynomial] = [{(): 1.0}]
        polynomials += [each for group, _ in self.groups for each in group.unscaled()]
        places = {next(iter(each)): at for at, each in enumerate(polynomials)}
        by_term, result = coefficients.T.copy(), np.zeros(coefficients.T.shape)
        for at, polynomial in enumerate(polynomials):
            # Multiplying out (x − centre)/scale · z moves a part of its coefficient to that of z.
            (_, own), *lower = polynomial.items()
            result[at] += own * by_term[at]
            for names, factor in lower:
                result[places[names]] += factor * by_term[at]
        return np.ascontiguousarray(result.T)

    @property
    def _baselines(self) -> list[tuple[int, range]]:
        return [
            (span[each.levels.index(each.commonest)], span)
            for each, span in self.level_terms
            if each.commonest is not None
        ]


def sparse_matrix(parts: Sequence[SparseTerms]) -> Any:
    """Put the parts side by side, in a SciPy CSR array."""
    from scipy.sparse import csr_array

    edges = np.cumsum([0, *(each.width for each in parts)]).tolist()
    shifted = (each.terms + edge for each, edge in zip(parts, edges, strict=False))
    terms = np.stack([row for each in shifted for row in each], axis=1).ravel()
    values = np.stack([row for each in parts for row in each.values], axis=1).ravel()
    rows, few = parts[0].terms.shape[1], sum(len(each.terms) for each in parts)
    starts = np.arange(rows + 1, dtype=np.int32) * few
    matrix = csr_array((values, terms, starts), shape=(rows, edges[-1]))
    matrix.eliminate_zeros()
    return matrix


class Prior(Record):
    """A part of an additive model's penalty: some columns of a matrix T.

    The coefficients are β = T·γ, and the objective is Σ weight·cross-entropy + ½‖γ‖², with the
    intercept free. So a plain ridge with C = 1 on X·T has the same optimum. These columns are `std`
    times the Kronecker product of the matrices, or times the identity.
    """

    first_term: NonNegativeInt
    width: PositiveInt
    std: PositiveFloat
    matrices: list[list[list[float]]] = Field(default_factory=list)


def ridge_transform(priors: Sequence[Prior], terms: int) -> Any:
    """Build T, as a SciPy sparse array. Its first row and column are the intercept's."""
    from scipy.sparse import csc_array

    values, places, lengths = [np.ones(1)], [np.zeros(1, int)], [1]
    for prior in priors:
        if prior.matrices:
            matrix = reduce(np.kron, map(np.array, prior.matrices))
            values.append(prior.std * matrix.T.ravel())
            places.append(prior.first_term + np.tile(np.arange(len(matrix)), prior.width))
            lengths += [len(matrix)] * prior.width
        else:
            values.append(np.full(prior.width, prior.std))
            places.append(prior.first_term + np.arange(prior.width))
            lengths += [1] * prior.width
    parts = (np.concatenate(values), np.concatenate(places), np.cumsum([0, *lengths]))
    return csc_array(parts, shape=(terms, len(lengths)))


class RidgeBasis:
    """The matrix X·T of these priors, written out for solvers that need its Hessian.

    The columns of single levels come last and stay sparse. `order` gives each one's place in T.
    """

    def __init__(self, priors: Sequence[Prior], encoder: Encoder) -> None:
        whole = ridge_transform(priors, len(encoder.terms))
        first_terms = whole.indices[whole.indptr[:-1]]
        is_level = (np.diff(whole.indptr) == 1) & (first_terms >= encoder.dense_terms)
        self.order, self._dense_terms = np.argsort(is_level, kind="stable"), int((~is_level).sum())
        self.transform = whole[:, self.order]

    def design(self, block: Design) -> Design:
        edge, split = self._dense_terms, block.dense_terms
        of_dense = self.transform[:split, 1:edge].toarray()
        dense, sparse = block.dense @ of_dense[1:], None
        dense += of_dense[0]
        if block.sparse is not None:
            of_sparse = self.transform[split:, 1:edge].tocsr()
            # A sparse product is as full as `dense`, and takes several times its memory.
            for start in range(0, len(block), _PRODUCT_ROWS):
                rows = slice(start, start + _PRODUCT_ROWS)
                dense[rows] += (block.sparse[rows] @ of_sparse).toarray()
        if edge < len(self.order):
            sparse = (block.sparse @ self.transform[split:, edge:]).tocsr()
        return replace(block, dense=dense, sparse=sparse)

    def problem(self, problem: Problem) -> Problem:
        cells = problem.cells + problem.rows * (self._dense_terms - problem.dense_terms)
        blocks, terms = problem.blocks.derive(self.design).kept(), len(self.order)
        return Problem(blocks, problem.classes, problem.rows, terms, self._dense_terms, cells)

    def to_terms(self, ridge: Floats) -> Floats:
        return np.ascontiguousarray((self.transform @ ridge.T).T)
