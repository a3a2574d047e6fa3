"""What the logitlab that last wrote a project put there, to tell its owner's edits from it."""

from dataclasses import dataclass
from hashlib import sha1
from pathlib import Path
from typing import Self

from logitlab.base.errors import LogitlabError
from logitlab.project.pin import has_own_source, pinned_version, wheel_path
from logitlab.scaffold.bundle import TEMPLATES, Files, project_files
from logitlab.scaffold.wheels import read_bundle
from logitlab.vcs.tools import git_bytes

_UNPINNED_VERSION = "0.1.0"  # its projects hold logitlab's source in place of a wheel


@dataclass(frozen=True)
class Release:
    version: str
    blob_ids: dict[str, str]  # by path
    files: Files  # those that are at hand without git

    @classmethod
    def of_project(cls, prefix: str) -> Self:
        if has_own_source():
            lines = (TEMPLATES / f"{_UNPINNED_VERSION}.manifest").read_text().splitlines()[1:]
            return cls(_UNPINNED_VERSION, {name: id_ for id_, name in map(str.split, lines)}, {})
        version = pinned_version()
        files = project_files(read_bundle(Path(wheel_path(version))), prefix)
        return cls(version, {name: _blob_id(content) for name, content in files.items()}, files)

    def wrote(self, name: str, content: bytes) -> bool:
        """Whether the file is unedited. A change of line endings is no edit."""
        forms = content, content.replace(b"\r\n", b"\n")
        return any(_blob_id(form) == self.blob_ids.get(name) for form in forms)

    def original(self, name: str) -> bytes:
        """Empty for a file that it didn't write, or that a history cut short no longer has."""
        if name in self.files or name not in self.blob_ids:
            return self.files.get(name, b"")
        try:
            return git_bytes("cat-file", "blob", self.blob_ids[name])
        except LogitlabError:
            return b""


def _blob_id(content: bytes) -> str:
    """Git's name for this content, under which the project's first commit holds it."""
    return sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
