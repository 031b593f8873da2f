"""Dynamic circuits and dense gates on devices that are simulated on this machine, and under their noise."""

import naive_mixed
import numpy as np
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.backends.hardware import placement

pytestmark = pytest.mark.filterwarnings("ignore:Qiskit backend .* has no QubitProperties")

SHOTS, X, W = 2000, np.array([[0.9], [2.0]]), np.array([0.7, 1.9])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line(n, feedback, noisy=False):
    pairs = [pair for q in range(n - 1) for pair in ([q, q + 1], [q + 1, q])]
    return GenericBackendV2(n, coupling_map=pairs, noise_info=noisy, control_flow=feedback, seed=0)


def on(device, **options):
    return kl.QiskitBackend(device, SHOTS, seed=0, verbose=False, **options)


def steered(postselect=None):
    """On a line, its branches need routing."""
    c = kl.Circuit(3)
    x, w = c.inputs(), c.weights(2)
    a = c.ry(x, 0).cnot(0, 1).rx(w[0], 1).measure(1, reset=True, postselect=postselect)
    with c.when(a):
        c.ry(w[1], 2).cnot(2, 0).cnot(0, 1).cnot(2, 1)
    with c.when(~a):
        c.h(2)
    b = c.measure(2)
    with c.when(a ^ b):
        c.rx(x * w[0], 0)
    return c, a, b


def assert_near(found, expected, spread=1.0):
    np.testing.assert_allclose(found, expected, rtol=0, atol=4 * spread / np.sqrt(SHOTS))


DEVICES = {"feedback": lambda: line(3, True), "none": lambda: line(6, False), "Aer": AerSimulator}


@pytest.mark.parametrize("name", DEVICES)
def test_bits_and_qubits_are_read_together(name):
    (c, a, b), backend = steered(), on(DEVICES[name]())
    f = kl.compile(c, kl.Probs([0, b, 1, a]), backend)
    assert_near(f(X, W), naive_mixed.run(c, kl.Probs([0, b, 1, a]), X, W), 0.5)
    assert ("branch" in f.explain()) == (name != "none")
    readout = [kl.Z(a) @ kl.Y(0), kl.Projector([1, 0], [b, 1]), kl.X(2)]
    assert_near(kl.compile(c, readout, backend)(X, W), naive_mixed.run(c, readout, X, W))


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize("name", ["feedback", "none"])
def test_gradients_by_shifts(name, postselect):
    c, _, b = steered(postselect)
    readout, step = kl.Z(0) + kl.Z(b), 1e-5
    ends = [
        [naive_mixed.read(c, readout, X[1], W + way * step * unit) for way in (1, -1)] for unit in np.eye(2)
    ]
    f = kl.compile(c, readout, on(DEVICES[name]()))
    assert_near(f(X[1:], W), naive_mixed.run(c, readout, X[1:], W), 2)
    assert_near(f.jacobian(X[1:], W)[0], np.subtract(*np.transpose(ends)) / (2 * step), 3)


def test_a_sampler_takes_a_dynamic_circuit():
    c, _, b = steered()
    device = line(3, True)
    sampler = SamplerV2(AerSimulator(seed_simulator=0))
    found = kl.compile(c, kl.Probs([b, 0]), on(device, sampler=sampler))(X, W)
    assert_near(found, naive_mixed.run(c, kl.Probs([b, 0]), X, W), 0.5)


def test_what_a_device_lacks_is_named(monkeypatch):
    c, a, _ = steered()
    with pytest.raises(
        kl.LimitError, match=r"has no feedback \(if_else\)\. With .* needs \d qubits, but there are 3"
    ):
        kl.compile(c, kl.Z(0), on(line(3, False)))
    with pytest.raises(kl.KetlearnError, match="with its measurements deferred, but layout lists 3"):
        kl.compile(c, kl.Z(0), on(line(6, False), layout=[0, 1, 2]))
    with c.when(a):
        c.reset(0)
    monkeypatch.setattr(placement, "is_ibms", lambda device: True)
    with pytest.raises(kl.LimitError, match=r"has no measurement or reset within when\(\)"):
        kl.compile(c, kl.Z(0), on(line(3, True)))


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (kl.Circuit(1).channel(kl.Channel.bit_flip(0.1), 0), r"cannot apply a noise channel.*bit_flip"),
        (kl.Circuit(1).trained_unitary([0]), "trained_unitary.*holds symbols"),
        (kl.Circuit(9).evolve(sum(kl.X(q) @ kl.Z((q + 1) % 9) + kl.Y(q) for q in range(9))), "too wide"),
    ],
)
def test_what_has_no_gates_is_refused_before_anything_is_sent(circuit, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.compile(circuit, kl.Z(0), on(line(9, True)))


def dense():
    c = kl.Circuit(3)
    w, energy = c.weights(2), kl.X(0) @ kl.Y(2) + 0.6 * kl.Z(0)
    c.unitary(unitary_group.rvs(4, random_state=0), [2, 1]).evolve(energy, 0.8).diagonal(
        [0, w[0], 1, 2], [1, 0]
    )
    return c.evolve(energy, w[1]).diagonal([0.3, 2.0], [2]).givens(w[0], 2, 1)


def test_dense_gates_and_evolutions_are_lowered_exactly():
    readout, device = [kl.X(0), kl.Y(1), kl.X(2)], line(3, True, noisy=True)
    expected = naive_mixed.read(dense(), readout, w=W)
    assert_near(kl.compile(dense(), readout, on(line(3, False)))(weights=W)[0], expected)
    routed = kl.Simulator(noise=kl.NoiseModel(wiring=kl.NoiseModel.from_qiskit(device, [0, 1, 2]).wiring))
    np.testing.assert_allclose(kl.compile(dense(), readout, routed)(weights=W)[0], expected, atol=1e-10)


def test_circuits_that_differ_only_in_a_condition_or_a_bit_are_not_replayed_as_one():
    def read(condition, wire):
        c = kl.Circuit(3).x(0)
        bits = c.measure([0, 1])
        with c.when(condition(*bits)):
            c.x(2)
        return kl.compile(c, kl.Z([2, *bits][wire]), on(line(3, True), run="same"))()[0]

    conditions = lambda a, b: a, lambda a, b: b, lambda a, b: ~b
    assert [read(condition, 0) for condition in conditions] == [-1, 1, -1]
    assert [read(conditions[0], wire) for wire in (1, 2)] == [-1, 1]


@pytest.mark.parametrize("feedback", [True, False])
def test_routing_keeps_a_dynamic_circuits_values(feedback):
    c, a, b = steered()
    if feedback:
        with c.when(b):
            c.channel(kl.Channel.kraus([unitary_group.rvs(4, random_state=1)]), [2, 0]).reset(1)
        c.channel(kl.Channel.amplitude_damping(c.weights() / 2), 0)
    wiring = kl.NoiseModel.from_qiskit(line(5, feedback, noisy=True), [2, 1, 0, 3, 4]).wiring
    readout, weights = kl.Probs([b, 0, a, 1]), [*W, 0.5][: c.n_weights]
    found = kl.compile(c, readout, kl.Simulator(noise=kl.NoiseModel(wiring=wiring)))(X, weights)
    np.testing.assert_allclose(found, naive_mixed.run(c, readout, X, weights), atol=1e-12)


def test_a_calibration_misreads_each_measurement_as_its_fake_device_does():
    device, c = FakeManilaV2(), kl.Circuit(2).x(0)
    for _ in range(3):
        with c.when(~c.measure(0)):
            c.x(1)
    readout = kl.Probs([c.bits[0], 1])
    like = kl.compile(c, readout, kl.Simulator(noise=kl.NoiseModel.from_qiskit(device, [2, 1])))()
    assert like[0, 2] < 0.8
    assert_near(kl.compile(c, readout, on(device, layout=[2, 1]))(), like, 0.5)
    chosen = kl.compile(c, readout, kl.Simulator(noise=kl.NoiseModel.from_qiskit(device)))()
    assert_near(kl.compile(c, readout, on(device))(), chosen, 0.5)


def test_qubits_that_meet_only_within_a_branch_start_side_by_side():
    c = kl.Circuit(3).h(0)
    m = c.measure(0)
    for flips in m, ~m:
        with c.when(flips):
            c.x(1).cnot(1, 2).cnot(1, 0).x(1)
    assert "4 two-qubit gates" in kl.compile(c, kl.Z(2), on(line(9, True, noisy=True))).explain()


def test_branches_are_routed_on_a_device_in_two_pieces():
    pairs = [pair for q in (0, 1, 3, 4) for pair in ([q, q + 1], [q + 1, q])]
    device = GenericBackendV2(6, coupling_map=pairs, control_flow=True, noise_info=False, seed=0)
    c = kl.Circuit(4).x(0)
    with c.when(c.measure(0)):
        c.cnot(0, 1).cnot(1, 2).cnot(0, 2).cnot(0, 1).x(3)
    assert kl.counts(kl.compile(c, kl.Probs(), on(device, layout=[0, 1, 2, 3]))) == [{"1001": SHOTS}]
    with pytest.raises(kl.KetlearnError, match="cannot be transpiled"):
        kl.compile(c, kl.Probs(), on(device, layout=[0, 1, 3, 2]))()
