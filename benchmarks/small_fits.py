"""The share of a small fit's time that is spent in the engine: 2 to 6 qubits, batches of 32.

python benchmarks/small_fits.py [--smoke]

A fit's time includes checking the data and planning the circuit. The engine's is that inside
`Function.descend`, less the fixed cost of each call, which is Python's: it is estimated from calls with one
batch and with two.
"""

from functools import partial
from unittest import mock

import numpy as np
from harness import command_line, row, table, timed
from sklearn.datasets import make_classification

import ketlearn as kl
from ketlearn.simulate import cache as plans

BATCH, EPOCHS, LAYERS = 32, 100, 3


def measure(n, rows, repeats):
    X, y = make_classification(rows, n, n_informative=n, n_redundant=0, random_state=0)
    circuit = kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, LAYERS)
    model = kl.VariationalClassifier(
        circuit, batch_size=BATCH, max_iter=EPOCHS, random_state=0, verbose=False
    )
    with mock.patch.object(kl.Function, "descend", autospec=True, side_effect=kl.Function.descend) as spy:
        model.fit(X, y)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    calls = [call.args for call in spy.call_args_list]
    function, inputs, objective, _, _, descent = calls[0]
    one, two = (
        timed(partial(function.descend, inputs, objective, np.arange(k * BATCH), BATCH, descent), 200)[0]
        for k in (1, 2)
    )
    inside = timed(lambda: [kl.Function.descend(*call) for call in calls], repeats)[0]
    return timed(lambda: plans.clear() or model.fit(X, y), repeats)[0], inside - len(calls) * max(
        2 * one - two, 0
    )


def main():
    smoke = command_line(__doc__).parse_args().smoke
    table("Qubits", "Rows", f"Fit of {EPOCHS} epochs, ms", "In the engine", text=())
    for n in [2] if smoke else [2, 3, 4, 6]:
        for rows in [128] if smoke else [128, 1024, 8192]:
            whole, engine = measure(n, rows, 1 if smoke else 5)
            row(n, rows, f"{1000 * whole:.1f}", f"{engine / whole:.0%}")


if __name__ == "__main__":
    main()
