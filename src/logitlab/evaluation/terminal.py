"""The few lines that `evaluate` prints."""

from collections.abc import Iterator

from logitlab.base.wording import quoted
from logitlab.evaluation.calibration import CALIBRATION
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.summary import Summary

_SHOWN = {"accuracy": "accuracy", "log_loss": "log-loss", "auc": "AUC", "f1": "F1"}


def describe_run(summary: Summary) -> Iterator[str]:
    rows = summary.rows
    scored = f"{rows.test:,} test rows" if rows.test else f"the {rows.train:,} training rows"
    setting = f"{len(summary.classes)} classes"
    if summary.positive is not None:
        setting = f"positive class {quoted(summary.positive)}, threshold {summary.threshold:g}"
    if summary.folds:
        scored = f"{rows.test:,} rows held out in {summary.folds} folds"
    if summary.simulated:
        scored += " (simulated)"
    yield f"{scored}, {setting}; 95% intervals in brackets"
    yield " " * 10 + "".join(f"{title:<22}" for title in _SHOWN.values()).rstrip()
    for name, scores in (("gd", summary.gd), ("sklearn", summary.sklearn)):
        cells = "".join(f"{_cell(scores.metrics[metric]):<22}" for metric in _SHOWN)
        yield f"{name:<10}{cells}{'' if scores.converged else 'NOT CONVERGED'}".rstrip()
    guessing = (summary.baseline.metrics[metric].value for metric in ("accuracy", "log_loss"))
    yield f"{'majority':<10}" + "".join(f"{value:<22.3f}" for value in guessing).rstrip()
    for metric, reason in summary.undefined.items():
        if not metric.endswith(CALIBRATION):  # which aren't shown
            yield f"{metric} is undefined: {reason}"
    for check in summary.fired:
        yield f"check {check.name} ({check.severity}): {check.detail}. {check.advice}"
    for check in summary.checks:
        if check.name == "disagreement" and check.outcome != "fired":
            yield check.detail


def _cell(estimate: Estimate) -> str:
    if estimate.value is None:
        return "undefined"
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"
