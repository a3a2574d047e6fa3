"""The metrics of one model, from its totals and rankings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.records import Record
from logitlab.base.wording import quoted
from logitlab.evaluation import intervals
from logitlab.evaluation.calibration import CALIBRATION
from logitlab.evaluation.decisions import TOP_METRICS, top_metrics
from logitlab.evaluation.influence_values import RATIOS
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.ranking import Ranking
from logitlab.evaluation.scoring import Totals, judged_classes

HEADLINE = ("accuracy", "log_loss", "auc", "precision", "recall", "specificity", "f1")
REPORTED = (*HEADLINE, *CALIBRATION)  # in reports/metrics.json

_EMPTY = {
    "precision": "no row was predicted to be {}",
    "recall": "no scored row is {}",
    "specificity": "every scored row is {}",
    "f1": "no scored row is {} or was predicted to be",
}
_COUNT_TWICE = ("f1", "auc", "average_precision")  # one mistake counts against two classes


class Scores(Record):
    metrics: dict[str, Estimate]
    per_class: dict[str, dict[str, Estimate]]
    confusion: list[list[float]]  # actual by predicted


def score(
    totals: Totals,
    rankings: Mapping[int, Ranking],
    classes: Sequence[str],
    ranked_share: float = 1.0,
    design_effects: Mapping[str, float] | None = None,
) -> Scores:
    """`ranked_share` is the share of the rows that the rankings saw."""
    effects = defaultdict(lambda: 1.0, design_effects or {})
    weight, rows = totals.confusion.sum(), totals.effective_rows
    per_class = [
        _class_metrics(totals, rankings[label], label, quoted(name), ranked_share, effects)
        for label, name in enumerate(classes)
    ]
    judged = [per_class[label] for label in judged_classes(len(classes))]
    metrics = {
        "accuracy": intervals.proportion(
            min(totals.confusion.trace() / weight, 1), rows / effects["accuracy"]
        ),
        "log_loss": _loss(totals.log_loss / weight, rows / effects["log_loss"], np.inf),
        **{
            name: intervals.macro_average([each[name] for each in judged], name in _COUNT_TWICE)
            for name in judged[0]
        },
        "brier": _loss(
            totals.brier / weight, rows / effects["brier"], 1 if len(classes) == 2 else 2
        ),
    }
    if len(classes) == 2 and rankings[1].has_both:
        metrics |= top_metrics(rankings[1], ranked_share * rows / effects["auc"])
    elif len(classes) == 2:
        metrics |= dict.fromkeys(TOP_METRICS, metrics["auc"])  # undefined, for the same reason
    return Scores(
        metrics=metrics,
        per_class=dict(zip(classes, per_class, strict=True)),
        confusion=totals.confusion.tolist(),
    )


def _class_metrics(
    totals: Totals,
    ranking: Ranking,
    label: int,
    name: str,
    ranked_share: float,
    effects: Mapping[str, float],
) -> dict[str, Estimate]:
    cells, squares = (_outcomes(m, label) for m in (totals.confusion, totals.squared_weights))

    def rows(among: Sequence[int]) -> float:
        """Kish's effective number: that of the rows themselves, when they weigh the same."""
        counted = np.array(among) > 0
        return float(cells[counted].sum() ** 2 / squares[counted].sum())

    if ranking.has_both:
        positives, negatives = (
            ranked_share * rows(RATIOS[m][1]) / effects["auc"] for m in ("recall", "specificity")
        )
        auc = intervals.area_under_curve(ranking.auc(), max(positives, 1), max(negatives, 1))
        average_precision = intervals.proportion(ranking.average_precision(), positives)
    else:
        lacking = (
            "specificity"
            if len(ranking.true_positives) and ranking.true_positives[-1]
            else "recall"
        )
        auc = average_precision = Estimate(reason=_EMPTY[lacking].format(name))
    metrics = {"auc": auc}
    for metric, (above, below) in RATIOS.items():
        interval = intervals.f1_score if metric == "f1" else intervals.proportion
        if total := cells @ below:
            metrics[metric] = interval(float(cells @ above / total), rows(below) / effects[metric])
        else:
            metrics[metric] = Estimate(reason=_EMPTY[metric].format(name))
    return metrics | {"average_precision": average_precision}


def _outcomes(confusion: Floats, label: int) -> Floats:
    rest = np.arange(len(confusion)) != label
    parts = (confusion[rest, label], confusion[label, rest], confusion[np.ix_(rest, rest)])
    return np.array([confusion[label, label], *(part.sum() for part in parts)])


def _loss(means: Floats, rows: float, most: float) -> Estimate:
    """The dispersion is the larger of the one seen and the one that the model expects."""
    pairs = means.reshape(2, 2)
    dispersion = max((square / mean - mean for mean, square in pairs if mean > 0), default=1.0)
    return intervals.mean_loss(float(means[0]), max(float(dispersion), 0), rows, most)
