"""`tolerance=` on its way from the simulator to the methods, and errors on their way back."""

import pickle

import numpy as np
import pytest

import ketlearn as kl
from ketlearn.simulate import planner
from ketlearn.simulate.method import Executable, Method


class Rough(Executable):
    name = "a rough guess"

    def __init__(self, request):
        self.columns, self.tolerance = request.columns, request.tolerance

    def cost(self, rows):
        return 0.0

    def forward(self, inputs, weights):
        return np.zeros((len(inputs), self.columns))

    def error(self, inputs, weights):
        return np.full((len(inputs), self.columns), self.tolerance / 2)


class Guessing(Method):
    name, noise = "guessing", (False, True)

    def plan(self, request, rivals):
        return [Rough(request)]


def small():
    c = kl.Circuit(2)
    x, w = c.inputs(1), c.weights(1)
    return c.ry(x[0] / w[0], 0).cnot(0, 1), w


def test_an_exact_method_serves_a_small_circuit_and_has_no_error():
    backend = kl.Simulator(tolerance=0.1)
    f = pickle.loads(pickle.dumps(kl.compile(small()[0], [kl.Z(0), kl.Z(1)], backend)))
    assert not backend.exact
    assert np.allclose(f([[0.3]], [1.0]), np.cos(0.3))
    assert f.error([[0.3]], [1.0]).tolist() == [[0, 0]]
    assert f.error(np.empty((0, 1)), [1.0]).shape == (0, 2)


@pytest.mark.parametrize("noise", [None, kl.Channel.depolarizing(0.1)])
def test_transforms_pass_errors_on(monkeypatch, noise):
    monkeypatch.setattr(planner, "METHODS", (Guessing(),))
    (c, w), backend = small(), kl.Simulator(noise=noise, tolerance=0.2)
    f = kl.compile(c, [w[0] * kl.Z(0), kl.Probs([1])], backend)
    assert np.allclose(f.error([[0.3]], [-0.5]), [[0.05, 0.1, 0.1]])
    assert np.allclose(kl.compile(c, kl.DensityMatrix([0]), backend).error([[0.3]], [1.0]), 0.1)


@pytest.mark.parametrize("more", [[], [kl.Probs(range(5))]])
def test_a_trained_coefficient_does_not_take_the_error_past_the_tolerance(monkeypatch, more):
    monkeypatch.setattr(planner, "METHODS", (Guessing(),))
    c = kl.Circuit(5)
    f = kl.compile(c, [c.weights() * kl.Z(0), *more], kl.Simulator(tolerance=0.2))
    assert 0.02 < f.error(weights=100.0)[0, 0] <= 0.2


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_kernels_take_a_tolerance(kind):
    X, feature_map = np.random.default_rng(0).normal(size=(5, 3)), kl.feature_maps.zz(3)
    kernel = kind(feature_map, backend=kl.Simulator(tolerance=0.1))
    assert np.array_equal(kernel.fit(X)(X), kind(feature_map).fit(X)(X))


@pytest.mark.parametrize(
    "settings",
    [{"tolerance": 0}, {"tolerance": "0.1"}, {"tolerance": np.nan}, {"tolerance": 0.1, "shots": 9},
     {"tolerance": 0.1, "device": "cuda"}],
)  # fmt: skip
def test_bad_settings_are_named(settings):
    with pytest.raises(kl.KetlearnError, match="tolerance"):
        kl.Simulator(**settings)


@pytest.mark.parametrize("extrapolate", [False, True])
def test_mitigation_magnifies_no_error_past_the_tolerance(monkeypatch, extrapolate):
    monkeypatch.setattr(planner, "METHODS", (Guessing(),))
    noise = kl.NoiseModel().after(kl.Channel.depolarizing(0.02)).with_readout_error(0.02, 0.1)
    backend = kl.Mitigated(kl.Simulator(noise=noise, tolerance=0.2), extrapolate=extrapolate)
    for readout in kl.Z(0) @ kl.Z(1), kl.Probs():
        assert kl.compile(small()[0], readout, backend).error([[0.3]], [1.0]).max() == pytest.approx(0.1)


@pytest.mark.parametrize("wrap", [lambda backend: backend, kl.Mitigated])
def test_shots_are_not_said_to_have_no_error(wrap):
    with pytest.raises(kl.KetlearnError, match="scatter of shots"):
        kl.compile(kl.Circuit(1).h(0), kl.Z(0), wrap(kl.Simulator(shots=10))).error()
