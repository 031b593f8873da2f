"""The methods of `scipy.optimize.minimize` as optimisers. An epoch is one of their iterations."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.optimize

from ketlearn.training.plan import EndEpoch, Plan, TrainingState
from ketlearn.training.problem import Problem

WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
WITH_GRADIENT = ("l-bfgs-b", "bfgs", "cg", "newton-cg", "tnc", "slsqp", "trust-constr")
WITH_HESSIAN = ("dogleg", "trust-exact", "trust-ncg", "trust-krylov")
METHODS = (*WITH_GRADIENT, *WITH_HESSIAN, *WITHOUT_GRADIENT)
NO_LIMIT = 10**6  # the loop counts the epochs, since `maxiter` means other things to some methods


def optimizer_name(given: Any) -> str:
    """An optimiser's name as the loop knows it. "lbfgs" is scikit-learn's word for SciPy's method."""
    name = str(given).lower()
    return "l-bfgs-b" if name == "lbfgs" else name


class _Stop(Exception):
    """Leaves `minimize`; not every method honours StopIteration."""


class _Recording:
    """The problem's answers in the order asked.

    SciPy's state cannot be saved, so a resumed run starts the method again and is fed these answers,
    which brings it to the same point without running any circuit twice.
    """

    def __init__(self, problem: Problem, origin: np.ndarray, answers: list[np.ndarray]) -> None:
        self.problem, self.answers, self.asked = problem, answers, 0
        self.fixed = origin[len(origin) - problem.n_fixed :]
        self.recent_losses: dict[bytes, float] = {}

    def whole(self, free: np.ndarray) -> np.ndarray:
        return np.concatenate([free, self.fixed])

    def _answer(self, free: np.ndarray, compute: Callable[[np.ndarray, None], Any]) -> np.ndarray:
        if self.asked == len(self.answers):
            self.answers.append(np.hstack(compute(self.whole(free), None)))
        self.asked += 1
        self.recent_losses[free.tobytes()] = float(self.answers[self.asked - 1][0])
        return self.answers[self.asked - 1]

    def loss(self, free: np.ndarray) -> float:
        return float(self._answer(free, lambda *where: [self.problem.loss(*where)])[0])

    def loss_and_gradient(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        answer = self._answer(free, self.problem.loss_and_gradient)
        return float(answer[0]), answer[1 : 1 + len(free)].copy()

    def loss_reached(self, free: np.ndarray) -> float:
        loss = self.recent_losses.get(free.tobytes())
        loss = self.loss(free) if loss is None else loss
        self.recent_losses = {free.tobytes(): loss}
        return loss

    def curvature(self, free: np.ndarray) -> np.ndarray:
        """The Hessian by differences of gradients, made positive definite, as dogleg requires."""
        hessian = np.atleast_2d(scipy.optimize.approx_fprime(free, lambda x: self.loss_and_gradient(x)[1]))
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return (vectors * np.maximum(np.abs(values), 1e-6)) @ vectors.T


def run(problem: Problem, plan: Plan, state: TrainingState, end_epoch: EndEpoch) -> None:
    """Minimise over all rows until the method converges or `end_epoch` says to stop."""
    memory, method = state["optimizer"], plan.optimizer
    origin = memory.get("origin", state["parameters"])
    recording = _Recording(problem, origin, memory.get("answers", [])[: memory.get("asked", 0)])
    replayed, iterations = memory.get("iterations", 0), 0

    def report(free: np.ndarray, *_: Any) -> None:
        nonlocal iterations
        iterations += 1
        loss = recording.loss_reached(free)
        if iterations > replayed:
            recorded = {"answers": recording.answers, "asked": recording.asked}
            memory = {"origin": origin, "iterations": iterations, **recorded}
            if not end_epoch(recording.whole(free), loss, memory):
                raise _Stop

    with_gradient = method not in WITHOUT_GRADIENT
    limits = {} if callable(method) else {"maxfun" if method == "tnc" else "maxiter": NO_LIMIT}
    with suppress(_Stop):
        result = scipy.optimize.minimize(
            recording.loss_and_gradient if with_gradient else recording.loss,
            origin[: len(origin) - problem.n_fixed].copy(),
            method=method,
            jac=with_gradient or None,
            hess=recording.curvature if method in WITH_HESSIAN else None,
            tol=plan.tol,
            callback=report,
            options={**limits, **plan.options},
        )
        if not iterations or not np.array_equal(recording.whole(result.x), state["parameters"]):
            report(result.x)
        state["converged"] = True
    if state["converged"] or len(state["losses"]) >= plan.epochs:
        state["optimizer"] = {}  # a finished model need not carry the recording
