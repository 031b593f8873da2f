"""`ketlearn.pennylane.jit` traces once, and is right whatever changes. Its operators are tested with the device's."""

import copy
import inspect
import types
import warnings

import numpy as np
import pytest
from scipy.stats import uniform

import ketlearn as kl
from ketlearn.pennylane import jit

qml = pytest.importorskip("pennylane")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("error:jit cannot trace")
DEVICE = qml.device("ketlearn.qubit", wires=2)
SCALE = 1.0


def height(gates, **options):
    """The jitted QNode, and the same on default.qubit."""

    def circuit(*args, **kwargs):
        gates(*args, **kwargs)
        return qml.expval(qml.Z(0))

    return jit(qml.QNode(circuit, DEVICE, **options)), qml.QNode(
        circuit, qml.device("default.qubit"), **options
    )


def test_a_loop_over_rows_is_traced_once_and_trains_alike():
    calls = []

    def model(weights, bits, label=None):
        """A classifier."""
        calls.append(1)
        qml.BasisState(bits, [0, 1])
        qml.StronglyEntanglingLayers(weights, [0, 1])
        return qml.expval(qml.Hermitian(label, 0))

    labels, found = qml.numpy.array([np.diag([1, 0]), np.diag([0, 1])], requires_grad=False), []
    for node in (qml.QNode(model, qml.device("default.qubit")), jit(qml.QNode(model, DEVICE))):

        def cost(w, node=node):
            return sum(node(w, np.array(bits), label=labels[sum(bits) % 2]) ** 2 for bits in np.ndindex(2, 2))

        weights, optimiser = qml.numpy.linspace(0, 3, 12).reshape(2, 2, 3), qml.AdamOptimizer(0.1)
        calls.clear()
        for _ in range(2):
            weights = optimiser.step(cost, weights)
        found.append([*weights.ravel(), cost(weights)])
    np.testing.assert_allclose(*found, atol=1e-7)
    assert (len(calls), node.__doc__, inspect.signature(node)) == (1, model.__doc__, inspect.signature(model))
    assert "StronglyEntanglingLayers" in qml.draw(node)(weights, np.array([0, 1]), labels[0])
    with pytest.raises(ValueError, match="0s and 1s"):
        node(weights, np.array([0, 2]), label=labels[0])


def test_a_torch_layer_takes_batches_and_can_be_copied():
    def model(inputs, w):
        qml.AngleEmbedding(np.pi * torch.sigmoid(inputs), [0, 1])
        qml.RY(torch.atan(inputs[..., 1]) * w.sum(), 0)
        qml.BasicEntanglerLayers(w, [0, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    found = []
    for node in (qml.QNode(model, qml.device("default.qubit")), jit(qml.QNode(model, DEVICE))):
        torch.manual_seed(0)
        layer, outputs = qml.qnn.TorchLayer(node, {"w": (3, 2)}), []
        for shape in [(5, 2), (2,), (1, 2), (5, 2)]:
            rows = torch.rand(shape, requires_grad=True)
            outputs += [out := layer(rows), *torch.autograd.grad(out.square().sum(), (rows, layer.w))]
        found.append([*outputs, copy.deepcopy(node)(rows, layer.w)])
    torch.testing.assert_close(*found, atol=1e-5, rtol=0)  # default.qubit's sines are in single precision


def test_arguments_may_be_containers_constants_and_complex():
    def gates(parts, wire, axis="X", matrix=None):
        getattr(qml, "R" + axis)(parts["angles"][0] * parts["angles"][1], wire)
        qml.QubitUnitary(matrix, 0)

    ours, theirs = height(gates)
    for wire, axis, t in [(0, "X", 0.3), (1, "X", 0.3), (0, "Y", 0.4), (0, "X", 0.5)]:
        arguments = {"angles": [t, np.array(2.0)]}, wire, axis, qml.RX(t, 0).matrix()
        assert ours(*arguments) == pytest.approx(theirs(*arguments))
    slopes = [
        qml.grad(lambda p, node=node: node(p, *arguments[1:]), 0)({"angles": [0.5, 2.0]})
        for node in (ours, theirs)
    ]
    np.testing.assert_allclose(*(each["angles"] for each in slopes))


def test_whole_numbers_that_choose_gates_are_traced_for_each_value():
    calls = []

    def gates(t, bits):
        calls.append(1)
        for wire in np.flatnonzero(bits):
            qml.RX(t, wire)

    ours, _ = height(gates)
    for t in (0.3, 0.6):
        calls.clear()
        assert [ours(t, bits) for bits in np.eye(2, dtype=int)] == pytest.approx([np.cos(t), 1])
    assert not calls


def scaled(t):
    qml.RX(SCALE * t, 0)


class Model:
    depth = 1

    @property
    def layers(self):
        return range(self.depth)

    def __call__(self, t):
        for _ in self.layers:
            qml.RY(t, 0)


def test_a_change_to_anything_that_it_reads_is_seen(monkeypatch):
    offset, table, array, model = 0.0, {"angles": [0.1]}, np.zeros(2), Model()
    options, tensor = types.SimpleNamespace(flip=False), torch.zeros(1, dtype=torch.float64)

    layer = torch.nn.Linear(1, 1, dtype=torch.float64).requires_grad_(False)

    def gates(t):
        qml.adjoint(scaled)(t + offset + sum(table["angles"]) + array[1])
        qml.RY(layer(tensor)[0], 0)
        model(t)
        if options.flip:
            qml.X(0)

    def rebind():
        nonlocal offset
        offset = 0.5

    ours, theirs = height(gates)
    for change in [
        lambda: None,
        rebind,
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: table["angles"].append(0.2),
        lambda: array.fill(0.3),
        lambda: tensor.data.add_(0.4),
        lambda: layer.bias.add_(0.4),
        lambda: monkeypatch.setattr(Model, "depth", 2),
        lambda: setattr(model, "depth", 3),
        lambda: setattr(options, "flip", True),
    ]:
        change()
        assert float(ours(0.7)) == pytest.approx(float(theirs(0.7)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: qml.RX(0.2, 0),
        lambda: qml.adjoint(qml.RX(0.2, 0)),
        lambda: qml.ctrl(qml.Rot(0.1, 0.2, 0.3, 0), 1, control_values=[0]),
        lambda: qml.prod(qml.RX(0.2, 0), qml.RY(0.3, 0)),
        lambda: qml.pow(qml.RX(0.2, 0), 2),
        lambda: qml.exp(qml.X(0), 0.2j),
        lambda: qml.Select([qml.RX(0.2, 0), qml.RY(0.3, 0)], [1]),
    ],
)
def test_an_assignment_to_an_operators_data_is_seen(make):
    op = make()
    ours, theirs = height(lambda t: (qml.RX(t, 0), qml.apply(op)))
    for _ in range(2):
        assert ours(0.7) == pytest.approx(theirs(0.7))
        op.data = tuple(3 * each for each in op.data)


def test_a_change_to_a_tape_or_to_an_operators_settings_is_seen():
    tape = qml.tape.QuantumScript([op := qml.PauliRot(0.3, "X", 0)])
    ours, theirs = height(lambda t: (qml.RX(t, 0), [qml.apply(each) for each in tape.operations]))
    for change in (
        tuple,
        lambda: op.hyperparameters.update(pauli_word="Y"),
        lambda: tape.operations.append(op),
    ):
        change()
        assert ours(0.7) == pytest.approx(theirs(0.7))


class Network(torch.nn.Module):
    """Its circuit reads `self`, but not the trained weights that its other methods read."""

    def __init__(self):
        super().__init__()
        self.wire, self.angle = 0, torch.nn.Parameter(torch.rand(()))
        self.node = jit(qml.QNode(self.circuit, DEVICE))

    def circuit(self, t):
        qml.RX(t, self.wire)
        return qml.expval(t * qml.Z(0))

    def forward(self):
        return self.node(self.angle)


def test_a_module_may_own_its_circuit():
    network = Network()
    t = network.angle.item()
    assert torch.autograd.grad(network(), network.angle)[0] == pytest.approx(
        np.cos(t) - t * np.sin(t), abs=1e-6
    )
    network.wire = 1
    assert network().item() == pytest.approx(t)


def swallowing(t):
    try:
        qml.RX(float(t), 0)
    except TypeError:
        qml.RX(1.0, 0)


@torch.no_grad()
def frozen(t):
    return 2 * t


TRAINED = torch.tensor(0.3, requires_grad=True)
DROPOUT = torch.nn.Sequential(torch.nn.Dropout())
SAMPLED = qml.QNode(lambda: qml.expval(qml.Z(0)), DEVICE, shots=3)
GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("gates", "reason"),
    [
        (lambda t: qml.RX(t[1], 0) if t[0] > 0 else qml.X(0), "no value"),
        (lambda t: swallowing(t[0]), "value"),
        (lambda t: qml.RX(t[0] if isinstance(t[0], float) else 1.0, 0), "type of an argument"),
        (lambda t: qml.RX(t[0] + 0 * np.random.rand(), 0), "random"),
        (lambda t: qml.RX(t[0] + 0 * GENERATOR.normal(), 0), "GENERATOR"),
        (lambda t: (qml.RX(t[0], 0), qml.RX(0 * torch.rand(()), 0)), "torch.rand"),
        (lambda t: (qml.RX(t[0], 0), qml.RX(TRAINED, 0)), "TRAINED"),
        (lambda t: qml.RX(qml.math.detach(t[0]), 0), "stop a gradient"),
        (lambda t: qml.RX(frozen(t[0]), 0), "stop a gradient"),
        (lambda t: qml.RX(np.abs(t, out=t)[0], 0), "read-only"),
        (lambda t: qml.RX(np.exp(1j * t).imag[0], 0), "imag"),
        (lambda t: qml.RX(t[0] + 0 * uniform.rvs(), 0), "rvs"),
        (lambda t: qml.RX(t[0] + 0 * DROPOUT(torch.ones(1)).item(), 0), "DROPOUT"),
        (lambda t: qml.RX(t[0] + SAMPLED(), 0), "SAMPLED"),
        (lambda t: qml.RX(np.cumsum(t), 0), "batch"),
        (lambda t: qml.RX(t * t[0], 0), "batch"),
        (lambda t: qml.StatePrep(t / np.linalg.norm(t), 0), "normalize=True"),
    ],
)
def test_what_cannot_be_traced_says_why_and_stays_right(gates, reason):
    ours, theirs = height(gates)
    rows = np.array([[0.4, 0.2], [-0.9, 0.3]])
    with pytest.warns(UserWarning, match=reason) as caught:
        found = [ours(row) for row in rows]
    np.testing.assert_allclose(
        qml.math.unwrap(found), qml.math.unwrap([theirs(row) for row in rows]), atol=1e-6
    )
    assert len(caught) == 1


@pytest.mark.parametrize(
    "angle",
    [lambda x: x.transpose(0, 1)[0, 1], lambda x: x[0].repeat(2)[1], lambda x: x.std(), lambda x: x.var()],
)
def test_a_tensors_methods_keep_torchs_meaning(angle):
    ours, theirs = height(lambda x: qml.RX(angle(x), 0))
    x = torch.tensor([[0.1, 0.7], [1.5, 0.4]], dtype=torch.float64)
    with warnings.catch_warnings(action="ignore"):
        torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize(
    "gates",
    [
        lambda w: qml.TrotterProduct(qml.dot(w[:2], [qml.X(0), qml.Y(0) @ qml.Y(1)]), w[2], n=2, order=2),
        lambda w: qml.pow(qml.Rot(*w, 0), -2),
    ],
)
def test_trained_trotter_coefficients_and_negative_powers_are_traced(gates):
    ours, theirs = height(lambda w: (qml.RX(0.4, 0), gates(w)))
    w = np.array([0.3, 0.8, 1.4])
    assert ours(w) == pytest.approx(theirs(w))


def test_a_change_to_the_qnode_itself_is_seen():
    ours, _ = height(lambda t: qml.RX(t, 0))
    assert ours(0.0) == pytest.approx(1)
    ours.func = lambda t: qml.probs()
    assert len(ours(0.0)) == 4
    ours.device = qml.device("ketlearn.qubit", wires=1)
    assert len(ours(0.0)) == 2
    ours.compile_pipeline.append(qml.transform(lambda tape: ([tape], lambda results: 3 * results[0])))
    with pytest.warns(UserWarning, match="transforms"):
        assert ours(0.0)[0] == pytest.approx(3)


def test_a_value_that_is_new_at_each_call_ends_the_tracing():
    steps = [0]

    def gates():
        steps[0] = steps[0] + 1
        qml.RX(0.01 * steps[0], 0)

    ours, _ = height(gates)
    with pytest.warns(UserWarning, match="new at each call"):
        np.testing.assert_allclose([ours() for _ in range(40)], np.cos(0.01 * np.arange(1, 41)))


def test_amplitudes_are_taken_as_the_qnode_takes_them():
    ours, theirs = height(lambda x: qml.StatePrep(x, 0))
    for x in np.array([[0.6, 0.8], [1.0, 0.5]]):
        assert ours(x) == pytest.approx(theirs(x))
    with pytest.raises(ValueError, match="norm"):
        height(lambda x: qml.AmplitudeEmbedding(x, 0))[0](x)


def test_shots_transforms_and_other_devices():
    _, plain = height(lambda t: qml.RX(t, 0))
    for node, reason in [
        (qml.set_shots(plain, 10), "shots"),
        (qml.transforms.merge_rotations(plain), "transforms"),
    ]:
        with pytest.warns(UserWarning, match=reason):
            assert jit(node)(0.0) == 1
    with warnings.catch_warnings(action="error"):
        assert jit(plain)(0.5) == pytest.approx(np.cos(0.5))
    with pytest.raises(kl.KetlearnError, match=r"default\.mixed"):
        jit(qml.QNode(plain.func, qml.device("default.mixed", wires=1)))
    with pytest.raises(kl.KetlearnError, match="takes a QNode"):
        jit(plain.func)
