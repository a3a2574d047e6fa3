"""`logitlab upgrade`: bring a project to the running logitlab.

Each file gets a three-way merge of the old release, the owner's version and the new release.
"""

import ast
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from hashlib import sha1
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from packaging.version import Version

from logitlab.base import paths
from logitlab.base.errors import LogitlabError, counted, listed
from logitlab.base.package import (
    OWN_SOURCE,
    PACKAGE,
    REQUIREMENTS,
    VERSION,
    exact_version,
    has_own_source,
    package_files,
    pinned_version,
    wheel_path,
)
from logitlab.project.bundle import (
    TEMPLATES,
    build_wheel,
    bundled_files,
    pinned,
    project_files,
    read_bundle,
    without_source,
)
from logitlab.project.changes import changing
from logitlab.project.git import (
    Files,
    define_merge_driver,
    git_bytes,
    merge_text,
    repository_prefix,
    stages_locked,
)

_UNPINNED_VERSION = "0.1.0"  # its projects hold logitlab's source in place of a wheel
# In these files each line stands alone, so a merge can put the owner's lines after ours.
_PATTERN_LISTS = (".gitignore", ".gitattributes", ".dvcignore")
_REMARKS = {
    "CONFLICT": ": choose between the marked lines",
    "merged": ", with your edits",
    "kept": ": you edited it, but logitlab no longer needs it",
}


class Release:
    """What the logitlab that last wrote the project put there, which shows the owner's edits."""

    def __init__(self, prefix: str) -> None:
        self.files: Files = {}  # the contents that are known without git's history
        if has_own_source():
            self.version = _UNPINNED_VERSION
            lines = (TEMPLATES / f"{self.version}.manifest").read_text().splitlines()[1:]
            self.blob_ids = {name: blob_id for blob_id, name in map(str.split, lines)}
        else:
            self.version = pinned_version()
            self.files = project_files(read_bundle(Path(wheel_path(self.version))), prefix)
            self.blob_ids = {name: _blob_id(content) for name, content in self.files.items()}

    def wrote(self, name: str, content: bytes) -> bool:
        """Tell whether the file is unedited. A change of line endings is no edit."""
        forms = content, content.replace(b"\r\n", b"\n")
        return any(_blob_id(form) == self.blob_ids.get(name) for form in forms)

    def original(self, name: str) -> bytes:
        """Return a file as released, or nothing if the release or a shallow history lacks it."""
        if name in self.files or name not in self.blob_ids:
            return self.files.get(name, b"")
        try:
            return git_bytes("cat-file", "blob", self.blob_ids[name])
        except LogitlabError:
            return b""


class FileStep(NamedTuple):
    verb: str  # added, updated, removed, or a key of _REMARKS
    content: bytes | None = None


def upgrade(mark_conflicts: bool = False) -> int:
    if OWN_SOURCE.resolve() == PACKAGE:
        raise LogitlabError(
            "this is logitlab's own source, not a project that pins it.", "Use git."
        )
    prefix = repository_prefix(Path.cwd())
    old = Release(prefix or "")
    if Version(Version(old.version).public) > Version(VERSION):
        raise LogitlabError(
            f"this project is pinned to logitlab {old.version}, which is newer than {VERSION}.",
            "Run `make install && source .venv/bin/activate`.",
        )
    plan = _plan(old, prefix or "")
    conflicts = [name for name, step in plan.items() if step.verb == "CONFLICT"]
    if conflicts and not mark_conflicts:
        raise LogitlabError(
            f"your edits can't be merged with the new version of "
            f"{listed(conflicts, len(conflicts))}. Nothing was changed.",
            "Run `logitlab upgrade --mark-conflicts` to get both versions between git's conflict "
            "markers. In a shallow clone, try `git fetch --unshallow` first.",
        )
    if not plan:
        print(f"The project is at logitlab {exact_version()} already.")
        return 0

    with nullcontext() if prefix is None else stages_locked(), changing() as change:
        for name, (verb, content) in plan.items():
            if verb == "removed":
                change.clear(Path(name))
            elif content is not None:
                change.write(content, Path(name))
        if OWN_SOURCE.exists():
            change.clear(OWN_SOURCE)  # only bytecode and editors' backups remain
        if prefix is not None:
            define_merge_driver()
            change.to_stage.extend(Path(name) for name in plan if plan[name].verb == "added")
    for name in plan:
        with suppress(OSError):  # the folder still holds something
            Path(name).parent.rmdir()
    print(f"Upgraded from logitlab {old.version} to {exact_version()}.", *_account(plan), sep="\n")
    return 1 if conflicts else 0


def _account(plan: dict[str, FileStep]) -> Iterator[str]:
    sources = [name for name in plan if Path(name).is_relative_to(OWN_SOURCE)]
    for name, (verb, _) in plan.items():
        if name not in sources:
            yield f"  {verb:<10}{name}{_REMARKS.get(verb, '')}"
    if sources:
        yield f"  removed   {counted(len(sources), 'file')} in {OWN_SOURCE.as_posix()}/"
    for script in sorted(Path("src").rglob("*.py")):
        if missing := list(_missing_imports(script)):
            yield f"note: {script} imports {listed(missing)}, which logitlab no longer has there"
    if OWN_SOURCE.as_posix().encode() in Path("dvc.yaml").read_bytes():
        yield f"note: dvc.yaml still names {OWN_SOURCE}. Depend on requirements.txt in its place"
    yield "Params, data and results are as they were."
    yield "The manual is in `logitlab manual`, and what is new in `logitlab manual changelog`."
    yield "Next: make, then commit"


def _plan(old: Release, prefix: str) -> dict[str, FileStep]:
    """Work out each file's step, in an order in which an upgrade that was killed can run again."""
    _require_unedited_source(old)
    bundle, version = bundled_files(), exact_version()
    new, wheel = project_files(bundle, prefix), wheel_path(version)
    plan = {wheel: FileStep("updated" if Path(wheel).exists() else "added", build_wheel(bundle))}

    requirements = new.pop(REQUIREMENTS.name)
    for name, content in new.items():
        # The owner's params stay as they are, and so does the absence of a file that they deleted.
        deleted = name in old.blob_ids and not Path(name).exists()
        if name != paths.PARAMS.name and not deleted:
            plan[name] = FileStep(*_upgraded(name, content, old))
    verb, requirements = _upgraded(REQUIREMENTS.name, requirements, old)
    plan[REQUIREMENTS.name] = FileStep(verb, pinned(requirements, version))

    # The package's __init__.py goes last, because it marks a project as holding its own source.
    marker = (OWN_SOURCE / "__init__.py").as_posix()
    dropped = old.blob_ids.keys() - new.keys() - plan.keys()
    for name in sorted(dropped, key=lambda name: (name == marker, name)):
        if (current := _read_if_present(name)) is not None:
            plan[name] = FileStep("removed" if old.wrote(name, current) else "kept")
    plan.setdefault(wheel_path(old.version), FileStep("removed"))
    return {
        name: step
        for name, step in plan.items()
        if step.verb == "CONFLICT" or step.content != _read_if_present(name)
    }


def _missing_imports(script: Path) -> Iterator[str]:
    """Yield the names that an owner's script imports from where logitlab no longer has them."""
    with suppress(SyntaxError):  # conflict markers
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("logitlab."):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    try:
                        resolve_name(name)
                    except (ImportError, AttributeError, ValueError):
                        yield name


def _read_if_present(name: str) -> bytes | None:
    return Path(name).read_bytes() if Path(name).exists() else None


def _require_unedited_source(old: Release) -> None:
    files = {
        f"{OWN_SOURCE.as_posix()}/{name}": content
        for name, content in package_files(OWN_SOURCE).items()
    }
    if edited := [name for name, content in files.items() if not old.wrote(name, content)]:
        raise LogitlabError(
            f"these files differ from the source of logitlab {old.version}, which an upgrade "
            f"removes: {listed(edited, len(edited))}. Nothing was changed.",
            "Move your changes to the scripts in src/ or to a fork of logitlab, put those files "
            "back as they were, and upgrade again.",
        )


def _upgraded(name: str, new: bytes, old: Release) -> tuple[str, bytes]:
    """Return what happens to a file, and its new content with the owner's edits to the old one."""
    if (current := _read_if_present(name)) is None:
        return "added", new
    own = without_source(name, current.replace(b"\r\n", b"\n"))
    if old.wrote(name, current) or own in (base := without_source(name, old.original(name)), new):
        return "updated", new
    if name in _PATTERN_LISTS:
        return "merged", own if new == base else _merged_lines(own, base, new)
    merged, conflicted = merge_text(own, base, new, ("yours", f"logitlab {exact_version()}"))
    return "CONFLICT" if conflicted else "merged", merged


def _merged_lines(own: bytes, base: bytes, new: bytes) -> bytes:
    own_lines, base_lines, new_lines = own.splitlines(), base.splitlines(), new.splitlines()
    kept = [line for line in new_lines if line in own_lines or line not in base_lines]
    added = [line for line in own_lines if line not in base_lines]
    return b"\n".join([*kept, *added, b""])


def _blob_id(content: bytes) -> str:
    """Return git's hash of this content, under which the project's first commit holds it."""
    return sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
