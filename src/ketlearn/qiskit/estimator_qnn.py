"""A network of expectation values."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BaseEstimatorV2
from qiskit.quantum_info import Operator, Pauli, SparsePauliOp
from qiskit.transpiler import PassManager
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.gradients import BaseEstimatorGradient

from ketlearn.backends.protocol import Backend
from ketlearn.circuit.readouts import Readout
from ketlearn.errors import KetlearnError
from ketlearn.formats.qiskit import readout_from_qiskit
from ketlearn.qiskit.network import Network, logical_qubits
from ketlearn.qiskit.primitives import check_alone, estimator_backend


class EstimatorQNN(Network, neural_networks.EstimatorQNN):
    """Qiskit Machine Learning's `EstimatorQNN`: one expectation value for each of `observables`.

    Parameters
    ----------
    circuit, input_params, weight_params : the circuit, and its parameters in the order of their values.
    observables : one operator or several; by default Z on every qubit.
    estimator : a Qiskit primitive, which stands for the back end that gives its answers.
    default_precision : a standard error, met with `1 / default_precision**2` shots; by default the estimator's.
    gradient : one that gives the true derivative is replaced by ketlearn's. Any other is run as it is.
    input_gradients : whether `backward` differentiates by the inputs too.
    pass_manager : transpiles the circuit; the observables follow its qubits.
    backend : a ketlearn back end, in place of `estimator` and `default_precision`.
    """

    def __init__(
        self,
        *,
        circuit: QuantumCircuit,
        estimator: BaseEstimatorV2 | None = None,
        observables: Any = None,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        gradient: BaseEstimatorGradient | None = None,
        input_gradients: bool = False,
        default_precision: float | None = None,
        pass_manager: PassManager | None = None,
        backend: Backend | None = None,
    ) -> None:
        check_alone(backend, estimator=estimator, default_precision=default_precision or None)
        is_placed = circuit.layout is not None
        if pass_manager is not None and not is_placed:
            circuit = pass_manager.run(circuit)
        if observables is None:
            observables, is_placed = SparsePauliOp("Z" * len(logical_qubits(circuit))), False
        listed = (
            observables
            if isinstance(observables, Sequence) and type(observables) is not str
            else [observables]
        )
        self._precision = default_precision
        super().__init__(
            circuit=circuit,
            estimator=estimator,
            observables=tuple(_laid_out(each, circuit, is_placed) for each in listed),
            input_params=input_params,
            weight_params=weight_params,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
            **({} if default_precision is None else {"default_precision": default_precision}),
        )
        if estimator is None:
            self.backend = backend or estimator_backend(None, default_precision)
        self._adopt(gradient, estimator)

    @property
    def estimator(self) -> BaseEstimatorV2:
        """Assigning another sets `backend`."""
        return self._estimator

    @estimator.setter
    def estimator(self, estimator: BaseEstimatorV2) -> None:
        self.backend, self._estimator = estimator_backend(estimator, self._precision), estimator

    def _readout(self) -> Readout:
        return [readout_from_qiskit(observable) for observable in self.observables]


def _laid_out(observable: Any, circuit: QuantumCircuit, is_placed: bool) -> Any:
    """The observable on the circuit's qubits. One made for a circuit that `is_placed` may be on them already."""
    observable = Pauli(observable) if isinstance(observable, str) else observable
    width, places = getattr(observable, "num_qubits", None), logical_qubits(circuit)
    if width is None:
        raise KetlearnError(
            f"observables must be Qiskit operators on qubits, not {type(observable).__name__}."
        )
    if width == circuit.num_qubits and (is_placed or circuit.layout is None or width != len(places)):
        return observable
    if width != len(places):
        raise KetlearnError(f"An observable has {width} qubits, but the circuit has {len(places)}.")
    if isinstance(observable, Operator):
        observable = SparsePauliOp.from_operator(observable, atol=0, rtol=0)
    return observable.apply_layout(places, circuit.num_qubits)
