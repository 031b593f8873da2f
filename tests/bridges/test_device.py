"""The PennyLane device against default.qubit, PennyLane's own device tests, and two published tutorials."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.pennylane import plans
from ketlearn.simulate import cache

qml = pytest.importorskip("pennylane")
torch = pytest.importorskip("torch")

DEVICES = ("ketlearn.qubit", "default.qubit")


@pytest.fixture
def translations(mocker):
    cache.clear()
    return mocker.spy(plans, "_circuit")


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


def amplitudes(x, w):
    qml.AmplitudeEmbedding(x, WIRES[1:], pad_with=0.3, normalize=True)
    qml.BasicEntanglerLayers(w[..., 0], WIRES, rotation=qml.RY)


def inverses(x, w):
    qml.IQPEmbedding(x, WIRES, n_repeats=2)
    qml.adjoint(qml.StronglyEntanglingLayers)(w, WIRES)
    qml.ctrl(qml.AngleEmbedding, "a", control_values=[0])(x[..., :2], WIRES[:2])


def loose_gates(x, w):
    qml.BasisState(np.array([1, 0]), ["a", "c"])
    qml.Rot(x[..., 0], w[0, 0, 0], w[0, 0, 0] * x[..., 1], 0)
    qml.QubitUnitary(MATRIX, ["a", 0])
    qml.SingleExcitation(w[1, 1, 1], ["c", "a"])
    qml.CRot(*w[1, 2], ["a", 0])
    qml.PauliRot(x[..., 2], "XIY", WIRES)
    qml.ctrl(qml.GlobalPhase(w[0, 1, 2]), 0)
    qml.QFT(WIRES)


MEASUREMENTS = {
    "expectations": lambda: [qml.expval(qml.Z("a")), qml.expval(0.5 * qml.X(0) @ qml.Y("c") + qml.Z(0))],
    "mixed": lambda: [qml.probs(["a", "c"]), qml.expval(qml.Hermitian(MATRIX + MATRIX.conj().T, [0, "c"]))],
    "from the state": lambda: [qml.var(qml.X("c")), qml.probs(op=qml.X(0)), qml.purity(["a"])],
    "state": lambda: [qml.state()],
}


def flat(results):
    joined = qml.math.concatenate([qml.math.reshape(qml.math.real(r * (1 + 2j)), (-1,)) for r in results])
    return joined * qml.math.convert_like(np.cos(np.arange(len(joined))), joined)


def arguments(batch):
    rng = np.random.default_rng(0)
    return rng.normal(size=(*batch, 3)), rng.normal(size=(2, 3, 3))


def qnode(name, gates, measurements, **options):
    def circuit(x, w):
        gates(x, w)
        return MEASUREMENTS[measurements]()

    return qml.QNode(circuit, qml.device(name, wires=WIRES), **options)


@pytest.mark.parametrize("batch", [(), (1,), (3,)], ids=str)
@pytest.mark.parametrize("measurements", MEASUREMENTS)
@pytest.mark.parametrize("gates", [layers, amplitudes, inverses, loose_gates])
def test_values_and_torch_gradients_equal_default_qubits(gates, measurements, batch):
    found = []
    for name in DEVICES:
        x, w = (torch.tensor(a, requires_grad=True) for a in arguments(batch))
        results = qnode(name, gates, measurements)(x, w)
        flat(results).sum().backward()
        found.append([*(r.detach() for r in results), x.grad, w.grad])
    for ours, theirs in zip(*found, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-11)


@pytest.mark.parametrize(
    ("interface", "measurements", "batch"),
    [
        ("autograd", "expectations", ()),
        ("autograd", "mixed", (3,)),
        ("jax-jit", "expectations", (2,)),
        ("jax-vjp", "mixed", (2,)),
    ],
)
def test_other_interfaces_equal_torch(request, interface, measurements, batch):
    x, w = arguments(batch)
    reference = qnode("default.qubit", layers, measurements)
    expected = torch.autograd.functional.jacobian(
        lambda *a: flat(reference(*a)), (torch.tensor(x), torch.tensor(w))
    )
    ours = qnode("ketlearn.qubit", layers, measurements, device_vjp=interface == "jax-vjp")
    if interface == "autograd":
        found = qml.jacobian(lambda *a: flat(ours(*a)))(qml.numpy.array(x), qml.numpy.array(w))
    else:
        jax = pytest.importorskip("jax")
        # JAX calls the device on another thread, which its context manager does not reach.
        request.addfinalizer(partial(jax.config.update, "jax_enable_x64", jax.config.jax_enable_x64))
        jax.config.update("jax_enable_x64", True)
        jacobian = jax.jacobian(lambda *a: flat(ours(*a)), (0, 1))
        found = (jax.jit(jacobian) if interface == "jax-jit" else jacobian)(*map(jax.numpy.array, (x, w)))
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, wanted, atol=1e-11)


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
    assert (translations.call_count, tracker.totals["simulations"], tracker.totals["vjps"]) == (1, 3, 3)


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


def test_shots_repeat_under_a_seed_and_mid_circuit_measurements_are_deferred():
    def circuit():
        qml.RY(1.0, 0)
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.probs([1])

    exact = qml.QNode(circuit, qml.device("ketlearn.qubit"))()
    np.testing.assert_allclose(exact, [np.cos(0.5) ** 2, np.sin(0.5) ** 2])
    first, second = (qml.QNode(circuit, qml.device("ketlearn.qubit", seed=1), shots=4000) for _ in range(2))
    np.testing.assert_array_equal(sampled := first(), second())
    assert (first() != sampled).any() and abs(sampled - exact).max() < 0.03


@pytest.mark.parametrize(
    ("gates", "error", "message"),
    [
        (lambda: qml.RX(np.nan, 0), kl.KetlearnError, "NaN"),
        (lambda: qml.BitFlip(0.1, 0), qml.exceptions.DeviceError, "not supported"),
        (lambda: qml.QFT(range(60)), kl.LimitError, "memory"),
    ],
)
def test_what_cannot_run_is_refused(gates, error, message):
    tape = qml.tape.QuantumScript([gates()], [qml.state()])
    with pytest.raises(error, match=message):
        qml.execute([tape], qml.device("ketlearn.qubit"))
