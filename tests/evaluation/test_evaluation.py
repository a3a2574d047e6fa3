from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, log_softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from harness import table_b
from logitlab import load_model
from logitlab.base.errors import LogitlabError
from logitlab.evaluation import scoring
from logitlab.evaluation.metrics import METRICS, performance
from logitlab.evaluation.paired import paired_changes, verdict
from logitlab.evaluation.scoring import Predictions, Scorecard, Totals
from logitlab.solvers.design import Design, Problem
from logitlab.solvers.information import Information
from logitlab.solvers.newton.solver import solve
from logitlab.solvers.objective import Penalty

CALIBRATION = ("calibration_slope", "calibration_intercept")


def predictions(labels, logits, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    return Predictions(
        np.array(labels), weights, log_softmax(logits, axis=0), logits.argmax(axis=0)
    )


def card_of(scored):
    classes = [str(label) for label in range(len(scored.log_probabilities))]
    return Scorecard(classes, Totals.of(scored), [scored], share=1, cases=len(scored.labels))


def metrics_of(scored):
    """Calibration has a test of its own."""
    found = performance(card_of(scored)).metrics
    return {name: each for name, each in found.items() if name not in CALIBRATION}


def draw(random, rows, classes=2, strength=1.0):
    logits = strength * random.standard_normal((classes, rows))
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=0), logits


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_match_scikit_learn_with_ties_and_weights(classes):
    random = np.random.default_rng(0)
    labels, logits = draw(random, 500, classes)
    scored = predictions(labels, logits.round(), random.random(500))
    probabilities, actual = np.exp(scored.log_probabilities).T.round(12), np.eye(classes)[labels]
    w, judged = {"sample_weight": scored.weights}, list(scored.judged)
    macro = {"labels": judged, "average": "macro", **w}
    others = [reference.recall_score(labels != k, scored.decisions != k, **w) for k in judged]
    expected = {
        "accuracy": reference.accuracy_score(labels, scored.decisions, **w),
        "log_loss": reference.log_loss(labels, probabilities, **w),
        "auc": reference.roc_auc_score(actual[:, judged], probabilities[:, judged], **w),
        "precision": reference.precision_score(labels, scored.decisions, **macro),
        "recall": reference.recall_score(labels, scored.decisions, **macro),
        "specificity": np.mean(others),
        "f1": reference.f1_score(labels, scored.decisions, **macro),
        "average_precision": reference.average_precision_score(
            actual[:, judged], probabilities[:, judged], **w
        ),
        "brier": reference.brier_score_loss(labels, probabilities, **w),
    }
    found = metrics_of(scored)
    assert {name: found[name].value for name in expected} == pytest.approx(expected)
    paired = {name: change.after for name, change in paired_changes(scored, scored).items()}
    assert paired == pytest.approx({name: expected[name] for name in paired})


def test_the_majority_class_trap():
    labels = [1] * 97 + [0] * 3
    always, never = (
        metrics_of(predictions(labels, np.outer([0, s], np.ones(100)))) for s in (1, -1)
    )
    names = ("accuracy", "precision", "recall", "specificity", "f1")
    assert [always[name].value for name in names] == pytest.approx(
        [0.97, 0.97, 1, 0, 0.98477], abs=1e-5
    )
    assert [never[name].value for name in names] == [0.03, None, 0, 1, 0]
    assert never["precision"].reason == 'no row was predicted to be "1"'


@pytest.mark.parametrize(
    ("rows", "classes", "strength"), [(30, 2, 1), (30, 2, 6), (400, 2, 1), (200, 4, 1.5)]
)
def test_metric_intervals_cover_the_truth(rows, classes, strength):
    random = np.random.default_rng(1)
    truth = metrics_of(predictions(*draw(random, 300_000, classes, strength)))
    trials = [metrics_of(predictions(*draw(random, rows, classes, strength))) for _ in range(400)]
    for name, true in truth.items():
        covered = np.mean(
            [t[name].low <= true.value <= t[name].high for t in trials if t[name].reason is None]
        )
        assert covered >= 0.925, name
        assert covered <= 0.995 or rows < 400, name


def test_coefficient_intervals_cover_the_truth():
    random, truth, covered = np.random.default_rng(2), np.array([0, 2, -1]), []
    for seed in random.integers(10**6, size=400):
        frame = table_b(seed=seed)
        problem = Problem.in_memory(
            Design(frame[["a", "b"]].to_numpy(), None, frame.label.to_numpy()), 2
        )
        point = solve(problem, Penalty.of(0, 0, np.ones(2))).coefficients
        errors = np.sqrt(Information.at(problem, point).covariance().diagonal())
        covered.append(np.abs(point[0] - truth) <= 1.96 * errors)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def noisy_pair(random, noises, rows=300):
    labels, logits = draw(random, rows)
    return [predictions(labels, logits + s * random.standard_normal(logits.shape)) for s in noises]


def test_the_paired_verdict_has_5_percent_false_alarms_and_twice_the_power():
    random = np.random.default_rng(3)
    equal = [paired_changes(*noisy_pair(random, (0.4, 0.4))) for _ in range(1200)]
    assert (
        0.03
        <= np.mean([verdict(each["log_loss"]) != "no detectable change" for each in equal])
        <= 0.07
    )
    for name in equal[0]:
        assert np.mean([each[name].low <= 0 <= each[name].high for each in equal]) >= 0.93, name

    paired, unpaired = [], []
    for _ in range(400):
        good, bad = noisy_pair(random, (0, 0.55))
        paired.append(verdict(paired_changes(good, bad)["log_loss"]) == "worse")
        error = np.sqrt((good.log_losses.var() + bad.log_losses.var()) / 300)
        unpaired.append(bad.log_losses.mean() - good.log_losses.mean() > 1.96 * error)
    assert np.mean(paired) >= max(0.7, 2 * np.mean(unpaired))


def test_copies_within_a_group_add_no_certainty():
    before, after = noisy_pair(np.random.default_rng(4), (0.4, 0.4), rows=60)
    groups = np.repeat(np.arange(60), 10)
    copied = paired_changes(before.where(groups), replace(after.where(groups), groups=groups))[
        "log_loss"
    ]
    assert copied.low == pytest.approx(paired_changes(before, after)["log_loss"].low)


def test_a_perfect_score_on_30_rows_is_not_certain(project):
    accuracy = project.run().json("reports/summary.json")["gd"]["metrics"]["accuracy"]
    assert (accuracy["value"], accuracy["high"]) == (1, 1)
    assert accuracy["low"] < 0.9


def test_an_undefined_metric_is_null_with_a_reason(project):
    project.set({"evaluate.threshold": 0.99999999}).run()
    assert project.json("reports/metrics.json")["gd"]["precision"] is None
    assert (
        "no row was predicted" in project.json("reports/summary.json")["undefined"]["gd.precision"]
    )


def test_renaming_labels_changes_no_metric(project):
    frame = table_b().query("label == 0 or b < 0")
    expected = project.use(frame).run().json("reports/metrics.json")
    for names in ({0: "stay", 1: "churn"}, {0: -1, 1: 1}, {0: "No", 1: "Yes"}, {0: 2, 1: 1}):
        project.use(frame.assign(label=frame.label.map(names))).run()
        assert project.json("reports/metrics.json") == expected
        assert project.json("reports/summary.json")["positive"] == str(names[1])


@pytest.mark.parametrize("rule", ["f1", "youden"])
def test_a_chosen_threshold_is_near_the_best_possible_and_is_stored(project, rule):
    frame = table_b(20_000).query("label == 0 or index % 6 == 0")
    project.use(frame).set({"evaluate.threshold": rule}).run()
    model = load_model(project.root / "models/classifier.json")
    scored, actual = model.predict(frame), frame.label == 1
    merit = reference.f1_score if rule == "f1" else reference.balanced_accuracy_score
    best = max(merit(actual, scored.probability_1 >= cut) for cut in np.arange(0.05, 0.7, 0.025))
    assert merit(actual, scored.prediction == 1) >= best - 0.01
    assert model.threshold == project.json("reports/summary.json")["threshold"] < 0.45


def test_a_threshold_is_tuned_for_a_solver_that_stopped_early(project):
    frame = table_b(4000).query("label == 0 or index % 6 == 0")
    early = {"train_gd.solver": "gd", "train_gd.learning_rate": 1e-5, "train_gd.max_iter": 5}
    found = project.use(frame).set(early | {"evaluate.threshold": "f1"}).run()
    scored = load_model(project.root / "models/classifier.json").predict(frame)
    cuts = scored.probability_1.quantile(np.arange(0.6, 0.99, 0.02))
    best = max(reference.f1_score(frame.label, scored.probability_1 >= cut) for cut in cuts)
    assert found.json("reports/metrics.json")["gd"]["f1"] >= best - 0.06


def test_calibration_is_the_regression_of_the_class_on_the_log_odds():
    labels, logits = draw(np.random.default_rng(0), 5000)
    scores = 2 * (logits[1] - logits[0]) - 0.5
    found = performance(card_of(predictions(labels, np.array([0 * scores, scores])))).metrics
    slope = LogisticRegression(C=np.inf, tol=1e-10).fit(scores[:, None], labels).coef_.item()
    intercept = brentq(lambda shift: (expit(scores + shift) - labels).sum(), -5, 5)
    assert [found[name].value for name in CALIBRATION] == pytest.approx(
        [slope, intercept], rel=1e-5
    )
    assert found["calibration_slope"].low < 0.5 < found["calibration_slope"].high


def test_a_threshold_for_three_classes_is_refused(project):
    with pytest.raises(LogitlabError, match="is for two classes"):
        project.set({"data.path": "data/examples/iris.yaml", "evaluate.threshold": 0.6}).run()


def test_ranking_a_sample_is_declared_and_widens_the_interval(project, monkeypatch):
    whole = project.use(table_b(5000)).run().json("reports/summary.json")["gd"]["metrics"]
    monkeypatch.setattr(scoring, "MOST_RANKED_CELLS", 600)
    summary = project.run("evaluate").json("reports/summary.json")
    auc = summary["gd"]["metrics"]["auc"]
    assert auc["low"] < whole["auc"]["low"] < whole["auc"]["value"] < auc["high"]
    assert summary["gd"]["metrics"]["log_loss"] == whole["log_loss"]
    assert any("seeded 20.0%" in note for note in summary["notes"])


def test_a_formula_in_a_name_stays_text_in_the_coefficient_table(project):
    project.use(table_b().rename(columns={"a": "=SUM(A1)", "b": "年齢,|"})).run()
    assert list(project.csv("reports/coefficients.csv").term[1:3]) == ["'=SUM(A1)", "年齢,|"]


def test_clusters_widen_a_metric_that_is_undefined_for_the_first_class():
    labels, logits = draw(np.random.default_rng(5), 80, classes=3)
    logits[0] -= 50  # so that no row is predicted to be of this class
    scored, groups = predictions(labels, logits), np.repeat(np.arange(80), 10)
    copied = replace(scored.where(groups), groups=groups)
    once, tenfold = (
        performance(card_of(each)).per_class["1"]["precision"] for each in (scored, copied)
    )
    assert tenfold.high - tenfold.low == pytest.approx(once.high - once.low, rel=0.1)
    value, influence = METRICS["precision"].influence(copied)
    assert value is None
    assert influence.any()
