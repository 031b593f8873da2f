"""One term's expectation value as a network: the circuit's tensors, the term's, and the circuit's mirrored."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import count
from math import cos, sin

import numpy as np

from ketlearn.circuit.paulis import PAULIS
from ketlearn.circuit.steps import Flip, Step, Turn, mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.simulate.network.program import Program, Tensor

MOST_LETTERS = 3  # of a turn that is one tensor; a wider one is a tensor for each, joined by one index

_BASIS = np.eye(2)
_LETTERS = dict(zip("XYZ", PAULIS[1:], strict=True))
_CNOT = np.array([_BASIS, _LETTERS["X"]])


def network(program: Program, steps: Sequence[Step], term: Term) -> list[Tensor]:
    """A whole number in place of an angle stands for one that varies."""
    ket = _Ket(program)
    for step in steps:
        ket.apply(step)
    ends = {q: ket.wire(q) for q in sorted({*ket.wires, *members(term.support)})}
    bra = [program.mirror(tensor) for tensor in ket.tensors.values()]
    for letter, q in zip(*Turn(term.x, term.z, 0.0).spelt(), strict=True):
        ket.add(program.constant(_string(letter)[1], ket.passing(letter, [q])))
    for q in members(term.projected):
        ket.add(program.constant(_BASIS[term.ones >> q & 1], [ket.wire(q)]))
    names = defaultdict(ket.fresh.__next__, {index: ket.wire(q) for q, index in ends.items()})
    return [*ket.tensors.values(), *(tensor.renamed(names) for tensor in reversed(bra))]


@lru_cache(maxsize=256)
def _string(word: str) -> np.ndarray:
    """The identity and a Pauli string, flat. A Z has one index, and another letter its output and then its input."""
    letters = (
        [[1, 1], [1, -1]] if each == "Z" else [_BASIS.ravel(), _LETTERS[each].ravel()] for each in word
    )
    return np.array([reduce(np.kron, factors) for factors in zip(*letters, strict=True)], complex)


class _Ket:
    """A qubit keeps its index through all that is diagonal on it. Tensors merge wherever that makes none larger."""

    def __init__(self, program: Program) -> None:
        self.program, self.fresh = program, count()
        self.wires: dict[int, int] = {}
        self.tensors: dict[int, Tensor] = {}
        self._numbers, self._open, self._holders = count(), 0, defaultdict[int, list[int]](list)

    def wire(self, qubit: int) -> int:
        if qubit not in self.wires:
            self.wires[qubit] = index = next(self.fresh)
            self._open |= 1 << index
            self.add(self.program.constant(_BASIS[0], [index]))
        return self.wires[qubit]

    def passing(self, word: str, qubits: Sequence[int]) -> list[int]:
        """The indices of the next tensor, as `_string` orders them."""
        indices = []
        for letter, q in zip(word, qubits, strict=True):
            old = self.wire(q)
            if letter != "Z":
                self.wires[q] = next(self.fresh)
                self._open ^= 1 << old | 1 << self.wires[q]
                indices.append(self.wires[q])
            indices.append(old)
        return indices

    def apply(self, step: Step) -> None:
        program = self.program
        if isinstance(step, Flip):
            word, entries = ("ZX", _CNOT) if step.controls else ("X", _CNOT[1])
            qubits = (*members(step.controls), step.target)
            self.add(program.constant(entries, self.passing(word, qubits)))
            return
        (word, qubits), angle, choice = step.spelt(), step.angle, next(self.fresh)
        if isinstance(angle, int):
            shares = program.turn(angle, choice)
        else:
            shares = program.constant(np.array([cos(angle / 2), sin(angle / 2)]), [choice])
        whole = len(word) if len(word) <= MOST_LETTERS else 1
        self._open |= (whole < len(word)) << choice
        indices = self.passing(word[:whole], qubits[:whole])
        strings = program.constant(_string(word[:whole]) * [[1], [-1j]], [choice, *indices])
        self.add(program.contract(strings, shares, mask_of(indices) | self._open))
        for letter, q in zip(word[whole:], qubits[whole:], strict=True):
            self._open ^= (q == qubits[-1]) << choice
            self.add(program.constant(_string(letter), [choice, *self.passing(letter, [q])]))

    def add(self, tensor: Tensor) -> None:
        holders = self._holders
        for number in dict.fromkeys(number for index in tensor.strides for number in holders[index]):
            other = self.tensors[number]
            alone = mask_of(index for index in tensor.strides if holders[index] == [number])
            kept = (tensor.indices | other.indices) & ~(alone & ~self._open)
            if kept.bit_count() <= max(len(tensor.strides), len(other.strides)):
                for index in self.tensors.pop(number).strides:
                    holders[index].remove(number)
                tensor = self.program.contract(tensor, other, kept)
        self.tensors[number := next(self._numbers)] = tensor
        for index in tensor.strides:
            holders[index].append(number)
