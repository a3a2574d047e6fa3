"""Naming columns, and finding what users name."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from logitlab.base import limits
from logitlab.base.errors import LogitlabError
from logitlab.data.schema import match_key


def name_columns(header: Sequence[str], place: str) -> list[str]:
    """Distinct names: `column_3` where the header is blank, and `age_2` for a second `age`."""
    if len(header) > limits.COLUMNS:
        raise LogitlabError(
            f"{place} has {len(header):,} columns, and the limit is {limits.COLUMNS:,}. "
            "Save a copy with fewer."
        )
    given = [" ".join(cell.split()) for cell in header]
    reserved = set(given)
    names: dict[str, None] = {}
    for position, stem in enumerate(given, 1):
        name, copy = stem or f"column_{position}", 1
        while name in names or (name != stem and name in reserved):
            copy += 1
            name = f"{stem or f'column_{position}'}_{copy}"
        names[name] = None
    return list(names)


class Lookup:
    """Finds a name as it is spelled or, failing that, by its `match_key` if only one has it."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._near: dict[str, str | None] = {}
        for name in self._exact:
            key = match_key(name)
            self._near[key] = None if key in self._near else name

    def __call__(self, name: str) -> str | None:
        return name if name in self._exact else self._near.get(match_key(name))


@lru_cache
def natural_key(text: str) -> tuple[str | int, ...]:
    """Sorts `part 2` before `part 10`."""
    runs = re.split(r"([0-9]{1,30})", text.casefold())
    return tuple(int(run) if index % 2 else run for index, run in enumerate(runs))
