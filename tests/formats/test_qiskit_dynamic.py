"""Measurements, resets, classical control and channels, from and to Qiskit, against Aer."""

import naive_mixed
import numpy as np
import pytest

import ketlearn as kl

pytest.importorskip("qiskit_aer")
from qiskit import QuantumCircuit, quantum_info, transpile
from qiskit.circuit import CASE_DEFAULT, ClassicalRegister, QuantumRegister, library
from qiskit.circuit.classical import expr, types
from qiskit_aer import AerSimulator, noise

SHOTS = 3000


def sampled(qc):
    """Aer's frequencies, with classical bit 0 as the high bit."""
    aer, found = AerSimulator(seed_simulator=0), np.zeros(2**qc.num_clbits)
    for key, count in (
        aer.run(transpile(qc, aer, optimization_level=0), shots=SHOTS).result().get_counts().items()
    ):
        found[int(key.replace(" ", "")[::-1], 2)] = count / SHOTS
    return found


def assert_likely(found, chances):
    assert (np.abs(found - chances) <= 4.5 * np.sqrt(np.abs(chances * (1 - chances)) / SHOTS) + 1e-9).all()


def steered(step):
    """Bits 0 to 2 are random and form a register; what `step` does to qubit 3 is read into bit 3."""
    bits = ClassicalRegister(3)
    qc = QuantumCircuit(QuantumRegister(4), bits, ClassicalRegister(1))
    for q in range(3):
        qc.ry(1.2 + 0.3 * q, q)
        qc.measure(q, q)
    step(qc, bits)
    qc.measure(3, 3)
    return qc


def assert_flips_where(qc, holds):
    chances = np.zeros((2,) * 4)
    for bits in np.ndindex(2, 2, 2):
        each = [
            np.sin(0.6 + 0.15 * q) ** 2 if bit else np.cos(0.6 + 0.15 * q) ** 2 for q, bit in enumerate(bits)
        ]
        chances[(*bits, int(holds(bits[0] + 2 * bits[1] + 4 * bits[2])))] = np.prod(each)
    circuit = kl.from_qiskit(qc)
    np.testing.assert_allclose(naive_mixed.read(circuit, kl.Probs()), chances.ravel(), atol=1e-12)
    assert_likely(sampled(circuit.to_qiskit()), chances.ravel())


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        (lambda c: (c[1], 0), lambda v: not v & 2),
        (lambda c: (c, 6), lambda v: v == 6),
        (lambda c: (c, 9), lambda v: False),
        (lambda c: expr.logic_or(c[0], expr.logic_not(c[2])), lambda v: v & 1 or v < 4),
        (lambda c: expr.not_equal(c[0], c[1]), lambda v: v % 4 in (1, 2)),
        (lambda c: expr.greater(c, 2), lambda v: v > 2),
        (lambda c: expr.cast(expr.bit_and(expr.bit_not(c), 5), types.Bool()), lambda v: v & 5 != 5),
        (lambda c: expr.equal(expr.shift_left(c, 1), 2), lambda v: v % 4 == 1),
        (lambda c: expr.index(expr.add(c, 3), 2), lambda v: (v + 3) % 8 >= 4),
        (lambda c: expr.less_equal(expr.div(expr.sub(c, 1), 2), 1), lambda v: 1 <= v <= 4),
        (lambda c: expr.less(expr.cast(c, types.Float()), 1.5), lambda v: v < 2),
    ],
)
def test_conditions_on_bits_registers_and_expressions(test, holds):
    def step(qc, bits):
        with qc.if_test(test(bits)) as otherwise:
            qc.x(3)
        with otherwise:
            qc.z(3)

    assert_flips_where(steered(step), holds)


def switch(qc, bits):
    with qc.switch(bits) as case:
        with case(1, 4):
            qc.x(3)
        with case(2):
            pass
        with case(CASE_DEFAULT), qc.if_test((bits[1], 1)):
            qc.x(3)


def variables(qc, bits):
    total = qc.add_var("total", expr.lift(0, types.Uint(4)))
    for bit in bits:
        with qc.if_test((bit, 1)):
            qc.store(total, expr.add(total, 1))
    qc.store(expr.index(total, 3), bits[0])
    with qc.while_loop(expr.less(passes := qc.add_var("passes", expr.lift(0, types.Uint(2))), 3)):
        qc.store(passes, expr.add(passes, 1))
        with qc.if_test(expr.equal(total, 10)):
            qc.x(3)


def leaving(qc, bits):
    with qc.for_loop(range(3)):
        with qc.if_test((bits[0], 1)):
            qc.continue_loop()
        qc.x(3)
        with qc.if_test((bits[1], 1)):
            qc.break_loop()
        with qc.if_test((bits[2], 1)):
            qc.x(3)


@pytest.mark.parametrize(
    ("step", "ones"), [(switch, {1, 4, 3, 6, 7}), (variables, {3, 5}), (leaving, {0, 2, 6})]
)
def test_switches_variables_and_loops(step, ones):
    assert_flips_where(steered(step), ones.__contains__)


def repeated_until_success():
    qc = QuantumCircuit(2, 2)
    with qc.for_loop(range(4)):
        qc.reset(0)
        qc.ry(1.0, 0)
        qc.rx(0.5, 1)
        qc.measure(0, 0)
        with qc.if_test((0, 1)):
            qc.break_loop()
    qc.measure(1, 1)
    return qc


def overwritten():
    qc = QuantumCircuit(2, 2)
    qc.h([0, 1])
    qc.measure(0, 1)
    qc.ry(0.7, 0)
    qc.measure(0, 0)
    qc.initialize([0.6, 0.8], 1)
    qc.cx(0, 1)
    qc.measure(1, 1)
    return qc


def parity():
    qc = QuantumCircuit(2, 2)
    qc.ry(0.9, [0, 1])
    qc.append(library.PauliProductMeasurement(quantum_info.Pauli("XZ")), [0, 1], [0])
    qc.measure(1, 1)
    return qc


@pytest.mark.parametrize("make", [repeated_until_success, overwritten, parity])
def test_probs_gives_the_last_value_of_each_classical_bit(make):
    assert_likely(sampled(make()), kl.compile(kl.from_qiskit(make()), kl.Probs())()[0])


def test_a_dynamic_circuit_is_written_with_its_results_first():
    c = kl.Circuit(3).ry(1.0, 0).ry(2.0, 1)
    a, b = c.measure([0, 1], reset=True)
    with c.when(a):
        c.rx(0.7, 2).gphase(0.3)
    with c.when(~a):
        c.givens(0.9, 1, 2).h(0)
        last = c.measure(0)
    with c.when(a):
        c.h(2)
    with c.when(~(last ^ b) | a):
        c.reset(2).ry(0.4, 2)
    c.measured = [2, b.bit]
    qc = c.to_qiskit()
    assert qc.count_ops()["if_else"] == 3
    assert_likely(sampled(qc), naive_mixed.read(c, kl.Probs([2, b, a, last])))
    back = naive_mixed.read(kl.from_qiskit(qc), kl.Probs())
    np.testing.assert_allclose(back, naive_mixed.read(c, kl.Probs([a, b, last, 2])), atol=1e-12)


def test_channels_keep_their_qubit_order_both_ways():
    qc = QuantumCircuit(3)
    qc.ry(1.0, [0, 1, 2])
    qc.append(quantum_info.Kraus(quantum_info.random_quantum_channel(4, seed=0)), [2, 0])
    qc.append(noise.amplitude_damping_error(0.3).tensor(noise.depolarizing_error(0.2, 1)), [0, 1])
    c, expected = kl.from_qiskit(qc), quantum_info.DensityMatrix(qc)
    (state,) = naive_mixed.records(c).values()
    np.testing.assert_allclose(state.reshape(8, 8), expected.reverse_qargs().data, atol=1e-12)
    np.testing.assert_allclose(quantum_info.DensityMatrix(c.to_qiskit()).data, expected.data, atol=1e-12)


def endless(qc, bits):
    with qc.while_loop((bits[0], 1)):
        qc.h(0)
        qc.measure(0, 0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (endless, "while_loop that a measurement ends"),
        (lambda qc, bits: qc.add_input("n", types.Bool()), "variable n has no value"),
        (lambda qc, bits: qc.append(noise.ReadoutError(np.eye(2)).to_instruction(), [], [0]), "roerror"),
    ],
)
def test_what_cannot_be_read_is_refused(step, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.from_qiskit(steered(step))


def test_what_cannot_be_written_is_refused():
    kept, varying = kl.Circuit(1), kl.Circuit(1)
    kept.measure(0, postselect=1)
    varying.channel(kl.Channel.bit_flip(varying.weights()), 0)
    for circuit, message in (kept, "Qiskit has no postselection"), (varying, "strength varies"):
        with pytest.raises(kl.KetlearnError, match=message):
            circuit.to_qiskit()
