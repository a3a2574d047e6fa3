"""The fit on two Dask workers against dask-ml's, from blocks that the workers already hold."""

import time
import warnings
from functools import partial
from types import SimpleNamespace

import dask.array as da
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, wait

import simulated
from logitlab.numerics.cluster import ClusterBlocks
from logitlab.numerics.design import Design, Problem
from logitlab.numerics.objective import Penalty
from logitlab.numerics.preconditioned import solve
from solver import GAP, objective
from timing import best_time, heading, report

ROWS, COLUMNS, BLOCKS = 2_000_000, 40, 16


def _as_design(matrix, labels):
    return Design(matrix, None, labels)


def race(seed):
    heading("On a cluster of two workers")
    matrix, labels = simulated.dense(ROWS, COLUMNS, np.random.default_rng(seed), correlated=True)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        X = da.from_array(matrix, (ROWS // BLOCKS, -1)).persist()
        y = da.from_array(labels, ROWS // BLOCKS).persist()
        wait(designs := client.map(_as_design, *(client.futures_of(each) for each in (X, y))))
        sizes = (ROWS, COLUMNS + 1, COLUMNS + 1, ROWS * (COLUMNS + 1))
        problem = Problem(ClusterBlocks(client, designs, ()), 2, *sizes)

        # Without a penalty, because dask-ml's would fall on the intercept too.
        fit = partial(solve, problem, Penalty.of(0, 0, np.ones(COLUMNS)))

        def reached(point):
            return objective(
                SimpleNamespace(coef_=point[1:], intercept_=point[0]), matrix, labels, 0
            )

        goal = (1 + GAP) * reached(fit(gap=1e-13).coefficients[0])
        assert reached(fit().coefficients[0]) <= goal
        ours = best_time(fit)
        for solver in ("newton", "lbfgs"):
            for tol in 10.0 ** -np.arange(-1, 9):
                start = time.perf_counter()
                model = LogisticRegression(solver=solver, C=1e12, tol=tol, max_iter=500).fit(X, y)
                seconds = time.perf_counter() - start
                if enough := objective(model, matrix, labels, 0) <= goal:
                    break
            remark = "" if enough else "it never reached the gap"
            report(f"{ROWS:,} × {COLUMNS}, correlated", ours, f"dask-ml, {solver}", seconds, remark)
