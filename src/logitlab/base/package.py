"""The running logitlab's own files, and a version that tells its code from any other."""

import os
from functools import cache
from hashlib import sha256
from pathlib import Path

VERSION = "0.2.0"  # pyproject.toml reads it from here
PACKAGE = Path(__file__).resolve().parents[1]
BUNDLE = "_project"  # in a wheel: the project's files and the manual (see hatch_build.py)
_DIGEST_LENGTH = 12  # 48 bits: builds are told apart, not defended against forgery


def package_files(folder: Path = PACKAGE) -> dict[str, bytes]:
    """By their paths in the package, without what Python, editors and file managers leave."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (BUNDLE, "__pycache__")]
        for name in names:
            if not name.startswith(".") and not name.endswith(("~", "Thumbs.db")):
                file = Path(parent, name)
                files[file.relative_to(folder).as_posix()] = file.read_bytes()
    return dict(sorted(files.items()))


@cache
def exact_version() -> str:
    """The version and a digest of the code, as this process first saw it: `1.2.3+g0123456789ab`.

    The letter keeps pip from reading a digest of digits alone as a number.
    """
    digest = sha256()
    for name, content in package_files().items():
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return f"{VERSION}+g{digest.hexdigest()[:_DIGEST_LENGTH]}"
