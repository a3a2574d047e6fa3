"""A run's committed files, from a git revision, an experiment or the workspace."""

import json
import math
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from posixpath import normpath
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from logitlab.base import paths
from logitlab.base.errors import LogitlabError
from logitlab.project.git import (
    cached_file,
    checkout_hashes,
    committed_files,
    file_hash,
    folder_hash,
    is_lfs_pointer,
    resolve_revision,
)

_LOCK = Path("dvc.lock")
_PIPELINE = Path("dvc.yaml")
# Where the pipeline's inputs and results lie.
_PLACES = (
    "params.yaml",
    "dvc.yaml",
    "dvc.lock",
    ".dvcignore",
    "requirements.txt",
    "src",
    "data",
    "models",
    "reports",
)
_UNJUDGED_STAGE = "plot"  # it changes no model and no metric
_OUTPUTS = ("outs", "metrics", "plots")
_PLAIN_KEYS = {"desc", "meta", "cmd", "params", "deps", *_OUTPUTS}  # of a stage in dvc.yaml
_MOST_HASHED_BYTES = 50_000_000  # about what can be hashed in the time that DVC takes to start


class _LockLoader(yaml.CSafeLoader):
    """A loader with DVC's YAML 1.2 scalars. It reads dvc.lock ten times as fast as ruamel."""

    yaml_implicit_resolvers = VersionedResolver((1, 2)).versioned_resolver


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    files: Mapping[str, bytes] | None = None  # a revision's files; None stands for the workspace

    @classmethod
    def at(cls, revision: str, name: str | None = None) -> "Run":
        commit = resolve_revision(revision)
        return cls(name or revision, committed_files(commit, _PLACES) if commit else {})

    def read(self, path: Path) -> bytes | None:
        if self.files is not None:
            return self.files.get(path.as_posix())
        return path.read_bytes() if path.is_file() else None

    def json(self, path: Path) -> Any:
        try:
            return json.loads(self.read(path) or "{}")
        except ValueError:
            raise LogitlabError(f"{path} of {self.name} is damaged. Run `dvc repro`.") from None

    @cached_property
    def params(self) -> dict[str, Any]:
        return self._yaml(paths.PARAMS)

    def stored(self, path: Path) -> Path | None:
        """Return where this run's version of a cached output is, if it is on this machine."""
        if self.files is not None:
            outputs = (out for stage in self._locked.values() for out in stage.get("outs", []))
            digests = {out["path"]: out.get("md5") for out in outputs}
            if not (digest := digests.get(path.as_posix())):
                return None
            path = cached_file(digest)
        return path if path.is_file() else None

    def stale_parts(self, folders: bool = True) -> list[str]:
        """List the stages, params and files that differ from dvc.lock, as `dvc status` does.

        DVC starts slowly and can't judge a commit, so it is asked only about a workspace with
        folders, missing or large files, or stages that only it can interpret.
        """
        declared = self._yaml(_PIPELINE).get("stages", {})
        stale: list[str] = []
        hashes: dict[str, set[str]] = {}  # each file's, as the stages that use it recorded them
        needs_dvc = not self._locked
        for name in declared | self._locked:
            stage = declared.get(name.split("@")[0])  # a `foreach` is locked as NAME@ITEM
            if stage is None or name == _UNJUDGED_STAGE:
                continue
            locked = self._locked.get(name, {})
            files, params = _recorded(locked)
            if named := self._named(stage):
                # A stage that names more than the lock file does is stale, but it may name less.
                is_recorded = named[0] <= files.keys() and named[1] <= params.keys()
                if not is_recorded or stage.get("cmd") != locked.get("cmd"):
                    stale.append(f"{_PIPELINE} ({name})")
                files = {path: files[path] for path in files if path in named[0]}
                params = {key: params[key] for key in params if key in named[1]}
            needs_dvc |= not named
            stale += (f"{paths.PARAMS} ({k})" for k in params if self._param(k) != params[k])
            for path, digest in files.items():
                hashes.setdefault(path, set()).add(digest)
        if self.files is None and (needs_dvc or not _are_small_files(map(Path, hashes))):
            return _dvc_status()
        for path, digests in hashes.items():
            if (found := self._hashes(path, folders)) and not digests <= found:
                stale.append(path)
        return list(dict.fromkeys(stale)) if self._locked else [str(_LOCK)]

    def _named(self, stage: Mapping[str, Any]) -> tuple[set[str], set[str]] | None:
        """Return the files and params of a stage in dvc.yaml, or None if only DVC can tell them."""
        keys = stage.get("params", [])
        if stage.keys() - _PLAIN_KEYS or not all(isinstance(key, str) for key in keys):
            return None
        # An output with options is a map whose only key is its path.
        names = (each for kind in ("deps", *_OUTPUTS) for each in stage.get(kind, []))
        files = {normpath(self._filled(n if isinstance(n, str) else min(n))) for n in names}
        return None if "${" in str([*files, stage.get("cmd")]) else (files, set(keys))

    def _hashes(self, path: str, folders: bool) -> set[str]:
        """Return the hashes that DVC may have recorded for a path, or none if git lacks it."""
        if (files := self.files) is None:
            return {file_hash(Path(path).read_bytes())}
        if path in files:
            return set() if is_lfs_pointer(files[path]) else checkout_hashes(files[path])
        if f"{path}.dvc" in files:
            return {out.get("md5") for out in self._yaml(Path(f"{path}.dvc")).get("outs", [])}
        if folders and any(name.startswith(f"{path}/") for name in files):
            return {folder_hash(path, files)}
        return set()

    @cached_property
    def _locked(self) -> dict[str, Any]:
        return self._yaml(_LOCK).get("stages", {})

    def _filled(self, text: str) -> str:
        """Put the params' values in place of references such as `${data.path}`."""
        return re.sub(r"\$\{(.+?)}", lambda found: str(self._param(found[1]) or found[0]), text)

    def _param(self, key: str) -> Any:
        found: Any = self.params
        for name in key.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def _yaml(self, path: Path) -> dict[str, Any]:
        load = (
            partial(yaml.load, Loader=_LockLoader)
            if path in (_PIPELINE, _LOCK)
            else YAML(typ="safe", pure=True).load
        )
        try:
            content = load(self.read(path) or b"")
        except (YAMLError, yaml.YAMLError):
            raise LogitlabError(f"{path} of {self.name} is not valid YAML.") from None
        return content if isinstance(content, dict) else {}


def _recorded(stage: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the hashes of the files, and the values of the params, of a stage in dvc.lock."""
    entries = [*stage.get("deps", []), *stage.get("outs", [])]
    hashes = {normpath(each["path"]): each.get("md5") for each in entries}
    return hashes, stage.get("params", {}).get(str(paths.PARAMS), {})


def _are_small_files(files: Iterable[Path]) -> bool:
    return sum(f.stat().st_size if f.is_file() else math.inf for f in files) <= _MOST_HASHED_BYTES


def _dvc_status() -> list[str]:
    done = subprocess.run([sys.executable, "-m", "dvc", "status", "--json"], capture_output=True)
    if done.returncode:
        raise LogitlabError(f"`dvc status` failed: {' '.join(done.stderr.decode().split())}")
    stale = [
        path
        for stage, findings in json.loads(done.stdout).items()
        if stage != _UNJUDGED_STAGE
        for finding in findings
        for changes in (finding.values() if isinstance(finding, dict) else [{stage: finding}])
        for path, state in changes.items()
        # A fresh clone lacks the cached tables, which are built again when needed.
        if state != "not in cache" and not (state == "deleted" and path.startswith("data"))
    ]
    return list(dict.fromkeys(stale))
