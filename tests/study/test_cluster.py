"""On a cluster of two worker processes that these tests start on loopback."""

import os
import socket

import numpy as np
import pandas as pd
import psutil
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info

import ketlearn as kl
from ketlearn.runtime.threads import thread_count
from ketlearn.study.search import cluster

distributed = pytest.importorskip("distributed")

SETS = kl.datasets.suite("linearly_separable_3d")
X, _, Y, _ = SETS["linearly_separable_3d"]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@pytest.fixture(scope="module")
def client():
    many_threads = {"NUMBA_NUM_THREADS": "4"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, env=many_threads, **LOOPBACK) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def test_a_search_equals_the_local_one_though_a_worker_is_killed(client):
    models = [
        (
            kl.zoo.DataReuploadingClassifier(n_layers=1, convergence_interval=10),
            {"learning_rate": [0.01, 0.1]},
        ),
        ("iqp-kernel", {"C": [1, 10], "repeats": [1, 2]}),
    ]
    victim = min(client.run(os.getpid).values())

    def kill_midway(done, total):
        if done == 5:
            psutil.Process(victim).kill()

    local = kl.benchmark(SETS, models, seeds=2, n_jobs=1)
    remote = kl.benchmark(SETS, models, seeds=2, cluster=client.scheduler.address, progress=kill_midway)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    assert set(remote.fits["status"]) == {"ok"}
    pd.testing.assert_frame_equal(
        *(each.fits.drop(columns="seconds") for each in (local, remote)), check_exact=True
    )


def test_tasks_run_on_the_workers_with_one_thread_each(client):
    def report():
        return os.getpid(), thread_count(), max(pool["num_threads"] for pool in threadpool_info())

    with kl.workers(client):
        reports = Parallel()(delayed(report)() for _ in range(6))
    assert {pid for pid, *_ in reports} <= set(client.run(os.getpid).values())
    assert {(engine, blas) for _, engine, blas in reports} == {(1, 1)}
    assert set(client.run(thread_count).values()) == {4}


def test_gram_tiles_and_comparisons_equal_the_local_ones(client):
    def both(n_jobs):
        gram = kl.FidelityKernel(kl.feature_maps.iqp(3), n_jobs=n_jobs)(np.vstack([X, -X, X / 2]))
        models = {"iqp": kl.zoo.IQPKernelClassifier()}
        return gram, kl.compare(X[:40], Y[:40], models, cv=2, budget=1, ablate=False, n_jobs=n_jobs)

    with kl.workers(client), distributed.get_task_stream(client) as stream:
        gram, comparison = both(-1)
    local_gram, local_comparison = both(1)
    assert len(stream.data) > 4
    np.testing.assert_allclose(gram, local_gram, rtol=0, atol=1e-14)
    assert comparison.verdict == local_comparison.verdict


def test_an_error_in_a_task_comes_back(client):
    with kl.workers(client), pytest.raises(ZeroDivisionError):
        Parallel()(delayed(divmod)(1, k) for k in range(4))


def test_a_silent_address_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with (
            pytest.raises(kl.KetlearnError, match=f"No Dask scheduler answers at '{address}'"),
            kl.workers(address),
        ):
            pytest.fail("there is no cluster")


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr(kl, "__version__", "0.0.1")
    with pytest.raises(kl.KetlearnError, match=r"has ketlearn .*, but this is 0\.0\.1"), kl.workers(client):
        pass
