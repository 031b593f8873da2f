"""Optimisers that take one step a batch: gradient descent, Adam, SPSA and natural gradient."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from ketlearn.circuit.checks import is_finite
from ketlearn.simulate.descent import Descent
from ketlearn.training.plan import EndEpoch, Plan, TrainingState
from ketlearn.training.problem import Evaluated, Gradient, Problem, Rows, runs, step_through


class Stepper(NamedTuple):
    """Whether its steps are Adam's, its usual learning rate, and its options with their defaults."""

    adam: bool
    rate: float
    options: dict[str, float]


STEPPERS = {
    "gd": Stepper(False, 0.1, {}),
    "adam": Stepper(True, 0.05, {}),
    "spsa": Stepper(True, 0.05, {"perturbation": 0.1}),
    "natural": Stepper(False, 0.05, {"damping": 0.01}),
}
PERTURBATION_DECAY = 0.101  # Spall's exponent


def is_stepper(optimizer: Any) -> bool:
    return isinstance(optimizer, str) and optimizer in STEPPERS


def run(
    problem: Problem,
    plan: Plan,
    state: TrainingState,
    rng: np.random.Generator,
    end_epoch: EndEpoch,
    show: Callable[[float], None],
) -> None:
    """Run epochs until `end_epoch` says to stop. `show` takes the epochs done so far, as a fraction."""
    stepper = STEPPERS[str(plan.optimizer)]
    options = {**stepper.options, **plan.options}
    descent = Descent.start(
        state["parameters"].copy(), 0.0, adam=stepper.adam, train_head=not problem.n_fixed
    )
    if stepper.adam and "moments" in state["optimizer"]:
        descent.moments[...] = state["optimizer"]["moments"]
    while True:
        memory, epoch = state["optimizer"], len(state["losses"])
        steps = memory.get("steps", 0)
        descent.learning_rate[0] = plan.learning_rate(epoch, steps)
        estimate: Gradient | None = None
        if plan.optimizer == "spsa":
            size = options["perturbation"] / (1 + steps) ** PERTURBATION_DECAY
            estimate = partial(_spsa, problem, rng, size)
        elif plan.optimizer == "natural":
            estimate = partial(_natural, problem, options["damping"])

        gradient = None
        if plan.batch_size is None:
            gradient = memory.get("gradient")
            if gradient is None:
                gradient = (estimate or problem.loss_and_gradient)(descent.parameters, None)[1]
            _shrink(descent, plan)
            descent.step(gradient)
            look_ahead = estimate is None and epoch + 1 < plan.epochs
            loss, gradient = _loss_reached(problem, descent.parameters, look_ahead)
            steps += 1
        else:
            _shrink(descent, plan)
            order, batches, total = plan.order(rng, problem.n_rows), 0, 0.0
            descend = problem.descend if estimate is None else partial(step_through, estimate)
            for rows in runs(order, max(problem.rows_per_call // plan.batch_size, 1) * plan.batch_size):
                if batches:
                    show(epoch + batches * plan.batch_size / len(order))
                count = -(-len(rows) // plan.batch_size)
                losses = descend(rows, plan.batch_size, descent)
                total += sum(losses) / len(losses) * count
                batches += count
            loss, steps = total / batches, steps + batches
        moments = {"moments": descent.moments.copy()} if stepper.adam else {}
        memory = {"steps": steps, "gradient": gradient, **moments}
        if not end_epoch(descent.parameters.copy(), loss, memory):
            return


def _shrink(descent: Descent, plan: Plan) -> None:
    """Once an epoch, not once a step, so that it weighs less as the rows grow, as a prior does."""
    if plan.decay:
        descent.parameters[: plan.n_decayed] *= math.exp(-descent.learning_rate.item() * plan.decay)


def _loss_reached(
    problem: Problem, parameters: np.ndarray, look_ahead: bool
) -> tuple[float, np.ndarray | None]:
    """The loss on all rows. With `look_ahead`, the same pass gives the next step's gradient."""
    if not is_finite(parameters):
        return np.nan, None
    if look_ahead:
        return problem.loss_and_gradient(parameters, None)
    return problem.loss(parameters, None), None


def _spsa(
    problem: Problem, rng: np.random.Generator, size: float, parameters: np.ndarray, rows: Rows
) -> Evaluated:
    """An estimate of the gradient from two losses, however many parameters there are."""
    signs = rng.integers(2, size=len(parameters)) * 2.0 - 1.0
    signs[len(signs) - problem.n_fixed :] = 0
    above, below = (problem.loss(parameters + shift * signs, rows) for shift in (size, -size))
    return (above + below) / 2, (above - below) / (2 * size) * signs


def _natural(problem: Problem, damping: float, parameters: np.ndarray, rows: Rows) -> Evaluated:
    loss, gradient = problem.loss_and_gradient(parameters, rows)
    if np.isfinite(gradient).all():
        metric = problem.metric(parameters, rows)
        damped = scipy.linalg.cho_factor(metric + damping * np.eye(len(metric)))
        gradient[: len(metric)] = scipy.linalg.cho_solve(damped, gradient[: len(metric)])
    return loss, gradient
