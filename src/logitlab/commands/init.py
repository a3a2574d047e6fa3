"""`logitlab init`: start a project from logitlab's own files."""

import shlex
import shutil
import tomllib
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

from logitlab.base.errors import LogitlabError
from logitlab.base.files import scratch_folder, write_text
from logitlab.base.settings import DataSettings, Params
from logitlab.commands.editing import save_params
from logitlab.vcs.tools import git, start_repository

_PACKAGE = Path(__file__).resolve().parents[1]
_EXAMPLE = DataSettings(path="data/examples/synthetic.yaml", target="label")
# Not copied, because the source's config may name somebody's remote.
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_README = """\
# {name}

A logistic-regression baseline, kept reproducible by DVC and made with logitlab.

```sh
make                       # set up .venv and run the pipeline; then open reports/report.html
source .venv/bin/activate
git add -A && git commit -m "Baseline"
dvc exp run -S model.l2=10
logitlab compare           # a real change, or noise?
logitlab predict FILE
```

The settings are in `params.yaml`, and the manual is in `docs/`. Git holds no tables: bring one in
with `logitlab use FILE --target COLUMN`, and share it with `dvc push`.
"""


def init(
    folder: Path,
    data: Path | None,
    target: str | None,
    positive: str | None,
    read: Mapping[str, object] | None,
) -> None:
    if (data is None) != (target is None) or (data is None and (positive or read)):
        raise LogitlabError("give both --data FILE and --target COLUMN, or no option at all.")
    home = folder.resolve()
    data = data and data.absolute()
    if home.exists() and not (home.is_dir() and all(map(_is_scratch, home.iterdir()))):
        raise LogitlabError(f"{folder} exists and is not an empty folder. Name a new one.")

    # Built aside and moved into place, so that a failure leaves nothing half-made.
    nearest = next(each for each in (home, *home.parents) if each.exists())
    with scratch_folder(nearest / home.name) as scratch:
        with chdir(scratch):
            _copy_own_files()
            write_text(_DVC_CONFIG, Path(".dvc/config"))
            write_text(_README.format(name=home.name), Path("README.md"))
            # This copy of logitlab may be somebody's project, with their settings.
            save_params(Params(data=_EXAMPLE))
            account = _bring_in(data, target, positive, read) if data and target else []
            start_repository()
        if home.exists():
            for entry in scratch.iterdir():
                entry.rename(home / entry.name)
        else:
            home.parent.mkdir(parents=True, exist_ok=True)
            scratch.rename(home)
    print(*account, f"Made {folder}. Next: cd {shlex.quote(str(folder))} && make", sep="\n")


def _is_scratch(path: Path) -> bool:
    return path.match(".*.partial")


def _copy_own_files() -> None:
    # A wheel carries the files inside the package (see hatch_build.py); a checkout has them above.
    source = _PACKAGE / "_project" if (_PACKAGE / "_project").is_dir() else _PACKAGE.parents[1]
    settings = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))
    copies = {
        file.relative_to(source): file
        for pattern in settings["tool"]["hatch"]["build"]["hooks"]["custom"]["project-files"]
        for file in source.glob(pattern)
    }
    for file in _PACKAGE.rglob("*"):
        inner = file.relative_to(_PACKAGE)
        if file.is_file() and not {"_project", "__pycache__"} & set(inner.parts):
            copies["src/logitlab" / inner] = file
    for place, file in copies.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)


def _bring_in(
    data: Path, target: str, positive: str | None, read: Mapping[str, object] | None
) -> list[str]:
    from logitlab.commands.use import bring_in

    git("init", "--initial-branch=main")
    try:
        return bring_in(data, target, positive, read)
    except LogitlabError as error:
        if not error.needs_params:
            raise
        raise error.extended(
            after="For a setting in params.yaml, run `logitlab init` without --data, edit that "
            "file, and then run `logitlab use`."
        ) from None
