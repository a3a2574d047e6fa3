"""Bringing the content of a released model file to today's format."""

from collections.abc import Callable
from typing import Any

FORMAT = 2

Content = dict[str, Any]


def migrated(content: Content, kind: str, number: int) -> Content:
    for step in range(number, FORMAT):
        if migrate := _MIGRATIONS[step].get(kind):
            migrate(content)
    return content


def _classifier_from_1(model: Content) -> None:
    _rename(model["fit"], ending="termination_reason")
    for number in model["encoder"]["numbers"]:
        _rename(number, spread="std", flags_gaps="flags_missing")


def _rename(record: Content, **names: str) -> None:
    for old, new in names.items():
        if old in record:
            record[new] = record.pop(old)


# Format -> kind of model -> what changes it, in place, into the next format.
_MIGRATIONS: dict[int, dict[str, Callable[[Content], None]]] = {
    1: {"classifier": _classifier_from_1},
}
