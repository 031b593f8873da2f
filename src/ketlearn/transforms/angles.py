"""A circuit rewritten so that each angle that varies is one weight, used by one Pauli turn.

An expectation is a sinusoid of such a weight, so shifting it gives an exact derivative, whatever the gate
it came from and however the user's symbols are shared. Shifts are then rows of per-row weights.
"""

from typing import NamedTuple

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.operations import AMPLITUDES, PAULI_ROT, Operation
from ketlearn.circuit.steps import Step, Turn, members

LARGEST_SHIFTED = 100.0


class AngleCircuit(NamedTuple):
    """`circuit` equals the original where its weights are `angles` and its inputs are `amplitudes`.

    Both are expressions over the original's symbols: `evaluation.evaluate` gives their values, and
    `evaluation.pull_back` carries gradients back. `origins[k]` is the position in the original of the
    operation that operation k came from. Operations without symbols are kept as they are.
    """

    circuit: Circuit
    angles: list[Angle]
    amplitudes: list[Angle]
    origins: list[int]


def split_angles(circuit: Circuit, global_phase: bool = True) -> AngleCircuit:
    """One weight for each turn that varies, and one input for each entry of `amplitudes()` that does.

    Without `global_phase`, the turns that only `State()` could see are left out of the gates that vary.
    """
    pieces: list[tuple[int, Operation]] = []
    for origin, operation in enumerate(circuit.operations):
        if operation.name == AMPLITUDES or not _varies(operation):
            pieces.append((origin, operation))
        else:
            turns = map(_as_operation, operation.steps())
            pieces += [(origin, piece) for piece in turns if global_phase or piece.qubits]
    varying = [piece for _, piece in pieces if _varies(piece)]
    angles = [piece.angles[0] for piece in varying if piece.name != AMPLITUDES]
    amplitudes = [entry for piece in varying if piece.name == AMPLITUDES for entry in piece.angles]

    result = Circuit(circuit.n_qubits)
    result.measured = list(circuit.measured)
    inputs, weights = iter(result.inputs(len(amplitudes))), iter(result.weights(len(angles)))
    for _, piece in pieces:
        if _varies(piece):
            supply = inputs if piece.name == AMPLITUDES else weights
            piece = piece._replace(angles=tuple(next(supply) for _ in piece.angles))
        result.operations.append(piece)
    return AngleCircuit(result, angles, amplitudes, [origin for origin, _ in pieces])


def shiftable(angles: np.ndarray) -> np.ndarray:
    """The same turns, by angles small enough that rounding does not swallow a shift."""
    large = np.abs(angles) > LARGEST_SHIFTED
    if not large.any():
        return angles
    return np.where(large, 2 * np.arctan2(np.sin(angles / 2), np.cos(angles / 2)), angles)


def _varies(operation: Operation) -> bool:
    return any(map(dependence, operation.angles))


def _as_operation(step: Step) -> Operation:
    if not isinstance(step, Turn):
        return Operation("cnot" if step.controls else "x", (), (*members(step.controls), step.target))
    word, qubits = step.spelt()
    return Operation(PAULI_ROT, (step.angle,), qubits, word=word)
