"""What all sections of params.yaml share."""

from typing import Annotated

from pydantic import BeforeValidator, field_validator

from logitlab.base.records import Record


def _spell_booleans(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _as_list(value: object) -> object:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, BeforeValidator(_spell_booleans)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]


class Section(Record):
    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object) -> object:
        return _spell_booleans(value)
