"""What each column or pair adds to the log-odds, as it is stored for the report."""

from typing import Literal

from pydantic import Field

from logitlab.base.records import Record

Shape = Literal["linear", "curve", "levels", "pair", "left out"]


class Effect(Record):
    """Centred on its mean over the training rows and, with several logits, over the classes.

    A pair's entries are those of the first column's first point, then of its second, and so on.
    """

    columns: list[str]
    shape: Shape
    importance: float = 0.0  # the effect's standard deviation over the training rows
    points: list[list[float | str]] = Field(default_factory=list)  # each column's knots or levels
    shares: list[float] = Field(default_factory=list)  # of the rows, at or near each point
    values: list[list[float]] = Field(default_factory=list)  # for each logit and point
    errors: list[list[float]] = Field(default_factory=list)  # the 95% band is value ± 1.96·error
