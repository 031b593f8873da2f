"""The isQ language, feature by feature, against matrices and values worked out separately."""

from math import pi

import naive
import numpy as np
import pytest

import ketlearn as kl


def program(body, top="", width=3):
    return f"import std;\n{top}\nqbit q[{width}];\nprocedure main() {{\n{body}\n}}\n"


def load(body, top="", width=3, **options):
    return kl.from_isq(program(body, top, width), **options)


def gates(circuit):
    """Such as "h0 cnot01", with any controls first."""
    return " ".join(op.name + "".join(map(str, op.controls + op.qubits)) for op in circuit.operations)


def low_first(matrix):
    """A matrix on register values, in our order of qubits."""
    width = len(matrix).bit_length() - 1
    order = [int(f"{k:0{width}b}"[::-1], 2) for k in range(len(matrix))]
    return matrix[np.ix_(*[order] * matrix.ndim)]


def permutation(function, side):
    return np.eye(side)[:, [function(k) for k in range(side)]]


# fmt: off
VALUES = {
    "2.5e-1": 0.25, "1. + .5 + 1e1": 11.5, "pi": pi, "true + true + false": 2, "007": 7, "-0.5": -0.5,
    "-2 ** 2": -4, "2 ** 3 ** 2": 512, "2 ** -1.0": 0.5, "2 ** 0.5": 2**0.5, "(-1) ** 3": -1, "3 ** 2 / 2": 4,
    "7 / 2": 3, "-7 / 2": -4, "7 / 2.0": 3.5, "-7 % 2": -1, "7 % -2": 1, "7 - 2 - 1": 4, "2 * 7 % 4": 2,
    "1 + 2 << 3": 24, "-16 >> 2": -4, "1 << 2 < 5": 1, "1 < 2 == 3 < 4": 1, "2 & 2 == 2": 0,
    "6 ^ 3 & 1": 7, "4 | 6 ^ 2": 4, "4 ||| 1": 5, "1|2>1": 1, "~5": -6, "!0": 1, "not true": 0, "+3": 3,
    "true || false && false": 1, "false or true and false": 0, "false && 1 / 0 == 1": 0, "2 != 2.0": 0,
    "3 >= 3": 1, "3 <= 2": 0, "-1.9 as int": -1, "2 ** 2.9 as int": 4, "7 as double / 2": 3.5, "5 as bool": 1,
    "(0.0 - 2.7) as int": -2, "q.length - 1": 2, "q[1:].length": 2, "[4, 5, 6][1]": 5,
    "9223372036854775807 - 9223372036854775806": 1,
}
# fmt: on


@pytest.mark.parametrize(("expression", "expected"), VALUES.items())
def test_expressions(expression, expected):
    assert load(f"Rx({expression}, q[0]);").operations[0].angles == (expected,)


@pytest.mark.parametrize(
    ("top", "body", "expected"),
    [
        ("int a, b = 4;", "r = a + b;", 4),
        ("double d = pi / 2; bool on = true;", "r = d + on;", pi / 2 + 1),
        ("", "int k = -2.9; r = k;", -2),
        ("", "int k = 7; k += 3; k -= 1; k *= 3; k /= 2; k %= 5; r = k;", 3),
        ("", "r = 7; r /= 2;", 3.5),
        ("", "double a[] = [1, 2]; r = a[0] / a[1];", 0.5),
        ("int a[] = {3, 4};", "r = a[1];", 4),
        ("", "int n = 2; int a[n * 2]; a[3] += 5; r = a[3] + a.length;", 9),
        ("", "int a[] = [1, 2, 3, 4]; int v[] = a[1::2]; v[1] = 9; r = a[3];", 9),
        ("", "int k = 1; { int k = 2; k += 1; } r = k;", 1),
        ("", "for i in 10:0:-3 r = 10 * r + i;", 10741),
        ("", "for i in 0:3:{ r += i; }", 3),
        ("", "for i in 3:3 { r = 1; }", 0),
        ("", "for v in [2, 3] { for j in 0:9 { if j == v break; if (j == 0) continue; r += j; } }", 4),
        ("", "while r < 5 r += 2;", 6),
        ("", "if (1 > 2) r = 1; else if (2 > 2) r = 2; else r = 3;", 3),
        ("", "if (true) if (false) r = 1; else r = 2;", 2),
        ("", "if (1 + 1) * 2 > 3 { r = 1; }", 1),
        ("", "for n in 0:4 switch n { case 1: r += 1; r += 1; case 2: r += 10; default: r += 100; }", 212),
        ("", "switch 5 { case 1: r = 1; }", 0),
        ("", "print r; assert r == 0; pass; bp; ; r = 1;", 1),
        ("", "/* a /* b */ r = 5; */ r = 1; // r = 2; /*", 1),
        ("procedure f(int n) -> int { return n * 2; }", "r = f(2.7);", 4),
        ("double f(a: double[], n: int) { return a[n]; }", "r = f([0.5, 1.5], 1);", 1.5),
        ("bool f(int n) { for i in 0:9 { while (true) { return n; } } return false; }", "r = f(3);", 1),
        ("unit f(int a[], int n) { a[0] = 8; n = 8; return; }", "int a[1], n; f(a, n); r = a[0] + n;", 8),
        ("int g; procedure f() { g += 1; }", "f(); f(); r = g;", 2),
        ("int f(int n) { if n == 0 return 0; return 1 + f(n - 1); }", "r = f(900);", 900),
        ("int f(int n) { return g(n); } int g(int n) { return -n; }", "r = f(2);", -2),
        ("int d(int n) { return 2 * n; } int f(g: (int) -> int) { return g(g(1)); }", "r = f(d);", 4),
        ("int d(int n) { return 2 * n; } int f(int g(int)) { return g(3); }", "r = f(d);", 6),
        ("int d(int n) { return 2 * n; } int f((int) -> int g) { return g(4); }", "r = f(d);", 8),
        (
            "",
            "int iffy = 1, format = 2, inverse = 3, T = 4, 角 = 5; r = iffy + format + inverse + T + 角;",
            15,
        ),
    ],
)
def test_classical_programs(top, body, expected):
    assert load(f"double r; {body}\nRx(r, q[0]);", top).operations[0].angles == (expected,)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("H(q);", "h0 h1 h2"),
        ("H(q[:2]); X(q[1:]); Y(q[::2]); Z(q[1:1]);", "h0 h1 x1 x2 y0 y2"),
        ("H(q[2:-1:-1]); X(q[2:0:-1]);", "h2 h1 h0 x2 x1"),
        ("H(q[1:][1]); X(q[1:][::2]);", "h2 x1"),
        ("qbit a; H([a, q[0]]);", "h3 h0"),
        ("qbit p[2]; CNOT(p, q);", "cnot30 cnot41"),
        ("CZ(q, q[1:]);", "cz01 cz12"),
        ("qbit p[2]; ctrl H(p, q);", "h30 h41"),
        ("for a in q[1:] H(a);", "h1 h2"),
        ("qbit v[] = q[1:]; H(v[0]);", "h1"),
        ("set(q, 6);", "x1 x2"),
        ("q = |0>; q[1] = |0>; H(q[0]);", "h0"),
        ("M(q[0]); H(q[1]);", "h1"),
        ("H(q[0]); return; H(q[1]);", "h0"),
    ],
)
def test_operands(body, expected):
    assert gates(load(body)) == expected


def test_procedures_take_registers_gates_and_local_qubits():
    top = """
    procedure chain(qbit r[], g: (qbit, qbit) -> unit) {
        if (r.length > 1) { g(r[0], r[1]); chain(r[1:], g); }
    }
    procedure borrow(qbit r[3]) { qbit spare; CZ(r[2], spare); }
    """
    assert gates(load("chain(q, CNOT); borrow(q); borrow(q);", top)) == "cnot01 cnot12 cz23 cz24"


ROTATION, FIXED = naive.rotation, naive.MATRICES
# fmt: off
MATRICES = {
    **{f"{name}(a)": FIXED[name.lower()]() for name in "XYZHST"},
    **{f"R{axis}(0.7, a)": ROTATION(axis.upper(), 0.7) for axis in "xyz"},
    "X2P(a)": ROTATION("X", pi / 2), "X2M(a)": ROTATION("X", -pi / 2),
    "Y2P(a)": ROTATION("Y", pi / 2), "Y2M(a)": ROTATION("Y", -pi / 2),
    "U3(0.3, 0.5, 0.9, a)": naive.u3(0.3, 0.5, 0.9), "CNOT(a, b)": FIXED["cnot"](), "CZ(a, b)": FIXED["cz"](),
    "SWAP(a, b)": naive.SWAP, "Toffoli(a, b, c)": FIXED["toffoli"](), "GPhase(0.4)": np.exp(0.4j) * np.eye(1),
    "Table(a, b)": np.array([[0, 1j, 0, 0], [0, 0, 1, 0], [0.6, 0, 0, 0.8], [-0.8, 0, 0, 0.6]]),
    "derived(0.3, a, b)": np.exp(0.3j) * FIXED["cnot"]() @ np.kron(ROTATION("Y", 0.3), FIXED["s"]()),
    "lookup(a, b, c)": permutation(lambda k: k ^ (k >> 1 == 2), 8),
}
# fmt: on
DEFINITIONS = """
defgate Table = [0, 1j, 0, 0; 0, 0, 1, 0; 3 / 5.0, 0, 0, 0.8; -0.8, 0, 0, 0.36 ** 0.5];
procedure derived(double t, qbit a, qbit b) { Ry(t, a); S(b); CNOT(a, b); GPhase(t); } deriving gate
oracle lookup(2, 1) = [0, 0, 1, 0];
"""


@pytest.mark.parametrize(
    ("modifiers", "fires_on"),
    [("", ""), ("inv", ""), ("inv inv ctrl", "1"), ("ctrl inv nctrl", "10"), ("nctrl<2> ctrl<1>", "001")],
)
def test_every_gate_under_modifiers_with_its_phase(modifiers, fires_on):
    for call, matrix in MATRICES.items():
        name, arguments = call[:-1].split("(")
        angles = [word for word in arguments.split(", ") if word[0].isdigit()]
        width = len(fires_on) + len(matrix).bit_length() - 1
        operands = ", ".join([*angles, *(f"q[{k}]" for k in range(width))])
        circuit = load(f"{modifiers} {name}({operands});", DEFINITIONS, width + 1)
        expected, start = np.eye(2**width, dtype=complex), int("0" + fires_on, 2) * len(matrix)
        block = slice(start, start + len(matrix))
        expected[block, block] = matrix.conj().T if modifiers.count("inv") % 2 else matrix
        np.testing.assert_allclose(naive.unitary(circuit)[::2, ::2], expected, atol=1e-12, err_msg=call)


def test_a_matrix_written_to_seven_digits_is_unitary_enough():
    circuit = load("G(q[0]);", "defgate G = [0.5 + 0.8660254j, 0; 0, 1];", 1)
    np.testing.assert_allclose(naive.unitary(circuit), np.diag([np.exp(1j * pi / 3), 1]), atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_the_three_kinds_of_oracle(seed):
    table = np.random.default_rng(seed).integers(4, size=8).tolist()
    top = f"""
    int t[] = {table};
    oracle listed(3, 2) = {table};
    oracle computed(3, 2) : x {{ return t[x]; }}
    oracle bool[2] logic(bool x[2], bool y[1]) {{
        int v = t[4 * x[0] + 2 * x[1] + y[0]];
        bool out[] = {{v > 1, v % 2 == 1}};
        return out;
    }}"""
    singles = "(q[0], q[1], q[2], q[3], q[4]);"
    for call in ("listed" + singles, "computed" + singles, "logic(q[:2], q[2:3], q[3:]);"):
        found = naive.unitary(load(call, top, 5))
        np.testing.assert_array_equal(found, permutation(lambda k: k ^ table[k >> 2], 32), call)


FOURIER = np.exp(2j * pi * np.outer(range(32), range(32)) / 32) / 32**0.5


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("q[:3] += q[3:];", permutation(lambda k: k & 24 | (k + (k >> 3)) % 8, 32)),
        ("q[:3] -= q[3:];", permutation(lambda k: k & 24 | (k - (k >> 3)) % 8, 32)),
        ("q[:2] += q[2:];", permutation(lambda k: k & 28 | (k + (k >> 2)) % 4, 32)),
        ("q += 11;", permutation(lambda k: (k + 11) % 32, 32)),
        ("q -= -3;", permutation(lambda k: (k + 3) % 32, 32)),
        ("qft(q);", FOURIER),
        ("qft_inv(q);", FOURIER.conj()),
        ("inv qft(q);", FOURIER.conj()),
        (
            "switch q[:2] { case |1>: X(q[2]); case |2>: q[2:] += 3; default: X(q[4]); }",
            permutation(lambda k: [k ^ 16, k ^ 4, (k + 12) % 32, k ^ 16][k % 4], 32),
        ),
        (
            "switch q[0] { case |0>: switch q[1] { case |1>: X(q[2]); } }",
            permutation(lambda k: k ^ 4 * (k % 4 == 2), 32),
        ),
    ],
)
def test_registers_are_numbers_with_element_zero_low(body, expected):
    np.testing.assert_allclose(naive.unitary(load(body, "import qft;", 5)), low_first(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("state", "amplitudes"),
    [
        ("[1, 0, 0, -1]", [1, 0, 0, -1]),
        ("[1, 2j, -3]", [1, 2j, -3]),
        ("[-1, 0.5 - 1j, 0, 2, 1j]", [-1, 0.5 - 1j, 0, 2, 1j]),
        ("[0, -2]", [0, -1]),
        ("|0> - |3>", [1, 0, 0, -1]),
        ("-|6>", [0, 0, 0, 0, 0, 0, -1]),
        ("0.6 * |1> + 0.8j * |4>", [0, 0.6, 0, 0, 0.8j]),
        ("0.6|0> + 0.8|1>", [0.6, 0.8]),
        ("-2|1>-3j |2> + |3>", [0, -2, -3j, 1]),
        ("(1 - 2j)|0> + 2 ** 0.5|5> - 1.0 / 4|6>", [1 - 2j, 0, 0, 0, 0, 2**0.5, -0.25]),
        ("(pi|0> + q.length|1>) / 2", [pi, 3]),
    ],
)
def test_preparation_pads_and_normalises(state, amplitudes):
    expected = np.pad(amplitudes, (0, 8 - len(amplitudes))) / np.linalg.norm(amplitudes)
    circuit = load(f"q = {state};")
    np.testing.assert_allclose(naive.state(circuit), low_first(expected), atol=1e-12)
    np.testing.assert_allclose(kl.compile(circuit, kl.State())()[0], low_first(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("body", "measured"),
    [
        ("M(q[2]); M(q[0]);", [2, 0]),
        ("print M(q[2:0:-1]);", [2, 1]),
        ("bool b = M(q[1]); int n = M(q[::2]); print n + b; print b && n > 0;", [1, 0, 2]),
        ("int r[3]; for i in 0:3 { r[i] = M(q[2 - i]); }", [2, 1, 0]),
        ("H(q);", []),
    ],
)
def test_measurements_keep_their_order(body, measured):
    assert load(body).measured == measured


def test_parameters_keep_their_order_of_declaration_and_take_arithmetic():
    top = "param z, w[], x[]; param a; procedure turn(double t, qbit r) { Rz(t / 2, r); } deriving gate"
    body = "Rx(a, q[0]); ctrl Ry(2 * w[2] * x[1] - z ** 2, q[0], q[1]); inv turn(sin(w[3 - 3]), q[1]);"
    circuit = load(body, top, 2)
    assert (circuit.input_names, circuit.weight_names) == (
        ["x[0]", "x[1]"],
        ["z", "w[0]", "w[1]", "w[2]", "a"],
    )
    expected = kl.Circuit(2).rx(0.5, 0).cry(2 * 0.4 * 7 - 0.01, 0, 1).rz(-np.sin(0.2) / 2, 1)
    found = naive.unitary(circuit, [9, 7], [0.1, 0.2, 0.3, 0.4, 0.5])
    np.testing.assert_allclose(found, naive.unitary(expected), atol=1e-12)
    assert load(body, top, 2, inputs=["a", "z"]).input_names == ["a", "z"]
    with pytest.raises(kl.KetlearnError, match="no parameter 'y'"):
        load(body, top, 2, inputs="y")


def test_the_arguments_of_main_set_sizes_and_branches():
    text = "procedure main(int i[], double d[]) { qbit q[i[0]]; if (d.length > 1) Rx(d[1], q); }"
    circuit = kl.from_isq(text, int_args=[2], double_args=np.array([0.1, 0.2]))
    assert (gates(circuit), circuit.operations[0].angles) == ("rx0 rx1", (0.2,))
    assert gates(kl.from_isq(text, int_args=[4])) == ""
    for arguments, message in [({}, "out of range"), ({"int_args": [1.5]}, "whole numbers")]:
        with pytest.raises(kl.KetlearnError, match=message):
            kl.from_isq(text, **arguments)
    with pytest.raises(kl.KetlearnError, match="main takes no int array"):
        load("", int_args=[1])


@pytest.fixture
def project(tmp_path):
    """Reads a program that lies beside two libraries, which both define `flip`."""
    (tmp_path / "lib").mkdir()
    common = "package lib; import std; procedure main() {} "
    (tmp_path / "lib/one.isq").write_text(common + "int n = 2; procedure flip(qbit a) { X(a); }")
    (tmp_path / "lib/two.isq").write_text(common + "import lib.one; procedure flip(qbit a) { Y(a); Z(b); }")

    def read(body, top):
        (tmp_path / "app.isq").write_text(program(body, top))
        return kl.read_circuit(tmp_path / "app.isq")

    return read


def test_imports(project):
    assert gates(project("flip(q[n]); std.H(q[lib.one.n]);", "import lib.one;")) == "x2 h2"
    assert gates(project("c.flip(q[0]);", "import lib.one as c; import lib.two;")) == "x0"
    own = "import lib.one; procedure flip(qbit a) { T(a); }"
    assert gates(project("flip(q[0]); lib.one.flip(q[1]);", own)) == "t0 x1"


@pytest.mark.parametrize(
    ("body", "top", "message"),
    [
        ("flip(q[0]);", "import lib.one; import lib.two;", "several imports.*one.flip or .*two.flip"),
        ("lib.one.main();", "import lib.one;", "not defined"),
        ("flip(q[0]);", "import lib.two;", r"two\.isq:1:\d+: The name b is not defined"),
        ("", "import lib.three;", "no lib/three.isq"),
        ("", "import app;", "circular"),
    ],
)
def test_faulty_imports(project, body, top, message):
    with pytest.raises(kl.SourceError, match=message):
        project(body, top)


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("", "int k = M(q[:1]); X(q[k + 1]);", "an integer that is known in advance"),
        ("", "while (!M(q[0])) {}", "loop whose end depends on a measurement"),
        ("", "for i in 0:M(q) {}", "loop whose end depends on a measurement"),
        ("", "for i in 0:3 if (M(q[i])) break;", "loop whose end depends on a measurement"),
        ("int f(bool b) { if (b) return 1; }", "f(M(q[0]));", "returns nothing"),
        ("param t;", "H(q[0]); q = [1, t];", "bind"),
        ("", "bool a[] = [true]; bool b[] = a & [true, false];", "equally long"),
        ("procedure f(qbit a) { M(a); } deriving gate", "f(q[0]);", "not unitary"),
        ("param t;", "if (t > 0) H(q);", "a parameter"),
        ("param t;", "t = 1;", "cannot be assigned"),
        ("param w[];", "Rx(w[-1], q[0]);", "negative"),
        ("param w[];", "for v in w Rx(v, q[0]);", "no length"),
        ("", "CNOT(q[0], q[0]);", "qubit twice"),
        ("", "ctrl X(q[0], q[0]);", "qubit twice"),
        ("", "q += q[1:];", "qubit twice"),
        ("", "CNOT(q[0], q[1:]);", "all arrays or all single"),
        ("", "H(q[-1]);", "out of range"),
        ("", "H(q[3]);", "out of range"),
        ("", "H(q[0.5]);", "Expected an integer"),
        ("", "H(q[::-1]);", "negative step"),
        ("", "H(q[::0]);", "step of 0"),
        ("", "Rx(q[0]);", "takes 1 angle"),
        ("", "Rx(1j, q[0]);", "complex"),
        ("", "Rx(1 / 0, q[0]);", "Division by zero"),
        ("", "Rx(1 < 2 < 3, q[0]);", "Syntax error"),
        ("", "Hadamard(q[0]);", "Hadamard is not defined"),
        ("", "int a; int a;", "already defined"),
        ("", "int a = q[0];", "found a qubit"),
        ("", "assert 1 > 2;", "assertion fails"),
        ("", "break;", "outside any loop"),
        ("", "q = [0, 0];", "all be zero"),
        ("", "q = |8>;", "no state"),
        ("", "switch q[0] { case |1>: X(q[0]); }", "qubits that choose"),
        ("", "int k; switch q[0] { case |1>: k = 1; }", "quantum branch"),
        ("procedure f(qbit a) { H(a); }", "inv f(q[0]);", "deriving gate"),
        ("procedure f(qbit r[2]) {}", "f(q);", "2 element"),
        ("int f() {}", "f();", "must return"),
        ("defgate G = [1, 1; 0, 1];", "", "not unitary"),
        ("defgate G = [1, 0, 0; 0, 1, 0; 0, 0, 1];", "", "power of two"),
        ("oracle f(1, 1) = [0, 1, 0];", "", "needs 2 values"),
        ("oracle f(1, 1) = [0, 2];", "f(q[0], q[1]);", "does not fit"),
    ],
)
def test_faults_are_refused_by_name(top, body, message):
    with pytest.raises(kl.SourceError, match=message) as caught:
        load(body, top)
    assert message in str(caught.value).splitlines()[0]  # not merely in the quoted source


def test_a_list_of_qubits_is_assigned_to_as_a_register():
    listed = load("[p, q[0]] = [1, 2, 3, 4]; [q[2], q[1]] = |1>; [q[2], q[1]] += [p, q[0]];", "qbit p;")
    expected = np.zeros((2, 2, 2, 2))
    for number in range(4):
        total = (number + 1) % 4
        expected[number % 2, number // 2, total // 2, total % 2] = number + 1
    np.testing.assert_allclose(naive.state(listed), expected.ravel() / 30**0.5, atol=1e-12)
    for body, message in ("[q[0], q[0]] = |3>;", "twice"), ("int a; [a, a] = [1, 2];", "list of qubits"):
        with pytest.raises(kl.SourceError, match=message):
            load(body)


def test_a_bar_before_a_comparison_is_not_a_state():
    body = "if (0|2>-1) X(q[0]); if (0|4>>1 == 2) Y(q[0]); if (0|2>=3) Z(q[0]); q[1] = |1>;"
    assert gates(load(body)) == "x0 y0 x1"
