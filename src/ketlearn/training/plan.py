"""How to train, and how far training has come."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypedDict

import numpy as np

from ketlearn import schema

# Takes the parameters, loss and optimiser memory that an epoch ends with, and answers whether to go on.
EndEpoch: TypeAlias = Callable[[np.ndarray, float, dict[str, Any]], bool]
EpochOrder: TypeAlias = Callable[[np.random.Generator, int], np.ndarray]


def shuffled(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """Every row once, in a new order."""
    return rng.permutation(n_rows)


def in_order(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """Every row once, as given."""
    return np.arange(n_rows)


@dataclass(frozen=True)
class Plan:
    """The settings of one run of the loop."""

    optimizer: str | Callable[..., Any]  # a name in `steppers.STEPPERS`, or a method of scipy's `minimize`
    epochs: int  # the total to reach, counting those that the state has behind it
    learning_rate: Callable[[int, int], float]  # (epochs done, steps done) -> the next epoch's rate
    batch_size: int | None = None  # None: each step sees all rows, and the curve holds the loss after it
    order: EpochOrder = shuffled
    options: Mapping[str, Any] = field(default_factory=dict)
    tol: float | None = None  # the least fall in the watched loss that counts as progress
    patience: int | None = None  # stop after this many epochs in a row without progress
    stop: Callable[[list[float]], bool] | None = None  # a stopping rule of one's own, given the loss curve
    verbose: bool | None = None
    # Each epoch of a stepper multiplies `n_decayed` leading parameters by exp(-rate * decay).
    decay: float = 0.0
    n_decayed: int = 0


class TrainingState(TypedDict):
    """All that a run needs to go on, as plain data. It changes only between epochs."""

    epochs: int
    parameters: np.ndarray
    losses: list[float]
    validation_losses: list[float]
    optimizer: dict[str, Any]  # the optimiser's own memory
    rng: Mapping[str, Any]
    problem_rng: Mapping[str, Any] | None
    best_loss: float | None
    best_parameters: np.ndarray | None  # kept only with a validation problem
    stalled: int
    converged: bool


def start(parameters: np.ndarray, rng: np.random.Generator) -> TrainingState:
    """The state before the first epoch."""
    return TrainingState(
        epochs=0,
        parameters=np.array(parameters, dtype=float),
        losses=[],
        validation_losses=[],
        optimizer={},
        rng=rng.bit_generator.state,
        problem_rng=None,
        best_loss=None,
        best_parameters=None,
        stalled=0,
        converged=False,
    )


def carry_over(state: TrainingState, parameters: np.ndarray) -> TrainingState:
    """The start of a further run, perhaps on other data: it keeps the curves, moments and random streams."""
    return {
        **state,
        "parameters": np.array(parameters, dtype=float),
        "losses": list(state["losses"]),
        "validation_losses": list(state["validation_losses"]),
        "optimizer": {key: kept for key, kept in state["optimizer"].items() if key in ("moments", "steps")},
        "best_loss": None,
        "best_parameters": None,
        "stalled": 0,
        "converged": False,
    }


_WORD = schema.whole(0, 2**128 - 1)
_STREAM = schema.fields(
    bit_generator=schema.words("PCG64"),
    state=schema.fields(state=_WORD, inc=_WORD.that("odd", lambda inc: inc % 2)),
    has_uint32=schema.FLAG,
    uinteger=schema.whole(0, 2**32 - 1),
)
_PARAMETERS, _LOSS = schema.array("parameters"), schema.real(-schema.LARGEST, schema.LARGEST)
STORED_STATE = schema.fields(
    epochs=schema.whole(size="epochs"),
    parameters=_PARAMETERS,
    losses=schema.each(_LOSS, "epochs", list),
    validation_losses=schema.each(schema.instance(float), container=list),
    optimizer=schema.fields(
        steps=schema.whole().if_present,
        gradient=(schema.NONE | schema.array("parameters", most=schema.LARGEST)).if_present,
        moments=schema.array(None, most=schema.LARGEST).if_present,
        origin=_PARAMETERS.if_present,
        iterations=schema.whole().if_present,
        answers=schema.each(schema.array(None, most=math.inf, gaps=True), container=list).if_present,
        asked=schema.whole().if_present,
    ),
    rng=_STREAM,
    problem_rng=schema.NONE | _STREAM,
    best_loss=schema.NONE | _LOSS,
    best_parameters=schema.NONE | _PARAMETERS,
    stalled=schema.whole(),
    converged=schema.FLAG,
)


def check_stored_state(state: TrainingState, count: int) -> None:
    """For a state of `count` parameters that came from a file. The compiled optimisers check no bounds."""
    memory = state["optimizer"]
    moments, answers = memory.get("moments", np.zeros(2 * count + 1)), memory.get("answers", [])
    schema.expect(len(state["parameters"]) == count, f"training must have {count} parameters")
    schema.expect(len(moments) == 2 * count + 1 and moments[count:].min() >= 0, "Adam's moments are damaged")
    whole = all(len(answer) in (1, count + 1) for answer in answers)
    schema.expect(whole and memory.get("asked", 0) <= len(answers), "the optimiser's answers are damaged")
