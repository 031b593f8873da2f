"""Which qubits a template couples."""

import math
from itertools import combinations

from ketlearn.errors import KetlearnError


def count_coupled(n: int, entanglement: str, size: int = 2) -> int:
    """How many groups `coupled` gives, without making them."""
    if entanglement == "full":
        return math.comb(n, size)
    return n if entanglement == "circular" and n > size else max(n - size + 1, 0)


def coupled(n: int, entanglement: str, size: int = 2) -> list[tuple[int, ...]]:
    """Groups of `size` qubits, in the order that Qiskit gives the pattern of that name."""
    linear = [tuple(range(q, q + size)) for q in range(n - size + 1)]
    if entanglement == "full":
        return list(combinations(range(n), size))
    if entanglement == "linear":
        return linear
    if entanglement == "reverse_linear":
        return linear[::-1]
    if entanglement == "circular":
        starts = range(n - size + 1, n) if n > size else ()
        return [tuple((q + k) % n for k in range(size)) for q in starts] + linear
    if entanglement == "pairwise" and size <= 2:
        return linear[::2] + linear[1::2]
    raise KetlearnError(
        "entanglement must be 'full', 'linear', 'reverse_linear', 'circular' or (for pairs) 'pairwise', "
        f"not {entanglement!r}."
    )
