"""The pipeline under the real DVC, git and make."""

import json
import math
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT, STAGES, Project
from logitlab.commands.init import init
from logitlab.reader.sources import SUFFIXES
from repositories import (
    append,
    clone,
    contents,
    dvc,
    experiments,
    git,
    git_holds_rows,
    identify,
    lend_environment,
    mark,
    moved_to_ascii,
    other_logitlab,
    private_table,
    read_yaml,
    replace,
    reproduce,
    results,
    stages_run,
    stale_stages,
)

OTHER_SUFFIXES = ("", ".json", ".jsonl", ".csv.bak", ".csv~", ".zip", ".pkl", ".feather", ".ipynb")
DECLARED = read_yaml(ROOT / "dvc.yaml")["stages"]
# For each section, valid settings that change the results of a stage that reads them.
OTHER_SETTINGS = {
    "data": {"data.path": "data/examples/iris.yaml", "data.drop": ["x1"]},
    "generate": {"generate.classification.n_samples": 60, "generate.body.seed": 5},
    "split": {"split.seed": 7, "split.test_size": 0.5},
    "model": {"model.l2": 30},
    "train_gd": {"train_gd.solver": "gd"},
    "train_sklearn": {"train_sklearn.model": "gda"},
    "polyfit": {"polyfit.degree": 1},
    "evaluate": {"evaluate.threshold": 0.9},
    "plot": {"plot.concepts": False},
}


def outputs(stage):
    entries = DECLARED[stage]["outs"] + DECLARED[stage].get("metrics", [])
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def test_each_stage_runs_its_own_script_and_no_param_reaches_the_shell():
    assert {name: stage["cmd"] for name, stage in DECLARED.items()} == {
        name: f"python src/{name}.py" for name in STAGES
    }


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_needs_only_what_it_declares_and_repeats_to_the_byte(checkout, tmp_path, stage):
    alone = Project(tmp_path / "alone")
    named = {"${data.path}": "data/examples/synthetic.yaml", "${polyfit.path}": "data/data.txt"}
    inputs = contents(
        checkout.root, "params.yaml", *(named.get(d, d) for d in DECLARED[stage]["deps"])
    )
    for name, content in inputs.items():
        (alone.root / name).parent.mkdir(parents=True, exist_ok=True)
        (alone.root / name).write_bytes(content)
    for section, settings in OTHER_SETTINGS.items():
        if section not in DECLARED[stage]["params"]:
            alone.set(settings)

    alone.shell("python", f"src/{stage}.py")

    written = {
        name: content for name, content in contents(alone.root).items() if name not in inputs
    }
    assert written == contents(checkout.root, *outputs(stage))


@pytest.mark.parametrize("section", OTHER_SETTINGS)
def test_a_section_of_params_makes_only_its_stage_stale(reproduced, section):
    stage = {"data": "generate", "model": "train_gd"}.get(section, section)
    # The columns of evaluate.by may be read from the source.
    expected = {stage, "evaluate"} if stage == "generate" else {stage}
    assert stale_stages(reproduced.set(OTHER_SETTINGS[section])) == expected


def test_a_second_run_skips_everything_and_a_threshold_reruns_two_stages(checkout):
    for name in ("__pycache__/x.pyc", ".DS_Store", ".design.py.12.partial", "NOTES.txt", "x.py~"):
        (litter := checkout.root / "src/logitlab/base" / name).parent.mkdir(exist_ok=True)
        litter.write_text("litter")
    assert stages_run(checkout.shell("dvc", "repro")) == []
    assert git(checkout, "status", "--porcelain") == ""

    checkout.set({"evaluate.threshold": 0.4})
    assert reproduce(checkout) == ["evaluate", "plot"]


def test_edits_make_stale_just_the_stages_that_they_can_change(checkout):
    package = checkout.root / "src/logitlab"
    for name in ("commands", "compare", "project", "prediction", "api"):
        for file in package.glob(f"{name}/*.py"):
            append(file)
    assert stale_stages(checkout) == set()
    append(package / "reporting/report.html.j2")
    assert stale_stages(checkout) == {"plot"}
    append(checkout.root / "requirements.txt")
    assert stale_stages(checkout) == set(STAGES)


def test_a_crlf_checkout_has_the_bytes_that_dvc_hashed(reproduced, tmp_path):
    other = clone(reproduced, tmp_path / "other", "--config", "core.autocrlf=true")
    assert contents(other.root).items() <= contents(reproduced.root).items()


def test_metrics_are_what_dvc_can_show_and_diff(reproduced):
    for section in reproduced.json("reports/metrics.json").values():
        for key, value in section.items():
            assert "." not in key
            assert value is None or math.isfinite(value)


def test_git_holds_the_aggregates_and_nothing_that_holds_or_draws_rows(reproduced):
    tracked = set(git(reproduced, "ls-files", "data", "models", "reports").splitlines())
    private = contents(reproduced.root, "data", "reports/figures", "reports/report.html")
    examples = contents(reproduced.root, "data/examples")
    assert tracked == set(results(reproduced)) - set(private) | set(examples)


def test_git_ignores_tables_wherever_they_lie_and_in_any_case(started):
    for folder in (".", "data", "data/examples", "reports", "models", "src", "a b/c"):
        (started.root / folder).mkdir(parents=True, exist_ok=True)
        for suffix in (*SUFFIXES, *OTHER_SUFFIXES):
            for spelling in (suffix, suffix.upper(), suffix.title()):
                (started.root / folder / f"mine{spelling}").write_text("rows")
    assert git(started, "status", "--porcelain") == ""


def test_an_experiment_commits_no_table_that_dvc_was_never_given(started):
    started.use(private_table()).commit()
    private_table().to_json(started.root / "scored.json")
    dvc(started, "exp", "run", "-S", "split.seed=1", "split")
    assert len(experiments(started)) == 1
    assert not git_holds_rows(started)


def test_dvc_sends_no_analytics_and_checks_for_no_updates(started):
    lines = dvc(started, "config", "--project", "--list").split()
    assert lines == ["core.analytics=false", "core.check_update=false"]


def test_an_experiment_compares_with_its_base_in_a_clone_without_a_cache(reproduced, tmp_path):
    changes = ("-S", "train_gd.learning_rate=0.01", "-S", "train_gd.tol=1e-06")
    done = reproduced.shell("dvc", "exp", "run", "--name", "textbook", *changes, "evaluate")
    assert stages_run(done) == ["train_gd", "train_sklearn", "evaluate"]
    assert reproduced.json("models/gd.json")["fit"]["solver"] == "gd"
    manual = (ROOT / "docs/experiments.md").read_text(encoding="utf-8")
    command = shlex.split(re.search("^dvc exp show .*", manual, re.MULTILINE)[0])
    shown = reproduced.shell(*command, env={"COLUMNS": "1000"}).stdout
    assert all(word in shown for word in ("textbook", "gd.log_loss", "train_gd.learning_rate"))
    assert max(map(len, shown.splitlines())) <= 160

    other = clone(reproduced.commit(), tmp_path / "other")
    diff = json.loads(other.shell("dvc", "metrics", "diff", "HEAD^", "--json").stdout)
    assert diff["reports/metrics.json"]["gd.log_loss"]["diff"]
    rows = reproduced.json("reports/metrics.json")
    assert (len(rows["gd"]), list(rows["sklearn"])) == (7, ["log_loss"])
    plots = json.loads(other.shell("dvc", "plots", "diff", "HEAD^", "--json").stdout)["data"]
    assert list(plots)[:3] == [f"reports/{name}.csv" for name in ("roc", "calibration", "effects")]
    loss = plots["reports/loss.csv"][0]["content"]
    assert {point["rev"] for point in loss["data"]["values"]} == {"HEAD^", "workspace"}
    assert loss["encoding"]["color"]["field"] == "rev"
    confusion = plots["reports/confusion.csv"][0]["content"]
    assert sum(int(cell["count"]) for cell in confusion["data"]["values"]) == 30 * 2 * 2
    assert confusion["spec"]["layer"][1]["encoding"]["text"]["field"] == "count"
    assert "<DVC_METRIC" not in json.dumps(plots)


def test_a_queued_run_uses_the_code_table_and_pin_that_it_was_queued_with(checkout, tmp_path):
    checkout = moved_to_ascii(checkout)
    private_table(2).to_csv(checkout.root / "stray.csv")
    private_table(1).head(300).to_csv(tmp_path / "next.csv", index=False)
    checkout.shell("logitlab", "use", tmp_path / "next.csv", "--target", "label")
    module = checkout.root / "src/logitlab/__init__.py"
    append(module, "MARK = 1\n")
    mark(checkout)
    replace(checkout.root / "src/evaluate.py", '"mark": 1', '"mark": __import__("logitlab").MARK')
    change = ("-S", "train_gd.learning_rate=0.01", "-S", "split.folds=null", "-S", "model.l2=1")
    checkout.shell("dvc", "exp", "run", "--queue", "-n", "one", *change, "evaluate")
    append(module, "raise SystemExit('this edit came later')\n")

    init(tmp_path / "upgraded")
    upgraded, newer = identify(Project(tmp_path / "upgraded")), other_logitlab(tmp_path / "newer")
    upgraded.shell("dvc", "exp", "run", "--queue", "-n", "one", "-S", "split.seed=2", "split")
    upgraded.shell("logitlab", "upgrade", env=newer)

    # Side by side, because a queue mostly waits.
    with ThreadPoolExecutor() as pool:
        second = pool.submit(upgraded.shell, "dvc", "exp", "run", "--run-all", env=newer)
        # Even with the workspace's package on the path, as an editable install puts it.
        editable = {"PYTHONPATH": str(checkout.root / "src")}
        checkout.shell("dvc", "exp", "run", "--run-all", env=editable)
        second.result()

    commit = experiments(checkout)["one"]
    assert json.loads(git(checkout, "show", f"{commit}:reports/metrics.json"))["mark"] == 1
    assert json.loads(git(checkout, "show", f"{commit}:models/gd.json"))["fit"]["solver"] == "gd"
    assert '"next.csv"' in git(checkout, "show", f"{commit}:reports/summary.json")
    assert not git_holds_rows(checkout)
    assert experiments(upgraded) == {}
    assert "is pinned to logitlab" in upgraded.shell("dvc", "queue", "logs", "one").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.l3": 1}, "error: params.yaml: model.l3 is not a setting"),
        ({"data.target": "$(touch ran)"}, 'has no column "$(touch ran)"'),
        ({"data.path": "data/$(touch ran).csv"}, "data/$(touch ran).csv"),
    ],
)
def test_a_wrong_param_gives_one_message_and_stays_text(started, settings, message):
    done = started.set(settings).shell("dvc", "repro", check=False)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (started.root / "ran").exists()


def test_make_works_in_a_zip_download_and_sets_up_once(reproduced, tmp_path):
    git(reproduced, "archive", "--output", tmp_path / "main.zip", "HEAD")
    shutil.unpack_archive(tmp_path / "main.zip", tmp_path / "un zipped")
    download = Project(tmp_path / "un zipped")
    assert "pip install" in download.shell("make", "--dry-run").stdout
    lend_environment(download)

    done = download.shell("make", env={"PATH": "/usr/bin:/bin"})

    assert "pip install" not in done.stdout
    assert results(download) == results(reproduced)
    assert git(download, "rev-list", "--count", "HEAD") == "1"
    assert git(download, "status", "--porcelain") == ""


def test_make_names_a_python_that_is_too_old(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.version_info = (3, 10, 4)\n")
    done = project.shell("make", check=False, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode
    assert "needs Python 3.11 or later" in done.stderr
    assert not (project.root / ".venv").exists()
