import shutil
import tomllib

import pytest

from harness import ROOT, Project


def test_help_lists_the_commands_and_imports_no_library(tmp_path):
    done = Project(tmp_path).shell("logitlab", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(name in done.stdout for name in ("init", "use", "predict", "compare", "sweep"))
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "logitlab" in imported
    assert not imported & {"dvc", "numpy", "pandas", "pyarrow", "pydantic", "ruamel"}


def test_version_is_the_package_s(tmp_path):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert Project(tmp_path).shell("logitlab", "--version").stdout == f"logitlab {version}\n"


@pytest.mark.parametrize("words", ["", "use a.csv", "sweep", "compare --md --json"])
def test_wrong_usage_is_explained(tmp_path, words):
    done = Project(tmp_path).shell("logitlab", *words.split(), check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("usage: logitlab")


@pytest.mark.parametrize("words", ["use a.csv --target y", "compare", "sweep -S model.l2=1"])
def test_a_project_command_outside_a_project_says_so(tmp_path, words):
    done = Project(tmp_path).shell("logitlab", *words.split(), check=False)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "is not in a logitlab project" in done.stderr


def test_commands_work_from_a_subfolder_with_paths_relative_to_it(customers):
    inside = Project(customers.root / "data")
    inside.shell("logitlab", "predict", "customers.csv", "-o", "scored.csv")
    assert len(inside.csv("scored.csv")) == 400
    assert "no detectable change" in inside.shell("logitlab", "compare").stdout
    inside.shell("logitlab", "use", "scored.csv", "--target", "prediction")
    assert (inside.root / "scored.csv.dvc").exists()


def test_predict_needs_only_a_model_file(customers, tmp_path):
    shutil.copy(customers.root / "models/classifier.json", tmp_path / "m.json")
    done = Project(tmp_path).shell("logitlab", "predict", "customers.csv", "--model", "m.json")
    assert len(done.stdout.splitlines()) == 401
