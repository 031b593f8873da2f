"""The reservoir and the two classical transformers of sequences."""

import pickle
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import ketlearn as kl
from ketlearn.simulate.segments import recurrence

SERIES = np.random.default_rng(0).normal(3, 2, (60, 3))
PAULI_X, PAULI_Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
DAMPING = [np.diag([1, np.sqrt(0.9)]), np.array([[0, np.sqrt(0.1)], [0, 0]])]
NOISE = kl.NoiseModel().after(kl.Channel.amplitude_damping(0.1)).with_readout_error(0.1, 0.02)
SMALL = {"n_qubits": 3, "n_times": 2, "warm_up": 7, "random_state": 0}
MODELS = {
    "exact": kl.Reservoir(**SMALL),
    "noisy": kl.Reservoir(**SMALL, backend=kl.Simulator(noise=NOISE)),
    "rewound": kl.Reservoir(**SMALL, memory=3),
    "echo": kl.EchoStateNetwork(9, leak_rate=0.6, random_state=0),
    "lags": kl.Lags(4),
}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)


def by_hand(model, series, inputs=1, noisy=False):
    """The whole density matrix, with no part of ketlearn."""
    n, pairs = model.n_qubits, list(combinations(range(model.n_qubits), 2))

    def on(matrix, *qubits):
        return reduce(np.kron, [matrix if q in qubits else np.eye(2) for q in range(n)])

    def damped(state, qubits):
        for q in qubits if noisy else ():
            state = sum(on(k, q) @ state @ on(k, q).T for k in DAMPING)
        return state

    hamiltonian = sum(model.couplings_[pair] * on(PAULI_X, *pair) for pair in pairs)
    hamiltonian += sum(model.fields_[q] * on(PAULI_Z, q) for q in range(n))
    matrix = expm(-1j * hamiltonian * model.time / model.n_times)
    sign = np.diag([1 - 2 * 0.1, 2 * 0.02 - 1]) if noisy else PAULI_Z
    read = [on(sign, q) for q in range(n)] + [on(sign, *pair) for pair in pairs]
    scores = np.vstack([np.zeros((model.warm_up, series.shape[1])), (series - model.center_) / model.scale_])
    scores = np.pad(scores, [(0, 0), (0, -series.shape[1] % inputs)])
    state, found, kept = on(np.diag([1, 0]), *range(n)), [], 2 ** (n - inputs)
    for angles in np.pi / 2 + np.arctan(model.input_scale * scores.reshape(-1, inputs)):
        fresh = reduce(np.kron, [[np.cos(angle / 2), np.sin(angle / 2)] for angle in angles])
        rest = np.einsum("aiaj->ij", state.reshape(2**inputs, kept, 2**inputs, kept))
        state = damped(np.kron(np.outer(fresh, fresh), rest), range(inputs))
        for _ in range(model.n_times):
            state = damped(matrix @ state @ matrix.conj().T, range(n))
            found += [np.vdot(each, state).real for each in read]
    return np.reshape(found, (len(scores), -1))[model.warm_up :]


@pytest.mark.parametrize(
    ("n_qubits", "columns", "inputs", "noisy"),
    [
        (2, 1, 1, False),
        (6, 1, 1, False),
        (6, 3, 3, False),
        (5, 3, 2, False),
        (3, 1, 1, True),
        (4, 3, 2, True),
    ],
)
def test_it_equals_a_density_matrix_by_hand(n_qubits, columns, inputs, noisy):
    backend, X = kl.Simulator(noise=NOISE) if noisy else None, SERIES[:12, :columns]
    model = kl.Reservoir(n_qubits, n_times=3, warm_up=4, backend=backend, random_state=1)
    close(model.fit_transform(X), by_hand(model, X, inputs, noisy))


@pytest.mark.parametrize("limit", ["NUMBERS_PER_BLOCK", "MOST_READER_NUMBERS"])
@pytest.mark.parametrize("each_row", ["step", "series"])
def test_blocks_and_routes_change_nothing(monkeypatch, limit, each_row):
    model = kl.Reservoir(**SMALL, each_row=each_row, summary="all")
    expected = model.fit_transform(SERIES)
    monkeypatch.setattr(recurrence, limit, 200)
    close(model.fit_transform(SERIES), expected)


@pytest.mark.parametrize(("memory", "columns"), [(1, 5), (1, 1), (6, 1)])
def test_a_memory_gives_what_its_circuits_do(memory, columns):
    model = kl.Reservoir(3, n_times=2, memory=memory, each_row="series", summary="all", random_state=0)
    X = np.random.default_rng(0).normal(size=(2, 7, columns))
    close(model.fit_transform(X), model.set_params(backend=kl.Simulator(noise=kl.NoiseModel())).transform(X))


@pytest.mark.parametrize("noisy", [False, True])
def test_memory_runs_only_the_latest_steps(noisy):
    backend = kl.Simulator(noise=NOISE) if noisy else None
    model = kl.Reservoir(4, n_times=2, memory=3, warm_up=0, backend=backend, random_state=0)
    features = model.fit_transform(SERIES[:9])
    close(features[7], by_hand(model, SERIES[5:8], 2, noisy)[-1])
    close(features[0], by_hand(model, np.vstack([model.center_, model.center_, SERIES[0]]), 2, noisy)[-1])


@pytest.mark.parametrize("lossy", [False, True])
def test_an_evolution_of_ones_own_equals_its_circuit(lossy):
    evolution = kl.Circuit(3).rx([0.3, 0.5, 0.9], range(3)).cnot(0, 1).rz(0.4, 1).cnot(1, 2).ry(0.7, 1)
    if lossy:
        evolution.channel(kl.Channel.amplitude_damping(0.2), 1).reset(2)
    model = kl.Reservoir(evolution=evolution, correlations=False, warm_up=0, scale_features=False)
    features, angles = model.fit_transform(SERIES[:5, :1]), np.pi / 2 + np.arctan(0.5 * SERIES[:5, :1].T)
    close(features[-1:, -3:], kl.compile(model.circuit(5), [kl.Z(0), kl.Z(1), kl.Z(2)])(angles))


@pytest.mark.parametrize("name", ["exact", "noisy", "rewound"])
def test_shots_are_unbiased_with_a_devices_spread(name):
    model, X = clone(MODELS[name]), np.random.default_rng(0).normal(size=(400, 1))
    exact, noise = model.fit_transform(X), NOISE if name == "noisy" else None
    model.set_params(backend=kl.Simulator(shots=500, noise=noise, seed=0))
    errors = ((sampled := model.transform(X)) - exact) / np.sqrt((1 - exact**2) / 500)
    assert abs(errors.mean()) < 0.06 and abs(errors.std() - 1) < 0.05
    assert np.abs(np.corrcoef(errors.T)[:6, 6:]).max() < 0.2  # each time has shots of its own
    assert np.array_equal(model.fit_transform(X), sampled)


def test_a_device_needs_a_memory():
    aer, X = pytest.importorskip("qiskit_aer"), SERIES[:3, :1]
    model = kl.Reservoir(
        2, n_times=2, backend=kl.QiskitBackend(aer.AerSimulator(), 4000, seed=0), random_state=0
    )
    with pytest.raises(kl.KetlearnError, match="memory="):
        model.fit(X)
    found = model.set_params(memory=2).fit_transform(X)
    assert np.abs(found - model.set_params(backend=None).transform(X)).max() < 0.07


def test_the_network_and_the_lags_follow_their_definitions():
    model, state = clone(MODELS["echo"]).set_params(warm_up=0), np.zeros(9)
    for row, found in zip(SERIES, model.fit_transform(SERIES), strict=True):
        drive = (row - model.center_) / model.scale_ @ model.input_weights_ + model.biases_
        close(found, state := 0.4 * state + 0.6 * np.tanh(drive + state @ model.weights_))
    assert np.isclose(np.abs(np.linalg.eigvals(model.weights_)).max(), 0.9)
    frame = pd.DataFrame(SERIES, columns=list("abc"))
    lags = kl.Lags(3).set_output(transform="pandas").fit_transform(frame)
    assert lags["b_lag2"][2:].equals(frame["b"].shift(2)[2:])


@pytest.mark.parametrize("start", [0, 30])
def test_it_never_looks_ahead(model, start):
    X = SERIES[start:]
    features = model.fit(SERIES[:30]).transform(X)
    for cut in 1, 2, 20:
        close(model.transform(X[:cut]), features[:cut])
        close(model.transform(np.vstack([X[:cut], 1e6 * X[cut:]]))[:cut], features[:cut])


def test_without_scaling_even_a_fit_never_looks_ahead():
    model, changed = kl.Reservoir(**SMALL, scale_features=False), np.vstack([SERIES[:5], -SERIES[5:]])
    close(model.fit_transform(changed)[:5], model.fit_transform(SERIES)[:5])


@pytest.mark.parametrize(
    "X", [SERIES, SERIES[:, :1] > 3, np.arange(60)[:, None] % 5], ids=["real", "bits", "saw"]
)
def test_the_test_part_goes_on_from_the_training_part(model, X):
    training = model.fit_transform(X[:40])
    whole = model.transform(X)
    close(whole[:40], training)
    for each in model, model, clone(model).fit(X[:40]), pickle.loads(pickle.dumps(model)):
        close(each.transform(X[40:]), whole[40:])
    for t in range(40, 50):
        close(model.transform(X[t : t + 1]), whole[t : t + 1])
        model.partial_fit(X[t : t + 1])


def test_many_series_each_start_from_rest(model):
    cube = SERIES.reshape(6, 10, 3)
    alone = clone(model).set_params(carry_state=False).fit(SERIES)
    each = np.array([alone.transform(series) for series in cube])
    for summary, expected in ("last", each[:, -1]), ("mean", each.mean(axis=1)), ("all", each.reshape(6, -1)):
        close(model.set_params(each_row="series", summary=summary).fit_transform(cube), expected)
        assert len(set(model.get_feature_names_out())) == model.n_features_out_ == expected.shape[1]
    close(model.fit_transform(cube[:, :, 0]), model.fit_transform(cube[:, :, :1]))
    assert model.set_params(summary="last").fit_transform(cube[:, :1]).shape == each[:, 0].shape


def test_pipelines_forecast_and_classify():
    wave = kl.datasets.mackey_glass(601, random_state=0)
    pipeline = make_pipeline(kl.Reservoir(4, random_state=0), Ridge(1e-4))
    assert cross_val_score(pipeline, wave[:-1], wave[1:, 0], cv=TimeSeriesSplit(3)).min() > 0.99
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    X = np.sin(np.outer(0.5 + y, np.arange(15)) + rng.uniform(0, 7, (120, 1)))
    reservoir = kl.Reservoir(4, each_row="series", summary="mean", random_state=0)
    assert cross_val_score(make_pipeline(reservoir, RidgeClassifier(1e-4)), X, y, cv=2).min() > 0.95


def test_it_saves_and_loads_in_a_pipeline(model, tmp_path):
    pipeline = make_pipeline(model, Ridge()).fit(SERIES[:40], SERIES[1:41, 0])
    kl.save(pipeline, tmp_path / "model.ketl")
    loaded = kl.load(tmp_path / "model.ketl")
    for X in SERIES[40:], SERIES:
        close(loaded.predict(X), pipeline.predict(X))


def test_pandas_goes_in_and_comes_out():
    series = pd.Series(SERIES[:, 0], pd.date_range("2020", periods=60), name="level")
    model = kl.Reservoir(2, n_times=2).set_output(transform="pandas")
    features = model.fit_transform(series)
    assert features.index.equals(series.index) and list(model.feature_names_in_) == ["level"]
    assert list(features) == ["Z0_t1", "Z1_t1", "Z0Z1_t1", "Z0_t2", "Z1_t2", "Z0Z1_t2"]
    with pytest.raises(kl.KetlearnError, match="order of time"):
        model.transform(series[::-1])


def test_odd_columns_work(model):
    X = np.column_stack([np.full(60, 7.0), np.arange(60) % 20 == 3, SERIES[:, 0]])
    X[50, 2] = 1e300
    features = model.fit_transform(X)
    assert np.isfinite(features).all() and features[:50].std(axis=0).max() > 0.05
    assert np.isfinite(model.fit(X[:1]).transform(X[1:2])).all()


def test_the_units_of_a_column_do_not_matter():
    model = kl.Reservoir(**SMALL)
    close(model.fit_transform(SERIES * [1e-200, 1, 1e200] + [0, 50, 0]), model.fit_transform(SERIES))


@pytest.mark.parametrize(
    ("settings", "X", "words"),
    [
        ({}, [[1.0], [np.nan], [2.0]], "gap .* in row 1.*ffill"),
        ({}, np.empty((0, 1)), "0 sample"),
        ({}, np.ones(5), "Reshape"),
        ({}, np.ones((2, 3, 1)), "each_row"),
        ({"each_row": "series"}, [[1, 2], [1, 2, 3]], "differ in length"),
        ({"each_row": "series"}, np.ones((2, 0, 1)), "at least one step"),
        ({"n_qubits": 1}, SERIES, "n_qubits must"),
        ({"n_qubits": 13}, SERIES, "memory="),
        ({"time": 0}, SERIES, "time must"),
        ({"summary": "first"}, SERIES, "summary must"),
        ({"backend": "aer"}, SERIES, "backend must"),
        ({"evolution": kl.feature_maps.iqp(2)}, SERIES, "no inputs"),
    ],
)
def test_bad_input_is_named_and_leaves_no_fit(settings, X, words):
    model = kl.Reservoir(**settings)
    with pytest.raises(kl.KetlearnError, match=words):
        model.fit(X)
    assert vars(model).keys() == model.get_params().keys()


def not_for_one_series(model):
    names = "check_methods_sample_order_invariance", "check_methods_subset_invariance"
    return dict.fromkeys(names if model.each_row == "step" else (), "Each row depends on those before it.")


@estimator_checks.parametrize_with_checks(
    [
        clone(MODELS[name]).set_params(each_row=row)
        for name in ("exact", "echo", "lags")
        for row in ("step", "series")
    ],
    expected_failed_checks=not_for_one_series,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "set_output_transform_pandas",
        "transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learns_checks_of_names(check):
    getattr(estimator_checks, f"check_{check}")("Reservoir", clone(MODELS["exact"]))
