"""What all sections of params.yaml share."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from logitlab.base.records import Record


def _spell_booleans(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _as_list(value: object) -> Sequence[object]:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_pairs(value: object) -> object:
    """`[a, b]` is one pair."""
    pairs = _as_list(value)
    is_flat = pairs and not any(isinstance(each, list | tuple) for each in pairs)
    return [pairs] if is_flat else pairs


Name = Annotated[str, BeforeValidator(_spell_booleans)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Pairs = Annotated[list[Names], BeforeValidator(_as_pairs)]


class Section(Record):
    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object) -> object:
        return _spell_booleans(value)
