"""The estimator base trains, calls back, resumes and rolls back with no target."""

import pickle

import numpy as np
import pytest

import ketlearn as kl
from ketlearn.estimators.base import Run, Trainable
from ketlearn.training.plan import Plan, start
from ketlearn.training.problem import Problem

X = np.random.default_rng(0).normal(3, 1, (50, 2))


class Distance(Problem):
    def __init__(self, rows):
        self.rows, self.n_rows = rows, len(rows)

    def loss_and_gradient(self, parameters, rows):
        offsets = parameters - self.rows[slice(None) if rows is None else rows]
        return np.mean(offsets**2), offsets.mean(axis=0)


class Centre(Trainable):
    def __init__(self, callback=None):
        self.callback = callback

    def _begin(self, table, fresh):
        self.training_ = {"data": table.fingerprint(), "state": start(np.zeros(2), np.random.default_rng(0))}

    def _runs(self, table):
        yield Run(Distance(table.X), Plan("gd", 30, lambda *_: 0.1, batch_size=10), self.training_["state"])

    def _publish(self):
        self.centre_, self.n_iter_ = (self.training_["state"][name] for name in ("parameters", "epochs"))


def test_a_model_without_a_target():
    whole = Centre().fit(X)
    assert whole.centre_ == pytest.approx(X.mean(axis=0), abs=0.1)
    stopped = Centre(lambda model: model.n_iter_ == 2).fit(X).set_params(callback=None)
    assert np.array_equal(pickle.loads(pickle.dumps(stopped)).resume(X).centre_, whole.centre_)
    with pytest.raises(kl.KetlearnError, match="NaN"):
        whole.fit(np.full((4, 3), np.nan))
    assert (whole.n_iter_, whole.n_features_in_) == (30, 2)
