"""A circuit rewritten so that each angle that varies is one weight, used by one Pauli turn.

An expectation is a sinusoid of such a weight, so shifting it gives an exact derivative, whatever the gate
it came from and however the user's symbols are shared. Shifts are then rows of per-row weights.
"""

from typing import NamedTuple

import numpy as np

from ketlearn.circuit.channels import family_parts
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle, apply, dependence
from ketlearn.circuit.matrices import as_run
from ketlearn.circuit.operations import (
    AMPLITUDES,
    CHANNEL,
    EVOLVE,
    PAULI_ROT,
    TRAINED_UNITARY,
    UNITARY,
    Operation,
    operation_for,
    written_out,
)
from ketlearn.circuit.steps import mask_of, with_controls
from ketlearn.circuit.synthesis import multiplexed

LARGEST_SHIFTED = 100.0


class AngleCircuit(NamedTuple):
    """`circuit` equals the original where its weights are `angles` and its inputs are `amplitudes`.

    Both are expressions over the original's symbols: `evaluation.evaluate` gives their values, and
    `evaluation.pull_back` carries gradients back. `origins[k]` is the position in the original of the
    operation that operation k came from. Operations without symbols are kept as they are.

    So are those that have no turns, such as channels and trained matrices. Their angles come last, and `owners`
    holds the operation of each. A damping channel's strength p is followed by sqrt(1 - p), which no gate uses.
    """

    circuit: Circuit
    angles: list[Angle]
    amplitudes: list[Angle]
    origins: list[int]
    owners: list[Operation]

    @property
    def n_turns(self) -> int:
        return len(self.angles) - len(self.owners)


def split_angles(circuit: Circuit, global_phase: bool = True) -> AngleCircuit:
    """One weight for each turn that varies, and one input for each entry of `amplitudes()` that does.

    Without `global_phase`, the turns that only `State()` could see are left out of the gates that vary.
    """
    pieces: list[tuple[int, Operation]] = []
    for origin, operation in enumerate(written_out(circuit.operations)):
        if operation.name == AMPLITUDES or not _varies(operation) or operation.obstacle_to_steps():
            pieces.append((origin, operation))
        else:
            pieces += [(origin, piece) for piece in _pieces(operation) if global_phase or piece.qubits]
    varying = [piece for _, piece in pieces if _varies(piece)]
    turns = [piece.angles[0] for piece in varying if piece.name == PAULI_ROT]
    amplitudes = [entry for piece in varying if piece.name == AMPLITUDES for entry in piece.angles]
    carried = [
        (piece, a) for piece in varying if piece.name not in (PAULI_ROT, AMPLITUDES) for a in _carried(piece)
    ]

    result = Circuit(circuit.n_qubits)
    result.measured, result.n_bits = list(circuit.measured), circuit.n_bits
    inputs, weights = result.inputs(len(amplitudes)), result.weights(len(turns) + len(carried))
    supplies, others = {AMPLITUDES: iter(inputs), PAULI_ROT: iter(weights)}, iter(weights[len(turns) :])
    for _, piece in pieces:
        if _varies(piece) and piece.name in supplies:
            piece = piece._replace(angles=tuple(next(supplies[piece.name]) for _ in piece.angles))
        elif _varies(piece):
            own = iter([next(others) for _ in _carried(piece)])
            angles = tuple(next(own) if dependence(angle) else angle for angle in piece.angles)
            piece = piece._replace(
                angles=(piece.name in (UNITARY, TRAINED_UNITARY) and as_run(angles)) or angles
            )
        result.operations.append(piece)
    origins, owners = [origin for origin, _ in pieces], [piece for piece, _ in carried]
    return AngleCircuit(result, turns + [angle for _, angle in carried], amplitudes, origins, owners)


def has_root(channel: Operation) -> bool:
    return bool(family_parts(channel.word, len(channel.qubits))[2].any())


def _carried(op: Operation) -> list[Angle]:
    root = [apply("sqrt", 1 - op.angles[0])] if op.name == CHANNEL and has_root(op) else []
    return [*filter(dependence, op.angles), *root]


def _pieces(op: Operation) -> list[Operation]:
    """A gate's steps, under its condition. An evolution's two changes of basis stay whole."""
    if op.name != EVOLVE:
        pieces = list(map(operation_for, op.steps()))
    else:
        energies, basis = np.linalg.eigh(op.hamiltonian())
        phases = (
            t._replace(angle=t.angle * op.angles[0]) for t in multiplexed(0, 0, 2 * energies, op.qubits)
        )
        there, back = (
            Operation(UNITARY, (), op.qubits, matrix=each) for each in (basis.conj().T.copy(), basis)
        )
        pieces = [there, *map(operation_for, with_controls(phases, mask_of(op.controls))), back]
    return pieces if op.condition is None else [piece._replace(condition=op.condition) for piece in pieces]


def shiftable(angles: np.ndarray) -> np.ndarray:
    """The same turns, by angles small enough that rounding does not swallow a shift."""
    large = np.abs(angles) > LARGEST_SHIFTED
    if not large.any():
        return angles
    return np.where(large, 2 * np.arctan2(np.sin(angles / 2), np.cos(angles / 2)), angles)


def _varies(operation: Operation) -> bool:
    return any(map(dependence, operation.angles))
