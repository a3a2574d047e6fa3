"""The tables of scored rows, which DVC plots and the report draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from logitlab.base import paths
from logitlab.base.arrays import Floats
from logitlab.base.files import spreadsheet_text
from logitlab.base.pooling import pool_starts
from logitlab.evaluation.intervals import proportion
from logitlab.evaluation.scoring import SLIDER_STEPS, Scorecard

TENTHS = 10


@dataclass(frozen=True)
class ReportTable:
    header: Sequence[str]
    rows: list[Sequence[Any]]

    def columns(self, *keys: str) -> Floats:
        """Return the other columns of the rows that begin with these keys, such as a model."""
        rows = self.rows
        for key in keys:  # a table that was read from its file has the escaped spelling
            spellings = key, spreadsheet_text(key)
            rows = [row[1:] for row in rows if row[0] in spellings]
        return np.array(rows, dtype=float).reshape(-1, len(self.header) - len(keys)).T


def plot_tables(cards: Mapping[str, Scorecard], fewest_rows: int) -> dict[Path, ReportTable]:
    """`cards` holds each model's under its name. The thresholds are those of the first."""
    confusion = ReportTable(("model", "actual", "predicted", "count"), [])
    roc = ReportTable(("model", "class", "false_positive_rate", "true_positive_rate"), [])
    precision = ReportTable(("model", "class", "recall", "precision"), [])
    calibration = ReportTable(("model", "predicted", "observed", "low", "high", "count"), [])
    for model, card in cards.items():
        classes, judged = card.classes, card.predictions.judged
        for (actual, predicted), weight in np.ndenumerate(card.totals.confusion):
            confusion.rows.append((model, classes[actual], classes[predicted], _count(weight)))
        for label in judged:
            if (ranking := card.rankings[label]).has_both:
                at, names = ranking.landmarks(max(20, 200 // len(judged))), (model, classes[label])
                false, true = ranking.false_positive_rate[at], ranking.recall[at]
                roc.rows.append((*names, 0.0, 0.0))
                roc.rows.extend((*names, *point) for point in zip(false, true, strict=True))
                points = zip(true, ranking.precision[at], strict=True)
                precision.rows.extend((*names, *point) for point in points)
        calibration.rows.extend((model, *row) for row in _tenths(card, fewest_rows))
    return {
        paths.CONFUSION: confusion,
        paths.ROC: roc,
        paths.PRECISION_RECALL: precision,
        paths.CALIBRATION: calibration,
        paths.THRESHOLDS: _threshold_table(next(iter(cards.values())).totals.histogram),
    }


def _tenths(card: Scorecard, fewest_rows: int) -> Iterator[Sequence[object]]:
    """Compare predicted and observed rates in each tenth of the rows, the lowest first.

    Rows that tie stay together, and a tenth with too few rows joins the next.
    """
    scored = card.predictions
    weights, logs, came_true = scored.weights, scored.log_probabilities[1], scored.labels == 1
    if len(card.classes) > 2:  # the confidence in the predicted class is what gets calibrated
        logs, came_true = scored.log_probabilities.max(axis=0), scored.labels == scored.decisions
    ranks = np.unique(logs.round(10), return_inverse=True)[1]
    sizes = np.bincount(ranks, weights)
    tenths = (TENTHS * (sizes.cumsum() - sizes / 2) / sizes.sum()).round(9).astype(np.intp)[ranks]
    parts = (1, scored.cases.case_weights, np.exp(logs), came_true)
    sums = np.array([np.bincount(tenths, weights * part) for part in parts]).T
    sums = sums[sums[:, 0] > 0]
    starts = pool_starts(sums[:, 0] ** 2 / sums[:, 1], fewest_rows)
    for weight, squares, claimed, hits in np.add.reduceat(sums, starts):
        seen = proportion(min(hits / weight, 1), weight**2 / squares)
        yield claimed / weight, seen.value, seen.low, seen.high, _count(weight / card.share)


def _threshold_table(histogram: Floats) -> ReportTable:
    """Return the confusion matrix at each threshold, or no rows for more than two classes."""
    rows: list[Sequence[object]] = []
    if len(histogram) == 2:
        for step in range(1, SLIDER_STEPS):
            sides = (side.sum() for counts in histogram for side in np.split(counts, [step]))
            rows.append((step / SLIDER_STEPS, *map(_count, sides)))
    cells = ("true_negative", "false_positive", "false_negative", "true_positive")
    return ReportTable(("threshold", *cells), rows)


def _count(weight: float) -> float:
    return int(weight) if float(weight).is_integer() else float(weight)
