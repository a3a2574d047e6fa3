"""Held-out log-loss and CPU time of the additive model, beside EBM and gradient boosting.

python benchmarks/accuracy.py           500,000 simulated rows, and a tenth as many
python benchmarks/accuracy.py FOLDER    the tables that FOLDER/index.json lists with peers' results
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from logitlab.additive.additive_fit import fit_additive
from logitlab.base.read_settings import ReadSettings
from logitlab.base.settings import ModelSettings
from logitlab.data.rows import Rows
from logitlab.features.learning import learn_encoder, summarise
from logitlab.ingest.frames import read_frame
from logitlab.logistic.loss import class_probabilities
from logitlab.parallel.blocks import LocalBlocks

BLOCK_ROWS = 2**16
TEST_ROWS = 100_000


def additive(frame, labels, train, test):
    """Held-out log-loss, and CPU seconds from the DataFrame to the model."""
    start = time.process_time()
    found = read_frame(frame, ReadSettings())
    rows = replace(Rows.unlabelled(found.table), labels=labels.astype(np.int8))
    starts = range(0, len(train), BLOCK_ROWS)
    blocks = LocalBlocks.of(rows.take(train[at : at + BLOCK_ROWS]) for at in starts)
    summary = summarise(blocks, found.columns, 2)
    fit = fit_additive(
        blocks, learn_encoder(blocks, summary, found.columns, ModelSettings(), {}), 2
    )
    seconds = time.process_time() - start
    logits = fit.encoder.encode(rows.take(test)).logits(fit.coefficients)
    return log_loss(labels[test], class_probabilities(logits)[1]), seconds


def boosting(frame, labels, train, test):
    X, start = frame.iloc[train], time.process_time()
    model = HistGradientBoostingClassifier(random_state=0).fit(X, labels[train])
    seconds = time.process_time() - start
    return log_loss(labels[test], model.predict_proba(frame.iloc[test])), seconds


def simulated_table(rows):
    """20 columns: four bends, two steps, a pair, six lines, and six that are useless."""
    random = np.random.default_rng(0)
    x = random.normal(size=(20, rows))
    bends = np.sin(2 * x[0]) + (x[1] ** 2 - 1) / 2 + 0.7 * np.abs(x[2]) - 0.6 * x[3]
    steps = 1.2 * (x[4] > 0.5) - 0.8 * (x[5] < -1)
    pair = 0.4 * (x[6] + x[7]) + 0.5 * x[6] * x[7]
    logits = bends + steps + pair + np.array([0.5, -0.4, 0.3, 0.2, 0.1, 0.05]) @ x[8:14] - 1
    x[3] = np.exp(x[3])
    return pd.DataFrame(x.T).add_prefix("x"), (random.random(rows) < expit(logits)).astype(int)


def race():
    print("| rows | model | log-loss | CPU seconds |\n|---|---|---|---|")
    for rows in (50_000, 500_000):
        frame, labels = simulated_table(rows + TEST_ROWS)
        train, test = np.split(np.arange(len(frame)), [rows])
        for model in (additive, boosting):
            loss, seconds = model(frame, labels, train, test)
            print(f"| {rows:,} | {model.__name__} | {loss:.4f} | {seconds:.2f} |", flush=True)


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
        loss, seconds = np.mean([additive(frame, labels, *fold) for fold in folds], axis=0)
        peers = entry["log_loss"]
        ratios[Path(entry["file"]).stem] = {
            **{f"log-loss / {peer}": loss / peers[peer] for peer in ("ebm", "boosting", "linear")},
            "times faster than ebm": entry["ebm_cpu_seconds"] / seconds,
        }
    table = pd.DataFrame(ratios).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(table.round(3).to_string())


if __name__ == "__main__":
    with threadpool_limits(1):  # idle threads would count as CPU time
        if len(sys.argv) > 1:
            against_peers(Path(sys.argv[1]))
        else:
            race()
