"""Splines and interactions through the real stages, and through the estimator."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import logitlab
from logitlab import LogitClassifier, load_model
from logitlab.base.errors import LogitlabError
from logitlab.prediction.python_module import python_module

AUTO = {"model.splines": "auto", "model.interactions": "auto", "model.l2": "auto"}
OPTIONS = {key.removeprefix("model."): value for key, value in AUTO.items()}


def bent(seed=0, rows=2000, classes=2):
    """A curve in a, a line in b, a pair of b and side, and nothing in c."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=list("abc"))
    frame["side"] = random.choice(["left", "right"], rows)
    logit = 1.5 * np.sin(2 * frame.a) + frame.b * np.where(frame.side == "left", 2, -0.5)
    shares = softmax([np.zeros(rows), logit, frame.b][:classes], axis=0)
    return frame.assign(label=(random.random(rows) > shares.cumsum(axis=0)).sum(axis=0))


def straight():
    random = np.random.default_rng(0)
    b = random.normal(size=1000)
    return pd.DataFrame({"b": b, "label": (random.random(1000) < expit(b)).astype(int)})


def run(project, frame, settings, **until):
    project.use(frame).set({"polyfit.x": None} | settings).run(**until)
    return project


def outcome(project, name):
    checks = project.json("reports/summary.json")["checks"]
    return next(check["outcome"] for check in checks if check["name"] == name)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (3, {"split.folds": 2}),
        (2, {"model.class_weight": "balanced", "model.refit": True, "evaluate.threshold": "f1"}),
    ],
)
def test_the_stages_find_the_shapes_and_scikit_learn_agrees(project, classes, settings):
    run(project, bent(classes=classes), AUTO | settings)
    shapes = project.csv("reports/effects.csv").set_index("effect")["shape"]
    assert shapes[["a", "b:side"]].tolist() == ["curve", "pair"]
    assert outcome(project, "disagreement") == "passed"
    assert project.json("reports/summary.json")["agreeing_digits"] >= 3
    assert (project.root / "models/classifier.json").stat().st_size < 40_000


def test_the_estimator_gives_the_pipelines_model(project):
    frame = bent(rows=4000)
    run(project, frame, AUTO | {"model.refit": True})
    X = frame.drop(columns="label")
    estimator = pickle.loads(pickle.dumps(LogitClassifier(**OPTIONS).fit(X, frame.label)))
    stored = load_model(project.root / "models/classifier.json").predict(X)
    np.testing.assert_allclose(estimator.predict_proba(X)[:, 1], stored.probability_1, atol=1e-6)
    assert list(estimator.left_out_) == ["c"]


def test_an_array_gets_curves_too():
    frame = bent()
    X = frame[["a", "c"]].to_numpy()
    curved, straight = (LogitClassifier(**each).fit(X, frame.label) for each in (OPTIONS, {}))
    losses = [log_loss(frame.label, model.predict_proba(X)) for model in (curved, straight)]
    assert losses[0] < losses[1] - 0.03
    assert curved.terms_[0].startswith("x0@")


def test_a_column_that_left_the_model_is_not_asked_for(project):
    frame = bent()
    run(project, frame, AUTO, until="plot")
    assert project.csv("reports/effects.csv").set_index("effect")["shape"]["c"] == "left out"
    model = load_model(project.root / "models/classifier.json")
    whole, fewer = (model.predict(rows).probability_1 for rows in (frame, frame.drop(columns="c")))
    assert whole.equals(fewer)
    with pytest.raises(LogitlabError, match='values of "a" lie far outside'):
        model.predict(frame.assign(a=1000 * frame.a))


@pytest.mark.parametrize(
    "settings",
    [
        {"model.l2": 0},
        {"model.firth": True},
        {"model.l1": 1},
        {"model.degree": 2},
        {"train_gd.solver": "gd"},
    ],
)
def test_without_a_plain_ridge_auto_adds_nothing_and_says_so(project, settings, capsys):
    run(project, bent(rows=300), AUTO | {"model.l2": 1} | settings)
    assert set(project.csv("reports/effects.csv")["shape"]).isdisjoint({"curve", "pair"})
    assert "added no spline" in capsys.readouterr().out
    assert "added no spline" in " ".join(project.json("reports/summary.json")["notes"])


def test_the_lessons_solvers_refuse_a_named_spline(project):
    with pytest.raises(LogitlabError, match="gd can't learn"):
        run(project, bent(rows=100), {"model.splines": ["a"], "train_gd.solver": "gd"})


def test_a_named_interaction_matches_r(project, reference_data):
    r = json.loads((reference_data / "r/index.json").read_text())["interaction_birthwt"]["values"]
    table = pd.read_csv(reference_data / "r/birthwt.csv")[["low", "lwt", "race", "smoke"]]
    settings = {"model.l2": 0, "split.test_size": 0, "data.categorical": ["race"]}
    settings |= {"model.interactions": [["race", "smoke"]]}
    run(project, table.rename(columns={"low": "label"}), settings)
    found = project.csv("reports/coefficients.csv").query("model == 'gd'")
    found.index = found.term.str.replace("=", "").str.replace("intercept", "Intercept")
    assert found.estimate.to_dict() == pytest.approx(r["estimate"], rel=1e-4)
    assert found.std_error.to_dict() == pytest.approx(r["std_error"], rel=1e-4)
    tests = project.csv("reports/effects.csv").set_index("effect").df
    assert tests.dropna().to_dict() == {"lwt": 1, "race:smoke": 2}


@pytest.mark.parametrize(
    ("settings", "least"), [(AUTO, 0.88), ({"model.l2": 0, "model.splines": ["a"]}, 0.88)]
)
def test_bands_cover_about_as_stated(project, settings, least):
    covered, project = [], project.set({"split.test_size": 0})
    for seed in range(20):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame(random.uniform(-2, 2, (1000, 2)), columns=list("ab"))
        frame["label"] = random.random(1000) < expit(1.5 * frame.a.abs() + frame.b - 1.5)
        run(project, frame, settings, until="train_gd")
        effects = project.json("models/gd.json")["fit"]["effects"]
        curve = next(effect for effect in effects if effect["columns"] == ["a"])
        truth, shares = 1.5 * np.abs(curve["points"][0]), np.array(curve["shares"])
        errors = np.abs(truth - truth @ shares - curve["values"][0])
        covered.append((errors < curve["margins"][0]) @ shares)
    assert least < np.mean(covered) < 0.995


def test_what_is_particular_to_a_few_patients_is_no_curve():
    bends = {True: 0, False: 0}
    for seed in range(5):
        random = np.random.default_rng(seed)
        patient = np.repeat(np.arange(40), 50)
        X = pd.DataFrame(random.normal(size=(40, 3))[patient], columns=list("abc"))
        y = random.random(len(X)) < expit(X.a + 1.5 * random.normal(size=40)[patient])
        for grouped in bends:
            model = LogitClassifier(**OPTIONS).fit(X, y, groups=patient if grouped else None)
            bends[grouped] += any("@" in term for term in model.terms_)
    assert bends[False] == 5
    assert bends[True] <= 1


def test_a_typing_error_in_a_new_row_is_not_followed_along_a_line():
    frame = straight().assign(b=lambda rows: rows.b + 40)
    model = LogitClassifier(**OPTIONS).fit(frame[["b"]], frame.label)
    assert model.terms_ == ["b"]
    with pytest.warns(UserWarning, match="far outside"):
        usual, further, wild, wilder = model.decision_function(
            pd.DataFrame({"b": [40, 46, 4e3, 4e6]})
        )
    assert further - usual == pytest.approx(6 * model.coef_[0, 0])
    assert wild == wilder


def test_an_export_ends_the_line_there_too():
    frame = straight()
    model, module = logitlab.fit(frame, "label", {"split": {"folds": None}}).model, {}
    assert model.encoder.numbers[0].limits
    exec(python_module(model), module)
    for row in ({"b": 20.0}, {"b": -20.0}):
        with pytest.warns(UserWarning, match="far outside"):
            expected = model.predict(row)["probability_1"]
        assert module["predict"](row)["probability_1"] == pytest.approx(expected, abs=1e-9)


def test_a_useless_pair_gets_no_credit_for_the_learnt_penalties():
    frame = straight().join(pd.DataFrame(np.random.default_rng(1).normal(size=(1000, 60))))
    params = {"model": {"interactions": [["0", "1"]]}, "split": {"folds": 2}}
    assert logitlab.fit(frame, "label", params).summary.curve_gain.verdict != "better"


def test_counts_of_rows_that_never_meet_the_other_class_are_copies():
    frame = bent(rows=400).assign(n=np.random.default_rng(0).integers(1, 6, 400))
    params = {"data": {"weight": "n", "weight_kind": "count"}, "split": {"folds": None}}
    with pytest.warns(UserWarning, match="duplicate_rows"):
        logitlab.fit(frame, "label", params)
    sites = pd.concat([frame.head(40).assign(label=label, n=20) for label in (0, 1)])
    sites["n"] += np.where(sites.label == (sites.b > 0), 15, 0)
    assert not logitlab.fit(sites, "label", params).summary.fired


def test_curves_obey_the_solvers_limit_and_tolerance(project):
    frame = bent()
    with pytest.raises(LogitlabError, match="did not converge: it used all 1 iterations"):
        run(project, frame, AUTO | {"train_gd.max_iter": 1, "train_gd.tol": 0})
    features = frame.drop(columns="label")
    loose, exact = (LogitClassifier(**OPTIONS, tol=t).fit(features, frame.label) for t in (None, 0))
    assert loose.n_iter_ < exact.n_iter_


def test_a_folds_model_learns_nothing_from_its_held_out_rows(project):
    frame = bent().assign(site=np.arange(2000) // 20)
    settings = AUTO | {"split.method": "group", "split.group": "site", "split.folds": 3}

    def fold_models(table):
        run(project, table, settings, until="train_gd")
        return project.json("models/gd.json")["fold_models"]

    before = fold_models(frame)
    is_held = pd.read_parquet(project.root / "data/split.parquet")["fold"].to_numpy() == 1
    after = fold_models(frame.assign(label=frame.label ^ (1 * is_held), a=frame.a + is_held))
    assert [before[fold] == after[fold] for fold in "012"] == [False, True, False]
