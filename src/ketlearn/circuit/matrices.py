"""The matrices that users give, as checked numbers or as a list of angles."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.expressions import Angle, Expression, symbol
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError, LimitError

MOST_DENSE_QUBITS = 12
MOST_DRIFT = 1e-4  # from unitary, at a call; it admits a matrix that was computed in single precision
MOST_WRITTEN_OUT = 2**21  # entries of declared matrices as symbols, which take about 500 bytes each
_PROBES, _ENTRIES_PER_STRIP, _MOST_HASHED_ENTRIES = 4, 2**15, 2**10


def side_of(n_qubits: int, user: str, most: int = MOST_DENSE_QUBITS) -> int:
    if not n_qubits:
        raise KetlearnError(f"{user}: a matrix acts on at least one qubit.")
    if n_qubits > most:
        raise LimitError(f"{user}: a matrix may act on {most} qubits at most, not {n_qubits}.")
    return 2**n_qubits


def square(matrix: Any, n_qubits: int, user: str) -> np.ndarray:
    """A complex array, which may be the caller's own; or one of objects where some entries are symbols."""
    side = side_of(n_qubits, user)
    try:
        array = np.asarray(matrix, dtype=complex)
    except (TypeError, ValueError):
        array = np.array(matrix, dtype=object)
    if array.shape != (side, side):
        given = array.shape or type(matrix).__name__
        raise KetlearnError(f"{user}: {n_qubits} qubits need a {side} x {side} matrix, not {given}.")
    return array


def parts_of(entries: np.ndarray, user: str) -> list[Angle]:
    """Each entry's real part, then its imaginary part."""
    try:
        return [part for entry in entries.flat for part in (entry.real, entry.imag)]
    except AttributeError:
        raise KetlearnError(f"{user}: the entries must be numbers or expressions.") from None


def hermitian(matrix: Any, n_qubits: int, user: str) -> np.ndarray:
    """The mean of it and its adjoint, for a matrix that is Hermitian but for rounding."""
    array = square(matrix, n_qubits, user)
    if array.dtype != complex:
        raise KetlearnError(
            f"{user}: the matrix must hold numbers. Put symbols in an observable's coefficients."
        )
    mean, error = np.empty(array.shape, complex), 0.0
    for rows in _strips(array):
        _check_finite(own := array[rows], user)
        mean[rows] = own
        # The entries up to the diagonal have their partners in this strip and the earlier ones.
        lower, upper = mean[rows, : rows.stop], mean[: rows.stop, rows]
        if (differs := lower != upper.T.conj()).any():
            halves = lower / 2, upper.T.conj() / 2
            error = max(error, np.abs(halves[0] - halves[1]).max())
            np.add(*halves, out=lower, where=differs)
            upper[:] = lower.T.conj()
    if error and error > checks.MATRIX_TOLERANCE / 2 * np.abs(array).max():
        raise KetlearnError(f"{user}: the matrix is not Hermitian.")
    mean.flags.writeable = False
    return mean


def _strips(array: np.ndarray) -> list[slice]:
    """Runs of rows that stay in the cache from one check to the next."""
    return row_blocks(len(array), _ENTRIES_PER_STRIP // len(array))


def _check_finite(array: np.ndarray, user: str) -> None:
    if not (np.isfinite(np.vdot(array, array)) or np.isfinite(array).all()):  # the first is quicker
        raise KetlearnError(f"{user}: the matrix holds NaN or infinite values.")


def unitarity_error(matrices: np.ndarray) -> np.ndarray:
    """How far U^H U moves a few fixed vectors, for each of a stack. It costs far less than the product."""
    probes = np.exp(1j * np.arange(matrices.shape[-1] * _PROBES) ** 2.0).reshape(-1, _PROBES)
    with np.errstate(over="ignore", invalid="ignore"):
        returned = (matrices @ probes).conj().mT @ matrices
        errors = np.abs(returned - probes.conj().T).max(axis=(-2, -1))
    return np.where(np.isnan(errors), np.inf, errors)


def unitary(matrix: Any, n_qubits: int) -> np.ndarray:
    """The nearest unitary, for a matrix that is one but for rounding."""
    array = square(matrix, n_qubits, "unitary").astype(complex)
    if len(array) <= 64 or unitarity_error(array) > 1e-13:
        _check_finite(array, "unitary")
        if (largest := np.abs(array).max()) > 1e100:  # its square would overflow
            raise KetlearnError(f"unitary: the matrix is not unitary; an entry has the size {largest:.2g}.")
        excess = array.conj().T @ array - np.eye(len(array))
        if (error := np.abs(excess).max()) > checks.MATRIX_TOLERANCE:
            raise KetlearnError(
                f"unitary: the matrix is not unitary; U^H U is {error:.2g} from the identity."
            )
        if error > 1e-13:
            array = array @ (np.eye(len(array)) - excess / 2 + 3 / 8 * excess @ excess)
    array.flags.writeable = False
    return array


def key_of(array: np.ndarray) -> Hashable:
    """Equal for arrays with equal entries. The array must not change."""
    return array.tobytes() if array.size <= _MOST_HASHED_ENTRIES else _LargeKey(array)


class _LargeKey:
    """It copies nothing, and hashes only the first row."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __hash__(self) -> int:
        return hash((self.array[0] + 0.0).tobytes())  # -0.0 becomes 0.0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LargeKey) and (
            self.array is other.array or np.array_equal(self.array, other.array)
        )


def as_run(angles: Sequence[Angle]) -> tuple[Expression, Expression] | None:
    """The first and the last, if these are symbols in a row."""
    first, last = angles[0], angles[-1]
    if not (isinstance(first, Expression) and isinstance(last, Expression)) or first.operands:
        return None
    numbered = enumerate(angles, first.index)
    in_a_row = all(isinstance(a, Expression) and a.op == first.op and a.index == k for k, a in numbered)
    return (first, last) if in_a_row else None


def check_runs(runs: Iterable[tuple[Expression, Expression]]) -> None:
    if (count := sum(last.index - first.index + 1 for first, last in runs)) > MOST_WRITTEN_OUT:
        raise LimitError(
            f"This needs a symbol for each of the {count:,} entries of trained_unitary() and input_unitary(), and "
            f"the limit is {MOST_WRITTEN_OUT:,}. Use narrower gates, or the exact simulator with no inverse()."
        )


def whole_run(first: Expression, last: Expression) -> tuple[Angle, ...]:
    check_runs([(first, last)])
    return tuple(symbol(first.op, k, first.owner) for k in range(first.index, last.index + 1))


def generator_of(reals: np.ndarray) -> np.ndarray:
    """The Hermitian matrix of a trained unitary: a real matrix's symmetric part, plus i times the rest."""
    return (0.5 + 0.5j) * reals + (0.5 - 0.5j) * reals.mT


def exponential(generator: np.ndarray) -> np.ndarray:
    """exp(-i H) for each of a stack."""
    values, vectors = np.linalg.eigh(generator)
    return (vectors * np.exp(-1j * values)[..., None, :]) @ vectors.conj().mT
