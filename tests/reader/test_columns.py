"""What each column of a user's table becomes."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import table_b
from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ReadSettings
from logitlab.data import table_file
from logitlab.data.schema import describe_columns
from logitlab.reader import text
from logitlab.reader.reading import read_columns

ROWS = 120
RANDOM = np.random.default_rng(0)


def cycle(*cells):
    return [cells[row % len(cells)] for row in range(ROWS)]


def with_columns(**columns):
    return table_b(ROWS).assign(**columns)


@pytest.fixture
def predict(tmp_path):
    def predict(schema, content):
        (tmp_path / "new.csv").write_text(content)
        tables = read_columns(tmp_path / "new.csv", schema.features, ReadSettings())
        return [tuple(row.values()) for table in tables for row in table.to_pylist()]

    return predict


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)


def outcome(schema, name):
    return {column.name: column.kind for column in schema.features}.get(name) or (
        schema.left_out[name]
    )


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("n", range(1, ROWS + 1), "a row counter"),
        ("Unnamed: 0", RANDOM.permutation(ROWS) * 3, "a row counter"),
        ("account number", RANDOM.permutation(ROWS) * 977, "an id"),
        ("customerID", RANDOM.permutation(ROWS), "an id or a name"),
        ("key", [f"C-{row}" for row in range(ROWS)], "an id or a name"),
        ("remark", [f"called {row} times so far" for row in range(ROWS)], "free text"),
        ("c", cycle(7), "the same in every row"),
        ("c", cycle("a", "A"), "category"),
        ("c", cycle("", "NA"), "empty"),
        ("c", cycle("x", ""), "category"),
        ("year", range(1900, 1900 + ROWS), "number"),
        ("dose", range(1, ROWS + 1), "number"),
        ("visits", sorted(RANDOM.integers(0, 60, ROWS)), "number"),
        ("amount_paid", RANDOM.permutation(ROWS) * 977, "number"),
        ("index", cycle(0, 1, 2, 3), "number"),
        ("d", cycle(*(f"{day:02}" for day in range(1, 32))), "number"),
        ("zip5", cycle(*(f"{code:05}" for code in range(9990, 10_010))), "category"),
        ("lines_of_code", RANDOM.permutation(ROWS) + 100, "number"),
        ("lines of code", cycle(*range(5, 300, 7)), "number"),
        ("platelet number", RANDOM.permutation(ROWS) * 7 + 90, "number"),
        ("index", RANDOM.permutation(ROWS) * 31 + 900, "number"),
        ("rownames", RANDOM.permutation(ROWS) * 2 + 4, "a row counter"),
        ("index", RANDOM.permutation(ROWS) * 3, "a row counter"),
        ("area_code", cycle(408, 415, 510), "category"),
        ("diagnosis", cycle("038.9", "486", *(f"4{n}.1" for n in range(10, 30))), "category"),
        ("fever", cycle(*(f"{n / 10:05.1f}" for n in range(980, 1020))), "number"),
        ("campaign", cycle(*range(9007199254740993000, 9007199254740993004)), "category"),
        ("bleed", cycle(*["0_no"] * 59, "1_yes"), "category"),
        ("bleed", cycle(*["0 no"] * 59, "1 yes"), "category"),
        ("member", cycle(*[0, 1] * 59, "yes"), "category"),
        ("store_id", cycle(4, 17, 23), "category"),
        ("children", cycle(0, 1, 2, "3+"), "category"),
        ("network", cycle("3G", "4G", "5G"), "category"),
        ("term", cycle(*(f"{n} months" for n in range(20))), "number"),
        ("version", cycle("1.2.10", "1.3.11", "2.1.12"), "category"),
        ("ages", cycle("10-19", "20-29", "30-39"), "category"),
        ("month", cycle("jan", "may"), "category"),
        ("joined", cycle("01/02/2024", "13/02/2024", ""), "date"),
    ],
)
def test_kinds(build, name, cells, expected):
    schema, table = build(with_columns(**{name: list(cells)}))
    assert outcome(schema, name).split(":")[0] == expected
    assert set(table.column_names) == {"label", *(column.name for column in schema.features)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["NA", "DE", "FR", ""], ["NA", "DE", "FR", None]),
        (["NA", "male", " female "], [None, "male", "female"]),
        (["None", "Mild", "unknown", "?"], ["None", "Mild", "unknown", None]),
        (["+", "-"], ["+", "-"]),
        (["01234", "90210", "NA"], ["01234", "90210", None]),
    ],
)
def test_levels_survive(build, cells, expected):
    _, table = build(with_columns(c=cycle(*cells)))
    assert table["c"].to_pylist() == cycle(*expected)


def test_numbers_with_many_different_remarks_never_become_levels(build):
    cells = [row % 40 if row % 11 else f"see note {row}" for row in range(ROWS)]
    with pytest.raises(LogitlabError, match=r'line 2: "see note 0".*data.categorical'):
        build(with_columns(c=cells))


def test_a_lone_counting_column_is_a_feature(build):
    schema, _ = build(pd.DataFrame({"n": range(1, 41), "label": [0] * 20 + [1] * 20}))
    assert outcome(schema, "n") == "number"


def test_every_guess_can_be_overridden(build):
    frame = with_columns(n=range(ROWS), rank=cycle(1, 2.0, 2.5), hour=cycle("08", "12"))
    frame = frame.assign(metal=cycle("NA", "iron"), release=cycle("1.1", "1.10"))
    declared = ["RANK", "metal", "release"]
    schema, table = build(frame, drop="A", categorical=declared, numeric=["n", "hour"])
    assert schema.left_out == {"a": "in data.drop"}
    assert table.select(["n", "rank", "hour", "metal", "release"]).slice(0, 2).to_pydict() == {
        "n": [0, 1],
        "rank": ["1", "2"],
        "hour": [8, 12],
        "metal": ["NA", "iron"],
        "release": ["1.1", "1.10"],
    }
    schema, _ = build(frame, features=["n", "a"])
    assert [column.name for column in schema.features] == ["n", "a"]


@pytest.mark.usefixtures("small_blocks")
class TestLateSurprises:
    def test_a_stray_word_is_refused_with_its_line(self, build):
        frame = with_columns(c=[*RANDOM.random(ROWS - 1), "pending"])
        with pytest.raises(LogitlabError, match=r'line 121: "pending" in column "c".*read.missing'):
            build(frame)
        _, table = build(frame, read={"missing": "pending"})
        np.testing.assert_array_equal(table["c"], [*frame.c[:-1], np.nan])

    @pytest.mark.parametrize(
        ("early", "late", "first", "last"),
        [
            ("", "red", None, "red"),
            ("", "2.5", np.nan, 2.5),
            ("90210", "01234", "90210", "01234"),
            ("7", "many", "7", "many"),
            ("7", "7,5", 7, 7.5),
            ("7", "$8", 7, 8),
            ("02/01/1970", "13/01/1970", 1, 12),
            ("NA", "DE", "NA", "DE"),
        ],
    )
    def test_later_rows_correct_the_guess(self, build, early, late, first, last):
        _, table = build(with_columns(c=[early] * (ROWS - 10) + [late] * 10))
        cells = table["c"].to_numpy() if table["c"].type == pa.float64() else table["c"].to_pylist()
        np.testing.assert_equal([cells[0], cells[-1]], [first, last])

    def test_numbers_after_words_never_become_levels(self, build):
        with pytest.raises(LogitlabError, match='line 2: "pending"'):
            build(with_columns(c=["pending"] * 60 + list(RANDOM.random(60))))

    def test_totals_of_many_blocks(self, build):
        frame = with_columns(city=cycle("x", "y"))
        frame.loc[ROWS] = [frame.a.sum(), frame.b.sum(), frame.label.sum(), "Total"]
        schema, _ = build(frame)
        assert (schema.rows, schema.unlabelled, schema.classes) == (ROWS, 0, ["0", "1"])

    def test_row_groups_have_a_fixed_size(self, build, tmp_path, monkeypatch):
        monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 50)
        frame = with_columns(n=range(ROWS), c=sorted(cycle("x", "y", "z")))
        _, table = build(frame)
        metadata = pq.read_metadata(tmp_path / "table.parquet")
        assert [metadata.row_group(i).num_rows for i in range(3)] == [50, 50, 20]
        expected = frame.drop(columns="n").astype({"label": str})
        assert table.to_pydict() == expected.to_dict("list")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("churn", "stay", "stay"), ["stay", "churn"]),
        (("1", "1", "-1"), ["-1", "1"]),
        (("1", "1", "2"), ["2", "1"]),
        (("Yes", "Yes", " yes", "No"), ["No", "Yes"]),
        (("TRUE", "TRUE", "FALSE", "NA"), ["FALSE", "TRUE"]),
        (("1.000e+00", "1.0", "0", "-"), ["0", "1"]),
        (("yes", "yes", "1", "TRUE", "no", "no", "0"), ["no", "yes"]),
        (("b", "a"), ["a", "b"]),
        (("a", "b"), ["b", "a"]),
        (("T", "T", "S"), ["T", "S"]),
        (("10", "9", "-2"), ["-2", "9", "10"]),
        (("type 10", "type 9", "None"), ["None", "type 9", "type 10"]),
        (("NA", "EU", "AS"), ["AS", "EU", "NA"]),
    ],
)
def test_classes(build, labels, classes):
    schema, table = build(with_columns(label=cycle(*labels)))
    assert schema.classes == classes
    assert set(table["label"].to_pylist()) == set(classes)


def test_settings_name_columns_and_classes_in_any_case(build):
    frame = with_columns(label=cycle("No", "Yes"), City=cycle("x", "y"))
    schema, _ = build(frame, "LABEL", positive="no", reference={"city": "Y", "Label": "YES"})
    assert (schema.target, schema.classes) == ("label", ["Yes", "No"])
    assert schema.reference == {"City": "Y", "label": "Yes"}


def test_unlabelled_rows_are_counted_and_blank_ones_are_not(build):
    schema, table = build("x,label\n1,a\n,\n2,\n3,b\nSource: us,\n")
    assert (schema.rows, schema.unlabelled, table["x"].to_pylist()) == (2, 2, [1, 3])


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"label": cycle("a")}, {}, 'only the class "a"'),
        ({}, {"target": "a"}, "looks like a quantity.*polyfit"),
        ({"label": cycle(*range(18, 60))}, {}, "looks like a quantity"),
        ({}, {"target": "lable"}, r'Did you mean "label"\? Set data.target'),
        ({"label": cycle("no", "yes")}, {"target": "yes"}, 'no column "yes"'),
        ({}, {"positive": "2"}, 'no class "2".*data.positive'),
        ({"label": cycle(1, 2, 3)}, {"positive": "2"}, "data.positive is for two"),
        ({}, {"drop": ["a", "b"]}, "no column to learn from"),
        ({}, {"features": ["a", "label"]}, "both data.target and data.features"),
        ({"w": cycle(1, 1, -1)}, {"weight": "w"}, 'line 4: "-1" in column "w" is no weight'),
        ({"w": cycle(1, "")}, {"weight": "w"}, "line 3: .* is no weight"),
        ({"t": cycle(1, "")}, {"split": {"method": "time", "time": "t"}}, "line 3: .* is no time"),
    ],
)
def test_refusals(build, tmp_path, columns, settings, message):
    with pytest.raises(LogitlabError, match=message):
        build(with_columns(**columns), **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_too_many_classes(build):
    with pytest.raises(LogitlabError, match="over 200 classes"):
        build(table_b().assign(label=[f"c{row}" for row in range(400)]))


def test_weights_groups_and_times_are_stored_but_no_features(build):
    frame = with_columns(w=cycle(0, 2.5), home=cycle(3, 4), day=cycle("1970-01-03", "1970-01-09"))
    schema, table = build(frame, weight="W", drop="day", split={"method": "group", "group": "home"})
    assert [column.name for column in schema.features] == ["a", "b"]
    assert table.select(["w", "home"]).to_pylist()[1] == {"w": 2.5, "home": "4"}
    assert '"w"      row weights' in describe_columns(schema)
    schema, table = build(frame, split={"method": "time", "time": "day"})
    assert (schema.time, table["day"].to_pylist()) == ("day", cycle(2, 8))


def test_parquet_types(build, tmp_path):
    frame = with_columns(
        tags=cycle([1], []),
        rank=pd.Categorical(cycle("1", "2")),
        day=pd.to_datetime(cycle("1970-01-02", "1970-01-05")),
        label=cycle(True, False, None),
    )
    frame.set_index(RANDOM.permutation(ROWS)).to_parquet(tmp_path / "t.parquet")
    schema, table = build(tmp_path / "t.parquet")
    assert list(schema.left_out) == ["tags", "__index_level_0__"]
    assert table.drop(["a", "b"]).to_pylist()[1] == {"rank": "2", "day": 4, "label": "false"}


def test_a_row_reads_the_same_alone_however_it_is_saved(build, predict):
    frame = pd.DataFrame(
        {
            "zip": cycle("01234", "90210"),
            "size": cycle("2", "2,5"),
            "price": cycle("1.234,5", "7"),
            "country": cycle("NA", "DE"),
            "day": cycle("02/01/1970", "13/01/1970"),
            "label": cycle(0, 0, 1),
        }
    )
    schema, _ = build(frame.to_csv(sep=";", index=False), categorical="size")
    header = "zip;size;price;country;day\n"
    expected = [("01234", "2", 1234, "NA", 1)]
    assert predict(schema, header + "01234;2,0;1.234;NA;02/01/1970\n") == expected
    assert predict(schema, "DAY,country,price,size,zip\n1970-01-02,NA,1234.0,2.0,1234") == expected
    assert "90210" not in schema.model_dump_json()


def test_headerless_rows_may_lack_the_target(build, predict):
    schema, _ = build("yes,,\n" + "yes,1,5\nno,2,6\n" * 5, "column_1")
    assert schema.rows == 11
    assert predict(schema, "no,3,4\n") == predict(schema, "3,4\n") == [(3, 4)]
    with pytest.raises(LogitlabError, match="no header and 4 columns"):
        predict(schema, "1,2,3,4\n")
    schema, _ = build("e,x,s\np,b,y\n" * 5, "column_1")
    assert predict(schema, "x,y\n") == [("x", "y")]


def test_names_that_are_numbers_or_repeat(build):
    schema, _ = build("0,1,2\n5,3,1\n6,4,0\n", 2)
    assert (schema.rows, [column.name for column in schema.features]) == (2, ["0", "1"])
    schema, _ = build("x,x,X,label\n5,3,1,a\n6,4,0,b\n")
    assert [column.name for column in schema.features] == ["x", "x_2", "X"]
    with pytest.raises(LogitlabError, match='several columns called "label"'):
        build("x,label,label\n1,a,a\n2,b,b\n")


def test_reference_tables(build, reference_data):
    for entry in json.loads((reference_data / "tables/index.json").read_text(encoding="utf-8")):
        schema, _ = build(reference_data / "tables" / entry["file"], entry["target"])
        assert (schema.rows, len(schema.classes)) == (entry["labelled_rows"], entry["classes"])
        assert list(schema.left_out) == entry["not_features"]
        assert entry["positive"] is None or schema.classes[1] == str(entry["positive"])


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("Telco-Customer-Churn.csv", "Churn", {"na_values": " "}),
        ("bankloan_fr.csv", "defaut", {"sep": ";", "decimal": ","}),
        ("penguins.csv", "species", {}),
        ("water_moment_gbk.csv", "类别", {"encoding": "gbk"}),
    ],
)
def test_reference_values_agree_with_pandas(build, reference_data, name, target, options):
    path = reference_data / "tables" / name
    found = build(path, target)[1].drop(target).to_pandas()
    expected = pd.read_csv(path, **options)[found.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_categorical=False)


CODED = table_b(ROWS).assign(plan=cycle("p", "q"), day=cycle("2024-01-31", "2024-02-20"))


@pytest.mark.parametrize(
    ("special", "expected"),
    [
        ([], {}),
        ([-7, -8, -7], {"a": [-8, -7], "b": [-8, -7]}),
        ({"A": [99, -1]}, {"a": [-1, 99]}),
        ({"a": [], "b": -7}, {"a": [], "b": [-7]}),
    ],
)
def test_declared_codes_go_into_the_contracts_of_numbers(build, special, expected):
    schema, _ = build(CODED, special=special)
    assert {c.name: c.special for c in schema.features if c.special is not None} == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plans", 'no column "plans". Did you mean "plan".*data.special'),
        ("plan", '"plan" holds levels.*data.special'),
        ("day", '"day" holds dates.*data.special'),
        ("label", "in both data.special and data.target"),
    ],
)
def test_codes_are_only_for_columns_of_numbers(build, name, message):
    with pytest.raises(LogitlabError, match=message):
        build(CODED, special={name: [-7]})
