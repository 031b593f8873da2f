"""The one training loop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ketlearn.training import minimize, steppers
from ketlearn.training.plan import Plan, State
from ketlearn.training.problem import NotFiniteError, Problem
from ketlearn.training.progress import ProgressBar


def train(
    problem: Problem,
    plan: Plan,
    state: State,
    validation: Problem | None = None,
    after_epoch: Callable[[], bool] | None = None,
) -> None:
    """Advance `state` until the plan's epochs are done, a stopping rule holds or `after_epoch` returns True.

    The state is whole after every epoch, and an interrupted epoch leaves no mark on it, so that training
    again from a copy ends with the same bits.
    """
    losses = state["losses"]
    if state["converged"] or len(losses) >= plan.epochs:
        return
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state["rng"]
    if problem.rng is not None and state["problem_rng"] is not None:
        problem.rng.bit_generator.state = state["problem_rng"]

    def end_epoch(parameters: np.ndarray, loss: float, memory: dict[str, Any]) -> bool:
        if not (math.isfinite(loss) and np.isfinite(parameters).all()):
            raise NotFiniteError(
                f"The loss or the weights became NaN or infinite in epoch {len(losses) + 1}. "
                "Lower learning_rate, or check that the loss and every angle are defined for all weights."
            )
        watched = loss if validation is None else validation.loss(parameters, None)
        state["parameters"], state["optimizer"], state["rng"] = parameters, memory, rng.bit_generator.state
        state["problem_rng"] = None if problem.rng is None else problem.rng.bit_generator.state
        losses.append(float(loss))
        if validation is not None:
            state["validation_losses"].append(float(watched))
        _watch(state, plan, float(watched), keep_best=validation is not None)
        bar.show(len(losses), loss)
        asked_to_stop = after_epoch is not None and after_epoch()
        return not (asked_to_stop or state["converged"] or len(losses) >= plan.epochs)

    with ProgressBar(len(losses), plan.epochs, plan.verbose) as bar:
        if steppers.is_stepper(plan.optimizer):
            steppers.run(problem, plan, state, rng, end_epoch, bar.show)
        else:
            minimize.run(problem, plan, state, end_epoch)


def _watch(state: State, plan: Plan, loss: float, keep_best: bool) -> None:
    best = math.inf if state["best_loss"] is None else state["best_loss"]
    state["stalled"] = 0 if loss < best - (plan.tol or 0.0) else state["stalled"] + 1
    if loss < best:
        state["best_loss"], state["best_parameters"] = loss, state["parameters"] if keep_best else None
    out_of_patience = plan.patience is not None and state["stalled"] >= plan.patience
    state["converged"] = out_of_patience or (plan.stop is not None and bool(plan.stop(state["losses"])))
