"""QCIS and its dialects, against closed forms."""

from math import pi

import naive
import numpy as np
import pytest

import ketlearn as kl


def about_axis(f, t):
    c, s = np.cos(t / 2), np.sin(t / 2)
    return np.array([[c, -1j * np.exp(-1j * f) * s], [-1j * np.exp(1j * f) * s, c]])


NAMED = naive.MATRICES
# fmt: off
MATRICES = {
    **{f"{name} Q0": NAMED[name.lower()]() for name in "HXYZST"},
    **{f"R{axis} Q0 0.7": naive.rotation(axis, 0.7) for axis in "XYZ"},
    **{f"CR{axis} Q0 Q1 0.7": naive.control(naive.rotation(axis, 0.7)) for axis in "XYZ"},
    **{f"{name} Q0 Q1": NAMED[name.lower()]() for name in ("CZ", "CY", "CNOT", "SWAP")},
    "SD Q0": NAMED["sdg"](), "TD Q0": NAMED["tdg"](), "CX Q0 Q1": NAMED["cnot"](),
    "X2P Q0": about_axis(0, pi / 2), "X2M Q0": about_axis(0, -pi / 2),
    "Y2P Q0": about_axis(pi / 2, pi / 2), "Y2M Q0": about_axis(pi / 2, -pi / 2),
    "XY2P Q0 0.4": about_axis(0.4, pi / 2), "XY2M Q0 0.4": about_axis(0.4, -pi / 2),
    "RXY Q0 0.4 1.1": about_axis(0.4, 1.1), "RXY Q0 0.4 -1.1": about_axis(0.4, -1.1),
    "RXY Q0 -pi / 8 1 - 0.2": about_axis(-pi / 8, 0.8), "XY Q0 0.4": about_axis(0.4, pi),
    "CCX Q0 Q1 Q2": NAMED["toffoli"](), "U Q0 0.3 0.5 0.9": naive.u3(0.3, 0.5, 0.9),
    "I Q0 60": np.eye(2), "B Q0 Q1": np.eye(4), "  ry\tq0   1e-1  # note": naive.rotation("Y", 0.1),
}
# fmt: on


@pytest.mark.parametrize(("line", "expected"), MATRICES.items())
def test_instructions_and_their_native_forms(line, expected):
    circuit = kl.from_qcis(line)
    np.testing.assert_allclose(naive.unitary(circuit), expected, atol=1e-12)
    native = naive.unitary(kl.from_qcis(circuit.to_qcis(native=True)))
    assert abs(np.vdot(native, expected)) == pytest.approx(len(expected), abs=1e-12)


def test_qubits_keep_their_numbers_and_order_of_measurement():
    circuit = kl.from_qcis("X Q4\n\nM Q4 Q1\nH Q7\nM Q7\n")
    assert (circuit.n_qubits, circuit.measured) == (8, [4, 1, 7])
    np.testing.assert_allclose(kl.compile(circuit, kl.Probs())()[0], [0, 0, 0, 0, 0.5, 0.5, 0, 0], atol=1e-12)


def test_a_machines_high_qubit_numbers_cost_nothing():
    circuit = kl.from_qcis("H Q59\nH Q65\nCZ Q59 Q65\nH Q65\nM Q59\nM Q65")
    np.testing.assert_allclose(kl.compile(circuit, kl.Probs())()[0], [0.5, 0, 0, 0.5], atol=1e-12)


def test_symbolic_angles():
    circuit = kl.from_qcis("RX Q0 -π*theta + π\nRY Q0 weights[10]\nRZ Q0 inputs[1] * cos(weights[2])^2")
    assert (circuit.n_inputs, circuit.weight_blocks) == (2, [("theta", ()), ("weights", (11,))])
    w = np.arange(1, 13) / 10
    expected = kl.Circuit(1).rx(0.9 * pi, 0).ry(1.2, 0).rz(3 * np.cos(0.4) ** 2, 0)
    np.testing.assert_allclose(naive.unitary(circuit, [0, 3], w), naive.unitary(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M Q0\nH Q0", "gate after a measurement"),
        ("FOO Q0", "Unknown instruction"),
        ("H 0", "expects a qubit"),
        ("M Q0 1", "expects a qubit"),
        ("CZ Q0", "2 qubit"),
        ("CZ Q1 Q1", "qubit twice"),
        ("RX Q0", "1 angle"),
        ("RX Q0 1 2", "Syntax error"),
        ("RX Q0 1,5", "Syntax error"),
        ("RX Q0 nan", "cannot be an angle"),
        ("RX Q0 1e999", "finite"),
        ("RX Q0 w\nRX Q0 w[1]", "with and without"),
        ("RX Q0 exit(1)", "Unknown function"),
        ("RX Q0 __import__('math').pi", "Syntax error"),
        ("", "no qubits"),
    ],
)
def test_faults_are_refused_by_name(text, message):
    with pytest.raises(kl.SourceError) as caught:
        kl.from_qcis(text)
    assert message in str(caught.value).splitlines()[0]
