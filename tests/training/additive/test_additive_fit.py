"""The additive model against simulated truths, and against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from designs import drawn
from logitlab.base.blocks import LocalBlocks
from logitlab.base.settings import ModelSettings, SolverSettings
from logitlab.model.encoder import Prior, RidgeBasis
from logitlab.solvers.objective import class_probabilities
from logitlab.training.additive.fit import AdditiveFitter


def fit_additive(blocks, encoder, classes, class_factors=None, **given):
    settings = ModelSettings(**dict.fromkeys(("l2", "splines", "interactions"), "auto") | given)
    fitter = AdditiveFitter(blocks, classes, settings, SolverSettings(), class_factors)
    return fitter.fit(encoder, folds=[])


def numbers(seed, rows, names="abcde"):
    random = np.random.default_rng(seed)
    return random, pd.DataFrame(random.normal(size=(rows, len(names))), columns=list(names))


def coefficients(fit):
    return fit.assembly.to_terms(fit.solution.coefficients)


def probabilities(fit, rows):
    return class_probabilities(fit.assembly.encoder.encode(rows).logits(coefficients(fit))).T


def messy(seed, rows=1500, classes=2):
    """With a bend, a pair, missing values, a date and more levels than get a component."""
    random, frame = numbers(seed, rows, "abc")
    side, shop = random.integers(0, 3, rows), random.integers(0, 80, rows)
    days = random.integers(0, 2000, rows)
    frame["side"], frame["shop"] = np.array(["l", "m", "r"])[side], [f"shop {at}" for at in shop]
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    first = 2 * np.sin(2 * frame.a) + 1.5 * frame.b * (side - 1) + np.sin(shop) + 2 * (days > 900)
    shares = softmax([np.ones(rows), first, frame.c][:classes], axis=0)
    labels = (random.random(rows) > shares.cumsum(axis=0)).sum(axis=0)
    frame.loc[random.random(rows) < 0.05, ["a", "c"]] = np.nan
    frame.loc[:2, "b"] = np.nan
    return frame, labels


@pytest.mark.parametrize(
    ("classes", "weighted", "standardize", "options"),
    [
        (2, False, True, {}),
        (3, False, False, {}),
        (2, True, True, {"class_factors": np.array([0.5, 3])}),
        (2, True, False, {"l2": 3.0, "splines": ["day"], "interactions": [["shop", "a"]]}),
    ],
)
@pytest.mark.parametrize("count", [1500, 50_000], ids=["all rows choose", "a subsample chooses"])
def test_scikit_learn_finds_the_same_optimum(
    prepare, classes, weighted, standardize, options, count
):
    frame, labels = messy(0, count, classes)
    weights = np.random.default_rng(1).integers(0, 4, len(frame)) / 2 if weighted else None
    blocks, linear, rows = prepare(
        frame, labels, weights, count // 4, counted="l2" in options, standardize=standardize
    )
    fit = fit_additive(blocks, linear, classes, **options)
    assert fit.solution.converged
    assert fit.assembly.encoder.splines
    assert fit.assembly.encoder.interactions

    design = fit.assembly.encoder.encode(rows)
    design = design.reweighted(options.get("class_factors", np.ones(classes))[labels])
    priors = [Prior.model_validate_json(prior.model_dump_json()) for prior in fit.assembly.priors]
    matrix = RidgeBasis(priors, fit.assembly.encoder).design(design).matrix()
    if fit.pull is not None:  # tests/solvers checks that this constraint stands for the cone
        pull = fit.pull[RidgeBasis(priors, fit.assembly.encoder).order[1:]]
        matrix = matrix - np.outer(matrix @ pull, pull) / (pull @ pull)
    theirs = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-10)
    expected = theirs.fit(matrix, labels, design.weights).predict_proba(matrix)
    loss = log_loss(labels, expected, sample_weight=design.weights, normalize=False)
    assert fit.solution.objectives[-1] == pytest.approx(
        loss + (theirs.coef_**2).sum() / 2, rel=2e-8
    )
    np.testing.assert_allclose(probabilities(fit, rows), expected, atol=5e-4)


def test_each_column_gets_the_shape_of_its_truth(prepare):
    random, x = numbers(0, 8000, "abcdefg")
    truth = np.sin(2 * x.a) + 2 * (x.b > 0.5) + 0.7 * x.c + 0.5 * x.d + 0.5 * x.e + x.d * x.e
    x["side"] = random.choice(["l", "r"], len(x))
    truth += x.side == "l"
    blocks, linear, rows = prepare(x, drawn(random, truth))
    fit = fit_additive(blocks, linear, 2)
    assert fit.assembly.encoder.shapes == {
        **dict.fromkeys("ab", "curve"),
        **dict.fromkeys("cde", "linear"),
        "d:e": "pair",
        "side": "levels",
    }
    assert np.abs(probabilities(fit, rows)[:, 1] - expit(truth)).mean() < 0.035
    step, terms = fit.assembly.encoder.curves_and_pairs[1]
    below, above = np.interp([0.4, 0.6], step.knots, coefficients(fit)[0, terms[:-1]])
    assert above - below == pytest.approx(2, abs=0.3)


def test_linear_truths_stay_linear(prepare):
    plain = 0
    for seed in range(40):
        random, x = numbers(seed, 600)
        x["e"] = np.exp(x.e / 2)
        fit = fit_additive(*prepare(x, drawn(random, x @ random.normal(0, 0.6, 5)))[:2], 2)
        plain += not (fit.assembly.encoder.splines or fit.assembly.encoder.interactions)
    assert plain >= 36


def test_a_fixed_penalty_on_a_linear_truth_is_the_ordinary_ridge(prepare):
    random, x = numbers(0, 500)
    blocks, linear, rows = prepare(x, drawn(random, x.a - x.b))
    fit = fit_additive(blocks, linear, 2, l2=20.0)
    theirs = LogisticRegression(C=1 / 20, tol=1e-10).fit(
        (x - x.mean()) / x.std(ddof=0), rows.labels
    )
    np.testing.assert_allclose(coefficients(fit)[:, 1:], theirs.coef_, atol=1e-4)


@pytest.mark.parametrize(("value", "count"), [(1e7, 1), (-9999, 40), (1e30, 40), (-60, 1)])
def test_wild_values_do_no_harm(prepare, value, count):
    random, x = numbers(0, 1000, "ab")
    labels = drawn(random, 2 * x.a + 0.3 * x.b)
    clean = roc_auc_score(labels[count:], (2 * x.a + 0.3 * x.b)[count:])
    x.loc[: count - 1, "a"], labels[0] = value, value < 0
    blocks, linear, rows = prepare(x, labels)
    found = probabilities(fit_additive(blocks, linear, 2), rows)[count:, 1]
    assert roc_auc_score(labels[count:], found) > clean - 0.005
    assert log_loss(labels[count:], found) < log_loss(labels[count:], expit(2 * x.a[count:])) + 0.01


class Shipped(LocalBlocks):
    """Blocks that pickle each function, as a cluster does."""

    def map(self, function):
        return super().map(pickle.loads(pickle.dumps(function)))

    def derive(self, function):
        return Shipped(super().derive(pickle.loads(pickle.dumps(function)))._loaders)

    def kept(self):
        return self


def test_the_model_does_not_depend_on_where_blocks_end(prepare):
    whole, linear, rows = prepare(*messy(1, 40_000))  # more than the subsample holds
    cut = Shipped.of(rows.take(slice(at, at + 7000)) for at in range(0, len(rows), 7000))
    one, other = (fit_additive(blocks, linear, 2) for blocks in (whole, cut))
    assert one.assembly.encoder == other.assembly.encoder
    np.testing.assert_allclose(coefficients(one), coefficients(other), atol=1e-9)


def test_sampling_weights_have_no_scale(prepare):
    frame, labels = messy(2)
    weights, found = np.random.default_rng(0).uniform(0.5, 2, len(frame)), []
    for scale in (1, 1024):
        blocks, linear, rows = prepare(
            frame.drop(columns="shop"), labels, scale * weights, counted=False
        )
        found.append(probabilities(fit_additive(blocks, linear, 2), rows))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_counts_are_that_many_rows(prepare):
    doses = np.repeat(np.arange(8.0), 2)
    labels = np.tile([0, 1], 8)
    truth = expit((doses - 3.5) ** 2 / 4 - 1)
    counts = np.round(500 * np.where(labels, truth, 1 - truth))
    blocks, linear, rows = prepare(pd.DataFrame({"dose": doses}), labels, counts)
    np.testing.assert_allclose(
        probabilities(fit_additive(blocks, linear, 2), rows)[:, 1], truth, atol=0.02
    )


@pytest.mark.parametrize("seed", range(30))
def test_awkward_small_tables_get_a_finite_fit(prepare, seed):
    random = np.random.default_rng(seed)
    rows, classes = random.choice([8, 15, 40, 300]), random.choice([2, 2, 4])
    labels = np.arange(rows) % classes
    choices = {
        "separating": labels + random.random(rows) / 2,
        "rare": np.arange(rows) < 2,
        "flag": random.integers(0, 2, rows),
        "huge": 1e15 + 1e3 * random.normal(size=rows),
        "tiny": 1e-40 * random.lognormal(0, 4, rows),
        "sparse": np.where(random.random(rows) < 0.7, np.nan, random.normal(size=rows)),
        "ticked": np.where(labels == 0, np.nan, 1.0),
        "text": random.choice(["a", "b", "c", None], rows),
    }
    frame = pd.DataFrame(choices)[
        ["flag", *random.choice(sorted(set(choices) - {"flag"}), 4, False)]
    ]
    blocks, linear, table = prepare(frame, labels)
    names = [column.name for column in linear.columns]
    pairs = [names[-2:]] if seed % 2 and len(names) > 1 else "auto"
    fit = fit_additive(blocks, linear, classes, interactions=pairs)
    assert fit.solution.converged
    assert log_loss(labels, probabilities(fit, table)) <= np.log(classes) + 1e-9
