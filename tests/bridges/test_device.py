"""The PennyLane device against default.qubit, PennyLane's own device tests, and two published tutorials."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.pennylane import plans, tapes, wide_shots
from ketlearn.simulate import cache

qml = pytest.importorskip("pennylane")
torch = pytest.importorskip("torch")

DEVICES = ("ketlearn.qubit", "default.qubit")


@pytest.fixture
def translations(mocker):
    cache.clear()
    return mocker.spy(tapes, "_plan")


def test_pennylanes_own_device_tests(tmp_path):
    suite = Path(qml.__file__).parent / "devices" / "tests"
    options = ["--device=ketlearn.qubit", "--shots=None", "-q", "--no-flaky-report", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", str(suite), *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 350


def between(text, first, last):
    start = text.index(first)
    return text[start : text.index(last, start) + len(last)] + "\n"


def test_the_variational_tutorial_gives_its_forty_costs(shared, capsys):
    from sklearn.datasets import make_classification

    text = (shared / "tutorials" / "variational-classifier.txt").read_text(encoding="utf-8")
    cells = [
        ("import pennylane as qml", "import GradientDescentOptimizer"),
        ("dev = qml.device(", "wires=2)"),
        ("def S(x)", "x[1], 1)"),
        ("def U(theta)", "[1, 0])"),
        ("num_layers = 3", "PauliZ(0)"),
        ("def cost(", "return loss"),
        ("X, y = make_classification", "class_sep=1.4)"),
        ("np.random.seed(10)", "num_layers, 6)"),
        ("o = GradientDescentOptimizer", "cost(thetas, X, y))"),
    ]
    code = "".join(between(text, *cell) for cell in cells).replace("default.qubit", "ketlearn.qubit")
    code = code.replace("qml.expval.PauliZ(0)", "qml.expval(qml.PauliZ(0))")
    exec(code, {"make_classification": make_classification})
    printed, published = (
        re.findall(r"Cost in step \d+ : (0\.\d+)", t) for t in (capsys.readouterr().out, text)
    )
    assert len(published) == 40
    np.testing.assert_allclose(np.double(printed), np.double(published), atol=1e-10, rtol=0)


def test_the_mnist_tutorials_kernel_runs_on_one_plan(shared, translations):
    text = (shared / "tutorials" / "mnist-kernel.txt").read_text(encoding="utf-8")
    code = between(text, "n_qubit = 8", "wires=range(n_qubit)))") + between(
        text, "def kernel_mat", "array(mat)"
    )
    names = {"qml": qml, "np": np}
    exec(code.replace("default.qubit", "ketlearn.qubit"), names)
    A, B = np.random.default_rng(0).normal(size=(2, 4, 8))
    expected = np.prod(np.cos((A[:, None] - B) / 2) ** 2, axis=2)
    np.testing.assert_allclose(names["kernel_mat"](A, B), expected, atol=1e-13)
    assert translations.call_count == 1


WIRES, MATRIX = ["c", 0, "a"], unitary_group.rvs(4, random_state=1)


def layers(x, w):
    qml.AngleEmbedding(x, WIRES, rotation="Y")
    qml.StronglyEntanglingLayers(w, WIRES)


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("library", ["autograd", "torch", "jax"])
@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "adjoint"},
        {"device_vjp": True},
        {"diff_method": "adjoint", "device_vjp": True, "grad_on_execution": True},
        {"diff_method": "backprop", "max_diff": 2},
        {"diff_method": "parameter-shift"},
    ],
    ids=str,
)
def test_each_way_of_asking_for_a_gradient(jax, library, options):
    @qml.qnode(qml.device("ketlearn.qubit", wires=1), **options)
    def height(x, w):
        qml.RX(x, 0)
        qml.BasicEntanglerLayers(w, [0])
        return qml.expval(qml.Z(0))

    x, w = np.array([0.1, 0.5, 0.9]), np.array([[0.2], [0.3]])
    if library == "autograd":
        found = qml.grad(lambda w: height(x, w).sum())(qml.numpy.array(w))
    elif library == "jax":
        found = jax.jit(jax.grad(lambda w: height(x, w).sum()))(w)
    else:
        w = torch.tensor(w, requires_grad=True)
        (found,) = torch.autograd.grad(height(torch.tensor(x), w).sum(), w)
    np.testing.assert_allclose(found, np.full((2, 1), -np.sin(x + 0.5).sum()))


def test_mapped_rows_are_inputs_and_the_rest_are_shared_weights(jax, translations):
    @qml.qnode(qml.device("ketlearn.qubit"))
    def height(x, w):
        for k in range(3):
            qml.RY(x[k % 2] if k < 2 else w[0], 0)
        return qml.expval(qml.Z(0))

    x, w = np.random.default_rng(0).normal(size=(5, 2)), np.array([0.4])
    by_jax = jax.vmap(jax.grad(height, 1), (0, None))(x, jax.numpy.array(w))
    by_torch = torch.vmap(torch.func.grad(height, 1), (0, None))(torch.tensor(x), torch.tensor(w))
    for found in (by_jax, by_torch):
        np.testing.assert_allclose(found, -np.sin(x.sum(1, keepdims=True) + w))
    circuit = translations.spy_return.functions[0].circuit
    assert (circuit.n_inputs, circuit.n_weights) == (2, 1)


def test_results_have_the_types_of_default_qubits():
    def circuit(t):
        qml.RX(t, 0)
        return qml.expval(qml.Z(0)), qml.probs(0), qml.var(qml.Z(0)), qml.state()

    for t in (
        1,
        np.float32(0.5),
        qml.numpy.array(0.5),
        torch.tensor(0.5),
        torch.ones(1, dtype=torch.bfloat16),
    ):
        for interface in ("auto", "torch") if isinstance(t, int) else ("auto",):
            ours = qml.QNode(circuit, qml.device("ketlearn.qubit"), interface)(t)
            theirs = qml.QNode(circuit, qml.device("default.qubit"), interface)(
                t.float() if torch.is_tensor(t) else t
            )
            assert [(type(r), r.dtype, r.shape) for r in ours] == [
                (type(r), r.dtype, r.shape) for r in theirs
            ]
            np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)


def test_a_layer_trains_under_autocast():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def circuit(inputs, w):
        layers(inputs, w)
        return qml.expval(qml.Z(0))

    torch.manual_seed(0)
    model, rows, found = (
        torch.nn.Sequential(torch.nn.Linear(2, 3), qml.qnn.TorchLayer(circuit, {"w": (1, 3, 3)})),
        torch.rand(4, 2),
        [],
    )
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            found.append(torch.autograd.grad(model(rows).float().sum(), list(model.parameters())))
    torch.testing.assert_close(*found, atol=0.1, rtol=0)


def test_a_third_derivative_in_autograd():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def height(t):
        qml.AngleEmbedding(t * np.ones((2, 1)), [0])
        qml.RX(2 * t, 0)
        return qml.expval(qml.Z(0))

    third = qml.grad(qml.grad(qml.grad(lambda t: height(t).sum())))(qml.numpy.array(0.2))
    assert third == pytest.approx(2 * 27 * np.sin(0.6))


def test_matrices_and_coefficients_that_keep_changing_stop_making_plans(translations):
    def circuit(matrix, share):
        qml.H(0)
        qml.QubitUnitary(matrix, [1, 0])
        return qml.expval(share * qml.X(0) + qml.Z(1))

    ours, theirs = (qml.QNode(circuit, qml.device(name)) for name in DEVICES)
    for k, matrix in enumerate(unitary_group.rvs(4, 20, random_state=0)):
        assert ours(matrix, k / 7) == pytest.approx(theirs(matrix, k / 7))
    assert translations.call_count == plans.MOST_VARIANTS + 1


def test_a_torch_layer_trains_on_one_plan_without_shifts(translations):
    def circuit(inputs, w):
        layers(inputs, w)
        return [qml.expval(qml.Z(wire)) for wire in WIRES]

    trained = []
    for device in (qml.device(name) for name in reversed(DEVICES)):
        torch.manual_seed(0)
        layer = qml.qnn.TorchLayer(qml.QNode(circuit, device), {"w": (2, 3, 3)})
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        with qml.Tracker(device) as tracker:
            for rows in (3, 5, 2):
                optimizer.zero_grad()
                layer(torch.randn(rows, 3)).square().sum().backward()
                optimizer.step()
        trained.append(layer.w.detach())
    torch.testing.assert_close(*trained)
    assert (translations.call_count, tracker.totals["simulations"]) == (1, 3)


def test_constant_tensors_may_stand_anywhere():
    def circuit(t):
        qml.StatePrep(torch.tensor([0.6, 0.8j], dtype=torch.complex128), 0)
        qml.RY(t, 1)
        qml.QubitUnitary(torch.tensor(MATRIX), [0, 1])
        matrix, bits = torch.tensor(MATRIX + MATRIX.conj().T), torch.tensor([1])
        observables = [qml.Hermitian(matrix, [0, 1]), qml.Projector(bits, 0), torch.tensor(0.5) * qml.X(1)]
        return [qml.expval(observable) for observable in observables]

    found, t = [], torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    for name in DEVICES:
        values = torch.stack(qml.QNode(circuit, qml.device(name))(t))
        found.append((values, torch.autograd.grad(values.sum(), t)))
    torch.testing.assert_close(*found)


def test_coefficients_can_be_trained():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def energy(v):
        qml.RY(v[0], 0)
        return qml.expval(qml.dot([v[1]], [qml.Z(0)]))

    np.testing.assert_allclose(qml.grad(energy)(qml.numpy.array([0.4, 2.0])), [-2 * np.sin(0.4), np.cos(0.4)])


def test_second_derivatives():
    @qml.qnode(qml.device("ketlearn.qubit"), max_diff=2)
    def height(t):
        qml.RY(t, 0)
        return qml.expval(qml.Z(0))

    hessian = torch.autograd.functional.hessian(height, torch.tensor(0.4, dtype=torch.float64))
    assert hessian.item() == pytest.approx(-np.cos(0.4))


def test_plans_are_never_shared_between_different_circuits():
    variants = [
        *(lambda r=r: qml.AngleEmbedding([0.3, 0.9], [0, 1], rotation=r) for r in "XY"),
        *(lambda word=word: qml.PauliRot(0.5, word, [0, 1]) for word in ("XY", "YX")),
        *(lambda v=v: qml.ctrl(qml.RX(0.5, 1), 0, [v]) for v in (0, 1)),
        *(lambda m=m: qml.QubitUnitary(m, [0, 1]) for m in (MATRIX, MATRIX.T)),
        *(lambda b=b: qml.BasisState(np.array(b), [0, 1]) for b in ([0, 1], [1, 0])),
        *(lambda s=s: qml.StatePrep(np.array(s), 0) for s in ([0.6, 0.8], [0.6, 0.8j])),
        *(
            lambda g=g: qml.StronglyEntanglingLayers(np.ones((1, 2, 3)), [0, 1], imprimitive=g)
            for g in (qml.CZ, qml.CY)
        ),
    ]
    ours, theirs = (qml.device(name, wires=2) for name in DEVICES)
    for variant in variants:
        tape = qml.tape.QuantumScript([variant()], [qml.state()])
        np.testing.assert_allclose(qml.execute([tape], ours), qml.execute([tape], theirs), atol=1e-13)


@pytest.mark.parametrize("seed", ["global", 3, "key"])
def test_seeds_give_the_samples_of_default_qubit(jax, seed):
    def circuit():
        layers(np.array([0.3, 1.1, 2.0]), np.ones((1, 3, 3)))
        return qml.sample(wires=["a", 0]), qml.expval(qml.X(0) + qml.Z(0)), qml.counts(qml.Y("c"))

    found = []
    for name in DEVICES:
        np.random.seed(1)
        device = qml.device(name, wires=WIRES, seed=jax.random.PRNGKey(2) if seed == "key" else seed)
        node = qml.QNode(circuit, device, shots=[20, 30])
        found.append(jax.tree.map(np.asarray, (node(), node(), np.random.rand())))
    np.testing.assert_equal(*found)


def test_shots_from_more_wires_than_a_state_could_have():
    angles = np.array([0.0, 1.0])

    def circuit():
        qml.RY(angles, 0)
        for wire in range(69):
            qml.CNOT([wire, wire + 1])
        return qml.sample(), qml.expval(qml.Z(69) - 2 * qml.X(3)), qml.probs([5, 60])

    first, again = (qml.QNode(circuit, qml.device(DEVICES[0], seed=1), shots=4000)() for _ in range(2))
    np.testing.assert_equal(first, again)
    bits, mean, chances = first
    assert bits.shape == (2, 4000, 70)
    assert (bits == bits[..., :1]).all()
    np.testing.assert_allclose(bits.mean(axis=(1, 2)), np.sin(angles / 2) ** 2, atol=0.03)
    np.testing.assert_allclose(mean, np.cos(angles), atol=0.15)
    np.testing.assert_allclose(chances[:, 3], np.sin(angles / 2) ** 2, atol=0.03)


@pytest.mark.parametrize("shots", [20_000, [20_000, 20_001]])
@pytest.mark.parametrize(
    "other", [lambda: qml.Y("c"), lambda: qml.Hermitian(np.array([[1, 1j], [-1j, 0]]), "c")]
)
def test_shots_without_a_state_agree_with_default_qubit(monkeypatch, shots, other):
    def circuit():
        layers(np.array([0.3, 1.1, 2.0]), np.ones((1, 3, 3)))
        means = (
            qml.expval(qml.X(0) @ qml.Z("a") + 0.5 * qml.X(0) + qml.I(0)),
            qml.expval(qml.X(0) @ qml.Y("c")),
        )
        return *means, qml.probs(), qml.probs(["c", 0]), qml.var(other())

    monkeypatch.setattr(wide_shots, "MOST_STATE_WIRES", 0)
    found, expected = (
        qml.QNode(circuit, qml.device(DEVICES[0], seed=0), shots=shots)(),
        qml.QNode(circuit, qml.device(DEVICES[1]))(),
    )
    for results in found if isinstance(shots, list) else [found]:
        np.testing.assert_allclose(np.hstack(results), np.hstack(expected), atol=0.03)


@pytest.mark.parametrize("last", [qml.Z, qml.X])
def test_shots_after_measurements_keep_their_correlations_and_lose_rejected_ones(last):
    def circuit():
        qml.H(2)
        qml.measure(2, postselect=1)
        qml.RY(1.0, 0)
        bit = qml.measure(0, reset=True)
        qml.cond(bit, qml.X)(1)
        if last is qml.X:
            qml.H(1)
        return qml.sample(bit), qml.sample(last(1)), qml.expval(2 * bit), qml.counts(wires=[0, 2])

    device = qml.device("ketlearn.qubit", seed=1)
    bits, signs, mean, counts = qml.QNode(circuit, device, shots=4000)()
    np.testing.assert_array_equal(signs, 1 - 2 * bits)
    assert counts == {"01": len(bits)} and abs(len(bits) - 2000) < 150
    assert mean == pytest.approx(2 * np.sin(0.5) ** 2, abs=0.08)
    assert len(qml.QNode(circuit, device, shots=50, postselect_mode="fill-shots")()[0]) == 50


def test_bits_that_the_user_defers_are_read_from_their_wires():
    def circuit():
        qml.RY(1.0, 0)
        qml.CRY(2.0, [0, 1])
        bit = qml.measure(0)
        qml.measure(1, postselect=0)
        return qml.expval(3 * bit)

    ours, theirs = (qml.defer_measurements(qml.QNode(circuit, qml.device(name, seed=0))) for name in DEVICES)
    assert ours() == pytest.approx(theirs())
    assert qml.set_shots(ours, 10_000)() == pytest.approx(theirs(), abs=0.04)


def test_the_metric_tensor_of_gates_whose_generators_are_not_unitary():
    def circuit(w):
        qml.RY(w[0], "a")
        qml.CRX(w[1], ["a", 0])
        qml.SingleExcitation(w[2], [0, "a"])
        qml.ControlledPhaseShift(w[3], [0, "a"])
        return qml.expval(qml.Z(0))

    w = qml.numpy.array([0.3, 0.8, 1.4, 0.5])
    ours, theirs = (qml.metric_tensor(qml.QNode(circuit, qml.device(n, ["a", 0, 1])))(w) for n in DEVICES)
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_the_variance_of_a_repeated_pauli_word():
    tape = qml.tape.QuantumScript([qml.RY(0.3, 0)], [qml.var(qml.X(0) + qml.X(0))])
    assert qml.execute([tape], qml.device("ketlearn.qubit"))[0] == pytest.approx(4 * np.cos(0.3) ** 2)


def test_a_template_takes_a_list_of_trained_numbers():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def listed(t):
        qml.AngleEmbedding([t, 0.2], [0, 1])
        qml.BasicEntanglerLayers([[2 * t]], [0])
        return qml.expval(qml.Z(0))

    assert qml.grad(listed)(qml.numpy.array(0.3)) == pytest.approx(-3 * np.sin(0.9))


def test_torch_results_can_be_changed_in_place():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def pair(t):
        qml.RY(t, 0)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(0))

    t = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    total, other = pair(t)
    total += other
    assert torch.autograd.grad(total, t)[0] == pytest.approx(np.cos(0.3) - np.sin(0.3))


@pytest.mark.parametrize(("basis", "expected"), [(qml.Z, np.cos(1.0)), (qml.X, 0)])
def test_shots_after_a_measurement_with_a_traced_key(jax, basis, expected):
    def mean(key, t):
        @qml.qnode(qml.device("ketlearn.qubit", seed=key), shots=10_000)
        def copied():
            qml.RY(t, 0)
            qml.cond(qml.measure(0), qml.X)(1)
            return qml.expval(basis(1))

        return copied()

    assert float(jax.jit(mean)(jax.random.PRNGKey(0), 1.0)) == pytest.approx(expected, abs=0.04)


def test_torchs_vectorized_jacobians_and_hessians():
    def circuit(w):
        qml.RY(w[0], 0)
        qml.CRX(w[0] * w[1], [0, 1])
        return qml.probs([0, 1])

    w, functional = torch.tensor([0.3, 0.8], dtype=torch.float64), torch.autograd.functional
    ours, theirs = (
        (
            functional.jacobian(node, w, vectorize=True),
            functional.hessian(lambda w, node=node: node(w).square().sum(), w, vectorize=True),
            functional.jacobian(lambda w, node=node: functional.jacobian(node, w, True, vectorize=True), w),
        )
        for node in (qml.QNode(circuit, qml.device(name)) for name in DEVICES)
    )
    torch.testing.assert_close(ours, theirs)


def test_a_wide_sparse_observable_is_differentiated():
    @qml.qnode(qml.device("ketlearn.qubit"))
    def number(t):
        qml.RY(t, 0)
        return qml.expval(qml.SparseHamiltonian(csr_matrix(np.diag(np.arange(32.0))), range(5)))

    assert qml.grad(number)(qml.numpy.array(0.3)) == pytest.approx(8 * np.sin(0.3))


def test_many_resets_need_no_more_wires():
    @qml.qnode(qml.device("ketlearn.qubit", wires=2))
    def kept(t):
        for _ in range(60):
            qml.RY(t, 0)
            qml.CNOT([0, 1])
            qml.measure(0, reset=True)
        return qml.expval(qml.Z(1))

    assert qml.grad(kept)(qml.numpy.array(0.1)) == pytest.approx(-60 * np.cos(0.1) ** 59 * np.sin(0.1))


@pytest.mark.parametrize(
    ("gates", "error", "message"),
    [
        (lambda: qml.RX(np.nan, 0), kl.KetlearnError, "NaN"),
        (lambda: qml.TShift(0), qml.exceptions.DeviceError, "TShift is not supported"),
        (lambda: qml.BitFlip(0.1, 0), kl.KetlearnError, "has no meaning"),
        (lambda: qml.RX(1j, 0), kl.KetlearnError, "complex"),
        (lambda: qml.RX(np.ones((2, 2)), 0), kl.KetlearnError, "axes"),
        (lambda: qml.QubitUnitary(np.ones((2, 2)), 0), kl.KetlearnError, "not unitary"),
        (lambda: qml.QFT(range(60)), kl.LimitError, "memory"),
    ],
)
def test_what_cannot_run_is_refused(gates, error, message):
    tape = qml.tape.QuantumScript([gates()], [qml.state()])
    with pytest.raises(error, match=message):
        qml.execute([tape], qml.device("ketlearn.qubit"))


def test_more_shots_than_memory_holds_are_refused():
    node = qml.QNode(lambda: qml.expval(qml.X(0)), qml.device("ketlearn.qubit"), shots=10**13)
    with pytest.raises(kl.LimitError, match="10,000,000,000,000 shots"):
        node()
