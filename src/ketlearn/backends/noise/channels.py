"""Quantum channels."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ketlearn import schema
from ketlearn.circuit.arguments import numeric
from ketlearn.circuit.checks import MATRIX_TOLERANCE, real_number, whole_number
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate.density.paulis import is_completely_positive, transfer_matrix

MOST_CHANNEL_QUBITS = 4


@dataclass(frozen=True)
class Channel:
    """Noise on one to four qubits. Build one with the class methods, such as `Channel.depolarizing(0.01)`.

    `transfer` is its Pauli transfer matrix: strings in the order I, X, Y, Z, the first qubit the high digit.
    """

    name: str
    transfer: tuple[tuple[float, ...], ...] = field(repr=False)

    def __post_init__(self) -> None:
        matrix = numeric(self.transfer, "entries of a transfer matrix", finite=True).copy()
        if matrix.shape not in [(4**n, 4**n) for n in range(1, MOST_CHANNEL_QUBITS + 1)]:
            raise KetlearnError(
                f"A transfer matrix is 4^n by 4^n for 1 to {MOST_CHANNEL_QUBITS} qubits, not {matrix.shape}."
            )
        traced = np.eye(1, len(matrix))[0]
        if (error := np.abs(matrix[0] - traced).max()) > MATRIX_TOLERANCE:
            raise KetlearnError(
                f"The channel does not preserve trace: the sum of K^H K is {error:.2g} from the identity."
            )
        matrix[0] = traced
        if not is_completely_positive(matrix, MATRIX_TOLERANCE):
            raise KetlearnError("The channel is not completely positive.")
        object.__setattr__(self, "transfer", tuple(map(tuple, matrix.tolist())))

    @property
    def n_qubits(self) -> int:
        return len(self.transfer).bit_length() // 2

    @classmethod
    def kraus(cls, operators: Any) -> Channel:
        """The channel with these Kraus operators. The first qubit is the high bit of their indices."""
        stack = numeric(operators, "Kraus operators", allow_complex=True, finite=True)
        side = stack.shape[-1] if stack.ndim == 3 and len(stack) else 0
        if side < 2 or side.bit_count() != 1 or stack.shape[1] != side:
            raise KetlearnError(
                f"Kraus operators are a list of 2^n by 2^n matrices, not of shape {stack.shape}."
            )
        _check_width(side.bit_length() - 1)
        return cls._of("kraus", transfer_matrix(stack))

    @classmethod
    def depolarizing(cls, p: float, n_qubits: int = 1) -> Channel:
        """With chance `p`, the qubits become maximally mixed, as in Qiskit. PennyLane's p is 3/4 of this."""
        size = 4 ** _check_width(whole_number(n_qubits, "n_qubits", 1))
        p = probability(p, "The depolarising parameter", size / (size - 1))
        return cls._of(f"depolarizing({p:g})", np.diag([1.0] + [1 - p] * (size - 1)))

    @classmethod
    def amplitude_damping(cls, gamma: float) -> Channel:
        """|1> decays to |0> with chance `gamma`."""
        gamma = probability(gamma, "gamma")
        return cls._of(f"amplitude_damping({gamma:g})", _relaxation(gamma, math.sqrt(1 - gamma), 0.0))

    @classmethod
    def phase_damping(cls, gamma: float) -> Channel:
        """Coherences shrink by the factor sqrt(1 - `gamma`)."""
        gamma = probability(gamma, "gamma")
        return cls._of(f"phase_damping({gamma:g})", _relaxation(0.0, math.sqrt(1 - gamma), 0.0))

    @classmethod
    def thermal_relaxation(cls, t1: float, t2: float, time: float, excited: float = 0.0) -> Channel:
        """Relaxation for `time`, towards a share `excited` of |1>. The three times are in any one unit."""
        t1, t2 = (t if t == math.inf else real_number(t, "A relaxation time") for t in (t1, t2))
        if not 0 < t2 <= 2 * t1 or real_number(time, "time") < 0:
            raise KetlearnError(
                f"Relaxation needs 0 < t2 <= 2 t1 and time >= 0, not t1={t1}, t2={t2} and time={time}."
            )
        matrix = _relaxation(-math.expm1(-time / t1), math.exp(-time / t2), probability(excited, "excited"))
        return cls._of(f"thermal_relaxation({t1:g}, {t2:g}, {time:g}, {excited:g})", matrix)

    @classmethod
    def _of(cls, name: str, matrix: Any) -> Channel:
        return cls(name, matrix)


def probability(value: Any, what: str, most: float = 1.0) -> float:
    if not 0 <= (number := real_number(value, what)) <= most:
        raise KetlearnError(f"{what} must be from 0 to {most:.4g}, not {value!r}.")
    return number


def _check_width(width: int) -> int:
    if width > MOST_CHANNEL_QUBITS:
        raise LimitError(f"A channel may act on {MOST_CHANNEL_QUBITS} qubits at most, not {width}.")
    return width


def _relaxation(decay: float, coherence: float, excited: float) -> np.ndarray:
    matrix = np.diag([1.0, coherence, coherence, 1 - decay])
    matrix[3, 0] = decay * (1 - 2 * excited)
    return matrix


schema.declare(Channel, settings={"name": schema.TEXT, "transfer": schema.NUMBERS})
