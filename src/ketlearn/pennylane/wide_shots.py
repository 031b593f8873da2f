"""Shots from too many wires for a state. The engine draws the bits, and PennyLane works out the results."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit.sampling import sample_probs
from pennylane.measurements import ExpectationMP, SampleMeasurement

from ketlearn.backends.simulator import Simulator
from ketlearn.formats.pennylane.lowering import Lowering
from ketlearn.formats.pennylane.parts import Form, Part, wire_order, wires_of
from ketlearn.pennylane.readings import PROBS, Reading
from ketlearn.pennylane.tapes import exact, planned
from ketlearn.runtime.memory import require
from ketlearn.transforms.shots import MOST_JOINT_QUBITS

MOST_STATE_WIRES = MOST_JOINT_QUBITS  # up to so many, a seed gives the samples of `default.qubit`


def applies(tape: Any) -> bool:
    """PennyLane splits a sum, or the identity, only for its mean."""
    return len(tape.wires) > MOST_STATE_WIRES and all(
        isinstance(each, ExpectationMP)
        or (isinstance(each, SampleMeasurement) and not isinstance(each.obs, qml.ops.Sum | qml.Identity))
        for each in tape.measurements
    )


def results(tape: Any, lowering: Lowering, backend: Simulator, rng: np.random.Generator) -> Any:
    """Each group of measurements that commute has shots of its own."""
    shots = tape.shots.total_shots
    require(16 * shots * len(tape.wires) * (tape.batch_size or 1), f"PennyLane's samples of {shots:,} shots")
    every = wire_order(wires_of(form for form, _ in lowering.parts), tape.wires)

    def of_group(group: Any) -> Any:
        read = [wire for each in group.measurements for wire in each.wires or every]
        wires = every if set(read) == set(every) else list(dict.fromkeys(read))
        gates = [*lowering.parts, *Lowering(group.diagonalizing_gates).parts]
        bits, found = _bits(gates, wires, shots, backend, rng), []
        for first, stop in tape.shots.bins():
            own = [
                m.process_samples(bits[..., first:stop, :], qml.wires.Wires(wires))
                for m in group.measurements
            ]
            found.append(own[0] if len(own) == 1 else tuple(own))
        return tuple(found) if tape.shots.has_partitioned_shots else found[0]

    with qml.QueuingManager.stop_recording():
        groups, joined = qml.transforms.split_non_commuting(tape)
        return joined(tuple(map(of_group, groups)))


def _bits(
    gates: Sequence[Part], wires: Sequence[Hashable], shots: int, backend: Simulator, rng: np.random.Generator
) -> Any:
    """`(shots, wires)`, after any axis of a batch."""
    readings = [Reading((Form(PROBS, tuple(wires), (), ()), ()))]
    if len(wires) <= MOST_JOINT_QUBITS:
        [chances], _ = exact(gates, readings, backend, None)
        return sample_probs(chances.clip(0), shots, len(wires), chances.ndim == 2, rng)
    plan, _, (inputs, weights) = planned(gates, readings, replace(backend, shots=shots), None)
    [function] = plan.functions
    bits = function.runner.draw(*function.arguments(np.atleast_2d(inputs), weights.ravel()), shots, rng)
    return np.array(bits if inputs.ndim == 2 else bits[0], np.int64)
