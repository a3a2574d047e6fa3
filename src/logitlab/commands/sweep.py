"""`logitlab sweep`: run a grid of DVC experiments on all cores, and rank them.

Each worker process has its own copy of the project. Every stage's process imports this module, so
DVC is imported only where it is needed.

DVC's queue stashes and resets the workspace for each experiment, so that a kill at the wrong moment
hides the user's work. Here git uses an index and a work tree of its own, and theirs is only read.
"""

import multiprocessing
import os
import re
import runpy
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import psutil

from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.base.files import scratch_folder
from logitlab.base.package import require_pinned
from logitlab.base.resources import memory_budget, progress, thread_count
from logitlab.project.git import dvc_repository, git, git_identity

Overrides = dict[str, list[str]]  # params file -> its `key=value` lines

_LIBRARIES = [
    *("jinja2", "pandas", "pydantic.main", "ruamel.yaml", "threadpoolctl"),
    *("pyarrow.compute", "pyarrow.csv", "pyarrow.parquet"),
    *("sklearn.datasets", "sklearn.linear_model"),
    *("matplotlib.figure", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg"),
]


def sweep(overrides: list[str], name: str | None = None, jobs: int | None = None) -> int:
    if jobs is not None and jobs < 1:
        raise LogitlabError(f"--jobs is {jobs}, but should be at least 1.")
    require_pinned()
    with dvc_repository() as repository, scratch_folder(Path(".dvc/tmp/sweep")) as scratch:
        grid = _expand(overrides, repository.fs, scratch)
        names = _numbered(name, len(grid), repository.experiments.scm) if name else []
        runs = _run_grid(repository, grid, names, min(jobs or thread_count(), len(grid)), scratch)
    if runs:
        from logitlab.compare.printing import print_leaderboard
        from logitlab.compare.runs import Run

        print_leaderboard({Run.at(commit, name): label for name, commit, label in runs})
    if failures := len(grid) - len(runs):
        print(f"{failures} of {len(grid)} experiments failed.", file=sys.stderr)
    return 1 if failures else 0


def _expand(overrides: list[str], fs: Any, scratch: Path) -> list[Overrides]:
    """Expand the grid with DVC's own parser, and refuse a wrong key, which would fail every run."""
    from dvc.exceptions import InvalidArgumentError
    from dvc.utils.cli_parse import to_path_overrides
    from dvc.utils.flatten import flatten
    from dvc.utils.hydra import apply_overrides, get_hydra_sweeps
    from dvc.utils.serialize import load_path
    from hydra.errors import HydraException

    try:
        grid = get_hydra_sweeps(to_path_overrides(overrides))
    except HydraException as error:
        raise LogitlabError(
            f"-S should read KEY=A,B,C, with quotes around odd text: {str(error).splitlines()[0]}."
        ) from None
    if not grid:
        raise LogitlabError("-S names an empty range, so there is nothing to run.")
    for file, lines in grid[0].items():
        copy = shutil.copyfile(file, scratch / Path(file).name)
        for line in lines:
            try:
                apply_overrides(copy, [line])
            except InvalidArgumentError:
                key, known = line.partition("=")[0], flatten(load_path(copy, fs))
                hint = suggestion(key, known)
                raise LogitlabError(f"-S can't set {quoted(key)} in {file}. {hint}") from None
    return grid


def _numbered(stem: str, count: int, scm: Any) -> list[str]:
    from dvc.repo.experiments.refs import ExpRefInfo
    from dvc.repo.experiments.utils import check_ref_format

    names = [f"{stem}-{number + 1}" for number in range(count)]
    for name in names:
        check_ref_format(scm, reference := ExpRefInfo(scm.get_rev(), name))
        if scm.get_ref(str(reference)):
            raise LogitlabError(
                f"the experiment {quoted(name)} exists. Give another --name, or remove it first."
            )
    return names


def _run_grid(
    repository: Any, grid: list[Overrides], names: list[str], jobs: int, scratch: Path
) -> list[tuple[str, str, str]]:
    """Run and commit the experiments. Return the name, commit and settings of each that worked."""
    from dvc.repo.experiments.refs import ExpRefInfo
    from dvc.repo.experiments.utils import get_random_exp_name

    scm, runs = repository.experiments.scm, {}
    head, identity = scm.get_rev(), git_identity()
    snapshot = _Snapshot(repository, scratch)
    with _workers(jobs, scratch) as pool:
        pending = {pool.submit(snapshot.run, each): number for number, each in enumerate(grid)}
        for future in progress(as_completed(pending), "experiments", len(grid)):
            number = pending[future]
            label = " ".join(line for lines in grid[number].values() for line in lines)
            try:
                commit = git("commit-tree", future.result(), "-p", head, "-m", label, env=identity)
                name = names[number] if names else get_random_exp_name(scm, head)
                git("update-ref", ExpRefInfo(head, name), commit, "")  # "": only if it is new
                runs[number] = (name, commit, label)
            except (LogitlabError, OSError, BrokenExecutor) as error:
                print(f"error: {label} failed: {error}", file=sys.stderr)
    return [runs[number] for number in sorted(runs)]


class _Snapshot:
    """What a queued experiment would see: tracked and staged files, as they are on disk."""

    def __init__(self, repository: Any, scratch: Path) -> None:
        self.scratch = scratch  # holds each worker's copy and log
        self.git_folder = git("rev-parse", "--absolute-git-dir")
        self.prefix = git("rev-parse", "--show-prefix")  # from git's root to the project's
        self.cache = repository.cache.local_cache_dir
        index = shutil.copy2(git("rev-parse", "--git-path", "index"), scratch / "index")
        own_index = {"GIT_INDEX_FILE": str(index)}
        git("add", "--update", env=own_index)
        self.tree = git("write-tree", env=own_index)
        self.pointers = {}  # new contents for the .dvc files of tables edited since `dvc add`
        for stage in repository.index.stages:
            if stage.is_data_source and all(output.exists for output in stage.outs):
                with repository.lock, repository.scm_context(quiet=True):
                    if stage.changed_outs():
                        stage.save()
                        stage.commit(relink=False)
                        self.pointers[stage.relpath] = stage.dumpd()

    def run(self, overrides: Overrides) -> str:
        """In a worker, let DVC reproduce the snapshot under the overrides. Return the git tree."""
        from dvc.utils.hydra import apply_overrides

        _log(self.scratch).write_bytes(b"")
        try:
            with self._in_copy(list(overrides)) as repository:
                for file, lines in overrides.items():
                    apply_overrides(file, lines)
                repository.checkout(force=True, allow_missing=True)
                _require_inputs(repository.index)
                repository.reproduce()
                # The only new files that git gets are the outputs that dvc.yaml leaves to it.
                results = [each.fs_path for each in repository.index.outs if not each.use_cache]
                self._git("add", "--update")
                self._git("add", "--force", "--", "dvc.lock", *results)
                return self._git("write-tree")
        except LogitlabError as error:
            # The log ends with the stage's `error:` line, or with the end of a traceback.
            said = _log(self.scratch).read_text(errors="replace").strip().rpartition("\n")[2]
            if said.startswith("error: "):
                raise LogitlabError(said.removeprefix("error: ")) from None
            raise LogitlabError(f"{error}. {said}".strip()) from None

    @property
    def _folder(self) -> Path:
        return self.scratch / str(os.getpid())

    @contextmanager
    def _in_copy(self, files: list[str]) -> Iterator[Any]:
        """Enter this worker's copy, reset these files, and yield the copy's DVC repository.

        The copy keeps its outputs from one experiment to the next, so DVC skips what they share.
        """
        from dvc.utils.serialize import dump_yaml

        root = self._folder / "tree" / self.prefix
        if not root.exists():
            root.mkdir(parents=True)
            self._git("read-tree", "--reset", "-u", self.tree)
            for name, content in self.pointers.items():
                dump_yaml(root / name, content)
        with chdir(root):
            self._git("restore", "--source", self.tree, "--", *files)
            core = {"no_scm": True, "site_cache_dir": str(self._folder / "state")}
            with dvc_repository(core=core, cache={"dir": self.cache}) as repository:
                yield repository

    def _git(self, *words: object) -> str:
        places = {
            "GIT_DIR": self.git_folder,
            "GIT_WORK_TREE": str(self._folder / "tree"),
            "GIT_INDEX_FILE": str(self._folder / "index"),
        }
        return git(*words, env=places)


@contextmanager
def _workers(count: int, scratch: Path) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool of workers. Leaving the block ends its processes at once."""
    spawn, share = multiprocessing.get_context("spawn"), memory_budget() // count
    pool = ProcessPoolExecutor(count, spawn, _prepare_worker, (scratch, share))
    try:
        yield pool
    finally:
        for worker in multiprocessing.active_children():
            _kill_family(worker.pid)
        pool.shutdown()


def _require_inputs(index: Any) -> None:
    made = [output.fs_path for output in index.outs if not output.stage.is_data_source]
    for each in index.deps:
        if not (each.exists or any(map(Path(each.fs_path).is_relative_to, made))):
            raise LogitlabError(
                f"{each.def_path} is missing. An experiment sees only what git or DVC tracks: "
                "check the path, or run `logitlab use` or `dvc pull`"
            )


def _prepare_worker(scratch: Path, memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep answers Ctrl-C, and ends the workers
    Thread(target=_end_with_sweep, daemon=True).start()
    with _log(scratch).open("ab") as log, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    # On Windows the old streams go on writing to a console, which is no longer there.
    sys.stdout, sys.stderr = (
        open(stream.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        for stream in (sys.stdout, sys.stderr)
    )
    os.environ["LOGITLAB_MEMORY"] = f"{memory // 1000}KB"
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    # Imports are most of a small stage's time, so a server does them once and forks for each stage.
    if "forkserver" in multiprocessing.get_all_start_methods():
        from dvc.stage import run

        multiprocessing.set_forkserver_preload(_LIBRARIES)
        # DVC offers no hook here, which is one reason why pyproject.toml bounds its version.
        run._run = partial(_run_command, run._run)


def _run_command(usual: Callable[..., None], program: str, command: str, **options: Any) -> None:
    """Run `python SCRIPT` in a fork of the server, and any other command as DVC usually does."""
    from dvc.stage.exceptions import StageCmdFailedError

    if not (match := re.fullmatch(r"python ([\w/]+\.py)", command)):
        usual(program, command, **options)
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
    # The stage must import the logitlab that lies beside its script, if there is one.
    for name in [name for name in sys.modules if name.partition(".")[0] == "logitlab"]:
        del sys.modules[name]
    sys.path.insert(0, str(Path(script).resolve().parent))
    sys.argv = [script]
    sys.dont_write_bytecode = False  # the copy is thrown away, and its next stage starts sooner
    runpy.run_path(script, run_name="__main__")


def _log(scratch: Path) -> Path:
    return scratch / f"{os.getpid()}.log"


def _end_with_sweep() -> None:
    if sweep := multiprocessing.parent_process():
        sweep.join()
        _kill_family(os.getpid())


def _kill_family(pid: int | None) -> None:
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(pid)
        for process in (*head.children(recursive=True), head):
            with suppress(psutil.NoSuchProcess):
                process.kill()
