"""The squared maximum mean discrepancy, as a mean over parities.

For the kernel exp(-d / (2 s²)), where d bits differ, it is the mean of the squared gap between two distributions'
values of a random parity, which holds each bit with the chance (1 - exp(-1 / (2 s²))) / 2.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from ketlearn.circuit.synthesis import walsh
from ketlearn.estimators.generative.bits import Bits
from ketlearn.runtime.memory import require
from ketlearn.simulate.iqp.sums import odd

Array = np.ndarray
Estimates: TypeAlias = tuple[Array, Array]  # of parities, and their variances

USUAL_SIZES, LARGEST_SHARES = np.array([2, 4, 8]), np.array([1, 2, 3]) / 8  # of a mean parity, among all bits
MOST_HITS = 18.0  # an odd number of so many on average is a fair coin, to rounding


def usual_bandwidths(n_bits: int) -> Array:
    return np.asarray((-2 * np.log1p(-2 * np.minimum(USUAL_SIZES / n_bits, LARGEST_SHARES))) ** -0.5)


def random_bits(n_rows: int, log_means: Array, rng: np.random.Generator) -> csr_array:
    """Independent bits, in time proportional to the ones. (-1) ** bit has the mean exp(`log_means`) in each column.

    A bit is 1 if a Poisson number of hits falls on it an odd number of times.
    """
    rates = np.minimum(log_means / -2, MOST_HITS) * n_rows
    require(48 * int(rates.sum()), f"{n_rows:,} rows of random bits")
    columns = np.arange(len(rates)).repeat(rng.poisson(rates))
    hits = np.ones(len(columns), int), (rng.integers(n_rows, size=len(columns)), columns)
    return odd(csr_array(hits, shape=(n_rows, len(rates))))


class Parities(NamedTuple):
    """Parities, and each one's share in the mean for each bandwidth. Without `rows`, they are all parities."""

    rows: csr_array | None
    shares: Array

    @classmethod
    def every(cls, n_bits: int, bandwidths: Sequence[float] | Array) -> "Parities":
        require(24 * len(bandwidths) << n_bits, f"All parities at {len(bandwidths):,} bandwidths")
        chances, sizes = -np.expm1(_log_means(bandwidths))[:, None] / 2, np.arange(n_bits + 1)
        return cls(
            None, (chances**sizes * (1 - chances) ** sizes[::-1])[:, np.bitwise_count(np.arange(2**n_bits))]
        )

    @classmethod
    def drawn(
        cls, n_bits: int, bandwidths: Sequence[float] | Array, count: int, rng: np.random.Generator
    ) -> "Parities":
        """So many for each bandwidth."""
        require(8 * count * len(bandwidths) * (len(bandwidths) + 16), f"{count:,} parities")
        rows = vstack([random_bits(count, np.full(n_bits, each), rng) for each in _log_means(bandwidths)])
        return cls(csr_array(rows), np.eye(len(bandwidths)).repeat(count, axis=1) / count)

    def of(self, bits: Bits) -> Array:
        return walsh(bits.chances()) if self.rows is None else bits.parities(self.rows)

    def estimated_from(self, sample: Array) -> Estimates:
        return with_variances(self.of(Bits(sample)), len(sample))

    def distances(self, first: Estimates, second: Estimates) -> Array:
        """MMD² for each bandwidth. Taking away the variances leaves no bias, so it may come out below zero."""
        return np.asarray(np.sum(self.shares * ((first[0] - second[0]) ** 2 - first[1] - second[1]), axis=1))


def with_variances(means: Array, count: int | None) -> Estimates:
    """For means of so many signs each, or exact ones."""
    return means, np.zeros(len(means)) if count is None else (1 - means**2) / max(count - 1, 1)


def _log_means(bandwidths: Sequence[float] | Array) -> Array:
    return np.asarray(-0.5 / np.clip(bandwidths, 1e-100, 1e100) ** 2)
