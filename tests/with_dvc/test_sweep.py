import contextlib
import json
import sys
from pathlib import Path

import pytest

from harness import Project
from logitlab.base.errors import LogitlabError
from logitlab.commands.sweep import sweep
from logitlab.compare.printing import print_leaderboard
from logitlab.compare.runs import Run
from repositories import (
    contents,
    dvc,
    experiments,
    git,
    git_holds_rows,
    mark,
    moved_to_ascii,
    private_table,
    reproduce,
    stale_stages,
    without_plot,
)


def state(project):
    asked = [
        ("status", "--porcelain"),
        ("symbolic-ref", "HEAD"),
        ("stash", "list"),
        ("ls-files", "-s"),
    ]
    return contents(project.root), [git(project, *words) for words in asked]


def test_runs_are_dvc_s_own_experiments_with_the_workspace_s_code_and_rows(customers):
    mark(without_plot(customers))
    (customers.root / "data/customers.csv").chmod(0o644)
    private_table(1).head(300).to_csv(customers.root / "data/customers.csv", index=False)
    (customers.root / "notes.md").write_text(private_table().to_csv())
    before = state(customers)

    grid = ("-S", "model.l2=1,-1,1e4", "-S", "evaluate.threshold=0.4")
    done = customers.shell("logitlab", "sweep", *grid, "-n", "grid", "-j", "1", check=False)

    assert done.returncode == 1
    failure, count = done.stderr.splitlines()
    assert failure.startswith("error: model.l2=-1 evaluate.threshold=0.4 failed: params.yaml")
    assert count == "1 of 3 experiments failed."
    assert done.stdout.splitlines()[1].split()[:2] == ["*", "grid-1"]
    assert state(customers) == before
    assert not git_holds_rows(customers)
    shown = dvc(customers, "exp", "show", "--csv")
    assert [name in shown for name in ("grid-1", "grid-2", "grid-3")] == [True, False, True]

    # The last run followed two others in the same copy, and still equals DVC's to the byte.
    customers = moved_to_ascii(customers)
    same = ("-S", "model.l2=1e4", "-S", "evaluate.threshold=0.4")
    customers.shell("dvc", "exp", "run", "--temp", "--name", "plain", *same)
    commits = experiments(customers)
    assert git(customers, "diff", commits["plain"], commits["grid-3"]) == ""

    customers.shell("logitlab", "apply", "grid-1")
    assert stale_stages(customers) == set()
    assert customers.json("reports/metrics.json")["mark"] == 1
    rows = customers.json("reports/summary.json")["rows"]
    assert rows["fitted"] == 300


def test_a_new_project_in_a_larger_repository_sweeps_without_activation(project, tmp_path):
    stage = "  extra:\n    cmd: python -c 'import numpy' && echo made > extra.md\n"
    pipeline = (without_plot(project).root / "dvc.yaml").read_text()
    extended = f"stages:\n{stage}    outs: [extra.md: {{cache: false}}]\n"
    (project.root / "dvc.yaml").write_text(pipeline.replace("stages:\n", extended))
    Project(tmp_path).commit()
    program = Path(sys.executable).with_name("logitlab")
    grid = ("-S", "train_gd.learning_rate=0.01,0.02", "-j", "2")

    done = project.shell(program, "sweep", *grid, env={"PATH": "/usr/bin:/bin"})

    commits = experiments(project)
    assert len(commits) == 2
    for name, commit in commits.items():
        assert name in done.stdout
        assert git(project, "show", f"{commit}:./extra.md") == "made"
        assert (
            json.loads(git(project, "show", f"{commit}:./models/gd.json"))["fit"]["solver"] == "gd"
        )
    assert git(project, "status", "--porcelain") == ""


def leaderboard(project, capsys, grid):
    """Name -> mark, from the top down, and the printed lines."""
    runs, params = [], (project.root / "params.yaml").read_bytes()
    for name, settings in grid.items():
        (project.root / "params.yaml").write_bytes(params)
        reproduce(project.set(settings), "evaluate")
        runs.append((name, git(project.commit(), "rev-parse", "HEAD"), str(settings)))
    capsys.readouterr()
    with contextlib.chdir(project.root):
        print_leaderboard({Run.at(commit, name): label for name, commit, label in runs})
    lines = capsys.readouterr().out.splitlines()
    return {line[1:].split()[0]: line[0] for line in lines[1 : len(runs) + 1]}, lines


def test_the_leaderboard_marks_the_runs_that_cannot_be_told_from_the_best(customers, capsys):
    grid = {
        "dropped": {"data.drop": ["a"]},
        "plain": {},
        "near": {"model.l2": 1.2},
        "untested": {"split.test_size": 0},
    }
    marks, lines = leaderboard(customers, capsys, grid)
    assert {marks["plain"], marks["near"]} == {"*", "="}
    assert (marks["dropped"], marks["untested"]) == (" ", "?")
    # A score on training rows can't win, however low it is.
    assert list(marks)[2:] == ["dropped", "untested"]
    assert lines[-1].startswith("? not comparable")


def test_a_sweep_of_the_curve_alone_is_ranked_by_the_curve(reproduced, capsys):
    grid = {f"degree-{degree}": {"polyfit.degree": degree} for degree in (0, 2, 3)}
    marks, lines = leaderboard(reproduced, capsys, grid)
    assert lines[0].split() == ["experiment", "rmse", "r2", "params"]
    assert (list(marks.values()), list(marks)[-1]) == (["*", "=", " "], "degree-0")


def test_a_table_that_dvc_does_not_track_gets_advice(started):
    done = started.use(private_table()).shell("logitlab", "sweep", "-S", "model.l2=2", check=False)
    assert done.returncode == 1
    assert "data/own.csv is missing" in done.stderr
    assert "logitlab use" in done.stderr
    assert "WARNING" not in done.stderr


@pytest.mark.parametrize(
    ("override", "options", "message"),
    [
        ("model.l3=1,2", {}, 'Did you mean "model.l'),
        ("model.l2", {}, "should read KEY=A,B,C"),
        ("model.l2=range(1,1)", {}, "nothing to run"),
        ("model.l2=1", {"jobs": 0}, "at least 1"),
        ("model.l2=1", {"name": "a b"}, "Invalid exp name"),
        ("model.l2=1,2", {"name": "taken"}, '"taken-2" exists'),
    ],
)
def test_bad_input_is_refused_before_anything_runs(started, override, options, message):
    head = git(started, "rev-parse", "HEAD")
    git(started, "update-ref", f"refs/exps/{head[:2]}/{head[2:]}/taken-2", head)
    with contextlib.chdir(started.root), pytest.raises(LogitlabError, match=message):
        sweep([override], **options)
    assert experiments(started) == {"taken-2": head}
