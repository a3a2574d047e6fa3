"""Two months of a model in use, on one simulated table, with only the documented commands."""

import json
import sqlite3

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from harness import Project
from logitlab.commands.init import init
from repositories import identify


def month(seed, rows, premium=0.0):
    """`premium` is what one plan adds to the log-odds, once its price has gone up."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer_id": [f"M{seed}-{row}" for row in range(rows)],
            "tenure": random.integers(1, 72, rows),
            "charges": random.uniform(20, 110, rows).round(2),
            "plan": random.choice(["basic", "plus", "premium"], rows),
        }
    )
    logit = 3 * np.exp(-frame.tenure / 8) + (frame.charges - 110) / 30
    logit += np.where(frame.plan == "premium", premium, 0) + 0.7 * (frame.plan == "basic")
    return frame.assign(churn=np.where(random.random(rows) < expit(logit), "Yes", "No"))


def test_from_a_baseline_to_a_retrained_model(tmp_path):
    january, february, march = month(1, 1500), month(2, 1500, 2.5), month(3, 1000, 2.5)
    january.to_csv(export := tmp_path / "customers.csv", index=False)
    init(tmp_path / "churn", data=export, target="churn", positive=None, read=None)
    project = identify(Project(tmp_path / "churn"))

    def logitlab(*words, **options):
        return project.shell("logitlab", *map(str, words), **options)

    def saved(frame, name):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    project.shell("dvc", "repro")
    project.commit("Baseline")
    (first := tmp_path / "january.json").write_bytes(
        (project.root / "models/classifier.json").read_bytes()
    )

    new = february.drop(columns="churn")
    logitlab("predict", saved(new, "new.csv"), "-o", tmp_path / "scored.csv", "--reasons", 1)
    scored = pd.read_csv(tmp_path / "scored.csv")
    assert set(scored.reason_1[scored.tenure < 3]) == {"tenure"}
    database = sqlite3.connect(":memory:")
    new.to_sql("customers", database, index=False)
    query = logitlab("export", "--to", "sql", "--table", "customers").stdout
    in_database = pd.read_sql(query, database).probability_Yes
    database.close()
    np.testing.assert_allclose(in_database, scored.probability_Yes, atol=1e-9)

    cents = saved(new.assign(charges=100 * new.charges), "cents.csv")
    refused = logitlab("predict", cents, check=False)
    assert refused.returncode
    assert '"charges"' in refused.stderr

    late = json.loads(logitlab("evaluate", saved(february, "late.csv"), "--json").stdout)
    auc = roc_auc_score(february.churn, scored.probability_Yes)
    assert abs(late["models"][0]["metrics"]["auc"]["value"] - auc) < 1e-5
    assert late["models"][0]["metrics"]["calibration_intercept"]["low"] > 0

    both = pd.concat([january, february]).sample(frac=1, random_state=0)
    logitlab("use", saved(both, export.name), "--target", "churn")
    project.shell("dvc", "repro")
    compared = json.loads(logitlab("compare", "--json").stdout)
    assert (compared["verdict"], compared["paired"]) == ("better", True)
    models = ("--model", first, "--model", "models/classifier.json")
    judged = logitlab("evaluate", saved(march, "march.csv"), *models, "--json")
    assert json.loads(judged.stdout)["verdict"] == "better"
