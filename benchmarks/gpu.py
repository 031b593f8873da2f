"""A gradient step on a GPU, against PennyLane with JAX, TensorCircuit-NG and Lightning GPU.

python benchmarks/gpu.py [--smoke] [--limit SECONDS]      (`make gpu` installs everything, then runs this)

Each figure is the best of repeated steps in a fresh process, after compiling. Ratios are in double precision,
and gradients must agree with the CPU engine's. --smoke needs no GPU: under TRITON_INTERPRET=1 it checks this
script with everything on the CPU, and its times mean nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness import command_line, row, table, timed

sys.path.insert(0, str(Path(__file__).resolve().parent / "circuits"))
import peers
from cases import Case

SIZES = [(8, 1024, 4), (12, 256, 4), (16, 32, 4), (20, 1, 10), (24, 1, 4), (26, 1, 4)]  # qubits, rows, layers
SMOKE_SIZE = 3, 2, 1
OURS = {"double": "ketlearn", "single": "Single precision", "layer": "torch layer"}
PEERS = {
    "pennylane_jax": "PennyLane + JAX",
    "tensorcircuit_fused": "TensorCircuit-NG",
    "lightning": "Lightning GPU",
}
# Their CUDA libraries clash with torch's, so `make gpu` puts them beside this environment.
ENVIRONMENTS = {"pennylane_jax": "gpu-jax", "tensorcircuit_fused": "gpu-jax", "lightning": "gpu-lightning"}
MOST_LIGHTNING_ROWS = 8  # it takes one row at a time, so its time is linear in rows
MOST_PENNYLANE_QUBITS = 16  # past these it compiles for over 200 s
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def case_of(size):
    return Case("rings", *size, "every_z")


def rows_for(simulator, case):
    return min(case.rows, MOST_LIGHTNING_ROWS) if simulator == "lightning" else case.rows


def build(simulator, case, X, y):
    """A step from weights to their gradient, which returns only when the GPU has finished."""
    if simulator in OURS:
        import ours

        from ketlearn.simulate.statevector.cuda.device import find_device

        if simulator == "layer":
            return ours.layer(case, X, y, ours.kl.Simulator(device="cuda"), find_device("cuda"))
        return ours.ketlearn(case, X, y, ours.kl.Simulator(precision=simulator, device="cuda"))
    if simulator == "lightning":
        return peers.lightning(case, X, y, "lightning.qubit" if INTERPRETED else "lightning.gpu")
    import jax

    if jax.default_backend() != "gpu" and not INTERPRETED:
        raise RuntimeError("JAX found no GPU")
    return getattr(peers, simulator)(case, X, y)


def best_time(work):
    return timed(work, seconds=0.5, least=2)[0]


def bytes_moved(step, W):
    """The bytes of states and costates that a step's kernels load and store, from their own arguments."""
    from unittest.mock import patch

    from ketlearn.simulate.statevector.cuda.stages import Stages

    launch, counts = Stages._launch, []

    def counted(stages, kernel, stage, arrays, sums, regroup, *sizes):
        counts.append(2 * arrays[0].element_size() * sum(sizes) * sums.shape[1])
        launch(stages, kernel, stage, arrays, sums, regroup, *sizes)

    with patch.object(Stages, "_launch", counted):
        step(W)
    return sum(counts)


def measure(simulator, size):
    case = case_of(size)
    (X, W, y), rows, start = case.data(), rows_for(simulator, case), time.perf_counter()
    step = build(simulator, case, X[:rows], y[:rows])
    result = {"gradient": np.asarray(step(W)).tolist(), "first": time.perf_counter() - start}
    if simulator == "double":
        result["bytes"] = bytes_moved(step, W)  # before the step is recorded, while it still launches
    return result | {"seconds": best_time(lambda: step(W)) * case.rows / rows}


def describe_device():
    """Its name, and the bytes a second that it reads and writes in a plain copy."""
    import torch

    from ketlearn.simulate.statevector.cuda.device import describe, find_device

    device = find_device("cuda")
    source = torch.zeros(2**20 if INTERPRETED else 2**28, device=device)
    target = torch.empty_like(source)

    def copy():
        for _ in range(10):
            torch.add(source, 1, out=target)
        target[0].item()

    return {"name": describe(device), "bandwidth": 20 * source.nbytes / best_time(copy)}


def run(simulator, size, limit):
    own = Path(sys.prefix).parent / ENVIRONMENTS.get(simulator, "none") / "bin" / "python"
    command = [own if own.exists() else sys.executable, __file__, "--one", simulator, *map(str, size)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return {"failure": f"no result within {limit:g} s"}
    if done.returncode:
        return {"failure": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:200]}
    return json.loads(done.stdout.splitlines()[-1])


def check(case, results):
    import ours

    (X, W, y), expected = case.data(), {}
    for simulator, result in results.items():
        if (rows := rows_for(simulator, case)) not in expected:
            expected[rows] = ours.ketlearn(case, X[:rows], y[:rows])(W)
        tolerance = 1e-5 if simulator == "single" else 1e-9
        np.testing.assert_allclose(result["gradient"], expected[rows], 0, tolerance, err_msg=simulator)


def show(size, results, bandwidth):
    cells = [
        f"{1e3 * results[name]['seconds']:,.2f} ({results[name]['first']:.0f})" if name in results else "-"
        for name in OURS | PEERS
    ]
    ours, others = results["double"], [results[name]["seconds"] for name in PEERS if name in results]
    ratio = f"{min(others) / ours['seconds']:.1f}x" if others else "-"
    share = f"{ours['bytes'] / ours['seconds'] / bandwidth:.0%}"
    row(*size, *cells, ratio, share)


def main(sizes, limit):
    device, notes = run("device", (), None), []
    if "failure" in device:
        sys.exit(device["failure"])
    print(f"On {device['name']}, which streams {device['bandwidth'] / 1e9:,.0f} GB/s.")
    print("Milliseconds for a gradient step, and in brackets seconds for the first.")
    print(f"Lightning's time is scaled up from at most {MOST_LIGHTNING_ROWS} rows.")
    names = (OURS | PEERS).values()
    table("Qubits", "Rows", "Layers", *names, "Against the fastest", "Share of bandwidth", text=())
    for size in sizes:
        able = [name for name in OURS | PEERS if name != "pennylane_jax" or size[0] <= MOST_PENNYLANE_QUBITS]
        results = {name: run(name, size, None if name in OURS else limit) for name in able}
        for name in [name for name, result in results.items() if "failure" in result]:
            notes.append(f"- {(OURS | PEERS)[name]} on {size[0]} qubits: {results.pop(name)['failure']}")
            if name in OURS:
                sys.exit(notes[-1])
        check(case_of(size), results)
        show(size, results, device["bandwidth"])
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--limit", type=float, default=180, help="seconds for a peer on one size")
    parser.add_argument("--one", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        name, *size = given.one
        print(json.dumps(describe_device() if name == "device" else measure(name, [*map(int, size)])))
    else:
        main([SMOKE_SIZE] if given.smoke else SIZES, given.limit)
