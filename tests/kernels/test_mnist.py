import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.svm import SVC

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "mnist_kernel.py"


def test_the_example_gives_the_tutorials_results(shared, tmp_path, monkeypatch):
    figure = tmp_path / "mnist.png"
    monkeypatch.setattr(
        sys, "argv", ["", "--data", str(shared / "data" / "mnist.npz"), "--figure", str(figure)]
    )
    made = runpy.run_path(str(EXAMPLE))
    plt.close(made["figure"])
    assert figure.exists()
    assert made["right"] == [2624, 2741, 2753, 2759, 2772, 2769, 2775, 2775, 2779, 2786]
    plain = SVC(kernel=made["kernel"]).fit(made["X_train"], made["y_train"])
    for model in (made["model"], plain):
        assert np.sum(model.predict(made["X_test"]) == made["y_test"]) == 2799
