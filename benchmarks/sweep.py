"""`logitlab sweep` beside DVC's queue, on the same 20 experiments of the default example."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

GRID = ["-S", "model.l2=0.01,0.1,0.3,3,10", "-S", "model.l1=0,0.1,0.5,2", "--name", "grid"]
EXPERIMENTS = 20
QUEUE = ["dvc", "exp", "run", "--queue", *GRID]
CONTENDERS = {
    "logitlab": [["logitlab", "sweep", *GRID]],
    "dvc queue, a job per core": [QUEUE, ["dvc", "exp", "run", "--run-all", f"-j{os.cpu_count()}"]],
}


def measure() -> dict[str, float]:
    """Seconds for each contender. Every file of every experiment must come out the same."""
    seconds, results = {}, {}
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        base = Path(scratch, "base")
        _run(["logitlab", "init", "base"], base.parent)
        for command in (
            ["git", "config", "user.name", "benchmark"],
            ["git", "config", "user.email", "benchmark@example.invalid"],
            ["dvc", "repro"],
            ["git", "add", "--all"],
            ["git", "commit", "-m", "Reproduce"],
        ):
            _run(command, base)
        for number, (name, commands) in enumerate(CONTENDERS.items()):
            project = shutil.copytree(base, Path(scratch, str(number)))
            start = time.perf_counter()
            for command in commands:
                _run(command, project)
            seconds[name] = time.perf_counter() - start
            trees = ["git", "for-each-ref", "--format=%(refname) %(tree)", "refs/exps/*/*/grid-*"]
            results[name] = _run(trees, project).splitlines()
    assert len(results["logitlab"]) == EXPERIMENTS
    for name, found in results.items():
        assert found == results["logitlab"], f"{name} gave other results"
    return seconds


def _run(command: list[str], folder: Path) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


if __name__ == "__main__":
    for contender, taken in measure().items():
        print(f"{contender}: {taken:.1f} s")
