"""Settings that a command takes as options, in place of params.yaml."""

from collections.abc import Mapping

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import ReadSettings
from logitlab.project.params import validate_params

_OPTIONS = {
    "data.target in params.yaml": "--target",
    "data.positive in params.yaml": "--positive",
    "data.positive": "--positive",
    "data.read.": "--read ",
}


def overridden(read: ReadSettings, given: Mapping[str, object]) -> ReadSettings:
    """`read` under the `--read` options. Marks for a gap add up, or one would become a value."""
    data = {"path": "", "target": "", "read": {**read.model_dump(), **given}}
    try:
        new = validate_params({"data": data}, "").data.read
    except LogitlabError as error:
        raise LogitlabError(naming_options(error).removeprefix(": ")) from None
    return new.model_copy(update={"missing": list(dict.fromkeys(read.missing + new.missing))})


def naming_options(error: LogitlabError) -> str:
    """Its message, with the way out that a command offers."""
    message = str(error)
    for key, option in _OPTIONS.items():
        message = message.replace(key, option)
    return message
