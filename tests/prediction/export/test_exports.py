"""Exported SQL and Python against `predict`, which shares no formula with them."""

import csv
import datetime
import io
import json
import re
import shutil
import subprocess
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
import sqlglot

import logitlab
from harness import ROOT, Project
from logitlab.base.errors import LogitlabError
from logitlab.base.records import save_model
from logitlab.commands.export import export
from logitlab.data.names import TRUTH
from logitlab.prediction.answers import input_columns
from logitlab.prediction.python_module import python_module
from logitlab.prediction.sql_query import sql_query

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = "new rows"
FORMAT_1 = ROOT / "tests/fixtures/format_1"
ROWS = 400
AWKWARD = [
    *("it's", 'say "no"', "back\\slash\\", "two\nlines", "-- note", "/* a */", "50%s", "%(x)s"),
    *(
        "${x}",
        "{0}",
        "a;b",
        "$1",
        ":name",
        "x?",
        "Émile",
        "Straße",
        "ΟΔΟΣ",
        "Москва",
        "北京",
        "İzmir",
    ),
    *("ＡＢ１", "m²", "cafe\u0301", "a  b", "'''", '"""', "#", "select", "faulty", "tab", "row"),
]


def exported_predict(model):
    module = {}
    exec(compile(python_module(model), "model.py", "exec"), module)
    return module["predict"]


def text_rows(frame):
    return list(csv.DictReader(io.StringIO(frame.to_csv(index=False), newline="")))


def as_typed(model, rows):
    """Give rows of text the types that the query asks for: numbers as numbers, dates in UTC."""

    def typed(cell, column):
        if column is None or column.kind == "category":
            return cell
        if cell.strip() in ("", "NA", "n/a"):
            return None
        if column.kind == "date":
            return pd.to_datetime(cell, utc=True).isoformat() if len(cell) > 16 else cell
        return float(TRUTH.get(cell.lower(), cell.strip().replace(",", "")))

    columns = {column.name: column for column in input_columns(model)}
    return [{name: typed(cell, columns.get(name)) for name, cell in row.items()} for row in rows]


def assert_same_or_null(found, model, rows):
    scored = [at for at, row in enumerate(found) if row["prediction"] is not None]
    assert_same([found[at] for at in scored], model, [rows[at] for at in scored])
    return [row for row, answers in zip(rows, found, strict=True) if answers["prediction"] is None]


def is_refused(database, model, rows, types=None):
    """Tell whether the query fails, or answers none of the rows."""
    database.load(rows, types)
    query = sql_query(model, TABLE, database.dialect)
    try:
        found = database.select(query)
    except Exception:
        return True
    return {row["prediction"] for row in found} == {None}


def assert_same(found, model, rows):
    expected = model.predict(pd.DataFrame(rows), allow_drift=True)
    labels = [str(each).lower() for each in expected["prediction"]]  # the exports answer in text
    assert [row["prediction"].lower() for row in found] == labels
    for name in (f"probability_{each}" for each in model.classes):
        np.testing.assert_allclose([row[name] for row in found], expected[name], rtol=0, atol=1e-9)


def simulated(seed=0, classes=("no", "yes")):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": random.normal(0, 1, ROWS),
            "b": random.normal(1e6, 3, ROWS),
            "count": random.integers(1, 30, ROWS),
            "flag": random.random(ROWS) < 0.4,
            "plan": random.choice(["Basic", "plus", "Über", "NA"], ROWS),
            "before": random.choice(["basic", "plus", "über"], ROWS),
            "zip": random.choice(["00101", "02020", "11111"], ROWS),
            "grade": random.choice([1.0, 2.5, 10.0], ROWS),
            "joined": pd.Timestamp("2019-12-01")
            + pd.to_timedelta(random.integers(0, 900, ROWS), "D"),
        }
    )
    signal = np.sin(2 * frame.a) + frame.flag * (frame.b - 1e6) / 3 + random.logistic(size=ROWS)
    frame["label"] = pd.qcut(signal, len(classes), labels=classes).astype(str)
    frame["member"] = random.integers(0, 2, ROWS)
    frame.loc[:11, "plan"] = [f"rare {row}" for row in range(12)]
    frame.loc[20:50, "a"] = None
    frame.loc[45:70, "joined"] = None
    frame.loc[3, "b"] = -999
    return frame


DATA = {"categorical": ["zip", "grade"], "read": {"missing": ["-999"]}}
STRAIGHT = {"splines": [], "interactions": [], "l2": 1.0}
PAIRS = [["a", "b"], ["a", "plan"], ["plan", "zip"], ["flag", "b"], ["count", "joined"]]
DERIVE = {
    "ratio": "7 / count - -a / (1 / 3)",
    "shape": "log(count) * sqrt(abs(a)) + count^-1.5 + a^2",
    "late": '(joined > "2021-01-01") + (joined - "2020-01-01") / 365 + (0.1 + 0.2 == 0.3)',
    "same": "(plan == before) + 2 * (plan != 'ÜBER') + (zip == '00101') + (a != 1)",
}
KINDS = {
    "products": ({}, {**STRAIGHT, "degree": 2}),
    "curves and pairs": ({}, {"splines": ["a", "b", "joined"], "interactions": PAIRS}),
    "no penalty": ({}, {"splines": ["a"], "interactions": [*PAIRS[:1], *PAIRS[2:]], "l2": 0}),
    "three classes": ({}, {"splines": ["a"], "interactions": [["plan", "a"]]}),
    "derived": ({"derive": DERIVE}, STRAIGHT),
}


def fitted(table, target="label", data=None, model=None, **evaluate):
    params = {"data": data or {}, "model": model or {}, "split": {"folds": None}}
    return logitlab.fit(table, target, {**params, "evaluate": evaluate}).model


@cache
def of_kind(kind):
    data, model = KINDS[kind]
    classes = ("low", "mid", "high") if kind == "three classes" else ("no", "yes")
    frame = simulated(classes=classes)
    if kind == "no penalty":
        frame["plan"] = frame.before.str.upper().sample(frac=1, random_state=0).to_numpy()
    rows = text_rows(simulated(seed=1).iloc[:80].drop(columns="label"))
    changes = [
        *({"plan": each} for each in ("", " ÜBER\t", "U\u0308ber", "Zürich", "(other)", "N/A")),
        *({"a": each} for each in ("1e4", "-1E+4", " ", "n/a", "+.5", "7.", "-999.0")),
        *({"zip": each} for each in ("101", "2020.0", "99999", "none", "1.1111e4", "-999")),
        *({"grade": each} for each in ("2.50", "1", "10.00", "3")),
        *({name: each} for name in ("flag", "member") for each in ("yes", "N", "1", "0.0", "")),
        *(
            {"joined": each}
            for each in (
                *("2020-02-29", "1900-03-01", "2021-01-01T06:30", "2021-01-01 00:00:01.25Z"),
                *("2021-12-31 23:59:59-05:30", "2021-01-01T01:00:00+02", "2100-03-01"),
            )
        ),
    ]
    rows += [rows[60 + at % 2 * 15] | change for at, change in enumerate(changes)]
    threshold = {} if kind == "three classes" else {"threshold": 0.3}
    return fitted(frame, data=DATA | data, model=model, **threshold), rows


@cache
def of_format_1(name):
    rows = text_rows(pd.read_csv(FORMAT_1 / "rows.csv", dtype=str))
    return logitlab.load_model(FORMAT_1 / f"{name}.json"), rows


@cache
def with_awkward_names(seed):
    random = np.random.default_rng(seed)
    *names, first, second, third = random.choice(AWKWARD, 7, replace=False).tolist()
    names = [" ".join(name.split()) for name in names]
    classes = (first, second, third)[: 2 + seed % 2]
    levels = [random.choice(AWKWARD, size, replace=False).tolist() for size in (12, 3)]
    frame = simulated(seed, classes)[["a", "count", "label"]]
    frame = frame.set_axis([*names[:2], "label"], axis=1)
    for name, own in zip(names[2:], levels, strict=True):
        frame[name] = random.choice(own, ROWS)
    pairs = [[names[0], names[3]], [names[3], names[1]]]
    model = fitted(frame, model={**STRAIGHT, "splines": names[:1], "interactions": pairs})
    rows = text_rows(frame.iloc[:60].drop(columns="label"))
    others = [f"un{level}" for level in AWKWARD if level not in ("ＡＢ１", "m²", "cafe\u0301")]
    respelled = [f" {spell(level)} " for level in levels[0] for spell in (str.upper, str.lower)]
    return model, rows + [rows[0] | {names[2]: level} for level in others + respelled]


@cache
def of_real_table(path, target):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    blank = [row for row in rows if {"", " ", "NA"} & set(row.values())]
    return fitted(path, target), rows[:: len(rows) // 100] + blank[:20]


@cache
def of_iris():
    from sklearn.datasets import load_iris

    frame = load_iris(as_frame=True).frame
    return fitted(frame, "target"), text_rows(frame)


REAL = {
    "tables/Telco-Customer-Churn.csv": "Churn",
    "accuracy/mlc_churn.csv": "churn",
    "tables/penguins.csv": "species",
}
CASES = {
    **{kind: (of_kind, kind) for kind in KINDS},
    **{name: (of_format_1, name) for name in ("classifier", "gda", "naive_bayes", "softmax")},
    **{f"awkward {seed}": (with_awkward_names, seed) for seed in range(6)},
    "iris": (of_iris,),
}


@pytest.fixture(params=[*CASES, *REAL])
def case(request):
    if request.param in REAL:
        folder = request.getfixturevalue("reference_data")
        return of_real_table(folder / request.param, REAL[request.param])
    make, *arguments = CASES[request.param]
    return make(*arguments)


def test_python_gives_what_predict_gives(case):
    model, rows = case
    assert_same(list(map(exported_predict(model), rows)), model, rows)


def test_sql_gives_what_predict_gives(case, database):
    model, rows = case
    table = 'the "rows"; --'
    rows = as_typed(model, rows)
    found = database.score(model, rows, table=table)
    assert [{name: row[name] for name in rows[0]} for row in found] == rows
    unanswered = assert_same_or_null(found, model, rows)
    assert [row for row in unanswered if rows.index(row) < 60 or not is_doubtful(row)] == []


def is_doubtful(row):
    """Tell whether a cell has more than plain ASCII, or is a code in a form that SQL won't read."""
    texts = [cell for cell in row.values() if isinstance(cell, str)]
    is_odd_code = row.get("zip") in ("none", "1.1111e4") or row.get("flag") == "0.0"
    return is_odd_code or any(re.search(r"[^ -}]|[%\\]|\S  +\S", text) for text in texts)


def typed_rows():
    frame = simulated(seed=2).iloc[:80].drop(columns="label").astype({"zip": int})
    frame["joined"], frame["member"] = frame.joined.dt.date, frame.member > 0
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("moment", ["DATE", "TIMESTAMP"])
def test_sql_reads_typed_columns(database, moment):
    model, rows = of_kind("derived")[0], typed_rows()
    types = {"a": "DOUBLE PRECISION", "b": "DOUBLE PRECISION", "count": "INTEGER", "zip": "BIGINT"}
    types |= {"flag": "BOOLEAN", "member": "BOOLEAN", "grade": "NUMERIC(6, 3)", "joined": moment}
    assert_same(database.score(model, rows, types), model, rows)


def test_python_reads_typed_values():
    model, rows = of_kind("derived")[0], typed_rows()
    predict = exported_predict(model)
    assert_same(list(map(predict, rows)), model, rows)
    row = rows[0] | {"a": None, "count": 3, "flag": True, "joined": datetime.date(2020, 5, 1)}
    for same in (
        {"a": float("nan"), "count": Decimal(3), "flag": "Yes", "joined": "1 May 2020"},
        {"a": pd.NA, "count": np.int8(3), "flag": np.True_, "joined": pd.Timestamp("2020-05-01")},
    ):
        assert predict(row | same) == predict(row)
    assert predict({f"\ufeff{name.upper()}": cell for name, cell in row.items()}) == predict(row)


UNREADABLE = [
    *({"a": cell} for cell in ("many", "1,5", "$3", "1.2.3", "1..2", "e5", "--1", "inf", "5e")),
    *({"joined": cell} for cell in ("2021-02-30", "2021-13-01", "01/02/2021", "44000", "1-2-21")),
    {"joined": "2021-01-01 25:00"},
    {"count": "0"},
    {"count": "-1"},
    {"member": "maybe"},
]


def test_python_refuses_what_it_cannot_read():
    model, rows = of_kind("derived")
    predict = exported_predict(model)
    for change in UNREADABLE:
        with pytest.raises(ValueError, match=f"{next(iter(change))}|derived column"):
            predict(rows[0] | change)
    with pytest.raises(ValueError, match="no column 'zip'"):
        predict({name: cell for name, cell in rows[0].items() if name != "zip"})


def test_sql_gives_null_for_a_row_that_it_cannot_read(database):
    model, rows = of_kind("derived")
    (row,) = as_typed(model, rows[:1])
    changes = [change for change in UNREADABLE if "joined" in change]
    changes += [{"joined": "2021-01-01T06:30+02:00"}, {"count": 0.0}, {"count": -1.0}]
    changes += [{"member": 2.0}, {"plan": "ｐｌｕｓ"}, {"plan": "plus\r"}, {"zip": "1e2"}]
    found = database.score(model, [row, *(row | change for change in changes)])
    assert_same(found[:1], model, rows[:1])
    answers = [(each["prediction"], each["probability_yes"]) for each in found[1:]]
    assert answers == [(None, None)] * len(changes)


@pytest.mark.parametrize("kind", ["products", "three classes"])
@pytest.mark.parametrize("name", ["a", "count"])
def test_sql_never_takes_text_for_a_number(database, kind, name):
    model, rows = of_kind(kind)
    (row,) = as_typed(model, rows[:1])
    for cell in ("many", "1,5", "12 kg", "1.139", "0", ""):
        assert is_refused(database, model, [row | {name: cell}])


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_sqlite_refuses_only_the_row_that_has_text_among_numbers(database):
    model, rows = of_kind("products")
    rows = as_typed(model, rows[:2])
    found = database.score(model, [*rows, rows[0] | {"a": "many"}], {"a": "REAL"})
    assert_same(found[:2], model, rows)
    assert found[2]["prediction"] is None


def test_sql_fails_without_a_column(database):
    model, rows = of_kind("products")
    (row,) = as_typed(model, rows[:1])
    with pytest.raises(Exception, match="plan"):
        database.score(model, [{name: cell for name, cell in row.items() if name != "plan"}])


def test_sql_is_not_misled_by_columns_that_are_named_like_its_own(database):
    model, rows = of_kind("curves and pairs")
    rows = [row | {"x_a": 9.0, "log_odds": 9.0} for row in as_typed(model, rows[:5])]
    if not is_refused(database, model, rows):
        assert_same(database.score(model, rows), model, rows)


@pytest.fixture(scope="module")
def european(tmp_path_factory):
    frame, file = simulated(), tmp_path_factory.mktemp("european") / "saved.csv"
    comma = str.maketrans(",.", ".,")
    table = {
        "price": [f"{1000 * count + 0.5:,.2f} €".translate(comma) for count in frame["count"]],
        "share": [f"{value % 90:.1f}%".translate(comma) for value in 9 * frame.b],
        "day": frame.joined.dt.strftime("%d/%m/%y"),
        "label": frame.label,
    }
    pd.DataFrame(table).to_csv(file, sep=";", index=False)
    model = fitted(file, model=STRAIGHT)
    with file.open(newline="", encoding="utf-8") as lines:
        return model, list(csv.DictReader(lines, delimiter=";"))


def test_sql_never_guesses_whether_a_point_parts_thousands(european, database):
    model, row = european[0], {"share": 0.5, "day": "2020-05-01"}
    typed = [row | {"price": price} for price in (1.139, -999.125, 2500.5)]
    assert_same(database.score(model, typed), model, typed)
    assert is_refused(database, model, [row | {"price": "1.139"}])
    assert is_refused(database, model, [typed[0] | {"share": 50.0}])


def test_python_reads_units_and_decimal_commas(european):
    model, rows = european
    predict = exported_predict(model)
    assert len(model.encoder.columns) == 3
    assert_same(list(map(predict, rows)), model, rows)
    for change in ({"share": "50"}, {"price": "$1,5"}):
        with pytest.raises(ValueError, match=next(iter(change))):
            predict(rows[0] | change)


def test_a_model_with_more_terms_than_a_sum_may_be_deep(database):
    model, rows = wide_model()
    assert len(model.encoder.terms) > 1_000
    assert_same(database.score(model, as_typed(model, rows)), model, rows)


@cache
def wide_model():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 10))).add_prefix("x")
    model = fitted(frame.assign(label=frame.x0 > 0), model={**STRAIGHT, "degree": 4})
    return model, text_rows(frame.iloc[:5])


def test_exports_need_only_the_columns_that_a_lasso_kept(database):
    model, rows = sparse_model()
    used = {
        term for term, value in zip(model.encoder.terms, *model.coefficients, strict=True) if value
    }
    assert 1 < len(used) < 100
    narrow = [{name: cell for name, cell in row.items() if name in used} for row in rows]
    assert_same(database.score(model, as_typed(model, narrow)), model, rows)


@cache
def sparse_model():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 900))).add_prefix("x")
    model = fitted(frame.assign(label=frame.x0 > 0), model={**STRAIGHT, "l1": 5.0})
    return model, text_rows(frame.iloc[:5])


@cache
def telco_like():
    """As many curves and categories as the Telco table gives, with names as long."""
    random, rows = np.random.default_rng(0), 3000
    numbers = {"tenure": 72, "MonthlyCharges": 118, "TotalCharges": 8600}
    frame = pd.DataFrame({n: random.uniform(0, top, rows).round(2) for n, top in numbers.items()})
    logit = sum(np.sin(4 * frame[name] / top) for name, top in numbers.items()) - 1
    levels = {"SeniorCitizen": [0, 1], "Contract": ["Month-to-month", "One year", "Two year"]}
    levels |= {name: ["No", "Yes"] for name in ("Dependents", "PhoneService", "PaperlessBilling")}
    services = ("OnlineSecurity", "OnlineBackup", "TechSupport", "StreamingTV", "StreamingMovies")
    levels |= {name: ["No", "Yes", "No internet service"] for name in services}
    for name, own in levels.items():
        frame[name] = random.choice(own, rows)
        logit += 0.6 * (frame[name] == own[0]) - 0.3
    frame["Churn"] = np.where(logit + random.logistic(size=rows) > 0, "Yes", "No")
    frame.loc[:10, "TotalCharges"] = None
    return fitted(frame, "Churn"), text_rows(frame)


@pytest.mark.parametrize("is_real", [False, True])
def test_telcos_query_can_be_reviewed_and_scores_every_row(database, is_real, request):
    model, rows = telco_like()
    if is_real:
        path = request.getfixturevalue("reference_data") / "tables/Telco-Customer-Churn.csv"
        model, rows = of_real_table(path, "Churn")[0], text_rows(pd.read_csv(path, dtype=str))
    query = sql_query(model, "customers")
    assert len(query.splitlines()) < 150
    assert max(map(len, query.splitlines())) <= 120
    assert re.fullmatch(r"[ -~\n]+", query)
    assert all(f"AS effect_{column.name}," in query for column in model.encoder.columns)
    typed = [row | {"place": at} for at, row in enumerate(as_typed(model, rows))]
    found = database.score(model, typed)
    if database.engine == "postgresql":  # which stores a short row in the gap of an earlier page
        found.sort(key=lambda row: row["place"])
    assert_same(found, model, rows)


@cache
def with_levels(*levels, declared=False):
    """A model in which each level has an effect of its own, and one row for each."""
    random = np.random.default_rng(0)
    codes = random.integers(len(levels), size=ROWS)
    frame = pd.DataFrame({"plan": np.array(levels)[codes]})
    frame["label"] = np.where(codes + random.logistic(size=ROWS) > len(levels) / 2, "yes", "no")
    model = fitted(frame, data={"categorical": ["plan"] * declared}, model=STRAIGHT)
    return model, [{"plan": level} for level in levels]


def test_sql_reads_a_real_as_it_prints(database):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"rate": random.choice([0.05, 0.1, 0.3], ROWS)})
    frame["heat"] = random.choice([-99.9, 1.5, 20.25], ROWS)
    frame["label"] = (frame.rate > 0.1) ^ (frame.heat < 0) ^ (random.random(ROWS) < 0.4)
    data = {"derive": {"high": "rate > 0.1"}, "read": {"missing": ["-99.9"]}}
    model = fitted(frame, data=data | {"numeric": ["rate", "heat"]}, model=STRAIGHT)
    rows = frame[["rate", "heat"]].drop_duplicates().to_dict("records")
    assert_same(database.score(model, rows, {"rate": "REAL", "heat": "REAL"}), model, rows)
    rows = [{"rate": np.nextafter(0.1, 1).item(), "heat": 1.5}]
    assert_same(database.score(model, rows), model, rows)


@pytest.mark.parametrize(
    ("database", "setting"),
    [
        ("postgresql", "SET standard_conforming_strings = off"),
        ("mysql", "SET sql_mode = 'NO_BACKSLASH_ESCAPES'"),
        ("mysql", "SET sql_mode = 'ANSI'"),
    ],
    indirect=["database"],
)
def test_sql_is_right_whether_or_not_a_backslash_escapes(database, setting):
    model, rows = with_levels("a\\b", "ends\\", "it\\'s", "a\\\\b", "\\n", "")
    rows = [*rows, {"plan": "\\N"}, {"plan": "ab"}]
    database.load(rows)
    database.cursor.execute(setting)
    assert_same(database.select(sql_query(model, TABLE, database.dialect)), model, rows)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_the_standard_query_fails_where_double_quotes_make_text(database):
    model, rows = with_levels("basic", "plus")
    database.dialect = "standard"
    with pytest.raises(Exception, match="syntax"):
        database.score(model, rows)


@pytest.mark.parametrize(
    ("database", "collation"),
    [("postgresql", '"tr-x-icu"'), ("duckdb", "tr"), ("mysql", "utf8mb4_tr_0900_ai_ci")],
    indirect=["database"],
)
def test_sql_is_right_under_a_turkish_collation(database, collation):
    model, rows = with_levels("VIP", "Basic", "PRIME")
    rows = [*rows, {"plan": "vip"}, {"plan": "BASIC"}, {"plan": "INDIGO"}]
    types = {"plan": f"TEXT COLLATE {collation}"}
    assert_same(database.score(model, rows, types), model, rows)
    assert is_refused(database, model, [{"plan": "VİP"}, {"plan": "vıp"}], types)


@pytest.mark.parametrize("levels", [("AA", "Aa", "aa"), ("über", "uber", "ober")])
def test_sql_is_right_or_fails_under_a_collation_that_equates_levels(database, levels):
    model, rows = with_levels(*levels, declared=True)
    assert_same(database.score(model, rows), model, rows)
    collation = {"sqlite": "NOCASE", "duckdb": "NOCASE.NOACCENT", "mysql": "utf8mb4_0900_ai_ci"}
    if database.engine == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
        database.cursor.execute(f"CREATE COLLATION IF NOT EXISTS lax ({options})")
    types = {"plan": f"TEXT COLLATE {collation.get(database.engine, 'lax')}"}
    if not is_refused(database, model, rows, types):
        assert_same(database.score(model, rows, types), model, rows)


@pytest.mark.parametrize("database", ["sqlite", "duckdb"], indirect=True)
def test_sql_tells_a_mark_from_a_level_under_any_collation(database):
    (model, rows), types = with_levels("na", "eu", ""), {"plan": "TEXT COLLATE NOCASE"}
    rows = [*rows, {"plan": "NA"}]
    if not is_refused(database, model, rows, types):
        assert_same(database.score(model, rows, types), model, rows)


def test_sql_takes_a_marked_date_for_a_missing_one(database):
    marks = ["9999-99-99", "1900-01-01"]
    frame = simulated()[["joined", "label"]]
    model = fitted(frame, data={"read": {"missing": marks}}, model=STRAIGHT)
    rows = [{"joined": cell} for cell in (*marks, None, "2020-02-29")]
    assert_same(database.score(model, rows), model, rows)


def test_sql_finds_a_mark_among_codes_before_it_pads_them(database):
    frame = simulated()[["zip", "label"]]
    frame.loc[frame.label == "yes", "zip"] = frame.zip.replace("11111", "99")
    data = {"categorical": ["zip"], "read": {"missing": ["99"]}}
    model, rows = fitted(frame, data=data, model=STRAIGHT), [{"zip": n} for n in (99, 101, 7)]
    assert_same(database.score(model, rows), model, rows)


def test_sql_scores_unseen_and_missing_levels_and_marks(database):
    model, rows = with_levels("Über", "plus", "10%", "2", "")
    cells = (" ÜBER ", "über", "PLUS", "2.0", "new", "20%", "müll", "NA", "na", "—", None)
    rows = [*rows, *({"plan": cell} for cell in cells)]
    assert_same(database.score(model, rows), model, rows)


@pytest.mark.parametrize("levels", [("basic", "plus"), ("5%", "%s", "%(x)s", "%%")])
def test_pandas_runs_the_query_on_postgresql(postgres_folder, levels):
    model, rows = with_levels(*levels)
    address = f"postgresql+psycopg2://tests@/postgres?host={postgres_folder}&port=5432"
    engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    pd.DataFrame(rows).to_sql("plans", engine, index=False, if_exists="replace")
    assert_same(pd.read_sql(sql_query(model, "plans"), engine).to_dict("records"), model, rows)

    frame = simulated()[["a", "label"]].rename(columns={"a": "margin %"}).dropna()
    model, rows = fitted(frame, model=STRAIGHT), frame.to_dict("records")
    frame.to_sql("plans", engine, index=False, if_exists="replace")
    found = pd.read_sql(sql_query(model, "plans"), engine.execution_options(no_parameters=True))
    assert_same(found.to_dict("records"), model, rows)


@pytest.mark.parametrize("database", ["sqlite", "duckdb", "postgresql"], indirect=True)
def test_the_query_spells_names_as_the_tables_header_does(database, project, monkeypatch):
    frame = simulated()[["count", "b", "label"]].set_axis(["charges ", "Total  b", "label"], axis=1)
    frame.to_csv(table := project.root / "data/stray.csv", index=False)
    model, output = fitted(table, model=STRAIGHT), project.root / "model.sql"
    save_model(model, project.root / "models/classifier.json")
    project.set({"data.path": "data/stray.csv"})
    rows = frame.iloc[:20].to_dict("records")
    database.load(rows)
    monkeypatch.chdir(project.root)
    for options in (
        {"model": None},
        {"model": project.root / "models/classifier.json", "data": table},
    ):
        export("sql", TABLE, output, **options)
        assert_same(database.select(output.read_text()), model, rows)
    table.write_text("CHARGES,total b\n")
    export("sql", TABLE, output, None, data=table)
    assert 't."CHARGES"' in output.read_text()


@pytest.mark.parametrize("dialect", ["spark", "tsql", "bigquery", "snowflake"])
def test_dialects_without_a_server_parse_and_keep_the_users_text(dialect):
    for model, _ in (of_kind("derived"), of_kind("three classes"), with_awkward_names(3)):
        tree = sqlglot.parse_one(sql_query(model, TABLE, dialect), dialect)
        read = {column.name for column in tree.find_all(sqlglot.exp.Column) if column.table}
        assert read - {"*"} == {column.name for column in input_columns(model)}
        assert tree.named_selects[1:-1] == [f"probability_{name}" for name in model.classes]


@pytest.mark.parametrize("version", ["3.8", "3.9"])
def test_the_module_runs_on_an_old_python(version, tmp_path):
    python = shutil.which(f"python{version}")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"python{version} is not on PATH")
    model, rows = of_kind("derived")
    (tmp_path / "churn.py").write_text(python_module(model), encoding="utf-8")
    rows = [*rows, rows[0] | {"joined": "13/05/2020", "count": 3}]
    code = f"import churn, json; print(json.dumps([churn.predict(row) for row in {rows!a}]))"
    command = [python, "-S", "-E", "-W", "error", "-c", code]
    found = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    rows[-1] |= {"joined": "2020-05-13", "count": "3"}
    assert_same(json.loads(found), model, rows)


def test_spark_refuses_a_name_that_it_would_expand():
    frame = simulated()[["a", "label"]].rename(columns={"a": "${a}"})
    with pytest.raises(LogitlabError, match="Spark"):
        sql_query(fitted(frame, model=STRAIGHT), TABLE, "spark")


def test_sql_refuses_names_that_differ_only_in_case():
    frame = simulated()[["a", "b", "label"]].rename(columns={"b": "A"})
    with pytest.raises(LogitlabError, match="differ only in case"):
        sql_query(fitted(frame, model=STRAIGHT), TABLE)


def test_the_command_needs_no_project_and_its_module_no_library(tmp_path):
    outside, model = Project(tmp_path), FORMAT_1 / "classifier.json"
    outside.shell("logitlab", "export", "--to", "python", "--model", model, "-o", "churn.py")
    rows = of_format_1("classifier")[1]
    code = f"import churn, json; print(json.dumps([churn.predict(row) for row in {rows!r}]))"
    found = json.loads(outside.shell("python", "-S", "-E", "-W", "error", "-c", code).stdout)
    assert_same(found, logitlab.load_model(model), rows)


def test_the_command_replaces_only_its_own_output(tmp_path):
    model, output = FORMAT_1 / "classifier.json", tmp_path / "model.sql"
    for table in ("first", "sales.customers"):
        export("sql", table, output, model)
    assert 'FROM "sales"."customers"' in output.read_text(encoding="utf-8")
    output.write_text("SELECT 1")
    with pytest.raises(LogitlabError, match="would overwrite"):
        export("sql", "first", output, model)
    assert output.read_text() == "SELECT 1"


@pytest.mark.parametrize(
    ("to", "table", "name", "cause"),
    [
        ("sql", None, "classifier", "--table"),
        ("python", "rows", "classifier", "--table"),
        ("python", None, "polyfit", "only a classifier"),
        ("python", None, "absent", "does not exist"),
    ],
)
def test_the_command_explains_wrong_use(to, table, name, cause):
    with pytest.raises(LogitlabError, match=cause):
        export(to, table, None, FORMAT_1 / f"{name}.json")


def test_the_command_refuses_a_header_that_lacks_a_column(tmp_path):
    (header := tmp_path / "header.csv").write_text("a,c\n1,2\n")
    with pytest.raises(LogitlabError, match=r"header\.csv has no column"):
        export("sql", "rows", None, FORMAT_1 / "classifier.json", data=header)


def test_the_command_takes_a_dialect_only_for_sql(tmp_path):
    words = ("logitlab", "export", "--model", FORMAT_1 / "classifier.json", "--dialect", "mysql")
    query = Project(tmp_path).shell(*words, "--to", "sql", "--table", "shop.rows").stdout
    assert "FROM `shop`.`rows`" in query
    assert "--dialect" in Project(tmp_path).shell(*words, "--to", "python", check=False).stderr


def test_a_model_always_gives_the_same_query(tmp_path):
    words = (
        "logitlab",
        "export",
        "--to",
        "sql",
        "--table",
        "t",
        "--model",
        FORMAT_1 / "softmax.json",
    )
    first, second = (Project(tmp_path).shell(*words, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first.stdout == second.stdout


def test_periods_and_durations_are_read_as_predict_reads_them(database):
    random = np.random.default_rng(0)
    day = pd.Series(
        pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, ROWS), "D")
    )
    seconds = random.integers(0, 5000, (2, ROWS))
    frame = pd.DataFrame(
        {
            "month": day.dt.strftime("%Y%m").astype(int),
            "day": day[::-1].dt.strftime("%Y%m%d").astype(int).to_numpy(),
            "period": random.permutation(day.dt.strftime("%Y-%m")),
            "call": [str(datetime.timedelta(seconds=int(each))) for each in seconds[0]],
            "wait": [f"{each // 60 % 60}:{each % 60:02}" for each in seconds[1]],
            "y": np.where(random.random(ROWS) < seconds[0] / 5000, "yes", "no"),
        }
    )
    plain = {"model": {"l1": 0, "l2": 0.01}}
    model = logitlab.fit(frame, "y", params=plain).model
    assert len(input_columns(model)) == 5
    rows = frame.drop(columns="y")[:50].to_dict("records")
    rows[0] |= {"month": 202501, "call": None, "day": None}
    assert_same(database.score(model, rows), model, rows)
    assert_same(
        database.score(model, rows, {"call": "TIME", "day": "DOUBLE PRECISION"}), model, rows
    )
    others = [{"period": "2025Q1"}, {"period": "Jan 2025"}, {"period": "2025-W05"}]
    others += [{"call": "1 day, 2:00:00"}, {"call": "100:00:00"}, {"wait": "1:02:03"}]
    others += [{"call": "90"}, {"wait": "1:02.5"}, {"wait": "100:02.5"}, {"call": "-0:01:00"}]
    rows += [rows[1] | other for other in others]
    assert_same_or_null(database.score(model, rows), model, rows)
    for fault in ({"month": 202513}, {"month": 999912}, {"call": "40:14"}, {"day": 202401}):
        assert is_refused(database, model, [rows[1] | fault])
    rows.append(rows[1] | {"call": pd.Timedelta(seconds=75), "month": 202502.0})
    assert_same(list(map(exported_predict(model), rows)), model, rows)
