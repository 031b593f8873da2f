"""A request that is ready to run, and what its callers may count on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError
from ketlearn.simulate.descent import Descent, Epoch
from ketlearn.simulate.losses import Objective, loss_and_cotangent
from ketlearn.simulate.recording import Recording, Replay

if TYPE_CHECKING:
    from torch import Tensor

    from ketlearn.simulate.overlaps.tiles import Overlaps

NUMBERS_PER_BLOCK = 2**23  # of outputs and a runner's own arrays, at one time
ROWS_EXPLAINED = 256

# A cotangent shaped like the output -> the gradients by the inputs and by the weights.
Pull: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, ...]]
TensorPull: TypeAlias = "Callable[[Tensor], tuple[Tensor | None, Tensor | None]]"
Loss: TypeAlias = tuple[float, np.ndarray, np.ndarray]  # with its gradients by the weights and by the head


class Mitigation(NamedTuple):
    """What is done about a back end's noise; by default, nothing. `Mitigated` describes each."""

    readout: bool = False
    gains: tuple[int, ...] = (1,)
    flips: int = 0  # that each projector tolerates
    calibration_shots: int = 0


UNMITIGATED = Mitigation()


class Runner(ABC):
    """A subclass gives `forward`, and `vjp` if it has gradients. The rest it overrides only to be quicker.

    Arrays arrive checked, C-contiguous and in float64: inputs as `(rows, features)`, with at least one
    row, and weights flat, or as `(rows, weights)` for one set a row. Outputs are `(rows, columns)`.
    """

    shots: int | None = None  # behind each output, if it is sampled
    rng: np.random.Generator | None = None  # the stream that it samples from, which checkpoints store
    draws = False  # whether its probabilities are too many to list, so that it answers only `draw`
    tolerance: float | None = None  # within which it holds `error`, if `tightened` can lower that
    takes_tensors = False  # whether `on_tensors` leaves them on their device
    overlaps: Overlaps | None = None  # for an `Overlap` readout, a quicker way than through `forward`
    numbers_per_row = 0  # that it holds, beyond its arguments and results
    state_bytes = 0  # of the largest state that it holds in this machine's memory
    held_bytes = 0  # roughly, between calls
    batch_bytes = 2.0**25  # of arguments that are worth gathering for one call

    @abstractmethod
    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """The output and its pullback. `wrt` is ON_INPUTS, ON_WEIGHTS or both; ignore a gradient outside it."""
        raise KetlearnError(f"{type(self).__name__} gives no gradients.")

    def tallies(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For probabilities from shots: how many runs gave each outcome."""
        return np.asarray(np.rint(self.forward(inputs, weights) * (self.shots or 0)), np.int64)

    def draw(
        self, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """For probabilities: each row's `(shots, bits)`, less any shots that postselection drops."""
        raise KetlearnError(f"{type(self).__name__} draws no single shots.")

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        """In plain words. An indented line is a detail, which users see only if they ask."""
        return f"Run by {type(self).__name__}."

    def afford(self, rows: int) -> None:  # noqa: B027
        """Refuse this many more rows, before any is run, if they are too many."""

    def circuits_per_row(self, wrt: int) -> int:
        """How many it runs on a device for a value and its gradient by `wrt`, which may be 0 for none."""
        return 0

    def circuits(self, rows: int, wrt: int) -> int:
        """How many it sends for the next call: a calibration adds some, and rows may share them."""
        return rows * self.circuits_per_row(wrt)

    def afford_circuits(self, circuits: int) -> None:  # noqa: B027
        """Refuse this many more on its device, its own or another runner's, if they would pass the budget."""

    def mitigated(self, mitigation: Mitigation) -> Runner | None:
        """The same with its noise mitigated, if it knows which qubits and gates really run."""
        return None

    def shortcut(self) -> str:
        """The method that it runs on, if that one's cost does not grow exponentially with the circuit's width."""
        return ""

    def truncation(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row, a bound on the angle between the state that it uses and the true one."""
        return np.zeros(len(inputs))

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How far approximation may have moved each output of `forward`. One column may stand for all."""
        return np.zeros((len(inputs), 1))

    def record(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> Recording | None:
        """Its work on these arrays, each with a first axis of sets, if that can be repeated without Python."""
        return None

    def record_loss(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective, epoch: Epoch | None = None
    ) -> Replay | None:
        """Likewise `evaluate` or, for an epoch, `descend`. These arrays have no axis of sets."""
        return None

    def tightened(self, factor: float) -> Runner:
        """The same, with its `tolerance` multiplied by the factor."""
        raise KetlearnError(f"{type(self).__name__} has no tolerance.")

    def on_tensors(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, TensorPull]:
        """As `vjp`, for torch's tensors. Results are where the inputs are."""
        from ketlearn.runtime.tensors import as_array, as_tensor

        outputs, pull = self.vjp(as_array(inputs), as_array(weights), wrt)

        def pull_tensors(cotangent: Tensor) -> tuple[Tensor, Tensor]:
            by_inputs, by_weights = (as_tensor(each).to(inputs.device) for each in pull(as_array(cotangent)))
            return by_inputs, by_weights

        return as_tensor(outputs).to(inputs.device), pull_tensors

    def evaluate(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        """A built-in loss, in blocks of rows that bound its memory."""
        step = NUMBERS_PER_BLOCK // (self.numbers_per_row + objective.targets.shape[1])
        if len(inputs) <= step:
            return self.evaluate_block(inputs, weights, objective)
        loss, by_weights, by_head = 0.0, np.zeros(len(weights)), np.zeros(objective.head.shape)
        for rows in row_blocks(len(inputs), step):
            own = objective._replace(targets=objective.targets[rows], row_weights=objective.row_weights[rows])
            part = self.evaluate_block(inputs[rows], weights, own)
            loss, by_weights, by_head = loss + part[0], by_weights + part[1], by_head + part[2]
        return loss, by_weights, by_head

    def evaluate_block(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        outputs, pull = self.vjp(inputs, weights, ON_WEIGHTS)
        loss, cotangent, by_head = loss_and_cotangent(outputs, objective)
        return loss, pull(cotangent)[1], by_head

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        """Take one step for each batch, and return their losses: NaN once the parameters are not finite.

        The parameters of `descent` are the weights, then the head, of which `objective.head` is a view. A batch's
        row weights are scaled by `len(inputs) / len(batch)`, so that it estimates the whole loss without bias.
        """
        weights = descent.parameters[: -objective.head.size]
        losses = np.full(-(-len(order) // batch_size), np.nan)
        for k in range(len(losses)):
            if not np.isfinite(descent.parameters).all():
                break
            rows = order[k * batch_size : (k + 1) * batch_size]
            shares = objective.row_weights[rows] * (len(inputs) / len(rows))
            batch = Objective(objective.loss, objective.targets[rows], shares, objective.head)
            losses[k], by_weights, by_head = self.evaluate(inputs[rows], weights, batch)
            descent.step(np.concatenate([by_weights, by_head.ravel()]) if descent.train_head else by_weights)
        return losses
