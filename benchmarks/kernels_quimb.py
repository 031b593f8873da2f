"""quimb's side of kernels.py: rows in as JSON; out, their entries and the time of a state and an overlap.

Each matrix product state is made once, and all overlaps reuse one contraction plan.
"""

import itertools
import json
import sys
import time

import numpy as np
import quimb.tensor as qtn


def pixels(x):
    for q, angle in enumerate(x):
        yield from (("H", q), ("RZ", angle, q), ("RY", angle, q))
    yield from (("CNOT", q, q + 1) for q in range(len(x) - 1))
    yield from (("RZ", angle, q) for q, angle in enumerate(x))


def zz(x):
    for _ in range(2):
        for q, angle in enumerate(x):
            yield from (("H", q), ("RZ", 2 * angle, q))
        yield from (("RZZ", 2 * (np.pi - x[q]) * (np.pi - x[q + 1]), q, q + 1) for q in range(len(x) - 1))


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def state(x):
    circuit = qtn.CircuitMPS(len(x), cutoff=1e-14, gate_opts={"cutoff_mode": "abs"})
    circuit.apply_gates({"pixels": pixels, "zz": zz}[sys.argv[1]](x))
    psi = circuit.psi
    psi.expand_bond_dimension(psi.max_bond(), rand_strength=0.0, inplace=True)
    psi.permute_arrays()
    return psi


state_times, states = zip(*(timed(state, x) for x in json.load(sys.stdin)), strict=True)
contract = (states[0].H | states[1]).contract(all, get="expression", optimize="greedy")
bras, kets = [psi.H.arrays for psi in states], [psi.arrays for psi in states]
pairs = itertools.combinations(range(len(states)), 2)
overlap_times, overlaps = zip(*(timed(contract, *bras[i], *kets[j]) for i, j in pairs), strict=True)
entries = [abs(complex(overlap)) ** 2 for overlap in overlaps]
print(json.dumps({"entries": entries, "state": min(state_times), "overlap": min(overlap_times)}))
