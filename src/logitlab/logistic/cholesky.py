"""Solving with symmetric matrices that may be singular."""

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf, dpotri, dpotrs

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError


class Cholesky:
    """The factor of A + jitter·diag(A), with the least jitter that leaves every pivot sound.

    The jitter is relative to the diagonal, so the columns' units never matter.
    """

    def __init__(self, matrix: Floats) -> None:
        diagonal = matrix.diagonal()
        # LAPACK wants column-major storage, and a symmetric matrix is its own transpose.
        self._factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        self.jitter = 0.0
        while failed or not (self._factor.diagonal() ** 2 >= 1e-14 * diagonal).all():
            self.jitter = max(100 * self.jitter, 1e-13)
            if self.jitter > 1e3:
                raise LogitlabError(
                    "the fit overflowed: a column or a weight is too large to square. Rescale it."
                )
            padding = np.diag(np.where(diagonal > 0, self.jitter * diagonal, 1.0))
            self._factor, failed = dpotrf((matrix + padding).T, lower=True, clean=False)

    @property
    def pivots(self) -> Floats:
        return self._factor.diagonal() ** 2

    def solve(self, right: Floats) -> Floats:
        return dpotrs(self._factor, right, lower=True)[0]

    def inverse(self) -> Floats:
        lower = np.tril(dpotri(self._factor, lower=True)[0])
        return lower + np.tril(lower, -1).T


def least_eigenvalue(matrix: Floats) -> float:
    """Roughly, and erring low, of the matrix scaled to a unit diagonal."""
    sizes = np.sqrt(matrix.diagonal())
    if not (np.isfinite(matrix).all() and sizes.all()):
        return 0.0
    factor, failed = dpotrf((matrix / sizes / sizes[:, None]).T, lower=True, clean=False)
    return 0.0 if failed else dpocon(factor, 1.0, uplo="L")[0]
