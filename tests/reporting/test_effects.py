"""What the report says of each effect, against the model's own predictions."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from harness import Project, table_b
from logitlab import load_model
from logitlab.base import paths
from logitlab.data.dataset import Dataset
from logitlab.data.schema import Schema
from logitlab.evaluation.coefficients import trend
from logitlab.reporting.findings import Findings, conclusion
from logitlab.reporting.numerals import odds_ratio, percent
from logitlab.reporting.report import write_report
from reporting.curved import CURVED, curved_table
from reporting.drawn import draw, lines

pytestmark = pytest.mark.filterwarnings("error:Glyph", "ignore:.*extrapolated")

COURSES = {"rising": ("rises", None), "peak": ("rises", "falls")}
COURSES |= {"falling": ("falls", None), "valley": ("falls", "rises")}
LINEAR = {"polyfit.x": None, "plot.concepts": False, "split.test_size": 0, "model.l2": 0}


def words(project):
    """The text of each row of "What matters", by its column."""
    page = (project.root / paths.REPORT).read_text(encoding="utf-8")
    rows = re.findall(r'<tr><th>([^<]*)<span class="bar".*?<td>(.*?)</td>', page, re.DOTALL)
    return {
        name: " ".join(html.unescape(re.sub("<.*?>", "", text.replace("</p>", " "))).split())
        for name, text in rows
    }


def log_odds(project, table, of="1", against="0", **values):
    """Return the log-odds of the table's first row, given these values."""
    rows = pd.DataFrame(table.iloc[0].to_dict() | values)
    found = load_model(project.root / paths.CLASSIFIER).predict(rows, allow_drift=True)
    return np.log(found[f"probability_{of}"] / found[f"probability_{against}"]).to_numpy()


def whole_effect(project, table, column, values, of="1", against="0"):
    """Return the mean log-odds of all rows when the column is given each value in turn."""
    rows = pd.concat([table.assign(**{column: value}) for value in values])
    found = load_model(project.root / paths.CLASSIFIER).predict(rows, allow_drift=True)
    logits = np.log(found[f"probability_{of}"] / found[f"probability_{against}"]).to_numpy()
    return logits.reshape(len(values), -1).mean(axis=1)


def value_of(text):
    text = text.replace(",", "").replace("−", "-")
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return pd.Timestamp(text)
    return float(text) if re.fullmatch(r"-?[\d.]+", text) else text


def titled(figures, title):
    (canvas,) = (each for each in figures.values() if each.title == title)
    return canvas


def ticks(axis):
    labels = [tick.get_text() for tick in axis.get_ticklabels()]
    return dict(zip(labels, axis.get_ticklocs(), strict=True))


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    project = Project.copy_to(tmp_path_factory.mktemp("curved"))
    return project, draw(project.use(curved_table()).set(CURVED))


def test_each_curve_and_pair_has_a_figure_and_words_in_the_order_of_importance(curved):
    project, figures = curved
    effects = project.csv(paths.EFFECTS).assign(effect=lambda t: t.effect.str.replace(":", " × "))
    assert list(words(project)) == effects.effect.tolist()
    shaped = effects[effects["shape"].isin(["curve", "pair"])]
    assert len(shaped) >= 5
    assert [figures[f"effect_{at + 1}"].title for at in shaped.index] == shaped.effect.tolist()
    assert not {"loss", "boundary", "scores", "confusion_sklearn"} & set(figures)


def test_a_skewed_curve_is_not_squashed_and_its_bars_count_the_rows(curved):
    (project, figures), table = curved, curved_table()
    canvas = titled(figures, "income")
    x, y = lines(canvas, "effect").T
    places, incomes = np.array([(at, value_of(n)) for n, at in ticks(canvas.axes.xaxis).items()]).T
    predicted, drawn = whole_effect(project, table, "income", incomes), np.interp(places, x, y)
    np.testing.assert_allclose(np.diff(drawn), np.diff(predicted), atol=0.02)
    assert 0.1 < np.mean(table.income < incomes[1]) < 0.7

    (bars,) = (each for each in canvas.axes.collections if each.get_gid() == "rows")
    outline = bars.get_paths()[0].vertices
    is_top = (np.diff(outline[:, 0]) != 0) & (outline[1:, 1] > 0)
    middles, heights = (outline[1:, 0] + outline[:-1, 0])[is_top] / 2, outline[1:, 1][is_top]
    below = heights[middles < places[2]].sum() / heights.sum()
    inside = table.income[table.income.between(incomes[0], incomes[-1])]
    assert below == pytest.approx(np.mean(inside < incomes[2]), abs=0.005)


@pytest.fixture(scope="module")
def shaped(tmp_path_factory):
    """A fall that is soon over, a rare leap, a peak, a count with a code, and levels in a pair."""
    random, rows = np.random.default_rng(0), 6000
    table = pd.DataFrame(
        {"tenure": random.integers(0, 73, rows), "late": random.poisson(0.1, rows)}
    )
    table["debt"], table["age"] = random.normal([33, 50], [6, 10], (rows, 2)).round().T
    table["months"] = np.where(random.random(rows) < 0.2, -7, random.integers(0, 12, rows))
    table["plan"] = random.choice(["monthly", "yearly", "long"], rows, p=[0.5, 0.3, 0.2])
    logits = 4 * np.exp(-table.tenure / 6) + (table.debt - 42).clip(0, 6) + table.late
    logits += 2.5 * (table.months == -7) + 0.1 * table.months.clip(0) - ((table.age - 50) / 12) ** 2
    logits += table.plan.map({"monthly": 0, "yearly": -1, "long": -2})
    logits += (table.plan == "long") * (table.months.clip(0) - 5) / 4
    table["label"] = (logits + random.logistic(size=rows) > 0).astype(int)
    settings = {"model.splines": ["tenure", "debt", "age"], "data.special": {"months": [-7]}}
    settings |= {"model.interactions": [["months", "plan"]], "split.test_size": 0}
    project = Project.copy_to(tmp_path_factory.mktemp("shaped")).use(table)
    return project, draw(project.set(CURVED | settings)), table


def test_each_sentence_names_the_main_feature_of_the_truth(shaped):
    said = words(shaped[0])
    start, end = re.search(
        r"falls as tenure rises.* between (\d+) and (\d+)", said["tenure"]
    ).groups()
    assert int(start) <= 2 < int(end) <= 20
    start, end = re.search(r"rise.* between (\d+) and (\d+)", said["debt"]).groups()
    assert 39 <= int(start) < int(end) <= 56
    top = re.search(r"rises as age rises to (\d+), and then falls", said["age"])[1]
    assert int(top) == pytest.approx(50, abs=5)
    assert said["late"].startswith("Risk rises as late rises. With 1 more, ")
    assert "highest where plan is monthly, and lowest where it is long" in said["plan"]


@pytest.mark.parametrize("fixture", ["curved", "shaped"])
def test_each_sentence_agrees_with_its_figure_and_with_the_mean_prediction(request, fixture):
    project, figures, *table = request.getfixturevalue(fixture)
    table, compared = table[0] if table else curved_table(), 0
    trends = project.csv(paths.EFFECTS).set_index("effect").trend
    for name, text in words(project).items():
        if " × " in name:
            canvas = titled(figures, name)
            cells = canvas.axes.collections[0].get_array()
            verb, across, down, ratio = re.match(
                r"Together they (\w+) risk most where \w+ is (.+) and \w+ is (.+)\. "
                r"The odds there are (\S+)",
                text,
            ).groups()
            cell = cells[ticks(canvas.axes.yaxis)[down], ticks(canvas.axes.xaxis)[across]]
            assert abs(cell) == np.abs(cells).max()
            assert (verb, ratio) == ("raise" if cell > 0 else "lower", odds_ratio(cell))
            continue
        pattern = r"odds (?:at|for) (\S+) are (\S+) times those (?:at|for) (\S+?)(?:\.| \()(?!\d)"
        for case, ratio, against in re.findall(pattern, text):
            effect = whole_effect(project, table, name, [value_of(against), value_of(case)])
            assert np.log(value_of(ratio)) == pytest.approx(effect[1] - effect[0], abs=0.07), text
            compared += 1
        if "See the figure" in text:
            y = lines(titled(figures, name), "effect")[:, 1]
            slack = 0.1 * np.ptp(y) if "On the whole" in text else 0.002
            rises, falls = (
                (y - np.minimum.accumulate(y)).max(),
                (np.maximum.accumulate(y) - y).max(),
            )
            course = re.match(
                r"(?:On the whole, r|R)isk (\w+)(?:.*?and then (\w+))?", text
            ).groups()
            assert (rises > slack) == bool({"rises", "goes"} & set(course)), text
            assert (falls > slack) == bool({"falls", "goes"} & set(course)), text
            if "the average over" not in text and "On the whole" not in text:
                assert COURSES.get(trends[name], ("goes", None)) == course
    assert compared >= 4


@pytest.mark.parametrize(
    ("heights", "course"),
    [
        ([0, 0, 1, 0.999, 2, 2], "rising"),
        ([3, 3.001, 1, 1], "falling"),
        ([0, 2, 2, 1], "peak"),
        ([1, 0.99, 5], "valley"),
        ([0, 1, 0, 1], None),
        ([0, 0.001, 0], None),
    ],
)
def test_a_trend_passes_over_flat_stretches(heights, course):
    assert trend(np.array(heights)) == course


def test_trends_and_words_are_of_the_positive_class_whichever_is_the_reference(project):
    settings = {"model.splines": ["a"], "data.reference": {"label": "1"}}
    draw(project.use(table_b(2000)).set(LINEAR | settings))
    assert project.csv(paths.EFFECTS).set_index("effect").trend.fillna("").to_dict() == {
        "a": "rising",
        "b": "",
    }
    assert words(project)["a"].startswith("Risk rises as a rises")
    ratio, low, high = re.search(
        r"are (\S+) .* allow (\S+) to (\S+)\)", words(project)["b"]
    ).groups()
    assert float(low) < float(ratio) < float(high) < 1


def test_a_date_is_shown_as_one_and_its_missing_values_beside_it(curved):
    project, figures = curved
    canvas = titled(figures, "day")
    *dates, last = ticks(canvas.axes.xaxis)
    assert last == "missing"
    assert re.fullmatch(r"(202\d-\d\d-\d\d)+", "".join(dates))
    x, y = lines(canvas, "effect").T
    day = pd.Timestamp("2021-06-01")
    there, missing = log_odds(project, curved_table(), day=[day, pd.NaT])
    drawn = lines(canvas, "codes")[0, 1] - np.interp(day.timestamp() / 86_400, x, y)
    assert drawn == pytest.approx(missing - there, abs=1e-3)


def test_a_heat_map_holds_what_the_pair_adds_and_its_columns_say_so(curved):
    project, figures = curved
    canvas = titled(figures, "area × plan")
    areas, plans = ticks(canvas.axes.xaxis), ticks(canvas.axes.yaxis)
    cells = canvas.axes.collections[0].get_array()
    cases = {"area": ["north", "south"] * 2, "plan": ["A", "A", "C", "C"]}
    drawn = [cells[plans[plan], areas[area]] for area, plan in zip(*cases.values(), strict=True)]
    signs = np.array([1, -1, -1, 1])
    assert signs @ drawn == pytest.approx(signs @ log_odds(project, curved_table(), **cases), 1e-3)
    assert signs @ drawn == pytest.approx(3, abs=1)
    assert "the average over plan" in words(project)["area"]


def test_a_straight_side_of_a_pair_is_shown_at_usual_values(curved):
    project, figures = curved
    canvas = titled(figures, "age × plan")
    ages, plans = list(map(float, ticks(canvas.axes.xaxis))), ticks(canvas.axes.yaxis)
    cells = canvas.axes.collections[0].get_array()
    assert 18 <= ages[0] < ages[-1] <= 79
    of_a, of_b = (log_odds(project, curved_table(), age=ages, plan=plan) for plan in "AB")
    drawn = cells[plans["B"]] - cells[plans["A"]]
    np.testing.assert_allclose(np.diff(drawn), np.diff(of_b - of_a), atol=1e-3)


NAMED = {"model.splines": ["income", "day"], "model.interactions": [["age", "plan"]]}
ODD_EFFECTS = {
    "named, without a penalty": (lambda t: t, NAMED | {"model.l2": 0}),
    "named, with a lasso": (lambda t: t, NAMED | {"model.l2": 0, "model.l1": 3}),
    "dates and many long levels in pairs": (
        lambda t: t.assign(plan=[f"{'long ' * 9}{n % 30}" for n in t.index]),
        {"model.interactions": [["plan", "day"], ["day", "income"], ["age", "plan"]]},
    ),
    "huge, tiny and two-valued": (
        lambda t: t.assign(income=t.income * 1e9, age=5000 + t.age / 1e4, plan=1 + (t.plan == "B")),
        {},
    ),
    "names as text": (
        lambda t: t.rename(columns={"income": "=$年_$" + "W" * 60, "area": "<b>:x"}),
        {},
    ),
}


@pytest.mark.parametrize("case", ODD_EFFECTS)
def test_odd_curves_and_pairs_are_drawn_tidily(project, case):
    change, settings = ODD_EFFECTS[case]
    figures = draw(project.use(change(curved_table(2000))).set(CURVED | settings))
    shaped = project.csv(paths.EFFECTS)["shape"].isin(["curve", "pair"])
    assert sum(name.startswith("effect_") for name in figures) >= shaped.sum() > 2


def test_several_classes_name_the_two_that_an_effect_sets_apart(project):
    table = curved_table(edges=(-1, 1))
    figures = draw(project.use(table).set(CURVED))
    assert [key for key, _ in titled(figures, "day").keys] == ["0", "1", "2"]
    assert re.search("odds of (2 against 0|0 against 2)", titled(figures, "area × plan").note)
    pattern = (
        r".*he chance of “(\d)” against “(\d)” .* odds at (\S+) are (\S+) times those at ([\d,]+)"
    )
    *classes, case, ratio, against = re.match(pattern, words(project)["income"]).groups()
    effect = whole_effect(project, table, "income", [value_of(against), value_of(case)], *classes)
    assert value_of(ratio) == pytest.approx(np.exp(effect[1] - effect[0]), rel=0.06)


def test_figure_and_words_give_the_same_ratios_for_a_round_step_and_a_named_level(project):
    table = table_b(2000).assign(a=lambda t: 2000 * t.a, b=lambda t: np.where(t.b > 0, "hi", "lo"))
    odds = draw(project.use(table).set(LINEAR | {"data.reference": {"b": "lo"}}))["odds_ratios"]
    step = np.diff(log_odds(project, table, a=[0, 2000]))[0]
    level = np.diff(log_odds(project, table, b=["hi", "lo"]))[0]
    np.testing.assert_allclose(lines(odds, "odds")[:, 0], [step, level])
    ratios = [f"{np.exp(each):#.2g}" for each in (step, level)]
    shown = [text.get_text() for text in odds.axes.texts]
    assert shown == ["a: 2000 more", ratios[0], "b: lo vs hi", ratios[1]]
    assert f"With 2000 more, the odds are {ratios[0]} times as high (" in words(project)["a"]
    assert f"The odds for lo are {ratios[1]} times those for hi (" in words(project)["b"]
    places = ticks(odds.axes.xaxis)
    assert min(places.values()) < 0 < max(places.values())
    np.testing.assert_allclose(np.log(list(map(float, places))), list(places.values()), atol=0.01)


@pytest.mark.parametrize("terms", [{"model.interactions": [["a", "b"]]}, {"model.degree": 2}])
def test_a_column_in_a_product_gets_its_whole_effect(project, terms):
    table = table_b(1000).assign(a=lambda t: t.a + 3, b=lambda t: t.b + t.a * t.label / 4)
    draw(project.use(table).set(LINEAR | terms))
    text = words(project)["b"]
    ratio = value_of(re.search(r"are (\S+) times", text)[1])
    values = [0, *re.findall(r"With (\S+) more", text)]
    values = re.findall(r" at (\S+?)\.? ", f"{text} ")[::-1] or values
    effect = whole_effect(project, table, "b", [value_of(str(each)) for each in values])
    assert np.log(ratio) == pytest.approx(effect[1] - effect[0], abs=0.06)


def test_a_code_is_given_with_its_column_and_a_required_direction_is_named(project, shaped):
    table = shaped[2][["months", "label"]]
    draw(project.use(table).set(LINEAR | {"data.special": {"months": [-7]}}))
    text = words(project)["months"]
    assert "above all, it is higher for the code −7" in text
    ratio, mean = re.search(r"code −7 are (\S+) times those at the mean, (\S+) \(", text).groups()
    assert ratio == odds_ratio(np.diff(log_odds(project, table, months=[float(mean), -7]))[0])
    model = project.json(paths.CLASSIFIER)
    model["fit"]["settings"]["monotone"] = {"months": "up"}
    (project.root / paths.CLASSIFIER).write_text(json.dumps(model))
    assert "requires that it only goes up" in words(project.run("plot"))["months"]


def test_the_page_says_which_rows_the_split_keeps_together(project):
    table = table_b().assign(a=lambda t: t.index // 4, b=lambda t: t.index // 8)
    project.use(table).set({"polyfit.x": None, "split.method": "group", "split.group": ["a", "b"]})
    page = (project.run(until="plot").root / paths.REPORT).read_text(encoding="utf-8")
    assert "Rows with the same “a”, “b” are taken to be of one" in page.partition("</header>")[0]


@pytest.mark.parametrize(
    ("ratio", "digits", "text"),
    [
        (4.44, 2, "4.4"),
        (1.07, 2, "1.07"),
        (1.000312, 3, "1.00031"),
        (2641220, 2, "2,600,000"),
        (2e-9, 2, "2.0×10⁻⁹"),
    ],
)
def test_no_odds_ratio_is_rounded_to_no_effect(ratio, digits, text):
    assert odds_ratio(np.log(ratio), digits) == text


def test_no_share_is_rounded_up_to_perfect():
    assert percent(1 - 7 / 20_000) == "99.965%"


def test_a_report_can_be_written_from_outside_its_project(curved, tmp_path):
    root = curved[0].root
    schema = Schema.model_validate_json((root / paths.SCHEMA).read_bytes())
    found = Findings.read(root)
    dataset = Dataset.open(root / paths.TABLE, schema, root / paths.SPLIT)
    write_report(found, dataset, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_bytes() == (root / paths.REPORT).read_bytes()
    assert conclusion(found)[0] == "The model is clearly better than guessing."


@pytest.mark.parametrize(
    ("change", "opening"),
    [
        (lambda t: t.assign(label=t.index % 2), "These rows don't show"),
        (
            lambda t: t.assign(refund=t.label),
            "Don't rely on this model yet: the checks found target",
        ),
        (
            lambda t: t.assign(label=(t.index % 5 > 0) | (t.label > 0)),
            "The model ranks rows better",
        ),
    ],
)
def test_the_conclusion_claims_no_more_than_the_rows_show(project, change, opening):
    project.use(change(table_b(1500))).set({"polyfit.x": None}).run()
    assert conclusion(Findings.read(project.root))[0].startswith(opening)


def test_a_pair_says_how_many_rows_its_darkest_cell_has(curved):
    text, table = words(curved[0])["area × plan"], curved_table()
    area, plan = re.search(r"area is (\w+) and plan is (\w)", text).groups()
    share = ((table.area == area) & (table.plan == plan)).mean()
    assert f"That cell has {share:.0%} of the rows." in text


def test_a_flag_in_a_pair_is_read_only_at_its_two_values(project):
    table = curved_table().assign(area=lambda t: (t.area == "north").astype(int))
    draw(project.use(table).set(CURVED))
    assert re.search(r"where area is [01] and plan is A", words(project)["area × plan"])


@pytest.mark.parametrize(("leap", "is_tail_named"), [(2, False), (0, True)])
def test_a_thin_tail_is_named_only_if_little_else_moves(project, leap, is_tail_named):
    random, rows = np.random.default_rng(0), 20_000
    debt = np.where(random.random(rows) < 0.008, random.uniform(50, 110, rows), 0)
    debt = np.maximum(debt, random.uniform(10, 50, rows)).round(1)
    logits = leap * (debt > 40) + 0.08 * (debt - 50).clip(0) - 3
    table = pd.DataFrame({"debt": debt, "label": (logits + random.logistic(size=rows) > 0) * 1})
    draw(project.use(table).set(LINEAR | {"model.l2": "auto", "model.splines": ["debt"]}))
    end = float(re.search(r"The odds at (\S+) are", words(project)["debt"])[1])
    assert end > 55 if is_tail_named else 40 <= end < 45


def test_a_line_that_its_required_direction_holds_flat_is_not_said_to_move(project):
    settings = {"model.l2": 1, "model.monotone": {"a": "down"}}
    draw(project.use(table_b(1000)).set(LINEAR | settings))
    text = words(project)["a"]
    assert text.startswith("Risk hardly changes with a. With 1 more, the odds are 1.0 times")
    assert "The model is constrained, and differs" in text


def test_a_pair_of_two_lines_is_mapped_where_its_rows_are(project):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000, 2)).round(2), columns=["a", "b"])
    table["label"] = (table.a * table.b + random.logistic(size=2000) > 0) * 1
    axes = titled(draw(project.use(table).set(CURVED)), "a × b").axes
    for axis in (axes.xaxis, axes.yaxis):
        assert sum(abs(value_of(name)) < 1.5 for name in ticks(axis)) >= 5


def test_a_level_that_several_columns_share_is_counted_once(project):
    random, rows = np.random.default_rng(0), 6000
    line = random.choice(["copper", "fibre", "none"], rows, p=[0.3, 0.5, 0.2])
    extras = np.where(line == "none", "no line", random.choice(["no", "no", "yes"], (4, rows)))
    logits = -1.0 * (line == "copper") - 2.0 * (line == "none") - 0.25 * (extras == "yes").sum(0)
    table = pd.DataFrame({"line": line, **{f"extra_{at}": each for at, each in enumerate(extras)}})
    table["label"] = (logits + random.logistic(size=rows) > 0) * 1
    draw(project.use(table).set(LINEAR | {"model.l2": 1}))
    said = words(project)
    assert "highest where line is fibre, and lowest where it is none" in said["line"]
    ratio = float(re.search(r"for fibre are (\S+) times those for none", said["line"])[1])
    assert np.log(ratio) == pytest.approx(2, abs=0.3)
    assert "The rows give this no interval" in said["line"]
    assert "lowest where it is yes" in said["extra_0"]
    assert "no line is the same as line=none, and is counted there" in said["extra_0"]


def test_a_blank_that_never_comes_alone_is_not_called_the_main_effect(project):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(3000, 2)), columns=["lines", "arrears"])
    kind = random.choice(["whole", "no arrears", "no file"], 3000, p=[0.7, 0.15, 0.15])
    # Rows without a file have the usual risk, so their two blanks' terms cancel.
    frame["label"] = 1 * (
        random.logistic(size=3000) < 0.2 * frame.lines - 3 * (kind == "no arrears")
    )
    frame.loc[kind != "whole", "arrears"] = np.nan
    frame.loc[kind == "no file", "lines"] = np.nan
    said = words(project.use(frame).set(LINEAR | {"model.l2": 1}).run().run("plot"))
    assert "above all" not in said["lines"]
    assert 'also lack "arrears"' in said["lines"]
    assert "above all, it is lower for a missing value" in said["arrears"]
