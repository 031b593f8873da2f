"""A readout as a device takes it: settings that each measure every qubit in one basis."""

from collections.abc import Iterable, Sequence
from math import pi
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Resolved, State
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.density.noisy import Measured
from ketlearn.simulate.structure import axes


class Setting(NamedTuple):
    """Terms that one circuit measures together, and their `(terms, columns)` coefficients."""

    terms: Sequence[Term]
    coefficients: np.ndarray

    @property
    def qubits(self) -> list[int]:
        x, z = axes(self.terms)
        return members(x | z)

    def parts(self, most: int) -> list["Setting"]:
        """Its terms, so many at a time."""
        return [Setting(self.terms[b], self.coefficients[b]) for b in row_blocks(len(self.terms), most)]

    def basis_change(self, qubits: Iterable[int]) -> np.ndarray:
        """For each qubit, the angles of the RZ and then the RY that turn its axis onto Z."""
        x, z = axes(self.terms)
        return -pi / 2 * np.array([(x >> q & z >> q & 1, x >> q & 1) for q in qubits], float)

    def values(self, bits: np.ndarray, qubits: Sequence[int]) -> np.ndarray:
        """Each term's value for outcomes whose last axis holds the bits of `qubits`: `(..., terms)`."""
        position, values = {q: k for k, q in enumerate(qubits)}, []
        for term in self.terms:
            parity = np.bitwise_xor.reduce(
                bits[..., [position[q] for q in members(term.x | term.z)]], axis=-1
            )
            projected = members(term.projected)
            hit = bits[..., [position[q] for q in projected]] == [term.ones >> q & 1 for q in projected]
            values.append((1 - 2 * parity.astype(np.int8)) * hit.all(axis=-1))
        return np.stack(values, axis=-1)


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
