"""All that a run found: as reports/summary.json holds it, and as `evaluate` prints it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, get_args
from unicodedata import east_asian_width

from pydantic import Field

from logitlab.base.errors import quoted
from logitlab.base.records import Record
from logitlab.base.settings import Costs
from logitlab.evaluation.coefficients import Goodness
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.metrics import METRICS, REPORTED, Performance
from logitlab.evaluation.paired import Change, CurveGain
from logitlab.evaluation.segments import RATES, Segment
from logitlab.model.classifier import PenaltyScore
from logitlab.polynomial.model import Polynomial

# severe: the metrics or the fit can't be trusted. warning: the model is likely worse than it could
# be. note: harmless, but good to know when reading the coefficients.
Severity = Literal["severe", "warning", "note"]
SEVERITIES = get_args(Severity)
TextRows = Sequence[Sequence[str]]
Outcome = Literal["passed", "fired", "skipped"]

_SHOWN = ("accuracy", "log_loss", "auc", "f1", "cost")
_SHOWN_BY_SEGMENT = ("accuracy", "log_loss", "auc", "precision", "recall", "cost")
_GAINS = {
    "better": "beat straight lines",
    "worse": "did worse than straight lines",
    "no detectable change": "made no detectable change from straight lines",
}


class Check(Record):
    name: str
    severity: Severity = "warning"  # of the problem, if it is found
    outcome: Outcome
    detail: str
    advice: str | None = None
    # What git gets in place of a detail that shows single rows.
    stored_detail: str | None = Field(None, exclude=True)


class RowCounts(Record):
    train: int
    test: int  # 0 when the metrics are those of the training rows
    unlabelled: int
    fitted: int  # the rows of the model to ship


class ModelSummary(Performance):
    family: str
    solver: str
    iterations: int
    converged: bool


class Summary(Record):
    source: str
    simulated: bool
    target: str
    classes: list[str]
    positive: str | None  # of two classes
    rows: RowCounts
    split: str
    folds: int | None
    columns: dict[str, str]  # what became of each
    threshold: float | None  # of two classes
    threshold_rule: str | None  # f1, youden or cost, if it was chosen
    costs: Costs | None = None
    l2: float | Literal["auto"]  # auto: each column has its own
    l1: float
    penalty_scores: list[PenaltyScore]
    gd: ModelSummary
    sklearn: ModelSummary
    baseline: Performance  # always giving the training rows' class shares
    curve_gain: CurveGain | None = None  # if there are splines or interactions, and held-out rows
    segments: list[Segment] = Field(default_factory=list)  # of our model
    agreeing_digits: int  # decimals to which the two models' probabilities agree, up to 4
    fit: Goodness
    checks: list[Check]
    # The columns for which target_leak fires. The file has this key only if there are some.
    suspected_leaks: list[str] = Field(default_factory=list, exclude_if=lambda names: not names)
    undefined: dict[str, str]  # a main metric that has no value -> why
    notes: list[str]  # whatever was sampled, weighted, guessed or not held out

    @property
    def fired(self) -> list[Check]:
        """The problems that were found, the most severe first. A note is no problem."""
        found = (
            each for each in self.checks if each.outcome == "fired" and each.severity != "note"
        )
        return sorted(found, key=lambda check: SEVERITIES.index(check.severity))

    @property
    def scored_rows(self) -> str:
        simulated = "simulated " if self.simulated else ""
        if self.folds:
            return f"{self.rows.test:,} {simulated}rows held out in {self.folds} folds"
        if self.rows.test:
            return f"{self.rows.test:,} {simulated}test rows"
        return f"{self.rows.train:,} {simulated}training rows (none held out)"

    @property
    def gain(self) -> str | None:
        """How the curves and pairs did, in words, if they were tested."""
        return _GAINS.get(self.curve_gain.verdict) if self.curve_gain else None

    def stored(self) -> dict[str, Any]:
        """Return the content of reports/summary.json, which shows no single row."""
        checks = [c.model_dump() | {"detail": c.stored_detail or c.detail} for c in self.checks]
        return self.model_dump() | {"checks": checks}

    def headline(self, curve: Polynomial | None) -> dict[str, Any]:
        """Return the content of reports/metrics.json."""
        ours, theirs = self.gd.metrics, self.sklearn.metrics
        gd = {name: ours[name].value for name in (*REPORTED, "cost") if name in ours}
        fits = {
            "gd": gd | {"converged": self.gd.converged},
            "sklearn": {"log_loss": theirs["log_loss"].value},
        }
        return fits | ({"polyfit": {"rmse": curve.rmse, "r2": curve.r2}} if curve else {})


def rounded(content: Any, digits: int = 6) -> Any:
    """Round every float to so many significant digits, so that all machines write one file."""
    if isinstance(content, float):
        is_count = content.is_integer() and abs(content) < 2**53
        return float(content if is_count else f"{content:.{digits}g}")
    if isinstance(content, dict):
        return {key: rounded(value, digits) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [rounded(value, digits) for value in content]
    return content


def describe_run(summary: Summary) -> Iterator[str]:
    setting = describe_classes(summary.classes, [summary.threshold])
    yield f"{summary.scored_rows}, {setting}; 95% intervals in brackets"
    agreement = next(check for check in summary.checks if check.name == "disagreement")
    shown = [metric for metric in _SHOWN if metric in summary.gd.metrics]
    table = [["", *(METRICS[metric].title for metric in shown), ""]]
    for name, scores in (("gd", summary.gd), ("sklearn", summary.sklearn)):
        cells = [estimate_cell(scores.metrics[metric]) for metric in shown]
        # A scikit-learn fit that failed, and was not merely cut short, fires the check.
        is_fault = name == "gd" or agreement.outcome == "fired"
        mark = "NOT CONVERGED" if is_fault else "cut short"
        table.append([name, *cells, "" if scores.converged else mark])
    guessing = (guessing_cell(summary.baseline.metrics, metric) for metric in shown)
    table.append(["majority", *guessing, ""])
    yield text_table(table)
    if (gain := summary.curve_gain) and summary.gain:
        changes = f"log-loss {change_cell(gain.log_loss)}, AUC {change_cell(gain.auc)}"
        yield f"curves and pairs {summary.gain}: {changes}"
    yield from describe_segments(summary.segments)
    for metric, reason in summary.undefined.items():
        yield f"{metric} is undefined: {reason}"
    for check in summary.fired:
        yield f"check {check.name} ({check.severity}): {check.detail}. {check.advice}"
    if agreement.outcome != "fired":
        yield agreement.detail


def describe_classes(classes: Sequence[str], thresholds: Sequence[float | None]) -> str:
    if len(classes) > 2:
        return f"{len(classes)} classes"
    cuts = " and ".join(dict.fromkeys(f"{threshold:g}" for threshold in thresholds))
    return f"positive class {quoted(classes[1])}, threshold {cuts}"


def describe_segments(segments: Sequence[Segment]) -> Iterator[str]:
    for column, levels in groupby(segments, lambda segment: segment.column):
        shown = [metric for metric in _SHOWN_BY_SEGMENT if metric in segments[0].metrics]
        rates = [] if segments[0].flagged is None else RATES
        table = [[f"by {quoted(column)}", "rows", *(METRICS[name].title for name in shown), *rates]]
        for each in levels:
            cells = [estimate_cell(each.metrics[metric]) for metric in shown]
            cells += [f"{getattr(each, rate):.3f}" for rate in rates]
            table.append([each.level, f"{each.rows:,}", *cells])
        yield text_table(table)


def text_table(table: TextRows) -> str:
    cells = [[one_line(cell) for cell in row] for row in table]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def estimate_cell(estimate: Estimate) -> str:
    if estimate.value is None:
        return "undefined"
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"


def change_cell(change: Change) -> str:
    if change.low is None:
        return "undefined"
    return f"{change.change:+.3f} [{change.low:+.3f}, {change.high:+.3f}]"


def guessing_cell(metrics: Mapping[str, Estimate], metric: str) -> str:
    """Show guessing's value only for a metric where it sets a bar that depends on the rows."""
    is_bar = metric in ("accuracy", "log_loss", "cost", "top_precision")
    return f"{metrics[metric].value:.3f}" if is_bar and metrics[metric].value is not None else ""


def one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _width(text: str) -> int:
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text)
