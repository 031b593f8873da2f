"""A runner's work on fixed arrays, written down so that compiled code can repeat it without Python."""

from typing import NamedTuple

import numpy as np


class Replay(NamedTuple):
    """Fill `zeroed` with zeros, then share `calls` among threads. The results are good only if `faults` stay zero."""

    calls: np.ndarray  # from `Routine.stored`
    held: object  # all that they point to
    zeroed: list[np.ndarray]
    faults: np.ndarray


class LossRecording(NamedTuple):
    """The sum of the rows of `totals` holds the gradient by the weights, that by the head, and last the loss."""

    replay: Replay
    totals: np.ndarray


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
