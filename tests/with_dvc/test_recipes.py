"""The commands of docs/recipes.md, run as printed, and what each lesson must show."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from harness import ROOT, Project
from logitlab import load_model
from logitlab.data.dataset import load_dataset
from logitlab.reporting.canvas import Canvas, Lettering
from logitlab.reporting.findings import Findings
from logitlab.reporting.model_charts import concept_charts, model_charts
from logitlab.reporting.plane_charts import plane_charts
from repositories import command_blocks, experiments, git, identify, typed, without_plot

INTRODUCTION, *_parts = re.split(
    r"^## (.*)\n", (ROOT / "docs/recipes.md").read_text(encoding="utf-8"), flags=re.MULTILINE
)
SECTIONS = dict(zip(_parts[::2], _parts[1::2], strict=True))
# As earlier recipes leave them. Each would spoil any lesson that didn't start afresh.
LEFTOVERS = {"data.path": "data/examples/iris.yaml", "evaluate.threshold": 0.99, "polyfit.x": "age"}
TESTED = set()


class Lesson:
    def __init__(self, project, heading):
        self.project = project.set(LEFTOVERS)
        self.text = " ".join(SECTIONS[heading].replace("−", "-").split())
        (self.left,) = command_blocks(SECTIONS[heading])

    def run(self):
        """The commands up to the next experiment or sweep, or the rest. Returns what is printed."""
        printed, command = "", ""
        assert self.left
        while self.left and not command.startswith(("dvc exp run", "logitlab sweep")):
            command = self.left.pop(0)
            printed += typed(self.project, command)
        return printed

    def shows(self, found, *printed):
        """The page gives these figures, and the run has them to their last digit."""
        for value, figure in zip(np.ravel(found), printed, strict=True):
            assert figure in self.text
            assert abs(value - float(figure)) <= 0.51 * 10 ** -len(figure.partition(".")[2])

    def estimates(self, model):
        table = self.project.csv("reports/coefficients.csv")
        return table[table.model == model].estimate.to_numpy()

    def metrics(self, model, *names):
        return [self.project.scores(model)[name] for name in names]

    def fit(self, model):
        return self.project.json(f"models/{model}.json")["fit"]

    def axes(self, figure):
        """A figure that the run wrote, drawn again so that its lines can be measured."""
        assert (self.project.root / f"reports/figures/{figure}.png").is_file()
        with contextlib.chdir(self.project.root):
            found = Findings.read(Path(), is_lesson=True)
            charts = plane_charts(found, load_dataset()) | model_charts(found) | concept_charts()
        charts[figure](canvas := Canvas(Lettering()))
        return canvas.axes

    def boundary(self, model):
        """Points of a model's line in boundary.png, each after a 1 for the intercept."""
        (line,) = (each for each in self.axes("boundary").lines if each.get_gid() == model)
        points = line.get_xydata()[np.isfinite(line.get_xydata()).all(axis=1)]
        assert len(points) > 10
        return np.column_stack([np.ones(len(points)), points])

    def stored(self, experiment, file):
        commit = experiments(self.project)[experiment]
        return git(self.project, "show", f"{commit}:{file}")


def recipe(heading):
    TESTED.add(heading)
    return pytest.mark.parametrize("lesson", [heading], indirect=True, ids=[""])


@pytest.fixture
def lesson(request, reproduced):
    yield (lesson := Lesson(reproduced, request.param))
    assert not lesson.left


def test_every_recipe_is_tested():
    assert set(SECTIONS) == TESTED | {"Why not squared loss"}


@recipe("scikit-learn on separable data")
def test_separable(lesson):
    assert "100 simulated training rows" in lesson.run()
    lesson.shows(lesson.estimates("sklearn"), "-0.36834112", "-2.85447232", "1.14461041")
    lesson.shows(lesson.estimates("gd"), "-0.36874", "-2.85359", "1.14593")
    assert lesson.metrics("sklearn", "accuracy") == [1]


@recipe("Gradient descent by hand, and two boundaries")
def test_descent_by_hand(lesson):
    assert "NOT CONVERGED" in lesson.run()
    ours, theirs = lesson.estimates("gd"), lesson.estimates("sklearn")
    lesson.shows(ours, "-2.89078506", "-11.00891541", "3.72092855")
    loss = lesson.project.csv("reports/loss.csv").set_index("iteration").loss
    printed = ("0.0207364127", "0.0125014553", "0.0062084174", "0.00048805126")
    lesson.shows(loss[[100, 200, 500, 10_000]], *printed)
    assert lesson.metrics("gd", "converged", "iterations") == [False, 10_000]

    np.testing.assert_allclose(theirs, [-0.36834112, -2.85447232, 1.14461041], atol=1e-8)
    np.testing.assert_allclose(lesson.boundary("gd") @ ours, 0, atol=1e-6)
    np.testing.assert_allclose(lesson.boundary("sklearn") @ theirs, 0, atol=1e-6)

    def first_loss(seed):
        start = {"train_gd.init": "normal", "train_gd.seed": seed, "train_gd.max_iter": 1}
        return lesson.project.set(start).run("train_gd").csv("reports/loss.csv").loss[0]

    assert first_loss(1) == first_loss(1) != first_loss(2)


@recipe("Moving the threshold")
def test_threshold(lesson):
    before = lesson.estimates("gd")
    lesson.run()
    np.testing.assert_array_equal(lesson.estimates("gd"), before)
    np.testing.assert_allclose(lesson.boundary("gd") @ before, np.log(1.5), atol=1e-6)


@recipe("Three species of iris")
def test_iris(lesson):
    assert "105 training rows and 45 test rows" in lesson.run()
    for model, cells in lesson.project.csv("reports/confusion.csv").groupby("model"):
        lesson.shows(cells["count"], "16", "0", "0", "0", "13", "1", "0", "0", "15")
        assert lesson.metrics(model, "accuracy") == pytest.approx([44 / 45])


@recipe("Breast cancer, and why to standardise")
def test_breast_cancer(lesson):
    def right():
        return [round(114 * lesson.metrics(model, "accuracy")[0]) for model in ("gd", "sklearn")]

    printed = lesson.run()
    assert '114 test rows, positive class "malignant"' in printed
    assert "liblinear on 455 rows: NOT CONVERGED" in printed
    lesson.shows(right(), "110", "108")
    assert lesson.fit("gd")["converged"]

    assert "NOT CONVERGED, because it gave up after 100 iterations" in lesson.run()

    assert "NOT CONVERGED" not in lesson.run()
    lesson.shows(right(), "112", "112")


@recipe("Weight from height")
def test_weight_from_height(lesson):
    lesson.run()
    height, weight = np.loadtxt(lesson.project.root / "data/data.txt", skiprows=1).T[:2]
    found = lesson.project.csv("reports/polynomial.csv").estimate
    np.testing.assert_allclose(found[::-1], np.polyfit(height, weight, 3), rtol=1e-8)

    axes = lesson.axes("polynomial")
    assert axes.get_xlim()[0] <= 150 < 200 <= axes.get_xlim()[1]
    for degree in (1, 3):
        curve = np.poly1d(np.polyfit(height, weight, degree))
        assert any(np.allclose(curve(each.get_xdata()), each.get_ydata()) for each in axes.lines)
    x, y = axes.collections[0].get_paths()[0].vertices.T
    crowded, thin = (np.ptp(y[x == x[np.abs(x - at).argmin()]]) for at in (165, 200))
    assert thin > 5 * crowded > 0


def test_the_set_up_and_why_not_squared_loss(tmp_path):
    """In a project that has never run, as the page's readers have it."""
    ((make, enter),) = command_blocks(INTRODUCTION)
    Project(tmp_path).shell("sh", "-c", make)
    lesson = Lesson(identify(Project(tmp_path / shlex.split(enter)[1])), "Why not squared loss")
    lesson.run()
    assert set(re.findall(r"`(\w+)\.png`", lesson.text)) == set(concept_charts())

    (p, entropy), (_, squared) = (line.get_data() for line in lesson.axes("concept_losses").lines)
    np.testing.assert_allclose([entropy, squared], [-np.log(p), (1 - p) ** 2])
    entropy, squared = (line.get_ydata() for line in lesson.axes("concept_convexity").lines[:2])
    assert np.diff(entropy, 2).min() > 0 > np.diff(squared, 2).min()
    assert len(lesson.axes("concept_sigmoid").lines) >= 3
    p, log_odds = lesson.axes("concept_log_odds").lines[0].get_data()
    np.testing.assert_allclose(1 / (1 + np.exp(-log_odds)), p)


@recipe("Stochastic against batch descent")
def test_four_solvers(lesson):
    optimum, losses = lesson.estimates("sklearn"), {}
    without_plot(lesson.project)
    lesson.run()
    lesson.run()
    page = (lesson.project.root / "dvc_plots/index.html").read_text(encoding="utf-8")
    (plot,) = (each for each in page.split("<script") if '"title": "Training loss"' in each)
    for number, solver in enumerate(["gd", "sgd", "momentum", "adam"], 1):
        name = f"solver-{number}"
        assert f'"solver": "{solver}"' in lesson.stored(name, "models/gd.json")
        losses[solver], table = (
            pd.read_csv(io.StringIO(lesson.stored(name, f"reports/{file}.csv")))
            for file in ("loss", "coefficients")
        )
        assert plot.count(f'"rev": "{name}"') == len(losses[solver])
        np.testing.assert_allclose(table.query("model == 'gd'").estimate, optimum, atol=0.01)
    assert (losses["sgd"].loss[1:6] < losses["gd"].loss[1:6]).all()


def leaderboard(printed, *keys):
    """A sweep's table: each run's mark, log-loss, accuracy and values of these params."""
    rows = [
        [line[0], *map(float, line[1:].split()[1:3])]
        + [int(re.search(rf"{key}=(\d+)", line)[1]) for key in keys]
        for line in printed.splitlines()
        if f"{keys[0]}=" in line
    ]
    return pd.DataFrame(rows, columns=["mark", "log_loss", "accuracy", *keys])


@recipe("Harder data")
def test_harder_data(lesson):
    without_plot(lesson.project)
    runs = leaderboard(lesson.run(), "n_classes", "n_clusters_per_class")
    assert list(runs.mark == "?") == list(runs.n_classes == 4)
    means = runs.groupby(["n_classes", "n_clusters_per_class"])[["accuracy", "log_loss"]].mean()
    for axis in (0, 1):
        accuracy, log_loss = np.diff(means.to_numpy().reshape(2, 2, 2), axis=axis).T
        assert accuracy.max() < 0 < log_loss.min()


@recipe("Sex from height, weight and jump")
def test_body(lesson):
    runs = leaderboard(lesson.run(), "degree")
    assert (list(runs.mark), list(runs.degree)) == (["*", " "], [2, 1])
    lesson.shows(runs[["log_loss", "accuracy"]], "0.51", "0.72", "0.58", "0.67")
    lesson.run()
    assert "height:jump" in set(lesson.project.csv("reports/coefficients.csv").term)
    assert np.linalg.matrix_rank(lesson.boundary("gd"), rtol=1e-4) == 3  # not a straight line


@recipe("Curves that the data choose")
def test_body_with_splines(lesson):
    lesson.run()
    lesson.shows(lesson.metrics("gd", "log_loss", "accuracy"), "0.46", "0.77")
    shapes = lesson.project.csv("reports/effects.csv").set_index("effect")["shape"]
    assert shapes[["jump", "height", "weight"]].tolist() == ["linear", "curve", "curve"]
    assert shapes[shapes == "pair"].index.tolist() == ["height:jump"]


@recipe("A growth curve")
def test_growth(lesson):
    for people, degree in ((10, 2), (30, 2), (2000, 5)):
        assert f"degree {degree} (chosen by cross-validation) on {people:,} simul" in lesson.run()
        curve = load_model(lesson.project.root / "models/polyfit.json")
        at_21, at_25 = curve.predict([21, 25])
        assert at_21 - at_25 > 5 if degree == 2 else abs(at_21 - at_25) < 2
    assert curve.x_range == (6, 25)
    few, *_, many = curve.learning_curve
    assert few.best_degree < many.best_degree
    assert few.rmse - few.train_rmse > 10 * abs(many.rmse - many.train_rmse)
    assert all(lesson.axes(figure).lines for figure in ("degree_curve", "learning_curve"))


@recipe("The majority-class trap")
def test_majority_trap(lesson):
    names = ("accuracy", "recall", "specificity", "f1", "auc", "precision")
    assert re.search(r"majority +0.970", lesson.run())
    for model in ("gd", "sklearn"):
        np.testing.assert_allclose(lesson.estimates(model), [np.log(97 / 3), 0, 0], atol=1e-4)
        found = lesson.metrics(model, *names)
        assert found == pytest.approx([0.97, 1, 0, 194 / 197, 0.5, 0.97], abs=1e-6)
    lesson.shows(found[3], "0.98477")
    assert "precision is undefined" in lesson.run()
    assert lesson.metrics("gd", *names) == [0.03, 0, 1, 0, 0.5, None]


@recipe("Discriminative or generative")
def test_generative(lesson):
    values, benign = load_breast_cancer(return_X_y=True)
    for peer, log_loss in ((LinearDiscriminantAnalysis(), "0.153"), (GaussianNB(), "0.658")):
        lesson.run()
        lesson.shows(lesson.metrics("gd", "accuracy", "log_loss"), "0.982", "0.060")
        lesson.shows(found := lesson.metrics("sklearn", "accuracy", "log_loss"), "0.953", log_loss)
        test = pd.read_parquet(lesson.project.root / "data/split.parquet").fold.to_numpy() < 0
        scaled = values / values[~test].std(axis=0)
        probabilities = peer.fit(scaled[~test], benign[~test]).predict_log_proba(scaled[test])
        assert found[1] == pytest.approx(-np.choose(benign[test], probabilities.T).mean(), rel=1e-4)
