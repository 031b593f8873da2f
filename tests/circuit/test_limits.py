"""A size past a limit is refused before anything of that size is built."""

import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn import datasets
from ketlearn.circuit import ansatze, checks, feature_maps
from ketlearn.datasets import generators

PATTERNS = ["full", "linear", "reverse_linear", "circular", "pairwise"]
X, y = datasets.linearly_separable(20, random_state=0)
MANY = 10**12
GRID = dict.fromkeys(["C", "gamma", "tol", "coef0"], range(1, 1000))


@pytest.fixture
def peak():
    """A function that gives the most bytes held since the test began."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def benchmark(model="svc", **options):
    return kl.benchmark({"a": (X, X, y, y)}, model, **options)


TOO_LARGE = {
    "zz": lambda: feature_maps.zz(3000),
    "zz, repeated": lambda: feature_maps.zz(2, np.int64(2**62)),
    "iqp": lambda: feature_maps.iqp(np.int16(3000)),
    "pauli": lambda: feature_maps.pauli(100, paulis=["Z" * 30]),
    "amplitude": lambda: feature_maps.amplitude(np.int64(64)),
    "strongly_entangling": lambda: ansatze.strongly_entangling(1000, 1001),
    "hardware_efficient": lambda: ansatze.hardware_efficient(3000, 1, "full"),
    "real_amplitudes": lambda: ansatze.real_amplitudes(10, 10**6),
    "reuploading": lambda: ansatze.reuploading(2, 1, 3 * 10**6),
    "zoo, dressed": lambda: kl.zoo.DressedQuantumCircuitClassifier(n_layers=10**6).fit(X, y),
    "zoo, reuploading": lambda: kl.zoo.DataReuploadingClassifier(n_layers=10**6).fit(X, y),
    "zoo, metric": lambda: kl.zoo.QuantumMetricLearner(n_layers=10**6).fit(X, y),
    "zoo, separable": lambda: kl.zoo.SeparableVariationalClassifier(encoding_layers=10**6).fit(X, y),
    "zoo, separable kernel": lambda: kl.zoo.SeparableKernelClassifier(encoding_layers=10**6).fit(X, y),
    "zoo, projected": lambda: kl.zoo.ProjectedQuantumKernel(trotter_steps=10**6).fit(X, y),
    "product": lambda: sum(map(kl.Z, range(1500))) @ sum(map(kl.Z, range(1500, 3000))),
    "manifold": lambda: datasets.hidden_manifold(2, 2, 10**7),
    "curves": lambda: datasets.two_curves(2, 10**7, 10**7),
    "hyperplanes": lambda: datasets.hyperplanes_parity(2, 2, 10**7, 10**7),
    "bars": lambda: datasets.bars_and_stripes(np.int32(10**5), np.int32(2**16)),
    "quantum labels": lambda: datasets.quantum_labelled(10, 1500),
    "digits": lambda: datasets.mnist_pca(None, None, n_samples=MANY),
    "regions": lambda: kl.plot.decision_regions(LogisticRegression().fit(X, y), X, resolution=10**7),
    "repeats": lambda: kl.robustness(None, X, y, repeats=MANY),
    "seeds": lambda: benchmark(seeds=MANY),
    "grid": lambda: benchmark((SVC(), GRID)),
    "grid to compare": lambda: kl.compare(X, y, "kernel", baselines={"svm": (SVC(), GRID)}),
}


@pytest.fixture(scope="module")
def imported():
    return kl.plot.decision_regions, kl.robustness, kl.benchmark, kl.compare


@pytest.mark.parametrize("name", TOO_LARGE)
def test_the_refusal_comes_first(name, imported, peak):
    with pytest.raises(kl.LimitError):
        TOO_LARGE[name]()
    assert peak() < 5e6


def test_a_list_of_qubits_is_not_read_past_its_fault():
    with pytest.raises(kl.KetlearnError, match="qubit 10000 is out of range"):
        kl.Probs(range(MANY))


@pytest.mark.parametrize("n", [1, 2, 3, 6])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "template",
    [
        lambda n, pattern: feature_maps.iqp(n, 2, pattern),
        lambda n, pattern: feature_maps.pauli(
            n, 2, ["Y", "II", "XZ" if pattern == "pairwise" else "XZY"], pattern
        ),
        lambda n, pattern: ansatze.strongly_entangling(n, 3),
        lambda n, pattern: ansatze.hardware_efficient(n, 2, pattern),
        lambda n, pattern: ansatze.real_amplitudes(n, 2, pattern),
        lambda n, pattern: ansatze.reuploading(n, 2, 5, pattern),
    ],
)
def test_templates_foresee_their_gates_exactly(template, n, pattern, monkeypatch):
    count = len(template(n, pattern).operations)
    monkeypatch.setattr(checks, "MOST_OPERATIONS", count)
    template(n, pattern)
    monkeypatch.setattr(checks, "MOST_OPERATIONS", count - 1)
    monkeypatch.delattr(kl.Circuit, "add")
    with pytest.raises(kl.LimitError, match=f"not {count}"):
        template(n, pattern)


@pytest.mark.parametrize("limit", ["MOST_OPERATIONS", "MOST_SYMBOLS"])
@pytest.mark.parametrize("join", [kl.Circuit.append, kl.Circuit.__add__])
def test_joined_circuits_are_counted_first(join, limit, monkeypatch):
    circuit = ansatze.real_amplitudes(1, 2)
    monkeypatch.setattr(checks, limit, 5)
    monkeypatch.delattr(kl.Circuit, "add")
    with pytest.raises(kl.LimitError, match="at most, not 6"):
        join(circuit, circuit)


@pytest.mark.parametrize(
    ("generate", "sizes"),
    [
        *((datasets.linearly_separable, sizes) for sizes in [(20_000, 1), (500, 100)]),
        *((datasets.hidden_manifold, sizes) for sizes in [(20_000, 1, 1), (500, 200, 1), (2, 1, 400)]),
        *((datasets.two_curves, sizes) for sizes in [(9000, 1, 1), (500, 200, 1), (2, 300, 300)]),
        *(
            (datasets.hyperplanes_parity, sizes)
            for sizes in [(9000, 1, 1, 1), (500, 1, 50, 1), (2, 400, 1, 400)]
        ),
        *((datasets.bars_and_stripes, sizes) for sizes in [(9000, 1), (50, 40)]),
    ],
)
def test_generators_ask_for_the_memory_that_they_take(generate, sizes, monkeypatch, peak):
    asked = []
    monkeypatch.setattr(generators, "require", lambda n_bytes, what: asked.append(n_bytes))
    generate(*sizes, random_state=0)
    assert asked[0] / 4 < peak() < 1.1 * asked[0]
