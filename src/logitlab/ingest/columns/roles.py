"""What the settings ask of each column, under the table's own spelling of the names."""

from dataclasses import dataclass
from typing import Self

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import DataSettings, SplitSettings
from logitlab.base.wording import listed, quoted
from logitlab.ingest.columns.kinds import Kind, guess_kind
from logitlab.ingest.columns.tallies import Tally
from logitlab.ingest.formats.sources import Source


@dataclass(frozen=True)
class Roles:
    target: str
    weight: str | None
    group: str | None
    time: str | None
    candidates: list[str]  # may become features
    chosen: set[str]  # named by the user, so never taken for ids
    categorical: set[str]
    numeric: set[str]
    reference: dict[str, str]
    left_out: dict[str, str]

    @classmethod
    def of(cls, source: Source, data: DataSettings, split: SplitSettings) -> Self:
        def find(name: str, key: str) -> str:
            return source.find(name, f"Set {{{key} in params.yaml}}.")

        def find_all(key: str) -> list[str]:
            names = getattr(data, key) or []
            return list(dict.fromkeys(find(name, f"data.{key}") for name in names))

        source.check_marks(data.read)
        named = {
            "data.target": data.target,
            "data.weight": data.weight,
            "split.group": split.group,
            "split.time": split.time,
        }
        special = {key: find(name, key) for key, name in named.items() if name is not None}
        target = special["data.target"]
        features, drop = find_all("features"), set(find_all("drop"))
        categorical, numeric = set(find_all("categorical")), set(find_all("numeric"))
        reference = dict(zip(find_all("reference"), data.reference.values(), strict=False))

        uses = {key: {name} for key, name in special.items()}
        uses |= {"data.features": set(features), "data.categorical": categorical}
        _refuse_clashes(uses | {"data.numeric": numeric})
        if [cell.strip() for cell in source.first.header].count(target) > 1:
            raise LogitlabError(
                f"{source.title} has several columns called {quoted(target)}, so the target is "
                "unclear. Rename or remove the others."
            )

        left_out, kept = {}, {*features, *special.values()}
        for name in source.names:
            if name in drop and name != target:
                left_out[name] = "in data.drop"
            elif data.features is not None and name not in kept:
                left_out[name] = "not in data.features"
            elif name in source.first.opaque and name not in kept:
                left_out[name] = "lists, records or raw bytes"
        candidates = features or [name for name in source.names if name not in special.values()]
        return cls(
            target,
            special.get("data.weight"),
            special.get("split.group"),
            special.get("split.time"),
            [name for name in candidates if name not in left_out],
            {*features, *categorical, *numeric, *reference},
            categorical,
            numeric,
            reference,
            left_out,
        )

    @property
    def special(self) -> list[str]:
        return [name for name in (self.target, self.weight, self.group, self.time) if name]

    @property
    def wanted(self) -> list[str]:
        return list(dict.fromkeys([*self.candidates, *self.special]))

    def kind(self, name: str, tally: Tally) -> Kind:
        if name in (self.target, self.group) or name in self.categorical:
            return "category"
        if name == self.weight or name in self.numeric:
            return "number"
        if name == self.time:
            return "date" if tally.cells["date"] > tally.cells["number"] else "number"
        return guess_kind(name, tally)


_CLASHES = {
    "data.target": ("data.features", "data.numeric", "data.weight", "split.group", "split.time"),
    "data.categorical": ("data.numeric", "data.weight", "split.time"),
    "split.group": ("data.numeric", "data.weight"),
}


def _refuse_clashes(uses: dict[str, set[str]]) -> None:
    for first, others in _CLASHES.items():
        for second in others:
            if both := uses.get(first, set()) & uses.get(second, set()):
                raise LogitlabError(
                    f"{listed(sorted(both))} is in both {first} and {second}. Take it out of one."
                )
