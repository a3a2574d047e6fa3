"""The Fisher information of a fit without a penalty, where one class must be the reference."""

from dataclasses import dataclass

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.logistic.cholesky import Cholesky
from logitlab.logistic.design import Problem
from logitlab.logistic.loss import exact_hessian

MOST_COEFFICIENTS = 4000  # in any matrix of coefficients by coefficients
_LEAST_PIVOT = 1e-9  # share of its diagonal entry that leaves a solve enough digits
_NO_CURVATURE = 1e-150  # only rows that are fitted with certainty have this little


@dataclass(frozen=True, slots=True)
class Information:
    """Over the coefficients of every class but the first, which are held fixed."""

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
        """The flattened move that changes these linear functions so, at the least loss."""
        reach = self.factor.solve(functionals[:, self.held :].T)
        move = reach @ np.linalg.solve(functionals[:, self.held :] @ reach, changes)
        return np.pad(move, (self.held, 0))

    def covariance(self) -> Floats:
        """Over all flattened coefficients, with zeros for those held fixed."""
        return np.pad(self.factor.inverse(), (self.held, 0))

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.factor.pivots).sum())

    @property
    def is_well_conditioned(self) -> bool:
        least = np.maximum(_LEAST_PIVOT * self.matrix.diagonal(), _NO_CURVATURE)
        return self.factor.jitter == 0 and bool((self.factor.pivots > least).all())
