"""Reported times leave out compiling."""

from types import SimpleNamespace

import numba
import numpy as np
from numba.core import event
from sklearn.dummy import DummyClassifier

import ketlearn as kl
from ketlearn.study.search import clock


def test_a_first_fit_is_timed_without_its_compiling(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(clock.clock, "lost", 0.0)

    class SlowCompiler(event.Listener):
        def on_start(self, happening):
            now[0] += 100

        def on_end(self, happening):
            pass

    class Compiling(DummyClassifier):
        def fit(self, X, y):
            numba.njit(lambda: 0)()
            now[0] += 1
            return super().fit(X, y)

    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    with event.install_listener("numba:compile", SlowCompiler()):
        table = kl.compare(X, y, {"own": Compiling()}, baselines="linear", cv=2, budget=1).table
    assert now[0] > 200
    assert (table.fit_seconds["own"], table.total_seconds["own"]) == (1, 2)
