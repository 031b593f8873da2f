"""A variational estimator's parameters, and the plan for the training loop that follows from them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ketlearn.backends.noise.scatter import Scattered
from ketlearn.backends.protocol import Backend, check_backend
from ketlearn.circuit.checks import positive, real_number, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Trainable, callbacks_of
from ketlearn.estimators.moving import MovableModel
from ketlearn.estimators.selection import is_exact_on_cpu
from ketlearn.estimators.validation import is_auto
from ketlearn.estimators.variational import circuit as default
from ketlearn.training import minimize
from ketlearn.training.plan import Plan, in_order, shuffled
from ketlearn.training.steppers import STEPPERS, is_stepper

MOST_FULL_BATCH_ROWS = 64
STEP_BUDGET, SPSA_STEP_BUDGET = 1200, 6000
FEWEST_EPOCHS, MOST_EPOCHS = 15, 200
NOISY_GATE_BUDGET, FEWEST_NOISY_EPOCHS = (
    50_000_000,
    3,
)  # gates times rows times epochs, under a device's noise
HALVING_STEPS = 100  # the automatic learning rate is a half after so many steps, a third after twice that


@dataclass(eq=False, repr=False)
class VariationalSettings(MovableModel, Trainable):
    """`VariationalClassifier` describes the parameters."""

    circuit: Circuit | None = None
    readout: Readout | None = None
    _: KW_ONLY
    loss: Any
    calibrate: bool = True
    optimizer: Any = "adam"
    learning_rate: Any = "auto"
    weight_decay: float | str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str | None = "auto"
    initial_weights: Any = None
    random_state: Any = None
    backend: Backend | None = None
    hardware: Any = None
    n_qubits: int | None = None
    recalibrate: bool = True
    scale_features: bool | str = "auto"
    shuffle: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    tol: float | None = None
    n_iter_no_change: int = 10
    warm_start: bool = False
    optimizer_options: dict[str, Any] | None = None
    callback: Any = None
    verbose: bool | None = None

    _losses: ClassVar[tuple[str, ...]]

    def _check_settings(self) -> None:
        """Refuse bad parameters, apart from those that `_plan` reads."""
        super()._check_settings()
        if self.circuit is not None and not isinstance(self.circuit, Circuit):
            raise KetlearnError(f"circuit must be a ketlearn Circuit or None, not {self.circuit!r}.")
        if self.circuit is not None and self.n_qubits not in (None, self.circuit.n_qubits):
            raise KetlearnError(
                f"n_qubits={self.n_qubits} sets the width of the default circuit, but the circuit that was given "
                f"has {self.circuit.n_qubits}. Leave one of them out."
            )
        check_backend(self.backend)
        if not callable(self.loss) and not (isinstance(self.loss, str) and self.loss in self._losses):
            raise KetlearnError(f"loss must be one of {list(self._losses)} or a callable, not {self.loss!r}.")
        for name in ("calibrate", "shuffle", "early_stopping", "warm_start", "scale_features"):
            value = getattr(self, name)
            if not isinstance(value, (bool, np.bool_)) and not (name == "scale_features" and is_auto(value)):
                raise KetlearnError(f"{name} must be True or False, not {value!r}.")
        if positive(self.validation_fraction, "validation_fraction") >= 1:
            raise KetlearnError(f"validation_fraction must be below 1, not {self.validation_fraction!r}.")
        callbacks_of(self)

    def _leaves_design_open(self) -> bool:
        """Whether the model trains as the larger default circuits need, with no number given for another circuit."""
        given = any(part is not None for part in (self.circuit, self.readout, self.initial_weights))
        paced = not all(map(is_auto, (self.weight_decay, self.learning_rate, self.max_iter)))
        usual = self.calibrate and self.loss == self._losses[0] and _optimizer(self.optimizer) == "adam"
        return usual and not (given or paced) and (self.hardware is not None or is_exact_on_cpu(self.backend))

    def _follows_links(self) -> bool:
        """Whether the circuit is the shallow default: on a device's links or, without one, on a chain."""
        return self.circuit is None and (self.hardware is not None or self.n_qubits is not None)

    def _runs_on(self, training: bool = False) -> Backend | None:
        """Training towards a device meets the scatter of its shots, too."""
        backend, placement = super()._runs_on(training), vars(self).get("hardware_")
        if not training or placement is None or backend is None:
            return backend
        repeating = not is_stepper(_optimizer(self.optimizer))
        return self._derived.kept(
            "scattered", [backend, repeating], lambda: Scattered(backend, placement.shots, repeating)
        )

    def _plan(self, n_rows: int, epochs: int | None = None, share: float = 1.0) -> Plan:
        """The plan for a run of `epochs` epochs, by default `max_iter`, on this `share` of the rows seen."""
        optimizer = _optimizer(self.optimizer)
        batch_size = _batch_size(self.batch_size, optimizer, n_rows)
        steps = math.ceil(n_rows / (batch_size or n_rows))
        size = self.rate_factor_ * default.step_size(self.circuit_) if self.circuit is None else 1.0
        pace = default.FEWEST_PACED_STEPS if self.circuit is None and epochs is None else 1
        if epochs is None:
            epochs = _epochs(self.max_iter, optimizer, steps)
            if is_auto(self.max_iter) and vars(self).get("hardware_"):
                affordable = NOISY_GATE_BUDGET // (n_rows * max(len(self.circuit_.operations), 1))
                epochs = epochs if batch_size is None else min(epochs, max(affordable, FEWEST_NOISY_EPOCHS))
        if self.tol is not None and real_number(self.tol, "tol") < 0:
            raise KetlearnError(f"tol must be None or at least 0, not {self.tol!r}.")
        patience = whole_number(self.n_iter_no_change, "n_iter_no_change", 1)
        return Plan(
            optimizer,
            self.training_["epochs_before"] + epochs,
            _schedule(self.learning_rate, optimizer, size, pace),
            batch_size,
            shuffled if self.shuffle else in_order,
            _options(self.optimizer_options, optimizer),
            self.tol,
            patience if self.early_stopping or self.tol is not None else None,
            verbose=None if self.verbose is None else bool(self.verbose),
            decay=self._decay(optimizer, steps, share),
            n_decayed=self.circuit_.n_weights,
        )

    def _decay(self, optimizer: Any, steps: int, share: float) -> float:
        given = self.weight_decay
        if is_auto(given):
            wanted = self.circuit is None and optimizer == "adam"
            return default.weight_decay(self.circuit_, steps, self.decay_factor_ * share) if wanted else 0.0
        if real_number(given, "weight_decay") < 0:
            raise KetlearnError(f"weight_decay must be at least 0, not {given!r}.")
        if given and not is_stepper(optimizer):
            raise KetlearnError(f"optimizer={optimizer!r} has no weight decay; leave weight_decay unset.")
        return share * float(given)


def _optimizer(given: Any) -> Any:
    if callable(given):
        return given
    name = minimize.optimizer_name(given)
    if name not in (*STEPPERS, *minimize.METHODS):
        raise KetlearnError(
            f"optimizer must be one of {[*STEPPERS, 'lbfgs']} or a method of scipy.optimize.minimize, "
            f"not {given!r}."
        )
    return name


def _batch_size(given: Any, optimizer: Any, n_rows: int) -> int | None:
    if is_auto(given):
        if optimizer not in ("adam", "spsa") or n_rows <= MOST_FULL_BATCH_ROWS:
            return None
        size = min(max(n_rows // 64, 32), 256)
        # Even batches: a last one of a row or two would get a full step from a very noisy gradient.
        return math.ceil(n_rows / math.ceil(n_rows / size))
    if given is None or whole_number(given, "batch_size", 1) >= n_rows:
        return None
    if not is_stepper(optimizer):
        raise KetlearnError(f"optimizer={optimizer!r} needs all rows at each step; leave batch_size unset.")
    return int(given)


def _epochs(given: Any, optimizer: Any, steps_per_epoch: int) -> int:
    if not is_auto(given):
        return whole_number(given, "max_iter")
    if optimizer == "spsa":
        return max(SPSA_STEP_BUDGET // steps_per_epoch, FEWEST_EPOCHS)
    return min(max(STEP_BUDGET // steps_per_epoch, FEWEST_EPOCHS), MOST_EPOCHS)


def _schedule(given: Any, optimizer: Any, size: float, pace: int) -> Callable[[int, int], float]:
    if callable(given):
        return lambda epoch, steps: positive(given(epoch), f"The learning rate of epoch {epoch + 1}")
    if not is_auto(given):
        rate = positive(given, "learning_rate")
        return lambda epoch, steps: rate
    stepper = STEPPERS[optimizer if is_stepper(optimizer) else "gd"]
    return lambda epoch, steps: (
        size * stepper.rate / (1 + stepper.adam * max(steps, pace * epoch) / HALVING_STEPS)
    )


def _options(given: Any, optimizer: Any) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise KetlearnError(f"optimizer_options must be a dict, not {given!r}.")
    if not is_stepper(optimizer):
        return given
    known = STEPPERS[optimizer].options
    if unknown := [name for name in given if name not in known]:
        raise KetlearnError(f"optimizer={optimizer!r} has no option {unknown[0]!r}; it has {list(known)}.")
    return {name: positive(value, name) for name, value in given.items()}
