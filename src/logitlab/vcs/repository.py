"""Giving a project a git repository that DVC can read."""

from contextlib import chdir
from pathlib import Path

from logitlab.base.errors import LogitlabError
from logitlab.vcs.tools import git, git_identity


def repository_prefix(folder: Path) -> str | None:
    """Where `folder` lies, or would lie, in a repository: empty, or such as `models/churn/`.

    None if there is no repository, or one that ignores the folder.
    """
    nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
    with chdir(nearest):
        try:
            root = Path(git("rev-parse", "--show-toplevel"))
        except LogitlabError:
            return None
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        if prefix and git("--no-literal-pathspecs", "check-ignore", "--", f"{folder}/"):
            return None
        storage = git("config", "--default", "files", "extensions.refStorage")
        if (git("rev-parse", "--show-object-format"), storage) != ("sha1", "files"):
            raise LogitlabError(
                f"DVC can't read the git repository at {root}, which uses SHA-256 or reftable.",
                "Keep the project outside it.",
            )
    return prefix


def create_repository() -> None:
    # DVC reads neither SHA-256 nor reftable, which may be the user's defaults.
    formats = {"GIT_DEFAULT_HASH": "sha1", "GIT_DEFAULT_REF_FORMAT": "files"}
    git("init", "--initial-branch=main", env=formats)


def define_merge_driver() -> None:
    """The one that .gitattributes names for generated files. The Makefile does this in a clone."""
    git("config", "merge.generated.driver", "true")


def commit_project(*outside: str) -> None:
    """Commit the working directory and these files, and nothing else that the user has staged."""
    places = ("--", ".", *outside)
    define_merge_driver()
    try:
        git("add", "--all", *places)
        options = ("--no-verify", "--no-gpg-sign", "-m", "Start the project")
        git("commit", *options, *places, env=git_identity())
    except BaseException:
        git("rm", "-r", "--cached", "--force", "--quiet", "--ignore-unmatch", *places)
        raise


def start_repository() -> None:
    """For the Makefile, in a zip download."""
    create_repository()
    commit_project()
