"""What a back end provides. Everything above this layer works with any of them."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Resolved

# A cotangent shaped like the output -> gradients shaped like the inputs and the weights.
Pull: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Runner(Protocol):
    """One circuit and readout, ready to run.

    Arrays arrive checked, C-contiguous and in float64: inputs as `(rows, features)`, with at least one
    row, and weights flat, or as `(rows, weights)` for one set a row. Outputs are `(rows, columns)`.
    """

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """The output and its pullback. `wrt` is ON_INPUTS, ON_WEIGHTS or both; ignore a gradient outside it."""

    def explain(self) -> str: ...


class Backend(Protocol):
    """Immutable settings that say where circuits run."""

    @property
    def exact(self) -> bool:
        """Whether it gives noiseless values with no sampling, so that pure states may stand in for runs."""

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner: ...
