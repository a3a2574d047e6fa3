"""In memory, streamed and on a real Dask cluster, the answer is the same."""

import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from threading import Timer

import numpy as np
import pandas as pd
import pytest
from distributed import Client, default_client

from harness import ROOT, Project, table_b
from logitlab.base.blocks import ClusterBlocks, LocalBlocks
from logitlab.base.errors import LogitlabError
from logitlab.base.resources import memory_budget
from logitlab.data import table_file
from logitlab.solvers.design import Design
from repositories import replace

SETTINGS = {"polyfit.x": None, "model.l2": "auto", "evaluate.threshold": "f1"}
STILL = "def gradient(X, y, w, row_weights): return 0 * w\n"
OUTPUTS = (
    "data/split.parquet",
    "reports/metrics.json",
    "reports/coefficients.csv",
    "models/gd.json",
)


def results(project):
    return (
        pd.read_parquet(project.root / OUTPUTS[0]).fold.tolist(),
        project.json(OUTPUTS[1])["sklearn"] | project.json(OUTPUTS[1])["gd"] | {"iterations": 0},
        project.csv(OUTPUTS[2]).estimate.tolist(),
    )


def assert_same(found, expected):
    assert found[0] == expected[0]
    assert found[1] == pytest.approx(expected[1], abs=1e-5)
    assert found[2] == pytest.approx(expected[2], abs=1e-4)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    frame = table_b(15_000).assign(town=np.random.default_rng(0).choice(list("pqrs"), 15_000))
    frame = frame.sort_values("label", kind="stable")
    project = Project.copy_to(tmp_path_factory.mktemp("whole") / "project")
    return frame, results(project.use(frame).set(SETTINGS).run())


@pytest.fixture
def in_parts(project, whole, monkeypatch):
    monkeypatch.setattr(table_file, "MOST_GROUP_ROWS", 4000)
    (project.root / "data/parts").mkdir()
    for at in range(3):
        whole[0][5000 * at : 5000 * (at + 1)].to_parquet(
            project.root / f"data/parts/{at}.parquet", index=False
        )
    return project.set(SETTINGS | {"data.path": "data/parts"})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def local_cluster(folder, source, workers=2):
    """As the docs start it: a scheduler and workers on loopback."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", str(port), *shared]]
    commands += [["worker", address, "--nthreads", "1", "--no-nanny", *shared]] * workers
    environment = {**os.environ, "PYTHONPATH": str(source)}
    options = {"cwd": folder, "env": environment, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen([sys.executable, "-m", "dask", *c], **options) for c in commands]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
            yield client, {"DASK_SCHEDULER_ADDRESS": address}
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_tiny_budget_changes_no_byte(in_parts, whole, monkeypatch):
    assert_same(results(in_parts.run()), whole[1])
    kept = [(in_parts.root / name).read_bytes() for name in OUTPUTS]
    monkeypatch.setenv("LOGITLAB_MEMORY", "400KB")
    in_parts.run()
    assert [(in_parts.root / name).read_bytes() for name in OUTPUTS] == kept


def test_blocks_are_kept_while_they_fit_and_read_again_when_they_do_not(monkeypatch):
    monkeypatch.setenv("LOGITLAB_MEMORY", "3MB")
    gc.collect()  # so that no earlier test's blocks count against the budget
    reads = []

    def read():
        reads.append(1)
        return Design(np.ones((1000, 125)), None, np.zeros(1000, int))

    blocks = LocalBlocks([read] * 5).kept()
    assert [blocks.sum(len) for _ in range(3)] == [5000] * 3
    assert len(reads) == 2 + 3 * 3


def test_the_budget_is_a_size(monkeypatch):
    monkeypatch.setenv("LOGITLAB_MEMORY", "1.5 GiB")
    assert memory_budget() == 3 * 2**29
    monkeypatch.setenv("LOGITLAB_MEMORY", "lots")
    with pytest.raises(LogitlabError, match="a size such as 1GB"):
        memory_budget()


def test_a_cluster_gives_the_same_answer_even_when_a_worker_is_killed(in_parts, whole, tmp_path):
    in_parts.run("generate", "split", "polyfit")
    source = shutil.copytree(in_parts.root / "src", tmp_path / "worker_src")
    with local_cluster(tmp_path, source) as (client, environment):
        command = [sys.executable, "src/train_gd.py"]
        fit = subprocess.Popen(command, cwd=in_parts.root, env={**os.environ, **environment})
        victim, pid = next(iter(client.run(os.getpid).items()))
        done = 0
        while done < 30 and fit.poll() is None:
            time.sleep(0.02)
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)[victim]
        assert fit.poll() is None
        os.kill(pid, signal.SIGKILL)
        assert fit.wait(timeout=120) == 0
        for stage in ("train_sklearn", "evaluate"):
            in_parts.shell("python", f"src/{stage}.py", env=environment)
        assert_same(results(in_parts), whole[1])

        # The workers have the lesson as it was. Without a gradient, nothing is learned.
        replace(in_parts.root / "src/gradient_descent.py", "def descend(", STILL + "def descend(")
        in_parts.set({"model.l2": 1, "train_gd.solver": "gd", "train_gd.max_iter": 3})
        in_parts.shell("python", "src/train_gd.py", env=environment)
        assert not np.any(in_parts.json("models/gd.json")["coefficients"])

        with (in_parts.root / "src/logitlab/solvers/objective.py").open("a") as edited:
            edited.write("# an experiment\n")
        refused = in_parts.shell("python", "src/train_gd.py", env=environment, check=False)
        assert refused.returncode == 1
        assert "does not run this experiment's code" in refused.stderr


def test_workers_run_the_project_s_own_modules_as_they_are_now(project, tmp_path):
    script = (
        "import os\n"
        "from logitlab.base.blocks import ClusterBlocks\n"
        "from lesson import answer\n"
        "print(ClusterBlocks.on(os.environ['DASK_SCHEDULER_ADDRESS'], [int, int]).sum(answer))\n"
    )
    (project.root / "src/ask.py").write_text(script)
    # As a wheel installs it: the package alone, with the files that it carries for `init`.
    shutil.copytree(project.root / "src/logitlab", tmp_path / "installed/logitlab")
    shutil.copytree(project.root / "data", tmp_path / "installed/logitlab/_project")
    (tmp_path / "installed/logitlab/_project/split.py").touch()
    with local_cluster(tmp_path, tmp_path / "installed", workers=1) as (_, environment):
        for value in (1, 21):
            code = f"def inner(): return {value}\ndef answer(block): return block + inner()\n"
            (project.root / "src/lesson.py").write_text(code)
            assert project.shell("python", "src/ask.py", env=environment).stdout == f"{2 * value}\n"


def test_losing_the_scheduler_is_one_message(tmp_path):
    with local_cluster(tmp_path, ROOT / "src", workers=1) as (client, environment):
        blocks = ClusterBlocks.on(environment["DASK_SCHEDULER_ADDRESS"], [lambda: 60] * 2)
        connection = default_client()
        Timer(1, os.kill, (client.run_on_scheduler(os.getpid), signal.SIGKILL)).start()
        for _ in ("during a pass", "before the next"):
            with pytest.raises(LogitlabError, match="lost the work"):
                list(blocks.map(time.sleep))
        connection.close()


def test_a_scheduler_without_logitlab_is_named(tmp_path):
    (tmp_path / "logitlab.py").write_text("raise ImportError('not installed')")
    with (
        local_cluster(tmp_path, tmp_path, workers=1) as (_, environment),
        pytest.raises(LogitlabError, match="the scheduler does not run this experiment's code"),
    ):
        ClusterBlocks.on(environment["DASK_SCHEDULER_ADDRESS"], [int])


def test_an_unreachable_scheduler_is_named(project, monkeypatch):
    address = f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    with pytest.raises(LogitlabError, match=f"no Dask scheduler answers at {address}"):
        project.run()


@pytest.mark.parametrize("monotone", [{}, {"bent": "up"}])
def test_curves_are_the_same_on_a_cluster_and_under_a_tiny_budget(
    in_parts, whole, tmp_path, monotone
):
    frame = whole[0].assign(bent=np.where(whole[0].label, 2, 1) * np.sin(np.arange(15_000)))
    in_parts.use(frame).set({"model.splines": "auto", "model.interactions": "auto"})
    in_parts.set({"model.monotone": monotone})
    expected = results(in_parts.set({"evaluate.threshold": 0.5}).run())
    assert "curve" in set(in_parts.csv("reports/effects.csv")["shape"])
    model = in_parts.json("models/gd.json")
    assert model["fit"]["pull"] or not monotone  # the constraint binds
    with local_cluster(tmp_path, in_parts.root / "src") as (_, environment):
        for stage in ("train_gd", "train_sklearn", "evaluate"):
            in_parts.shell("python", f"src/{stage}.py", env=environment)
    assert_same(results(in_parts), expected)
    assert in_parts.json("models/gd.json") == model  # though these workers have no nanny
    in_parts.shell("python", "src/train_gd.py", env={"LOGITLAB_MEMORY": "400KB"})
    assert_same(results(in_parts.run("evaluate")), expected)
