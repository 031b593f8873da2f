import matplotlib.pyplot as plt
import naive
import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose
from random_circuits import random_circuit

import ketlearn as kl
from ketlearn import analysis


def product(n, depth=1):
    circuit = kl.Circuit(n)
    for q, w in enumerate(circuit.weights(n)):
        circuit.rx(w, q)
    return circuit


def uploads(r, scale=1.0):
    circuit = kl.ansatze.strongly_entangling(2)
    (x,) = circuit.inputs(1)
    for k in range(r):
        circuit.rx(scale * x, k % 2).append(kl.ansatze.strongly_entangling(2, 2))
    return circuit


def haar_states(count, n):
    return np.random.default_rng(0).normal(size=(count, 2**n, 2)) @ [1, 1j]


def test_gradient_variance_equals_the_closed_form_for_a_product_of_turns():
    result = analysis.gradient_variance(product, [1, 2, 3, 4], samples=20_000, random_state=0)
    assert_allclose(result.variance[:, 0], (3 / 8) ** np.arange(4) / 8, rtol=0.05)
    assert_allclose(result.decay, 8 / 3, rtol=0.03)


def test_a_global_readout_has_a_plateau_and_a_shallow_local_one_has_none():
    def scan(readout):
        return analysis.gradient_variance(
            kl.ansatze.hardware_efficient, [4, 6, 8, 10], 2, readout, random_state=0
        )

    assert scan("global").decay[0] > 2 and scan("parity").decay[0] > 1.5
    assert 0.95 < scan("local").decay[0] < 1.05
    assert np.array_equal(scan("local").variance, scan(kl.Z(0)).variance)


@pytest.mark.parametrize("r", range(6))
def test_r_uploads_give_frequencies_up_to_r_and_no_further(r):
    spectrum = analysis.fourier_spectrum(uploads(r), kl.Z(0), max_frequency=12, samples=5, random_state=0)
    assert spectrum.degree == r and spectrum.coefficients.shape == (5, 25)
    assert spectrum.magnitudes[abs(spectrum.frequencies) > r].max() < 1e-14
    assert spectrum.magnitudes[abs(spectrum.frequencies) <= r].min() > 1e-4


@pytest.mark.parametrize("readout", [kl.X(1), kl.State()])
def test_a_spectrum_in_two_features_with_fractional_frequencies_rebuilds_the_model(readout):
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(3), circuit.weights(2)
    circuit.h(0).ry(w[0] + x[1] ** 2, 1).crx(x[0], 0, 1).rz(x[2] * w[1] + x[0], 1).h(0).cnot(1, 0)
    spectrum = analysis.fourier_spectrum(circuit, readout, [0.4, 1.5], [2, 0], at=[0, 0.8, 0])
    waves = np.exp(1j * np.outer([-2.1, 7.3], spectrum.frequencies))
    rebuilt = np.einsum("i,j,ij...", *waves, spectrum.coefficients)
    assert_allclose(rebuilt, naive.read(circuit, readout, [7.3, 0.8, -2.1], [0.4, 1.5]), atol=1e-12)


def test_a_spectrum_is_not_aliased_and_needs_a_period():
    full, low = (analysis.fourier_spectrum(uploads(4), kl.Z(0), np.ones(54), max_frequency=k) for k in (4, 1))
    assert_allclose(low.coefficients, full.coefficients[3:6], atol=1e-14)
    with pytest.raises(kl.KetlearnError, match="period="):
        analysis.fourier_spectrum(uploads(2, np.sqrt(2)), kl.Z(0))
    spectrum = analysis.fourier_spectrum(
        uploads(2, np.sqrt(2)), kl.Z(0), period=np.sqrt(2) * np.pi, random_state=0
    )
    assert spectrum.degree == pytest.approx(2 * np.sqrt(2))


def test_expressibility_of_haar_states_of_an_idle_qubit_and_of_deeper_circuits():
    assert 0 <= analysis.expressibility(haar_states(20_000, 4)).value < 0.005
    assert analysis.expressibility(kl.Circuit(1)).value == pytest.approx(np.log(75))
    assert analysis.expressibility(kl.Circuit(12), samples=3).value == pytest.approx(4095 * np.log(75))
    shallow, deep = (
        analysis.expressibility(kl.ansatze.strongly_entangling(4, k), random_state=0) for k in (1, 5)
    )
    assert deep.value < 0.01 < 0.1 < shallow.value


def test_entangling_capability_of_known_ensembles():
    assert analysis.entangling_capability(product(40), samples=50).value < 1e-12
    assert analysis.entangling_capability(kl.Circuit(3).h(0).cnot(0, 1).cnot(1, 2)).value == pytest.approx(1)
    pair = analysis.entangling_capability(product(2).cnot(0, 1), random_state=0)
    assert pair.value == pytest.approx(0.5, abs=0.03)  # the squared concurrence is sin(w[0]) ** 2
    haar = analysis.entangling_capability(haar_states(4000, 3))
    assert haar.value == pytest.approx(2 / 3, abs=0.01) and haar.haar == pytest.approx(2 / 3)


def test_effective_dimension_equals_the_closed_form_for_a_constant_fisher_matrix():
    sizes = np.array([1e3, 1e6])
    kappa = sizes / (2 * np.pi * np.log(sizes))
    full = analysis.effective_dimension(product(3), kl.Probs(), data_sizes=sizes, samples=5, random_state=0)
    assert_allclose(full.dimensions, 3 * np.log1p(kappa) / np.log(kappa), rtol=1e-6)
    for readout in (kl.Z(0), kl.Probs([0])):
        one = analysis.effective_dimension(product(3), readout, data_sizes=sizes, weights=[0.3, 0.2, 0.1])
        assert_allclose(one.dimensions, np.log1p(3 * kappa) / np.log(kappa), rtol=1e-6)


def test_reduced_states_and_entropies_equal_pennylanes():
    rng = np.random.default_rng(0)
    circuit, X, W = random_circuit(rng, 4, 30), rng.normal(size=(2, 3)), rng.normal(size=5)
    states = naive.run(circuit, kl.State(), X, W)
    for qubits in ([2], [3, 0], [1, 3, 0], [0, 1, 2, 3]):
        matrices = qml.math.reduce_statevector(states, qubits)
        entropies = qml.math.vn_entropy(qml.math.dm_from_state_vector(states), qubits, base=2)
        for source, arguments in ((circuit, (X, W)), (3 * states, ())):
            assert_allclose(analysis.reduced_states(source, qubits, *arguments), matrices, atol=1e-12)
            assert_allclose(
                analysis.entanglement_entropy(source, qubits, *arguments, base=2), entropies, atol=1e-12
            )


def test_entropy_in_a_wide_circuit_and_through_torch():
    wide = kl.Circuit(60).h(0).cnot(0, 59)
    assert analysis.entanglement_entropy(wide, [0, 1], base=2) == pytest.approx([1])
    states = torch.tensor(haar_states(2, 3), requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: analysis.entanglement_entropy(s, [2]), states)


def test_entropy_through_jax():
    jax, states = pytest.importorskip("jax"), haar_states(2, 3)
    traced = jax.jit(lambda s: analysis.entanglement_entropy(s, [2]))(states)
    assert np.allclose(traced, analysis.entanglement_entropy(states, [2]), atol=1e-5)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: analysis.gradient_variance(product(2), [2]), "function of the width"),
        (lambda: analysis.gradient_variance(product, [2], readout="near"), "readout is one of"),
        (lambda: analysis.gradient_variance(product, []), "one width"),
        (lambda: analysis.gradient_variance(product, 2, samples=10**13), r"\d.*[GTP]i?B"),
        (lambda: analysis.expressibility(product(50)), r"\d.*[GTP]i?B"),
        (lambda: analysis.expressibility(np.ones((4, 3))), "amplitudes"),
        (lambda: analysis.reduced_states(product(30), range(20), weights=np.ones(30)), r"\d.*[GTP]i?B"),
        (lambda: analysis.reduced_states([[1, 0], [0, 0]], [0]), "row 1"),
        (lambda: analysis.entanglement_entropy(np.ones(4), [2]), "out of range"),
        (lambda: analysis.fourier_spectrum(uploads(1), kl.Z(0), features=1), "1 inputs"),
        (lambda: analysis.fourier_spectrum(kl.feature_maps.angle(16), kl.Z(0), None, range(16)), r"[GTP]i?B"),
        (lambda: analysis.effective_dimension(product(2), [kl.Z(0), kl.Z(1)]), "probabilities"),
        (lambda: analysis.effective_dimension(product(2), data_sizes=5), "data size"),
        (lambda: analysis.effective_dimension(product(2), data_sizes=[]), "data size"),
    ],
)
def test_bad_and_oversized_requests_are_named(request_, message):
    with pytest.raises(kl.KetlearnError, match=message):
        request_()


def test_each_figure_draws_its_result():
    variance = analysis.gradient_variance(kl.ansatze.hardware_efficient, [2, 3], [1, 2, 3], samples=20)
    assert_allclose(kl.plot.gradient_variance(variance).lines[2].get_ydata(), variance.variance[:, 2])
    assert_allclose(
        kl.plot.gradient_variance(variance, against="depth").lines[1].get_ydata(), variance.variance[1]
    )
    spectrum = analysis.fourier_spectrum(uploads(2), kl.Z(0), samples=3)
    assert_allclose(
        [bar.get_height() for bar in kl.plot.fourier_spectrum(spectrum).patches], spectrum.magnitudes
    )
    plane = analysis.fourier_spectrum(kl.feature_maps.angle(2), kl.Z(0), features=[0, 1])
    assert_allclose(kl.plot.fourier_spectrum(plane).collections[0].get_array(), plane.magnitudes.T)
    for name in ("expressibility", "entangling_capability", "effective_dimension"):
        ax = getattr(kl.plot, name)(getattr(analysis, name)(uploads(1), samples=5), label="$a^$")
        ax.figure.canvas.draw()
        assert ax.get_legend().get_texts()[0].get_text().startswith(r"\$a^\$")
    plt.close("all")


@pytest.mark.parametrize("source", [int, np.random.default_rng, np.random.RandomState])
def test_each_kind_of_random_state_repeats(source):
    first, again, other = (
        analysis.expressibility(product(2), samples=20, random_state=source(k)).fidelities for k in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_wide_product_states_do_not_pass_for_haar_random_ones():
    rng, settings = np.random.default_rng(0), {"samples": 1000, "random_state": 0}
    haar = rng.normal(size=(2000, 2**11)).view(complex)
    assert kl.analysis.expressibility(haar).value < 0.02
    product = kl.Circuit(10)
    for q, angles in enumerate(product.weights(10, 3)):
        product.rot(*angles, q)
    assert kl.analysis.expressibility(product, **settings).value > 0.8
    assert len(kl.analysis.expressibility(product, bins=75, **settings).observed) == 75
