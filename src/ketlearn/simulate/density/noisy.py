"""A circuit with its noise in place, and what can influence what in it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.operations import AMPLITUDES, Operation
from ketlearn.circuit.readouts import Observable, Probs
from ketlearn.circuit.steps import Flip, Step, Turn, mask_of, members, support, turns_to_z
from ketlearn.simulate.structure import union

MOST_GATE_QUBITS = 3


class Placed(NamedTuple):
    """A channel's transfer matrix, on qubits."""

    qubits: tuple[int, ...]
    transfer: np.ndarray


Event: TypeAlias = Operation | Step | Placed
Measured: TypeAlias = tuple[Observable, ...] | Probs  # any resolved readout but the state


def qubits_of(event: Event) -> tuple[int, ...]:
    if isinstance(event, Turn | Flip):
        return tuple(members(support(event)))
    return event.controls + event.qubits if isinstance(event, Operation) else event.qubits


def narrowed(events: Iterable[Event]) -> Iterator[Event]:
    """The same, less global phases, with wide gates as steps. CNOTs gather a wide turn's parity in one qubit."""
    for event in events:
        qubits = qubits_of(event)
        if len(qubits) <= MOST_GATE_QUBITS or isinstance(event, Placed):
            yield from [event] if qubits else []
        elif isinstance(event, Operation):
            yield from [event] if event.name == AMPLITUDES else narrowed(event.steps())
        elif isinstance(event, Turn):
            to_z = turns_to_z(event.x, event.z)
            ladder = [Flip(1 << control, target) for control, target in pairwise(qubits)]
            yield from chain(to_z, ladder, [Turn(0, 1 << qubits[-1], event.angle)], reversed(ladder))
            yield from (turn._replace(angle=-turn.angle) for turn in to_z)


class Noisy(NamedTuple):
    """`channels[k]` act once k operations have. Qubit q reads 1 for 0, and 0 for 1, with `misreads[q]`."""

    circuit: Circuit
    channels: Mapping[int, Sequence[Placed]]
    misreads: Mapping[int, tuple[float, float]]

    def events(self) -> list[Event]:
        events: list[Event] = list(self.channels.get(0, ()))
        for count, operation in enumerate(self.circuit.operations, 1):
            events += [operation, *self.channels.get(count, ())]
        return events

    def pasts(self) -> list[int]:
        """For each qubit, the mask of those whose first state can reach its last."""
        pasts = [1 << q for q in range(self.circuit.n_qubits)]
        for qubits in map(qubits_of, self.events()):
            joined = union(pasts[q] for q in qubits)
            for q in qubits:
                pasts[q] = joined
        return pasts


def causes(events: Sequence[Event], read: int) -> list[Event]:
    """The events that can reach the qubits of a mask. With noise, gates that commute with a readout count."""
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
