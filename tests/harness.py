"""A scratch project that tests drive as users do."""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from logitlab.base.package import exact_version
from logitlab.project.bundle import pinned, without_source

ROOT = Path(__file__).resolve().parents[1]
STAGES = ("generate", "split", "train_gd", "train_sklearn", "polyfit", "evaluate", "plot")
SOURCES = (
    *("dvc.yaml", "params.yaml", "requirements.txt", "src", "data/examples"),
    *(".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", ".gitattributes"),
    *("Makefile", "pyproject.toml", "hatch_build.py", "README.md", ".github", ".dvc/plots"),
)


def table_b(rows=400, seed=0):
    """Two standard-normal columns, and labels drawn with slopes 2 and -1."""
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((2, rows))
    label = random.random(rows) < 1 / (1 + np.exp(b - 2 * a))
    return pd.DataFrame({"a": a, "b": b, "label": label.astype(int)})


@dataclass
class Project:
    root: Path

    @classmethod
    def copy_to(cls, root, source=False):
        """Without logitlab's `source`, which is slow to copy and to hash, it pins this one."""
        skipped = None if source else shutil.ignore_patterns("logitlab")
        for name in SOURCES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, root / name, ignore=skipped)
            elif (ROOT / name).exists():
                shutil.copy(ROOT / name, root / name)
        if not source:
            pipeline, pins = root / "dvc.yaml", root / "requirements.txt"
            pipeline.write_bytes(without_source(pipeline.name, pipeline.read_bytes()))
            pins.write_bytes(pinned(pins.read_bytes(), exact_version()))
        return cls(root)

    def set(self, changes):
        """Change params, given as {"model.l2": 0}."""
        yaml = YAML()
        params = yaml.load(self.root / "params.yaml")
        for key, value in changes.items():
            *sections, name = key.split(".")
            section = params
            for step in sections:
                section = section[step]
            section[name] = value
        yaml.dump(params, self.root / "params.yaml")
        return self

    def use(self, frame, target="label"):
        """Make a DataFrame the project's table."""
        frame.to_csv(self.root / "data/own.csv", index=False)
        return self.set({"data.path": "data/own.csv", "data.target": target})

    def run(self, *stages, until="evaluate"):
        """Run stage scripts inside this process, which spares their imports. Errors are raised."""
        with contextlib.chdir(self.root):
            for stage in stages or STAGES[: STAGES.index(until) + 1]:
                runpy.run_path(f"src/{stage}.py")["main"]()
        return self

    def shell(self, *command, check=True, env=None):
        """Run a real program, such as dvc, git or logitlab, with this environment activated."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [str(word) for word in command],
            cwd=self.root,
            env={**os.environ, "PATH": path, **(env or {})},
            capture_output=True,
            encoding="utf-8",
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def commit(self, message="Change"):
        """Commit everything, making the git repository first if there is none."""
        if not (self.root / ".git").exists():
            self.shell("git", "init", "-q", "-b", "main")
            self.shell("git", "config", "user.name", "logitlab tests")
            self.shell("git", "config", "user.email", "tests@example.invalid")
        self.shell("git", "add", "-A")
        self.shell("git", "commit", "-q", "--allow-empty", "-m", message)
        return self

    def json(self, name):
        return json.loads((self.root / name).read_text(encoding="utf-8"))

    def scores(self, model="gd"):
        """Return a model's metrics in reports/summary.json, and how its fit ended."""
        found = self.json("reports/summary.json")[model]
        ending = {name: found[name] for name in ("converged", "iterations")}
        return {name: each["value"] for name, each in found["metrics"].items()} | ending

    def csv(self, name):
        return pd.read_csv(self.root / name)
