"""A second try for angles and slopes that the compiled kernels lose to overflow or to infinity times zero."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, OPERATORS, Expression, walk
from ketlearn.circuit.operations import angles_of
from ketlearn.circuit.readouts import Resolved
from ketlearn.simulate import objectives
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.protocol import Backend, Pull, Runner
from ketlearn.simulate.statevector.cpu.dispatch import NotFiniteError
from ketlearn.transforms.careful import Careful, is_computed


def runner_for(circuit: Circuit, readout: Resolved, backend: Backend) -> Runner:
    """The back end's runner, guarded if an angle needs it. With shots, angles never reach the kernels' tape."""
    runner, computed = backend.runner(circuit, readout), filter(is_computed, angles_of(circuit.operations))
    if getattr(backend, "shots", None) or not any(map(_is_fragile, walk(computed))):
        return runner
    return (GuardedOnDevice if hasattr(runner, "on_tensors") else Guarded)(runner, circuit, readout, backend)


def _is_fragile(node: Expression) -> bool:
    """Whether its value or slope can fail to be finite at operands of ordinary size."""
    if not node.operands or OPERATORS[node.op].total:
        return False
    if isinstance(last := node.operands[-1], Expression):
        return True
    return node.op == "power" and not (last > 0 and last % 1 == 0)


def _is_finite(array: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(array)) == array.size  # on a small array, twice as quick as all()


class Guarded:
    """A runner whose results are found again by `Careful` where they are not finite."""

    def __init__(self, inner: Any, circuit: Circuit, readout: Resolved, backend: Backend) -> None:
        self.inner, self._settings = inner, (circuit, readout, backend)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    @cached_property
    def _careful(self) -> Careful:
        return Careful(*self._settings)

    def explain(self, *rows: int) -> str:
        return self.inner.explain(*rows)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        try:
            return self.inner.forward(inputs, weights)
        except NotFiniteError:
            return self._careful.forward(inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        try:
            outputs, pull_quickly = self.inner.vjp(inputs, weights, wrt)
        except NotFiniteError:
            return self._careful.vjp(inputs, weights, wrt)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            with np.errstate(invalid="ignore"):
                gradients = pull_quickly(cotangent)
            lost = (wrt & ON_INPUTS and not _is_finite(gradients[0])) or (
                wrt & ON_WEIGHTS and not _is_finite(gradients[1])
            )
            if lost and _is_finite(cotangent):
                return self._careful.vjp(inputs, weights, wrt)[1](cotangent)
            return gradients

        return outputs, pull

    def evaluate(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective
    ) -> tuple[float, np.ndarray, np.ndarray]:
        try:
            with np.errstate(invalid="ignore"):
                results = objectives.evaluate(self.inner, inputs, weights, objective)
            if _is_finite(results[1]) or not np.isfinite(results[0]):
                return results
        except NotFiniteError:
            pass
        with NamingFaults(self._settings[0], inputs, weights):
            return objectives.evaluate(self._careful, inputs, weights, objective)

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        before, circuit = (descent.parameters.copy(), descent.moments.copy()), self._settings[0]
        try:
            with np.errstate(invalid="ignore"):
                losses = objectives.descend(self.inner, inputs, objective, order, batch_size, descent)
            if _is_finite(descent.parameters):
                return losses
        except NotFiniteError:
            pass
        descent.parameters[:], descent.moments[:] = before
        with NamingFaults(circuit, inputs, descent.parameters[: circuit.n_weights]):
            return objectives.descend_by_batches(self, inputs, objective, order, batch_size, descent)


class GuardedOnDevice(Guarded):
    """For a runner that also takes tensors. Only the second try passes through the host."""

    def on_tensors(self, inputs: Any, weights: Any, wrt: int) -> tuple[Any, Callable[..., Any]]:
        again = partial(self._through_host, inputs, weights, wrt)
        try:
            outputs, pull_quickly = self.inner.on_tensors(inputs, weights, wrt)
        except NotFiniteError:
            return again()

        def pull(cotangent: Any) -> Any:
            gradients = pull_quickly(cotangent)
            finite = all(each is None or each.isfinite().all() for each in gradients)
            return gradients if finite or not cotangent.isfinite().all() else again()[1](cotangent)

        return outputs, pull

    def _through_host(self, inputs: Any, weights: Any, wrt: int) -> tuple[Any, Callable[..., Any]]:
        from ketlearn.simulate.statevector.cuda.runner import as_array, as_tensor

        outputs, pull = self._careful.vjp(as_array(inputs), as_array(weights), wrt)
        return as_tensor(outputs).to(inputs.device), lambda cotangent: tuple(
            as_tensor(each).to(inputs.device) for each in pull(as_array(cotangent))
        )
