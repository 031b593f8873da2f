"""Losses and epochs for any runner. One that can fuse them has methods of these names, which are used."""

from functools import partial
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.circuit.rows import row_blocks
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import Objective, loss_and_cotangent

NUMBERS_PER_BLOCK = 2**23  # of outputs and a runner's own arrays, at one time


def evaluate(
    runner: Any, inputs: np.ndarray, weights: np.ndarray, objective: Objective
) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, and its gradients by the weights and by the head."""
    fused = getattr(runner, "evaluate", None) or partial(evaluate_by_vjp, runner)
    numbers_per_row = getattr(runner, "numbers_per_row", 0)
    if not hasattr(runner, "evaluate"):
        numbers_per_row += objective.targets.shape[1]
    if len(inputs) * numbers_per_row <= NUMBERS_PER_BLOCK:
        return fused(inputs, weights, objective)
    totals: list[Any] = [0.0, 0.0, 0.0]
    for rows in row_blocks(len(inputs), NUMBERS_PER_BLOCK // numbers_per_row):
        block = objective._replace(targets=objective.targets[rows], row_weights=objective.row_weights[rows])
        totals = [
            total + part for total, part in zip(totals, fused(inputs[rows], weights, block), strict=True)
        ]
    return totals[0], totals[1], totals[2]


def evaluate_by_vjp(
    runner: Any, inputs: np.ndarray, weights: np.ndarray, objective: Objective
) -> tuple[float, np.ndarray, np.ndarray]:
    outputs, pull = runner.vjp(inputs, weights, ON_WEIGHTS)
    loss, cotangent, by_head = loss_and_cotangent(outputs, objective)
    return loss, pull(cotangent)[1], by_head


def descend(
    runner: Any,
    inputs: np.ndarray,
    objective: Objective,
    order: np.ndarray,
    batch_size: int,
    descent: Descent,
) -> np.ndarray:
    """Take one step for each batch, and return their losses: NaN once the parameters are not finite.

    The parameters of `descent` are the weights, then the head, of which `objective.head` is a view. A batch's
    row weights are scaled by `len(inputs) / len(batch)`, so that it estimates the whole loss without bias.
    """
    if hasattr(runner, "descend"):
        return runner.descend(inputs, objective, order, batch_size, descent)
    return descend_by_batches(runner, inputs, objective, order, batch_size, descent)


def descend_by_batches(
    runner: Any,
    inputs: np.ndarray,
    objective: Objective,
    order: np.ndarray,
    batch_size: int,
    descent: Descent,
) -> np.ndarray:
    weights, losses = (
        descent.parameters[: -objective.head.size],
        np.full(-(-len(order) // batch_size), np.nan),
    )
    for k in range(len(losses)):
        if not np.isfinite(descent.parameters).all():
            break
        rows = order[k * batch_size : (k + 1) * batch_size]
        shares = objective.row_weights[rows] * (len(inputs) / len(rows))
        batch = Objective(objective.loss, objective.targets[rows], shares, objective.head)
        losses[k], by_weights, by_head = evaluate(runner, inputs[rows], weights, batch)
        descent.step(np.concatenate([by_weights, by_head.ravel()]) if descent.train_head else by_weights)
    return losses
