import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm
from sklearn.datasets import load_iris

import ketlearn as kl


def test_known_matrices():
    y = np.array(["a", "a", "b", "b", "b"])
    assert_allclose(kl.kernels.alignment(y[:, None] == y, y), 1)
    assert kl.kernels.alignment(np.ones((5, 5)), y) == 0
    assert_allclose(kl.kernels.spectrum([[1, 0.5], [0.5, 1]]), [0.75, 0.25])
    assert_allclose(kl.kernels.concentration([[1, 0, 0.3], [0, 1, 0.9], [0.3, 0.9, 1]]), [0.4, 0.3, 0.14])


def test_geometric_difference_follows_its_definition():
    X = np.random.default_rng(0).normal(size=(8, 3))
    c, q = (kl.FidelityKernel(m)(X) for m in (kl.feature_maps.angle(3), kl.feature_maps.zz(3)))
    expected = np.linalg.norm(sqrtm(q) @ np.linalg.inv(c) @ sqrtm(q), 2) ** 0.5
    assert_allclose(kl.kernels.geometric_difference(c, q, 0), expected)
    assert_allclose(kl.kernels.geometric_difference(q, q, 0), 1)


@pytest.mark.parametrize(
    ("bandwidth", "advice"), [(30, "Lower the bandwidth"), (1e-4, "Raise the bandwidth")]
)
def test_a_collapsed_kernel_is_told_what_to_change(bandwidth, advice):
    X = np.random.default_rng(0).normal(size=(40, 20))
    assert advice in kl.kernels.diagnose(kl.FidelityKernel(kl.feature_maps.angle(20), bandwidth), X).warning


def test_a_fitted_model_is_diagnosed_and_drawn():
    X, y = load_iris(return_X_y=True)
    model = kl.KernelClassifier().fit(X, y)
    found = kl.kernels.diagnose(model, X, y)
    assert found.warning is None
    assert found.alignment > 0.6
    figure = kl.plot.kernel_diagnostics(model, X, y)
    assert_allclose(figure.axes[0].images[0].get_array(), found.gram)
    plt.close(figure)


def test_only_square_matrices():
    with pytest.raises(kl.KetlearnError, match="square"):
        kl.kernels.spectrum(np.ones((2, 3)))
