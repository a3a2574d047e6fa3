"""Repeat the simulations behind the manual's figures for shapes, intervals and held-out scores.

python benchmarks/claims.py [shapes] [intervals] [units]
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the designs that the tests share

import designs
from accuracy import additive
from designs import drawn, normal_columns
from logitlab.evaluation.coefficients import coefficient_rows, turning_points

FIRST_SEED = 20_000  # lower ones served the tests, and the tuning of constants
ONE_FIT = {"split": {"method": "stratified", "folds": None, "test_size": 0}}
CONFOUNDED = ["sites", "missing_confounder", "weak_confounders"]
OTHER_DESIGNS = ["strong_level", "rare_flag", "clinics", "undersampled"]
PEOPLE = [(20, 50), (60, 20), (200, 12), (500, 5), (1000, 10)]  # people, and the rows of each
# Rows, and the memory of the sensors and of the unseen cause.
SERIES = [(rows, 400, 25) for rows in (800, 2400, 8000)] + [(2400, m, m) for m in (60, 400, 800)]


def trials(case, count, trial, *arguments):
    """Print the mean of each figure over the trials that have it."""
    with ProcessPoolExecutor(initializer=partial(warnings.simplefilter, "ignore")) as pool:
        found = pool.map(partial(trial, *arguments), range(FIRST_SEED, FIRST_SEED + count))
        table = pd.DataFrame(list(found), dtype=float)
    print(f"{case}:", ", ".join(f"{name} {mean:.3f}" for name, mean in table.mean().items()))
    return table


def lines(rows, seed):
    random, x = normal_columns(seed, rows, 6)
    model = additive().fit(x, drawn(random, x @ [1, -0.7, 0.5, 0.3, 0, 0]))
    is_plain = not any("@" in term or ":" in term for term in model.terms_)
    return {"plain": is_plain, "a useless column leaves": "x5" in model.left_out_}


def curves(seed):
    random, x = normal_columns(seed, 3000, 5)
    truth = np.tanh(3 * x.x0) - np.abs(x.x1) + np.sin(2 * x.x2.clip(-2.3, 2.3)) + x.x3 / 2
    model, rows = additive().fit(x, drawn(random, truth)), x.iloc[[0] * 81]
    along = (rows.assign(**{name: np.linspace(-2, 2, 81)}) for name in x.columns[:3])
    turns = [len(turning_points(model.decision_function(each), 1e-6)) - 2 for each in along]
    bends = any(term.startswith("x3@") and ":" not in term for term in model.terms_)
    return {"all turns are right": turns == [0, 1, 2], "a straight column bends": bends}


def noise(seed):
    rows = 30 + seed % 31
    random, x = normal_columns(seed, rows + 2000, 8)
    y = drawn(random, np.zeros(len(x)))
    answers = additive().fit(x[:rows], y[:rows]).predict_proba(x[rows:])
    guessing = log_loss(y[rows:], np.full(2000, y[:rows].mean()))
    return {"log-loss over guessing's": log_loss(y[rows:], answers) / guessing}


def parabola(seed):
    random, x = normal_columns(seed, 5000, 1)
    table = x.assign(y=drawn(random, 0.4 * x.x0**2 - 1))
    (curve,) = shipped(designs.Trial(table, "x0", 0, ONE_FIT)).fit.effects
    truth = 0.4 * np.square(curve.points[0])
    covered = np.abs(truth - truth @ curve.shares - curve.values[0]) < curve.margins[0]
    return {"coverage": covered @ curve.shares, "at the outer knots": covered[[0, -1]].mean()}


def shipped(trial):
    with TemporaryDirectory() as scratch:
        return trial.model(Path(scratch))


def interval(name, seed):
    trial = getattr(designs, name)(np.random.default_rng(seed))
    model, (estimate, width) = shipped(trial), designs.plain_fit(trial)
    row = next((row for row in coefficient_rows("", model) if row.term == trial.term), None)
    if row is None:
        return {"has a curve": True}
    return {
        "has a curve": False,
        "left out": row.estimate == 0,
        "estimate": row.estimate,
        "unshrunk": row.unshrunk,
        "coverage": row.low < trial.truth < row.high,
        "the plain fit's": abs(estimate - trial.truth) < width / 2,
        "width over the plain fit's": (row.high - row.low) / width,
    }


def new_people(count, rows, seed):
    table, new = designs.people(seed, count, rows), designs.people(99, 5000, 1)
    reported, true = designs.reported_and_new(table, new, "auc", roc_auc_score)
    return {"reported AUC less that on new people": reported - true}


def later_rows(rows, memory, hidden_memory, seed):
    table = designs.series(seed, 2 * rows, memory, hidden_memory).drop(columns="at")
    measure = partial(log_loss, labels=[0, 1])
    reported, true = designs.reported_and_new(table[:rows], table[rows:], "log_loss", measure)
    found = {"later log-loss less the reported": true - reported}
    for row in coefficient_rows("", shipped(designs.Trial(table[:rows], "damp", 0))):
        if row.term == "damp" and row.low is not None:
            found["a useless sensor's coverage"] = row.low < 0 < row.high
    return found


def shapes():
    for rows in (200, 1000, 5000):
        trials(f"lines, {rows:,} rows", 200, lines, rows)
    trials("curves", 200, curves)
    print(f"  at worst {trials('noise', 200, noise).max().item():.3f}")
    trials("parabola", 200, parabola)


def intervals():
    for name in CONFOUNDED + OTHER_DESIGNS:
        trials(name, 400, interval, name)


def units():
    for sizes in PEOPLE:
        trials(f"people {sizes}", 60, new_people, *sizes)
    for sizes in SERIES:
        trials(f"series {sizes}", 300, later_rows, *sizes)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["shapes", "intervals", "units"]:
        {"shapes": shapes, "intervals": intervals, "units": units}[name]()
