"""ketlearn.qiskit against Qiskit Machine Learning itself."""

import copy
import inspect
import pickle
import warnings
from functools import partial

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

import torch
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map
from qiskit.primitives import BackendEstimatorV2, BackendSamplerV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector, random_hermitian
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_machine_learning import algorithms, connectors, gradients, kernels, neural_networks, optimizers
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals
from scipy.optimize import minimize
from sklearn.base import clone

import ketlearn as kl
import ketlearn.qiskit as ours

THEIRS = {
    "EstimatorQNN": neural_networks.EstimatorQNN,
    "SamplerQNN": neural_networks.SamplerQNN,
    "FidelityQuantumKernel": kernels.FidelityQuantumKernel,
    "COBYLA": optimizers.COBYLA,
    "VQC": algorithms.VQC,
    "VQR": algorithms.VQR,
    "TorchConnector": connectors.TorchConnector,
}
pytestmark = pytest.mark.filterwarnings("ignore:.*iprint", "ignore:.*Nelder-Mead", "ignore:Qiskit backend")

RNG = np.random.default_rng(0)
X, W, ROWS = RNG.uniform(-1, 1, (3, 2)), RNG.uniform(-3, 3, 3), RNG.uniform(-1, 1, (6, 2))
SIGNS = np.array([1, -1, -1, 1, 1, -1])
OBSERVABLES = [SparsePauliOp(["IXZ", "YII", "III"], [0.5, -1, 2]), Pauli("ZIX")]

close = partial(np.testing.assert_allclose, atol=1e-10, rtol=0, strict=True)


@pytest.fixture(autouse=True)
def in_a_folder_for_the_records_of_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def both(name):
    return getattr(ours, name), THEIRS[name]


def wiring(edit=None):
    """Three qubits that differ, with parameters whose listed, alphabetical and first-use orders differ too."""
    x, (b, a), z = Parameter("x"), ParameterVector("t", 2), Parameter("z")
    qc, feature = QuantumCircuit(3), Parameter("a")
    qc.ry(z * x + 0.3, 0)
    qc.rx(feature + a, 1)
    qc.cx(0, 2)
    qc.ry(2 * b, 2)
    qc.crx(a, 1, 0)
    qc.cx(2, 1)
    if edit:
        edit(qc)
    return {"circuit": qc, "input_params": [x, feature], "weight_params": [a, z, b]}


def measuring(*qubits):
    def edit(qc):
        qc.add_register(ClassicalRegister(len(qubits), "meas"))
        qc.measure(qubits, range(len(qubits)))

    return edit


def parity(outcome):
    return outcome.bit_count() % 2


def assert_alike(network, reference, inputs=X, weights=W):
    close(network.forward(inputs, weights), reference.forward(inputs, weights))
    for own, other in zip(
        network.backward(inputs, weights), reference.backward(inputs, weights), strict=True
    ):
        assert (own is None) == (other is None)
        if own is not None:
            close(own, other)


@pytest.mark.parametrize("name", THEIRS)
def test_the_signature_is_the_originals_with_a_back_end(name):
    own, other = (
        [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in both(name)
    )
    unset = {"default_precision": ("default_precision", inspect.Parameter.KEYWORD_ONLY, None)}
    assert [p for p in own if p[0] != "backend"] == [unset.get(p[0], p) for p in other]


NETWORKS = [
    ("EstimatorQNN", {}, None),
    ("EstimatorQNN", {"observables": OBSERVABLES}, None),
    ("EstimatorQNN", {"observables": OBSERVABLES * 3}, None),
    ("SamplerQNN", {}, None),
    ("SamplerQNN", {"interpret": parity, "output_shape": 2}, None),
    ("SamplerQNN", {"interpret": lambda k: k > 4, "output_shape": 9}, None),
    ("SamplerQNN", {"interpret": lambda k: (k % 2, k // 3), "output_shape": (2, 3)}, None),
    ("SamplerQNN", {}, measuring(2, 0)),
    ("SamplerQNN", {"interpret": lambda k: k % 3, "output_shape": 3}, measuring(1, 2, 0)),
]


@pytest.mark.parametrize("input_gradients", [False, True])
@pytest.mark.parametrize(("name", "options", "edit"), NETWORKS)
def test_values_and_jacobians(name, options, edit, input_gradients):
    assert_alike(*(kind(**wiring(edit), **options, input_gradients=input_gradients) for kind in both(name)))


@pytest.mark.parametrize("name", ["EstimatorQNN", "SamplerQNN"])
def test_any_leading_axes_and_circuits_without_inputs_or_weights(name):
    for inputs in X[0].tolist(), X[:2].reshape(2, 1, 2):
        assert_alike(*(kind(**wiring(), input_gradients=True) for kind in both(name)), inputs)
    qc = real_amplitudes(2, reps=1)
    values = RNG.uniform(size=4)
    assert_alike(*(kind(circuit=qc, weight_params=qc.parameters) for kind in both(name)), None, values)
    for wanted in False, True:
        pair = (kind(circuit=qc, input_params=qc.parameters, input_gradients=wanted) for kind in both(name))
        assert_alike(*pair, values, None)


def test_a_matrix_as_an_observable():
    matrix = random_hermitian(8, seed=0)
    reference = THEIRS["EstimatorQNN"](**wiring(), observables=SparsePauliOp.from_operator(matrix))
    assert_alike(ours.EstimatorQNN(**wiring(), observables=matrix), reference, X[0])


def test_sparse_results():
    sparse = pytest.importorskip("sparse")
    options = wiring() | {"input_gradients": True, "interpret": parity, "output_shape": 4}
    network, dense = ours.SamplerQNN(**options, sparse=True), THEIRS["SamplerQNN"](**options)
    results = ([each.forward(X, W), *each.backward(X, W)] for each in (network, dense))
    for own, other in zip(*results, strict=True):
        assert isinstance(own, sparse.COO)
        close(own.todense(), other)


def manager():
    device = GenericBackendV2(5, coupling_map=[[0, 1], [1, 2], [2, 3], [3, 4]], seed=0, noise_info=False)
    return device, generate_preset_pass_manager(1, device, initial_layout=[4, 1, 2], seed_transpiler=0)


@pytest.mark.parametrize(("name", "options", "edit"), NETWORKS)
def test_a_pass_manager_changes_no_exact_value(name, options, edit):
    plain = getattr(ours, name)(**wiring(edit), **options)
    assert_alike(getattr(ours, name)(**wiring(edit), **options, pass_manager=manager()[1]), plain)


def test_a_circuit_that_is_transpiled_already():
    placed = wiring()
    qc = placed["circuit"] = manager()[1].run(placed["circuit"])
    moved = [each.apply_layout(qc.layout) for each in OBSERVABLES]
    assert_alike(*(kind(**placed, observables=moved) for kind in both("EstimatorQNN")), X[0])
    assert_alike(ours.EstimatorQNN(**placed), ours.EstimatorQNN(**wiring()))
    close(*(kind(**placed).forward(X, W) for kind in both("SamplerQNN")))


@pytest.mark.parametrize(
    ("options", "backend"),
    [
        ({}, kl.Simulator()),
        ({"default_precision": 0.0}, kl.Simulator()),
        ({"default_precision": 0.125}, kl.Simulator(64)),
        ({"estimator": QMLEstimator(), "default_precision": 0.125}, kl.Simulator()),
        ({"estimator": QMLEstimator(default_precision=0.5, seed=3)}, kl.Simulator(4, seed=3)),
        ({"estimator": StatevectorEstimator()}, kl.Simulator()),
        ({"estimator": StatevectorEstimator(seed=1), "default_precision": 0.1}, kl.Simulator(100, seed=1)),
        ({"estimator": StatevectorEstimator(default_precision=0.1), "default_precision": 0}, kl.Simulator()),
        ({"sampler": QMLSampler()}, kl.Simulator()),
        ({"sampler": QMLSampler(shots=50, seed=2)}, kl.Simulator(50, seed=2)),
        ({"sampler": StatevectorSampler()}, kl.Simulator(1024)),
        ({"backend": kl.Simulator(7)}, kl.Simulator(7)),
    ],
)
def test_the_back_end_that_a_primitive_stands_for(options, backend):
    kind = ours.SamplerQNN if "sampler" in options else ours.EstimatorQNN
    assert kind(**wiring(), **options).function.backend == backend


def test_aers_primitives_keep_their_noise():
    aer = pytest.importorskip("qiskit_aer")
    assert ours.EstimatorQNN(**wiring(), estimator=aer.primitives.EstimatorV2()).backend == kl.Simulator()
    ideal = aer.primitives.SamplerV2(default_shots=9, seed=4)
    assert ours.SamplerQNN(**wiring(), sampler=ideal).backend == kl.Simulator(9, seed=4)
    noise = aer.noise.NoiseModel()
    noise.add_all_qubit_readout_error([[0, 1], [1, 0]])
    options = {"backend_options": {"noise_model": noise}}
    sampler = aer.primitives.SamplerV2(default_shots=4000, seed=0, options=options)
    flipped = ours.SamplerQNN(**wiring(), sampler=sampler).forward(X, W)
    close(flipped[:, ::-1], ours.SamplerQNN(**wiring()).forward(X, W), atol=0.04)
    with pytest.raises(kl.KetlearnError, match="estimator=qiskit_aer"):
        ours.EstimatorQNN(**wiring(), estimator=aer.primitives.EstimatorV2(options=options))


def test_ibms_sampler_is_used_and_its_mitigating_estimator_refused():
    runtime = pytest.importorskip("qiskit_ibm_runtime")
    device = manager()[0]
    sampler = runtime.SamplerV2(device, {"default_shots": 30})
    backend = ours.SamplerQNN(**wiring(), sampler=sampler).backend
    assert (backend.device, backend.shots, backend.sampler) == (device, 30, sampler)
    with pytest.raises(kl.KetlearnError, match="estimator=qiskit_ibm_runtime"):
        ours.EstimatorQNN(**wiring(), estimator=runtime.EstimatorV2(device))


def test_a_device_runs_the_placed_circuit_and_one_set_of_shifts_for_all_outputs():
    device, passes = manager()
    sampler = BackendSamplerV2(backend=device, options={"default_shots": 2000, "seed_simulator": 0})
    network, exact = (
        ours.SamplerQNN(**wiring(), sampler=sampler, pass_manager=passes),
        ours.SamplerQNN(**wiring()),
    )
    close(network.backward(X[0], W)[1], exact.backward(X[0], W)[1], atol=0.1)
    assert network.backend.spent == 2000 * (1 + 2 * 5)
    assert network.function.backend.layout == (0, 1, 2, 3, 4)
    estimator = BackendEstimatorV2(backend=device, options={"seed_simulator": 0})
    network = ours.EstimatorQNN(**wiring(), estimator=estimator, pass_manager=passes)
    close(network.forward(X[0], W), ours.EstimatorQNN(**wiring()).forward(X[0], W), atol=0.07)
    assert network.backend.spent == 4096


def test_sampled_values_and_jacobians_scatter_about_the_exact_ones():
    options = wiring() | {"interpret": parity, "output_shape": 2, "input_gradients": True}
    network, exact = ours.SamplerQNN(**options), ours.SamplerQNN(**options)
    network.forward(X, W)
    network.sampler = StatevectorSampler(default_shots=10**6, seed=np.random.default_rng(0))
    results = ([each.forward(X, W), *each.backward(X, W)] for each in (network, exact))
    for own, other in zip(*results, strict=True):
        assert 1e-6 < np.abs(own - other).max() < 1e-2


def test_a_gradient_is_replaced_only_where_the_answer_is_the_same():
    def network(gradient, kind=ours.EstimatorQNN):
        return kind(**wiring(), gradient=gradient)

    for analytic in gradients.ParamShiftEstimatorGradient, gradients.LinCombEstimatorGradient:
        assert not network(analytic(StatevectorEstimator())).runs_gradient
        assert network(analytic(StatevectorEstimator(default_precision=0.1))).runs_gradient
    assert not network(gradients.ParamShiftSamplerGradient(QMLSampler()), ours.SamplerQNN).runs_gradient
    guess = partial(gradients.SPSAEstimatorGradient, QMLEstimator(), 0.1, seed=0)
    assert_alike(*(network(guess(), kind) for kind in both("EstimatorQNN")))


class OwnSampler(StatevectorSampler):
    pass


def measured_then_changed(qc):
    measuring(0)(qc)
    qc.h(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: ours.SamplerQNN(**wiring(), sampler=OwnSampler()), "sampler=.*OwnSampler"),
        (lambda: ours.SamplerQNN(**wiring(), sampler=QMLSampler(), backend=kl.Simulator()), "not both"),
        (lambda: ours.SamplerQNN(**wiring(), backend="aer"), "backend must be"),
        (lambda: ours.SamplerQNN(**wiring(measured_then_changed)), "final measurements"),
        (lambda: ours.SamplerQNN(**wiring(), interpret=abs, output_shape=2).forward(X, W), "an index"),
        (lambda: ours.SamplerQNN(circuit=QuantumCircuit(60)).forward(None, None), "memory"),
        (lambda: ours.EstimatorQNN(**wiring(), default_precision=0.1, backend=kl.Simulator()), "not both"),
        (lambda: ours.EstimatorQNN(**wiring(), default_precision=-1), "negative"),
        (lambda: ours.EstimatorQNN(**wiring(), observables=Pauli("ZZ")), "2 qubits"),
        (lambda: ours.EstimatorQNN(**wiring(), observables=[3]), "Qiskit operators"),
        (lambda: ours.EstimatorQNN(**wiring()).forward(X * np.nan, W), "NaN"),
        (lambda: ours.EstimatorQNN(**wiring()).forward(X, None), "weights"),
        (lambda: kernel(fidelity=ComputeUncompute(QMLSampler(), local=True)), "local=False"),
        (lambda: kernel(fidelity=ComputeUncompute(QMLSampler(), options={"seed": 1})), "options seed"),
    ],
)
def test_refusals_name_their_cause(use, message):
    with pytest.raises(kl.KetlearnError, match=message):
        use()


def kernel(kind=ours.FidelityQuantumKernel, **options):
    return kind(feature_map=zz_feature_map(2, reps=1), **options)


def test_kernel_entries():
    qc = wiring()["circuit"]
    rows = RNG.uniform(-2, 2, (4, qc.num_parameters))
    own, other = (kind(feature_map=qc) for kind in both("FidelityQuantumKernel"))
    for arguments in [rows], [rows[:1], rows], [rows[0], rows[1].tolist()], [rows, rows[:0]]:
        close(own.evaluate(*arguments), other.evaluate(*arguments))
    states = np.array([Statevector(qc.assign_parameters(row)).data for row in rows])
    close(own.evaluate(rows), np.abs(states.conj() @ states.T) ** 2, atol=1e-13)


def test_a_sampled_kernel_is_repaired_only_if_asked():
    rows = RNG.uniform(size=(30, 2))
    fidelity = ComputeUncompute(StatevectorSampler(seed=0), options={"shots": 20})
    raw, repaired = (
        kernel(fidelity=fidelity, enforce_psd=each).evaluate(rows, rows.copy()) for each in (0, 1)
    )
    close(raw * 20, np.round(raw * 20))
    assert np.linalg.eigvalsh(raw)[0] < -0.01
    close(repaired, kernel(THEIRS["FidelityQuantumKernel"])._make_psd(raw))


@pytest.mark.parametrize(("duplicates", "ones"), [("all", 0), ("off_diagonal", 3), ("none", 5)])
def test_equal_rows_under_noise(duplicates, ones):
    noisy = kl.Simulator(noise=kl.Channel.depolarizing(0.01))
    matrix = kernel(backend=noisy, evaluate_duplicates=duplicates, enforce_psd=False).evaluate(X[[0, 1, 0]])
    assert np.count_nonzero(matrix == 1) == ones


def test_a_kernel_on_a_device_follows_its_pass_manager():
    device, passes = manager()
    sampler = BackendSamplerV2(backend=device, options={"seed_simulator": 0})
    fidelity, qc = ComputeUncompute(sampler, pass_manager=passes), z_feature_map(3)
    own = ours.FidelityQuantumKernel(feature_map=qc, fidelity=fidelity, max_circuits_per_job=2)
    assert (own.backend.layout, own.backend.job_size) == ((4, 1, 2), 2)
    close(own.evaluate(X.T / 3), ours.FidelityQuantumKernel(feature_map=qc).evaluate(X.T / 3), atol=0.07)


@pytest.mark.parametrize(
    ("build", "answer"),
    [
        (partial(algorithms.QSVC, tol=1e-9), "decision_function"),
        (partial(algorithms.QSVR, tol=1e-9), "predict"),
        (partial(algorithms.PegasosQSVC, num_steps=8, seed=0), "decision_function"),
    ],
)
def test_the_support_vector_machines(build, answer):
    models = (build(quantum_kernel=kernel(kind)).fit(ROWS, SIGNS) for kind in both("FidelityQuantumKernel"))
    close(
        *(getattr(model, answer)(X) for model in models), atol=1e-6
    )  # libsvm keeps entries in single precision


def test_a_support_vector_machine_can_be_cloned():
    model = algorithms.QSVC(quantum_kernel=kernel()).fit(ROWS, SIGNS)
    close(clone(model).fit(ROWS, SIGNS).decision_function(X), model.decision_function(X))


def history(build, y, fits=1):
    """The losses, the weights and the predictions of a model whose first point is drawn at random."""
    algorithm_globals.random_seed, losses = 5, []
    model = build(callback=lambda *report: losses.append(report[-1 if len(report) == 2 else 2]))
    for _ in range(fits):
        model.fit(ROWS[:4], y[:4])
    return np.array(losses), model.weights, model.predict(X)


def assert_same_fits(builds, y, fits=1):
    for own, other in zip(*(history(build, y, fits) for build in builds), strict=True):
        (close if own.dtype.kind == "f" else np.testing.assert_array_equal)(own, other)


SMALL = {"feature_map": z_feature_map(2, reps=1), "ansatz": real_amplitudes(2, reps=1)}


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        # From its eighth call on, COBYLA's path can turn on the last bits of a loss.
        ("VQC", np.arange(4), {"optimizer": optimizers.COBYLA(7), "warm_start": True, "output_shape": 4}),
        (
            "VQC",
            np.eye(2)[SIGNS.clip(0)],
            {"optimizer": optimizers.L_BFGS_B(maxiter=1), "loss": "squared_error"},
        ),
        ("VQC", np.array(list("abcabc")), {"optimizer": optimizers.ADAM(1, lr=0.1), "output_shape": 3}),
        (
            "VQC",
            SIGNS,
            {
                "optimizer": optimizers.SPSA(2, learning_rate=0.1, perturbation=0.1),
                "interpret": parity,
                "output_shape": 2,
            },
        ),
        (
            "VQR",
            ROWS[:, 0],
            {"optimizer": optimizers.SLSQP(1), "observable": SparsePauliOp("XZ"), "loss": "absolute_error"},
        ),
        (
            "VQR",
            ROWS[:, 0],
            {
                "optimizer": partial(minimize, method="Nelder-Mead", options={"maxiter": 3}),
                "initial_point": np.ones(4),
            },
        ),
    ],
)
def test_whole_fits(name, y, options):
    builds = [partial(kind, **SMALL, **copy.deepcopy(options)) for kind in both(name)]
    assert_same_fits(builds, y, 1 + options.get("warm_start", False))


@pytest.mark.parametrize(
    ("model", "name", "options", "y"),
    [
        (algorithms.NeuralNetworkClassifier, "EstimatorQNN", {}, SIGNS),
        (
            algorithms.NeuralNetworkClassifier,
            "SamplerQNN",
            {"interpret": parity, "output_shape": 2},
            SIGNS.clip(0),
        ),
        (algorithms.NeuralNetworkRegressor, "EstimatorQNN", {}, ROWS[:, 1]),
    ],
)
def test_the_originals_models_train_our_networks(model, name, options, y):
    optimizer = optimizers.L_BFGS_B(maxiter=1)
    assert_same_fits(
        [partial(model, kind(**wiring(), **options), optimizer=optimizer) for kind in both(name)], y
    )


def test_what_the_original_passes_over_in_silence_is_warned_of():
    with pytest.warns(UserWarning, match="output_shape=3") as caught:
        ours.VQC(**SMALL, optimizer=optimizers.COBYLA(6)).fit(ROWS, np.arange(6) % 3)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="interpret has no effect"):
        ours.VQC(**SMALL, interpret=parity)


@pytest.mark.parametrize("name", ["VQC", "VQR"])
def test_a_saved_model_predicts_the_same_and_can_move(name):
    kind = getattr(ours, name)
    model = kind(**SMALL, optimizer=optimizers.COBYLA(6)).fit(ROWS, SIGNS)
    model.to_dill("model")
    for load in kind.from_dill, kind.load:
        with warnings.catch_warnings(action="ignore"), pytest.raises(kl.KetlearnError, match="any code"):
            load("model")
    fresh = kind(**SMALL).neural_network
    close(fresh.forward(X, model.weights), model.neural_network.forward(X, model.weights))
    with open("model", "rb") as file:
        loaded = pytest.importorskip("dill").load(file)
    close(loaded.predict(X), model.predict(X))
    assert not loaded.neural_network.runs_gradient
    loaded.neural_network.backend = kl.Simulator(10, seed=0)
    tenths = loaded.neural_network.forward(X, loaded.weights) * 10
    close(tenths, np.round(tenths))


def test_a_kernel_can_be_pickled_after_use():
    matrix = (own := kernel()).evaluate(X)
    close(pickle.loads(pickle.dumps(own)).evaluate(X), matrix)


@pytest.mark.parametrize("input_gradients", [False, True])
@pytest.mark.parametrize(("name", "options", "edit"), [NETWORKS[k] for k in (1, 3, 4)])
def test_both_torch_connectors(name, options, edit, input_gradients):
    def results(connector, kind, rows):
        layer = connector(kind(**wiring(edit), **options, input_gradients=input_gradients), W)
        inputs = torch.tensor(rows, dtype=torch.float, requires_grad=True)
        outputs = layer(inputs)
        (outputs.sin() * torch.arange(outputs.shape[-1])).sum().backward()
        return outputs, layer.weight.grad, inputs.grad

    for rows in X[:2], X[0]:
        expected = results(connectors.TorchConnector, THEIRS[name], rows)
        for connector in both("TorchConnector"):
            torch.testing.assert_close(results(connector, getattr(ours, name), rows), expected)


def test_the_connector_without_inputs_and_with_a_shaped_output():
    qc = real_amplitudes(2, reps=1)
    options = {"interpret": lambda k: (k % 2, k // 2), "output_shape": (2, 3)}
    network = ours.SamplerQNN(circuit=qc, weight_params=qc.parameters, **options)
    torch.testing.assert_close(*(kind(network, np.arange(4.0))() for kind in both("TorchConnector")))


def search(optimizer, loss, size=8):
    """The points that it tries, and its result."""
    points = []
    result = optimizer.minimize(
        lambda point: points.append(point) or loss(point), np.linspace(0.1, 0.9, size)
    )
    return np.array(points), result


def ripples(seed, size=8):
    matrix = np.random.default_rng(seed).normal(size=(2 * size, size + 1)) / 2
    return lambda point: np.mean((np.sin(matrix @ [*point, 1]) - 0.3) ** 2)


def test_cobyla_takes_scipys_steps_unless_rounding_breaks_a_tie():
    """SciPy parts from its own path about once in ten such searches, if the loss changes in its last bit."""
    same = 0
    for seed in range(8):
        options = {"maxiter": 150, "rhobeg": 0.5, "tol": 0.01 if seed % 2 else None}
        (own, found), (other, expected) = (search(kind(**options), ripples(seed)) for kind in both("COBYLA"))
        close(own[:10], other[:10])
        assert found.fun == min(map(ripples(seed), own)) and found.nfev == len(own) <= 150
        if own.shape == other.shape and np.allclose(own, other, atol=1e-8, rtol=0):
            same += np.allclose(found.x, expected.x, atol=1e-8, rtol=0) and found.nfev == expected.nfev
    assert same >= 5


@pytest.mark.parametrize(
    ("loss", "least"),
    [
        (lambda point: np.sum((point - 2) ** 2), 0),
        (lambda point: np.nan if point[0] > 1 else np.sum((point + 1) ** 2), 0),
        (lambda point: 3, 3),
        (lambda point: np.array([point[0] ** 2]), 0),
    ],
)
def test_cobyla_converges(loss, least):
    result = search(ours.COBYLA(tol=1e-6), loss, 3)[1]
    assert result.fun == pytest.approx(least, abs=1e-9) and result.nfev < 1000


def test_cobyla_stops_on_a_slope_without_end():
    result = search(ours.COBYLA(), np.sum, 3)[1]
    assert -np.inf < result.fun < -1e6


def test_cobyla_leaves_constraints_to_scipy():
    optimizer = ours.COBYLA(constraints={"type": "ineq", "fun": lambda point: point[0] - 1})
    close(search(optimizer, lambda point: point @ point, 2)[1].x, np.array([1.0, 0]), atol=1e-3)
