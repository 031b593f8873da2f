"""Symbolic angles against the same formulas on plain numbers."""

import math
import pickle

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ketlearn as kl
from ketlearn.circuit import expressions
from ketlearn.circuit.evaluation import evaluate, pull_back
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, OPERATORS
from ketlearn.circuit.formulas import Formulas

BOTH = ON_INPUTS | ON_WEIGHTS
X, W = np.array([[0.3], [0.7]]), np.array([0.6])
FORMULAS = {
    "sums": lambda x, w: 1 - (x - (w + 2)) + (+x),
    "products": lambda x, w: np.pi * x / (w * x + 1) / 3 - 2 / w,
    "powers": lambda x, w: x**2 + 2**w + x**w + (x**w) ** 3 + (-x) ** 2 - x**-2,
    "neutral": lambda x, w: (0 + 1 * x**1 / 1 - 0) * w**0 * (0 - w),
    "numpy scalars": lambda x, w: np.float32(2) * x + np.int64(3) / w + np.square(w),
    "absolute": lambda x, w: abs(x - w),
} | {
    name: lambda x, w, ufunc=operator.ufunc: ufunc(x * w)
    for name, operator in OPERATORS.items()
    if operator.ufunc.nin == 1 and name != "sign"
}
formulas = pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)


def symbols():
    circuit = kl.Circuit(1)
    return circuit.inputs(), circuit.weights()


@formulas
def test_values_and_slopes(formula):
    angles = [formula(*symbols())]
    assert_allclose(evaluate(angles, X, W), formula(X, W), rtol=1e-14)
    by_inputs, by_weights = pull_back(angles, X, W, np.ones((2, 1)), BOTH)
    assert_allclose(by_inputs, naive.slope(lambda x: formula(x, W), X, 1.0, 5e-4), atol=1e-9)
    assert_allclose(by_weights, naive.slope(lambda w: formula(X, w), W, 1.0, 5e-4).sum(0), atol=1e-9)


def test_prepared_formulas_give_the_same_values():
    x, w = symbols()
    angles = [0.25, x, w, *(formula(x, w) for formula in FORMULAS.values())]
    for weights in W, np.array([W, W / 2]):
        assert_allclose(Formulas(angles)(X, weights), evaluate(angles, X, weights), rtol=1e-14)


@pytest.mark.parametrize("name", [name for name, operator in OPERATORS.items() if operator.stand_in])
def test_a_stand_in_has_the_same_value(name):
    x, _ = symbols()
    operator, rows = OPERATORS[name], np.array([[-0.7], [0.3]])
    assert_allclose(
        evaluate([operator.stand_in(x)], rows, W), evaluate([operator.ufunc(x)], rows, W), rtol=1e-14
    )


@formulas
def test_the_engine_gives_the_same_values_and_slopes(formula):
    circuit = kl.Circuit(1)
    f = kl.compile(circuit.ry(formula(circuit.inputs(), circuit.weights(1)[0]), 0), kl.X(0))
    values, pull = f.vjp(X, W)
    angles, (by_inputs, by_weights) = formula(X, W), pull(np.ones(2))
    assert_allclose(values, np.sin(angles[:, 0]), atol=1e-13)
    assert_allclose(by_inputs, np.cos(angles) * naive.slope(lambda x: formula(x, W), X, 1.0, 5e-4), atol=1e-9)
    assert_allclose(
        by_weights, np.cos(angles[:, 0]) @ naive.slope(lambda w: formula(X, w), W, 1.0), atol=1e-9
    )


@formulas
def test_text_and_pickle_keep_the_value(formula):
    angle = formula(*symbols())
    assert_allclose(eval(repr(angle), vars(np) | {"x": X.T, "w": W}), formula(X, W)[:, 0], rtol=1e-14)
    assert np.array_equal(evaluate([pickle.loads(pickle.dumps(angle))], X, W), evaluate([angle], X, W))


def test_arrays_of_symbols_work_as_arrays():
    circuit, rng = kl.Circuit(1), np.random.default_rng(0)
    x, w, row, matrix = circuit.inputs(3), circuit.weights(2, 3), rng.normal(size=3), rng.normal(size=(2, 3))
    assert_allclose(evaluate(np.tanh(w @ x + 1), row[None], matrix.ravel())[0], np.tanh(matrix @ row + 1))


def test_a_power_of_zero_has_finite_slopes():
    x, w = symbols()
    slopes = pull_back([x**w, x**2], np.zeros((1, 1)), np.array([2.0]), np.ones((1, 2)), BOTH)
    assert [part.item() for part in slopes] == [0, 0]


def test_deep_and_shared_expressions_need_no_recursion_and_no_expansion():
    x, w = symbols()
    deep, doubled = sum(x * w for _ in range(5000)), w
    for _ in range(100):
        doubled = (doubled + doubled) / 2
    assert len(expressions.walk([doubled])) == 201
    angles = pickle.loads(pickle.dumps([deep, doubled]))
    assert_allclose(evaluate(angles, X, W), [[900, 0.6], [2100, 0.6]])
    assert_allclose(pull_back(angles, X, W, np.ones((2, 2)), ON_WEIGHTS)[1], [5002])


@pytest.mark.parametrize(
    "use", [bool, float, int, math.sin, lambda x: x > 0, lambda x: x == 0, lambda x: max(x, 1)]
)
def test_a_symbol_has_no_value(use):
    with pytest.raises(kl.KetlearnError, match=r"x\[0\] is a symbol"):
        use(symbols()[0])


def test_symbols_of_two_circuits_do_not_mix():
    with pytest.raises(kl.KetlearnError, match="another circuit"):
        symbols()[0] + symbols()[1]
