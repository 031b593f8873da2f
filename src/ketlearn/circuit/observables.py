"""Observables, and the functions that make them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ketlearn.circuit import checks, matrices
from ketlearn.circuit.conditions import Condition
from ketlearn.circuit.dense import Dense, checked_matrix, checked_state, matrix_on
from ketlearn.circuit.expressions import Angle, Expression, dependence
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term, merged, multiplied, probed
from ketlearn.errors import KetlearnError

MOST_EXPANDED_MATRIX_QUBITS = 3  # a matrix this small is written as Pauli strings at once


@dataclass(frozen=True, eq=False)
class Observable:
    """A sum of terms, built from `X`, `Y`, `Z`, `Hermitian`, `Projector` and `Fidelity` with `@`, `+` and `*`.

    A coefficient is a real number, or an expression of the circuit's inputs and weights.
    """

    strings: tuple[Term, ...]
    blocks: tuple[Dense, ...] = ()
    skew: tuple[Term, ...] = ()  # times i. Products leave these, and they must cancel before it is used
    owners: frozenset[int] = frozenset()  # of the measured bits that it reads
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """All of it, with its blocks written as Pauli strings."""
        self.check_hermitian()
        return self._expanded()

    def _expanded(self) -> tuple[Term, ...]:
        return self.strings + tuple(term for block in self.blocks for term in block.paulis())

    @cached_property
    def expressions(self) -> list[Expression]:
        """Its coefficients and entries that are not numbers."""
        angles = [part.coefficient for part in self.strings + self.blocks + self.skew]
        angles += [angle for block in self.blocks for angle in block.angles]
        return [angle for angle in angles if isinstance(angle, Expression)]

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is only terms with constant coefficients, as back ends take it."""
        return not (self.blocks or self.skew or self.expressions)

    @cached_property
    def support(self) -> int:
        mask = 0
        for part in self.strings + self.blocks + self.skew:
            mask |= part.support
        return mask

    def check_hermitian(self) -> None:
        if left := merged(self.skew, probing=True):
            left = merged((string for term in left for string in term.paulis()), probing=True)
            sizes = np.abs(probed([part.coefficient for part in (*left, *self.strings)] or [0.0]))
            for term, size in zip(left, sizes, strict=False):
                if not (size <= 1e-12 * sizes.max(axis=0)).all():
                    raise KetlearnError(
                        f"This product of observables is not Hermitian: it holds i times {term}. "
                        "Where A and B do not commute, (A @ B + B @ A) / 2 is."
                    )

    def __eq__(self, other: object) -> bool:
        plain = isinstance(other, Observable) and self.is_plain and other.is_plain
        return self is other or (plain and self.strings == other.strings)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.strings) if self.is_plain else id(self)

    def __add__(self, other: Observable | Angle) -> Observable:
        if isinstance(other, Expression):
            other = Observable((Term(other),))
        elif isinstance(other, numbers.Real):
            constant = checks.real_number(other, "A constant in an observable")
            other = Observable((Term(constant),) if constant else ())
        if not isinstance(other, Observable):
            return NotImplemented
        parts = self.strings + other.strings, self.blocks + other.blocks, self.skew + other.skew
        return Observable(*parts, self.owners | other.owners)

    def __mul__(self, factor: Angle) -> Observable:
        if isinstance(factor, Observable):
            raise KetlearnError("Use @ for a product of observables.")
        if not isinstance(factor, Expression):
            factor = checks.real_number(factor, "The coefficient of an observable")

        def scaled(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(part._replace(coefficient=part.coefficient * factor) for part in parts)

        return Observable(scaled(self.strings), scaled(self.blocks), scaled(self.skew), self.owners)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Observable:
        return self * -1

    def __sub__(self, other: Observable | Angle) -> Observable:
        return self + -other

    def __rsub__(self, other: Angle) -> Observable:
        return -self + other

    def __truediv__(self, divisor: Angle) -> Observable:
        return self * (1 / divisor)

    def __matmul__(self, other: Observable) -> Observable:
        if not isinstance(other, Observable):
            return NotImplemented
        mine, theirs, blocks = self.support, other.support, self.blocks + other.blocks
        if blocks and not (self.expressions or other.expressions):
            most = min(max(len(block.qubits) for block in blocks) + 2, matrices.MOST_DENSE_QUBITS)
            if len(qubits := members(mine | theirs)) <= most and qubits[-1] < checks.MOST_QUBITS:
                return _from_matrix(self._matrix(qubits) @ other._matrix(qubits), tuple(qubits))
        real, skew = multiplied((self._expanded(), self.skew), (other._expanded(), other.skew))
        owners = self.owners | other.owners
        if not mine & theirs:
            return Observable(tuple(real), (), tuple(skew), owners)
        left = Observable((), (), tuple(merged(skew, probing=True)), owners)
        return _covering(merged(real), mine | theirs) + left

    def matrix(self, n_qubits: int | None = None) -> np.ndarray:
        """Give its matrix, such as to find the exact ground energy that a circuit should reach.

        Parameters
        ----------
        n_qubits : int, default=None
            The number of qubits, up to 12. By default, up to the last that it acts on.

        Returns
        -------
        complex ndarray of shape (2**n_qubits, 2**n_qubits)
            Qubit 0 is the high bit of the indices, as in `State`.

        Examples
        --------
        >>> np.linalg.eigvalsh((kl.Z(0) @ kl.Z(1) + 2).matrix())
        array([1., 1., 3., 3.])
        """
        if self.expressions or self.support >> checks.MOST_QUBITS:
            raise KetlearnError("An observable with symbols or measured bits has no matrix.")
        least = max(self.support.bit_length(), 1)
        width = least if n_qubits is None else checks.whole_number(n_qubits, "n_qubits", least)
        matrices.side_of(width, "matrix()")
        return self._matrix(list(range(width)))

    def _matrix(self, qubits: list[int]) -> np.ndarray:
        matrix = matrix_on(qubits, self.strings, self.blocks)
        return matrix + 1j * matrix_on(qubits, self.skew, ()) if self.skew else matrix

    def __repr__(self) -> str:
        parts = [*map(str, self.strings + self.blocks), *(f"1j * {term}" for term in self.skew)]
        signed = (
            f"- {part[1:].removeprefix('1 * ')}" if part[0] == "-" else f"+ {part}" for part in parts[1:]
        )
        return " ".join([*parts[:1], *signed]) or "0"


def _covering(terms: Iterable[Term], qubits: int) -> Observable:
    """A zero term keeps every qubit of the mask in the support, where the check on their range looks."""
    observable = Observable(tuple(terms))
    unnamed = qubits & ~observable.support
    return observable + Observable((Term(0.0, z=unnamed),) if unnamed else ())


def _from_matrix(matrix: np.ndarray, qubits: tuple[int, ...]) -> Observable:
    real, skew = (matrix + matrix.conj().T) / 2, (matrix - matrix.conj().T) / 2j
    commute = np.abs(skew).max() <= 1e-12 * np.abs(matrix).max()
    return Observable(
        (), (Dense(1.0, real, qubits),), () if commute else (*Dense(1.0, skew, qubits).paulis(),)
    )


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


def owners_of(wires: Any) -> frozenset[int]:
    """The circuits that measured the bits among one wire or several."""
    listed = wires if isinstance(wires, list | tuple) else [wires]
    return frozenset(each.owner for each in listed if isinstance(each, Condition) and each.owner is not None)


def _bit(qubit: int, user: str) -> int:
    return 1 << checks.qubit_tuple((qubit,), user)[0]


@lru_cache(maxsize=256)  # so that what an observable has worked out about itself serves every circuit
def _pauli(x: int, z: int) -> Observable:
    return Observable((Term(1.0, x, z),))


def X(qubit: int) -> Observable:
    """The Pauli X observable of a qubit: 1 in the state |+>, which H makes from 0, and -1 in the state |->.

    Parameters
    ----------
    qubit : int
        The qubit.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> kl.compile(kl.Circuit(1).h(0), kl.X(0))().round(6)
    array([1.])
    """
    return _pauli(_bit(qubit, "X"), 0)


def Y(qubit: int) -> Observable:
    """The Pauli Y observable of a qubit: 1 in the state that H and then S make from 0.

    Parameters
    ----------
    qubit : int
        The qubit.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> kl.compile(kl.Circuit(1).h(0).s(0), kl.Y(0))().round(6)
    array([1.])
    """
    return _pauli(bit := _bit(qubit, "Y"), bit)


def Z(qubit: int | Condition) -> Observable:
    """The Pauli Z observable of a qubit: 1 where it reads 0, and -1 where it reads 1.

    As a readout it gives the mean of that value, which is the chance of 0 less the chance of 1.

    Parameters
    ----------
    qubit : int or Condition
        The qubit, or a bit from `Circuit.measure`.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> kl.compile(kl.Circuit(2).x(1), [kl.Z(0), kl.Z(1), 0.5 * kl.Z(0) @ kl.Z(1)])()
    array([[ 1. , -1. , -0.5]])
    """
    if not isinstance(qubit, Condition):
        return _pauli(0, _bit(qubit, "Z"))
    return Observable((Term(1.0, z=mask_of(wire_tuple([qubit], "Z"))),), owners=owners_of(qubit))


def Projector(bits: Any, qubits: Any) -> Observable:
    """The observable whose expectation is the probability that some qubits read given values.

    Parameters
    ----------
    bits : str or sequence of int
        The values, such as "01" or `[0, 1]`.
    qubits : sequence of int or Condition
        The qubit, or measured bit, for each value.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> bell = kl.Circuit(2).h(0).cnot(0, 1)
    >>> kl.compile(bell, kl.Projector("11", [0, 1]))().round(6)
    array([0.5])
    """
    qubits, owners = wire_tuple(qubits, "Projector"), owners_of(qubits)
    listed = bits if np.iterable(bits) else [bits]
    values = [{"0": 0, "1": 1}.get(bit, bit) if isinstance(bit, str) else bit for bit in listed]
    if len(values) != len(qubits) or any(bit not in (0, 1) for bit in values):
        raise KetlearnError(f"Projector: {len(qubits)} qubits need as many 0s and 1s, not {bits!r}.")
    ones = mask_of(q for q, bit in zip(qubits, values, strict=True) if bit)
    return Observable((Term(1.0, projected=mask_of(qubits), ones=ones),), owners=owners)


def chance_of(condition: Condition) -> Observable:
    """The observable that is 1 where a condition holds, and 0 elsewhere."""
    sign = Observable((Term(1.0),))
    for case in condition.cases:
        wires, ones = mask_of(wire for wire, _ in case), mask_of(wire for wire, value in case if value)
        flip = Term(1.0), Term(-2.0, projected=wires, ones=ones)
        # As Zs, the cases of a parity multiply into one term.
        sign @= Observable(tuple(merged([flip[0], *flip[1].paulis()])) if len(case) == 1 else flip)
    return Observable(tuple(merged(((1 - sign) / 2).strings)) or (Term(0.0),))


def Hermitian(matrix: Any, qubits: Any) -> Observable:
    """The observable with a given Hermitian matrix.

    Parameters
    ----------
    matrix : array-like of shape (2**k, 2**k)
        Numbers or expressions.
    qubits : int or sequence of int
        The k qubits that it acts on. The first is the high bit of the matrix's indices.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> kl.compile(kl.Circuit(1).h(0), kl.Hermitian([[1, 2], [2, 3]], [0]))().round(6)
    array([4.])
    """
    qubits = checks.qubit_tuple(qubits, "Hermitian")
    block = Dense(1.0, checked_matrix(matrix, len(qubits)), qubits)
    if len(qubits) > MOST_EXPANDED_MATRIX_QUBITS:
        return Observable((), (block,))
    return _covering(block.paulis(), block.support)


def Fidelity(state: Any, qubits: Any = None) -> Observable:
    """The observable that says how close some qubits are to a given pure state: 1 if equal, 0 if orthogonal.

    It is the projector on that state, so its expectation is the squared overlap.

    Parameters
    ----------
    state : array-like of shape (2**k,) or Circuit
        A unit vector, with the first of `qubits` as its high bit. Or a circuit that prepares it, with numbers
        for all its angles.
    qubits : sequence of int, default=None
        The k qubits to compare with it. By default, all of them.

    Returns
    -------
    Observable
        A readout. Combine observables with `+`, with `*` by a number, and with `@` for a product.

    Examples
    --------
    >>> kl.compile(kl.Circuit(1).h(0), kl.Fidelity([1, 0]))().round(6)
    array([0.5])
    """
    from ketlearn.circuit.circuit import Circuit

    if not isinstance(state, Circuit):
        state = checked_state(state)
        width = len(state).bit_length() - 1
    elif state.is_dynamic or any(dependence(angle) for op in state.operations for angle in op.angles):
        raise KetlearnError("Fidelity: the circuit must hold only gates, with numbers; bind() its symbols.")
    else:
        state, width = state.bind(np.zeros(state.n_inputs), np.zeros(state.n_weights)), state.n_qubits
    places = checks.qubit_tuple(range(width) if qubits is None else qubits, "Fidelity")
    if len(places) != width:
        raise KetlearnError(f"Fidelity: the state has {width} qubits, but {len(places)} are given.")
    return Observable((), (Dense(1.0, state, places, qubits is None),))
