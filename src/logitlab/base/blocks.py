"""Blocks of rows, and functions mapped over them in a fixed order.

Whatever touches all rows is a function of one block plus a merge. `LocalBlocks` maps the function
over threads, and `ClusterBlocks` over the workers of an existing Dask cluster.
"""

import logging
import os
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial, reduce
from operator import add, call
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

from logitlab.base.cores import in_threads
from logitlab.base.errors import LogitlabError
from logitlab.base.package import exact_version
from logitlab.base.resources import memory_budget, single_threaded_blas

Block = TypeVar("Block")
Result = TypeVar("Result")

_KEPT_SHARE = 0.75  # of the memory budget; the rest is left for work in flight
_CONNECT_SECONDS = 5  # ample for a scheduler that is up
_PATIENCE_SECONDS = 60  # for a worker to come back, once all are gone
_GATHERED_AT_ONCE = 64  # so that many blocks' Hessians are never here together
_ADDRESS = "DASK_SCHEDULER_ADDRESS"


class Blocks(ABC, Generic[Block]):
    """Functions given to these methods must be picklable, and must not change their block."""

    @abstractmethod
    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """Return the function's result for each block, in the order of the rows."""

    @abstractmethod
    def derive(self, function: Callable[[Block], Result]) -> "Blocks[Result]":
        """Return blocks that are computed from these whenever they are needed."""

    @abstractmethod
    def kept(self) -> "Blocks[Block]":
        """Return the same blocks, held in memory between passes as far as they fit."""

    def __iter__(self) -> Iterator[Block]:
        return self.map(_itself)

    def sum(self, function: Callable[[Block], Result]) -> Result:
        """Add the results in order, so that the sum never depends on which thread was first."""
        return reduce(add, self.map(function))


class LocalBlocks(Blocks[Block]):
    """Each block comes from a function that loads it, which a thread of this process calls."""

    def __init__(self, loaders: Sequence[Callable[[], Block]]) -> None:
        self._loaders = loaders

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "LocalBlocks[Block]":
        return cls([partial(_itself, block) for block in blocks])

    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        if len(self._loaders) == 1:
            return iter([function(self._loaders[0]())])
        return in_threads(partial(_apply, function), self._loaders)

    def derive(self, function: Callable[[Block], Result]) -> "LocalBlocks[Result]":
        return LocalBlocks([partial(_apply, function, load) for load in self._loaders])

    def kept(self) -> "LocalBlocks[Block]":
        room = _KEPT_SHARE * memory_budget()
        return LocalBlocks([_Kept(load, room) for load in self._loaders])


class ClusterBlocks(Blocks[Block]):
    """Each block is `steps` applied to a source: its loader, or a block that a worker keeps.

    If that worker dies, Dask builds the block again on another.
    """

    def __init__(self, client: Any, sources: Sequence[Any], steps: tuple[Any, ...]) -> None:
        self._client = client
        self._sources = sources
        self._steps = steps

    @classmethod
    def on(cls, address: str, loaders: Sequence[Callable[[], Block]]) -> "ClusterBlocks[Block]":
        return cls(_connect(address), loaders, (call,))

    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        from distributed import wait

        futures = self._submit((*self._steps, function))
        with _reporting_losses():
            while True:
                try:
                    wait(futures, timeout=_CONNECT_SECONDS)
                    break
                except TimeoutError:
                    _require_workers(self._client, _PATIENCE_SECONDS)
            for at in range(0, len(futures), _GATHERED_AT_ONCE):
                yield from self._client.gather(futures[at : at + _GATHERED_AT_ONCE])

    def derive(self, function: Callable[[Block], Result]) -> "ClusterBlocks[Result]":
        return ClusterBlocks(self._client, self._sources, (*self._steps, function))

    def kept(self) -> "ClusterBlocks[Block]":
        return ClusterBlocks(self._client, self._submit(self._steps), ())

    def _submit(self, steps: tuple[Any, ...]) -> list[Any]:
        task = partial(_run_steps, exact_version(), _pickled(steps))
        with _reporting_losses():
            return self._client.map(task, self._sources, key="logitlab", pure=False)


class _Kept:
    """A loader that remembers its block, if all kept blocks together fit in `room` bytes."""

    _sizes: ClassVar["WeakKeyDictionary[_Kept, int]"] = WeakKeyDictionary()  # of those still alive
    _lock = Lock()

    def __init__(self, load: Callable[[], Any], room: float) -> None:
        self._load, self._room = load, room

    def __call__(self) -> Any:
        block = self._load()
        if self in self._sizes:
            return block
        size = sys.getsizeof(block)
        with self._lock:
            if size + sum(self._sizes.values()) <= self._room:
                # Letting go of the loader frees the blocks that this one was derived from.
                self._sizes[self], self._load = size, partial(_itself, block)
        return block


def _itself(block: Block) -> Block:
    return block


def _apply(function: Callable[[Block], Result], load: Callable[[], Block]) -> Result:
    return function(load())


def _pickled(steps: tuple[Any, ...]) -> bytes:
    """Pickle the steps with the code of the project's scripts, which workers may not have."""
    import cloudpickle

    scripts = Path("src").resolve()
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if file and file.startswith(f"{scripts}{os.sep}") and name.split(".")[0] != "logitlab":
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(steps)


@contextmanager
def _reporting_losses() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    try:
        yield
    except (KilledWorker, CancelledError, ClosedClientError, CommClosedError) as error:
        raise LogitlabError(
            f"the Dask cluster lost the work ({type(error).__name__}).",
            f"Check its logs, or unset {_ADDRESS} to run here.",
        ) from None


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise LogitlabError(
            f"{_ADDRESS} is set, but Dask is not installed.", "Run `pip install distributed`."
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise LogitlabError(
            f"no Dask scheduler answers at {address}.", f"Start one, or unset {_ADDRESS}."
        ) from None
    _require_workers(client, _CONNECT_SECONDS)
    with _reporting_losses():
        # The scheduler unpickles each task, so it needs logitlab as the workers do.
        try:
            version = client.run_on_scheduler(exact_version)
        except (ImportError, AttributeError):
            version = None
        _require_same_code(version, exact_version(), "the scheduler")
        for worker, version in client.run(exact_version, on_error="return").items():
            _require_same_code(version, exact_version(), f"the worker at {worker}")
    return client


def _require_same_code(found: object, wanted: str, process: str) -> None:
    if found != wanted:
        raise LogitlabError(
            f"{process} does not run this experiment's code, logitlab {wanted}.",
            f"Restart it from this project's environment, or unset {_ADDRESS}.",
        )


def _require_workers(client: Any, seconds: float) -> None:
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        raise LogitlabError(
            "the Dask scheduler has no workers.", f"Start some, or unset {_ADDRESS}."
        ) from None


def _run_steps(version: str, steps: bytes, source: Any) -> Any:
    _require_same_code(exact_version(), version, "a worker that joined later")
    functions = pickle.loads(steps)
    with single_threaded_blas():  # only a nanny would see to this, and sums depend on it
        for step in functions:
            source = step(source)
    return source
