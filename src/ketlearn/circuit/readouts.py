"""What is read from a circuit: expectation values, probabilities, density matrices or the state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ketlearn import schema
from ketlearn.circuit import checks
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS, Condition, wire_name
from ketlearn.circuit.expressions import Expression
from ketlearn.circuit.observables import Observable, chance_of, owners_of, wire_tuple
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.synthesis import index_mask
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError

if TYPE_CHECKING:
    from ketlearn.circuit.circuit import Circuit

MOST_PROJECTED_PROBS = 4  # in a list, the outcomes of so few qubits join the observables, and share their run


@dataclass(frozen=True, init=False)
class Probs:
    """A readout: the probability of each bit string of k qubits, as `2**k` columns.

    Parameters
    ----------
    qubits : sequence of int or Condition, default=None
        The qubits, or measured bits, with the first as the high bit. By default the circuit's `measured` qubits
        or, if it has none, all of them.

    Examples
    --------
    >>> kl.compile(kl.Circuit(2).h(0), kl.Probs())().round(6)  # 00, 01, 10 and 11
    array([[0.5, 0. , 0.5, 0. ]])
    """

    qubits: tuple[int, ...] | None
    owners: frozenset[int] = field(default=frozenset(), compare=False, repr=False)  # of its measured bits

    def __init__(self, qubits: Any = None) -> None:
        object.__setattr__(self, "qubits", None if qubits is None else wire_tuple(qubits, "Probs"))
        object.__setattr__(self, "owners", owners_of(qubits))

    @classmethod
    def on(cls, wires: Iterable[int]) -> Probs:
        """For wires that are already checked, bits among them."""
        object.__setattr__(probs := cls(), "qubits", tuple(wires))
        return probs


@dataclass(frozen=True)
class State:
    """A readout: the complex state vector, with qubit 0 as the high bit. Shots and noise cannot give it.

    Examples
    --------
    >>> state = kl.compile(kl.Circuit(1).h(0).s(0), kl.State())()
    >>> np.allclose(state, np.array([[1, 1j]]) / np.sqrt(2))
    True
    """


@dataclass(frozen=True, init=False)
class DensityMatrix:
    """A readout: the complex density matrix of k qubits, of shape `(2**k, 2**k)` for each row.

    Parameters
    ----------
    qubits : sequence of int, default=None
        The qubits, with the first as the high bit of the matrix's indices. By default, all of them.

    Examples
    --------
    >>> bell = kl.Circuit(2).h(0).cnot(0, 1)
    >>> np.allclose(kl.compile(bell, kl.DensityMatrix([0]))(), np.eye(2) / 2)
    True
    """

    qubits: tuple[int, ...] | None

    def __init__(self, qubits: Any = None) -> None:
        listed = None if qubits is None else checks.qubit_tuple(qubits, "DensityMatrix")
        object.__setattr__(self, "qubits", listed)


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


Part: TypeAlias = Observable | Probs | DensityMatrix


@dataclass(frozen=True, eq=False)
class Combination:
    """Checked parts side by side, which no back end takes as they are. `transforms/combined.py` reads them.

    A density matrix gives two real columns for each entry. With `is_complex`, the output joins them.
    """

    parts: tuple[Part, ...]
    is_complex: bool = False

    @property
    def columns(self) -> int:
        return sum(map(columns_of, self.parts))

    @property
    def observables(self) -> list[Observable]:
        return [part for part in self.parts if isinstance(part, Observable)]


def columns_of(part: Part) -> int:
    if isinstance(part, Observable):
        return 1
    side = 1 << len(part.qubits or ())
    return side if isinstance(part, Probs) else 2 * side * side


Readout: TypeAlias = Part | State | Condition | Sequence[Observable | Probs | Condition]
# What a back end takes: a plain observable a column, probabilities of listed qubits, or the state.
Resolved: TypeAlias = tuple[Observable, ...] | Probs | State


def resolve(readout: Readout, circuit: Circuit) -> tuple[Resolved | Combination, tuple[int, ...]]:
    """Check a readout against a circuit. Return it in one form, with the shape of one row's output."""
    if isinstance(readout, State):
        return readout, (2**circuit.n_qubits,)
    if isinstance(readout, DensityMatrix):
        qubits = range(circuit.n_qubits) if readout.qubits is None else readout.qubits
        _check_wires(qubits, "DensityMatrix", circuit)
        return Combination((DensityMatrix(qubits),), True), (2 ** len(qubits),) * 2
    if isinstance(readout, Probs):
        probs = _checked_probs(readout, circuit)
        return probs, (columns_of(probs),)
    is_list = isinstance(readout, Iterable) and not isinstance(readout, str)
    items: Any = readout if is_list else [readout]
    parts = tuple(part for item in items for part in _checked_parts(item, circuit))
    combination = Combination(parts)
    if not parts:
        raise KetlearnError("A readout is one or more columns, but this list is empty.")
    shape = (combination.columns,) if is_list else ()
    if len(plain := tuple(each for each in combination.observables if each.is_plain)) < len(parts):
        return combination, shape
    return readout if isinstance(readout, Wished) else plain, shape


def is_complex(readout: Resolved | Combination) -> bool:
    return isinstance(readout, State) or (isinstance(readout, Combination) and readout.is_complex)


def expressions_of(readout: Resolved | Combination) -> list[Expression]:
    """Its coefficients and entries that are not numbers."""
    parts = readout.observables if isinstance(readout, Combination) else []
    return [each for part in parts for each in part.expressions]


def _checked_probs(probs: Probs, circuit: Circuit) -> Probs:
    listed = (circuit.measured or range(circuit.n_qubits)) if probs.qubits is None else probs.qubits
    _check_wires(listed, "Probs", circuit, probs.owners)
    return Probs.on(listed)


def _checked_parts(item: Any, circuit: Circuit) -> Sequence[Part]:
    if isinstance(item, Probs):
        probs = _checked_probs(item, circuit)
        if len(wires := probs.qubits or ()) > MOST_PROJECTED_PROBS:
            return [probs]
        outcomes = (index_mask(k, wires) for k in range(columns_of(probs)))
        return [Observable((Term(1.0, projected=mask_of(wires), ones=ones),)) for ones in outcomes]
    if isinstance(item, Condition):
        _check_wires(item.wires, "readout", circuit, owners_of(item))
        item = chance_of(item)
    elif not isinstance(item, Observable):
        raise KetlearnError(
            "A readout is an observable such as Z(0), a measured bit, Probs(), or a list of those; "
            f"or State() or DensityMatrix() alone. It is not {item!r:.200}."
        )
    _check_wires(members(item.support), "readout", circuit, item.owners)
    return [item if item.is_plain and not item.owners else _checked_observable(item, circuit)]


def _checked_observable(observable: Observable, circuit: Circuit) -> Observable:
    observable.check_hermitian()
    for angle in observable.expressions:
        fits = angle.needs[0] <= circuit.n_inputs and angle.needs[1] <= circuit.n_weights
        if not fits or angle.owner not in (None, circuit._owner):
            raise KetlearnError(
                f"readout: {angle} is a symbol from another circuit. Use this circuit's inputs() and weights()."
            )
    for block in observable.blocks:
        if block.whole and len(block.qubits) != circuit.n_qubits:
            raise KetlearnError(
                f"Fidelity: the state has {len(block.qubits)} qubits and the circuit {circuit.n_qubits}; "
                "say which to compare with qubits=."
            )
    return Observable(observable.strings, observable.blocks)


def _check_wires(
    wires: Sequence[int], user: str, circuit: Circuit, owners: frozenset[int] = frozenset()
) -> None:
    checks.qubit_tuple(tuple([wire for wire in wires if wire < FIRST_BIT]), user, circuit.n_qubits)
    if owners - circuit._bit_owners - {circuit._owner}:
        bits = ", ".join(wire_name(wire) for wire in wires if wire >= FIRST_BIT)
        raise KetlearnError(f"{user}: a bit from another circuit is among {bits}. Use this circuit's `bits`.")
    if (last := max(wires, default=0)) >= FIRST_BIT + circuit.n_bits:
        raise KetlearnError(f"{user}: the bit {wire_name(last)} is never measured in this circuit.")


READOUT = schema.instance(Observable, Probs, State, DensityMatrix, Condition) | schema.each(
    schema.instance(Observable, Probs, Condition), container=(list, tuple, np.ndarray)
)
QUBITS = schema.each(schema.whole(0, checks.MOST_QUBITS - 1), container=tuple)
schema.declare(State)
WIRES = schema.each(schema.whole(0, FIRST_BIT + MOST_BITS - 1), container=tuple).that(
    "each once", lambda wires: len(set(wires)) == len(wires)
)
schema.declare(
    Probs,
    settings={"qubits": schema.NONE | WIRES},
    left_out=("owners",),
    build=lambda qubits: Probs() if qubits is None else Probs.on(qubits),
)
BITS = schema.whole(FIRST_BIT, FIRST_BIT + MOST_BITS - 1)
CASE = schema.each(schema.row(BITS, schema.whole(0, 1), container=tuple), container=tuple).that(
    "each bit once", lambda case: len(dict(case)) == len(case)
)
schema.declare(Condition, settings={"cases": schema.each(CASE, container=tuple)}, left_out=("owner",))
schema.declare(DensityMatrix, settings={"qubits": schema.NONE | QUBITS})
