"""The default split keeps a person's rows, or a stretch of a series, together."""

import json
from contextlib import chdir

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from scipy.stats import t as student
from sklearn.metrics import log_loss, roc_auc_score

import logitlab
from designs import Trial, dated, people, reported_and_new, series
from logitlab.base.settings import Params, load_params
from logitlab.commands.evaluate import evaluate
from logitlab.commands.use import use_table
from logitlab.evaluation.coefficients import coefficient_rows
from logitlab.project.adoption import read_first_table
from logitlab.reader.sources import frame_source
from repositories import reproduce

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def independent(rows=2400):
    random = np.random.default_rng(0)
    age = random.integers(18, 80, rows)
    table = pd.DataFrame(
        {"age": age, "square": (age - 50) ** 2, "zone": random.integers(0, 6, rows)}
    )
    table["years"] = (0.7 * age + random.normal(0, 3, rows)).round()
    chance = expit(((age - 50) / 15) ** 2 - 1 + 0.3 * table.zone)
    return table.assign(y=(random.random(rows) < chance).astype(int))


def shuffled(table):
    return table.sample(frac=1, random_state=0)


MOTHERS = np.repeat(np.arange(200), 12) + 1
TABLES = {
    "people": (people(digits=2), ["age", "income"]),
    "shuffled people": (shuffled(people()), ["age", "income"]),
    "many people": (people(count=2000, rows=20), ["age", "income"]),
    "few people": (people(count=20, rows=50), ["age", "income"]),
    "people, and an id for each row": (people().assign(visit_id=range(2400)), ["age", "income"]),
    "people with their id": (people().assign(patient_id=MOTHERS), "patient_id"),
    "mothers": (people().assign(mother=MOTHERS), "mother"),
    "only mothers": (people()[["dose", "y"]].assign(mother=MOTHERS), "mother"),
    "series": (series(), "at"),
    "shuffled series": (shuffled(series()), "at"),
    "series without a date": (series().drop(columns="at"), "(row)"),
    "a long series that soon forgets": (series(0, 24_000, 400, 25).drop(columns="at"), "(row)"),
    "series sorted by class": (series().drop(columns="at").sort_values("y", kind="stable"), None),
    "independent": (independent(), None),
    "dated": (dated(independent()), None),
    "a trend in a date": (dated(independent().sort_values("zone")), None),
    "a step": (independent().assign(y=lambda table: table.age > 30), None),
    "sorted": (independent().sort_values("age"), None),
    "sorted twice": (independent().sort_values(["zone", "age"]), None),
    "sorted by class": (dated(independent().sort_values("y")), None),
    "a few copies": (pd.concat([independent(), independent()[:100]]), None),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_unit_is_found_and_named(name, tmp_path):
    table, expected = TABLES[name]
    params = Params.model_validate({"data": {"path": "table.csv", "target": "y"}})
    params, schema = read_first_table(params, tmp_path / "table", {}, frame_source(table))
    assert (params.split.group or params.split.time) == expected
    is_found = expected not in (None, "patient_id")
    assert any("seem" in note for note in schema.notes) == is_found


@pytest.mark.parametrize(("count", "rows", "seeds"), [(200, 12, 5), (30, 30, 12)])
def test_the_reported_auc_holds_for_new_people(count, rows, seeds):
    new = people(99, count=5000, rows=1)
    tables = [people(seed, count, rows) for seed in range(seeds)]
    trials = [reported_and_new(each, new, "auc", roc_auc_score) for each in tables]
    reported, true = np.mean(trials, axis=0)
    assert reported == pytest.approx(true, abs=0.03)


def test_the_reported_log_loss_holds_for_later_rows():
    tables = [series(seed, 12_000).drop(columns="at") for seed in range(5)]
    trials = [reported_and_new(each[:2400], each[2400:], "log_loss", log_loss) for each in tables]
    reported, true = np.mean(trials, axis=0)
    assert reported == pytest.approx(true, abs=0.05)


def test_a_useless_slow_sensor_is_seldom_significant_and_a_quick_one_stays_precise(tmp_path):
    covered, widths = [], []
    for seed in range(40):
        table = series(seed, memory=300).drop(columns="at")
        model = Trial(table, "damp", 0).model(tmp_path)
        rows = {row.term: row for row in coefficient_rows("", model)}
        covered.append("damp" in rows and rows["damp"].low < 0 < rows["damp"].high)
        # On 2,400 independent rows with even classes, a unit normal's standard error is 2/√2400.
        widths.append((rows["light"].high - rows["light"].low) / (3.92 * 2 / np.sqrt(2400)))
    assert np.mean(covered) >= 0.85
    assert np.median(widths) < 1.4


def test_the_users_settings_overrule_what_is_found():
    plain = logitlab.fit(series(), "y", {"split": {"method": "stratified"}})
    curved = logitlab.fit(series(), "y", {"model": {"splines": ["at"]}})
    assert not any("seem" in note for note in plain.notes)
    assert curved.params.split.time == "(row)"


def test_fit_takes_an_arrow_table():
    table = people(count=40, rows=5)
    ours, theirs = (logitlab.fit(each, "y").metrics for each in (table, pa.table(table)))
    pd.testing.assert_frame_equal(ours, theirs)


@pytest.fixture
def judge(tmp_path, capsys):
    def judge(fitted, table):
        fitted.save(tmp_path / "model.json")
        table.to_csv(tmp_path / "late.csv", index=False)
        capsys.readouterr()
        evaluate(tmp_path / "late.csv", [tmp_path / "model.json"], as_json=True)
        return json.loads(capsys.readouterr().out)["models"][0]

    return judge


@pytest.mark.parametrize("name", ["people", "series", "series without a date"])
def test_evaluate_allows_for_the_unit_and_knows_the_training_rows(name, judge):
    table, _ = TABLES[name]
    new = (people(7, digits=2) if name == "people" else series(7))[table.columns]
    fitted = logitlab.fit(table, "y")
    assert judge(fitted, table)["saw_rows"]
    assert judge(fitted, table[:1800].rename(columns={"income": "INCOME"}))["saw_rows"]
    found = judge(fitted, new)
    assert not found["saw_rows"]

    chance = fitted.model.predict(new.drop(columns="y"), allow_drift=True).probability_1
    units = np.arange(2400) // 12 if name == "people" else np.arange(2400) * 36 // 2400
    # The calibration intercept is a GLM of the classes on a constant, beside the model's log-odds.
    own = found["metrics"]["calibration_intercept"]
    shifted = expit(logit(chance) + own["value"])
    sums = (new.y - shifted).groupby(units).sum()
    error = sums.std() * np.sqrt(len(sums)) / (shifted * (1 - shifted)).sum()
    inflation = 1
    if name != "people":
        alike = sums @ sums.shift(fill_value=0) / (sums @ sums) * (1 + 3 / 36) + 1 / 36
        inflation = (1 + alike) / (1 - alike)
    margin = student.ppf(0.975, len(sums) / inflation - 1) * error * np.sqrt(inflation)
    assert (own["high"] - own["low"]) / 2 == pytest.approx(margin, rel=0.1)


def test_evaluate_takes_a_file_that_lacks_some_of_the_key(judge):
    table = people(digits=2)
    settings = {"data": {"features": ["dose"]}, "split": {"method": "group", "group": ["age"]}}
    fitted = logitlab.fit(table, "y", settings)
    assert "being alike" in str(judge(fitted, table)["notes"])
    assert "taken as independent" in str(judge(fitted, table.drop(columns="age"))["notes"])
    gaps = series(7).assign(at=lambda rows: rows["at"].where(rows.index % 9 > 0))
    assert "being alike" in str(judge(logitlab.fit(series(), "y"), gaps)["notes"])


@pytest.mark.parametrize("name", ["shuffled people", "series without a date"])
def test_a_project_keeps_the_unit_and_compares_by_it(name, project, tmp_path):
    table, expected = TABLES[name]
    project.set({"polyfit.x": None}).commit()
    for rows in (2000, 2400):
        table[:rows].to_csv(tmp_path / "rows.csv", index=False)
        with chdir(project.root):
            use_table(tmp_path / "rows.csv", "y")
            split = load_params().split
        assert (split.group or split.time) == expected
        reproduce(project, "evaluate")
        project.commit()
    assert "being alike" in str(project.json("reports/summary.json")["notes"])
    compared = project.shell("logitlab", "compare", "HEAD~1", "--json")
    assert json.loads(compared.stdout)["verdict"] != "not comparable"
