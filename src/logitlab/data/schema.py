"""What each column of a table is. `generate` decides it once, and models store their part."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from logitlab.base.errors import counted, listed, quoted
from logitlab.base.records import Record
from logitlab.base.settings import ReadSettings
from logitlab.data.expressions import Expression, Kind, names_in, parse, require_number
from logitlab.data.names import Matching

WeightKind = Literal["count", "sampling"]
Clock = Literal["h:mm:ss", "h:mm", "m:ss"]  # how durations are written, which settles 40:14

FEW_LEVELS = 12  # a column with no more distinct values than this is treated as a short list
_WIDEST_NAME = 32  # a longer one pushes only its own line aside


class Column(Record):
    """A model's contract for one column of its input.

    A number or a date is held as float64, dates in days since 1970; a category as text.
    """

    name: str
    kind: Kind
    derivation: "Derivation | None" = None  # set if the column is computed, and in no file
    # How the training file spelled it, so that one row can be read without the others.
    decimal: Literal[".", ","] | None = None
    grouped: bool = False  # it had thousands separators
    unit: str = ""  # what stood beside its numbers
    date_order: Literal["dmy", "mdy"] | None = None
    first_year: int | None = None  # the earliest that a two-digit year can mean
    duration: Clock | None = None  # set if the numbers are durations, which are held in seconds
    codes: bool = False  # its levels are numbers, so 2.50 is 2.5
    digits: int = 0  # the width of codes with leading zeros, or of dates without separators
    keeps: list[str] = Field(default_factory=list)  # marks for a missing value that are levels here
    positions: dict[int, int] = Field(default_factory=dict)  # without a header: row width -> index
    declared: bool = False  # it is listed in data.categorical
    special: list[float] | None = None  # numbers that are codes; None leaves the encoder to look
    # What the training rows held, which the encoder adds.
    rare_codes: list[float] = Field(default_factory=list)  # of `special`; they count as the mean
    matching: Matching = "loose"  # how levels match; a number is "boolean" if all were 0 or 1
    usual: tuple[float, float] | None = None  # see model.drift
    smallest: float | None = None  # the smallest usual size of a value other than 0
    missing_share: float | None = None  # of the training rows, roughly

    def spelled(self, value: float, digits: int = 12) -> str:
        """Return one of its values as users write it: a date, or a number with so many digits."""
        if self.kind == "date":
            return str(np.datetime64(int(np.floor(value)), "D"))
        return f"{float(f'{value:.{digits}g}') + 0:,.12g}"


class Derivation(Record):
    """How a number is computed from a file's own columns."""

    expression: str
    sources: list[Column]

    @property
    def tree(self) -> Expression:
        return parse(self.expression)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {source.name: source.kind for source in self.sources}

    @model_validator(mode="after")
    def _fits_its_sources(self) -> Self:
        if set(names_in(self.expression)) != self.kinds.keys():
            raise ValueError("an expression names other columns than its sources")
        require_number(self.tree, self.kinds)
        return self


def raw_columns(columns: Iterable[Column]) -> list[Column]:
    """Return the columns that a file must hold to give these. A feature's own contract wins."""
    raw: dict[str, Column] = {}
    for column in columns:
        if column.derivation is None:
            raw[column.name] = column
        else:
            for source in column.derivation.sources:
                raw.setdefault(source.name, source)
    return list(raw.values())


class Schema(Record):
    source: str  # the file's name or the example's title
    simulated: bool = False
    read: ReadSettings = Field(default_factory=ReadSettings)
    target: str
    classes: list[str]  # of two classes, the second is the positive one
    features: list[Column]
    is_listed: bool = False  # `data.features` names them, so each stays in the model
    weight: str | None = None
    weight_kind: WeightKind | None = None
    has_trials: bool = False  # each line became successes and failures, which `weight` counts
    group: str | None = None
    shared: list[str] = Field(default_factory=list)  # the columns that `group` is computed from
    time: str | None = None
    reference: dict[str, str] = Field(default_factory=dict)  # the target's entry is a class
    left_out: dict[str, str] = Field(default_factory=dict)  # column -> reason
    ids: list[str] = Field(default_factory=list)  # columns that look like ids, the best first
    rows: int
    unlabelled: int = 0
    notes: list[str] = Field(default_factory=list)  # what the reader guessed, changed or skipped
    # Spellings that are one level. Unlike the notes these quote cells, so git must not hold them.
    merges: list[str] = Field(default_factory=list)


def describe_table(schema: Schema) -> list[str]:
    """Describe a table in a few lines, however wide it is."""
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
    """Describe a table with a line for each column."""
    fates = column_fates(schema)
    fates[schema.target] = f"target, with {_classes(schema)}"
    width = min(max(len(quoted(name)) for name in fates), _WIDEST_NAME)
    return [f"{quoted(name):<{width}}  {fate}" for name, fate in fates.items()]


def column_fates(schema: Schema, treatments: Mapping[str, str] | None = None) -> dict[str, str]:
    """Say what became of each column. After a fit, `treatments` are the encoder's."""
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
    if column.duration:
        return "duration, in seconds"
    if column.unit == "%":
        return "percentage"
    return f"number, in {quoted(column.unit)}" if column.unit else column.kind
