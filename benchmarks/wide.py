"""The lasso and the elastic net on wide tables, against skglm, to a relative gap of 1e-8."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from skglm import GeneralizedLinearEstimator
from skglm.datafits import Logistic
from skglm.penalties import L1_plus_L2
from skglm.solvers import ProxNewton

import simulated
from logitlab import LogitClassifier
from timing import best_time, heading, report

GAP = 1e-8
# Rows, columns, whether neighbours are correlated, l1 and l2.
CASES = [
    (200, 1000, False, 5, 0),
    (250, 1200, True, 0.02, 0),
    (300, 8000, False, 2, 0),
    (200, 15_000, True, 0.05, 0),
    (1000, 5000, True, 1, 1),
    (5000, 2000, False, 5, 0),
]


def table(rows, columns, correlated, random):
    """Simulated, with 20 columns that matter."""
    matrix = np.asfortranarray(random.standard_normal((rows, columns)))
    for at in range(1, columns if correlated else 0):
        matrix[:, at] = 0.8 * matrix[:, at - 1] + 0.6 * matrix[:, at]
    logits = matrix[:, :: columns // 20][:, :20] @ random.standard_normal((20, 1))
    return matrix, simulated.draw_labels(2.5 * logits / logits.std(), random)


def skglm(rows, l1, l2, tol):
    penalty = L1_plus_L2((l1 + l2) / rows, l1 / (l1 + l2))
    return GeneralizedLinearEstimator(Logistic(), penalty, ProxNewton(tol=tol, max_iter=100))


def race(seed):
    heading("Wide tables")
    ratios = []
    for rows, columns, correlated, l1, l2 in CASES:
        matrix, labels = table(rows, columns, correlated, np.random.default_rng(seed))
        ours = partial(LogitClassifier(l2, l1, standardize=False).fit, matrix, labels)
        value = partial(simulated.objective, matrix=matrix, labels=labels, l2=l2, l1=l1)
        optimum = value(ours())
        for exponent in range(4, 13):  # its loosest tolerance that reaches the gap
            theirs = partial(skglm(rows, l1, l2, 10.0**-exponent).fit, matrix, labels)
            if value(theirs()) <= optimum * (1 + GAP):
                break
        name = f"{rows:,} × {columns:,}{', correlated' if correlated else ''}, l1 {l1}, l2 {l2}"
        ratios.append(report(name, best_time(ours, least=1), "skglm", best_time(theirs, least=1)))
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}×.")
