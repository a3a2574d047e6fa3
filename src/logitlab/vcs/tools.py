"""Calling git and DVC, so that their failures read like ours."""

import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from logitlab.base.errors import LogitlabError


def git(*words: object, env: Mapping[str, str] | None = None) -> str:
    """What git prints. Users' file names are never taken for patterns."""
    return os.fsdecode(git_bytes(*words, env=env)).removesuffix("\n")


def git_bytes(*words: object, given: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """A status other than 0 is an error if git explains it; a quiet query just finds nothing."""
    done = subprocess.run(
        ["git", "--literal-pathspecs", *map(str, words)],
        input=given,
        env={**os.environ, **(env or {})},
        capture_output=True,
    )
    if done.returncode and done.stderr:
        raise LogitlabError(f"git {words[0]}: {' '.join(os.fsdecode(done.stderr).split())}")
    return done.stdout


def merge_text(own: bytes, base: bytes, new: bytes, labels: tuple[str, str]) -> tuple[bytes, bool]:
    """Git's three-way merge, and whether it holds conflict markers."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("own", "base", "new")]
        for file, content in zip(files, (own, base, new), strict=True):
            file.write_bytes(content)
        names = ("-L", labels[0], "-L", "original", "-L", labels[1])
        merged = git_bytes("merge-file", "--stdout", *names, *files)
    return merged, f"<<<<<<< {labels[0]}".encode() in merged


def git_identity() -> dict[str, str]:
    """The environment for a commit: empty, unless git doesn't know who the user is."""
    try:
        git("var", "GIT_AUTHOR_IDENT")
        git("var", "GIT_COMMITTER_IDENT")
    except LogitlabError:
        return {
            f"GIT_{role}_{key}": value
            for role in ("AUTHOR", "COMMITTER")
            for key, value in (("NAME", "logitlab"), ("EMAIL", "logitlab@localhost"))
        }
    return {}


@contextmanager
def dvc_repository(**config: Mapping[str, object]) -> Iterator[Any]:
    """DVC's view of the project in the working directory, with sections of its config replaced."""
    from dvc.exceptions import DvcException
    from dvc.logger import set_loggers_level
    from dvc.repo import Repo
    from dvc.scm import SCMError

    try:
        with set_loggers_level(logging.ERROR), Repo(config=config) as repository:
            yield repository
    except SCMError as error:
        raise LogitlabError(f"{_causes(error)}. In a zip download, run `make` first.") from None
    except DvcException as error:
        raise LogitlabError(_causes(error)) from None


def _causes(error: BaseException) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return f"{text}: {_causes(error.__cause__)}" if error.__cause__ else text
