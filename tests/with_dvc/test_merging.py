"""Branches that change different params."""

from harness import ROOT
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
