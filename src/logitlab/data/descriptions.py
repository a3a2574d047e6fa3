"""What became of a table, in words."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from logitlab.base.wording import counted, listed, quoted
from logitlab.data.expressions import Kind
from logitlab.data.schema import Column, Schema

_WIDEST_NAME = 32  # a longer one pushes only its own line aside


def describe_table(schema: Schema) -> list[str]:
    """A few lines, however wide the table is."""
    unlabelled = (
        f", and {schema.unlabelled:,} without a label left out" if schema.unlabelled else ""
    )
    kinds = Counter(column.kind for column in schema.features)
    present = filter(kinds.__contains__, get_args(Kind))
    features = ", ".join(counted(kinds[kind], f"{kind} column") for kind in present)
    reasons: dict[str, list[str]] = {}
    for name, reason in schema.left_out.items():
        reasons.setdefault(reason, []).append(name)
    return [
        f"{schema.source}: {schema.rows:,} rows{unlabelled}; {features}",
        f"target {quoted(schema.target)}: {_classes(schema)}",
        *(f"left out {listed(names)}: {reason}" for reason, names in reasons.items()),
        *(f"note: {note}" for note in [*schema.notes, *schema.merges]),
    ]


def describe_columns(schema: Schema) -> list[str]:
    """A line for each column."""
    fates = column_fates(schema)
    fates[schema.target] = f"target, with {_classes(schema)}"
    width = min(max(len(quoted(name)) for name in fates), _WIDEST_NAME)
    return [f"{quoted(name):<{width}}  {fate}" for name, fate in fates.items()]


def column_fates(schema: Schema, treatments: Mapping[str, str] | None = None) -> dict[str, str]:
    """What became of each column. After a fit, `treatments` are those of the model's encoder."""
    fates = {schema.target: "target"}
    for column in schema.features:
        if treatments is None:
            fates[column.name] = _kind(column)
        elif column.name in treatments:
            fates[column.name] = f"{_kind(column)}: {treatments[column.name]}"
        else:
            fates[column.name] = "left out: constant in all or nearly all training rows"
    fates |= {name: f"left out: {reason}" for name, reason in schema.left_out.items()}
    weights = "trials" if schema.has_trials else "row weights"
    roles = {schema.weight: weights, schema.group: "split groups", schema.time: "split times"}
    for name, role in roles.items():
        if name is not None:
            fates[name] = f"{role}; {fates[name]}" if name in fates else role
    return fates


def _classes(schema: Schema) -> str:
    positive = f"; {quoted(schema.classes[1])} is positive" if len(schema.classes) == 2 else ""
    return f"classes {listed(schema.classes)}{positive}"


def _kind(column: Column) -> str:
    if column.derivation:
        return f"number, derived as {quoted(column.derivation.expression)}"
    if column.kind == "date":
        return "date, as days since 1970"
    if column.unit == "%":
        return "percentage"
    return f"number, in {quoted(column.unit)}" if column.unit else column.kind
