"""A comparison says which models were simulated at less than exponential cost."""

import numpy as np
import pytest

import ketlearn as kl
from ketlearn.study.search.ablation import shortcut_of


def chain(n, features=2, hop="rxx"):
    circuit = kl.Circuit(n).x(0)
    x, w = circuit.inputs(features), circuit.weights()
    for q in range(n - 1):
        circuit.add(hop, [x[q % features] + w], [q, q + 1]).rz(0.3, q + 1)
    return circuit


def everywhere(n):
    circuit = kl.Circuit(n).x(0)
    for k in range(3 * n):
        circuit.givens(0.1 + k, k % n, (k + 1 + 7 * k % (n - 1)) % n)
    return circuit


ALL_ZEROS = kl.Projector([0] * 40, range(40))


@pytest.mark.parametrize(
    ("circuit", "readout", "method"),
    [
        (chain(6), kl.Z(5), ""),
        (chain(40), kl.Z(1), "light cones of at most 2 qubits"),
        (chain(40), kl.Z(39), "live qubits"),
        (chain(40), ALL_ZEROS, "matrix product states|live qubits"),
        (everywhere(40), kl.Z(3), "a fixed number of ones"),
    ],
)
def test_methods_declare_it(circuit, readout, method):
    found = shortcut_of(kl.compile(circuit, readout))
    assert any(each in found for each in method.split("|")) and bool(found) == bool(method)


def test_the_verdict_and_the_page_say_so(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    wide = kl.FidelityKernel(chain(30), weights=0.2)
    models = {
        "wide kernel": kl.KernelClassifier(wide),
        "wide circuit": kl.VariationalClassifier(chain(30, hop="givens"), kl.Z(29), max_iter=2),
        "narrow": kl.VariationalClassifier(chain(3), kl.Z(2), max_iter=2),
    }
    result = kl.compare(X, X[:, 0] > 0, models, baselines="linear", budget=1, cv=2, ablate=False)
    assert result.shortcuts.keys() == {"wide kernel", "wide circuit"}
    assert "'wide kernel' was simulated with matrix product states" in result.verdict
    assert result.verdict.count("no quantum advantage at this size") == 2
    result.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("cheap to simulate") == 2
