"""What the kernel classifier and regressor share: preparing rows, fitting the kernel and predicting."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema
from ketlearn.backends.cost import afford
from ketlearn.backends.hardware.chip import Chip
from ketlearn.backends.protocol import Backend, is_ideal
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.circuit.observables import X as PauliX
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators import selection
from ketlearn.estimators.base import Table
from ketlearn.estimators.diagnosis import TrainingWarning, warn_of_unused_features
from ketlearn.estimators.hardware import Placement
from ketlearn.estimators.kernel import default
from ketlearn.estimators.kernel.landmarks import Landmarks
from ketlearn.estimators.kernel.trials import LEAST_GAIN, MOST_SEARCH_ROWS, SEARCH_ROWS, Trial
from ketlearn.estimators.kernel.wired import Designer, narrow_scaler, training_backend
from ketlearn.estimators.moving import FEWEST_PROBES, PROBES, MovableModel, Recalibration
from ketlearn.estimators.scaling import AngleScaler, check_width, guided_scaler
from ketlearn.estimators.validation import checked_data, is_auto, takes_states
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.diagnostics import collapse_warning
from ketlearn.kernels.memo import SharesMemo
from ketlearn.kernels.readings import Similarity
from ketlearn.runtime.memory import size_text
from ketlearn.simulate.overlaps.tiles import MEMORY_BUDGET
from ketlearn.simulate.runner import Runner

Entries: TypeAlias = QuantumKernel | Similarity  # between rows, or between their readings

# Held-out rows stand for unseen ones, which say little of a table whose rows come this often on average.
MOST_REPEATS = 4


@dataclass(eq=False, repr=False)
class KernelModel(MovableModel, SharesMemo):
    """A weighted sum of a quantum kernel's entries with the support vectors."""

    kernel: QuantumKernel | None = None
    _: KW_ONLY
    landmarks: int | None = None
    memory_budget: float | None = None
    align: bool | str = "auto"
    scale_features: bool | str = "auto"
    backend: Backend | None = None
    hardware: Any = None
    n_qubits: int | None = None
    recalibrate: bool = True
    random_state: Any = None

    _unsaved = (*MovableModel._unsaved, *SharesMemo._unsaved)

    @abstractmethod
    def _trial(self, data: Table, n_rows: int) -> Trial | None:
        """What weighs a kernel on about `n_rows` rows; None if they cannot."""

    @abstractmethod
    def _solve(self, kernel: Entries, data: Table, landmarks: Landmarks | None) -> np.ndarray:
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
        self.hardware_, chip = None, self._chip()
        validates = self.kernel is None and len(data.X) >= max(selection.FEWEST_ROWS, n_given / MOST_REPEATS)
        if self.kernel is None and (chip or self.n_qubits):
            data = self._design(chip, data, validates)
        else:
            self.scaler_ = self._fitted_scaler(data) if self._scales_features() else None
            data = self._scaled(data)
            self.kernel_ = self._fitted_kernel(data)
            if chip is not None:
                self._place(chip)
            # Not with landmarks, which a narrow kernel would need too many of.
            if validates and self.landmarks is None and selection.is_exact_on_cpu(self.backend):
                self.kernel_ = self._best_kernel(data)
        self._settle()
        kernel, readings = self._for_training(data.X)
        points, landmarks = data if readings is None else data._replace(X=readings), None
        if self.landmarks is not None:
            budget = self.kernel_.memory_budget
            landmarks = Landmarks(kernel, points.X, self.landmarks, budget, self.random_state)
            self._judge(landmarks.gram)
        support = self._solve(kernel, points, landmarks)
        self.support_, self.support_vectors_ = positions[support], data.X[support]
        self.support_readings_ = None if readings is None else readings[support]
        self.kernel_.backend = self._runs_on()

    def _scaled(self, data: Table) -> Table:
        return data if self.scaler_ is None else data._replace(X=self.scaler_.angles(data.X))

    def _design(self, chip: Chip | None, data: Table, validates: bool) -> Table:
        """Choose the qubits, the scaling and the kernel for a device, and return the scaled rows."""
        scaler_for = partial(narrow_scaler, data) if self._scales_features() else None
        designer = Designer(chip, self._shots(), data.X, scaler_for)
        trial = self._trial(data, min(SEARCH_ROWS, self._affordable_rows())) if validates else None
        design, learned = designer.best(self.n_qubits, trial)
        self.__dict__.update(learned)
        self.scaler_, self.hardware_ = designer.scaler(design), designer.placement(design.n_qubits)
        self.kernel_ = self._fit_kernel(designer.kernel(design), data := self._scaled(data))
        return data

    def _place(self, chip: Chip) -> None:
        circuit = self.kernel_.feature_map
        readout = [PauliX(q) for q in range(circuit.n_qubits)]
        self.hardware_ = Placement.of(circuit, readout, chip, self._shots())

    def _for_training(self, rows: np.ndarray) -> tuple[Entries, np.ndarray | None]:
        """What gives the Gram matrix; and the rows' readings, where it is cheaper to run rows than pairs."""
        kernel = self.kernel_
        if self.hardware_ is not None:
            kernel.backend = training_backend(self.hardware_)
        if is_ideal(kernel.backend) or (similarity := self._similarity()) is None:
            return kernel, None
        afford([each.runner for each in kernel._readers()], len(rows))
        return similarity, kernel._readings(rows, similarity)

    def kernel_rows(self, X: Any) -> np.ndarray:
        """Give rows as `kernel_` takes them: checked, and scaled if this model scales them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_inputs)
            So `model.kernel_(model.kernel_rows(X))` is the model's Gram matrix of `X`.
        """
        check_is_fitted(self)
        states = self.scaler_ is None and takes_states(self.kernel_.feature_map)
        X = checked_data(self, X, reset=False, states=states)
        return X if self.scaler_ is None else self.scaler_.angles(X)

    def set_params(self, **params: Any) -> Self:
        """Change parameters, as on any scikit-learn estimator. A new `backend` moves a fitted model's predictions.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        self
            This model.
        """
        super().set_params(**params)
        if hasattr(self, "kernel_"):
            self.kernel_.backend = self._runs_on()
        return self

    def _runs_on(self, training: bool = False) -> Backend | None:
        return super()._runs_on(training) or getattr(self.kernel, "backend", None)

    def _scales_features(self) -> bool:
        return self.kernel is None if is_auto(self.scale_features) else bool(self.scale_features)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.kernel is not None:
            if not isinstance(self.kernel, QuantumKernel):
                raise KetlearnError(
                    f"kernel must be a FidelityKernel, a ProjectedKernel or None, not {self.kernel!r}. "
                    "For a circuit, pass FidelityKernel(circuit)."
                )
            self.kernel.check_structure()
            if self.n_qubits not in (None, width := self.kernel.feature_map.n_qubits):
                raise KetlearnError(
                    f"n_qubits={self.n_qubits} sets the width of the default kernel, but the kernel that was given "
                    f"has {width}. Leave one of them out."
                )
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

    def _affordable_rows(self) -> int:
        return math.isqrt(int((self.memory_budget or MEMORY_BUDGET) / 8))

    def _best_kernel(self, data: Table) -> QuantumKernel:
        best = usual = self.kernel_
        n_rows = min(max(len(data.X) // 4, SEARCH_ROWS), MOST_SEARCH_ROWS, self._affordable_rows())
        if (trial := self._trial(data, n_rows)) is None:
            return usual
        # Angles of the user's own have no bound on their span, nor therefore on a narrow map's qubits.
        others = () if self.scaler_ is None else default.other_kernels(usual, data.X)
        least, rows = math.inf, data.X[trial.positions]
        for kernel in (usual, *others):
            loss, learned = trial.loss(kernel(rows))
            if loss < least * (1 - LEAST_GAIN):
                least, best = loss, kernel
                self.__dict__.update(learned)
        return usual if best is usual else self._fit_kernel(best, data)

    def _fit_kernel(self, kernel: QuantumKernel, data: Table) -> QuantumKernel:
        kernel.backend, kernel._memo = self._runs_on(training=True), self._memo
        kernel.memory_budget = self.memory_budget or kernel.memory_budget
        if kernel.random_state is None:
            kernel.random_state = self.random_state
        if not (kernel.weights is None if is_auto(self.align) else self.align):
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

    def _gram(self, kernel: Entries, rows: np.ndarray) -> np.ndarray:
        self._require_room(len(rows))
        gram = kernel(rows)
        self._judge(gram)
        return gram

    def _judge(self, gram: np.ndarray) -> None:
        if self.kernel is not None and (message := collapse_warning(gram)):
            warnings.warn(message, TrainingWarning, stacklevel=6)

    def _margins(self, entries: np.ndarray) -> np.ndarray:
        return entries @ self.dual_coef_.T + self.intercept_

    def _from_entries(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Reduce each block of entries between X and the support vectors."""
        rows = self.kernel_rows(X)
        if not len(self.support_vectors_):
            return reduce(np.empty((len(rows), 0)))
        kernel, correct = self.kernel_, self._correction(len(rows))
        if similarity := self._by_readings():
            readings = correct(kernel._readings(rows, similarity))
            blocks = similarity.blocks(readings, self._support_readings(similarity))
            return np.concatenate([reduce(block) for _, block in blocks])
        blocks = kernel.blocks(rows, self.support_vectors_)
        return np.concatenate([reduce(correct(block)) for _, block in blocks])

    def _by_readings(self) -> Similarity | None:
        """What compares new rows' readings with the support vectors', if that is how the model predicts here."""
        kernel, home = self.kernel_, self.fitted_on_
        if self.support_readings_ is None:
            # An older file may hold coefficients that were fitted to noisy pairs.
            on_pairs = not kernel._has_states and (home is None or not home.is_ideal)
            if is_ideal(kernel.backend) or on_pairs:
                return None
        return self._similarity()

    def _similarity(self) -> Similarity | None:
        similarity = self.kernel_._similarity()
        if similarity is None or self.scaler_ is None:
            return similarity
        return similarity.within(np.pi / 2 * self.kernel_._constant("bandwidth", "auto"))

    def _support_readings(self, similarity: Similarity) -> np.ndarray:
        """As they were in the fit. No device is asked for them again."""
        if self.support_readings_ is not None:
            return self.support_readings_
        return self._derived.kept(
            "support",
            self._probed_for(),
            lambda: self._at_home()._readings(self.support_vectors_, similarity),
        )

    def _at_home(self) -> QuantumKernel:
        return self.kernel_.frozen().set_params(backend=self.fitted_on_ or self.kernel_.backend)

    def _runners(self) -> Sequence[Runner]:
        kernel = self.kernel_
        if kernel.backend != self._runs_on():
            kernel.backend = self._runs_on()
        return [
            each.runner for each in (kernel._readers() if self._by_readings() else kernel._pair_functions())
        ]

    def _runs_for(self, rows: int) -> int:
        count = len(self.support_vectors_)
        return rows * (min(count, 1) if self._by_readings() else count)

    def _probed_for(self) -> list[Any]:
        kernel = self.kernel_
        numbers = kernel._flat_weights(), kernel._scaled(self.support_vectors_)
        return [self.fitted_on_, kernel._once("plan", object), *(each.tobytes() for each in numbers)]

    def _probing(self) -> Recalibration:
        """The probes are support vectors, or else pairs of them."""
        chosen = np.resize(np.random.default_rng(0).permutation(len(self.support_vectors_)), PROBES)
        probes = self.support_vectors_[chosen]
        kernel, home = self.kernel_, self._at_home()
        if similarity := self._by_readings():
            # Not the stored readings, whose scatter would flatten the fitted line.
            expected = home._readings(probes, similarity)
            effect = partial(self._effect_of_readings, similarity)
            return Recalibration(lambda count: kernel._readings(probes[:count], similarity), expected, effect)
        expected, effect = _first_entries(home, probes, PROBES), partial(self._effect_of_entries, probes)
        return Recalibration(partial(_first_entries, kernel, probes), expected, effect)

    def _effect_of_readings(
        self, similarity: Similarity, expected: np.ndarray, found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        support = self._support_readings(similarity)
        return self._margins(similarity(expected, support)), self._margins(similarity(found, support))

    def _effect_of_entries(
        self, rows: np.ndarray, expected: np.ndarray, found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The errors of the few entries that were measured stand for those of all. Large coefficients magnify them."""
        entries = self._at_home()(rows, self.support_vectors_)
        errors = np.random.default_rng(0).choice((found - expected).ravel(), entries.shape)
        return self._margins(entries), self._margins(entries + errors)


def _first_entries(kernel: QuantumKernel, rows: np.ndarray, count: int) -> np.ndarray:
    """As one column, since noise does much the same to all. Some are of a row with itself, so they range widely."""
    return kernel(rows[: count // FEWEST_PROBES], rows[:FEWEST_PROBES]).reshape(-1, 1)


def _check_stored(model: KernelModel) -> None:
    kernel = model.kernel_
    check_width(model.scaler_, model.n_features_in_, kernel.feature_map)
    schema.expect(hasattr(kernel, "n_features_in_"), "kernel must be fitted")
    kernel.check_constants()
    if len(model.support_vectors_):
        kernel.checked_rows(model.support_vectors_)
    if (readings := model.support_readings_) is not None:
        similarity = kernel._similarity()
        schema.expect(similarity and similarity.width == readings.shape[1], "readings must fit the kernel")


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
        "support_readings": schema.array("support", None).none_if_absent,
    },
    finish=_check_stored,
)
