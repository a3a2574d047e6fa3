import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from harness import table_b
from logitlab import LogitClassifier
from logitlab.base import resources

BLAS = ThreadpoolController().select(user_api="blas")


def blas_threads():
    return {pool["num_threads"] for pool in BLAS.info()}


def test_blas_stays_limited_until_the_last_of_two_overlapping_holders_leaves():
    with threadpool_limits(3, "blas"):
        first, second = resources.single_threaded_blas(), resources.single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {3}


def test_a_log_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(resources, "time", SimpleNamespace(monotonic=count().__next__))
    assert list(resources.progress(range(50), "reading")) == list(range(50))
    assert capsys.readouterr().err == "reading: 21 s so far\nreading: 42 s so far\n"


def test_fits_in_threads_leave_the_host_s_blas_as_it_was():
    tables = [table_b(2000, seed) for seed in range(12)]
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda t: LogitClassifier().fit(t[["a", "b"]].values, t.label), tables))
        assert blas_threads() == {3}


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/jobs/mine\n",
            {
                "memory.max": "max\n",
                "jobs/memory.max": "4000000\n",
                "jobs/mine/memory.max": "9000000\n",
                "jobs/cpu.max": "250000 100000\n",
                "jobs/mine/cpu.max": "max 100000\n",
            },
        ),
        (
            "5:memory:/jobs/mine\n3:cpu,cpuacct:/not/mounted\n2:cpuset:/\n",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712\n",
                "memory/jobs/mine/memory.limit_in_bytes": "4000000\n",
                "cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_cpu_quota_and_a_nested_memory_limit_count(own, files, tmp_path, monkeypatch):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": own, **groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    simulated = partial(resources.control_group_limits, root=tmp_path)
    monkeypatch.setattr(resources, "control_group_limits", simulated)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (resources.thread_count(), resources.memory_budget()) == (3, 2_000_000)
