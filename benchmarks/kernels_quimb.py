"""quimb's side of kernels.py.

Each matrix product state is made once, and all overlaps reuse one contraction plan.
"""

import itertools
from functools import partial

import numpy as np
import quimb.tensor as qtn
from harness import timed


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


def state(name, x):
    circuit = qtn.CircuitMPS(len(x), cutoff=1e-14, gate_opts={"cutoff_mode": "abs"})
    circuit.apply_gates({"pixels": pixels, "zz": zz}[name](x))
    psi = circuit.psi
    psi.expand_bond_dimension(psi.max_bond(), rand_strength=0.0, inplace=True)
    psi.permute_arrays()
    return psi


def measure(name, rows):
    """The entries above the diagonal, and the least seconds for a state and for an overlap."""
    state_times, states = zip(*(timed(partial(state, name, x), 1) for x in rows.tolist()), strict=True)
    contract = (states[0].H | states[1]).contract(all, get="expression", optimize="greedy")
    bras, kets = [psi.H.arrays for psi in states], [psi.arrays for psi in states]
    pairs = itertools.combinations(range(len(states)), 2)
    times, overlaps = zip(*(timed(partial(contract, *bras[i], *kets[j]), 1) for i, j in pairs), strict=True)
    return [abs(complex(overlap)) ** 2 for overlap in overlaps], min(state_times), min(times)
