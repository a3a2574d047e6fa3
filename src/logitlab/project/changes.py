"""Changing a project's files: all of them or none, and params.yaml without losing its comments."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase, CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from logitlab.base import paths
from logitlab.base.files import remove, scratch_folder, write_bytes
from logitlab.base.settings import Params, parse_params
from logitlab.project.git import git

_YAML_1_1 = VersionedResolver(version=(1, 1))
_TEXT = _YAML_1_1.DEFAULT_SCALAR_TAG


@dataclass(frozen=True)
class Transaction:
    """The steps of a command. Each can be undone by renaming, which works even on a full disk."""

    scratch: Path
    undo: ExitStack
    to_stage: list[Path] = field(default_factory=list)  # files to add to git's index, or drop

    def back_up(self, file: Path) -> None:
        """Call this before git or DVC writes the file."""
        self._save(file.absolute(), partial(shutil.copy2, follow_symlinks=False))

    def write(self, content: bytes, file: Path) -> None:
        self.back_up(file)
        write_bytes(content, file)

    def clear(self, place: Path) -> None:
        """Remove any file or folder from this place. What is then put there is undone too."""
        self._save(place.absolute(), shutil.move)

    def _save(self, place: Path, transfer: Callable[[Path, Path], object]) -> None:
        for parent in reversed(place.parents):
            if not parent.exists():
                parent.mkdir()
                self.undo.callback(parent.rmdir)
        if place.exists() or place.is_symlink():
            backup = Path(mkdtemp(dir=self.scratch), place.name)
            transfer(place, backup)
            self.undo.callback(shutil.move, backup, place)
        self.undo.callback(remove, place)  # callbacks run in reverse, so this comes first


@contextmanager
def changing(beside: Path = Path(".dvc/tmp/change")) -> Iterator[Transaction]:
    """Keep the block's changes only if it ends well. The backups lie beside the given path."""
    with scratch_folder(beside) as scratch, ExitStack() as undo:
        change = Transaction(scratch, undo)
        yield change
        # A queued experiment sees only what git has at least staged. Git updates its index all at
        # once or not at all, so as the last step this needs no undoing.
        if change.to_stage:
            git("update-index", "--add", "--remove", "--", *change.to_stage)
        undo.pop_all()


def edited_params(text: bytes, params: Params) -> tuple[bytes, dict[str, object]]:
    """Return params.yaml with these settings, and the ones that changed by their dotted keys."""
    current = parse_params(text, str(paths.PARAMS))
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    content = yaml.load(text)
    changes = dict(_differences(current.model_dump(), params.model_dump()))
    for (*sections, key), value in changes.items():
        section = content
        for step in sections:
            section = section.setdefault(step, {})
        if isinstance(old := section.get(key), CommentedBase) and not old.fa.flow_style():
            # ruamel would print a block's comment between the key and the value in its place.
            comments = section.ca.items.pop(key, [])
            if beside := next(filter(None, comments[2:3]), None):
                section.ca.items[key] = [None, None, beside, None]
        section[key] = _on_one_line(value)
    yaml.dump(content, edited := BytesIO())
    return edited.getvalue(), {".".join(steps): value for steps, value in changes.items()}


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], *steps: str
) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in new.items():
        was = old[key]
        if isinstance(value, dict) and isinstance(was, dict) and value.keys() == was.keys():
            yield from _differences(was, value, *steps, key)
        elif value != was:
            yield (*steps, key), value


def _on_one_line(value: object) -> object:
    """Format a value on one line, so that its key's comment stays beside it."""
    collection: CommentedBase
    if isinstance(value, list):
        collection = CommentedSeq(map(_on_one_line, value))
    elif isinstance(value, dict):
        collection = CommentedMap({key: _on_one_line(each) for key, each in value.items()})
    elif isinstance(value, str) and _YAML_1_1.resolve(ScalarNode, value, (True, False)) != _TEXT:
        return SingleQuotedScalarString(value)  # which keeps `no` a word for every YAML reader
    else:  # `dvc exp run -S` drops needless quotes, and its branch would then conflict with others
        return value
    collection.fa.set_flow_style()
    return collection
