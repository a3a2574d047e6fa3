"""The outcome of a check, as reports/summary.json holds it."""

from typing import Literal, NamedTuple, get_args

from logitlab.base.records import Record

# severe: the metrics or the fit can't be trusted. warning: the model is likely worse than it could
# be. note: harmless, but good to know when reading the coefficients.
Severity = Literal["severe", "warning", "note"]
SEVERITIES = get_args(Severity)


class Check(Record):
    name: str
    severity: Severity = "warning"  # of the problem, if it is found
    outcome: Literal["passed", "fired", "skipped"]
    detail: str
    advice: str | None = None


class Finding(NamedTuple):
    outcome: Literal["passed", "fired", "skipped"]
    detail: str
    advice: str | None = None


def judge(fires: bool, detail: str, advice: str) -> Finding:
    return Finding("fired", detail, advice) if fires else Finding("passed", detail)
