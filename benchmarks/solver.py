"""`LogitClassifier.fit` against each peer, all to a relative objective gap of 1e-8.

Each peer gets its loosest tolerance that reaches the gap, and its better number of threads.
"""

import os
import signal
import time
import tracemalloc
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
from scipy import sparse
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import peers
import simulated
from logitlab import LogitClassifier
from timing import best_time, heading, in_child, report

GAP = 1e-8
THREADS = sorted({1, os.cpu_count()}, reverse=True)
PATIENCE = 20.0  # seconds; a peer that needs more is reported at this
NO_PEER = "none within that time"


def _trial(make, matrix, labels, threads, gap_of=None, limit=0, repeat_below=3):
    """Seconds, and the gap that was left. A quick fit that closes it is timed again.

    Call it in a child process, which ends if the fit takes over `limit` seconds.
    """
    warnings.simplefilter("ignore")
    with threadpool_limits(threads):
        signal.setitimer(signal.ITIMER_REAL, limit)
        start = time.perf_counter()
        model = make().fit(matrix, labels)
        seconds = time.perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0)
        gap = gap_of(model) if gap_of else 0
        if gap <= GAP and seconds < repeat_below:
            seconds = min(seconds, best_time(lambda: make().fit(matrix, labels), 0.5, 1))
        return seconds, gap


def _limit(best):
    """A first run is cold, and other threads may suit a peer better, so it gets some slack."""
    return min(1.5 * best + 0.1, PATIENCE)


def _fastest_peer(matrix, labels, l2, l1, gap_of):
    best = (NO_PEER, PATIENCE)
    for name, make in peers.single_fits(matrix, labels, l2, l1).items():
        given = peers.by_column(matrix) if name in ("skglm", "glum") else matrix
        exponent = 2.0
        while exponent <= 12:
            fit = partial(_trial, partial(make, 10**-exponent), given, labels, gap_of=gap_of)
            if not (first := in_child(partial(fit, THREADS[0], limit=_limit(best[1])))):
                break
            seconds, gap = first
            if gap <= GAP:
                is_threaded = name not in ("skglm", "saga", "liblinear")
                fit = partial(fit, limit=_limit(min(seconds, best[1])))
                others = [in_child(partial(fit, n)) for n in THREADS[1:] if is_threaded]
                seconds = min([seconds, *(each[0] for each in others if each and each[1] <= GAP)])
                best = min(best, (name, seconds), key=lambda pair: pair[1])
                break
            exponent += 1 if gap > 1e4 * GAP else 0.5
    return best


def _our_extras(make, matrix, labels):
    """Our time in reads of the matrix on all threads, and our peak extra memory."""
    tracemalloc.start()
    make().fit(matrix, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vector = np.ones(matrix.shape[1], matrix.dtype)
    return peak, best_time(lambda: matrix @ vector, 0.2)


def _race_one(name, matrix, labels, l2, l1):
    ours = partial(LogitClassifier, l2, l1, standardize=False)
    objective = partial(simulated.objective, matrix=matrix, labels=labels, l2=l2, l1=l1)
    optimum = in_child(lambda: objective(ours(tol=1e-11).fit(matrix, labels)))

    def gap_of(model):
        gap = objective(model) / optimum - 1
        assert gap > -GAP, f"logitlab missed the optimum on {name}"
        return gap

    seconds, gap = in_child(partial(_trial, ours, matrix, labels, None, gap_of))
    assert gap <= GAP, f"logitlab missed the gap on {name}"
    remark = ""
    if len(labels) >= 80_000:
        peak, read = in_child(partial(_our_extras, ours, matrix, labels))
        remark = f"{seconds / read:.0f} reads"
        remark += "" if sparse.issparse(matrix) else f", {peak / matrix.nbytes:.0%} extra memory"
    return report(name, seconds, *_fastest_peer(matrix, labels, l2, l1, gap_of), remark)


def race(title, cases, seed):
    """Each case is a function that makes its table, or that with its l2 and l1."""
    heading(title)
    if any(isinstance(case, tuple) for case in cases.values()):
        peers.compile_skglm()
    ratios = []
    for name, case in cases.items():
        make, l2, l1 = case if isinstance(case, tuple) else (case, 1.0, 0.0)
        ratios.append(_race_one(name, *make(np.random.default_rng(seed)), l2, l1))
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}×, least {min(ratios):.1f}×.")


def cross_validation(seed):
    heading("Choosing the penalty: 5 folds, 17 values")
    peers.compile_skglm()
    for name, make in simulated.CROSS_VALIDATED.items():
        matrix, labels = make(np.random.default_rng(seed))
        folds = list(StratifiedKFold(5).split(np.zeros(len(labels)), labels))
        strongest = np.abs((labels - labels.mean()) @ matrix).max()
        for penalty, other, grid in (
            ("l2", "l1", np.logspace(4, -4, 17)),
            ("l1", "l2", strongest * np.logspace(0, -4, 17)),
        ):
            settings = {penalty: "auto", other: 0, "standardize": False, "cv": folds, "grid": grid}
            timed = partial(_trial, matrix=matrix, labels=labels, repeat_below=1)
            ours = in_child(partial(timed, partial(LogitClassifier, **settings), threads=None))
            best = (NO_PEER, PATIENCE)
            for peer, fit in peers.cross_validations(penalty, grid, folds, matrix.shape).items():
                for count in THREADS:
                    trial = in_child(partial(timed, fit, threads=count, limit=_limit(best[1])))
                    if not trial:
                        break
                    best = (peer, trial[0]) if trial[0] < best[1] else best
            report(f"`{penalty}: auto`, {name}", ours[0], *best)
