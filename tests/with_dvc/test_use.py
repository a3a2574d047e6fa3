import contextlib
import errno
import re

import pandas as pd
import pytest

from harness import ROOT, table_b
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import load_params
from logitlab.commands.use import use_table
from repositories import (
    command_blocks,
    contents,
    git,
    git_holds_rows,
    private_table,
    replace,
    reproduce,
    stale_stages,
    typed,
)


def use(project, file, target="label", positive=None, **read):
    with contextlib.chdir(project.root):
        return "\n".join(use_table(file, target, positive, read)), load_params()


def saved(table, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(file, index=False, **options)
    return file


def test_a_table_is_copied_tracked_pinned_and_accounted_for(started, tmp_path):
    table = private_table().replace({"label": {0: "no", 1: "yes"}})
    file = saved(table, tmp_path / "my [客户] $(x).CSV")
    comments = re.findall("#.*", (started.root / "params.yaml").read_text())

    account, params = use(started, file, "LABEL")

    assert (params.data.target, params.data.positive) == ("label", "yes")
    assert (started.root / params.data.path).read_bytes() == file.read_bytes()
    assert re.search(r'"customer_id" +split groups', account)
    assert re.search(r'"a" +number', account)
    assert re.findall("#.*", (started.root / "params.yaml").read_text()) == comments
    assert git(started, "diff", "--cached", "--name-only", "-z") == f"data/{file.name}.dvc\0"
    assert not git_holds_rows(started.run("generate").commit())


@pytest.mark.parametrize(
    ("own", "copy"),
    [
        ("here.csv", "data/here.csv"),
        ("data/raw/here.csv", "data/here.csv"),
        ("data/here.csv", "data/copies/here.csv"),
    ],
)
def test_a_table_inside_the_project_is_copied_too(started, own, copy):
    for seed in range(2):
        file = saved(private_table(seed), started.root / own)
        assert use(started, file)[1].data.path == copy
        assert (started.root / copy).read_bytes() == file.read_bytes()
    assert git(started, "diff", "--cached", "--name-only") == f"{copy}.dvc"
    assert [bool(path.stat().st_mode & 0o222) for path in (file, started.root / copy)] == [
        True,
        False,
    ]
    assert use(started, started.root / copy)[1].data.path == copy


def test_a_folder_of_parts_is_one_table(started, tmp_path):
    for number in range(2):
        saved(private_table(number), tmp_path / f"parts/year=202{number}/part.csv")
    (tmp_path / "parts/_log").write_text(private_table().to_csv())
    for _ in range(2):
        account, params = use(started, tmp_path / "parts")
        assert (params.data.path, "800 rows" in account) == ("data/parts", True)
    assert not git_holds_rows(started.commit())


def test_a_newer_export_replaces_the_old_one_which_dvc_can_bring_back(started, tmp_path):
    first, second = (saved(table_b(seed=n), tmp_path / str(n) / "t.csv") for n in range(2))
    use(started, first)
    started.set({"polyfit.path": "data/t.csv", "polyfit.x": "a", "polyfit.y": "b"}).commit()

    account, params = use(started, second)

    assert (params.data.path, "needed no change" in account) == ("data/t.csv", True)
    assert (started.root / "data/t.csv").read_bytes() == second.read_bytes()
    git(started, "reset", "--hard")
    started.shell("dvc", "checkout", "data/t.csv")
    assert (started.root / "data/t.csv").read_bytes() == first.read_bytes()


@pytest.mark.parametrize("state", ["committed", "uncommitted", "edited", "still read"])
def test_an_export_under_another_name_retires_the_old_copy_and_loses_no_rows(
    started, tmp_path, state
):
    use(started, saved(table_b(), tmp_path / "jan.csv"))
    old = started.root / "data/jan.csv"
    if state != "uncommitted":
        started.commit()
    if state == "edited":
        old.chmod(0o644)
        saved(table_b(seed=2), old)
    if state == "still read":
        replace(started.root / "dvc.yaml", "    deps:\n", "    deps:\n      - data/jan.csv\n")
    rows = old.read_bytes()

    account, params = use(started, saved(table_b(seed=1), tmp_path / "feb.csv"), target=None)

    assert (params.data.path, params.data.target) == ("data/feb.csv", "label")
    tracked = git(started, "ls-files", "data/*.dvc").split()
    assert ("data/jan.csv.dvc" in tracked) == (state == "still read")
    assert ("no longer tracks data/jan.csv" in account) == (state != "still read")
    assert old.exists() == (state != "committed")
    if state == "committed":
        git(started, "reset", "--hard")
        started.shell("dvc", "checkout", "data/jan.csv")
    assert old.read_bytes() == rows


def test_a_curve_is_of_the_own_table_and_follows_its_exports(started, tmp_path):
    """Its columns have the names of the simulated people's."""
    people = table_b().rename(columns={"a": "height", "b": "weight"})
    people.loc[0, "height"] = -999
    use(started, saved(people, tmp_path / "jan.csv"), missing=["-999"])
    started.set({"polyfit.x": "height", "polyfit.y": "weight"})
    assert started.run("polyfit").json("models/polyfit.json")["rows"] == 399
    use(started, saved(people.head(300), tmp_path / "feb.csv"))
    assert started.run("polyfit").json("models/polyfit.json")["rows"] == 299


def test_no_file_is_overwritten_by_a_copy_or_by_a_stage(started, tmp_path):
    use(started, saved(table_b(), tmp_path / "edited.csv"))
    (started.root / "data/edited.csv").chmod(0o644)
    for name in ("edited.csv", "untracked.csv", "data.txt"):
        mine = saved(table_b(seed=1), started.root / "data" / name).read_bytes()
        _, params = use(started, saved(table_b(seed=2), tmp_path / name))
        assert params.data.path == f"data/copies/{name}"
        assert (started.root / "data" / name).read_bytes() == mine


def test_an_edit_to_the_copy_outlasts_a_run_and_a_newer_export(started, tmp_path):
    use(started, file := saved(table_b(), tmp_path / "t.csv"))
    (started.root / "data/t.csv").chmod(0o644)
    edited = saved(table_b(seed=1), started.root / "data/t.csv").read_bytes()
    reproduce(started, "generate")
    assert use(started, file)[1].data.path == "data/copies/t.csv"
    assert (started.root / "data/t.csv").read_bytes() == edited


def test_sheet_and_positive_can_be_chosen_and_the_pin_outlasts_new_rows(started, tmp_path):
    table = table_b().replace({"label": {0: "stay", 1: "churn"}})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        table.head(50).to_excel(book, sheet_name="old", index=False)
        table.to_excel(book, sheet_name="2024", index=False)
    account, params = use(started, tmp_path / "book.xlsx", positive="stay", sheet="2024")
    assert (params.data.read.sheet, params.data.positive) == ("2024", "stay")
    assert "400 rows" in account

    rare_churn = table.drop(table[table.label == "churn"].index[40:])
    _, params = use(started, saved(rare_churn, tmp_path / "later.csv"))
    assert (params.data.read.sheet, params.data.positive) == (None, "stay")


def test_settings_for_the_old_table_are_reset_and_reported(started, tmp_path):
    old = table_b().assign(w=1, site=list("wxyz") * 100, leak=0)
    use(started, saved(old, tmp_path / "old.csv", sep=";"))
    started.set({"data.features": ["a", "site"], "data.drop": ["leak", "w"], "data.weight": "w"})
    started.set({"data.reference": {"site": "x"}, "data.read.separator": ";"})
    started.set({"split.method": "group", "split.group": "site", "train_gd.solver": "gd"})
    started.set({"polyfit.path": "data/old.csv", "polyfit.x": "w", "train_gd.init": [0, 1]})
    started.set({"model.splines": ["w"], "model.interactions": [["a", "site"]], "model.l2": 1})
    started.set({"evaluate.by": ["site"]})

    account, params = use(started, saved(old[["a", "b", "leak", "label"]], tmp_path / "new.csv"))

    assert params.data.drop == ["leak"]
    for line in (
        *('data.features: ["a"]', "data.weight: null", "data.reference: {}", "polyfit.x: null"),
        *("data.read.separator: null", 'split.method: "stratified"', 'train_gd.init: "zeros"'),
        *("model.splines: []", "model.interactions: []", "evaluate.by: []"),
    ):
        assert line in account
    assert started.run().json("reports/metrics.json")["gd"]["auc"] > 0.7


def test_a_setting_that_an_error_asked_for_is_honoured(started, tmp_path):
    use(started, saved(table_b(), tmp_path / "first.csv"))
    dates = [f"0{row % 9 + 1}/0{row % 7 + 1}/2024" for row in range(400)]
    file = saved(table_b().assign(day=dates), tmp_path / "dated.csv")
    with pytest.raises(LogitlabError, match="date_order"):
        use(started, file)
    assert use(started.set({"data.read.date_order": "dmy"}), file)[1].data.read.date_order == "dmy"


def test_marks_for_a_missing_value_outlast_a_new_export_but_its_layout_is_found_anew(
    started, tmp_path
):
    use(started, saved(table_b(), tmp_path / "a.csv", sep=";"), missing=["-999"], separator=";")
    read = use(started, saved(table_b(), tmp_path / "b.csv"))[1].data.read
    assert (read.missing, read.separator) == (["-999"], None)


def test_marks_by_column_last_as_long_as_their_columns(started, tmp_path):
    file = saved(table_b().assign(c=[9, 1, 2, 3] * 100), tmp_path / "a.csv")
    marks = ("--read", "missing.c=9", "--read", "missing.c=3", "--read", "missing.a=-1")
    started.shell("logitlab", "use", file, "--target", "label", *marks, "--read", "percent=points")
    assert use(started, file)[1].data.read.missing == {"c": ["9", "3"], "a": ["-1"]}
    read = use(started, saved(table_b(), tmp_path / "b.csv"))[1].data.read
    assert (read.missing, read.percent) == ({"a": ["-1"]}, "points")


def test_an_example_can_be_used_too(started):
    use(started, started.root / "data/examples/breast_cancer.yaml")
    _, params = use(started, started.root / "data/examples/iris.yaml")
    assert (params.data.positive, params.plot.concepts) == (None, True)
    assert git(started, "status", "--porcelain") == "M params.yaml"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "lable"}, "Set --target"),
        ({"target": None}, "no target yet"),
        ({"positive": "2"}, "Set --positive"),
    ],
)
def test_bad_input_changes_nothing(started, tmp_path, options, message):
    before = contents(started.root)
    with pytest.raises(LogitlabError, match=message):
        use(started, saved(table_b(), tmp_path / "t.csv"), **options)
    assert contents(started.root) == before


@pytest.mark.parametrize("name", ["customers.csv", "other.csv"])
@pytest.mark.parametrize("fault", ["a full disk", "a locked index"])
def test_a_late_failure_changes_nothing(customers, tmp_path, monkeypatch, name, fault):
    def fill_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(customers.root), git(customers, "status", "--porcelain")
    if fault == "a full disk":
        monkeypatch.setattr("dvc.output.Output.add", fill_disk)
    else:
        (customers.root / ".git/index.lock").touch()
    with pytest.raises((OSError, LogitlabError), match=r"No space|index\.lock"):
        use(customers, saved(private_table(1), tmp_path / "newer" / name))
    assert (contents(customers.root), git(customers, "status", "--porcelain")) == before


@pytest.mark.parametrize("name", ["customers.csv", "other.csv"])
def test_a_wrong_table_shows_in_its_rows_and_the_manual_undoes_it(customers, tmp_path, name):
    page = (ROOT / "docs/projects.md").read_text(encoding="utf-8")
    (undo,) = [block for block in command_blocks(page) if block[0].startswith("git restore")]
    before = contents(customers.root)

    account, _ = use(customers, saved(private_table(1).head(50), tmp_path / "wrong" / name))
    for line in undo:
        typed(customers, line)

    assert "rows go from 400 in the last run to 50" in account
    assert before.items() <= contents(customers.root).items()
    assert (git(customers, "status", "--porcelain"), stale_stages(customers)) == ("", set())


def test_a_first_table_gets_folds_a_refit_and_its_id_and_a_later_export_changes_nothing(
    started, tmp_path
):
    file = saved(table_b().assign(patient_id=[row % 40 for row in range(400)]), tmp_path / "t.csv")
    account, _ = use(started, file)
    for line in ('split.group: "patient_id"', "split.folds: 5", "model.refit: true"):
        assert line in account
    assert "looks like an id" not in account

    started.set({"split.method": "stratified", "split.group": None, "split.folds": None})
    account, _ = use(started, file)
    assert "needed no change" in account
    assert '"patient_id" looks like an id' in account


def test_another_table_is_split_by_its_own_id(started, tmp_path):
    use(started, saved(table_b().assign(patient_id=range(400)), tmp_path / "a.csv"))
    _, params = use(started, saved(table_b().assign(order_id=range(400)), tmp_path / "b.csv"))
    assert params.split.group == "order_id"


def test_counts_come_in_by_options_and_stay_as_long_as_their_columns(started, tmp_path):
    wide = pd.DataFrame({"dose": [1, 2, 4, 8], "dead": [1, 9, 22, 38], "alive": [39, 31, 18, 2]})
    long = wide.melt("dose", var_name="fate", value_name="n")
    wide_file, long_file = saved(wide, tmp_path / "w.csv"), saved(long, tmp_path / "l.csv")

    def weighting(file, target, *options):
        started.shell("logitlab", "use", file, "--target", target, *options)
        data = load_params(started.root / "params.yaml").data
        return data.weight, data.weight_kind, data.trials

    with pytest.raises(LogitlabError, match=r'"dead \+ alive".*--trials'):
        use(started, wide_file, "dead")
    assert weighting(wide_file, "dead", "--trials", "dead + alive") == (None, None, "dead + alive")
    assert use(started, saved(wide, tmp_path / "w2.csv"), "dead")[1].data.trials == "dead + alive"
    with pytest.raises(LogitlabError, match="--weight, and set --weight-kind to count"):
        use(started, long_file, "fate")
    options = ("--weight", "n", "--weight-kind", "count")
    assert weighting(long_file, "fate", *options) == ("n", "count", None)
    assert "needed no change" in use(started, long_file, "fate")[0]
    data = use(started, saved(table_b(), tmp_path / "t.csv"))[1].data
    assert (data.weight, data.weight_kind) == (None, None)


def test_derived_columns_stay_as_long_as_their_sources(started, tmp_path):
    derive = {"ab": "a * b", "big": "ab > 1", "size": "abs(a)"}
    started.set({"data.derive": derive, "data.drop": ["ab"]})
    data = use(started, saved(table_b(), tmp_path / "a.csv"))[1].data
    assert (data.derive, data.drop) == (derive, ["ab"])
    data = use(started, saved(table_b().drop(columns="b"), tmp_path / "b.csv"))[1].data
    assert (data.derive, data.drop) == ({"size": "abs(a)"}, [])
    with pytest.raises(LogitlabError, match='no column "aa"'):
        use(started.set({"data.derive": {"size": "abs(aa)"}}), tmp_path / "b.csv")


def test_the_pin_and_the_marks_outlast_another_letter_case(started, tmp_path):
    first = table_b().replace({"label": {0: "no", 1: "yes"}})
    use(started, saved(first, tmp_path / "a.csv"), "LABEL", "no", missing=["-999"])
    later = first.assign(label=first.label.str.title())
    data = use(started, saved(later, tmp_path / "b.csv"), "LABEL")[1].data
    assert (data.positive, data.read.missing) == ("No", ["-999"])


@pytest.mark.parametrize(
    ("special", "kept"), [({"a": [-7], "b": []}, {"a": [-7]}), ([-7, -8], [-7, -8])]
)
def test_codes_and_directions_stay_while_their_columns_do(started, tmp_path, special, kept):
    directions = {"a": "up", "b": "down"}
    started.set({"data.special": special, "model.monotone": directions, "model.interactions": 3})
    _, params = use(started, saved(table_b().rename(columns={"b": "c"}), tmp_path / "t.csv"))
    assert params.data.special == kept
    assert (params.model.monotone, params.model.interactions) == ({"a": "up"}, 3)
