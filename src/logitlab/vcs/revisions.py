"""Reading commits, branches and experiments without checking them out."""

from collections.abc import Iterable

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import quoted
from logitlab.vcs.tools import git, git_bytes


def resolve_revision(revision: str) -> str | None:
    """The commit of a revision, an experiment or a branch of origin; None before any commit."""
    if found := _commit(revision):
        return found
    if revision == "HEAD":
        return None
    # An experiment lies under the commit that it started from: refs/exps/ab/cdef.../NAME.
    refs = git("for-each-ref", "--format=%(refname)", "refs/exps/??/*/*").split()
    named = [ref for ref in refs if ref.endswith(f"/{revision}")]
    if len(named) > 1:
        named = [ref for ref in named if "".join(ref.split("/")[2:4]) == _commit("HEAD")]
        if not named:
            raise LogitlabError(
                f"several experiments are called {quoted(revision)}.", "Give a hash."
            )
    if found := _commit(named[0] if named else f"origin/{revision}"):
        return found
    raise LogitlabError(
        f"{quoted(revision)} is no commit, branch or experiment here.",
        "In a shallow clone, fetch it first: git fetch --depth=1 origin BRANCH:BRANCH",
    )


def committed_files(commit: str, places: Iterable[str]) -> dict[str, bytes]:
    """The files at or under these places, all by their paths from the working directory."""
    entries = git_bytes("ls-tree", "-r", "-z", commit, "--", *places).split(b"\0")[:-1]
    blobs = [entry.split(b"\t", 1) for entry in entries if entry.split()[1] == b"blob"]
    ids = b"".join(description.split()[2] + b"\n" for description, _ in blobs)
    stream = git_bytes("cat-file", "--batch", given=ids)  # for each: ID blob SIZE, then the bytes
    files, at = {}, 0
    for _, name in blobs:
        start = stream.index(b"\n", at) + 1
        end = start + int(stream[at:start].split()[2])
        files[name.decode(errors="replace")], at = stream[start:end], end + 1
    return files


def _commit(name: str) -> str:
    return git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
