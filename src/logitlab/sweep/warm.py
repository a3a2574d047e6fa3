"""Running stage scripts in processes that have imported the libraries already.

Imports are most of a small stage's time. A server imports the libraries once and forks for each
stage. It lends the stage none of logitlab, so the stage runs the code that lies beside its script.
"""

import multiprocessing
import os
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

_LIBRARIES = [
    *("jinja2", "pandas", "pydantic.main", "ruamel.yaml", "threadpoolctl"),
    *("pyarrow.compute", "pyarrow.csv", "pyarrow.parquet"),
    *("sklearn.datasets", "sklearn.linear_model"),
    *("matplotlib.figure", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg"),
]


def warm_up_dvc() -> None:
    """From now on, DVC in this process runs `python SCRIPT` warm, and other commands as ever."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return
    from dvc.stage import run

    multiprocessing.set_forkserver_preload(_LIBRARIES)
    # DVC offers no hook here, which is one reason why pyproject.toml bounds its version.
    run._run = partial(_run_command, run._run)


def _run_command(cold: Callable[..., None], program: str, command: str, **options: Any) -> None:
    from dvc.stage.exceptions import StageCmdFailedError

    if not (match := re.fullmatch(r"python ([\w/]+\.py)", command)):
        cold(program, command, **options)
        return
    stage = multiprocessing.get_context("forkserver").Process(
        target=_run_script, args=(match[1], options["cwd"], options["env"])
    )
    stage.start()
    stage.join()
    if stage.exitcode:
        raise StageCmdFailedError(command, stage.exitcode)


def _run_script(script: str, folder: str, environment: Mapping[str, str]) -> None:
    os.chdir(folder)
    os.environ.update(environment)
    for name in [name for name in sys.modules if name.partition(".")[0] == "logitlab"]:
        del sys.modules[name]
    sys.path.insert(0, str(Path(script).resolve().parent))
    sys.argv = [script]
    sys.dont_write_bytecode = False  # the copy is thrown away, and its next stage starts sooner
    runpy.run_path(script, run_name="__main__")
