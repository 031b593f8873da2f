import naive
import naive_mixed
import numpy as np
import pytest
from hypothesis import given, settings
from pennylane_programs import DYNAMIC, GATES, N_FEATURES, N_WEIGHTS, program
from random_circuits import random_circuit, seeds
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.circuit.gates import gates_by_name

qml = pytest.importorskip("pennylane")


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


def qnode(function, n, measure=qml.state):
    def circuit(*arguments, **named):
        function(*arguments, **named)
        return measure()

    return qml.QNode(circuit, qml.device("default.qubit", wires=n))


@pytest.mark.parametrize("name", gates_by_name("pennylane"))
def test_the_tables_names_mean_the_same_matrix(name):
    gate = gates_by_name("pennylane")[name]
    angles = [0.3, -1.1, 2.5][: gate.n_angles]
    [op] = qml.tape.make_qscript(kl.Circuit(4).add(gate.name, angles, range(gate.n_qubits)).to_pennylane())()
    assert op.name == name
    assert_same(qml.matrix(op), naive.MATRICES[gate.name](*angles))


@settings(max_examples=25)
@given(seeds)
def test_random_circuits_agree_with_pennylane_and_come_back(seed):
    rng = np.random.default_rng(seed)
    c = random_circuit(rng, 4, 20, amplitudes=bool(seed % 2))
    X, w = rng.normal(size=(3, 3)), rng.normal(size=5)
    expected = naive.run(c, kl.State(), X, w)
    assert_same(qnode(c.to_pennylane(), 4)(X[0], w), expected[0])
    assert_same(np.broadcast_to(qnode(c.to_pennylane(), 4)(X, w), expected.shape), expected)
    assert_same(naive.state(kl.from_pennylane(c.to_pennylane()), X[0], w), expected[0])


def test_a_written_circuit_is_differentiable():
    torch = pytest.importorskip("torch")
    c = kl.Circuit(1)
    x, w = c.inputs(1), c.weights(1, 1)
    circuit = qnode(c.rx(np.sin(x[0] * w[0, 0]), 0).to_pennylane(), 1, lambda: qml.expval(qml.Z(0)))
    expected = -np.sin(np.sin(0.6)) * np.cos(0.6) * 2
    assert_same(qml.grad(circuit, 1)(np.array([2.0]), np.array([[0.3]])), [[expected]])
    weights = torch.tensor([[0.3]], dtype=torch.float64, requires_grad=True)
    circuit(np.array([[2.0]]), weights).sum().backward()
    assert_same(weights.grad, [[expected]])
    with pytest.raises(kl.KetlearnError, match="shape"):
        circuit([1.0], [1.0, 2.0])


WIRES = [2, 0, 3, 1]
CIRCUITS = {
    "entangling": lambda x, w: (
        qml.AngleEmbedding(x, WIRES, "Y"),
        qml.StronglyEntanglingLayers(w, WIRES),
        qml.adjoint(qml.IQPEmbedding)(np.cos(x) * 2, WIRES),
    ),
    "amplitudes": lambda x, w: (
        qml.AmplitudeEmbedding(x, WIRES[:3], pad_with=0.2),
        qml.BasicEntanglerLayers(w[:, :, 0], WIRES),
    ),
    "normalised": lambda x, w: qml.AmplitudeEmbedding(x * w[0, :, 0], [3, 1], normalize=True),
    "qaoa": lambda x, w: qml.QAOAEmbedding(x[:3], w.reshape(4, 6), WIRES[:3]),
    "decomposed": lambda x, w: (
        qml.BasisEmbedding([1, 0, 1], [0, 1, 2]),
        qml.QFT(WIRES[:3]),
        qml.IsingXY(x[0], [1, 3]),
        qml.DoubleExcitation(qml.math.sin(x[1]), WIRES),
        qml.U2(qml.numpy.exp(x[2]), w[1, 1, 1], 2),
        qml.ctrl(qml.SingleExcitation(x[3], [0, 1]), [3, 2], [0, 1]),
        qml.CRot(*w[0, 0], [1, 0]),
        qml.MultiRZ(x[0] ** 2, [0, 1, 3]),
        qml.pow(qml.SWAP([1, 2]), 0.3),
        qml.ctrl(qml.GlobalPhase(x[1]), 2),
        qml.ApproxTimeEvolution(0.4 * qml.X(0) @ qml.Y(1) + 0.2 * qml.Z(0), x[2], 2),
        qml.Barrier(WIRES),
    ),
    "complex state": lambda x, w: (qml.StatePrep(np.array([0.6, 0, 0.8j, 0]), [2, 1]), qml.RX(x[0], 1)),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_functions_are_read_symbolically(name):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=4), rng.normal(size=(2, 4, 3))
    c = kl.from_pennylane(CIRCUITS[name], {"w": w.shape, "x": 4}, wires=4)
    assert (c.n_inputs, c.weight_shape) == (4, w.shape)
    assert_same(naive.state(c, x, w), qnode(CIRCUITS[name], 4)(x, w))


def test_a_qnode_gives_its_wires_its_measured_qubits_and_its_order_of_weights():
    @qml.qnode(qml.device("default.qubit", wires=["b", "idle", "a"]))
    def circuit(z, data, layers, a=None):
        for _ in range(layers):
            qml.RX(z * data[1], "a")
            qml.CRY(a[0], ["a", "b"])
        return qml.probs(wires=["a", "b"])

    c = kl.from_pennylane(circuit, {"a": 1, "data": 2, "z": ()}, inputs="data", fixed={"layers": 2})
    assert (c.n_qubits, c.measured, c.weight_names) == (3, [2, 0], ["z", "a[0]"])
    assert_same(naive.read(c, kl.Probs(), [0, 0.5], [0.7, 0.9]), circuit(0.7, [0, 0.5], 2, [0.9]))


def test_a_tape_keeps_its_wire_numbers():
    c = kl.from_pennylane(qml.tape.QuantumScript([qml.X(2), qml.CNOT([2, 0])]))
    assert_same(naive.state(c), np.eye(8)[0b101])


def test_measurements_become_readouts():
    c = random_circuit(np.random.default_rng(3), 3, 25, 0, 0)
    observables = [
        qml.X(0) @ qml.Y(2) - 0.5 * qml.Z(1) + qml.Identity(),
        qml.Hermitian(np.diag([1.0, 2, 3, 4]), [2, 0]) @ qml.Hadamard(1),
        qml.Projector([1, 0], [2, 1]),
    ]
    for measure in (lambda: [qml.expval(o) for o in observables], lambda: qml.probs([2, 0]), qml.state):
        assert_same(
            naive.read(c, kl.readout_from_pennylane(measure())), qnode(c.to_pennylane(), 3, measure)()
        )
    with pytest.raises(kl.KetlearnError, match="not an observable"):
        kl.readout_from_pennylane(qml.var(qml.Z(0)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: qml.X(0) if x[0] > 0 else None, "depend on the values"),
        (lambda x: qml.ResetError(x[0], 0.1, 0), "ResetError"),
        (lambda x: qml.exp(qml.X(0), x[0]), "not unitary"),
        (lambda x: qml.DiagonalQubitUnitary(np.array([1, 2]), 0), "not unitary"),
        (lambda x: qml.TShift(0), "TShift"),
        (lambda x: qml.Displacement(0.1, 0.2, 0), "Displacement"),
        (lambda x: qml.SWAP([0, 0]), "WireError"),
        (lambda x: qml.MottonenStatePreparation(x, 0), "cannot be called with symbols"),
        (lambda x: qml.adjoint(qml.StatePrep)(x, 0), "first on its wires"),
        (lambda x: qml.RX(1j * x[0], 0), "complex"),
        (lambda x: qml.RX(x, 0), "batch"),
        (lambda x, w: None, "missing a required argument: 'w'"),
    ],
)
def test_what_is_not_a_fixed_circuit_is_refused(function, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.from_pennylane(function, {"x": 2})
    with pytest.raises(ValueError, match="norm"):
        qml.AmplitudeEmbedding([1.0, 1.0], 0)


@pytest.mark.parametrize("name", GATES | DYNAMIC)
def test_each_operator_is_read_with_symbols_and_written_back(name):
    function, wires, _ = program(0, name, "density matrix")
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=N_FEATURES), rng.normal(size=N_WEIGHTS)
    circuit = kl.from_pennylane(function, {"x": N_FEATURES, "w": N_WEIGHTS}, wires=wires)
    measured = qml.tape.make_qscript(function)(x, w).measurements[0]
    expected = qml.QNode(function, qml.device("default.qubit"))(x, w)
    assert_same(kl.compile(circuit, kl.readout_from_pennylane(measured))([x], w)[0], expected)
    assert_same(
        qnode(circuit.to_pennylane(), None, lambda: qml.density_matrix(measured.wires))(x, w), expected
    )


def test_channels_agree_with_default_mixed_both_ways():
    def function(x):
        qml.RY(x[0], 0)
        qml.CRX(1.1, [0, 1])
        for k, kind in enumerate([qml.AmplitudeDamping, qml.PhaseDamping, qml.BitFlip, qml.PhaseFlip]):
            kind(x[1], k % 2)
            qml.DepolarizingChannel(x[1] if k else 0.9, k // 2)
            qml.Rot(0.3, x[0], 0.5, k % 2)
        qml.GeneralizedAmplitudeDamping(0.2, 0.3, 1)
        qml.PauliError("XY", 0.2, [1, 0])
        qml.ThermalRelaxationError(0.1, 2.0, 1.5, 0.4, 0)
        return qml.density_matrix([0, 1])

    x, mixed = np.array([0.7, 0.1]), qml.device("default.mixed", wires=2)
    expected, circuit = qml.QNode(function, mixed)(x), kl.from_pennylane(function, {"x": 2})
    assert_same(kl.compile(circuit, kl.DensityMatrix())([x])[0], expected)
    assert_same(qml.QNode(function, qml.device("ketlearn.qubit"))(x), expected)
    assert_same(qml.QNode(lambda: circuit.to_pennylane()(x) or qml.state(), mixed)(), expected)


def test_dense_gates_bits_and_resets_are_written_for_a_batch_and_come_back():
    c = kl.Circuit(3)
    x, w = c.inputs(2), c.weights(3)
    c.ry(x[0], [0, 1, 2]).trained_unitary([2, 0]).diagonal([w[0], x[1], 0.3, w[1] * x[0]], [1, 2])
    c.unitary([[np.cos(x[1]), 1j * np.sin(x[1])], [1j * np.sin(x[1]), np.cos(x[1])]], 1)
    a, b = c.measure(0, reset=True), c.measure(1)
    with c.when(~(a ^ b)):
        c.evolve(w[2] * kl.X(0) @ kl.Y(2) + kl.Z(0), w[1])
    with c.when(a | b):
        c.add("rx", [w[0]], 1, controls=2)
    c.reset(2).cry(0.8, 0, 2)
    rng = np.random.default_rng(0)
    X, W = rng.normal(size=(2, 2)), rng.normal(size=c.n_weights)
    expected = naive_mixed.run(c, [kl.X(0) @ kl.Y(1), kl.Z(2), kl.Z(b)], X, W)

    def function(device):
        def circuit():
            bits = c.to_pennylane()(X, W)
            return qml.expval(qml.X(0) @ qml.Y(1)), qml.expval(qml.Z(2)), qml.expval(1 - 2 * bits[1])

        return np.transpose(qml.QNode(circuit, qml.device(device))())

    assert_same(function("default.qubit"), expected)
    assert_same(function("ketlearn.qubit"), expected)
    back = kl.from_pennylane(c.to_pennylane())
    assert_same(naive_mixed.run(back, [kl.X(0) @ kl.Y(1), kl.Z(2), kl.Z(back.bits[1])], X, W), expected)
    with c.when(a):
        c.reset(1)
    with pytest.raises(kl.KetlearnError, match="under a condition"):
        c.to_pennylane()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_declared_matrices_are_written_for_a_batch(library):
    c = kl.Circuit(3).h(range(3)).input_unitary([2, 0]).trained_unitary([1, 2, 0])
    X = unitary_group.rvs(4, 2, random_state=0).reshape(2, -1).view(float)
    W = np.random.default_rng(0).normal(size=c.weight_shape)
    arrays = [pytest.importorskip(library).asarray(each) for each in (X, W)]
    node = qml.QNode(lambda x, w: c.to_pennylane()(x, w) or qml.state(), qml.device("default.qubit"))
    assert_same(np.asarray(node(*arrays)), kl.compile(c, kl.State())(X, W))


def test_bits_may_be_features():
    circuit = kl.from_pennylane(lambda x: qml.BasisEmbedding(x, [1, 0]), {"x": 2})
    assert_same(kl.compile(circuit, kl.State())([[0, 0], [0, 1], [1, 0], [1, 1]]), np.eye(4)[[0, 2, 1, 3]])
    with pytest.raises(ValueError, match="0s and 1s"):
        qml.BasisEmbedding([0, 2], [0, 1])


def _sines(w):
    return np.exp(1j * w).imag


@pytest.mark.parametrize(
    "angles",
    [
        _sines,
        lambda w: np.imag((1 + 2j) * w),
        lambda w: (2j * w + w).real,
        lambda w: np.outer(np.stack([w, 1j * w]).sum(axis=0), [2j, 1]).T.conj().imag[0],
        lambda w: (np.array([[1j, 2], [0, 1]]) @ w).imag + w.imag,
    ],
)
def test_parts_of_complex_symbols_are_those_of_numbers(angles):
    by_hand, w = kl.Circuit(1), np.array([0.3, 0.8])
    by_hand.ry(angles(by_hand.weights(2))[0], 0)
    for circuit in by_hand, kl.from_pennylane(lambda w: qml.RY(angles(w)[0], 0), {"w": 2}):
        assert kl.compile(circuit, kl.X(0))(None, w) == pytest.approx(np.sin(angles(w)[0]))


def test_the_imaginary_part_that_numpy_loses_is_refused():
    with pytest.raises(kl.KetlearnError, match="RY takes imag"):
        kl.from_pennylane(lambda w: qml.RY(np.array([1j * w[0]]).imag[0], 0), {"w": 2})


def test_parts_of_plain_numbers_are_taken():
    circuit = kl.from_pennylane(lambda w: qml.RY(np.array([2j]).imag[0] * w[0], 0), {"w": 1})
    assert kl.compile(circuit, kl.Z(0))(None, [0.3]) == pytest.approx(np.cos(0.6))
