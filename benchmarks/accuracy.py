"""Held-out log-loss and time with splines and interactions, beside gradient boosting and EBM."""

import json
import os
import time
import warnings
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import logitlab
from logitlab import LogitClassifier
from timing import best_time, heading, report

TEST_ROWS = 100_000
REPEATS = {5000: 3, 50_000: 3, 500_000: 2, 3_000_000: 1}  # for each number of training rows
WHOLE_RUNS = [  # rows, columns and classes
    (2000, 20, 2),
    (4000, 25, 2),
    (45_000, 35, 2),
    (200_000, 30, 2),
    (15_000, 250, 2),
    (2000, 3000, 2),
    (10_000, 20, 8),
    (20_000, 30, 30),
]


def additive():
    return LogitClassifier(splines="auto", interactions="auto", l2="auto", allow_drift=True)


def held_out(model, frame, labels, train, test):
    """The log-loss, and the seconds of the fit."""
    X, start = frame.iloc[train], time.perf_counter()
    model.fit(X, labels[train])
    seconds, probabilities = time.perf_counter() - start, model.predict_proba(frame.iloc[test])
    return log_loss(labels[test], probabilities, labels=np.unique(labels)), seconds


def simulated_table(rows, seed, columns=20, classes=2):
    """Four bends, two steps, a pair and six lines; the other columns are useless.

    With several classes, each weighs those effects in its own way.
    """
    random = np.random.default_rng(seed)
    x = random.normal(size=(columns, rows))
    bends = [np.sin(2 * x[0]), (x[1] ** 2 - 1) / 2, 0.7 * np.abs(x[2]), -0.6 * x[3]]
    steps = [1.2 * (x[4] > 0.5), -0.8 * (x[5] < -1)]
    pair = 0.4 * (x[6] + x[7]) + 0.5 * x[6] * x[7]
    lines = np.array([0.5, -0.4, 0.3, 0.2, 0.1, 0.05])[:, None] * x[8:14]
    effects = np.array([*bends, *steps, pair, *lines])
    x[3] = np.exp(x[3])
    if classes == 2:
        labels = (random.random(rows) < expit(effects.sum(axis=0) - 1)).astype(int)
    else:
        logits = random.normal(0, 0.7, (classes, len(effects))) @ effects
        labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=0)
    return pd.DataFrame(x.T).add_prefix("x"), labels


def race(seed):
    warnings.simplefilter("ignore")  # of extrapolated rows, and columns that are left out
    heading("Splines and interactions")
    for rows, repeats in REPEATS.items():
        frame, labels = simulated_table(rows + TEST_ROWS, seed)
        parts = np.split(np.arange(len(frame)), [rows])
        (loss, seconds), (their_loss, their_seconds) = (
            min((held_out(model, frame, labels, *parts) for _ in range(repeats)), key=itemgetter(1))
            for model in (additive(), HistGradientBoostingClassifier(random_state=0))
        )
        losses = f"log-loss {loss:.4f} against {their_loss:.4f}"
        report(f"{rows:,} × 20", seconds, "gradient boosting", their_seconds, losses)
    if folder := os.environ.get("LOGITLAB_REFERENCE_DATA"):
        against_peers(Path(folder) / "accuracy")


def whole_runs(seed):
    warnings.simplefilter("ignore")
    heading("A whole run")
    ratios = []
    for rows, columns, classes in WHOLE_RUNS:
        frame, labels = simulated_table(rows, seed, columns, classes)
        table, losses = frame.assign(label=labels), {}
        ours, theirs = (
            best_time(partial(run, losses), budget=3, least=1)
            for run in (partial(_our_run, table), partial(_their_run, frame, labels))
        )
        remark = f"log-loss {losses['ours']:.4f} against {losses['theirs']:.4f}"
        case = f"{rows:,} × {columns:,}, {classes} classes"
        ratios.append(report(case, ours, "gradient boosting", theirs, remark))
    print(f"\nThe geometric mean is {np.exp(np.log(ratios).mean()):.2f}×.")


def _our_run(table, losses):
    losses["ours"] = logitlab.fit(table, "label").metrics.value["log_loss"]


def _their_run(frame, labels, losses):
    """Five folds and a refit."""
    model = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels)
    losses["theirs"] = np.mean([held_out(model, frame, labels, *fold)[0] for fold in folds])
    model.fit(frame, labels)


def real_table(folder, entry):
    """Its features, with text as categories, and its classes from the commonest on."""
    header = 0 if entry["header"] else None
    frame = pd.read_csv(folder / entry["file"], header=header, skipinitialspace=True)
    if not entry["header"]:
        frame.columns = [f"column_{at + 1}" for at in frame.columns]
    frame = frame.drop(columns=entry["drop"]).dropna(subset=entry["target"])
    target = frame.pop(entry["target"])
    texts = frame.select_dtypes(exclude="number").columns
    frame[texts] = frame[texts].astype(object).fillna("(missing)").astype(str).astype("category")
    return frame, target.value_counts().index.get_indexer(target)


def against_peers(folder):
    ratios = {}
    for name in ("index.json", "more.json"):
        for entry in json.loads((folder / name).read_text()):
            frame, labels = real_table(folder, entry)
            folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels))
            # EBM is slow, so the peers were scored on fewer folds of the larger tables.
            folds = folds[: 5 if len(labels) < 3500 else 2 if len(labels) < 15_000 else 1]
            loss = np.mean([held_out(additive(), frame, labels, *fold)[0] for fold in folds])
            ratios[entry["file"]] = loss / pd.Series(entry["log_loss"])
    table = pd.DataFrame(ratios).T
    print("\n| peer | tables | geometric mean | lowest | highest |\n|---|---|---|---|---|")
    for peer, own in table.items():
        ends = (f"{own[at]:.3f} ({Path(at).stem})" for at in (own.idxmin(), own.idxmax()))
        print(f"| {peer} | {own.count()} | {np.exp(np.log(own).mean()):.3f} | {' | '.join(ends)} |")
