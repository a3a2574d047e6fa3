"""Linear algebra: centred columns, a safe Cholesky factor, the information, dependent terms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.base.errors import LogitlabError
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.objective import exact_hessian

_FAR = 30  # a column that lies so many ranges from zero costs a Hessian about four digits
_SAMPLE_ROWS, _SAMPLE_CELLS = (8, 64), 2**13  # a median comes from so many cells, in 8 to 64 rows
_OUTLYING_ONE_IN = 16  # rows are trimmed at each end, so that a huge cell can't widen the range
MOST_COEFFICIENTS = 4000  # in any matrix of coefficients by coefficients
_LEAST_PIVOT = 1e-9  # share of its diagonal entry that leaves a solve enough digits
_NO_CURVATURE = 1e-150  # only rows that are fitted with certainty have this little
_UNEXPLAINED = 1e-11  # share of a term's sum of squares below which the rest is rounding


@dataclass(frozen=True, slots=True)
class Centring:
    """Moves columns that lie far from zero, such as timestamps, to where rounding can't hide
    them. The intercept is free, so this changes neither the objective nor any slope."""

    offsets: Floats | None  # for each dense column; None when none needs to move

    @classmethod
    def of(cls, problem: Problem) -> "Centring":
        """Centre on about the median. That costs a copy in each pass, so only far columns move."""
        rows = np.sort(next(rows for rows in problem.blocks.map(_some_rows) if len(rows)), axis=0)
        middle = rows[len(rows) // 2].astype(np.float64)
        outlying = round(len(rows) / _OUTLYING_ONE_IN + 0.01)
        ends = rows[[outlying, -1 - outlying]]
        offsets = np.where(_is_far(middle, ends), middle, 0)
        # A standardised rare indicator looks constant in a few rows, but needs no moving.
        unsure = np.flatnonzero((offsets != 0) & (ends[0] == ends[1]))
        if len(unsure):
            for far in problem.blocks.map(partial(_stays_far, unsure, offsets[unsure])):
                offsets[unsure] *= far
                if not offsets[unsure].any():
                    break
        return cls(offsets if offsets.any() else None)

    def problem(self, problem: Problem) -> Problem:
        if self.offsets is None:
            return problem
        return replace(problem, blocks=problem.blocks.derive(self.design))

    def design(self, block: Design) -> Design:
        return block if self.offsets is None else replace(block, dense=block.dense - self.offsets)

    def apply(self, coefficients: Floats, direction: int = 1) -> Floats:
        """Return the coefficients that give the same logits on the moved columns."""
        if self.offsets is None:
            return coefficients
        moved = coefficients.copy()
        moved[..., 0] += direction * (moved[..., 1 : 1 + len(self.offsets)] @ self.offsets)
        return moved

    def undo(self, coefficients: Floats) -> Floats:
        return self.apply(coefficients, -1)


def _is_far(values: Floats, rows: Floats) -> Mask:
    with np.errstate(invalid="ignore"):
        return np.abs(rows - values).max(axis=0, initial=0) < np.abs(values) / _FAR


def _stays_far(columns: Integers, values: Floats, block: Design) -> Mask:
    return _is_far(values, block.dense[:, columns])


def _some_rows(block: Design) -> Floats:
    fewest, most = _SAMPLE_ROWS
    rows = min(max(_SAMPLE_CELLS // block.dense_terms, fewest), most)
    return block.dense[:: max(1, len(block) // rows)][:rows]


class Cholesky:
    """The factor of A + jitter·diag(A), with the least jitter that leaves every pivot sound.

    The jitter is relative to the diagonal, so the columns' units never matter.
    """

    def __init__(self, matrix: Floats) -> None:
        diagonal = matrix.diagonal()
        # LAPACK wants column-major storage, and a symmetric matrix is its own transpose.
        self._factor, failed = dpotrf(matrix.T, lower=True)
        self.jitter = 0.0
        while failed or not (self._factor.diagonal() ** 2 >= 1e-14 * diagonal).all():
            self.jitter = max(100 * self.jitter, 1e-13)
            if self.jitter > 1e3:
                raise LogitlabError(
                    "the fit overflowed: a column or a weight is too large to square. Rescale it."
                )
            padding = np.diag(np.where(diagonal > 0, self.jitter * diagonal, 1.0))
            self._factor, failed = dpotrf((matrix + padding).T, lower=True)

    @property
    def pivots(self) -> Floats:
        return self._factor.diagonal() ** 2

    @property
    def lower(self) -> Floats:
        return self._factor

    def solve(self, right: Floats) -> Floats:
        return dpotrs(self._factor, right, lower=True)[0]

    def inverse(self) -> Floats:
        half = dpotri(self._factor, lower=True)[0]
        whole = half + half.T
        np.fill_diagonal(whole, half.diagonal())
        return whole


@dataclass(frozen=True, slots=True)
class Information:
    """The Fisher information of a fit without a penalty. Of several classes, the first is the
    reference, and its `held` coefficients stay fixed."""

    matrix: Floats
    factor: Cholesky
    held: int

    @classmethod
    def at(cls, problem: Problem, coefficients: Floats) -> "Information":
        held = 0 if problem.classes == 2 else problem.terms
        matrix = exact_hessian(problem, coefficients)[held:, held:]
        return cls(matrix, Cholesky(matrix), held)

    def newton_step(self, gradient: Floats) -> Floats:
        step = -self.factor.solve(gradient.ravel()[self.held :])
        return np.pad(step, (self.held, 0)).reshape(gradient.shape)

    def shortest_move(self, functionals: Floats, changes: Floats) -> Floats:
        """Find the flattened move that changes these linear functions so, at the least loss."""
        reach = self.factor.solve(functionals[:, self.held :].T)
        move = reach @ np.linalg.solve(functionals[:, self.held :] @ reach, changes)
        return np.pad(move, (self.held, 0))

    def covariance(self) -> Floats:
        """The result covers all flattened coefficients, with zeros for those held fixed."""
        return np.pad(self.factor.inverse(), (self.held, 0))

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.factor.pivots).sum())

    @property
    def is_well_conditioned(self) -> bool:
        least = np.maximum(_LEAST_PIVOT * self.matrix.diagonal(), _NO_CURVATURE)
        return self.factor.jitter == 0 and bool((self.factor.pivots > least).all())


def _block_gram(block: Design) -> Floats:
    """Sum XᵀX over the rows that have any weight."""
    parts = (
        rows.gram(np.sign(rows.weighted(np.ones(len(rows)))), rows.terms)
        for rows in block.cache_blocks()
    )
    return np.asarray(sum(parts))


def dependent_terms(problem: Problem) -> dict[int, list[int]]:
    """Find each term that earlier ones add up to, and those terms. As in R, the later gives way."""
    gram = Centring.of(problem).problem(problem).blocks.sum(_block_gram)
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    cosines = gram / sizes / sizes[:, None]
    whole = Cholesky(cosines)
    if whole.jitter == 0 and whole.pivots.min() > _UNEXPLAINED:
        return {}

    factor = np.zeros_like(cosines)
    kept: list[int] = []
    dependent = {}
    for term in range(len(cosines)):
        rank = len(kept)
        column = cosines[term:, term] - factor[term:, :rank] @ factor[term, :rank]
        if column[0] > _UNEXPLAINED:
            factor[term:, rank] = column / np.sqrt(column[0])
            kept.append(term)
        else:
            shares = solve_triangular(factor[kept, :rank].T, factor[term, :rank])
            dependent[term] = [kept[at] for at in np.flatnonzero(np.abs(shares) > 1e-5)]
    return dependent


@dataclass(frozen=True, slots=True)
class KeptTerms:
    """The terms that are fitted, when others are held at zero."""

    mask: Mask

    @classmethod
    def without(cls, dropped: Iterable[int], terms: int) -> "KeptTerms":
        mask = np.ones(terms, bool)
        mask[list(dropped)] = False
        return cls(mask)

    def among(self, terms: list[int]) -> Integers:
        """Find the places of these terms among the kept ones."""
        return np.flatnonzero(np.isin(np.flatnonzero(self.mask), terms))

    def scatter(self, values: Floats) -> Floats:
        """Spread values for the kept terms over all terms, with zeros between."""
        full = np.zeros((len(values), len(self.mask)))
        full[:, self.mask] = values
        return full
