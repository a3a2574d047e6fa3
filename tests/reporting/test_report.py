"""reports/report.html, opened in headless Chromium and Firefox, as far as they are installed."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

from harness import Project, table_b
from reporting.curved import CURVED, curved_table

NAMES_OF_BROWSERS = (("chromium", "chromium-browser"), ("firefox", "firefox-esr"))
BROWSERS = [name for names in NAMES_OF_BROWSERS for name in list(filter(shutil.which, names))[:1]]
# Firefox has no --dump-dom, so the page prints its findings and closes its window.
PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    "dom.allow_scripts_to_close_windows": True,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
PLAIN = {"polyfit.x": None, "plot.concepts": False}
NAMES = ["年齢", "cost_$_per_$", "<b>x</b>", "a|b", "=SUM(A1)", "{{ 7 * 7 }}", "wide" * 40]
NAMES += ['"><img src=x onerror="window.ran=1">']
YES, NO = "</script><script>window.ran=1</script>", "否 & <!--"

# The page's policy refuses every request, so each one that it tries is recorded here.
WATCH = """<script>window.faults = [];
addEventListener("securitypolicyviolation", (event) => faults.push("request"));
addEventListener("error", (event) => faults.push(event.message ?? "request"), true);</script>"""
# The page is framed, because headless Chromium has no window as narrow as a phone.
FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><iframe style="border: 0" srcdoc="%s">
</iframe><script>onload = () => setTimeout(() => {
  const frame = document.querySelector("iframe"), view = frame.contentWindow, page = view.document;
  const all = (query) => [...page.querySelectorAll(query)];
  const texts = (query) => all(query).map((each) => each.textContent.trim());
  const spill = (each) => each.scrollWidth - each.clientWidth;
  const folded = () => all("details:not([open])").length, folds = [folded()];
  for (const event of ["beforeprint", "afterprint"]) {
    view.dispatchEvent(new Event(event));
    folds.push(folded());
  }
  all("details").forEach((each) => each.open = true);
  const widths = {};
  for (const width of [320, 375, 1280]) {
    frame.width = width;
    frame.offsetWidth;
    const fitted = all("#metric-table, .matrix, .words, .segments, #gains-table");
    const tables = fitted.map((each) => spill(each.parentNode));
    widths[width] = {page: spill(page.documentElement), tables: Math.max(...tables)};
  }
  frame.width = 390;
  frame.offsetWidth;
  const broken = [], nodes = page.createTreeWalker(page.querySelector("main"), 4);
  while (nodes.nextNode()) {
    for (const word of nodes.currentNode.data.matchAll(/[A-Za-z]+/g)) {
      const range = page.createRange();
      range.setStart(nodes.currentNode, word.index);
      range.setEnd(nodes.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  frame.width = 1280;
  const slider = page.getElementById("threshold"), stops = [];
  const stop = () => [texts("#chosen")[0], texts("#matrix-gd td"), texts("output")];
  const start = stop();
  for (let at = 0; slider && at <= slider.max; at++) {
    slider.value = at;
    slider.dispatchEvent(new Event("input"));
    stops.push(stop());
  }
  const seen = {
    widths, broken, start, stops, folds, faults: view.faults, ran: "ran" in view,
    text: page.body.innerText,
    header: texts("header")[0], headings: texts("h2"), columns: texts("#treatments bdi"),
    segments: all(".segments tbody tr").map((row) => [...row.cells].map((c) => c.innerText)),
    terms: texts("#coefficients tbody th"), classes: texts("#matrix-gd [scope=row]"),
    metrics: all("#metric-table tbody tr").map((row) => [...row.cells].map((c) => c.innerText)),
    images: Object.fromEntries(all("img").map((each) => [each.id, each.naturalWidth])),
    lost_links: all("a").filter((each) => !page.querySelector(each.getAttribute("href"))).length,
  };
  frame.remove();
  document.querySelector("pre").textContent = JSON.stringify(seen);
  if (window.dump) {
    dump(document.querySelector("pre").outerHTML);
    close();
  }
}, 200);</script>"""


def source(project):
    return (project.root / "reports/report.html").read_text(encoding="utf-8")


def browse(page, browser):
    """What the browser makes of the page, with every section open and the slider moved."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "frame.html")
        watched = page.replace("<head>", f"<head>{WATCH}", 1)
        file.write_text(FRAME % html.escape(watched), encoding="utf-8")
        if browser.startswith("firefox"):
            lines = (f'user_pref("{key}", {json.dumps(on)});' for key, on in PREFERENCES.items())
            Path(folder, "user.js").write_text("\n".join(lines))
            options = ["--headless", "--no-remote", "--profile", folder]
        else:
            options = [*FLAGS, *as_root, f"--user-data-dir={folder}/profile"]
            options += ["--hide-scrollbars", "--virtual-time-budget=5000", "--dump-dom"]
        command = [browser, *options, file.as_uri()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    found = re.search("<pre>(.+?)</pre>", done.stdout)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def synthetic(**sizes):
    return PLAIN | {f"generate.classification.{key}": size for key, size in sizes.items()}


def hostile_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((300, len(NAMES))), columns=NAMES)
    table["<i>y</i>"] = np.where(table["年齢"] + random.standard_normal(300) > 0.5, YES, NO)
    table["customer"] = [f"private-{n}" for n in random.permutation(300)]
    return table


def weighted_table():
    return table_b().assign(w=np.random.default_rng(1).integers(1, 9, 400))


SET_UPS = {
    "example": lambda project: project,
    "20 classes": lambda project: project.set(
        synthetic(n_samples=1000, n_features=6, n_informative=6, n_classes=20)
    ),
    "500 terms": lambda project: project.set(
        synthetic(n_samples=800, n_features=500) | {"train_sklearn.max_rows": 300}
    ),
    "curved": lambda project: project.use(curved_table()).set(
        CURVED
        | {"evaluate.by": ["plan"], "evaluate.costs": {"false_negative": 5, "false_positive": 1}}
        | {"evaluate.threshold": "cost"}
    ),
    "long names": lambda project: project.use(
        table_b().rename(columns={"a": "MonthlyChargesIncludingTax", "b": "tenure"})
    ).set(PLAIN),
    "hostile": lambda project: project.use(hostile_table(), "<i>y</i>").set(PLAIN),
    "weighted": lambda project: project.use(weighted_table()).set(
        PLAIN
        | {
            "data.weight": "w",
            "data.weight_kind": "count",
            "split.test_size": 0,
            "model.l2": 0,
            "evaluate.threshold": 0.375,
        }
    ),
}


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    return request.param


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    @cache
    def run(case):
        return SET_UPS[case](Project.copy_to(tmp_path_factory.mktemp("report"))).run(until="plot")

    return run


@pytest.fixture(scope="module")
def opened(finished, browser):
    """Each project is run once, and opened once in each browser."""
    return cache(lambda case: (finished(case), browse(source(finished(case)), browser)))


@pytest.mark.parametrize("case", SET_UPS)
def test_the_page_is_whole_offline_small_and_fits_a_phone(opened, case):
    project, seen = opened(case)
    assert (seen["faults"], seen["lost_links"]) == ([], 0)
    figures = {file.stem for file in (project.root / "reports/figures").iterdir()}
    tabled = {"confusion_gd", "confusion_sklearn"} if seen["classes"] else set()
    assert set(seen["images"]) == figures - tabled
    assert all(seen["images"].values())
    assert [each["page"] for each in seen["widths"].values()] == [0, 0, 0]
    assert seen["widths"]["375"]["tables"] == seen["widths"]["1280"]["tables"] == 0
    assert len(source(project)) < 2_000_000


@pytest.mark.parametrize("case", ["example", "curved", "long names"])
def test_no_word_is_broken_on_a_phone(opened, case):
    assert opened(case)[1]["broken"] == []


def test_the_browser_would_notice_a_request_and_an_overflow(opened, browser):
    flaws = '<img src="elsewhere.png"><div style="width: 600px">wide</div></main>'
    seen = browse(source(opened("example")[0]).replace("</main>", flaws), browser)
    assert "request" in seen["faults"]
    assert seen["widths"]["375"]["page"] > 0 == seen["widths"]["1280"]["page"]


def test_the_slider_gives_the_matrix_of_an_independent_fit_at_every_stop(opened):
    seen, table = opened("weighted")[1], weighted_table()
    x = table[["a", "b"]]
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    probabilities = model.fit(x, table.label, table.w).predict_proba(x)[:, 1]
    thresholds = [float(stop[0]) for stop in seen["stops"]]
    assert thresholds == sorted([0.375, *(n / 100 for n in range(1, 100))])
    assert seen["start"] == seen["stops"][thresholds.index(0.375)]
    for threshold, (_, cells, (caught, rates)) in zip(thresholds, seen["stops"], strict=True):
        counts = confusion_matrix(
            table.label, probabilities >= threshold, sample_weight=table.w
        ).ravel()
        assert cells == [f"{count:,.0f}" for count in counts]
        tn, fp, fn, tp = counts
        assert caught.startswith(f"It catches {tp:,.0f} of {tp + fn:,.0f}, with {fp:,.0f} false")
        shares = [(tn + tp) / counts.sum(), tp / (tp + fp), tp / (tp + fn), tn / (tn + fp)]
        shown = [float(share) / 100 for share in re.findall(r"([\d.]+)%", rates)]
        assert shown == pytest.approx(shares, abs=0.00051)
    assert "No rows were held out" in seen["header"]


def test_it_opens_with_the_result_the_fired_checks_and_what_was_sampled(opened):
    project, seen = opened("500 terms")
    metrics, summary = project.json("reports/metrics.json"), project.json("reports/summary.json")
    assert f"{metrics['gd']['accuracy']:.1%} of the time" in seen["header"]
    problems = [each for each in summary["checks"] if each["severity"] != "note"]
    fired = [check["name"] for check in problems if check["outcome"] == "fired"]
    assert fired
    assert re.findall(r"(?:Warning|Serious problem): (.+?)\.", seen["header"]) == [
        name.replace("_", " ") for name in fired
    ]
    assert "scikit-learn fitted a seeded sample" in seen["text"]
    assert len(seen["terms"]) == len(seen["columns"]) == 501
    (row,) = (row for row in seen["metrics"] if row[0].startswith("Log-loss"))
    _, ours, _ = row  # and guessing; scikit-learn's fit has no column
    value, low, high = map(float, re.findall(r"[\d.]+", ours))
    assert low < value == round(metrics["gd"]["log_loss"], 3) < high


def test_printing_opens_the_folded_tables(opened):
    before, printing, after = opened("curved")[1]["folds"]
    assert before == after > printing == 0


def test_costs_segments_and_the_gain_of_curves_are_those_of_the_summary(opened):
    project, seen = opened("curved")
    summary = project.json("reports/summary.json")
    ours, guess = (summary[name]["metrics"]["cost"]["value"] for name in ("gd", "baseline"))
    assert f"cost {ours:#.3g} a row; the best guess costs {guess:#.3g}" in seen["header"]
    assert seen["header"].count("Guessing: ") == seen["header"].count("95% interval") > 3
    assert seen["start"][0] == "0.166667"
    loss = summary["curve_gain"]["log_loss"]
    assert "beat straight lines" in seen["text"]
    assert f"from {loss['before']:.3f} to {loss['after']:.3f}" in seen["text"]
    assert len(seen["segments"]) == 3
    for (level, recall, *_), segment in zip(seen["segments"], summary["segments"], strict=True):
        assert level.split() == [segment["level"], "rows:", f"{segment['rows']:,}"]
        assert recall.split()[0] == f"{segment['metrics']['recall']['value']:.3f}"


def test_terms_of_learnt_curves_and_pairs_stay_out_of_the_coefficient_table(opened):
    project, seen = opened("curved")
    assert project.csv("reports/coefficients.csv").term.str.contains("@").any()
    assert seen["terms"]
    assert not [term for term in seen["terms"] if "@" in term or ":" in term]


def test_several_classes_have_no_slider(opened):
    seen = opened("20 classes")[1]
    assert seen["stops"] == []
    assert "likeliest of 20 classes" in seen["header"]


def test_only_the_example_has_the_curve_and_the_concepts_and_is_called_simulated(opened):
    example, own = opened("example")[1], opened("weighted")[1]
    extra = [heading for heading in example["headings"] if heading not in own["headings"]]
    assert extra == ["The polynomial", "How logistic regression works"]
    assert "simulated" in example["header"]
    assert "polynomial" not in example["header"].partition("What matters")[0]
    assert own["text"].count("scikit-learn") == 1
    assert "simulated" not in own["text"]


def test_a_project_made_for_a_table_has_no_example_figures(tmp_path):
    table_b().to_csv(tmp_path / "mine.csv", index=False)
    who = {"NAME": "logitlab tests", "EMAIL": "tests@example.invalid"}
    env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
    command = ("logitlab", "init", "mine", "--data", "mine.csv", "--target", "label")
    Project(tmp_path).shell(*command, env=env)
    page = source(Project(tmp_path / "mine").run(until="plot"))
    shown = " ".join(re.findall(r'<img id="(\w+)"', page))
    assert shown == "odds_ratios roc precision_recall calibration decision_curve data boundary"


def test_hostile_names_stay_text(opened):
    seen = opened("hostile")[1]
    assert not seen["ran"]
    assert seen["terms"] == ["(intercept)", *NAMES]
    assert set(seen["columns"]) == set(hostile_table())
    assert seen["classes"] == [NO, YES]
    assert "“<i>y</i>”" in seen["header"]
    assert len(seen["stops"]) == 99


def test_the_page_holds_no_cell_of_any_row(opened):
    page = re.sub(r"data:image/png;base64,[^\"]+", "", source(opened("hostile")[0]))
    assert "private-" not in page
    numbers = {abs(float(text)) for text in re.findall(r"\d+\.\d{5,}", page)}
    cells = set(hostile_table()[NAMES].abs().round(5).to_numpy().ravel())
    assert not cells & {round(number, 5) for number in numbers}
    assert len(page) < 50_000  # too little for the rows in any other form


def test_without_a_chinese_font_the_browser_draws_the_names(project, monkeypatch, browser):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    project.use(table_b().rename(columns={"a": "年齢"})).set(PLAIN).run(until="plot")
    seen = browse(source(project), browser)
    assert re.search(r'id="boundary"[^>]+src="data:image/svg', source(project))
    assert all(seen["images"].values())
    assert "[1] 年齢" in seen["text"]


def test_a_rare_class_leads_with_what_is_caught_and_not_with_accuracy(project):
    table = table_b(20_000).assign(label=lambda t: (t.index < 7).astype(int))
    page = source(project.use(table).set(PLAIN | {"split.test_size": 0}).run(until="plot"))
    assert "Accuracy" not in page.partition("</header>")[0]
    assert "it catches 0 of the 7 where label is “1”, with 0 false alarms" in page
