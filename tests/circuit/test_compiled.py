"""Compiled functions where this field's libraries tend to go wrong: batches, shared weights, bad numbers."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ketlearn as kl

X, W = np.random.default_rng(0).normal(size=(2, 3, 3))
CIRCUIT = kl.feature_maps.angle(3) + kl.ansatze.real_amplitudes(3, 0).cnot(0, 1).cnot(2, 0)


def test_as_many_rows_as_features_qubits_and_weights():
    readout = [kl.Z(0), kl.X(1), kl.Y(2)]
    f = kl.compile(CIRCUIT, readout)
    assert_allclose(f(X, W[0]), naive.run(CIRCUIT, readout, X, W[0]), atol=1e-13)
    assert_allclose(f(X, W, per_row=True), [f([x], w)[0] for x, w in zip(X, W, strict=True)], atol=1e-13)
    assert (f(X[:1], W[0]).shape, f(X[:0], W[0]).shape) == ((1, 3), (0, 3))


def test_any_layout_and_number_type_gives_the_same_result():
    f, rows = kl.compile(CIRCUIT, kl.Z(0)), np.arange(9.0).reshape(3, 3)
    frozen = rows.copy()
    frozen.flags.writeable = False
    forms = [rows.tolist(), np.asfortranarray(rows), np.repeat(rows, 2, 1)[:, ::2], frozen]
    for form in forms + [rows.astype(dtype) for dtype in (np.uint8, np.float32, ">f8", object)]:
        assert np.array_equal(f(form, W[0]), f(rows, W[:1]))


def test_compile_and_vjp_take_snapshots():
    circuit, rows = kl.feature_maps.angle(1), np.array([[0.3]])
    f = kl.compile(circuit, kl.Z(0))
    circuit.x(0)
    values, pull = f.vjp(rows, wrt="inputs")
    rows[:] = 2
    for _ in range(2):
        by_inputs, by_weights = pull([1.0])
        assert_allclose([values[0], by_inputs[0, 0]], [np.cos(0.3), -np.sin(0.3)])
        assert by_weights is None


def test_one_weight_used_twice():
    circuit = kl.Circuit(1)
    w = circuit.weights()
    value, pull = kl.compile(circuit.rx(w, 0).rx(w, 0), kl.Z(0)).vjp(weights=0.3)
    assert_allclose([value[0], pull([1.0])[1]], [0.825336, -1.129285], atol=1e-6)


def test_a_hermitian_readout_on_one_of_two_qubits():
    f = kl.compile(kl.ansatze.real_amplitudes(2, 0), kl.Hermitian(np.diag([1, -1]), 0))
    assert_allclose(f.vjp(weights=[1.0, 1.0])[1]([1.0])[1], [-0.841471, 0], atol=1e-6)


def test_amplitudes_of_bytes_of_extreme_sizes_and_of_zeros():
    f, row = kl.compile(kl.feature_maps.amplitude(2), kl.Probs()), np.array([[200, 100, 50, 0]], np.uint8)
    for rows in (row, row * 1e-200, row * 1e200):
        assert_allclose(f(rows), [[16 / 21, 4 / 21, 1 / 21, 0]], atol=1e-15)
    with pytest.raises(kl.KetlearnError, match=r"row 1, all amplitudes are zero"):
        f([[1, 0, 0, 0], [0, 0, 0, 0]])


def test_arccos_at_and_past_its_edge():
    circuit = kl.Circuit(1).h(0).h(0)
    f = kl.compile(circuit.ry(np.arccos(circuit.inputs()), 0).ry(circuit.weights(), 0), kl.Z(0))
    assert_allclose(f.vjp([[1.0]], 0.4, wrt="weights")[1]([1.0])[1], -np.sin(0.4))
    with pytest.raises(kl.KetlearnError, match=r"row 0.*gate 2 .* by x\[0\].*wrt='weights'"):
        f.vjp([[1.0]], 0.4)[1]([1.0])
    assert_allclose(f.loss_and_grad([[1.0]], 0.4, [0.0])[1], -np.sin(0.8))
    for call in (f, f.vjp, lambda *arguments: f.loss_and_grad(*arguments, [0.0, 0.0])):
        with pytest.raises(kl.KetlearnError, match=r"row 1.*arccos.*gate 2 \(ry"):
            call([[0.5], [1.01]], 0.4)


def test_cross_entropy_where_a_probability_is_exactly_zero():
    f = kl.compile(kl.ansatze.real_amplitudes(2, 0), kl.Probs())
    loss, gradient = f.loss_and_grad(None, np.zeros(2), [3], "cross_entropy")
    assert_allclose([loss, *gradient], [np.log(np.e + 3), 0, 0], atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f([[0, np.nan, 0]], W[0]), r"inputs hold nan at \[0, 1\]"),
        (lambda f: f(X, [0, 0, np.inf]), r"weights hold inf at \[2\]"),
        (lambda f: f(X[:, :2], W[0]), "3 features"),
        (lambda f: f(X[0], W[0]), r"\(rows, 3\)"),
        (lambda f: f(weights=W[0]), "no inputs"),
        (lambda f: f(X), "3 weights, but none"),
        (lambda f: f(X, np.ones(4)), "3 weights"),
        (lambda f: f(X, W), "per_row=True"),
        (lambda f: f(X, W[:2], per_row=True), "3 rows of inputs, but 2"),
        (lambda f: f([["1", "2", "3"]], W[0]), "array of numbers"),
        (lambda f: f([[1, 2, 3], [1]], W[0]), "array of numbers"),
        (lambda f: f(1j * X, W[0]), "is complex"),
        (lambda f: f(X, 1j * W[0]), "must be real"),
        (lambda f: f.vjp(X, W[0], wrt="all"), "wrt must be"),
        (lambda f: f.vjp(X, W[0])[1](np.ones((3, 1))), "cotangent"),
        (lambda f: f.loss_and_grad(X, W[0], np.ones((3, 1))), "y must have"),
        (lambda f: f.loss_and_grad(X, W[0], [0, 1, 1], "hinge"), "-1 and 1"),
        (lambda f: f.loss_and_grad(X, W[0], np.ones(3), "cubic"), "loss must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(kl.KetlearnError, match=message):
        call(kl.compile(CIRCUIT, kl.Z(0)))


def test_a_circuit_too_wide_for_memory_is_refused_with_its_size():
    with pytest.raises(kl.LimitError, match=r"\d.* TB"):
        kl.compile(kl.ansatze.strongly_entangling(45, 2), kl.State())
