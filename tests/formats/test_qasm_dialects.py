"""OpenQASM as other tools write it, against their gates' textbook matrices and the tools at hand."""

import naive
import naive_mixed
import numpy as np
import pennylane as qml
import pytest
from naive import PAULI, control, rotation
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator
from scipy.linalg import block_diag, expm

import ketlearn as kl
from ketlearn.formats.languages.qasm import dialects

A, B, C = ANGLES = 0.3, -1.2, 2.1
X, Y, Z = (PAULI[letter] for letter in "XYZ")
ROOT_OF_X = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2


def axis(angle):
    return np.cos(angle) * X + np.sin(angle) * Y


def phases(*angles):
    return np.diag(np.exp(1j * np.array(angles)))


def matrix_of(header, call, width):
    operands = ", ".join(f"q[{k}]" for k in range(width))
    return naive.unitary(kl.from_qasm(f"{header} qreg q[{width}]; {call.format(*ANGLES)} {operands};"))


BRAKET = {
    "i": np.eye(2),
    "si": phases(0, -np.pi / 2),
    "ti": phases(0, -np.pi / 4),
    "v": ROOT_OF_X,
    "vi": ROOT_OF_X.conj(),
    "cv": control(ROOT_OF_X),
    "cnot": control(X),
    "ccnot": control(X, 2),
    "phaseshift({})": phases(0, A),
    "cphaseshift({})": phases(0, 0, 0, A),
    "cphaseshift00({})": phases(A, 0, 0, 0),
    "cphaseshift01({})": phases(0, A, 0, 0),
    "cphaseshift10({})": phases(0, 0, A, 0),
    "pswap({})": block_diag(1, np.exp(1j * A) * X, 1),
    "xy({})": block_diag(1, rotation("X", -A), 1),
    **{f"{word.lower()}({{}})": rotation(word, A) for word in ("XX", "YY", "ZZ")},
    "prx({}, {})": expm(-0.5j * A * axis(B)),
    "gpi({})": axis(A),
    "gpi2({})": expm(-0.25j * np.pi * axis(A)),
    "ms({}, {}, {})": expm(-0.5j * C * np.kron(axis(A), axis(B))),
    "i q[0]; ctrl @ U({}, {}, {})": control(naive.u3(A, B, C)),
}
QUANTINUUM = {
    "Rz({})": rotation("Z", A),
    "U1q({}, {})": expm(-0.5j * A * axis(B)),
    "ZZ()": rotation("ZZ", np.pi / 2),
    "RZZ({})": rotation("ZZ", A),
    "Rxxyyzz({}, {}, {})": rotation("XX", A) @ rotation("YY", B) @ rotation("ZZ", C),
    "order2()": np.eye(4),
}


@pytest.mark.parametrize(
    ("header", "gates"), [("OPENQASM 3.0;", BRAKET), ('OPENQASM 2.0; include "hqslib1.inc";', QUANTINUUM)]
)
def test_gates_have_their_tools_matrices(header, gates):
    for call, matrix in gates.items():
        found = matrix_of(header, call, len(matrix).bit_length() - 1)
        np.testing.assert_allclose(found, matrix, atol=1e-12, err_msg=call)


def test_ibms_gates_need_no_definition():
    for name in dialects._IBM:
        known = get_standard_gate_name_mapping()[name]
        gate = known.base_class(*ANGLES[: len(known.params)])
        call = f"{name}({', '.join(map(str, gate.params))})"
        found = matrix_of('include "stdgates.inc";', call, gate.num_qubits)
        np.testing.assert_allclose(found, Operator(gate).reverse_qargs().data, atol=1e-12, err_msg=name)


def test_a_devices_program_on_physical_qubits():
    circuit = kl.from_qasm(
        """OPENQASM 3.0; include "stdgates.inc"; bit[2] c; stretch s;
        sx $1; delay[160dt] $2; delay[s] $1; barrier $1, $2; c[0] = measure $1;
        if (c[0]) { x $2; } reset $1; c[1] = measure $2;"""
    )
    np.testing.assert_allclose(naive_mixed.read(circuit, kl.Probs()), [0.5, 0, 0, 0.5], atol=1e-12)


def test_one_tools_names_are_not_guessed_in_anothers_file():
    for text in (
        'include "stdgates.inc"; qubit q; gpi(0.25) q;',
        "OPENQASM 2.0; qreg q[2]; RZZ(1) q[0], q[1];",
    ):
        with pytest.raises(kl.SourceError, match="not defined"):
            kl.from_qasm(text)


def test_quantinuums_classical_statements():
    circuit = kl.from_qasm(
        """OPENQASM 2.0; include "hqslib1.inc"; qreg q[3]; creg c[2]; creg tk_SCRATCH_BIT[1];
        x q[0]; h q[1]; measure q[0] -> c[0]; measure q[1] -> c[1];
        tk_SCRATCH_BIT[0] = (c[0] ^ c[1]); if (tk_SCRATCH_BIT[0] != 0) rx(pi * 2^0) q[2];
        measure q[2] -> c[0];"""
    )
    np.testing.assert_allclose(naive_mixed.read(circuit, kl.Probs()), [0, 0.5, 0.5, 0], atol=1e-12)


def test_pennylanes_phases_and_measurements():
    def gates():
        qml.RY(0.4, 0)
        qml.GlobalPhase(0.3)
        qml.GlobalPhase(0.2, [0, 1])
        qml.Rot(0.1, 0.2, 0.3, 1)

    def steered():
        gates()
        qml.cond(qml.measure(0), qml.RX)(1.1, 1)
        return qml.expval(qml.Z(1))

    plain = qml.QNode(lambda: gates() or qml.state(), qml.device("default.qubit", wires=2))
    np.testing.assert_allclose(naive.state(kl.from_qasm(qml.to_openqasm(plain)())), plain(), atol=1e-12)
    node = qml.QNode(steered, qml.device("default.qubit"))
    circuit = kl.from_qasm(qml.to_openqasm(qml.tape.make_qscript(steered)()))
    assert naive_mixed.read(circuit, kl.Z(1)) == pytest.approx(node())


PRAGMAS = {
    "unitary([[0, -1.0im], [0.6 + -0.8im, 0]]) q[1]": lambda: qml.QubitUnitary([[0, -1j], [0.6 - 0.8j, 0]], 1),
    "noise bit_flip(0.1) q[0] // (a comment)": lambda: qml.BitFlip(0.1, 0),
    "noise phase_flip(0.1) q[0]": lambda: qml.PhaseFlip(0.1, 0),
    "noise depolarizing(0.3) q[1]": lambda: qml.DepolarizingChannel(0.3, 1),
    "noise amplitude_damping(0.2) q[1]": lambda: qml.AmplitudeDamping(0.2, 1),
    "noise phase_damping(0.2) q[1]": lambda: qml.PhaseDamping(0.2, 1),
    "noise generalized_amplitude_damping(0.2, 0.7) q[0]": lambda: qml.QubitChannel(np.array(
        [[[0.7**0.5, 0], [0, 0.56**0.5]], [[0, 0.14**0.5], [0, 0]],
         [[0.24**0.5, 0], [0, 0.3**0.5]], [[0, 0], [0.06**0.5, 0]]]), 0),
    "noise pauli_channel(0.1, 0.2, 0.3) q[0]": lambda: mixture([0], I=0.4, X=0.1, Y=0.2, Z=0.3),
    "noise two_qubit_dephasing(0.3) q[0], q[1]": lambda: mixture([0, 1], II=0.7, IZ=0.1, ZI=0.1, ZZ=0.1),
    "noise two_qubit_depolarizing(0.3) q[0], q[1]": lambda: mixture(
        [0, 1], **{a + b: 0.02 for a in "IXYZ" for b in "IXYZ"} | {"II": 0.7}),
    "noise kraus([[0.6, 0], [0, 0.6]], [[0, -0.8im], [0.8im, 0]]) q[1]": lambda: mixture([1], I=0.36, Y=0.64),
}  # fmt: skip


def mixture(wires, **chances):
    qml.QubitChannel([p**0.5 * 1j * rotation(word, np.pi) for word, p in chances.items()], wires)


@pytest.mark.parametrize("pragma", PRAGMAS)
def test_brakets_pragmas_act(pragma):
    @qml.qnode(qml.device("default.mixed", wires=2))
    def node():
        qml.RX(0.4, 0), qml.RY(1.1, 1), qml.CNOT([0, 1]), PRAGMAS[pragma](), qml.Hadamard(0)
        return qml.state()

    circuit = kl.from_qasm(
        "OPENQASM 3.0;\nqubit[2] q;\n#pragma braket verbatim\nbox{\nrx(0.4) q[0]; ry(1.1) q[1];\n}\n"
        f"cnot q[0], q[1];\n  #pragma braket {pragma}\nh q[0];\n#pragma braket result probability q[1], q[0]"
    )
    assert circuit.measured == [1, 0]
    np.testing.assert_allclose(naive_mixed.records(circuit)[()].reshape(4, 4), node(), atol=1e-6)


@pytest.mark.parametrize(
    ("pragma", "message"),
    [
        ("noise fog(0.1) q[0]", "fog"),
        ("noise bit_flip(1.5) q[0]", "from 0 to 1"),
        ("noise bit_flip(0.1, 0.2) q[0]", "1 argument"),
        ("noise bit_flip(p) q[0]", "Expected numbers"),
        ("noise bit_flip(0.1) q", "1 qubit"),
        ("noise bit_flip(0.1) q[2]", "out of range"),
        ("noise pauli_channel(0.5, 0.4, 0.3) q[0]", "sum of the chances"),
        ("noise kraus([[1, 0], [0]]) q[0]", "Kraus"),
        ("unitary([[1, 1], [0, 1]]) q[0]", "not unitary"),
        ("unitary([[1, 0], [0]]) q[0]", "matrix"),
        ("unitary([1, 0]) q[0]", "list of rows"),
        ("unitary q[0]", "cannot be read"),
        ("noise bit_flip(0.1)", "lack its qubits"),
    ],
)
def test_a_faulty_pragma_is_named(pragma, message):
    with pytest.raises(kl.SourceError, match=f"^<text>:2:.*{message}"):
        kl.from_qasm(f"qubit[2] q;\n#pragma braket {pragma}\nh q;")
