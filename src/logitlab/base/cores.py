"""Work on all cores: short tasks in threads, and long ones in forks where that is safe."""

import gc
import io
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, redirect_stderr, suppress
from functools import cache, cached_property
from typing import IO, Any, TypeVar

from logitlab.base.resources import memory_budget, thread_count, waiting

Item = TypeVar("Item")
Result = TypeVar("Result")

_POOL = "logitlab-pool"  # the start of its threads' names


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map the function on all cores. It never runs far ahead of the caller, which bounds memory.

    The function must not call this again: it would wait for the threads that it runs on.
    """
    pending: deque[Future[Result]] = deque()
    pool, ahead = _pool(os.getpid()), 2 * thread_count()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def workers_for(size: int) -> int:
    """Return how many tasks of so many bytes may run at once."""
    return max(min(thread_count(), memory_budget() // 2 // size), 1)


def side_by_side(
    function: Callable[[Item], Result], items: Sequence[Item], label: str, threads: int
) -> list[Result]:
    """Map a long function in threads of its own, so that it may call `in_threads` in turn."""
    with waiting(label):
        if min(threads, len(items)) < 2:
            return list(map(function, items))
        pool = ThreadPoolExecutor(threads)
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def in_forks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    label: str,
    workers: int,
    threads: int = 1,
) -> list[Result]:
    """Map a long function that is mostly Python, for which threads would wait for each other.

    Forking is safe only on Linux, while no other thread can hold a lock. Elsewhere, as in a
    notebook, so many `threads` do the work.
    """
    others = [each.name for each in threading.enumerate() if each is not threading.current_thread()]
    is_alone = sys.platform == "linux" and all(name.startswith(_POOL) for name in others)
    if (workers := min(workers, len(items))) < 2 or not is_alone:
        return side_by_side(function, items, label, threads)
    _pool(os.getpid()).shutdown()
    _pool.cache_clear()
    results: list[Any] = [None] * len(items)
    with ExitStack() as stack:
        pipes = [_fork(function, items[turn::workers], stack) for turn in range(1, workers)]
        stack.enter_context(waiting(label))
        results[::workers] = map(function, items[::workers])
        for turn, pipe in enumerate(pipes, 1):
            try:
                results[turn::workers] = pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError):
                # The fork failed or was killed. Any error of its work is raised again here.
                results[turn::workers] = map(function, items[turn::workers])
    return results


class unlocked_property(cached_property[Result]):
    """A cached property that threads can compute side by side, each for its own instance.

    Python 3.11's has one lock for all instances, so the folds' fits would take turns.
    """

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def _fork(function: Callable[[Item], Any], items: Sequence[Item], stack: ExitStack) -> IO[bytes]:
    """Return a pipe with the pickled results. The process ends when the stack is left."""
    reading, writing = os.pipe()
    with suppress(OSError):  # Without room for a process, the pipe stays empty.
        if not (process := os.fork()):
            try:
                gc.freeze()  # or a collection would copy every page of the parent's objects
                os.close(reading)  # so that it ends by itself if its parent is killed
                with os.fdopen(writing, "wb") as pipe, redirect_stderr(io.StringIO()):
                    pickle.dump(list(map(function, items)), pipe)
            finally:
                os._exit(0)
        stack.callback(_end, process)
    os.close(writing)
    return stack.enter_context(os.fdopen(reading, "rb"))


def _end(process: int) -> None:
    with suppress(OSError):  # A program that ignores SIGCHLD has no child left to wait for.
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. Each needs its own, because threads don't survive a fork."""
    return ThreadPoolExecutor(thread_count(), _POOL)
