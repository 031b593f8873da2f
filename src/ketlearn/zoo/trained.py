"""Models that are trained by gradients."""

import math
import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ketlearn import schema
from ketlearn.runtime.blas import single_threaded
from ketlearn.training.loop import train
from ketlearn.training.plan import EpochOrder, Plan, start, with_replacement
from ketlearn.zoo.base import ZooModel, estimator, two_sided
from ketlearn.zoo.circuits import CircuitModel
from ketlearn.zoo.levelling import UntilLevel
from ketlearn.zoo.problems import FusedLoss, SteppedProblem

STEPS_PER_EPOCH = 100


@estimator
class TrainedModel(ZooModel):
    """Adam on batches drawn with replacement, until the loss has been level for `convergence_interval` steps.

    A model with one score takes more than two classes each against the rest: `parameters_` then has a row for
    each class, and `loss_curve_` their losses one after the other.
    """

    learning_rate: float = 0.01
    batch_size: int = 32
    max_steps: int = 10_000
    convergence_interval: int | None = 200

    _takes_many_classes: ClassVar[bool] = False
    _loss_factor: ClassVar[float] = 1.0  # from the problem's loss to the paper's
    _learned: ClassVar = {
        "parameters": schema.array(None, None),
        "converged": schema.FLAG,
        "loss_curve": schema.each(schema.REAL, container=list),
        "n_iter": schema.whole(),
    }

    @abstractmethod
    def _initial(self, rng: np.random.Generator) -> np.ndarray:
        """The flat parameters that training starts from."""

    @abstractmethod
    def _n_parameters(self) -> int:
        """How many `_initial` gives, worked out without making them."""

    @abstractmethod
    def _problem(self, rows: np.ndarray, codes: np.ndarray) -> SteppedProblem: ...

    @abstractmethod
    def _class_odds(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """`(rows, 2)` probabilities, or a column for each class if it takes many."""

    def _prepare(self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> None:
        """Set what stays fixed during training."""

    def _features(self, rows: np.ndarray) -> np.ndarray:
        """What the trained part takes in place of scaled rows."""
        return rows

    def _frozen(self, n_parameters: int) -> np.ndarray:
        return np.zeros(n_parameters, bool)

    def _batches(self, codes: np.ndarray) -> tuple[int, EpochOrder]:
        """The rows in a batch, and how to draw those of an epoch."""
        return self.batch_size, with_replacement(STEPS_PER_EPOCH * self.batch_size)

    def _learn(self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> None:
        self._prepare(rows, codes, rng)
        rows, n_classes = self._features(rows), len(self.classes_)
        at_once = n_classes == 2 or self._takes_many_classes
        labellings = [codes] if at_once else [(codes == k).astype(int) for k in range(n_classes)]
        parameters, losses, level = zip(
            *(self._train(rows, labels, rng) for labels in labellings), strict=True
        )
        self.parameters_, self.converged_ = np.array(parameters), all(level)
        self.loss_curve_ = (self._loss_factor * np.concatenate(losses)).tolist()
        self.n_iter_ = len(self.loss_curve_)
        if not self.converged_ and self.convergence_interval is not None:
            message = (
                f"The loss was not level after {self.max_steps} steps; raise max_steps or learning_rate."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _train(
        self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Any, bool]:
        problem = UntilLevel(self._problem(rows, codes), self.max_steps, self.convergence_interval)
        state = start(self._initial(rng), np.random.default_rng(rng.integers(2**63)))
        # Adam never moves a parameter whose mean squared gradient is infinite.
        squares = np.where(self._frozen(len(state["parameters"])), np.inf, 0.0)
        state["optimizer"] = {"moments": np.concatenate([np.zeros(len(squares)), squares, [0.0]])}
        batch_size, order = self._batches(codes)
        plan = Plan(
            "adam",
            -(-self.max_steps // STEPS_PER_EPOCH),
            lambda epochs, steps: self.learning_rate,
            batch_size,
            order,
            stop=lambda losses: problem.level,
            verbose=False,
        )
        with single_threaded:  # so that a seed gives the same bits on any number of cores
            train(problem, plan, state)
        return state["parameters"], problem.losses, problem.level

    def _check_stored(self) -> None:
        at_once = len(self.classes_) == 2 or self._takes_many_classes
        shape = 1 if at_once else len(self.classes_), self._n_parameters()
        schema.expect(self.parameters_.shape == shape, f"parameters must be shaped {shape}")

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

    def _frozen(self, n_parameters: int) -> np.ndarray:
        weights, columns = self.circuit_.n_weights, (n_parameters - self.circuit_.n_weights) // 2
        return ~np.repeat([True, self._trains_scale, self._trains_bias], [weights, columns, columns])

    def _targets(self, codes: np.ndarray) -> np.ndarray:
        return 2.0 * codes[:, None] - 1

    def _problem(self, rows: np.ndarray, codes: np.ndarray) -> SteppedProblem:
        train_head = self._trains_scale or self._trains_bias
        return FusedLoss(
            self._function(), rows, self._targets(codes), np.ones(len(rows)), self._loss, train_head
        )

    def _outputs(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self._function()(rows, parameters[: self.circuit_.n_weights])

    def _class_odds(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        bias = parameters[-1]
        return two_sided((self._outputs(rows, parameters) + bias) / (1 + abs(bias)))
