import naive
import numpy as np
import pytest
from hypothesis import given, settings
from random_circuits import random_circuit, seeds

import ketlearn as kl
from ketlearn.circuit.expressions import OPERATORS, apply
from ketlearn.circuit.gates import gates_by_name

pytest.importorskip("qiskit")
from qiskit import QuantumCircuit, quantum_info, transpile
from qiskit.circuit import AnnotatedOperation, Gate, Parameter, ParameterVector, PowerModifier, library
from qiskit.synthesis import MatrixExponential, SuzukiTrotter

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")  # from Qiskit


def matrix(qc, **values):
    """Qiskit's own matrix, with qubit 0 as the high bit. Values are given by parameter or vector name."""
    bound = {
        p: values[p.vector.name][p.index] if hasattr(p, "vector") else values[p.name] for p in qc.parameters
    }
    return quantum_info.Operator(qc.assign_parameters(bound)).reverse_qargs().data


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


def holding(gate, spare=1):
    qc = QuantumCircuit(gate.num_qubits + spare)
    qc.append(gate, np.random.default_rng(1).permutation(qc.num_qubits)[: gate.num_qubits].tolist())
    return qc


@pytest.mark.parametrize("name", gates_by_name("qiskit"))
def test_the_tables_names_mean_the_same_matrix(name):
    gate = gates_by_name("qiskit")[name]
    angles = [0.3, -1.1, 2.5][: gate.n_angles]
    theirs = library.get_standard_gate_name_mapping()[name].base_class(*angles)
    assert_same(quantum_info.Operator(theirs).reverse_qargs().data, naive.MATRICES[gate.name](*angles))


STANDARD = {n: g for n, g in library.get_standard_gate_name_mapping().items() if isinstance(g, Gate)}


@pytest.mark.parametrize("name", STANDARD)
def test_every_standard_gate_is_read_with_symbols_and_under_controls(name):
    w = ParameterVector("w", len(STANDARD[name].params))
    gate, values = STANDARD[name].base_class(*w), [0.3, -1.1, 2.5, 0.8][: len(w)]
    assert_same(naive.unitary(kl.from_qiskit(holding(gate)), w=values), matrix(holding(gate), w=values))
    for annotated in (False, True) if gate.num_qubits else ():
        qc = holding(
            type(gate)(*values).control(2, ctrl_state=1, annotated=annotated)
            if values
            else gate.control(2, ctrl_state=1, annotated=annotated),
            0,
        )
        assert_same(naive.unitary(kl.from_qiskit(qc)), matrix(qc))


def named(name):
    inner = QuantumCircuit(1, name=name, global_phase=0.4)
    inner.ry(0.7, 0)
    return inner.to_gate()


@pytest.mark.parametrize(
    "make",
    [
        lambda: library.QFTGate(3),
        lambda: library.PermutationGate([2, 0, 1]),
        lambda: library.MCXGate(4, ctrl_state=5),
        lambda: library.MCMTGate(library.RYGate(0.4), 2, 2),
        lambda: library.DiagonalGate(np.exp(1j * np.arange(4))),
        lambda: library.PauliEvolutionGate(quantum_info.SparsePauliOp("XYZ"), 0.3),
        lambda: library.UnitaryGate(quantum_info.random_unitary(8, seed=1)),
        lambda: library.UnitaryGate(quantum_info.random_unitary(4, seed=1)).control(1, annotated=False),
        lambda: library.CRYGate(0.4).inverse(annotated=True).control(1, ctrl_state=0, annotated=True),
        lambda: AnnotatedOperation(library.SwapGate(), PowerModifier(0.3)),
        lambda: named("h"),
        lambda: named("x").control(1, annotated=False),
    ],
)
def test_other_gates_go_through_qiskits_decomposition(make):
    qc = holding(make())
    assert_same(naive.unitary(kl.from_qiskit(qc)), matrix(qc))


def test_a_prepared_state_keeps_its_bit_order():
    qc = QuantumCircuit(2)
    qc.initialize([0.6, 0.8j, 0, 0])
    assert_same(naive.state(kl.from_qiskit(qc)), [0.6, 0, 0.8j, 0])


@settings(max_examples=25)
@given(seeds)
def test_random_circuits_agree_with_qiskit_and_come_back(seed):
    rng = np.random.default_rng(seed)
    c, x, w = random_circuit(rng, 4, 20), rng.normal(size=3), rng.normal(size=5)
    qc, expected = c.to_qiskit(), naive.unitary(c, x, w)
    assert_same(matrix(qc, x=x, w=w), expected)
    assert_same(naive.unitary(kl.from_qiskit(qc), x, w), expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_survives_in_every_position(name):
    c = kl.Circuit(1)
    a, b = c.weights(2)
    sides = [a, 0.7, a * b + 0.1, 1 - b]
    for left in sides:
        for right in sides if OPERATORS[name].ufunc.nin == 2 else [None]:
            c.rx(apply(name, *([left] if right is None else [left, right])), 0).h(0).t(0)
    expected = naive.unitary(c, w=[0.3, 0.6])
    assert_same(matrix(c.to_qiskit(), w=[0.3, 0.6]), expected)
    assert_same(naive.unitary(kl.from_qiskit(c.to_qiskit()), w=[0.3, 0.6]), expected)


def test_names_shapes_order_and_measurements_come_back():
    c = kl.Circuit(3)
    data, z, a = c.inputs(2, name="data"), c.weights(2, 2, name="z"), c.weights(name="a")
    c.rx(a, 0).ry(z[1, 0] * data[1], 1)
    c.measured = [2, 0]
    back = kl.from_qiskit(c.to_qiskit())
    assert (back.input_names, back.weight_names, back.measured) == (c.input_names, c.weight_names, [2, 0])


def using(*parameters):
    qc = QuantumCircuit(1)
    for parameter in parameters:
        qc.rx(parameter, 0)
        qc.h(0)
    return qc


def test_order_never_depends_on_how_names_sort():
    x10, x2, a, theta = map(Parameter, ["x[10]", "x[2]", "a", "theta"])
    c = kl.from_qiskit(using(x10, x2, a, theta))
    assert (c.n_inputs, c.weight_names) == (11, ["a", "theta"])
    assert [op.angles[0].index for op in c.operations[:4:2]] == [10, 2]
    with pytest.raises(kl.KetlearnError, match=r"ambiguous.*a, theta.*theta, a"):
        kl.from_qiskit(using(theta, a))
    assert kl.from_qiskit(using(theta, a), weights=[theta, "a"]).weight_names == ["theta", "a"]
    assert kl.from_qiskit(using(theta, a, x2), inputs=[x2, "theta"]).input_names == ["x[2]", "theta"]


def test_vectors_keep_their_own_order_or_the_one_given():
    v = ParameterVector("v", 12)
    qc, values = using(*v[::-1]), np.arange(12.0)
    assert_same(naive.unitary(kl.from_qiskit(qc), w=values), matrix(qc, v=values))
    assert_same(naive.unitary(kl.from_qiskit(qc, weights=v[::-1]), w=values), matrix(qc, v=values[::-1]))
    assert_same(naive.unitary(kl.from_qiskit(qc, inputs=v[:4]), values[:4], values[4:]), matrix(qc, v=values))


def test_wrong_lists_of_parameters_are_refused():
    a, b = Parameter("a"), Parameter("b")
    for options, message in [
        ({"weights": [a]}, "leaves out b"),
        ({"inputs": [a], "weights": [a, b]}, "a is listed twice"),
        ({"inputs": "c"}, "no parameter 'c'"),
    ]:
        with pytest.raises(kl.KetlearnError, match=message):
            kl.from_qiskit(using(a, b), **options)


def test_counted_loops_unroll():
    qc = QuantumCircuit(1)
    with qc.for_loop(range(1, 4)) as k:
        qc.rx(k * Parameter("a"), 0)
    assert_same(naive.unitary(kl.from_qiskit(qc), w=[0.2]), naive.rotation("X", 1.2))


@pytest.mark.parametrize("synthesis", [None, SuzukiTrotter(), MatrixExponential()])
@pytest.mark.parametrize(
    "operator",
    [
        quantum_info.SparsePauliOp(["XYI", "ZIZ", "IIY", "III"], [0.6, 0.8, -0.3, 0.2]),
        [quantum_info.Pauli("XX"), quantum_info.SparsePauliOp(["ZI", "IZ"], [0.5, 0.1])],
        quantum_info.SparseObservable.from_list([("1X+", 0.7), ("r0I", -0.4)]),
    ],
)
def test_an_evolution_is_exact_whatever_its_synthesis(operator, synthesis):
    qc = holding(library.PauliEvolutionGate(operator, 2 * Parameter("t"), synthesis=synthesis))
    assert_same(naive.unitary(kl.from_qiskit(qc), w=[0.7]), matrix(qc, t=0.7))


def test_dense_gates_stay_whole_both_ways():
    rng = np.random.default_rng(0)
    c = kl.Circuit(4)
    t, energy = c.weights(name="t"), quantum_info.random_hermitian(8, seed=0).data
    c.unitary(quantum_info.random_unitary(8, seed=0).data, [2, 0, 3]).diagonal(rng.normal(size=8), [1, 3, 0])
    c.evolve(energy, t, [3, 1, 2]).evolve(kl.X(0) @ kl.Y(2) + 0.4 * kl.Z(0), 2 * t)
    qc, expected = c.to_qiskit(), naive.unitary(c, w=[0.7])
    assert_same(matrix(qc, t=0.7), expected)
    assert_same(matrix(transpile(qc.assign_parameters([0.7]), basis_gates=["u", "cx"])), expected)
    back = kl.from_qiskit(qc)
    assert [op.name for op in back.operations] == ["unitary", "diagonal", "evolve", "evolve"]
    assert_same(naive.unitary(back, w=[0.7]), expected)


def test_what_qiskit_holds_only_as_numbers_is_written_in_rotations_or_refused():
    c = kl.Circuit(4)
    w = c.weights(4)
    c.diagonal(w, [2, 0]).givens(w[0], 3, 1).double_excitation(w[1], 0, 2, 1, 3)
    c.append(kl.Circuit(1).evolve(kl.X(0) + kl.Z(0), 0.4), [1], controls=[0])
    assert_same(matrix(c.to_qiskit(), w=[0.3, -1, 2, 0.5]), naive.unitary(c, w=[0.3, -1, 2, 0.5]))
    for refused in c.copy().trained_unitary([0]), c.copy().evolve(w[0] * kl.X(0) + kl.Z(0)):
        with pytest.raises(kl.KetlearnError, match=r"holds symbols; bind"):
            refused.to_qiskit()


def test_a_wide_matrix_is_one_operation():
    qc = holding(library.UnitaryGate(np.eye(2**9)[::-1], check_input=False))
    assert [op.name for op in kl.from_qiskit(qc).operations] == ["unitary"]


def test_a_raw_feature_vector_is_amplitudes():
    encodings = pytest.importorskip("qiskit_machine_learning.circuit.library")
    qc = QuantumCircuit(4)
    qc.compose(encodings.raw_feature_vector(8), [2, 0, 3], inplace=True)
    qc.cx(0, 1)
    c, x = kl.from_qiskit(qc), np.random.default_rng(0).normal(size=8)
    assert [op.name for op in c.operations] == ["amplitudes", "cnot"]
    assert_same(naive.state(c, x), quantum_info.Statevector(qc.assign_parameters(x)).reverse_qargs().data)


class OnlyAMatrix(Gate):
    def __array__(self, dtype=None, copy=None):
        return quantum_info.random_unitary(4, seed=2).data


class Undefinable(Gate):
    def _define(self):
        raise TypeError("no angle")


def test_a_gate_of_ones_own_may_give_only_its_matrix():
    qc = holding(OnlyAMatrix("own", 2, []))
    assert_same(naive.unitary(kl.from_qiskit(qc)), matrix(qc))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (Gate("mystery", 1, []), "no decomposition of mystery"),
        (Undefinable("broken", 1, []), "cannot define broken in gates: no angle"),
        (library.RXGate(1j * Parameter("a")), "real"),
    ],
)
def test_what_has_no_gates_is_refused(gate, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.from_qiskit(holding(gate))
