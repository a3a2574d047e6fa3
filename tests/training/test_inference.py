"""Errors, intervals and tests through the real stages, against R's."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, f

from harness import table_b
from logitlab.base.errors import LogitlabError

PLAIN = {"model.l2": 0, "split.test_size": 0, "polyfit.x": None}
BIRTHWT = {
    "data.target": "low",
    "data.features": ["age", "lwt", "race", "smoke", "ptl", "ht", "ui", "ftv"],
    "data.categorical": ["race"],
}


def coefficients(project):
    """Under R's names."""
    table = project.csv("reports/coefficients.csv").query("model == 'gd'")
    return table.set_index(table.term.str.replace("=", "").str.replace("intercept", "Intercept"))


def effects(project):
    return project.csv("reports/effects.csv").set_index("effect")


def assert_like_r(found, expected):
    assert found.to_dict() == pytest.approx(expected, rel=1e-4, abs=1e-9)


@pytest.fixture
def like_r(project, reference_data):
    """Runs one of R's fits, and returns R's results."""

    def run(name, settings):
        fit = json.loads((reference_data / "r/index.json").read_text())[name]
        path = str((reference_data / "r" / fit["file"]).resolve())
        project.set(PLAIN | {"data.path": path} | settings).run()
        assert_like_r(coefficients(project).estimate, fit["values"]["estimate"])
        return fit["values"]

    return run


def test_clusters_have_the_errors_of_vcov_cl(project, like_r):
    groups = {"split.method": "group", "split.group": "id"}
    r = like_r("cluster_ohio", {"data.target": "resp", "data.features": ["age", "smoke"]} | groups)
    found = coefficients(project)
    assert_like_r(found.std_error, r["cluster_HC0_cadjust"])
    # With one coefficient, the column's test is the coefficient's.
    assert effects(project).p_value["smoke"] == pytest.approx(found.p_value["smoke"], rel=1e-4)


def test_sampling_weights_have_a_surveys_errors(project, like_r):
    columns = {"data.target": "abortion", "data.features": ["gender", "importance", "urban"]}
    r = like_r("sampling_weights_ces11", columns | {"data.weight": "weight"})
    assert_like_r(coefficients(project).std_error, r["HC0_times_n_over_n_minus_1"])


def test_counts_are_their_people(project, like_r):
    counts = {"data.weight": "Freq", "data.weight_kind": "count", "data.positive": "Admitted"}
    r = like_r(
        "frequency_ucb", {"data.target": "Admit", "data.features": ["Gender", "Dept"]} | counts
    )
    assert_like_r(coefficients(project).std_error, r["std_error"])
    auc = project.json("reports/summary.json")["gd"]["metrics"]["auc"]
    assert [auc[key] for key in ("low", "value", "high")] == pytest.approx(
        r["auc_delong_low_value_high"], abs=2e-3
    )

    for split in ({"split.test_size": 0.3}, {"split.folds": 5}):
        summary = project.set(split | {"model.l2": 1}).run().json("reports/summary.json")
        assert summary["gd"]["metrics"]["auc"]["value"] == pytest.approx(0.73, abs=0.03)
        assert coefficients(project).odds_ratio["GenderFemale"] == pytest.approx(1 / 0.9, abs=0.2)
        assert all(check["outcome"] != "fired" for check in summary["checks"])
    assert summary["rows"]["test"] == r["people"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("firth_birthwt", BIRTHWT),
        (
            "firth_mtcars_separated",
            {"data.target": "am", "data.features": ["gear"], "data.categorical": ["gear"]},
        ),
    ],
)
def test_firths_intervals_and_p_values_are_logistfs(project, like_r, name, settings):
    r = like_r(name, settings | {"model.firth": True})
    found = coefficients(project)
    assert_like_r(found.std_error, r["std_error_inverse_fisher"])
    assert_like_r(found.low, r["profile_low"])
    assert_like_r(found.high, r["profile_high"])
    assert_like_r(found.p_value, r["penalised_lr_p_value"])


def test_each_column_has_the_likelihood_ratio_test_of_drop1(project, like_r):
    r = like_r("drop1_birthwt", BIRTHWT)["drop1"]
    for ours, theirs in (("statistic", "lrt"), ("df", "df"), ("p_value", "p_value")):
        assert_like_r(effects(project)[ours], {name: test[theirs] for name, test in r.items()})


@pytest.mark.parametrize("classes", [2, 3])
def test_a_robust_test_of_levels_is_hotellings_on_the_sandwich(project, classes):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"level": random.choice(list("xyz"), 3000), "unit": np.arange(3000) // 3})
    frame["label"] = random.integers(classes, size=3000)
    project.use(frame).set(PLAIN | {"split.method": "group", "split.group": "unit"}).run()

    # The model is saturated, so its probabilities are the levels' shares.
    X = np.column_stack([np.ones(3000), frame.level == "y", frame.level == "z"])
    y = np.eye(classes)[frame.label]
    p = pd.DataFrame(y).groupby(frame.level).transform("mean").to_numpy()[:, 1:]
    bread = np.linalg.inv(
        sum(np.kron(np.diag(q) - np.outer(q, q), np.outer(x, x)) for q, x in zip(p, X, strict=True))
    )
    scores = np.einsum("ik,ij->ikj", y[:, 1:] - p, X).reshape(1000, 3, -1).sum(axis=1)
    covariance = bread @ scores.T @ scores @ bread * 1000 / 999
    found = coefficients(project)
    np.testing.assert_allclose(found.std_error, np.sqrt(covariance.diagonal()), rtol=1e-5)
    at = np.flatnonzero(found.index != "(Intercept)")
    slopes = found.estimate.to_numpy()[at]
    statistic = slopes @ np.linalg.solve(covariance[np.ix_(at, at)], slopes)
    test = effects(project).loc["level"]
    assert (test.statistic, test.df) == (pytest.approx(statistic, rel=1e-4), len(at))
    assert (
        chi2.sf(statistic, len(at)) < test.p_value < f.sf(statistic / len(at), len(at), 200) + 0.01
    )


@pytest.mark.parametrize("settings", [{}, {"model.l2": 0}, {"split.folds": 3}])
def test_sampling_weights_have_no_scale(project, settings):
    frame = table_b().assign(
        w=np.random.default_rng(1).lognormal(size=400), town=["x"] * 398 + ["y"] * 2
    )
    project.set(
        {"data.weight": "w", "data.drop": ["town"] if "model.l2" in settings else []} | settings
    )
    found = []
    for scale in (1e-3, 1e4):
        project.use(frame.assign(w=frame.w * scale)).run()
        auc = project.json("reports/summary.json")["gd"]["metrics"]["auc"]
        found.append(
            [*coefficients(project).estimate, *coefficients(project).std_error, auc["low"]]
        )
        assert "towny" not in coefficients(project).index  # a heavy row is still one row
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_whole_weights_must_say_what_they_are(project):
    with pytest.raises(LogitlabError, match=r"counts or sampling weights.*data.weight_kind"):
        project.use(table_b().assign(w=2)).set({"data.weight": "w"}).run()


def test_a_fit_with_p_values_uses_complete_rows(project):
    frame = table_b().assign(town=np.random.default_rng(0).choice(["x", "y", None], 400))
    frame.loc[::4, "a"] = np.nan
    expected = coefficients(project.use(frame.dropna()).set(PLAIN).run())
    pd.testing.assert_frame_equal(coefficients(project.use(frame).run()), expected, rtol=1e-6)
    summary = project.json("reports/summary.json")
    assert summary["rows"]["fitted"] == len(frame.dropna())
    assert any(f"left out {400 - len(frame.dropna())} rows" in note for note in summary["notes"])
    assert summary["agreeing_digits"] >= 3


def test_one_typo_does_not_choose_the_penalty(project, reference_data):
    data = {"data.path": str(reference_data / "faults/auto_typo.csv"), "data.target": "ill"}
    fixed, chosen = (
        project.set(data | {"model.l2": l2}).run().json("reports/metrics.json")["gd"]["log_loss"]
        for l2 in (1, "auto")
    )
    assert chosen <= fixed + 0.002


def test_scikit_learn_fits_the_same_penalty_on_unscaled_columns(project):
    cancer = {"data.path": "data/examples/breast_cancer.yaml", "model.standardize": False}
    summary = project.set(cancer | {"model.l2": 30}).run().json("reports/summary.json")
    assert summary["sklearn"]["converged"]
    assert summary["agreeing_digits"] >= 3
