"""What can be known of the kernels on real hardware without any: they compile, fit, and index far enough."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from random_circuits import planner_of, random_circuit, random_readout

import ketlearn as kl
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.simulate.statevector import method as vectors
from ketlearn.simulate.statevector.cuda import device as gpu
from ketlearn.simulate.statevector.cuda import stages, whole
from ketlearn.simulate.statevector.cuda.members import Placement, ThreadBlock
from ketlearn.simulate.statevector.cuda.passes import _addresses

# CUDA's limits for one block. Every GPU has this much shared memory without being asked for more.
MOST_REGISTERS, MOST_SHARED_BYTES = 65_536, 48 * 1024
CASES = ["single:14", "double:13", "double:3"]  # the largest tile of each precision, and many rows a block


def test_kernels_compile_for_an_h100_and_stay_on_chip():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_for_h100.py"), *CASES]
    kernels = [json.loads(line) for line in subprocess.check_output(command, env=environment).splitlines()]
    # One kernel each way serves every stage and number of rows.
    assert [(k["case"], k["name"]) for k in kernels] == [
        (case, name) for case in CASES for name in ("run_forwards", "run_backwards")
    ]
    for kernel in kernels:
        assert kernel["target"].startswith("sm_90")
        assert kernel["registers"] * kernel["threads"] <= MOST_REGISTERS
        assert 0 < kernel["shared"] <= MOST_SHARED_BYTES
        # The cap on registers spills a few on purpose. A thread's 16 amplitudes would take more than this.
        assert kernel["spilled"] < 16 * (8 if "single" in kernel["case"] else 16)
        assert kernel["atomics"] == 0
        assert kernel["shuffles"] < 100  # for sums alone; gathering by shuffles would take thousands


@triton.jit
def write_addresses(out, table, tile):
    zero = tl.zeros((1, 1), tl.int32)
    tl.store(out + tl.arange(0, 16)[:, None], _addresses(table, zero + tile, zero, 0))


def test_addresses_pass_32_bits(device):
    tiles = [1 << j for j in range(25, 35)]
    table = Placement([], [], ThreadBlock.of_tile(4)).addresses([1, 2, 4, 2**35], tiles)[0]
    out = torch.zeros(16, dtype=torch.int64, device=device)
    write_addresses[(1,)](out, torch.tensor(table, device=device), 0b1000000001)
    assert out.tolist() == [2**25 + 2**34 + high + low for high in (0, 2**35) for low in range(8)]


class CheckedLaunch:
    def __getitem__(self, grid):
        def launch(*arguments, **options):
            tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
            assert all(each.is_meta and each.is_contiguous() for each in tensors)
            assert all(
                type(each) is int and 0 <= each < 2**31 for each in (*arguments[len(tensors) :], *grid)
            )

        return launch


class OneDevice(torch.overrides.TorchFunctionMode):
    """As strict as CUDA, which the meta device is not: no operation may mix devices."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        leaves = torch.utils._pytree.tree_leaves((arguments, options))
        assert len({each.device for each in leaves if isinstance(each, torch.Tensor)}) <= 1, function
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("seed", range(12))
def test_every_tensor_is_on_the_device_and_launches_get_contiguous_ones(seed, monkeypatch):
    """The interpreter's device is the host, which would hide a stray tensor; torch's meta device does not."""
    monkeypatch.setattr(gpu, "find_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(vectors, "LEAST_SPLIT_BITS", 0)
    monkeypatch.setattr(whole, "TILE_BITS", 3)
    for name in ("run_forwards", "run_backwards"):
        monkeypatch.setattr(stages, name, CheckedLaunch())
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 6, 10, amplitudes=seed % 3 == 0)
    f = kl.compile(circuit, random_readout(rng, 6), kl.Simulator(device="cuda"))
    inputs, weights = (
        torch.empty(shape, dtype=float, device="meta") for shape in ((7, 3), (7, 5)[seed % 2 :])
    )
    for method in (each.method for each in planner_of(f).executables):
        with OneDevice():
            outputs, pull = method.vjp(inputs, weights, ON_INPUTS | ON_WEIGHTS)
            gradients = pull(outputs)
        assert outputs.shape == (7, planner_of(f).request.columns)
        assert all(each.is_meta for each in (outputs, *gradients) if each is not None)
