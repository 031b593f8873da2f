"""Classify irises with a circuit from an isQ file, trained as a torch module.

python examples/iris.py [FOLDER]    saves the figures in FOLDER (default: figures)
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale
from torch.nn.functional import cross_entropy

import ketlearn as kl
from ketlearn.torch import QuantumLayer


class Classifier(torch.nn.Module):
    """Scores the three species by the probabilities of reading 000, 011 and 111."""

    classes_ = load_iris().target_names

    def __init__(self, circuit):
        super().__init__()
        readout = [kl.Projector(bits, circuit.measured) for bits in ("000", "011", "111")]
        self.layer = QuantumLayer(circuit, readout, initial_weights=torch.randn(circuit.n_weights))
        self.loss_curve_, self.validation_loss_curve_, self.accuracy_curve_ = [], [], []

    def forward(self, features):
        return self.layer(features).softmax(-1)

    @torch.no_grad()
    def predict_proba(self, features):
        return self(features).numpy()


def split():
    """Training features, validation features, training labels and validation labels."""
    features, labels = load_iris(return_X_y=True)
    angles = minmax_scale(features, (-np.pi, np.pi)).astype(np.float32)
    return [
        torch.from_numpy(part) for part in train_test_split(angles, labels, test_size=0.2, random_state=2)
    ]


def train(circuit, epochs=1000):
    x_train, x_valid, y_train, y_valid = split()
    torch.manual_seed(217)
    model = Classifier(circuit)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        optimizer.zero_grad()
        # cross_entropy applies a second softmax. The isqtools tutorial does so, and this matches its figures.
        loss = cross_entropy(model(x_train), y_train)
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            scores = model(x_valid)
        model.loss_curve_.append(loss.item())
        model.validation_loss_curve_.append(cross_entropy(scores, y_valid).item())
        model.accuracy_curve_.append((scores.argmax(1) == y_valid).sum().item() / len(y_valid))
    return model


def main(folder):
    circuit = kl.read_circuit(Path(__file__).with_suffix(".isq"))
    model = train(circuit)
    print(f"validation accuracy {model.accuracy_curve_[-1]:.5f}, loss {model.validation_loss_curve_[-1]:.6f}")

    iris, (_, x_valid, _, y_valid) = load_iris(as_frame=True), split()
    accuracy = kl.plot.axes()
    accuracy.plot(range(1, len(model.accuracy_curve_) + 1), model.accuracy_curve_)
    accuracy.set(xlabel="epoch", ylabel="validation accuracy")
    figures = {
        "data": kl.plot.data(iris.data, iris.target_names[iris.target], features=(0, 1)).figure,
        "circuit": circuit.draw(),
        "loss": kl.plot.loss_curve(model).figure,
        "accuracy": accuracy.figure,
        "roc": kl.plot.roc_curve(model, x_valid, model.classes_[y_valid.numpy()]).figure,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"iris_{name}.png")
    print(f"figures saved in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
