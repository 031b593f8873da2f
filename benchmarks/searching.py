"""A search over circuits: a thousand different ones of 60 gates, each built, planned and run once on 32 rows.

python benchmarks/searching.py [--smoke]

Each circuit turns every qubit by a feature, and then has random gates, each turn with a weight of its own. Times
are for one circuit. The slower peers take only the first few. Compiling peers (JAX, Catalyst, TensorCircuit-NG)
are left out, since they would compile each circuit afresh.

The stages are building the circuit; the request, from `compile` through the transforms and the cache to the
planner; the analysis of light cone and rotations; what the first call takes beyond a second, to ask any other
methods and write a program; and that second call. The last lead is what building and running alone would leave.
"""

import random
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pennylane as qml
import qulacs
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.simulate import cache as plans
from ketlearn.simulate.statevector.compile import tiers
from ketlearn.simulate.statevector.method import WholeState

CIRCUITS, GATES, ROWS, SAMPLE = 1000, 60, 32, 20
NAMES = "rx", "ry", "rz", "rx", "ry", "rz", "cnot", "cnot", "cz", "h"
PENNYLANE = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "cnot": qml.CNOT, "cz": qml.CZ, "h": qml.Hadamard}


def drawn(n, seed):
    """Each gate's name and qubits. Those whose names begin with "r" take the weights in order."""
    rng = random.Random(seed)
    return [
        (name, rng.sample(range(n), 1 + name.startswith("c"))) for name in rng.choices(NAMES, k=GATES - n)
    ]


def built(n, gates):
    circuit = kl.Circuit(n)
    for q, feature in enumerate(circuit.inputs(n)):
        circuit.ry(feature, q)
    weights = iter(circuit.weights([name[0] for name, _ in gates].count("r")))
    for name, qubits in gates:
        if name[0] == "r":
            getattr(circuit, name)(next(weights), *qubits)
        else:
            getattr(circuit, name)(*qubits)
    return circuit


def ketlearn(gates, read, X, W):
    circuit = built(X.shape[1], gates)
    return kl.compile(circuit, [kl.Z(q) for q in read])(X, W[: circuit.n_weights])


def stages(circuits, read, X, W):
    """The mean seconds of each stage."""
    clock, plan = [], WholeState.plan

    def note(result=None):
        clock.append(perf_counter())
        return result

    plans.clear()
    with patch.object(WholeState, "plan", lambda *given: note(plan(*note(given)))):
        for gates in circuits:
            circuit = note(built(X.shape[1], note(gates)))
            function = note(kl.compile(circuit, [kl.Z(q) for q in read]))
            for _ in range(2):
                note(function(X, W[: circuit.n_weights]))
    building, before, analysis, after, first, second = np.diff(np.reshape(clock, (len(circuits), -1))).mean(0)
    return building, before + after, analysis, first - second, second


def pennylane(device, gates, read, X, W):
    """A tape straight on the device, which is quicker than a QNode. Only `default.qubit` takes all rows at once."""
    weights = iter(W.tolist())
    body = [
        PENNYLANE[name](*[next(weights)] if name[0] == "r" else [], wires=qubits) for name, qubits in gates
    ]
    readout = [qml.expval(qml.Z(q)) for q in read]

    def tape(features):
        return qml.tape.QuantumScript([qml.RY(x, q) for q, x in enumerate(features)] + body, readout)

    if device.name == "default.qubit":
        return np.reshape(device.execute(tape(X.T)), (len(read), -1)).T
    return np.reshape(device.execute([tape(x) for x in X.tolist()]), (len(X), -1))


def qulacs_rows(gates, read, X, W):
    n, weights = X.shape[1], iter(W.tolist())
    circuit, state = qulacs.ParametricQuantumCircuit(n), qulacs.QuantumState(n)
    for q in range(n):
        circuit.add_parametric_RY_gate(q, 0)
    for name, qubits in gates:
        angles = [-next(weights)] if name[0] == "r" else []  # Qulacs turns the other way
        getattr(circuit, f"add_{name.upper()}_gate")(*qubits, *angles)
    zeros = []
    for features in (-X).tolist():
        for q, feature in enumerate(features):
            circuit.set_parameter(q, feature)
        state.set_zero_state()
        circuit.update_quantum_state(state)
        zeros.append([state.get_zero_probability(q) for q in read])
    return 2 * np.array(zeros) - 1


def each(run, circuits, repeats, *arguments):
    """The seconds for one circuit, and all outputs."""
    seconds, outputs = timed(lambda: plans.clear() or [run(gates, *arguments) for gates in circuits], repeats)
    return seconds / len(circuits), outputs


def composed(times):
    circuit, layer = kl.feature_maps.angle(8), kl.ansatze.hardware_efficient(8)
    for _ in range(times):
        circuit = circuit + layer
    return circuit


def planned(circuit):
    plans.clear()
    return kl.compile(circuit, kl.Z(0))(np.zeros((1, 8)), np.zeros(circuit.n_weights))


def main():
    smoke = command_line(__doc__).parse_args().smoke
    count, sample, repeats = (4, 2, 1) if smoke else (CIRCUITS, SAMPLE, 3)
    tiers.PATIENCE, profiles = 0, []  # the planner is compiled, as after any long search
    columns = "ketlearn, µs", "Qulacs", "default.qubit", "lightning.qubit"
    table("Qubits", "Z is read on", *columns, "Lead over Qulacs", "over default.qubit", text=(1,))
    for n in [4] if smoke else [4, 6, 8, 10]:
        rng, circuits = np.random.default_rng(n), [drawn(n, seed) for seed in range(count)]
        X, W = rng.uniform(-3, 3, (ROWS, n)), rng.uniform(-3, 3, GATES)
        peers = [(qulacs_rows, count // 4)]
        peers += [(partial(pennylane, qml.device(name, wires=n)), sample) for name in columns[2:]]
        for label, read in ("one", [0]), ("each", range(n)):
            ours, expected = each(ketlearn, circuits, repeats, read, X, W)
            times = [ours]
            for run, some in peers:
                seconds, outputs = each(run, circuits[:some], repeats, read, X, W)
                np.testing.assert_allclose(outputs, expected[:some], atol=1e-12)
                times.append(seconds)
            row(n, label, *(f"{1e6 * t:,.0f}" for t in times), *(f"{t / ours:.1f}x" for t in times[1:3]))
            parts = min((stages(circuits, read, X, W) for _ in range(repeats)), key=sum)
            best_lead = times[1] / (parts[0] + parts[-1])
            profiles.append([n, label, *(f"{1e6 * t:,.0f}" for t in parts), f"{best_lead:.1f}x"])
    columns = "Building, µs", "Request", "Analysis", "Program", "Running"
    table("Qubits", "Z is read on", *columns, "Lead with no planning", text=(1,))
    for profile in profiles:
        row(*profile)
    table("Layers added one by one", "Gates", "Composing, ms", "Planning and one row, ms", text=())
    for layers in [2] if smoke else [20, 200, 2000]:
        composing, circuit = timed(partial(composed, layers), repeats)
        planning = timed(partial(planned, circuit), repeats)[0]
        row(layers, f"{len(circuit.operations):,}", f"{1e3 * composing:.1f}", f"{1e3 * planning:.1f}")


if __name__ == "__main__":
    main()
