"""Cross-validation and refitting, through the real stages."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from harness import table_b


def reference(frame):
    regression = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    return make_pipeline(StandardScaler(), regression).fit(frame[["a", "b"]], frame.label)


def folds_of(project):
    return pd.read_parquet(project.root / "data/split.parquet").fold.to_numpy()


@pytest.mark.parametrize(
    "split",
    [
        {},
        {"split.method": "group", "split.group": "key"},
        {"split.method": "time", "split.time": "key"},
    ],
)
def test_the_metrics_are_those_of_each_folds_own_model(project, split):
    frame = table_b().assign(key=np.random.default_rng(0).integers(0, 80, 400))
    project.use(frame).set({"split.folds": 4, "data.features": ["a", "b"]} | split).run()
    folds, is_forward = folds_of(project), "split.time" in split
    scored = pd.concat(
        frame[folds == fold].assign(
            p=reference(frame[folds < fold if is_forward else folds != fold]).predict_proba(
                frame.loc[folds == fold, ["a", "b"]]
            )[:, 1]
        )
        for fold in (range(1, 5) if is_forward else range(4))
    )
    expected = {
        "log_loss": log_loss(scored.label, scored.p),
        "auc": roc_auc_score(scored.label, scored.p),
    }
    for metrics in (project.scores(name) for name in ("gd", "sklearn")):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=2e-5)
    assert project.json("reports/summary.json")["rows"]["test"] == len(scored)
    if split:
        assert (pd.Series(folds).groupby(frame.key).nunique() == 1).all()
    if is_forward:
        assert pd.Series(folds)[frame.key.argsort()].is_monotonic_increasing


@pytest.mark.parametrize("settings", [{"model.refit": True}, {"split.folds": 3}])
def test_the_model_to_ship_is_fitted_on_all_rows(project, settings):
    frame = table_b()
    single = project.use(frame).run().json("reports/metrics.json")["gd"]["log_loss"]
    slopes = project.set(settings).run().csv("reports/coefficients.csv").estimate[1:3]
    expected = reference(frame)
    np.testing.assert_allclose(slopes, expected[1].coef_[0] / expected[0].scale_, rtol=1e-5)
    assert not project.json("models/classifier.json").get("fold_models")
    assert (project.json("reports/metrics.json")["gd"]["log_loss"] == single) == (
        "model.refit" in settings
    )


def test_a_folds_rows_have_no_say_in_its_model_or_its_threshold(project):
    frame = table_b().assign(town=np.random.default_rng(0).choice(list("pqr"), 400), key=range(400))
    choices = {"model.l2": "auto", "evaluate.threshold": "f1", "split.folds": 3}
    project.set(choices | {"split.method": "group", "split.group": "key"})

    def fold_models():
        project.use(frame).run()
        thresholds = project.json("models/classifier.json")["fold_thresholds"]
        return [(project.json("models/gd.json")["fold_models"][at], thresholds[at]) for at in "01"]

    before, inside = fold_models(), folds_of(project) == 0
    frame.loc[inside, ["a", "town"]] = [7.5, "elsewhere"]
    frame.loc[inside, "label"] = 1 - frame.label[inside]
    after = fold_models()
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)
