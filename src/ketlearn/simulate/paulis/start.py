"""The product state that the first one-qubit gates and channels make, as each qubit's Bloch vector."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.expressions import Angle, Expression
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.paulis import cleaned, digit, turn_parts
from ketlearn.circuit.steps import Flip, Step, Turn
from ketlearn.simulate.density.waves import Waves
from ketlearn.simulate.noisy import Placed, Wave

Array = np.ndarray
Plain: TypeAlias = Operation | Step | Placed
LETTERS = [0, 1, 3, 2]  # here a letter is x + 2 z, so I, X, Z, Y; in a transfer matrix they are I, X, Y, Z
FLIP = np.diag([1.0, 1, -1, -1])


class History:
    """One qubit's history: a first vector, then three matrices for each angle, weighted by 1, cos and sin."""

    def __init__(self) -> None:
        self.first = np.array([1.0, 0, 0, 1])
        self.turns: list[tuple[Array, Angle]] = []

    def add(self, event: Plain, qubit: int) -> None:
        if isinstance(event, Operation):
            for step in event.steps():
                self.add(step, qubit)
        elif not isinstance(event, Turn):
            self._apply(FLIP if isinstance(event, Flip) else event.transfer)
        elif event.x | event.z:
            parts, angle = turn_parts((digit(event.x, event.z, qubit),)), event.angle
            if isinstance(angle, Expression):
                self.turns.append((parts, angle))
            else:
                self._apply(parts[0] + np.cos(angle) * parts[1] + np.sin(angle) * parts[2])

    def _apply(self, transfer: Array) -> None:
        if self.turns:
            self.turns[-1] = cleaned(transfer @ self.turns[-1][0]), self.turns[-1][1]
        else:
            self.first = cleaned(transfer @ self.first)


class Start:
    """All qubits take their first turn together, then their second, and so on.

    `possible` says which letters of each qubit can have an expectation other than 0.
    """

    def __init__(self, histories: Sequence[History]) -> None:
        self.first = np.array([history.first[LETTERS] for history in histories]).reshape(-1, 4, 1)
        self.possible = self.first[..., 0] != 0
        self.levels: list[tuple[Array, slice, Array]] = []
        self.angles: list[Angle] = []
        going = list(range(len(histories)))
        while going := [q for q in going if len(histories[q].turns) > len(self.levels)]:
            turns = [histories[q].turns[len(self.levels)] for q in going]
            parts = np.array([each for each, _ in turns])[..., LETTERS, :][..., LETTERS]
            self.possible[going] = (parts.any(axis=1) & self.possible[going, None]).any(axis=2)
            own = slice(len(self.angles), len(self.angles) + len(going))
            self.levels.append((np.array(going), own, parts.reshape(-1, 12, 4)))
            self.angles += [angle for _, angle in turns]
        self.waves = Waves([Wave(angle) for angle in self.angles])

    def vectors(self, inputs: Array, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`(qubits, letters, rows)`, and the pullback to `(rows, angles)`."""
        cos, sin = np.ascontiguousarray(self.waves.evaluate(inputs, weights).T)[:, :, None]
        vectors, slopes = self.first.repeat(len(inputs), axis=2), []
        for qubits, own, parts in self.levels:
            images = parts @ vectors[qubits]
            vectors[qubits] = images[:, :4] + cos[own] * images[:, 4:8] + sin[own] * images[:, 8:]
            slopes.append(cos[own] * images[:, 8:] - sin[own] * images[:, 4:8])

        def pull(by_vectors: Array) -> Array:
            by_angles = np.empty((len(self.angles), len(inputs)))
            for (qubits, own, parts), slope in zip(self.levels[::-1], slopes[::-1], strict=True):
                by = by_vectors[qubits]
                by_angles[own] = (by * slope).sum(axis=1)
                by_vectors[qubits] = parts.mT @ np.concatenate([by, cos[own] * by, sin[own] * by], axis=1)
            return np.ascontiguousarray(by_angles.T)

        return vectors, pull
