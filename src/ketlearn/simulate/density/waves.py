"""The engine's angle tape on its own: each turn's cosine and sine, and the chain rule back from turns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, Angle, dependence
from ketlearn.runtime.jit import entry
from ketlearn.runtime.lanes import DOUBLES
from ketlearn.simulate.statevector.compile.program import COSINE, PER_ROW, SHARED, SINE
from ketlearn.simulate.statevector.compile.tape import Tape, record
from ketlearn.simulate.statevector.cpu import angles as tape_kernels

Array = np.ndarray


class _Space(NamedTuple):
    """As much of the engine's working memory as the tape uses."""

    values: Array
    adjoints: Array
    factors: Array
    sums: Array


class Waves:
    def __init__(self, angles: Sequence[Angle]) -> None:
        self._order = np.argsort([dependence(angle) & ON_INPUTS for angle in angles], kind="stable")
        self._tape = record([(angles[k], 1.0) for k in self._order])

    def __len__(self) -> int:
        return len(self._order)

    def evaluate(self, inputs: Array, weights: Array) -> Array | None:
        """`(rows, angles, 2)`, or None if an angle is not finite."""
        waves, unused = np.empty((len(inputs), len(self), 2)), np.empty((0, 0))
        finite = _sweep(
            *self._tape, self._order, *_symbols(inputs, weights), waves, unused, unused, unused, 0
        )
        return waves if finite else None

    def pull_back(self, inputs: Array, weights: Array, by_angles: Array, wrt: int) -> tuple[Array, Array]:
        symbols, unused = _symbols(inputs, weights), np.empty((0, 0, 2))
        by_inputs, by_weights = (np.zeros(array.shape) for array in symbols)
        _sweep(*self._tape, self._order, *symbols, unused, by_angles, by_inputs, by_weights, wrt)
        return by_inputs, by_weights.reshape(weights.shape)


def _symbols(inputs: Array, weights: Array) -> tuple[Array, Array]:
    return np.ascontiguousarray(inputs.real), np.atleast_2d(weights)


@entry
def _sweep(
    nodes: Array,
    slots: Array,
    links: Array,
    sections: Array,
    order: Array,
    inputs: Array,
    weights: Array,
    waves: Array,
    by_angles: Array,
    by_inputs: Array,
    by_weights: Array,
    wrt: int,
) -> bool:
    """Fill `waves`, or with `wrt` the gradients. One row of weights serves all rows of inputs."""
    tape: Any = Tape(nodes, slots, links, sections)
    n_values, n_sums = len(nodes) * DOUBLES, len(slots) * DOUBLES
    space: Any = _Space(np.zeros(n_values), np.zeros(n_values), np.empty(3 * n_sums), np.zeros(n_sums))
    rows, finite = np.zeros(DOUBLES, np.int64), True
    for first in range(0, len(inputs), DOUBLES):
        live = min(DOUBLES, len(inputs) - first)
        for part in range(SHARED, PER_ROW + 1):
            symbols = weights if part == SHARED else inputs
            if first < len(symbols):
                for lane in range(DOUBLES):
                    rows[lane] = min(first + lane, len(symbols) - 1)
                finite &= tape_kernels.evaluate(tape, space, part, symbols, rows)
        for k in range(len(slots)):
            for lane in range(live):
                if wrt:
                    space.sums[k * DOUBLES + lane] = by_angles[first + lane, order[k]]
                else:
                    waves[first + lane, order[k], 0] = space.factors[(3 * k + COSINE) * DOUBLES + lane]
                    waves[first + lane, order[k], 1] = space.factors[(3 * k + SINE) * DOUBLES + lane]
        for part in range(PER_ROW, SHARED - 1 if wrt else PER_ROW, -1):
            together = part == SHARED and len(weights) == 1
            gradient = (by_weights if part == SHARED else by_inputs)[0 if together else first :]
            tape_kernels.pull_back(tape, space, part, wrt, gradient, live, together)
    return finite
