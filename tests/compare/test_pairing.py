"""Which rows pair, and the verdict, when only committed files and today's table are at hand."""

import json
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from harness import ROOT, table_b
from logitlab.base import paths
from logitlab.compare.printing import as_text, print_leaderboard
from logitlab.compare.results import Results
from logitlab.compare.runs import Run
from logitlab.compare.verdicts import compare_runs
from logitlab.data import table_file

BY_ID = {"split.method": "group", "split.group": "id"}
BY_TIME = {"split.method": "time", "split.time": "day"}
COUNTS = {"data.weight": "n", "data.weight_kind": "count"}
FOLDS = {"split.folds": 5}
REFIT = {"model.refit": True}


class Committed(Run):
    """Made without DVC, so there is neither a lock file nor a cache."""

    def stale_parts(self, folders=True):
        return []


@pytest.fixture
def run(project):
    defaults = (project.set({"polyfit.x": None}).root / "params.yaml").read_bytes()

    def run(frame, settings=None, target="label", name="run"):
        (project.root / "params.yaml").write_bytes(defaults)
        project.use(frame, target).set(settings or {}).run()
        files = ["params.yaml", "models/gd.json", "models/classifier.json"]
        files += ["reports/summary.json", "reports/metrics.json"]
        return Committed(name, {each: (project.root / each).read_bytes() for each in files})

    with chdir(project.root):
        yield run


def compare(before, after):
    return compare_runs(before, after, after.stale_parts)


def customers(rows=500):
    frame = table_b(600).assign(id=[f"c{row}" for row in range(600)])
    return frame[:rows]


def counts():
    return table_b(3000).round().value_counts().rename("n").reset_index()


def folds_of(project):
    return pd.read_parquet(project.root / "data/split.parquet").fold.to_numpy()


def own_loss(run):
    return json.loads(run.files["reports/metrics.json"])["gd"]["log_loss"]


def reference_losses(training, scored):
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    found = model.fit(training[["a", "b"]], training.label).predict_proba(scored[["a", "b"]])
    return log_loss(scored.label, found, labels=[0, 1], normalize=False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {}),
        (REFIT, {"split.seed": 1}),
        (FOLDS, REFIT),
        (REFIT, FOLDS),
        (FOLDS, {"split.folds": 3, "split.seed": 2}),
    ],
)
def test_an_edited_export_with_ids_is_scored_by_the_models_that_never_saw_each_row(
    project, run, old, new
):
    first = customers()
    before = run(first, BY_ID | old)
    first = first.assign(fold=folds_of(project))
    today = first[40:].drop(columns="fold").sample(frac=1, random_state=0)
    today.loc[range(100, 110), "label"] ^= 1
    found = compare(before, run(today, BY_ID | new))

    today["fold"] = first.fold
    shared = today[(folds_of(project) < 0) | ("split.folds" in new)]
    shared = shared[(shared.fold < 0) | ("split.folds" in old)]
    expected = sum(
        reference_losses(first[first.fold != k], rows) for k, rows in shared.groupby("fold")
    )
    assert (found.paired, found.rows, found.failures) == (True, len(shared), [])
    assert found.metrics["log_loss"].before == pytest.approx(expected / len(shared), 1e-4)
    assert "Rows: 500 → 460, so 40 fewer." in as_text(found)


def test_ids_that_were_given_afresh_prove_nothing(run):
    before = run(customers(), BY_ID | FOLDS)
    renumbered = customers(550).sort_values("a").assign(id=customers(550).id.to_numpy())
    found = compare(before, run(renumbered, BY_ID | FOLDS))
    assert (found.paired, found.verdict) == (False, "no detectable change")
    assert 'unpaired, because the model of run was trained on rows that now have another "id"' in (
        as_text(found)
    )


@pytest.mark.parametrize("settings", [{}, REFIT, FOLDS])
def test_under_a_split_by_time_a_model_scores_only_later_rows(project, run, settings):
    frame = table_b(600).assign(day=np.arange(600) // 3)
    before = run(frame[:480], BY_TIME | settings)
    folds = np.pad(folds_of(project), (0, 120), "edge")
    found = compare(before, run(frame[::-1], BY_TIME | settings))

    is_folded = settings == FOLDS
    held_out = folds_of(project)[::-1] > 0 if is_folded else folds_of(project)[::-1] < 0
    order = folds if is_folded else folds < 0
    shared = frame.assign(order=order)[held_out & (order > 0)]
    expected = sum(reference_losses(frame[order < k], rows) for k, rows in shared.groupby("order"))
    assert found.rows == len(shared)
    assert found.metrics["log_loss"].before == pytest.approx(expected / len(shared), 1e-4)


@pytest.mark.parametrize("split", [{}, REFIT, FOLDS, FOLDS | {"split.method": "shuffle"}])
@pytest.mark.parametrize("kind", ["count", "sampling"])
def test_with_weights_one_split_pairs_all_that_it_holds_out(project, run, kind, split):
    settings = COUNTS | split | {"data.weight_kind": kind, "evaluate.threshold": "f1"}
    frame = counts() if kind == "count" else table_b().assign(n=np.arange(400) % 4 * 100)
    before, after = run(frame, settings), run(frame, settings | {"data.drop": ["a"]})
    found = compare(before, after)
    assert (found.verdict, found.data) == ("worse", None)
    assert found.rows == project.json("reports/summary.json")["rows"]["test"]
    for name, change in found.metrics.items():
        own = [
            json.loads(side.files["reports/summary.json"])["gd"]["metrics"][name]["value"]
            for side in (before, after)
        ]
        assert [change.before, change.after] == pytest.approx(own, 1e-5)


def test_counts_that_were_split_differently_pair_as_the_expanded_table_would(run):
    single, folded = run(counts(), COUNTS), run(counts(), COUNTS | FOLDS | {"split.seed": 1})
    reseeded = run(counts(), COUNTS | {"split.seed": 2})
    assert compare(single, reseeded).rows == pytest.approx(0.3 * 0.3 * 3000, rel=0.2)
    found = compare(folded, reseeded)
    assert found.metrics["log_loss"].after == pytest.approx(own_loss(reseeded), 1e-5)

    assert not compare(single, run(counts().eval("n = n + 1"), COUNTS)).paired


@pytest.mark.parametrize("settings", [BY_ID, {"data.drop": ["id"]}, COUNTS | {"data.drop": ["id"]}])
def test_a_table_of_several_blocks_pairs_as_one(run, monkeypatch, settings):
    monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 64)
    frame = customers().assign(n=np.arange(500) % 3)
    before = run(frame, settings | FOLDS)
    found = compare(before, run(frame, settings | FOLDS | {"split.seed": 1}))
    assert found.paired
    assert found.metrics["log_loss"].before == pytest.approx(own_loss(before), 1e-5)


def test_without_ids_rows_may_be_appended_but_not_moved(run):
    before = run(table_b(600)[:500], FOLDS)
    assert compare(before, run(table_b(600), FOLDS)).rows == 600
    after = run(table_b(600)[:500][::-1], FOLDS | {"data.drop": ["a"]})
    found = compare(before, after)
    assert (found.paired, found.verdict, found.rows) == (False, "worse", None)
    change = found.metrics["log_loss"]
    assert (change.before, change.after) == (own_loss(before), own_loss(after))


def test_a_model_reads_missing_values_as_it_was_trained_to(run):
    frame = customers()
    frame.loc[::5, "a"] = -9
    before = run(frame, BY_ID)
    found = compare(before, run(frame, BY_ID | {"data.read.missing": ["-9"]}))
    assert found.verdict == "better"
    assert found.metrics["log_loss"].before == pytest.approx(own_loss(before), 1e-5)


def test_trials_pair_and_each_model_derives_its_own_columns(run):
    frame = counts().pivot_table("n", ["a", "b"], "label", fill_value=0).astype(int)
    frame = pd.DataFrame({"label": frame[1], "n": frame[0] + frame[1]}).reset_index()
    settings = FOLDS | {"data.trials": "n", "data.drop": ["a"]}
    before = run(frame, settings | {"data.derive": {"c": "2 * a"}})
    found = compare(before, run(frame, settings | {"data.derive": {"c": "abs(a)"}}))
    assert (found.verdict, found.rows) == ("worse", 3000)
    assert found.metrics["log_loss"].before == pytest.approx(own_loss(before), 1e-5)


@pytest.mark.parametrize("split", [BY_ID | FOLDS, {"data.drop": ["id"]}])
def test_a_curved_model_that_left_a_column_out_pairs_with_a_straight_one(run, split):
    frame = customers().eval("label = 2 * abs(a) + b + label > 2")
    frame[list("uvwxyz")] = np.random.default_rng(1).standard_normal((500, 6))
    before = run(frame, split | {"model.splines": "auto", "model.l2": "auto"})
    assert json.loads(before.files["models/gd.json"])["fit"]["left_out"]
    found = compare(before, run(frame, split | {"data.features": ["a", "b"]}))
    assert (found.verdict, found.paired, found.data) == ("worse", True, None)
    assert found.metrics["log_loss"].before == pytest.approx(own_loss(before), 1e-5)


def test_classes_that_differ_only_in_case_stay_apart(run):
    frame = (
        table_b().eval("label = label + (b > 0)").replace({"label": {0: "aa", 1: "Aa", 2: "AA"}})
    )
    before = run(frame)
    found = compare(before, run(frame, {"model.l2": 2}))
    assert found.metrics["log_loss"].before == pytest.approx(own_loss(before), 1e-5)


@pytest.mark.parametrize(("method", "pairs"), [("stratified", True), ("group", False)])
def test_a_model_of_format_1_pairs_only_if_its_split_can_be_repeated(run, method, pairs):
    fixtures = ROOT / "tests/fixtures/format_1"
    model = json.loads((fixtures / "classifier.json").read_text())
    model["trained_on"]["split"] |= {"method": method, "group": None if pairs else "town"}
    frame = pd.read_csv(fixtures / "training.csv", dtype=str)
    after = run(pd.concat([frame, frame]))
    before = replace(after, files=after.files | {"models/classifier.json": json.dumps(model)})
    found = compare(before, after)
    assert found.paired == pairs
    assert pairs or "has no record of its training rows" in found.reason


def test_it_says_what_changed_in_the_data(run):
    frame = customers(600).assign(old=np.arange(600) % 7, plan=["x", "y"] * 300)
    before = run(frame[:500], BY_ID)
    assert compare(before, run(frame[:500][::-1], BY_ID | {"split.seed": 1})).data is None

    corrected = frame[:500].assign(label=frame.label | (frame.index < 9))
    assert list(compare(before, run(corrected, BY_ID)).data.columns_changed) == ["label"]

    today = frame[50:].rename(columns={"old": "new"}).eval("b = 100 * b").replace("y", "z")
    data = compare(before, run(today, BY_ID)).data
    assert [data.rows_added, data.rows_gone] == pytest.approx([100, 50], abs=20)
    assert (data.columns_added, data.columns_gone) == (["new"], ["old"])
    assert list(data.columns_changed) == ["b", "plan"]
    assert data.class_shares["1"] == pytest.approx((frame.label.mean(),) * 2, abs=0.05)


def test_beating_the_earlier_model_on_a_damaged_column_is_pointed_out(run):
    frame = table_b(2000).assign(id=[f"c{row}" for row in range(2000)])
    before = run(frame, BY_ID | FOLDS)
    found = compare(before, run(frame.assign(b=frame.b.to_numpy()[::-1]), BY_ID | FOLDS))
    assert (found.verdict, list(found.data.columns_changed)) == ("better", ["b"])
    assert "Check that the data changed as you meant" in as_text(found)


def test_a_leak_is_never_better_and_dropping_it_passes(run):
    frame = customers().assign(leak=lambda rows: rows.label * 5 + rows.b)
    frame["other"] = frame.label * 9 + frame.a
    leaking = run(frame, {"data.drop": ["other"]})
    clean, twice = run(frame, {"data.drop": ["leak", "other"]}), run(frame)
    for found in (compare(clean, leaking), compare(leaking, twice)):
        assert found.verdict == "leak suspected"
        assert found.failures == ["the severe check target_leak began to fire"]
    fixed = run(frame.assign(leak=frame.leak.to_numpy()[::-1]), {"data.drop": ["other"]})
    for found in (compare(leaking, clean), compare(leaking, fixed)):
        assert (found.verdict, found.failures) == ("leak removed", [])
    # While the leak stays, a change for the worse is one.
    assert compare(leaking, run(frame, {"data.drop": ["other"], "model.l2": 1e4})).failures


def test_curves_that_came_or_went_are_named_and_their_knots_are_not(run):
    frame = customers().eval("label = 2 * abs(a) + b + label > 2")
    straight = run(frame, {"data.drop": ["id"]})
    curved = run(frame, {"data.drop": ["id"], "model.splines": ["a"]})
    found = compare(straight, curved)
    assert [move.term for move in found.coefficients] == ["b"]
    assert 'The model gained the curve of "a".' in as_text(found)
    assert compare(curved, straight).shapes_gone == ['the curve of "a"']


@pytest.mark.parametrize("split", [{}, FOLDS])
def test_costs_are_paired_and_rank_a_sweep(run, capsys, split):
    frame, costs = customers(), {"false_negative": 20, "false_positive": 1}
    priced = split | {"evaluate.costs": costs}
    even = run(frame, priced, name="even")
    wary = run(frame, priced | {"evaluate.threshold": "cost", "model.l2": 20}, name="wary")
    found = compare(run(frame, split), wary)  # the earlier run is priced by the later one's costs
    cost = found.metrics["cost"]
    own = [each.json(paths.METRICS)["gd"]["cost"] for each in (even, wary)]
    assert [cost.before, cost.after] == pytest.approx(own, 1e-5)
    assert "evaluate.costs, fell." in as_text(found)

    def ranked(*runs):
        capsys.readouterr()
        print_leaderboard(dict.fromkeys(runs, ""))
        return [line[:7].split() for line in capsys.readouterr().out.splitlines()[1:3]]

    assert ranked(even, wary) == [["*", "wary"], ["even"]]
    assert ranked(run(frame, split, name="free"), wary)[0] == ["*", "free"]


def test_the_leaderboard_says_where_it_differs_from_compare(run, capsys):
    frame = customers().assign(leak=lambda rows: rows.label * 5 + rows.b)
    plain = run(frame, {"data.drop": ["leak"]}, name="plain")
    shrunk = run(frame, {"data.drop": ["leak"], "model.l2": 25}, name="shrunk")
    assert compare(plain, shrunk).verdict == "worse"
    copies = [replace(plain, name=f"copy-{number}") for number in range(20)]
    runs = [run(frame, name="leaking"), plain, shrunk, *copies]
    capsys.readouterr()
    print_leaderboard(dict.fromkeys(runs, ""))
    lines = capsys.readouterr().out.splitlines()
    marks = [tuple(line.split()[:2]) for line in (lines[1], *lines[22:24])]
    assert marks == [("*", "plain"), ("~", "shrunk"), ("!", "leaking")]
    assert lines[-1].startswith("A leak is suspected in leaking: ")


@pytest.mark.parametrize(
    ("frame", "target", "reason"),
    [
        (table_b().eval("sign = a > 0"), "sign", "the runs predict"),
        (table_b().eval("label = label + (b > 0)"), "label", "has the classes"),
    ],
)
def test_another_question_is_not_comparable_and_fails_the_gate(run, frame, target, reason):
    found = compare(run(table_b()), run(frame, target=target))
    assert (found.verdict, found.paired, reason in found.reason) == ("not comparable", False, True)
    assert found.failures


def test_a_check_that_fired_under_its_old_name_is_not_new(run):
    noise = table_b().assign(label=np.arange(400) % 2)
    after = run(noise)
    summary = json.loads(after.files["reports/summary.json"])
    for outcome, failures in (("fired", 0), ("passed", 1)):
        summary["checks"] = [{"name": "beats_majority", "outcome": outcome, "detail": ""}]
        before = replace(after, files=after.files | {"reports/summary.json": json.dumps(summary)})
        assert len(compare(before, after).failures) == failures


@pytest.mark.parametrize("settings", [{}, FOLDS])
def test_next_month_s_telco_pairs_and_shuffled_labels_fail(project, run, reference_data, settings):
    telco = pd.read_csv(reference_data / "tables/Telco-Customer-Churn.csv", dtype=str)
    telco = telco.sample(frac=1, random_state=0)
    settings = settings | {"split.method": "group", "split.group": "customerID"}
    before = run(telco[:-1000], settings, "Churn")
    today = telco.sort_values("MonthlyCharges")
    today.iloc[:30, -1] = today.Churn[:30].map({"Yes": "No", "No": "Yes"})
    found = compare(before, run(today, settings, "Churn"))
    assert (found.verdict, found.paired, found.failures) == ("no detectable change", True, [])
    assert found.rows == project.json("reports/summary.json")["rows"]["test"]
    assert found.data.rows_after - found.data.rows_before == 1000

    today["Churn"] = np.random.default_rng(0).permutation(today.Churn)
    found = compare(before, run(today, settings, "Churn"))
    assert (found.verdict, found.paired) == ("worse", False)


def test_leaking_columns_are_known_from_a_field_or_from_an_old_summary_s_sentence(run):
    frame, names = table_b(), ["w", "x", "y", "z"]
    noise = np.random.default_rng(0).normal(0, 0.1, (len(names), len(frame)))
    leaky = run(frame.assign(**dict(zip(names, frame.label.to_numpy() + noise, strict=True))))
    assert sorted(Results(leaky).leaks) == names

    summary = json.loads(leaky.files["reports/summary.json"])
    named = summary.pop("suspected_leaks")[:3]
    old = replace(leaky, files=leaky.files | {"reports/summary.json": json.dumps(summary)})
    assert sorted(Results(old).leaks) == sorted(named)


def test_rows_in_another_order_are_not_paired_when_the_order_is_their_time(run):
    by_order = {"split.method": "time", "split.time": "(row)"}
    before, after = run(table_b(), by_order), run(table_b()[::-1], by_order)
    said = as_text(compare(before, after))
    assert "unpaired" in said
    assert "values or their order have changed" in said
