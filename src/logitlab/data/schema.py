"""What each column of a table is. `generate` decides it once, and models store their part."""

from typing import Literal
from unicodedata import normalize

from pydantic import Field

from logitlab.base.read_settings import ReadSettings
from logitlab.base.records import Record

FEW_LEVELS = 12


def match_key(text: str) -> str:
    """Names, labels and levels are the same when these keys are: case and spacing don't count."""
    return " ".join(normalize("NFKC", text).split()).casefold()


class Column(Record):
    """A number or a date is held as float64, dates in days since 1970; a category as text."""

    name: str
    kind: Literal["number", "date", "category"]
    # How the training file spelled it, so that one row can be read without the others.
    decimal: Literal[".", ","] | None = None
    grouped: bool = False  # had thousands separators
    unit: str = ""  # stood beside its numbers
    date_order: Literal["dmy", "mdy"] | None = None
    codes: bool = False  # its levels are numbers, so 2.50 is 2.5
    digits: int = 0  # the width of codes with leading zeros
    keeps: list[str] = Field(default_factory=list)  # marks for a missing value that are levels here
    positions: dict[int, int] = Field(default_factory=dict)  # without a header: row width -> index


class Schema(Record):
    source: str  # the file's name or the example's title
    simulated: bool = False
    read: ReadSettings = Field(default_factory=ReadSettings)
    target: str
    classes: list[str]  # of two classes, the second is the positive one
    features: list[Column]
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    reference: dict[str, str] = Field(default_factory=dict)  # the target's entry is a class
    left_out: dict[str, str] = Field(default_factory=dict)  # column -> reason
    rows: int
    unlabelled: int = 0
    notes: list[str] = Field(default_factory=list)  # what the reader guessed or skipped
