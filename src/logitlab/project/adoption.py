"""Choosing the settings for a new table, for `logitlab use`, `init --data` and `logitlab.fit`.

Settings for the old table are carried over as far as they apply. A first table, one that replaces
an example, also gets the settings that suit real data better than the lessons' defaults do.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitlab.base import paths
from logitlab.base.errors import LogitlabError, naming_settings
from logitlab.base.files import scratch_folder
from logitlab.base.records import validated
from logitlab.base.settings import (
    EVERY_COLUMN,
    MEANINGS,
    READ_OPTION,
    ROW_ORDER,
    Params,
    PolyfitSettings,
    ReadSettings,
    SolverSettings,
    validate_params,
)
from logitlab.data.expressions import names_in
from logitlab.data.names import Lookup, match_key
from logitlab.data.schema import Schema
from logitlab.data.splitting import make_split
from logitlab.data.table_file import table_loaders
from logitlab.project.units import Unit, find_units
from logitlab.reader.building import build_table, open_data
from logitlab.reader.derivation import deriving
from logitlab.reader.examples import is_example
from logitlab.reader.roles import expressions_of
from logitlab.reader.sources import Source

_USE_OPTIONS = READ_OPTION | {
    f"data.{key}": f"--{key.replace('_', '-')}"
    for key in ("target", "positive", "weight_kind", "weight", "trials")
}
# The settings that hold a list of columns or of pairs, or something for each column.
_OF_COLUMNS = {
    "data": ("drop", "categorical", "numeric", "special"),
    "model": ("splines", "interactions", "monotone"),
    "evaluate": ("by",),
}
_SPLIT_CHOICE = {"method", "group", "time"}  # keys of `split` that are valid only together
_FOLDS = 5
_MOST_FOLDED_ROWS = 50_000  # with more, one split gives narrow intervals in a fifth of the time
_AUTOMATIC = ("l2", "splines", "interactions")
_CHOICE_OF_MODEL = {"l1", "firth", "degree", "standardize"}


@dataclass(frozen=True)
class Request:
    """The arguments of `logitlab use`."""

    file: Path
    target: str
    positive: str | None
    read: Mapping[str, object]
    weighting: Mapping[str, str]  # by the keys of `data`; an empty value unsets one


class _Draft:
    """Params, with the table that `generate` would write under them and its schema."""

    def __init__(self, params: Params, table: Path, source: Source | None = None) -> None:
        self._table, self._source = table, source
        self.build(params)

    def build(self, params: Params) -> None:
        data, generate, split = params.data, params.generate, params.split
        self.schema = build_table(data, generate, split, self._table, self._source)
        self.params = params

    def can_split(self, **changes: object) -> bool:
        with suppress(LogitlabError):
            make_split(self._table, self.schema, self.params.split.model_copy(update=changes))
            return True
        return False

    def split_by_unit(self) -> None:
        """Keep the rows of an id together, or else those of a person or a stretch of time.

        Even an id that never repeats is worth splitting by, since no re-export then moves a row.
        """
        if self.params.split.method != "stratified":
            return
        self._split_by_first([({"method": "group", "group": n}, None) for n in self.schema.ids])
        units = find_units(table_loaders(self._table, self.schema)[0](), self.schema)
        # A column for which the user has asked a shape must stay a feature.
        shapes = (getattr(self.params.model, key) for key in _OF_COLUMNS["model"])
        is_named = Lookup(_names_in([each for each in shapes if each != "auto"]))
        self._split_by_first([u for u in units if not any(is_named(str(v)) for v in u[0].values())])

    def _split_by_first(self, units: list[Unit]) -> None:
        """Split by the first unit that allows it, if any does."""
        before = self.params
        for keys, note in units:
            with suppress(LogitlabError):  # the unit's column may have been the only feature
                self.build(_with(before, {"split": {"group": None, **keys}}))
                if self._can_keep_unit():
                    notes = [*self.schema.notes, note] if note else self.schema.notes
                    self.schema = self.schema.model_copy(update={"notes": notes})
                    return
        if units:
            self.build(before)

    def _can_keep_unit(self) -> bool:
        if (name := self.schema.group) is None:
            return self.can_split()
        blocks = (load() for load in table_loaders(self._table, self.schema, [name]))
        lacks_ids = any(rows.is_missing(name).any() for rows in blocks)
        # Folds fail where one id holds a whole class, which a single split would never test.
        return not lacks_ids and self.can_split() and self.can_split(folds=_FOLDS)


def adopt(old: Params, request: Request) -> tuple[Params, Schema]:
    """Return settings under which the whole file was read without fault, and its schema."""
    # data.read describes the old file, unless the user has just set it to get this one read.
    read, current, guesses = old.data.read, Path(old.data.path), []
    if current.resolve() != request.file.resolve() and not is_example(current):
        guesses = [read] if _is_same_table(old, request.file) else []  # but a layout can change
        read = read.model_copy(update={"sheet": None})
        # In a new export of the same table, -999 is still a missing value.
        meanings = MEANINGS if _has_same_target(old, request) else set()
        plain = ReadSettings(**read.model_dump(include=meanings))
        guesses += [plain] if plain != read else []
    for guess in guesses:
        with suppress(LogitlabError):
            return _read_table(old, request, guess)
    with naming_settings(_USE_OPTIONS):
        return _read_table(old, request, read)


def is_first_table(old: Params, file: Path) -> bool:
    return is_example(Path(old.data.path)) and not is_example(file)


def read_first_table(
    params: Params, table: Path, given: Mapping[str, Any], source: Source | None = None
) -> tuple[Params, Schema]:
    """Write `table` as `generate` would, and choose for it the settings that are at their defaults.

    `given` is shaped like params.yaml, and overrules the choice. `source` replaces `data.path`.
    """
    draft = _Draft(params, table, source)
    draft.split_by_unit()
    suited: dict[str, Any] = {"model": _suited_model(params), "plot": {"concepts": False}}
    is_default = not params.split.model_dump(include={"folds", "test_size"}, exclude_defaults=True)
    is_folded = is_default and draft.schema.rows <= _MOST_FOLDED_ROWS
    suited["split"] = {"folds": _FOLDS} if is_folded and draft.can_split(folds=_FOLDS) else {}
    if "split" in given and _SPLIT_CHOICE & params.split.model_fields_set:
        suited["split"] |= params.split.model_dump(include=_SPLIT_CHOICE)
    if Path(params.polyfit.path) == paths.BODY:  # or a column's name might match a simulated one
        curve = {"path": params.data.path, "read": params.data.read.model_dump()}
        suited["polyfit"] = curve | {"x": None, "y": None}
    chosen, found = _with(draft.params, overlaid(suited, given)), draft.params.split
    if (chosen.split.group, chosen.split.time) != (found.group, found.time):
        draft.build(chosen)
    return chosen, draft.schema


def pinned_to(params: Params, schema: Schema, copy: Path) -> Params:
    """Point the params at the copy, and name the positive class so that new rows can't flip it."""
    path = {"path": copy.as_posix()}
    positive = schema.classes[1] if len(schema.classes) == 2 else None
    data = path | {"target": schema.target, "positive": positive}
    curve = path if params.polyfit.path == params.data.path else {}
    return _with(params, {"data": data, "polyfit": curve})


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings. Where both have a value, that of `above` wins."""
    merged = dict(below)
    for key, value in above.items():
        is_section = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        merged[key] = overlaid(below[key], value) if is_section else value
    return merged


def _with(params: Params, changes: Mapping[str, Any]) -> Params:
    return validated(Params, overlaid(params.model_dump(), changes))


def _suited_model(params: Params) -> dict[str, object]:
    """Make the model automatic, unless the user has set a penalty, a degree or a solver."""
    chosen = params.model.model_dump(exclude_defaults=True)
    is_open = (
        not _CHOICE_OF_MODEL & chosen.keys()
        and chosen.get("l2", "auto") == "auto"
        and params.train_gd.method == SolverSettings().method
        and not params.train_sklearn.model_dump(exclude={"max_rows"}, exclude_defaults=True)
    )
    return {"refit": True, **{key: "auto" for key in _AUTOMATIC if is_open and key not in chosen}}


def _is_same_table(old: Params, file: Path) -> bool:
    """Tell by its name whether the file is the project's table, its original or a newer export."""
    return Path(old.data.path).name in (file.name, file.resolve().name)


def _has_same_target(old: Params, request: Request) -> bool:
    return match_key(request.target) == match_key(old.data.target)


def _read_table(old: Params, request: Request, read: ReadSettings) -> tuple[Params, Schema]:
    """Read the whole table, and add the settings that can be chosen only once it has been seen."""
    params = _carry_over(old, request, read)
    with scratch_folder(paths.TABLE) as folder:
        if is_first_table(old, request.file):
            params, schema = read_first_table(params, folder / "table", {})
        else:
            draft = _Draft(params, folder / "table")
            if old.split.method != params.split.method:
                draft.split_by_unit()
            params, schema = draft.params, draft.schema
    if request.positive is None and _has_same_target(old, request) and len(schema.classes) == 2:
        pinned = Lookup(schema.classes)(old.data.positive or "")
        classes = sorted(schema.classes, key=lambda name: name == pinned)
        schema = schema.model_copy(update={"classes": classes})
    return params, schema


def _carry_over(old: Params, request: Request, read: ReadSettings) -> Params:
    """Keep each setting whose columns are still there: a leak once dropped must stay dropped."""
    file, target, same_target = request.file, request.target, _has_same_target(old, request)
    layout = read.overridden(request.read).model_copy(update={"missing": []})
    opened = {"path": str(file), "target": target, "read": layout}
    names = open_data(old.data.model_copy(update=opened), old.generate).names
    in_table = Lookup(names)
    marks = _pruned(read.marks, lambda name: name == EVERY_COLUMN or bool(in_table(name)))
    read = read.model_copy(update={"missing": marks}).overridden(request.read)
    derived = _remaining_expressions(old, request, names)
    find = Lookup([*names, *derived])

    def remains(name: str) -> bool:
        return find(name) not in (None, find(target))

    new: dict[str, Any] = old.model_dump()
    data, split = new["data"], new["split"]
    data.update(opened, positive=request.positive, read=read.model_dump())
    for section, keys in _OF_COLUMNS.items():
        new[section].update({key: _pruned(new[section][key], remains) for key in keys})
    data["derive"] = _pruned(data["derive"], derived.__contains__)
    data["reference"] = _pruned(
        data["reference"], lambda n: find(n) == find(target) if n == old.data.target else remains(n)
    )
    if (features := _pruned(data["features"], remains)) != data["features"]:
        # In a new export of the same table, the columns that the list kept out must stay out.
        data["features"] = features if features and same_target else None
    column = data["weight"] or data["trials"]
    typed = request.weighting.get("weight", request.weighting.get("trials", column))
    if column and not (remains(column) and match_key(typed) == match_key(column)):
        data.update(weight=None, weight_kind=None, trials=None)
    elif request.weighting.keys() & {"weight", "trials"}:  # one takes the other's place
        data.update(weight=None, trials=None)
    data.update({key: value or None for key, value in request.weighting.items()})
    units = _names_in([split["group"], split["time"]])
    if not all(same_target if name == ROW_ORDER else remains(name) for name in units):
        split.update(method="stratified", group=None, time=None)

    is_same_table, curve = _is_same_table(old, file), old.polyfit
    if curve.path == old.data.path and is_example(file):
        new["polyfit"] = PolyfitSettings(x=None)
    elif curve.path == old.data.path:  # the polynomial moves to the new table
        new["polyfit"]["path"] = str(file)
        if curve.read == old.data.read:
            new["polyfit"]["read"] = read
        if not (is_same_table or all(map(in_table, _names_in([curve.x, curve.y])))):
            new["polyfit"].update(x=None, y=None)
    if not is_same_table and isinstance(old.train_gd.init, list):
        new["train_gd"]["init"] = "zeros"
    return validate_params(new, "logitlab use")


def _pruned(setting: Any, remains: Callable[[str], bool]) -> Any:
    """Take out of a setting each entry that names a column that is gone."""
    if isinstance(setting, dict):
        return {name: value for name, value in setting.items() if remains(name)}
    if isinstance(setting, list):
        return [entry for entry in setting if all(map(remains, _names_in(entry)))]
    return setting


def _names_in(setting: object) -> list[str]:
    """Return the names in a setting, however they are nested. Those of a mapping are its keys."""
    if isinstance(setting, list | dict):
        return [name for entry in setting for name in _names_in(entry)]
    return [setting] if isinstance(setting, str) else []


def _remaining_expressions(old: Params, request: Request, names: list[str]) -> list[str]:
    """Name the derived columns that the new table can still give, and doesn't hold itself."""
    if _is_same_table(old, request.file) and _has_same_target(old, request):
        return list(expressions_of(old.data, names))  # so a typo is reported, and not deleted
    target, known = match_key(request.target), list(names)
    for name, text in expressions_of(old.data, names).items():
        with deriving(name):
            sources = names_in(text)
        find, keys = Lookup(known), list(map(match_key, sources))
        fits = target not in keys
        # Successes and failures add up to the trials only while the target is one of them.
        if name == request.weighting.get("trials", old.data.trials):
            fits = target in keys or match_key(old.data.target) not in keys
        if fits and not find(name) and all(map(find, sources)):
            known.append(name)
    return known[len(names) :]
