"""Simulated problems for the solver: tall, small, wide, and with many classes."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import logsumexp


def draw_labels(logits, random):
    if logits.shape[1] == 1:
        logits = np.column_stack([np.zeros(len(logits)), logits])
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def objective(model, matrix, labels, l2=1.0, l1=0.0):
    slopes = np.atleast_2d(model.coef_).astype(np.float64)
    logits = matrix @ slopes.T + model.intercept_
    if len(slopes) == 1:
        logits = np.column_stack([np.zeros(len(logits)), logits])
    losses = logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]
    return losses.sum() + l2 / 2 * (slopes**2).sum() + l1 * np.abs(slopes).sum()


def correlated_columns(rows, columns, random):
    """A few shared factors over a chain of neighbours, as in measurements of one object."""
    steps = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    loadings = random.standard_normal((columns, 4))
    covariance = 0.9**steps + loadings @ loadings.T / 2
    sizes = np.sqrt(covariance.diagonal())
    root = np.linalg.cholesky(covariance / sizes / sizes[:, None])
    return random.standard_normal((rows, columns)) @ root.T


def dense(rows, columns, random, classes=2, correlated=False):
    shape = (rows, columns)
    matrix = correlated_columns(*shape, random) if correlated else random.standard_normal(shape)
    slopes = random.standard_normal((columns, 1 if classes == 2 else classes))
    logits = matrix @ slopes
    return matrix, draw_labels(1.5 * logits / logits.std(), random)


def awkward(rows, columns, random):
    """Sorted by label, with a rare class, rare columns and heavy tails."""
    matrix = random.standard_t(3, (rows, columns))
    matrix[:, : columns // 6] = random.random((rows, columns // 6)) < 3e-4
    slopes = random.standard_normal((columns, 1)) / np.sqrt(columns)
    slopes[: columns // 6] *= 10
    labels = draw_labels(matrix @ slopes - 5.5, random)
    order = np.argsort(labels, kind="stable")
    return matrix[order], labels[order]


def one_hot(rows, random, levels=(5, 15, 30, 50, 200, 500, 1500, 3000)):
    shares = [1 / np.arange(1, count + 1) for count in levels]
    codes = np.column_stack([random.choice(len(s), rows, p=s / s.sum()) for s in shares])
    codes = (codes + np.cumsum([0, *levels[:-1]])).astype(np.int32)
    starts = np.arange(0, codes.size + 1, len(levels), dtype=np.int32)
    matrix = sparse.csr_matrix((np.ones(codes.size), codes.ravel(), starts), (rows, sum(levels)))
    return matrix, draw_labels(matrix @ random.normal(0, 0.5, (sum(levels), 1)), random)


def wide(rows, columns, random, correlated=False):
    """20 columns matter. Correlated ones share factors, and follow their neighbours."""
    matrix = random.standard_normal((columns, rows))
    if correlated:
        for at in range(1, columns):
            matrix[at] = 0.8 * matrix[at - 1] + 0.6 * matrix[at]
        matrix += 0.3 * random.standard_normal((columns, 4)) @ random.standard_normal((4, rows))
    logits = matrix[:: columns // 20][:20].T @ random.standard_normal((20, 1))
    return np.ascontiguousarray(matrix.T), draw_labels(2.5 * logits / logits.std(), random)


def words(rows, columns, random, is_even=False):
    """Sparse: 60 words a row, some far commoner than others unless `is_even`."""
    shares = np.ones(columns) if is_even else 1 / np.arange(10, columns + 10)
    codes = random.choice(columns, 60 * rows, p=shares / shares.sum())
    cells = (np.ones(codes.size), (np.repeat(np.arange(rows), 60), codes))
    matrix = sparse.csr_matrix(cells, (rows, columns))
    logits = matrix @ (random.standard_normal((columns, 1)) * (random.random((columns, 1)) < 0.05))
    return matrix, draw_labels(2.5 * (logits - logits.mean()) / logits.std(), random)


def unscaled(make, random):
    """The same problem with each column in its own units, away from zero where it is dense."""
    matrix, labels = make(random)
    units = 10 ** random.uniform(-1, 2, matrix.shape[1])
    if sparse.issparse(matrix):
        return sparse.csr_matrix(matrix.multiply(np.sqrt(units))), labels
    matrix += random.uniform(0, 3, matrix.shape[1])
    matrix *= units
    return matrix, labels


def converted(make, convert, random):
    matrix, labels = make(random)
    return convert(matrix), labels


SCALED: dict[str, Callable] = {
    "800k × 80, independent": partial(dense, 800_000, 80),
    "800k × 80, correlated": partial(dense, 800_000, 80, correlated=True),
    "2.5M × 16": partial(dense, 2_500_000, 16),
    "80k × 450": partial(dense, 80_000, 450),
    "600k × 60, awkward": partial(awkward, 600_000, 60),
    "200k × 40, 7 classes": partial(dense, 200_000, 40, classes=7),
    "400k × 5,300 one-hot": partial(one_hot, 400_000),
}
LARGE = SCALED | {f"{name}, unscaled": partial(unscaled, make) for name, make in SCALED.items()}
SMALL = {
    "100 × 4": partial(dense, 100, 4),
    "500 × 10, correlated": partial(dense, 500, 10, correlated=True),
    "1,000 × 8, 3 classes": partial(dense, 1000, 8, classes=3),
    "3,000 × 25": partial(dense, 3000, 25),
    "5,000 × 50, correlated": partial(dense, 5000, 50, correlated=True),
}
_MEDIUM = partial(dense, 500_000, 50, correlated=True)
OTHER = {
    "1M × 100, correlated": partial(dense, 1_000_000, 100, correlated=True),
    "500k × 50, column-major": partial(converted, _MEDIUM, np.asfortranarray),
    "500k × 50, float32": partial(converted, _MEDIUM, lambda matrix: matrix.astype(np.float32)),
}


def _penalised(name, make, *penalties):
    return {f"{name}, l2 {l2}, l1 {l1}": (make, l2, l1) for l2, l1 in penalties}


_CORRELATED = partial(wide, correlated=True)
WIDE = (
    _penalised("200 × 1,000", partial(wide, 200, 1000), (0, 5), (0, 0.1), (1, 0))
    | _penalised("250 × 1,200, correlated", partial(_CORRELATED, 250, 1200), (0, 0.02), (10, 0))
    | _penalised("300 × 8,000", partial(wide, 300, 8000), (0, 15), (0, 2), (1, 1), (1, 0))
    | _penalised("200 × 15,000, correlated", partial(_CORRELATED, 200, 15_000), (0, 0.05), (1, 0))
    | _penalised("1,000 × 5,000, correlated", partial(_CORRELATED, 1000, 5000), (1, 1), (100, 0))
    | _penalised("5,000 × 2,000", partial(wide, 5000, 2000), (0, 5))
    | _penalised("5,000 × 20,000", partial(wide, 5000, 20_000), (0, 40), (100, 0))
    | _penalised("500 × 5,000, sparse", partial(words, 500, 5000, is_even=True), (0, 0.5), (1, 0))
    | _penalised("5,000 × 20,000, sparse", partial(words, 5000, 20_000), (0, 1), (0.1, 0.1), (1, 0))
)
_CLASSES = partial(dense, correlated=True)
MANY_CLASSES = (
    _penalised("50k × 30, 30 classes", partial(dense, 50_000, 30, classes=30), (1, 0), (0, 5))
    | _penalised("30k × 50, 100 classes", partial(dense, 30_000, 50, classes=100), (1, 0))
    | _penalised(
        "10k × 20, 50 classes, correlated",
        partial(_CLASSES, 10_000, 20, classes=50),
        (1, 0),
        (0, 2),
    )
)
CROSS_VALIDATED = {
    "2,000 × 20": partial(dense, 2000, 20, correlated=True),
    "100,000 × 50": partial(dense, 100_000, 50, correlated=True),
    "200 × 2,000": partial(_CORRELATED, 200, 2000),
    "1,000 × 10,000, sparse": partial(words, 1000, 10_000),
}
