"""The parts of an observable that are held as a matrix or a state, and not as Pauli strings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketlearn.circuit import checks, matrices
from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.paulis import sum_of_strings
from ketlearn.circuit.steps import mask_of
from ketlearn.circuit.synthesis import index_mask, walsh
from ketlearn.circuit.terms import Term, probed
from ketlearn.errors import KetlearnError, LimitError

if TYPE_CHECKING:
    from ketlearn.circuit.circuit import Circuit

MOST_STRING_QUBITS = 8  # of what is written as Pauli strings
MOST_TRAINED_QUBITS = 8


class Dense(NamedTuple):
    """A coefficient times a Hermitian matrix, or times the projector on a state: a vector, or a circuit's.

    A matrix of objects holds expressions. `whole` says that the qubits must be all of the circuit's.
    """

    coefficient: Angle
    entries: np.ndarray | Circuit
    qubits: tuple[int, ...]
    whole: bool = False

    @property
    def support(self) -> int:
        return mask_of(self.qubits)

    @property
    def angles(self) -> list[Angle]:
        """The real and the imaginary part of each entry, if the matrix holds expressions."""
        if isinstance(self.entries, np.ndarray) and self.entries.dtype == object:
            return matrices.parts_of(self.entries, "Hermitian")
        return []

    @property
    def name(self) -> str:
        return "Hermitian" if isinstance(self.entries, np.ndarray) and self.entries.ndim == 2 else "Fidelity"

    def matrix(self) -> np.ndarray:
        """Without the coefficient."""
        if not isinstance(self.entries, np.ndarray):
            raise KetlearnError(
                "This needs the state of a Fidelity as a vector, not as a circuit: "
                "give it compile(circuit, State())()[0]."
            )
        return self.entries if self.entries.ndim == 2 else np.outer(self.entries, self.entries.conj())

    def paulis(self) -> list[Term]:
        check_string_width(self.name, len(self.qubits))
        array = self.matrix()
        index = np.arange(len(array))
        x, z = index[:, None], index[None, :]
        traces = walsh(array[z, z ^ x]) * np.array([1, 1j, -1, -1j])[np.bitwise_count(x & z) % 4]
        if array.dtype == object:
            kept = np.frompyfunc(lambda trace: dependence(trace.real) or trace.real, 1, 1)(traces)
        else:  # a state comes with its own rounding, which must not cost a device more settings
            least = 1e-15 if self.name == "Fidelity" else 1e-17
            kept = np.abs(traces.real) / len(array) > least * np.abs(array).max()
        masks = [index_mask(k, self.qubits) for k in range(len(array))]
        return [
            Term(traces.item(i, j).real / len(array) * self.coefficient, masks[i], masks[j])
            for i, j in np.argwhere(kept)
        ]

    def __str__(self) -> str:
        return str(Term(self.coefficient)) + f" * {self.name}(..., {list(self.qubits)})"


def check_string_width(user: str, width: int) -> None:
    if width > MOST_STRING_QUBITS:
        raise LimitError(
            f"{user} on {width} qubits is too wide to write as Pauli strings; the limit is "
            f"{MOST_STRING_QUBITS}. Only a state vector can do without them: the exact simulator's, for a "
            "circuit with no measurements, resets or channels."
        )


def checked_matrix(matrix: Any, n_qubits: int) -> np.ndarray:
    array = matrices.square(matrix, n_qubits, "Hermitian")
    if array.dtype == complex:
        return matrices.hermitian(array, n_qubits, "Hermitian")
    matrices.side_of(n_qubits, "Hermitian with expressions", MOST_TRAINED_QUBITS)
    values = probed(matrices.parts_of(array, "Hermitian")).T.copy().view(complex)
    for probe in np.where(np.isnan(values), 0, values):
        matrices.hermitian(probe.reshape(array.shape), n_qubits, "Hermitian")
    return array


def checked_state(state: Any) -> np.ndarray:
    vector = checks.numeric(state, "amplitudes of a Fidelity", allow_complex=True, finite=True)
    if vector.ndim != 1 or len(vector) < 2 or len(vector).bit_count() != 1:
        raise KetlearnError(f"Fidelity: a state is a vector of 2**n amplitudes, not of shape {vector.shape}.")
    if abs((norm := np.linalg.norm(vector)) - 1) > checks.MATRIX_TOLERANCE:
        raise KetlearnError(f"Fidelity: the state's norm is {norm:.6g}, not 1.")
    return np.asarray(vector / (1 if abs(norm - 1) < 1e-14 else norm), complex)


def matrix_on(qubits: Sequence[int], terms: Sequence[Term], blocks: Sequence[Dense]) -> np.ndarray:
    """The sum of constant terms and blocks that lie within these qubits."""
    strings = [Term(0.0), *(string for term in terms for string in term.paulis())]
    words = ["".join("IXZY"[(s.x >> q & 1) + 2 * (s.z >> q & 1)] for q in qubits) for s in strings]
    total = sum_of_strings(words, np.array([string.coefficient for string in strings]))
    for block in blocks:
        order = [*block.qubits, *(q for q in qubits if q not in block.qubits)]
        index = np.arange(len(total)).reshape((2,) * len(qubits)).transpose([*map(qubits.index, order)])
        index = index.reshape(2 ** len(block.qubits), -1)
        total[index[:, None], index] += block.matrix()[..., None] * block.coefficient
    return total
