"""The classifier and the regressor. Each is the original, with its network replaced by ketlearn's."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit.transpiler import PassManager
from qiskit_machine_learning import algorithms
from qiskit_machine_learning.optimizers import Minimizer, Optimizer, OptimizerResult
from qiskit_machine_learning.utils.loss_functions import Loss

from ketlearn.backends.protocol import Backend
from ketlearn.qiskit.estimator_qnn import EstimatorQNN
from ketlearn.qiskit.sampler_qnn import Interpret, SamplerQNN


class VQC(algorithms.VQC):
    """Qiskit Machine Learning's variational classifier, with the same arguments.

    A class's probability is that of the outcomes that `interpret` gives to it: by default, an outcome's
    remainder by `output_shape`, which is 2 unless given. `sampler`, `pass_manager` and `backend` are as for
    `SamplerQNN`.
    """

    _neural_network: SamplerQNN

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: QuantumCircuit | None = None,
        ansatz: QuantumCircuit | None = None,
        loss: str | Loss = "cross_entropy",
        optimizer: Optimizer | Minimizer | None = None,
        warm_start: bool = False,
        initial_point: np.ndarray | None = None,
        callback: Callable[[np.ndarray, float], None] | None = None,
        *,
        sampler: BaseSamplerV2 | None = None,
        interpret: Interpret | None = None,
        output_shape: int | None = None,
        pass_manager: PassManager | None = None,
        backend: Backend | None = None,
    ) -> None:
        shared = num_qubits, feature_map, ansatz, loss, optimizer, warm_start, initial_point, callback
        super().__init__(*shared, interpret=interpret, output_shape=output_shape)
        if interpret is not None and output_shape is None:
            warnings.warn(
                "interpret has no effect without output_shape, as in Qiskit Machine Learning.", stacklevel=2
            )
        self._neural_network = SamplerQNN(
            **_wiring(self._neural_network),
            sampler=sampler,
            interpret=self.interpret,
            output_shape=self.output_shape,
            pass_manager=pass_manager,
            backend=backend,
        )

    def _minimize(self, function: Any) -> OptimizerResult:
        reached = np.unique(np.asarray(self._neural_network.bins)).size
        if reached < self._neural_network.output_shape[0]:
            warnings.warn(
                f"The labels have {self.num_classes} classes, but the outcomes reach only {reached}, so the "
                f"others are never predicted. Give output_shape={self.num_classes}, and enough qubits.",
                stacklevel=4,
            )
        return super()._minimize(function)


class VQR(algorithms.VQR):
    """Qiskit Machine Learning's variational regressor, with the same arguments.

    It predicts the expectation of `observable`. `estimator`, `pass_manager` and `backend` are as for
    `EstimatorQNN`.
    """

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: QuantumCircuit | None = None,
        ansatz: QuantumCircuit | None = None,
        observable: Any = None,
        loss: str | Loss = "squared_error",
        optimizer: Optimizer | Minimizer | None = None,
        warm_start: bool = False,
        initial_point: np.ndarray | None = None,
        callback: Callable[[np.ndarray, float], None] | None = None,
        *,
        estimator: BaseEstimatorV2 | None = None,
        pass_manager: PassManager | None = None,
        backend: Backend | None = None,
    ) -> None:
        super().__init__(
            num_qubits, feature_map, ansatz, None, loss, optimizer, warm_start, initial_point, callback
        )
        self._neural_network = EstimatorQNN(
            **_wiring(self._neural_network),
            observables=None if observable is None else [observable],
            estimator=estimator,
            pass_manager=pass_manager,
            backend=backend,
        )


def _wiring(network: Any) -> dict[str, Any]:
    return {name: getattr(network, name) for name in ("circuit", "input_params", "weight_params")}
