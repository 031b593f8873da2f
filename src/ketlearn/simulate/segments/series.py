"""exp(-i H) on many qubits, as a Chebyshev series that is summed until its terms are below rounding.

H only ever multiplies a state, one Pauli string at a time, so no matrix is made.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import jv

from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import LimitError
from ketlearn.runtime.jit import entry
from ketlearn.runtime.lanes import DOUBLES, exchanged, load, parity, splat, store, total
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.segments.call import Array, Back, Call, Link, Source

MOST_NORM = 1e6  # of the time times H; the series has about as many terms
USUAL_TERMS = 40
WORK_PER_TASK = 2**18  # vectors times strings; fixed, so that sums do not depend on the number of threads


class Series(Link):
    """`source` gives each word's coefficient times the time. The words are about the last axes, two or more."""

    name = "Chebyshev series"

    def __init__(self, words: Sequence[str], source: Source, bits: int, conjugate: bool) -> None:
        self.sources, self.cycles = [source], USUAL_TERMS * (len(words) / 2 + 8) * 2**bits
        # With bit 0 for the imaginary part, each string moves the real numbers and changes their signs.
        x, z = (
            np.array([int("".join("01"[c in pair] for c in w), 2) for w in words]) for pair in ("XY", "YZ")
        )
        ys = np.bitwise_count(x & z).astype(int)
        self.flips, selects = x << 1 | ys & 1, z << 1 | ys & 1
        signs = (1 - (ys & 2)) * (-((-1) ** ys) if conjugate else 1)
        lanes = np.bitwise_count(selects[:, None] & (np.arange(DOUBLES) ^ self.flips[:, None] % DOUBLES))
        self.selects, self.signs = selects // DOUBLES, signs[:, None] * (1.0 - 2 * (lanes & 1))

    def cost(self, states: int) -> float:
        return USUAL_TERMS * super().cost(0) + states * self.cycles

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        (source,) = self.sources
        norm = max(np.abs(shares := call.value(source)).sum(axis=1).max(), 1.0)
        if norm > MOST_NORM:
            raise LimitError(f"evolve: the time times H's size is {norm:.3g}; the limit is {MOST_NORM:.0e}.")
        orders = np.arange(int(norm + 12 * norm ** (1 / 3) + 8))
        factors = 2 * np.array([1, -1j, -1, 1j])[orders % 4] * jv(orders, norm)
        factors[0] /= 2
        twice = np.ascontiguousarray(2 * shares / norm)
        earlier, latest = state.copy(), np.zeros_like(state)
        self._step(twice / 2, earlier, latest)
        result = factors[0] * earlier + factors[1] * latest
        for factor in factors[2:]:
            self._step(twice, latest, earlier)
            earlier, latest = latest, earlier
            result += factor * latest

        def back(cotangent: Array) -> Array:
            """Clenshaw's sum for the cotangent, beside the states' own recurrence run backwards."""
            low, high, by_shares = earlier.copy(), latest.copy(), np.zeros(shares.shape)
            now, later = factors[-1].conj() * cotangent, np.zeros_like(cotangent)
            for order in range(len(factors) - 2, -1, -1):
                share = 1 if order else 0.5
                if call.wants(source):
                    by_shares += share * self._overlaps(now, low, len(shares))
                    self._step(twice, low, high)
                    low, high = high, low
                self._step(share * twice, now, later)
                now, later = later, now
                now += factors[order].conj() * cotangent
            if call.wants(source):
                call.add(source, 2 * by_shares / norm)
            return now

        return result, back

    def _tasks(self, state: Array) -> list[slice]:
        return row_blocks(2 * state.size // DOUBLES, WORK_PER_TASK // len(self.flips))

    def _step(self, shares: Array, state: Array, other: Array) -> None:
        """`other` becomes H `state` - `other`."""
        arrays = self.flips, self.selects, self.signs.ravel(), shares, _reals(state), _reals(other)
        size = 2 * state.shape[2] // DOUBLES
        for_each(lambda task: _multiply(*arrays, size, task.start, task.stop), self._tasks(state))

    def _overlaps(self, left: Array, right: Array, rows: int) -> Array:
        """The real part of <left|P|right> for each string, and each of `rows`, which may be 1 for all."""
        arrays = self.flips, self.selects, self.signs.ravel(), _reals(left), _reals(right)
        size, tasks = 2 * left.shape[2] // DOUBLES, self._tasks(left)
        sums = [np.zeros((-(-(t.stop - t.start) // size) + 1, len(self.flips))) for t in tasks]
        for_each(lambda k: _overlap(*arrays, sums[k], size, tasks[k].start, tasks[k].stop), range(len(tasks)))
        result = np.zeros((rows, len(self.flips)))
        for task, own in zip(tasks, sums, strict=True):
            np.add.at(result, (task.start // size + np.arange(len(own))) % rows, own)
        return result


def _reals(state: Array) -> Array:
    return state.reshape(-1).view(float)


@entry
def _multiply(
    flips: Array,
    selects: Array,
    signs: Array,
    shares: Array,
    state: Array,
    other: Array,
    size: int,
    first: int,
    stop: int,
) -> None:
    for i in range(first, stop):
        own, result = shares[i // size % len(shares)], load(other, i) * -1.0
        for j in range(len(flips)):
            source = i ^ flips[j] // DOUBLES
            share = own[j] * (1 - 2 * parity(source & selects[j]))
            result += exchanged(load(state, source), flips[j] % DOUBLES) * (load(signs, j) * share)
        store(other, i, result)


@entry
def _overlap(
    flips: Array,
    selects: Array,
    signs: Array,
    left: Array,
    right: Array,
    sums: Array,
    size: int,
    first: int,
    stop: int,
) -> None:
    """A row of `sums` for each state that these vectors lie in."""
    for state in range(first // size, (stop - 1) // size + 1):
        for j in range(len(flips)):
            result = splat(left, 0)
            for i in range(max(first, state * size), min(stop, (state + 1) * size)):
                source = i ^ flips[j] // DOUBLES
                moved = exchanged(load(right, source), flips[j] % DOUBLES)
                result += moved * (load(left, i) * (1 - 2 * parity(source & selects[j])))
            sums[state - first // size, j] = total(result * load(signs, j))
