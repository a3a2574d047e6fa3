"""The encoded matrix X = [1 | dense | sparse], one block of rows at a time.

The column of ones is never stored. Coefficients have one row for each logit and one column for
each term, the intercept first. Two classes have one logit; more have one each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from operator import methodcaller
from typing import Any

import numpy as np

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.blocks import Blocks, LocalBlocks

_CACHE_CELLS = 2**19  # 4 MB, so that the gradient finds in cache what the logits have just read
_BLOCK_CELLS = 2**22  # 32 MB: what a thread holds at once
GATHERED_CELLS = 2**23  # 64 MB, which always fits in memory
_MOST_SMALL_BLOCKS = 8  # below that size, only as many blocks as keep a few threads busy
_THREAD_CELLS = 2**20  # a pass over fewer ends before another thread has woken


@dataclass(frozen=True)
class Design:
    """A block of rows of X, with their labels and weights."""

    dense: Floats  # float32 too, which `cache_blocks` widens
    sparse: Any  # a SciPy CSR array, or None
    labels: Integers
    weights: Floats | None = None
    inflation: Floats | None = None  # in a sample: the rows that each stands for, by its weight

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def dense_terms(self) -> int:
        return 1 + self.dense.shape[1]

    @property
    def terms(self) -> int:
        return self.dense_terms + (0 if self.sparse is None else self.sparse.shape[1])

    @property
    def cells(self) -> int:
        return len(self) + self.dense.size + (0 if self.sparse is None else self.sparse.nnz)

    @cached_property
    def _transposed(self) -> Any:
        """The transpose copies no numbers, but making it takes as long as a small product."""
        return self.sparse.T

    def __sizeof__(self) -> int:
        """Our memory budget and Dask's both ask this what keeping the block costs."""
        stored = 0 if self.sparse is None else 12 * self.sparse.nnz
        return self.dense.nbytes + stored + 16 * len(self)

    def take(self, rows: Integers | slice) -> "Design":
        by_row = not isinstance(rows, slice) and self.dense.flags.c_contiguous
        return replace(
            self,
            dense=self.dense.take(rows, axis=0) if by_row else self.dense[rows],  # type: ignore[arg-type]
            sparse=None if self.sparse is None else self.sparse[rows],
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            inflation=None if self.inflation is None else self.inflation[rows],
        )

    def split(self, count: int) -> list["Design"]:
        if count <= 1:
            return [self]
        edges = [len(self) * at // count for at in range(count + 1)]
        return [self.take(slice(start, stop)) for start, stop in pairwise(edges)]

    def cache_blocks(self, logits: int = 1) -> Iterator["Design"]:
        """Yield the rows as float64, in blocks that fit the cache along with their logits."""
        cells = len(self) * (self.dense.shape[1] + 4 * logits)
        # Slicing a sparse matrix copies it, which costs more than the cache would save.
        size = _CACHE_CELLS if self.sparse is None else 2 * _BLOCK_CELLS
        for rows in self.split(math.ceil(cells / size)):
            is_wide = rows.dense.dtype == np.float64
            yield rows if is_wide else replace(rows, dense=rows.dense.astype(np.float64))

    def select(self, terms: Mask) -> "Design":
        """Keep only these terms, which must include the intercept."""
        if terms.all():
            return self
        split = self.dense_terms
        sparse = self.sparse[:, terms[split:]] if terms[split:].any() else None
        columns = np.flatnonzero(terms[1:split])
        by_row = self.dense.flags.c_contiguous
        dense = self.dense.take(columns, axis=1) if by_row else self.dense[:, columns]
        return Design(dense, sparse, self.labels, self.weights, self.inflation)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def reweighted(self, factors: Floats) -> "Design":
        return replace(self, weights=self.weighted(factors))

    def inflated(self, factors: Floats) -> "Design":
        """Make the rows a sample, in which each stands for so many rows."""
        inflation = factors if self.inflation is None else factors * self.inflation
        return replace(self, weights=self.weighted(factors), inflation=inflation)

    def mapped(self, function: Callable[[Floats], Floats]) -> "Design":
        """Apply a function to each value. It must leave zeros as they are."""
        sparse = self.sparse
        if sparse is not None:
            sparse = type(sparse)(
                (function(sparse.data), sparse.indices, sparse.indptr), sparse.shape
            )
        return replace(self, dense=function(self.dense), sparse=sparse)

    def squared(self) -> "Design":
        return self.mapped(np.square)

    def logits(self, coefficients: Floats) -> Floats:
        """Compute W·Xᵀ, of shape (logits, rows)."""
        split = self.dense_terms
        result = _product(coefficients[:, 1:split], self.dense.T)
        result += coefficients[:, :1]
        if self.sparse is not None:
            result += (self.sparse @ coefficients[:, split:].T).T
        return result

    def project(self, values: Floats) -> Floats:
        """Compute V·X, of shape (len(values), terms), for values of shape (any, rows)."""
        parts = [values.sum(axis=1, keepdims=True), _product(values, self.dense)]
        if self.sparse is not None:
            parts.append((self._transposed @ values.T).T)
        return np.concatenate(parts, axis=1)

    def square_sums(self) -> Floats:
        """Compute Σ weight·x² for each term."""
        if self.sparse is not None or self.weights is not None:
            return self.squared().project(self.weighted(np.ones((1, len(self)))))[0]
        return np.append(len(self), np.einsum("ij,ij->j", self.dense, self.dense))

    def gram(self, weights: Floats, head: int, precision: type = np.float64) -> Floats:
        """Compute the first `head` rows of Xᵀ·diag(weights)·X: those of the dense terms, or all.

        `precision` is that of the dense terms' products, which take half the time in float32.
        """
        root = np.sqrt(weights, dtype=precision)
        scaled = np.multiply(self.dense, root[:, None], dtype=precision)
        split = self.dense_terms
        result = np.empty((head, self.terms))
        result[0, 0] = weights.sum()
        result[0, 1:split] = result[1:split, 0] = np.dot(root, scaled)
        result[1:split, 1:split] = np.dot(scaled.T, scaled)  # NumPy computes only half of this
        if self.sparse is not None:
            scaled *= root[:, None]
            result[0, split:] = self._transposed @ weights
            result[1:split, split:] = (self._transposed @ scaled).T
            if head > split:
                rows = self.sparse.copy()
                rows.data *= np.repeat(weights, np.diff(rows.indptr))
                result[split:, :split] = result[:split, split:].T
                result[split:, split:] = (self._transposed @ rows).toarray()
        return result

    def matrix(self, sparse: bool = False) -> Any:
        """Return X without its ones, for libraries that take a single matrix."""
        if sparse:
            from scipy.sparse import csr_array, hstack

            parts = [csr_array(part) for part in (self.dense, self.sparse) if part is not None]
            return hstack(parts, format="csr")
        if self.sparse is None:
            return self.dense
        stored, split = self.sparse, self.dense.shape[1]
        shifted = (stored.data, stored.indices + split, stored.indptr)
        result = type(stored)(shifted, (len(self), self.terms - 1)).toarray()
        result[:, :split] = self.dense
        return result

    def matrix_with_ones(self, sparse: bool = False) -> Any:
        ones = np.ones((len(self), 1))
        return replace(self, dense=np.hstack([ones, self.dense])).matrix(sparse)


@dataclass(frozen=True)
class TransformedDesign(Design):
    """X·T, where T is a sparse matrix whose first column is the intercept's.

    An additive model's penalty is a plain ridge on this matrix, and a linear model is the case
    T = I. X·T is dense and ten times the size of X, so passes multiply by X and by T in turn.
    """

    transform: Any = None

    @classmethod
    def of(cls, transform: Any, block: Design) -> "TransformedDesign":
        return cls(block.dense, block.sparse, block.labels, block.weights, None, transform)

    def logits(self, coefficients: Floats) -> Floats:
        return super().logits(np.ascontiguousarray((self.transform @ coefficients.T).T))

    def project(self, values: Floats) -> Floats:
        return super().project(values) @ self.transform

    def select(self, terms: Mask) -> Design:
        columns = self.transform[:, np.flatnonzero(terms)[1:]].T.toarray()
        return Design(super().logits(columns).T, None, self.labels, self.weights, self.inflation)


def _product(left: Floats, matrix: Floats) -> Floats:
    """`dot` lets other threads run, which `@` does only for large results, but it copies strips."""
    return np.dot(left, matrix) if matrix.flags.forc else left @ matrix


def concatenate(designs: Sequence[Design]) -> Design:
    if len(designs) == 1:
        return designs[0]
    sparse = weights = inflation = None
    if designs[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([design.sparse for design in designs], format="csr")
    if any(design.weights is not None for design in designs):
        weights = np.concatenate([design.weighted(np.ones(len(design))) for design in designs])
    if designs[0].inflation is not None:
        inflation = np.concatenate([np.asarray(design.inflation) for design in designs])
    dense = np.concatenate([design.dense for design in designs])
    labels = np.concatenate([design.labels for design in designs])
    return Design(dense, sparse, labels, weights, inflation)


@dataclass(frozen=True, slots=True)
class Problem:
    """The training rows, and the sizes by which a solver plans its work."""

    blocks: Blocks[Design]
    classes: int
    rows: int
    terms: int
    dense_terms: int
    cells: int  # stored entries of X

    @classmethod
    def in_memory(cls, design: Design, classes: int) -> "Problem":
        """Cut the rows into blocks by their size alone, so that no result depends on the cores."""
        work = design.cells * max(1, classes // 2)
        for_threads = min(work // _THREAD_CELLS, _MOST_SMALL_BLOCKS)
        count = max(for_threads, math.ceil(design.cells / _BLOCK_CELLS))
        if count > 1:
            count += count % 2  # so that two cores finish together
        blocks = LocalBlocks.of(design.split(min(count, len(design))))
        return cls(blocks, classes, len(design), design.terms, design.dense_terms, design.cells)

    def select(self, terms: Mask) -> "Problem":
        if terms.all():
            return self
        dense = int(terms[: self.dense_terms].sum())
        return replace(
            self,
            blocks=self.blocks.derive(methodcaller("select", terms)).kept(),
            terms=int(terms.sum()),
            dense_terms=dense,
            cells=self.cells - self.rows * (self.dense_terms - dense),
        )

    def gathered(self, terms: Mask) -> "Problem":
        """Select terms and, if they are few, copy them to this process, for quick passes."""
        dense = self.rows * int(terms[: self.dense_terms].sum())
        if terms.all() or max(dense, self.cells - self.rows * self.dense_terms) > GATHERED_CELLS:
            return self.select(terms)
        return self.collected(methodcaller("select", terms))

    def collected(self, function: Callable[[Design], Design]) -> "Problem":
        """Apply a function that shrinks each block, and hold the results in this process."""
        parts = list(self.blocks.map(function))
        if len(parts) == 1 or min(part.cells for part in parts) < _CACHE_CELLS // 4:
            return Problem.in_memory(concatenate(parts), self.classes)
        # These make good blocks as they are, and joining them would copy them on one core.
        rows, cells, first = sum(map(len, parts)), sum(part.cells for part in parts), parts[0]
        sizes = rows, first.terms, first.dense_terms, cells
        return Problem(LocalBlocks.of(parts), self.classes, *sizes)

    def every(self, stride: int) -> "Problem":
        """Keep one row in so many, with no change to their weights."""
        blocks = self.blocks.derive(methodcaller("take", slice(None, None, stride)))
        return replace(self, blocks=blocks, rows=self.rows // stride, cells=self.cells // stride)

    def transformed(self, transform: Any) -> "Problem":
        """Return the problem whose matrix is X·T."""
        blocks: Blocks[Design] = self.blocks.derive(partial(TransformedDesign.of, transform))
        return replace(
            self, blocks=blocks, terms=transform.shape[1], dense_terms=transform.shape[1]
        )

    def reweighted(self, class_factors: Floats | None) -> "Problem":
        return replace(self, blocks=by_class_weight(self.blocks, class_factors))

    @property
    def logits(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def zeros(self) -> Floats:
        return np.zeros((self.logits, self.terms))


def by_class_weight(blocks: Blocks[Design], factors: Floats | None) -> Blocks[Design]:
    return blocks if factors is None else blocks.derive(partial(_by_class, factors))


def _by_class(factors: Floats, block: Design) -> Design:
    return block.reweighted(factors[block.labels])
