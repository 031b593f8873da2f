"""Solve a damped oscillator, u'' + 2u' + 37u = 0 with u(0) = 1 and u'(0) = -1, by training a circuit on it.

The loss holds the model's second derivative, so its gradient is a third derivative of the circuit.

python examples/differential_equation.py [FOLDER]    saves the figure in FOLDER (default: figures)
"""

import sys
from pathlib import Path

import torch

import ketlearn as kl
from ketlearn.torch import QuantumLayer


def exact(t):
    return torch.exp(-t) * torch.cos(6 * t)


def build_model():
    circuit = kl.Circuit(2)
    (t,) = circuit.inputs(1)
    for scales in circuit.weights(3, 2, name="scale"):
        circuit.rx((2 + scales[0]) * t, 0).rx((1 + scales[1]) * t, 1)
        circuit.append(kl.ansatze.strongly_entangling(2))
    return QuantumLayer(circuit, 1.5 * kl.Z(0), dtype=torch.float64)


def slope(values, t):
    """Each row depends only on its own time, so the gradient of their sum holds every row's derivative."""
    return torch.autograd.grad(values.sum(), t, create_graph=True)[0][:, 0]


def solve(steps=300):
    torch.manual_seed(0)
    model = build_model()
    t = torch.linspace(0, 1, 24, dtype=torch.float64)[:, None].requires_grad_()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=steps, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        u = model(t)
        speed = slope(u, t)
        residual = (slope(speed, t) + 2 * speed + 37 * u) / 37
        total = residual.square().mean() + (u[0] - 1) ** 2 + ((speed[0] + 1) / 6) ** 2
        total.backward(inputs=[model.weights])
        return total

    optimizer.step(loss)
    return model


def main(folder):
    t = torch.linspace(0, 1, 200, dtype=torch.float64)
    found = solve()(t[:, None]).detach()
    print(f"largest error on [0, 1]: {(found - exact(t)).abs().max():.1e}")
    ax = kl.plot.axes()
    ax.plot(t, exact(t), color="0.75", linewidth=5, label="exact solution")
    ax.plot(t, found, label="circuit")
    ax.set(xlabel="t", ylabel="u(t)")
    ax.legend()
    folder.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(folder / "differential_equation.png")
    print(f"figure saved in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
