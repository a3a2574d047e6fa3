"""What a model's metrics rest on, stored so that later rows are judged alike."""

from typing import Literal

from logitlab.base.records import Record
from logitlab.base.settings import Costs


class Criteria(Record):
    costs: Costs | None = None  # of two classes
    weight: str | None = None  # the column, or that of the trials
    weight_kind: Literal["count", "sampling"] | None = None
    has_trials: bool = False
