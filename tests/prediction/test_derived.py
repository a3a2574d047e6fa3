"""Derived columns, from the expression to a prediction on the raw file."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitlab import load_model
from logitlab.base.errors import LogitlabError
from logitlab.commands.predict import predict
from logitlab.data.expressions import Variable, parse, spelled

ROWS = 300
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def customers():
    """Simulated. The second row has missing values."""
    random = np.random.default_rng(0)
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, ROWS), "D")
    frame = pd.DataFrame(
        {
            "total ($)": random.uniform(10, 900, ROWS).round(2),
            "tenure": random.integers(1, 60, ROWS),
            "plan": random.choice(["basic", "Basic", "plus"], ROWS),
            "before": random.choice(["basic", "plus"], ROWS),
            "joined": joined,
            "seen": joined + pd.to_timedelta(random.integers(0, 90, ROWS), "D"),
        }
    )
    label = random.random(ROWS) < frame["total ($)"] / frame.tenure / 60
    frame.loc[1, ["total ($)", "plan", "joined"]] = None
    return frame.assign(label=label.astype(int))


def generated(project, derive, frame=None):
    project.use(customers() if frame is None else frame).set({"data.derive": derive})
    return pq.read_table(project.run("generate").root / "data/table.parquet").to_pandas()


def test_expressions_give_what_pandas_gives(project):
    frame = customers()
    total, tenure, plan = frame["total ($)"], frame.tenure, frame.plan.str.lower()
    expected = {
        "`total ($)` / Tenure": total / tenure,
        "1 - tenure - 2 * tenure / 4 / 2": 1 - tenure - tenure / 4,
        "-tenure^2 + 2**-1 * 2^3^2": 256 - tenure**2,
        "log(tenure)^2 + sqrt(abs(30 - tenure))": np.log(tenure) ** 2 + abs(30 - tenure) ** 0.5,
        "(`total ($)` >= 1e2) * (tenure < 9 + 1)": ((total >= 100) & (tenure < 10)).mask(
            total.isna()
        ),
        "seen - joined": (frame.seen - frame.joined).dt.days,
        'joined > "2021-01-01"': (frame.joined > "2021-01-01").mask(frame.joined.isna()),
        "plan == 'BASIC'": (plan == "basic").mask(plan.isna()),
        "plan != before": (plan != frame.before).mask(plan.isna()),
        "2 * d0": 2 * total / tenure,
    }
    table = generated(project, {f"d{at}": text for at, text in enumerate(expected)})
    for at, values in enumerate(expected.values()):
        np.testing.assert_allclose(table[f"d{at}"], values.astype(float))


def test_a_model_takes_the_raw_file_and_scores_as_one_trained_on_ready_columns(project):
    frame = customers()
    ready = pd.DataFrame(
        {
            "tenure": frame.tenure,
            "monthly": frame["total ($)"] / frame.tenure,
            "days": (frame.seen - frame.joined).dt.days,
            "basic": (frame.plan.str.lower() == "basic").mask(frame.plan.isna()).astype(float),
            "label": frame.label,
        }
    )
    model, out = project.root / "models/gd.json", project.root / "out.csv"
    project.use(ready).run(until="train_gd")
    expected = load_model(model).predict(ready).probability_1

    derive = {
        "monthly": "`total ($)` / tenure",
        "days": "seen - joined",
        "basic": 'plan == "basic"',
    }
    project.use(frame).set({"data.derive": derive})
    project.set({"data.drop": ["total ($)", "plan", "before", "joined", "seen"]}).run()
    predict(project.root / "data/own.csv", out, model)
    np.testing.assert_allclose(pd.read_csv(out).probability_1, expected, atol=1e-9)
    raw = frame.drop(columns=["before", "label"])
    np.testing.assert_allclose(load_model(model).predict(raw).probability_1, expected, atol=1e-9)
    with pytest.raises(LogitlabError, match=r'"monthly": the table, row 1 gives [\d.]+ / 0,'):
        load_model(model).predict(raw.assign(tenure=0))
    with pytest.raises(LogitlabError, match='no column "seen"'):
        load_model(model).predict(raw.drop(columns="seen"))


def test_a_log_term_gives_the_fit_of_r(project, reference_data):
    index = json.loads((reference_data / "r/index.json").read_text(encoding="utf-8"))
    project.use(pd.read_csv(reference_data / "accuracy/Wells.csv"), "switch")
    project.set({"data.derive": {"log(arsenic)": "log(arsenic)"}, "model.l2": 0})
    project.set({"data.features": ["log(arsenic)", "distance", "education"], "split.test_size": 0})
    found = project.run().csv("reports/coefficients.csv").query("model == 'gd'").set_index("term")
    for column in ("estimate", "std_error"):
        expected = list(index["log_term_wells"]["values"][column].values())
        assert list(found[column]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("log(tenure - tenure)", r"own.csv, line 2 gives log\(0\)"),
        ("sqrt(-tenure) > 1", r"line 2 gives sqrt\(-\d+\)"),
        ("1 / (1 / (tenure * 0))", "line 2 gives 1 / 0"),
        ("tenure ^ 9 ^ 9", "not a finite number"),
        ("tenur + 1", 'no column "tenur". Did you mean "tenure"'),
        ("label * 2", "uses the target"),
        ("plan + 1", '"plan" holds levels'),
        ('plan == "basci"', 'no level "basci". Did you mean "basic"'),
        ('tenure == "long"', '"long" is text'),
        ("log(joined)", '"joined" holds dates'),
        ('joined > "soon"', '"soon" is not a date'),
        ("exp(tenure)", '"exp" is no function'),
        ("tenure = 3", '"=" is out of place'),
        ("total ($) * 2", '"total" is no function.*backticks'),
        ("(tenure", "ends too early"),
        ("", "ends too early"),
        ("1 < tenure < 5", "can't be chained"),
        ("1 + 2", "uses no column"),
        ("(" * 5000 + "tenure", "the limit"),
        ("__import__('os').getcwd()", '"__import__" is no function'),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_gets_a_message(project, expression, message):
    with pytest.raises(LogitlabError, match=f'the derived column "new".*{message}'):
        generated(project, {"new": expression})


def test_an_empty_source_is_named(project):
    with pytest.raises(LogitlabError, match='"plan" has no values'):
        generated(project, {"new": 'plan == "basic"'}, customers().assign(plan=None))


def test_a_source_that_is_empty_at_first_gets_its_kind_from_later_rows(project):
    (project.root / "parts").mkdir()
    for number, frame in enumerate([customers().assign(plan=None), customers()]):
        frame.to_csv(project.root / f"parts/{number}.csv", index=False)
    project.set({"data.path": "parts", "data.derive": {"new": 'plan == "plus"'}}).run("generate")
    table = pd.read_parquet(project.root / "data/table.parquet")
    assert table.new.sum() == (customers().plan == "plus").sum()


def test_a_file_without_a_header_may_lack_its_target(project):
    frame = customers()[["label", "tenure", "total ($)"]].dropna()
    frame.to_csv(project.root / "t.csv", index=False, header=False)
    project.set({"data.path": "t.csv", "data.target": "column_1", "data.features": ["new"]})
    project.set({"data.derive": {"new": "column_3 / column_2"}}).run(until="train_gd")
    model = load_model(project.root / "models/gd.json")
    expected = model.predict(project.root / "t.csv").probability_1
    frame.iloc[:, 1:].to_csv(project.root / "t.csv", index=False, header=False)
    assert model.predict(project.root / "t.csv").probability_1.equals(expected)


def test_a_taken_name_and_an_expression_that_keeps_doubling_are_refused(project):
    with pytest.raises(LogitlabError, match="needs a name that no column"):
        generated(project, {"tenure": "log(tenure)"})
    doubling = {"d0": "tenure", **{f"d{n + 1}": f"d{n} + d{n}" for n in range(60)}}
    with pytest.raises(LogitlabError, match="the limit"):
        generated(project, doubling)


@given(st.text(min_size=1))
def test_any_name_can_be_written(name):
    assert parse(spelled(name)) == Variable(name)
