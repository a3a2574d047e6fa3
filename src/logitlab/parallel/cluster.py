"""The same blocks on an existing Dask cluster. Workers keep their blocks and return the sums."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from hashlib import sha256
from operator import call
from pathlib import Path
from typing import Any

from logitlab.base.errors import LogitlabError
from logitlab.parallel.blocks import Block, Blocks, Result

_CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 60  # for a worker to come back, once all are gone
_GATHERED_AT_ONCE = 64  # so that many blocks' Hessians are never here together
_ADDRESS = "DASK_SCHEDULER_ADDRESS"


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
        from distributed import KilledWorker, wait
        from distributed.client import FutureCancelledError

        futures = self._submit((*self._steps, function))
        try:
            while True:
                try:
                    wait(futures, timeout=_CONNECT_SECONDS)
                    break
                except TimeoutError:
                    _require_workers(self._client, _PATIENCE_SECONDS)
            for at in range(0, len(futures), _GATHERED_AT_ONCE):
                yield from self._client.gather(futures[at : at + _GATHERED_AT_ONCE])
        except (KilledWorker, FutureCancelledError) as error:
            raise LogitlabError(
                f"the Dask cluster lost the work ({type(error).__name__}). Check its logs, or "
                f"unset {_ADDRESS} to run here."
            ) from None

    def derive(self, function: Callable[[Block], Result]) -> "ClusterBlocks[Result]":
        return ClusterBlocks(self._client, self._sources, (*self._steps, function))

    def kept(self) -> "ClusterBlocks[Block]":
        return ClusterBlocks(self._client, self._submit(self._steps), ())

    def _submit(self, steps: tuple[Any, ...]) -> list[Any]:
        task = partial(_run, source_digest(), steps)
        return self._client.map(task, self._sources, key="logitlab", pure=False)


@cache
def source_digest() -> str:
    """Of the package's source as this process first saw it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise LogitlabError(
            f'{_ADDRESS} is set, but Dask is not installed. Run `pip install ".[dask]"`.'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise LogitlabError(
            f"no Dask scheduler answers at {address}. Start one, or unset {_ADDRESS}."
        ) from None
    _require_workers(client, _CONNECT_SECONDS)
    for worker, digest in client.run(source_digest, on_error="return").items():
        _check_code(digest, source_digest(), f"the worker at {worker}")
    return client


def _check_code(found: object, wanted: str, worker: str) -> None:
    if found != wanted:
        raise LogitlabError(
            f"{worker} does not run this experiment's code. Restart the workers with PYTHONPATH "
            f"set to this project's src folder, or unset {_ADDRESS}."
        )


def _require_workers(client: Any, seconds: float) -> None:
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        raise LogitlabError(
            f"the Dask scheduler has no workers. Start some, or unset {_ADDRESS}."
        ) from None


def _run(digest: str, steps: Sequence[Callable[[Any], Any]], source: Any) -> Any:
    _check_code(source_digest(), digest, "a worker that joined later")
    for step in steps:
        source = step(source)
    return source
