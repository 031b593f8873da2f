"""Where a qubit is only a bit: nothing later depends on its X or Y, so its digit needs half the entries."""

from collections.abc import Iterable, Sequence

import numpy as np

from ketlearn.circuit.operations import Operation
from ketlearn.circuit.steps import Flip, Turn, members
from ketlearn.simulate.noisy import Event, Placed, Varying, qubits_of

KEPT = [0, 3]  # I and Z


def classical_after(blocks: Sequence[Sequence[Event]], read: Iterable[int]) -> list[frozenset[int]]:
    """For each block of events, its qubits that later ones use only as bits."""
    coherent, later, found = set(read), set[int](), []
    for events in reversed(blocks):
        qubits = {q for event in events for q in qubits_of(event)}
        found.append(frozenset(qubits & later - coherent))
        later |= qubits
        for event in reversed(events):
            _undo(event, coherent)
    return found[::-1]


def _undo(event: Event, coherent: set[int]) -> None:
    """From the qubits whose X or Y matters after an event, to those before it."""
    if isinstance(event, Operation):
        for step in reversed(event.steps()) if not coherent.issuperset(qubits_of(event)) else ():
            _undo(step, coherent)
    elif isinstance(event, Turn):
        coherent.update(members(event.x))
    elif isinstance(event, Flip):
        coherent.update([event.target] if event.controls.bit_length() - 1 in coherent else [])
    else:
        _undo_channel(event, coherent)


def _undo_channel(event: Placed | Varying, coherent: set[int]) -> None:
    shape = (4,) * len(event.qubits)
    links = event.transfer.reshape(-1, *shape, *shape).any(axis=0)
    for axis, q in enumerate(event.qubits):
        links = links if q in coherent else links.take(KEPT, axis)
    sources = links.reshape(-1, *shape).any(axis=0)
    coherent.difference_update(event.qubits)
    coherent.update(q for axis, q in enumerate(event.qubits) if np.take(sources, [1, 2], axis).any())
