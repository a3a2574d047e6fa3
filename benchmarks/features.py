"""Each feature through the stage scripts, the commands and Python, on a small and a large table."""

import shutil
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import simulated
from harness import STAGES, Project
from timing import run_command

ROWS = (2000, 200_000)
NARROW = 20  # columns. A wider table has fewer rows, and so as many cells
FEWEST_ROWS = 200
CURVES = dict.fromkeys(("model.splines", "model.interactions", "model.l2"), "auto")
DERIVED = {"ratio": "x0 / (abs(x1) + 1)", "size": "log(abs(x2) + 1)"}


@dataclass(frozen=True)
class Case:
    params: dict = field(default_factory=dict)
    ending: str = "parquet"
    classes: int = 2
    levels: int = 12
    columns: int = NARROW


CASES = {
    "defaults, gzipped CSV": Case(ending="csv.gz"),
    "Firth": Case({"model.firth": True}),
    "`l1: auto`, `threshold: f1`": Case({"model.l1": "auto", "evaluate.threshold": "f1"}),
    "`degree: 2`": Case({"model.degree": 2}),
    "splines, pairs, 5 folds, `refit`": Case(CURVES | {"split.folds": 5, "model.refit": True}),
    "groups, no penalty": Case({"split.method": "group", "split.group": "id", "model.l2": 0}),
    "`derive`, `evaluate.by`": Case({"data.derive": DERIVED, "evaluate.by": ["place"]}),
    "`gd`, 200 steps": Case({"train_gd.solver": "gd", "train_gd.max_iter": 200}),
    "20 classes": Case(classes=20),
    "5,000 levels": Case(levels=5000),
    "elastic net, 2,000 columns (200 and 2,000 rows)": Case({"model.l1": 2}, columns=2000),
}
TABLE = "data/table0.parquet"
COMMANDS = {
    "`logitlab predict --reasons 3`": f"logitlab predict {TABLE} --reasons 3 -o out.csv".split(),
    "`logitlab evaluate --by`": f"logitlab evaluate {TABLE} --by place".split(),
    "`logitlab export --to sql`": ["logitlab", "export", "--to", "sql", "--table", "cases"],
    "`logitlab.fit`, with its imports": [
        *("python", "-c"),
        f"import logitlab; logitlab.fit('{TABLE}', 'label')",
    ],
}


def _table(case, rows, random):
    """Simulated: correlated numeric columns with a bend and a pair, and one of text."""
    rows = max(rows * NARROW // case.columns, FEWEST_ROWS)
    matrix = simulated.correlated_columns(rows, case.columns, random)
    logits = matrix @ random.standard_normal(
        (case.columns, 1 if case.classes == 2 else case.classes)
    )
    logits *= 1.5 / logits.std()
    logits[:, 0] += np.sin(2 * matrix[:, 0]) + matrix[:, 1] * matrix[:, 10] / 2
    frame = pd.DataFrame(matrix.round(4)).add_prefix("x")
    places = np.char.add("p", (random.zipf(1.2, rows) % case.levels).astype(str))
    frame = frame.assign(place=places, label=simulated.draw_labels(logits, random))
    return frame.assign(id=np.arange(rows) // 5) if "split.group" in case.params else frame


def _run_stages(folder, case, rows, seed):
    """Seconds for each stage, in a new project."""
    shutil.rmtree(folder, ignore_errors=True)
    project, path = Project.copy_to(folder), f"data/table0.{case.ending}"
    frame = _table(case, rows, np.random.default_rng(seed))
    write = frame.to_parquet if case.ending == "parquet" else frame.to_csv
    write(folder / path, index=False)
    project.set({"data.path": path, "polyfit.x": None, "plot.concepts": False, **case.params})
    return {stage: run_command(folder, "python", f"src/{stage}.py").seconds for stage in STAGES}


def _row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def _heading(title, *more):
    print(f"\n### {title}\n")
    _row(*(cells := ("case", *(f"{rows:,} rows" for rows in ROWS), *more)))
    _row(*["---"] * len(cells))


def measure(scratch, seed, cases=CASES):
    _heading("Features: all stages", "its slowest stage", "`train_sklearn`")
    for name, case in cases.items():
        small, large = (_run_stages(scratch / "project", case, rows, seed) for rows in ROWS)
        slowest = max(large, key=large.get)
        _row(
            name,
            *(f"{sum(times.values()):.1f} s" for times in (small, large)),
            f"`{slowest}`, {large[slowest]:.1f} s",
            f"{large['train_sklearn']:.1f} s",
        )

    folders = [scratch / str(rows) for rows in ROWS]
    for folder, rows in zip(folders, ROWS, strict=True):
        _run_stages(folder, Case(CURVES), rows, seed)
    _heading("Features: commands and Python, with splines and pairs")
    for name, command in COMMANDS.items():
        _row(name, *(f"{run_command(folder, *command).seconds:.1f} s" for folder in folders))
