"""What the kernel classifier and regressor share: preparing rows, fitting the kernel and predicting."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators import selection
from ketlearn.estimators.base import Model, Table
from ketlearn.estimators.diagnosis import TrainingWarning, warn_of_unused_features
from ketlearn.estimators.kernel import default
from ketlearn.estimators.kernel.landmarks import Landmarks
from ketlearn.estimators.scaling import AngleScaler, check_width, guided_scaler
from ketlearn.estimators.validation import checked_data, takes_states
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.diagnostics import collapse_warning
from ketlearn.kernels.memo import SharesMemo
from ketlearn.runtime.memory import size_text

SEARCH_ROWS, MOST_SEARCH_ROWS = 1000, 3000  # between these, a search takes a quarter of the rows
# Held-out rows stand for unseen ones, which say little of a table whose rows come this often on average.
MOST_REPEATS = 4
LEAST_GAIN = 0.002  # the share of the held-out loss that a less usual setting must save


@dataclass(eq=False, repr=False)
class KernelModel(SharesMemo, Model):
    """A weighted sum of a quantum kernel's entries with the support vectors."""

    kernel: QuantumKernel | None = None
    _: KW_ONLY
    landmarks: int | None = None
    memory_budget: float | None = None
    align: bool | str = "auto"
    scale_features: bool | str = "auto"
    backend: Backend | None = None
    random_state: Any = None

    @abstractmethod
    def _search(self, kernels: Iterable[QuantumKernel], data: Table, n_rows: int) -> QuantumKernel:
        """The kernel that best predicts held-out rows, among `n_rows` of them."""

    @abstractmethod
    def _solve(self, data: Table, landmarks: Landmarks | None) -> np.ndarray:
        """Set the coefficients, and return which rows they belong to."""

    def __sklearn_clone__(self) -> Self:
        return self._share_memo(super().__sklearn_clone__())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "support_vectors_")

    def _learn(self, table: Table, fresh: bool) -> None:
        """Fit the scaling and the kernel, as far as they are left open, and then the coefficients."""
        positions = table.counting()
        data, n_given = table if table.weights.all() else table.take(positions), len(positions)
        if self.kernel is None:
            data, first = data.merged()
            positions = positions[first]
        self.scaler_ = None
        if self._scales_features():
            self.scaler_ = self._fitted_scaler(data)
            data = data._replace(X=self.scaler_.angles(data.X))
        self.kernel_ = self._fitted_kernel(data)
        if self._may_search() and len(data.X) >= max(selection.FEWEST_ROWS, n_given / MOST_REPEATS):
            self.kernel_ = self._best_kernel(data)
        landmarks = None
        if self.landmarks is not None:
            landmarks = Landmarks(self.kernel_, data.X, self.landmarks, self.random_state)
            self._judge(landmarks.gram)
        support = self._solve(data, landmarks)
        self.support_, self.support_vectors_ = positions[support], data.X[support]

    def kernel_rows(self, X: Any) -> np.ndarray:
        """The rows as `kernel_` takes them: checked, and scaled if this model scales them."""
        check_is_fitted(self)
        states = self.scaler_ is None and takes_states(self.kernel_.feature_map)
        X = checked_data(self, X, reset=False, states=states)
        return X if self.scaler_ is None else self.scaler_.angles(X)

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        if hasattr(self, "kernel_"):
            self.kernel_.backend = self._backend()
        return self

    def _backend(self) -> Backend | None:
        return getattr(self.kernel, "backend", None) if self.backend is None else self.backend

    def _scales_features(self) -> bool:
        return self.kernel is None if self.scale_features == "auto" else bool(self.scale_features)

    def _check_settings(self) -> None:
        if self.kernel is not None:
            if not isinstance(self.kernel, QuantumKernel):
                raise KetlearnError(
                    f"kernel must be a FidelityKernel, a ProjectedKernel or None, not {self.kernel!r}. "
                    "For a circuit, pass FidelityKernel(circuit)."
                )
            self.kernel.check_structure()
        for name in ("align", "scale_features"):
            if getattr(self, name) not in ("auto", True, False):
                raise KetlearnError(f"{name} must be 'auto', True or False, not {getattr(self, name)!r}.")
        if self.landmarks is not None:
            whole_number(self.landmarks, "landmarks", 1)
        if self.memory_budget is not None:
            positive(self.memory_budget, "memory_budget")

    def _checked(self, X: Any, y: Any, sample_weight: Any, fresh: bool, **rules: Any) -> Table:
        states = (
            self.kernel is not None and not self._scales_features() and takes_states(self.kernel.feature_map)
        )
        return super()._checked(X, y, sample_weight, fresh, states=states, **rules)

    def _fitted_scaler(self, data: Table) -> AngleScaler:
        if self.kernel is not None:
            return AngleScaler(self.kernel.feature_map.n_inputs).fit(data.X, sample_weight=data.weights)
        most = default.MOST_UNCUT_FEATURES if selection.is_exact_on_cpu(self.backend) else 0
        return guided_scaler(data.X, data.y, data.weights, default.COMPONENTS, most)

    def _fitted_kernel(self, data: Table) -> QuantumKernel:
        if self.kernel is None:
            return self._fit_kernel(default.usual_kernel(data.X.shape[1]), data)
        kernel = self.kernel.frozen()
        unused = kernel.unused_features()
        warn_of_unused_features(self, kernel.feature_map, unused, "kernel", "", stacklevel=5)
        return self._fit_kernel(kernel, data)

    def _may_search(self) -> bool:
        """Not with landmarks, which a narrow kernel would need too many of."""
        return self.kernel is None and self.landmarks is None and selection.is_exact_on_cpu(self.backend)

    def _best_kernel(self, data: Table) -> QuantumKernel:
        usual = self.kernel_
        affordable = math.isqrt(int(usual.memory_budget / 8))
        n_rows = min(max(len(data.X) // 4, SEARCH_ROWS), MOST_SEARCH_ROWS, affordable)
        # Angles of the user's own have no bound on their span, nor therefore on a narrow map's qubits.
        others = () if self.scaler_ is None else default.other_kernels(usual, data.X)
        best = self._search([usual, *others], data, n_rows)
        return usual if best is usual else self._fit_kernel(best, data)

    def _fit_kernel(self, kernel: QuantumKernel, data: Table) -> QuantumKernel:
        kernel.backend, kernel._memo = self._backend(), self._memo
        kernel.memory_budget = self.memory_budget or kernel.memory_budget
        if kernel.random_state is None:
            kernel.random_state = self.random_state
        if not (kernel.weights is None if self.align == "auto" else self.align):
            kernel.max_iter = 0
        return kernel.fit(data.X, data.y)

    def _fits(self, n_rows: int) -> bool:
        return 8 * n_rows**2 <= self.kernel_.memory_budget

    def _require_room(self, n_rows: int) -> None:
        if not self._fits(n_rows):
            raise LimitError(
                f"The Gram matrix of {n_rows:,} rows needs {size_text(8 * n_rows**2)}, and memory_budget is "
                f"{size_text(int(self.kernel_.memory_budget))}. Pass landmarks=500 or so for a Nystroem "
                "approximation, or raise memory_budget."
            )

    def _gram(self, rows: np.ndarray) -> np.ndarray:
        self._require_room(len(rows))
        gram = self.kernel_(rows)
        self._judge(gram)
        return gram

    def _judge(self, gram: np.ndarray) -> None:
        if self.kernel is not None and (message := collapse_warning(gram)):
            warnings.warn(message, TrainingWarning, stacklevel=6)

    def _from_entries(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Reduce each block of entries between X and the support vectors."""
        rows = self.kernel_rows(X)
        if self.kernel_.backend != self._backend():
            self.kernel_.backend = self._backend()
        if not len(self.support_vectors_):
            return reduce(np.empty((len(rows), 0)))
        blocks = self.kernel_.blocks(rows, self.support_vectors_)
        return np.concatenate([reduce(block) for _, block in blocks])


def _check_stored(model: KernelModel) -> None:
    kernel = model.kernel_
    check_width(model.scaler_, model.n_features_in_, kernel.feature_map)
    schema.expect(hasattr(kernel, "n_features_in_"), "kernel must be fitted")
    kernel.check_constants()
    if len(model.support_vectors_):
        kernel.checked_rows(model.support_vectors_)


schema.declare(
    KernelModel,
    settings={
        "kernel": schema.NONE | schema.instance(QuantumKernel),
        "landmarks": schema.NUMBER_FOR_FIT,
        "memory_budget": schema.NONE | schema.POSITIVE,
        "align": schema.AUTO | schema.FLAG,
        "scale_features": schema.AUTO | schema.FLAG,
        "backend": schema.BACKEND,
        "random_state": schema.SEED,
    },
    learned={
        **schema.FEATURES,
        "scaler": schema.NONE | schema.instance(AngleScaler),
        "kernel": schema.instance(QuantumKernel),
        "support": schema.array("support", of="iu", least=0),
        "support_vectors": schema.array("support", None, of="fc", most=schema.LARGEST),
    },
    finish=_check_stored,
)
