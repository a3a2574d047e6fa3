"""Reading params.yaml."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from logitlab.base.errors import LogitlabError, suggestion
from logitlab.base.settings import Params
from logitlab.project import paths


def load_params(path: Path = paths.PARAMS) -> Params:
    try:
        # YAML 1.2, as DVC writes it: 1e-06 is a number, and `no` is a word.
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except YAMLError as error:
        raise LogitlabError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return validate_params(content, str(path))


def validate_params(content: object, place: str) -> Params:
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        raise LogitlabError(f"{place}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    faults = error.errors()
    first = faults[0]
    key, known = _locate(first["loc"])
    if first["type"] == "value_error":
        return f"{first['ctx']['error']}."
    if first["type"] == "missing":
        return f"{key} is missing."
    if first["type"] == "extra_forbidden":
        name = str(first["loc"][-1])
        return f"{'.'.join(map(str, first['loc']))} is not a setting. {suggestion(name, known)}"
    if first["type"] == "model_type":
        return f"{key or 'the file'} should hold `key: value` lines."
    # A key that takes several kinds of value has one fault for each kind.
    wanted = [fault["msg"] for fault in faults if _locate(fault["loc"])[0] == key]
    allowed = " or ".join(dict.fromkeys(text.removeprefix("Input should be ") for text in wanted))
    found = "empty" if first["input"] is None else repr(first["input"])
    return f"{key} is {found}, but should be {allowed}."


def _locate(location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The dotted key at pydantic's location, and the keys of the section that it ends in."""
    section: Any = Params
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
