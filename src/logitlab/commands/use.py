"""`logitlab use`: make a table the project's data."""

import json
from collections.abc import Mapping
from pathlib import Path

from logitlab.commands.adoption import Request, adopt
from logitlab.data.descriptions import describe_columns, describe_table
from logitlab.examples.catalogue import is_example
from logitlab.project.params import load_params
from logitlab.scaffold.editing import save_params
from logitlab.vcs.tables import pointer_of, track_copy
from logitlab.vcs.tools import dvc_repository, git


def use(
    file: Path,
    target: str,
    positive: str | None = None,
    read: Mapping[str, object] | None = None,
    **weighting: str | None,
) -> None:
    print(*bring_in(file, target, positive, read, **weighting), "Next: dvc repro", sep="\n")


def bring_in(
    file: Path,
    target: str,
    positive: str | None,
    read: Mapping[str, object] | None,
    **weighting: str | None,
) -> list[str]:
    """An account of what was done. Nothing changes until the whole table has been read."""
    given = {key: value for key, value in weighting.items() if value is not None}
    params, schema = adopt(load_params(), Request(file, target, positive, read or {}, given))
    place = _track(file)
    pinned = {
        "path": place.as_posix(),
        "target": schema.target,
        "positive": schema.classes[1] if len(schema.classes) == 2 else None,
    }
    changes = save_params(params.model_copy(update={"data": params.data.model_copy(update=pinned)}))
    size, *remarks = describe_table(schema)
    if place.resolve() != file.resolve():
        remarks.append(
            f"note: the pipeline reads a read-only copy, {place.as_posix()}. After editing your "
            "own file, run `logitlab use` again"
        )
    return [
        size,
        *(f"  {line}" for line in describe_columns(schema)),
        *(remark for remark in remarks if remark.startswith("note:")),
        "Changed in params.yaml:" if changes else "params.yaml needed no change.",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()),
    ]


def _track(file: Path) -> Path:
    """Hand the table to DVC, or an example's description to git, and return its place."""
    if is_example(file) and file.resolve().is_relative_to(Path.cwd()):
        place = file.resolve().relative_to(Path.cwd())
        git("add", "--", place)
        return place
    with dvc_repository() as repository:
        place = track_copy(repository, file)
    # A queued experiment sees only what git has at least staged.
    git("add", "--", *filter(Path.exists, [pointer_of(place), place.with_name(".gitignore")]))
    return place
