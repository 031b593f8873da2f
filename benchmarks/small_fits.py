"""The share of a small fit's time that is spent in the engine: 2 to 6 qubits, batches of 32.

python benchmarks/small_fits.py [--smoke]

A fit's time includes checking the data and planning the circuit. The engine's is that inside the compiled
call of each epoch.
"""

import time
from unittest import mock

from harness import command_line, row, table, timed
from sklearn.datasets import make_classification

import ketlearn as kl
from ketlearn.runtime.threads import share
from ketlearn.simulate import cache as plans
from ketlearn.simulate import recording

BATCH, EPOCHS, LAYERS = 32, 100, 3


def engine_seconds(fit):
    spans = []

    def clocked(calls):
        start = time.perf_counter()
        share(calls)
        spans.append(time.perf_counter() - start)

    with mock.patch.object(recording, "share", clocked):
        fit()
    assert len(spans) == EPOCHS
    return sum(spans)


def measure(n, rows, repeats):
    X, y = make_classification(rows, n, n_informative=n, n_redundant=0, random_state=0)
    circuit = kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, LAYERS)
    model = kl.VariationalClassifier(
        circuit, batch_size=BATCH, max_iter=EPOCHS, random_state=0, verbose=False
    )

    def fit():
        plans.clear()
        model.fit(X, y)

    whole = timed(fit, repeats)[0]
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    return whole, min(engine_seconds(fit) for _ in range(repeats))


def main():
    smoke = command_line(__doc__).parse_args().smoke
    table("Qubits", "Rows", f"Fit of {EPOCHS} epochs, ms", "In the engine", text=())
    for n in [2] if smoke else [2, 3, 4, 6]:
        for rows in [128] if smoke else [128, 1024, 8192]:
            whole, engine = measure(n, rows, 1 if smoke else 5)
            row(n, rows, f"{1000 * whole:.1f}", f"{engine / whole:.0%}")


if __name__ == "__main__":
    main()
