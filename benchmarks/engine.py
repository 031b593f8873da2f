"""The engine against this machine's own limits: arithmetic peak, precision, threads, memory and start-up.

python benchmarks/engine.py [--smoke]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.runtime.lanes import DOUBLES, load, store
from ketlearn.runtime.threads import for_each, thread_count
from ketlearn.simulate import cache as plans
from ketlearn.simulate import planner
from ketlearn.simulate.statevector.compile.program import DIAGONAL, JOIN, PASS
from ketlearn.simulate.statevector.method import WholeState

sys.path.append(str(Path(__file__).parent / "circuits"))
from cases import HEADLINE, Case
from ours import circuit_and_readout

GRADIENT = """
import numpy as np, ketlearn as kl
n, layers, rows = {}, {}, {}
f = kl.compile(kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, layers), sum(map(kl.Z, range(n))))
X, W = np.ones((rows, n)), np.ones((layers, n, 3))
f.loss_and_grad(X, W, np.ones(rows))
"""
PEAK = "\nfrom harness import peak_mb; print(peak_mb())"


def best(work, seconds=1.0):
    work()
    return timed(work, seconds=seconds, least=2)[0]


@numba.njit(nogil=True)
def _multiply_add(data, repeats):
    a, b, c, d, e = load(data, 0), load(data, 1), load(data, 2), load(data, 3), load(data, 4)
    f, g, h, i, j = load(data, 5), load(data, 6), load(data, 7), load(data, 8), load(data, 9)
    k = load(data, 10)
    for _ in range(repeats):
        a, b, c, d, e = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k
        f, g, h, i, j = f * k + k, g * k + k, h * k + k, i * k + k, j * k + k
    store(data, 0, a + b + c + d + e + f + g + h + i + j)


def peak():
    """Vector multiply-adds a second, on all cores, from registers."""
    arrays, repeats = [np.zeros(11 * DOUBLES) for _ in range(thread_count())], 5_000_000
    return (
        10 * repeats * len(arrays) / best(lambda: for_each(lambda data: _multiply_add(data, repeats), arrays))
    )


def multiply_adds(f, rows):
    """Those that a gradient step spends on amplitudes; building tables and angles is not counted."""
    plan, count = f.runner.executables[0].plan(rows), 0
    for stage in plan.program.stages:
        for op in plan.program.operations[stage["first"] : stage["stop"]]:
            each = {PASS: 8 * (op["stop"] - op["first"]), DIAGONAL: 14, JOIN: 32}.get(op["kind"], 8)
            count += each * stage["n_tiles"] << op["bits"]
    return count * -(-rows // plan.group)


def step(case, precision="double"):
    f, (X, W, y) = kl.compile(*circuit_and_readout(case), kl.Simulator(precision=precision)), case.data()
    return f, lambda: f.loss_and_grad(X, W, y)


@patch.object(planner, "METHODS", (WholeState(),))
def efficiency(cases):
    """Of the state vector, though the planner would give the wider rings to a tensor network."""
    rate = peak()
    print(f"Peak: {2 * DOUBLES * rate / 1e9:.0f} GFLOP/s on {thread_count()} cores.")
    table("Rings, qubits x rows", "ms", "Share of peak", "Single precision gains", "All cores gain")
    for case in cases:
        f, work = step(case)
        seconds, single = best(work), best(step(case, "single")[1])
        with patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
            alone = best(step(case)[1])  # a new function, since a recorded call keeps its threads
        share = multiply_adds(f, case.rows) / seconds / rate
        gains = f"{seconds / single:.2f}x", f"{alone / seconds:.2f}x"
        row(f"{case.n} x {case.rows:,}", f"{1000 * seconds:.3g}", f"{share:.0%}", *gains)


def python(code, **environment):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ | environment
    )
    return time.perf_counter() - start, done.stdout


def memory(sizes):
    table("Gradient: qubits, depth, rows", "Peak MB of the process", "Seconds from launch")
    for n, layers, rows in sizes:
        seconds, megabytes = python(
            GRADIENT.format(n, layers, rows) + PEAK, PYTHONPATH=str(Path(__file__).parent)
        )
        row(f"{n}, {layers}, {rows:,}", f"{int(megabytes):,}", f"{seconds:.1f}")


def start_up(smoke):
    case = Case("rings", 10, 32, 25)
    (circuit, readout), (X, W, y) = circuit_and_readout(case), case.data()
    first = best(lambda: plans.clear() or kl.compile(circuit, readout).loss_and_grad(X, W, y), 0.3)
    table("Start-up", "Seconds")
    row(f"Plan a new circuit of {len(case.gates)} gates and take its first gradient", f"{first:.3f}")
    for code in ("import numba", "import ketlearn", "from ketlearn import compile"):
        row(f"`python -c '{code}'`", f"{min(python(code)[0] for _ in range(3)):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        for name in () if smoke else ("first ever, which compiles the simulator", "later"):
            seconds = python(GRADIENT.format(4, 2, 8), NUMBA_CACHE_DIR=folder)[0]
            row(f"A script with one gradient: {name}", f"{seconds:.1f}")


def main():
    smoke = command_line(__doc__).parse_args().smoke
    efficiency(HEADLINE[:1] if smoke else [*HEADLINE, Case("rings", 10, 4096, 4), Case("rings", 22, 1, 4)])
    memory([(4, 2, 8)] if smoke else [(16, 4, 4), (16, 40, 4), (8, 4, 1000), (8, 4, 1_000_000), (26, 4, 1)])
    start_up(smoke)


if __name__ == "__main__":
    main()
