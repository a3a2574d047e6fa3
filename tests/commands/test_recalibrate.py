"""`logitlab recalibrate`, against a general minimiser of the log-loss."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import logitlab
from harness import ROOT, table_b
from logitlab.base.errors import LogitlabError
from logitlab.commands.evaluate import evaluate
from logitlab.commands.recalibrate import recalibrate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMAT_1 = ROOT / "tests/fixtures/format_1"


@cache
def trained(class_weight):
    frame = table_b(600).assign(n=1, label=lambda rows: rows.label * (rows.index % 3 > 0))
    params = {
        "data": {"weight": "n", "weight_kind": "count"},
        "model": {"class_weight": class_weight, "splines": ["a"]},
    }
    return logitlab.fit(frame, "label", params), frame.label.mean()


@pytest.fixture
def model(tmp_path):
    trained(None)[0].save(tmp_path / "model.json")
    return tmp_path / "model.json"


def cohort(rows=500):
    frame = table_b(rows, seed=1)
    random = np.random.default_rng(2)
    return frame.assign(label=1 * (random.random(rows) < expit(frame.a / 2 - 2)), n=frame.index % 4)


def log_odds(path, frame):
    return logit(logitlab.load_model(path).predict(frame).filter(like="probability_").iloc[:, 1])


@pytest.mark.parametrize("slope", [False, True])
def test_it_minimises_the_weighted_log_loss_of_the_file(model, tmp_path, capsys, slope):
    frame, file, output = cohort(), tmp_path / "cohort.csv", tmp_path / "new.json"
    frame.rename(columns={"label": "died"}).to_csv(file, index=False)
    recalibrate(file, output, model, slope, target="died")
    old = log_odds(model, frame)

    def loss(change):
        z = change[0] + (change[1] if slope else 1) * old
        return frame.n @ (np.logaddexp(0, z) - frame.label * z)

    best = minimize(loss, [0, 1]).x
    np.testing.assert_allclose(log_odds(output, frame), best[0] + best[1] * old, atol=1e-5)
    (record,) = json.loads(output.read_text())["recalibrations"]
    assert (record["source"], record["rows"]) == ("cohort.csv", frame.n.sum())
    assert [record["intercept"], record["slope"]] == pytest.approx(best, abs=1e-5)
    capsys.readouterr()
    evaluate(file, [model, output], as_json=True, target="died")
    before, after = json.loads(capsys.readouterr().out)["models"]
    assert after["stability"] == before["stability"]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_prevalence_moves_the_odds_from_those_that_the_model_expects(tmp_path, class_weight):
    (result, share), frame = trained(class_weight), cohort()
    model, once, twice = (tmp_path / f"{name}.json" for name in "abc")
    result.save(model)
    recalibrate(None, once, model, prevalence=0.3)
    for _ in range(2):  # it replaces its own output
        recalibrate(None, twice, once, prevalence=0.02)
    shift = logit(0.02) - logit(0.5 if class_weight else share)
    np.testing.assert_allclose(log_odds(twice, frame), log_odds(model, frame) + shift, atol=1e-5)


def test_a_file_and_a_prevalence_suit_a_sample_by_class(model, tmp_path):
    frame, file = cohort().drop(columns="n"), tmp_path / "cohort.csv"
    frame.to_csv(file, index=False)
    recalibrate(file, tmp_path / "new.json", model, prevalence=0.01)
    as_sampled = log_odds(tmp_path / "new.json", frame) - logit(0.01) + logit(frame.label.mean())
    assert expit(as_sampled).mean() == pytest.approx(frame.label.mean())


@pytest.mark.parametrize("name", ["classifier", "naive_bayes"])
def test_a_model_of_format_1_gets_a_slope_of_one(tmp_path, capsys, name):
    file, output = FORMAT_1 / "training.csv", tmp_path / "new.json"
    recalibrate(file, output, FORMAT_1 / f"{name}.json", slope=True)
    capsys.readouterr()
    evaluate(file, [output], as_json=True)
    metrics = json.loads(capsys.readouterr().out)["models"][0]["metrics"]
    found = [metrics[f"calibration_{part}"]["value"] for part in ("intercept", "slope")]
    assert found == pytest.approx([0, 1], abs=1e-5)


def test_bad_input_gets_a_message_and_nothing_is_written(model, tmp_path):
    frame, file, output = cohort(), tmp_path / "cohort.csv", tmp_path / "new.json"
    before, other = model.read_bytes(), tmp_path / "other.json"
    other.write_bytes(before)
    for rows, options, cause in [
        (frame.assign(label=0), {}, "only one class"),
        (frame.drop(columns="label"), {}, 'no column "label"'),
        (frame.assign(a=100 * frame.a), {}, "unlike the training rows.*--allow-drift"),
        (frame.assign(label=1 - frame.label), {"slope": True}, "backwards"),
        (frame.assign(label=1 * (log_odds(model, frame) > 0)), {"slope": True}, "separate"),
        (frame, {"file": None}, "FILE is needed"),
        (frame, {"file": None, "prevalence": 0.1, "slope": True}, "FILE is needed"),
        *((frame, {"prevalence": each}, "above 0 and below 1") for each in (0, 1, 5, np.nan)),
        (frame, {"model": FORMAT_1 / "softmax.json"}, "for two"),
        (frame, {"model": FORMAT_1 / "polyfit.json"}, "only a classifier"),
        *((frame, {"output": each}, "would overwrite") for each in (model, file, other)),
    ]:
        rows.to_csv(file, index=False)
        with pytest.raises(LogitlabError, match=cause):
            recalibrate(**{"file": file, "output": output, "model": model} | options)
    assert not output.exists()
    assert model.read_bytes() == other.read_bytes() == before
