"""How to read a file: `data.read` and `polyfit.read` in params.yaml."""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from logitlab.base.sections import Name, Names, Section
from logitlab.base.validation import validated
from logitlab.base.wording import quoted

READ_OPTION = {"data.read.": "--read "}  # how commands name the keys of the section below
EVERY_COLUMN = "*"  # in a map of marks
MEANINGS = {"missing", "first_year", "percent"}  # the keys about what cells mean, not about layout
ARGUMENTS = {"data.read.": "the read argument's ", "allow_drift": "allow_drift=True"}  # in Python


class ReadSettings(Section):
    sheet: Name | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: NonNegativeInt | None = None
    encoding: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    first_year: Annotated[int, Field(ge=1000, le=9900)] | None = None  # of two-digit years
    percent: Literal["fraction", "points"] = "fraction"  # 12% is 0.12, or 12
    missing: dict[Name, Names] | Names = Field(default_factory=list)

    @property
    def marks(self) -> dict[str, list[str]]:
        """The marks for a missing value, by column."""
        return self.missing if isinstance(self.missing, dict) else {EVERY_COLUMN: self.missing}

    def marks_of(self, column: str) -> list[str]:
        """Names match whatever their letter case and spacing."""
        wanted = (EVERY_COLUMN.split(), column.casefold().split())
        found = (marks for name, marks in self.marks.items() if name.casefold().split() in wanted)
        return list(dict.fromkeys(chain.from_iterable(found)))

    def overridden(self, given: Mapping[str, Any]) -> "ReadSettings":
        """Under `--read` options. Marks add up, or one would become a value."""
        by_column = {
            key: key.removeprefix("missing.") for key in given if key.startswith("missing.")
        }
        others = {key: value for key, value in given.items() if key not in by_column}
        new = validated(ReadSettings, {**self.model_dump(), **others}, key_prefix="--read ")
        typed = ReadSettings(missing={name: given[key] for key, name in by_column.items()})
        marks: dict[str, list[str]] = {}
        for name, more in (*self.marks.items(), *new.marks.items(), *typed.marks.items()):
            if more:
                marks[name] = list(dict.fromkeys([*marks.get(name, []), *more]))
        missing = marks if marks.keys() - {EVERY_COLUMN} else marks.get(EVERY_COLUMN, [])
        return new.model_copy(update={"missing": missing})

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
