"""What each column of a table is. `generate` decides it once, and models store their part."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, model_validator

from logitlab.base.read_settings import ReadSettings
from logitlab.base.records import Record
from logitlab.data.expressions import Expression, Kind, names_in, parse, require_number
from logitlab.data.levels import Matching
from logitlab.data.levels import match_key as match_key

FEW_LEVELS = 12


class Column(Record):
    """A model's contract for one column of its input.

    A number or a date is held as float64, dates in days since 1970; a category as text.
    """

    name: str
    kind: Kind
    derivation: "Derivation | None" = None  # of a column that no file holds
    # How the training file spelled it, so that one row can be read without the others.
    decimal: Literal[".", ","] | None = None
    grouped: bool = False  # had thousands separators
    unit: str = ""  # stood beside its numbers
    date_order: Literal["dmy", "mdy"] | None = None
    first_year: int | None = None  # of the century that its two-digit years lay in
    codes: bool = False  # its levels are numbers, so 2.50 is 2.5
    digits: int = 0  # the width of codes with leading zeros
    keeps: list[str] = Field(default_factory=list)  # marks for a missing value that are levels here
    positions: dict[int, int] = Field(default_factory=dict)  # without a header: row width -> index
    declared: bool = False  # is in data.categorical
    # What the training rows held, which the encoder adds.
    matching: Matching = "loose"  # of levels; a number is "boolean" if it was always 0 or 1
    usual: tuple[float, float] | None = None  # see features.usual_range
    smallest: float | None = None  # usual size of a value other than 0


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
    """What a file must hold to give these columns. A feature's contract is the fuller one."""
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
    weight: str | None = None
    weight_kind: Literal["count", "sampling"] | None = None
    has_trials: bool = False  # each line became successes and failures, which `weight` counts
    group: str | None = None
    time: str | None = None
    reference: dict[str, str] = Field(default_factory=dict)  # the target's entry is a class
    left_out: dict[str, str] = Field(default_factory=dict)  # column -> reason
    ids: list[str] = Field(default_factory=list)  # columns that look like ids, the best first
    rows: int
    unlabelled: int = 0
    notes: list[str] = Field(default_factory=list)  # what the reader guessed, changed or skipped
    # Spellings that are one level. Unlike the notes these quote cells, so git must not hold them.
    merges: list[str] = Field(default_factory=list)
