"""Settings that a command takes as options, in place of params.yaml."""

from collections.abc import Mapping

from logitlab.base.read_settings import READ_OPTION, ReadSettings
from logitlab.base.validation import validated

USE_OPTIONS = {"data.target": "--target", "data.positive": "--positive", **READ_OPTION}


def overridden(read: ReadSettings, given: Mapping[str, object]) -> ReadSettings:
    """`read` under the `--read` options. Missing marks add up, or one would become a value."""
    new = validated(ReadSettings, {**read.model_dump(), **given}, key_prefix="--read ")
    return new.model_copy(update={"missing": list(dict.fromkeys(read.missing + new.missing))})
