"""A fitted model on other noise than it was fitted under."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ketlearn as kl
from ketlearn.estimators import moving
from ketlearn.estimators.moving import MovingWarning, undoing

pytestmark = pytest.mark.filterwarnings("error::ketlearn.estimators.moving.MovingWarning")

X = np.random.default_rng(0).uniform(-0.9, 0.9, (40, 2))
y = np.sin(X[:, 0]) + 0.5 * X[:, 1]
# It takes each <P> to 0.7 <P> + 0.2, which a scale and a bias undo exactly.
MISREADING = kl.Simulator(noise=kl.NoiseModel().with_readout_error(0.05, 0.25))
CIRCUIT = kl.feature_maps.angle(2, "Y") + kl.ansatze.real_amplitudes(2, 1)
MODELS = {
    "variational": lambda: kl.VariationalRegressor(CIRCUIT, kl.Z(0), max_iter=5, random_state=0),
    "default variational": lambda: kl.VariationalRegressor(max_iter=2, random_state=0),
    "default kernel": lambda: kl.KernelRegressor(alpha=0.01),
    "landmarks": lambda: kl.KernelRegressor(alpha=0.01, landmarks=8, random_state=0),
    "projected": lambda: kl.KernelRegressor(kl.ProjectedKernel(kl.feature_maps.iqp(2)), 0.01),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def reloaded(model, folder):
    kl.save(model, folder / "model.ketl")
    return kl.load(folder / "model.ketl")


@pytest.fixture
def device(tmp_path):
    manila = pytest.importorskip("qiskit_ibm_runtime.fake_provider").FakeManilaV2()
    return lambda **settings: kl.QiskitBackend(
        manila, 100, folder=tmp_path, verbose=False, seed=0, **settings
    )


@each_model
def test_misreading_is_undone_for_one_row_or_many_and_after_saving(make, tmp_path):
    model = make().fit(X, y)
    exact = model.predict(X)
    model.set_params(backend=MISREADING)
    for each in model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)):
        assert_allclose(each.predict(X[:1]), exact[:1], atol=1e-6)
        assert_allclose(each.predict(X), exact, atol=1e-6)
    assert np.abs(model.set_params(recalibrate=False).predict(X) - exact).max() > 0.05
    assert_array_equal(model.set_params(backend=None, recalibrate=True).predict(X), exact)


@each_model
def test_a_model_that_was_fitted_under_noise_is_corrected_towards_that_noise(make, tmp_path):
    model = make().set_params(backend=MISREADING).fit(X, y)
    expected = model.predict(X)
    assert_allclose(reloaded(model.set_params(backend=None), tmp_path).predict(X), expected, atol=1e-6)


def test_entries_of_pairs_are_corrected():
    """Depolarising of both qubits together takes each entry to a * entry + (1 - a) / 4."""
    model = kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.zz(2), 0.3), C=10).fit(X, y > 0.3)
    exact = model.decision_function(X)
    model.set_params(backend=kl.Simulator(noise=kl.NoiseModel().after(kl.Channel.depolarizing(0.4, 2))))
    assert_allclose(model.decision_function(X), exact, atol=1e-6)
    assert len(set(model.set_params(recalibrate=False).predict(X))) == 1


def test_training_on_the_new_back_end_ends_the_correction():
    model = MODELS["variational"]().fit(X, y).set_params(backend=MISREADING)
    for train in model.partial_fit, model.set_params(warm_start=True).fit:
        train(X, y)
        assert_array_equal(model.predict(X), model.set_params(recalibrate=False).predict(X))
        model.set_params(recalibrate=True, backend=None)
    finished = MODELS["variational"]().fit(X, y).set_params(backend=MISREADING)
    assert finished.resume(X, y).fitted_on_.noise is None
    assert finished.set_params(max_iter=6).resume(X, y).fitted_on_.noise == MISREADING.noise


def test_edited_weights_are_calibrated_afresh():
    damped = kl.Simulator(noise=kl.Channel.amplitude_damping(0.1))
    model, twin = (MODELS["variational"]().fit(X, y).set_params(backend=damped) for _ in range(2))
    model.predict(X)
    for each in model, twin:
        each.weights_ += 1
    assert_array_equal(model.predict(X), twin.predict(X))


@pytest.mark.parametrize("rows", [X[:1], X], ids=["one row", "many"])
def test_a_variational_file_holds_no_training_value(rows, tmp_path):
    model = MODELS["variational"]().fit(rows, y[: len(rows)]).set_params(backend=MISREADING)
    model.predict(rows)
    kl.save(model, tmp_path / "model.ketl")
    with zipfile.ZipFile(tmp_path / "model.ketl") as archive:
        kept = b"".join([*map(archive.read, archive.namelist()), pickle.dumps(model)])
    assert not any(value.tobytes() in kept or str(value).encode() in kept for value in rows.flat)


@pytest.mark.parametrize("name", ["variational", "default kernel"])
def test_a_file_without_the_new_fields_can_be_moved(name, tmp_path):
    kl.save(model := MODELS[name]().fit(X, y), path := tmp_path / "model.ketl")
    dropped = {"fitted_on", "input_moments", "support_readings", "recalibrate"}
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            data = new.read(name)
            if name == "model.json":
                assert b"fitted_on" in data
                data = json.dumps(
                    json.loads(data, object_hook=lambda o: {k: v for k, v in o.items() if k not in dropped})
                )
                assert "fitted_on" not in data
            old.writestr(name, data)
    assert_allclose(kl.load(path).set_params(backend=MISREADING).predict(X), model.predict(X), atol=1e-6)


def test_probes_keep_to_the_domain_of_the_angles():
    circuit = kl.Circuit(1)
    circuit.ry(np.arccos(circuit.inputs()) + circuit.weights(), 0)
    model = kl.VariationalRegressor(circuit, max_iter=2, random_state=0).fit(X[:, :1], y)
    exact = model.predict(X[:, :1])
    assert_allclose(model.set_params(backend=MISREADING).predict(X[:, :1]), exact, atol=1e-6)


@each_model
def test_outputs_that_are_only_noise_bring_a_warning(make):
    model = make().fit(X, y).set_params(backend=kl.Simulator(1000, kl.Channel.depolarizing(1), seed=0))
    with pytest.warns(MovingWarning, match="mostly noise"):
        assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_coefficients_that_magnify_a_little_scatter_bring_a_warning(kind):
    kernel, rough = kind(kl.feature_maps.zz(2), bandwidth=0.3), y + 0.3 * np.cos(np.arange(40) ** 2)
    steady, frail = (kl.KernelRegressor(kernel, alpha).fit(X, rough) for alpha in (1.0, 1e-7))
    backend = kl.Simulator(10_000, MISREADING.noise, seed=0)
    assert steady.set_params(backend=backend).score(X, y) > 0.7
    with pytest.warns(MovingWarning, match="mostly noise"):
        assert frail.set_params(backend=backend).score(X, y) < 0.3


def test_scatter_never_turns_an_output_upside_down():
    rng = np.random.default_rng(0)
    correct = undoing(rng.uniform(-1, 1, (32, 20)), rng.normal(0, 0.1, (32, 20)))
    assert (correct(np.ones(20)) > correct(np.zeros(20))).all()


def test_the_line_is_found_under_scatter_and_a_steady_column_gets_no_wild_slope():
    rng = np.random.default_rng(0)
    expected = np.column_stack([rng.uniform(-1, 1, 32), rng.normal(0, 1e-4, 32), np.ones(32)])
    correct = undoing(expected, 0.6 * expected + 0.1 + rng.normal(0, 0.02, expected.shape))
    assert_allclose(correct(0.6 * expected + 0.1), expected, atol=0.03)
    assert (np.abs(correct(np.ones(3)) - correct(np.zeros(3))) < 2).all()


@pytest.mark.parametrize(("name", "settings"), [("variational", 1), ("default kernel", 2), ("projected", 3)])
def test_a_device_is_calibrated_once_at_the_stated_cost(name, settings, device):
    model, backend = MODELS[name]().fit(X, y), device()
    assert model.set_params(backend=backend).cost(3) == (35 * settings, 3500 * settings)
    first = model.predict(X[:3])
    assert backend.spent == 3500 * settings
    assert model.cost(1).shots == 100 * settings
    model.predict(X[:1])
    assert backend.spent == 3600 * settings
    assert_array_equal(model.set_params(backend=device()).predict(X[:3]), first)


def test_the_cost_counts_mitigation_too(device):
    model = MODELS["projected"]().fit(X, y)
    model.set_params(backend=kl.Mitigated(backend := device(), calibration_shots=200))
    stated = model.cost(2)
    model.predict(X[:2])
    assert backend.spent == stated.shots == (34 * 3 + 4) * 100


def test_the_calibration_keeps_within_the_budget(device):
    model = MODELS["variational"]().fit(X, y)
    model.set_params(backend=(backend := device(budget=1200))).predict(X[:3])
    assert backend.spent == 1100
    with pytest.warns(MovingWarning, match="no room for a calibration"):
        model.set_params(backend=(backend := device(budget=300))).predict(X[:3])
    assert backend.spent == 300
    with pytest.raises(kl.LimitError, match="budget"):
        model.set_params(backend=(backend := device(budget=3900))).predict(X)
    assert backend.spent == 0


def test_a_restart_with_a_larger_budget_pays_for_no_row_again(device):
    model = MODELS["variational"]().fit(X, y)
    first = model.set_params(backend=device(budget=1100, run="tight")).predict(X[:3])  # with 8 probes
    assert_array_equal(model.set_params(backend=device(budget=1100, run="tight")).predict(X[:3]), first)
    model.set_params(backend=(backend := device(budget=10_000, run="tight"))).predict(X[:3])
    assert backend.spent == 1100 + 3200


@pytest.mark.parametrize("mitigated", [False, True])
def test_a_kernel_that_takes_turns_is_afforded_as_a_whole(mitigated, device):
    model = kl.KernelRegressor(alpha=0.01).fit(np.tile(X, 3) ** np.arange(1, 7), y)
    needed = 100 * (2 * 2 + 2 * 2 * mitigated)  # two turns, each of two settings and a readout calibration
    backend = device(budget=needed - 1)
    model.set_params(backend=kl.Mitigated(backend, calibration_shots=100) if mitigated else backend)
    assert model.set_params(recalibrate=False).cost(1).shots == needed
    with pytest.raises(kl.LimitError, match="budget"):
        model.predict(np.zeros((1, 6)))
    assert backend.spent == 0


def test_the_cost_is_right_where_rows_share_a_circuit(tmp_path):
    wide = pytest.importorskip("qiskit_ibm_runtime.fake_provider").FakeGuadalupeV2()
    backend = kl.QiskitBackend(wide, 100, parts=2, folder=tmp_path, verbose=False, seed=0)
    model = MODELS["variational"]().fit(X, y).set_params(backend=backend)
    stated = model.cost(3)
    model.predict(X[:3])
    assert backend.spent == stated.shots == (2 + 16) * 100


def test_recalibrate_must_be_a_flag():
    with pytest.raises(kl.KetlearnError, match="recalibrate must be True or False"):
        kl.KernelRegressor(recalibrate="no").fit(X, y)


def test_moving_again_does_not_compile_for_the_first_back_end_again(monkeypatch):
    model, compiled_for = MODELS["variational"]().fit(X, y), []
    exact, compile = model.predict(X), moving.compile
    monkeypatch.setattr(moving, "compile", lambda *given: compiled_for.append(given[-1]) or compile(*given))
    for chance in 0.1, 0.2:
        model.set_params(backend=kl.Simulator(noise=kl.NoiseModel().with_readout_error(chance)))
        assert_allclose(model.predict(X), exact, atol=1e-9)
    assert sum(backend is model.fitted_on_ for backend in compiled_for) == 1
