"""How to read a file: `data.read` and `polyfit.read` in params.yaml."""

from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from logitlab.base.sections import Name, Names, Section
from logitlab.base.wording import quoted

READ_OPTION = {"data.read.": "--read "}  # how commands name the keys of the section below


class ReadSettings(Section):
    sheet: Name | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: NonNegativeInt | None = None
    encoding: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    missing: Names = Field(default_factory=list)

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(
                f"the encoding {quoted(str(name))} is unknown; give a name such as cp1252"
            ) from None
        return name
