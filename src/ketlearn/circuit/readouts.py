"""What is read from a circuit: expectation values, probabilities or the state."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ketlearn import schema
from ketlearn.circuit import checks, matrices
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS, Condition, wire_name
from ketlearn.circuit.expressions import Angle, Expression, dependence
from ketlearn.circuit.steps import mask_of, members, subsets
from ketlearn.circuit.synthesis import index_mask, walsh
from ketlearn.errors import KetlearnError, LimitError

if TYPE_CHECKING:
    from ketlearn.circuit.circuit import Circuit

MOST_EXPANDED_PROJECTOR_QUBITS = 16


class Term(NamedTuple):
    """A coefficient, times a Pauli string (masks as in `Turn`), times a projector.

    The projector is on the qubits of `projected` reading 1 where `ones` is set and 0 elsewhere.
    """

    coefficient: Angle
    x: int = 0
    z: int = 0
    projected: int = 0
    ones: int = 0

    @property
    def support(self) -> int:
        return self.x | self.z | self.projected

    def paulis(self) -> list[Term]:
        """The same operator as a sum of plain Pauli strings."""
        width = self.projected.bit_count()
        if width > MOST_EXPANDED_PROJECTOR_QUBITS:
            raise LimitError(
                f"A projector on {width} qubits is too wide to write as Pauli strings; "
                f"the limit is {MOST_EXPANDED_PROJECTOR_QUBITS}."
            )
        share = self.coefficient / 2**width
        return [
            Term(share * (-1) ** (s & self.ones).bit_count(), self.x, self.z | s)
            for s in subsets(self.projected)
        ]

    def __str__(self) -> str:
        factors = [
            f"{' XZY'[(self.x >> q & 1) + 2 * (self.z >> q & 1)]}({wire_name(q)})"
            for q in members(self.x | self.z)
        ]
        if qubits := members(self.projected):
            names = ", ".join(map(wire_name, qubits))
            factors.append(f"Projector({[self.ones >> q & 1 for q in qubits]}, [{names}])")
        share = f"({self.coefficient})" if dependence(self.coefficient) else f"{self.coefficient:g}"
        return (f"{share} * " * (share != "1") + " @ ".join(factors)) if factors else share


@dataclass(frozen=True)
class Observable:
    """A real sum of terms, built from `X`, `Y`, `Z`, `Hermitian` and `Projector` with `@`, `+` and `*`."""

    terms: tuple[Term, ...]
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    def __add__(self, other: Observable | Angle) -> Observable:
        if isinstance(other, Expression):
            return Observable((*self.terms, Term(other)))
        if isinstance(other, numbers.Real):
            constant = checks.real_number(other, "A constant in an observable")
            return Observable((*self.terms, Term(constant))) if constant else self
        return Observable(self.terms + other.terms) if isinstance(other, Observable) else NotImplemented

    def __mul__(self, factor: Angle) -> Observable:
        if isinstance(factor, Observable):
            raise KetlearnError("Use @ for a product of observables.")
        if not isinstance(factor, Expression):
            factor = checks.real_number(factor, "The coefficient of an observable")
        return Observable(tuple(t._replace(coefficient=t.coefficient * factor) for t in self.terms))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Observable:
        return self * -1

    def __sub__(self, other: Observable | float) -> Observable:
        return self + -other

    def __rsub__(self, other: float) -> Observable:
        return -self + other

    def __truediv__(self, divisor: float) -> Observable:
        return self * (1 / divisor)

    def __matmul__(self, other: Observable) -> Observable:
        if not isinstance(other, Observable):
            return NotImplemented
        if shared := self.support & other.support:
            raise KetlearnError(
                f"Both sides of @ act on qubit {members(shared)[0]}; "
                "a product of observables needs different qubits on each side."
            )
        if (count := len(self.terms) * len(other.terms)) > checks.MOST_TERMS:
            raise LimitError(
                f"A product of observables may have {checks.MOST_TERMS:,} terms at most, not {count:,}."
            )
        return Observable(
            tuple(
                Term(
                    a.coefficient * b.coefficient,
                    a.x | b.x,
                    a.z | b.z,
                    a.projected | b.projected,
                    a.ones | b.ones,
                )
                for a in self.terms
                for b in other.terms
            )
        )

    @property
    def support(self) -> int:
        mask = 0
        for term in self.terms:
            mask |= term.support
        return mask

    def __repr__(self) -> str:
        return " + ".join(map(str, self.terms)) or "0"


def wire_tuple(wires: Any, user: str) -> tuple[int, ...]:
    """One or several of qubits and measured bits."""
    if not isinstance(wires, Condition | list | tuple):
        return checks.qubit_tuple(wires, user)
    listed = [wires] if isinstance(wires, Condition) else wires
    checks.qubit_tuple([each for each in listed if not isinstance(each, Condition)], user)
    found = tuple(each.bit if isinstance(each, Condition) else int(each) for each in listed)
    if None in found or len(set(found)) < len(found):
        raise KetlearnError(f"{user} reads measured bits themselves, each once, not {wires!r}.")
    return found  # type: ignore[return-value]


def _bit(qubit: int, user: str) -> int:
    return mask_of(checks.qubit_tuple([qubit], user))


def X(qubit: int) -> Observable:
    """The Pauli X observable."""
    return Observable((Term(1.0, x=_bit(qubit, "X")),))


def Y(qubit: int) -> Observable:
    """The Pauli Y observable."""
    return Observable((Term(1.0, _bit(qubit, "Y"), _bit(qubit, "Y")),))


def Z(qubit: int | Condition) -> Observable:
    """The Pauli Z observable. On a measured bit, it is 1 for 0 and -1 for 1."""
    return Observable((Term(1.0, z=mask_of(wire_tuple([qubit], "Z"))),))


def Projector(bits: Any, qubits: Any) -> Observable:
    """The probability that `qubits` read `bits`, given as 0s and 1s or as a string."""
    qubits = wire_tuple(qubits, "Projector")
    listed = bits if np.iterable(bits) else [bits]
    values = [{"0": 0, "1": 1}.get(bit, bit) if isinstance(bit, str) else bit for bit in listed]
    if len(values) != len(qubits) or any(bit not in (0, 1) for bit in values):
        raise KetlearnError(f"Projector: {len(qubits)} qubits need as many 0s and 1s, not {bits!r}.")
    ones = mask_of(q for q, bit in zip(qubits, values, strict=True) if bit)
    return Observable((Term(1.0, projected=mask_of(qubits), ones=ones),))


def Hermitian(matrix: Any, qubits: Any) -> Observable:
    """A Hermitian matrix. The first of `qubits` is the high bit of its indices."""
    qubits = checks.qubit_tuple(qubits, "Hermitian")
    array = matrices.hermitian(matrix, len(qubits), "Hermitian", checks.MOST_MATRIX_QUBITS)
    largest = np.abs(array).max()
    index = np.arange(len(array))
    x, z = index[:, None], index[None, :]
    traces = walsh(array[z, z ^ x]) * np.array([1, 1j, -1, -1j])[np.bitwise_count(x & z) % 4]
    shares = traces.real / len(array)
    masks = [index_mask(k, qubits) for k in range(len(array))]
    kept = np.argwhere(np.abs(shares) > 1e-17 * largest)
    terms = [Term(float(shares[i, j]), masks[i], masks[j]) for i, j in kept]
    # A zero term keeps every named qubit in the support, where range and overlap checks look.
    unnamed = mask_of(qubits) & ~Observable(tuple(terms)).support
    return Observable(tuple(terms + ([Term(0.0, z=unnamed)] if unnamed else [])))


@dataclass(frozen=True, init=False)
class Probs:
    """The probabilities of `qubits`, the first as the high bit; by default the measured qubits, or all."""

    qubits: tuple[int, ...] | None

    def __init__(self, qubits: Any = None) -> None:
        object.__setattr__(self, "qubits", None if qubits is None else wire_tuple(qubits, "Probs"))

    @classmethod
    def on(cls, wires: Iterable[int]) -> Probs:
        """For wires that are already checked, bits among them."""
        object.__setattr__(probs := cls(), "qubits", tuple(wires))
        return probs


@dataclass(frozen=True)
class State:
    """The complex state vector, with qubit 0 as the high bit."""


class Wish(NamedTuple):
    """A kernel's `method` and `max_bond`. They travel with its readout, and so through any wrapper."""

    method: str = "auto"
    max_bond: int | None = None


@dataclass(frozen=True)
class Overlap(State):
    """A state that is wanted only for its overlaps with other rows'. A back end may treat it as `State()`."""

    wish: Wish


class Wished(tuple[Observable, ...]):
    """Observables, with a kernel's wish."""

    wish: Wish


Readout: TypeAlias = Observable | Sequence[Observable] | Probs | State
# A readout checked against a circuit: an observable a column, probabilities of listed qubits, or the state.
Resolved: TypeAlias = tuple[Observable, ...] | Probs | State


def resolve(readout: Readout, circuit: Circuit) -> tuple[Resolved, tuple[int, ...]]:
    """Check a readout against a circuit. Return it in one form, with the shape of one row's output."""
    if isinstance(readout, State):
        return readout, (2**circuit.n_qubits,)
    if isinstance(readout, Probs):
        listed = (circuit.measured or range(circuit.n_qubits)) if readout.qubits is None else readout.qubits
        _check_wires(listed, "Probs", circuit)
        return Probs.on(listed), (2 ** len(listed),)
    columns = tuple(readout) if isinstance(readout, Iterable) else (readout,)
    columns = readout if isinstance(readout, Wished) else columns
    if not columns or not all(isinstance(column, Observable) for column in columns):
        raise KetlearnError(
            f"A readout is an observable such as Z(0), a list of them, Probs() or State(), not {readout!r}."
        )
    for column in columns:
        _check_wires(members(column.support), "readout", circuit)
    return columns, () if isinstance(readout, Observable) else (len(columns),)


def _check_wires(wires: Sequence[int], user: str, circuit: Circuit) -> None:
    checks.qubit_tuple([wire for wire in wires if wire < FIRST_BIT], user, circuit.n_qubits)
    if (last := max(wires, default=0)) >= FIRST_BIT + circuit.n_bits:
        raise KetlearnError(f"{user}: the bit {wire_name(last)} is never measured in this circuit.")


FACTORS = {"X": (1, 0, 0, 0), "Y": (1, 1, 0, 0), "Z": (0, 1, 0, 0), "0": (0, 0, 1, 0), "1": (0, 0, 1, 1)}


def spelled(term: Term) -> list[Any]:
    """A term as it is stored: its coefficient, a letter of FACTORS for each qubit, and those qubits."""
    letters, qubits = {bits: letter for letter, bits in FACTORS.items()}, members(term.support)
    word = "".join(letters[tuple(mask >> q & 1 for mask in term[1:])] for q in qubits)  # type: ignore[index]
    return [term.coefficient, word, qubits]


def _from_spelling(coefficient: float, word: str, qubits: list[int]) -> Term:
    factors = list(zip(checks.qubit_tuple(qubits, "a readout", FIRST_BIT + MOST_BITS), word, strict=True))
    return Term(coefficient, *(mask_of(q for q, letter in factors if FACTORS[letter][k]) for k in range(4)))


READOUT = schema.instance(Observable, Probs, State) | schema.each(
    schema.instance(Observable), container=(list, tuple, np.ndarray)
)
QUBITS = schema.each(schema.whole(0, checks.MOST_QUBITS - 1), container=tuple)
schema.declare(State)
WIRES = schema.each(schema.whole(0, FIRST_BIT + MOST_BITS - 1), container=tuple).that(
    "each once", lambda wires: len(set(wires)) == len(wires)
)
schema.declare(
    Probs,
    settings={"qubits": schema.NONE | WIRES},
    build=lambda qubits: Probs() if qubits is None else Probs.on(qubits),
)
schema.declare(
    Observable,
    settings={"terms": schema.each(schema.row(schema.REAL, schema.TEXT, schema.instance(list)))},
    parts=lambda observable: {"terms": list(map(spelled, observable.terms))},
    build=lambda terms: Observable(tuple(_from_spelling(*term) for term in terms)),
)
