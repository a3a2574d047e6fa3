"""A ridge within a cone, against SciPy's general minimiser."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit

from logitlab.solvers.design import Design, Problem
from logitlab.solvers.newton.constrained import Preconditioned, confine
from logitlab.solvers.newton.descent import Descent
from logitlab.solvers.objective import Iterate, Penalty


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tolerance", [1e-3, 1e-10])
def test_the_optimum_is_scipys_and_the_gap_is_a_bound(seed, tolerance):
    random = np.random.default_rng(seed)
    x = random.normal(size=(300, 8)) @ (np.eye(8) + random.normal(0, 0.3, (8, 8)))
    y = (random.random(300) < expit(x @ random.normal(size=8))).astype(np.int8)
    # There are more faces than coefficients, and all allow the direction of the ones.
    faces = np.column_stack([np.zeros(30), random.normal(0.5, 1, (30, 8))])
    faces *= np.sign(faces.sum(axis=1, keepdims=True)) / np.linalg.norm(faces, axis=1)[:, None]

    def objective(w):
        logits = w[0] + x @ w[1:]
        return (np.logaddexp(0, logits) - y * logits).sum() + w[1:] @ w[1:] / 2

    limit = LinearConstraint(faces, lb=0)
    best = minimize(objective, np.zeros(9), method="SLSQP", constraints=limit, tol=1e-12)

    problem, ridge = Problem.in_memory(Design(x, None, y), 2), Penalty.of(1, 0, np.ones(8))
    start = Iterate.at(problem, random.normal(size=(1, 9)))
    descent = Descent(problem, start, Preconditioned(lambda gradients: gradients / 50, (1, 9)))

    def violated(point):
        return faces[faces @ point < 0], np.full((faces @ point < 0).sum(), 1e-9)

    projection = confine(descent, violated)
    solution = descent.run(ridge, tolerance, 500)
    found = solution.coefficients[0]
    assert solution.converged
    assert (faces @ found).min() > -1e-12
    assert objective(found) - best.fun <= descent.gap(ridge, thorough=False) + 1e-4
    assert objective(found) == pytest.approx(best.fun, rel=max(tolerance, 1e-6))
    assert len(projection.rows)
    if tolerance < 1e-6:
        plane = LinearConstraint(projection.pull[None], 0, 0)
        flat = minimize(objective, np.zeros(9), method="SLSQP", constraints=plane, tol=1e-12)
        assert flat.fun == pytest.approx(best.fun, rel=1e-6)
