"""What the models share when they choose their own settings from the training rows."""

import numpy as np

from ketlearn.backends.protocol import Backend, check_backend, runner_for
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Z
from ketlearn.kernels.bandwidth import sample_rows

FEWEST_ROWS = 30  # with fewer, the best of several settings is only the luckiest


def is_exact_on_cpu(backend: Backend | None) -> bool:
    """Whether trial fits and further qubits are cheap, and no noise of shots is there to be magnified."""
    check_backend(backend)
    return backend is None or (backend.exact and not runner_for(Circuit(1), (Z(0),), backend).takes_tensors)


def stratified_sample(strata: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` rows, with small strata whole, and weights that keep each stratum's total."""
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    taken, shares = [], []
    for done, rows in enumerate(sorted(members, key=len)):
        some = rows[sample_rows(len(rows), max(count // (len(members) - done), 2))]
        taken.append(some)
        shares.append(weights[some] * (weights[rows].sum() / weights[some].sum()))
        count -= len(some)
    return np.concatenate(taken), np.concatenate(shares)


def misses(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, 1 if it is misclassified, plus its Brier score, which steadies so coarse a measure."""
    right = codes[:, None] == np.arange(probabilities.shape[1])
    return (probabilities.argmax(axis=1) != codes) + ((probabilities - right) ** 2).sum(axis=1)
