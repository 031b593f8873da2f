"""One circuit's first state from others' last: by a fixed matrix on a few qubits, or as the product of two."""

from typing import Any

import numpy as np

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import Vector, load, splat, store, unsigned, width
from ketlearn.simulate.statevector.compile.program import Program, Space

ROWS_AT_ONCE = 4  # their eight sums fit the registers of AVX2, and keep two multipliers busy

Complex = tuple[Vector, Vector]


@inlined(_nrt=False)
def _with_product(total: Complex, matrix: np.ndarray, entry: int, re: Vector, im: Vector) -> Complex:
    a, b = matrix[unsigned(2 * entry)], matrix[unsigned(2 * entry) + 1]
    return total[0] + re * a - im * b, total[1] + im * a + re * b


@inlined(_nrt=False)
def _get(state: np.ndarray, address: int) -> Complex:
    if address >= 0:
        return load(state, address), load(state, address + 1)
    return splat(state, 0), splat(state, 0)


@inlined(_nrt=False)
def _put(state: np.ndarray, address: int, amplitude: Complex) -> None:
    if address >= 0:
        store(state, address, amplitude[0])
        store(state, address + 1, amplitude[1])


@inlined(_nrt=False)
def run_matrix(program: Program, space: Space, op: Any, back: bool) -> None:
    """With `back`, the adjoint carries the costate the other way. The earlier state is still there."""
    side, size, zero = 1 << op.rank, 1 << op.bits - op.rank, splat(space.state, 0)
    state, column = space.costate if back else space.state, space.table
    matrix = program.matrices[op.cached + 2 * side * side * back :]
    sources, targets = program.walks[op.keys + size * back :], program.walks[op.keys + size - size * back :]
    for first in range(0, size, side):
        for j in range(side):
            _put(column, 2 * j, _get(state, sources[unsigned(first + j)]))
        for i in range(0, side, ROWS_AT_ONCE):
            a = b = c = d = zero, zero
            for j in range(side):
                re, im, entry = load(column, 2 * j), load(column, 2 * j + 1), i * side + ROWS_AT_ONCE * j
                a, b = _with_product(a, matrix, entry, re, im), _with_product(b, matrix, entry + 1, re, im)
                c, d = (
                    _with_product(c, matrix, entry + 2, re, im),
                    _with_product(d, matrix, entry + 3, re, im),
                )
            found = a, b, c, d
            for k in range(ROWS_AT_ONCE):
                _put(state, targets[unsigned(first + i + k)], found[k])


@inlined(_nrt=False)
def run_product(program: Program, space: Space, op: Any, back: bool) -> None:
    """With `back`, each factor's costate is the product's, projected on the other factor."""
    count, side, zero = 1 << op.bits - op.rank, 1 << op.rank, splat(space.state, 0)
    state, costate, second, addresses = space.state, space.costate, space.table, program.walks[op.keys :]
    by_second, at = second[2 * side * width(second) :], addresses[count + side]
    for j in range(side):
        _put(second, 2 * j, _get(state, addresses[count + j]))
        _put(by_second, 2 * j, (zero, zero))
    for i in range(count):
        (a, b), by_re, by_im = _get(state, addresses[i]), zero, zero
        for j in range(side):
            c, d = load(second, 2 * j), load(second, 2 * j + 1)
            if back:
                re, im = load(costate, at), load(costate, at + 1)
                by_re, by_im = by_re + (re * c + im * d), by_im + (im * c - re * d)
                store(by_second, 2 * j, load(by_second, 2 * j) + re * a + im * b)
                store(by_second, 2 * j + 1, load(by_second, 2 * j + 1) + im * a - re * b)
            else:
                store(state, at, a * c - b * d)
                store(state, at + 1, a * d + b * c)
            at += 2
        if back:
            _put(costate, addresses[i], (by_re, by_im))
    for j in range(side * back):
        _put(costate, addresses[count + j], _get(by_second, 2 * j))


def packed(matrix: np.ndarray) -> np.ndarray:
    """It and its adjoint, each in the order that `run_matrix` reads."""
    both = np.array([matrix, matrix.conj().T], complex).reshape(-1, ROWS_AT_ONCE, len(matrix))
    return both.mT.ravel().view(float)
