"""A runner's work on fixed arrays, written down so that compiled code can repeat it without Python."""

from typing import NamedTuple

import numpy as np

from ketlearn.runtime.threads import share


class Replay(NamedTuple):
    """Fill `zeroed` with zeros, then share `calls` among threads. The results are good only if `faults` stay zero."""

    calls: np.ndarray  # from `Routine.stored`
    held: object  # all that they point to
    zeroed: list[np.ndarray]
    faults: np.ndarray
    totals: np.ndarray  # (sets, chunks, numbers): the gradient by the weights, that by any head, and the loss

    def run(self) -> np.ndarray | None:
        """Do so from Python, for one set. Returns the sum of its totals, or None after a fault."""
        calls, _, zeroed, faults, totals = self
        for array in zeroed:
            array.fill(0)
        share(calls)
        if faults.item():
            return None
        return totals[0, 0].copy() if totals.shape[1] == 1 else np.add.reduce(totals[0])


class Recording(NamedTuple):
    """Arrays have the axes `(sets, rows, numbers)`, and hold a complex number as two real ones.

    `forward` reads the inputs and weights and fills `outputs`. After it, `backward` reads `cotangent` and
    fills the gradients. Where a set's rows share their weights, its gradient is the sum of its rows of
    `by_weights`, in order. Whoever finds a number that is not finite asks the runner itself instead.
    """

    outputs: np.ndarray
    cotangent: np.ndarray
    by_inputs: np.ndarray
    by_weights: np.ndarray
    forward: Replay
    backward: Replay
