"""Time one simulator on one case, in a process of its own: measure.py SIMULATOR CASE. Prints one JSON line."""

import argparse
import importlib
import json
import resource
import time

import numpy as np
from cases import CASES

MODULES = {"ketlearn": "ours", "ketlearn_single": "ours"}
OUTPUTS_COMPARED = 64  # rows


def measure(simulator, case, rows, seconds):
    X, W, y = case.data()
    start = time.perf_counter()
    build = getattr(importlib.import_module(MODULES.get(simulator, "peers")), simulator)
    step = build(case, X[:rows], y[:rows])
    answer = np.asarray(getattr(step, "answer", step)(W))
    first, times = time.perf_counter() - start, []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        step(W)
        times.append(time.perf_counter() - start)
    return {
        "seconds": min(times) / getattr(step, "count", 1) * case.rows / rows,
        "first_seconds": first,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "answer": (answer[:OUTPUTS_COMPARED] if case.work == "forward" else answer).ravel().tolist(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator")
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--rows", type=int, help="run only this many rows, and scale the time up")
    parser.add_argument("--seconds", type=float, default=1.0)
    given = parser.parse_args()
    case = CASES[given.case]
    print(json.dumps(measure(given.simulator, case, min(given.rows or case.rows, case.rows), given.seconds)))
