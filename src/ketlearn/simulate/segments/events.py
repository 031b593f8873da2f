"""A request as a list of events: the operations that can reach the readout, and the points where it is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, MEASURE, RESET, Operation
from ketlearn.circuit.readouts import Probs, State
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.simulate.noisy import misreading
from ketlearn.simulate.request import Request
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.segments.reading import Tap
from ketlearn.simulate.structure import union

MOST_FUSED_QUBITS = 8


class Block(NamedTuple):
    """Gates that are applied as one matrix."""

    wires: tuple[int, ...]
    members: Sequence[Operation | Block]


Event: TypeAlias = Operation | Block | Tap


def depends(event: Operation | Block) -> int:
    return union(map(depends, event.members) if isinstance(event, Block) else map(dependence, event.angles))


def is_gate(event: Event) -> bool:
    return not isinstance(event, Tap) and (
        isinstance(event, Block) or not (event.is_dynamic or event.name == AMPLITUDES)
    )


def is_reset(event: Event) -> bool:
    """Whether it resets its qubit in every branch."""
    return isinstance(event, Operation) and event.name == RESET and event.condition is None


def events_of(request: Request) -> list[Event]:
    """A term on one measured bit is read from its qubit, just before; so the bit need not be kept."""
    readout, noise = request.readout, request.channels or {}
    if isinstance(readout, State):
        return list(request.circuit.operations)
    by_support: dict[int, list[tuple[int, Term]]] = defaultdict(list)
    for column, observable in enumerate(() if isinstance(readout, Probs) else readout):
        for term in observable.terms:
            by_support[term.support].append((column, term))
    events: list[Event] = [
        Operation(CHANNEL, (), each.qubits, matrix=each.transfer) for each in noise.get(0, ())
    ]
    for count, op in enumerate(request.circuit.operations, 1):
        if op.bit is not None and op.condition is None and (terms := by_support.pop(1 << op.bit, None)):
            events.append(
                Tap(list(_on_qubit(terms, op.qubits[0], *request.misreads.get(op.qubits[0], (0, 0)))))
            )
        events.append(op)
        for qubits, transfer in noise.get(count, ()):
            events.append(Operation(CHANNEL, (), qubits, matrix=transfer, condition=op.condition))
    taps = (
        [Tap(outcomes=readout.qubits or ())]
        if isinstance(readout, Probs)
        else list(map(Tap, by_support.values()))
    )
    for q in sorted({wire for tap in taps for wire in tap.wires} & request.misreads.keys()):
        events.append(Operation(CHANNEL, (), (q,), matrix=misreading(*request.misreads[q])))
    return _seen([*events, *taps])


def _on_qubit(
    terms: Iterable[tuple[int, Term]], q: int, p01: float, p10: float
) -> Iterator[tuple[int, Term]]:
    for column, term in terms:
        for share, _, z, _, _ in term.paulis():
            yield column, Term(share * (p10 - p01 if z else 1))
            if z:
                yield column, Term(share * (1 - p01 - p10), z=1 << q)


def _seen(events: Sequence[Event]) -> list[Event]:
    """Those that can reach a tap. What a reset throws away matters no more."""
    kept, needed = [], set[int]()
    for event in reversed(events):
        if is_reset(event):
            kept += [event] if event.wires[0] in needed else []
            needed.discard(event.wires[0])
        elif isinstance(event, Tap) or not needed.isdisjoint(_written(event)):
            kept.append(event)
            needed.update(event.wires)
    return kept[::-1]


def _written(event: Operation | Block) -> Iterable[int]:
    bit = event.bit if isinstance(event, Operation) else None
    return (wire for wire in event.wires if wire < FIRST_BIT or wire == bit)


def depth_first(events: Sequence[Event]) -> list[Event]:
    """Each tap right after the events that it needs, so that few qubits are in use at once."""
    last: dict[int, int] = {}
    follows = []
    for k, event in enumerate(events):
        follows.append([last[wire] for wire in event.wires if wire in last])
        last.update(dict.fromkeys(event.wires, k))
    done: dict[int, Event] = {}
    stack = [k for k, event in enumerate(events) if isinstance(event, Tap)][::-1]
    while stack:
        if waiting := [k for k in follows[stack[-1]] if k not in done]:
            stack.append(waiting[0])
        else:
            done.setdefault(k := stack.pop(), events[k])
    return list(done.values())


def postselected(events: Sequence[Event]) -> dict[int, int]:
    """The bits on which every term has the same projector, with its value. No other outcome is needed."""
    taps = [event for event in events if isinstance(event, Tap)]
    terms = [term for tap in taps for _, term in tap.terms]
    common = terms[0].projected if terms else 0
    for term in terms:
        common &= term.projected & ~(term.ones ^ terms[0].ones)
    return {wire: terms[0].ones >> wire & 1 for wire in members(common) if wire >= FIRST_BIT}


def lifetimes(events: Sequence[Event]) -> list[list[int]]:
    """For each event, the wires that hold nothing of use once it is over."""
    needed: set[int] = set()
    ends = []
    for event in reversed(events):
        if is_reset(event):
            needed.discard(event.wires[0])
            ends.append(list(event.wires))
        else:
            ends.append([wire for wire in event.wires if wire not in needed])
            needed.update(event.wires)
    return ends[::-1]


def is_idle(event: Event, ended: Sequence[int]) -> bool:
    """Whether it is a measurement after which neither the qubit nor the bit is of use."""
    return isinstance(event, Operation) and event.name == MEASURE and {event.bit, *event.qubits} <= set(ended)


def fused(events: Iterable[Event], allowed: int) -> Iterator[Event]:
    """Runs of gates that use only the `allowed` kinds of symbol, as blocks where one matrix costs less."""
    group: list[Operation | Block] = []
    wires: set[int] = set()
    for event in events:
        if isinstance(event, Tap) or not is_gate(event) or depends(event) & ~allowed:
            yield from [*_joined(group, wires), event]
            group, wires = [], set()
            continue
        if len(wires.union(event.wires)) > MOST_FUSED_QUBITS:
            yield from _joined(group, wires)
            group, wires = [], set()
        group.append(event)
        wires.update(event.wires)
    yield from _joined(group, wires)


def _joined(group: Sequence[Operation | Block], wires: set[int]) -> Sequence[Operation | Block]:
    """Costs are in entries of a matrix for each amplitude. Ending a program for a dense gate costs about 100."""
    dense = [len(each.wires) for each in group if isinstance(each, Block) or is_dense(each)]
    apart = sum(2**width + 100 for width in dense) + 2 * len(group)
    pays = dense and len(group) > 1 and len(wires) <= MOST_FUSED_QUBITS and 2 ** len(wires) < apart
    return [Block(tuple(sorted(wires)), group)] if pays else group
