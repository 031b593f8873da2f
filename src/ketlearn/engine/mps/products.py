"""Overlaps between product states, a few multiplications for each qubit."""

import numpy as np

from ketlearn.engine.jit import entry


def product_moduli(a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
    """The overlaps, or their moduli, of `(rows, qubits, parts)` states. With `upper`, some below the diagonal are 0.

    The parts are two real amplitudes, or a real one and then a complex one's real and imaginary parts.
    """
    out = np.zeros((len(a), len(b)))
    (_planar if a.shape[2] == 2 else _spherical)(a, np.ascontiguousarray(b.transpose(1, 2, 0)), upper, out)
    return out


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
                real, imaginary = zero * b[q, 0, j] + x * b[q, 1, j] + y * b[q, 2, j], y * b[q, 1, j] - x * b[q, 2, j]
                out[i, j] *= real * real + imaginary * imaginary
        for j in range(first, np.uint64(width)):
            out[i, j] = np.sqrt(out[i, j])
