"""A readout as a device takes it: settings that each measure every qubit in one basis."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import pi
from typing import NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Resolved, State
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.noisy import Measured
from ketlearn.simulate.structure import axes

Misreads: TypeAlias = Mapping[
    int, tuple[float, float]
]  # for each qubit, the chances of 1 for 0 and of 0 for 1
LEAST_CONTRAST = 0.1  # between the chances of reading 1 for 1 and for 0; correction divides by it


class Scoring(NamedTuple):
    """What a shot is worth to a term, so that the mean is as if no qubit were misread.

    Each qubit's errors are its own, so a shot's score is a product over the qubits, however many they are.
    `inverses[q][true, read]` undoes those of one. A projector tolerates `flips` wrong bits.
    """

    inverses: Mapping[int, np.ndarray] = {}
    flips: int = 0

    @classmethod
    def undoing(cls, misreads: Misreads, flips: int = 0, names: Mapping[int, int] | None = None) -> Scoring:
        """`names` has the device's number for each qubit."""
        for q, (p01, p10) in misreads.items():
            if abs(1 - p01 - p10) < LEAST_CONTRAST:
                raise KetlearnError(
                    f"Qubit {names[q] if names else q} reads 1 for {p01:.0%} of its zeros and {1 - p10:.0%} of its "
                    "ones, which is too alike to correct. Use other qubits, or Mitigated(readout=False)."
                )
        confusions = {q: [[1 - p01, p10], [p01, 1 - p10]] for q, (p01, p10) in misreads.items() if p01 or p10}
        return cls({q: np.linalg.inv(confusion) for q, confusion in confusions.items()}, flips)

    def inverse(self, wire: int) -> np.ndarray:
        return self.inverses.get(wire, np.eye(2))

    def factors(self, wires: Iterable[int]) -> list[np.ndarray]:
        """Those that correct the probabilities of these wires, for `times_kron`."""
        return [self.inverse(wire).T for wire in wires]

    def scores(self, term: Term, wire: int) -> np.ndarray:
        """The term's factor on this wire, where it reads 0 and where it reads 1."""
        inverse = self.inverse(wire)
        return inverse[term.ones >> wire & 1] if term.projected >> wire & 1 else inverse[0] - inverse[1]

    def values(self, term: Term, bits: np.ndarray, position: Mapping[int, int]) -> np.ndarray:
        """Without its coefficient, for outcomes that hold each wire's bit at its `position` on the last axis."""
        signed, projected = members(term.x | term.z), members(term.projected)
        if not (self.inverses or self.flips):
            parity = np.bitwise_xor.reduce(bits[..., [position[q] for q in signed]], axis=-1)
            hit = bits[..., [position[q] for q in projected]] == [term.ones >> q & 1 for q in projected]
            return (1 - 2 * parity.astype(np.int8)) * hit.all(axis=-1)
        by_flips = np.zeros((1 + self.flips, *bits.shape[:-1]))  # the score of each number of wrong bits
        by_flips[0] = 1
        for q in signed + projected:
            scores = self.scores(term, q)[bits[..., position[q]]]
            flipped = by_flips[:-1] * (1 - scores) if term.projected >> q & 1 else 0
            by_flips *= scores
            by_flips[1:] += flipped
        return by_flips.sum(axis=0)


class Setting(NamedTuple):
    """Terms that one circuit measures together, and their `(terms, columns)` coefficients."""

    terms: Sequence[Term]
    coefficients: np.ndarray

    @property
    def qubits(self) -> list[int]:
        x, z = axes(self.terms)
        return members(x | z)

    def parts(self, most: int) -> list[Setting]:
        """Its terms, so many at a time."""
        return [Setting(self.terms[b], self.coefficients[b]) for b in row_blocks(len(self.terms), most)]

    def basis_change(self, qubits: Iterable[int]) -> np.ndarray:
        """For each qubit, the angles of the RZ and then the RY that turn its axis onto Z."""
        x, z = axes(self.terms)
        return -pi / 2 * np.array([(x >> q & z >> q & 1, x >> q & 1) for q in qubits], float)

    def values(self, bits: np.ndarray, qubits: Sequence[int], scoring: Scoring) -> np.ndarray:
        """Each term's value for outcomes whose last axis holds the bits of `qubits`: `(..., terms)`."""
        position = {q: k for k, q in enumerate(qubits)}
        return np.stack([scoring.values(term, bits, position) for term in self.terms], axis=-1)


def refuse_state(readout: Resolved) -> Measured:
    if isinstance(readout, State):
        raise KetlearnError(
            "State() cannot be read with shots, with noise or on hardware; read Probs() or observables."
        )
    return readout


def _shares(columns: Sequence[Observable]) -> dict[Term, dict[int, float]]:
    """Each term's coefficient in the columns that have it."""
    shares: dict[Term, dict[int, float]] = {}
    for column, observable in enumerate(columns):
        for term in observable.terms:
            own = shares.setdefault(term._replace(coefficient=1.0), {})
            own[column] = own.get(column, 0.0) + term.coefficient
    return shares


def measured_terms(columns: Sequence[Observable]) -> list[Term]:
    """The terms that neither are constant nor cancel."""
    return [term for term, own in _shares(columns).items() if term.support and any(own.values())]


def settings_for(columns: Sequence[Observable]) -> tuple[np.ndarray, list[Setting]]:
    """Each column's constant, and settings that group the terms which agree on every qubit's basis."""
    shares, measured = _shares(columns), measured_terms(columns)
    # The table of coefficients is copied twice as the draws are planned.
    require(
        24 * len(measured) * len(columns), f"Measuring {len(measured):,} terms for {len(columns):,} outputs"
    )

    def coefficients(terms: Sequence[Term]) -> np.ndarray:
        matrix = np.zeros((len(terms), len(columns)))
        for row, term in zip(matrix, terms, strict=True):
            row[list(shares.get(term, ()))] = list(shares.get(term, {}).values())
        return matrix

    groups: list[list[Term]] = []
    bases: list[tuple[int, int]] = []
    for term in sorted(measured, key=lambda term: -term.support.bit_count()):
        x, z = axes([term])
        fits = (k for k, (u, v) in enumerate(bases) if not (x ^ u | z ^ v) & (u | v) & term.support)
        k = next(fits, len(groups))
        if k == len(groups):
            groups.append([])
            bases.append((0, 0))
        groups[k].append(term)
        bases[k] = bases[k][0] | x, bases[k][1] | z
    return coefficients([Term(1.0)])[0], [Setting(terms, coefficients(terms)) for terms in groups]
