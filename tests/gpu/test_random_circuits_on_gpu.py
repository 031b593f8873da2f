"""The GPU's kernels against the naive simulator, with each choice forced in turn."""

import os

import naive
import numpy as np
import pytest
import torch
from random_circuits import random_circuit, random_readout

import ketlearn as kl
from ketlearn.engine import planner, rotations, split
from ketlearn.engine.gpu import device, stages, statevector
from ketlearn.engine.gpu.split import DeviceSplit

# The interpreter takes milliseconds for each turn, so it gets fewer and shorter circuits.
ON_GPU = torch.cuda.is_available()
EXAMPLES = int(os.environ.get("KETLEARN_GPU_EXAMPLES", 25 if ON_GPU else 3))
MOST_GATES = 40 if EXAMPLES > 3 else 12
TILED = {(statevector, "TILE_BITS"): {4: 3, 8: 3}} | ({} if ON_GPU else {(stages, "LEAST_BLOCK"): 2048})
CHOICES = {
    "on chip": {},
    "tiled": TILED,
    "tiled, short windows": TILED | {(rotations, "WINDOW"): 5},
    "split": {(DeviceSplit, "cost"): lambda *_: 0, (planner, "LEAST_SPLIT_BITS"): 0},
    "projectors as probabilities": {(split, "MOST_EXPANDED_QUBITS"): 0, (split, "MOST_FREE_QUBITS"): 0},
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
    n = int(rng.integers(5, 9) if "tiled" in choice else rng.integers(1, 8))
    gates = rng.integers(1, min(MOST_GATES, 14) if choice == "split" else MOST_GATES)
    circuit = random_circuit(rng, n, gates, amplitudes=rng.random() < 0.25)
    readout, per_row = random_readout(rng, n), rng.random() < 0.3
    rows = 2 if choice == "a row at a time" else int(rng.choice([1, 2, 3, 19 if ON_GPU else 5]))
    X, W = rng.normal(size=(rows, 3)), rng.normal(size=(rows,) * per_row + (circuit.n_weights,))
    checked = sorted({0, rows - 1})

    def twin(X, W):
        return np.array([naive.read(circuit, readout, X[r], W[r] if per_row else W) for r in checked])

    with pytest.MonkeyPatch.context() as patch:
        for (owner, name), value in CHOICES[choice].items():
            patch.setattr(owner, name, value)
        f = kl.compile(circuit, readout, kl.Simulator(precision=precision, device="cuda"))
        out, pull = f.vjp(X, W, per_row=per_row)
        np.testing.assert_allclose(out[checked], twin(X, W), atol=tolerance)
        cotangent = np.zeros_like(out)
        phase = np.exp(1j) if out.dtype.kind == "c" else 1
        cotangent[checked] = rng.normal(size=out[checked].shape) * phase
        dX, dW = pull(cotangent)
        wrt, k = [("inputs", 0), ("weights", 1)][seed % 2]
        again, pull_one = f.vjp(X, W, wrt=wrt, per_row=per_row)
        np.testing.assert_array_equal(again, out)
        np.testing.assert_allclose(pull_one(cotangent)[k], (dX, dW)[k], atol=10 * tolerance)
        assert f.explain()
    u, v = rng.normal(size=X.shape), rng.normal(size=W.shape)
    expected = naive.slope(
        lambda t: np.vdot(cotangent[checked], twin(X + t * u, W + t * v)).real, 0.0, 1.0, 3e-4
    )
    np.testing.assert_allclose(np.sum(dX * u) + np.sum(dW * v), expected, atol=max(1e-8, 100 * tolerance))


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("choice", CHOICES)
def test_values_and_gradients_match_the_naive_simulator(choice, seed):
    check(seed, choice)


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
@pytest.mark.parametrize("choice", ["on chip", "tiled", "split"])
def test_single_precision_matches_to_its_own_rounding(choice, seed):
    check(seed, choice, "single", 1e-5)
