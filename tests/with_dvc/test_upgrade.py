"""`logitlab upgrade`, of real projects of each release, and to a later one."""

import shutil
import subprocess
from contextlib import chdir

import pytest

from harness import ROOT, STAGES, Project
from logitlab.base.errors import LogitlabError
from logitlab.base.package import exact_version
from logitlab.commands import upgrade as command
from logitlab.project import changes
from repositories import (
    append,
    clone,
    contents,
    git,
    git_holds_rows,
    identify,
    other_logitlab,
    private_table,
    read_yaml,
    replace,
    reproduce,
    results,
    stale_stages,
)

RELEASES = {"0.1.0": "67d676e", "0.2.0": "479f049"}
OWN_STAGE = """\
stages:
  count:
    cmd: python src/count.py
    deps:
      - src/count.py
      - src/logitlab/base
      - src/logitlab/project
"""


def project_of(release, folder):
    """A project that the release's own code has made, reproduced and committed."""
    outside, own_code = Project(folder), {"PYTHONPATH": str(folder / "old/src")}
    archive = ["git", "archive", "--output", folder / "old.tar", RELEASES[release]]
    if subprocess.run(archive, cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs logitlab's git history")
    shutil.unpack_archive(folder / "old.tar", folder / "old")
    private_table().to_csv(folder / "customers.csv", index=False)
    words = ("init", "project", "--data", "customers.csv", "--target", "label")
    outside.shell("logitlab", *words, env=own_code)
    project = identify(Project(folder / "project"))
    project.set({"model.l2": 3}).shell("dvc", "repro", "evaluate", env=own_code)
    return project.commit()


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    project = project_of("0.1.0", tmp_path_factory.mktemp("released"))
    assert (project.root / "src/logitlab/numerics").is_dir()
    return project


@pytest.fixture
def old(released, tmp_path):
    return Project(shutil.copytree(released.root, tmp_path / "old project"))


def upgrade(project, **options):
    with chdir(project.root):
        return command.upgrade(**options)


def test_an_old_project_becomes_a_new_one_and_keeps_its_params_rows_and_results(old, reproduced):
    kept = results(old) | contents(old.root, "params.yaml", "dvc.lock", "README.md")
    metrics = old.json("reports/metrics.json")["gd"]

    said = old.shell("logitlab", "upgrade").stdout

    assert f"from logitlab 0.1.0 to {exact_version()}" in said
    assert all(part in said for part in ("updated   dvc.yaml", "files in src/logitlab/", "docs/"))
    ours = set(git(reproduced, "ls-tree", "-r", "--name-only", "HEAD^").split()) - set(kept)
    assert contents(old.root) == contents(reproduced.root, *ours) | kept
    assert not any((old.root / name).exists() for name in ("src/logitlab", "docs"))
    assert stale_stages(old) == set(STAGES)
    assert "already" in old.shell("logitlab", "upgrade").stdout

    reproduce(old, "evaluate")
    assert old.json("reports/metrics.json")["gd"]["auc"] == pytest.approx(metrics["auc"], abs=0.1)
    assert "stale" not in old.shell("logitlab", "compare").stdout
    assert not git_holds_rows(old.commit())


def test_scripts_that_import_the_packages_of_0_2_0_run_again_with_their_edits(tmp_path):
    project = project_of("0.2.0", tmp_path)
    greeting = 'if __name__ == "__main__":\n    print("by the data team")\n'
    replace(project.root / "src/split.py", 'if __name__ == "__main__":\n', greeting)
    params = contents(project.set({"evaluate.threshold": 0.4}).root, "params.yaml")
    before = project.json("reports/metrics.json")["gd"]
    assert project.shell("python", "src/split.py", check=False).returncode == 1

    said = project.shell("logitlab", "upgrade").stdout

    assert "merged    src/split.py" in said
    assert "note:" not in said
    assert contents(project.root, "params.yaml") == params
    assert "by the data team" in project.shell("dvc", "repro").stdout
    after = project.json("reports/metrics.json")["gd"]
    assert after["log_loss"] == pytest.approx(before["log_loss"], abs=1e-3)
    assert (project.root / "reports/report.html").exists()


def test_the_owner_s_edits_are_merged(old, capsys):
    append(old.root / "src/split.py", "\n# Ask the data team before changing this.\n")
    append(old.root / "requirements.txt", "dvc-s3\n")
    append(old.root / ".gitignore", "/drafts/\n")
    append(old.root / "docs/params.md", "Ours differ.\n")
    replace(old.root / ".github/workflows/report.yml", " --md --fail-if-worse", " --md")
    replace(old.root / "dvc.yaml", "stages:\n", OWN_STAGE)
    replace(old.root / "dvc.yaml", "      - src/split.py\n", "      - src/split.py\n      - x.py\n")
    (old.root / "src/count.py").write_text("from logitlab.project.data import load_schema\n")
    (old.root / "data/examples/iris.yaml").unlink()

    assert upgrade(old) == 0

    now, said = contents(old.root), capsys.readouterr().out
    script = (ROOT / "src/split.py").read_bytes()
    assert now["src/split.py"] == script + b"\n# Ask the data team before changing this.\n"
    assert now["requirements.txt"].startswith(b"./vendor/logitlab-")
    assert now["requirements.txt"].endswith(b"dvc-s3\n")
    assert now[".gitignore"].endswith(b".hypothesis/\n/drafts/\n")
    assert b" --md 2>&1" in now[".github/workflows/report.yml"]
    assert b"PROJECT" in now[".github/workflows/report.yml"]
    stages = read_yaml(old.root / "dvc.yaml")["stages"]
    assert stages["count"]["deps"] == ["src/count.py", "requirements.txt"]
    assert "x.py" in stages["split"]["deps"]
    assert b"src/logitlab" not in now["dvc.yaml"]
    assert now["docs/params.md"].endswith(b"Ours differ.\n")
    assert "data/examples/iris.yaml" not in now
    for line in ("merged    dvc.yaml", "kept      docs/params.md", "logitlab.project.data.load_"):
        assert line in said
    assert "removed   docs/methods.md" in said
    assert "files in src/logitlab/\n" in said


def test_edits_to_our_source_stop_it_and_are_all_named(old):
    names = ["src/logitlab/numerics/objective.py", "src/logitlab/tables/mine.py"]
    for name in names:
        (old.root / name).write_text("# mine\n")
    before = contents(old.commit().root)
    with pytest.raises(LogitlabError, match="Nothing was changed") as refusal:
        upgrade(old)
    assert str(refusal.value).count("src/logitlab") == 2
    assert all(name in str(refusal.value) for name in names)
    assert contents(old.root) == before


def test_an_edit_that_clashes_stops_it_until_markers_are_asked_for(old):
    replace(old.root / "src/split.py", "import load_schema", "import load_schema  # mine")
    before = contents(old.root)
    with pytest.raises(LogitlabError, match=r'can\'t be merged .* "src/split.py"\. Nothing'):
        upgrade(old)
    assert contents(old.root) == before

    assert upgrade(old, mark_conflicts=True) == 1
    script = (old.root / "src/split.py").read_text()
    assert script.index("<<<<<<< yours") < script.index("# mine") < script.index(">>>>>>> logitlab")


@pytest.mark.parametrize("victim", ["dvc.yaml", "requirements.txt"])
def test_a_failure_on_the_way_puts_everything_back(old, victim, monkeypatch):
    def write(content, path, real=changes.write_bytes):
        if path.name == victim:
            raise OSError("No space left on device")
        real(content, path)

    append(old.root / "src/split.py")
    before = contents(old.root), git(old, "status", "--porcelain")
    monkeypatch.setattr(changes, "write_bytes", write)
    with pytest.raises(OSError, match="No space"):
        upgrade(old)
    assert (contents(old.root), git(old, "status", "--porcelain")) == before


def test_a_locked_index_at_the_very_end_puts_everything_back(old):
    before = contents(old.root)
    (old.root / ".git/index.lock").touch()
    with pytest.raises(LogitlabError, match=r"index\.lock"):
        upgrade(old)
    assert contents(old.root) == before


def test_a_zip_download_needs_no_history(old):
    shutil.rmtree(old.root / ".git")
    assert upgrade(old) == 0
    assert (old.root / "src/split.py").read_bytes() == (ROOT / "src/split.py").read_bytes()


def test_a_pinned_project_moves_to_other_code_even_in_a_shallow_clone(reproduced, tmp_path):
    append(reproduced.root / "src/split.py")
    project = clone(reproduced.commit(), tmp_path / "clone", "--depth=1")
    newer = other_logitlab(tmp_path / "newer")
    replace(tmp_path / "newer/src/logitlab/base/package.py", 'VERSION = "', 'VERSION = "9')
    replace(tmp_path / "newer/src/split.py", '"""', '"""Newer. ')

    project.shell("logitlab", "upgrade", env=newer)

    (wheel,) = project.root.glob("vendor/*")
    assert wheel.name.startswith("logitlab-9")
    assert wheel.name in git(project, "diff", "--cached", "--name-only")
    script = (project.root / "src/split.py").read_text()
    assert (script.startswith('"""Newer. '), script.endswith("# edited\n")) == (True, True)
    project.shell("python", "src/generate.py", env=newer)
    with pytest.raises(LogitlabError, match="which is newer than"):
        upgrade(project)


def test_logitlab_s_own_repository_is_left_alone(own_repository):
    own = {"PYTHONPATH": str(own_repository.root / "src")}
    done = own_repository.shell("logitlab", "upgrade", env=own, check=False)
    assert (done.returncode, "logitlab's own source" in done.stderr) == (1, True)
