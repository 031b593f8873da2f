"""A dynamic circuit rewritten so that its measurements can wait until the end.

A measured qubit becomes its bit: from then on it is only ever used diagonally, as a control is. If the circuit
goes on to turn that qubit, it gets a copy to turn. A reset leaves the old qubit behind, and takes a fresh one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import Case, Condition, bit_on
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import (
    CHANNEL,
    DENSE,
    DIAGONAL,
    EVOLVE,
    MEASURE,
    NOT_UNITARY,
    RESET,
    Operation,
)
from ketlearn.circuit.readouts import Probs, Wished
from ketlearn.circuit.steps import Turn, mask_of, members
from ketlearn.circuit.terms import Term

DEPHASING = np.diag([1.0, 0, 0, 1])


class Deferral:
    """`circuit` and `readout` give the same values with no measurement, reset or condition.

    Channels stay, with controls in place of their conditions. `places` maps each wire to the qubit where it ends.
    For a `mixed` state it adds channels of its own where they save qubits, and no condition takes two controls.
    """

    def __init__(
        self, circuit: Circuit, readout: tuple[Observable, ...] | Probs, mixed: bool = False
    ) -> None:
        self.circuit, self._mixed = circuit.copy(()), mixed
        self.places = {q: q for q in range(circuit.n_qubits)}
        self._flags: dict[tuple[Case, ...], int] = {}  # the qubit that holds each longer condition
        self._held: dict[int, int] = {}  # for each measured qubit, the last time that its bits are used
        terms = [] if isinstance(readout, Probs) else [term for each in readout for term in each.terms]
        read = (readout.qubits or ()) if isinstance(readout, Probs) else _wires(t.support for t in terms)
        self._last_use = {wire: k for k, op in enumerate(circuit.operations) for wire in op.wires}
        self._last_use |= dict.fromkeys(read, len(circuit.operations))
        for self._time, op in enumerate(circuit.operations):
            self._add(op)
        self._time = len(circuit.operations)
        self._separate(read, _wires(term.x for term in terms))
        moved = cache(lambda mask: mask_of(self.places[wire] for wire in members(mask)))
        self.readout = (
            Probs.on(self.places[wire] for wire in read)
            if isinstance(readout, Probs)
            else like(readout, ([Term(t.coefficient, *map(moved, t[1:])) for t in c.terms] for c in readout))
        )

    def _add(self, op: Operation) -> None:
        if op.name == RESET and op.condition is None:
            self.places[op.qubits[0]] = self._fresh()
            return
        if op.bit is not None and op.condition is None:
            self.places[op.bit] = place = self.places[op.qubits[0]]
            self._held[place] = max(self._held.get(place, 0), self._last_use[op.bit])
            return
        tested = [self.places[bit] for bit in op.condition.wires] if op.condition is not None else []
        for wire in op.controls + op.qubits:
            if (place := self.places[wire]) in self._held and (place in tested or _turns(op, wire)):
                self._release(wire)
        qubits, controls = (tuple(self.places[wire] for wire in each) for each in (op.qubits, op.controls))
        gates = [op._replace(qubits=qubits, controls=controls, condition=None)]
        if op.name in (MEASURE, RESET):
            pair = qubits[0], self._fresh()
            gates = [_cnot(*pair), _cnot(*pair[::-1])][: 1 if op.name == MEASURE else 2]
            self.places |= {} if op.bit is None else {op.bit: pair[1]}
        for case in [()] if op.condition is None else self._cases(op.condition):
            self._where(case, gates)

    def _cases(self, condition: Condition) -> Sequence[Case]:
        """The condition as the values of some qubits: one case, or none if it never holds."""
        if condition.cases not in self._flags:
            cases = condition.replaced(lambda bit: bit_on(self.places[bit])).cases
            if len(cases) <= 1 and not (self._mixed and cases and len(cases[0]) > 1):
                return cases
            self._flags[condition.cases] = flag = self._fresh()
            for case in cases:
                self._where(case, [Operation("x", (), (flag,))])
        return [((self._flags[condition.cases], 1),)]

    def _where(self, case: Case, gates: Iterable[Operation]) -> None:
        flips = [Operation("x", (), (q,)) for q, value in case if not value]
        controls = tuple(q for q, _ in case)
        controlled = (op._replace(controls=controls + op.controls) if case else op for op in gates)
        self.circuit.operations += [*flips, *controlled, *flips]

    def _separate(self, read: Iterable[int], turned: Iterable[int]) -> None:
        """Give each wire that is read a qubit of its own."""
        for wire in turned:
            if self.places[wire] in self._held:
                self._release(wire)
        taken = set()
        for wire in read:
            if self.places[wire] in taken:
                self._copy(wire)
            taken.add(self.places[wire])

    def _release(self, wire: int) -> None:
        """Let a measured qubit be turned."""
        if self._mixed and self._held[place := self.places[wire]] < self._time:
            self.circuit.operations.append(Operation(CHANNEL, (), (place,), matrix=DEPHASING))
            del self._held[place]
        else:
            self._copy(wire)

    def _copy(self, wire: int) -> None:
        self.circuit.operations.append(_cnot(self.places[wire], copy := self._fresh()))
        self.places[wire] = copy

    def _fresh(self) -> int:
        self.circuit.n_qubits += 1
        return self.circuit.n_qubits - 1


def like(readout: tuple[Observable, ...], columns: Iterable[Iterable[Term]]) -> tuple[Observable, ...]:
    """Other observables, with the same kernel's wish if there is one."""
    observables = tuple(Observable(tuple(terms)) for terms in columns)
    if isinstance(readout, Wished):
        observables = Wished(observables)
        observables.wish = readout.wish
    return observables


def _cnot(control: int, target: int) -> Operation:
    return Operation("cnot", (), (control, target))


def _wires(masks: Iterable[int]) -> list[int]:
    return sorted({wire for mask in set(masks) for wire in members(mask)})


def _turns(op: Operation, wire: int) -> bool:
    """Whether the operation may change what this wire would read."""
    if wire in op.controls or op.name in (MEASURE, DIAGONAL):
        return False
    if op.name == EVOLVE and op.word:
        return any(word[op.qubits.index(wire)] in "XY" for word in op.word.split())
    if op.name in DENSE or op.name in NOT_UNITARY:
        return True
    steps = op._replace(controls=()).steps()
    return any(step.x >> wire & 1 if isinstance(step, Turn) else step.target == wire for step in steps)
