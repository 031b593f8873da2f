"""Numbers that say whether a kernel can learn, and whether it differs from a classical one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from sklearn.metrics.pairwise import rbf_kernel

from ketlearn.circuit.checks import whole_number
from ketlearn.errors import KetlearnError
from ketlearn.kernels.aligning import alignment_and_slope, target_columns
from ketlearn.kernels.bandwidth import sample_rows

LEAST_JUDGED_ROWS, MOST_JUDGED_ROWS = 10, 64
VANISHED, DUPLICATE = 0.05, 1 - 1e-9


class Concentration(NamedTuple):
    """The entries off the diagonal. A device needs about 1 / variance shots to tell them apart."""

    mean: float
    median: float
    variance: float


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` finds. `alignment` is None without targets, and `warning` where nothing is wrong."""

    gram: np.ndarray
    alignment: float | None
    concentration: Concentration
    spectrum: np.ndarray
    effective_rank: float
    geometric_difference: float
    warning: str | None


def alignment(gram: Any, y: Any) -> float:
    """The centred alignment with labels or continuous targets: 1 is perfect and 0 unrelated."""
    gram = _square(gram)
    return alignment_and_slope(gram, target_columns(y, len(gram)))[0]


def concentration(gram: Any) -> Concentration:
    """How the entries off the diagonal are spread."""
    entries = off_diagonal(gram)
    return Concentration(float(entries.mean()), float(np.median(entries)), float(entries.var()))


def off_diagonal(gram: Any) -> np.ndarray:
    gram = _square(gram)
    return gram[~np.tri(len(gram), dtype=bool)]


def spectrum(gram: Any) -> np.ndarray:
    """The eigenvalues, largest first, as shares of their sum. A flat spectrum cannot generalise."""
    gram = _square(gram)
    return np.linalg.eigvalsh(gram)[::-1] / np.trace(gram)


def geometric_difference(classical: Any, quantum: Any, regularization: float = 1e-3) -> float:
    """sqrt of the spectral norm of sqrt(Q) sqrt(C) (C + regularization)^-2 sqrt(C) sqrt(Q), both of trace n.

    Near 1, the classical kernel learns whatever the quantum one does. A large value is necessary for an
    advantage, but says nothing of the labels at hand.
    """
    grams = _square(classical), _square(quantum)
    if grams[0].shape != grams[1].shape or not regularization >= 0:
        raise KetlearnError("Give two Gram matrices of the same rows, and a regularization of at least 0.")
    (c, c_axes), (q, q_axes) = (np.linalg.eigh(gram * len(gram) / np.trace(gram)) for gram in grams)
    c = np.maximum(c, np.finfo(float).eps * c[-1])
    half = (np.sqrt(c) / (c + regularization))[:, None] * (c_axes.T @ q_axes) * np.sqrt(np.maximum(q, 0))
    return float(scipy.linalg.svdvals(half)[0])


def diagnose(kernel: Any, X: Any, y: Any = None, max_rows: int = 500) -> Diagnosis:
    """All of the above for a kernel, or a fitted kernel estimator, on a sample of at most `max_rows` rows.

    The classical kernel is the RBF on the same features with gamma="scale". With y, rows are sorted by it.
    """
    rows = np.asarray(kernel.kernel_rows(X) if hasattr(kernel, "kernel_rows") else X)
    chosen = sample_rows(len(rows), whole_number(max_rows, "max_rows", 2))
    if y is not None:
        if len(y) != len(rows):
            raise KetlearnError(f"X has {len(rows)} rows, but y has {len(y)}.")
        y = np.asarray(y)
        chosen = chosen[np.argsort(y[chosen], kind="stable")] if y.ndim == 1 else chosen
    rows = rows[chosen]
    gram = getattr(kernel, "kernel_", kernel)(rows)
    plain = np.hstack([rows.real, rows.imag]) if np.iscomplexobj(rows) else rows.astype(float)
    classical = rbf_kernel(plain, gamma=1 / (plain.shape[1] * plain.var() or 1.0))
    shares = spectrum(gram)
    return Diagnosis(
        gram=gram,
        alignment=None if y is None else alignment(gram, y[chosen]),
        concentration=concentration(gram),
        spectrum=shares,
        effective_rank=float(1 / np.sum(shares**2)),
        geometric_difference=geometric_difference(classical, gram),
        warning=collapse_warning(gram),
    )


def collapse_warning(gram: np.ndarray) -> str | None:
    """What to change, if a Gram matrix is all but the identity or all but constant."""
    if len(gram) < LEAST_JUDGED_ROWS:
        return None
    chosen = sample_rows(len(gram), MOST_JUDGED_ROWS)
    entries = gram[chosen]
    if entries.min() > 1 - 1e-4:
        return (
            "The kernel's entries are all close to 1, so it cannot tell rows apart. Raise the bandwidth "
            "(or use bandwidth='auto'), and check that the features vary and reach the state."
        )
    entries[np.arange(len(chosen)), chosen] = 0
    repeated = np.mean((entries > DUPLICATE).any(axis=1)) > 0.5
    nearest = np.median(np.where(entries > DUPLICATE, 0, entries).max(axis=1))
    if nearest < VANISHED and not repeated:
        return (
            f"The kernel's entries vanish: a typical row's largest is {nearest:.1g}, so the Gram matrix is "
            "nearly the identity and cannot generalise. Lower the bandwidth (or use bandwidth='auto'), or "
            "use fewer qubits or a ProjectedKernel."
        )
    return None


def _square(gram: Any) -> np.ndarray:
    gram = np.asarray(gram, dtype=float)
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1] or len(gram) < 2 or not np.isfinite(gram).all():
        raise KetlearnError(
            f"A Gram matrix is square and finite, with two rows or more; this has shape {gram.shape}."
        )
    return gram
