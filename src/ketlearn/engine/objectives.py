"""Losses and epochs for any runner. One that can fuse them has methods of these names, which are used."""

from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.engine.descent import Descent
from ketlearn.engine.losses import Objective, loss_and_cotangent

OUTPUTS_PER_BLOCK = 2**20


def evaluate(
    runner: Any, inputs: np.ndarray, weights: np.ndarray, objective: Objective
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, and its gradients by the weights and by the head."""
    if hasattr(runner, "evaluate"):
        return runner.evaluate(inputs, weights, objective)
    loss, by_weights, by_head = 0.0, np.zeros(len(weights)), np.zeros(objective.head.shape)
    step = max(OUTPUTS_PER_BLOCK // getattr(runner, "numbers_per_row", objective.targets.shape[1]), 1)
    for first in range(0, len(inputs), step):
        rows = slice(first, first + step)
        outputs, pull = runner.vjp(inputs[rows], weights, ON_WEIGHTS)
        block = objective._replace(targets=objective.targets[rows], row_weights=objective.row_weights[rows])
        part, cotangent, part_by_head = loss_and_cotangent(outputs, block)
        loss, by_weights, by_head = loss + part, by_weights + pull(cotangent)[1], by_head + part_by_head
    return loss, by_weights, by_head


def descend(
    runner: Any, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
) -> float:
    """Take one step for each batch, and return the mean of their losses.

    The parameters of `descent` are the weights, then the head, of which `objective.head` is a view.
    """
    if hasattr(runner, "descend"):
        return runner.descend(inputs, objective, order, batch_size, descent)
    return descend_by_batches(runner, inputs, objective, order, batch_size, descent)


def descend_by_batches(
    runner: Any, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
) -> float:
    weights, losses = descent.parameters[: -objective.head.size], []
    for first in range(0, len(order), batch_size):
        if not np.isfinite(descent.parameters).all():
            return np.nan
        rows = order[first : first + batch_size]
        shares = objective.row_weights[rows]
        batch = Objective(objective.loss, objective.targets[rows], shares / shares.sum(), objective.head)
        loss, by_weights, by_head = evaluate(runner, inputs[rows], weights, batch)
        descent.step(np.concatenate([by_weights, by_head.ravel()]) if descent.train_head else by_weights)
        losses.append(loss)
    return sum(losses) / len(losses)
