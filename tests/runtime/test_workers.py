"""Local workers end with the process that started them."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import joblib
import psutil
import pytest

import ketlearn as kl

# Each task says that it has begun, and then outlasts the test.
PRELUDE = """
import os, time, joblib, numpy as np, ketlearn as kl
from sklearn.dummy import DummyClassifier

def stall(*_):
    os.write(1, b"begun\\n")
    time.sleep(300)

class Stalls(DummyClassifier):
    fit = stall

class StallsKernel(kl.FidelityKernel):
    _overlaps = stall

X, y = np.arange(80.0).reshape(40, 2), np.arange(40) % 2
"""
POOLS = {
    "compare": "kl.compare(X, y, {'a': Stalls()}, baselines={'b': Stalls()}, n_jobs=2)",
    "benchmark": "kl.benchmark({'a': (X, X, y, y)}, [Stalls()], n_jobs=2)",
    "workers": "with kl.workers(n_jobs=2): joblib.Parallel()(joblib.delayed(stall)() for _ in 'ab')",
    "kernel": "StallsKernel(kl.feature_maps.iqp(2), n_jobs=2)(X)",
}


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("pool", POOLS)
def test_busy_workers_end_when_their_parent_is_killed(pool, tmp_path):
    command = [sys.executable, "-c", PRELUDE + POOLS[pool]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as parent:
        assert parent.stdout.readline() == b"begun\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        if pool == "workers":  # the others are left as zombies
            parent.wait()
        deadline = time.monotonic() + 60
        while (left := list(filter(running, children))) and time.monotonic() < deadline:
            time.sleep(0.1)
    for process in left:
        process.kill()
    assert len(children) >= 2 and not left


def test_a_choice_of_threads_stands():
    tasks = [joblib.delayed(os.getpid)()] * 2
    with kl.workers(n_jobs=2):
        assert set(joblib.Parallel(2, prefer="threads")(tasks)) == {os.getpid()}
    with joblib.parallel_config(backend="threading"), kl.workers(n_jobs=2):
        assert set(joblib.Parallel()(tasks)) == {os.getpid()}
