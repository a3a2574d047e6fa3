"""What the figures show, read back from matplotlib and checked against independent answers."""

import io
import shutil
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from PIL import Image
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from harness import Project, table_b
from logitlab import load_model
from logitlab.reporting import report
from logitlab.reporting.canvas import RC, Canvas, Lettering
from reporting.drawn import assert_tidy, draw, files, lines, marks, texts

# matplotlib only warns when it draws an empty box for a character.
pytestmark = pytest.mark.filterwarnings("error:Glyph")

PLAIN = {"polyfit.x": None}
ALWAYS = {"data", "boundary", "loss", "roc", "precision_recall", "calibration"}
ALWAYS |= {"confusion_gd", "confusion_sklearn"}
CURVES = {"polynomial", "degree_curve", "learning_curve"}
CONCEPTS = {f"concept_{name}" for name in ("sigmoid", "log_odds", "losses", "convexity")}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    project = Project.copy_to(tmp_path_factory.mktemp("example"))
    return project, draw(project, concepts=True)


def test_the_example_has_every_figure_and_calls_its_rows_simulated(example):
    project, figures = example
    assert set(figures) == ALWAYS | CURVES | CONCEPTS | {"odds_ratios", "decision_curve"}
    assert all("simulated" in figures[name].note for name in set(figures) - CONCEPTS)
    assert all(np.asarray(Image.open(file).convert("L")).std() > 5 for file in files(project))


def test_the_data_figure_holds_each_row_once(example):
    x, _ = make_classification(100, 2, n_redundant=0, n_clusters_per_class=1, random_state=8)
    np.testing.assert_allclose(sorted(marks(example[1]["data"]).tolist()), sorted(x.tolist()))


def test_the_polynomial_is_the_least_squares_cubic_with_a_band_that_widens(example):
    project, figures = example
    height, weight = np.loadtxt(project.root / "data/data.txt", skiprows=1).T[:2]
    x, y = lines(figures["polynomial"], "curve").T
    np.testing.assert_allclose(y, np.polynomial.Polynomial.fit(height, weight, 3)(x))
    straight = figures["polynomial"].axes.lines[2].get_ydata()
    np.testing.assert_allclose(straight, np.polyval(np.polyfit(height, weight, 1), x))
    assert x.min() <= 150 < 200 <= x.max()

    band = pd.DataFrame(figures["polynomial"].axes.collections[0].get_paths()[0].vertices)
    widths = band.groupby(0)[1].agg(np.ptp)
    assert widths.iloc[-1] > 5 * np.interp(np.median(height), widths.index, widths)


def test_the_concept_figure_shows_that_only_squared_error_bends_both_ways(example):
    entropy, squared, chord = example[1]["concept_convexity"].axes.lines
    assert np.diff(entropy.get_ydata(), 2).min() > 0
    assert np.diff(squared.get_ydata(), 2).min() < 0
    middle = chord.get_xydata().mean(axis=0)
    assert middle[1] < np.interp(middle[0], *squared.get_data())


def test_another_process_writes_the_same_bytes_with_light_imports(example, tmp_path):
    other = Project(shutil.copytree(example[0].root, tmp_path / "other"))
    (other.root / "reports/report.html").unlink()
    (other.root / "reports/figures/stale.png").touch()
    (other.root / "matplotlibrc").write_text("lines.linewidth: 9\nfont.family: serif\n")
    log = other.shell(sys.executable, "-X", "importtime", "src/plot.py").stderr

    def written(project):
        paths = [*files(project), project.root / "reports/report.html"]
        return {path.name: path.read_bytes() for path in paths}

    assert written(other) == written(example[0])
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"pandas", "scipy", "sklearn", "dvc", "matplotlib.pyplot"}


def test_two_boundaries_differ_and_lie_at_the_log_odds_of_the_threshold(project):
    project.set(PLAIN | {"split.test_size": 0, "evaluate.threshold": 0.6})
    project.set({"model.l2": 0, "model.standardize": False, "train_gd.learning_rate": 0.01})
    project.set({"train_gd.init": [1.13478349, -0.50473325, 0.82110716]})
    figures = draw(project.set({"train_sklearn.C": 1, "train_sklearn.solver": "lbfgs"}))
    for model, (intercept, *slopes) in {
        "gd": (-2.89078506, -11.00891541, 3.72092855),
        "sklearn": (-0.36834112, -2.85447232, 1.14461041),
    }.items():
        logits = intercept + lines(figures["boundary"], model) @ slopes
        np.testing.assert_allclose(logits, np.log(1.5), atol=1e-4)
    assert set(figures) == ALWAYS | {"decision_curve"}  # separated classes have no odds ratios
    assert "logitlab (not converged)" in texts(figures["boundary"])
    assert "none held out" in figures["roc"].note
    assert figures["loss"].axes.lines[0].get_xydata()[-1] == pytest.approx((10_000, 0.00048805126))


def test_curves_counts_and_a_curved_boundary_match_the_predictions(project):
    table = table_b(150) * [10, 1, 1]
    figures = draw(project.use(table).set(PLAIN | {"split.test_size": 0, "model.degree": 2}))
    model = load_model(project.root / "models/classifier.json")
    probabilities = model.predict(table)["probability_1"]

    border = pd.DataFrame(lines(figures["boundary"], "gd"), columns=["a", "b"])
    np.testing.assert_allclose(model.predict(border)["probability_1"], 0.5, atol=1e-3)
    x, y = figures["roc"].axes.lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(table.label, probabilities), abs=1e-3)
    x, y = figures["precision_recall"].axes.lines[0].get_data()
    area = average_precision_score(table.label, probabilities)
    assert np.diff(x) @ y[1:] == pytest.approx(area, abs=1e-3)
    counts = [int(text.get_text()) for text in figures["confusion_gd"].axes.texts]
    assert counts == confusion_matrix(table.label, probabilities >= 0.5).ravel().tolist()


def test_more_columns_get_the_most_telling_plane_and_an_exact_view_of_the_scores(project):
    table = table_b()
    table.insert(0, "noise", np.random.default_rng(1).standard_normal(len(table)))
    figures = draw(project.use(table).set(PLAIN))
    assert {"a", "b"} <= set(texts(figures["boundary"]))
    assert "slice" in figures["boundary"].note
    probabilities = load_model(project.root / "models/classifier.json").predict(table)[
        "probability_1"
    ]
    drawn = np.sort(marks(figures["scores"])[:, 0])
    np.testing.assert_allclose(
        drawn, np.sort(np.log(probabilities / (1 - probabilities))), atol=1e-6
    )


def test_the_chosen_degree_and_penalty_are_marked_on_their_curves(project):
    project.set({"model.l2": "auto", "polyfit.degree": "auto"})
    figures = draw(project.set({"polyfit.x": "age", "polyfit.y": "height"}))
    (ring,) = lines(figures["degree_curve"], "degree").tolist()
    assert ring in figures["degree_curve"].axes.lines[0].get_xydata().tolist()
    assert ring[0] == len(project.csv("reports/polynomial.csv")) - 1
    assert marks(figures["penalty"])[0, 0] == project.json("reports/summary.json")["l2"]


def test_many_rows_give_small_figures_that_say_what_was_sampled(project):
    table = table_b(60_000)
    table = table[(table.label == 0) | (table.index % 100 == 0)]
    project.use(table).set({"train_sklearn.max_rows": 5000})
    figures = draw(
        project.set({"polyfit.path": "data/own.csv", "polyfit.x": "a", "polyfit.y": "b"})
    )
    for name in ("data", "boundary", "polynomial"):
        assert 1000 < len(marks(figures[name])) <= 3000
        assert "seeded sample of" in figures[name].note
    assert f"{len(marks(figures['data'])):,} of the {len(table):,}" in figures["data"].note
    assert "rare classes over-represented" in figures["data"].note
    assert "scikit-learn on a sample" in texts(figures["boundary"])
    assert max(file.stat().st_size for file in files(project)) < 300_000


def test_twenty_classes_name_their_regions_and_their_weakest_curves(project):
    sizes = {"n_samples": 1000, "n_features": 6, "n_informative": 6, "n_classes": 20}
    project.set({f"generate.classification.{key}": size for key, size in sizes.items()})
    figures = draw(project.set(PLAIN))
    scores = project.json("reports/summary.json")["gd"]["per_class"]
    weakest = sorted(scores, key=lambda name: scores[name]["auc"]["value"])[:4]
    assert [key.partition(":")[0] for key, _ in figures["roc"].keys[:4]] == weakest
    assert len(figures["roc"].axes.lines) == 20 + 1  # and chance
    regions = [text.get_text() for text in figures["boundary"].axes.texts]
    assert 3 < len(regions) == len(set(regions) & set(scores))


ODD_TABLES = {
    "one column": (lambda t: t.drop(columns="b"), {}),
    "only levels": (lambda t: t.assign(a=np.where(t.a > 0, "up", "down")).drop(columns="b"), {}),
    "a reference class": (lambda t: t.assign(label=t.index % 3), {"model.l2": 0}),
    "no effect left": (lambda t: t, {"model.l1": 1e4}),
    "huge and nearly constant": (lambda t: t.assign(a=t.a * 1e9, b=5000 + t.b / 1e4), {}),
    "dates and missing values": (
        lambda t: t.assign(
            a=pd.Timestamp("2024-01-01") + pd.to_timedelta((200 * t.a).round(), "D"),
            b=t.b.mask(t.index % 5 == 0),
        ),
        {"train_sklearn.model": "naive_bayes"},
    ),
    "forty long class names": (
        lambda t: t.assign(
            label=[f"{'a long name ' * 9}{n // 10}" for n in t.a.rank().astype(int) - 1]
        ),
        {},
    ),
}


@pytest.mark.parametrize("case", ODD_TABLES)
def test_odd_tables_are_drawn_tidily(project, case):
    change, settings = ODD_TABLES[case]
    assert set(draw(project.use(change(table_b())).set(PLAIN | settings))) >= ALWAYS


def test_names_are_drawn_as_text(project):
    names = ["cost_$_per_$", "<b>x</b>", "a|b", "=SUM(A1)", r"$\oops{$", "_hidden"]
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 6)), columns=names)
    table["label"] = np.where(table.sum(axis=1) > 0, "=$a_$", "_{0}")
    figures = draw(project.use(table).set(PLAIN))
    assert {f"{name}: 1 more" for name in names} <= set(texts(figures["odds_ratios"]))
    assert {"=$a_$", "_{0}"} <= set(texts(figures["confusion_gd"]))
    assert len(figures["roc"].axes.lines[0].get_xdata()) > 2  # found despite the CSV's escaping


def titled(name):
    def chart(canvas: Canvas):
        canvas.describe("Title", "Note.", canvas.name(name), "y")

    return report.render({"only": chart}, [name])["only"]


@pytest.mark.parametrize("name", ["W" * 60, "i" * 200, "$a$ b " * 30, "_hidden"])
def test_notes_and_legends_of_any_letters_fit(name):
    with matplotlib.rc_context(RC):
        canvas = Canvas(Lettering())
        for _ in range(30):
            canvas.key(canvas.name(name), color="black")
        canvas.describe("Title", f"Some words, {name} and some more words. " * 2, "x", "y")
        canvas.finish().draw_without_rendering()
        assert_tidy(canvas)
    assert texts(canvas).count(canvas.name(name)) >= 24
    assert "and 6 more" in texts(canvas)


def test_chinese_is_drawn_with_an_installed_font():
    if Lettering.covering(["年齢地域"]).stand_ins:
        pytest.skip("no installed font has Chinese characters")
    age, region = titled("年齢"), titled("地域")
    assert not age.stand_ins
    assert age.png != region.png  # as two empty boxes would be


def test_without_a_font_the_file_gets_a_number_and_the_page_keeps_the_text(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    picture = titled("年齢 <b>")
    assert picture.stand_ins == {"年齢": "[1]"}
    assert "年齢 &lt;b&gt;" in picture.svg.decode()
    pixels = [np.asarray(Image.open(io.BytesIO(each.png))) for each in (picture, titled("[1] <b>"))]
    np.testing.assert_array_equal(*pixels)
    assert titled("年齢 <b>") == picture
