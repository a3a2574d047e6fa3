"""Choosing the settings for a new table, for `logitlab use`, `init --data` and `logitlab.fit`.

Settings for the old table are carried over as far as they apply. A first table, one that replaces
an example, also gets the settings that suit real data better than the lessons' defaults do.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
    ModelSettings,
    Params,
    PolyfitSettings,
    ReadSettings,
    SklearnSettings,
    SolverSettings,
    SplitSettings,
    validate_params,
)
from logitlab.data.expressions import names_in
from logitlab.data.names import Lookup, match_key
from logitlab.data.schema import Schema
from logitlab.data.splitting import write_split
from logitlab.data.table_file import table_loaders
from logitlab.project.units import Unit, find_units
from logitlab.reader.building import build_from_source, build_table
from logitlab.reader.derivation import deriving
from logitlab.reader.examples import build_example, is_example
from logitlab.reader.roles import expressions_of
from logitlab.reader.sources import Source, open_source

_USE_OPTIONS = {
    "data.target": "--target",
    "data.positive": "--positive",
    "data.weight_kind": "--weight-kind",
    "data.weight": "--weight",
    "data.trials": "--trials",
    **READ_OPTION,
}
_WEIGHTING = ("weight", "weight_kind", "trials")
_SPLIT_CHOICE = {"method", "group", "time"}  # keys of `split` that are valid only together
_FOLDS = 5
_MOST_FOLDED_ROWS = 50_000  # with more, one split gives narrow intervals in a fifth of the time
_AUTOMATIC = ("l2", "splines", "interactions")
# The settings that hold a list of columns or of pairs, or something for each column.
_OF_COLUMNS = (
    *(("data", key) for key in ("drop", "categorical", "numeric", "special")),
    *(("model", key) for key in ("splines", "interactions", "monotone")),
    ("evaluate", "by"),
)
_CHOICE_OF_MODEL = ("l1", "firth", "degree", "standardize")


@dataclass(frozen=True)
class Request:
    """The arguments of `logitlab use`."""

    file: Path
    target: str
    positive: str | None
    read: Mapping[str, object]
    weighting: Mapping[str, str]  # by the keys of `data`; an empty value unsets one


def adopt(old: Params, request: Request) -> tuple[Params, Schema]:
    """Return settings under which the whole file was read without fault, and its schema."""
    file, same_target = request.file, _has_same_target(old, request)

    def attempt(read: ReadSettings) -> tuple[Params, Schema]:
        params, schema = _read_table(old, _carry_over(old, request, read))
        pinned = old.data.positive if request.positive is None and same_target else None
        if len(schema.classes) == 2 and Lookup(schema.classes)(pinned or "") == schema.classes[0]:
            schema = schema.model_copy(update={"classes": schema.classes[::-1]})
        return params, schema

    # data.read describes the old file, unless the user has just set it to get this one read.
    read, current = old.data.read, Path(old.data.path)
    if _is_same_table(old, file) and current.resolve() != file.resolve():
        with suppress(LogitlabError):  # an export's layout can change
            return attempt(read)
    if current.resolve() != file.resolve() and not is_example(current):
        read = read.model_copy(update={"sheet": None})
        # In a new export of the same table, -999 is still a missing value.
        plain = ReadSettings(**read.model_dump(include=MEANINGS if same_target else set()))
        if read != plain:
            with suppress(LogitlabError):
                return attempt(plain)
    with naming_settings(_USE_OPTIONS):
        return attempt(read)


def is_first_table(old: Params, file: Path) -> bool:
    return is_example(Path(old.data.path)) and not is_example(file)


def read_first_table(
    params: Params, table: Path, given: Mapping[str, Any], source: Source | None = None
) -> tuple[Params, Schema]:
    """Write `table` as `generate` would, and choose the settings that suit it.

    `given` is shaped like params.yaml, and overrules the choice. `source` replaces `data.path`.
    """
    build = partial(_build, table, source)
    suited, schema = suit_first_table(params, build(params), table, build)
    content = suited.model_dump()
    content["plot"]["concepts"] = False
    if Path(params.polyfit.path) == paths.BODY:  # or a column's name might match a simulated one
        content["polyfit"].update(path=params.data.path, read=params.data.read, x=None, y=None)
    if "split" in given and _SPLIT_CHOICE & params.split.model_fields_set:
        content["split"].update(params.split.model_dump(include=_SPLIT_CHOICE))
    chosen = validated(Params, overlaid(content, given))
    is_same = (chosen.split.group, chosen.split.time) == (suited.split.group, suited.split.time)
    return chosen, schema if is_same else build(chosen)


def pinned_to(params: Params, schema: Schema, copy: Path) -> Params:
    """Point the params at the copy, and name the positive class so that new rows can't flip it."""
    content = params.model_dump()
    positive = schema.classes[1] if len(schema.classes) == 2 else None
    content["data"].update(path=copy.as_posix(), target=schema.target, positive=positive)
    if params.polyfit.path == params.data.path:
        content["polyfit"]["path"] = copy.as_posix()
    return validated(Params, content)


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings. Where both have a value, that of `above` wins."""
    merged = dict(below)
    for key, value in above.items():
        is_section = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        merged[key] = overlaid(below[key], value) if is_section else value
    return merged


def _is_same_table(old: Params, file: Path) -> bool:
    """Tell by its name whether the file is the project's table, its original or a newer export."""
    return Path(old.data.path).name in (file.name, file.resolve().name)


def _has_same_target(old: Params, request: Request) -> bool:
    return match_key(request.target) == match_key(old.data.target)


def _build(table: Path, source: Source | None, params: Params) -> Schema:
    if source is None:
        return build_table(params.data, params.generate, params.split, table)
    return build_from_source(source, params.data, params.split, table)


def _read_table(old: Params, params: Params) -> tuple[Params, Schema]:
    """Read the whole table, and add the settings that can be chosen only once it has been seen."""
    with scratch_folder(paths.TABLE) as folder:
        table = folder / "table"
        if is_first_table(old, Path(params.data.path)):
            return read_first_table(params, table, {})
        build = partial(_build, table, None)
        if old.split.method != params.split.method:
            return split_by_unit(params, build(params), table, build)
        return params, build(params)


def _carry_over(old: Params, request: Request, read: ReadSettings) -> Params:
    """Keep each setting whose columns are still there: a leak once dropped must stay dropped."""
    file, target, same_target = request.file, request.target, _has_same_target(old, request)
    if is_example(file):
        names = build_example(file, old.generate).table.column_names
    else:
        layout = read.overridden(request.read).model_copy(update={"missing": []})
        names = open_source(file, [target], layout).names
    find = Lookup(names)
    marks = {name: each for name, each in read.marks.items() if name == EVERY_COLUMN or find(name)}
    read = read.model_copy(update={"missing": marks}).overridden(request.read)
    derived = _remaining_expressions(old, request, names)
    find = Lookup([*names, *derived])

    def remains(name: str) -> bool:
        return find(name) not in (None, find(target))

    new: dict[str, Any] = old.model_dump()
    data, split = new["data"], new["split"]
    data.update(path=str(file), target=target, positive=request.positive, read=read.model_dump())
    data["derive"] = {name: text for name, text in old.data.derive.items() if name in derived}
    for section, key in _OF_COLUMNS:
        new[section][key] = _pruned(new[section][key], remains)
    data["reference"] = {
        name: level
        for name, level in data["reference"].items()
        if (find(name) == find(target) if name == old.data.target else remains(name))
    }
    if not all(map(remains, data["features"] or [])):
        # In a new export of the same table, the columns that the list kept out must stay out.
        data["features"] = list(filter(remains, data["features"] if same_target else [])) or None
    column = data["weight"] or data["trials"]
    typed = request.weighting.get("weight", request.weighting.get("trials", column))
    if column and not (remains(column) and match_key(typed) == match_key(column)):
        data.update(dict.fromkeys(_WEIGHTING))
    elif request.weighting.keys() & {"weight", "trials"}:  # one takes the other's place
        data.update(weight=None, trials=None)
    data.update({key: value or None for key, value in request.weighting.items()})
    keys = old.split.shared or filter(None, [split["group"], split["time"]])
    if not all(same_target if name == ROW_ORDER else remains(name) for name in keys):
        split.update(method="stratified", group=None, time=None)

    new["polyfit"] = _carried_curve(old, file, read, Lookup(names)).model_dump()
    if not _is_same_table(old, file) and isinstance(old.train_gd.init, list):
        new["train_gd"]["init"] = "zeros"
    return validate_params(new, "logitlab use")


def _pruned(setting: Any, remains: Callable[[str], bool]) -> Any:
    """Take out of a setting each entry that names a column that is gone."""
    if isinstance(setting, dict):
        return {name: value for name, value in setting.items() if remains(name)}
    if not isinstance(setting, list):
        return setting
    return [entry for entry in setting if all(map(remains, _names_in(entry)))]


def _names_in(setting: object) -> list[str]:
    """Return the names in a setting, however they are nested. Those of a mapping are its keys."""
    if isinstance(setting, list | dict):
        return [name for entry in setting for name in _names_in(entry)]
    return [setting] if isinstance(setting, str) else []


def _carried_curve(old: Params, file: Path, read: ReadSettings, find: Lookup) -> PolyfitSettings:
    """Move the polynomial to the new table, if it was fitted to the old one."""
    curve = old.polyfit
    if curve.path != old.data.path:
        return curve
    if is_example(file):
        return PolyfitSettings(x=None)
    changes: dict[str, object] = {"path": str(file)}
    if curve.read == old.data.read:
        changes["read"] = read
    has_columns = all(find(name) for name in (curve.x, curve.y) if name)
    if not (has_columns or _is_same_table(old, file)):
        changes.update(x=None, y=None)
    return curve.model_copy(update=changes)


def _remaining_expressions(old: Params, request: Request, names: list[str]) -> list[str]:
    """Name the derived columns that the new table can still give, and doesn't hold itself."""
    if _is_same_table(old, request.file) and _has_same_target(old, request):
        return list(expressions_of(old.data, names))  # so a typo is reported, and not deleted
    target = match_key(request.target)
    # Successes and failures add up to the trials only while the target is one of them.
    may_use_target = request.weighting.get("trials", old.data.trials)
    known = list(names)
    for name, text in expressions_of(old.data, names).items():
        with deriving(name):
            sources = names_in(text)
        find, keys = Lookup(known), list(map(match_key, sources))
        if name == may_use_target:
            fits = target in keys or match_key(old.data.target) not in keys
        else:
            fits = target not in keys
        if fits and not find(name) and all(map(find, sources)):
            known.append(name)
    return known[len(names) :]


Build = Callable[[Params], Schema]  # writes the table, as `generate` does


def suit_first_table(
    params: Params, schema: Schema, table: Path, build: Build
) -> tuple[Params, Schema]:
    """Return better params and their schema. `build(params)` must have just written `table`.

    Only settings at their defaults change, and only where the table can be split that way.
    """
    params = params.model_copy(update={"model": _suited_model(params)})
    params, schema = split_by_unit(params, schema, table, build)
    split = params.split
    is_default = split.folds is None and split.test_size == SplitSettings().test_size
    if is_default and schema.rows <= _MOST_FOLDED_ROWS:
        folded = split.model_copy(update={"folds": _FOLDS})
        if _can_split(table, schema, folded):
            params = params.model_copy(update={"split": folded})
    return params, schema


def split_by_unit(
    params: Params, schema: Schema, table: Path, build: Build
) -> tuple[Params, Schema]:
    """Keep the rows of an id together, or else those of a person or a stretch of time.

    Even an id that never repeats is worth splitting by, since no re-export then moves a row.
    """
    if params.split.method != SplitSettings().method:
        return params, schema
    ids: list[Unit] = [({"method": "group", "group": name}, None) for name in schema.ids]
    params, schema = _first_usable(ids, params, schema, table, build)
    units = find_units(table_loaders(table, schema)[0](), schema)
    # A column for which the user has asked a shape must stay a feature.
    shapes = [params.model.splines, params.model.interactions, params.model.monotone]
    is_named = Lookup(_names_in([each for each in shapes if each != "auto"]))
    units = [unit for unit in units if not any(is_named(str(each)) for each in unit[0].values())]
    return _first_usable(units, params, schema, table, build)


def _first_usable(
    units: list[Unit], params: Params, schema: Schema, table: Path, build: Build
) -> tuple[Params, Schema]:
    """Split by the first unit that allows it, and leave `table` written for the result."""
    for keys, note in units:
        split = params.split.model_copy(update={"group": None, **keys})
        tried = params.model_copy(update={"split": split})
        with suppress(LogitlabError):  # the unit's column may have been the only feature
            found = build(tried)
            lacks_ids = (name := found.group) and any(
                load().is_missing(name).any() for load in table_loaders(table, found, [name])
            )
            # Folds fail where one id holds a whole class, which a single split would never test.
            splits = [split, split.model_copy(update={"folds": _FOLDS})] if name else [split]
            if not lacks_ids and all(_can_split(table, found, each) for each in splits):
                notes = [*found.notes, note] if note else found.notes
                return tried, found.model_copy(update={"notes": notes})
    return params, build(params) if units else schema


def _suited_model(params: Params) -> ModelSettings:
    """Make the model automatic, unless the user has set a penalty, a degree or a solver."""
    model, default = params.model, ModelSettings()
    is_open = (
        all(getattr(model, key) == getattr(default, key) for key in _CHOICE_OF_MODEL)
        and model.l2 in (default.l2, "auto")
        and params.train_gd.method == SolverSettings().method
        and params.train_sklearn == SklearnSettings(max_rows=params.train_sklearn.max_rows)
    )
    automatic = {key: "auto" for key in _AUTOMATIC if getattr(model, key) == getattr(default, key)}
    return model.model_copy(update={"refit": True, **(automatic if is_open else {})})


def _can_split(table: Path, schema: Schema, settings: SplitSettings) -> bool:
    try:
        write_split(table, schema, settings, table.with_name(f"{table.name}.split"))
    except LogitlabError:
        return False
    return True
