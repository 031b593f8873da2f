"""A noise model from a Qiskit device's calibration."""

import math
from functools import reduce
from typing import Any

import numpy as np
from qiskit.circuit import Gate
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2

from ketlearn.backends.noise.channels import Channel
from ketlearn.backends.noise.model import NoiseModel, Rule, Wiring, gate_name
from ketlearn.circuit.checks import qubit_tuple
from ketlearn.errors import KetlearnError


def calibrated(backend: Any, qubits: Any) -> NoiseModel:
    if not isinstance(backend, BackendV2):
        raise KetlearnError(f"Expected a Qiskit BackendV2, not {type(backend).__name__}.")
    target = backend.target
    chosen = qubit_tuple(range(target.num_qubits) if qubits is None else qubits, "qubits", target.num_qubits)
    place = {physical: k for k, physical in enumerate(chosen)}
    standard = get_standard_gate_name_mapping()
    rules, gates = [], []
    for name in sorted(name for name in target.operation_names if isinstance(standard.get(name), Gate)):
        found = {
            tuple(map(place.__getitem__, physical)): (physical, properties)
            for physical, properties in target[name].items()
            if physical is not None and set(physical) <= place.keys()
        }
        gates.append((name, tuple(found)))
        for placed, (physical, properties) in found.items():
            if properties is not None and (properties.error or properties.duration):
                channel = _gate_channel(name, properties, [_lifetimes(target, q) for q in physical])
                rules.append(Rule(channel, (gate_name(name),), placed, exact=True))
    model = NoiseModel(tuple(rules), (), Wiring(backend.name, len(chosen), tuple(gates)))
    details = backend.properties() if hasattr(backend, "properties") else None
    for physical, k in place.items():
        if any(chances := _misreads(target, details, physical)):
            model = model.with_readout_error(*chances, qubits=k)
    if not model.rules and not model.misreads:
        raise KetlearnError(f"{backend.name} reports no calibration to take noise from.")
    return model


def _misreads(target: Any, details: Any, qubit: int) -> tuple[float, float]:
    """IBM's devices report each direction of error; a target holds only their mean."""
    mean = getattr(target.get("measure", {}).get((qubit,)), "error", None) or 0.0
    reported = details.qubit_property(qubit) if details is not None else {}
    return reported.get("prob_meas1_prep0", [mean])[0], reported.get("prob_meas0_prep1", [mean])[0]


def _lifetimes(target: Any, qubit: int) -> tuple[float, float]:
    """T1 and T2. Calibrations can report a T2 above 2 T1, which no qubit has."""
    properties = target.qubit_properties[qubit] if target.qubit_properties else None
    t1, t2 = (getattr(properties, name, None) or math.inf for name in ("t1", "t2"))
    return t1, min(t2, 2 * t1)


def _gate_channel(name: str, properties: Any, lifetimes: list[tuple[float, float]]) -> Channel:
    """Relaxation for the gate's length, after as much depolarising as makes up its reported error."""
    parts = [Channel.thermal_relaxation(*times, properties.duration or 0.0).transfer for times in lifetimes]
    transfer: Any = reduce(np.kron, map(np.array, parts))
    side = 2 ** len(lifetimes)
    fidelity = (np.trace(transfer) / side + 1) / (side + 1)  # averaged over states
    excess = min(properties.error or 0.0, side / (side + 1)) - (1 - fidelity)
    if excess > 0:
        p = min(side * excess / (side * fidelity - 1), side**2 / (side**2 - 1))
        transfer = transfer @ np.array(Channel.depolarizing(p, len(lifetimes)).transfer)
    return Channel(f"calibrated {name}", transfer)
