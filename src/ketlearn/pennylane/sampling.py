"""Results with shots. PennyLane's own routines draw them from the engine's state, as on `default.qubit`."""

from collections.abc import Sequence
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import measure_with_samples
from pennylane.measurements import SampleMeasurement, SampleMP, Shots
from pennylane.ops import MeasurementValue, MidMeasure

from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.operations import MEASURE
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.pennylane.lowering import Lowering
from ketlearn.formats.pennylane.parts import Form, UnsupportedError, wire_order, wires_of
from ketlearn.pennylane import wide_shots
from ketlearn.pennylane.libraries import Library
from ketlearn.pennylane.readings import DENSITY, PROBS, STATE, Reading, bits_of, by_qubit, numbered
from ketlearn.pennylane.tapes import exact
from ketlearn.runtime.memory import memory_limit, require

BYTES_PER_AMPLITUDE = 64  # of a state, with the arrays that PennyLane makes to draw from it


def sampled(
    tape: Any, lowering: Lowering, backend: Simulator, least: Library | None, fills: bool, **random: Any
) -> Any:
    """`random` gives `rng` and `prng_key`. Unless it `fills`, the shots that postselection rejects are lost."""
    shots, measurements = tape.shots, tape.measurements
    if lowering.is_dynamic:
        state, measurements = _stand_in(measurements, lowering, backend, least)
        shots = shots if fills else _surviving(shots, lowering, backend, random["rng"])
        if any(isinstance(each, SampleMP) and each.mv is not None for each in measurements):
            # Each group of measurements then draws the same numbers, and so the same bits: they are the high qubits.
            if qml.math.is_abstract(random["prng_key"]):
                raise UnsupportedError(
                    "Samples of a mid-circuit measurement are not supported with a traced JAX key."
                )
            random = {"rng": _seed(**random)}
    else:
        if least is None and wide_shots.applies(tape):
            try:
                return wide_shots.results(tape, lowering, backend, np.random.default_rng(_seed(**random)))
            except LimitError:
                if BYTES_PER_AMPLITUDE << len(tape.wires) > memory_limit():
                    raise
        wires = tuple(wire for each in measurements for wire in each.wires)
        [state], order = exact(lowering.parts, [Reading((Form(STATE, (), (), wires), ()))], backend, least)
        measurements = [numbered(each, order) for each in measurements]
    # PennyLane holds each shot's bits as 64-bit integers, and copies them.
    per_shot = (len(state) if state.ndim == 2 else 1) * (16 * state.shape[-1].bit_length() + 16)
    require(shots.total_shots * per_shot, f"PennyLane's samples of {shots.total_shots:,} shots")
    with qml.QueuingManager.stop_recording():
        results = measure_with_samples(measurements, by_qubit(state), shots, state.ndim == 2, **random)
    if len(measurements) != 1:
        return results
    return tuple(part[0] for part in results) if shots.has_partitioned_shots else results[0]


def _seed(rng: np.random.Generator, prng_key: Any) -> int:
    return int(rng.integers(2**63) if prng_key is None else import_module("jax").random.bits(prng_key))


def _stand_in(
    measurements: Sequence[Any], lowering: Lowering, backend: Simulator, least: Library | None
) -> tuple[Any, list[Any]]:
    """A pure state with the same statistics, which has a qubit for each bit, and the measurements on it."""
    bits = tuple(dict.fromkeys(bit for m in measurements for bit in bits_of(m, lowering)))
    wires = tuple(dict.fromkeys(wire for m in measurements if not bits_of(m, lowering) for wire in m.wires))
    if any(m.mv is None and not m.wires for m in measurements):
        wires = tuple(wire_order(wires_of(form for form, _ in lowering.parts), wires))
    with qml.QueuingManager.stop_recording():
        is_plain = all(isinstance(m, SampleMeasurement) and _is_diagonal(m.obs) for m in measurements)
    if is_plain:
        [chances], _ = exact(lowering.parts, [Reading((Form(PROBS, wires, (), bits), ()))], backend, least)
        state = chances.clip(0) ** 0.5
    else:
        copies = {bit: object() for bit in bits}
        flips = [(Form("x", (copies[bit],), conditions=(((bit,), (False, True)),)), ()) for bit in bits]
        read = Reading((Form(DENSITY, (*copies.values(), *wires)), ()))
        shares, vectors = qml.math.linalg.eigh(exact([*lowering.parts, *flips], [read], backend, least)[0][0])
        state = (vectors * shares.clip(0)[..., None, :] ** 0.5).reshape(*shares.shape[:-1], -1)

    def moved(value: Any) -> Any:
        stand_ins = [MidMeasure(bits.index(bit), meas_uid=str(bit)) for bit in lowering.numbers_of(value)]
        return MeasurementValue(stand_ins, value.processing_fn if value.has_processing else None)

    def placed(measurement: Any) -> Any:
        own = copy(measurement)
        if bits_of(own, lowering):
            own.mv = list(map(moved, own.mv)) if isinstance(own.mv, list) else moved(own.mv)
            return own
        if own.obs is None and not own.wires:
            own._wires = qml.wires.Wires(wires)
        return numbered(own, [*(object() for _ in bits), *wires])

    with qml.QueuingManager.stop_recording():
        return state, list(map(placed, measurements))


def _is_diagonal(op: Any) -> bool:
    return op is None or (
        op.pauli_rep is not None and all(set(word.values()) <= {"Z"} for word in op.pauli_rep)
    )


def _surviving(shots: Shots, lowering: Lowering, backend: Simulator, rng: np.random.Generator) -> Shots:
    """How many shots postselection keeps. The rows of a batch must have equally many, so they lose none."""
    wanted = [form.setting[1] for form, _ in lowering.parts if form.kind == MEASURE]
    kept = {bit: int(value) for bit, value in enumerate(wanted) if value is not None}
    if not kept:
        return shots
    parts = [
        (f._replace(setting=(f.setting[0], None)) if f.kind == MEASURE else f, d) for f, d in lowering.parts
    ]
    [chances], _ = exact(parts, [Reading((Form(PROBS, (), (), tuple(kept)), ()))], backend, None)
    if chances.ndim > 1:
        return shots
    counts = rng.binomial(list(shots), min(by_qubit(chances)[tuple(kept.values())], 1)).tolist()
    if 0 in counts:
        raise KetlearnError(
            "Postselection kept none of the shots; take more, or use postselect_mode='fill-shots'."
        )
    return Shots(counts)
