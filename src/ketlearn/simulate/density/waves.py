"""The engine's angle tape on its own: each factor's two weights, and the chain rule back from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.arguments import SlopeError
from ketlearn.circuit.expressions import ON_INPUTS, dependence
from ketlearn.errors import KetlearnError, NotFiniteError
from ketlearn.runtime.jit import entry
from ketlearn.runtime.lanes import DOUBLES
from ketlearn.simulate.noisy import ROOT, TURN, Wave
from ketlearn.simulate.statevector.compile.program import COSINE, PER_ROW, SHARED, SINE
from ketlearn.simulate.statevector.compile.tape import Tape, record
from ketlearn.simulate.statevector.cpu import angles as tape_kernels

Array = np.ndarray
FLAT = 1e-13  # a slope by sqrt(1 - p) that is only rounding


class _Space(NamedTuple):
    """As much of the engine's working memory as the tape uses."""

    values: Array
    adjoints: Array
    factors: Array
    sums: Array


class Waves:
    """A strength stands where a sine would, and 1 for the cosine, which is what the passes take as a sine's slope."""

    def __init__(self, waves: Sequence[Wave]) -> None:
        self._depends = np.array([dependence(wave.angle) for wave in waves], int)
        self._order = np.argsort(self._depends & ON_INPUTS, kind="stable")
        self._tape = record([waves[k].angle for k in self._order], [1.0] * len(waves))
        kinds = np.array([wave.kind for wave in waves], int)
        self._is_turn, self._roots = kinds == TURN, np.flatnonzero(kinds == ROOT)
        self._strengths = np.flatnonzero(~self._is_turn)
        self._most = np.array([wave.most for wave in waves if wave.kind != TURN])

    def __len__(self) -> int:
        return len(self._order)

    def evaluate(self, inputs: Array, weights: Array) -> Array:
        """`(rows, waves, 2)`."""
        waves, unused = np.empty((len(inputs), len(self), 2)), np.empty((0, 0))
        symbols = _symbols(inputs, weights)
        if not _sweep(*self._tape, self._order, self._is_turn, *symbols, waves, unused, unused, unused, 0):
            raise NotFiniteError
        if len(self._strengths):
            if ((strengths := waves[:, self._strengths, 1]) < 0).any() or (strengths > self._most).any():
                raise KetlearnError("A channel's strength is out of range.")
            waves[:, self._roots, 1] = np.sqrt(1 - waves[:, self._roots, 1])
        return waves

    def pull_back(self, inputs: Array, weights: Array, by_angles: Array, wrt: int) -> tuple[Array, Array]:
        symbols, unused = _symbols(inputs, weights), np.empty((0, 0, 2))
        by_inputs, by_weights = (np.zeros(array.shape) for array in symbols)
        if len(moving := self._roots[self._depends[self._roots] & wrt != 0]):
            roots, by_roots = self.evaluate(inputs, weights)[:, moving, 1], by_angles[:, moving]
            if (np.abs(by_roots[roots == 0]) > FLAT).any():
                raise SlopeError("A damping channel has an infinite derivative at a strength of 1.", (wrt,))
            by_angles[:, moving] = -0.5 * by_roots / np.where(roots == 0, np.inf, roots)
        _sweep(
            *self._tape, self._order, self._is_turn, *symbols, unused, by_angles, by_inputs, by_weights, wrt
        )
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
    is_turn: Array,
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
                elif not is_turn[order[k]]:
                    waves[first + lane, order[k], 0] = 1.0
                    waves[first + lane, order[k], 1] = space.values[tape.slots[k].node * DOUBLES + lane]
                else:
                    waves[first + lane, order[k], 0] = space.factors[(3 * k + COSINE) * DOUBLES + lane]
                    waves[first + lane, order[k], 1] = space.factors[(3 * k + SINE) * DOUBLES + lane]
        for part in range(PER_ROW, SHARED - 1 if wrt else PER_ROW, -1):
            together = part == SHARED and len(weights) == 1
            gradient = (by_weights if part == SHARED else by_inputs)[0 if together else first :]
            tape_kernels.pull_back(tape, space, part, wrt, gradient, live, together)
    return finite
