"""What the settings ask of each column, under the table's own spelling of the names."""

from typing import Any

from logitlab.base.errors import LogitlabError, listed, quoted
from logitlab.base.settings import ROW_ORDER, DataSettings, ReadSettings, SplitSettings
from logitlab.data.expressions import Operation, names_in, parse
from logitlab.data.names import Lookup
from logitlab.data.schema import Column, WeightKind
from logitlab.reader.derivation import resolve_expressions
from logitlab.reader.kinds import Inferred
from logitlab.reader.reading import Reader
from logitlab.reader.sources import Source

_SPLIT_BY = ("split.group", "split.time")
_NAMING_COLUMNS = (
    *("data.target", "data.weight", "data.trials", *_SPLIT_BY, "data.features", "data.drop"),
    *("data.categorical", "data.numeric", "data.reference", "data.special"),
)
# A column can't be named both in a key and in one of the settings listed for it.
_CLASHES = {
    "data.target": ("data.features", "data.numeric", "data.weight", *_SPLIT_BY),
    "data.categorical": ("data.numeric", "data.weight", "split.time"),
    "split.group": ("data.numeric", "data.weight"),
    "data.trials": ("data.target", "data.features", "data.categorical", *_SPLIT_BY),
    "data.derive": ("data.target", "data.categorical", "split.group"),
    "data.special": ("data.target", "data.categorical"),
}


class Roles:
    """The settings' names of columns, found in the table and checked against each other."""

    def __init__(self, source: Source, data: DataSettings, split: SplitSettings) -> None:
        _refuse_mixed_weights(data)
        derived = resolve_expressions(expressions_of(data, source.names), source)
        source.check_marks(data.read)
        named = {key: _named(key, data, split, source, Lookup(derived)) for key in _NAMING_COLUMNS}
        self.shared = list(named.pop("split.group")) if split.shared else []
        _refuse_clashes(named | {"data.derive": derived})

        first = {key: next(iter(names)) for key, names in named.items() if names}
        self.target, trials = first["data.target"], first.get("data.trials")
        self.weight, self.has_trials = first.get("data.weight", trials), trials is not None
        self.weight_kind: WeightKind | None = "count" if trials else data.weight_kind
        self.group, self.time = first.get("split.group"), first.get("split.time")
        # These columns have a role other than that of a feature.
        self.reserved = [name for name in (self.target, self.weight, self.group, self.time) if name]
        self.categorical, self._numeric = named["data.categorical"], named["data.numeric"]
        self.reference, self._codes = named["data.reference"], named["data.special"]
        self._common_codes = data.special if isinstance(data.special, list) else []
        if [cell.strip() for cell in source.first.header].count(self.target) > 1:
            raise LogitlabError(
                f"{source.title} has several columns called {quoted(self.target)}, so the target "
                "is unclear. Rename or remove the others."
            )

        features = named["data.features"]
        others = [name for name in (*source.names, *derived) if name not in self.reserved]
        reasons = dict.fromkeys(source.first.opaque, "lists, records or raw bytes")
        if trials in derived and self.target in (summed := names_in(derived[trials])):
            # Beside the trials, the failures would give the successes away.
            reasons |= dict.fromkeys(summed, "part of data.trials")
        if data.features is not None:
            reasons = dict.fromkeys(others, "not in data.features")
        self.left_out = {n: reasons[n] for n in others if n in reasons and n not in features}
        self.left_out |= {n: "in data.drop" for n in named["data.drop"] if n != self.target}
        # The candidates become features unless their values turn out to be useless.
        self.candidates = [name for name in features or others if name not in self.left_out]
        self._used = dict.fromkeys([*self.candidates, *self.reserved, *self.shared])
        self.derived = {name: text for name, text in derived.items() if name in self._used}
        self.sources = [name for text in self.derived.values() for name in names_in(text)]
        # A column that the user has chosen is never taken for an id.
        self.chosen = {*features, *self.categorical, *self._numeric, *self.reference}
        self.chosen.update(self._codes, self.derived)
        for name, text in self.derived.items():
            if name != trials and self.target in names_in(text):
                raise LogitlabError(
                    f"the derived column {quoted(name)} uses the target {quoted(self.target)}, "
                    "which would give the answer away.",
                    "Take it out of {data.derive}.",
                )

    def reader(self, source: Source, read: ReadSettings) -> Reader:
        """Return a reader of each column that has a role or may become a feature."""
        wanted = list(map(self._inferred, dict.fromkeys([*self._used, *self.sources])))
        ids = None if self.group in (*self.candidates, *self.sources) else self.group
        return Reader(source, wanted, read, self.target, ids)

    def with_codes(self, column: Column) -> Column:
        """Add to a feature's contract the numbers that `data.special` calls codes."""
        if column.name in self._codes and column.kind != "number":
            held = "dates" if column.kind == "date" else "levels"
            raise LogitlabError(
                f"{quoted(column.name)} holds {held}, and only numbers can have special codes.",
                "Take it out of {data.special}, or list it in {data.numeric}.",
            )
        codes = self._codes.get(column.name, self._common_codes or None)
        if codes is None or column.kind != "number":
            return column
        return column.model_copy(update={"special": sorted(set(codes))})

    def _inferred(self, name: str) -> Inferred:
        if name in self.derived:
            return Inferred(name, expression=self.derived[name])
        if name == self.target and self.has_trials:
            return Inferred(name, "number")
        if name in (self.target, self.group) or name in self.categorical:
            return Inferred(name, "category", declared=name in self.categorical)
        if name == self.weight or name in self._numeric:
            return Inferred(name, "number")
        return Inferred(name, "time" if name == self.time else None)


def expressions_of(data: DataSettings, names: list[str]) -> dict[str, str]:
    """Return `data.derive`, and `data.trials` too if it is an expression and not a name."""
    trials = data.trials
    if trials is not None and not Lookup([*names, *data.derive])(trials) and is_sum(trials):
        return {**data.derive, trials: trials}
    return data.derive


def is_sum(trials: str) -> bool:
    """Return whether trials are given by an operation on columns, such as `cases + controls`."""
    try:
        return isinstance(parse(trials), Operation)
    except LogitlabError:  # it is then a misspelled name, and is reported as one
        return False


def _named(
    key: str, data: DataSettings, split: SplitSettings, source: Source, derived: Lookup
) -> dict[str, Any]:
    """Return what a setting says of each column that it names, by the table's own spelling."""
    section, setting = key.split(".")
    given = getattr(data if section == "data" else split, setting)
    if not isinstance(given, dict):
        if given is None or key == "data.special" or (key, given) == ("split.time", ROW_ORDER):
            return {}
        given = dict.fromkeys([given] if isinstance(given, str) else given)
    remedy = f"Set {{{key} in params.yaml}}."
    return {derived(name) or source.find(name, remedy): value for name, value in given.items()}


def _refuse_mixed_weights(data: DataSettings) -> None:
    if data.trials is not None and (data.weight is not None or data.weight_kind == "sampling"):
        raise LogitlabError(
            "trials are counts of cases, so their rows can't have weights too.",
            "Unset {data.trials}, or else {data.weight} and {data.weight_kind}.",
        )
    if data.weight_kind and data.weight is None and data.trials is None:
        raise LogitlabError(
            f"the weights are said to be of the kind {data.weight_kind}, but no column holds any.",
            "Name one in {data.weight}, or unset {data.weight_kind}.",
        )


def _refuse_clashes(named: dict[str, dict[str, Any]]) -> None:
    for first, others in _CLASHES.items():
        for second in others:
            if both := named.get(first, {}).keys() & named.get(second, {}):
                raise LogitlabError(
                    f"{listed(sorted(both))} is in both {first} and {second}. Take it out of one."
                )
