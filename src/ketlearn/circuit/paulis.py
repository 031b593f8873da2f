"""Operators and channels in the Pauli basis.

A string's index has a base-4 digit for each qubit, the first qubit highest: I, X, Y, Z are 0, 1, 2, 3.
A transfer matrix takes the expectations of all strings before a channel to those after it.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
NEGLIGIBLE = 2e-16  # what rounding leaves of an entry such as cos(pi / 2)


def digit(x: int, z: int, qubit: int) -> int:
    """The Pauli operator that a pair of masks has on a qubit."""
    return (0, 1, 3, 2)[(x >> qubit & 1) + 2 * (z >> qubit & 1)]


def traces(operators: np.ndarray) -> np.ndarray:
    """Tr(P A) for each string P and each of a stack of operators A: `(operators, strings)`, complex."""
    count, side = operators.shape[:2]
    while side > 1:
        side //= 2
        operators = np.einsum(
            "pji,aimjn->apmn", PAULIS, operators.reshape(-1, 2, side, 2, side), optimize=True
        )
    return operators.reshape(count, -1)


def combinations(coefficients: np.ndarray) -> np.ndarray:
    """The sum of the strings with each row of coefficients: `(rows, side, side)`."""
    operators, side = coefficients, 1
    while side * side < coefficients.shape[1]:
        operators = np.einsum("pij,apmn->aimjn", PAULIS, operators.reshape(-1, 4, side, side), optimize=True)
        side *= 2
    return operators.reshape(len(coefficients), side, side)


def string_entries(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each word takes basis state k to state `k ^ flips`, times `factors[:, k]`: `(flips, factors)`."""
    letters = np.array([list(word) for word in words])
    x, z = (np.isin(letters, list(pair)) @ (1 << np.arange(letters.shape[1]))[::-1] for pair in ("XY", "YZ"))
    signs = 1.0 - 2 * (np.bitwise_count(z[:, None] & np.arange(1 << letters.shape[1])) & 1)
    return x, np.array([1, 1j, -1, -1j])[np.bitwise_count(x & z) % 4, None] * signs


def sum_of_strings(words: Sequence[str], coefficients: np.ndarray) -> np.ndarray:
    flips, factors = string_entries(words)
    index = np.arange(factors.shape[1])
    matrix = np.zeros((len(index), len(index)), complex)
    np.add.at(matrix, (index ^ flips[:, None], index), coefficients[:, None] * factors)
    return matrix


@cache
def strings(width: int) -> np.ndarray:
    """The matrices of all strings on this many qubits."""
    return combinations(np.eye(4**width))


def transfer_matrix(kraus: np.ndarray) -> np.ndarray:
    """The transfer matrix of a stack of Kraus operators."""
    side = kraus.shape[1]
    images = sum(operator @ strings(side.bit_length() - 1) @ operator.conj().T for operator in kraus)
    return cleaned(traces(np.asarray(images)).real.T / side)


def is_completely_positive(transfer: np.ndarray, tolerance: float) -> bool:
    """Whether the Choi matrix has no negative eigenvalue. A string's transpose has a sign for each Y."""
    basis = strings((len(transfer).bit_length() - 1) // 2)
    signs = np.einsum("pij,pij->p", basis, basis).real / basis.shape[1]
    choi = combinations((transfer * signs).reshape(1, -1))[0] / len(transfer)
    return bool(np.linalg.eigvalsh(choi)[0] >= -tolerance)


@cache
def turn_parts(digits: tuple[int, ...]) -> np.ndarray:
    """Three matrices whose sum, weighted by 1, cos t and sin t, is the transfer matrix of a turn by t."""
    basis = strings(len(digits))
    axis = basis[np.ravel_multi_index(digits, (4,) * len(digits))]
    generator = traces(-0.5j * (axis @ basis - basis @ axis)).real.T / len(axis)
    moved = -generator @ generator
    return np.array([np.eye(len(moved)) - moved, moved, generator])


def widened(transfer: np.ndarray, places: tuple[int, ...], width: int) -> np.ndarray:
    """A transfer matrix on `width` qubits that acts as the given one on those at `places`."""
    index, spectators = _embedding(places, width)
    return transfer[..., index[:, None], index] * spectators


@cache
def _embedding(places: tuple[int, ...], width: int) -> tuple[np.ndarray, np.ndarray]:
    digits = np.indices((4,) * width).reshape(width, -1)
    others = np.delete(digits, places, axis=0)
    index = np.ravel_multi_index(tuple(digits[list(places)]), (4,) * len(places))
    return index, (others[:, :, None] == others[:, None]).all(axis=0)


def cleaned(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.abs(matrix) > NEGLIGIBLE, matrix, 0.0)
