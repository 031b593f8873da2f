"""Controls, inverses and powers of a list of operations."""

from collections.abc import Iterator, Sequence
from math import pi

import numpy as np

from ketlearn.circuit import checks, matrices
from ketlearn.circuit.expressions import Expression
from ketlearn.circuit.operations import UNITARY, Operation
from ketlearn.circuit.steps import Flip, members
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.builder import STEPS_PER_GATE, Builder
from ketlearn.formats.values import bounded

_ENTRIES_PER_STEP = 256  # matrix entries updated in about the time of one step of a program


def controlled(
    operations: Sequence[Operation], controls: Sequence[int], fire_on: Sequence[int]
) -> Iterator[Operation]:
    """The operations, acting only where each control reads its bit of `fire_on`."""
    flips = [Operation("x", (), (q,)) for q, bit in zip(controls, fire_on, strict=True) if not bit]
    yield from flips
    for op in operations:
        yield op._replace(controls=(*controls, *op.controls)) if controls else op
    yield from flips


def inverted(operations: Sequence[Operation]) -> list[Operation]:
    return [op._replace(condition=None).inverse()._replace(condition=op.condition) for op in operations[::-1]]


def powered(operations: Sequence[Operation], exponent: float, builder: Builder) -> list[Operation]:
    """A whole power repeats the operations; any other takes the principal branch of their matrix."""
    if exponent == -1:
        return inverted(operations)
    if exponent != int(exponent):
        return [_fractional_power(operations, exponent, builder)]
    if not operations:
        return []
    if len(operations) == 1 and len(operations[0].angles) == 1:  # a rotation
        return [operations[0]._replace(angles=(bounded(operations[0].angles[0] * float(exponent)),))]
    builder.spend(abs(int(exponent)) * len(operations) * STEPS_PER_GATE)
    return (list(operations) if exponent > 0 else inverted(operations)) * abs(int(exponent))


def _fractional_power(operations: Sequence[Operation], exponent: float, builder: Builder) -> Operation:
    from scipy.linalg import schur

    if any(isinstance(angle, Expression) for op in operations for angle in op.angles):
        raise KetlearnError("A fractional power of a gate with a parameter has no fixed gates.")
    if any(op.condition is not None for op in operations):
        raise KetlearnError("A fractional power cannot be taken of a gate that depends on a measurement.")
    qubits = sorted({q for op in operations for q in op.controls + op.qubits})
    if len(qubits) > checks.MOST_MATRIX_QUBITS:
        raise LimitError(f"A fractional power may act on {checks.MOST_MATRIX_QUBITS} qubits at most.")
    builder.spend(100 + 4 ** len(qubits))
    triangle, vectors = schur(_matrix(operations, qubits, builder), output="complex")
    phases = np.angle(np.diagonal(triangle))
    phases[phases < 1e-10 - pi] += 2 * pi  # rounding must not move the eigenvalue -1 across the cut
    if not qubits:
        return Operation("gphase", (float(phases[0] * exponent),), ())
    matrix = (vectors * np.exp(1j * exponent * phases)) @ vectors.conj().T
    return Operation(UNITARY, (), tuple(qubits), matrix=matrices.unitary(matrix, len(qubits)))


def _matrix(operations: Sequence[Operation], qubits: Sequence[int], builder: Builder) -> np.ndarray:
    place = {q: 1 << k for k, q in enumerate(reversed(qubits))}
    rows = np.arange(2 ** len(qubits))
    matrix = np.eye(len(rows), dtype=complex)

    def bits(mask: int) -> int:
        return sum(place[q] for q in members(mask))

    for step in (step for op in operations for step in op.steps()):
        builder.spend(20 + matrix.size // _ENTRIES_PER_STEP)
        if isinstance(step, Flip):
            fires = rows & bits(step.controls) == bits(step.controls)
            matrix = matrix[rows ^ fires * place[step.target]]
            continue
        sources, half = rows ^ bits(step.x), float(step.angle) / 2
        signs = 1j ** (step.x & step.z).bit_count() * (-1.0) ** np.bitwise_count(sources & bits(step.z))
        matrix = np.cos(half) * matrix - 1j * np.sin(half) * signs[:, None] * matrix[sources]
    return matrix
