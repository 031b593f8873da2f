"""Trained coefficients, products, mixed lists, density matrices and fidelities, against dense matrices."""

import pickle
from dataclasses import dataclass, field
from functools import partial

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit

import ketlearn as kl
from ketlearn.circuit.observables import Observable
from ketlearn.transforms import reduced

N = 5
RNG = np.random.default_rng(0)
CIRCUIT = random_circuit(RNG, N, 25, 2, 3)
x, w = CIRCUIT.inputs(2), CIRCUIT.weights(3)  # only the readouts use these
CIRCUIT.ry(w[0] * x[0], range(N))  # and these are shared
X, W = RNG.uniform(0.2, 0.8, (3, CIRCUIT.n_inputs)), RNG.uniform(0.2, 0.8, CIRCUIT.n_weights)


def hermitian(width):
    matrix = RNG.normal(size=(2**width, 2**width, 2)) @ [1, 1j]
    return (matrix + matrix.conj().T) / 2**width


def unit(width):
    vector = RNG.normal(size=(2**width, 2)) @ [1, 1j]
    return vector / np.linalg.norm(vector)


def on(matrix, qubits, n=N):
    return naive.act(matrix, list(qubits), np.eye(2**n).reshape((2,) * n + (-1,))).reshape(2**n, -1)


def pauli(letter, qubit):
    return on(naive.PAULI[letter], [qubit])


def outcomes(qubits):
    return [on(np.diag(row), qubits) for row in np.eye(2 ** len(qubits))]


def entries(qubits):
    """The operators whose expectations are the entries of a reduced density matrix."""
    basis = np.eye(2 ** len(qubits))
    return [[on(np.outer(j, i), qubits) for j in basis] for i in basis]


def projector(vector, qubits):
    return on(np.outer(vector, vector.conj()), qubits)


A1, B1, A4, B4, PHI2, PHI4 = *map(hermitian, (1, 1, 4, 4)), *map(unit, (2, 4))
TARGET, WIDE = kl.Circuit(3).h(0).cnot(0, 1).rx(0.4, 2).cz(1, 2), [3, 0, 4, 1]

# Each is a readout of the symbols, and the operators that it stands for at their values.
CASES = {
    "coefficients": (
        w[1] * kl.Z(0) + x[0] * kl.X(1) - np.sin(w[0] * x[1]) + kl.Y(2) / w[2] + 0.5 * kl.Z(3),
        lambda x, w: w[1] * pauli("Z", 0) + x[0] * pauli("X", 1) - np.sin(w[0] * x[1]) * np.eye(32)
        + pauli("Y", 2) / w[2] + 0.5 * pauli("Z", 3),
    ),
    "a trained square": (
        (H := w[0] * kl.X(0) + x[1] * kl.Z(0) @ kl.Y(1) + kl.Projector(1, 0)) @ H,
        lambda x, w: np.linalg.matrix_power(
            w[0] * pauli("X", 0) + x[1] * pauli("Z", 0) @ pauli("Y", 1) + outcomes([0])[1], 2
        ),
    ),
    "a mixed list": (
        [kl.Z(0), kl.Probs([4, 1]), w[2] * kl.X(2), kl.Probs(range(5)[::-1]), kl.Y(1)],
        lambda x, w: [
            pauli("Z", 0), *outcomes([4, 1]), w[2] * pauli("X", 2), *outcomes(range(5)[::-1]), pauli("Y", 1)
        ],
    ),
    "two qubits' density": (kl.DensityMatrix([3, 1]), lambda x, w: entries([3, 1])),
    "three qubits' density": (kl.DensityMatrix([2, 4, 0]), lambda x, w: entries([2, 4, 0])),
    "fidelities": (
        [kl.Fidelity(PHI2, [4, 2]), 1 - w[1] * kl.Fidelity(PHI4, WIDE), kl.Fidelity(TARGET, [1, 4, 0])],
        lambda x, w: [
            projector(PHI2, [4, 2]),
            np.eye(32) - w[1] * projector(PHI4, WIDE),
            projector(naive.state(TARGET), [1, 4, 0]),
        ],
    ),
    "wide matrices": (
        [kl.Hermitian(A4, WIDE) - 2 * kl.Hermitian(B4, WIDE) + kl.X(2), x[0] * kl.Hermitian(B4, range(4))],
        lambda x, w: [on(A4 - 2 * B4, WIDE) + pauli("X", 2), x[0] * on(B4, range(4))],
    ),
    "trained matrices": (
        [kl.Hermitian(w[0] * A1 + x[1] * B1, 2), w[2] * kl.Hermitian(w[1] * A4 + B4, WIDE)],
        lambda x, w: [on(w[0] * A1 + x[1] * B1, [2]), w[2] * on(w[1] * A4 + B4, WIDE)],
    ),
}  # fmt: skip
each_case = pytest.mark.parametrize("case", CASES)


def expected(case, X=X, W=W, density=None):
    rows = []
    for features, weights in zip(X, np.broadcast_to(W, (len(X), W.shape[-1])), strict=True):
        state = naive.state(CIRCUIT, features, weights)
        rho = np.outer(state, state.conj()) if density is None else density(features, weights)
        rows.append(np.einsum("...ij,ji->...", np.array(CASES[case][1](features[-2:], weights[-3:])), rho))
    return np.array(rows)


def close(found, wanted, atol=1e-10):
    assert np.shape(found) == np.shape(wanted)
    assert_allclose(found, wanted, rtol=0, atol=atol)


def check_gradients(f, twin, W=W, atol=1e-10):
    outputs, pull = f.vjp(X, W, per_row=W.ndim == 2)
    close(outputs, twin(X, W), atol)
    cotangent = RNG.normal(size=(*outputs.shape, 2)) @ [1, 1j if f.dtype is complex else 0]
    dX, dW = RNG.normal(size=X.shape) / 4, RNG.normal(size=W.shape) / 4
    slope = naive.slope(lambda t: np.vdot(cotangent, twin(X + t * dX, W + t * dW)).real, 0.0, 1.0)
    by_inputs, by_weights = pull(cotangent)
    close(np.vdot(by_inputs, dX) + np.vdot(by_weights, dW), slope, atol)


@each_case
@pytest.mark.parametrize("per_row", [False, True])
def test_values_and_gradients_equal_the_twin(case, per_row):
    weights = W + RNG.uniform(0, 0.1, (len(X), len(W))) if per_row else W
    f = pickle.loads(pickle.dumps(kl.compile(CIRCUIT, CASES[case][0])))
    close(f(X, weights, per_row=per_row), expected(case, X, weights))
    check_gradients(f, lambda X, W: expected(case, X, W), weights)
    assert f(X[:0], W).shape == (0, *f.output_shape)


@pytest.mark.parametrize("case", ["three qubits' density", "fidelities"])
def test_states_are_held_for_a_few_rows_at_a_time(case, monkeypatch):
    monkeypatch.setattr(reduced, "NUMBERS_PER_BLOCK", 1)
    f = kl.compile(CIRCUIT, CASES[case][0])
    for weights in (W, np.tile(W, (len(X), 1))):
        check_gradients(f, lambda X, W: expected(case, X, W), weights)


@each_case
def test_noise_gives_the_mixed_state_of_the_twin(case):
    channel = kl.Channel.amplitude_damping(0.2)
    backend = kl.Simulator(noise=kl.NoiseModel().after(channel, "sx"))
    circuit = CIRCUIT.copy(op for op in CIRCUIT.operations if op.name != "sx").sx(range(N))
    placed = circuit.copy().channel(channel, range(N))

    def density(features, weights):
        return naive_mixed.records(placed, features, weights)[()].reshape(32, 32)

    check_gradients(kl.compile(circuit, CASES[case][0], backend), lambda X, W: expected(case, X, W, density))


@pytest.mark.parametrize("case", ["coefficients", "a mixed list", "two qubits' density"])
def test_shots_converge_and_repeat(case):
    f, g = (kl.compile(CIRCUIT, CASES[case][0], kl.Simulator(shots=10**12, seed=1)) for _ in range(2))
    assert_array_equal(f(X, W), g(X, W))
    check_gradients(f, lambda X, W: expected(case, X, W), atol=1e-3)


def test_parts_that_run_apart_draw_different_shots():
    f = kl.compile(kl.Circuit(5).h(range(5)), [kl.Probs(), kl.Probs()], kl.Simulator(shots=1000, seed=0))
    assert len({tuple(half) for _ in range(2) for half in f().reshape(2, 32)}) == 4


@dataclass
class Recording:
    """A user's wrapper that has no state vectors."""

    seen: list = field(default_factory=list)
    exact = True

    def runner(self, circuit, readout):
        if isinstance(readout, kl.State):
            raise kl.KetlearnError("No states here.")
        self.seen.append(readout)
        return kl.Simulator().runner(circuit, readout)


@each_case
def test_a_back_end_sees_only_plain_readouts(case):
    backend = Recording()
    close(kl.compile(CIRCUIT, CASES[case][0], backend)(X, W), expected(case))
    columns = [column for readout in backend.seen if not isinstance(readout, kl.Probs) for column in readout]
    assert columns
    assert all(type(term.coefficient) is float for column in columns for term in column.terms)


def test_a_readout_with_nothing_new_gets_the_back_ends_own_runner():
    readout = [kl.Z(0) @ kl.Z(0), kl.Probs([1]), kl.Hermitian(A1, 0)]
    f = kl.compile(TARGET, readout)
    assert f.runner is kl.Simulator().runner(f.circuit, f.readout)


def test_a_loss_trains_the_coefficients():
    f, y = kl.compile(CIRCUIT, CASES["coefficients"][0]), RNG.normal(size=len(X))
    loss, gradient = f.loss_and_grad(X, W, y)

    def twin(W):
        return np.mean((expected("coefficients", X, W).real - y) ** 2)

    close(loss, twin(W))
    close(gradient @ W / 4, naive.slope(twin, W, W / 4))


def random_observable(rng):
    """With its matrix. Terms mix Paulis and projectors."""
    total, matrix = Observable(()), np.zeros((32, 32), complex)
    for share in rng.normal(size=3):
        term, own = Observable(()) + share, share * np.eye(32)
        for q, letter in enumerate(rng.choice(list("IXYZ01"), 3)):
            if letter in "01":
                term, own = term @ kl.Projector(letter, q), own @ outcomes([q])[int(letter)]
            elif letter != "I":
                term, own = term @ getattr(kl, letter)(q), own @ pauli(letter, q)
        total, matrix = total + term, matrix + own
    return total, matrix


@pytest.mark.parametrize("seed", range(8))
def test_products_equal_those_of_the_matrices(seed):
    rng, state = np.random.default_rng(seed), naive.state(CIRCUIT, X[0], W)
    (a, A), (b, B) = random_observable(rng), random_observable(rng)
    if seed < 2:
        a, A = a + kl.Hermitian(A4, WIDE), A + on(A4, WIDE)
    found = kl.compile(CIRCUIT, [a @ a, a @ b + b @ a, b @ a @ b, b @ (b @ b)])(X[:1], W)[0]
    close(found, [np.vdot(state, M @ state) for M in (A @ A, A @ B + B @ A, B @ A @ B, B @ B @ B)])
    with pytest.raises(kl.KetlearnError, match="not Hermitian"):
        kl.compile(CIRCUIT, a @ b)
    with pytest.raises(kl.KetlearnError, match="not Hermitian"):
        CIRCUIT.copy().evolve(a @ b)


def test_a_few_qubits_of_a_wide_circuit():
    def chain(n):
        circuit = kl.Circuit(n).ry(np.linspace(0.3, 9, 60)[:n], range(n))
        for first in (0, 1):
            for q in range(first, n - 1, 2):
                circuit.rxx(0.7, q, q + 1).rz(0.4, q)
        return circuit

    for qubits in ([2, 1], [3, 0, 2, 1]):
        wanted = kl.analysis.reduced_states(naive.state(chain(7))[None], qubits)
        close(kl.compile(chain(60), kl.DensityMatrix(qubits))(), wanted)


def test_wide_matrices_and_states_need_no_pauli_strings():
    circuit, matrix, vector = random_circuit(np.random.default_rng(1), 9, 40, 0, 0), hermitian(9), unit(9)
    state, wide = naive.state(circuit), kl.Hermitian(matrix, range(9))
    wanted = [state.conj() @ m @ state for m in (matrix, matrix @ matrix)] + [
        abs(np.vdot(vector, state)) ** 2
    ]
    close(kl.compile(circuit, [wide, wide @ wide, kl.Fidelity(vector)])()[0], wanted)
    close(kl.compile(circuit, kl.DensityMatrix())()[0], np.outer(state, state.conj()))
    for readout in (wide, kl.Fidelity(vector), kl.Fidelity(circuit), kl.DensityMatrix()):
        with pytest.raises(kl.LimitError, match="on 9 qubits is too wide to write as Pauli strings"):
            kl.compile(circuit, readout, kl.Simulator(shots=10))


def test_the_fidelity_to_a_circuit_too_wide_for_a_vector():
    angles, circuit = np.linspace(0, 1, 40), kl.Circuit(40)
    circuit.ry(circuit.weights(), range(40))
    f = kl.compile(circuit, 2 * kl.Fidelity(kl.Circuit(40).ry(angles, range(40))))
    close(f(weights=[0.4]), [2 * np.prod(np.cos((angles - 0.4) / 2) ** 2)])


def test_a_qiskit_operator_is_a_readout():
    info = pytest.importorskip("qiskit.quantum_info")
    operator = info.SparsePauliOp(["IIIXZ", "YIIII"], [0.5, -2])
    own = 0.5 * kl.Z(0) @ kl.X(1) - 2 * kl.Y(4)
    close(kl.compile(CIRCUIT, operator)(X, W), naive.run(CIRCUIT, own, X, W))
    close(kl.compile(CIRCUIT, [operator, kl.Z(1)])(X, W), naive.run(CIRCUIT, [own, kl.Z(1)], X, W))


@each_case
def test_a_readout_is_stored(case, tmp_path):
    kl.save(kl.VariationalRegressor(CIRCUIT, readout=CASES[case][0]), tmp_path / "model.ketl")
    model = kl.load(tmp_path / "model.ketl")
    close(kl.compile(model.circuit, model.readout)(X, W), expected(case))


OTHER = kl.Circuit(1)


@pytest.mark.parametrize(
    ("readout", "message"),
    [
        (lambda: OTHER.weights() * kl.Z(0), "symbol from another circuit"),
        (lambda: CIRCUIT.copy().weights() * kl.Z(0), "symbol from another circuit"),
        (lambda: OTHER.measure(0), "bit from another circuit"),
        (lambda: CIRCUIT.copy().measure(0), "never measured"),
        (lambda: (w[0] * kl.X(0) + kl.Z(0)) @ (w[1] * kl.X(0) + kl.Z(0)), "not Hermitian"),
        (lambda: kl.Hermitian([[0, w[0]], [w[1], 0]], 0), "not Hermitian"),
        (lambda: kl.Hermitian([[0, "a"], ["a", 0]], 0), "numbers or expressions"),
        (lambda: kl.Hermitian(np.eye(2), range(13)), "12 qubits at most"),
        (lambda: [kl.Z(0), kl.DensityMatrix(0)], "alone"),
        (lambda: kl.DensityMatrix([5]), "out of range"),
        (lambda: kl.Fidelity(PHI2), "say which"),
        (lambda: kl.Fidelity(PHI2, 0), "has 2 qubits, but 1"),
        (lambda: kl.Fidelity([1, 1], 0), "norm is 1.41"),
        (lambda: kl.Fidelity(np.eye(2), 0), "a vector"),
        (lambda: kl.Fidelity(CIRCUIT), "bind"),
        (lambda: np.log(x[0] - X[1, -2]) * kl.Z(0), r"In row \d, the readout's coefficient"),
        (lambda: np.sqrt(w[1] - W[-2]) * kl.Z(0), "infinite or undefined derivative"),
    ],
)
def test_a_bad_readout_is_named(readout, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.compile(CIRCUIT, readout()).vjp(X, W)[1](np.ones(len(X)))


def measuring_circuit():
    circuit = kl.Circuit(3)
    x, w = circuit.inputs(1), circuit.weights(2)
    circuit.ry([x[0], w[0], 0.7], range(3)).cnot(0, 2)
    a, b = circuit.measure([0, 1], reset=True)
    with circuit.when(a ^ b):
        circuit.rx(w[1], 2)
    return circuit.ry(w[0], 0).cnot(2, 0).cnot(0, 1), w, a, b


def test_a_condition_reads_as_the_chance_that_it_holds():
    circuit, w, a, b = measuring_circuit()
    c = circuit.h(2).measure(2)
    conditions = [a, ~b, a ^ b, a & ~c, a | b | c, (a & b) ^ (b | c), a ^ a, ~(a ^ a)]
    records = naive_mixed.records(circuit, [0.9], [1.1, 0.4])
    wanted = [
        sum(
            np.trace(rho.reshape(8, 8)).real for bits, rho in records.items() if naive_mixed.holds(each, bits)
        )
        for each in conditions
    ]
    others = [kl.Z(1), w[1] * kl.Z(c)]
    wanted += list(naive_mixed.read(circuit, others, [0.9], [1.1, 0.4]))
    close(kl.compile(circuit, conditions + others)([[0.9]], [1.1, 0.4]), [wanted])
    close(kl.compile(circuit, a)([[0.9]], [1.1, 0.4]), wanted[:1])


def test_resets_leave_a_mixed_state():
    circuit, vector = measuring_circuit()[0], unit(3)
    rho = sum(naive_mixed.records(circuit, [0.9], [1.1, 0.4]).values()).reshape(8, 8)
    close(kl.compile(circuit, kl.DensityMatrix())([[0.9]], [1.1, 0.4]), [rho])
    close(kl.compile(circuit, kl.Fidelity(vector))([[0.9]], [1.1, 0.4]), [vector.conj() @ rho @ vector])


def postselected():
    circuit = CIRCUIT.copy()
    circuit.measure(4, postselect=1)
    return circuit.ry(w[1], 4).cnot(4, 3)


@pytest.mark.parametrize("case", ["a mixed list", "two qubits' density", "fidelities"])
def test_postselection_reads_the_runs_that_are_kept(case):
    def density(features, weights):
        rho = naive_mixed.records(postselected(), features, weights)[1,].reshape(32, 32)
        return rho / np.trace(rho)

    check_gradients(kl.compile(postselected(), CASES[case][0]), lambda X, W: expected(case, X, W, density))


@each_case
def test_jacobians_equal_the_twin(case):
    f, dX, dW = (
        kl.compile(CIRCUIT, CASES[case][0]),
        RNG.normal(size=X.shape[1]) / 4,
        RNG.normal(size=len(W)) / 4,
    )
    close(f.jacobian(X, W) @ dW, naive.slope(lambda W: expected(case, X, W), W, dW))
    close(f.jacobian(X, W, "inputs") @ dX, naive.slope(lambda X: expected(case, X, W), X, dX))


def test_a_wide_list_takes_its_jacobian_by_shifts():
    readout, direction = [kl.Probs(), kl.Fidelity(PHI4, WIDE), kl.Probs(range(5)[::-1])], W / 4
    f = kl.compile(CIRCUIT, readout)
    close(f.jacobian(X, W) @ direction, naive.slope(lambda W: f(X, W), W, direction))


@pytest.mark.parametrize(
    ("case", "postselects"),
    [("coefficients", False), ("three qubits' density", False), ("fidelities", False), ("fidelities", True)],
)
def test_torch_differentiates_to_the_third_order(case, postselects):
    torch = pytest.importorskip("torch")
    from ketlearn.torch import QuantumLayer, run

    layer = QuantumLayer(
        postselected() if postselects else CIRCUIT, CASES[case][0], initial_weights=W, dtype=torch.float64
    )
    f, inputs = layer.function, X[:1]
    close(layer(torch.tensor(inputs)).detach().numpy(), f(inputs, W))
    cotangent = torch.tensor(RNG.normal(size=(1, *f.output_shape, 2)) @ [1, 1j])
    dX, dW = (torch.tensor(RNG.normal(size=each.shape) / 8) for each in (inputs, W))

    def derivative(t, order):
        """Along a line through the inputs and the weights."""
        t = torch.tensor(t, dtype=torch.float64, requires_grad=True)
        value = (cotangent * run(f, torch.tensor(inputs) + t * dX, torch.tensor(W) + t * dW)).real.sum()
        for _ in range(order):
            (value,) = torch.autograd.grad(value, t, create_graph=True)
        return value.item()

    for order in (1, 2, 3)[: 3 if case == "coefficients" else 2]:
        close(derivative(0.0, order), naive.slope(partial(derivative, order=order - 1), 0.0, 1.0))


@pytest.mark.parametrize("case", ["a trained square", "two qubits' density"])
def test_jax_gives_second_derivatives(case, request):
    jax = pytest.importorskip("jax")
    import ketlearn.jax

    f, direction = ketlearn.jax.compile(CIRCUIT, CASES[case][0]), W / 8
    request.addfinalizer(partial(jax.config.update, "jax_enable_x64", jax.config.jax_enable_x64))
    jax.config.update("jax_enable_x64", True)
    gradient = jax.jit(jax.grad(lambda W: (abs(f(X, W)) ** 4).sum()))
    twin = naive.slope(lambda W: (abs(expected(case, X, W)) ** 4).sum(), W, direction)
    close(gradient(W) @ direction, twin)
    close(jax.jacrev(gradient)(W) @ direction, naive.slope(gradient, W, direction))
