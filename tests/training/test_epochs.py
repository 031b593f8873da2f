"""A fit's recorded calls give what the function would."""

import numpy as np
import pytest

import ketlearn as kl
from ketlearn.simulate.planner import Planner


@pytest.mark.parametrize("encoding", [kl.feature_maps.angle(4), kl.feature_maps.amplitude(2)])
@pytest.mark.parametrize(("optimizer", "calibrate"), [("adam", True), ("gd", False)])
@pytest.mark.parametrize(("batch_size", "call"), [(10, "descend"), (None, "objective")])
def test_a_fit_has_the_same_bits_without_recording(mocker, encoding, optimizer, calibrate, batch_size, call):
    X = np.random.default_rng(0).normal(size=(45, 4))
    model = kl.VariationalRegressor(
        encoding + kl.ansatze.real_amplitudes(encoding.n_qubits, 3),
        optimizer=optimizer,
        calibrate=calibrate,
        learning_rate=lambda epoch: 0.1 / (1 + epoch),
        weight_decay=0.1,
        batch_size=batch_size,
        max_iter=4,
        random_state=0,
    )
    unrecorded = mocker.spy(kl.Function, call)
    recorded = [*model.fit(X, X[:, 0]).loss_curve_, *model.predict(X)]
    assert unrecorded.call_count == 0
    mocker.patch.object(Planner, "record_loss", return_value=None)
    assert [*model.fit(X, X[:, 0]).loss_curve_, *model.predict(X)] == recorded
    assert unrecorded.call_count == 4
