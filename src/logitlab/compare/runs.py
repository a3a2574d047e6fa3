"""A run's committed files, from a git revision, an experiment or the workspace."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import md5
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import listed, quoted
from logitlab.project import paths

_LOCK = Path("dvc.lock")
_UNJUDGED_STAGE = "plot"


class _LockLoader(yaml.CSafeLoader):
    """libyaml, which reads dvc.lock ten times as fast as ruamel, with DVC's YAML 1.2 scalars."""

    yaml_implicit_resolvers = VersionedResolver((1, 2)).versioned_resolver


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    files: Mapping[str, bytes] | None  # a revision's; None for the workspace

    @classmethod
    def at(cls, revision: str, name: str | None = None) -> "Run":
        commit = _resolve(revision)
        return cls(name or revision, _tracked_files(commit) if commit else {})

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
        """Where this run's version of a cached output is, if it is on this machine."""
        if self.files is not None:
            outputs = (out for stage in self._stages.values() for out in stage.get("outs", []))
            digest = next((out["md5"] for out in outputs if out["path"] == path.as_posix()), "")
            path = Path(".dvc/cache/files/md5", digest[:2], digest[2:])
        return path if path.is_file() else None

    def stale_parts(self) -> list[str]:
        """What differs from dvc.lock in a revision. `dvc status` can judge only the workspace."""
        stale = [] if self._stages else [str(_LOCK)]
        for name, stage in self._stages.items():
            if name != _UNJUDGED_STAGE:
                stale += self._differences(stage)
        return list(dict.fromkeys(stale))

    def _differences(self, stage: Mapping[str, Any]) -> Iterator[str]:
        for key, value in stage.get("params", {}).get(str(paths.PARAMS), {}).items():
            section, _, name = key.partition(".")
            found = self.params.get(section) or {}
            if (found.get(name) if name else found) != value:
                yield f"{paths.PARAMS} ({key})"
        for entry in stage.get("deps", []) + stage.get("outs", []):
            if self._digest(entry["path"]) not in (None, entry.get("md5")):
                yield entry["path"]

    def _digest(self, path: str) -> str | None:
        """As DVC hashes a file or a folder; None for one that git doesn't hold."""
        files = self.files or {}
        if path in files:
            return md5(files[path]).hexdigest()
        if f"{path}.dvc" in files:
            return self._yaml(Path(f"{path}.dvc")).get("outs", [{}])[0].get("md5")
        listing = [
            {"md5": md5(files[name]).hexdigest(), "relpath": name.removeprefix(f"{path}/")}
            for name in sorted(files)
            if name.startswith(f"{path}/")
        ]
        return f"{md5(json.dumps(listing).encode()).hexdigest()}.dir" if listing else None

    @cached_property
    def _stages(self) -> dict[str, Any]:
        return self._yaml(_LOCK).get("stages", {})

    def _yaml(self, path: Path) -> dict[str, Any]:
        load = (
            partial(yaml.load, Loader=_LockLoader)
            if path == _LOCK
            else YAML(typ="safe", pure=True).load
        )
        try:
            content = load(self.read(path) or b"")
        except (YAMLError, yaml.YAMLError):
            raise LogitlabError(f"{path} of {self.name} is not valid YAML.") from None
        return content if isinstance(content, dict) else {}


WORKSPACE = Run("workspace", None)


class WorkspaceStatus:
    """`dvc status`, started at once and read later, because importing DVC takes a while."""

    def __init__(self) -> None:
        command = [sys.executable, "-m", "dvc", "status", "--json"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def stale_parts(self) -> list[str]:
        output, errors = self._process.communicate()
        if self._process.returncode:
            raise LogitlabError(f"`dvc status` failed: {' '.join(errors.decode().split())}")
        stale = [
            path
            for stage, findings in json.loads(output).items()
            if stage != _UNJUDGED_STAGE
            for finding in findings
            for changes in (finding.values() if isinstance(finding, dict) else [{stage: finding}])
            for path, state in changes.items()
            # A fresh clone lacks the cached tables, which are built again when needed.
            if state != "not in cache" and not (state == "deleted" and path.startswith("data"))
        ]
        return list(dict.fromkeys(stale))


def require_fresh(run: Run, stale_parts: list[str]) -> None:
    if stale_parts:
        remedy = "Run `dvc repro`" if run.files is None else "Run `dvc repro` there, and commit"
        raise LogitlabError(
            f"the outputs of {run.name} are stale: {listed(stale_parts, 3)} changed. {remedy}"
        )


def _git(*arguments: str, given: bytes | None = None) -> bytes:
    done = subprocess.run(["git", *arguments], input=given, capture_output=True)
    if done.returncode and done.stderr:
        raise LogitlabError(f"git failed: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout


def _resolve(revision: str) -> str | None:
    """The commit of a revision, an experiment or a branch of origin; None before any commit."""

    def commit(name: str) -> str:
        found = _git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found.decode().strip()

    if found := commit(revision):
        return found
    if revision == "HEAD":
        return None
    refs = _git("for-each-ref", "--format=%(refname)", "refs/exps").decode().split()
    named = [ref for ref in refs if ref.count("/") == 4 and ref.endswith(f"/{revision}")]
    if len(named) > 1:  # each lies under the commit that it started from
        named = [ref for ref in named if "".join(ref.split("/")[2:4]) == commit("HEAD")]
        if not named:
            raise LogitlabError(f"several experiments are called {quoted(revision)}. Give a hash.")
    if found := commit(named[0] if named else f"origin/{revision}"):
        return found
    raise LogitlabError(
        f"{quoted(revision)} is no commit, branch or experiment here. In a shallow clone, fetch it "
        "first: git fetch --depth=1 origin BRANCH:BRANCH"
    )


def _tracked_files(commit: str) -> dict[str, bytes]:
    """Those that the pipeline can depend on or write, by their paths from the project's root."""
    places = [str(paths.PARAMS), str(_LOCK), "requirements.txt", "src", "data", "models", "reports"]
    entries = _git("ls-tree", "-r", "-z", commit, "--", *places).split(b"\0")[:-1]
    blobs = [entry.split(b"\t", 1) for entry in entries if entry.split()[1] == b"blob"]
    stream = _git("cat-file", "--batch", given=b"".join(i.split()[2] + b"\n" for i, _ in blobs))
    files, at = {}, 0
    for _, name in blobs:
        start = stream.index(b"\n", at) + 1
        end = start + int(stream[at:start].split()[2])
        files[name.decode(errors="replace")], at = stream[start:end], end + 1
    return files
