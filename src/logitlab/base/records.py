"""Validated, immutable records, and the two places that they are read from.

`validated` builds a record from a user's settings. `read_model` builds one from a model file, which
is JSON with a format number and a kind.
"""

import json
import re
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from logitlab.base.errors import LogitlabError, suggestion
from logitlab.base.files import write_bytes
from logitlab.base.migrations import FORMAT, migrated

Settings = TypeVar("Settings", bound=BaseModel)
Model = TypeVar("Model", bound="StoredModel")

_NUMBER_LIST = re.compile(rb"\[\n[-+\de., \n]+\]")  # text within quotes holds no line break


class Record(BaseModel):
    """The base of all settings and stored JSON. It refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,  # `-S data.target=2020` arrives as a number
        defer_build=True,  # a stage pays only for the records that it uses
    )


class StoredModel(Record):
    KIND: ClassVar[str]  # released files hold it, so it outlives any renaming of the class
    NESTED: ClassVar[set[str]] = set()  # fields of more models, which are saved without defaults
    LARGEST: ClassVar[float] = 1e305  # no fit gives a larger number, and using one would overflow


class NoCurve(StoredModel):
    """Stands in for the polynomial when none is fitted, because DVC needs every output."""

    KIND = "no curve"


def validated(kind: type[Settings], content: object, key_prefix: str = "") -> Settings:
    """Build the settings, or raise the first fault that pydantic finds as one sentence."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise LogitlabError(_explain(kind, error, key_prefix)) from None


def save_model(model: StoredModel, path: Path) -> None:
    """Write indented JSON, so that it diffs well, but keep each list of numbers on one line."""
    content = {"format": FORMAT, "kind": model.KIND, **model.model_dump(exclude=model.NESTED)}
    content |= model.model_dump(include=model.NESTED, exclude_defaults=True)
    text = TypeAdapter(dict).dump_json(content, indent=1)  # json.dumps indents in slow Python
    write_bytes(_NUMBER_LIST.sub(lambda found: b"".join(found[0].split()), text) + b"\n", path)


def read_model(path: Path, *kinds: type[Model]) -> Model:
    return parse_model(path.read_bytes(), str(path), *kinds)


def parse_model(text: bytes | str, place: str, *kinds: type[Model]) -> Model:
    """Return a model of one of these kinds, from a file of any released format."""
    damaged = f"{place} is not a whole logitlab model file"
    remedy = "Restore it from git, or run `dvc repro`."
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LogitlabError(f"{damaged} ({error}).", remedy) from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise LogitlabError(f"{damaged} (it has no format number).", remedy)
    if (number := content.pop("format")) > FORMAT:
        raise LogitlabError(
            f"{place} has format {number}, and this logitlab reads up to {FORMAT}.",
            "Upgrade logitlab.",
        )
    found = content.pop("kind", None)
    if (kind := next((each for each in kinds if found == each.KIND), None)) is None:
        wanted = " or ".join(each.KIND for each in kinds)
        raise LogitlabError(f"{damaged} (its kind is not {wanted}).", remedy)
    try:
        if _largest(content) > kind.LARGEST:
            raise LogitlabError(f"{damaged} (it holds a number above {kind.LARGEST:g}).", remedy)
        return kind.model_validate(migrated(content, kind.KIND, number))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise LogitlabError(f"{damaged} ({key or 'content'}: {fault['msg']}).", remedy) from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise LogitlabError(f"{damaged} (it is not of format {number}).", remedy) from None


def _largest(value: object) -> float:
    """Return the size of the largest number in JSON, apart from those that are only shown."""
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in ("estimates", "std_errors")]
    if not isinstance(value, list):
        return abs(value) if isinstance(value, int | float) else 0
    is_flat = set(map(type, value)) == {float}  # most of a large file, so it takes a quick path
    return max(map(abs, value)) if is_flat else max(map(_largest, value), default=0)


def _explain(kind: type[BaseModel], error: ValidationError, prefix: str) -> str:
    faults = error.errors()
    first = faults[0]
    key, known = _locate(kind, first["loc"])
    if first["type"] == "value_error":
        return f"{first['ctx']['error']}."
    if first["type"] == "missing":
        return f"{prefix}{key} is missing."
    if first["type"] == "extra_forbidden":
        name = str(first["loc"][-1])
        unknown = ".".join(map(str, first["loc"]))
        return f"{prefix}{unknown} is not a setting. {suggestion(name, known)}"
    if first["type"] == "model_type":
        return f"{key or 'the file'} should hold `key: value` lines."
    # A key that takes several kinds of value has one fault for each kind.
    wanted = [fault["msg"] for fault in faults if _locate(kind, fault["loc"])[0] == key]
    allowed = " or ".join(dict.fromkeys(text.removeprefix("Input should be ") for text in wanted))
    found = "empty" if first["input"] is None else repr(first["input"])
    return f"{prefix}{key} is {found}, but should be {allowed}."


def _locate(kind: type[BaseModel], location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """Return the dotted key at pydantic's location, and the keys of the section it ends in."""
    section: Any = kind
    steps, known = [], []
    for step in location:
        if not (isinstance(section, type) and issubclass(section, BaseModel)):
            break
        known = list(section.model_fields)
        if step not in known:
            break
        steps.append(str(step))
        section = section.model_fields[str(step)].annotation
        if type(None) in get_args(section):  # a section that may be empty, such as evaluate.costs
            section = get_args(section)[0]
    return ".".join(steps), known
