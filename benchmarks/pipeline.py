"""Whole commands against the plain pipeline, and against DVC's own."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import simulated
from harness import Project
from repositories import identify
from timing import heading, report, run_command

PLAIN = Path(__file__).parent / "plain"
LEVELS = (2, 3, 5, 7, 10, 12, 20, 50)
MILLION = 1_000_000
BLOCK_ROWS = 250_000


def write_table(path, rows, seed):
    """Simulated: 30 correlated numeric columns, 8 of text, and a label."""
    random = np.random.default_rng(seed)
    mixing = np.linalg.cholesky(np.cov(simulated.correlated_columns(5000, 30, random).T))
    slopes, units = random.normal(0, 0.3, 30), 10 ** random.uniform(0, 2, 30)
    effects = [random.normal(0, 0.4, count) for count in LEVELS]
    with path.open("wb") as file:
        for start in range(0, rows, BLOCK_ROWS):
            numbers = random.standard_normal((BLOCK_ROWS, 30)) @ mixing.T
            logits = numbers @ slopes
            columns = {f"x{at}": x for at, x in enumerate((numbers * units).round(4).T)}
            for at, effect in enumerate(effects):
                codes = random.integers(0, len(effect), BLOCK_ROWS)
                logits += effect[codes]
                columns[f"t{at}"] = pa.array([f"level {k}" for k in range(len(effect))]).take(codes)
            columns["label"] = simulated.draw_labels(logits[:, None], random)
            options = csv.WriteOptions(include_header=start == 0, quoting_style="none")
            csv.write_csv(pa.table(columns), file, options)


def our_project(folder, table=None, *options):
    folder.parent.mkdir(parents=True, exist_ok=True)
    Project(folder.parent).shell("logitlab", "init", folder, *options)
    project = identify(Project(folder))
    if table:
        (folder / "data/table.csv").hardlink_to(table)
        project.set({"data.path": "data/table.csv"})
    return project.commit()


def _plain_project(folder, table=None):
    shutil.copytree(PLAIN, folder)
    (folder / "pipeline.yaml").rename(folder / "dvc.yaml")
    (folder / "table.csv").hardlink_to(table) if table else (folder / "table.csv").touch()
    run_command(folder, "git", "init", "-q")
    run_command(folder, "dvc", "init", "-q")
    return folder


def _alternating(repeats, *commands):
    """The least cost of each. Taking turns spreads any drift of the machine over them all."""
    rounds = [[command() for command in commands] for _ in range(repeats)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def _repro(folder):
    return partial(run_command, folder, "dvc", "repro", "-f", "-q")


def example(scratch):
    heading("Commands on the default example")
    ours, plain = our_project(scratch / "ours"), _plain_project(scratch / "plain")
    run = partial(partial, run_command, ours.root)
    mine, theirs = _alternating(4, _repro(ours.root), _repro(plain))
    report("`dvc repro -f`", mine.seconds, "plain pipeline", theirs.seconds)
    ours.commit().set({"model.l2": 5}).shell("dvc", "repro")
    for command, peer in ((["--help"], ["--help"]), (["compare"], ["metrics", "diff"])):
        mine, theirs = _alternating(5, run("logitlab", *command), run("dvc", *peer))
        report(f"`logitlab {command[0]}`", mine.seconds, f"`dvc {' '.join(peer)}`", theirs.seconds)


def million_rows(scratch, seed):
    heading("Commands on a CSV of 1M rows")
    write_table(table := scratch / "table.csv", MILLION, seed)
    ours, plain = our_project(scratch / "ours", table), _plain_project(scratch / "plain", table)
    unsampled = our_project(scratch / "unsampled", table).set({"train_sklearn.max_rows": None})
    suited = our_project(scratch / "suited", None, "--data", table, "--target", "label")
    *mine, theirs = _alternating(2, _repro(ours.root), _repro(suited.root), _repro(plain))
    cases = ("`dvc repro -f`, linear", "with all that `use` sets", "linear, `max_rows` empty")
    for case, cost in zip(cases, [*mine, _repro(unsampled.root)()], strict=True):
        memory = f"{cost.peak_bytes / 1e9:.2f} GB against {theirs.peak_bytes / 1e9:.2f} GB"
        report(case, cost.seconds, "plain pipeline", theirs.seconds, memory)

    predict = ("logitlab", "predict", "data/table.csv", "-o", "out.csv")
    cost, *others = _alternating(
        1,
        partial(run_command, ours.root, *predict),
        *(
            partial(run_command, plain, "python", "stages.py", "predict", k)
            for k in ("all", "none")
        ),
    )
    for peer, other in zip(("the same columns", "the answers alone"), others, strict=True):
        report("`logitlab predict`", cost.seconds, f"pandas, writing {peer}", other.seconds)


def ten_million_rows(scratch, seed):
    print("\n### `dvc repro` with LOGITLAB_MEMORY=1GB\n\n| rows | file | time | peak memory |")
    print("|---|---|---|---|")
    for rows in (MILLION, 10 * MILLION):
        write_table(table := scratch / f"{rows}.csv", rows, seed)
        project = our_project(scratch / str(rows), table)
        cost = run_command(project.root, "dvc", "repro", "-q", LOGITLAB_MEMORY="1GB")
        sizes = (f"{size / 1e9:.2f} GB" for size in (table.stat().st_size, cost.peak_bytes))
        print(f"| {rows:,} | {next(sizes)} | {cost.seconds:.1f} s | {next(sizes)} |", flush=True)
