"""An epoch of small batches, recorded once and then replayed, since setting it up takes as long as running it."""

import numpy as np

from ketlearn.simulate.descent import Descent, Epoch
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.runner import Runner


class RecordedEpoch:
    """It steps a copy of the optimiser, so that after a fault the runner can take the same epoch again."""

    def __init__(
        self,
        runner: Runner,
        inputs: np.ndarray,
        objective: Objective,
        rows: int,
        batch_size: int,
        like: Descent,
    ) -> None:
        own = Descent.start(np.zeros(len(like.parameters)), 0.0, like.adam, like.train_head)
        weights, head = own.parameters[: -objective.head.size], own.parameters[-objective.head.size :]
        self._epoch = Epoch(np.zeros(rows, np.int64), batch_size, own, np.zeros(-(-rows // batch_size)))
        objective = objective._replace(head=head.reshape(2, -1))
        self._replay = runner.record_loss(inputs, weights, objective, self._epoch)

    def descend(self, order: np.ndarray, descent: Descent) -> list[float] | None:
        """As `Problem.descend`. None if the runner could not record it, or if an angle is not finite."""
        if self._replay is None:
            return None
        own_order, _, own, losses = self._epoch
        own_order[:], own.learning_rate[:] = order, descent.learning_rate
        own.parameters[:], own.moments[:] = descent.parameters, descent.moments
        if self._replay.run() is None:
            return None
        descent.parameters[:], descent.moments[:] = own.parameters, own.moments
        return losses.tolist()
