"""The classifier and the regressor. Each is the original, with its network replaced by ketlearn's."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit.transpiler import PassManager
from qiskit_machine_learning import algorithms
from qiskit_machine_learning.optimizers import Minimizer, Optimizer, OptimizerResult
from qiskit_machine_learning.utils.loss_functions import Loss

from ketlearn.backends.protocol import Backend
from ketlearn.errors import KetlearnError
from ketlearn.qiskit.estimator_qnn import EstimatorQNN
from ketlearn.qiskit.sampler_qnn import Interpret, SamplerQNN


class _NeverUnpickled:
    @classmethod
    def from_dill(cls, file_name: str) -> NoReturn:
        """Refuse to open a dill file, since that can run any code. The error gives the safe ways.

        Parameters
        ----------
        file_name : str
            The file, which is not read.
        """
        raise KetlearnError(
            f"{cls.__name__}.from_dill is refused: opening a dill file can run any code. Keep model.weights with "
            "np.save, and pass them to a new model's neural_network.forward(X, weights) or initial_point; or use "
            "ketlearn's estimators with kl.save and kl.load. For a file that you trust, call dill.load yourself."
        )


class VQC(_NeverUnpickled, algorithms.VQC):
    """Qiskit Machine Learning's variational classifier, with the same arguments.

    A class's probability is that of the outcomes that `interpret` gives to it.

    Parameters
    ----------
    num_qubits : int, default=None
        The number of qubits, by default that of `feature_map` or `ansatz`. The original deprecates it.
    feature_map : QuantumCircuit, default=None
        The circuit that encodes a row. By default Qiskit's ZZ feature map, or its Z feature map on one qubit.
    ansatz : QuantumCircuit, default=None
        The trained circuit. By default `real_amplitudes`.
    loss : str or Loss, default="cross_entropy"
        What training minimises.
    optimizer : Optimizer or callable, default=None
        What minimises the loss. By default SLSQP.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the last fit.
    initial_point : ndarray, default=None
        The weights to start from. By default they are random.
    callback : callable, default=None
        `callback(weights, loss)` is called during training.
    sampler : BaseSamplerV2, default=None
        A Qiskit primitive that says where circuits run: ketlearn uses the back end that gives the same answers.
        By default results are exact.
    interpret : callable, default=None
        A function from an outcome, as a whole number, to its class. It needs `output_shape`. By default, the
        outcome's remainder by `output_shape`.
    output_shape : int, default=None
        The number of classes: 2 unless given.
    pass_manager : PassManager, default=None
        Transpiles the circuit. Outcomes follow their qubits to where it puts them.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        A ketlearn back end, in place of `sampler`.

    Examples
    --------
    >>> from qiskit.circuit.library import real_amplitudes, z_feature_map
    >>> from ketlearn.qiskit import COBYLA, VQC
    >>> X, y = kl.datasets.linearly_separable(20, random_state=0)
    >>> model = VQC(feature_map=z_feature_map(2), ansatz=real_amplitudes(2), optimizer=COBYLA(maxiter=20))
    >>> model.fit(X, y).predict(X).shape
    (20,)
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


class VQR(_NeverUnpickled, algorithms.VQR):
    """Qiskit Machine Learning's variational regressor, with the same arguments.

    Parameters
    ----------
    num_qubits : int, default=None
        The number of qubits, by default that of `feature_map` or `ansatz`. The original deprecates it.
    feature_map : QuantumCircuit, default=None
        The circuit that encodes a row. By default Qiskit's ZZ feature map, or its Z feature map on one qubit.
    ansatz : QuantumCircuit, default=None
        The trained circuit. By default `real_amplitudes`.
    observable : Qiskit operator, default=None
        The model predicts its expectation value. By default, Z on every qubit.
    loss : str or Loss, default="squared_error"
        What training minimises.
    optimizer : Optimizer or callable, default=None
        What minimises the loss. By default SLSQP.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the last fit.
    initial_point : ndarray, default=None
        The weights to start from. By default they are random.
    callback : callable, default=None
        `callback(weights, loss)` is called during training.
    estimator : BaseEstimatorV2, default=None
        A Qiskit primitive that says where circuits run: ketlearn uses the back end that gives the same answers.
        By default results are exact.
    pass_manager : PassManager, default=None
        Transpiles the circuit. Observables follow their qubits to where it puts them.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        A ketlearn back end, in place of `estimator`.

    Examples
    --------
    >>> from qiskit.circuit.library import real_amplitudes, z_feature_map
    >>> from ketlearn.qiskit import COBYLA, VQR
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> model = VQR(feature_map=z_feature_map(1), ansatz=real_amplitudes(1), optimizer=COBYLA(maxiter=20))
    >>> model.fit(X, np.sin(X[:, 0])).predict(X).shape
    (20, 1)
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
