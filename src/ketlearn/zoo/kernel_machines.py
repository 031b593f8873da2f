"""Support vector machines on quantum kernels."""

from typing import Any, ClassVar

import numpy as np

from ketlearn import schema
from ketlearn.circuit import feature_maps
from ketlearn.circuit.checks import gate_count
from ketlearn.circuit.circuit import Circuit
from ketlearn.estimators.base import Table
from ketlearn.estimators.kernel.classifier import KernelClassifier
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.fidelity import FidelityKernel
from ketlearn.kernels.projected import ProjectedKernel
from ketlearn.zoo.base import PENALTIES, estimator
from ketlearn.zoo.circuits import CircuitModel, iqp


@estimator
class KernelMachine(CircuitModel):
    """`machine_` is a `KernelClassifier` with penalty `C`, on scaled rows."""

    C: float = 1.0

    _learned: ClassVar = {"machine": schema.instance(KernelClassifier)}

    def _kernel(self, table: Table, rng: np.random.Generator) -> QuantumKernel:
        return FidelityKernel(self.circuit_)

    def _learn(self, table: Table, fresh: bool) -> None:
        table, rng = self._fit_scales(table), self._generator()
        self._adopt_design()
        machine = KernelClassifier(self._kernel(table, rng), self.C, backend=self.backend, random_state=0)
        self.machine_ = machine.fit(*table)

    def _machine(self) -> KernelClassifier:
        if self.machine_.backend is not self.backend:
            self.machine_.set_params(backend=self.backend)
        return self.machine_

    def _check_stored(self) -> None:
        sizes = getattr(self.machine_, "n_features_in_", 0), len(getattr(self.machine_, "classes_", ()))
        schema.expect(sizes == (self.n_features_in_, len(self.classes_)), "machine does not fit the data")

    def _odds(self, rows: np.ndarray) -> np.ndarray:
        return self._machine().predict_proba(rows)

    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes, `(rows,)` and positive for `classes_[1]`; otherwise a score for each class."""
        rows = self._rows(X)
        return self._machine().decision_function(rows)


@estimator
class IQPKernelClassifier(KernelMachine):
    """The fidelity between IQP embeddings, repeated `repeats` times.

    `reentangle=False` leaves the Z Z gates out of all repeats but the first, as the published runs did.
    """

    repeats: int = 1
    reentangle: bool = True

    short_name = "iqp-kernel"
    grid: ClassVar = {"C": PENALTIES, "repeats": [1, 5, 10]}
    _structure = ("repeats", "reentangle")

    def _circuit(self, n_features: int) -> Circuit:
        return iqp(n_features, self.repeats, self.reentangle)


@estimator
class SeparableKernelClassifier(KernelMachine):
    """The fidelity between product states, in which each qubit meets its feature `encoding_layers` times."""

    encoding_layers: int = 1

    short_name = "separable-kernel"
    grid: ClassVar = {"C": PENALTIES, "encoding_layers": [1, 3, 5, 10]}
    _structure = ("encoding_layers",)

    def _circuit(self, n_features: int) -> Circuit:
        gate_count(2 * n_features * int(self.encoding_layers))
        circuit = Circuit(n_features)
        for q, feature in enumerate(circuit.inputs(n_features)):
            for _ in range(self.encoding_layers):
                circuit.rx(-np.pi / 4, q).ry(-feature, q)
        return circuit


@estimator
class ProjectedQuantumKernel(KernelMachine):
    """A Gaussian kernel between one-qubit expectations of a Heisenberg chain whose couplings are the row.

    The chain starts in a random product state, and evolves for a time `t` in `trotter_steps` steps;
    `embedding="IQP"` uses an IQP embedding instead. The width is `gamma_factor` over the number of features
    and the variance of the training rows' expectations.
    """

    gamma_factor: float = 1.0
    t: float = 0.1
    trotter_steps: int = 3
    embedding: str = "Hamiltonian"

    short_name = "projected-kernel"
    grid: ClassVar = {
        "C": PENALTIES,
        "gamma_factor": [0.1, 1.0, 10.0],
        "t": [0.01, 0.1, 1.0],
        "trotter_steps": [1, 3, 5],
    }
    _choices: ClassVar = {"embedding": ("Hamiltonian", "IQP")}
    _structure = ("t", "trotter_steps", "embedding")

    def _circuit(self, n_features: int) -> Circuit:
        if self.embedding == "IQP":
            return feature_maps.iqp(n_features, 2)
        gate_count(3 * n_features * int(self.trotter_steps) + n_features + 1)
        circuit = Circuit(n_features + 1)
        couplings = circuit.inputs(n_features) * (self.t * n_features / self.trotter_steps)
        for q, angles in enumerate(circuit.weights(circuit.n_qubits, 3)):
            circuit.rot(*angles, q)
        for _ in range(self.trotter_steps):
            for q, angle in enumerate(couplings):
                circuit.rxx(angle, q, q + 1).ryy(angle, q, q + 1).rzz(angle, q, q + 1)
        return circuit

    def _kernel(self, table: Table, rng: np.random.Generator) -> QuantumKernel:
        weights = rng.uniform(0, 2 * np.pi, self.circuit_.weight_shape) if self.circuit_.n_weights else None
        kernel = ProjectedKernel(self.circuit_, weights=weights, backend=self.backend)
        features = kernel.features(table.X)
        offsets = features - np.average(features.mean(axis=1), weights=table.weights)
        variance = np.average((offsets**2).mean(axis=1), weights=table.weights)
        spread = table.X.shape[1] * (variance if variance > 1e-20 else 1.0)
        return kernel.set_params(gamma=self.gamma_factor / spread)
