"""`ketlearn fit`, `compare` and `robustness`."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ketlearn as kl
from ketlearn.store.checkpoints import Checkpoint

FIT = "fit trees.csv -t kind -m kernel"
COMPARE = "compare trees.csv -t kind -m kernel --budget 1 --cv 2 -j 1"


def test_help_imports_no_numerical_library():
    code = "import sys; from ketlearn.cli import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "--target" in words
    assert not {"numpy", "pandas", "sklearn", "numba", "matplotlib"} & set(words)


def test_fit_shows_its_score_beside_a_classical_one(command):
    run = command("fit iris")
    scores = {line.split()[0]: line.split()[2] for line in run.out.splitlines() if line.endswith(" s")}
    assert float(scores["variational"]) > 0.85
    assert float(scores["linear"]) > 0.85
    assert "left" in run.err


def test_the_score_is_that_of_the_saved_model_on_the_test_file(command, trees):
    trees[:50].to_csv("train.csv", index=False)
    test = trees[50:].assign(kind=np.where(np.arange(30) < 6, "oak", trees.kind[50:]))
    test[test.columns[::-1]].to_csv("test.csv", index=False, sep=";", decimal=",")
    found = command("fit train.csv -t KIND --max-iter 20 --test test.csv -o m.ketl --json").json
    assert (found["train_rows"], found["test_rows"]) == (50, 30)
    assert found["score"] == pytest.approx(kl.load("m.ketl").score(test, test.kind))
    assert 0.8 < found["score"] < 0.95


def test_regression_settings_and_zoo_models(command, trees):
    found = command("fit trees.csv -t height -m kernel --json").json
    assert (found["task"], found["metric"]) == ("regression", "r2")
    assert found["score"] > 0.5
    assert command("fit trees.csv -t kind -m IQPKernel --set C=3 --holdout 0 -o m.ketl").status == 0
    model = kl.load("m.ketl")[-1]
    assert (type(model), model.C) == (kl.zoo.IQPKernelClassifier, 3)


def test_an_image_model_gets_every_pixel_in_order(command):
    images = np.random.default_rng(0).integers(9, size=(30, 4, 4)) * np.tri(4)
    np.savez("images.npz", pixels=images, labels=np.arange(30) % 2)
    assert command("fit images.npz -m weinet --set max_steps=2 --holdout 0 -o m.ketl").status == 0
    assert np.array_equal(kl.load("m.ketl")[:-1].transform(images.reshape(30, 16)), images.reshape(30, 16))


def test_compare_with_groups_and_a_report(command, trees):
    trees.assign(plot=np.arange(80) // 8).to_csv("trees.csv", index=False)
    found = command(f"{COMPARE} --group plot --report r.html --json").json
    assert found["outcome"] == "none"
    assert found["dropped"] == {"plot": "the group"}
    assert len(found["models"]) == 7
    assert "--report r.html --json --seed 0" in Path("r.html").read_text(encoding="utf-8")
    assert not Path("r.html.checkpoint").exists()


def test_compare_on_a_cluster_gives_the_same_scores(command, trees):
    distributed = pytest.importorskip("distributed")
    local = {"n_workers": 1, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with distributed.LocalCluster(**local, threads_per_worker=1, dashboard_address=None) as cluster:
        remote = command(f"{COMPARE} --json --cluster", cluster.scheduler_address).json
        assert cluster.scheduler.n_tasks == 14
    scores = [
        [row["score"] for row in each["models"]] for each in (remote, command(f"{COMPARE} --json").json)
    ]
    assert scores[0] == scores[1]


def test_shots_and_noise(command, trees):
    found = command("fit trees.csv -t kind --max-iter 10 -o m.ketl --robustness --report r.html --json").json
    assert found["robustness"]["exact"] == found["score"]
    assert "Shots and noise" in Path("r.html").read_text(encoding="utf-8")
    table = command("robustness m.ketl trees.csv --shots 1 --shots 5000 --noise 0.7 --plot p.png --json").json
    few, many, noisy = (row["mean"] for row in table["table"])
    assert max(few, noisy) < 0.9 < many
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert command(f"{FIT} --shots 200 -o m.ketl").status == 0
    assert kl.load("m.ketl")[-1].backend == kl.Simulator(shots=200, seed=0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit absent.csv -t kind", "no file absent.csv"),
        ("fit trees.csv", "--target"),
        ("fit trees.csv -t sort", "no column 'sort'"),
        ("fit empty.csv -t kind", "is empty"),
        ("fit trees.csv -t kind -m oracle", "no quantum model"),
        (f"{FIT} --set depth=3", "depth=3"),
        (f"{FIT} --set C=-1", "C must be"),
        (f"{FIT} --max-iter 3", "not trained in epochs"),
        (f"{FIT} --report trees.csv", "also an input"),
        (f"{FIT} --report link.csv", "also an input"),
        (f"{FIT} --report old.ketl", "another output"),
        (f"{FIT} --report absent/r.html", "does not exist"),
        (f"{FIT} --checkpoint empty.csv", "not a checkpoint"),
    ],
)
def test_bad_input_gives_one_line_and_harms_nothing(command, trees, words, cause):
    Path("old.ketl").write_text("old")
    Path("empty.csv").touch()
    Path("link.csv").symlink_to("trees.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert command(words, "-o", "old.ketl").refuses(cause)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_names_and_labels_cannot_drive_the_terminal(command, trees):
    trees.replace("oak", "\x1b[2Joak[/bold]").rename(columns={"site": "\x1b]0;x\x07"}).to_csv(
        "trees.csv", index=False
    )
    run = command(FIT)
    assert r"\x1b[2Joak[/bold]" in run.out
    assert "\x1b" not in run.out + run.err


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_resuming_after_ctrl_c_ends_with_the_same_file(command, trees, monkeypatch, optimizer):
    words = (
        f"fit trees.csv -t kind --max-iter 8 --holdout 0 --set optimizer={optimizer} --checkpoint-every 0 -o"
    )
    command(words, "whole.ketl")
    offer, epochs = Checkpoint.offer, []

    def counted(self, model):
        offer(self, model)
        epochs.append(model.n_iter_)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "offer", counted)
    stopped = command(words, "broken.ketl")
    assert stopped.status == 130
    assert "--resume" in stopped.err
    assert command(words, "broken.ketl", "--resume", "--seed", 1).refuses("other data or settings")
    assert command(words, "broken.ketl", "--resume").status == 0
    assert epochs == list(range(1, 9))
    assert np.array_equal(*(kl.load(name)[-1].weights_ for name in ("whole.ketl", "broken.ketl")))
    assert not Path("broken.ketl.checkpoint").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_resuming_after_a_kill(command, trees):
    words = "fit trees.csv -t kind --max-iter 300 --holdout 0 -q -o"
    child = subprocess.Popen(
        [sys.executable, "-m", "ketlearn", *words.split(), "broken.ketl", "--checkpoint-every=0"]
    )
    while child.poll() is None and not Path("broken.ketl.checkpoint").exists():
        time.sleep(0.002)
    child.kill()
    assert child.wait() == -signal.SIGKILL
    assert "Resuming" in command(words, "broken.ketl", "--resume").err
    command(words, "whole.ketl")
    assert np.array_equal(*(kl.load(name)[-1].weights_ for name in ("whole.ketl", "broken.ketl")))


@pytest.mark.parametrize(
    ("name", "target", "least"),
    [
        ("penguins.csv", "species", 0.95),
        ("penguins-raw.csv", "species", 0.95),
        ("winequality-red.csv", "quality --metric=accuracy", 0.55),
        ("data_banknote_authentication.txt", "-1", 0.97),
        ("processed.cleveland.data", "last --metric=accuracy", 0.5),
    ],
)
def test_public_tables(command, shared, name, target, least):
    path = shared / "data" / "csv" / name
    found = command(f"fit -m kernel --target={target} -o m.ketl --json", path).json
    assert found["score"] > least
    assert command("predict m.ketl -o out.csv", path).status == 0
    assert len(pd.read_csv("out.csv")) == found["rows"]
