"""Bad input to the variational estimators, and circuits that would learn nothing."""

import _thread
import warnings

import numpy as np
import pandas as pd
import pytest

import ketlearn as kl
from ketlearn.training.supervised import CircuitProblem

X = np.random.default_rng(0).uniform(-1, 1, (30, 2))
y = (X[:, 0] > 0).astype(int)
CIRCUIT = kl.feature_maps.angle(2) + kl.ansatze.strongly_entangling(2, 2)


def classifier(circuit=CIRCUIT, **settings):
    return kl.VariationalClassifier(circuit, **{"random_state": 0, "max_iter": 2, **settings})


def spoiled(value, row=17):
    rows = X.copy()
    rows[row, 1] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "labels", "weights", "cause"),
    [
        (spoiled(np.nan), y, None, "NaN"),
        (spoiled(np.inf), y, None, "infinity"),
        (X, np.where(y, np.nan, 0), None, "NaN"),
        (X[:, :1], y, None, "1 features, but the circuit has 2 inputs"),
        (X, y[:-1], None, "inconsistent numbers of samples"),
        (X[:0], y[:0], None, "0 sample"),
        (X + 1j, y, None, "Complex"),
        (X, ["a"] * 30, None, "one class: 'a'"),
        (X, y, y, "one class: 1"),
        (X, X[:, 0], None, "continuous"),
        (X, y, -np.ones(30), "Negative"),
        (X, y, np.zeros(30), "zero"),
        (X, np.arange(30) % 5, None, "5 outputs"),
        (X, pd.Series(["a", "b", None] * 10), None, "(?i)missing|NaN"),
        (X, np.array(["a", "b", None] * 10), None, "(?i)missing|NaN"),
        (X, pd.array(["a", "b", None] * 10, "string"), None, "(?i)missing|NaN"),
        (X, np.array(["a", 1] * 15, object), None, "(?i)mix"),
    ],
)
def test_bad_data_is_named_and_the_old_fit_survives(rows, labels, weights, cause):
    model = classifier().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(kl.KetlearnError, match=cause):
        model.fit(rows, labels, weights)
    assert np.array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"circuit": "text"}, "circuit must be"),
        ({"circuit": kl.feature_maps.angle(2), "calibrate": False}, "nothing to train"),
        ({"readout": kl.Z(2)}, "qubit 2 is out of range"),
        ({"readout": kl.State()}, "real outputs"),
        ({"readout": kl.Probs()}, r"4 output\(s\), but y has 2 classes"),
        ({"initial_weights": np.zeros(5)}, r"shape \(5,\)"),
        ({"initial_weights": np.full(12, np.nan)}, "NaN"),
        ({"loss": "log"}, "loss must be"),
        ({"loss": lambda scores, targets: scores}, "must return a pair"),
        ({"loss": lambda scores, targets: (scores.mean(), scores)}, "one loss a row"),
        ({"targets": (1, 1)}, "two different numbers"),
        ({"optimizer": "sgd"}, "optimizer must be"),
        ({"optimizer": "lbfgs", "batch_size": 4}, "needs all rows"),
        ({"optimizer_options": {"damping": 1}}, "no option 'damping'"),
        ({"learning_rate": 0}, "learning_rate must be a positive number"),
        ({"learning_rate": lambda epoch: -1}, "learning rate of epoch 1"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"optimizer": "lbfgs", "weight_decay": 1}, "no weight decay"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"batch_size": 0}, "batch_size"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": "even"}, "class_weight"),
        ({"random_state": "seed"}, "random_state"),
        ({"backend": "gpu"}, "backend must be"),
        ({"callback": 3}, "callback"),
    ],
)
def test_bad_settings_are_named_and_the_old_fit_survives(settings, cause):
    model = classifier().fit(X, y)
    before = model.weights_
    with pytest.raises(kl.KetlearnError, match=cause):
        model.set_params(**settings).fit(X, y)
    assert np.array_equal(model.weights_, before)


def test_bad_continuations():
    model = classifier().fit(X, y)
    with pytest.raises(kl.KetlearnError, match="same rows"):
        model.resume(X[::-1], y[::-1])
    with pytest.raises(kl.KetlearnError, match=r"labels \[2\]"):
        model.partial_fit(X, y + 1)
    with pytest.raises(kl.KetlearnError, match="3 features"):
        model.predict(np.ones((2, 3)))
    with pytest.raises(kl.KetlearnError, match="classes must be passed"):
        classifier().partial_fit(X, y)


def test_an_undefined_angle_names_the_users_row():
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(2), circuit.weights(2)
    circuit.ry(np.arccos(x[1]), 0).rx(x[0] + w[0], 0).ry(w[1], 0)
    model = classifier(circuit, batch_size=4, early_stopping=True)
    with pytest.raises(kl.KetlearnError, match=r"row 17.*arccos.*gate 0"):
        model.fit(spoiled(1.01), y)
    assert np.isfinite(model.fit(spoiled(1.0), y).weights_).all()


def test_a_row_without_amplitudes_is_named():
    rows = X * (np.arange(30) != 17)[:, None]
    circuit = kl.feature_maps.amplitude(1) + kl.ansatze.strongly_entangling(1, 1)
    with pytest.raises(kl.KetlearnError, match="row 17"):
        classifier(circuit, batch_size=4).fit(rows, y)


def test_a_circuit_too_wide_is_refused_with_its_size():
    circuit = kl.feature_maps.angle(60) + kl.ansatze.strongly_entangling(60, 30)
    with pytest.raises(kl.LimitError, match="would need"):
        classifier(circuit).fit(np.tile(X, 30), y)


def test_a_probability_of_zero_gives_a_finite_loss():
    circuit = kl.Circuit(2)
    circuit.ry(circuit.inputs(2).sum() + circuit.weights(), 0)
    model = classifier(circuit, readout=kl.Probs()).fit(X, np.arange(30) % 4)
    assert np.isfinite([*model.loss_curve_, *model.weights_.flat, *model.predict_log_proba(X).flat]).all()


@pytest.mark.parametrize("place", ["fresh qubit", "outside the light cone"])
def test_an_unused_feature_is_named(place):
    circuit = kl.Circuit(2)
    x = circuit.inputs(2)
    circuit.rz(x[1], 0) if place == "fresh qubit" else circuit.ry(x[1], 1)
    circuit.ry(x[0] + circuit.weights(), 0)
    with pytest.warns(kl.TrainingWarning, match=r"cannot affect the output: 'b' \(x\[1\]\)") as caught:
        classifier(circuit).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    assert caught[0].filename == __file__


def test_a_barren_plateau_is_reported():
    circuit = kl.feature_maps.angle(12) + kl.ansatze.strongly_entangling(12, 8)
    weights = np.random.default_rng(0).uniform(0, 2 * np.pi, circuit.weight_shape)
    with pytest.warns(kl.TrainingWarning, match="gradients vanish.*fewer layers"):
        classifier(circuit, initial_weights=weights, max_iter=0).fit(np.tile(X, 6), y)


@pytest.mark.parametrize("ansatz", ["strongly_entangling", "hardware_efficient", "real_amplitudes"])
def test_ordinary_circuits_draw_no_warning(ansatz):
    circuit = kl.feature_maps.angle(4, axis="Y") + getattr(kl.ansatze, ansatz)(4, 4)
    with warnings.catch_warnings(action="error"):
        assert classifier(circuit).fit(np.tile(X, 2), y).n_iter_ == 2


def test_ctrl_c_is_seen_within_a_long_epoch(monkeypatch):
    handed = []

    def descend(problem, order, batch_size, descent):
        handed.append(len(order))
        _thread.interrupt_main()
        return [0.0]

    monkeypatch.setattr(CircuitProblem, "descend", descend)
    circuit = kl.feature_maps.angle(10) + kl.ansatze.strongly_entangling(10, 3)
    model = classifier(circuit, batch_size=32)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.tile(X, (1000, 5)), np.tile(y, 1000))
    assert sum(handed) * len(circuit.operations) * 2**10 < 1e9  # amplitude updates between two looks
    assert model.n_iter_ == 0
