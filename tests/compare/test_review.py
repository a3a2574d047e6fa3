"""`logitlab evaluate`, against scikit-learn's metrics of what `predict` gives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import logitlab
from harness import ROOT, Project, table_b
from logitlab.base.errors import LogitlabError
from logitlab.commands.evaluate import evaluate
from logitlab.data import table_file
from logitlab.prediction.answers import load_model

FORMAT_1 = ROOT / "tests/fixtures/format_1"


@pytest.fixture
def train(project):
    def train(frame, settings=None, target="label", name="model"):
        project.use(frame, target).set(settings or {}).run()
        return shutil.copy(project.root / "models/classifier.json", project.root / f"{name}.json")

    return train


@pytest.fixture
def review(tmp_path, capsys):
    def review(frame, *models, **options):
        frame.to_csv(tmp_path / "late.csv", index=False)
        capsys.readouterr()
        evaluate(tmp_path / "late.csv", models, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return review


def value(found, metric, model=0):
    return found["models"][model]["metrics"][metric]["value"]


def test_it_scores_the_labelled_rows_however_their_classes_are_spelled(train, review, monkeypatch):
    settings = {
        "data.derive": {"ab": "a * b"},
        "evaluate.costs": {"false_negative": 5, "false_positive": 1},
    }
    model = train(table_b().replace({"label": {0: "No", 1: "Yes"}}), settings)
    monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 64)
    new = table_b(300, seed=1).assign(shop=list("pqr") * 100)
    spellings = np.array([["no", "FALSE", " No", "0"], ["YES", "true", "Yes ", "1"]])
    written = new.assign(label=spellings[new.label, new.index % 4])
    written.loc[:9, "label"] = None
    found, scored = review(written, model, by=["shop"]), load_model(model).predict(new[10:])
    assert (found["rows"], found["unlabelled"], found["verdict"]) == (290, 10, None)
    flagged = scored.prediction == "Yes"
    expected = {
        "log_loss": log_loss(scored.label, scored.probability_Yes),
        "auc": roc_auc_score(scored.label, scored.probability_Yes),
        "cost": np.where(scored.label, 5 * ~flagged, flagged).mean(),
        "top_precision": scored.nlargest(29, "probability_Yes").label.mean(),
    }
    assert {name: value(found, name) for name in expected} == pytest.approx(expected, 1e-5)
    only = found["models"][0]
    assert (only["drift"], only["saw_rows"]) == ({}, False)
    recalls = {each["level"]: each["metrics"]["recall"]["value"] for each in only["segments"]}
    assert recalls == pytest.approx(
        flagged[scored.label == 1].groupby(scored.shop).mean().to_dict(), 1e-5
    )


def test_two_models_get_a_verdict_on_the_second(train, review, tmp_path, capsys):
    both = train(table_b(), name="both")
    one = train(table_b(), {"data.drop": ["a"]}, name="one")
    new = table_b(300, seed=1)
    verdicts = [review(new, *pair)["verdict"] for pair in ((both, one), (one, both), (one, one))]
    assert verdicts == ["worse", "better", "no detectable change"]
    evaluate(tmp_path / "late.csv", [both, one], by=["b"])
    assert "by log-loss: worse" in capsys.readouterr().out
    with pytest.raises(LogitlabError, match="one positive class"):
        review(new, both, train(table_b(), {"data.positive": "0"}))


def test_drift_is_named_and_not_refused(train, review):
    model, new = train(table_b()), table_b(600, seed=1)
    drift = review(new.assign(a=new.a * 100, b=new.b + 0.6), model)["models"][0]["drift"]
    assert drift.keys() == {"a", "b"}
    assert "far outside" in drift["a"]
    assert "stability index" in drift["b"]
    mostly_negative = new.assign(label=new.label * (new.index % 2))
    assert list(review(mostly_negative, model)["models"][0]["drift"]) == ["label"]


@pytest.mark.parametrize("name", ["a", "plan"])
def test_a_rise_in_missing_values_is_named_and_an_empty_column_is_refused(train, review, name):
    def table(seed, blanks):
        frame = table_b(600, seed).assign(plan=["basic", "plus", "pro"] * 200)
        return frame.assign(**{name: frame[name].mask(frame.index % 100 < blanks)})

    path = train(table(0, 9))
    assert review(table(1, 11), path)["models"][0]["drift"] == {}
    said = f'a missing value in "{name}" is 50.0% of the rows, and was'
    assert review(table(1, 50), path)["models"][0]["drift"][name].startswith(said)
    with pytest.warns(UserWarning, match=said):
        load_model(path).predict(table(1, 50))
    with pytest.raises(LogitlabError, match=f'"{name}" is empty in all 600 rows'):
        load_model(path).predict(table(1, 100))


@pytest.mark.parametrize("l2", [0, 1])  # with and without a reference level
def test_drift_names_a_known_level_whose_share_has_shifted(train, review, l2):
    def table(seed, shares):
        plans = np.random.default_rng(seed).choice(["basic", "plus", "pro"], 600, p=shares)
        return table_b(600, seed).assign(plan=plans)

    model = train(table(0, [0.5, 0.3, 0.2]), {"model.l2": l2})
    assert review(table(1, [0.5, 0.3, 0.2]), model)["models"][0]["drift"] == {}
    new = table(1, [0.2, 0.45, 0.35])
    drift = review(new, model)["models"][0]["drift"]
    assert list(drift) == ["plan"]
    assert "stability index" in drift["plan"]


def population(seed, rows, shift=0.0, blanks=0.1, plans=(0.5, 0.3, 0.2)):
    random, frame = np.random.default_rng([seed, 1]), table_b(rows, seed)
    return frame.assign(
        a=frame.a + shift,
        b=frame.b.mask(random.random(rows) < blanks),
        plan=random.choice(["basic", "plus", "pro"], rows, p=plans),
        late=np.where(random.random(rows) < 0.05 + shift / 4, 1, 0),
    )


def stability_index(old, new):
    """By the training rows' deciles, or their values if those are few."""
    if old.nunique() > 10:
        edges = [-np.inf, *old.quantile(np.arange(1, 10) / 10), np.inf]
        old, new = (pd.cut(each, edges, labels=False) for each in (old, new))
    old, new = (each.fillna(-1).value_counts(normalize=True) for each in (old, new))
    return ((new - old) * np.log(new / old)).sum()


def test_stability_needs_no_classes_and_matches_the_index_by_deciles(train, review, monkeypatch):
    old, new = population(0, 6000), population(1, 3000, 0.6, 0.3, (0.2, 0.45, 0.35))
    path = train(old, {"model.refit": True, "polyfit.x": None})
    monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 1024)
    with pytest.warns(UserWarning, match="missing value"):
        scores = [load_model(path).predict(each).probability_1 for each in (old, new)]
    found = review(new.drop(columns="label"), path)
    only = found["models"][0]
    assert (found["rows"], found["unlabelled"], only["metrics"]) == (3000, 3000, {})
    assert only["stability"]["score"] == pytest.approx(stability_index(*scores), rel=0.03)
    expected = {name: stability_index(old[name], new[name]) for name in ("a", "b", "plan", "late")}
    assert only["stability"]["columns"] == pytest.approx(expected, rel=0.03)
    assert only["drift"].keys() == expected.keys()
    for labels in (new.label, None, new.label.mask(new.a > 0)):
        assert review(new.assign(label=labels), path)["models"][0]["stability"] == only["stability"]
    same = review(old, path)["models"][0]["stability"]
    assert max(same["score"], *same["columns"].values()) < 1e-8
    assert review(population(2, 40), path)["models"][0]["drift"] == {}  # though chance is large


def test_a_page_has_the_reports_sections_and_replaces_only_its_own_kind(train, review, tmp_path):
    models = train(table_b(), name="both"), train(table_b(), {"data.drop": ["a"]}, name="one")
    new, page = table_b(300, seed=1).assign(shop=["<b>", "q"] * 150), tmp_path / "page.html"
    found, text = review(new, *models, by=["shop"], report=page), page.read_text("utf-8")
    for part in ('id="decision_curve"', "&lt;b&gt;", "log-loss: worse", 'id="stability-table"'):
        assert part in text
    assert f"Gini is {2 * value(found, 'auc', 1) - 1:.3f}" in text
    review(new.drop(columns="label"), models[0], report=page)
    assert 'id="metrics"' not in page.read_text("utf-8")
    page.write_text("<p>Mine")
    for output in (page, tmp_path / "late.csv", models[0]):
        with pytest.raises(LogitlabError, match="would overwrite"):
            review(new, models[0], report=output)


def test_no_bin_rests_on_a_few_rows(train):
    frame = table_b(300).assign(debt=0.0, gaps=np.arange(300.0), code=np.arange(300.0))
    frame.loc[:6, "debt"], frame.loc[:1, "gaps"] = 1e6 * np.pi * np.arange(1, 8), None
    frame.loc[:2, "code"], frame.loc[3:40, "code"] = -7, -8
    settings = {"model.refit": True, "data.special": {"code": [-7, -8]}, "polyfit.x": None}
    model = load_model(train(frame, settings))
    assert model.column_bins["debt"].edges == [0]
    assert model.column_bins["code"].shares[-3:].count(pytest.approx(38 / 300, abs=0.011)) == 1
    for bins in (model.score_bins, *model.column_bins.values()):
        assert min(filter(None, bins.shares)) * 300 > 4.99


def test_a_small_memory_budget_ranks_a_sample_and_says_so(train, review, monkeypatch):
    model, small, large = train(table_b()), table_b(2000, seed=1), table_b(625_000).round(2)
    unsampled, whole = (review(new, model)["models"][0]["metrics"] for new in (small, large))
    monkeypatch.setenv("LOGITLAB_MEMORY", "1KB")
    assert review(small, model)["models"][0]["metrics"] == unsampled
    found = review(large, model)["models"][0]
    assert "from a seeded 80.0%" in found["notes"][-1]
    assert found["metrics"]["log_loss"] == whole["log_loss"]
    assert found["metrics"]["auc"]["low"] < whole["auc"]["value"] < found["metrics"]["auc"]["high"]


def test_counts_and_trials_give_what_the_expanded_rows_give(train, review):
    def counts(seed):
        frame = table_b(200, seed)
        return frame.assign(sick=frame.label * 2 + frame.index % 2, well=2 - frame.label)

    new = counts(1)
    long = pd.concat([new.assign(label=1, n=new.sick), new.assign(label=0, n=new.well)])
    expanded = long.reset_index(drop=True).pipe(lambda rows: rows.loc[rows.index.repeat(rows.n)])
    settings = {"data.features": ["a", "b"], "data.weight": "n", "data.weight_kind": "count"}
    model = train(long.assign(a=long.a + 0.1), settings)
    weighted, plain = (review(each, model) for each in (long, expanded.drop(columns="n")))
    assert '"n" are not in the file' in plain["models"][0]["notes"][0]
    for name in ("log_loss", "auc", "recall", "top_lift"):
        ours, theirs = (each["models"][0]["metrics"][name] for each in (weighted, plain))
        assert ours == pytest.approx(theirs, abs=1e-5)

    model = train(counts(0), {"data.weight": None, "data.trials": "sick + well"}, "sick")
    scored, found = load_model(model).predict(expanded), review(new, model)
    assert found["rows"] == len(expanded)
    assert value(found, "log_loss") == pytest.approx(
        log_loss(scored.label, scored.probability_1), 1e-5
    )
    with pytest.raises(LogitlabError, match='"-1" in column "sick" is no count'):
        review(new.assign(sick=-1), model)


def test_groups_widen_the_intervals(train, review):
    model = train(table_b().assign(id=range(400)), {"split.method": "group", "split.group": "id"})
    new = pd.concat([table_b(100, seed=1).assign(id=range(500, 600))] * 9)
    grouped, plain = (
        review(each, model)["models"][0]["metrics"]["accuracy"]
        for each in (new, new.drop(columns="id"))
    )
    assert grouped["high"] - grouped["low"] > 2.5 * (plain["high"] - plain["low"])


@pytest.mark.parametrize("key", [None, "group", "time"])
def test_it_warns_of_training_rows(train, review, key):
    frame = table_b(800).assign(id=[f"{at:05}" for at in range(800)])
    settings = {"split.method": key, f"split.{key}": "id"} if key else {}
    model = train(frame[:400], settings | {"data.features": ["a", "b"]})
    files = [frame[:400], frame, frame[400:], frame[:300].sample(frac=1, random_state=0)]
    saw = [review(each, model)["models"][0]["saw_rows"] for each in files]
    assert saw == [True, True, False, key is not None]


@pytest.mark.filterwarnings("ignore:10 rows with a level")
@pytest.mark.parametrize("name", ["classifier", "softmax", "naive_bayes"])
def test_a_model_of_format_1(capsys, name):
    model = load_model(FORMAT_1 / f"{name}.json")
    evaluate(FORMAT_1 / "training.csv", [FORMAT_1 / f"{name}.json"], as_json=True)
    printed = capsys.readouterr()
    scored = model.predict(FORMAT_1 / "training.csv")
    accuracy = (scored.prediction == scored[model.target]).mean()
    assert value(json.loads(printed.out), "accuracy") == pytest.approx(accuracy, 1e-5)
    assert json.loads(printed.out)["models"][0]["stability"]["score"] is None
    assert "can't be measured" in printed.err
    assert ("was trained on" in printed.err) == (name != "naive_bayes")  # which has no fingerprint


def test_the_command_needs_no_project_and_takes_another_name_for_the_target(
    train, tmp_path_factory
):
    model, elsewhere = train(table_b()), Project(tmp_path_factory.mktemp("elsewhere"))
    new = table_b(90, seed=1).rename(columns={"label": "outcome"})
    new.to_csv(elsewhere.root / "late.csv", index=False, sep=";", decimal=",")
    options = ["--model", model, "--target", "outcome", "--by", "a", "--json"]
    found = json.loads(elsewhere.shell("logitlab", "evaluate", "late.csv", *options).stdout)
    expected = log_loss(new.outcome, load_model(model).predict(new).probability_1)
    assert value(found, "log_loss") == pytest.approx(expected, 1e-5)
    assert sum(each["rows"] for each in found["models"][0]["segments"]) == 90


def test_a_file_that_cannot_be_judged_gets_a_message(train, review):
    model, new = train(table_b()), table_b(50, seed=1)
    for frame, options, message in [
        (new.drop(columns="label"), {"target": "y"}, 'no column "y"'),
        (new.assign(label=None), {"by": ["a"]}, "no row with a class"),
        (new[:0], {"by": ["label"]}, "has no rows"),
        (new.assign(label="maybe"), {}, r'has "maybe" in "label".*--read missing'),
        (new, {"target": "A"}, 'predicts from "a"'),
        (new.assign(shop="p"), {"by": ["shpo"]}, 'Did you mean "shop"'),
    ]:
        with pytest.raises(LogitlabError, match=message):
            review(frame, model, **options)
    one_class = review(new[new.label == 1][:1], model)["models"][0]["metrics"]
    assert one_class["auc"]["reason"] == 'every scored row is "1"'


def test_rows_that_a_classical_fit_left_out_raise_no_false_alarm(tmp_path, capsys):
    def table(seed):
        random = np.random.default_rng(seed)
        x, job = random.normal(size=4000), random.choice(["clerk", "cook", "student"], 4000)
        lacks = random.random(4000) < np.where(job == "student", 0.85, 0.1)
        y = random.logistic(size=4000) < x - 3 + 2.5 * lacks
        zone = np.where(random.random(4000) < 0.15, "", random.choice(["north", "south"], 4000))
        pay = np.where(lacks, np.nan, random.normal(size=4000))
        return pd.DataFrame({"x": x, "job": job, "zone": zone, "pay": pay, "y": 1 * y})

    def judged(rows):
        rows.to_csv(tmp_path / "new.csv", index=False)
        capsys.readouterr()
        evaluate(tmp_path / "new.csv", [tmp_path / "model.json"], as_json=True)
        return json.loads(capsys.readouterr().out)["models"][0]

    fitted = logitlab.fit(table(0), "y", {"model": {"l2": 0}})
    fitted.save(tmp_path / "model.json")
    share = table(0).y.mean()
    entropy = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert fitted.metrics.guessing["log_loss"] == pytest.approx(entropy, abs=0.002)
    assert not fitted.summary.fired
    assert not judged(table(1))["drift"]
    assert "job" in judged(table(1).query("job != 'cook'"))["drift"]
    assert "pay" in judged(table(1).assign(pay=lambda rows: rows.pay.mask(rows.x > -1)))["drift"]
