"""The GPU's kernels against the naive simulator, with each choice forced in turn."""

import os

import numpy as np
import pytest
import torch
from random_circuits import check_against_naive, forced, random_circuit, random_readout

import ketlearn as kl
from ketlearn.simulate.statevector import cones
from ketlearn.simulate.statevector import method as vectors
from ketlearn.simulate.statevector.compile import rotations
from ketlearn.simulate.statevector.cuda import device, members, stages, whole
from ketlearn.simulate.statevector.cuda.cones import DeviceCones

# The interpreter takes milliseconds for each turn, so it gets fewer and shorter circuits.
ON_GPU = torch.cuda.is_available()
EXAMPLES = int(os.environ.get("KETLEARN_GPU_EXAMPLES", 25 if ON_GPU else 3))
MOST_GATES = 40 if EXAMPLES > 3 else 12
TILED = {(whole, "TILE_BITS"): 3} | ({} if ON_GPU else {(members, "LEAST_THREADS"): 256})
CHOICES = {
    "on chip": {},
    "tiled": TILED,
    "tiled, short windows": TILED | {(rotations, "WINDOW"): 5},
    "tiled, with lanes and short launches": TILED
    | {(whole, "TILE_BITS"): 5, (stages, "MOST_TILED_MEMBERS"): 3},
    "split": {(DeviceCones, "cost"): lambda *_: 0, (vectors, "LEAST_SPLIT_BITS"): 0},
    "projectors as probabilities": {(cones, "MOST_EXPANDED_QUBITS"): 0, (cones, "MOST_FREE_QUBITS"): 0},
    "a row at a time": {(device, "BATCH_BYTES"): 1},
}


@pytest.fixture(autouse=True)
def unset_memory_is_nan():
    """In this mode torch fills empty tensors with NaN, so that reading one shows."""
    torch.use_deterministic_algorithms(not ON_GPU)
    yield
    torch.use_deterministic_algorithms(False)


def check(seed, choice, precision="double", tolerance=1e-11):
    rng = np.random.default_rng([seed, list(CHOICES).index(choice), precision == "single"])
    n = int(rng.integers(5, 9) + ("lanes" in choice) if "tiled" in choice else rng.integers(1, 8))
    gates = rng.integers(1, min(MOST_GATES, 14) if choice == "split" else MOST_GATES)
    circuit = random_circuit(rng, n, gates, amplitudes=rng.random() < 0.25)
    readout, per_row = random_readout(rng, n), rng.random() < 0.3
    rows = 2 if choice == "a row at a time" else int(rng.choice([1, 2, 3, 19 if ON_GPU else 5]))
    backend, alone = kl.Simulator(precision=precision, device="cuda"), [("inputs", "weights")[seed % 2]]
    with forced(CHOICES[choice]):
        check_against_naive(rng, circuit, readout, backend, rows, per_row, tolerance, alone)


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("choice", CHOICES)
def test_values_and_gradients_match_the_naive_simulator(choice, seed):
    check(seed, choice)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize("choice", ["on chip", "tiled", "split"])
def test_single_precision_matches_to_its_own_rounding(choice, seed):
    check(seed, choice, "single", 1e-5)
