"""Each kind of model on each back end: fitted, stored, searched, from the command and through torch."""

import pickle
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import ketlearn as kl
from ketlearn.cli import main
from ketlearn.study.search.ablation import has_entanglement

FAINT_NOISE, SHOTS = kl.Channel.depolarizing(1e-4), 10**8
SIMULATORS = {
    "double": kl.Simulator(),
    "single": kl.Simulator(precision="single"),
    "shots": kl.Simulator(shots=SHOTS, seed=0),
    "noise": kl.Simulator(noise=FAINT_NOISE),
    "shots and noise": kl.Simulator(shots=SHOTS, noise=FAINT_NOISE, seed=0),
}
CIRCUIT = kl.feature_maps.angle(2, "Y") + kl.ansatze.real_amplitudes(2, 1)
BRIEF = {"max_steps": 3, "convergence_interval": None, "batch_size": 4}
MODELS = {
    "variational classifier": lambda: kl.VariationalClassifier(max_iter=1, random_state=0),
    "variational regressor": lambda: kl.VariationalRegressor(CIRCUIT, max_iter=3, random_state=0),
    "kernel classifier": lambda: kl.KernelClassifier(random_state=0),
    "kernel regressor": lambda: kl.KernelRegressor(kl.FidelityKernel(kl.feature_maps.iqp(2)), alpha=0.1),
    "projected kernel": lambda: kl.KernelClassifier(
        kl.ProjectedKernel(kl.feature_maps.iqp(2)), random_state=0
    ),
    "zoo reuploading": lambda: kl.zoo.DataReuploadingClassifier(n_layers=1, **BRIEF),
    "zoo amplitudes": lambda: kl.zoo.CircuitCentricClassifier(n_layers=1, **BRIEF),
    "zoo kernel": lambda: kl.zoo.IQPKernelClassifier(),
}
X = np.random.default_rng(0).uniform(0.2, 1, (12, 2)) + np.arange(12)[:, None] % 2
LABELS = np.array(["ash", "oak"] * 6)


def targets(model):
    return LABELS if is_classifier(model) else np.sin(X.sum(axis=1))


def fitted(model):
    return model.fit(X, targets(model))


def outputs(model, rows=X):
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


@pytest.fixture
def device(tmp_path):
    providers = pytest.importorskip("qiskit_ibm_runtime.fake_provider")
    return kl.QiskitBackend(providers.FakeManilaV2(), shots=1000, folder=tmp_path, verbose=False)


@pytest.mark.parametrize("backend", SIMULATORS.values(), ids=SIMULATORS)
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_model_trains_moves_and_is_stored_on_each_simulator(make, backend, tmp_path):
    exact, model = fitted(make()), fitted(make().set_params(backend=backend))
    expected = outputs(exact)
    np.testing.assert_allclose(outputs(model), expected, atol=0.02)
    kl.save(model, tmp_path / "model.ketl")
    loaded = kl.load(tmp_path / "model.ketl")
    assert loaded.backend == backend
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(outputs(copy), outputs(model), rtol=0, atol=0.002 if backend.shots else 0)
    np.testing.assert_allclose(outputs(fitted(clone(loaded))), expected, atol=0.02)

    moved = outputs(exact.set_params(backend=backend))
    np.testing.assert_allclose(moved, expected, atol=0.02)
    assert backend.exact or not np.array_equal(moved, expected)
    np.testing.assert_array_equal(outputs(exact.set_params(backend=None)), expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_on_a_device_and_is_saved_without_it(name, device, tmp_path):
    model = fitted(MODELS[name]())
    expected = outputs(model, X[:1])
    np.testing.assert_allclose(outputs(model.set_params(backend=device), X[:1]), expected, atol=0.5)
    assert device.spent > 0
    kl.save(model, tmp_path / "model.ketl")
    loaded = kl.load(tmp_path / "model.ketl")
    with pytest.raises(kl.KetlearnError, match="fake_manila"):
        outputs(loaded)
    np.testing.assert_array_equal(outputs(loaded.set_params(backend=None), X[:1]), expected)


def test_a_search_over_models_and_back_ends_gives_the_same_scores_in_worker_processes():
    classifiers = [model for make in MODELS.values() if is_classifier(model := make())]
    grid = {"model": classifiers, "model__backend": [SIMULATORS["single"], SIMULATORS["shots and noise"]]}
    pipeline = Pipeline([("model", classifiers[0])])
    searches = (
        GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, n_jobs=n_jobs, error_score="raise")
        for n_jobs in (1, 2)
    )
    here, there = (search.fit(X, LABELS).cv_results_["mean_test_score"] for search in searches)
    np.testing.assert_allclose(there, here, rtol=1e-9)


@pytest.mark.parametrize("flags", ["--shots 100000", "--noise 0.001"])
@pytest.mark.parametrize("model", ["variational --set max_iter=10", "kernel", "iqp-kernel"])
def test_the_command_fits_and_predicts_on_each_simulator(model, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["height", "girth"]).assign(kind=LABELS).to_csv("trees.csv", index=False)
    assert main(f"fit trees.csv -t kind --holdout 0 -o trees.ketl --model {model} {flags}".split()) == 0
    assert not kl.load("trees.ketl")[-1].backend.exact
    assert main(f"predict trees.ketl trees.csv -o out.csv {flags}".split()) == 0
    assert (pd.read_csv("out.csv")["prediction"] == LABELS).mean() > 0.8


@pytest.mark.parametrize("name", [*SIMULATORS, "device"])
def test_the_torch_layer_gives_values_and_gradients_on_each_back_end(name, request):
    torch = pytest.importorskip("torch")
    from ketlearn.torch import QuantumLayer

    def results(backend):
        layer = QuantumLayer(CIRCUIT, [kl.Z(0), kl.X(1)], backend, initial_weights=np.full((2, 2), 0.4))
        rows = torch.tensor(X[:1], dtype=torch.float32, requires_grad=True)
        out = layer(rows)
        out.mean().backward()
        return torch.cat([part.detach().ravel() for part in (out, rows.grad, layer.weights.grad)])

    backend = SIMULATORS.get(name) or request.getfixturevalue(name)
    np.testing.assert_allclose(results(backend), results(None), atol=0.4 if name == "device" else 0.002)


def test_a_reservoir_past_the_budget_sends_nothing(device):
    backend = replace(device, budget=7 * device.shots)
    reservoir = kl.Reservoir(2, n_times=2, memory=1, backend=backend, random_state=0).fit(X[:, :1])
    with pytest.raises(kl.LimitError, match="needs 10 circuits"):
        reservoir.transform(X[:5, :1])
    assert backend.spent == 0


@pytest.mark.parametrize("name", ["variational regressor", "kernel regressor"])
def test_a_moved_model_sends_what_it_says_with_mitigation_and_parts(name, device):
    backend = kl.Mitigated(replace(device, shots=100, parts=2), calibration_shots=200)
    model = fitted(MODELS[name]()).set_params(backend=backend)
    stated = 0
    for _ in "first", "second":
        stated += model.cost(1).shots
        with warnings.catch_warnings(action="ignore", category=kl.MovingWarning):
            model.predict(X[:1])
        assert backend.spent == stated


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_a_moved_model_trains_on_from_what_it_was_predicting(method):
    model = fitted(MODELS["variational regressor"]())
    expected, misreading = (
        model.predict(X),
        kl.Simulator(noise=kl.NoiseModel().with_readout_error(0.02, 0.35)),
    )
    model.set_params(backend=misreading, warm_start=True, optimizer="adam", learning_rate=1e-9)
    for _ in range(2):
        np.testing.assert_allclose(getattr(model, method)(X, targets(model)).predict(X), expected, atol=1e-6)
    assert model.fitted_on_ == misreading


@pytest.mark.parametrize("layout", [(0, 1), (3, 4)])
def test_a_deployment_keeps_to_the_back_ends_layout(layout, device):
    model = fitted(MODELS["variational regressor"]())
    model.set_params(backend=kl.Mitigated(backend := replace(device, layout=layout)))
    result = kl.deployment(model, X, targets(model), hardware=device.backend)
    assert sorted(result.qubits) == list(layout)
    assert result.circuits == model.cost(len(X)).circuits and backend.spent == 0


@pytest.mark.parametrize("coupling", [kl.X(0) @ kl.X(1), kl.X(0) + kl.X(1)], ids=["joined", "apart"])
def test_the_entanglement_of_an_evolution_is_seen(coupling):
    evolution = kl.Circuit(3).evolve(coupling + kl.Z(0) + kl.Z(1) + kl.Z(2), 1.0)
    kernel = kl.ProjectedKernel(kl.Circuit(3).append(kl.feature_maps.angle(2), [0, 1]) + evolution)
    reservoir = Pipeline([("features", kl.Reservoir(evolution=evolution)), ("line", Ridge())])
    for model in kl.KernelRegressor(kernel), reservoir:
        assert has_entanglement(fitted(model)) == (len(coupling.terms) == 1)


@pytest.mark.parametrize("holder", ["backend", "kernel__backend"])
def test_studies_and_the_command_keep_a_models_mitigation(holder, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = MODELS["kernel regressor"]().set_params(**{holder: kl.Mitigated(kl.Simulator(), flips=1)})
    expected, score = fitted(model).predict(X), model.score(X, y := targets(model))
    assert kl.robustness(model, X, y, shots=[], noise=[]).exact == pytest.approx(score)
    result = kl.deployment(model, X, y, hardware=device.backend)
    assert result.table["score"].iloc[-1] == pytest.approx(score)
    kl.save(model, "model.ketl")
    pd.DataFrame(X, columns=["height", "girth"]).to_csv("trees.csv", index=False)
    assert main(f"predict model.ketl trees.csv -o out.csv --shots {SHOTS}".split()) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, atol=0.02)


def test_a_projected_kernel_affords_both_sides_before_it_sends_one(device):
    backend = replace(device, budget=11 * device.shots)
    with pytest.raises(kl.LimitError, match="needs 12 circuits"):
        kl.ProjectedKernel(kl.feature_maps.iqp(2), backend=backend)(X[:2], X[2:4])
    assert backend.spent == 0


def test_ridge_regression_predicts_what_it_fitted_on_a_kernel_with_negative_eigenvalues():
    rows = np.random.default_rng(0).uniform(0.2, 2, (12, 2))
    y, backend = np.sin(rows.sum(axis=1)), kl.Mitigated(kl.Simulator(), flips=1)
    kernel = kl.FidelityKernel(kl.feature_maps.iqp(2), backend=backend)
    model = kl.KernelRegressor(kernel, alpha=0.01).fit(rows, y)
    values, vectors = np.linalg.eigh(model.kernel_(rows, rows.copy()))
    assert values[0] < -0.01
    shares = np.maximum(values, 0) / (np.maximum(values, 0) + 0.01)
    expected = y.mean() + vectors * shares @ vectors.T @ (y - y.mean())
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-9)


def test_a_seed_changes_a_devices_samples_and_not_the_circuit_that_was_rehearsed(device):
    circuit = kl.ansatze.strongly_entangling(5, 3)
    sent = {kl.compile(circuit, kl.Z(0), replace(device, seed=seed)).explain() for seed in (None, 1, 2)}
    assert len(sent) == 1


def test_a_device_is_found_by_name_but_never_by_a_file(device, tmp_path):
    named = replace(device, backend="FakeManila")
    assert kl.compile(kl.Circuit(1).x(0), kl.Z(0), named)() < -0.7
    with pytest.raises(kl.KetlearnError, match="no fake device 'Manilla'"):
        kl.QiskitBackend("Manilla")
    kl.save(named, tmp_path / "device.ketl")
    loaded = kl.load(tmp_path / "device.ketl")
    for copy in loaded, replace(loaded, shots=5), pickle.loads(pickle.dumps(loaded)):
        with pytest.raises(kl.KetlearnError, match="Attach one"):
            kl.compile(kl.Circuit(1), kl.Z(0), copy)


def test_the_command_uses_a_saved_forecaster(device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ketlearn.cli.tables.sources.BLOCK_CELLS", 1)
    monkeypatch.setattr("ketlearn.cli.tables.sources.FEWEST_BLOCK_ROWS", 7)
    level = np.sin(np.arange(61) / 3)
    table = pd.DataFrame({"level": level[:-1], "next": level[1:]})
    reservoir = kl.Reservoir(evolution=CIRCUIT.bind([1, 2], np.ones(4)), n_times=1, memory=3)
    model = Pipeline([("features", reservoir), ("line", Ridge(0.01))])
    kl.save(model.fit(table[["level"]][:40], table["next"][:40]), "model.ketl")
    table[40:].to_csv("later.csv", index=False)
    expected = model.predict(table[["level"]][40:])

    def miss(flags):
        assert main(f"predict model.ketl later.csv -o out.csv {flags}".split()) == 0
        return np.abs(pd.read_csv("out.csv")["prediction"] - expected).max()

    assert miss("") < 1e-12 < miss(f"--shots {SHOTS}") < 0.01 < miss("--hardware FakeManila")
    for study in "robustness --repeats 1", "deployment --hardware FakeManila":
        assert main(f"{study} model.ketl later.csv -t next".split()) == 0
        assert f"{model.score(table[['level']][40:], table['next'][40:]):.3f}" in capsys.readouterr().out


def test_ridge_regression_warns_where_its_coefficients_magnify_shots():
    rows = np.random.default_rng(0).uniform(0, 2, (80, 3))
    y, sampled = np.sin(rows.sum(axis=1)), kl.Simulator(shots=1000, seed=0)
    model = kl.KernelRegressor(kl.FidelityKernel(kl.feature_maps.iqp(3)), random_state=0).fit(rows, y)
    with pytest.warns(kl.MovingWarning, match="scatters by about") as caught:
        found = model.set_params(backend=sampled).predict(rows)
    stated = float(re.search(r"about (\S+),", str(caught[0].message))[1])
    assert np.std(found - y) == pytest.approx(stated, rel=0.25)
    with warnings.catch_warnings(action="error"):
        assert model.fit(rows, y).score(rows, y) > 0.9


def test_a_calibration_that_no_memory_holds_is_refused(device):
    backend = kl.Mitigated(replace(device, shots=10, budget=None), calibration_shots=10**13)
    with pytest.raises(kl.LimitError, match="calibration"):
        kl.compile(kl.Circuit(1), kl.Z(0), backend)()


def test_a_newcomers_slips_are_named():
    with pytest.raises(kl.KetlearnError, match="class Simulator; call it"):
        kl.compile(CIRCUIT, kl.Z(0), kl.Simulator)
    with pytest.raises(AttributeError, match="called 'cnot'"):
        kl.Circuit(2).CNOT(0, 1)
