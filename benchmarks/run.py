"""Run the benchmarks, or those named, and print Markdown tables. Run nothing else meanwhile."""

import subprocess
import sys
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import simulated
from timing import best_time, heading, report

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its scratch projects


def polynomial():
    heading("`PolynomialRegressor.fit`")
    for case, contenders in import_module("polynomial").cases():
        ours, *others = ((name, best_time(call)) for name, call in contenders.items())
        report(case, ours[1], *min(others, key=lambda other: other[1]))


def sweep():
    heading("20 experiments")
    ours, *others = import_module("sweep").measure().items()
    for other in others:
        report("`logitlab sweep`", ours[1], *other)


BENCHMARKS = {
    "large": lambda _, seed: import_module("solver").race("Large fits", simulated.LARGE, seed),
    "small": lambda _, seed: import_module("solver").race("Small fits", simulated.SMALL, seed),
    "other": lambda _, seed: import_module("solver").race("Other fits", simulated.OTHER, seed),
    "wide": lambda _, seed: import_module("solver").race("Wide fits", simulated.WIDE, seed),
    "classes": lambda _, seed: import_module("solver").race(
        "Many classes", simulated.MANY_CLASSES, seed
    ),
    "cv": lambda _, seed: import_module("solver").cross_validation(seed),
    "accuracy": lambda _, seed: import_module("accuracy").race(seed),
    "whole": lambda _, seed: import_module("accuracy").whole_runs(seed),
    "polynomial": lambda *_: polynomial(),
    "example": lambda scratch, _: import_module("pipeline").example(scratch),
    "million": lambda scratch, seed: import_module("pipeline").million_rows(scratch, seed),
    "features": lambda scratch, seed: import_module("features").measure(scratch, seed),
    "sweep": lambda *_: sweep(),
    "scale": lambda scratch, seed: import_module("pipeline").ten_million_rows(scratch, seed),
    "cluster": lambda _, seed: import_module("cluster").race(seed),
}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {', '.join(unknown)}")
    if len(arguments.names) == 1:
        with TemporaryDirectory() as scratch:
            BENCHMARKS[arguments.names[0]](Path(scratch), arguments.seed)
        return
    for name in arguments.names or BENCHMARKS:  # each in a fresh process
        subprocess.run([sys.executable, __file__, name, f"--seed={arguments.seed}"], check=True)


if __name__ == "__main__":
    main()
