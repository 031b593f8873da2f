"""Noisy values against Qiskit Aer's density matrices, and their gradients against differences."""

import json
import pickle
import re
from functools import reduce

import naive
import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import UnitaryGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Kraus, SuperOp
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime.fake_provider import FakeBrisbane, FakeManilaV2, FakeRochesterV2, FakeTorino
from random_circuits import random_circuit, random_observable, random_readout
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.backends.noise.model import Wiring
from ketlearn.circuit.steps import members
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate import planner
from ketlearn.simulate.density import program
from ketlearn.simulate.density.method import DensityMatrices

PAULIS = {(0, 0): np.eye(2), (1, 0): [[0, 1], [1, 0]], (1, 1): [[0, -1j], [1j, 0]], (0, 1): [[1, 0], [0, -1]]}


def random_channel(rng):
    """One of our channels, and Aer's."""
    p, width = rng.uniform(0, 0.3), int(rng.choice([1, 1, 2, 2, 3]))
    kind = rng.integers(5)
    if kind == 0:
        return kl.Channel.depolarizing(p, width), noise.depolarizing_error(p, width)
    if kind == 1:
        return kl.Channel.amplitude_damping(p), noise.amplitude_damping_error(p)
    if kind == 2:
        return kl.Channel.phase_damping(p), noise.phase_damping_error(p)
    if kind == 3:
        settings = 1.0, rng.uniform(0.2, 2), p, rng.uniform(0, 0.3)
        return kl.Channel.thermal_relaxation(*settings), noise.thermal_relaxation_error(*settings)
    side = 2**width
    others = np.sqrt(p) * unitary_group.rvs(2 * side, random_state=rng)[:, :side].reshape(2, side, side)
    operators = [np.sqrt(1 - p) * np.eye(side), *others]
    return kl.Channel.kraus(operators), Kraus(operators)


def random_noise(rng, circuit):
    """Our model, its rules for Aer, and each qubit's readout errors."""
    n, model, rules = circuit.n_qubits, kl.NoiseModel(), []
    for _ in range(4):
        ours, theirs = random_channel(rng)
        fitting = [op.name for op in circuit.operations if ours.n_qubits in (1, len(op.qubits))]
        gates = list(rng.choice(fitting, 3)) if fitting and rng.random() < 0.5 else None
        qubits = rng.permutation(n)[:3].tolist() if n > 3 and rng.random() < 0.5 else None
        model = model.after(ours, gates, qubits)
        rules.append((theirs, gates, qubits or range(n)))
    misreads = rng.uniform(0, 0.1, (n, 2)) * rng.integers(2)
    for q, chances in enumerate(misreads):
        model = model.with_readout_error(*chances, qubits=q)
    return model, rules, misreads


def aer_density(qc):
    """With qubit 0 as the high bit."""
    qc = qc.copy()  # without this, Aer misreads some matrices, and disagrees with DensityMatrix(qc)
    qc.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", max_parallel_threads=1)
    return simulator.run(qc, shots=1).result().data()["density_matrix"].reverse_qargs().data


def with_aer_noise(circuit, rules):
    qc = QuantumCircuit(circuit.n_qubits)
    for op in circuit.operations:
        qubits = op.controls + op.qubits
        if not qubits:
            continue
        matrix = naive.matrix_of(op)
        if op.name == "amplitudes":
            matrix = np.linalg.qr(matrix + np.diag([0] + [1] * (len(matrix) - 1)))[0]
        qc.append(UnitaryGate(matrix), qubits[::-1])
        for error, gates, within in rules:
            if gates is None or op.name in gates:
                for targets in [(q,) for q in qubits] if error.num_qubits == 1 else [qubits]:
                    if len(targets) == error.num_qubits and set(targets) <= set(within):
                        qc.append(SuperOp(error).to_instruction(), targets[::-1])
    return qc


def read(density, readout, misreads):
    """What a device reports: each outcome's operator is a mixture of the two true ones."""

    def outcomes(q, axis):
        zero, one = (np.eye(2) + np.array(axis)) / 2, (np.eye(2) - np.array(axis)) / 2
        p01, p10 = misreads[q]
        return (1 - p01) * zero + p10 * one, p01 * zero + (1 - p10) * one

    def value(term):
        factors = [np.eye(2)] * len(misreads)
        for q in members(term.x | term.z):
            factors[q] = np.subtract(*outcomes(q, PAULIS[term.x >> q & 1, term.z >> q & 1]))
        for q in members(term.projected):
            factors[q] = outcomes(q, PAULIS[0, 1])[term.ones >> q & 1]
        return term.coefficient * np.trace(reduce(np.kron, factors) @ density).real

    if isinstance(readout, kl.Probs):
        readout = [kl.Projector(bits, readout.qubits) for bits in np.ndindex((2,) * len(readout.qubits))]
    return np.array([sum(map(value, column.terms)) for column in np.atleast_1d(readout)])


def random_case(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 7))
    circuit = random_circuit(rng, n, int(rng.integers(1, 25)), amplitudes=seed % 4 == 0)
    while isinstance(readout := random_readout(rng, n), kl.State):
        pass
    return rng, circuit, readout, *random_noise(rng, circuit)


@pytest.mark.parametrize("seed", range(40))
def test_values_equal_aer(seed):
    rng, circuit, readout, model, rules, misreads = random_case(seed)
    X, W = rng.normal(size=(3, 3)), rng.normal(size=5)
    ours = kl.compile(circuit, readout, kl.Simulator(noise=model))(X, W)
    density = aer_density(with_aer_noise(circuit.bind(X[2], W), rules))
    np.testing.assert_allclose(np.ravel(ours[2]), read(density, readout, misreads), rtol=0, atol=1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_gradients_equal_differences(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(program, "KEPT_ENTRIES", 0)  # checkpoints, as in a large circuit
    rng, circuit, readout, model, *_ = random_case(seed // 2 + 100)
    f, per_row = kl.compile(circuit, readout, kl.Simulator(noise=model)), seed % 3 == 0
    X, W = rng.normal(size=(4, 3)), rng.normal(size=(4, 5) if per_row else 5)
    outputs, pull = f.vjp(X, W, per_row=per_row)
    cotangent, dX, dW = (rng.normal(size=array.shape) for array in (outputs, X, W))
    by_inputs, by_weights = pull(cotangent)

    along_inputs = naive.slope(lambda X: np.sum(cotangent * f(X, W, per_row=per_row)), X, dX)
    along_weights = naive.slope(lambda W: np.sum(cotangent * f(X, W, per_row=per_row)), W, dW)
    assert np.sum(by_inputs * dX) == pytest.approx(along_inputs, abs=1e-8)
    assert np.sum(by_weights * dW) == pytest.approx(along_weights, abs=1e-8)
    np.testing.assert_allclose(
        f.vjp(X, W, wrt="weights", per_row=per_row)[1](cotangent)[1], by_weights, atol=1e-13
    )


def test_gradient_through_a_channel_that_cannot_be_undone():
    c = kl.Circuit(2)
    w = c.weights(2)
    c.ry(w[0], 0).cnot(0, 1).x(0).ry(w[1], 0)
    model = kl.NoiseModel().after(kl.Channel.amplitude_damping(1.0), "x")
    _, pull = kl.compile(c, kl.Z(0) @ kl.Z(1), kl.Simulator(noise=model)).vjp(weights=[0.4, 0.9])
    expected = [-np.sin(0.4) * np.cos(0.9), -np.cos(0.4) * np.sin(0.9)]
    np.testing.assert_allclose(pull([1.0])[1], expected, atol=1e-14)


def test_noise_follows_each_gate_as_written():
    c = kl.Circuit(1).x(0).x(0).rot(0.0, 0.0, 0.0, 0)
    assert kl.compile(c, kl.Z(0), kl.Simulator(noise=kl.Channel.depolarizing(0.1)))() == pytest.approx(0.9**3)


def test_complex_amplitudes_without_noise_equal_the_state_vector():
    rng, circuit = (
        np.random.default_rng(0),
        kl.feature_maps.amplitude(2) + kl.ansatze.strongly_entangling(2, 1),
    )
    X, W = rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)), rng.normal(size=circuit.weight_shape)
    results = []
    for backend in (None, kl.Simulator(noise=kl.NoiseModel())):
        outputs, pull = kl.compile(circuit, kl.Y(0) @ kl.X(1), backend).vjp(X, W)
        results.append(np.concatenate([outputs, *map(np.ravel, pull([1.0, 2, 3]))]))
    np.testing.assert_allclose(*results, atol=1e-12)


def ghz(n):
    c = kl.Circuit(n)
    c.ry(c.weights(), 0)
    for q in range(n - 1):
        c.cnot(q, q + 1)
    return c


def test_twelve_qubits_at_once(monkeypatch):
    monkeypatch.setattr(planner, "METHODS", (DensityMatrices(),))
    model = kl.NoiseModel().after(kl.Channel.phase_damping(0.19), "cnot", qubits=11)
    f = kl.compile(
        ghz(12).cz(11, 0).cz(0, 11).append(ghz(12).inverse(), weights=[0.0]),
        kl.X(0),
        kl.Simulator(noise=model),
    )
    assert "up to 12 qubits" in f.explain()
    assert f(weights=0.7) == pytest.approx(np.sin(0.7) * 0.9)


@pytest.mark.parametrize("readout", ["all zeros", "each qubit"])
def test_shallow_circuits_may_be_wide(readout):
    model = kl.NoiseModel().with_readout_error(0.01, 0.03)
    if readout == "all zeros":
        observable, expected = kl.Projector([0] * 60, range(60)), np.cos(0.35) ** 2 * 0.99**60
    else:
        observable, expected = [kl.Z(q) for q in range(60)], 0.02 + 0.96 * np.cos(0.7)
    np.testing.assert_allclose(
        kl.compile(ghz(60), observable, kl.Simulator(noise=model))(weights=0.7), expected
    )


def test_results_do_not_depend_on_threads(monkeypatch):
    circuit = kl.feature_maps.angle(5) + kl.ansatze.strongly_entangling(5, 3)
    rng, f = (
        np.random.default_rng(0),
        kl.compile(circuit, kl.Z(0), kl.Simulator(noise=kl.Channel.phase_damping(0.1))),
    )
    X, W, results = rng.normal(size=(200, 5)), rng.normal(size=circuit.weight_shape), []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(f.loss_and_grad(X, W, X[:, 0])[1])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("device", "qubits"), [(FakeManilaV2, [3, 2, 1]), (FakeBrisbane, [0, 1, 2]), (FakeTorino, [0, 1, 2])]
)
def test_calibration_equals_aers_model(device, qubits):
    """Native gates, on pairs that the device joins, are left as they are."""
    device, rng = device(), np.random.default_rng(0)
    physical, circuit = qubits, kl.Circuit(3)
    for _ in range(3):
        for q in range(3):
            circuit.rz(rng.normal(), q).sx(q)
        circuit.cnot(0, 1).x(2).cnot(2, 1)
    native = transpile(circuit.to_qiskit(), device, initial_layout=physical, optimization_level=0)
    small, target = (
        QuantumCircuit(3),
        Target(num_qubits=device.num_qubits, qubit_properties=device.target.qubit_properties),
    )
    for name in native.count_ops():
        nearby = {key: value for key, value in device.target[name].items() if set(key) <= set(physical)}
        target.add_instruction(device.target.operation_from_name(name), nearby)
    errors = {(name, key): error for name, key, error in noise.device.basic_device_gate_errors(target=target)}
    for gate in native.data:
        key = tuple(native.find_bit(q).index for q in gate.qubits)
        small.append(gate.operation, [physical.index(q) for q in key])
        if (gate.name, key) in errors:
            small.append(SuperOp(errors[gate.name, key]).to_instruction(), [physical.index(q) for q in key])
    reported = noise.device.readout_error_values(device.properties())
    misreads = [reported[q] for q in physical]
    readout = [random_observable(rng, 3) for _ in range(4)]
    ours = kl.compile(circuit, readout, kl.Simulator(noise=kl.NoiseModel.from_qiskit(device, qubits)))()
    np.testing.assert_allclose(ours[0], read(aer_density(small), readout, misreads), rtol=0, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_routing_keeps_the_circuit_and_its_readout(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 4, 12, amplitudes=seed == 0)
    readout = kl.Probs([2, 0, 3]) if seed % 2 else random_observable(rng, 4)
    wired = kl.NoiseModel(wiring=kl.NoiseModel.from_qiskit(FakeBrisbane(), range(4)).wiring)
    X, W, results = rng.normal(size=(2, 3)), rng.normal(size=5), []
    for backend in (None, kl.Simulator(noise=wired)):
        outputs, pull = kl.compile(circuit, readout, backend).vjp(X, W)
        results.append(np.concatenate([np.ravel(a) for a in (outputs, *pull(np.sin(outputs)))]))
    np.testing.assert_allclose(*results, atol=1e-10)


@pytest.mark.parametrize("device", [FakeTorino, FakeBrisbane, FakeRochesterV2])  # the last has u1, u2 and u3
def test_by_default_the_qubits_are_those_that_the_device_would_run(device):
    def model(qubits):
        found = kl.NoiseModel.from_qiskit(device, qubits).with_readout_error(0.2, qubits=0)
        return found.after(kl.Channel.amplitude_damping(0.01), qubits=[1])

    device, circuit = device(), kl.feature_maps.angle(3).h(0).cnot(0, 1).cnot(1, 2)
    X, readout = [[0.3, 1.1, 2.0]], [kl.Z(0), kl.Y(1), kl.Z(1) @ kl.Z(2)]
    text = kl.compile(circuit, readout, kl.QiskitBackend(device)).explain()
    qubits = json.loads(re.search(r"its qubits (\[.*?\])", text)[1])
    assert qubits != [0, 1, 2]
    np.testing.assert_allclose(*(noisy(circuit, readout, model(q))(X) for q in (None, qubits)), atol=1e-12)


@pytest.mark.parametrize("gates", [["u1", "u2", "u3", "cx"], ["r", "cz"]])
def test_native_gates_outside_the_gate_table(gates):
    rng, pairs = np.random.default_rng(0), ((0, 1), (1, 0), (1, 2), (2, 1))
    wiring = Wiring("", 3, tuple((name, pairs if name[0] == "c" else ((0,), (1,), (2,))) for name in gates))
    circuit, X, W = (
        random_circuit(rng, 3, 20, amplitudes=False).h(0),
        rng.normal(size=(2, 3)),
        rng.normal(size=5),
    )
    found = noisy(circuit, kl.Probs(), kl.NoiseModel(wiring=wiring))(X, W)
    np.testing.assert_allclose(found, kl.compile(circuit, kl.Probs())(X, W), atol=1e-10)


@pytest.mark.parametrize(("name", "dead"), [("cx", (0, 1)), ("sx", (4,))])
def test_dead_links_are_routed_around(name, dead, tmp_path):
    ring = [pair for q in range(5) for pair in ([q, (q + 1) % 5], [(q + 1) % 5, q])]
    device = GenericBackendV2(5, coupling_map=ring, seed=0)
    device.target.update_instruction_properties(name, dead, InstructionProperties(1e-7, 1.0))
    circuit, qubits = kl.Circuit(2).x(0).cnot(0, 1), [0, 1, 2, 3, 4] if name == "cx" else [0, 3, 1, 2, 4]
    simulated = kl.Simulator(noise=kl.NoiseModel.from_qiskit(device, qubits))
    measured = kl.QiskitBackend(device, 400, layout=qubits, seed=0, folder=tmp_path)
    for backend in simulated, measured:
        assert kl.compile(circuit, kl.Probs(), backend)()[0, 0b11] > 0.85
    with pytest.raises(KetlearnError, match="working links"):
        noisy(circuit, kl.Z(0), kl.NoiseModel.from_qiskit(device, dead if name == "cx" else [0, 4]))


def test_a_noisy_kernel_is_the_map_and_then_its_inverse():
    x, p = np.array([[0.3], [1.4]]), 0.1
    kernel = kl.FidelityKernel(
        kl.feature_maps.angle(1), backend=kl.Simulator(noise=kl.Channel.amplitude_damping(p))
    )
    a, b = 0.3, 1.4
    between = np.sqrt(1 - p) * np.sin(a) * np.sin(b) + (p + (1 - p) * np.cos(a)) * np.cos(b)
    assert kernel(x[:1], x[1:])[0, 0] == pytest.approx((1 + p + (1 - p) * between) / 2)


def test_models_are_plain_values(tmp_path):
    model = kl.NoiseModel.from_qiskit(FakeManilaV2()).after(kl.Channel.phase_damping(0.1), "sx")
    assert pickle.loads(pickle.dumps(model)) == model
    X = np.random.default_rng(0).normal(size=(8, 2))
    circuit = kl.feature_maps.angle(2) + kl.ansatze.real_amplitudes(2, 1)
    fitted = kl.VariationalClassifier(circuit, max_iter=2, backend=kl.Simulator(noise=model)).fit(
        X, X[:, 0] > 0
    )
    kl.save(fitted, tmp_path / "model.ket")
    loaded = kl.load(tmp_path / "model.ket")
    assert loaded.backend == fitted.backend
    np.testing.assert_array_equal(loaded.decision_function(X), fitted.decision_function(X))


def noisy(circuit, readout, model=None):
    return kl.compile(circuit, readout, kl.Simulator(noise=model or kl.Channel.depolarizing(0.1)))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kl.Channel.kraus([0.9 * np.eye(2)]), "does not preserve trace"),
        (lambda: kl.Channel.kraus(np.eye(2)), "list of 2"),
        (lambda: kl.Channel.kraus([np.eye(3)]), "list of 2"),
        (lambda: kl.Channel("transpose", np.diag([1, 1, -1, 1])), "completely positive"),
        (lambda: kl.Channel.depolarizing(0.1, 5), "4 qubits at most"),
        (lambda: kl.Channel.amplitude_damping(1.5), "from 0 to 1"),
        (lambda: kl.Channel.thermal_relaxation(1, 3, 0.1), "t2 <= 2 t1"),
        (lambda: kl.NoiseModel().after(kl.Channel.depolarizing(0.1), "cx"), "no gate named 'cx'"),
        (lambda: kl.NoiseModel().after(kl.Channel.depolarizing(0.1, 2), "h"), "cannot follow h"),
        (lambda: kl.NoiseModel().with_readout_error(-0.1), "p01"),
        (lambda: kl.NoiseModel.from_qiskit(AerSimulator()), "no calibration"),
        (lambda: kl.Simulator(noise=noise.NoiseModel()), "qiskit_aer"),
        (lambda: noisy(ghz(2), kl.State()), r"State\(\) cannot"),
        (lambda: noisy(ghz(6), kl.Z(0), kl.NoiseModel.from_qiskit(FakeManilaV2())), "6 qubits"),
        (lambda: noisy(ghz(2), kl.Z(0), kl.NoiseModel.from_qiskit(FakeManilaV2(), [0, 4])), "connected"),
        (lambda: noisy(kl.feature_maps.amplitude(1), kl.Z(0))([[1, 0], [0, 0]]), "row 1"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(KetlearnError, match=message):
        attempt()


def test_too_many_qubits_are_refused():
    with pytest.raises(LimitError, match="limit is 12"):
        noisy(kl.ansatze.strongly_entangling(14, 14), kl.Z(0))


def test_an_impossible_angle_is_named():
    c = kl.Circuit(1)
    c.ry(np.arccos(c.inputs()), 0)
    with pytest.raises(KetlearnError, match=r"row 1.*gate 0"):
        noisy(c, kl.Z(0))([[0.5], [1.01]])
