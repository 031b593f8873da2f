"""Programs that measure midway, read and written: against closed forms, truth tables and Qiskit's parsers."""

from collections import Counter
from itertools import product

import naive
import naive_mixed
import numpy as np
import pytest
from hypothesis import given, settings
from qiskit import qasm2, qasm3
from qiskit.quantum_info import Statevector
from random_circuits import random_circuit, random_observable, seeds

import ketlearn as kl
from ketlearn.circuit.conditions import FIRST_BIT

QASM2 = 'OPENQASM 2.0; include "qelib1.inc";'
QASM3 = 'OPENQASM 3.0; include "stdgates.inc";'


def distribution(circuit, w=()):
    """What `Probs()` means, by the twin, as each possible string of bits with its chance."""
    wires, found = circuit.measured, Counter()
    for bits, rho in naive_mixed.records(circuit, w=w).items():
        chances = rho.reshape(2**circuit.n_qubits, -1).diagonal().real
        for qubits, chance in zip(product((0, 1), repeat=circuit.n_qubits), chances, strict=True):
            found["".join(str(qubits[k] if k < FIRST_BIT else bits[k - FIRST_BIT]) for k in wires)] += chance
    return {bits: chance for bits, chance in found.items() if chance > 1e-12}


def evenly(*strings):
    return pytest.approx({bits: count / len(strings) for bits, count in Counter(strings).items()})


TELEPORTS = {
    "qasm2": QASM2
    + """qreg q[3]; creg a[1]; creg b[1]; creg r[1];
    ry(0.8) q[0]; h q[1]; cx q[1], q[2]; cx q[0], q[1]; h q[0];
    measure q[0] -> a[0]; measure q[1] -> b[0];
    if (b == 1) x q[2]; if (a == 1) z q[2];
    ry(-0.8) q[2]; measure q[2] -> r[0];""",
    "qasm3": QASM3
    + """qubit[3] q; bit[3] c;
    ry(0.8) q[0]; h q[1]; cx q[1], q[2]; cx q[0], q[1]; h q[0];
    c[0:1] = measure q[0:1];
    switch (int(c)) { case 1 { z q[2]; } case 2, 3 { x q[2]; if (c[0]) z q[2]; } }
    ry(-0.8) q[2]; c[2] = measure q[2];""",
    "isq": """qbit q[3]; procedure main() {
    Ry(0.8, q[0]); H(q[1]); CNOT(q[1], q[2]); CNOT(q[0], q[1]); H(q[0]);
    bool a = M(q[0]); if (M(q[1])) X(q[2]); if (a) Z(q[2]);
    Ry(-0.8, q[2]); M(q[2]); }""",
}


def read(text):
    return kl.from_isq(text) if "main" in text else kl.from_qasm(text)


@pytest.mark.parametrize("language", TELEPORTS)
def test_teleportation(language):
    circuit = read(TELEPORTS[language])
    assert circuit.measured == [FIRST_BIT, FIRST_BIT + 1, 2]
    assert distribution(circuit) == evenly("000", "010", "100", "110")
    later = kl.Circuit(4)
    later.measure(0)
    assert later.append(circuit, [3, 2, 1]).measured == [FIRST_BIT + 1, FIRST_BIT + 2, 1]


def phase_estimation():
    """One qubit reads the phase 5/8 of a turn, the lowest bit first."""
    lines = [QASM2, "qreg q[2]; creg c[3]; x q[1];"]
    for k in range(3):
        lines.append(f"reset q[0]; h q[0]; cu1({2 ** (2 - k)} * 2 * pi * 5 / 8) q[0], q[1];")
        lines += [f"if (c == {seen}) u1(-pi * {seen} / {2**k}) q[0];" for seen in range(1, 2**k)]
        lines.append(f"h q[0]; measure q[0] -> c[{k}];")
    return "\n".join(lines)


# fmt: off
PROGRAMS = [
    (phase_estimation(), ["101"]),
    (QASM3 + """qubit q; qubit r; bit[3] c; angle[3] seen; x r;
     for int k in [0:2] { reset q; h q; ctrl @ pow(2 ** (2 - k)) @ p(tau * 3 / 8) q, r;
       seen >>= 1; inv @ p(seen) q; h q; c[k] = measure q; seen[2] = c[k]; }""", ["110"]),
    (QASM2 + """qreg q[3]; qreg a[2]; creg s[2]; creg c[3]; x q[1];
     cx q[0], a[0]; cx q[1], a[0]; cx q[1], a[1]; cx q[2], a[1]; measure a -> s;
     if (s == 1) x q[0]; if (s == 2) x q[2]; if (s == 3) x q[1]; measure q -> c;""", ["11000"]),
    (QASM2 + f"""qreg q[2]; creg c[100]; h q[0]; measure q[0] -> c[99];
     if (c == {2**99}) x q[1]; measure q[1] -> c[0];""", ["00", "11"]),
    (QASM2 + "qreg q[1]; creg c[1]; h q; measure q -> c; reset q; x q; measure q -> c;", ["1"]),
    (QASM2 + "qreg q[2]; creg c[2]; h q[0]; cx q[0], q[1]; reset q[0]; measure q -> c;", ["00", "01"]),
    (QASM2 + """qreg q[2]; creg a[1]; creg b[1]; h q[0]; x q[1]; measure q[0] -> a[0];
     if (a == 0) measure q[1] -> b[0];""", ["01", "10"]),
    (QASM2 + "qreg q[2]; creg a[1]; h q[0]; measure q[0] -> a[0]; if (a == 1) measure q[1] -> a[0];", ["0"]),
    (QASM3 + "qubit q; bit a; bit b; bit c; h q; a = measure q; reset q; b = a; c = !a;", ["001", "110"]),
    (QASM3 + "qubit q; bit a; output bit b; h q; a = measure q; if (a) x q; b = measure q;", ["0"]),
    (QASM3 + "qubit q; bit a; bit b; h q; a = measure q; if (!a) b = 1;", ["01", "10"]),
    (QASM3 + """qubit[2] q; bit a; bit b; h q; a = measure q[0];
     if (a) { h q[1]; b = measure q[1]; } else { reset q[1]; x q[1]; b = measure q[1]; }""", ["01", "10"]),
    (QASM3 + """qubit[2] q; bit b; def fix(qubit a, qubit t) { bit s = measure a; if (!s) return; x t; }
     h q[0]; cx q[0], q[1]; fix(q[0], q[1]); b = measure q[1];""", ["0"]),
    (QASM3 + """qubit[2] q; bit[2] c; h q[0]; c[0] = measure q[0];
     if (c[0]) { int k = 0; while (k < 3) { x q[1]; k += 1; } } c[1] = measure q[1];""", ["00", "11"]),
    (QASM3 + """qubit[3] q; bit[3] c; h q[0]; c[0] = measure q[0]; x q[1];
     gate g a { if (c[0]) s a; } h q[2]; ctrl @ inv @ g q[1], q[2]; g q[2]; h q[2]; c[2] = measure q[2];""",
     ["00", "10"]),
    ("qbit q[2]; procedure main() { H(q[0]); X(q[1]); bool b = M(q[0]) && M(q[1]); }", ["00", "11"]),
    ("qbit q[2]; procedure main() { H(q); q = [0, 1, 1, 0]; M(q); }", ["01", "10"]),
    ("qbit q[2]; procedure main() { H(q[0]); if (M(q[0])) q[1] = [1, 1]; M(q[1]); }", ["00", "00", "10", "11"]),
    ("qbit q[2], p[2]; procedure main() { H(q); int r = M(q); set(p, r); p += r; M(p); }",
     ["0000", "1001", "0100", "1101"]),
]
# fmt: on


@pytest.mark.parametrize(("text", "strings"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_programs_give_their_registers_last_values(text, strings):
    circuit = read(text)
    assert distribution(circuit) == evenly(*strings)
    expected = np.bincount([int(bits, 2) for bits in strings], minlength=2 ** len(strings[0])) / len(strings)
    np.testing.assert_allclose(kl.compile(circuit, kl.Probs())()[0], expected, atol=1e-12)


def in_qasm(body):
    return QASM3 + f"qubit[3] q; qubit f; bit[3] c; h q; c = measure q; {body} bit r = measure f;"


def in_isq(body, top=""):
    return f"{top} qbit q[3], f; procedure main() {{ H(q); int c = M(q); {body} M(f); }}"


# fmt: off
TRUTHS = [
    (in_qasm("if (c != 5) x f;"), lambda c: c != 5),
    (in_qasm("if (c == 9) x f; else z f;"), lambda c: False),
    (in_qasm("if (c) x f;"), lambda c: c > 0),
    (in_qasm("if (c[0] == true && !c[2] || c[1] != 1) x f;"), lambda c: c & 5 == 1 or not c & 2),
    (in_qasm("if (c[0] ^ c[1] ^ ~c[2]) x f;"), lambda c: c.bit_count() % 2 == 0),
    (in_qasm('if ((c & "101") == (c >> 1)) x f;'), lambda c: c & 5 == c >> 1),
    (in_qasm("if ((~c << 1) == 6) x f;"), lambda c: c & 3 == 0),
    (in_qasm("if (c > 2 && uint[3](c) <= 6) x f;"), lambda c: 2 < c <= 6),
    (in_qasm("if (int[3](c) < 0) x f;"), lambda c: c > 3),
    (in_qasm("if (int[3](c) == 5 || int[3](c) == 2 || int[3](c) == -1) x f;"), lambda c: c in (2, 7)),
    (in_qasm("uint[4] n = c; n <<= 2; n[0] = c[2]; if (n == 9 || n + n == 8) x f;"), lambda c: c in (1, 3, 6)),
    (in_qasm("angle[3] t = c; t <<= 2; rx(t) f;"), lambda c: c & 1),
    (in_qasm("if (popcount(c) == 2) x f;"), lambda c: c.bit_count() == 2),
    (in_qasm("if (rotl(c, 1) == 3) x f;"), lambda c: c == 5),
    (in_qasm("let d = c[1:2]; if (d == 1) x f;"), lambda c: c >> 1 == 1),
    (in_qasm("uint[2] n = 3; for bit b in c { if (b) n += 1; } if (n == 0) x f;"), lambda c: c.bit_count() == 1),
    (in_qasm("for bit b in c { if (!b) continue; x f; }"), lambda c: c.bit_count() % 2),
    (in_qasm("if (c[0]) z f; else if (c[1]) x f; else { if (c[2]) x f; }"), lambda c: c in (2, 4, 6)),
    (in_qasm("switch (int(c) % 3) { case 0 { z f; } default { x f; } }"), lambda c: c % 3),
    (in_qasm("rx(pi * c[0] + pi * int(c[1:2])) f;"), lambda c: (c + (c >> 1)) % 2),
    (in_qasm("def g(bit[3] v) -> int { if (v[0]) return 4; if (v[1]) return 2; return 4; } if (g(c) == 2) x f;"),
     lambda c: c & 3 == 2),
    (in_isq("if (c == 6) X(f);"), lambda c: c == 6),
    (in_isq("if ((c >> 1 & 1) == 1 and not (c > 5)) X(f);"), lambda c: c in (2, 3)),
    (in_isq("bool b = c % 2 == 0; b = b != (c < 3); if (b) pass; else X(f);"), lambda c: (c % 2 == 0) == (c < 3)),
    (in_isq("switch c { case 1: X(f); case 4: X(f); case 1: Z(f); }"), lambda c: c in (1, 4)),
    (in_isq("int a[2]; if (c > 3) a[1] = c; if (a[0] + a[1] == 0) X(f);"), lambda c: c < 4),
    (in_isq("Rx(g(c) * pi, f);", "int g(int v) { if (v == 2) return 1; else return 0; }"), lambda c: c == 2),
    (in_isq("if (c == 9) assert false; bool a[] = [c > 1, true] ^ [c > 4, true]; if (a[0]) X(f);"),
     lambda c: 1 < c <= 4),
]
# fmt: on


@pytest.mark.parametrize(("text", "holds"), TRUTHS, ids=range(len(TRUTHS)))
def test_conditions_follow_their_truth_tables(text, holds):
    assert distribution(read(text)) == evenly(*(f"{c:03b}"[::-1] + "01"[bool(holds(c))] for c in range(8)))


def test_results_that_steer_nothing_leave_a_plain_circuit():
    isq = "qbit q[40]; procedure main() { int r = M(q); print r * r + 1; assert r != 3 && r + 1 > 0; }"
    qasm = "qubit[40] q; bit[40] c = measure q; bool same = c[0:19] == c[20:39]; int n = popcount(c);"
    for circuit in read(isq), read(qasm):
        assert (circuit.operations, circuit.measured) == ([], list(range(40)))


def test_a_wide_register_compares_bit_by_bit_but_is_not_counted():
    start = "qubit[200] q; qubit f; bit[200] c = measure q;"
    circuit = kl.from_qasm(start + "if (c == 5) x f;")
    assert circuit.operations[-1].condition.cases == (
        tuple((FIRST_BIT + k, int(k in (0, 2))) for k in range(200)),
    )
    for text in circuit.to_qasm(2), circuit.to_qasm(3), circuit.to_isq():
        assert read(text).key() == circuit.key()
    assert len(kl.from_qasm(start + "switch (int(c[0:39])) { case 5 { x f; } }").operations[-1].wires) == 41
    with pytest.raises(kl.LimitError, match="4,096 ways"):
        kl.from_qasm(start + "if (popcount(c) == 1) x f;")


def random_dynamic(rng, n=3):
    circuit, bits = kl.Circuit(n), []
    for _ in range(7):
        part, q = random_circuit(rng, n, 2, 0, 0), rng.integers(n)
        acts = [lambda: circuit.append(part)] * 2 + [lambda: circuit.reset(q)]  # noqa: B023
        acts += [lambda: bits.append(circuit.measure(q))] * 2 * (len(bits) < 4)  # noqa: B023
        if bits:
            a, b, c = (~bits[k] if rng.integers(2) else bits[k] for k in rng.integers(len(bits), size=3))
            with circuit.when([a, a & b, a | b, a ^ b, a & b ^ c, a | ~a][rng.integers(6)]):
                acts[rng.integers(len(acts))]()
        acts[rng.integers(len(acts))]()
        circuit.ry(rng.normal(), q)
    return circuit


def branches_in_qiskit(program, branches, qubits, clbits):
    """Each unnormalised state that a Qiskit circuit leads to, with its classical bits."""
    for step in program.data:
        op, places = step.operation, [qubits[program.find_bit(q).index] for q in step.qubits]
        cells, after = [clbits[program.find_bit(c).index] for c in step.clbits], []
        for state, bits in branches:
            if op.name == "if_else":
                tested, value = op.condition
                tested = tested if np.iterable(tested) else [tested]
                number = sum(
                    bits.get(clbits[program.find_bit(c).index], 0) << k for k, c in enumerate(tested)
                )
                alone = [(state, bits)]
                after += branches_in_qiskit(op.blocks[0], alone, places, cells) if number == value else alone
            elif op.name in ("measure", "reset"):
                for k in (0, 1):
                    matrix = np.outer(np.eye(2)[k * len(cells)], np.eye(2)[k])
                    after.append((state.evolve(matrix, places), bits | dict.fromkeys(cells, k)))
            else:
                after.append((state.evolve(op, places), bits))
        branches = [branch for branch in after if branch[0].data.any()]
    return branches


@pytest.mark.parametrize("version", [2, 3])
@settings(max_examples=6)
@given(seed=seeds)
def test_qiskit_reads_the_same_meaning(version, seed):
    circuit = random_dynamic(np.random.default_rng(seed), 2)
    program = (qasm2 if version == 2 else qasm3).loads(circuit.to_qasm(version))
    ends = branches_in_qiskit(
        program, [(Statevector.from_int(0, 4), {})], range(2), range(program.num_clbits)
    )
    found = sum(np.outer(v := state.reverse_qargs().data, v.conj()) for state, _ in ends)
    np.testing.assert_allclose(found, sum(naive_mixed.records(circuit).values()).reshape(4, 4), atol=1e-10)


@pytest.mark.parametrize("write", [lambda c: c.to_qasm(2), kl.Circuit.to_qasm, kl.Circuit.to_isq])
@settings(max_examples=5)
@given(seed=seeds)
def test_dynamic_circuits_come_back(write, seed):
    rng = np.random.default_rng(seed)
    circuit = random_dynamic(rng, 2).ry(0.3, [0, 1])
    readout = [random_observable(rng, 2) for _ in range(3)]
    found = naive_mixed.read(read(write(circuit)), readout)
    np.testing.assert_allclose(found, naive_mixed.read(circuit, readout), atol=1e-10)


def test_converting_keeps_the_order_of_results():
    text = "qubit[3] q; bit[3] c; h q[1]; x q[0]; c[0:1] = measure q[0:1]; if (c[1]) x q[2]; c[2] = measure q[2];"
    circuit = read(text)
    for written in circuit.to_qasm(2), circuit.to_qasm(3), circuit.to_isq():
        assert distribution(read(written)) == evenly("100", "111")


def test_a_long_parity_needs_version_3():
    circuit = kl.Circuit(13)
    first, *others = circuit.measure(range(12))
    for bit in others:
        first ^= bit
    with circuit.when(first):
        circuit.x(12)
    assert read(circuit.to_qasm()).key() == circuit.key()
    with pytest.raises(kl.LimitError, match="OpenQASM 2 can only compare a register"):
        circuit.to_qasm(2)


WRITERS = {"OpenQASM": kl.Circuit.to_qasm, "isQ": kl.Circuit.to_isq, "QCIS": kl.Circuit.to_qcis}


@pytest.mark.parametrize("language", WRITERS)
def test_what_a_language_cannot_say_is_refused(language):
    cases = {
        f"{language} has no noise channels": lambda c: c.channel(kl.Channel.bit_flip(0.1), 0),
        f"{language} has no postselection": lambda c: c.measure(0, postselect=1),
        "its matrix holds symbols": lambda c: c.trained_unitary([0]),
        "holds symbols; bind": lambda c: c.evolve(c.weights() * kl.X(0) + kl.Z(0)),
    }
    if language == "QCIS":
        cases |= {"no mid-circuit measurement": lambda c: c.measure(0), "no reset": lambda c: c.reset(0)}
    for message, add in cases.items():
        add(circuit := kl.Circuit(1))
        with pytest.raises(kl.KetlearnError, match=message):
            WRITERS[language](circuit)


@pytest.mark.parametrize("write", [kl.Circuit.to_qasm, kl.Circuit.to_isq])
def test_dense_gates_and_evolutions_are_written_exactly(write):
    circuit = kl.Circuit(4)
    w = circuit.weights(3)
    circuit.evolve(kl.X(0) @ kl.X(1) + 0.7 * kl.Z(0), w[0]).diagonal([0, w[1], 0.4, w[2]], [2, 0])
    circuit.givens(w[1], 3, 1).double_excitation(w[2], 1, 0, 3, 2).evolve([[1, 2j], [-2j, 0]], w[0], [3])
    circuit.add("diagonal", [0, 0], [0], controls=[1]).add("diagonal", [w[0], 1], [0], controls=[1, 2])
    values = [0.3, -1.1, 0.8]
    np.testing.assert_allclose(
        naive.unitary(read(write(circuit)), w=values), naive.unitary(circuit, w=values), atol=1e-10
    )
