"""OpenQASM 2 and 3, feature by feature, against closed forms and Qiskit."""

from math import e, pi

import naive
import numpy as np
import pytest
from scipy.linalg import block_diag

import ketlearn as kl

HEADERS = {
    2: 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[{}];\ncreg c[3];\n',
    3: 'OPENQASM 3.0;\ninclude "stdgates.inc";\nqubit[{}] q;\nbit[3] c;\n',
}


def load(version, body, width=3, **options):
    return kl.from_qasm(HEADERS[version].format(width) + body, **options)


def gates(circuit):
    return " ".join(op.name + "".join(map(str, op.controls + op.qubits)) for op in circuit.operations)


# fmt: off
VALUES = [
    (2, "1/2", 0.5), (2, "2^3", 8), (2, "-2^2", -4), (2, "2^-1", 0.5), (2, "2^3^2", 512), (2, "2*3^2", 18),
    (2, "pi*-0.5", -pi / 2), (2, "ln(exp(2))", 2), (2, "sqrt(4)+cos(0)+sin(0)+tan(0)", 3), (2, "1.e-1", 0.1),
    (2, "1e3", 1000), (2, ".5", 0.5), (2, "3-2-1", 0), (2, "10^30/10^29", 10), (2, "- -1", 1),
    (3, "1/2", 0), (3, "1.0/2", 0.5), (3, "2^3", 1), (3, "2**3", 8), (3, "-2**2", -4), (3, "log(euler)", 1),
    (3, "π + tau + τ + ℇ", 5 * pi + e), (3, "0x1F + 0b11 + 0o7 + 1_000", 1041), (3, "7 % 4 << 1", 6),
    (3, "arccos(0) + arcsin(1) + arctan(0)", pi), (3, "floor(2.5) + ceiling(2.5)", 5), (3, "mod(7, 4)", 3),
    (3, "int(2.9) + float(1) / 2", 2.5), (3, 'popcount("1011")', 3), (3, 'uint[4]("0110")', 6),
    (3, "real(2 + 3im) + imag(2 + 3.5 im)", 5.5), (3, "int(1 < 2 && !(2 == 3) || false)", 1),
]
# fmt: on


@pytest.mark.parametrize(("version", "expression", "expected"), VALUES)
def test_expressions(version, expression, expected):
    assert load(version, f"rx({expression}) q[0];").operations[0].angles == pytest.approx((expected,))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for int i in [0:2:6] r = 10 * r + i;", 246),
        ("for uint i in [3:-1:1] { r = 10 * r + i; }", 321),
        ("for float v in {0.5, 2} r += v;", 2.5),
        ("for int i in [1:9] { if (i == 2) continue; if (i > 4) break; r += i; }", 8),
        ("while (r < 5) { r += 2; }", 6),
        ("if (false) r = 1; else if (false) { r = 2; } else r = 3;", 3),
        ("if (false) { r = 1; }\n// why\nelse { r = 2; }", 2),
        ("switch (3) { case 1, 2 { r = 1; } case 3 { r = 2; } default { r = 3; } }", 2),
        ("const int n = 2; array[float[64], n, 2] a = {{1, 2}, {3, 4}}; r = a[1, 0] + a[0][-1];", 5),
        ("array[int[8], 3] a = {1, 2, 3}; for int v in a r += v; r *= sizeof(a);", 18),
        ("uint[4] k = 15; k += 2; r = k;", 1),
        ("int[4] k = 7; k += 1; r = k;", -8),
        ("uint[4] k = 4; k[0] = 1; r = k + int(k[2]);", 6),
        ('c = "011"; if (c == 3 && c[0] && !c[2]) r = 1;', 1),
        ('bit[4] b = "0011"; b <<= 1; r = uint(rotl(b, 2));', 9),
        ("angle a = 5 * pi / 2; r = a;", pi / 2),
        ("def f(int n) -> int { if (n < 2) return 1; return n * f(n - 1); } r = f(5);", 120),
        ("def f(mutable array[int, #dim = 1] a) { a[0] = 4; } array[int, 1] a; f(a); r = a[0];", 4),
        ("int k = 1; { int k = 2; } r = k;", 1),
        ("float θ_1 = 0.5; /* r = 9; */ r = θ_1;", 0.5),
        ("\n#pragma anything; at all\n@note r = 9;\nr = 1;", 1),
        ("duration d = 10 ns; stretch g; delay[d + 2 * g] q; box [1.5us] { r = 1; }", 1),
    ],
)
def test_classical_programs(body, expected):
    assert load(3, f"float r; {body} rx(r) q[0];").operations[0].angles == pytest.approx((expected,))


@pytest.mark.parametrize(
    ("version", "body", "expected"),
    [
        (2, "h q; qreg p[3]; cx q, p;", "h0 h1 h2 cnot03 cnot14 cnot25"),
        (2, "qreg p[1]; cx p[0], q;", "cnot30 cnot31 cnot32"),
        (2, "gate g a {} gate f() a, b { barrier a, b; g a; CX b, a; } f() q[0], q[1];", "cnot10"),
        (2, "gate swap a, b { h a; }; ; opaque magic(t) a, b; swap q[1], q[0];", "h1"),
        (2, "gate g a { h a; } opaque magic a; g q[2];", "h2"),
        (2, "qreg input[1]; gate ctrl(angle) in { rx(angle) in; } ctrl(1) input;", "rx3"),
        (2, "qreg s[1]; qreg x[1]; x s; s x; rx(2)s[0];", "x3 s4 rx3"),
        (2, "reset q; barrier q; measure q[0] -> c[0]; barrier q[0], q[1]; h q[1];", "h1"),
        (2, "if (c == 0) x q[0]; if (c == 1) x q[1];", "x0"),
        (3, "h q[0:1]; x q[-1]; y q[0:2:2]; z q[{2, 0}]; s q[2:-1:1];", "h0 h1 x2 y0 y2 z2 z0 s2 s1"),
        (3, "h q[1:]; x q[:-2];", "h1 h2 x0 x1"),
        (3, "qubit a; qreg p[1]; let both = p ++ q[1:2]; cx a, both;", "cnot34 cnot31 cnot32"),
        (3, "def f(qubit a, qubit[2] r) { cx a, r[1]; } f(q[2], q[0:1]);", "cnot21"),
        (3, "gate g a { for int i in [1:2] h a; } g q[1];", "h1 h1"),
        (3, "h q[0]; end; h q[1];", "h0"),
    ],
)
def test_operands_and_definitions(version, body, expected):
    assert gates(load(version, body)) == expected


def test_the_version_line_is_optional_and_qubits_may_be_physical():
    circuit = kl.from_qasm("bit b; rx(1 / 2) $3; cx $3, $1; b = measure $1;")
    assert (gates(circuit), circuit.n_qubits, circuit.measured) == ("rx3 cnot31", 4, [1])
    assert circuit.operations[0].angles == (0,)
    assert kl.from_qasm('include "qelib1.inc"; qreg q[1]; rx(1 / 2) q;').operations[0].angles == (0.5,)


@pytest.mark.parametrize(
    ("version", "body", "measured"),
    [
        (2, "measure q -> c;", [0, 1, 2]),
        (2, "creg d[1]; measure q[2] -> c[1]; measure q[0] -> d[0];", [2, 0]),
        (3, "c[0:1] = measure q[{2, 1}]; bit b = measure q[0];", [2, 1, 0]),
        (3, "measure q[1]; def f(qubit a) -> bit { return measure a; } c[0] = f(q[0]);", [1, 0]),
    ],
)
def test_measurements_keep_their_order(version, body, measured):
    assert load(version, body).measured == measured


T, F, G = 0.7, 0.4, 1.3
U3, X, RX = naive.u3(T, F, G), naive.PAULI["X"], naive.rotation("X", T)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"ctrl @ U({T}, {F}, {G})", naive.control(np.exp(0.5j * T) * U3)),
        (f"ctrl @ u3({T}, {F}, {G})", naive.control(np.exp(-0.5j * (F + G)) * U3)),
        (f"cu({T}, {F}, {G}, 0.2)", naive.control(np.exp(0.2j) * U3)),
        (f"ctrl @ rz({T})", naive.control(naive.rotation("Z", T))),
        (f"ctrl @ u1({T})", naive.control(naive.phase(T))),
        (f"cphase({T})", naive.control(naive.phase(T))),
        (f"phase({T})", naive.phase(T)),
        (f"ctrl @ gphase({T})", naive.phase(T)),
        (f"negctrl @ gphase({T})", np.diag([np.exp(1j * T), 1])),
        ("ctrl(2) @ x", naive.control(X, 2)),
        (f"negctrl @ inv @ ctrl @ rx({T})", block_diag(np.eye(2), RX.conj(), np.eye(4))),
        ("negctrl(2) @ x", block_diag(X, np.eye(6))),
        ("pow(0.5) @ x", naive.SX),
        ("pow(1.0 / 2) @ z", naive.phase(pi / 2)),
        ("pow(0.5) @ inv @ z", naive.phase(pi / 2)),
        ("inv @ pow(0.5) @ z", naive.phase(-pi / 2)),
        ("pow(0.5) @ rz(3 * pi)", naive.rotation("Z", -pi / 2)),
        ("pow(0.5) @ ctrl @ x", naive.control(naive.SX)),
        ("pow(-3) @ t", naive.phase(-3 * pi / 4)),
        ("pow(0) @ h", np.eye(2)),
        (f"pow(3) @ rx({T})", RX @ RX @ RX),
        (f"ctrl @ pow(2) @ inv @ own({T})", naive.control(np.linalg.matrix_power(1j * naive.SX @ RX, -2))),
    ],
)
def test_modifiers_and_phases(call, expected):
    width = len(expected).bit_length() - 1
    operands = ", ".join(f"q[{k}]" for k in range(width))
    circuit = load(3, f"gate own(t) a {{ rx(t) a; sx a; gphase(pi / 2); }} {call} {operands};", width)
    np.testing.assert_allclose(naive.unitary(circuit), expected, atol=1e-12)


def test_every_library_gate_equals_qiskits():
    qasm2 = pytest.importorskip("qiskit.qasm2")
    from qiskit.quantum_info import Operator

    for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS:
        angles = [1] if gate.name in ("u0", "delay") else [T, F, G, 0.2][: gate.num_params]
        call = f"{gate.name}({', '.join(map(str, angles))}) " + ", ".join(
            f"q[{k}]" for k in range(gate.num_qubits)
        )
        expected = Operator(gate.constructor(*angles)).reverse_qargs().data
        found = naive.unitary(load(2, call + ";", gate.num_qubits))
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=gate.name)


def test_inputs_keep_their_order_of_declaration():
    body = "input float b; input array[float[64], 2] x; input angle[32] a; gate g(t) r { ry(t / 2) r; }"
    body += "g(a * x[1] + cos(b)) q[0]; pow(2) @ rz(b) q[0];"
    circuit = load(3, body, 1)
    assert (circuit.input_names, circuit.weight_names) == (["x[0]", "x[1]"], ["b", "a"])
    expected = naive.rotation("Z", 0.6) @ naive.rotation("Y", (0.5 * 7 + np.cos(0.3)) / 2)
    np.testing.assert_allclose(naive.unitary(circuit, [9, 7], [0.3, 0.5]), expected, atol=1e-12)
    assert load(3, body, 1, inputs="a").weight_names == ["b", "x[0]", "x[1]"]


def test_includes_are_found_beside_the_file(tmp_path):
    (tmp_path / "own.inc").write_text("gate g a { h a; }\ngate bad a { nothing a; }")
    path = tmp_path / "main.qasm"
    path.write_text('OPENQASM 2.0; include "own.inc"; qreg q[2]; g q;')
    assert gates(kl.read_circuit(path)) == "h0 h1"
    for ending, message in [("bad q;", r"own\.inc:2:14"), ('include "main.qasm";', "included twice")]:
        path.write_text('OPENQASM 2.0; include "own.inc"; qreg q[2];' + ending)
        with pytest.raises(kl.SourceError, match=message):
            kl.read_circuit(path)


@pytest.mark.parametrize(
    ("version", "body", "message"),
    [
        (3, "c[1] = measure q[0]; while (!c[1]) {}", "loop whose end depends on a measurement"),
        (3, "c = measure q; for int k in [0:int(c)] {}", "loop whose end depends on a measurement"),
        (3, "for int k in [0:2] { c[k] = measure q[k]; if (c[k]) break; }", "loop whose end depends"),
        (3, "c[0] = measure q[0]; x q[int(c)];", "an integer that is known in advance"),
        (3, "c[0] = measure q[0]; if (c[0]) end;", "end statement"),
        (2, "opaque magic a; magic q;", "opaque"),
        (2, "qreg p[2]; cx q, p;", "equally long"),
        (2, "qreg p[1]; cx p, q;", "equally long"),
        (2, "cx q[0], q[0];", "qubit twice"),
        (2, "cx q[0], q;", "qubit twice"),
        (2, "h q[3];", "out of range"),
        (2, "rx q[0];", "takes 1 angle"),
        (2, "rx(theta) q[0];", "theta is not defined"),
        (2, "rx(ln(0)) q[0];", "finite"),
        (2, "creg d[2]; measure q -> d;", "2 bit"),
        (2, "qreg q[1];", "already defined"),
        (2, "h c;", "Expected a qubit"),
        (2, "h;", "lack its qubits"),
        (2, "OPENQASM 2.0;", "Syntax error"),
        (3, "input float t; if (t > 0) h q;", "a parameter"),
        (3, "input float t; pow(0.5) @ rx(t) q[0];", "fractional power"),
        (3, "input bool t;", "use float"),
        (3, "const int n = 1; n = 2;", "cannot be assigned"),
        (3, "extern f(int) -> int;", "extern"),
        (3, "defcal x $0 { }", "defcal"),
        (3, "h $0;", "physical"),
        (3, 'include "other.inc";', "read_circuit"),
    ],
)  # fmt: skip
def test_faults_are_refused_by_name(version, body, message):
    with pytest.raises(kl.SourceError) as caught:
        load(version, body)
    assert message in str(caught.value).splitlines()[0]
