"""Time one simulator on one case, in a process of its own: measure.py SIMULATOR CASE. Prints one JSON line."""

import argparse
import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np
from cases import CASES

sys.path.append(str(Path(__file__).resolve().parents[1]))
from harness import peak_mb, timed

OUTPUTS_COMPARED = 64  # rows


def measure(simulator, case, rows, seconds):
    X, W, y = case.data()
    start = time.perf_counter()
    build = getattr(importlib.import_module("ours" if simulator == "ketlearn" else "peers"), simulator)
    step = build(case, X[:rows], y[:rows])
    answer = np.asarray(getattr(step, "answer", step)(W))
    first, best = time.perf_counter() - start, timed(lambda: step(W), seconds=seconds)[0]
    return {
        "seconds": best / getattr(step, "count", 1) * case.rows / rows,
        "first_seconds": first,
        "peak_mb": peak_mb(),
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
