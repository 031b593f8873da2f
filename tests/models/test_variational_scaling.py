import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

import ketlearn as kl

X = np.random.default_rng(0).uniform(size=(200, 6))


@parametrize_with_checks([kl.AngleScaler()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e6)])
def test_angles_are_standard_scores_whatever_the_units(scale, shift):
    expected = (X - X.mean(axis=0)) / X.std(axis=0) * np.pi / 6
    assert kl.AngleScaler().fit_transform(scale * X + shift) == pytest.approx(expected, abs=1e-8)


def test_a_gross_outlier_does_not_flatten_its_column():
    rows = X.copy()
    rows[0, 0] = 99999
    angles = kl.AngleScaler().fit_transform(rows)
    assert angles[1:, 0].std() > 0.4
    assert angles[:, 0].argmax() == 0
    assert np.abs(angles).max() <= np.pi / 2


def test_a_constant_column_stays_zero():
    assert not kl.AngleScaler().fit(np.ones((5, 1))).transform([[1.0], [7.0]]).any()


@pytest.mark.parametrize("copies", [2, 300])
def test_wide_tables_become_principal_components(copies):
    rows = np.repeat(X[:, :3], [3 * copies, 2 * copies, copies], axis=1)
    expected = PCA(2, svd_solver="full").fit_transform((rows - rows.mean(axis=0)) / rows.std(axis=0))
    angles = kl.AngleScaler(2).fit_transform(rows)
    for found, component in zip(angles.T, expected.T, strict=True):
        assert abs(np.corrcoef(found, component)[0, 1]) > 0.9999


def test_fewer_rows_than_components():
    angles = kl.AngleScaler(4).fit(X[:3]).transform(X)
    assert angles[:, :2].all()
    assert not angles[:, 2:].any()
