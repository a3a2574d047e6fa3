"""Each feature through the stage scripts, at some rows and at ten times as many."""

import shutil

import numpy as np
import pandas as pd

import simulated
from harness import STAGES, Project
from timing import run_command

ROWS = 30_000
# Name: the file's ending, classes, levels of the text column, and params.
CASES = {
    "defaults, CSV": ("csv", 2, 12, {}),
    "gzipped CSV": ("csv.gz", 2, 12, {}),
    "Parquet": ("parquet", 2, 12, {}),
    "no penalty": ("parquet", 2, 12, {"model.l2": 0}),
    "Firth": ("parquet", 2, 12, {"model.firth": True}),
    "`l1: 10`": ("parquet", 2, 12, {"model.l1": 10, "model.l2": 0}),
    "elastic net": ("parquet", 2, 12, {"model.l1": 10}),
    "`l2: auto`, `threshold: f1`": (
        "parquet",
        2,
        12,
        {"model.l2": "auto", "evaluate.threshold": "f1"},
    ),
    "`degree: 2`": ("parquet", 2, 12, {"model.degree": 2}),
    "splines, interactions and `l2` on `auto`": (
        "parquet",
        2,
        12,
        dict.fromkeys(("model.splines", "model.interactions", "model.l2"), "auto"),
    ),
    "`gd`": ("parquet", 2, 12, {"train_gd.solver": "gd"}),
    "`adam`, 20 passes": ("parquet", 2, 12, {"train_gd.solver": "adam", "train_gd.max_iter": 20}),
    "20 classes": ("parquet", 20, 12, {}),
    "5,000 levels": ("parquet", 2, 5000, {}),
}


def _table(rows, classes, levels, random):
    """Simulated: 20 correlated numeric columns and one of text."""
    matrix, labels = simulated.dense(rows, 20, random, classes, correlated=True)
    frame = pd.DataFrame(matrix.round(4)).add_prefix("x")
    places = (random.zipf(1.2, rows) % levels).astype(str)
    return frame.assign(place=np.char.add("p", places), label=labels)


def measure(scratch, seed, cases=CASES):
    print(f"\n### Features: all stages\n\n| case | {ROWS:,} rows | {10 * ROWS:,} rows ", end="")
    print(f"| its slowest stage |\n|{'---|' * 4}")
    for name, (ending, classes, levels, params) in cases.items():
        totals = []
        for rows in (ROWS, 10 * ROWS):
            project, path = Project.copy_to(scratch / "project"), f"data/table0.{ending}"
            frame = _table(rows, classes, levels, np.random.default_rng(seed))
            write = frame.to_parquet if ending == "parquet" else frame.to_csv
            write(project.root / path, index=False)
            project.set({"data.path": path, "polyfit.x": None, "plot.concepts": False, **params})
            times = {s: run_command(project.root, "python", f"src/{s}.py").seconds for s in STAGES}
            totals.append(f"{sum(times.values()):.1f} s")
            shutil.rmtree(project.root)
        slowest = max(times, key=times.get)
        print(
            f"| {name} | {' | '.join(totals)} | `{slowest}`, {times[slowest]:.1f} s |", flush=True
        )
