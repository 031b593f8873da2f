"""Random circuits through each writer, read back by us and by other libraries."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from random_circuits import random_circuit, seeds

import ketlearn as kl
from ketlearn.formats.languages import SUFFIXES


def example(seed, **options):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, int(rng.integers(1, 5)), 14, **options)
    circuit.measured = rng.permutation(circuit.n_qubits)[: rng.integers(1, 4)].tolist()
    return circuit, rng.normal(size=circuit.n_inputs), rng.normal(size=circuit.n_weights)


def assert_same(found, expected, up_to_phase=False):
    if up_to_phase:
        overlap = np.vdot(found, expected)
        found = found * overlap / abs(overlap)
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=20)
@given(seeds)
def test_symbolic_circuits_survive(tmp_path_factory, suffix, seed):
    circuit, x, w = example(seed)
    path = tmp_path_factory.getbasetemp() / f"circuit{suffix}"
    kl.write_circuit(circuit, path)
    back = kl.read_circuit(path)
    assert (back.n_qubits, back.measured) == (circuit.n_qubits, circuit.measured)
    assert back.n_inputs <= 3 and back.n_weights <= 5
    assert_same(naive.unitary(back, x, w), naive.unitary(circuit, x, w), up_to_phase=suffix == ".qcis")


@settings(max_examples=15)
@given(seeds)
def test_bound_circuits_survive_the_formats_without_parameters(seed):
    circuit, x, w = example(seed, amplitudes=True)
    bound, expected = circuit.bind(x, w), naive.state(circuit, x, w)
    native = bound.to_qcis(native=True)
    assert_same(naive.state(kl.from_qasm(bound.to_qasm(2))), expected, up_to_phase=True)
    assert_same(naive.state(kl.from_qcis(native)), expected, up_to_phase=True)
    assert_same(naive.state(kl.from_isq(bound.to_isq())), expected)
    words = [line.split() for line in native.splitlines()]
    assert {line[0] for line in words} <= {"X2P", "X2M", "Y2P", "Y2M", "RZ", "CZ", "M"}
    assert all(abs(float(line[2])) <= np.pi for line in words if line[0] == "RZ")


def qiskit_matrix(program):
    from qiskit.quantum_info import Operator

    return Operator(program.remove_final_measurements(inplace=False)).reverse_qargs().data


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=10)
@given(seeds)
def test_qiskit_reads_our_openqasm(seed):
    qiskit = pytest.importorskip("qiskit")
    circuit, x, w = example(seed)
    bound, expected = circuit.bind(x, w), naive.unitary(circuit, x, w)
    assert_same(qiskit_matrix(qiskit.qasm2.loads(bound.to_qasm(2), strict=True)), expected, up_to_phase=True)
    assert_same(qiskit_matrix(qiskit.qasm3.loads(bound.to_qasm(3))), expected)


def test_qiskit_reads_our_parameters_and_we_read_its():
    qiskit = pytest.importorskip("qiskit")
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(11), circuit.weights(2)
    for k in range(11):
        circuit.ry(x[k] * w[0] + 0.5, k % 2).crz(-w[1] / 3, k % 2, 1 - k % 2)
    row, weights = np.linspace(-1, 2, 11), [0.7, -1.9]
    program = qiskit.qasm3.loads(circuit.to_qasm())
    named = {f"x_{k}": v for k, v in enumerate(row)} | {"w_0": 0.7, "w_1": -1.9}
    expected = naive.unitary(circuit, row, weights)
    assert_same(qiskit_matrix(program.assign_parameters(named)), expected)
    vector, theirs = qiskit.circuit.ParameterVector("x", 11), qiskit.QuantumCircuit(1)
    for k in reversed(range(11)):
        theirs.rx(vector[k], 0)
        theirs.s(0)
    back = kl.from_qasm(qiskit.qasm3.dumps(theirs))
    assert_same(naive.unitary(back, row), qiskit_matrix(theirs.assign_parameters(row)))


@pytest.mark.parametrize("version", [2, 3])
def test_we_read_qiskits_openqasm(version):
    qiskit = pytest.importorskip("qiskit")
    from qiskit.circuit.random import random_circuit as qiskit_random

    for seed in range(3):
        program = qiskit_random(4, 5, max_operands=4, seed=seed)
        text = (qiskit.qasm2 if version == 2 else qiskit.qasm3).dumps(program)
        assert_same(naive.unitary(kl.from_qasm(text)), qiskit_matrix(program), up_to_phase=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_awkward_names_and_every_function_survive(suffix, tmp_path):
    circuit = kl.Circuit(1)
    x = circuit.inputs()
    names = ["q", "pi", "gate", "θ[1]", "lambda", "H", "Q0", "2 a", "q"]
    w = [circuit.weights(name=name) for name in names]
    angles = [np.tanh(w[0]), abs(w[1]), np.exp(w[2]), np.log(2 + w[3]), np.sqrt(3 + w[4]), np.arctan(w[5])]
    for angle in [*angles, np.arcsin(w[6]) * 1e-7, -(w[7] ** 2), 2 ** -w[8], np.tan(x) / (x - -3)]:
        circuit.rx(angle, 0).s(0)
    kl.write_circuit(circuit, tmp_path / f"circuit{suffix}")
    back = kl.read_circuit(tmp_path / f"circuit{suffix}")
    weights = np.linspace(-0.9, 0.8, 9)
    assert (back.n_inputs, back.n_weights) == (1, 9)
    assert_same(naive.unitary(back, [0.3], weights), naive.unitary(circuit, [0.3], weights))


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    circuit = kl.Circuit(1)
    angle = circuit.weights()
    circuit.rx(angle, 0)
    for write in (lambda: circuit.to_qasm(2), lambda: circuit.to_qcis(native=True)):
        with pytest.raises(kl.KetlearnError, match="bind"):
            write()
    with pytest.raises(kl.KetlearnError, match="must end in"):
        kl.write_circuit(circuit, tmp_path / "circuit.txt")
    with pytest.raises(kl.KetlearnError, match="option named 'colour'"):
        kl.write_circuit(circuit, tmp_path / "circuit.qasm", colour="red")
    for _ in range(60):
        angle = angle * angle
    with pytest.raises(kl.LimitError, match="terms"):
        circuit.rx(angle, 0).to_isq()


@settings(max_examples=10)
@given(seeds)
def test_isqtools_reads_our_qcis(seed):
    isqtools = pytest.importorskip("isqtools")
    from ketlearn.isqtools import IsqCircuit

    circuit, x, w = example(seed)
    symbolic = circuit.bind(x, w)  # isqtools has arithmetic in angles, but no functions
    a, b = symbolic.inputs(3), symbolic.weights(5)
    symbolic.rx(a[2] - 2 * b[4], 0).u3(-a[0], b[1] ** 2, 1e-7 + b[0] / 3, 0)
    expected = naive.read(symbolic, kl.Probs(), x, w)
    for text in (symbolic.to_qcis(), symbolic.bind(x, w).to_qcis(native=True)):
        theirs, ours = (kind(qcis=text.strip()) for kind in (isqtools.IsqCircuit, IsqCircuit))
        assert_same(theirs.measure(x=x, w=w), expected)
        assert_same(ours.state(x=x, w=w), theirs.state(x=x, w=w))
