"""exp(-i t H), cut into the smallest factors that commute with each other."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.checks import MOST_QUBITS, qubit_tuple
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import EVOLVE, PAULI_ROT, Operation
from ketlearn.circuit.steps import Turn, members
from ketlearn.errors import KetlearnError


def evolutions(hamiltonian: Any, time: Angle, n_qubits: int = MOST_QUBITS) -> Iterator[Operation]:
    """A term that commutes with all others is a turn."""
    if not isinstance(hamiltonian, Observable):
        raise KetlearnError(
            f"evolve takes an observable, or a matrix and its qubits, not {hamiltonian!r:.60}."
        )
    if hamiltonian.support >> FIRST_BIT:
        raise KetlearnError("evolve: a Hamiltonian cannot hold a measured bit; use when().")
    qubit_tuple(members(hamiltonian.support), "evolve", n_qubits)
    shares: dict[tuple[int, int], Angle] = {}
    for string in (string for term in hamiltonian.terms for string in term.paulis()):
        shares[string.x, string.z] = shares.get((string.x, string.z), 0.0) + string.coefficient
    strings = [Turn(x, z, share) for (x, z), share in shares.items() if dependence(share) or share != 0]
    for group in _clashing(strings):
        if len(group) == 1:
            word, qubits = group[0].spelt()
            angle = 2 * group[0].angle * time
            yield (
                Operation(PAULI_ROT, (angle,), qubits, word=word)
                if word
                else Operation("gphase", (-angle / 2,), ())
            )
            continue
        qubits = tuple(members(np.bitwise_or.reduce([x | z for x, z, _ in group], dtype=object)))
        words = ("".join("IXZY"[(x >> q & 1) + 2 * (z >> q & 1)] for q in qubits) for x, z, _ in group)
        yield Operation(EVOLVE, (time, *(string.angle for string in group)), qubits, word=" ".join(words))


def _clashing(strings: Sequence[Turn]) -> Iterator[list[Turn]]:
    """Groups of strings, each of which commutes with all outside it. A set of strings is a mask of them."""
    with_x: dict[int, int] = {}
    with_z: dict[int, int] = {}
    for k, (x, z, _) in enumerate(strings):
        for holders, mask in ((with_x, x), (with_z, z)):
            for q in members(mask):
                holders[q] = holders.get(q, 0) | 1 << k
    left = (1 << len(strings)) - 1
    while left:
        group = members(left & -left)
        left &= left - 1
        for k in group:
            clashes = 0
            for holders, mask in ((with_z, strings[k].x), (with_x, strings[k].z)):
                for q in members(mask) if left else ():
                    clashes ^= holders.get(q, 0)
            group += members(clashes & left)
            left &= ~clashes
        yield [strings[k] for k in sorted(group)]
