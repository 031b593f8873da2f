"""A Born machine's score on held-out rows, beside those of its classical controls."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ketlearn.circuit.checks import whole_number
from ketlearn.errors import KetlearnError
from ketlearn.estimators.generative.controls import (
    RBM_HIDDEN,
    bit_flip_samples,
    independent_samples,
    rbm_samples,
)
from ketlearn.estimators.generative.machine import BornMachine
from ketlearn.estimators.validation import seed_of
from ketlearn.runtime.memory import require

BORN, TRAINING_ROWS = "Born machine", "training rows"


def compare_generators(
    train: Any,
    test: Any,
    model: BornMachine | None = None,
    *,
    n_samples: int = 5000,
    random_state: Any = None,
) -> pd.DataFrame:
    """Score a Born machine on held-out rows, beside three classical models that learn from the same bits.

    These are independent bits; the bit-flip model, which has the machine's gates and loss but no interference; and
    scikit-learn's restricted Boltzmann machine. The training rows are scored too: their true distance is zero,
    so what they get shows how large chance is.

    Parameters
    ----------
    train, test : arrays of shape (rows, bits)
        The rows to learn from, and those to score on.
    model : BornMachine, default=None
        One that is fitted already, to `train`, is scored as it is. Otherwise a copy is fitted.
    n_samples : int, default=5000
        How many rows each control draws to be scored by.
    random_state : int, Generator or RandomState, default=None
        Fixes the controls, and the default model.

    Returns
    -------
    DataFrame
        MMD², with a row for each model and a column for each bandwidth. Lower is better.

    Examples
    --------
    >>> bits = np.random.default_rng(0).integers(2, size=(400, 2))[:, [0, 0, 1, 1]]
    >>> table = kl.compare_generators(bits[:200], bits[200:], n_samples=500, random_state=0)
    >>> bool((table.loc["Born machine"] < table.loc["independent bits"]).all())
    True
    """
    seed, count = seed_of(random_state), whole_number(n_samples, "n_samples", 2)
    model = BornMachine(random_state=seed) if model is None else model
    if not isinstance(model, BornMachine):
        raise KetlearnError(f"model must be a BornMachine or None, not {type(model).__name__}.")
    model = model if model.__sklearn_is_fitted__() else clone(model).fit(train)
    bits, held_out = model._bits(train, fewest=2), model._bits(test, fewest=2)
    rng = np.random.default_rng(seed)
    require(32 * count * max(bits.shape[1], RBM_HIDDEN[1]), f"{count:,} samples")
    parities, own = model._estimates(seed_of(0))
    samples = {
        "independent bits": independent_samples(bits, count, rng),
        "bit flips": bit_flip_samples(model, bits, count, rng),
        "RBM": rbm_samples(model, bits, count, rng),
        TRAINING_ROWS: bits,
    }
    estimates = {BORN: own} | {name: parities.estimated_from(rows) for name, rows in samples.items()}
    truth = parities.estimated_from(held_out)
    distances = [parities.distances(each, truth) for each in estimates.values()]
    return pd.DataFrame(
        distances, pd.Index(estimates, name="model"), pd.Index(model.bandwidths_, name="bandwidth")
    )
