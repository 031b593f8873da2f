"""What the variational classifier and regressor share: setting up, training, continuing and predicting."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketlearn.backends.function import own_readout
from ketlearn.circuit.arguments import NamingFaults, check_angles
from ketlearn.circuit.checks import MOST_QUBITS
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import DensityMatrix, State
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators.base import Run, Table
from ketlearn.estimators.diagnosis import (
    unused_features,
    warn_of_unused_features,
    warn_of_vanishing_gradients,
)
from ketlearn.estimators.hardware import Placement
from ketlearn.estimators.moving import MOST_SUMMED_ROWS
from ketlearn.estimators.scaling import AngleScaler, guided_scaler
from ketlearn.estimators.selection import FEWEST_ROWS
from ketlearn.estimators.validation import bad_input, checked_data, is_auto, seed_of, takes_states
from ketlearn.estimators.variational import circuit as default
from ketlearn.estimators.variational import search, wired
from ketlearn.estimators.variational.export import measuring
from ketlearn.estimators.variational.settings import VariationalSettings
from ketlearn.training.loop import train
from ketlearn.training.plan import carry_over, start
from ketlearn.training.problem import Problem
from ketlearn.training.supervised import CircuitProblem, CustomLossProblem

WARM_UP_ROWS = 1000  # `partial_fit` keeps refitting the scaling until it has seen this many


class VariationalModel(VariationalSettings):
    """A circuit, a readout, and a scale and bias for each output, trained by the one loop."""

    output_scale_: np.ndarray
    output_bias_: np.ndarray

    @abstractmethod
    def _n_outputs(self) -> int:
        """How many outputs a default readout has."""

    @abstractmethod
    def _initial_head(self, columns: int, y: np.ndarray, design: default.Design) -> tuple[Any, Any]:
        """Check the readout's number of columns, and give the scale and bias that each starts with."""

    @abstractmethod
    def _targets(self, y: np.ndarray) -> np.ndarray:
        """The `(rows, columns)` values that scores are trained towards."""

    @abstractmethod
    def _misses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How badly each row is predicted, by which trial fits are compared."""

    def _strata(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y), int)

    def _score_units(self) -> tuple[Any, Any]:
        return 1.0, 0.0

    def _loss_unit(self) -> float:
        return 1.0

    def _goes_on(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _begin(self, table: Table, fresh: bool) -> None:
        if not fresh:
            self._derived.pop("chip", None)  # it may have been calibrated since
            return self._start(table, self.training_["seed"], None)
        seed = seed_of(self.random_state)
        training, _ = self._split(table, seed)
        self._fit_scaling(training, default.MOST_UNCUT_FEATURES * self._leaves_design_open())
        return self._start(table, seed, self._best_design(training, seed))

    def _runs(self, table: Table) -> Iterable[Run]:
        training, validation = self._split(table, self.training_["seed"])
        plan = self._plan(len(training.X))
        held_out = None if validation is None else self._problem(validation)
        return [Run(self._problem(training), plan, self.training_["state"], held_out)]

    def _partial_fit(self, table_of: Callable[[bool], Table]) -> Self:
        """`table_of(fresh)` checks the data, which must wait until a failure would be rolled back."""
        fresh = not self.__sklearn_is_fitted__()
        with self._rolled_back_on_error():
            if self.early_stopping:
                raise KetlearnError("partial_fit cannot hold rows out; set early_stopping=False.")
            table = table_of(fresh)
            seed = seed_of(self.random_state) if fresh else self.training_["seed"]
            training, _ = self._split(table, seed)
            seen = () if fresh else self.training_["warm_up"]
            if seen is not None:
                seen = Table(*map(np.concatenate, zip(*([seen] if seen else []), training, strict=True)))
                self._fit_scaling(seen)
            rows, mean = (0, 0.0) if fresh else (self.training_["rows"], self.training_["mean_weight"])
            is_broad = self._leaves_design_open() and not self._follows_links()
            self._start(table, seed, (default.BROAD if is_broad else self._plain_design()) if fresh else None)
            # Weights count against those of all rows so far; against this call's alone they could cancel.
            rows += len(training.X)
            mean += float(np.sum(training.weights - mean)) / rows
            self.training_ |= {"rows": rows, "mean_weight": mean}
            plan = self._plan(len(training.X), epochs=1, share=len(training.X) / rows)
            if seen is not None and len(seen.X) < WARM_UP_ROWS and self._learns_scaling():
                self.training_["warm_up"] = list(seen)
            self._train([Run(self._problem(training, mean), plan, self.training_["state"])])
        return self

    def _checked(self, X: Any, y: Any, sample_weight: Any, fresh: bool, **rules: Any) -> Table:
        states = takes_states(self.circuit) and not self._scales_features() if fresh else self._takes_states()
        return super()._checked(X, y, sample_weight, fresh, states=states, **rules)

    def _takes_states(self) -> bool:
        return self.scaler_ is None and takes_states(self.circuit_)

    def _scales_features(self) -> bool:
        return self.circuit is None if is_auto(self.scale_features) else bool(self.scale_features)

    def _learns_scaling(self) -> bool:
        return self.scaler_ is not None

    def _split(self, table: Table, seed: int) -> tuple[Table, Table | None]:
        """The rows to train on, and those held out for early stopping: a share of each class."""
        table = table if table.weights.all() else table.take(table.counting())
        if not self.early_stopping:
            return table, None
        rng, strata = np.random.default_rng([seed, 1]), self._strata(table.y)
        held = np.zeros(len(strata), bool)
        for stratum in np.unique(strata):
            rows = rng.permutation(np.flatnonzero(strata == stratum))
            held[rows[: min(math.ceil(self.validation_fraction * len(rows)), len(rows) - 1)]] = True
        if not held.any():
            raise KetlearnError(f"early_stopping cannot hold any of {len(held)} sample(s) out.")
        return table.take(~held), table.take(held)

    def _fit_scaling(self, table: Table, most_uncut: int = 0) -> None:
        if not self._scales_features():
            self.scaler_: AngleScaler | None = None
        elif self.circuit is None:
            width = table.X.shape[1] if table.X.shape[1] <= default.MOST_FEATURES else default.COMPONENTS
            self.scaler_ = guided_scaler(*table, width, most_uncut)
        else:
            self.scaler_ = AngleScaler(self.circuit.n_inputs or 1).fit(table.X, sample_weight=table.weights)

    def _width(self) -> int:
        return self.n_features_in_ if self.scaler_ is None else self.scaler_.n_features_out_

    def _designs(self) -> list[default.Design]:
        if not self._follows_links():
            return default.designs_to_try(self._width(), self._n_outputs())
        most = MOST_QUBITS if (chip := self._chip()) is None else len(chip.qubit_errors)
        return wired.designs_to_try(self.n_qubits, self._n_outputs(), most)

    def _plain_design(self) -> default.Design:
        """That of a fit without trials."""
        return self._designs()[0] if self._follows_links() else default.COMPACT

    def _best_design(self, table: Table, seed: int) -> default.Design:
        if not self._leaves_design_open() or len(table.X) < search.FOLDS * FEWEST_ROWS:
            return self._plain_design()

        def trial(design: default.Design, kept: np.ndarray, held: np.ndarray, weights: np.ndarray) -> float:
            twin, rows = copy.copy(self), table._replace(weights=weights).take(kept)
            twin.hardware, twin._derived = self.hardware, self._derived
            twin._start(rows, seed, design)
            plan = twin._plan(len(kept))
            steps = max(math.ceil(len(kept) / (plan.batch_size or len(kept))), default.FEWEST_PACED_STEPS)
            plan = replace(plan, epochs=math.ceil(design.trial_steps / steps), patience=None, verbose=False)
            train(twin._problem(rows), plan, twin.training_["state"])
            twin._publish()
            outputs = twin._function(training=True)(self._prepared(table.X[held]), twin.weights_)
            scores = twin.output_scale_ * outputs.reshape(len(held), -1) + twin.output_bias_
            return float(weights[held] @ self._misses(scores, table.y[held]))

        return search.best_design(self._designs(), trial, self._strata(table.y), table.weights, seed)

    def _start(self, table: Table, seed: int, design: default.Design | None) -> None:
        """Set the state that this run starts from: afresh if it is given a design."""
        rng, fresh = np.random.default_rng(seed), design is not None
        if design is not None:
            self._build(table, design, rng)
        else:
            self._place(vars(self).get("hardware_"))
            self.scaler_ = self.scaler_ and self.scaler_.widened(table.X[table.weights > 0])
            self._absorb_correction(len(table.X))
        self._settle(self._prepared(table.X[:: 1 + len(table.X) // MOST_SUMMED_ROWS]) if fresh else None)
        if self.circuit is not None:
            self._examine(self._prepared(table.X), fresh)
        parameters = np.concatenate(
            [self._flat(self.weights_, "weights_"), self.output_scale_, self.output_bias_]
        )
        state = start(parameters, rng) if fresh else carry_over(self.training_["state"], parameters)
        if self.hardware_ is not None and state["problem_rng"] is None:
            state["problem_rng"] = np.random.default_rng([seed, 3]).bit_generator.state
        self.training_ = {
            "state": state,
            "seed": seed,
            "epochs_before": len(state["losses"]),
            "data": table.fingerprint(),
            "warm_up": None,
            "rows": len(table.X),
            "mean_weight": float(table.weights.mean()),
        }
        self._publish()

    def _absorb_correction(self, rows: int) -> None:
        """Training sees raw outputs, so a moved model goes on with its correction in its scale and bias."""
        if self.calibrate and self._needs_correction() and self._runs_on(training=True) is self._runs_on():
            correct = self._correction(rows)
            slope = correct(np.ones(1)) - (offset := correct(np.zeros(1)))
            self.output_bias_ = self.output_bias_ + self.output_scale_ * offset
            self.output_scale_ = self.output_scale_ * slope

    def _build(self, table: Table, design: default.Design, rng: np.random.Generator) -> None:
        """Choose the circuit, the readout and the initial parameters."""
        width = self._width()
        self.rate_factor_, self.decay_factor_ = design.rate_factor, design.decay_factor
        self.hardware_ = None
        if self._follows_links():
            if (chip := self._chip()) is not None:
                self.hardware_ = Placement.on(chip, *chip.pick(design.qubits), self._shots())
            pairs = self.hardware_.pairs if self.hardware_ else list(pairwise(range(design.qubits)))
            outputs = self._n_outputs() * (self.readout is None)
            self.circuit_, readout, weights = wired.build(design, pairs, width, outputs, rng)
        elif self.circuit is None:
            self.circuit_, readout, weights = default.build(design, width, self._n_outputs(), rng)
        else:
            self.circuit_ = self.circuit.copy()
            if self.circuit_.n_inputs != width:
                raise KetlearnError(
                    f"X has {self.n_features_in_} features, "
                    f"but the circuit has {self.circuit_.n_inputs} inputs."
                )
            if not (self.circuit_.n_weights or self.calibrate):
                raise KetlearnError(
                    "There is nothing to train: the circuit has no weights and calibrate=False."
                )
            if self.readout is None:
                readout = default.readout_for(self.circuit_, self._n_outputs())
            weights = rng.normal(0, default.WEIGHT_SPREAD, self.circuit_.n_weights)
        self.readout_ = readout if self.readout is None else own_readout(self.readout)
        if isinstance(self.readout_, State | DensityMatrix):
            raise KetlearnError(
                "A model needs real outputs: use observables or Probs() as its readout, "
                "not State() or DensityMatrix()."
            )
        if self.circuit is not None:
            self._place(None)
        if self.initial_weights is not None:
            weights = self._flat(self.initial_weights, "initial_weights")
        self.weights_ = weights.reshape(self.circuit_.weight_shape)
        columns = math.prod(self._function(training=True).output_shape)
        head = self._initial_head(columns, table.y[table.weights > 0], design)
        self.output_scale_, self.output_bias_ = (np.full(columns, part, float) for part in head)

    def _place(self, last: Placement | None) -> None:
        """Put a circuit that is already built on the device: where it was `last`, if those qubits still serve."""
        self.hardware_ = None
        if (chip := self._chip()) is not None:
            kept = last and last.renewed(chip, self._shots())
            self.hardware_ = kept or Placement.of(self.circuit_, self.readout_, chip, self._shots())
            try:
                self._function(training=True)
            except LimitError as error:  # the planner's advice, a tolerance, would not reach this simulator
                raise LimitError(
                    f"hardware= trains under the exact noise of {chip.name}, and this circuit is too wide and deep "
                    "for that. Use fewer layers or qubits. Or leave hardware out, and approximate with "
                    "backend=Simulator(noise=NoiseModel.from_qiskit(device), tolerance=...)."
                ) from error

    def _examine(self, rows: np.ndarray, fresh: bool) -> None:
        """Check a user's circuit on the whole table, so that an error gives the row's own number."""
        function = self._function(training=True)
        check_angles(self.circuit_, *function.arguments(rows, self.weights_))
        if fresh:
            unused = unused_features(function)
            advice = ", and connect its qubit to the readout"
            warn_of_unused_features(self, self.circuit_, unused, "output", advice, stacklevel=7)
            with NamingFaults(function.circuit, *function.arguments(rows, self.weights_)):
                warn_of_vanishing_gradients(function, rows, self.weights_)

    def _flat(self, weights: Any, what: str) -> np.ndarray:
        with bad_input():
            array, shape = np.array(weights, dtype=float), self.circuit_.weight_shape
        if array.shape not in (shape, (self.circuit_.n_weights,)):
            raise KetlearnError(
                f"{what} has shape {array.shape}, but the circuit's weights have shape {shape}."
            )
        if not np.isfinite(array).all():
            raise KetlearnError(f"{what} holds NaN or infinite values.")
        return array.ravel()

    def _problem(self, table: Table, mean_weight: float | None = None) -> Problem:
        data = self._function(training=True), self._prepared(table.X), self._targets(table.y), table.weights
        if callable(self.loss):
            units = self._score_units()
            return CustomLossProblem(*data, self.calibrate, mean_weight, loss_function=self.loss, units=units)
        return CircuitProblem(*data, self.calibrate, mean_weight, self.loss)

    def _publish(self) -> None:
        state, count = self.training_["state"], self.circuit_.n_weights
        best = state["best_parameters"]
        parameters = (state["parameters"] if best is None else best).copy()
        self.weights_ = parameters[:count].reshape(self.circuit_.weight_shape)
        self.output_scale_, self.output_bias_ = parameters[count:].reshape(2, -1)
        if vars(self).get("n_iter_") != state["epochs"]:  # it may have been resumed on another back end
            self._settle()
        self.n_iter_ = state["epochs"]

    @property
    def loss_curve_(self) -> list[float]:
        """The loss after each epoch on all rows or, with mini-batches, each epoch's mean batch loss."""
        return self._curve("losses")

    @property
    def validation_loss_curve_(self) -> list[float]:
        """The loss on the held-out rows after each epoch; empty without `early_stopping`."""
        return self._curve("validation_losses")

    def _curve(self, name: str) -> list[float]:
        check_is_fitted(self)
        return (self._loss_unit() * np.array(self.training_["state"][name])).tolist()

    def _prepared(self, X: np.ndarray) -> np.ndarray:
        return X if self.scaler_ is None else self.scaler_.angles(X)

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._prepared(checked_data(self, X, reset=False, states=self._takes_states()))

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return self.output_scale_ * self._outputs(rows, self.weights_) + self.output_bias_

    def circuits(self, X: Any, measure: bool = True) -> list[Circuit]:
        """Give the trained circuit for each row, with numbers in place of all symbols: ready for export.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. They are scaled as in `predict`.
        measure : bool, default=True
            Whether each circuit ends by measuring the readout's qubits, in the readout's basis.

        Returns
        -------
        list of Circuit
            One for each row.
        """
        rows = self._rows(X)
        if np.iscomplexobj(rows):
            raise KetlearnError("A circuit holds only real numbers, so it cannot be bound to a complex row.")
        ended = measuring(self.circuit_, self.readout_) if measure else self.circuit_
        trained = ended.bind(weights=self.weights_)
        return [trained.bind(inputs=row) for row in rows]

    def __sklearn_is_fitted__(self) -> bool:
        return "training_" in vars(self)
