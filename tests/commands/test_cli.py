import re

import pandas as pd
import pytest

from harness import ROOT, Project, table_b
from logitlab import __version__, load_model
from repositories import read_yaml


def test_the_bare_command_lists_the_others_and_imports_no_library(tmp_path):
    done = Project(tmp_path).shell("logitlab", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(name in done.stdout for name in ("init", "use", "predict", "compare", "sweep"))
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "logitlab" in imported
    assert not imported & {"dvc", "numpy", "pandas", "pyarrow", "pydantic", "ruamel"}


def test_version_is_the_package_s(tmp_path):
    assert Project(tmp_path).shell("logitlab", "--version").stdout == f"logitlab {__version__}\n"


def test_the_manual_lists_and_prints_its_pages(tmp_path):
    outside = Project(tmp_path)
    listed = re.findall(r"^[\w-]+", outside.shell("logitlab", "manual").stdout, re.MULTILINE)
    assert set(listed) > {page.stem for page in ROOT.glob("docs/*.md")}
    page = (ROOT / "docs/params.md").read_text(encoding="utf-8")
    for name in ("params", "docs/params.md"):
        assert outside.shell("logitlab", "manual", name).stdout == page
    assert (
        'Did you mean "params"' in outside.shell("logitlab", "manual", "parms", check=False).stderr
    )


def test_the_package_imports_without_dvc(tmp_path):
    code = "import sys; sys.modules['dvc'] = None; from logitlab import LogitClassifier, load_model"
    assert Project(tmp_path).shell("python", "-c", code, check=False).returncode == 0


@pytest.mark.parametrize(
    "words", ["--md", "use", "sweep", "compare --md --json", "predict a --read b"]
)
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
    assert (inside.root / "copies/scored.csv.dvc").exists()


def test_read_options_settle_an_ambiguous_file_from_init_to_predict(tmp_path):
    days = [f"0{row % 9 + 1}/0{row % 7 + 1}/2024" for row in range(400)]
    table = table_b().assign(day=days)
    table.loc[0, "a"] = -999
    table.to_csv(tmp_path / "t.csv", index=False)
    outside, words = Project(tmp_path), ("init", "p", "--data", "t.csv", "--target", "label")
    refusal = outside.shell("logitlab", *words, check=False).stderr
    assert "Set --read date_order to dmy or mdy." in refusal

    outside.shell("logitlab", *words, "--read", "date_order=dmy", "--read", "missing=-999")
    project = Project(tmp_path / "p").run()
    read = read_yaml(project.root / "params.yaml")["data"]["read"]
    assert (read["date_order"], read["missing"]) == ("dmy", ["-999"])

    # One row with a missing value, under each mark. The model's own mark still counts.
    rows = "".join(f"{mark};1.000;01/02/2024\n" for mark in ("", "-999", "gone", "lost"))
    (project.root / "new.csv").write_text(f"a;b;day\n{rows}")
    options = ("--read", "missing=gone", "--read", "missing=lost", "--read", "decimal=.")
    project.shell("logitlab", "predict", "new.csv", "-o", "out.csv", *options)
    row = pd.DataFrame({"a": [float("nan")], "b": [1.0], "day": pd.to_datetime(["2024-02-01"])})
    expected = load_model(project.root / "models/classifier.json").predict(row).probability_1[0]
    assert list(project.csv("out.csv").probability_1) == pytest.approx([expected] * 4)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("decimal=x", "--read decimal is 'x', but should be '.' or ','."),
        ("seperator=;", '--read seperator is not a setting. Did you mean "separator"?'),
    ],
)
def test_a_wrong_read_option_gets_one_message(customers, option, message):
    words = ("predict", "data/customers.csv", "--read", option)
    done = customers.shell("logitlab", *words, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", f"error: {message}\n")


def test_a_reader_that_stops_early_causes_no_message(customers):
    table_b(20_000).to_csv(customers.root / "long.csv", index=False)
    done = customers.shell("sh", "-c", "logitlab predict long.csv | head -n 1")
    assert (done.stdout.count("\n"), done.stderr) == (1, "")
