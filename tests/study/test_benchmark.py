import json
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn.cli import main
from ketlearn.study.benchmark.fingerprint import fingerprint

NAME = "two_curves-5degree-0.1offset-2d"
SETS = kl.datasets.suite(NAME)
SMALL = {"cv": 2, "seeds": 2, "n_jobs": 1}
OWN_MODEL = """
import numpy as np
from sklearn.base import BaseEstimator

class Constant(BaseEstimator):
    grid = {"label": [-1, 1]}

    def __init__(self, label=1):
        self.label = label

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), self.label)
"""


def lines(folder):
    return (folder / "fits.jsonl").read_text().splitlines()


def test_the_search_is_scikit_learns():
    X, X_test, y, y_test = SETS[NAME]
    grid = {"C": [0.1, 100], "gamma": [0.01, 1]}
    expected = GridSearchCV(SVC(), grid, cv=5).fit(X, y)
    row = kl.benchmark(NAME, (SVC(), grid), n_jobs=1).table.iloc[0]
    assert json.loads(row["best_hyperparams"]) == expected.best_params_
    assert row["cv_acc"] == pytest.approx(expected.best_score_)
    assert (row["n_seeds"], row["test_acc_mean"]) == (5, pytest.approx(expected.score(X_test, y_test)))


def test_the_protocol_reproduces_published_rows(shared):
    published = pd.read_csv(shared / "data/published_accuracy.csv").set_index(["dataset", "model"])
    models = [kl.zoo.IQPKernelClassifier(reentangle=False), "svc"]
    for row in kl.benchmark(NAME, models, seeds=1, n_jobs=1).table.itertuples():
        theirs = published.loc[NAME, row.model]
        assert json.loads(row.best_hyperparams).items() <= json.loads(theirs["best_hyperparams"]).items()
        assert row.test_acc_mean == pytest.approx(theirs["test_acc_mean"], abs=1e-6)


def test_failures_are_recorded_and_never_score(tmp_path):
    models = {
        "partly": (SVC(), {"C": [-1, 1]}),
        "capped": (kl.zoo.TreeTensorClassifier(max_steps=3), {}),
        "images": ("weinet", {"learning_rate": [0.1, 0.01]}),
    }
    result = kl.benchmark(SETS, models, folder=tmp_path, **SMALL)
    assert result.table[["n_seeds", "failed", "not_converged"]].to_numpy().tolist() == [
        [2, 2, 0],
        [0, 0, 2],
        [0, 4, 0],
    ]
    assert result.table["best_hyperparams"][0] == '{"C": 1}'
    assert result.fits["test_acc"].isna().equals(result.fits["status"] != "ok")
    assert result.ranking()["mean_rank"].to_dict() == {"partly": 1, "capped": 3, "images": 3}
    assert "no score" in [text.get_text() for text in kl.plot.ranking(result).get_legend().get_texts()]
    for retry, count in ((False, 12), (True, 20)):
        kl.benchmark(SETS, models, folder=tmp_path, retry=retry, **SMALL)
        assert len(lines(tmp_path)) == count


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    model = SVC(), {"C": [1, 10]}
    with pytest.raises(KeyboardInterrupt):
        kl.benchmark(SETS, model, folder=tmp_path, progress=interrupt, **SMALL)
    with (tmp_path / "fits.jsonl").open("a") as file:
        file.write('{"key": "cut sh')
    for _ in range(2):
        resumed = kl.benchmark(SETS, model, folder=tmp_path, **SMALL)
        assert len(lines(tmp_path)) == 6 + 1
    pd.testing.assert_frame_equal(resumed.table, kl.benchmark(SETS, model, **SMALL).table)
    flipped = {NAME: SETS[NAME]._replace(y_test=-SETS[NAME].y_test)}
    changed = kl.benchmark(flipped, model, folder=tmp_path, **SMALL)
    assert changed.table["test_acc_mean"][0] == pytest.approx(1 - resumed.table["test_acc_mean"][0])


def test_a_fingerprint_follows_content():
    def model(reps, scale):
        circuit = kl.feature_maps.iqp(2, reps) + kl.ansatze.real_amplitudes(2)
        return kl.VariationalClassifier(circuit, kl.Z(0), loss=lambda scores, y: scale * scores)

    prints = [fingerprint(model(*arguments)) for arguments in [(1, 1), (1, 1), (2, 1), (1, 2)]]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


def test_a_fit_that_ends_its_process_does_not_end_the_run():
    class Crashing(ClassifierMixin, BaseEstimator):
        def __init__(self, crash=False):
            self.crash = crash

        def fit(self, X, y):
            return os._exit(1) if self.crash and len(X) == 2 else self

        def predict(self, X):
            return np.ones(len(X))

    X, y = np.zeros((5, 1)), np.array([1, 1, 1, 0, 0])
    result = kl.benchmark(
        {"tiny": (X, X, y, y)}, (Crashing(), {"crash": [True, False]}), **SMALL | {"n_jobs": 2}
    )
    assert result.fits["status"].tolist() == ["failed"] + ["ok"] * 5


@pytest.mark.parametrize(
    ("datasets", "models", "message"),
    [
        (SETS, "iqp", "no model named 'iqp'"),
        (SETS, [SVC(), SVC(C=2)], "Two models"),
        (SETS, (SVC(), {"depth": [1]}), "grid of SVC"),
        (SETS, [3], "A model is"),
        ({"odd": [SETS[NAME][k] for k in (0, 2, 1, 3)]}, "svc", "X_train, X_test"),
        ({"few": (np.eye(2), np.eye(2), [0, 1], [0, 1])}, "svc", "5 folds"),
    ],
)
def test_bad_input(datasets, models, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.benchmark(datasets, models)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN_MODEL)
    (tmp_path / "sets").mkdir()
    for part, X, y in zip(("train", "test"), SETS[NAME][:2], SETS[NAME][2:], strict=True):
        np.savetxt(f"sets/=copy_{part}.csv", np.column_stack([X, y]), delimiter=",")
    command = [
        "benchmark",
        NAME,
        "sets",
        "iris",
        "-m",
        "svc,own.py:Constant",
        "--cv",
        "2",
        "--seeds",
        "1",
        "-j",
        "1",
    ]
    assert main(command) == 0
    assert "mean rank" in capsys.readouterr().out
    table = pd.read_csv("benchmark/results.csv").set_index(["model", "dataset"])["test_acc_mean"]
    assert table["SVC", "'=copy"] == table["SVC", NAME]
    assert table["SVC", "iris"] > 0.9
    assert (tmp_path / "benchmark/ranking.png").read_bytes().startswith(b"\x89PNG")

    before = lines(tmp_path / "benchmark")
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ranking"][0]["model"] == "SVC"
    assert lines(tmp_path / "benchmark") == before
    (tmp_path / "own.py").write_text(OWN_MODEL.replace("self.label)", "-self.label)"))
    assert main(command) == 0
    assert {json.loads(line)["model"] for line in lines(tmp_path / "benchmark")[len(before) :]} == {
        "Constant"
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["two_curve"], "families are"),
        (["."], "holds no file"),
        (["mnist_pca"], "--mnist"),
        ([NAME, "-m", "absent.py:Model"], "Cannot load 'Model'"),
        ([NAME, "-m", "weinet", "-j", "1"], "square images"),
    ],
)
def test_the_command_names_what_is_wrong(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["benchmark", *arguments]) == 1
    assert message in capsys.readouterr().err
