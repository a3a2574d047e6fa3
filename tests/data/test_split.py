import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, train_test_split

from harness import table_b
from logitlab.base.errors import LogitlabError
from logitlab.data import table_file


def folds(project, frame, **settings):
    project.use(frame).set({f"split.{key}": value for key, value in settings.items()})
    return pd.read_parquet(project.run(until="split").root / "data/split.parquet").fold.to_numpy()


@pytest.mark.parametrize("share", [0.1, 0.3, 1 / 3, 0.5, 0.85])
def test_each_class_gives_its_share(project, share):
    frame = table_b().assign(
        label=np.random.default_rng(0).choice(list("xyz"), 400, p=[0.7, 0.2, 0.1])
    )
    found = folds(project, frame, test_size=share)
    for _, own in pd.Series(found).groupby(frame.label):
        assert abs((own == -1).sum() - share * len(own)) <= 1
        assert np.ptp(np.bincount(own[own >= 0], minlength=5)) <= 1


def test_appending_rows_or_changing_columns_or_labels_moves_no_row(project, monkeypatch):
    frame = table_b()
    first = folds(project, frame[:257])
    np.testing.assert_array_equal(folds(project, frame)[:257], first)
    np.testing.assert_array_equal(folds(project, frame.assign(c=frame.a**2))[:257], first)
    np.testing.assert_array_equal(folds(project, frame.drop(columns="a"))[:257], first)
    renamed = frame.assign(label=frame.label.map({0: "stay", 1: "churn"}))
    np.testing.assert_array_equal(folds(project, renamed)[:257], first)
    monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 37)
    np.testing.assert_array_equal(folds(project, frame)[:257], first)


def test_seeds_give_unrelated_test_sets(project):
    one, other = (folds(project, table_b(2000), seed=seed) == -1 for seed in (0, 1))
    assert (one & other).sum() / one.sum() == pytest.approx(0.3, abs=0.06)


def test_shuffle_is_scikit_learns_split(project):
    expected = train_test_split(np.arange(400), test_size=0.27, random_state=5)[1]
    found = folds(project, table_b(), method="shuffle", test_size=0.27, seed=5)
    assert set(np.flatnonzero(found == -1)) == set(expected)


def test_a_group_stays_together_and_is_no_feature(project):
    frame = table_b().assign(patient=np.random.default_rng(0).integers(0, 50, 400))
    found = folds(project, frame, method="group", group="patient")
    by_group = pd.Series(found).groupby(frame.patient)
    assert (by_group.nunique() == 1).all()
    assert (by_group.first() == -1).sum() == pytest.approx(15, abs=7)
    assert [c["name"] for c in project.json("data/schema.json")["features"]] == ["a", "b"]
    np.testing.assert_array_equal(folds(project, frame[:200]), found[:200])


def test_time_only_runs_forwards(project):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(0, 90, 400), "D"
    )
    frame = table_b().assign(day=days)
    found = folds(project, frame, method="time", time="day")
    spans = frame.day.groupby(np.where(found < 0, 9, found)).agg(["min", "max"])
    assert len(spans) == 7
    assert (spans["max"].to_numpy()[:-1] < spans["min"].to_numpy()[1:]).all()
    assert (found == -1).mean() == pytest.approx(0.3, abs=0.02)


def test_a_class_of_one_row_is_named(project):
    frame = table_b(21).assign(label=["ant"] * 10 + ["bee"] * 10 + ["cat"])
    with pytest.raises(LogitlabError, match=r'"cat" has only 1 row.*split.test_size'):
        folds(project, frame)
    assert (folds(project, frame, test_size=0) >= 0).all()


def with_ids(frame):
    return frame.assign(customer=[f"c{row}" for row in range(len(frame))])


BY_ID = {"method": "group", "group": "customer"}


@pytest.mark.parametrize("count", [None, 5])
def test_sorting_correcting_inserting_and_deleting_rows_moves_no_other(project, count):
    frame = with_ids(table_b(600))
    first = pd.Series(folds(project, frame[:500], **BY_ID, folds=count), frame.customer[:500])
    edited = frame.drop(index=range(0, 500, 7)).sort_values("a")
    edited.loc[edited.index[:20], "label"] = 1 - edited.label[:20]
    second = pd.Series(folds(project, edited), edited.customer)
    shared = first.index.intersection(second.index)
    assert len(shared) == 428
    assert first[shared].equals(second[shared])


@pytest.mark.parametrize("count", [None, 5])
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("scarce", ["groups", "positives"])
def test_six_groups_or_ten_positive_rows_are_enough(project, scarce, seed, count):
    frame = with_ids(table_b(120))
    if scarce == "groups":
        frame["customer"] = np.arange(120) % 6
    else:
        frame["label"] = frame.a >= frame.a.nlargest(10).min()
    found = folds(project, frame, **BY_ID, seed=seed, folds=count)
    for held_out in set(found) if count else [-1]:
        assert frame.label[found != held_out].nunique() == 2
    assert count or frame.label[found == -1].nunique() == 2


def test_shuffled_folds_are_scikit_learns(project):
    found = folds(project, table_b(), method="shuffle", folds=3, seed=5)
    for fold, (_, expected) in enumerate(KFold(3, shuffle=True, random_state=5).split(found)):
        np.testing.assert_array_equal(np.flatnonzero(found == fold), expected)


def test_each_unit_of_a_count_goes_its_own_way(project):
    frame = pd.DataFrame({"x": np.arange(200) // 2, "label": np.arange(200) % 2, "n": 1000})
    folds(project.set({"data.weight": "n", "data.weight_kind": "count"}), frame)
    parts = pd.read_parquet(project.root / "data/split.parquet")
    assert (parts.groupby("row")["count"].sum() == 1000).all()
    held_out = parts.query("fold == -1").groupby("row")["count"].sum()
    assert (held_out.mean(), held_out.std()) == pytest.approx((300, np.sqrt(210)), rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_few_people_get_folds_whose_models_see_like_class_shares(project, seed):
    random, who = np.random.default_rng(seed), np.arange(400) // 20
    frame = table_b().assign(age=who, label=random.random(400) < random.random(20)[who])

    def spread(found):
        return np.std([frame.label[found != fold].mean() for fold in range(5)])

    found = folds(project, frame, method="group", group=["age"], folds=5)
    by_chance = [spread(random.permutation(np.arange(20) % 5)[who]) for _ in range(100)]
    assert len(set(found)) == 5
    assert spread(found) < np.quantile(by_chance, 0.1)
