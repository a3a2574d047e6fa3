"""The settings for a first own table, and the ids that its split rests on."""

import numpy as np
import pandas as pd
import pytest

from harness import table_b
from logitlab.base.settings import Params
from logitlab.data.rows import Rows
from logitlab.project.adoption import read_first_table
from logitlab.reader.building import build_table

SERIALS = [f"C-{number:05}" for number in range(400)]


@pytest.fixture
def suit(tmp_path):
    def suit(frame, **sections):
        file, table = tmp_path / "t.csv", tmp_path / "table"
        frame.to_csv(file, index=False)
        params = Params.model_validate({"data": {"path": str(file), "target": "label"}, **sections})
        params, schema = read_first_table(params, table, {})
        assert schema == build_table(params.data, params.generate, params.split, table)
        return params

    return suit


@pytest.mark.parametrize(
    ("columns", "group"),
    [
        ({"PassengerId": range(1, 401)}, "PassengerId"),
        ({"key": SERIALS}, "key"),
        ({"visit_id": range(400), "patient_id": np.arange(400) // 4}, "patient_id"),
        ({"rownames": range(1, 401)}, None),
        ({"customer_id": [None, *SERIALS[1:]]}, None),
        ({"customer_id": [None, *SERIALS[1:]], "order_id": range(400)}, "order_id"),
        ({"site_id": np.arange(400) % 6}, None),
    ],
)
def test_the_split_goes_by_an_id_that_every_row_has(suit, columns, group):
    params = suit(table_b().assign(**columns))
    assert (params.split.group, params.split.folds, params.model.refit) == (group, 5, True)


def test_a_large_table_gets_one_split(suit):
    assert [suit(table_b(rows)).split.folds for rows in (50_000, 50_001)] == [5, None]


def test_what_the_owner_has_set_stays(suit):
    table = table_b().assign(customer_id=SERIALS)
    split = suit(table, split={"method": "shuffle", "test_size": 0.2}).split
    assert (split.method, split.folds) == ("shuffle", None)
    assert suit(table, split={"folds": 10}).split.folds == 10


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({}, ("auto", "auto", "auto")),
        ({"model": {"splines": ["a"]}}, ("auto", ["a"], "auto")),
        ({"model": {"l2": 0}}, (0, [], [])),
        ({"model": {"firth": True}}, (1, [], [])),
        ({"model": {"degree": 2}}, (1, [], [])),
        ({"train_gd": {"learning_rate": 0.01}}, (1, [], [])),
        ({"train_sklearn": {"model": "gda"}}, (1, [], [])),
    ],
)
def test_the_model_is_automatic_unless_the_owner_has_chosen_one(suit, sections, expected):
    model = suit(table_b(), **sections).model
    assert (model.l2, model.splines, model.interactions) == expected


def test_an_id_that_holds_a_whole_class_is_not_split_by(suit):
    table = table_b().assign(patient_id=np.arange(400) // 4, label=np.arange(400) < 4)
    assert suit(table).split.method == "stratified"


@pytest.mark.parametrize(("rows", "positives"), [(6, 2), (8, 4), (12, 2), (60, 2), (200, 3)])
@pytest.mark.parametrize("has_ids", [False, True])
def test_a_tiny_table_or_class_still_runs(suit, project, rows, positives, has_ids):
    table = table_b(rows).assign(label=np.arange(rows) < positives)
    table = table.assign(customer_id=SERIALS[:rows]) if has_ids else table
    chosen = suit(table).model_dump(include={"split", "model"})
    project.use(table).set(chosen).run()
    assert project.json("reports/summary.json")["rows"]["test"] == rows


@pytest.mark.parametrize("first", [1, 98_765_432_101_234])
@pytest.mark.parametrize("others", [[], ["A-7"]])
def test_an_id_hashes_the_same_in_every_format(build, tmp_path, first, others):
    numbers = list(range(first, first + 30))

    def hashes(ids, suffix):
        frame, file = (
            table_b(30 + len(others)).assign(who=[*ids, *others]),
            tmp_path / f"t.{suffix}",
        )
        save = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix]
        save(file, index=False)
        _, table = build(file, split={"method": "group", "group": "who"})
        return Rows.unlabelled(table).id_hashes("who").tolist()

    expected = hashes(numbers, "csv")
    assert len(set(expected)) == len(expected)
    assert hashes(numbers, "xlsx") == expected
    for form in ("{:015}", "{}.0", " {} "):
        texts = [form.format(number) for number in numbers]
        assert hashes(texts, "csv") == hashes(texts, "parquet") == expected
    if not others:
        assert hashes(numbers, "parquet") == hashes(pd.array(numbers, float), "parquet") == expected
