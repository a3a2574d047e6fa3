"""`logitlab compare` in real repositories, reproduced by the real DVC."""

import json
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import log_loss

from harness import ROOT, Project, table_b
from logitlab import load_model
from logitlab.commands.compare import compare as run_compare
from logitlab.compare.printing import as_markdown, figure, markdown_table
from logitlab.compare.runs import Run
from logitlab.compare.verdicts import Comparison
from logitlab.evaluation.paired import Change
from logitlab.project.git import folder_hash
from repositories import append, dvc, replace, reproduce, stale_stages


def table(rows=600):
    frame = table_b(800)
    return frame.assign(extra=np.random.default_rng(1).standard_normal(800))[:rows]


def evaluated(project):
    reproduce(project, "evaluate")
    return project


def compare(project, *revisions):
    with chdir(project.root), redirect_stdout(printed := StringIO()):
        status = run_compare(list(revisions), "json", fail_if_worse=True)
    found = json.loads(printed.getvalue())
    is_severe = any(check["severity"] == "severe" for check in found["new_checks"])
    assert status == (found["verdict"] in ("worse", "not comparable") or is_severe)
    return found


@pytest.fixture(scope="module")
def main_branch(tmp_path_factory):
    project = Project.copy_to(tmp_path_factory.mktemp("main") / "project")
    project.use(table().drop(columns="extra")).set({"polyfit.x": None}).commit()
    return evaluated(project).commit()


@pytest.fixture
def branch(main_branch, tmp_path):
    project = Project(shutil.copytree(main_branch.root, tmp_path / "project"))
    project.shell("git", "checkout", "-q", "-b", "change")
    return project


def own_package(project):
    """A folder among the deps, which DVC hashes whole."""
    (folder := project.root / "src/mine").mkdir()
    (folder / "loss.py").touch()
    replace(project.root / "dvc.yaml", "- src/split.py\n", "- src/split.py\n      - src/mine\n")
    return folder


def test_dropping_the_best_feature_is_worse_even_in_a_shallow_clone(branch, tmp_path):
    evaluated(branch.set({"data.drop": ["a"]})).commit()
    found = compare(branch, "main")
    assert (found["verdict"], found["rows"]) == ("worse", 179)
    assert found["params"] == {"data.drop": {"before": [], "after": ["a"]}}
    assert (found["coefficients"][0]["term"], found["coefficients"][0]["after"]) == ("a", None)
    assert found["flipped"] == found["now_right"] + found["now_wrong"] > 0
    assert (
        found["metrics"]["log_loss"]["after"]
        == branch.json("reports/metrics.json")["gd"]["log_loss"]
    )

    branch.shell("git", "clone", "-q", "--depth=1", branch.root.as_uri(), tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    missing = clone.shell("logitlab", "compare", "main", check=False)
    assert (missing.returncode, "git fetch" in missing.stderr) == (1, True)
    clone.shell("git", "fetch", "-q", "--depth=1", "origin", "main:main")
    assert "own.csv does not exist" in compare(clone, "main", "HEAD")["reason"]
    shutil.copy(branch.root / "data/own.csv", clone.root / "data")
    assert compare(clone, "main")["metrics"] == found["metrics"]
    gate = clone.shell(
        "logitlab", "compare", "main", "HEAD", "--md", "--fail-if-worse", check=False
    )
    assert (gate.returncode, gate.stdout.splitlines()[0]) == (1, "## Verdict: worse")
    assert compare(clone, "HEAD", "main")["verdict"] == "better"


def test_another_solver_or_threshold_is_no_detectable_change(branch):
    changes = ("-S", "train_gd.solver=sgd", "-S", "evaluate.threshold=0.8")
    dvc(branch, "exp", "run", "-n", "by-sgd", *changes, "evaluate")
    found = compare(branch, "main", "by-sgd")
    assert found["verdict"] == "no detectable change"
    assert found["flipped"] > 10
    assert found["metrics"]["recall"]["high"] < 0 < found["metrics"]["specificity"]["low"]


def test_it_pairs_after_rows_and_a_column_are_added_and_never_uses_training_rows(branch):
    old = load_model(branch.root / "models/classifier.json")
    trained = np.flatnonzero(pd.read_parquet(branch.root / "data/split.parquet").fold >= 0)
    evaluated(branch.use(table(800)).set({"split.seed": 1}))
    held_out = table(800)[pd.read_parquet(branch.root / "data/split.parquet").fold < 0]
    shared = held_out.drop(trained, errors="ignore")
    found = compare(branch)
    assert found["rows"] == len(shared) < len(held_out)
    expected = log_loss(shared.label, old.predict(shared).probability_1)
    assert found["metrics"]["log_loss"]["before"] == pytest.approx(expected, 1e-5)


def test_a_column_deleted_from_the_file_is_found_in_the_cache(branch):
    evaluated(branch.use(table()[["b", "label"]]))
    found = compare(branch)
    assert (found["verdict"], found["paired"], found["data"]["columns_gone"]) == (
        "worse",
        True,
        ["a"],
    )
    shutil.rmtree(branch.root / ".dvc/cache")
    found = compare(branch)
    assert (found["verdict"], found["paired"]) == ("worse", False)
    assert 'no column "a"' in found["reason"]


def test_shuffled_rows_without_ids_get_an_unpaired_test(branch):
    found = compare(evaluated(branch.use(table().sample(frac=1, random_state=0))))
    assert (found["verdict"], found["paired"]) == ("no detectable change", False)
    assert "nothing shows which rows it has not seen" in found["reason"]


def test_a_run_without_test_rows_is_not_comparable_and_new_checks_are_shown(branch):
    evaluated(branch.use(table().eval("extra = label * 9 + extra")).set({"split.test_size": 0}))
    found = compare(branch)
    assert (found["verdict"], "held out no rows" in found["reason"]) == ("not comparable", True)
    assert [check["name"] for check in found["new_checks"]] == ["target_leak"]


@pytest.mark.parametrize("changed", ["params.yaml", "src/mine", "models/classifier.json"])
def test_stale_outputs_are_never_judged(branch, changed):
    if changed == "params.yaml":
        branch.set({"model.l2": 1000})
    elif changed == "src/mine":
        folder = own_package(branch)
        evaluated(branch).commit()
        append(folder / "loss.py")
    else:
        append(branch.root / changed, "\n")
    for found in (compare(branch), compare(branch.commit(), "main", "change")):
        assert (found["verdict"], found["metrics"]) == ("not comparable", {})
        assert "stale" in found["reason"]
        assert changed in found["reason"]


@pytest.mark.parametrize(
    "changed",
    ["params.yaml", "dvc.yaml", "src/split.py", "data/customers.csv", "reports/metrics.json"],
)
def test_a_small_workspace_is_found_stale_whenever_dvc_finds_it_so(customers, changed):
    (customers.root / "dvc.lock").touch()
    with chdir(customers.root):
        assert Run("workspace").stale_parts() == []
        Path(changed).chmod(0o644)
        if changed == "params.yaml":
            customers.set({"model.l1": 3})
        elif changed == "dvc.yaml":
            replace(Path(changed), "python src/split.py", "python -O src/split.py")
        else:
            append(Path(changed), "\n")
        assert stale_stages(customers)
        assert Run("workspace").stale_parts()


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("- src/train_gd.py\n", "- src/train_gd.py\n      - README.md\n", True),
        ("[model, train_gd]", "[model, train_gd, split.seed]", True),
        ("- reports/loss.csv:", "- README.md: {cache: false}\n      - reports/loss.csv:", True),
        ("python src/train_gd.py", "python -O src/train_gd.py", True),
        ("  plot:\n", "  mine:\n    cmd: 'true'\n    deps: [README.md]\n  plot:\n", True),
        ("      - src/gradient_descent.py\n", "", False),
        ("[model, train_gd]", "[model]", False),
        ("desc: Learn", "desc: First learn", False),
    ],
)
def test_an_edited_stage_is_stale_just_when_dvc_says_so(branch, old, new, is_stale):
    replace(branch.root / "dvc.yaml", old, new)
    (branch.root / "dvc.lock").touch()  # as rerunning any other stage does
    assert bool(stale_stages(branch) - {"plot"}) == is_stale
    for found in (compare(branch), compare(branch.commit(), "main", "change")):
        assert found["verdict"] == ("not comparable" if is_stale else "no detectable change")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_results_that_git_lfs_keeps_are_compared(branch):
    branch.shell("git", "lfs", "install", "--local")
    branch.shell("git", "lfs", "track", "*.csv", "*.json")
    branch.shell("git", "add", "--renormalize", ".")
    assert "oid sha256" in branch.commit().shell("git", "show", "HEAD:reports/roc.csv").stdout
    evaluated(branch.set({"data.drop": ["a"]}))
    assert compare(branch)["verdict"] == "worse"
    assert compare(branch.commit(), "HEAD^", "HEAD")["verdict"] == "worse"
    append(branch.root / "reports/roc.csv", "\n")
    assert "reports/roc.csv" in compare(branch.commit(), "HEAD^", "HEAD")["reason"]


def test_a_stage_that_has_left_the_pipeline_makes_nothing_stale(customers):
    old = "  gone:\n    cmd: 'true'\n    deps:\n    - {path: src/split.py, md5: abc}\n"
    replace(customers.root / "dvc.lock", "stages:\n", f"stages:\n{old}")
    assert compare(customers.commit())["verdict"] == "no detectable change"


@pytest.mark.parametrize("litter", ["committed backup", "ignored module", "CRLF"])
def test_what_git_and_dvc_hash_differently_never_lets_a_worse_model_pass(branch, litter):
    folder = own_package(branch)
    if litter == "committed backup":
        (folder / "loss.py~").write_text("old")
        branch.shell("git", "add", "--force", folder / "loss.py~")
    elif litter == "ignored module":
        (folder / "scratch.py").touch()
        append(branch.root / ".gitignore", "scratch.py\n")
    else:
        pins = branch.root / "requirements.txt"
        pins.write_bytes(pins.read_bytes().replace(b"\n", b"\r\n"))
    evaluated(branch).commit()
    evaluated(branch.set({"data.drop": ["a"]}))
    assert compare(branch)["verdict"] == "worse"
    # No commit holds the ignored code, so none can vouch for its results.
    verdict = "not comparable" if litter == "ignored module" else "worse"
    assert compare(branch.commit(), "HEAD^", "HEAD")["verdict"] == verdict


def test_notes_in_logitlabs_own_source_leave_its_hash_alone():
    files = {".dvcignore": (ROOT / ".dvcignore").read_bytes(), "src/logitlab/data/rows.py": b""}
    own, with_notes, with_module = (
        folder_hash("src/logitlab/data", files | {f"src/logitlab/data/{name}": b""})
        for name in ("rows.py", "NOTES.txt", "more.py")
    )
    assert own == with_notes != with_module


def test_a_cache_that_was_moved_is_found(branch, tmp_path):
    (branch.root / ".dvc/cache").rename(tmp_path / "moved")
    branch.shell("dvc", "cache", "dir", tmp_path / "moved")
    evaluated(branch.use(table()[["b", "label"]]))
    assert compare(branch)["paired"]


@pytest.mark.parametrize("reason", [None, "很长 " * 40_000], ids=["many params", "long text"])
def test_the_markdown_fits_in_a_comment_with_its_verdict_and_metrics(reason):
    names = [f"a_long_feature_name_<{number}>" for number in range(3000)]
    params = {f"data.reference.{name}": {"before": names, "after": []} for name in names[:300]}
    runs = {
        "before": "a",
        "after": "b",
        "simulated": False,
        "rows": 9,
        "reason": reason,
        "paired": reason is None,
    }
    metrics = {"log_loss": Change(before=0.25, after=0.5, change=0.25, low=0.125, high=0.375)}
    counts = {"flipped": 0, "now_right": 0, "now_wrong": 0}
    text = as_markdown(
        Comparison(verdict="worse", params=params, metrics=metrics, **runs, **counts)
    )
    assert text.startswith("## Verdict: worse")
    assert len(text.encode()) < 65_000
    assert "Cut short" in text
    assert "+0.125 to +0.375" in text


def test_params_that_yaml_1_1_would_misread_are_not_taken_for_stale(branch):
    branch.use(table().rename(columns={"extra": "no"})).set({"data.drop": ["no"]})
    evaluated(branch.set({"train_gd.tol": 1e-06})).commit()
    assert compare(branch, "main", "change")["verdict"] == "no detectable change"


def test_the_polynomial_has_a_verdict_of_its_own_in_every_style(branch):
    evaluated(branch.set({"polyfit.x": "height"})).commit()
    evaluated(branch.set({"polyfit.degree": 0}))
    found = compare(branch)
    assert (found["verdict"], found["polynomial"]["verdict"]) == ("no detectable change", "worse")
    assert (
        found["polynomial"]["rmse_after"] == branch.json("reports/metrics.json")["polyfit"]["rmse"]
    )
    for style in ([], ["--md"]):
        assert "Polynomial: worse" in branch.shell("logitlab", "compare", *style).stdout


def test_a_base_without_a_model_is_no_baseline(branch):
    found = compare(branch, "main~1")
    assert (found["verdict"], found["metrics"]["auc"]["before"]) == ("no baseline", None)
    assert found["metrics"]["auc"]["after"] > 0.8


def test_small_numbers_keep_their_digits():
    assert (figure(3e-9), figure(6e-9, "+")) == ("3e-09", "+6e-09")


def test_names_stay_text_in_markdown():
    names = ["年齢", "cost_$_per_$", "<b>x</b>", "a|b", "[x](y) `z` *w*", "_u_", "a\\", "@you #1"]
    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse(markdown_table([[name] for name in ("name", *names)]))
    )
    cells = [token.children for token in page if token.type == "inline"][1:]
    assert ["".join(c.content for c in cell if c.type == "text") for cell in cells] == names
