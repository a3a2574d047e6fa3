"""What became of a table, in words."""

from collections import Counter

from logitlab.base.wording import listed, quoted
from logitlab.data.schema import Column, Schema


def describe_table(schema: Schema) -> list[str]:
    """A few lines, however wide the table is."""
    unlabelled = (
        f", and {schema.unlabelled:,} without a label left out" if schema.unlabelled else ""
    )
    kinds = Counter(column.kind for column in schema.features)
    features = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    reasons: dict[str, list[str]] = {}
    for name, reason in schema.left_out.items():
        reasons.setdefault(reason, []).append(name)
    return [
        f"{schema.source}: {schema.rows:,} rows{unlabelled}; {features} columns",
        f"target {quoted(schema.target)}: {_classes(schema)}",
        *(f"left out {listed(names)}: {reason}" for reason, names in reasons.items()),
        *(f"note: {note}" for note in schema.notes),
    ]


def describe_columns(schema: Schema) -> list[str]:
    """A line for each column."""
    uses = {schema.target: f"target, with {_classes(schema)}"}
    uses |= {column.name: _kind(column) for column in schema.features}
    uses |= {name: f"left out: {reason}" for name, reason in schema.left_out.items()}
    roles = {schema.weight: "row weights", schema.group: "split groups", schema.time: "split times"}
    for name, role in roles.items():
        if name is not None:
            uses[name] = f"{role}; {uses[name]}" if name in uses else role
    width = min(max(len(quoted(name)) for name in uses), 32)
    return [f"{quoted(name):<{width}}  {use}" for name, use in uses.items()]


def _classes(schema: Schema) -> str:
    positive = f"; {quoted(schema.classes[1])} is positive" if len(schema.classes) == 2 else ""
    return f"classes {listed(schema.classes)}{positive}"


def _kind(column: Column) -> str:
    if column.kind == "date":
        return "date, as days since 1970"
    return f"number, in {quoted(column.unit)}" if column.unit else column.kind
