"""Gains, KS, net benefit and the segments' rates, against calculations on the predictions."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from harness import Project, table_b
from logitlab import load_model
from logitlab.base import paths
from logitlab.reporting.findings import Findings
from logitlab.reporting.report import write_validation
from reporting.drawn import draw, lines

SETTINGS = {"polyfit.x": None, "plot.concepts": False, "split.test_size": 0}
SETTINGS |= {"data.weight": "n", "data.weight_kind": "count", "evaluate.threshold": 0.2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A table of counts with a rare class, and the cases that it stands for with their risks."""
    table = table_b(3000).assign(n=lambda t: 1 + t.index % 3, site=lambda t: t.index % 2)
    table = table[(table.label == 0) | (table.index % 9 == 0)]
    project = Project.copy_to(tmp_path_factory.mktemp("gains")).use(table)
    figures = draw(project.set(SETTINGS | {"evaluate.by": ["site"]}))
    risk = load_model(project.root / paths.CLASSIFIER).predict(table)["probability_1"]
    cases = table.assign(risk=risk.to_numpy()).loc[table.index.repeat(table.n)]
    return project, figures, cases


def cells(page, table):
    body = re.search(f"<table[^>]*{table}.*?</thead>(.*?)</table>", page, re.DOTALL)[1]
    rows = (re.findall("<t[hd]>(.*?)</t[hd]>", row) for row in body.split("<tr>")[1:])
    return [[html.unescape(cell) for cell in row] for row in rows]


def numbers(project, table):
    page = (project.root / paths.REPORT).read_text(encoding="utf-8")
    return np.array([[float(re.sub("[%,]", "", c)) for c in row] for row in cells(page, table)])


def test_gini_and_ks_are_those_of_scipy_and_scikit_learn(run):
    project, _, cases = run
    metrics = project.json(paths.SUMMARY)["gd"]["metrics"]
    ks = ks_2samp(*(side.risk for _, side in cases.groupby("label"))).statistic
    gini = 2 * roc_auc_score(cases.label, cases.risk) - 1
    for found, expected in ((metrics["ks"], ks), (metrics["gini"], gini)):
        assert found["low"] < found["value"] == pytest.approx(expected, abs=1e-5)
        assert expected < found["high"]
    assert f"Gini is {gini:.3f}. KS is {ks:.3f}." in (project.root / paths.REPORT).read_text(
        "utf-8"
    )


def test_the_gains_table_and_the_calibration_figure_are_by_tenths(run):
    project, figures, cases = run
    tenths = cases.groupby(pd.qcut(-cases.risk, 10))
    depth, rows, predicted, observed, caught, lift = numbers(project, "gains-table").T
    assert depth.tolist() == list(range(10, 101, 10))
    np.testing.assert_allclose(rows, tenths.size(), atol=3)  # a row of three cases stays whole
    np.testing.assert_allclose(predicted, 100 * tenths.risk.mean(), atol=0.3)
    np.testing.assert_allclose(observed, 100 * tenths.label.mean(), atol=0.8)
    np.testing.assert_allclose(
        caught, 100 * tenths.label.sum().cumsum() / cases.label.sum(), atol=1
    )
    np.testing.assert_allclose(lift, caught / depth, atol=0.05)
    axes = figures["calibration"].axes
    np.testing.assert_allclose(100 * axes.lines[0].get_xdata(), predicted[::-1], atol=0.05)
    assert axes.get_xlim()[1] < 0.7


def test_net_benefit_is_that_of_its_definition(run):
    _, figures, cases = run
    for line, risks in (("model", cases.risk), ("all", np.ones(len(cases)))):
        for threshold, benefit in lines(figures["decision_curve"], line):
            gains = np.where(cases.label, 1, -threshold / (1 - threshold))
            assert benefit == pytest.approx(np.mean(gains * (risks >= threshold)), abs=1e-6)


def test_each_segment_has_its_share_flagged_and_its_rates(run):
    project, _, cases = run
    rates = cases.assign(flagged=cases.risk >= 0.2).groupby("site")[["flagged", "label", "risk"]]
    stored = pd.DataFrame(project.json(paths.SUMMARY)["segments"])
    np.testing.assert_allclose(stored[["flagged", "observed", "predicted"]], rates.mean(), 1e-5)
    np.testing.assert_allclose(numbers(project, "rates")[:, 1:], 100 * rates.mean(), atol=0.051)


def test_a_validation_has_the_reports_own_sections_or_only_its_stability(run, tmp_path):
    root, page = run[0].root, tmp_path / "page.html"
    stability = [["Column", "Index"], ["<b>", "0.31"]]
    write_validation(page, "New rows", Findings.read(root).sheet, stability)
    sections = re.compile('<h2 id="mistakes">.*?<img id="decision_curve".*?>', re.DOTALL)
    ours, reports = (each.read_text("utf-8") for each in (page, root / paths.REPORT))
    assert sections.search(ours)[0] == sections.search(reports)[0]
    write_validation(page, "New rows", None, stability)
    assert cells(page.read_text("utf-8"), "stability-table") == stability[1:]
    assert "<b>" not in page.read_text("utf-8")
