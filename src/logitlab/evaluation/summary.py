"""reports/summary.json: all that a run found, apart from the coefficients and the curves."""

from typing import Any

from logitlab.base.records import Record
from logitlab.data.schema import Schema
from logitlab.evaluation.checks import Check
from logitlab.evaluation.coefficients import Goodness
from logitlab.evaluation.metrics import HEADLINE, Scores
from logitlab.features.encoder import OTHER
from logitlab.models.classifier import Classifier, PenaltyScore
from logitlab.polynomial.model import Polynomial


class RowCounts(Record):
    train: int
    test: int  # 0 when the metrics are those of the training rows
    unlabelled: int


class ModelSummary(Scores):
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
    columns: dict[str, str]  # what became of each
    threshold: float | None  # of two classes
    threshold_rule: str | None  # f1 or youden, if it was chosen
    l2: float
    l1: float
    penalty_scores: list[PenaltyScore]
    gd: ModelSummary
    sklearn: ModelSummary
    baseline: Scores  # always giving the training rows' class shares
    agreeing_digits: int  # decimals to which the two models' probabilities agree, up to 4
    fit: Goodness
    checks: list[Check]
    undefined: dict[str, str]  # a null in metrics.json -> why
    notes: list[str]  # whatever was sampled, weighted, guessed or not held out

    @property
    def fired(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "fired"]


def headline_metrics(summary: Summary, curve: Polynomial | None) -> dict[str, Any]:
    """reports/metrics.json"""
    metrics: dict[str, Any] = {
        name: {metric: model.metrics[metric].value for metric in HEADLINE}
        for name, model in (("gd", summary.gd), ("sklearn", summary.sklearn))
    }
    metrics["gd"] |= {"iterations": summary.gd.iterations, "converged": summary.gd.converged}
    return metrics | ({"polyfit": {"rmse": curve.rmse, "r2": curve.r2}} if curve else {})


def account_for_columns(schema: Schema, model: Classifier) -> dict[str, str]:
    fates = {schema.target: "the target"}
    fates |= {column.name: "left out: constant in the training rows" for column in schema.features}
    for number in model.encoder.numbers:
        kind = "a date, in days" if number.column.kind == "date" else "a number"
        steps = ["standardised"] * model.fit.settings.standardize + [
            "missing values get the training mean"
        ]
        fates[number.column.name] = (
            f"{kind}: {'; '.join(steps)}" + " and a flag" * number.flags_missing
        )
    for category in model.encoder.categories:
        fate = f"{len(category.levels) + (category.reference is not None):,} levels"
        if category.pooled:
            fate += f", with {category.pooled:,} rare ones pooled as {OTHER}"
        if category.reference is not None:
            fate += f"; the reference is {category.reference}"
        fates[category.column.name] = fate
    roles = {schema.weight: "row weights", schema.group: "groups", schema.time: "time"}
    fates |= {name: f"left out: {why}" for name, why in schema.left_out.items()}
    return fates | {
        name: f"the {role}" for name, role in roles.items() if name and name not in fates
    }


def rounded(content: Any, digits: int = 6) -> Any:
    """Every float to so many significant digits, so that all machines write the same file."""
    if isinstance(content, float):
        is_count = content.is_integer() and abs(content) < 2**53
        return float(content if is_count else f"{content:.{digits}g}")
    if isinstance(content, dict):
        return {key: rounded(value, digits) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [rounded(value, digits) for value in content]
    return content
