"""A rerun skips a recorded fit only while the code behind it is the same."""

import functools
import runpy
import subprocess
import sys

import numpy as np
import pytest
import sklearn

import ketlearn as kl

X, y = np.zeros((4, 1)), np.array([1, 1, 1, -1])
HELPERS = """
def turned():
    return +1
"""
MODEL = """
import functools, logging, threading
import numpy as np
from sklearn.base import BaseEstimator

LABEL, SETTINGS, CALLS = 1, {"sign": 1, "names": {"a", "b", "c"}}, []
LOG, LOCK = logging.getLogger("model"), threading.Lock()

@functools.cache
def label():
    return LABEL * SETTINGS["sign"] * 1

class Constant(BaseEstimator):
    def __init__(self):
        self.factor = 1

    @staticmethod
    def helped():
        import rerun_helpers
        return rerun_helpers.turned() * +1

    def fit(self, X, y):
        with LOCK:
            LOG.debug("fitting")
            CALLS.append(len(X))
        return self

    def predict(self, X):
        return np.array([label() * self.helped() * self.factor for _ in X])
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Writes the model and its helpers, with one edit, and loads them afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        for name, source in ("model.py", MODEL), ("rerun_helpers.py", HELPERS):
            (tmp_path / name).write_text(source.replace(old, new))
        sys.modules.pop("rerun_helpers", None)
        return runpy.run_path(str(tmp_path / "model.py"))["Constant"]()

    return load


def score_and_fits(folder, model):
    result = kl.benchmark({"tiny": (X, X, y, y)}, model, folder=folder, cv=2, seeds=1, n_jobs=1)
    return result.table["test_acc_mean"][0], len((folder / "fits.jsonl").read_text().splitlines())


@pytest.mark.parametrize(
    "edit",
    [
        ("= 1, {", "= -1, {"),
        ('"sign": 1', '"sign": -1'),
        ('"sign"] * 1', '"sign"] * -1'),
        ("factor = 1", "factor = -1"),
        ("* +1", "* -1"),
        ("return +1", "return -1"),
    ],
)
def test_an_edit_to_what_a_model_uses_runs_it_again(tmp_path, model, edit):
    run = functools.partial(score_and_fits, tmp_path)
    first = model()
    assert run(first) == run(first) == run(model("LOG,", "UNUSED = 3\nLOG,")) == (0.75, 1)
    assert run(model(*edit)) == run(model(*edit)) == (0.25, 2)
    (tmp_path / "fits.jsonl").unlink()
    assert run(model(*edit)) == run(model(*edit)) == (0.25, 1)


def test_another_process_finds_the_fits_fresh(tmp_path, model):
    assert score_and_fits(tmp_path, model()) == (0.75, 1)
    code = "import runpy, ketlearn as kl; X, y = [[0.0]] * 4, [1, 1, 1, -1]\n"
    code += "model = runpy.run_path('model.py')['Constant']\n"
    code += "kl.benchmark({'tiny': (X, X, y, y)}, model, folder='.', cv=2, seeds=1, n_jobs=1)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert score_and_fits(tmp_path, model()) == (0.75, 1)


def test_a_new_version_of_a_library_runs_fits_again(tmp_path, monkeypatch):
    run = functools.partial(score_and_fits, tmp_path, ("svc", {}))
    assert run() == (0.75, 1)
    (tmp_path / "code.jsonl").unlink()  # as in a folder from 0.1.0
    assert run() == (0.75, 1)
    monkeypatch.setattr(sklearn, "__version__", "99")
    assert run() == run() == (0.75, 2)
