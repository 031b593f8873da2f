"""Circuits that encode a row of features."""

import math
from collections.abc import Sequence
from typing import Any

from ketlearn.circuit.checks import MOST_SYMBOLS, at_most, gate_count, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.entanglement import count_coupled, coupled
from ketlearn.circuit.gates import GATES
from ketlearn.errors import KetlearnError

__all__ = ["amplitude", "angle", "basis", "iqp", "pauli", "zz"]


def angle(n: int, axis: str = "X") -> Circuit:
    """One rotation by each feature on its own qubit: PennyLane's `AngleEmbedding`."""
    if str(axis).upper() not in ("X", "Y", "Z"):
        raise KetlearnError(f"axis must be 'X', 'Y' or 'Z', not {axis!r}.")
    circuit = Circuit(n)
    for q, feature in enumerate(circuit.inputs(n)):
        circuit.add("r" + axis.lower(), [feature], q)
    return circuit


def basis(n: int) -> Circuit:
    """Each feature, 0 or 1, as the state of its own qubit: `BasisEmbedding`. Other values turn it part way."""
    circuit = Circuit(n)
    x = circuit.inputs(n)
    return circuit.rx(math.pi * x, range(circuit.n_qubits)).gphase(math.pi / 2 * x.sum())


def amplitude(n: int, features: int | None = None) -> Circuit:
    """The normalised row (`2**n` features, or fewer, zero-padded) as the state: `AmplitudeEmbedding`."""
    circuit = Circuit(n)
    room = 2**circuit.n_qubits
    features = room if features is None else whole_number(features, "features", 1)
    at_most(features, MOST_SYMBOLS, "inputs")
    if features > room:
        raise KetlearnError(f"amplitude: {n} qubits cannot hold {features} amplitudes.")
    return circuit.amplitudes(circuit.inputs(features))


def iqp(n: int, reps: int = 1, entanglement: str = "full") -> Circuit:
    """H, RZ(x_i) and RZZ(x_i x_j), repeated: PennyLane's `IQPEmbedding`."""
    circuit, n, reps = Circuit(n), int(n), whole_number(reps, "reps", 1)
    gate_count(reps * (2 * n + count_coupled(n, entanglement)))
    x = circuit.inputs(n)
    products = [(x[i] * x[j], i, j) for i, j in coupled(n, entanglement)]
    for _ in range(reps):
        for q in range(n):
            circuit.h(q).rz(x[q], q)
        for product in products:
            circuit.rzz(*product)
    return circuit


def zz(n: int, reps: int = 2, entanglement: str = "full") -> Circuit:
    """Qiskit's `zz_feature_map`."""
    return pauli(n, reps, entanglement=entanglement)


def pauli(
    n: int, reps: int = 2, paulis: Sequence[str] = ("Z", "ZZ"), entanglement: str = "full", alpha: float = 2.0
) -> Circuit:
    """Qiskit's `pauli_feature_map`, whose words read from right to left."""
    words = [paulis] if isinstance(paulis, str) else paulis
    patterns = [
        (word, entanglement if len(word) > 1 else "linear") for word in words if word.upper().strip("I")
    ]
    circuit, n, reps = Circuit(n), int(n), whole_number(reps, "reps", 1)
    gate_count(reps * (n + sum(count_coupled(n, pattern, len(word)) for word, pattern in patterns)) + 1)
    x = circuit.inputs(n)
    turns: list[tuple[Any, str, tuple[int, ...]]] = []
    for word, pattern in patterns:
        for group in coupled(n, pattern, len(word)):
            value = x[group[0]] if len(group) == 1 else math.prod(math.pi - x[q] for q in group)
            turns.append((alpha * value, word[::-1].upper(), group))
    for _ in range(reps):
        for q in range(n):
            circuit.h(q)
        for value, word, group in turns:
            if (name := "r" + word.lower()) in GATES:
                circuit.add(name, [value], group)
            else:
                circuit.pauli_rot(value, word, group)
    # Qiskit builds each turn from a phase gate, which differs from a rotation by a global phase.
    return circuit.gphase(sum(value for value, _, _ in turns) * (reps / 2))
