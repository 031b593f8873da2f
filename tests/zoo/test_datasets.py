import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn import datasets

SYNTHETIC = [family for family in datasets.FAMILIES if not family.startswith("mnist")]
GENERATORS = [
    datasets.linearly_separable,
    datasets.hidden_manifold,
    datasets.two_curves,
    datasets.hyperplanes_parity,
    datasets.bars_and_stripes,
    datasets.quantum_labelled,
]


@pytest.mark.parametrize("family", SYNTHETIC)
def test_the_suite_equals_the_papers_files(shared, family):
    made, files = datasets.suite(family), list((shared / "data/suite" / family).glob("*_train.csv"))
    assert files
    for file in files:
        name = file.name.removesuffix("_train.csv")
        for part, X, y in zip(("train", "test"), made[name][:2], made[name][2:], strict=True):
            table = np.loadtxt(file.with_name(f"{name}_{part}.csv"), delimiter=",")
            np.testing.assert_allclose(np.column_stack([X, y]), table, rtol=1e-7)


def test_the_names_are_those_of_the_published_results(shared):
    published = pd.read_csv(shared / "data/published_accuracy.csv").groupby("family")["dataset"].agg(set)
    assert {family: set(names) for family, names in datasets.FAMILIES.items()} == published.to_dict()


def test_mnist_tasks(shared):
    with np.load(shared / "data/mnist.npz") as arrays:
        mnist = arrays["images"], arrays["labels"]
    X, X_test, y, y_test = datasets.suite("mnist_3-5_2d", mnist=mnist)["mnist_3-5_2d"]
    assert (X.shape, X_test.shape, (y == -1).sum(), (y_test == 1).sum()) == ((11552, 2), (1902, 2), 6131, 892)
    # The paper's subsample holds some of these rows, up to the components' signs and its randomised solver.
    theirs = np.loadtxt(shared / "data/suite/mnist_pca-/mnist_3-5_2d-250_train.csv", delimiter=",")
    assert np.abs(np.abs(theirs[:, None, :2]) - np.abs(X)).max(axis=2).min(axis=1).max() < 0.01
    coarse = datasets.mnist_coarse(*mnist, side=4)
    assert coarse.X_test.shape == (1902, 16)
    assert SVC().fit(coarse.X_train[:500], coarse.y_train[:500]).score(coarse.X_test, coarse.y_test) > 0.7


@pytest.mark.parametrize("generate", GENERATORS)
def test_generators_follow_their_seed_and_leave_the_global_one_alone(generate):
    before = np.random.get_state()[1].copy()
    (X, y), (again, _), (other, _) = (generate(41, random_state=seed) for seed in (1, 1, None))
    assert (len(X), set(y)) == (41, {-1, 1})
    assert np.array_equal(X, again)
    assert not np.array_equal(X, other)
    assert np.array_equal(before, np.random.get_state()[1])
    with pytest.raises(kl.KetlearnError, match="n_samples"):
        generate(0)
    with pytest.raises(kl.LimitError):
        generate(10**13)


def test_quantum_labels_are_separable_by_their_own_kernel():
    feature_map = kl.feature_maps.zz(2)
    X, y = datasets.quantum_labelled(200, feature_map, random_state=0)
    assert y.sum() == 0
    assert (
        SVC(kernel=kl.FidelityKernel(feature_map), C=1000).fit(X[:150], y[:150]).score(X[150:], y[150:]) == 1
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: datasets.linearly_separable(margin=5), "lower margin"),
        (lambda: datasets.quantum_labelled(10, 1, gap=9), "lower gap"),
        (lambda: datasets.quantum_labelled(10, kl.feature_maps.angle(2, "Z")), "does not depend"),
        (lambda: datasets.two_curves(noise=-1), "noise"),
        (lambda: datasets.suite("two_curve"), "families are"),
        (lambda: datasets.suite("mnist_cg"), "not included"),
        (lambda: datasets.mnist_pca(np.zeros((5, 784)), np.zeros(5)), "70,000"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(kl.KetlearnError, match=message):
        make()
