"""The walk-throughs of docs/monitoring.md, run as printed on simulated tables."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from harness import ROOT, Project
from repositories import command_blocks, identify, typed, without_plot

CREDIT, CLINICAL = command_blocks((ROOT / "docs/monitoring.md").read_text(encoding="utf-8"))


def follow(folder, commands, **tables):
    """Return what each command prints, from the one that runs the pipeline on."""
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    init, enter, *others = commands
    typed(Project(folder), init)
    project = without_plot(identify(Project(folder / enter.removeprefix("cd "))))
    return [typed(project, line) for line in others]


def loans(seed, rows, income=10.5):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": random.lognormal(income, 0.4, rows).round(-2),
            "arrears": random.poisson(0.6, rows),
            "home": random.choice(["own", "rent"], rows),
        }
    )
    logit = frame.arrears + (frame.home == "rent") - 2 * np.log(frame.income / 1e4)
    return frame.assign(default=1 * (random.random(rows) < expit(logit)))


def patients(seed, rows, baseline):
    random = np.random.default_rng(seed)
    age, sex = random.integers(30, 90, rows), random.choice(["female", "male"], rows)
    risk = expit(baseline + (age - 60) / 20 + 0.5 * (sex == "male"))
    return pd.DataFrame({"age": age, "sex": sex, "died": 1 * (random.random(rows) < risk)})


def test_a_credit_score(tmp_path):
    applicants = loans(1, 500, income=10.2).drop(columns="default")
    *_, stability = follow(tmp_path, CREDIT, loans=loans(0, 1000), applicants=applicants)
    assert re.findall(r'drift: "(\w+)"', stability) == ["income"]
    scored, card = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("scored", "scorecard"))
    odds = scored.probability_0 / scored.probability_1
    np.testing.assert_allclose(scored.score, 600 + 20 * np.log2(odds / 50), atol=1e-6)
    assert scored.reason_1_log_odds.min() > 0
    points = card[card.effect == "home"].set_index("value").points
    assert points["own"] > points["rent"]


def test_a_clinical_model_on_another_cohort(tmp_path):
    a, b, later = patients(0, 800, -2), patients(1, 600, -1), patients(2, 600, -1)
    tables = {"hospital_a": a, "hospital_b": b, "hospital_b_later": later}
    _, _, validated, _, judged = follow(tmp_path, CLINICAL, **tables)
    columns = [each.assign(sex=each.sex == "male")[["age", "sex"]] for each in (a, b)]
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(
        columns[0], a.died
    )
    equation = pd.read_csv(tmp_path / "equation.csv").set_index("value").log_odds
    found = equation.iloc[0], equation["1000000"] / 1e6, equation["male"]
    assert found == pytest.approx([*theirs.intercept_, *theirs.coef_[0]], abs=1e-5)
    auc = f"{roc_auc_score(b.died, theirs.decision_function(columns[1])):.3f}"
    assert re.search(rf"AUC +{auc}.*calibration intercept +[\d.]+ \[[\d.]+,", validated, re.DOTALL)
    assert auc in (tmp_path / "validation.html").read_text(encoding="utf-8")
    assert "by log-loss: better" in judged
