"""What the settings ask of each column, under the table's own spelling of the names."""

from logitlab.base.errors import LogitlabError, listed, quoted
from logitlab.base.settings import ROW_ORDER, DataSettings, SplitSettings
from logitlab.data.expressions import Operation, names_in, parse
from logitlab.data.names import Lookup
from logitlab.data.schema import Column, WeightKind
from logitlab.reader.derivation import resolve_expressions
from logitlab.reader.kinds import Inferred
from logitlab.reader.sources import Source

_NAMING_COLUMNS = (
    *("data.target", "data.weight", "data.trials", "split.group", "split.time"),
    *("data.features", "data.drop", "data.categorical", "data.numeric", "data.reference"),
    "data.special",
)
# A column can't be named both in a key and in one of the settings listed for it.
_CLASHES = {
    "data.target": ("data.features", "data.numeric", "data.weight", "split.group", "split.time"),
    "data.categorical": ("data.numeric", "data.weight", "split.time"),
    "split.group": ("data.numeric", "data.weight"),
    "data.trials": (
        "data.target",
        "data.features",
        "data.categorical",
        "split.group",
        "split.time",
    ),
    "data.derive": ("data.target", "data.categorical", "split.group"),
    "data.special": ("data.target", "data.categorical"),
}


class Roles:
    """The settings' names of columns, found in the table and checked against each other."""

    def __init__(self, source: Source, data: DataSettings, split: SplitSettings) -> None:
        _refuse_mixed_weights(data)
        derived = resolve_expressions(expressions_of(data, source.names), source)
        source.check_marks(data.read)
        named = _named_columns(source, Lookup(derived), data, split)
        self.shared = named.pop("split.group") if split.shared else []
        _refuse_clashes(named | {"data.derive": list(derived)})

        first = {key: names[0] for key, names in named.items() if names}
        self.target, trials = first["data.target"], first.get("data.trials")
        self.weight, self.has_trials = first.get("data.weight", trials), trials is not None
        self.weight_kind: WeightKind | None = "count" if trials else data.weight_kind
        self.group, self.time = first.get("split.group"), first.get("split.time")
        self.categorical, self._numeric = set(named["data.categorical"]), set(named["data.numeric"])
        self.reference = dict(zip(named["data.reference"], data.reference.values(), strict=False))
        self._codes = data.special
        if isinstance(data.special, dict):
            self._codes = dict(zip(named["data.special"], data.special.values(), strict=False))
        if [cell.strip() for cell in source.first.header].count(self.target) > 1:
            raise LogitlabError(
                f"{source.title} has several columns called {quoted(self.target)}, so the target "
                "is unclear. Rename or remove the others."
            )

        features, reserved = named["data.features"], self.reserved
        # Beside the trials, the failures would give the successes away.
        summed = names_in(derived[trials]) if trials in derived else []
        reasons = dict.fromkeys(source.first.opaque, "lists, records or raw bytes")
        reasons |= dict.fromkeys(summed if self.target in summed else [], "part of data.trials")
        others = [name for name in (*source.names, *derived) if name not in reserved]
        self.is_listed = data.features is not None
        if self.is_listed:
            reasons = dict.fromkeys(others, "not in data.features")
        kept = {*features, *reserved}
        self.left_out = {name: why for name, why in reasons.items() if name not in kept}
        self.left_out |= dict.fromkeys(named["data.drop"], "in data.drop")
        self.left_out.pop(self.target, None)
        # The candidates become features unless their values turn out to be useless.
        self.candidates = [name for name in features or others if name not in self.left_out]
        used = {*self.candidates, *self.stored}
        self.derived = {name: text for name, text in derived.items() if name in used}
        # A column that the user has chosen is never taken for an id.
        self.chosen = {*features, *self.categorical, *self._numeric, *self.reference, *self.derived}
        self.chosen.update(named["data.special"])
        self._refuse_leaks(trials)

    @property
    def reserved(self) -> list[str]:
        """The columns that have a role other than that of a feature."""
        return [name for name in (self.target, self.weight, self.group, self.time) if name]

    @property
    def stored(self) -> list[str]:
        """The columns that the table must hold, whether or not they are features."""
        return [*self.reserved, *self.shared]

    @property
    def sources(self) -> list[str]:
        """The columns that derived ones are computed from."""
        return [name for text in self.derived.values() for name in names_in(text)]

    @property
    def wanted(self) -> list[Inferred]:
        """The columns to ask the reader for."""
        names = [name for name in (*self.candidates, *self.stored) if name not in self.derived]
        return list(map(self._inferred, dict.fromkeys([*names, *self.sources, *self.derived])))

    @property
    def ids(self) -> str | None:
        """The column of groups, if it serves as nothing else."""
        return None if self.group in (*self.candidates, *self.sources) else self.group

    def with_codes(self, column: Column) -> Column:
        """Add to a feature's contract the numbers that `data.special` calls codes."""
        if isinstance(self._codes, list):
            codes = self._codes if self._codes and column.kind == "number" else None
        else:
            codes = self._codes.get(column.name)
        if codes is None:
            return column
        if column.kind != "number":
            held = "dates" if column.kind == "date" else "levels"
            raise LogitlabError(
                f"{quoted(column.name)} holds {held}, and only numbers can have special codes.",
                "Take it out of {data.special}, or list it in {data.numeric}.",
            )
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

    def _refuse_leaks(self, trials: str | None) -> None:
        for name, text in self.derived.items():
            if name != trials and self.target in names_in(text):
                raise LogitlabError(
                    f"the derived column {quoted(name)} uses the target {quoted(self.target)}, "
                    "which would give the answer away.",
                    "Take it out of {data.derive}.",
                )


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


def _named_columns(
    source: Source, derived: Lookup, data: DataSettings, split: SplitSettings
) -> dict[str, list[str]]:
    """Return the columns that each setting names, as the table spells them."""
    named = {}
    for key in _NAMING_COLUMNS:
        section, setting = key.split(".")
        given = getattr(data if section == "data" else split, setting)
        names = [given] if isinstance(given, str) else given or []
        if (key, given) == ("split.time", ROW_ORDER) or (setting, type(given)) == ("special", list):
            names = []
        remedy = f"Set {{{key} in params.yaml}}."
        named[key] = list(dict.fromkeys(derived(n) or source.find(n, remedy) for n in names))
    return named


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


def _refuse_clashes(named: dict[str, list[str]]) -> None:
    for first, others in _CLASHES.items():
        for second in others:
            if both := set(named.get(first, [])) & set(named.get(second, [])):
                raise LogitlabError(
                    f"{listed(sorted(both))} is in both {first} and {second}. Take it out of one."
                )
