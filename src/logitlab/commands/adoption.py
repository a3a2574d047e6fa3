"""Finding the settings under which a new table can take the old one's place."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from logitlab.base.errors import LogitlabError, naming_settings
from logitlab.base.files import scratch_folder
from logitlab.base.read_settings import EVERY_COLUMN, READ_OPTION, ReadSettings
from logitlab.base.settings import Params, PolyfitSettings
from logitlab.data.names import Lookup
from logitlab.data.schema import Schema, match_key
from logitlab.examples.catalogue import build_example, is_example
from logitlab.ingest.building import build_table
from logitlab.ingest.formats.sources import open_source
from logitlab.project import paths
from logitlab.project.params import validate_params

_USE_OPTIONS = {"data.target": "--target", "data.positive": "--positive", **READ_OPTION}
_MEANINGS = {"missing", "first_year", "percent"}  # the keys of data.read that are about values


def adopt(
    old: Params, file: Path, target: str, positive: str | None, given: Mapping[str, object]
) -> tuple[Params, Schema]:
    """Settings with which `generate` has just read the whole file, and what it made of it."""
    same_target = match_key(target) == match_key(old.data.target)

    def attempt(read: ReadSettings) -> tuple[Params, Schema]:
        params = _carry_over(old, file, target, same_target, positive, read, given)
        with scratch_folder(paths.TABLE) as folder:
            schema = build_table(params.data, params.generate, params.split, folder / "table")
        pinned = old.data.positive if positive is None and same_target else None
        if len(schema.classes) == 2 and match_key(pinned or "") == match_key(schema.classes[0]):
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
        plain = ReadSettings(**read.model_dump(include=_MEANINGS if same_target else set()))
        if read != plain:
            with suppress(LogitlabError):
                return attempt(plain)
    with naming_settings(_USE_OPTIONS):
        return attempt(read)


def _is_same_table(old: Params, file: Path) -> bool:
    """The project's table itself, or the file that it is a copy of, or a newer export of that."""
    return Path(old.data.path).name in (file.name, file.resolve().name)


def _carry_over(
    old: Params,
    file: Path,
    target: str,
    same_target: bool,
    positive: str | None,
    read: ReadSettings,
    given: Mapping[str, object],
) -> Params:
    """A setting stays if its columns are still there: a leak once dropped must stay dropped."""
    if is_example(file):
        names = build_example(file, old.generate).table.column_names
    else:
        layout = read.overridden(given).model_copy(update={"missing": []})
        names = open_source(file, [target], layout).names
    find = Lookup(names)
    marks = {name: each for name, each in read.marks.items() if name == EVERY_COLUMN or find(name)}
    read = read.model_copy(update={"missing": marks}).overridden(given)

    def remains(name: str) -> bool:
        return find(name) not in (None, find(target))

    new: dict[str, Any] = old.model_dump()
    data, split = new["data"], new["split"]
    data.update(path=str(file), target=target, positive=positive, read=read.model_dump())
    for key in ("drop", "categorical", "numeric"):
        data[key] = list(filter(remains, data[key]))
    data["reference"] = {
        name: level
        for name, level in data["reference"].items()
        if (find(name) == find(target) if name == old.data.target else remains(name))
    }
    if not all(map(remains, data["features"] or [])):
        # In a new export of the same table, the columns that the list kept out must stay out.
        data["features"] = list(filter(remains, data["features"] if same_target else [])) or None
    if data["weight"] and not remains(data["weight"]):
        data["weight"] = None
    if (column := split["group"] or split["time"]) and not remains(column):
        split.update(method="stratified", group=None, time=None)

    if not _is_same_table(old, file):
        if isinstance(old.train_gd.init, list):
            new["train_gd"]["init"] = "zeros"
        if old.polyfit.path == old.data.path:
            new["polyfit"] = PolyfitSettings(x=None).model_dump()
        if is_example(Path(old.data.path)) and not is_example(file):
            new["plot"]["concepts"] = False
            if Path(old.polyfit.path) == paths.BODY:
                new["polyfit"]["x"] = None
    return validate_params(new, "logitlab use")
