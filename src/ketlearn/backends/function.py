"""A circuit and a readout as a function of inputs and weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np

from ketlearn.backends.protocol import Backend, check_backend, runner_for
from ketlearn.backends.repeats import Repeats
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.arguments import checked_inputs, checked_weights
from ketlearn.circuit.checks import numeric
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Readout, is_complex, resolve
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import CROSS_ENTROPY, HINGE, LOSSES, Objective
from ketlearn.simulate.runner import Loss

WRT = {"inputs": ON_INPUTS, "weights": ON_WEIGHTS, "both": ON_INPUTS | ON_WEIGHTS}

Gradients = tuple[np.ndarray | None, np.ndarray | None]


def compile(circuit: Circuit, readout: Readout, backend: Backend | None = None) -> Function:
    """Turn a circuit into a fast function `f(X, W)` of a batch of rows and the weights.

    The work of choosing how to simulate it is done once, here. Later changes to the circuit do not reach the
    function.

    Parameters
    ----------
    circuit : Circuit
        The circuit.
    readout : observable, Probs, DensityMatrix, State or list
        What to read from the last state. An observable such as `kl.Z(0)` gives its expectation value, one
        number for each row. A list gives its members' columns side by side.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        Where the circuit runs. By default, on the exact simulator.

    Returns
    -------
    Function
        Call it for values. Its methods give gradients.

    Examples
    --------
    >>> c = kl.Circuit(1)
    >>> f = kl.compile(c.ry(c.weights() * c.inputs(), 0), kl.Z(0))  # cos(w * x)
    >>> f([[0], [0.5], [1]], [2 * np.pi]).round(6)
    array([ 1., -1.,  1.])
    """
    return Function(circuit, readout, backend)


class Function:
    """A compiled circuit, as `compile` returns it. `f(X, W)` gives the readout for each row of `X`.

    Parameters
    ----------
    circuit : Circuit
        The circuit, of which a copy is kept.
    readout : observable, Probs, DensityMatrix, State or list
        What to read from the last state, such as `kl.Z(0)` or `[kl.Z(0), kl.Z(1)]`. See `compile`.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        Where the circuit runs. By default, on the exact simulator.

    Attributes
    ----------
    output_shape : tuple of int
        The shape of one row's output: `()` for one observable.
    dtype : type
        The type of the outputs: `float`, or `complex` for `State` and `DensityMatrix`.

    Examples
    --------
    One step of gradient descent lowers the loss.

    >>> f = kl.compile(kl.feature_maps.angle(2) + kl.ansatze.real_amplitudes(2, reps=1), kl.Z(0))
    >>> X, y, W = [[0.1, 0.2], [2.0, 3.0]], [-1, 1], np.ones((2, 2))
    >>> loss, gradient = f.loss_and_grad(X, W, y)
    >>> bool(np.mean((f(X, W - 0.1 * gradient) - y) ** 2) < loss)
    True
    """

    _sizes: tuple[int, ...] = ()

    def __init__(self, circuit: Circuit, readout: Readout, backend: Backend | None = None) -> None:
        if not isinstance(circuit, Circuit):
            raise KetlearnError(f"Expected a Circuit, not {type(circuit).__name__}.")
        check_backend(backend)
        self.circuit, self._sizes = circuit.copy(), _sizes_of(circuit)
        self.readout, self.output_shape = resolve(own_readout(readout), self.circuit)
        self.backend = Simulator() if backend is None else backend
        self.runner = runner_for(self.circuit, self.readout, self.backend)
        self._columns = math.prod(self.output_shape)
        self.dtype: type = complex if is_complex(self.readout) else float
        self._row_bytes = np.dtype(self.dtype).itemsize * self._columns
        if not self.runner.draws:
            require(self._row_bytes, f"One row of this readout on {circuit.n_qubits} qubits")

    def arguments(self, X: Any, W: Any, per_row: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Check a user's inputs and weights, and return them as a `Runner` takes them."""
        if self._sizes != _sizes_of(self.circuit):  # the snapshot itself has been added to
            self.runner = runner_for(self.circuit, self.readout, self.backend)
            self._sizes = _sizes_of(self.circuit)
        weights = checked_weights(self.circuit, W, per_row)
        inputs = checked_inputs(self.circuit, X, len(weights) if per_row else 1)
        if per_row and len(weights) != len(inputs):
            raise KetlearnError(
                f"There are {len(inputs)} rows of inputs, but {len(weights)} sets of weights."
            )
        return inputs, weights

    def __call__(self, inputs: Any = None, weights: Any = None, *, per_row: bool = False) -> np.ndarray:
        """Run the circuit on each row.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs), default=None
            The features. Leave them out if the circuit has no inputs; there is then one row.
        weights : array_like, default=None
            The weights, flat or in the circuit's `weight_shape`. Leave them out if the circuit has none.
        per_row : bool, default=False
            If True, each row has its own weights, so the weights have a first axis of `n_rows`.

        Returns
        -------
        ndarray of shape (n_rows, *output_shape)
            The readout of each row.
        """
        form = None if per_row else self._form(0, inputs, weights)
        if (recorded := self._repeats.recorded.get(form)) and (found := recorded.replay(inputs, weights)):
            return found[0].reshape(len(inputs), *self.output_shape)
        rows, flat = self.arguments(inputs, weights, per_row)
        self._require_rows(len(rows))
        outputs = self.runner.forward(rows, flat) if len(rows) else np.empty(0, self.dtype)
        self._repeats.note(form, self.runner, (inputs, weights), 0, outputs.size)
        return outputs.reshape(len(rows), *self.output_shape)

    def error(self, inputs: Any = None, weights: Any = None, *, per_row: bool = False) -> np.ndarray:
        """Estimate how far each output is from the exact one, under `Simulator(tolerance=...)`.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs), default=None
            The features, if the circuit has inputs.
        weights : array_like, default=None
            The weights, if the circuit has any.
        per_row : bool, default=False
            If True, each row has its own weights, so the weights have a first axis of `n_rows`.

        Returns
        -------
        ndarray of shape (n_rows, *output_shape)
            The absolute errors. They are zero where nothing is approximated. Noise, and what `Mitigated`
            leaves of it, count as part of the exact output. With shots it is refused.
        """
        if self.runner.shots:
            raise KetlearnError(
                "error() covers what Simulator(tolerance=...) approximates, not the scatter of shots. To see "
                "that, call the function several times and take the standard deviation."
            )
        inputs, weights = self.arguments(inputs, weights, per_row)
        self._require_rows(len(inputs))
        errors = np.zeros((len(inputs), self._columns))
        if len(inputs):
            errors += self.runner.error(inputs, weights)
        return errors.reshape(len(inputs), *self.output_shape)

    def vjp(
        self, inputs: Any = None, weights: Any = None, *, wrt: str = "both", per_row: bool = False
    ) -> tuple[np.ndarray, Callable[[Any], Gradients]]:
        """Run the circuit, and give a function that carries a gradient back through it.

        Use it to train with a loss of your own. The name is short for vector-Jacobian product.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs), default=None
            The features, if the circuit has inputs.
        weights : array_like, default=None
            The weights, if the circuit has any.
        wrt : {"both", "weights", "inputs"}, default="both"
            Which gradients are wanted. One that is left out is None, and costs nothing.
        per_row : bool, default=False
            If True, each row has its own weights, so the weights have a first axis of `n_rows`.

        Returns
        -------
        outputs : ndarray of shape (n_rows, *output_shape)
            The readout of each row.
        pull : callable
            It takes the derivative of your loss by `outputs` (the cotangent), and returns those by the inputs
            and by the weights, `(dX, dW)`. For complex outputs, the cotangent is the derivative by the real
            part plus i times that by the imaginary part.

        Examples
        --------
        >>> outputs, pull = kl.compile(kl.feature_maps.angle(1), kl.Z(0)).vjp([[np.pi / 2]], wrt="inputs")
        >>> pull(np.ones(1))  # the slope of cos(x)
        (array([[-1.]]), None)
        """
        wanted = _option(WRT, wrt, "wrt")
        weight_shape = self._shape_of(weights)
        form = None if per_row else self._form(wanted, inputs, weights)
        if (recorded := self._repeats.recorded.get(form)) and (found := recorded.replay(inputs, weights)):
            outputs, pull_rows = found
        else:
            # Copies, since the caller may change its arrays before it pulls.
            rows, flat = map(np.ndarray.copy, self.arguments(inputs, weights, per_row))
            self._require_rows(len(rows))
            if len(rows):
                outputs, pull_rows = self.runner.vjp(rows, flat, wanted)
            else:
                outputs, pull_rows = np.empty(0, self.dtype), lambda _: (rows, np.zeros_like(flat))
            self._repeats.note(form, self.runner, (inputs, weights), wanted, outputs.size)
        shape = (len(outputs), *self.output_shape)

        def pull(cotangent: Any) -> Gradients:
            cotangent = numeric(cotangent, "cotangent", self.dtype is complex)
            if cotangent.shape != shape:
                raise KetlearnError(
                    f"The cotangent must have the output's shape {shape}, not {cotangent.shape}."
                )
            by_inputs, by_weights = pull_rows(
                cotangent.astype(self.dtype, copy=False).reshape(shape[0], self._columns)
            )
            return (
                by_inputs if wanted & ON_INPUTS else None,
                by_weights.reshape(weight_shape) if wanted & ON_WEIGHTS else None,
            )

        return outputs.reshape(shape), pull

    def loss_and_grad(
        self, inputs: Any, weights: Any, y: Any, loss: str = "square", sample_weight: Any = None
    ) -> tuple[float, np.ndarray]:
        """Give the mean loss over the rows and its gradient, in one pass that does not keep the outputs.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs)
            The features.
        weights : array_like
            The weights, flat or in the circuit's `weight_shape`.
        y : array_like
            The targets, in the outputs' shape. For "hinge" they are -1 and 1. For "cross_entropy" they are
            probabilities, or a class number for each row.
        loss : {"square", "hinge", "cross_entropy"}, default="square"
            "square" and "hinge" also average over the columns. "cross_entropy" takes the outputs as logits.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts. By default, all the same.

        Returns
        -------
        loss : float
            The mean loss.
        gradient : ndarray
            Its derivative by the weights, in their shape.
        """
        is_plain = sample_weight is None and type(y) is np.ndarray and type(loss) is str
        form = self._form((loss, y.shape, y.dtype), inputs, weights) if is_plain else None
        if recorded := self._repeats.recorded.get(form):
            targets = y if loss == "square" else self._targets(y, len(inputs), LOSSES[loss])
            if found := recorded.replay(inputs, weights, targets):
                return found
        rows, flat = self.arguments(inputs, weights)
        code = _option(LOSSES, loss, "loss")
        if self.dtype is complex or not len(rows):
            raise KetlearnError(
                "A loss needs real outputs, not State() or DensityMatrix(), and at least one row."
            )
        self._require_rows(1)
        head = np.zeros((2, self._columns))
        head[0] = 1
        objective = Objective(
            code, self._targets(y, len(rows), code), _shares(sample_weight, len(rows)), head
        )
        value, gradient, _ = self.runner.evaluate(rows, flat, objective)
        targets = y if loss == "square" else objective.targets
        self._repeats.note(form, self.runner, (inputs, weights, targets), objective, 0)
        return value, gradient.reshape(self._shape_of(weights))

    def objective(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        """For checked arrays: the loss, and its gradients by the flat weights and by the head."""
        return self.runner.evaluate(inputs, weights, objective)

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        """For checked arrays: one step for each batch of the rows in `order`. Returns their losses."""
        return self.runner.descend(inputs, objective, order, batch_size, descent)

    def jacobian(
        self, inputs: Any = None, weights: Any = None, wrt: str = "weights", per_row: bool = False
    ) -> np.ndarray:
        """Give the derivative of each output of each row, by each weight or by each feature.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs), default=None
            The features, if the circuit has inputs.
        weights : array_like, default=None
            The weights, if the circuit has any.
        wrt : {"weights", "inputs"}, default="weights"
            What to differentiate by.
        per_row : bool, default=False
            If True, each row has its own weights, so the weights have a first axis of `n_rows`.

        Returns
        -------
        ndarray
            Its shape is `(n_rows, *output_shape, *weight_shape)`, or by the inputs
            `(n_rows, *output_shape, n_inputs)`.
        """
        from ketlearn.backends.derivatives import jacobian

        return jacobian(self, inputs, weights, wrt, per_row)

    def metric_tensor(self, inputs: Any = None, weights: Any = None) -> np.ndarray:
        """Give the Fubini-Study metric, which says how fast the state changes with the weights.

        The quantum Fisher information is four times this. It is that of the ideal state, whatever the readout
        and back end.

        Parameters
        ----------
        inputs : array-like of shape (n_rows, n_inputs), default=None
            The features, if the circuit has inputs.
        weights : array_like, default=None
            The weights, if the circuit has any.

        Returns
        -------
        ndarray of shape (n_rows, n_weights, n_weights)
            The metric of each row, over the flat weights.
        """
        from ketlearn.backends.derivatives import metric_tensor

        return metric_tensor(self, inputs, weights)

    def explain(self, details: bool = False) -> str:
        """Say how the circuit is run.

        Parameters
        ----------
        details : bool, default=False
            Whether to add each method's estimated cost, or the reason why it was not used.

        Returns
        -------
        str
            The method chosen, how it works, and its memory.
        """
        lines = self.runner.explain().splitlines()
        return "\n".join(line for line in lines if details or not line.startswith(" "))

    def __repr__(self) -> str:
        return f"<Function of {self.circuit!r}, output_shape={self.output_shape}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_repeats"}  # it holds addresses

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats()

    def _form(self, goal: object, inputs: Any, weights: Any) -> Hashable:
        """What `Repeats` knows a call by; None for one that it cannot take."""
        if type(inputs) is type(weights) is np.ndarray and self.dtype is float and inputs.size:
            return goal, inputs.shape, inputs.dtype, weights.shape, weights.dtype, _sizes_of(self.circuit)
        return None

    def _shape_of(self, weights: Any) -> tuple[int, ...]:
        return self.circuit.weight_shape if weights is None else np.asarray(weights).shape

    def _require_rows(self, rows: int) -> None:
        if self.runner.draws:
            self.runner.afford(rows)  # which refuses, and says what can be had
        require(rows * self._row_bytes, "The output for these rows")

    def _targets(self, y: Any, rows: int, loss: int) -> np.ndarray:
        targets = numeric(y, "targets", finite=True)
        if loss == CROSS_ENTROPY and self._columns > 1 and targets.shape == (rows,):
            targets = (targets[:, None] == np.arange(self._columns)).astype(float)
        if targets.shape != (rows, *self.output_shape):
            raise KetlearnError(
                f"y must have the output's shape {(rows, *self.output_shape)}, not {targets.shape}."
            )
        targets = targets.reshape(rows, self._columns)
        if loss == HINGE and (np.abs(targets) != 1).any():
            raise KetlearnError("The hinge loss needs targets of -1 and 1.")
        if loss == CROSS_ENTROPY:
            sums_to_one = self._columns == 1 or np.allclose(targets.sum(axis=1), 1)
            if targets.min() < 0 or targets.max() > 1 or not sums_to_one:
                raise KetlearnError(
                    f"Cross-entropy needs class numbers from 0 to {max(self._columns - 1, 1)}, or probabilities."
                )
        return targets


def own_readout(readout: Any) -> Readout:
    """The same readout, with an observable for each of Qiskit's operators."""
    if any(kind.__module__.startswith("qiskit.") for kind in type(readout).__mro__):
        from ketlearn.formats.qiskit.observables import readout_from_qiskit

        return readout_from_qiskit(readout)
    if isinstance(readout, Iterator):
        readout = list(readout)
    if isinstance(readout, list | tuple) and not all(isinstance(item, Observable) for item in readout):
        readout = list(map(own_readout, readout))
    return readout


def is_unchanged(circuit: Any, snapshot: Circuit | None) -> bool:
    """Whether a circuit still is what it was when this copy of it was made."""
    return (
        snapshot is not None
        and isinstance(circuit, Circuit)
        and _sizes_of(circuit) == _sizes_of(snapshot)
        and all(map(is_, circuit.operations, snapshot.operations))
    )


def _sizes_of(circuit: Circuit) -> tuple[int, ...]:
    """One of these grows with any edit by a circuit's own methods."""
    return len(circuit.operations), circuit.n_inputs, circuit.n_weights, circuit.n_qubits


def _option(choices: dict[str, int], name: Any, what: str) -> int:
    if not isinstance(name, str) or name not in choices:
        raise KetlearnError(f"{what} must be one of {', '.join(map(repr, choices))}, not {name!r}.")
    return choices[name]


def _shares(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        shares = np.empty(rows)
        shares.fill(1 / rows)
        return shares
    shares = numeric(sample_weight, "sample weights", finite=True)
    if shares.shape != (rows,) or shares.min() < 0 or not shares.any():
        raise KetlearnError(f"sample_weight must be {rows} numbers, none negative and not all zero.")
    return shares / shares.sum()
