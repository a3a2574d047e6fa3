"""Held-out log-loss and time with splines and interactions, beside EBM and gradient boosting."""

import json
import os
import time
import warnings
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from logitlab import LogitClassifier
from timing import heading, report

TEST_ROWS = 100_000
REPEATS = {5000: 3, 50_000: 3, 500_000: 2, 3_000_000: 1}  # for each number of training rows


def additive():
    return LogitClassifier(splines="auto", interactions="auto", l2="auto")


def held_out(model, frame, labels, train, test, clock=time.perf_counter):
    """The log-loss, and the seconds of the fit."""
    X, start = frame.iloc[train], clock()
    model.fit(X, labels[train])
    seconds = clock() - start
    return log_loss(labels[test], model.predict_proba(frame.iloc[test])), seconds


def simulated_table(rows, seed):
    """20 columns: four bends, two steps, a pair, six lines, and six that are useless."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(20, rows))
    bends = np.sin(2 * x[0]) + (x[1] ** 2 - 1) / 2 + 0.7 * np.abs(x[2]) - 0.6 * x[3]
    steps = 1.2 * (x[4] > 0.5) - 0.8 * (x[5] < -1)
    pair = 0.4 * (x[6] + x[7]) + 0.5 * x[6] * x[7]
    logits = bends + steps + pair + np.array([0.5, -0.4, 0.3, 0.2, 0.1, 0.05]) @ x[8:14] - 1
    x[3] = np.exp(x[3])
    return pd.DataFrame(x.T).add_prefix("x"), (random.random(rows) < expit(logits)).astype(int)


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


def real_table(folder, entry):
    """Its features, and whether each row is of the rarer class."""
    header = 0 if entry["header"] else None
    frame = pd.read_csv(folder / entry["file"], header=header, skipinitialspace=True)
    if not entry["header"]:
        frame.columns = [f"column_{at + 1}" for at in frame.columns]
    frame = frame.drop(columns=entry["drop"]).dropna(subset=entry["target"])
    target = frame.pop(entry["target"])
    return frame, (target == target.value_counts().index[-1]).to_numpy(int)


def against_peers(folder):
    ratios = {}
    for entry in json.loads((folder / "index.json").read_text()):
        frame, labels = real_table(folder, entry)
        folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels))
        # EBM is slow, so the peers were scored on fewer folds of the larger tables.
        folds = folds[: 5 if len(labels) < 3500 else 2 if len(labels) < 15_000 else 1]
        runs = [held_out(additive(), frame, labels, *fold, time.process_time) for fold in folds]
        loss, seconds = np.mean(runs, axis=0)
        peers = entry["log_loss"]
        ratios[Path(entry["file"]).stem] = {
            **{f"log-loss / {peer}": loss / peers[peer] for peer in ("ebm", "boosting", "linear")},
            "times faster than ebm": entry["ebm_cpu_seconds"] / seconds,
        }
    table = pd.DataFrame(ratios).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(table.round(3).to_string())
