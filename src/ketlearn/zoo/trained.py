"""Models that are trained by gradients."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ketlearn import schema
from ketlearn.estimators.base import Run, Table, Trainable
from ketlearn.runtime.blas import single_threaded
from ketlearn.training.plan import STORED_STATE, EpochOrder, Plan, check_stored_state, start
from ketlearn.training.problem import Problem
from ketlearn.zoo.base import ZooModel, estimator, two_sided, uneven
from ketlearn.zoo.circuits import CircuitModel
from ketlearn.zoo.levelling import UntilLevel
from ketlearn.zoo.problems import FusedLoss

STEPS_PER_EPOCH = 100


def drawn(rng: np.random.Generator, rows: np.ndarray, weights: np.ndarray, shape: Any) -> np.ndarray:
    """Some of these rows, with replacement, each as often as its weight says."""
    shares = uneven(weights[rows])
    return rng.choice(rows, shape, p=None if shares is None else shares / shares.sum())


@estimator
class TrainedModel(ZooModel, Trainable):
    """Adam on batches drawn with replacement, until the loss has been level for `convergence_interval` steps.

    A model with one score takes more than two classes each against the rest: `parameters_` then has a row for
    each class, and `loss_curve_` their losses one after the other. `callback(model)` runs every 100 steps.
    """

    learning_rate: float = 0.01
    batch_size: int = 32
    max_steps: int = 10_000
    convergence_interval: int | None = 200
    callback: Any = None

    _takes_many_classes: ClassVar[bool] = False
    _loss_factor: ClassVar[float] = 1.0  # from the problem's loss to the paper's
    _learned: ClassVar = {
        "parameters": schema.array(None, None),
        "converged": schema.FLAG,
        "loss_curve": schema.each(schema.REAL, container=list),
        "n_iter": schema.whole(),
        "training": schema.fields(  # version 1 files lack it, and cannot resume
            data=schema.each(schema.whole(), 3, list),
            states=schema.each(STORED_STATE.apart, "runs", list),
            step_losses=schema.each(schema.each(schema.REAL, container=list), "runs", list),
        ).if_present,
    }

    @abstractmethod
    def _initial(self, rng: np.random.Generator) -> np.ndarray:
        """The flat parameters that training starts from."""

    @abstractmethod
    def _n_parameters(self) -> int:
        """How many `_initial` gives, worked out without making them."""

    @abstractmethod
    def _problem(self, rows: np.ndarray, codes: np.ndarray) -> Problem: ...

    @abstractmethod
    def _class_odds(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """`(rows, 2)` probabilities, or a column for each class if it takes many."""

    def _prepare(self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> None:
        """Set what stays fixed during training."""

    def _features(self, rows: np.ndarray) -> np.ndarray:
        """What the trained part takes in place of scaled rows."""
        return rows

    def _batches(self, table: Table) -> tuple[int, EpochOrder]:
        """The rows in a batch, and how to draw those of an epoch."""
        every, size = np.arange(len(table.X)), STEPS_PER_EPOCH * self.batch_size
        return self.batch_size, lambda rng, _: drawn(rng, every, table.weights, size)

    def _n_runs(self) -> int:
        return 1 if len(self.classes_) == 2 or self._takes_many_classes else len(self.classes_)

    def _begin(self, table: Table, fresh: bool) -> None:
        rng = self._generator()
        self._prepare(*self._fit_scales(table)[:2], rng)
        runs = range(self._n_runs())
        states = [start(self._initial(rng), np.random.default_rng(rng.integers(2**63))) for _ in runs]
        self.training_ = {"data": table.fingerprint(), "states": states, "step_losses": [[] for _ in states]}
        self._publish()

    def _runs(self, table: Table) -> Iterator[Run]:
        rows = self._features(self._scaled(table.X))
        for k, state in enumerate(self.training_["states"]):
            losses = self.training_["step_losses"][k]
            del losses[STEPS_PER_EPOCH * state["epochs"] :]  # those of an epoch that was interrupted
            codes = table.y if self._n_runs() == 1 else (table.y == k).astype(int)
            unending = self._problem(rows, codes)
            problem = UntilLevel(unending, self.max_steps, self.convergence_interval, losses)
            epochs = state["epochs"] + math.ceil((self.max_steps - len(losses)) / STEPS_PER_EPOCH)
            rate, batches = lambda *_: self.learning_rate, self._batches(table)
            plan = Plan("adam", epochs, rate, *batches, stop=problem.is_level, verbose=False)
            yield Run(problem, plan, state)
        self._publish()
        if not self.converged_ and self.convergence_interval is not None:
            advice = "raise max_steps or learning_rate."
            message = f"The loss was not level after {self.max_steps} steps; {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=6)

    def _train(self, runs: Iterable[Run]) -> None:
        with single_threaded:  # so that a seed gives the same bits on any number of cores
            super()._train(runs)

    def _publish(self) -> None:
        states, losses = self.training_["states"], self.training_["step_losses"]
        self.parameters_ = np.array([state["parameters"] for state in states])
        self.converged_ = all(state["converged"] for state in states)
        done = [each[: STEPS_PER_EPOCH * state["epochs"]] for state, each in zip(states, losses, strict=True)]
        self.loss_curve_ = (self._loss_factor * np.concatenate(done)).tolist()
        self.n_iter_ = len(self.loss_curve_)

    def _check_stored(self) -> None:
        shape = self._n_runs(), self._n_parameters()
        schema.expect(self.parameters_.shape == shape, f"parameters must be shaped {shape}")
        if "training_" in vars(self):
            schema.expect(len(self.training_["states"]) == shape[0], f"training must have {shape[0]} states")
            for state in self.training_["states"]:
                check_stored_state(state, shape[1])

    def _odds(self, rows: np.ndarray) -> np.ndarray:
        rows = self._features(rows)
        odds = [self._class_odds(rows, parameters) for parameters in self.parameters_]
        return odds[0] if len(odds) == 1 else np.column_stack([each[:, 1] for each in odds])


@estimator
class FusedModel(TrainedModel, CircuitModel):
    """A circuit under one of the engine's own losses, which trains without leaving compiled code.

    Its parameters are the circuit's weights, then a scale for each output, then a bias for each.
    """

    _loss: ClassVar[str]
    _trains_scale: ClassVar[bool] = False
    _trains_bias: ClassVar[bool] = False

    def _prepare(self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> None:
        self._compile()

    def _head(self, rng: np.random.Generator) -> np.ndarray | list[float]:
        return [1.0, 0.0]

    def _initial(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([rng.uniform(0, 2 * np.pi, self.circuit_.n_weights), self._head(rng)])

    def _n_parameters(self) -> int:
        return self.circuit_.n_weights + 2 * math.prod(self._output_shape())

    def _targets(self, codes: np.ndarray) -> np.ndarray:
        return 2.0 * codes[:, None] - 1

    def _problem(self, rows: np.ndarray, codes: np.ndarray) -> Problem:
        trained = np.repeat([self._trains_scale, self._trains_bias], math.prod(self._output_shape()))
        frozen = self.circuit_.n_weights + np.flatnonzero(~trained)
        data = self._function(), rows, self._targets(codes), np.ones(len(rows))
        return FusedLoss(*data, self._trains_scale or self._trains_bias, loss_name=self._loss, frozen=frozen)

    def _outputs(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self._function()(rows, parameters[: self.circuit_.n_weights])

    def _class_odds(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        bias = parameters[-1]
        return two_sided((self._outputs(rows, parameters) + bias) / (1 + abs(bias)))
