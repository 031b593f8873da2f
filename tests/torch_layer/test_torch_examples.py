import json
import runpy
from pathlib import Path

import pytest
import torch

import ketlearn as kl

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def iris_circuit():
    circuit = kl.Circuit(4)
    for q, feature in enumerate(circuit.inputs(4)):
        circuit.h(q).rz(feature, q)
    circuit.cz(0, 1).cz(1, 2).cz(2, 3)
    for layer in circuit.weights(4, 2, 4):
        for q in range(4):
            circuit.ry(layer[0, q], q).rx(layer[1, q], q)
        circuit.cz(0, 1).cz(1, 2).cz(2, 3)
    circuit.measured = [0, 1, 2]
    return circuit


def test_iris_built_in_python_follows_isqtools_epoch_by_epoch(shared):
    reference = json.loads((shared / "formats" / "iris_reference.json").read_text())
    model = runpy.run_path(str(EXAMPLES / "iris.py"))["train"](iris_circuit())
    assert model.loss_curve_[0] == pytest.approx(reference["training_loss_at_initial_weights"], abs=1e-6)
    for epoch, loss in reference["validation_loss_after_epoch"].items():
        assert model.validation_loss_curve_[int(epoch) - 1] == pytest.approx(loss, abs=1e-5)
        accuracy = reference["validation_accuracy_after_epoch"][epoch]
        assert model.accuracy_curve_[int(epoch) - 1] == pytest.approx(accuracy, abs=1e-6)


def test_the_iris_example_prints_the_tutorials_figures(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "iris.py"))["main"](tmp_path)
    assert "accuracy 0.93333, loss 0.977038" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 5


def test_the_differential_equation_is_solved():
    example = runpy.run_path(str(EXAMPLES / "differential_equation.py"))
    t = torch.linspace(0, 1, 101, dtype=torch.float64)
    assert (example["solve"](100)(t[:, None]) - example["exact"](t)).abs().max() < 0.01
