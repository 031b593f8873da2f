"""A circuit with its noise in place, and what can influence what in it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit.channels import MOST_CHANNEL_QUBITS, family_parts, strongest
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, Operation
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import Flip, Step, Turn, mask_of, members, support, turns_to_z
from ketlearn.errors import LimitError
from ketlearn.simulate.structure import union

MOST_GATE_QUBITS = 3
TURN, STRENGTH, ROOT = range(3)

# The transfer matrices that keep the part of a state where a qubit reads 0, and where it reads 1.
_READS_0, _READS_1 = (np.outer([1, 0, 0, sign], [1, 0, 0, sign]) / 2 for sign in (1, -1))


class Placed(NamedTuple):
    """A channel's transfer matrix, on qubits."""

    qubits: tuple[int, ...]
    transfer: np.ndarray


class Wave(NamedTuple):
    """What weights the last two of three matrices, by its `kind`.

    A TURN has its angle's cosine and sine. For a strength p, from 0 to `most`, the middle matrix is zero, and
    the last has p itself (STRENGTH) or sqrt(1 - p) (ROOT).
    """

    angle: Angle
    kind: int = TURN
    most: float = np.inf


class Varying(NamedTuple):
    """A factor of a channel whose strength varies: three transfer matrices, weighted by 1 and by `wave`."""

    qubits: tuple[int, ...]
    transfer: np.ndarray
    wave: Wave


Event: TypeAlias = Operation | Step | Placed | Varying
Measured: TypeAlias = tuple[Observable, ...] | Probs  # any resolved readout but the state


def qubits_of(event: Event) -> tuple[int, ...]:
    if isinstance(event, Turn | Flip):
        return tuple(members(support(event)))
    return event.wires if isinstance(event, Operation) else event.qubits


def narrowed(events: Iterable[Event]) -> Iterator[Event]:
    """The same, less global phases, with wide gates as steps. CNOTs gather a wide turn's parity in one qubit."""
    for event in events:
        qubits = qubits_of(event)
        if isinstance(event, Operation) and event.name == CHANNEL:
            yield from _channel(event)
        elif len(qubits) <= MOST_GATE_QUBITS or isinstance(event, Placed):
            yield from [event] if qubits else []
        elif isinstance(event, Operation):
            yield from [event] if event.name == AMPLITUDES else narrowed(event.steps())
        elif isinstance(event, Turn):
            to_z = turns_to_z(event.x, event.z)
            ladder = [Flip(1 << control, target) for control, target in pairwise(qubits)]
            yield from chain(to_z, ladder, [Turn(0, 1 << qubits[-1], event.angle)], reversed(ladder))
            yield from (turn._replace(angle=-turn.angle) for turn in to_z)


def _channel(op: Operation) -> Iterator[Placed | Varying]:
    """A placed channel, whose one control, if it has any, is a bit."""
    qubits, same = op.controls + op.qubits, np.eye(4 ** len(op.qubits))
    if len(qubits) > MOST_CHANNEL_QUBITS:
        raise LimitError(f"A channel within when() may act on {MOST_CHANNEL_QUBITS - 1} qubits at most.")

    def controlled(transfer: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return np.kron(_READS_1, transfer) + np.kron(_READS_0, otherwise) if op.controls else transfer

    if op.matrix is not None:
        yield Placed(qubits, controlled(op.matrix, same))
        return
    # In each family, A + p B + sqrt(1 - p) C is the product of I + p B and A + sqrt(1 - p) C.
    constant, linear, root = family_parts(op.word, len(op.qubits))
    for kind, base, part in (STRENGTH, same, linear), (ROOT, constant, root):
        if part.any():
            base, part = controlled(base, same), controlled(part, 0 * same)
            wave = Wave(op.angles[0], kind, strongest(op.word, len(op.qubits)))
            yield Varying(qubits, np.array([base, 0 * base, part]), wave)


class Noisy(NamedTuple):
    """`channels[k]` act once k operations have, if the last of them did.

    Each measurement of qubit q, and the last reading of it, gives 1 for 0 and 0 for 1 with `misreads[q]`.
    """

    circuit: Circuit
    channels: Mapping[int, Sequence[Placed]]
    misreads: Mapping[int, tuple[float, float]]

    def events(self) -> list[Event]:
        events: list[Event] = list(self.channels.get(0, ()))
        for count, operation in enumerate(self.circuit.operations, 1):
            events += [operation, *self.channels.get(count, ())]
        return events

    def pasts(self) -> dict[int, int]:
        """For each wire, the mask of the qubits whose first state can reach its last."""
        pasts = {q: 1 << q for q in range(self.circuit.n_qubits)}
        for qubits in map(qubits_of, self.events()):
            joined = union(pasts.get(q, 0) for q in qubits)
            for q in qubits:
                pasts[q] = joined
        return pasts


def misreading(p01: float, p10: float) -> np.ndarray:
    """What a reading along each axis gives on average, from the true expectations."""
    misread = np.diag([1.0] + [1 - p01 - p10] * 3)
    misread[1:, 0] = p10 - p01
    return misread


def causes(events: Sequence[Event], read: int) -> list[Event]:
    """The events that can reach the wires of a mask. With noise, gates that commute with a readout count."""
    kept = []
    for event in reversed(events):
        if (mask := mask_of(qubits_of(event))) & read:
            read |= mask
            kept.append(event)
    return kept[::-1]


def read_qubits(readout: Measured) -> int:
    if isinstance(readout, Probs):
        return mask_of(readout.qubits or ())
    return union(column.support for column in readout)
