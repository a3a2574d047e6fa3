"""The other libraries' fits of our objective, each as a function of its tolerance."""

from contextlib import suppress
from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from scipy import sparse
from skglm import GeneralizedLinearEstimator
from skglm.datafits import Logistic
from skglm.penalties import L1_plus_L2
from skglm.solvers import ProxNewton
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss

WIDE = 1000  # columns
_INTERCEPT_SCALING = 100  # liblinear penalises the intercept, which this makes negligible


def by_column(matrix):
    """skglm and glum get the order that they work in, and the copy is not timed."""
    return sparse.csc_matrix(matrix) if sparse.issparse(matrix) else np.asfortranarray(matrix)


def skglm(rows, l2, l1, tol, **options):
    penalty = L1_plus_L2((l1 + l2) / rows, l1 / (l1 + l2))
    return GeneralizedLinearEstimator(
        Logistic(), penalty, ProxNewton(tol=tol, max_iter=200, **options)
    )


def compile_skglm():
    """So that no timing includes Numba's compiler."""
    matrix, labels = np.random.default_rng(0).random((20, 30)), np.arange(20) % 2
    for each in (matrix, sparse.csr_matrix(matrix)):
        skglm(20, 0.1, 0.1, 1e-4).fit(by_column(each), labels)


def single_fits(matrix, labels, l2, l1):
    """By name, the likeliest winner first, so that the others can be cut short."""
    rows, columns = matrix.shape
    classes, share = labels.max() + 1, l1 / (l1 + l2)

    def logistic(solver, tol, kind=LogisticRegression, **options):
        model = kind(C=1 / (l1 + l2), l1_ratio=share, solver=solver, tol=tol, max_iter=10_000)
        return model.set_params(**options)

    def glum(tol):
        return GeneralizedLinearRegressor(
            family="binomial", alpha=l2 / rows, l1_ratio=0, gradient_tol=tol, max_iter=1000
        )

    if l1:
        peers = {"skglm": partial(skglm, rows, l2, l1)} if classes == 2 else {}
        peers["saga"] = partial(logistic, "saga")
    else:
        solvers = ["newton-cholesky", "lbfgs", "newton-cg"]
        is_large = columns * classes > 2 * WIDE or classes > 10
        peers = {name: partial(logistic, name) for name in solvers[:: -1 if is_large else 1]}
        with suppress(ImportError):  # it exists only for x86
            from sklearnex.linear_model import LogisticRegression as Intelex

            peers |= {f"intelex {s}": partial(logistic, s, kind=Intelex) for s in solvers[1:]}
        if classes == 2:
            peers |= {"glum": glum} if rows > columns else {"skglm": partial(skglm, rows, l2, 0)}
    if classes == 2 and not (l1 and l2):
        peers["liblinear"] = partial(logistic, "liblinear", intercept_scaling=_INTERCEPT_SCALING)
    return peers


class SkglmPath:
    """Warm starts along the grid in each fold, and a fit of all rows at the best value."""

    _TOL = 1e-6  # its default ends a weak lasso before it has begun

    def __init__(self, grid, folds):
        self._grid, self._folds = grid, folds

    def fit(self, matrix, labels):
        losses = np.zeros(len(self._grid))
        for learning, judging in self._folds:
            part, held_out = by_column(matrix[learning]), matrix[judging]
            model = skglm(len(learning), 0, 1, self._TOL, warm_start=True)
            for at, l1 in enumerate(self._grid):
                model.penalty = L1_plus_L2(l1 / len(learning), 1.0)
                model.fit(part, labels[learning])
                logits = held_out @ model.coef_.ravel() + model.intercept_
                losses[at] += log_loss(labels[judging], (1 + np.tanh(logits / 2)) / 2)
        best = skglm(len(labels), 0, self._grid[losses.argmin()], self._TOL)
        return best.fit(by_column(matrix), labels)


def cross_validations(penalty, grid, folds, shape):
    """As `single_fits`, but at their default tolerance of 1e-4, which is looser than ours."""
    share, (rows, columns) = float(penalty == "l1"), shape
    options = {"Cs": 1 / grid, "cv": folds, "l1_ratios": (share,), "scoring": "neg_log_loss"}
    options |= {"max_iter": 10_000, "use_legacy_attributes": False}
    peers = {}
    if columns < WIDE:
        peers["glum CV"] = partial(
            GeneralizedLinearRegressorCV,
            family="binomial",
            alphas=grid / rows,
            l1_ratio=share,
            cv=folds,
        )
    elif share:
        peers["skglm, warm starts"] = partial(SkglmPath, grid, folds)
    for solver in ("liblinear", "saga") if share else ("lbfgs", "newton-cholesky"):
        peers[f"LogisticRegressionCV, {solver}"] = partial(
            LogisticRegressionCV, solver=solver, intercept_scaling=_INTERCEPT_SCALING, **options
        )
    return peers
