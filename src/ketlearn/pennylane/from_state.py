"""Measurements that PennyLane's own routines work out from the engine's state."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import measure, measure_with_samples


def measure_state(measurements: Sequence[Any], state: Any, order: Sequence[Hashable], batched: bool) -> tuple:
    """One exact result for each measurement. `order` lists the wire of each of the state's qubits."""
    with qml.QueuingManager.stop_recording():
        numbered, tensor = _by_qubit(measurements, state, order)
        return tuple(measure(measurement, tensor, batched) for measurement in numbered)


def sample_state(tape: Any, state: np.ndarray, order: Sequence[Hashable], rng: np.random.Generator) -> Any:
    """The result of a tape that has shots."""
    with qml.QueuingManager.stop_recording():
        numbered, tensor = _by_qubit(tape.measurements, state, order)
        results = measure_with_samples(numbered, tensor, tape.shots, state.ndim == 2, rng)
    if len(numbered) != 1:
        return results
    return tuple(part[0] for part in results) if tape.shots.has_partitioned_shots else results[0]


def _by_qubit(measurements: Sequence[Any], state: Any, order: Sequence[Hashable]) -> tuple[list[Any], Any]:
    places = {wire: q for q, wire in enumerate(order)}
    shape = tuple(qml.math.shape(state)[:-1]) + (2,) * max(len(order), 1)
    return [measurement.map_wires(places) for measurement in measurements], qml.math.reshape(state, shape)
