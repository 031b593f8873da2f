"""Models that have a circuit. Fits that differ only in seed, rows or learning rate share it."""

import copy
from abc import abstractmethod
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from ketlearn import schema
from ketlearn.backends.function import Function
from ketlearn.backends.protocol import Backend
from ketlearn.circuit import feature_maps
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import READOUT, Readout, State, resolve
from ketlearn.errors import KetlearnError
from ketlearn.estimators.unentangled import without_entanglement
from ketlearn.zoo.base import ZooModel, estimator

MOST_SHARED_DESIGNS = 16


@lru_cache(maxsize=MOST_SHARED_DESIGNS)
def _design(
    kind: type["CircuitModel"], n_features: int, entangle: bool, **structure: Any
) -> tuple[Circuit, Readout]:
    model = kind(**structure)
    circuit = model._circuit(n_features)
    return circuit if entangle else without_entanglement(circuit), model._readout(circuit.n_qubits)


@estimator
class CircuitModel(ZooModel):
    """`entangle=False` removes the gates on several qubits. `backend` says where the circuit runs."""

    entangle: bool = True
    backend: Backend | None = None

    _structure: ClassVar[tuple[str, ...]] = ()  # the parameters that shape the circuit and its readout
    _learned: ClassVar = {"circuit": schema.instance(Circuit), "readout": READOUT}

    @abstractmethod
    def _circuit(self, n_features: int) -> Circuit: ...

    def _readout(self, n_qubits: int) -> Readout:
        return State()

    def _n_inputs(self) -> int:
        return self.n_features_in_

    def _output_shape(self) -> tuple[int, ...]:
        return resolve(self.readout_, self.circuit_)[1]

    def _check_stored(self) -> None:
        schema.expect(self.circuit_.n_inputs == self._n_inputs(), "the circuit does not fit the features")
        same_form = type(self.readout_) is type(self._readout(min(self.circuit_.n_qubits, 2)))
        schema.expect(same_form, "readout is not of this model's kind")

    def _adopt_design(self) -> None:
        structure = {name: getattr(self, name) for name in self._structure}
        circuit, readout = _design(type(self), self.n_features_in_, self.entangle, **structure)
        self.circuit_, self.readout_ = circuit.copy(), copy.copy(readout)

    def _compile(self) -> Function:
        self._adopt_design()
        return self._function()


def iqp(n: int, repeats: int, reentangle: bool) -> Circuit:
    """The IQP embedding; without `reentangle`, only its first round has the Z Z gates."""
    if reentangle or repeats == 1:
        return feature_maps.iqp(n, repeats)
    return feature_maps.iqp(n) + without_entanglement(feature_maps.iqp(n, repeats - 1))


def ring(n: int) -> list[tuple[int, int]]:
    """Each qubit with the next, and the last with the first; two qubits make one pair."""
    return [(q, (q + 1) % n) for q in range(n if n > 2 else n - 1)]


def leading(choice: str, n_qubits: int) -> range:
    """The qubits that "single", "half", or "full" and "all" stand for."""
    return range({"single": 1, "half": max(n_qubits // 2, 1)}.get(choice, n_qubits))


def check_amplitudes(rows: np.ndarray) -> None:
    if not (nonzero := rows.any(axis=1)).all():
        raise KetlearnError(f"Row {nonzero.argmin()} is all zeros, so it cannot be encoded as amplitudes.")
