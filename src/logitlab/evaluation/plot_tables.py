"""The small tables under reports/ that DVC plots and the report draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logitlab.evaluation.intervals import proportion
from logitlab.evaluation.ranking import Ranking
from logitlab.evaluation.scoring import SLIDER_STEPS, Totals, judged_classes

Row = Sequence[object]


@dataclass(frozen=True)
class ReportTable:
    header: Sequence[str]
    rows: list[Row]


def confusion_table(totals: Mapping[str, Totals], classes: Sequence[str]) -> ReportTable:
    rows: list[Row] = [
        (model, classes[actual], classes[predicted], _count(weight))
        for model, each in totals.items()
        for (actual, predicted), weight in np.ndenumerate(each.confusion)
    ]
    return ReportTable(("model", "actual", "predicted", "count"), rows)


def roc_table(rankings: Mapping[str, Mapping[int, Ranking]], classes: Sequence[str]) -> ReportTable:
    rows: list[Row] = [
        (*names, *point)
        for names, ranking, at in _curves(rankings, classes)
        for point in [
            (0.0, 0.0),
            *zip(ranking.false_positive_rate[at], ranking.recall[at], strict=True),
        ]
    ]
    return ReportTable(("model", "class", "false_positive_rate", "true_positive_rate"), rows)


def precision_table(
    rankings: Mapping[str, Mapping[int, Ranking]], classes: Sequence[str]
) -> ReportTable:
    rows: list[Row] = [
        (*names, *point)
        for names, ranking, at in _curves(rankings, classes)
        for point in zip(ranking.recall[at], ranking.precision[at], strict=True)
    ]
    return ReportTable(("model", "class", "recall", "precision"), rows)


def calibration_table(totals: Mapping[str, Totals]) -> ReportTable:
    rows: list[Row] = []
    for model, each in totals.items():
        for weight, squares, claimed, came_true in each.calibration.T:
            if weight:
                seen = proportion(min(came_true / weight, 1), weight**2 / squares)
                rows.append(
                    (model, claimed / weight, seen.value, seen.low, seen.high, _count(weight))
                )
    return ReportTable(("model", "predicted", "observed", "low", "high", "count"), rows)


def threshold_table(totals: Totals) -> ReportTable:
    """Our model's confusion matrix at each threshold; empty for more than two classes."""
    rows: list[Row] = []
    if len(totals.histogram) == 2:
        for step in range(1, SLIDER_STEPS):
            sides = (side.sum() for counts in totals.histogram for side in np.split(counts, [step]))
            rows.append((step / SLIDER_STEPS, *map(_count, sides)))
    cells = ("true_negative", "false_positive", "false_negative", "true_positive")
    return ReportTable(("threshold", *cells), rows)


def _curves(
    rankings: Mapping[str, Mapping[int, Ranking]], classes: Sequence[str]
) -> Iterator[tuple[tuple[str, str], Ranking, np.ndarray]]:
    judged = judged_classes(len(classes))
    for model, each in rankings.items():
        for label in judged:
            if each[label].has_both:
                at = each[label].landmarks(max(20, 200 // len(judged)))
                yield (model, classes[label]), each[label], at


def _count(weight: float) -> float:
    return int(weight) if float(weight).is_integer() else float(weight)
