"""Simulated tables on which a model that is made for prediction gives wrong intervals or scores."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import logitlab
from logitlab.base import paths
from logitlab.base.records import validated
from logitlab.base.settings import Params
from logitlab.data.dataset import Dataset
from logitlab.data.splitting import write_split
from logitlab.evaluation.coefficients import coefficient_rows
from logitlab.project.adoption import overlaid, read_first_table
from logitlab.reader.sources import FRAME_TITLE, frame_source
from logitlab.training.inference import Sampling
from logitlab.training.logistic_fit import default_solver
from logitlab.training.trainer import fit_model


@dataclass
class Trial:
    table: pd.DataFrame
    term: str
    truth: float
    params: dict = field(default_factory=dict)

    def model(self, folder):
        """Fit the model that a first table's defaults would ship."""
        given = overlaid(self.params, {"data": {"path": FRAME_TITLE, "target": "y"}})
        table, split = folder / paths.TABLE, folder / paths.SPLIT
        source = frame_source(self.table)
        params, schema = read_first_table(validated(Params, given), table, given, source)
        write_split(table, schema, params.split, split)
        dataset = Dataset.open(table, schema, split)
        shipped = dataset.without(dataset.shipped_fold(params.model.refit))
        sampling = Sampling(dataset.clusters, schema.weight_kind == "sampling")
        return fit_model(shipped, schema, params.model, default_solver(), sampling)[0]

    def row(self, folder):
        return next(
            row for row in coefficient_rows("", self.model(folder)) if row.term == self.term
        )


def normal_columns(seed, rows, columns):
    random = np.random.default_rng(seed)
    return random, pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")


def drawn(random, log_odds):
    return 1 * (random.random(len(log_odds)) < expit(np.asarray(log_odds)))


def _table(random, log_odds, **columns):
    """Add three normal columns, of which two matter, and draw the class."""
    noise = random.normal(size=(3, len(log_odds)))
    y = drawn(random, log_odds + 0.6 * noise[0] - 0.4 * noise[1])
    return pd.DataFrame({**columns, **dict(zip("abc", noise, strict=True)), "y": y})


def sites(random):
    site = random.integers(50, size=2000)
    u = random.normal(size=50)[site]
    names = [f"s{each:02}" for each in site]
    return Trial(_table(random, 0.4 * u, treated=drawn(random, 2 * u), site=names), "treated", 0)


def missing_confounder(random):
    u = random.normal(size=1000)
    treated = drawn(random, 1.5 * u)
    seen = np.where(random.random(1000) < 0.25, np.nan, u)
    return Trial(_table(random, 1.5 * u, treated=treated, severity=seen), "treated", 0)


def weak_confounders(random):
    u = random.normal(size=(15, 4000))
    treated, columns = drawn(random, 0.5 * u.sum(axis=0)), {f"u{at}": x for at, x in enumerate(u)}
    return Trial(_table(random, 0.06 * u.sum(axis=0), treated=treated, **columns), "treated", 0)


def strong_level(random, rows=5000, share=0.02):
    level = random.choice(20, rows, p=[0.15, *[(0.85 - share) / 18] * 18, share])
    table = _table(random, np.log(2.7) * (level == 19) - 1, ward=[f"w{at:02}" for at in level])
    return Trial(table, "ward=w19", np.log(2.7))


def rare_flag(random, spelling=(0, 1)):
    flags = 1 * (random.random((11, 3000)) < 0.04)
    columns = {f"f{at}": np.take(spelling, each) for at, each in enumerate(flags)}
    term = "f0" if spelling == (0, 1) else f"f0={spelling[1]}"
    return Trial(_table(random, np.log(3) * flags[0] - 1, **columns), term, np.log(3))


def clinics(random):
    clinic, treated = np.repeat(np.arange(40), 200), random.integers(2, size=8000)
    traits = {f"t{at}": each[clinic] for at, each in enumerate(random.normal(size=(6, 40)))}
    log_odds = 0.25 * treated + 0.6 * random.normal(size=40)[clinic]
    table = _table(random, log_odds, treated=treated, clinic=clinic + 100, **traits)
    # Across clinics the odds ratio is a little nearer to 1 than within one.
    return Trial(table, "treated", 0.233, {"split": {"method": "group", "group": "clinic"}})


def undersampled(random):
    x, bent = random.normal(size=(2, 200_000))
    table = _table(random, 0.8 * x + 0.9 * np.abs(bent) - 7, x=x, bent=bent)
    table = table[(table.y == 1) | (random.random(len(table)) < 0.01)]
    params = {"data": {"weight": "weight", "weight_kind": "sampling"}}
    return Trial(table.assign(weight=100 - 99 * table.y), "x", 0.8, params)


def plain_fit(trial):
    """Return the estimate and the width of its 95% interval, as R's glm and vcovCL give them."""
    table = trial.table.dropna()
    y, clusters = table.pop("y").to_numpy(), table.pop("clinic") if "clinic" in table else None
    weights = table.pop("weight").to_numpy() if "weight" in table else 1
    if "bent" in table:
        table["bent"], clusters = table.bent.abs(), table.index
    terms = pd.get_dummies(table, prefix_sep="=", drop_first=True).assign(intercept=1)
    X, at = terms.to_numpy(float), terms.columns.get_loc(trial.term)
    coefficients = np.zeros(X.shape[1])
    for _ in range(15):
        p = expit(X @ coefficients)
        scores = X * (weights * (y - p))[:, None]
        covariance = np.linalg.inv((X.T * weights * p * (1 - p)) @ X)
        coefficients += covariance @ scores.sum(axis=0)
    if clusters is not None:
        influence = pd.DataFrame(scores @ covariance).groupby(np.array(clusters)).sum().to_numpy()
        covariance = influence.T @ influence
    return coefficients[at], 3.92 * np.sqrt(covariance[at, at])


def people(seed=0, count=200, rows=12, digits=0, spread=1.5):
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(count), rows)
    age, income, own = random.normal(size=(3, count))[:, who]
    dose = random.normal(size=len(who))
    chance = expit(0.3 * age + 0.4 * dose + spread * own)
    columns = {"age": 50 + 12 * age, "income": 60 + 15 * income}
    table = pd.DataFrame(columns).round(digits).assign(dose=dose.round(2))
    return table.assign(y=(random.random(len(who)) < chance).astype(int))


def series(seed=0, rows=2400, memory=60, hidden_memory=None):
    """Two sensors and an unseen cause each forget their past over so many rows."""
    random = np.random.default_rng(seed)
    shocks = random.normal(size=(3, rows + 5 * memory))
    shares_kept = np.exp(-1 / np.array([memory, memory, hidden_memory or memory]))
    co2, damp, hidden = (
        lfilter([np.sqrt(1 - kept**2)], [1, -kept], own)[-rows:]
        for kept, own in zip(shares_kept, shocks, strict=True)
    )
    light = random.normal(size=rows)
    chance = expit(0.4 * light + 0.3 * co2 + 1.2 * hidden)
    table = pd.DataFrame({"light": light, "co2": co2, "damp": damp}).round(2)
    return dated(table).assign(y=(random.random(rows) < chance).astype(int))


def dated(table):
    return table.assign(at=pd.date_range("2024-03-01", periods=len(table), freq="h"))


def reported_and_new(table, new, metric, measure):
    result = logitlab.fit(table, "y")
    answers = result.model.predict(new.drop(columns="y"), allow_drift=True)
    return result.metrics.value[metric], measure(new.y, answers["probability_1"])
