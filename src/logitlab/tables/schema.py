"""What each column of a table is. `generate` decides it once, and models store their part."""

from typing import Literal

from pydantic import Field

from logitlab.base.records import Record
from logitlab.base.settings import ReadSettings


def match_key(text: str) -> str:
    """Names, labels and levels are the same when these keys are: case and spacing don't count."""
    return " ".join(text.split()).casefold()


class Column(Record):
    """A number or a date is held as float64, dates in days since 1970; a category as text."""

    name: str
    kind: Literal["number", "date", "category"]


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
