"""The cores and the memory that a stage may use, and progress bars for the time that it takes."""

import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, TypeVar

from logitlab.base.errors import LogitlabError, quoted

T = TypeVar("T")

_MOST_THREADS = 16  # each holds blocks in flight, and a pass is bound by memory well before this
_LOG_SECONDS = 20  # between lines of progress, where there is no terminal
_BLAS_LOCK = Lock()
_BLAS_LIMITS: list[Any] = []


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS on one thread: ours already fill the cores, and its own would reorder sums.

    The limit binds the whole process. Whichever thread leaves undoes the latest limit, so only the
    last one to leave restores the original.
    """
    with _BLAS_LOCK:
        _BLAS_LIMITS.append(_thread_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _BLAS_LIMITS.pop().restore_original_limits()


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # joblib's cpu_count knows quotas too, but takes 60 ms to import, in every stage.
    found = control_group_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    # Each holds a quota and its period. A group without a quota has only the period.
    quotas = [math.ceil(pair[0] / pair[1]) for pair in found if len(pair) == 2]
    return min(cores or 1, _MOST_THREADS, *quotas)


def memory_budget() -> int:
    """Return the bytes that a stage may fill with rows: LOGITLAB_MEMORY, or half of all memory."""
    text = os.environ.get("LOGITLAB_MEMORY", "").strip()
    if not text:
        found = control_group_limits("memory", "memory.max", "memory.limit_in_bytes")
        return min([_physical_memory(), *chain.from_iterable(found)]) // 2
    size = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT])(i?)B?", text, re.IGNORECASE)
    if size is None:
        raise LogitlabError(f"LOGITLAB_MEMORY is {quoted(text)}, but should be a size such as 1GB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** ("KMGT".index(size[2].upper()) + 1))


@cache
def _physical_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


@cache
def control_group_limits(controller: str, *names: str, root: Path = Path("/")) -> list[list[int]]:
    """Read the numbers in these files, for this process's Linux control group and each above it.

    The values "max" and -1 mean no limit, and are left out.
    """
    own, limits = root / "proc/self/cgroup", []
    for line in own.read_text().splitlines() if own.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                files = (root / "sys/fs/cgroup" / controllers / folder / name for name in names)
                text = " ".join(file.read_text() for file in files if os.access(file, os.R_OK))
                limits.append([int(word) for word in text.split() if word.isdecimal()])
    return limits


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar on a terminal after a second. A log gets a line now and then."""
    if not sys.stderr.isatty():
        return _logged(items, label)
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # Its watching thread would outlive the bar, and rule out forks.

    return Bar(items, desc=label, total=total, delay=1, leave=False)


def _logged(items: Iterable[T], label: str) -> Iterator[T]:
    start = last = time.monotonic()
    for item in items:
        if (now := time.monotonic()) - last > _LOG_SECONDS:
            print(f"{label}: {now - start:.0f} s so far", file=sys.stderr, flush=True)
            last = now
        yield item


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Count the seconds of a call that reports no progress of its own."""
    done = Event()
    seconds = progress(iter(lambda: done.wait(0.5), True), label)
    (clock := Thread(target=list, args=(seconds,), daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        clock.join()


@cache
def _thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
