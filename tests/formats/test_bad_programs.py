"""What every reader shares: positions in errors, limits, messy files, and damaged programs."""

import gc
import pickle
import re

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from random_circuits import seeds

import ketlearn as kl
from ketlearn.formats import builder

ISQ = """import std; import qft;
param t, w[];
qbit q[3], a[2];
defgate G = [0, 1j; 1, 0];
oracle f(1, 1) = [1, 0];
oracle g(1, 1) : v { return v ^ 1; }
oracle bool[1] h(bool v[1]) { bool r[] = {!v[0]}; return r; }
int twice(int n) { if (n < 1) return 0; else return 2 + twice(n - 1); }
procedure mix(double s, qbit b, c: qbit) { Ry(s / 2, b); CNOT(b, c); } deriving gate
procedure each(qbit r[], u: (qbit) -> unit) { for b in r u(b); }
procedure main() {
    a = |0> - 0.5j * |3>;
    double d[] = [0.5, pi];
    for i in 0:q.length:2 { Rx(w[i] * t + d[1] ** 2, q[i]); continue; }
    int k = twice(2) % 3 << 1;
    while (k > 0 && true) { k -= 1.5 as int; }
    ctrl<1> inv mix(0.3, a[0], q[1], q[2]);
    nctrl G(q[0], q[1]); f(q[0], a[1]); g(q[1], a[0]); h(q[:1], a[1:]);
    switch a { case |1>: each(q[2:0:-1], H); default: qft(q); }
    switch k { case 0: q += a; }
    set(q, 5); assert k == 0;
    print M(q);
}
"""
QASM3 = """OPENQASM 3.0;
include "stdgates.inc";
input float[64] t;
const int n = 3;
qubit[n] q; qubit a; bit[3] c = "010";
array[float, 2, 2] d = {{0.5, pi}, {1, 2}};
gate mix(s) b, e { ry(s / 2) b; cx b, e; gphase(s); }
def f(qubit[2] r, uint[4] k, readonly array[float, #dim = 2] v) -> int { h r; return k ** 2 % 3; }
let both = q[0:1] ++ q[{2}];
reset q;
for int i in [0:2:2] { rx(t * d[1, 0] + sin(i)) both[i]; }
int k = f(q[1:], popcount(c), d); angle[8] g = pi; complex z = 2im; duration w = 4ns;
while (k > 0 && !c[0]) { k -= 1; }
if (c == 2) negctrl @ inv @ mix(g) a, q[0], q[-1]; else x a;
switch (sizeof(d)) { case 2 { pow(0.5) @ U(1, 2, real(z)) a; } default { } }
barrier q; delay[w] a;
c = measure q;
"""
QASM2 = """OPENQASM 2.0;
include "qelib1.inc";
qreg q[2]; qreg end[2]; creg c[2];
opaque magic(t) a;
gate mix(s, t) a, b { u3(s^2, -t, pi*-0.5) a; CX a, b; barrier a; }
mix(1/2, ln(2.5e-1)) q, end;
if (c == 0) cu1(.5) q[0], end[1];
measure q -> c;
"""
QCIS = """X2P Q0
RZ Q1 -1.5e-1
RXY Q2 pi / 2 -w[1]*t
RY Q0 sin(inputs[0]) + 2^2
CZ Q0 Q2
I Q1 20
B Q0 Q1
M Q0 Q2
"""
STEERED_ISQ = """qbit q[3];
int f(bool b) { if (b) return 1; return 2; }
procedure main() {
    H(q); bool b = M(q[0]) || M(q[1]); int r = M(q[1:]); bool a[] = [b, true] & [r == 1, !b];
    for i in 0:2 { if (a[i]) continue; else r += f(b); Rx(r * pi / 4, q[i]); }
    switch r { case 1: q = [1, 0, 1]; default: set(q, r >> 1); }
}
"""
STEERED_QASM = """qubit[2] q; bit[2] c; output bit[2] d; angle[2] t; uint[2] n;
def f(qubit a) -> bit[2] { bit[2] b; b[1] = measure a; if (b[1]) return ~b; reset a; return rotl(b, 1); }
cnot q[0], q[1]; c = f(q[0]); t[0] = measure q[1]; t <<= 1; n = c;
#pragma braket noise pauli_channel(0.1, 0.2, 0.3) q[0]
#pragma braket unitary([[0, -1im], [1im, 0]]) q[1]
if (c[0] && n > 1 || (c ^ "01") == 2) { inv @ gpi(t) q; d = measure q; } else d[0] = !c[1];
switch (popcount(d)) { case 0, 1 { xx(n * 0.5) q[0], q[1]; } default { n += 1; } }
"""
PROGRAMS = {"isq": ("isq", ISQ), "qasm2": ("qasm", QASM2), "qasm3": ("qasm", QASM3), "qcis": ("qcis", QCIS)}
STEERED = {"steered isq": ("isq", STEERED_ISQ), "steered qasm": ("qasm", STEERED_QASM)}
TOKEN = re.compile(r"[\d.]+|\w+|\s+|.")
STRAYS = [
    "0",
    "-1",
    "1e308",
    "9" * 30,
    "0.5",
    "1j",
    "[]",
    "()",
    "/*",
    '"',
    "\0",
    "é",
    "²",
    "٣",
    "$1",
    "ǂ0",
    "\n",
]


def read(language, text):
    return getattr(kl, f"from_{language}")(text)


def damaged(text, rng):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        k, other = rng.integers(len(tokens), size=2)
        alike = [t for t in tokens if t[:1].isalnum() == tokens[k][:1].isalnum()]
        word = alike[rng.integers(len(alike))]
        choices = [[], [tokens[k]] * 2, [word], [word], [word], [tokens[other]], [rng.choice(STRAYS)]]
        tokens[k : k + 1] = choices[rng.integers(len(choices))]
    text = "".join(tokens)
    return text[: rng.integers(len(text))] if rng.random() < 0.05 else text


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(builder, "MOST_STEPS", 20_000)
    monkeypatch.setattr(builder, "EARNING_GATES", 1_000)


@pytest.mark.parametrize("name", PROGRAMS | STEERED)
@settings(max_examples=80)
@given(seed=seeds)
def test_damaged_programs_raise_only_our_error(few_steps, name, seed):
    language, text = (PROGRAMS | STEERED)[name]
    text = damaged(text, np.random.default_rng(seed))
    try:
        circuit = read(language, text)
    except kl.SourceError as error:
        assert 1 <= error.column <= len(text.split("\n")[error.line - 1]) + 1
    else:
        assert len((circuit + kl.Circuit(circuit.n_qubits)).operations) == len(
            circuit.operations
        )  # all valid


@pytest.mark.parametrize("name", PROGRAMS)
def test_files_as_people_save_them(tmp_path, name):
    language, text = PROGRAMS[name]
    commented = "// 量子 — naïve; {\n" + text.replace("\n", "\t// ψ'\" \u2028 x\n\n")
    saved = [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").rstrip().encode(),
        commented.encode(),
        commented.encode("gbk", "replace"),
    ]
    clean, path = read(language, text), tmp_path / f"program.{language.upper()}"
    x, w = np.ones(clean.n_inputs), np.arange(1, clean.n_weights + 1)
    for content in saved:
        path.write_bytes(content)
        circuit = kl.read_circuit(path)
        assert circuit.measured == clean.measured
        np.testing.assert_array_equal(naive.state(circuit, x, w), naive.state(clean, x, w))


@pytest.mark.parametrize(
    ("language", "text", "line", "column"),
    [
        ("isq", "qbit q;\nprocedure main() {\n  H(q)\n  X(q);\n}", 4, 3),
        ("isq", "qbit q; /* é\n*/ procedure main() { Rx(2 * tilt, q); }", 2, 30),
        ("isq", "qbit q[2];\nprocedure main() {\n  CZ(q[0], q[2]);\n}", 3, 12),
        ("isq", "qbit q;\nprocedure main() { Rx(q + 1, q); }", 2, 23),
        ("isq", "qbit q;\n  /* open", 2, 3),
        ("isq", "qbit q;\nprocedure main() { ? }", 2, 20),
        ("qasm", "OPENQASM 2.0;\nqreg q[2];\nrx(0.125^2) q[0];\nrx(0.125^2 * tilt) q[1];", 4, 14),
        ("qasm", "qubit[2] q;\nh q[0];\ncx q[0]\n  q[1];", 4, 3),
        ("qasm", "qubit q;\ngate g a {\n  h a; /* two\nlines */ oops a;\n}\ng q;", 4, 10),
        ("qasm", "qubit[2] q;\nh q[1]; h q[2];", 2, 11),
        ("qasm", "qubit q;\nh q ?;", 2, 5),
        ("qasm", "\nOPENQASM 4.0;", 2, 10),
        ("qcis", "H Q0\n  RX Q0 1 + * 2", 2, 13),
        ("qcis", "H Q0\n\n HH Q0", 3, 2),
    ],
)
def test_errors_show_file_line_column_and_source(tmp_path, language, text, line, column):
    path = tmp_path / f"faulty.{language}"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(kl.SourceError) as caught:
        kl.read_circuit(path)
    caught.value.__context__ = None  # once Dask is imported, pickle would take the parser's own error too
    first, shown, caret = str(pickle.loads(pickle.dumps(caught.value))).split("\n")
    assert first.startswith(f"{path}:{line}:{column}: ")
    assert (shown[4:], caret[4:]) == (text.split("\n")[line - 1], " " * (column - 1) + "^")


def test_what_is_not_a_program_file(tmp_path):
    (tmp_path / "wide.qasm").write_text(QASM2, encoding="utf-16")
    for name, message in [("absent.isq", "Cannot read"), ("a.txt", "must end in"), ("wide.qasm", "UTF-8")]:
        with pytest.raises(kl.KetlearnError, match=message):
            kl.read_circuit(tmp_path / name)


def isq(body, top=""):
    return "isq", f"{top} qbit q[2]; procedure main() {{ {body} }}"


def qasm(body):
    return "qasm", f"qubit[2] q; {body}"


DOUBLING = "".join(f"gate g{k + 1} a {{ g{k} a; g{k} a; }}" for k in range(60))
RUNAWAYS = [
    (isq("while (true) {}"), "steps"),
    (isq("while (true) H(q);"), "steps"),
    (isq("for i in 0:10 ** 18 pass;"), "steps"),
    (isq("int a[10 ** 12];"), "steps"),
    (isq("qbit r[9000]; qft(r);"), "steps"),
    (isq("f(80);", "int f(int n) { if (n < 2) return 1; return f(n - 1) + f(n - 2); }"), "steps"),
    (isq("f();", "procedure f() { f(); }"), "1,000 deep"),
    (isq("qbit r[10 ** 12];"), "10,000 qubits"),
    (isq("print 9 ** 9 ** 9;"), "64 bits"),
    (isq("print 1 << 10 ** 18;"), "64 bits"),
    (isq("print " + "9" * 5000 + ";"), "64 bits"),
    (isq("Rx(w[10 ** 9], q);", "param w[];"), "1,000,000 parameters"),
    (isq("", "oracle f(60, 1) : x { return 0; }"), "16 input qubits"),
    (isq("qbit r[60]; r = |0> + |99999999999>;"), "16 qubits"),
    (isq("{" * 2000 + "}" * 2000), "nested too deeply"),
    (qasm("while (true) {}"), "steps"),
    (qasm("bit b; while (true) { b = measure q[0]; if (b) x q[1]; }"), "steps"),
    (qasm("int n; while (true) { bit b = measure q[0]; if (b) n += 1; if (n == 2) x q[1]; }"), "steps"),
    (isq("bool b; while (true) b = b != (M(q[0]) && M(q[1]));"), "steps"),
    (isq("f();", "procedure f() { if (M(q[0])) f(); }"), "steps"),
    (qasm("pow(10 ** 12) @ h q[0];"), "steps"),
    (qasm("gate g0 a { h a; }" + DOUBLING + "g60 q;"), "steps"),
    (qasm("array[int, 100000, 100000] a;"), "steps"),
    (qasm("gate g a { g a; } g q;"), "1,000 deep"),
    (qasm("qubit[1000000000000] r;"), "10,000 qubits"),
    (qasm("bit[1000000000000] c;"), "100,000 bits"),
    (qasm("rx(9 ** 9 ** 9) q;"), "64 bits"),
    (qasm("{" * 2000 + "}" * 2000), "nested too deeply"),
    (("qcis", "H Q99999999999"), "10,000 qubits"),
    (("qcis", "RX Q0 9**9**9"), "64 bits"),
    (("qcis", "RX Q0 w[99999999999]"), "1,000,000 parameters"),
]


@pytest.mark.parametrize(("program", "message"), RUNAWAYS, ids=range(len(RUNAWAYS)))
def test_runaways_meet_a_stated_limit(few_steps, program, message):
    with pytest.raises(kl.LimitError, match=message):
        read(*program)
    assert gc.isenabled()


def test_gates_and_plain_text_earn_their_steps(few_steps):
    step = "procedure f(qbit r[], int k) { Ry(w[2 * k + 1], r[k % r.length]); CZ(r[k % 2], r[(k + 1) % 2]); }"
    assert len(read(*isq("for i in 0:500 f(q, i);", "param w[];" + step)).operations) == 1_000
    for program in (isq("H(q[0]);" * 5_000), qasm("h q[0];" * 5_000), ("qcis", "H Q0\n" * 5_000)):
        assert len(read(*program).operations) == 5_000
