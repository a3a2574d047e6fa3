"""Calling git and DVC, so that their failures read like ours."""

import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from logitlab.base.errors import LogitlabError


def git(*words: object, env: Mapping[str, str] | None = None) -> str:
    """What git prints. Users' file names are never taken for patterns."""
    done = subprocess.run(
        ["git", "--literal-pathspecs", *map(str, words)],
        env={**os.environ, **(env or {})},
        capture_output=True,
    )
    if done.returncode:
        raise LogitlabError(f"git {words[0]}: {' '.join(os.fsdecode(done.stderr).split())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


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


def start_repository() -> None:
    """Put the working directory under git, with a first commit."""
    if not Path(".git").exists():
        git("init", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--no-verify", "--no-gpg-sign", "-m", "Start the project", env=git_identity())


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
