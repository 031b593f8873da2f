"""Measurements, resets, feedback, postselection and channels, against the naive density matrices."""

from contextlib import nullcontext
from itertools import product

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced, random_angle, random_circuit, random_observable

import ketlearn as kl
from ketlearn.circuit.channels import FAMILIES
from ketlearn.circuit.operations import NOT_UNITARY
from ketlearn.errors import LimitError
from ketlearn.simulate import planner
from ketlearn.simulate.density import program
from ketlearn.simulate.mps import method as chains
from ketlearn.simulate.request import Request
from ketlearn.simulate.structure import unused_inputs


def random_condition(rng, bits):
    a, b, c = (bits[k] for k in rng.integers(len(bits), size=3))
    return [a, a, ~a, a & ~b, a | b, a ^ b, (a & b) ^ ~c][rng.integers(7)]


def random_channel(rng, x, w, width):
    strength = (0.5 + 0.45 * np.sin(random_angle(rng, x, w))) if rng.random() < 0.7 else rng.random()
    if width > 1:
        return kl.Channel.depolarizing(strength, width)
    return getattr(kl.Channel, rng.choice(list(FAMILIES)))(strength)


def random_dynamic(rng, n, events, channels=False, postselect=False):
    circuit = random_circuit(rng, n, 2, amplitudes=rng.random() < 0.15)
    x, w = circuit._symbols("input", 0, 3), circuit._symbols("weight", 0, 5)
    circuit.ry(rng.uniform(1, 2, n), range(n))
    for _ in range(events):
        q, kind = int(rng.integers(n)), rng.integers(5 + 2 * channels)
        if postselect and kind == 0:
            circuit.u3(*rng.uniform(1, 2, 3), q).measure(q, rng.random() < 0.3, int(rng.integers(2)))
            continue
        conditioned = circuit.n_bits and rng.random() < (0.7 if kind in (3, 4) else 0.3)
        with circuit.when(random_condition(rng, circuit.bits)) if conditioned else nullcontext():
            if kind < 2 and circuit.n_bits < 4:
                circuit.measure(q, reset=rng.random() < 0.3)
            elif kind == 2:
                circuit.reset(q)
            elif kind > 4:
                qubits = rng.permutation(n)[: rng.choice([1, 1, 2])]
                circuit.channel(random_channel(rng, x, w, len(qubits)), qubits)
            else:
                circuit.append(random_circuit(rng, n, 1), inputs=x, weights=w)
        names = ["cz", "rz", "crz", "cnot"] if rng.random() < 0.3 else None
        circuit.append(random_circuit(rng, n, rng.integers(2), names=names), inputs=x, weights=w)
    return circuit


def random_dynamic_readout(rng, circuit):
    wires = [*range(circuit.n_qubits), *circuit.bits]
    some = [wires[k] for k in rng.permutation(len(wires))[: rng.integers(1, 4)]]
    if rng.random() < 0.3:
        return kl.Probs(some)
    columns = [random_observable(rng, circuit.n_qubits) for _ in range(2)]
    for bit in circuit.bits[-2:] if rng.random() < 0.6 else ():
        columns += [kl.Z(bit), columns[0] @ kl.Z(bit) + columns[1] @ kl.Projector([1], [bit])]
    return columns


def check(rng, circuit, readout, backend=None, twin=None, **noise):
    """Values, and the gradient along a random direction."""
    per_row = rng.random() < 0.3
    X, W = rng.normal(size=(2, circuit.n_inputs)), rng.normal(size=(2,) * per_row + (circuit.n_weights,))
    f = kl.compile(circuit, readout, backend)
    out, pull = f.vjp(X, W, per_row=per_row)
    cotangent = np.zeros_like(out)
    cotangent[0], u, v = rng.normal(size=out[0].shape), rng.normal(size=X.shape), rng.normal(size=W.shape)

    def expected(t, row=0):
        weights = (W + t * v)[row] if per_row else W + t * v
        return naive_mixed.read(twin or circuit, readout, (X + t * u)[row], weights, **noise)

    assert_allclose(out, [expected(0), expected(0, 1)], atol=1e-11, rtol=0)
    dX, dW = pull(cotangent)
    slope = np.vdot(cotangent[0], naive.slope(expected, 0.0, 1.0, 5e-4))
    assert_allclose(np.sum(dX * u) + np.sum(dW * v), slope, atol=1e-10, rtol=0)
    assert f.explain()


def only(name):
    methods = tuple(method for method in planner.METHODS if method.name == name)
    assert methods
    return forced({(planner, "METHODS"): methods, (chains, "LEAST_UNREAD_BITS"): 0})


@pytest.mark.parametrize(
    "name", ["one state vector", "separate light cones", "density matrices", "matrix product states"]
)
def test_random_circuits_under_each_method(name):
    served = 0
    with only(name):
        for seed in range(SEEDS := 14):
            rng = np.random.default_rng([seed, len(name)])
            circuit = random_dynamic(rng, rng.integers(1, 4), 6, postselect=seed % 3 == 0)
            try:
                check(rng, circuit, random_dynamic_readout(rng, circuit))
                served += 1
            except LimitError:
                assert name != "density matrices"
    assert served > SEEDS / 2


@pytest.mark.parametrize("seed", range(16))
def test_random_channels(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(program, "KEPT_ENTRIES", [2**22, 0][seed % 2])
    circuit = random_dynamic(rng, rng.integers(1, 4), 7, channels=True, postselect=seed % 3 == 0)
    with only("density matrices"):
        check(rng, circuit, random_dynamic_readout(rng, circuit))


def test_an_infinite_slope_of_a_coefficient_is_named_beside_a_damping_channel():
    c = kl.Circuit(1).x(0)
    w = c.weights(2)
    f = kl.compile(c.channel(kl.Channel.amplitude_damping(w[0]), 0), np.sqrt(w[1]) * kl.Z(0))
    with pytest.raises(kl.KetlearnError, match="coefficient"):
        f.jacobian(weights=[0.1, 0])


def rounds(count, n=3):
    """Each round measures qubit 0, turns qubit 1 if it read 1, and resets qubit 2."""
    c = kl.Circuit(n)
    x, w = c.inputs(1), c.weights(3)
    for _ in range(count):
        c.ry(x[0], 2).cry(w[0], 2, 0).rxx(w[1], 0, 1)
        with c.when(c.measure(0)):
            c.rx(w[2], 1)
        c.reset(2)
    return c


def test_a_thousand_rounds_take_no_more_qubits():
    c, x, w = rounds(1000), np.array([0.8]), np.array([0.3, 0.1, 0.2])
    with only("density matrices"):
        f = kl.compile(c, [*map(kl.Z, c.bits), kl.Z(1)])
        out = f([x], w)[0]
    (way,) = f.runner.executables
    assert way.state_bytes <= 8 * 4**3 and sum(len(part.route.stops) for part in way.parts) < 5000
    one, rho, expected = rounds(1).operations, np.eye(1, 64).reshape((2,) * 6), []
    for _ in range(1000):
        for op in one[:3]:
            rho = naive_mixed.sandwich(*[naive.matrix_of(op, x, w)] * 2, op.qubits, rho)
        zero, read = (naive_mixed.sandwich(each, each, [0], rho) for each in naive_mixed.ON)
        expected.append(np.trace((zero - read).reshape(8, 8)).real)
        rho = zero + naive_mixed.sandwich(*[naive.matrix_of(one[4], x, w)] * 2, [1], read)
        rho = sum(naive_mixed.sandwich(a, b, [2], rho) for _, a, b in naive_mixed.sandwiches(one[5], x, w))
    assert_allclose(out, [*expected, naive_mixed.expectation(kl.Z(1).terms[0], (), rho)], atol=1e-11)


def test_a_deferral_that_cannot_win_is_not_planned():
    assert "would not pay" in kl.compile(rounds(40), kl.Z(1)).explain(details=True)


def test_a_qubit_that_is_only_read_again_is_its_own_bit():
    c = kl.Circuit(3).h([0, 1, 2])
    a, b = c.measure(0), c.measure(1, reset=True)
    with c.when(a & ~b):
        c.ry(0.3, 2)
    c.rz(0.2, 0).cnot(0, 2).rzz(0.4, 0, 1).measure(0)
    assert Request(c, (kl.Z(0) @ kl.X(2), kl.Z(b))).deferred.circuit.n_qubits == 4


def test_a_wide_circuit_with_feedback():
    """Teleportation along a line of 61 qubits."""
    c = kl.Circuit(61)
    c.ry(c.inputs(), 0)
    for q in range(0, 60, 2):
        a, b = c.h(q + 1).cnot(q + 1, q + 2).cnot(q, q + 1).h(q).measure([q, q + 1])
        with c.when(b):
            c.x(q + 2)
        with c.when(a):
            c.z(q + 2)
    assert_allclose(kl.compile(c, [kl.Z(60), kl.X(60)])([[0.7]]), [[np.cos(0.7), np.sin(0.7)]], atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dense", [False, True])
def test_noise_follows_the_gates_that_act(seed, dense):
    rng = np.random.default_rng(seed)
    circuit = random_dynamic(rng, 2, 6, channels=seed % 2, postselect=seed % 3 == 0)
    if dense:
        circuit.evolve(kl.X(0) @ kl.Y(1) + circuit._symbols("weight", 0, 1)[0] * kl.Z(1))
    after_gates, after_others = kl.Channel.amplitude_damping(0.1), kl.Channel.bit_flip(0.2)
    model = kl.NoiseModel().after(after_gates).after(after_others, ["measure", "reset", "evolve"])
    twin, bits = circuit.copy(()), circuit.bits
    for op in circuit.operations:
        twin.operations.append(op)
        with nullcontext() if op.condition is None else twin.when(op.condition):
            twin.channel(after_gates, [] if op.name in NOT_UNITARY else op.controls + op.qubits)
            twin.channel(after_others, op.qubits if op.name in ("measure", "reset", "evolve") else [])
    misread = kl.Simulator(noise=model.with_readout_error(0.1, 0.25))
    check(rng, circuit, random_dynamic_readout(rng, circuit), kl.Simulator(noise=model), twin)
    check(rng, circuit, kl.Probs(bits[-2:]), misread, twin, misread=(0.1, 0.25))


def damped(family="amplitude_damping"):
    c = kl.Circuit(1)
    x, w = c.inputs(1), c.weights(1)
    return c.ry(w[0], 0).channel(getattr(kl.Channel, family)(x[0]), 0)


BACKENDS = [kl.Simulator(), kl.Simulator(shots=10**15, seed=0), kl.Simulator(noise=kl.NoiseModel())]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("methods", [nullcontext, lambda: only("density matrices")])
def test_a_strength_at_its_ends(backend, methods):
    with methods():
        f, (cos, sin) = kl.compile(damped(), [kl.X(0), kl.Z(0)], backend), (np.cos(0.4), np.sin(0.4))
        slopes = f.jacobian([[0.0], [0.75]], [0.4], wrt="inputs")[..., 0]
        assert_allclose(slopes, [[-sin / 2, 1 - cos], [-sin, 1 - cos]], atol=1e-6)
        assert_allclose(f([[1.0]], [0.4]), [[0, 1]], atol=1e-6)
        assert_allclose(f.jacobian([[1.0]], [0.4]), 0, atol=1e-6)
        with pytest.raises(kl.KetlearnError, match=r"In row 1, the strength x\[0\] .* infinite"):
            f.jacobian([[0.5], [1.0]], [0.4], wrt="inputs")
        assert_allclose(kl.compile(damped("depolarizing"), kl.Z(0), backend)([[1.25]], [0]), -0.25, atol=1e-6)
        for family, p in product(FAMILIES, (-0.01, 1.4)):
            with pytest.raises(kl.KetlearnError, match=rf"In row 2, the strength x\[0\] .* is {p}, but must"):
                kl.compile(damped(family), kl.X(0), backend)([[0.1], [0.2], [p]], [0.4])


def test_methods_for_gates_refuse_channels_by_name():
    with only("one state vector"), pytest.raises(LimitError, match="amplitude_damping on qubits"):
        kl.compile(damped(), kl.Z(0))


def test_unused_features():
    c = kl.Circuit(4)
    x = c.inputs(6)
    c.ry(x[0], 0).reset(0).ry(x[1], 0).rz(x[2], 0)
    with c.when(c.measure(0)):
        c.evolve(kl.X(1) + x[3] * kl.Z(1))
    c.ry(x[4], 2).channel(kl.Channel.bit_flip(x[5]), 2).input_unitary([3])
    assert unused_inputs(c, (kl.Z(1),)) == [0, 2, 4, 5, *range(6, 14)]
    assert unused_inputs(c, (kl.Z(3),)) == [0, 1, 2, 3, 4, 5]
    c.measure(2, postselect=1)
    assert unused_inputs(c, (kl.Z(3),)) == [0, 1, 2, 3]


def test_a_steep_angle_under_feedback():
    c = kl.Circuit(2).h(0)
    with c.when(c.measure(0)):
        c.ry(np.sqrt(c.weights()), 1)
    assert_allclose(kl.compile(c, kl.Z(1)).vjp(weights=0.0)[1]([1.0])[1], -0.25, atol=1e-9)


def test_models_kernels_and_analyses():
    c, X, w = rounds(2), np.linspace(-2, 2, 12)[:, None], np.array([0.9, 0.5, 1.3])
    axes = [axis(q) for q in range(3) for axis in (kl.X, kl.Y, kl.Z)]
    assert_allclose(kl.ProjectedKernel(c, weights=w).features(X), naive_mixed.run(c, axes, X, w), atol=1e-12)
    readout = kl.Z(c.bits[1])
    y = naive_mixed.run(c, readout, X, w)
    model = kl.VariationalRegressor(
        c, readout, scale_features=False, weight_decay=0, optimizer="l-bfgs-b", initial_weights=w + 0.4
    )
    assert model.fit(X, y).score(X, y) > 0.99
    rho = sum(naive_mixed.records(c, X[0], w).values()).reshape(4, 2, 4, 2).trace(axis1=1, axis2=3)
    assert_allclose(kl.analysis.reduced_states(c, [0, 1], X[:1], w)[0], rho, atol=1e-12)
    shares = np.linalg.eigvalsh(rho)
    assert_allclose(kl.analysis.entanglement_entropy(c, [0, 1], X[:1], w), -shares @ np.log(shares))
    spectrum = kl.analysis.fourier_spectrum(c, readout, w)
    assert_allclose(np.exp(1j * X * spectrum.frequencies) @ spectrum.coefficients, y, atol=1e-12)
    with pytest.raises(kl.KetlearnError, match="needs pure states"):
        kl.analysis.entangling_capability(c)
