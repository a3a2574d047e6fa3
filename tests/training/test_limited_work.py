"""The check keeps to its caps, says what it left undone, and still finds a wrong fit."""

import json

import numpy as np
import pandas as pd
import pytest

from harness import table_b
from logitlab.base.records import read_model
from logitlab.model.classifier import Classifier
from logitlab.training import sklearn_fit

ELASTIC_NET = {"model.l1": 0.5, "model.l2": 0.1}


def wide_table(rows=90, columns=200):
    noise = np.random.default_rng(1).standard_normal((rows, columns))
    return table_b(rows).join(pd.DataFrame(noise).add_prefix("noise"))


def checked(project):
    project.run("train_sklearn", "evaluate")
    checks = project.json("reports/summary.json")["checks"]
    check = next(each for each in checks if each["name"] == "disagreement")
    return check["outcome"], check["detail"]


def spoil(project, term, value):
    model = project.json("models/gd.json")
    model["coefficients"][0][term] = value
    (project.root / "models/gd.json").write_text(json.dumps(model))


def fitted(project, table, settings):
    project.use(table).set({"polyfit.x": None} | settings)
    return project.run("generate", "split", "train_gd", "polyfit")


def test_a_wide_elastic_net_is_confirmed_and_a_wrong_zero_is_found(project):
    fitted(project, wide_table(), ELASTIC_NET)
    outcome, detail = checked(project)
    assert (outcome, "agree to" in detail, "cut short" in detail) == ("passed", True, False)
    spoil(project, 1, 0.0)
    assert checked(project)[0] == "fired"


def test_a_fit_that_is_cut_short_says_so_and_fires_only_from_ahead(project, monkeypatch):
    monkeypatch.setattr(sklearn_fit, "MOST_CELLS", 10_000)
    fitted(project, wide_table(), ELASTIC_NET)
    outcome, detail = checked(project)
    assert (outcome, "cut short" in detail) == ("skipped", True)
    said = read_model(project.root / "models/sklearn.json", Classifier).fit.describe()
    assert said.endswith("cut short to keep the run quick")
    assert "NOT CONVERGED" not in said

    assert checked(project.set({"train_sklearn.max_rows": None}))[0] == "passed"

    spoil(project, 1, -2.0)
    outcome, detail = checked(project.set({"train_sklearn.max_rows": 1000}))
    assert (outcome, "cut short" in detail) == ("fired", True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.l1": 3},
        {"model.firth": True},
        {"model.class_weight": "balanced", "split.folds": 3},
        {"model.splines": "auto", "model.l2": "auto"},
        {"data.weight": "w", "data.weight_kind": "sampling"},
    ],
)
def test_a_sample_raises_no_alarm_until_our_fit_is_wrong(project, monkeypatch, settings):
    monkeypatch.setattr(sklearn_fit, "MOST_CELLS", 10_000)
    weights = np.random.default_rng(2).lognormal(size=12_000)
    fitted(project, table_b(12_000).assign(w=weights), settings)
    outcome, detail = checked(project)
    assert (outcome, "fitted a sample" in detail) == ("passed", True)
    if "split.folds" not in settings:
        spoil(project, 0, 2.0)
        assert checked(project)[0] == "fired"


@pytest.mark.parametrize("settings", [{}, {"data.weight": "n", "data.weight_kind": "count"}])
def test_a_small_sample_holds_every_rare_class(project, settings):
    random = np.random.default_rng(0)
    labels = np.append(np.zeros(3000, int), np.arange(1, 13).repeat(6))
    table = pd.DataFrame({"x": labels + random.normal(size=len(labels)), "label": labels})
    table["n"] = np.where(labels > 0, 500, 1)
    fitted(project, table, {"data.features": ["x"], "train_sklearn.max_rows": 100} | settings)
    assert "sample" in checked(project)[1]
    assert len(project.json("models/sklearn.json")["coefficients"]) == 13
