"""A simulated table with every kind of curve and pair."""

import numpy as np
import pandas as pd

CURVED = {"polyfit.x": None, "plot.concepts": False}
CURVED |= dict.fromkeys(("model.splines", "model.interactions", "model.l2"), "auto")


def curved_table(rows=3000, edges=(0,)):
    """`income` is skewed, `score` has a mark, `day` has missing values, and two pairs count."""
    random = np.random.default_rng(0)
    income, score = np.exp(random.normal(10, 1.5, rows)).round(), random.normal(50, 10, rows)
    day, age = random.integers(0, 1500, rows), random.integers(18, 80, rows)
    plan, area = random.choice(list("ABC"), rows), random.choice(["north", "south"], rows)
    is_marked, is_missing = random.random((2, rows)) < 0.1
    logits = 1.5 * np.sin(np.log(income)) + np.where(is_marked, 1.5, ((score - 50) / 12) ** 2)
    logits += np.where(is_missing, 1, np.sin(day / 200)) + 3 * ((plan == "A") & (area == "north"))
    logits += (age - 50) / 15 * np.where(plan == "B", 1, -0.5) - 1
    date = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")).mask(is_missing)
    columns = {"income": income, "score": np.where(is_marked, -9999, score.round(1)), "day": date}
    label = np.digitize(logits + random.logistic(size=rows), edges)
    return pd.DataFrame(columns | {"age": age, "plan": plan, "area": area, "label": label})
