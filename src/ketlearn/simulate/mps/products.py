"""Overlaps between product states, a few multiplications for each qubit."""

import numpy as np

from ketlearn.runtime.jit import entry
from ketlearn.runtime.threads import for_each

PAIRS_PER_TASK = 2**18
ROUNDING = 1e-16  # where an overlap is this small, so is its slope


def product_moduli(a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
    """Overlaps, or their moduli, of `(rows, qubits, parts)`. With `upper`, some below the diagonal are 0.

    The parts are two real amplitudes, or a real one and then a complex one's real and imaginary parts.
    """
    out = np.zeros((len(a), len(b)))
    (_planar if a.shape[2] == 2 else _spherical)(a, np.ascontiguousarray(b.transpose(1, 2, 0)), upper, out)
    return out


def product_cotangent(qubits: np.ndarray, weighted: np.ndarray) -> np.ndarray:
    """Each row's flat cotangent of complex `(rows, qubits, 2)` states, from their Gram matrix times its own."""
    parts = np.ascontiguousarray(qubits.view(float).transpose(1, 2, 0))
    out = np.empty_like(parts)
    step = max(PAIRS_PER_TASK // weighted.size, 1)
    for_each(lambda q: _pull(parts[q : q + step], weighted, out[q : q + step]), range(0, len(parts), step))
    return np.ascontiguousarray(out.transpose(2, 0, 1)).view(complex).reshape(len(qubits), -1)


@entry
def _pull(parts: np.ndarray, weighted: np.ndarray, out: np.ndarray) -> None:
    """An entry over one qubit's factor is the product of the others'."""
    rows = len(weighted)
    real, imaginary = np.empty(rows), np.empty(rows)
    out.fill(0.0)
    for q in range(len(parts)):
        b = parts[q]
        for i in range(rows):
            a0, a1, a2, a3 = b[0, i], b[1, i], b[2, i], b[3, i]
            for j in range(rows):
                x = a0 * b[0, j] + a1 * b[1, j] + a2 * b[2, j] + a3 * b[3, j]
                y = a0 * b[1, j] - a1 * b[0, j] + a2 * b[3, j] - a3 * b[2, j]
                share = 4 * weighted[i, j] / (x * x + y * y + ROUNDING**2)
                real[j], imaginary[j] = share * x, share * y
            for k, (u, v) in enumerate(((a0, -a1), (a1, a0), (a2, -a3), (a3, a2))):
                for j in range(rows):
                    out[q, k, j] += u * real[j] + v * imaginary[j]


@entry
def _planar(a: np.ndarray, b: np.ndarray, upper: bool, out: np.ndarray) -> None:
    width = out.shape[1]
    for i in range(len(a)):
        first = np.uint64(i & -32 if upper else 0)  # unsigned, so that indices need no wrapping
        for j in range(first, np.uint64(width)):
            out[i, j] = 1.0
        for q in range(len(b)):
            zero, one = a[i, q, 0], a[i, q, 1]
            for j in range(first, np.uint64(width)):
                out[i, j] *= zero * b[q, 0, j] + one * b[q, 1, j]


@entry
def _spherical(a: np.ndarray, b: np.ndarray, upper: bool, out: np.ndarray) -> None:
    width = out.shape[1]
    for i in range(len(a)):
        first = np.uint64(i & -32 if upper else 0)
        for j in range(first, np.uint64(width)):
            out[i, j] = 1.0
        for q in range(len(b)):
            zero, x, y = a[i, q, 0], a[i, q, 1], a[i, q, 2]
            for j in range(first, np.uint64(width)):
                real = zero * b[q, 0, j] + x * b[q, 1, j] + y * b[q, 2, j]
                imaginary = y * b[q, 1, j] - x * b[q, 2, j]
                out[i, j] *= real * real + imaginary * imaginary
        for j in range(first, np.uint64(width)):
            out[i, j] = np.sqrt(out[i, j])
