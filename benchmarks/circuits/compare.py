"""Every case on ketlearn and on each peer that can be in the running, one after another.

python benchmarks/circuits/compare.py [--only TEXT] [--peers NAME ...] [--results FILE]

Each figure is the best of repeated calls, in a fresh process, and each ratio is to ketlearn's time just before.
Answers must agree to 1e-9.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import ours
import report
from cases import CASES, HEADLINE
from measure import OUTPUTS_COMPARED

sys.path.append(str(Path(__file__).resolve().parents[1]))
from harness import KEEP_FREED_MEMORY

HERE = Path(__file__).resolve().parent
OWN_ENVIRONMENTS = {"mindquantum": "mindquantum", "catalyst": "pennylane-catalyst"}  # inside this one
PEERS = [
    "pennylane_jax",
    "tensorcircuit_fused",
    "tensorcircuit_cotengra",
    "tensorcircuit_cone",
    "mindquantum",
    "qulacs",
    "lightning",
    "catalyst",
    "qiskit_ml",
    "isqtools",
]
MEMORY_CAP, TIME_LIMIT = 16 * 2**30, 1800


def rows_for(peer, case):
    """The rows to time a peer on, or 0 where it is far behind the others or compiles for many minutes."""
    gates, small = len(case.gates), case.n <= 4 and case.layers <= 4
    if peer == "pennylane_jax":
        return case.rows * (case.n <= 8)
    if peer == "tensorcircuit_fused":  # on other readouts, cotengra or PennyLane is ahead of it
        return case.rows * (case.readout == "every_z" and case.n <= 22 and case.layers < 20)
    if peer == "tensorcircuit_cotengra":
        return case.rows * (case.n >= 3 and gates <= 200)
    if peer == "tensorcircuit_cone":
        return case.rows * (case.readout == "z" and case.n >= 8 and gates <= 200)
    if peer == "catalyst" and gates > 400:
        return 0
    if peer == "isqtools":
        return case.rows * (small or (case.n == 8 and case in HEADLINE))
    if peer == "qiskit_ml":
        return min(case.rows, 2) * small
    # These take one row at a time, so their time is linear in rows.
    return min(case.rows, max((2**18 if peer == "mindquantum" else 2**16) >> max(case.n, 10), 2))


def run(simulator, case, rows):
    python, environment = Path(sys.executable), dict(os.environ)
    if simulator != "ketlearn":
        environment |= KEEP_FREED_MEMORY
    if simulator in OWN_ENVIRONMENTS:
        python = Path(sys.prefix, OWN_ENVIRONMENTS[simulator], "bin", "python")
    if case is not report.START_UP_CASE:  # only there is the first call's time reported
        environment["JAX_COMPILATION_CACHE_DIR"] = str(Path(sys.prefix, "jax-cache"))
    command = [python, HERE / "measure.py", simulator, case.name, "--rows", str(rows), "--seconds", "0.7"]

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=TIME_LIMIT, env=environment, preexec_fn=cap
        )
    except (subprocess.TimeoutExpired, FileNotFoundError) as error:
        return {"failure": type(error).__name__}
    if done.returncode:
        return {"failure": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:100]}
    result = json.loads(done.stdout.splitlines()[-1])
    check(simulator, case, rows, result.pop("answer"))
    return result


def check(simulator, case, rows, answer):
    X, W, y = case.data()
    f = ours.kl.compile(*ours.circuit_and_readout(case))
    if case.work == "forward":
        expected = f(X[: min(rows, OUTPUTS_COMPARED)], W)
    else:
        expected = f.loss_and_grad(X[:rows], W, y[:rows])[1]
    np.testing.assert_allclose(
        answer, expected.ravel(), rtol=0, atol=1e-9, err_msg=f"{simulator} on {case.name}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--results", type=Path, help="a JSON file; what it holds already is not run again")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--smoke", action="store_true")
    given = parser.parse_args()
    results = json.loads(given.results.read_text()) if given.results and given.results.exists() else {}
    for name, case in CASES.items():
        if given.only not in name or (given.smoke and case.n != 3):
            continue
        runs = results.setdefault(name, {})
        if peers := [peer for peer in given.peers if peer not in runs and rows_for(peer, case)]:
            runs["ketlearn"] = run("ketlearn", case, case.rows)
        for peer in peers:
            runs[peer] = run(peer, case, rows_for(peer, case)) | {"beside": runs["ketlearn"]["seconds"]}
            print(name, peer, runs[peer], file=sys.stderr, flush=True)
            if given.results:
                given.results.write_text(json.dumps(results))
    print(report.tables(results))
    if given.picture:
        report.plot(results).savefig(given.picture, dpi=110)


if __name__ == "__main__":
    main()
