"""A first state that is a run of real features, normalised straight from the inputs into the lanes.

Its index is the feature's position in the run: across the lanes first, in a wide program.
"""

import math
from typing import Any

import numpy as np

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import DOUBLES, load, splat, store, total, unsigned, width
from ketlearn.simulate.statevector.compile.program import START, Program, Space

# A row whose squares might overflow or vanish is first shifted by a power of two, which is exact.
_LEAST_SQUARES, _MOST_SQUARES, _SHIFT = 1e-280, 1e280, 2.0**600


@inlined(_nrt=False)
def _sum_of_squares(values: np.ndarray, shift: float) -> float:
    squares, vectors = splat(values, 0), len(values) // DOUBLES
    for i in range(vectors):
        shifted = load(values, i) * shift
        squares += shifted * shifted
    result = total(squares)
    for k in range(vectors * DOUBLES, len(values)):
        result += (values[k] * shift) * (values[k] * shift)
    return result


@inlined(_nrt=False)
def _normaliser(values: np.ndarray) -> tuple[float, float]:
    """Two factors that normalise the values. Their product might not be finite."""
    shift, squares = 1.0, _sum_of_squares(values, 1.0)
    if not _LEAST_SQUARES < squares < _MOST_SQUARES:
        shift = _SHIFT if squares < 1 else 1 / _SHIFT
        squares = _sum_of_squares(values, shift)
    return shift, 1 / math.sqrt(squares)


@inlined(_nrt=False)
def encode_features(program: Program, space: Space, inputs: np.ndarray, first: int, stop: int) -> bool:
    """Start each lane's row from these columns. False if one cannot be normalised."""
    export: Any = program.exports[START]
    state, rows, factors = space.state, space.rows, space.normalisers
    lanes, count, finite = width(state), stop - first, True
    for lane in range(1 if program.wide else lanes):
        shift, scale = _normaliser(inputs[rows[lane], first:stop])
        factors[2 * lane], factors[2 * lane + 1] = shift, scale
        finite &= 0 < scale < math.inf
    for i in range(1 << export.bits):
        store(state, 2 * i, splat(state, 0))
        store(state, 2 * i + 1, splat(state, 0))
        if program.wide:
            values = inputs[rows[0], first + i * lanes : stop]
            for lane in range(min(lanes, len(values))):
                state[unsigned(2 * i * lanes + lane)] = values[lane] * factors[0] * factors[1]
        elif i < count:
            for lane in range(lanes):
                value = inputs[unsigned(rows[lane]), unsigned(first + i)]
                state[unsigned(2 * i * lanes + lane)] = value * factors[2 * lane] * factors[2 * lane + 1]
    return finite


@inlined(_nrt=False)
def _real_part(program: Program, lanes: int, row: int, index: int) -> int:
    """Where in a state the real part of a row's amplitude lies."""
    return unsigned(2 * index - (index & lanes - 1) if program.wide else 2 * index * lanes + row)


@inlined(_nrt=False)
def pull_features(
    program: Program, space: Space, inputs: np.ndarray, by_inputs: np.ndarray, first: int, stop: int
) -> None:
    """Add the gradient by these columns: the costate at the start, less its part along the state."""
    costate, lanes = space.costate, width(space.costate)
    for row in range(len(inputs)):
        values, gradient = inputs[row, first:stop], by_inputs[row, first:stop]
        (shift, scale), along = _normaliser(values), 0.0
        for k in range(len(values)):
            along += costate[_real_part(program, lanes, row, k)] * (values[k] * shift * scale)
        for k in range(len(values)):
            across = costate[_real_part(program, lanes, row, k)] - along * (values[k] * shift * scale)
            gradient[k] += across * scale * shift
