import os
import shutil
import site
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from harness import ROOT, Project
from logitlab.base.errors import LogitlabError
from logitlab.commands.init import init
from repositories import contents, git, git_holds_rows, private_table, read_yaml


@pytest.fixture
def table(tmp_path):
    private_table().to_csv(tmp_path / "mine.csv", index=False)
    return tmp_path / "mine.csv"


def test_a_project_is_the_repository_s_own_files_committed(reproduced):
    names = set(git(reproduced, "ls-tree", "-r", "--name-only", "HEAD^").splitlines())
    needed = {"Makefile", "README.md", ".github/workflows/report.yml", ".dvc/plots/loss.json"}
    assert names >= {*needed, ".dvc/config", "dvc.yaml", "params.yaml", *contents(ROOT, "src")}
    for name in names - {"README.md"}:
        assert (reproduced.root / name).read_bytes() == (ROOT / name).read_bytes(), name


def test_a_project_for_a_table_has_no_examples_and_no_rows_in_git(customers):
    params = read_yaml(customers.root / "params.yaml")
    assert params["data"]["path"] == "data/customers.csv"
    assert (params["polyfit"]["x"], params["plot"]["concepts"]) == (None, False)
    assert "data/customers.csv.dvc" in git(customers, "ls-tree", "-r", "--name-only", "HEAD^")
    assert not git_holds_rows(customers)


def test_an_empty_folder_is_filled_without_a_git_identity(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    nobody = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
    (project := Project(tmp_path / "empty")).root.mkdir()

    project.shell("logitlab", "init", ".", env=nobody)

    assert git(project, "log", "--format=%an %s") == "logitlab Start the project"
    assert git(project, "status", "--porcelain", "--ignored") == ""


def test_a_project_made_by_another_project_s_code_has_default_settings(customers, tmp_path):
    customers.set({"model.l2": 5}).shell("dvc", "remote", "add", "-d", "mine", tmp_path / "store")
    own_code = {"PYTHONPATH": str(customers.root / "src")}
    customers.shell("logitlab", "init", tmp_path / "a/b", env=own_code)
    assert read_yaml(tmp_path / "a/b/params.yaml") == read_yaml(ROOT / "params.yaml")
    assert "mine" not in (tmp_path / "a/b/.dvc/config").read_text()
    assert [path.name for path in (tmp_path / "a/b/data").iterdir()] == ["examples"]


@pytest.mark.parametrize("place", [".", "mine.csv"])
def test_nothing_is_overwritten(tmp_path, table, place):
    before = contents(tmp_path)
    with pytest.raises(LogitlabError, match="exists and is not an empty folder"):
        init(tmp_path / place, None, None, None, None)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("mine.csv", "lable", 'Did you mean "label"'),
        ("mine.csv", "a", "polyfit"),
        ("nowhere.csv", "label", "does not exist"),
        ("mine.csv", None, "both --data FILE and --target COLUMN"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, table, file, target, message):
    with pytest.raises(LogitlabError, match=message):
        init(tmp_path / "new/project", tmp_path / file, target, None, None)
    assert list(tmp_path.iterdir()) == [table]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_goes_from_a_table_to_predictions(customers, table, tmp_path, way):
    outside = Project(tmp_path)
    if way == "wheel":
        outside.shell("python", "-m", "build", "--no-isolation", "-o", "dist", customers.root)
        with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as packed:
            assert not [
                name
                for name in packed.getnames()
                if "/cache/" in name or Path(name).name == "customers.csv"
            ]
        source = next(tmp_path.glob("dist/*.whl"))
    else:
        source = f"git+{shutil.move(customers.root, tmp_path / 'source').as_uri()}"
    # The new environment borrows this one's libraries. Its .pth files, which lead to the editable
    # logitlab, are not read.
    outside.shell("python", "-m", "venv", "--without-pip", "clean")
    libraries = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "clean"}))
    (libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    clean = {"PATH": os.pathsep.join([str(tmp_path / "clean/bin"), "/usr/bin", "/bin"])}
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    outside.shell("python", "-m", "pip", "install", *options, source, env=clean)
    home = outside.shell("python", "-c", "import logitlab; print(logitlab.__file__)", env=clean)
    assert Path(home.stdout).is_relative_to(libraries)

    outside.shell("logitlab", "init", "new", "--data", table.name, "--target", "label", env=clean)

    new = Project(tmp_path / "new")
    assert contents(new.root, "src", "Makefile") == contents(ROOT, "src", "Makefile")
    assert (new.root / ".dvc/plots/loss.json").exists()
    if way == "wheel":
        new.shell(Path(sys.executable).with_name("dvc"), "repro", env=clean)
        lines = new.shell("logitlab", "predict", table, env=clean).stdout.splitlines()
        assert len(lines) == 401
        assert "probability_1" in lines[0]
