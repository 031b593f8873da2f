"""From a variational estimator's parameters to a plan for the training loop."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ketlearn.backends.protocol import check_backend
from ketlearn.circuit.checks import positive, real_number, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import callbacks_of
from ketlearn.estimators.selection import is_exact_on_cpu
from ketlearn.estimators.variational import circuit as default
from ketlearn.training import minimize
from ketlearn.training.plan import Plan, in_order, shuffled
from ketlearn.training.steppers import STEPPERS, is_stepper

MOST_FULL_BATCH_ROWS = 64
STEP_BUDGET, SPSA_STEP_BUDGET = 1200, 6000
FEWEST_EPOCHS, MOST_EPOCHS = 15, 200
HALVING_STEPS = 100  # the automatic learning rate is a half after so many steps, a third after twice that


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_settings(model: Any) -> None:
    """Refuse bad parameters, apart from those that `make_plan` reads."""
    if model.circuit is not None and not isinstance(model.circuit, Circuit):
        raise KetlearnError(f"circuit must be a ketlearn Circuit or None, not {model.circuit!r}.")
    check_backend(model.backend)
    if not callable(model.loss) and not (isinstance(model.loss, str) and model.loss in model._losses):
        raise KetlearnError(f"loss must be one of {list(model._losses)} or a callable, not {model.loss!r}.")
    for name in ("calibrate", "shuffle", "early_stopping", "warm_start", "scale_features"):
        value = getattr(model, name)
        if not isinstance(value, (bool, np.bool_)) and not (name == "scale_features" and is_auto(value)):
            raise KetlearnError(f"{name} must be True or False, not {value!r}.")
    if positive(model.validation_fraction, "validation_fraction") >= 1:
        raise KetlearnError(f"validation_fraction must be below 1, not {model.validation_fraction!r}.")
    callbacks_of(model)


def leaves_design_open(model: Any) -> bool:
    """Whether the model trains as the larger default circuits need, with no number given for another circuit."""
    given = any(part is not None for part in (model.circuit, model.readout, model.initial_weights))
    paced = not all(map(is_auto, (model.weight_decay, model.learning_rate, model.max_iter)))
    usual = model.calibrate and model.loss == model._losses[0] and _optimizer(model.optimizer) == "adam"
    return usual and not (given or paced) and is_exact_on_cpu(model.backend)


def make_plan(model: Any, n_rows: int, epochs: int | None = None, share: float = 1.0) -> Plan:
    """The plan for a run of `epochs` epochs, by default `max_iter`, on this `share` of the rows seen."""
    optimizer = _optimizer(model.optimizer)
    batch_size = _batch_size(model.batch_size, optimizer, n_rows)
    steps = math.ceil(n_rows / (batch_size or n_rows))
    size = model.rate_factor_ * default.step_size(model.circuit_) if model.circuit is None else 1.0
    pace = default.FEWEST_PACED_STEPS if model.circuit is None and epochs is None else 1
    if epochs is None:
        epochs = _epochs(model.max_iter, optimizer, steps)
    if model.tol is not None and real_number(model.tol, "tol") < 0:
        raise KetlearnError(f"tol must be None or at least 0, not {model.tol!r}.")
    patience = whole_number(model.n_iter_no_change, "n_iter_no_change", 1)
    return Plan(
        optimizer,
        model.training_["epochs_before"] + epochs,
        _schedule(model.learning_rate, optimizer, size, pace),
        batch_size,
        shuffled if model.shuffle else in_order,
        _options(model.optimizer_options, optimizer),
        model.tol,
        patience if model.early_stopping or model.tol is not None else None,
        verbose=None if model.verbose is None else bool(model.verbose),
        decay=_decay(model, optimizer, steps, share),
        n_decayed=model.circuit_.n_weights,
    )


def _decay(model: Any, optimizer: Any, steps: int, share: float) -> float:
    given = model.weight_decay
    if is_auto(given):
        wanted = model.circuit is None and optimizer == "adam"
        return default.weight_decay(model.circuit_, steps, model.decay_factor_ * share) if wanted else 0.0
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


def seed_of(random_state: Any) -> int:
    """One number that fixes a whole fit, from anything that scikit-learn or NumPy takes as a random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, (numbers.Integral, np.random.Generator, type(None))):
        raise KetlearnError(
            f"random_state must be a whole number, a generator or None, not {random_state!r}."
        )
    if isinstance(random_state, numbers.Integral):
        random_state = whole_number(random_state, "random_state")
    return int(np.random.default_rng(random_state).integers(2**31))
