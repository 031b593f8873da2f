"""Passes over states with a trajectory in each lane, and so a matrix for each.

An array is `(groups, entries, lanes)`, with each number's real part before its imaginary part. `offsets` are where
a block's amplitudes lie from the first; as a tuple, their count is known when it is compiled.
"""

import numpy as np

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import load, parity, splat, store

Offsets = tuple[int, ...]


@inlined(_nrt=False)
def _next(first: int, offsets: Offsets) -> int:
    """The next index with zeros on the block's qubits."""
    return ((first | offsets[-1]) + 1) & ~offsets[-1]


@inlined(_nrt=False)
def _multiply(state: np.ndarray, matrix: np.ndarray, first: int, offsets: Offsets, spare: np.ndarray) -> None:
    for j in range(len(offsets)):
        store(spare, 2 * j, load(state, 2 * (first + offsets[j])))
        store(spare, 2 * j + 1, load(state, 2 * (first + offsets[j]) + 1))
    for i in range(len(offsets)):
        real, imaginary = splat(state, 0.0), splat(state, 0.0)
        for j in range(len(offsets)):
            a, b = load(matrix, 2 * (i * len(offsets) + j)), load(matrix, 2 * (i * len(offsets) + j) + 1)
            c, d = load(spare, 2 * j), load(spare, 2 * j + 1)
            real, imaginary = real + a * c - b * d, imaginary + a * d + b * c
        store(state, 2 * (first + offsets[i]), real)
        store(state, 2 * (first + offsets[i]) + 1, imaginary)


@inlined(_nrt=False)
def _outer(ket: np.ndarray, bra: np.ndarray, sums: np.ndarray, first: int, offsets: Offsets) -> None:
    for i in range(len(offsets)):
        a, b = load(ket, 2 * (first + offsets[i])), load(ket, 2 * (first + offsets[i]) + 1)
        for j in range(len(offsets)):
            c, d = load(bra, 2 * (first + offsets[j])), load(bra, 2 * (first + offsets[j]) + 1)
            at = 2 * (i * len(offsets) + j)
            store(sums, at, load(sums, at) + a * c + b * d)
            store(sums, at + 1, load(sums, at + 1) + b * c - a * d)


@entry(_nrt=False)
def apply(states: np.ndarray, matrices: np.ndarray, offsets: Offsets, size: int, spare: np.ndarray) -> None:
    for group in range(len(states)):
        first = 0
        while first < size:
            _multiply(states[group], matrices[group], first, offsets, spare)
            first = _next(first, offsets)


@entry(_nrt=False)
def reduce(states: np.ndarray, sums: np.ndarray, offsets: Offsets, size: int) -> None:
    """Add the density matrices of the block's qubits."""
    for group in range(len(states)):
        first = 0
        while first < size:
            _outer(states[group], states[group], sums[group], first, offsets)
            first = _next(first, offsets)


@entry(_nrt=False)
def undo(
    states: np.ndarray,
    inverses: np.ndarray,
    costates: np.ndarray,
    adjoints: np.ndarray,
    sums: np.ndarray,
    offsets: Offsets,
    size: int,
    spare: np.ndarray,
) -> None:
    """Step back, and add the outer product of each state before the block and its costate after."""
    for group in range(len(states)):
        first = 0
        while first < size:
            _multiply(states[group], inverses[group], first, offsets, spare)
            _outer(states[group], costates[group], sums[group], first, offsets)
            _multiply(costates[group], adjoints[group], first, offsets, spare)
            first = _next(first, offsets)


@entry(_nrt=False)
def read(states: np.ndarray, x: int, z: int, projected: int, ones: int, sums: np.ndarray) -> None:
    """The expectation of X**x Z**z times a projector."""
    for group in range(len(states)):
        state, real, imaginary = states[group], splat(states, 0.0), splat(states, 0.0)
        for k in range(len(state) // 2):
            if k & projected == ones:
                sign, c, d = 1.0 - 2 * parity(k & z), load(state, 2 * (k ^ x)), load(state, 2 * (k ^ x) + 1)
                a, b = load(state, 2 * k), load(state, 2 * k + 1)
                real, imaginary = real + (a * c + b * d) * sign, imaginary + (b * c - a * d) * sign
        store(sums[group], 0, real)
        store(sums[group], 1, imaginary)


@entry(_nrt=False)
def read_back(
    states: np.ndarray, x: int, z: int, projected: int, ones: int, shares: np.ndarray, costates: np.ndarray
) -> None:
    """Add a multiple of what the same operator makes of each state."""
    for group in range(len(states)):
        state, costate, c, d = states[group], costates[group], load(shares[group], 0), load(shares[group], 1)
        for k in range(len(state) // 2):
            if k & projected == ones:
                sign, a, b, at = (
                    1.0 - 2 * parity(k & z),
                    load(state, 2 * k),
                    load(state, 2 * k + 1),
                    2 * (k ^ x),
                )
                store(costate, at, load(costate, at) + (a * c - b * d) * sign)
                store(costate, at + 1, load(costate, at + 1) + (a * d + b * c) * sign)
