"""The cores and the memory that a stage may use."""

import os
import re
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import quoted

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 16)


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Our threads already fill the cores, and BLAS's own would change the order of sums."""
    return _thread_controller().limit(limits=1, user_api="blas")


def memory_budget() -> int:
    """Bytes that a stage may fill with rows: LOGITLAB_MEMORY, or half of what there is."""
    text = os.environ.get("LOGITLAB_MEMORY", "").strip()
    if not text:
        return _installed_memory() // 2
    size = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT])(i?)B?", text, re.IGNORECASE)
    if size is None:
        raise LogitlabError(f"LOGITLAB_MEMORY is {quoted(text)}, but should be a size such as 1GB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** ("KMGT".index(size[2].upper()) + 1))


@cache
def _thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _installed_memory() -> int:
    import psutil

    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())])
