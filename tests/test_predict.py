import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from harness import ROOT, Project, table_b
from logitlab import load_model
from logitlab.base.errors import LogitlabError
from logitlab.commands.predict import predict
from logitlab.tables import text

FIXTURES = ROOT / "tests/fixtures/format_1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    frame = table_b().assign(town=np.random.default_rng(0).choice(["01234", "09876"], 400))
    frame["label"] = frame.label.map({0: "stay", 1: "=churn"})
    project = Project.copy_to(tmp_path_factory.mktemp("trained") / "project").use(frame)
    project.set({"data.positive": "=churn", "evaluate.threshold": 0.7}).run()
    return project, frame, project.root / "models/classifier.json"


def test_it_needs_only_the_model_file_and_keeps_the_rows_in_order(trained, tmp_path):
    project, frame, model = trained
    shutil.copy(model, tmp_path / "m.json")
    frame.assign(id=range(400))[["id", "town", "b", "a"]].to_csv(tmp_path / "new.csv", index=False)
    printed = Project(tmp_path).shell("logitlab", "predict", "new.csv", "--model", "m.json").stdout
    found = pd.read_csv(io.StringIO(printed), dtype={"town": str})
    assert list(found)[4:] == ["prediction", "probability_stay", "probability_=churn"]
    assert (list(found.id), list(found.town)) == (list(range(400)), list(frame.town))

    w = project.csv("reports/coefficients.csv").query("model == 'gd'").set_index("term").estimate
    logits = w["(intercept)"] + w.a * frame.a + w.b * frame.b + w["town=" + frame.town].to_numpy()
    np.testing.assert_allclose(found["probability_=churn"], 1 / (1 + np.exp(-logits)), atol=1e-8)
    assert list(found.prediction) == list(np.where(logits >= np.log(7 / 3), "'=churn", "stay"))


def test_batches_and_formats_change_nothing(trained, tmp_path, monkeypatch):
    _, frame, model = trained
    frame = pd.concat([frame] * 10, ignore_index=True)
    expected = load_model(model).predict(frame).probability_stay
    monkeypatch.setattr(text, "CHUNK_BYTES", 1000)
    frame.to_csv(tmp_path / "a.csv.gz", index=False, sep=";", decimal=",")
    frame.to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv.gz", "a.parquet"):
        predict(tmp_path / name, tmp_path / "out.csv", model)
        np.testing.assert_allclose(
            pd.read_csv(tmp_path / "out.csv").probability_stay, expected, atol=2e-12
        )
        np.testing.assert_allclose(
            load_model(model).predict(tmp_path / name).probability_stay, expected, atol=2e-12
        )


def test_unseen_levels_are_counted_and_other_columns_stay_text(trained, tmp_path, capsys):
    rows = 'a,b,town,prediction\n1,,55555,"x, ""y"""\n-2,0,55555,=1+1\n0,0,01234,-3\n'
    (tmp_path / "new.csv").write_text(rows)
    predict(tmp_path / "new.csv", tmp_path / "out.csv", trained[2])
    assert '2 rows with a level of "town" that was unseen' in capsys.readouterr().err
    assert list(pd.read_csv(tmp_path / "out.csv").input_prediction) == ['x, "y"', "'=1+1", "-3"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,town\n1,01234\n", 'no column "b"'),
        ("a,b,town\n1,2,01234\n1,oops,01234\n", 'line 3: "oops"'),
    ],
)
def test_a_bad_file_is_named_and_leaves_the_old_output(trained, tmp_path, rows, message):
    (tmp_path / "new.csv").write_text(rows)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(LogitlabError, match=message):
        predict(tmp_path / "new.csv", tmp_path / "out.csv", trained[2])
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_it_never_overwrites_its_input(trained):
    table = trained[0].root / "data/own.csv"
    with pytest.raises(LogitlabError, match="would overwrite"):
        predict(table, table, trained[2])


def test_the_polynomial_flags_extrapolation(trained, tmp_path):
    (tmp_path / "new.csv").write_text("Height\n170\n260\n")
    predict(tmp_path / "new.csv", tmp_path / "out.csv", trained[0].root / "models/polyfit.json")
    found, w = pd.read_csv(tmp_path / "out.csv"), trained[0].csv("reports/polynomial.csv").estimate
    np.testing.assert_allclose(found.prediction, np.polyval(w[::-1], [170, 260]))
    assert list(found.extrapolated) == [False, True]


@pytest.mark.parametrize("name", ["classifier", "naive_bayes", "polyfit"])
def test_format_1_still_gives_the_predictions_that_it_gave(name, tmp_path):
    predict(FIXTURES / "rows.csv", tmp_path / "out.csv", FIXTURES / f"{name}.json")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv"),
        pd.read_csv(FIXTURES / f"{name}.expected.csv"),
        atol=1e-10,
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: json.dumps(model)[:-40], "not a whole logitlab model file"),
        (lambda model: json.dumps(model | {"format": 2}), "format 2.*Upgrade logitlab"),
        (lambda model: json.dumps(model | {"coefficients": [[1.0]]}), "do not match its terms"),
        (lambda model: json.dumps(model | {"threshold": float("nan")}), "threshold"),
        (lambda model: "[]", "no format number"),
    ],
)
def test_a_corrupt_or_newer_model_file_is_refused(tmp_path, damage, message):
    (tmp_path / "m.json").write_text(damage(json.loads((FIXTURES / "classifier.json").read_text())))
    with pytest.raises(LogitlabError, match=message):
        load_model(tmp_path / "m.json")
