"""What the quantum kernels share: parameters, checks, fitting and scikit-learn's two kernel protocols."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, clone
from sklearn.gaussian_process.kernels import Kernel

from ketlearn import schema
from ketlearn.backends.function import Function, is_unchanged
from ketlearn.backends.protocol import Backend, check_backend, is_ideal, settings_of
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import Wish
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.kernels.aligning import Alignment, aligning_plan, target_columns
from ketlearn.kernels.bandwidth import choose_bandwidth
from ketlearn.kernels.memo import SharesMemo
from ketlearn.kernels.readings import BLOCK_ENTRIES, Similarity
from ketlearn.kernels.remote import gathered
from ketlearn.runtime.processes import tied_workers
from ketlearn.runtime.streams import legacy_stream
from ketlearn.simulate.overlaps.tiles import MEMORY_BUDGET, Embedded, Overlaps, advising, empty_matrix
from ketlearn.simulate.structure import unused_inputs
from ketlearn.training.loop import train
from ketlearn.training.plan import start

T = TypeVar("T")

METHODS = ("auto", "statevector", "mps")
MOST_HELD_BYTES = 2**28
LEARNED = ("bandwidth", "weights", "gamma")
STRUCTURAL = ("feature_map", "backend", "method", "max_bond")


@dataclass(eq=False, repr=False)
class KernelSettings:
    """The parameters that all kernels share, but for those whose position differs between them."""

    feature_map: Circuit
    _: KW_ONLY
    backend: Backend | None = None
    method: str = "auto"
    max_bond: int | None = None
    memory_budget: float = MEMORY_BUDGET
    n_jobs: int | None = None
    optimizer: str = "adam"
    learning_rate: float = 0.05
    max_iter: int = 100
    batch_size: int = 256
    random_state: Any = None


class QuantumKernel(KernelSettings, SharesMemo, BaseEstimator, Kernel):
    """A kernel between rows. As a Gaussian-process `Kernel`, scikit-learn calls it on whole matrices."""

    bandwidth: float | str
    weights: Any

    _unsaved = (*SharesMemo._unsaved, "_compiled", "_compiled_map", "_held")
    _compiled_map: Circuit | None = None  # the map as it was planned: the user may edit theirs in place
    _held: tuple[np.ndarray, np.ndarray, Embedded] | None = None  # rows, weights and their states
    __hash__ = object.__hash__

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if not name.startswith("_") and value is not state.get(name):
            state.pop("_held", None)
            if name in STRUCTURAL:
                state.pop("_compiled", None)
            if name == "backend":
                state.pop("_stream", None)
            if name in LEARNED:
                state.pop(name + "_", None)
            if name == "feature_map" and isinstance(value, Circuit):
                value = value.copy()
        super().__setattr__(name, value)

    def __sklearn_clone__(self) -> Self:
        return self._share_memo(self.unfitted())

    def unfitted(self) -> Self:
        """Make a copy that has learned nothing.

        Returns
        -------
        kernel
            A new kernel with the same parameters.
        """
        parameters = self.get_params(deep=False)
        copies = {name: clone(parameters[name], safe=False) for name in ("weights", "random_state")}
        return type(self)(**parameters | copies)

    def frozen(self) -> Self:
        """Make a copy that has what this kernel learned as its parameters.

        scikit-learn's `clone` forgets what `fit` learned. So give this copy to a search or a Gaussian process,
        which clone their kernels.

        Returns
        -------
        kernel
            A new, unfitted kernel with the learned bandwidth, weights and any `gamma` as constants.
        """
        learned = {name: copy(getattr(self, name + "_")) for name in LEARNED if hasattr(self, name + "_")}
        return self.unfitted().set_params(**learned)

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Give the kernel between every row of `X` and every row of `Y`.

        Parameters
        ----------
        X : array-like of shape (n_x, n_features)
            The first rows.
        Y : array-like of shape (n_y, n_features), default=None
            The second rows. By default `X`, which gives the Gram matrix.
        eval_gradient : bool, default=False
            For scikit-learn's Gaussian processes: whether to return the gradient by the hyperparameters too. It
            is empty, since there are none.

        Returns
        -------
        ndarray of shape (n_x, n_y)
            The entries.
        """
        if eval_gradient and Y is not None:
            raise KetlearnError("eval_gradient needs Y to be None.")
        a = self._scaled(X)
        b = None if Y is None or Y is X else self._scaled(Y)
        with self._naming_faults(a), self._naming_faults(a if b is None else b):
            matrix = self._matrix(a, b)
        if Y is None:
            matrix = self._repaired(matrix)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def diag(self, X: Any) -> np.ndarray:
        """Give the kernel of each row with itself.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The entries. They are 1, except for a fidelity kernel under noise.
        """
        return np.ones(len(self._scaled(X)))

    @property
    def hyperparameters(self) -> list[Any]:
        """None for a Gaussian process to tune."""
        return []

    def is_stationary(self) -> bool:
        return False

    def blocks(self, X: Any, Y: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Give `kernel(X, Y)` some rows at a time, where the whole matrix would be too large.

        The states of `Y` are kept for the next call with the same rows.

        Parameters
        ----------
        X : array-like of shape (n_x, n_features)
            The rows to go through.
        Y : ndarray of shape (n_y, n_features)
            The rows that each is compared with.

        Yields
        ------
        rows : slice
            Some rows of `X`.
        block : ndarray
            Their entries with all of `Y`.
        """
        a, step = self._scaled(X), max(int(min(BLOCK_ENTRIES, self._budget / 16) // len(Y)), 1)
        overlaps = self._overlaps(self.backend) if self._has_states else None
        if overlaps is None or len(Y) > overlaps.rows_within(self._budget) or (self._memo and len(a) <= step):
            b = self._scaled(Y)
            for rows in row_blocks(len(a), step):
                with self._naming_faults(a):
                    block = self._matrix(a[rows], b)
                yield rows, block
            return
        weights, held = self._flat_weights(), self._held
        if held is None or not (np.array_equal(held[0], Y) and np.array_equal(held[1], weights)):
            held = np.array(Y), weights, overlaps.embed(self._scaled(Y), weights)
            self._held = held if len(Y) * overlaps.row_bytes <= MOST_HELD_BYTES else None
        step = min(step, overlaps.rows_within(self._budget))
        for rows in row_blocks(len(a), step):
            with self._naming_faults(a):
                states = overlaps.embed(a, weights, rows.start, step)
            yield rows, overlaps.fill(states, held[2], empty_matrix(len(states[0]), len(Y)))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what the parameters leave open, and train the map's weights by alignment with `y`.

        Both happen without the back end's shots or noise. Training starts from `weights`, if they are given.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), default=None
            Their labels or targets. They are needed only to train weights.

        Returns
        -------
        self
            This kernel.
        """
        rows, circuit = self.checked_rows(X), self.feature_map
        rng = np.random.default_rng(legacy_stream(self.random_state).randint(2**32, dtype=np.uint32))
        steps = whole_number(self.max_iter, "max_iter") if circuit.n_weights else 0
        targets = target_columns(y, len(rows)) if steps else None
        if self.weights is None and circuit.n_weights:
            weights = rng.uniform(0, 1, circuit.n_weights)
        else:
            weights = self._checked_weights(self.weights)
        learned, state = self._choose_scales(rows, weights), start(weights, rng)
        if targets is not None:
            self._check_trainable()
            overlaps = self._overlaps(self._simulator, learned.get("gamma"))
            rate = positive(self.learning_rate, "learning_rate")
            batch_size = whole_number(self.batch_size, "batch_size", 2)
            plan = aligning_plan(self.optimizer, rate, steps, batch_size, len(rows))
            train(Alignment(circuit, overlaps, rows * learned["bandwidth"], targets), plan, state)
        for name, value in learned.items():
            setattr(self, name + "_", value)
        self.weights_ = state["parameters"].reshape(circuit.weight_shape) if circuit.n_weights else None
        self.alignment_curve_, self.n_features_in_ = 1 - np.array(state["losses"]), circuit.n_inputs
        return self

    def alignment_and_gradient(self, X: Any, y: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Give the centred alignment with `y` and its exact gradient, for a training loop of your own.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        weights : array_like, default=None
            The weights at which to evaluate it. By default, the kernel's own.

        Returns
        -------
        alignment : float
            As `kernels.alignment` gives it.
        gradient : ndarray
            Its derivative by the weights, in the map's `weight_shape`.
        """
        rows = self._scaled(X)
        if not self.feature_map.n_weights:
            raise KetlearnError("The feature map has no weights, so there is no gradient.")
        flat = self._flat_weights() if weights is None else self._checked_weights(weights)
        overlaps, targets = self._overlaps(self._simulator), target_columns(y, len(rows))
        loss, gradient = Alignment(self.feature_map, overlaps, rows, targets).loss_and_gradient(flat, None)
        return 1 - loss, -gradient.reshape(self.feature_map.weight_shape)

    def truncation_error(self, X: Any) -> np.ndarray:
        """Bound the angle by which `max_bond` moves each row's state.

        A fidelity is off by at most the sum of its two rows' bounds, and a Pauli expectation by at most twice
        its row's.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The bounds. They are zero where nothing is cut.
        """
        rows, weights = self._scaled(X), self._flat_weights()
        factors = self._overlaps(self._simulator, 1.0).factors if self._truncates else []
        return sum((factor.truncation(rows, weights) for factor in factors), np.zeros(len(rows)))

    def explain(self) -> str:
        """Say how the entries are computed.

        Returns
        -------
        str
            The method that the map's structure calls for, with its cost and memory.
        """
        overlaps = self._overlaps(self.backend)
        methods = "; times ".join(factor.description for factor in overlaps.factors)
        return (
            f"{methods[0].upper()}{methods[1:]}. About {overlaps.pair_cost:,.0f} multiplications for each pair "
            f"of rows, and {overlaps.row_bytes:,} bytes of memory a row."
        )

    def _shortcut(self) -> str:
        """As `Runner.shortcut`."""
        factors = self._overlaps(self.backend, 1.0).factors
        return min((factor.shortcut(self.feature_map.n_qubits) for factor in factors), key=bool)

    def unused_features(self) -> list[int]:
        """Find the features that cannot affect the kernel.

        Returns
        -------
        list of int
            The positions of those that reach no gate, or only ever set a global phase.
        """
        self.check_structure()
        every = (1 << self.feature_map.n_qubits) - 1
        return unused_inputs(self.feature_map, (Observable((Term(1.0, every, every),)),))

    def checked_rows(self, X: Any) -> np.ndarray:
        """X as finite float64 rows of the right width; complex128 if it holds states for `amplitudes()`."""
        self.check_structure()
        rows, width = np.asarray(X), self.feature_map.n_inputs
        if rows.dtype.kind == "c" and not any(op.name == AMPLITUDES for op in self.feature_map.operations):
            raise KetlearnError("Complex rows need a feature map that starts with amplitudes().")
        try:
            rows = rows.astype(complex if rows.dtype.kind == "c" else float, order="C", copy=False)
        except (TypeError, ValueError) as error:
            raise KetlearnError(f"A kernel takes a dense array of numbers: {error}") from error
        if rows.ndim != 2 or rows.shape[1] != width or not len(rows):
            raise KetlearnError(
                f"The feature map takes {width} features, so rows must have shape (rows, {width}) "
                f"with at least one row, not {rows.shape}."
            )
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise KetlearnError(f"Feature {column} of row {row} is NaN or infinite.")
        return rows

    @abstractmethod
    def _overlaps(self, backend: Backend | None, gamma: float | None = None) -> Overlaps:
        """The plan on this kernel's back end, or on its `_simulator`."""

    @abstractmethod
    def _similarity(self) -> Similarity | None:
        """How entries follow from each row's one-qubit expectations, if they do."""

    @abstractmethod
    def _readers(self) -> list[Function]:
        """What measures those expectations on the back end."""

    def _readings(self, X: Any, similarity: Similarity) -> np.ndarray:
        rows, weights = self._scaled(X) * similarity.magnification, self._flat_weights()
        with advising():
            return np.hstack([read(rows, weights) for read in self._readers()])

    def _pair_functions(self) -> list[Function]:
        """What the back end runs for each entry of `k(A, B)`, if anything."""
        return []

    @property
    def _truncates(self) -> bool:
        """Whether its entries come from states that `max_bond` may have cut."""
        return self._exact

    @property
    def _wish(self) -> Wish:
        return Wish(self.method, self.max_bond)

    @property
    def _exact(self) -> bool:
        return is_ideal(self.backend)

    @property
    def _has_states(self) -> bool:
        """Whether entries come from something computed once for each row."""
        return True

    @property
    def _simulator(self) -> Backend | None:
        """What `fit` learns on: no shots or noise, but the tolerance that a wide map needs."""
        if self._exact:
            return self.backend
        tolerance = settings_of(self.backend).tolerance
        return None if tolerance is None else Simulator(tolerance=tolerance)

    @property
    def _budget(self) -> float:
        return positive(self.memory_budget, "memory_budget")

    def _naming_faults(self, rows: np.ndarray) -> NamingFaults:
        return NamingFaults(self.feature_map, rows, self._flat_weights())

    def _once(self, name: str | bool, make: Callable[[], T]) -> T:
        if not is_unchanged(self.feature_map, self._compiled_map):
            self.check_structure()
            self._compiled: dict[Any, Any] = {}
            self._compiled_map, self._held = self.feature_map.copy(), None
        compiled = self.__dict__.setdefault("_compiled", {})
        if name not in compiled:
            self.check_structure()
            with advising():
                compiled[name] = make()
        return compiled[name]

    def check_structure(self) -> None:
        if not isinstance(self.feature_map, Circuit) or not self.feature_map.n_inputs:
            raise KetlearnError(f"feature_map must be a Circuit with inputs, not {self.feature_map!r}.")
        check_backend(self.backend)
        if self.method not in METHODS:
            raise KetlearnError(f"method must be one of {', '.join(METHODS)}; not {self.method!r}.")
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise KetlearnError(f"n_jobs must be None or a whole number other than 0, not {self.n_jobs!r}.")
        if self.max_bond is not None:
            whole_number(self.max_bond, "max_bond", 1)

    def check_constants(self) -> None:
        """Refuse a kernel that has yet to learn one of its constants."""
        self._flat_weights()
        self._constant("bandwidth", "auto")

    def _check_trainable(self) -> None:
        """Warn of weights that cannot matter."""

    def _repaired(self, gram: np.ndarray) -> np.ndarray:
        return gram

    def _matrix(self, a: np.ndarray, b: np.ndarray | None) -> np.ndarray:
        if self.n_jobs is not None and self._exact:
            with tied_workers:
                if effective_n_jobs(self.n_jobs) > 1:
                    return gathered(self.frozen().set_params(n_jobs=None)._matrix, a, b, self.n_jobs)
        overlaps, weights = self._overlaps(self.backend), self._flat_weights()
        if self._memo is not None and self._exact and overlaps.on_host:
            gamma = getattr(self, "gamma_", vars(self).get("gamma"))
            structure = self._once("key", self.feature_map.key)
            key = type(self), self.backend, self._wish, gamma, weights.tobytes(), structure
            known = self._memo.matrix(key, overlaps, a, b, weights, self._budget)
            if known is not None:
                return known
        return overlaps.matrix(a, b, weights, self._budget)

    def _choose_scales(self, rows: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {"bandwidth": self._choose_bandwidth(rows, weights, None, 0.5**self.feature_map.n_qubits)}

    def _choose_bandwidth(
        self, rows: np.ndarray, weights: np.ndarray, gamma: float | None, floor: float
    ) -> float:
        if self.bandwidth != "auto":
            return positive(self.bandwidth, "bandwidth", " or 'auto'")
        overlaps = self._overlaps(self._simulator, gamma)
        return choose_bandwidth(
            lambda sample: overlaps.matrix(sample, None, weights, self._budget), rows, floor
        )

    def _constant(self, name: str, open_value: str) -> float:
        value = getattr(self, name + "_", getattr(self, name))
        if isinstance(value, str) and value == open_value:
            raise KetlearnError(
                f"{name}={value!r} is learned from data: call fit(X) first, or give a number."
            )
        return positive(value, name, f" or {open_value!r}")

    def _scaled(self, X: Any) -> np.ndarray:
        rows, bandwidth = self.checked_rows(X), self._constant("bandwidth", "auto")
        return rows if bandwidth == 1 else rows * bandwidth

    def _flat_weights(self) -> np.ndarray:
        return self._checked_weights(getattr(self, "weights_", self.weights))

    def _checked_weights(self, weights: Any) -> np.ndarray:
        count, shape = self.feature_map.n_weights, self.feature_map.weight_shape
        if weights is None and count:
            raise KetlearnError(
                f"The feature map has {count} weights: give weights=, or call fit(X, y) first."
            )
        array = np.asarray(() if weights is None else weights)
        if array.shape not in (shape, (count,)):
            raise KetlearnError(f"The feature map takes weights of shape {shape}, not {array.shape}.")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise KetlearnError("Weights must be real numbers, without NaN or infinite values.")
        return array.astype(float).ravel()


def _check_stored(kernel: QuantumKernel) -> None:
    kernel.check_structure()
    schema.expect(kernel.n_features_in_ == kernel.feature_map.n_inputs, "the map must take the features")
    if getattr(kernel, "weights_", kernel.weights) is not None or hasattr(kernel, "weights_"):
        kernel._flat_weights()


# Setting a parameter drops what was learned for it, so each learned constant may be absent.
schema.declare(
    QuantumKernel,
    settings={
        "feature_map": schema.instance(Circuit),
        "bandwidth": schema.AUTO | schema.real(5e-324, schema.LARGEST),
        "weights": schema.NONE | schema.NUMBERS,
        "backend": schema.BACKEND,
        "method": schema.words(*METHODS),
        "max_bond": schema.NONE | schema.COUNT,
        "memory_budget": schema.POSITIVE,
        "n_jobs": schema.JOBS,
        "optimizer": schema.TEXT,
        "learning_rate": schema.NUMBER_FOR_FIT,
        "max_iter": schema.NUMBER_FOR_FIT,
        "batch_size": schema.NUMBER_FOR_FIT,
        "random_state": schema.SEED,
    },
    learned={
        "features": schema.FEATURES["features"],
        "bandwidth": schema.real(5e-324, schema.LARGEST).if_present,
        "weights": (schema.NONE | schema.NUMBERS).if_present,
        "alignment_curve": schema.array(None),
    },
    finish=_check_stored,
)
