"""`amplitudes()` as fixed gates, whose angles are computed for each row."""

from collections.abc import Sequence

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.synthesis import walsh


def add_preparation(circuit: Circuit, qubits: Sequence[int], count: int, phases: bool) -> None:
    """Add gates that prepare `count` amplitudes, with a new weight for each of `preparation_angles`.

    Each qubit in turn is rotated by an angle that those before it select, walking a Gray code.
    """
    used = qubits[len(qubits) - _width(count) :]  # the others hold only the zero padding
    for level, target in enumerate(used):
        for name in ("ry", "rz")[: 1 + phases]:
            for step, angle in enumerate(circuit.weights(2**level), 1):
                circuit.add(name, [angle], target)
                if level:
                    circuit.cnot(used[max(level - (step & -step).bit_length(), 0)], target)


def preparation_angles(amplitudes: np.ndarray) -> np.ndarray:
    """For `(rows, count)` amplitudes, the `(rows, angles)` that prepare them up to a global phase."""
    rows, count = amplitudes.shape
    level = np.pad(amplitudes, ((0, 0), (0, 2 ** _width(count) - count)))
    sizes, phases = (np.abs(level), np.angle(level)) if np.iscomplexobj(level) else (level, None)
    turns: list[np.ndarray] = []
    while sizes.shape[1] > 1:
        selected = [2 * np.arctan2(sizes[:, 1::2], sizes[:, ::2])]
        sizes = np.hypot(sizes[:, ::2], sizes[:, 1::2])
        if phases is not None:
            selected.append(phases[:, 1::2] - phases[:, ::2])
            phases = (phases[:, 1::2] + phases[:, ::2]) / 2
        order = np.arange(sizes.shape[1])
        turns[:0] = [walsh(angles)[:, order ^ order >> 1] / len(order) for angles in selected]
    return np.hstack([np.empty((rows, 0)), *turns])


def _width(count: int) -> int:
    return (count - 1).bit_length()
