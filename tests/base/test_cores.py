"""Long tasks in forks. Each script runs in a fresh process, as a test runner may have threads."""

import subprocess
import sys
import time

import psutil
import pytest

from logitlab.base.resources import thread_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

START = """
import os, signal, threading, time
from logitlab.base.cores import in_forks, in_threads
from logitlab.base.errors import LogitlabError, run
parent = os.getpid()
"""


def ran(script):
    return subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)


def test_forks_share_the_work_in_order_and_may_use_threads():
    done = ran("""
list(in_threads(abs, range(9)))
found = in_forks(lambda n: (sum(in_threads(abs, range(n))), os.getpid()), range(7), "", 3)
print([total for total, _ in found], len({process for _, process in found}))
""")
    assert done.stdout == "[0, 0, 1, 3, 6, 10, 15] 3\n"


def test_nothing_forks_while_another_thread_runs():
    done = ran("""
threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
print(set(in_forks(lambda _: os.getpid() == parent, range(4), "", 2, threads=2)))
""")
    assert done.stdout == "{True}\n"


def test_an_error_in_a_fork_is_told_once():
    done = ran("""
def work(n):
    if n == 1:
        raise LogitlabError("fold 1 is empty.")
run(lambda: in_forks(work, range(4), "", 2))
""")
    assert (done.returncode, done.stderr) == (1, "error: fold 1 is empty.\n")


def test_the_work_of_a_killed_fork_is_done_again():
    done = ran("""
work = lambda n: n if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)
print(in_forks(work, range(4), "", 2))
""")
    assert done.stdout == "[0, 1, 2, 3]\n"


@pytest.mark.parametrize("ending", ["1 / 0", "os.kill(parent, signal.SIGKILL)"])
def test_no_fork_outlives_its_parent_for_long(ending):
    done = ran(f"""
def work(n):
    if n:
        print(os.getpid(), flush=True)
    time.sleep(0.3 + 0.3 * n)
    return bytes(10**6) if n else {ending}
in_forks(work, range(2), "", 2)
""")
    time.sleep(0.2)
    fork = int(done.stdout)
    assert not psutil.pid_exists(fork) or psutil.Process(fork).status() == psutil.STATUS_ZOMBIE


def test_forks_give_the_model_that_one_core_gives(tmp_path):
    done = ran(f"""
import logitlab, numpy as np, pandas as pd
random = np.random.default_rng(0)
table = pd.DataFrame(random.normal(size=(1500, 10))).add_prefix("x")
table["y"] = table.x0**2 + table.x1 + random.logistic(size=1500) > 1
os.register_at_fork(before=lambda: os.write(2, b"forked"))
for name in ("many", "one"):
    result = logitlab.fit(table, "y")
    result.save({str(tmp_path)!r} + "/" + name)
    print(result.summary.model_dump_json())
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
""")
    many, one = done.stdout.splitlines()
    assert many == one
    assert ("forked" in done.stderr) == (thread_count() > 1)
    assert (tmp_path / "many").read_bytes() == (tmp_path / "one").read_bytes()
