"""The Born machine, against MMD² from its definition on the naive simulator's probabilities."""

import pickle
from itertools import combinations, product

import naive
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import ketlearn as kl
from ketlearn.backends.noise.model import Wiring
from ketlearn.estimators.generative import controls, machine
from ketlearn.estimators.generative.bits import Bits
from ketlearn.estimators.generative.mmd import Parities
from ketlearn.simulate.iqp.strings import Strings

BANDWIDTHS = [0.7, 1.5]


def chain(n_bits, rows=300, seed=0):
    """Each bit is mostly the one before it."""
    return np.cumsum(np.random.default_rng(seed).random((rows, n_bits)) < 0.15, axis=1) % 2


def kernel(a, b, bandwidth):
    return np.exp(-(a[:, None] != b).sum(axis=2) / (2 * bandwidth**2))


def by_definition(chances, rows, held_out):
    """Held-out rows are not paired with themselves."""
    strings, m, found = np.array(list(product((0, 1), repeat=rows.shape[1]))), len(rows), []
    for s in BANDWIDTHS:
        among = (kernel(rows, rows, s).sum() - held_out * m) / (m * (m - held_out))
        across = (chances @ kernel(strings, rows, s)).mean()
        found.append(chances @ kernel(strings, strings, s) @ chances - 2 * across + among)
    return np.array(found)


def chances_of(model):
    circuit = model.trained_circuit()
    return naive.read(circuit, kl.Probs(circuit.measured))


def layered(n):
    c = kl.Circuit(n)
    w = c.weights(2, n)
    c.ry(w[0], range(n))
    for q in range(n - 1):
        c.cnot(q, q + 1)
    return c.ry(w[1], range(n))


def disguised_iqp(n):
    """With wide gates, shared weights, Clifford gates at its end, and a qubit that is not read."""
    c = kl.Circuit(n + 1).h(range(n + 1))
    w = c.weights(2 * n)
    c.rz(w[:n], range(n))
    for q in range(n - 1):
        c.rzz(w[n + q], q, q + 1).pauli_rot(w[q] * w[-1], "ZZZ", [q, q + 1, n])
    c.h(range(n + 1)).cnot(0, 1).x(2)
    c.measured = list(range(n))[::-1]
    return c


@pytest.fixture
def as_if_wide(monkeypatch):
    for name in "MOST_LISTED_BITS", "MOST_TRAINED_IQP_QUBITS":
        monkeypatch.setattr(machine, name, 0)


MODELS = [{}, {"n_qubits": 7}, {"circuit": layered(5)}, {"circuit": disguised_iqp(5)}]


@parametrize_with_checks([kl.BornMachine(binarize=0.5, max_iter=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("settings", MODELS)
def test_the_loss_and_the_score_of_a_small_model_are_exact(settings):
    X, test = chain(5), chain(5, seed=1)
    model = kl.BornMachine(bandwidths=BANDWIDTHS, max_iter=30, random_state=0, **settings).fit(X)
    assert model.loss_curve_[-1] < 0.7 * model.loss_curve_[0]
    assert model.loss_curve_[-1] == pytest.approx(
        by_definition(chances_of(model), X, False).mean(), abs=1e-13
    )
    np.testing.assert_allclose(model.mmd(test), by_definition(chances_of(model), test, True), atol=1e-13)
    assert model.score(test) == -model.mmd(test).mean()


@pytest.mark.parametrize("settings", MODELS)
def test_random_parities_estimate_the_same_score_and_gradient(settings, request, monkeypatch):
    monkeypatch.setattr(Strings, "usual_count", 32)
    X = chain(5)
    model = kl.BornMachine(bandwidths=BANDWIDTHS, max_iter=0, random_state=0, **settings).fit(X)
    model.weights_ = np.random.default_rng(0).normal(0, 0.5, model.weights_.shape)

    def gradient(calls):
        (run,) = model.set_params(max_iter=1)._runs(model._table(X, None, None, False))
        return np.mean(
            [run.problem.loss_and_gradient(model.weights_.ravel(), None)[1] for _ in range(calls)], 0
        )

    exact = gradient(1)
    request.getfixturevalue("as_if_wide")
    np.testing.assert_allclose(model.mmd(X), by_definition(chances_of(model), X, True), rtol=0.1)
    assert model.score(X) == model.score(X) != -model.mmd(X, random_state=1).mean()
    # Only an IQP circuit draws afresh at each call. With wide gates, a call's parities share their signs.
    calls = 1 if model._iqp() is None else 40
    model.set_params(n_parities=40000 // calls)
    assert np.linalg.norm(gradient(calls) - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_datas_parities(weighted):
    rng = np.random.default_rng(0)
    rows, picks = rng.integers(2, size=(131, 9)), rng.random((50, 9)) < 0.2
    weights = rng.random(131) if weighted else None
    expected = np.average((-1) ** (rows @ picks.T), axis=0, weights=weights)
    np.testing.assert_allclose(
        Bits(rows.astype(np.uint8), weights).parities(csr_array(picks)), expected, atol=1e-14
    )


def test_weights_count_as_repeats():
    X, counts = chain(6, 40), np.arange(40) % 3
    repeated, weighted = (kl.BornMachine(max_iter=10, random_state=0) for _ in range(2))
    repeated.fit(X.repeat(counts, axis=0)), weighted.fit(X, sample_weight=counts)
    np.testing.assert_allclose(repeated.weights_, weighted.weights_, atol=1e-8)


def test_the_start_has_the_datas_means():
    X = chain(30) & chain(30, seed=1)
    model = kl.BornMachine(max_iter=0, random_state=0).fit(X)
    means = kl.compile(model.circuit_, [kl.Z(q) for q in range(30)])(weights=model.weights_)[0]
    reachable = model.weights_[:30] > 0
    assert reachable.sum() > 20
    np.testing.assert_allclose(means[reachable], 1 - 2 * X.mean(axis=0)[reachable], atol=1e-12)


def real_sets(request, name):
    if name == "bars and stripes":
        return np.split(kl.datasets.bars_and_stripes(4000, noise=0, random_state=0)[0] > 0, 2)
    sets = np.load(request.getfixturevalue("shared") / f"wide/iqp/{name}16.npz")
    return sets["train"], sets["test"]


@pytest.mark.parametrize("name", ["bars and stripes", "blobs", "ising"])
def test_on_sixteen_bits_it_agrees_with_the_state_vector_and_beats_two_controls(request, monkeypatch, name):
    train, test = real_sets(request, name)
    monkeypatch.setattr(controls, "RBM_UPDATES", 1), monkeypatch.setattr(controls, "GIBBS_SWEEPS", 1)
    model = kl.BornMachine(max_iter=60, n_parities=300, random_state=0).fit(train)
    table = kl.compare_generators(train, test, model, random_state=0)
    np.testing.assert_array_equal(table.loc["Born machine"], model.mmd(test))
    every, rng = Parities.every(16, model.bandwidths_), np.random.default_rng(0)
    sampled = every.distances(every.estimated_from(model.sample(20000)), every.estimated_from(test))
    np.testing.assert_allclose(sampled, model.mmd(test), atol=1e-3)
    assert (sampled < table.loc[["independent bits", "bit flips"]]).all(axis=None)
    some, targets = Parities.drawn(16, model.bandwidths_, 100, rng).rows, rng.uniform(-1, 1, 300)
    exact = model._estimates(0)[1][0][some @ (1 << np.arange(16)[::-1])]
    sums = model._iqp().sums
    np.testing.assert_allclose(sums.means(model.weights_, some, 2**15, rng)[0], exact, atol=1e-13)
    loss, _ = sums.misfit(model.weights_, some, targets, np.ones(300), 2**15, rng)
    assert loss == pytest.approx(np.sum((exact - targets) ** 2), abs=1e-11)


@pytest.mark.parametrize("widest", [2, 3])
def test_the_bit_flip_control(widest):
    rng = np.random.default_rng(0)
    places = [own for k in range(1, widest + 1) for own in combinations(range(4), k)] + [(0, 1)]
    gates, picks = (
        np.array([[int(q in own) for q in range(4)] for own in places]),
        rng.integers(2, size=(9, 4)),
    )
    control, angles = controls.BitFlips(csr_array(gates)), rng.normal(0, 0.4, len(gates))
    angles[[1, 5]] += np.pi
    targets, shares, along = rng.uniform(-1, 1, 9), rng.random(9), rng.normal(size=len(gates))

    def values(angles):
        return np.prod(np.cos(angles) ** (picks @ gates.T % 2), axis=1)

    def loss(angles):
        return shares @ (values(angles) - targets) ** 2

    found, gradient = control.misfit(angles, csr_array(picks), targets, shares, rng)
    assert (found, gradient @ along) == pytest.approx(
        (loss(angles), naive.slope(loss, angles, along)), abs=1e-8
    )
    sample = control.sample(angles, 40000, rng)
    np.testing.assert_allclose(np.mean((-1) ** (sample @ picks.T), axis=0), values(angles), atol=0.02)


def test_every_control_learns_what_it_can_and_is_drawn():
    X = np.random.default_rng(0).integers(2, size=(2000, 2))[:, [0, 0, 1, 1]]
    model = kl.BornMachine(n_parities=100, random_state=0)
    table = kl.compare_generators(X[:1000], X[1000:], model, n_samples=2000, random_state=0)
    assert (table.drop("independent bits") < 0.2 * table.loc["independent bits"]).all(axis=None)
    ax = kl.plot.generators(table)
    np.testing.assert_array_equal([bar.get_width() for bar in ax.patches], table.T.to_numpy().ravel())
    with pytest.raises(kl.KetlearnError, match="compare_generators"):
        kl.plot.generators(X)


@pytest.mark.parametrize(
    ("n_bits", "settings"), [(5, {}), (40, {"n_parities": 50}), (3, {"backend": kl.Simulator(shots=50)})]
)
def test_a_saved_fit_resumes_to_the_same_bits_on_any_threads(n_bits, settings, tmp_path, monkeypatch):
    def keep(model):
        if model.n_iter_ == 3:
            kl.save(model, tmp_path / "born.ketl")

    X = chain(n_bits)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    whole = kl.BornMachine(max_iter=6, random_state=0, callback=keep, **settings).fit(X)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    loaded = kl.load(tmp_path / "born.ketl")
    with pytest.raises(kl.KetlearnError, match="same rows"):
        loaded.resume(1 - X)
    assert loaded.n_iter_ == 3 and loaded.resume(X).loss_curve_ == whole.loss_curve_
    np.testing.assert_array_equal(loaded.weights_, whole.weights_)


def test_a_circuit_of_ones_own_is_saved_and_pickled(tmp_path):
    X = pd.DataFrame(chain(4), columns=list("abcd")).astype(bool)
    model = kl.BornMachine(layered(4), 1.0, max_iter=3, random_state=0).fit(X)
    kl.save(model, tmp_path / "born.ketl")
    for twin in kl.load(tmp_path / "born.ketl"), pickle.loads(pickle.dumps(model)):
        assert twin.score(X) == model.score(X) and twin.weights_.shape == (2, 4)
        np.testing.assert_array_equal(twin.sample(9), model.sample(9))
    assert (cross_val_score(clone(model), X, cv=2) < 0).all()


def test_pairs_out_of_range_do_not_reach_a_file(tmp_path):
    model = kl.BornMachine(max_iter=0).fit(chain(3))
    model.pairs_ = model.pairs_ + 1
    with pytest.raises(kl.KetlearnError, match="pairs must"):
        kl.save(model, tmp_path / "born.ketl")


class Wrapped:
    """A back end of a user's own."""

    def __init__(self, inner):
        self.exact, self.runner = inner.exact, inner.runner


@pytest.mark.parametrize(
    "backend",
    [None, kl.Simulator(shots=7, seed=0), Wrapped(kl.Simulator()), Wrapped(kl.Simulator(shots=3000, seed=0))],
)
def test_samples_follow_the_circuit_on_any_back_end(backend):
    model = kl.BornMachine(n_qubits=5, max_iter=5, random_state=0).fit(chain(3))
    samples = model.set_params(backend=backend).sample(10000)
    assert samples.shape == (10000, 3) and samples.dtype == np.int8
    np.testing.assert_allclose(np.bincount(samples @ [4, 2, 1]) / 10000, chances_of(model), atol=0.02)


def test_measurements_postselection_and_noise_are_learnt_through():
    c = kl.Circuit(3).h(2)
    c.measure(2, postselect=1)
    c.ry(c.weights(2), [0, 1]).cnot(2, 0)
    X = np.array([[1, 0]] * 3 + [[0, 0]])
    model = kl.BornMachine(c, backend=kl.Simulator(noise=kl.Channel.depolarizing(0.01)), random_state=0).fit(
        X
    )
    samples = model.sample(4000)
    assert len(samples) == 4000 and samples.mean(axis=0) == pytest.approx([0.75, 0], abs=0.03)


def test_a_wide_model_learns_and_is_exported_though_it_cannot_be_sampled():
    X, test = chain(60, 2000), chain(60, 2000, seed=1)
    model = kl.BornMachine(max_iter=0, n_parities=200, random_state=0).fit(X)
    before = model.mmd(test)
    assert (model.set_params(max_iter=40).resume(X).mmd(test) < 0.8 * before).all()
    with pytest.raises(kl.LimitError, match=r"(?s)runs of 60 qubits would need.*trained_circuit"):
        model.sample()
    read = kl.from_qasm(model.trained_circuit().to_qasm())
    assert read.measured == list(range(60))
    expected = kl.compile(model.circuit_, kl.Z(0) @ kl.Z(1))(weights=model.weights_)
    np.testing.assert_allclose(kl.compile(read, kl.Z(0) @ kl.Z(1))(), expected, atol=1e-12)


def ring(n):
    links = tuple((q, (q + 1) % n) for q in range(n))
    gates = (("cz", links), *((name, tuple((q,) for q in range(n))) for name in ("rz", "sx")))
    errors = tuple((name, qubits, 0.01) for name, places in gates for qubits in places)
    return kl.NoiseModel(wiring=Wiring("ring", n, gates, errors, ((0.01, 0.02),) * n, ""))


def test_on_hardware_bits_that_vary_together_are_linked(tmp_path):
    X = (np.random.default_rng(0).random((500, 20)) < 0.3)[:, list(range(20)) * 2]
    model = kl.BornMachine(hardware=ring(50), max_iter=3, random_state=0).fit(X)
    places = np.array(model.hardware_.qubits)[model.pairs_]
    assert len(places) == 39 and set(np.diff(places).ravel() % 50) <= {1, 49}
    assert np.count_nonzero(np.diff(model.pairs_) == 20) >= 18
    depths = np.zeros(40)
    for pair in model.pairs_:
        depths[pair] = depths[pair].max() + 1
    assert depths.max() <= 3
    kl.save(model, tmp_path / "born.ketl")
    np.testing.assert_array_equal(kl.load(tmp_path / "born.ketl").sample(5), model.sample(5))
    with pytest.raises(kl.LimitError, match="needs 40 qubits, but ring has 30"):
        model.set_params(hardware=ring(30)).fit(X)


def test_it_trains_here_and_samples_on_the_device(tmp_path):
    device = pytest.importorskip("qiskit_ibm_runtime.fake_provider").FakeManilaV2()
    backend = kl.QiskitBackend(device, 500, folder=tmp_path, seed=0, verbose=False)
    model = kl.BornMachine(hardware=device, backend=backend, max_iter=20, random_state=0).fit(chain(3))
    assert backend.spent == 0
    samples = model.sample(1200)
    assert backend.spent == 1500 and not np.array_equal(
        samples[:500].sum(axis=0), samples[500:1000].sum(axis=0)
    )
    np.testing.assert_allclose(np.bincount(samples @ [4, 2, 1]) / 1200, chances_of(model), atol=0.1)


@pytest.mark.parametrize("n_bits", [1, 4, 18])
def test_constant_columns_and_a_single_row_are_learnt(n_bits):
    row = np.arange(n_bits)[None] % 2
    model = kl.BornMachine(max_iter=40, n_parities=200, random_state=0).fit(row)
    assert np.mean(model.sample(500) == row) > 0.998


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[0, 1], [0.5, 1]], {}, "holds 0.5 in row 1, column 0.*binarize"),
        ([[1, -1]], {}, "holds -1 in row 0, column 1"),
        ([[0, 256]], {}, "holds 256"),
        ([[0, np.nan]], {"binarize": 0}, "NaN"),
        (np.array([[0, None]]), {}, "NaN"),
        ([["0", "1"]], {}, "strings"),
        ([0, 1], {}, "2D"),
        (np.empty((0, 2)), {}, "0 sample"),
        (np.zeros((2, 2000)), {}, "gates at most"),
        ([[0, 1]], {"binarize": "half"}, "binarize"),
        ([[0, 1]], {"bandwidths": [1, 0]}, "bandwidths must be a positive"),
        ([[0, 1]], {"bandwidths": []}, "empty"),
        ([[0, 1]], {"n_parities": 0}, "n_parities"),
        ([[0, 1]], {"max_iter": 1.5}, "max_iter"),
        ([[0, 1]], {"learning_rate": -1}, "learning_rate"),
        ([[0, 1]], {"initial_weights": [1]}, r"shape \(3,\)"),
        ([[0, 1]], {"n_qubits": 1}, "each needs a qubit"),
        ([[0, 1]], {"circuit": layered(1)}, "only 1 qubits"),
        ([[0, 1]], {"circuit": layered(2), "n_qubits": 3}, "n_qubits is 3"),
        ([[0, 1]], {"circuit": disguised_iqp(3)}, "measures 3"),
        ([[0, 1]], {"circuit": kl.Circuit(2)}, "no weights"),
        ([[0, 1]], {"circuit": kl.feature_maps.angle(2) + layered(2)}, "no inputs"),
    ],
)
def test_bad_input_is_named_and_leaves_no_fit(X, settings, message):
    model = kl.BornMachine(**settings)
    with pytest.raises(kl.KetlearnError, match=message):
        model.fit(X)
    assert not [name for name in vars(model) if name.endswith("_")]
