"""The fidelity kernel."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.backends.protocol import Backend, runner_for
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.expressions import ON_WEIGHTS, dependence
from ketlearn.circuit.operations import angles_of
from ketlearn.circuit.readouts import Overlap
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.measured import PairCircuit, fill_pairs, nearest_semidefinite
from ketlearn.kernels.readings import ProductFidelity
from ketlearn.simulate.overlaps.states import StateVectors
from ketlearn.simulate.overlaps.tiles import Overlaps
from ketlearn.simulate.runner import Runner
from ketlearn.simulate.structure import without_shared_tail
from ketlearn.transforms.shots import frequencies


@dataclass(eq=False, repr=False)
class FidelityKernel(QuantumKernel):
    """The usual quantum kernel: the squared overlap of two rows' states, from 0 to 1.

    `k(a, b) = |<a|b>|²`, where `|x>` is the feature map's state for the row `bandwidth * x`.

    `kernel(A)` gives the Gram matrix, and `kernel(A, B)` the block between two sets of rows. Where entries are
    sampled, `kernel(A)` alone is repaired to be positive semidefinite. Give the kernel to `KernelClassifier` or
    `KernelRegressor`, or as `kernel=` to scikit-learn's `SVC`, `KernelRidge`, `KernelPCA` or Gaussian
    processes.

    Parameters
    ----------
    feature_map : Circuit
        The circuit that turns a row into a state. The kernel keeps a copy.
    bandwidth : float or "auto", default=1.0
        A factor on the features. A smaller one makes rows look more alike. With "auto", `fit` chooses one that
        keeps the median entry near 0.25.
    weights : array_like, default=None
        The map's weights, if it has any. `fit` trains them by alignment, from these or from random ones.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        Where the circuit runs. By default, on the exact simulator.
    method : {"auto", "statevector", "mps"}, default="auto"
        "auto" picks the cheapest exact method. The others force state vectors or matrix product states.
    max_bond : int, default=None
        Cut matrix product states to this bond dimension, which approximates; see `truncation_error`. By default
        nothing is cut.
    memory_budget : float, default=2e9
        The bytes of states held at once, beside the result.
    n_jobs : int, default=None
        Send blocks of an exact matrix to this many of joblib's workers, such as a cluster's. By default it uses
        this computer's threads.
    optimizer : str, default="adam"
        What trains the weights: "adam", "gd", "spsa", or a method of `scipy.optimize.minimize`.
    learning_rate : float, default=0.05
        The size of its steps.
    max_iter : int, default=100
        The number of its steps.
    batch_size : int, default=256
        With more rows than this, each step of "adam", "gd" or "spsa" draws this many.
    random_state : int, Generator or RandomState, default=None
        Seeds the initial weights and the batches.

    Attributes
    ----------
    bandwidth_ : float
        The bandwidth, after `fit`.
    weights_ : ndarray or None
        The map's weights, after `fit`.
    alignment_curve_ : ndarray
        The alignment at each step of their training.

    Examples
    --------
    >>> kernel = kl.FidelityKernel(kl.feature_maps.angle(1))
    >>> kernel([[0], [np.pi / 2], [np.pi]]).round(6)
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0.5],
           [0. , 0.5, 1. ]])
    """

    bandwidth: float | str = 1.0
    weights: Any = None

    def diag(self, X: Any) -> np.ndarray:
        if not self._runs_pairs:
            return super().diag(X)
        rows = self._scaled(X)
        return self._pairs().paired(rows, rows, self._flat_weights())

    def explain(self) -> str:
        if self._runs_pairs:
            return f"A circuit for each pair of rows, the map and then its inverse, on {self.backend!r}."
        return super().explain() + ("" if self._exact else " Shots are drawn from the exact entries.")

    def _shortcut(self) -> str:
        return self._pairs().function.runner.shortcut() if self._runs_pairs else super()._shortcut()

    def _overlaps(self, backend: Backend | None, gamma: float | None = None) -> Overlaps:
        runner = self._runner(backend)
        return runner.overlaps or Overlaps([StateVectors(self.feature_map, runner)])

    def _runner(self, backend: Backend | None) -> Runner:
        return self._once(
            backend is self.backend,
            lambda: runner_for(self.feature_map.copy(), Overlap(self._wish), backend or Simulator()),
        )

    def _pairs(self) -> PairCircuit:
        return self._once("pairs", lambda: PairCircuit(self.feature_map, self.backend))

    def _pair_functions(self) -> list[Function]:
        return [self._pairs().function] if self._runs_pairs else []

    def _similarity(self) -> ProductFidelity | None:
        return self._once("product", lambda: ProductFidelity.of(self.feature_map))

    def _readers(self) -> list[Function]:
        product = self._similarity()
        return [] if product is None else self._once("readers", lambda: product.readers(self.backend))

    @property
    def _truncates(self) -> bool:
        return not self._runs_pairs

    @property
    def _has_states(self) -> bool:
        return self._exact

    @property
    def _runs_pairs(self) -> bool:
        """Whether the back end has no overlaps from which to draw its shots."""
        return not self._exact and not self._once("draws", self._can_draw)

    def _can_draw(self) -> bool:
        try:
            runner = self._runner(self.backend)
        except LimitError:
            raise
        except KetlearnError:
            return False
        return bool(runner.overlaps and runner.shots)

    def _matrix(self, a: np.ndarray, b: np.ndarray | None) -> np.ndarray:
        if self._runs_pairs:
            return self._pairs().matrix(a, b, self._flat_weights())
        matrix = super()._matrix(a, b)
        if self._exact:
            return matrix
        runner = self._runner(self.backend)
        shots, stream = runner.shots or 0, self.__dict__.setdefault("_stream", runner.rng)
        return fill_pairs(matrix, b is None, lambda i, j: frequencies(matrix[i, j], shots, stream))

    def _repaired(self, gram: np.ndarray) -> np.ndarray:
        return gram if self._exact else nearest_semidefinite(gram)

    def _check_trainable(self) -> None:
        angles = angles_of(without_shared_tail(self.feature_map).operations)
        if not any(dependence(angle) & ON_WEIGHTS for angle in angles):
            warnings.warn(
                "The weights cannot affect a fidelity kernel: they come after the last gate that takes a "
                "feature, and cancel in every overlap. Put them before or between such gates.",
                stacklevel=3,
            )
