"""The built-in losses, one row at a time, so that routines can apply them between the two passes."""

import math
from typing import NamedTuple

import numpy as np

from ketlearn.runtime.jit import entry, inlined

SQUARE, CROSS_ENTROPY, HINGE = range(3)
LOSSES = {"square": SQUARE, "cross_entropy": CROSS_ENTROPY, "hinge": HINGE}


class Objective(NamedTuple):
    """The sum over rows of `row_weights` times a loss on the scores `head[0] * output + head[1]`.

    Square and hinge losses are means over columns, the hinge with targets of -1 and 1. Cross-entropy takes
    scores as logits and targets as probabilities; with one column, those of the second of two classes.
    """

    loss: int
    targets: np.ndarray  # (rows, columns)
    row_weights: np.ndarray  # (rows,)
    head: np.ndarray  # (2, columns)


@inlined(_nrt=False)
def score_row(
    loss: int,
    outputs: np.ndarray,
    targets: np.ndarray,
    share: float,
    head: np.ndarray,
    cotangent: np.ndarray,
    by_head: np.ndarray,
) -> float:
    """Return one row's share of the loss, write its cotangent, and add to the flat gradient of the head."""
    columns, total, normaliser = len(targets), 0.0, 0.0
    if loss == CROSS_ENTROPY:
        top = 0.0 if columns == 1 else -math.inf
        for c in range(columns):
            top = max(top, head[0, c] * outputs[c] + head[1, c])
        mass = math.exp(-top) if columns == 1 else 0.0
        for c in range(columns):
            mass += math.exp(head[0, c] * outputs[c] + head[1, c] - top)
        total = normaliser = top + math.log(mass)
    for c in range(columns):
        output, target = outputs[c], targets[c]
        score = head[0, c] * output + head[1, c]
        if loss == SQUARE:
            total += (score - target) * (score - target)
            slope = 2 * (score - target)
        elif loss == HINGE:
            total += max(1 - target * score, 0.0)
            slope = -target if target * score < 1 else 0.0
        else:
            total -= target * score
            slope = math.exp(score - normaliser) - target
        slope *= share if loss == CROSS_ENTROPY else share / columns
        cotangent[c] = slope * head[0, c]
        by_head[c] += slope * output
        by_head[columns + c] += slope
    return total * (share if loss == CROSS_ENTROPY else share / columns)


@entry
def _score_rows(
    loss: int,
    outputs: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    head: np.ndarray,
    cotangent: np.ndarray,
    by_head: np.ndarray,
) -> float:
    total = 0.0
    for row in range(len(outputs)):
        total += score_row(loss, outputs[row], targets[row], shares[row], head, cotangent[row], by_head)
    return total


def loss_and_cotangent(outputs: np.ndarray, objective: Objective) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, and its derivatives by the outputs and by the head."""
    cotangent, by_head = np.empty(outputs.shape), np.zeros(objective.head.size)
    arrays = (np.require(array, float, ["C", "W"]) for array in (outputs, *objective[1:]))
    return _score_rows(objective.loss, *arrays, cotangent, by_head), cotangent, by_head.reshape(2, -1)
