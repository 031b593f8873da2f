"""Find the stretches of a circuit that are rounds, as `renewal` describes them, and lay runs of them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.terms import Term
from ketlearn.simulate.segments.branches import Branches
from ketlearn.simulate.segments.events import (
    MOST_FUSED_QUBITS,
    Block,
    Event,
    depends,
    is_gate,
    is_idle,
    is_reset,
)
from ketlearn.simulate.segments.links import Gates, Local
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.segments.reading import Shares, Tap, diagonal
from ketlearn.simulate.segments.renewal import Renewal


class Round(NamedTuple):
    """It takes the `fresh` and `kept` qubits to the `dropped` and `remaining` ones, and ends at the event `stop`."""

    fresh: list[int]
    kept: list[int]
    dropped: list[int]
    remaining: list[int]
    preparation: Local
    block: Block
    terms: list[tuple[int, Term]]
    stop: int

    def is_like(self, other: Round) -> bool:
        widths = [list(map(len, each[:4])) for each in (self, other)]
        return widths[0] == widths[1] and (self.fresh, self.preparation.key()) == (
            other.fresh,
            other.preparation.key(),
        )


def _round_at(
    events: Sequence[Event], ends: Sequence[Sequence[int]], start: int, kept: list[int]
) -> Round | None:
    """The longest from this event on, where the state holds the `kept` qubits; None if none begins there."""
    first, members = list[Operation](), list[Operation | Block]()
    qubits, busy, stop = set(kept), set(kept), start
    while not isinstance(event := events[stop], Tap) and is_gate(event):
        if len(qubits.union(event.wires)) > MOST_FUSED_QUBITS:
            break
        if isinstance(event, Operation) and busy.isdisjoint(event.wires) and not is_dense(event):
            first.append(event)
        elif depends(event) & ON_INPUTS:
            break
        else:
            members.append(event)
            busy.update(event.wires)
        qubits.update(event.wires)
        stop += 1
    dropped = qubits.intersection(wire for ended in ends[start:stop] for wire in ended)
    terms: list[tuple[int, Term]] = []
    for event in (events[k] for k in range(stop, len(events) - 1)):
        if isinstance(event, Tap):  # the last taps are read together, after the round
            if not _is_diagonal(event, qubits - dropped) or isinstance(events[stop + 1], Tap):
                break
            terms += event.terms
        elif not is_idle(event, ends[stop]) and not is_reset(event):
            break
        dropped.update(qubits.intersection(ends[stop]))
        stop += 1
    if not members or not (fresh := sorted(qubits.difference(kept))):
        return None
    preparation = Local.of([step for op in first for step in op.steps()])
    block = Block(tuple(sorted(qubits)), members)
    return Round(fresh, kept, sorted(dropped), sorted(qubits - dropped), preparation, block, terms, stop)


def _is_diagonal(tap: Tap, qubits: set[int]) -> bool:
    return bool(tap.terms) and qubits.issuperset(tap.wires) and not any(term.x for _, term in tap.terms)


def add_rounds(branches: Branches, events: Sequence[Event], ends: Sequence[Sequence[int]], start: int) -> int:
    """Lay out the like rounds that follow from this event on, and return where they end; 0 if there are none."""
    kept, rounds = sorted(q for q in branches.chain.axes if q < branches.mirror), list[Round]()
    while (found := _round_at(events, ends, start, kept)) and (not rounds or found.is_like(rounds[0])):
        rounds.append(found)
        start, kept = found.stop, found.remaining
    if rounds:
        _add(branches, rounds)
    return rounds[-1].stop if rounds else 0


def _add(branches: Branches, rounds: Sequence[Round]) -> None:
    chain, mirror, first = branches.chain, branches.mirror, rounds[0]
    chain.arrange([q + mirror for q in first.kept], first.kept)
    own = [each.preparation for each in rounds]
    program = chain.program(first.preparation, [], first.fresh)
    fresh = Gates(program, [each.inputs for each in own], [each.weights for each in own])
    blocks = [
        chain.product(each.block, each.fresh + each.kept, each.dropped + each.remaining) for each in rounds
    ]
    index = np.arange(1 << len(first.block.wires))
    read = [
        np.broadcast_arrays(
            k * len(index) + index,
            column,
            float(term.coefficient) * diagonal(term, index, each.dropped + each.remaining),
        )
        for k, each in enumerate(rounds)
        for column, term in each.terms
    ]
    shares = Shares(len(rounds) * len(index), *map(np.concatenate, zip(*read, strict=True))) if read else None
    link, remaining = Renewal(fresh, blocks, list(map(len, first[:4])), shares), rounds[-1].remaining
    chain.append(link, [*(q + mirror for q in remaining), *remaining])
