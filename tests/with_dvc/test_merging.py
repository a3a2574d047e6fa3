"""Branches that change different params."""

from contextlib import chdir

from harness import ROOT, table_b
from logitlab.base.settings import load_params
from logitlab.commands.use import use_table
from repositories import (
    clone,
    git,
    lend_environment,
    read_yaml,
    reproduce,
    results,
    stale_stages,
    without_plot,
)


def branch(project, name, settings):
    git(project, "switch", "--create", name, "main")
    reproduce(project.set(settings))
    project.commit()


def test_two_branches_merge_in_a_fresh_clone_and_are_stale_until_reproduced(reproduced, tmp_path):
    without_plot(reproduced).commit()
    branch(reproduced, "ridge", {"model.l2": 30})
    branch(reproduced, "seed", {"split.seed": 7, "polyfit.degree": 1})
    fresh = lend_environment(clone(reproduced, tmp_path / "fresh", "--branch", "ridge"))
    fresh.shell("make", "install")

    git(fresh, "merge", "--no-edit", "origin/seed")

    for words in (["origin/main"], ["origin/main", "HEAD"]):
        said = fresh.shell("logitlab", "compare", *words).stdout
        assert ("not comparable" in said, "stale" in said) == (True, True)
    assert {"split", "train_gd", "polyfit"} <= set(reproduce(fresh))
    assert stale_stages(fresh) == set()
    reproduce(reproduced.set({"model.l2": 30}))
    assert results(fresh).items() <= results(reproduced).items()


def test_an_experiment_rewrites_only_its_own_line_of_what_use_wrote(started, tmp_path):
    table_b().to_csv(tmp_path / "rows.csv", index=False)
    with chdir(started.root):
        use_table(tmp_path / "rows.csv", "label")
        assert load_params().model.l2 == "auto"
    started.commit()
    started.shell("dvc", "exp", "run", "--quiet", "-S", "split.seed=3", "split")
    assert git(started, "diff", "--numstat", "params.yaml").split()[:2] == ["1", "1"]


def test_git_holds_and_merges_just_the_results_that_dvc_leaves_to_it(started):
    generated = ["dvc.lock"] + [
        next(iter(output))
        for stage in read_yaml(ROOT / "dvc.yaml")["stages"].values()
        for output in stage["outs"] + stage.get("metrics", [])
        if isinstance(output, dict)
    ]
    assert started.shell("git", "check-ignore", *generated, check=False).stdout == ""
    for names, driver in (
        (generated, "generated"),
        (["reports/a.md", "models/a.json"], "unspecified"),
    ):
        lines = git(started, "check-attr", "merge", "--", *names).splitlines()
        assert lines == [f"{name}: merge: {driver}" for name in names]
