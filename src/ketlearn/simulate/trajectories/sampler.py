"""What a way of drawing trajectories provides, and the channels as they need them."""

from abc import ABC, abstractmethod
from functools import reduce
from typing import Self

import numpy as np

from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.operations import CHANNEL, Operation
from ketlearn.errors import LimitError
from ketlearn.simulate.noisy import Measured, Noisy, causes, read_qubits

NEGLIGIBLE = 1e-15  # a chance that is only rounding
_COMMUTING = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])


class Sampler(ABC):
    """Draws trajectories for one row: `(1, features)` inputs and flat weights.

    They stand for the `share` of all runs. The rest have no error, and are asked for with no `rng`.
    """

    share = 1.0
    state_bytes: int
    numbers_each = 0  # that it holds for every trajectory of a call
    angles: Angles

    def for_row(self, inputs: np.ndarray, weights: np.ndarray) -> Self:
        """The sampler for this row, where its `share` depends on the row."""
        return self

    @abstractmethod
    def cost(self, count: int) -> float: ...

    @abstractmethod
    def explain(self) -> str: ...

    def shortcut(self) -> str:
        return ""

    @abstractmethod
    def values(
        self, inputs: np.ndarray, weights: np.ndarray, rng: np.random.Generator | None, count: int
    ) -> np.ndarray:
        """What `Reading` asks for, from each trajectory."""

    @abstractmethod
    def slopes(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator | None,
        count: int,
        cotangent: np.ndarray,
        level: float,
        wrt: int,
    ) -> np.ndarray:
        """Summed gradients by the inputs, then the weights, of `values @ cotangent`, whose mean is near `level`."""


def operations_of(noisy: Noisy, readout: Measured) -> list[Operation]:
    """Those that can reach the readout, with the noise among them."""
    operations: list[Operation] = []
    condition = None
    for event in noisy.events():
        if isinstance(event, Operation):
            condition = event.condition
            operations.append(event)
        else:
            operations.append(Operation(CHANNEL, (), event[0], matrix=event[1], condition=condition))  # type: ignore[arg-type]
    seen = [op for op in causes(operations, read_qubits(readout)) if isinstance(op, Operation)]
    if any(op.name == CHANNEL and op.matrix is None for op in seen):
        raise LimitError("They do not cover a channel whose strength is an expression.")
    return seen


def pauli_chances(transfer: np.ndarray | None) -> np.ndarray | None:
    """The chance of each string, if that is all that the channel does."""
    if transfer is None or np.count_nonzero(transfer) > np.count_nonzero(transfer.diagonal()):
        return None
    signs = reduce(np.kron, [_COMMUTING] * (len(transfer).bit_length() // 2))
    chances = signs @ transfer.diagonal() / len(transfer)
    return np.where(chances > NEGLIGIBLE, chances, 0)
