"""Every path of the engine against the naive simulator, with each of the planner's choices forced in turn."""

import numpy as np
import pytest
from hypothesis import given, settings
from random_circuits import check_against_naive, forced, random_circuit, random_readout, seeds

import ketlearn as kl
from ketlearn.engine import assemble, bundle, matrix, objectives, plan, planner, rotations, simulation, split

NARROW = {(simulation, "WIDE_PENALTY"): 100}
WIDE = {(simulation, "MOST_NARROW_BITS"): 0}
TILED = {(simulation, "TILE_BITS"): 3}
THREADED = {(plan, "CHUNK_CYCLES"): 1, (plan, "THREAD_CYCLES"): 1}
CHOICES = {
    "rows in lanes": NARROW,
    "threads and short calls": NARROW | THREADED | {(plan, "CALL_CYCLES"): 1},
    "nothing kept or cached": NARROW
    | {(simulation, "MOST_KEPT_BYTES"): 0, (assemble, "MOST_CACHED_PHASES"): 0},
    "short windows": {(rotations, "WINDOW"): 5},
    "wide": WIDE,
    "wide, tiled": WIDE | TILED,
    "wide, one shared state": WIDE | {(simulation, "TILE_BITS"): 2, (plan, "MOST_PRIVATE_STATE_BYTES"): 0},
    "split": {(split.Split, "cost"): lambda *_: 0, (planner, "LEAST_SPLIT_BITS"): 0},
    "bundle": {(bundle.Bundle, "cost"): lambda *_: 0, (planner, "LEAST_SPLIT_BITS"): 0},
    "bundle, wide and tiled": WIDE
    | {(simulation, "TILE_BITS"): 1, (bundle.Bundle, "cost"): lambda *_: 0, (planner, "LEAST_SPLIT_BITS"): 0},
    "projectors as probabilities": {(split, "MOST_EXPANDED_QUBITS"): 0, (split, "MOST_FREE_QUBITS"): 0},
    "matrix": {(matrix.MatrixBlock, "cost"): lambda *_: 0, (matrix, "may_pay"): lambda _: True},
    "blocks of rows": {(planner, "NUMBERS_PER_BLOCK"): 40, (objectives, "NUMBERS_PER_BLOCK"): 40},
}


def check(seed, choice, precision="double", tolerance=1e-11, features=False):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(5, 9) if "wide" in choice or "tiled" in choice else rng.integers(1, 8))
    gates = rng.integers(1, 14) if choice == "split" else rng.integers(1, 40)
    if features:
        circuit = random_circuit(rng, n, gates, n_inputs=40, amplitudes="features")
    else:
        circuit = random_circuit(rng, n, gates, amplitudes=rng.random() < 0.25)
    if "bundle" in choice:
        n = 9
        circuit = kl.Circuit(n).append(kl.feature_maps.angle(3, "Y"), [0, 3, 6])
        for qubits in range(5), range(5, 9):
            circuit.append(random_circuit(rng, len(qubits), 12), qubits)
        circuit.h(5).cnot(5, 7)
    if choice == "matrix":
        circuit = circuit + random_circuit(rng, n, 8, n_inputs=0)
    readout, per_row = random_readout(rng, n), choice != "matrix" and rng.random() < 0.3
    if "bundle" in choice:
        readout = [kl.X(0) + 2 * kl.Z(7) @ kl.Y(5) - 1, kl.Z(3) - kl.Y(8), kl.Z(7)]
    rows, backend = int(rng.choice([1, 2, 3, 19])), kl.Simulator(precision=precision)
    with forced(CHOICES[choice]):
        f, X, W = check_against_naive(rng, circuit, readout, backend, rows, per_row, tolerance)
        out, pull = f.vjp(X, W, per_row=per_row)
        np.testing.assert_array_equal(f(X, W, per_row=per_row), out)
        if not per_row and out.dtype.kind != "c":
            y = rng.normal(size=out.shape)
            loss, gradient = f.loss_and_grad(X, W, y)
            np.testing.assert_allclose(loss, np.mean((out - y) ** 2), atol=10 * tolerance)
            np.testing.assert_allclose(gradient, pull(2 * (out - y) / out.size)[1], atol=100 * tolerance)
        assert "bundle" not in choice or "in one program" in f.explain()


@pytest.mark.parametrize("choice", CHOICES)
@settings(max_examples=25)
@given(seed=seeds)
def test_values_and_gradients_match_the_naive_simulator(choice, seed):
    check(seed, choice)


@pytest.mark.parametrize(
    "choice", ["rows in lanes", "wide, tiled", "wide, one shared state", "split", "matrix"]
)
@settings(max_examples=12)
@given(seed=seeds)
def test_single_precision_matches_to_its_own_rounding(choice, seed):
    check(seed, choice, "single", 1e-5)


@pytest.mark.parametrize("choice", [choice for choice in CHOICES if "bundle" not in choice])
@settings(max_examples=10)
@given(seed=seeds)
def test_features_as_amplitudes_match_the_naive_simulator(choice, seed):
    check(seed, choice, features=True)


@pytest.mark.parametrize("choice", ["rows in lanes", "wide, tiled"])
@settings(max_examples=10)
@given(seed=seeds)
def test_features_as_amplitudes_match_in_single_precision(choice, seed):
    check(seed, choice, "single", 1e-5, features=True)
