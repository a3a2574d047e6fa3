"""Progress for slow work: shown on a terminal after two seconds, never in a log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, delay=2, leave=False)


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """Counts the seconds of a call that reports no progress of its own."""
    done = Event()
    seconds = progress(iter(lambda: done.wait(1), True), label)
    (clock := Thread(target=list, args=(seconds,), daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        clock.join()
