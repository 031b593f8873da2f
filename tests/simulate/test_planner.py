"""The planner's reasons, and the cache of plans."""

import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import planner_of

import ketlearn as kl
from ketlearn.simulate import cache, planner
from ketlearn.simulate.method import Executable, Method


def turn(angle=lambda x, w: x * w, qubit=0, gate="rx", name="x"):
    circuit = kl.Circuit(2)
    return circuit.add(gate, [angle(circuit.inputs(name=name), circuit.weights())], [qubit])


class Wrong(Executable):
    """The cheapest way, but one that cannot serve every call."""

    name, differentiable, shares_weights = "a guess", False, True

    def cost(self, rows):
        return 0

    def forward(self, inputs, weights):
        return np.full((len(inputs), 1), 7.0)


class Guess(Method):
    name = Wrong.name

    def plan(self, request, rivals):
        return [Wrong()]


def test_a_call_goes_to_the_cheapest_method_that_can_serve_it(monkeypatch):
    monkeypatch.setattr(planner, "METHODS", (*planner.METHODS, Guess()))
    monkeypatch.setattr(planner, "SHORT_CALL_CYCLES", 0)  # or the first method would take so short a call
    f = kl.compile(turn(), kl.Z(0))
    assert f([[1.0]], 0.5) == 7
    assert_allclose(f([[1.0]], [0.5], per_row=True), np.cos(0.5))
    assert_allclose(f.vjp([[1.0]], 0.5)[1]([1.0])[1], -np.sin(0.5))
    assert_allclose(f.loss_and_grad([[1.0]], 0.5, [0.0])[1], -np.sin(1.0))
    assert "A gradient takes one state vector" in f.explain()
    monkeypatch.setattr(planner, "METHODS", (Guess(),))
    with pytest.raises(kl.LimitError, match="a guess: It has no gradient"):
        kl.compile(turn(), kl.Z(0)).vjp([[1.0]], 0.5)


def test_an_explanation_begins_with_the_method_and_gives_each_reason_once():
    f = kl.compile(turn(), kl.Z(0))
    lines = f.explain(details=True).splitlines()
    assert lines[0] == "Simulated with one state vector."
    assert "for each bit string" in f.explain() and "Pauli" not in f.explain()
    (shared,) = (line for line in lines if "cheap enough" in line)
    assert "nor density matrices" in shared and "nor Pauli propagation" in shared


def test_a_refusal_gives_each_reason_and_only_the_options_of_its_caller():
    circuit = kl.feature_maps.zz(50, 3)
    with pytest.raises(kl.LimitError) as refusal:
        kl.compile(circuit, kl.X(0))
    for name in "one state vector", "separate light cones", "density matrices", "matrix product states":
        assert f"Not {name}: " in str(refusal.value)
    assert "max_bond" not in str(refusal.value) and "method=" not in str(refusal.value)
    for kernel in kl.FidelityKernel, kl.ProjectedKernel:
        with pytest.raises(kl.LimitError, match="max_bond="):
            kernel(circuit)(np.zeros((1, 50)))


def test_only_equal_structures_share_a_plan():
    noise = [kl.Simulator(noise=kl.Channel.depolarizing(p)) for p in (0.1, 0.2)]
    requests = [
        lambda: (turn(), kl.Z(0)),
        lambda: (turn(), 2 * kl.Z(0)),
        lambda: (turn(), kl.Probs([0])),
        lambda: (turn(), kl.Z(0), kl.Simulator(precision="single")),
        lambda: (turn(), kl.Z(0), noise[0]),
        lambda: (turn(), kl.Z(0), noise[1]),
        lambda: (turn(qubit=1), kl.Z(0)),
        lambda: (turn(gate="ry"), kl.Z(0)),
        lambda: (turn(name="age"), kl.Z(0)),
        lambda: (turn(lambda x, w: x), kl.Z(0)),
        lambda: (turn(lambda x, w: w), kl.Z(0)),
        lambda: (turn(lambda x, w: x - w), kl.Z(0)),
        lambda: (turn(lambda x, w: w - x), kl.Z(0)),
        lambda: (turn(lambda x, w: 2 * w), kl.Z(0)),
        lambda: (turn(lambda x, w: 3 * w), kl.Z(0)),
        lambda: (turn().unitary(np.eye(2), [0]), kl.Z(0)),
        lambda: (turn().unitary(np.eye(2)[::-1], [0]), kl.Z(0)),
    ]
    first, second = ([planner_of(kl.compile(*make())) for make in requests] for _ in range(2))
    assert first == second and len(set(first)) == len(requests)
    assert pickle.loads(pickle.dumps(first[0])) is first[0]


def test_an_edit_in_place_reaches_no_other_function():
    cache.clear()
    circuit = turn()
    edited, other = kl.compile(circuit, kl.Z(0)), kl.compile(turn(), kl.Z(0))
    circuit.h(0)
    edited.circuit.x(0)
    assert_allclose(edited([[1.0]], 0.5), -np.cos(0.5))
    for f in other, kl.compile(turn(), kl.Z(0)):
        assert_allclose(f([[1.0]], 0.5), np.cos(0.5))
        assert "1 elementary steps" in f.explain()


def test_functions_with_one_plan_have_their_own_shots():
    first, second = (kl.compile(turn(), kl.Z(0), kl.Simulator(10**9, seed=0)) for _ in range(2))
    draws = [first([[1.0]], 0.5) for _ in range(2)]
    assert second([[1.0]], 0.5) == draws[0] != draws[1]


@pytest.mark.parametrize(("limit", "value"), [("MOST_PLANS", 6), ("MOST_BYTES", 0)])
def test_old_plans_are_freed(monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    plans = [weakref.ref(kl.compile(kl.Circuit(1).rx(k, 0), kl.Z(0)).runner) for k in range(10)]
    gc.collect()
    kept = max(value, cache.ALWAYS_KEPT)
    assert [plan() is not None for plan in plans] == [False] * (10 - kept) + [True] * kept


def test_a_search_leaves_the_cache_alone_until_a_circuit_repeats(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PLANS", 6)
    circuits = [kl.Circuit(10).h(q) for q in range(10)]
    runners = [kl.compile(circuit, kl.Z(0)).runner for circuit in circuits]
    assert kl.compile(circuits[0], kl.Z(0)).runner is runners[0]
    again = kl.compile(circuits[9], kl.Z(0)).runner
    assert kl.compile(circuits[9], kl.Z(0)).runner is again is not runners[9]


def value(k):
    return kl.compile(kl.Circuit(1).rx(k % 9, 0), kl.Z(0))()[0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_may_share_the_cache(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PLANS", 5)
    expected = np.cos(np.arange(300) % 9)
    with ThreadPoolExecutor(6) as threads:
        assert_allclose(list(threads.map(value, range(300))), expected, atol=1e-14)
    if "fork" in multiprocessing.get_all_start_methods():
        check = lambda: assert_allclose(list(map(value, range(300))), expected, atol=1e-14)  # noqa: E731
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join(60)
        assert child.exitcode == 0
