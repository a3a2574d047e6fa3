"""Timing functions and commands, and printing the ratios."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def best_time(function, budget=1.0, least=3):
    """The fastest of at least `least` calls, and of as many more as fit in the budget."""
    times = []
    while len(times) < least or sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def in_child(function):
    """The function's result from a fork of this process, or None if that fails or is ended.

    Each contender so starts from the same state, and none leaves threads spinning for the next.
    """

    def work():
        # A peer that makes a sparse matrix dense must fail alone, not take the machine with it.
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.virtual_memory().total // 2,) * 2)
        sender.send(function())

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def run_command(folder, *command, **variables):
    """Wall time, and the peak of the summed memory of the command and its children."""
    environment = {**os.environ, "DVC_NO_ANALYTICS": "1", **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    start, peak = time.perf_counter(), 0
    words = list(map(str, command))
    process = psutil.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    while True:
        try:
            status = process.wait(0.04 if time.perf_counter() - start > 2 else 0.005)
            break
        except psutil.TimeoutExpired:
            if time.perf_counter() - start > 2:
                peak = max(peak, _memory(process))
    if status:
        sys.exit(f"{' '.join(words)} failed in {folder}")
    return Cost(time.perf_counter() - start, peak)


def _memory(process):
    try:
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def heading(title):
    print(f"\n### {title}\n\n| case | logitlab | against | its time | ratio | |\n|{'---|' * 6}")


def report(case, ours, peer, theirs, remark=""):
    cells = (case, _seconds(ours), peer, _seconds(theirs), f"{theirs / ours:.1f}×", remark)
    print(f"| {' | '.join(cells)} |", flush=True)
    return theirs / ours


def _seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"
