"""How often the paired verdict is wrong, through real splits and fits of simulated tables.

Run as a script, this prints the rates that docs/experiments.md sums up.
"""

import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ModelSettings, SolverSettings, SplitSettings
from logitlab.compare.pairing import ScorableRun, pair
from logitlab.data.dataset import Dataset
from logitlab.data.fingerprint import fingerprint_of
from logitlab.data.schema import Column, Schema
from logitlab.data.splitting import write_split
from logitlab.data.table_file import write_table
from logitlab.evaluation.paired import verdict
from logitlab.solvers.newton.solver import newton_descent
from logitlab.solvers.objective import Solver
from logitlab.training.trainer import fit_model

CLUSTER_ROWS = {"clusters of 4": 4, "clusters of 20": 20}
DESIGNS = ("independent", "counts", "sampling", *CLUSTER_ROWS)
SOLVER = Solver(newton_descent, SolverSettings())


def simulate(random, design, rows, slopes, path):
    """The log-odds are x plus these slopes on u and v. Returns the table's schema."""
    values, effects, roles, others = random.standard_normal((3, rows)), 0, {}, {}
    if design == "counts":
        values = values.round()
    if design in CLUSTER_ROWS:
        ids = np.arange(rows) // CLUSTER_ROWS[design]
        shared = random.standard_normal((4, ids.max() + 1))[:, ids]
        values, effects = (values + shared[:3]) / np.sqrt(2), shared[3]
        others["id"], roles = (ids + random.integers(10**9)).astype(str), {"group": "id"}
    if design == "series":
        slow = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], random.standard_normal((4, rows)))
        values, effects = slow[:3], slow[3]
        others["day"], roles = np.arange(rows, dtype=float), {"time": "day"}
    labels = random.logistic(size=rows) < [1, *slopes] @ values + effects
    if design == "counts":
        cells, counts = np.unique([*values, labels], axis=1, return_counts=True)
        values, labels, others["w"] = cells[:3], cells[3], counts.astype(float)
        roles = {"weight": "w", "weight_kind": "count"}
    if design == "sampling":
        others["w"] = random.lognormal(5, 0.7, rows)
        roles = {"weight": "w", "weight_kind": "sampling"}
    table = dict(zip("xuv", values, strict=True), label=labels.astype(int).astype(str), **others)
    kinds = {name: "category" if name in ("label", "id") else "number" for name in table}
    columns = [Column(name=name, kind=kind) for name, kind in kinds.items()]
    arrays = {
        name: pa.array(each).dictionary_encode() if kinds[name] == "category" else each
        for name, each in table.items()
    }
    write_table([pa.table(arrays)], columns, path)
    described = {"source": "simulated", "target": "label", "classes": ["0", "1"]}
    return Schema(**described, features=columns[:3], rows=len(labels), **roles)


def held_out(folder, schema, names, folds, seed):
    grouped = {"method": "group", "group": schema.group} if schema.group else {}
    grouped = {"method": "time", "time": schema.time} if schema.time else grouped
    schema = schema.model_copy(update={"features": [c for c in schema.features if c.name in names]})
    settings = SplitSettings(folds=folds, seed=seed, **grouped)
    split = write_split(folder / "table", schema, settings, folder / "split")
    dataset = Dataset.open(folder / "table", schema, folder / "split").kept()
    models = {
        fold: fit_model(dataset.without(fold), schema, ModelSettings(), SOLVER)[0]
        for fold in split.held_out
    }
    return ScorableRun.find(fingerprint_of(dataset, list(names)), models, folder / "table", schema)


def verdicts(trials, design, rows, folds, slopes, columns=("xu", "xv"), reseeded=False):
    """The share of each verdict, on going from the first set of columns to the second."""
    random, found = np.random.default_rng([rows, (*DESIGNS, "series").index(design)]), Counter()
    with TemporaryDirectory() as scratch:
        for trial in range(trials):
            schema = simulate(random, design, rows, slopes, Path(scratch) / "table")
            before = held_out(Path(scratch), schema, columns[0], folds, trial)
            after = held_out(Path(scratch), schema, columns[1], folds, trial + reseeded)
            with suppress(LogitlabError):  # of ten clusters, under three may be held out
                found[verdict(pair(before, after).metrics["log_loss"])] += 1
    assert found.total() > trials / 3
    return Counter({name: count / found.total() for name, count in found.items()})


def false_positives(*arguments, **options):
    return 1 - verdicts(*arguments, **options)["no detectable change"]


def power(trials, folds, slope):
    return verdicts(trials, "independent", 1000, folds, (slope, 0), ("xu", "x"))["worse"]


@pytest.mark.parametrize("folds", [None, 5])
def test_equally_good_runs_are_told_apart_at_most_7_times_in_100(folds):
    rates = [
        false_positives(15, design, 200, folds, slopes)
        for design in DESIGNS
        for slopes in ((0, 0), (0.7, 0.7))
    ]
    assert np.mean(rates) <= 0.07


def test_equally_good_runs_on_a_series_are_seldom_told_apart():
    assert false_positives(40, "series", 2000, 5, (0.7, 0.7)) <= 0.15


def test_folds_double_the_power_at_1000_rows():
    assert power(60, 5, 0.4) >= max(2 * power(60, None, 0.4), 0.5)


if __name__ == "__main__":
    trials = int(sys.argv[1])
    for design in DESIGNS:
        for rows in (200, 1000):
            rates = (
                false_positives(trials, design, rows, folds, slopes)
                for folds in (None, 5)
                for slopes in ((0, 0), (0.7, 0.7))
            )
            print(design, rows, *(f"{rate:.1%}" for rate in rates), flush=True)
    print("reseeded", false_positives(trials, "independent", 200, None, (0, 0), ("xu", "xu"), True))
    for slope in (0.2, 0.3, 0.4, 0.5, 0.6):
        print("slope", slope, *(f"{power(trials, folds, slope):.0%}" for folds in (None, 5)))
