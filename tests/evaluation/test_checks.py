import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from harness import table_b
from logitlab.base.blocks import LocalBlocks
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.evaluation.table_faults import find_outliers


def checks(project):
    return {check["name"]: check for check in project.run().json("reports/summary.json")["checks"]}


def fired(project):
    return {name: check for name, check in checks(project).items() if check["outcome"] == "fired"}


def use_reference(project, path, target):
    return project.set({"data.path": str(path), "data.target": target, "polyfit.x": None})


@pytest.mark.parametrize("example", ["synthetic", "iris", "breast_cancer", "body"])
def test_checks_are_quiet_on_the_examples(project, example):
    assert not fired(project.set({"data.path": f"data/examples/{example}.yaml"}))


@pytest.mark.parametrize(
    "leak",
    [
        lambda label, noise: label * 40 + noise,
        lambda label, noise: np.where(noise > 1.88, 1 - label, label),
        lambda label, noise: np.where(noise > -1.2, label * np.exp(noise), 0),
        lambda label, noise: np.where(label, "closed", np.where(noise > 0, "open", "new")),
        lambda label, noise: np.where(label, noise, np.nan),
    ],
)
def test_a_leaking_column_is_named(project, leak):
    frame = table_b().sort_values("label")
    frame["refund"] = leak(frame.label, np.random.default_rng(0).standard_normal(400))
    frame["innocent"] = (frame.b > 2).astype(int)
    assert fired(project.use(frame))["target_leak"]["detail"].count("AUC") == 1
    assert '"refund" (AUC' in fired(project)["target_leak"]["detail"]


def test_copied_rows_are_noticed_but_chance_likeness_is_not(project):
    frame = table_b()
    assert "duplicate_rows" in fired(project.use(pd.concat([frame, frame[:60]])))
    assert "duplicate_rows" not in fired(project.use(frame.round()))


def test_fitting_noise_fires_three_checks(project, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((120, 40))).add_prefix("x")
    found = fired(project.use(frame.assign(label=np.arange(120) % 2)))
    assert set(found) == {"too_few_events", "no_better_than_guessing", "overfitting"}
    printed = capsys.readouterr().out
    assert all(check["advice"] in printed for check in found.values())


@pytest.mark.parametrize(
    ("file", "target", "column"),
    [
        ("faults/gap_leak_partial.csv", "left", "refund"),
        ("r/CreditCard.csv", "card", "expenditure"),
    ],
)
def test_partial_leaks_are_named(project, reference_data, file, target, column):
    check = fired(use_reference(project, reference_data / file, target))["target_leak"]
    assert (check["severity"], f'"{column}" (AUC 0.9' in check["detail"]) == ("severe", True)


def test_without_a_leak_the_strongest_column_is_named_with_its_score(project):
    frame = table_b(3000)
    detail = checks(project.use(frame))["target_leak"]["detail"]
    assert detail.startswith('the strongest single column is "a" (AUC ')
    assert float(detail[-6:-1]) == pytest.approx(roc_auc_score(frame.label, frame.a), abs=0.02)


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize(
    "double", [lambda t: pd.concat([t, t]), lambda t: t.loc[t.index.repeat(2)]]
)
def test_a_doubled_table_is_noticed_whatever_its_order(project, double, folds):
    project.set({"split.folds": folds})
    assert "duplicate_rows" in fired(project.use(double(table_b(300))))


def test_lookalikes_from_related_columns_are_no_copies(project):
    random = np.random.default_rng(0)
    districts = pd.DataFrame(random.standard_normal((300, 4))).add_prefix("x")
    frame = districts.iloc[random.integers(300, size=1000)]
    frame = frame.assign(label=random.random(1000) < 1 / (1 + np.exp(-frame.x0)))
    assert "duplicate_rows" not in fired(project.use(frame))


def test_votes_along_party_lines_are_no_copies_until_the_table_is_doubled(project):
    random = np.random.default_rng(0)
    party, loyalty = random.random((500, 1)) < 0.5, random.choice([0.97, 0.6], (500, 1))
    frame = pd.DataFrame(1 * (party == (random.random((500, 20)) < loyalty))).add_prefix("vote")
    frame = frame.assign(label=party[:, 0])
    assert "duplicate_rows" not in fired(project.use(frame))
    assert "duplicate_rows" in fired(project.use(pd.concat([frame, frame])))


def test_copies_are_noticed_among_a_few_coarse_columns(project):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers([60, 200, 2], size=(1500, 3)), columns=list("abc"))
    frame = frame.assign(label=frame.a + random.normal(0, 20, 1500) > 30)
    assert "duplicate_rows" in fired(project.use(pd.concat([frame, frame])))


def test_a_rare_class_that_is_ranked_well_beats_guessing(project):
    frame = table_b(6000).query("label == 0 or index % 20 == 0").drop(columns="a")
    assert "no_better_than_guessing" not in fired(project.use(frame))


@pytest.mark.parametrize(
    ("rows", "values", "expected"),
    [
        (
            [10, 11, 12],
            [28_000, 38_000, 50_000],
            "28,000 or 38,000 or 50,000 in 3 rows (11, 12, 13)",
        ),
        (range(0, 400, 20), -9999.5, "-9,999.5 in 20 rows (1, 21, 41, …)"),
    ],
)
def test_outliers_are_named_with_their_values_and_rows_only_in_the_terminal(
    project, capsys, rows, values, expected
):
    frame = table_b()
    frame.loc[list(rows), "b"] = values
    stored = fired(project.use(frame))["outliers"]["detail"]
    assert ('"b"' in stored, any(map(str.isdigit, stored))) == (True, False)
    assert f'"b" is {expected}' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"data.drop": ["id"]}, "set split.method to group"),
        ({"split.method": "group", "split.group": "id"}, 'give each case one "id"'),
        ({"split.method": "time", "split.time": "id", "data.drop": ["id"]}, "only the earliest"),
    ],
)
def test_the_advice_on_copies_suits_the_split(project, settings, advice):
    frame = pd.concat([table_b()] * 2).assign(id=range(800))
    assert advice in fired(project.use(frame).set(settings))["duplicate_rows"]["advice"]


def test_healthy_skewed_columns_seldom_have_outliers():
    random = np.random.default_rng(0)
    columns = [
        draw(rows)
        for rows in (100, 1000, 10_000)
        for draw in (
            lambda n: random.lognormal(0, 2, n),
            lambda n: random.pareto(1.2, n),
            lambda n: random.geometric(0.02, n) * (random.random(n) < 0.3),
        )
        for _ in range(60)
    ]

    def has_outliers(values):
        zeros = np.zeros(len(values), np.int8)
        rows = Rows({"x": values.astype(float)}, {}, np.arange(len(values)), zeros, zeros)
        return bool(find_outliers(LocalBlocks.of([rows]), [Column(name="x", kind="number")]))

    assert np.mean(list(map(has_outliers, columns))) < 0.015


def test_harmless_dependence_is_a_note_that_opens_nothing(project, capsys):
    frame = table_b().eval("total = a + b")
    assert {name: each["severity"] for name, each in fired(project.use(frame)).items()} == {
        "dependent_columns": "note"
    }
    assert "dependent_columns" not in capsys.readouterr().out


def test_under_learnt_curves_knots_are_no_free_terms_and_outliers_do_no_harm(project):
    frame = table_b(600).eval("label = abs(a) + b / 4 > 2")
    frame.loc[7, "a"] = -9999
    curves = {"model.splines": "auto", "model.l2": "auto", "model.refit": True}
    assert 'as that of "a"' in fired(project.use(frame))["outliers"]["advice"]
    found = checks(project.set(curves))
    assert "is not harmed" in found["outliers"]["advice"]
    assert found["too_few_events"]["detail"].endswith("each of 2 terms")
