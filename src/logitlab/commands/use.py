"""`logitlab use`: make a table the project's data."""

import filecmp
import json
import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from logitlab.base.files import scratch_folder
from logitlab.commands.adoption import adopt
from logitlab.data.descriptions import describe_columns, describe_table
from logitlab.examples.catalogue import is_example
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.scaffold.editing import save_params
from logitlab.vcs.tools import dvc_repository, git


def use(
    file: Path, target: str, positive: str | None = None, read: Mapping[str, object] | None = None
) -> None:
    print(*bring_in(file, target, positive, read), "Next: dvc repro", sep="\n")


def bring_in(
    file: Path, target: str, positive: str | None, read: Mapping[str, object] | None
) -> list[str]:
    """An account of what was done. Nothing changes until the whole table has been read."""
    params, schema = adopt(load_params(), file, target, positive, read or {})
    place = _track(file)
    pinned = {
        "path": place.as_posix(),
        "target": schema.target,
        "positive": schema.classes[1] if len(schema.classes) == 2 else None,
    }
    changes = save_params(params.model_copy(update={"data": params.data.model_copy(update=pinned)}))
    size, *remarks = describe_table(schema)
    return [
        size,
        *(f"  {line}" for line in describe_columns(schema)),
        *(remark for remark in remarks if remark.startswith("note:")),
        "Changed in params.yaml:" if changes else "params.yaml needed no change.",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()),
    ]


def _track(file: Path) -> Path:
    """Hand the table to DVC, and return its place in the project."""
    with dvc_repository() as repository:
        outputs = [
            Path(output.fs_path).resolve()
            for output in repository.index.outs
            if not output.stage.is_data_source
        ]
        place = _place_for(file, outputs)
        if not place.exists():
            with scratch_folder(place) as folder:
                # Without the source's permissions: a read-only copy could never be replaced.
                if file.is_dir():
                    shutil.copytree(file, folder / "copy", copy_function=shutil.copyfile)
                else:
                    shutil.copyfile(file, folder / "copy")
                (folder / "copy").rename(place)
        if is_example(place):
            staged = [place]
        else:
            repository.add(str(place), relink=False)
            staged = [Path(f"{place}.dvc"), place.with_name(".gitignore")]
    # A queued experiment sees only what git has at least staged.
    git("add", "--", *filter(Path.exists, staged))
    return place


def _place_for(file: Path, outputs: list[Path]) -> Path:
    """Where the table lies if that is in the project, or else a free name in data/."""

    def is_safe(place: Path) -> bool:  # from the stages, which overwrite their outputs
        return not any(place.resolve().is_relative_to(output) for output in outputs)

    source = file.resolve()
    if source.is_relative_to(Path.cwd()) and is_safe(source):
        return source.relative_to(Path.cwd())
    name = source.name if source.is_dir() else file.name
    stem, dot, suffixes = name.partition(".")
    names = (f"{stem}-{copy}{dot}{suffixes}" if copy > 1 else name for copy in count(1))
    return next(
        place
        for place in map(paths.TABLE.with_name, names)
        if is_safe(place) and (not place.exists() or _same_content(place, file))
    )


def _same_content(first: Path, second: Path) -> bool:
    if first.is_dir() and second.is_dir():
        names = {each.name for folder in (first, second) for each in folder.iterdir()}
        return all(_same_content(first / name, second / name) for name in names)
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
