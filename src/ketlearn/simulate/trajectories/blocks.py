"""Gates, channels and measurements as small matrices, gathered into blocks that each take one pass over a state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.conditions import Condition
from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, MEASURE, RESET, Operation
from ketlearn.circuit.paulis import strings, sum_of_strings
from ketlearn.circuit.steps import Flip, Turn, members
from ketlearn.errors import LimitError
from ketlearn.simulate.noisy import narrowed
from ketlearn.simulate.request import Request
from ketlearn.simulate.trajectories.sampler import NEGLIGIBLE, pauli_chances

BLOCK_QUBITS = 2
_ON, _DOWN = np.array([np.diag([1.0, 0]), np.diag([0, 1.0])]), np.array([[0, 1.0], [0, 0]])


class Event(NamedTuple):
    """`matrices` holds a fixed gate, or the axis of a turn by the angle in `slot`, or else Kraus operators.

    Of those, the first is taken with chance `1 - bound` at least. Operator k writes `k % 2` to the `bit`.
    """

    qubits: tuple[int, ...]
    matrices: np.ndarray
    condition: Condition | None
    slot: int | None = None
    bit: int | None = None
    bound: float = 0.0

    @property
    def is_fixed(self) -> bool:
        return len(self.matrices) == 1 and self.slot is None and self.condition is None

    @property
    def wires(self) -> tuple[int, ...]:
        read = () if self.condition is None else self.condition.wires
        return self.qubits + read + (() if self.bit is None else (self.bit,))


class Block(NamedTuple):
    """Its events' matrices are on all of its qubits, the first as the high bit."""

    qubits: tuple[int, ...]
    events: list[Event]


def blocks_of(request: Request, operations: Sequence[Operation]) -> tuple[list[Block], list[Angle]]:
    """With the angle of each slot. A qubit joins as late as it can, so that the state grows slowly."""
    angles: list[Angle] = []
    groups: list[tuple[set[int], list[Event]]] = []
    latest: dict[int, int] = {}
    waiting: dict[int, list[Event]] = defaultdict(list)
    for event in _events(request, operations, angles):
        if len(event.wires) == 1 and event.qubits[0] not in latest:
            waiting[event.qubits[0]].append(event)
            continue
        k = max(latest.get(wire, -1) for wire in event.wires)
        if k < 0 or len(groups[k][0].union(event.qubits)) > max(BLOCK_QUBITS, len(groups[k][0])):
            k = len(groups)
            groups.append((set(), []))
        groups[k][0].update(event.qubits)
        groups[k][1].extend([*(each for q in event.qubits for each in waiting.pop(q, ())), event])
        latest.update(dict.fromkeys(event.wires, k))
    groups += [({q}, events) for q, events in waiting.items()]
    return [_block(tuple(sorted(qubits)), events) for qubits, events in groups], angles


def _block(qubits: tuple[int, ...], events: Sequence[Event]) -> Block:
    own: list[Event] = []
    for event in events:
        order = [*event.qubits, *(q for q in qubits if q not in event.qubits)]
        index = np.arange(1 << len(qubits)).reshape((2,) * len(qubits)).transpose(np.argsort(order)).ravel()
        matrices = np.kron(event.matrices, np.eye(1 << len(qubits) - len(event.qubits), dtype=complex))
        matrices = matrices[:, index[:, None], index]
        if event.is_fixed and own and own[-1].is_fixed:
            matrices = matrices @ own.pop().matrices
        own.append(event._replace(matrices=matrices))
    return Block(qubits, own)


def _events(request: Request, operations: Sequence[Operation], angles: list[Angle]) -> Iterator[Event]:
    known: dict[bytes, np.ndarray] = {}
    for op in operations:
        if op.name == AMPLITUDES:
            raise LimitError("They start from amplitudes() only where all noise is Pauli errors.")
        if op.name == MEASURE:
            p01, p10 = request.misreads.get(op.qubits[0], (0.0, 0.0))
            kraus = np.sqrt([1 - p01, 1 - p10, p10, p01])[:, None, None] * _ON[[0, 1, 1, 0]]
        elif op.name == RESET:
            kraus = np.array([_ON[0], _DOWN])
        elif op.name == CHANNEL and op.matrix is not None:
            if (key := op.matrix.tobytes()) not in known:
                known[key] = _kraus(op.matrix)
            kraus = known[key]
        else:
            yield from _gates(op, angles)
            continue
        others = (kraus[1:].conj().mT @ kraus[1:]).sum(axis=0)
        yield Event(op.qubits, kraus, op.condition, None, op.bit, float(np.linalg.eigvalsh(others)[-1]))


def _gates(op: Operation, angles: list[Angle]) -> Iterator[Event]:
    for step in narrowed(op.steps()):
        if isinstance(step, Flip):
            flip = np.eye(4)[[0, 1, 3, 2]] if step.controls else np.eye(2)[::-1]
            yield Event((*members(step.controls), step.target), flip[None], op.condition)
            continue
        assert isinstance(step, Turn)
        word, qubits = step.spelt()
        axis = sum_of_strings([word], np.ones(1))[None]
        if dependence(step.angle):
            yield Event(qubits, axis, op.condition, len(angles))
            angles.append(step.angle)
        else:
            yield Event(qubits, turned(axis, float(step.angle)), op.condition)


def turned(axis: np.ndarray, angle: float) -> np.ndarray:
    return np.asarray(np.cos(angle / 2) * np.eye(axis.shape[-1]) - 1j * np.sin(angle / 2) * axis)


def _kraus(transfer: np.ndarray) -> np.ndarray:
    """Kraus operators, the likeliest first. For Pauli errors they are the strings, which can be undone."""
    basis = strings(len(transfer).bit_length() // 2)
    if (shares := pauli_chances(transfer)) is None:
        side = basis.shape[1]
        choi = (
            np.einsum("ij,iab,jdc->acbd", transfer, basis, basis, optimize=True).reshape(side**2, -1) / side
        )
        shares, vectors = np.linalg.eigh(choi)
        basis = vectors.T.reshape(-1, side, side)
    order = [k for k in np.argsort(-shares, kind="stable") if shares[k] > NEGLIGIBLE]
    return np.asarray(np.sqrt(shares[order])[:, None, None] * basis[order])
