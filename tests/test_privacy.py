"""Lone values are planted in a table, and then looked for in all that git holds and the exports."""

import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from harness import ROOT, table_b
from repositories import read_yaml

ROWS, FEWEST_ROWS = 1300, 5
LONE_LEVEL, LONE_DATE = "Zanzibar", "1931-07-19"
OUTLIER_ROW, REMOTE_ROW = 1187, 1243  # counted from 1, and unlike any count of rows or of a class
AUTOMATIC = {f"model.{name}": "auto" for name in ("l2", "splines", "interactions")}
SETTINGS = {
    "a first table": AUTOMATIC | {"model.refit": True, "split.folds": 5, "polyfit.degree": "auto"},
    "named curves": {"model.splines": ["claims"], "split.folds": 3, "model.refit": True},
    "plain": {"evaluate.threshold": "f1"},
    "by id": {"split.method": "group", "split.group": "id", "split.folds": 3, "polyfit.degree": 1},
}
_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)")


def planted_table(seed):
    """Return a table, and its lone values by column.

    Each column's lone values have a size of their own, which few other numbers have. So a match
    to three digits is seldom chance, and chance doesn't pick the same value out of several.
    """
    random = np.random.default_rng(seed)
    a, x = random.standard_normal((2, ROWS))
    lone = {
        "salary": np.array([98_765_432.11]),
        "claims": random.uniform(2e10, 9e10, 26).round(2),
        "bonus": random.uniform(2e12, 9e12, 6).round(2),
        "x": np.array([6_137_219.5]),
        "day": np.array([-np.datetime64(LONE_DATE).astype(float)]),
    }
    frame = pd.DataFrame(
        {
            "id": [f"c{row}" for row in range(ROWS)],
            "a": a,
            "salary": random.normal(50, 10, ROWS).round(2),
            "claims": 0.0,
            "bonus": np.nan,
            "town": random.choice(["north", "south", "east"], ROWS).astype(object),
            "day": (np.datetime64("2024-01-01") + random.integers(0, 700, ROWS)).astype(str),
            "x": x,
            "y": x + np.exp(x / 2) * random.standard_normal(ROWS),
        }
    )
    for name in ("claims", "bonus"):
        frame.loc[random.choice(ROWS, len(lone[name]), replace=False), name] = lone[name]
    frame.loc[OUTLIER_ROW - 1, "salary"], frame.loc[REMOTE_ROW - 1, "x"] = (
        *lone["salary"],
        *lone["x"],
    )
    frame.loc[17, "town"], frame.loc[29, "day"] = LONE_LEVEL, LONE_DATE
    logit = a + np.sin(frame.salary / 5) + 3 * (frame.claims > 0) + (frame.town == "north")
    return frame.assign(label=(random.random(ROWS) < expit(logit)).astype(int)), lone


def published(project):
    """Return the text of each output that git holds, of the params, and of the exports."""
    stages = read_yaml(ROOT / "dvc.yaml")["stages"].values()
    outs = (out for stage in stages for out in [*stage["outs"], *stage.get("metrics", [])])
    names = ["params.yaml", *(name for out in outs if isinstance(out, dict) for name in out)]
    texts = {name: (project.root / name).read_text(encoding="utf-8") for name in names}
    for options in (["sql", "--table", "t"], ["python"], ["table"]):
        texts[options[0]] = project.shell("logitlab", "export", "--to", *options).stdout
    return texts


def numbers_in(name, text):
    if name.endswith((".json", ".csv", "table")):  # whose unquoted commas also part numbers
        text = re.sub(r'("(?:[^"\\]|\\.)*")|,', lambda found: found[1] or " ", text)
    return np.array([float(each.replace(",", "")) for each in _NUMBER.findall(text)])


def found_among(numbers, values):
    """Return the values that some number equals to three significant digits."""
    near = np.abs(np.abs(numbers)[:, None] - values) <= 10 ** np.floor(np.log10(values)) / 200
    return values[near.any(axis=0)].tolist()


def stored(content, column, keys=("mean", "fill", "centre")):
    """Yield every mean of this column, in a model and in all models within it."""
    if isinstance(content, dict):
        if content.get("column", {}).get("name") == column:
            yield from filter(None, map(content.get, keys))
        content = list(content.values())
    for part in content if isinstance(content, list) else []:
        yield from stored(part, column, keys)


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS)))
def test_no_lone_value_reaches_git_or_an_export(project, capsys, seed, settings):
    frame, lone = planted_table(seed)
    curve = {"polyfit.path": "data/own.csv", "polyfit.x": "x", "polyfit.y": "y"}
    project.use(frame).set(curve | {"evaluate.by": ["town", "claims", "bonus", "salary"]})
    project.set({"data.drop": ["x", "y"]} | SETTINGS[settings]).run()
    printed = capsys.readouterr().out
    assert f"98,765,432.11 in 1 row ({OUTLIER_ROW})" in printed
    assert re.search(f"influential.*{REMOTE_ROW}", printed)

    leaks, texts = [], published(project)
    for name, text in texts.items():
        numbers = numbers_in(name, text)
        leaks += [(name, word) for word in (LONE_LEVEL, LONE_DATE) if word in text]
        leaks += [
            (name, row)
            for row in (OUTLIER_ROW, REMOTE_ROW)
            if re.search(rf"(row\W+|\(){row}\b", text)
        ]
        for column, values in lone.items():
            # A mean of many values falls among them, and so may meet one or two by chance.
            if len(found := found_among(numbers, values)) > len(values) // 5:
                leaks.append((name, column, found))

    # Models that are fitted to nearly the same rows give sums whose difference is a row's value.
    models = [json.loads(texts[f"models/{name}.json"]) for name in ("gd", "sklearn", "classifier")]
    values, means = lone["bonus"], set(stored(models, "bonus"))
    counts = np.arange(1, len(values) + 1)
    for one, other in combinations(means, 2):
        differences = np.abs(np.subtract.outer(one * counts, other * counts)).ravel()
        # So many differences would meet three digits by chance.
        if np.isclose(differences[:, None], values, rtol=1e-5).any():
            leaks.append(("a difference of sums", one, other))
    rows = models[0]["fit"]["rows"]
    sums = [rows * mean for mean in stored(models, "salary")]
    sums += [rows**0.5 * std for std in stored(models, "salary", ("std", "scale"))]
    assert min(len(means), len(sums)) > 0
    leaks += [("a sum", value) for value in found_among(np.array(sums), lone["salary"])]
    assert not leaks

    sizes = [segment["rows"] for segment in project.json("reports/summary.json")["segments"]]
    sizes += project.json("models/polyfit.json")["held_out"]["rows"]
    assert min(*sizes, *project.csv("reports/calibration.csv")["count"]) >= FEWEST_ROWS


@pytest.mark.parametrize("folds", [None, 3])
def test_a_split_by_time_stores_no_rows_time(project, folds):
    times = np.sort(np.random.default_rng(0).uniform(1e9, 2e9, 400).round())
    project.use(table_b().assign(at=times))
    project.set({"split.method": "time", "split.time": "at", "split.folds": folds}).run()
    stored = project.json("models/classifier.json")["trained_on"]["latest_times"]
    assert not np.isin(list(stored.values()), times).any()
    # Each still parts a fold's training rows from its own.
    assert np.searchsorted(times, list(stored.values())).tolist() == (
        [100, 200, 300] if folds else [280]
    )
