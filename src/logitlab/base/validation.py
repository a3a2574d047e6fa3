"""Settings from users' values, with pydantic's findings put as one sentence."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import suggestion

Settings = TypeVar("Settings", bound=BaseModel)


def validated(kind: type[Settings], content: object, key_prefix: str = "") -> Settings:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise LogitlabError(_explain(kind, error, key_prefix)) from None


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
    """The dotted key at pydantic's location, and the keys of the section that it ends in."""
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
    return ".".join(steps), known
