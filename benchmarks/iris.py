"""The isqtools Iris tutorial's 1,000 epochs, through QuantumLayer and through isqtools' TorchLayer.

python benchmarks/iris.py [--peer-python PYTHON] [--smoke]

PYTHON is an interpreter that has isqtools, torch and scikit-learn (default: this one). Both sides run the
same loop, in a process of their own, after a short warm-up; the best of three runs counts.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale

SOURCE = Path(__file__).resolve().parents[1] / "examples" / "iris.isq"
OUTCOMES = torch.tensor([0, 3, 7])


def ketlearn_model():
    import ketlearn as kl
    from ketlearn.torch import QuantumLayer

    readout = [kl.Projector(f"{outcome:03b}", range(3)) for outcome in OUTCOMES.tolist()]
    layer = QuantumLayer(kl.read_circuit(SOURCE), readout, initial_weights=torch.randn(32))
    return torch.nn.Sequential(layer, torch.nn.Softmax(-1))


def isqtools_model(qcis):
    from isqtools import IsqCircuit
    from isqtools.backend import TorchBackend
    from isqtools.neural_networks import TorchLayer

    program = IsqCircuit(qcis=qcis, backend=TorchBackend(), sample=False)

    def scores(inputs, weights):
        return program.measure(inputs=inputs, weights=weights)[OUTCOMES].softmax(0)

    return TorchLayer(circuit=scores, num_weights=32, is_vmap=True, in_dims=(0, None))


def train(build, epochs):
    features, labels = load_iris(return_X_y=True)
    parts = train_test_split(
        minmax_scale(features, (-np.pi, np.pi)).astype(np.float32), labels, test_size=0.2, random_state=2
    )
    x_train, x_valid, y_train, y_valid = map(torch.from_numpy, parts)
    torch.manual_seed(217)
    start, model, loss_of = time.perf_counter(), build(), torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss_of(model(x_train), y_train).backward()
        optimizer.step()
        with torch.no_grad():
            scores = model(x_valid)
            loss, accuracy = (
                loss_of(scores, y_valid).item(),
                (scores.argmax(1) == y_valid).float().mean().item(),
            )
    return time.perf_counter() - start, loss, accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--side", choices=["ketlearn", "isqtools"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    epochs = 5 if options.smoke else 1000
    if options.side:
        qcis = sys.stdin.read()
        build = ketlearn_model if options.side == "ketlearn" else lambda: isqtools_model(qcis)
        train(build, 2)
        print(json.dumps(min(train(build, epochs) for _ in range(3))))
        return

    import ketlearn as kl

    results, qcis = {}, kl.read_circuit(SOURCE).to_qcis().strip()
    for side, python in (("isqtools", options.peer_python), ("ketlearn", sys.executable)):
        command = [python, __file__, "--side", side, *["--smoke"] * options.smoke]
        done = subprocess.run(command, input=qcis, stdout=subprocess.PIPE, text=True, check=True)
        results[side] = json.loads(done.stdout.splitlines()[-1])
    np.testing.assert_allclose(results["ketlearn"][1:], results["isqtools"][1:], atol=1e-5, rtol=0)
    print(f"| Iris, {epochs:,} epochs | Seconds | Loss | Accuracy | Speed-up |\n|---|---|---|---|---|")
    for side, (seconds, loss, accuracy) in results.items():
        ratio = results["isqtools"][0] / seconds
        print(f"| {side} | {seconds:.3f} | {loss:.6f} | {accuracy:.5f} | {ratio:.1f}x |")


if __name__ == "__main__":
    main()
