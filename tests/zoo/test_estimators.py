import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils.estimator_checks import estimator_checks_generator

import ketlearn as kl
from ketlearn import zoo
from ketlearn.zoo import circuits
from ketlearn.zoo.levelling import UntilLevel
from ketlearn.zoo.registry import CLASSES, MODELS, SEPARABLE, spelling

KINDS = list(CLASSES.values())
PUBLISHED_GRID_SIZES = {
    "circuit-centric": 27,
    "data-reuploading": 36,
    "dressed-circuit": 12,
    "iqp-variational": 36,
    "metric-learner": 9,
    "boltzmann": 27,
    "tree-tensor": 3,
    "iqp-kernel": 12,
    "projected-kernel": 108,
    "kitchen-sinks": 8,
    "quanvolutional": 54,
    "weinet": 9,
    "separable-variational": 12,
    "separable-kernel": 16,
    "data-reuploading-separable": 36,
    "dressed-circuit-separable": 12,
    "boltzmann-separable": 27,
    "cnn": 9,
}
IRIS, SPECIES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[SPECIES]
CORNERS = np.eye(16)[[0, 3, 15]][SPECIES] * 3 + np.random.default_rng(0).normal(0, 0.1, (150, 16))


def brief(kind, steps=60, **settings):
    wanted = {
        "max_steps": steps,
        "convergence_interval": None,
        "learning_rate": 0.1,
        "n_layers": 2,
    } | settings
    if issubclass(kind, zoo.ConvolutionalNeuralNetwork):
        wanted["learning_rate"] = 0.001
    return kind(**{name: value for name, value in wanted.items() if name in kind().get_params()})


@pytest.mark.parametrize("kind", KINDS)
def test_three_classes_are_learned_saved_and_refitted(kind, tmp_path):
    X = CORNERS if kind.takes_images else IRIS - IRIS.mean(axis=0) + [0, 0, 0, 2]
    model = brief(kind).fit(X, NAMES)
    probabilities = model.predict_proba(X)
    assert model.score(X, NAMES) > 0.7
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(model.predict_proba(X[7:8]), probabilities[7:8], atol=1e-9)
    kl.save(model, tmp_path / "model")
    assert np.array_equal(kl.load(tmp_path / "model").predict_proba(X), probabilities)
    model = brief(kind, 2)
    assert np.array_equal(model.fit(X, NAMES).predict_proba(X), model.fit(X, NAMES).predict_proba(X))


@pytest.mark.parametrize(
    "kind",
    [
        zoo.DataReuploadingClassifier,
        zoo.DressedQuantumCircuitClassifier,
        zoo.QuantumMetricLearner,
        zoo.WeiNet,
    ],
)
@pytest.mark.parametrize("stop", ["Ctrl-C", "callback"])
def test_an_unfinished_fit_resumes_from_a_file_to_the_same_bits(kind, stop, tmp_path, monkeypatch):
    X, weights = CORNERS if kind.takes_images else IRIS, 1 + SPECIES
    whole, model = brief(kind, 250).fit(X, NAMES, weights), brief(kind, 250)
    if stop == "callback":
        model.set_params(callback=lambda model: model.n_iter_ >= 200).fit(X, NAMES, weights)
    else:
        descend = UntilLevel.descend

        def interrupted(problem, *arguments):
            descend(problem, *arguments)
            if problem.n_steps > 100:
                raise KeyboardInterrupt
            return problem.kept[-1:]

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(UntilLevel, "descend", interrupted)
            model.fit(X, NAMES, weights)
    assert 0 < model.n_iter_ < whole.n_iter_
    kl.save(model, tmp_path / "model")
    resumed = kl.load(tmp_path / "model").resume(X, NAMES, weights)
    assert np.array_equal(resumed.parameters_, whole.parameters_)
    assert resumed.loss_curve_ == whole.loss_curve_
    with pytest.raises(kl.KetlearnError, match="same rows"):
        resumed.resume(X, NAMES)


@pytest.mark.parametrize(
    "kind", [zoo.DataReuploadingClassifier, zoo.IQPKernelClassifier, zoo.QuantumKitchenSinks]
)
def test_a_heavier_class_is_predicted_more_often(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.integers(2, size=300)
    shares = [brief(kind, n_episodes=3).fit(X, y, np.where(y, w, 1)).predict(X).mean() for w in (0.1, 10)]
    assert shares[0] < 0.2 < 0.8 < shares[1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", [k for k in KINDS if not (k.takes_images or k.__name__ in SEPARABLE.values())]
)
def test_scikit_learn_conventions(kind):
    # Two need a good fit, which the test above sees to; the last has ten features, a large thermal state.
    left_out = {"check_classifiers_train", "check_classifiers_classes"}
    left_out |= {"check_dtype_object"} if kind is zoo.QuantumBoltzmannMachine else set()
    if kind in (zoo.QuantumBoltzmannMachine, zoo.IQPKernelClassifier, zoo.IQPVariationalClassifier):
        left_out.add("check_sample_weight_equivalence_on_dense_data")  # 30 features, each an entangled qubit
    for model, check in estimator_checks_generator(brief(kind, 2, n_layers=1, n_episodes=10)):
        if check.func.__name__ not in left_out | {"check_array_api_input"}:
            check(model)


def test_grids_and_names_are_the_published_ones(shared):
    published = pd.read_csv(shared / "data/published_accuracy.csv")
    for name, size in PUBLISHED_GRID_SIZES.items():
        kind = CLASSES[MODELS[name]]
        assert len(ParameterGrid(kind.grid)) == size
        settings = published[published["model"] == kind.__name__]["best_hyperparams"]
        assert len(settings)
        for setting in map(json.loads, set(settings)):
            kind(**setting)._check_settings()
            assert set(kind.grid) <= set(setting)


def test_models_are_found_by_any_spelling():
    for kind in KINDS:
        assert CLASSES[MODELS[kind.short_name]] is getattr(zoo, kind.__name__) is kind
    names = "iqp-kernel", "IQPKernel", "iqp_kernel_classifier"
    assert set(map(spelling, names)) == {spelling(zoo.IQPKernelClassifier.__name__)} != {spelling("kernel")}


def test_the_stub_shows_every_model():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/zoo_stub.py"))
    assert tool["STUB"].read_text() == tool["text"](), "Run: python tools/zoo_stub.py"


def test_a_subclass_from_elsewhere_is_no_model_of_the_zoo(tmp_path):
    class Own(zoo.TreeTensorClassifier):
        short_name = "own"

    assert "own" not in MODELS
    with pytest.raises(kl.KetlearnError, match="Own"):
        kl.save(Own(), tmp_path / "model")


def test_the_default_models_do_not_load_the_zoo():
    code = (
        "import sys, ketlearn.cli.fit, ketlearn.cli.compare; sys.exit('ketlearn.zoo.registry' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_fits_share_a_plan_but_not_a_circuit():
    first, second = (
        brief(zoo.IQPVariationalClassifier, 1, random_state=k).fit(IRIS, SPECIES) for k in (0, 1)
    )
    assert first._function().runner is second._function().runner
    first.circuit_.x(0)
    assert len(second.circuit_.operations) == len(second._function().circuit.operations)
    assert circuits._design.cache_info().currsize <= circuits.MOST_SHARED_DESIGNS


@pytest.mark.parametrize(
    "kind", [zoo.DataReuploadingClassifier, zoo.QuantumMetricLearner, zoo.IQPKernelClassifier]
)
def test_a_fitted_model_moves_to_another_back_end(kind):
    model = brief(kind, 3).fit(IRIS, SPECIES > 0)
    exact = model.predict_proba(IRIS[::30])
    sampled = model.set_params(backend=kl.Simulator(shots=20_000, seed=0)).predict_proba(IRIS[::30])
    assert 0 < np.abs(sampled - exact).max() < 0.05
    np.testing.assert_allclose(model.set_params(backend=None).predict_proba(IRIS[::30]), exact)


@pytest.mark.parametrize("kind", [zoo.IQPKernelClassifier, zoo.QuantumKitchenSinks, zoo.QuantumMetricLearner])
def test_entangling_gates_can_be_removed(kind):
    model = brief(kind, 1, entangle=False).fit(IRIS, SPECIES)
    assert {len(operation.qubits) for operation in model.circuit_.operations} == {1}


def test_reaching_the_cap_is_reported():
    with pytest.warns(ConvergenceWarning, match="after 120 steps"):
        model = zoo.TreeTensorClassifier(max_steps=120).fit(IRIS, SPECIES > 0)
    assert (model.converged_, model.n_iter_) == (False, 120)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (zoo.DataReuploadingClassifier(n_layers=0), IRIS, "n_layers"),
        (zoo.DataReuploadingClassifier(observable_type="some"), IRIS, "'single', 'half', 'full'"),
        (zoo.QuantumBoltzmannMachine(temperature=-1), IRIS, "temperature"),
        (zoo.QuantumBoltzmannMachine(), CORNERS, "12 features at most"),
        (zoo.IQPVariationalClassifier(), np.tile(IRIS, 12), "memory"),
        (zoo.IQPVariationalClassifier(), IRIS[:, :1], "two qubits"),
        (zoo.CircuitCentricClassifier(), IRIS * (np.arange(150) != 70)[:, None], "Row 70 is all zeros"),
        (zoo.WeiNet(), CORNERS[:, :15], "square images"),
        (zoo.QuanvolutionalNeuralNetwork(qkernel_shape=4), CORNERS, "3 at most"),
        (zoo.QuantumKitchenSinks(n_episodes=10**11), IRIS, "memory"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_trace(model, X, message):
    with pytest.raises(kl.KetlearnError, match=message):
        model.fit(X, SPECIES)
    assert set(vars(model)) == set(model.get_params())


def test_a_feature_far_beyond_the_training_range_does_not_wrap_round():
    X = np.linspace(0, 1, 40)[:, None]
    model = zoo.SeparableKernelClassifier().fit(X, X[:, 0] > 0.5)
    assert model.predict([[2.0], [2.2], [1e6], [-1.0], [-1.2], [-1e6]]).tolist() == [True] * 3 + [False] * 3
