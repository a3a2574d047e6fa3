"""`LogitClassifier.fit` against each peer, all to a relative objective gap of 1e-8.

Each peer gets its loosest tolerance that reaches the gap, and its better number of threads.
"""

import os
import time
import tracemalloc
import warnings
from contextlib import suppress
from functools import partial
from statistics import geometric_mean

import numpy as np
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV
from scipy import sparse
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import simulated
from logitlab import LogitClassifier
from simulated import objective
from timing import best_time, heading, in_child, report

GAP = 1e-8
THREADS = sorted({1, os.cpu_count()}, reverse=True)


def _glum(tol, rows):
    return GeneralizedLinearRegressor(
        family="binomial", alpha=1 / rows, l1_ratio=0, gradient_tol=tol, max_iter=1000
    )


def _logistic(kind, solver, tol, rows, **options):
    return kind(solver=solver, tol=tol, max_iter=10_000, **options)


PEERS = {
    name: partial(_logistic, LogisticRegression, name)
    for name in ("newton-cholesky", "lbfgs", "newton-cg")
}
with suppress(ImportError):  # it exists only for x86
    from sklearnex.linear_model import LogisticRegression as Intelex

    PEERS |= {f"intelex {s}": partial(_logistic, Intelex, s) for s in ("lbfgs", "newton-cg")}
BINARY_PEERS = {
    "glum": _glum,
    # liblinear penalises the intercept, which a large scale makes negligible.
    "liblinear": partial(_logistic, LogisticRegression, "liblinear", intercept_scaling=100),
}


def _trial(make, matrix, labels, threads, optimum):
    """Seconds, and the gap that was left. Only a fit that closes it is timed in earnest."""
    warnings.simplefilter("ignore")
    with threadpool_limits(threads):
        start = time.perf_counter()
        model = make().fit(matrix, labels)
        seconds = time.perf_counter() - start
        gap = objective(model, matrix, labels) / optimum - 1
        if gap <= GAP and seconds < 3:
            seconds = min(seconds, best_time(lambda: make().fit(matrix, labels), 1.0, 2))
        return seconds, gap


def _fastest_peer(matrix, labels, optimum):
    peers = PEERS | (BINARY_PEERS if labels.max() == 1 else {})
    # The likeliest winner goes first, so that the others can be cut short.
    first = "newton-cg" if matrix.shape[1] > 1000 else "newton-cholesky"
    best = ("none", 30.0)
    for name, make in ({first: None} | peers).items():
        exponent = 2.0
        while exponent <= 12:
            fit = partial(_trial, partial(make, 10**-exponent, len(labels)), matrix, labels)
            timeout = 2.5 + 5 * best[1]
            seconds, gap = in_child(partial(fit, THREADS[0], optimum), timeout) or (np.inf, 1)
            if seconds > 2 * best[1] + 0.2:
                break
            if gap <= GAP:
                others = (in_child(partial(fit, count, optimum), timeout) for count in THREADS[1:])
                seconds = min([seconds, *(each[0] for each in others if each and each[1] <= GAP)])
                best = min(best, (name, seconds), key=lambda pair: pair[1])
                break
            exponent += 1 if gap > 1e4 * GAP else 0.5
    return best


def _our_extras(matrix, labels):
    """Our peak extra memory, and the time of one read of the matrix on all threads."""
    tracemalloc.start()
    LogitClassifier(standardize=False).fit(matrix, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vector = np.ones(matrix.shape[1], matrix.dtype)
    return peak, best_time(lambda: matrix @ vector, 0.2)


def race(title, cases, seed):
    heading(title)
    ratios = []
    for name, make in cases.items():
        matrix, labels = make(np.random.default_rng(seed))
        exact = LogitClassifier(standardize=False, tol=1e-13)
        optimum = in_child(partial(_fitted_objective, exact, matrix, labels), 600)
        fit = partial(LogitClassifier, standardize=False)
        ours, gap = in_child(partial(_trial, fit, matrix, labels, None, optimum), 600)
        assert gap <= GAP, f"logitlab missed the gap on {name}"
        remark = ""
        if len(labels) > 10_000:
            peak, read = in_child(partial(_our_extras, matrix, labels), 600)
            remark = f"{ours / read:.0f} reads"
            remark += (
                "" if sparse.issparse(matrix) else f", {peak / matrix.nbytes:.0%} extra memory"
            )
        ratios.append(report(name, ours, *_fastest_peer(matrix, labels, optimum), remark))
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}×, least {min(ratios):.1f}×.")


def _fitted_objective(model, matrix, labels):
    return objective(model.fit(matrix, labels), matrix, labels)


def _cv_peers(penalty, grid, folds, rows):
    """Each as a function of its tolerance."""
    share = float(penalty == "l1")
    options = {"Cs": 1 / grid, "cv": folds, "l1_ratios": (share,), "scoring": "neg_log_loss"}
    options |= {"max_iter": 10_000, "use_legacy_attributes": False}
    solvers = ("liblinear", "saga") if share else ("newton-cholesky", "lbfgs")
    peers = {
        "glum CV": lambda tol: GeneralizedLinearRegressorCV(
            family="binomial", alphas=grid / rows, l1_ratio=share, cv=folds, gradient_tol=tol
        )
    }
    for solver in solvers:
        extra = {"solver": solver, "intercept_scaling": 100, **options}
        peers[f"LogisticRegressionCV, {solver}"] = lambda tol, extra=extra: LogisticRegressionCV(
            tol=tol, **extra
        )
    return peers


def cross_validation(seed):
    """The peers keep their default tolerance of 1e-4 here, which is looser than ours."""
    heading("Choosing the penalty: 5 folds, 17 values")
    for rows, columns in ((2000, 20), (100_000, 50)):
        matrix, labels = simulated.dense(
            rows, columns, np.random.default_rng(seed), correlated=True
        )
        folds = list(StratifiedKFold(5).split(matrix, labels))
        for penalty, other, grid in (
            ("l2", "l1", np.logspace(4, -4, 17)),
            ("l1", "l2", rows / 4 * np.logspace(0, -4, 17)),
        ):
            settings = {penalty: "auto", other: 0, "standardize": False, "cv": folds, "grid": grid}
            timed = partial(_trial, matrix=matrix, labels=labels, optimum=np.inf)
            ours = in_child(partial(timed, partial(LogitClassifier, **settings), threads=None), 600)
            best = ("none", 60.0)
            for name, make in _cv_peers(penalty, grid, folds, rows).items():
                for count in THREADS:
                    trial = in_child(
                        partial(timed, partial(make, 1e-4), threads=count), 2 + 4 * best[1]
                    )
                    best = (name, trial[0]) if trial and trial[0] < best[1] else best
            report(f"`{penalty}: auto`, {rows:,} × {columns}", ours[0], *best)
