"""What acting on a model of two classes is worth: its cost, and the yield of its top tenth."""

import math

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.settings import Costs
from logitlab.evaluation.intervals import Estimate, proportion
from logitlab.evaluation.ranking import Ranking

TOP_METRICS = ("top_precision", "top_lift")

_TOP = 0.1  # the share of the rows with the highest scores
_NEAR_CUT = 0.05  # the share on each side of the cut that shows the precision there


def cost_matrix(costs: Costs) -> Floats:
    """By actual and predicted class."""
    return np.array([[0, costs.false_positive], [costs.false_negative, 0]])


def expected_cost(confusion: Floats, costs: Costs, rows: float) -> Estimate:
    """Of a row. The two errors' shares have Wilson's intervals, joined by the MOVER method."""
    prices, shares = cost_matrix(costs).ravel(), (confusion / confusion.sum()).ravel()
    errors = [proportion(share, rows) for share in shares.tolist()]
    value = float(prices @ shares)
    down = math.hypot(*prices * (shares - [each.low for each in errors]))
    up = math.hypot(*prices * ([each.high for each in errors] - shares))
    return Estimate(value=value, low=max(value - down, 0), high=min(value + up, prices.max()))


def guessing_cost(confusion: Floats, costs: Costs, rows: float) -> Estimate:
    """That of flagging no row or every row, whichever is cheaper."""
    constant = (np.outer(confusion.sum(axis=1), decision) for decision in np.eye(2))
    found = (expected_cost(each, costs, rows) for each in constant)
    return min(found, key=lambda cost: cost.value or 0)


def top_metrics(ranking: Ranking, rows: float) -> dict[str, Estimate]:
    """Rows that tie at the cut share the places left. `rows` is their effective number."""
    depths = np.append(0, ranking.true_positives + ranking.false_positives)
    found = np.append(0, ranking.true_positives) / depths[-1]
    inner, top, outer, positives = np.interp(
        [_TOP - _NEAR_CUT, _TOP, _TOP + _NEAR_CUT, 1], depths / depths[-1], found
    ).tolist()
    precision, recall = min(top / _TOP, 1), min(top / positives, 1)

    # The cut varies with the rows too, which moves rows of the precision there in or out.
    cells = np.array([top, _TOP - top, positives - top, 1 - _TOP - positives + top])
    in_top, is_positive = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
    caught = in_top * (is_positive - (outer - inner) / (2 * _NEAR_CUT))

    def interval(share: float, among: float, influence: Floats) -> Estimate:
        variance = float(cells @ (influence - cells @ influence) ** 2) / among**2
        is_inside = 0 < round(share, 9) < 1 and variance > 0
        return proportion(share, rows * (share * (1 - share) / variance if is_inside else among))

    of_positives = interval(recall, positives, caught - recall * is_positive)
    lift = {name: value / _TOP for name, value in of_positives if value is not None}
    return {"top_precision": interval(precision, _TOP, caught), "top_lift": Estimate(**lift)}
