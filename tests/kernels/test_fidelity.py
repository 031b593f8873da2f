import pickle
import tracemalloc

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit
from sklearn.base import clone

import ketlearn as kl


def naive_gram(circuit, A, B=None, w=()):
    a, b = (np.array([naive.state(circuit, x, w) for x in rows]) for rows in (A, A if B is None else B))
    return abs(a @ b.conj().T) ** 2


def chain_map(n):
    c = kl.Circuit(n)
    x = c.inputs(n)
    for q in range(n):
        c.h(q).rz(x[q], q).ry(x[q], q)
    for q in range(n - 1):
        c.cnot(q, q + 1)
    for q in range(n):
        c.rz(x[q], q)
    return c


def rows(count, width, scale=1.0, seed=0):
    return scale * np.random.default_rng(seed).uniform(-1, 1, (count, width))


@pytest.mark.parametrize("method", ["auto", "statevector", "mps"])
@pytest.mark.parametrize("seed", range(25))
def test_random_maps_equal_the_naive_simulator(seed, method):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, int(rng.integers(1, 7)), int(rng.integers(1, 16)), amplitudes=False)
    A, B, w = rng.normal(size=(5, 3)), rng.normal(size=(3, 3)), rng.normal(size=5)
    k = kl.FidelityKernel(circuit, weights=w, method=method)
    assert_allclose(k(A), naive_gram(circuit, A, w=w), atol=1e-12)
    assert_allclose(k(A, B), naive_gram(circuit, A, B, w), atol=1e-12)


@pytest.mark.parametrize("axis", "XY")
def test_a_product_state_has_the_closed_form(axis):
    A = rows(300, 200, 0.2)
    k = kl.FidelityKernel(kl.feature_maps.angle(200, axis), bandwidth=1.5)
    assert "product of 200" in k.explain()
    assert_allclose(k(A), np.prod(np.cos(0.75 * (A[:, None] - A)) ** 2, axis=2), rtol=1e-11)


@pytest.mark.parametrize(
    "circuit", [chain_map(12), kl.feature_maps.zz(12, 2, "linear"), kl.feature_maps.iqp(12, 1, "circular")]
)
def test_matrix_products_equal_state_vectors_across_tiles(circuit):
    A = rows(270, 12, 0.3)
    chained, dense = (kl.FidelityKernel(circuit, method=m) for m in ("mps", "statevector"))
    gram = chained(A)
    assert_allclose(gram, dense(A), rtol=1e-9)
    assert_array_equal(gram, gram.T)
    assert_allclose(chained(A[:7], A), gram[:7], rtol=1e-10)


def test_sixteen_qubits_equal_the_naive_simulator():
    A = rows(4, 16)
    assert_allclose(kl.FidelityKernel(chain_map(16))(A), naive_gram(chain_map(16), A), rtol=1e-9)


def test_tiny_entries_keep_their_relative_accuracy():
    """One IQP layer's overlap is the partition function of an Ising chain."""
    A, spins = rows(2, 500, 1.5), np.array([1, -1])
    fields, couplings = A[0] - A[1], A[0, :-1] * A[0, 1:] - A[1, :-1] * A[1, 1:]
    sums = np.exp(0.5j * fields[0] * spins) / 2
    for field, coupling in zip(fields[1:], couplings, strict=True):
        sums = sums @ np.exp(0.5j * spins * (coupling * spins[:, None] + field)) / 2
    assert abs(sums.sum()) ** 2 < 1e-100
    assert_allclose(
        kl.FidelityKernel(kl.feature_maps.iqp(500, 1, "linear"))(A)[0, 1], abs(sums.sum()) ** 2, rtol=1e-9
    )


def test_a_wide_zz_map_equals_the_window_in_which_two_rows_differ():
    A = np.tile(rows(1, 100), (5, 1))
    A[:, 48:51] += rows(5, 3, 0.3, seed=1)
    expected = naive_gram(kl.feature_maps.zz(11, 2, "linear"), A[:, 44:55])
    assert expected[0, 1] > 1e-3
    assert_allclose(kl.FidelityKernel(kl.feature_maps.zz(100, 2, "linear"))(A), expected, rtol=1e-9)


def test_shuffled_qubits_are_put_back_in_line():
    shuffled = kl.Circuit(40).append(chain_map(40), np.random.default_rng(0).permutation(40))
    A = rows(5, 40, 0.2)
    assert_allclose(kl.FidelityKernel(shuffled)(A), kl.FidelityKernel(chain_map(40))(A), rtol=1e-10)


@pytest.mark.parametrize("max_bond", [None, 2**30])
def test_too_much_entanglement_is_refused_with_its_size(max_bond):
    with pytest.raises(kl.LimitError, match=r"bond dimension .* of memory a row"):
        kl.FidelityKernel(kl.feature_maps.zz(60), max_bond=max_bond)(rows(2, 60))


def test_bonds_that_the_gate_count_overstates_are_found():
    """Many turns on each pair of qubits need a bond of 4 at most, however many they are."""
    c, A = kl.Circuit(14), rows(4, 14)
    x = c.inputs(14)
    for q in [*range(0, 13, 2), *range(1, 13, 2)]:
        for _ in range(4):
            c.rxx(x[q], q, q + 1).ry(x[q], q).rzz(x[q + 1], q, q + 1).ry(0.4, q + 1)
    k = kl.FidelityKernel(c, method="mps")
    assert_allclose(k(A), naive_gram(c, A), atol=1e-12)
    assert k.truncation_error(A).max() < 1e-12


def test_truncation_is_on_request_and_within_its_bound():
    circuit, A = kl.feature_maps.iqp(8, 2), rows(6, 8, 0.5)
    cut = kl.FidelityKernel(circuit, max_bond=3)
    bounds, error = cut.truncation_error(A), abs(cut(A) - naive_gram(circuit, A))
    assert "runcated" in cut.explain()
    assert error.max() > 1e-6
    assert (error <= bounds[:, None] + bounds).all()
    assert not kl.FidelityKernel(circuit).truncation_error(A).any()


def test_complex_states_as_rows():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(6, 8)) + 1j * rng.normal(size=(6, 8))
    unit = A / np.linalg.norm(A, axis=1)[:, None]
    k = kl.FidelityKernel(kl.feature_maps.amplitude(3))
    assert_allclose(k(A), abs(unit @ unit.conj().T) ** 2, atol=1e-13)
    assert_allclose(k(A.real, A), k(A, A.real).T, atol=1e-13)
    with pytest.raises(kl.KetlearnError, match="amplitudes"):
        kl.FidelityKernel(kl.feature_maps.angle(8))(A)


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_a_small_budget_changes_nothing(method):
    circuit, A = kl.feature_maps.zz(5, 2, "linear"), rows(50, 5)
    small = kl.FidelityKernel(circuit, method=method, memory_budget=15_000)
    assert_allclose(small(A), naive_gram(circuit, A), atol=1e-12)
    assert_allclose(small(A[:23], A), naive_gram(circuit, A[:23], A), atol=1e-12)
    with pytest.raises(kl.LimitError, match="memory_budget"):
        small.set_params(memory_budget=100)(A)


def test_states_stay_within_the_budget():
    k, A = kl.FidelityKernel(chain_map(200), memory_budget=2e6), rows(400, 200, 0.1)  # 10 MB of states
    k(A[:2])
    tracemalloc.start()
    k(A)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 400**2 + 2 * k.memory_budget


def test_a_matrix_past_memory_names_landmarks():
    with pytest.raises(kl.LimitError, match="landmarks"):
        kl.FidelityKernel(kl.feature_maps.angle(1))(np.zeros((10**6, 1)))


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    A, grams = rows(300, 6), []
    for threads in "12":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        grams.append(
            [
                kl.FidelityKernel(kl.feature_maps.zz(6, 2, "linear"), method=m)(A)
                for m in ("mps", "statevector")
            ]
        )
    assert_array_equal(*grams)


def test_single_precision_is_close():
    circuit, A = kl.feature_maps.zz(4), rows(9, 4)
    gram = kl.FidelityKernel(circuit, backend=kl.Simulator(precision="single"))(A)
    assert_allclose(gram, naive_gram(circuit, A), atol=2e-5)


def test_a_snapshot_survives_edits_pickles_and_clones():
    circuit, A = kl.feature_maps.zz(3), rows(20, 3)
    k = kl.FidelityKernel(circuit, bandwidth="auto").fit(A)
    gram = k(A)
    circuit.h(0).rz(circuit.inputs(), 0)
    assert_array_equal(k(A), gram)
    assert_array_equal(pickle.loads(pickle.dumps(k))(A), gram)
    assert_allclose(clone(k.frozen())(A), gram, atol=1e-14)
    with pytest.raises(kl.KetlearnError, match="call fit"):
        clone(k)(A)


@pytest.mark.parametrize(
    "circuit", [kl.feature_maps.angle(300), chain_map(100), kl.feature_maps.zz(30, 2, "linear")]
)
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_chosen_bandwidth_keeps_wide_kernels_from_collapsing(circuit, scale):
    A = rows(60, circuit.n_inputs, scale)
    gram = kl.FidelityKernel(circuit, bandwidth="auto").fit(A)(A)
    assert 0.15 < kl.kernels.concentration(gram).median < 0.4


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [[0, np.nan]], "Feature 1 of row 0"),
        ({}, [[0, 1, 2]], "2 features"),
        ({}, [["a", "b"]], "numbers"),
        ({}, np.empty((0, 2)), "at least one row"),
        ({"bandwidth": -1}, [[0, 1]], "bandwidth"),
        ({"weights": [1.0]}, [[0, 1]], "weights"),
        ({"method": "fast"}, [[0, 1]], "method"),
        ({"max_bond": 0}, [[0, 1]], "max_bond"),
        ({"n_jobs": 0}, [[0, 1]], "n_jobs"),
        ({"backend": "gpu"}, [[0, 1]], "backend"),
    ],
)
def test_bad_input_names_its_cause(options, X, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.FidelityKernel(kl.feature_maps.angle(2), **options)(X)


def test_an_angle_outside_its_domain_and_a_zero_state_name_the_row():
    c = kl.Circuit(1)
    c.ry(np.arccos(c.inputs()), 0)
    with pytest.raises(kl.KetlearnError, match=r"row 1.*ry"):
        kl.FidelityKernel(c)([[1.0], [1.01]])
    with pytest.raises(kl.KetlearnError, match="ow 1"):
        kl.FidelityKernel(kl.feature_maps.amplitude(1))([[1, 0], [0, 0]])
