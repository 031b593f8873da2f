"""What a back end provides. Everything above this layer works with any of them."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from ketlearn import schema
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Combination, Resolved
from ketlearn.errors import KetlearnError
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull, Runner
from ketlearn.transforms.combined import combined
from ketlearn.transforms.postselection import postselected


class Runs(Protocol):
    """The least that stands for a `Runner`, which describes these methods."""

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]: ...

    def explain(self) -> str: ...


class Backend(Protocol):
    """Immutable settings that say where circuits run.

    All else that it can do, its runners declare. So a back end that returns another's runners loses nothing.
    """

    @property
    def exact(self) -> bool:
        """Whether it gives noiseless values with no sampling or approximation."""

    def runner(self, circuit: Circuit, readout: Resolved) -> Runs:
        """Raises `KetlearnError` for a readout that it cannot give. No measurement that it gets is postselected."""


class Settings:
    """What else a back end may declare about itself. `settings_of` gives these defaults to one that does not."""

    shots: int | None = None
    seed: int | None = None
    tolerance: float | None = None

    @property
    def spent(self) -> int:
        """The shots that it has sent to a device."""
        return 0

    @property
    def is_ideal(self) -> bool:
        """Whether it has neither shots nor noise, though it may approximate."""
        return False

    def on_device(self, device: str) -> Backend | None:
        """The same back end on that GPU, if it can move there."""
        return None

    def on_qubits(self, device: str, qubits: Sequence[int]) -> Backend | None:
        """The same back end with its circuits on these qubits, if it is that device and has no layout yet."""
        return None

    def without_shots(self) -> Backend | None:
        """The back end that its shots are drawn from, if there is one."""
        return None


def settings_of(backend: object) -> Settings:
    return backend if isinstance(backend, Settings) else Settings()


class _Completed(Runner):
    def __init__(self, inner: Runs) -> None:
        self.inner = inner

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.inner.forward(inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        return self.inner.vjp(inputs, weights, wrt)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return self.inner.explain()


def runner_for(circuit: Circuit, readout: Resolved | Combination, backend: Backend) -> Runner:
    """The back end's runner, with the defaults of `Runner` for whatever it lacks."""
    if isinstance(readout, Combination):
        return combined(circuit, readout, plan_on(backend), backend.exact)
    return postselected(Request(circuit, readout), partial(_own_runner, backend))


def _own_runner(backend: Backend, request: Request) -> Runner:
    runner = backend.runner(request.circuit, request.readout)
    return runner if isinstance(runner, Runner) else _Completed(runner)


def plan_on(backend: Backend) -> Plan:
    """A back end as the bottom of a stack of transforms."""
    return lambda request: runner_for(request.circuit, request.readout, backend)


def is_ideal(backend: Backend | None) -> bool:
    return backend is None or backend.exact or settings_of(backend).is_ideal


def check_backend(backend: object) -> None:
    """For an argument, which may also be None."""
    if isinstance(backend, type):
        raise KetlearnError(f"backend is the class {backend.__name__}; call it, as in Simulator().")
    if not schema.BACKEND.admits(backend, {}):
        raise KetlearnError(f"backend must be a Simulator, a QiskitBackend or Mitigated, not {backend!r}.")
