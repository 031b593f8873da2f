"""The estimator."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ketlearn import schema
from ketlearn.backends.protocol import Backend, check_backend, is_ideal, settings_of
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.checks import MOST_QUBITS, numeric, positive, real_number, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators.base import Run, Table, Trainable, callbacks_of
from ketlearn.estimators.generative.bits import Bits
from ketlearn.estimators.generative.circuit import Ansatz, wired
from ketlearn.estimators.generative.mmd import Estimates, Parities, usual_bandwidths
from ketlearn.estimators.generative.sampling import drawn
from ketlearn.estimators.generative.sources import (
    FoundIqp,
    FreshMmd,
    Iqp,
    IqpSource,
    Planned,
    PlannedMmd,
    Source,
)
from ketlearn.estimators.hardware import HardwareModel, Placement, stored_hardware
from ketlearn.estimators.validation import bad_input, checked_weights, is_auto, seed_of
from ketlearn.runtime.memory import require
from ketlearn.training.plan import STORED_STATE, Plan, check_stored_state, start
from ketlearn.training.problem import Problem

Array = np.ndarray

MOST_LISTED_BITS = 20  # up to so many, the loss sums all parities
MOST_TRAINED_IQP_QUBITS = 16  # past so many, an IQP circuit's step is quicker without its state
STEPS, MANY_WEIGHTS = 200, 50_000  # with more weights, half as many steps
RATE, RATE_POWER, LARGEST_RATE = 0.4, -0.7, 0.1  # the power is that of the weights on a qubit
FALLING_SHARE = 0.5  # of the steps: the last ones, over which the rate falls to zero
WEIGHT_SPREAD = 0.3
FRESH_PARITIES, PLANNED_PARITIES, SCORING_FACTOR = 1000, 300, 10


@dataclass(eq=False, repr=False)
class BornMachine(DensityMixin, HardwareModel, Trainable):
    """A circuit that learns a distribution over bit strings: each run of it is a sample.

    Adam lowers the squared maximum mean discrepancy (MMD²) between the circuit's bits and the data's. On all but
    small circuits, each step estimates that from random parities, so the loss curve is noisy. The default is an
    IQP circuit, which trains at any width without being simulated.

    Parameters
    ----------
    circuit : Circuit, default=None
        Any circuit with weights and no inputs. Its `measured` qubits, or else its first ones, give the bits. By
        default, RX on each bit's qubit and RXX on each pair, started from the data's means and covariances.
    bandwidths : float, list of float or "auto", default="auto"
        The loss is the mean over these s of MMD² with the kernel exp(-d / (2 s²)), where d bits differ.
        "auto" takes three, which compare about 2, 4 and 8 bits at a time, or fewer for under 22 bits.
    n_parities : int or "auto", default="auto"
        How many a step takes for each bandwidth, unless it sums them all. "auto" is 1,000 new ones at each step
        for an IQP circuit on an ideal simulator. Otherwise it is 300, which are drawn once.
    learning_rate : float or "auto", default="auto"
        Adam's rate, which falls to zero over the second half of the steps. "auto" is smaller where there are
        more weights on each qubit.
    max_iter : int or "auto", default="auto"
        The number of steps. "auto" is 200, or 100 for over 50,000 weights.
    initial_weights : array, default=None
        Where training starts. By default, a circuit of your own starts from small random weights.
    binarize : float, default=None
        A value above this is read as 1, and any other as 0. By default, all must be 0 or 1 already.
    n_qubits : int, default=None
        The default circuit's width: by default, one for each bit. Any further qubits are not read.
    hardware : BackendV2, str or NoiseModel, default=None
        A device. The default circuit then takes good qubits of it, and joins only those that are linked. It is
        trained here, without noise, and `backend` is used only to sample and score. A circuit of your own is
        placed on the device as it is, and routed when it runs.
    backend : Backend, default=None
        Where the circuit runs. By default, the exact simulator.
    random_state : int, Generator or RandomState, default=None
        Fixes the start, the random parities and the samples.
    callback : callable or list of them, default=None
        Called with the model after each step. Returning True stops the fit.
    verbose : bool, default=None
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.

    Attributes
    ----------
    circuit_ : Circuit
        A new copy of the circuit, with symbols for its weights.
    weights_ : ndarray
        Its trained weights.
    pairs_ : ndarray of shape (pairs, 2), or None
        The qubits of the default circuit's RXX gates. Their weights follow those of the RX gates.
    bandwidths_ : ndarray
        The bandwidths in use.
    loss_curve_ : list of float
        The mean MMD² to the training rows after each step.
    n_iter_ : int
        The steps taken.
    hardware_ : Placement or None
        The device's qubits that were chosen, and their calibration.

    References
    ----------
    Recio-Armengol, Ahmed and Bowles (2025), arXiv:2503.02934.

    Examples
    --------
    >>> bits = np.array([[0, 0, 1], [1, 1, 1]] * 50)
    >>> model = kl.BornMachine(random_state=0).fit(bits)
    >>> np.unique(model.sample(100), axis=0).tolist()
    [[0, 0, 1], [1, 1, 1]]
    """

    circuit: Circuit | None = None
    bandwidths: Any = "auto"
    _: KW_ONLY
    n_parities: int | str = "auto"
    learning_rate: float | str = "auto"
    max_iter: int | str = "auto"
    initial_weights: Any = None
    binarize: float | None = None
    n_qubits: int | None = None
    hardware: Any = None
    backend: Backend | None = None
    random_state: Any = None
    callback: Any = None
    verbose: bool | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.circuit is not None and not isinstance(self.circuit, Circuit):
            raise KetlearnError(f"circuit must be a ketlearn Circuit or None, not {self.circuit!r}.")
        check_backend(self.backend)
        if not is_auto(self.max_iter):
            whole_number(self.max_iter, "max_iter")
        if not is_auto(self.n_parities):
            whole_number(self.n_parities, "n_parities", 1)
        if not is_auto(self.learning_rate):
            positive(self.learning_rate, "learning_rate", " or 'auto'")
        callbacks_of(self)

    def _bits(self, X: Any, fresh: bool = False, fewest: int = 1) -> Array:
        with bad_input():
            X = validate_data(self, X, reset=fresh, ensure_min_samples=fewest)
        if self.binarize is not None:
            return np.greater(X, real_number(self.binarize, "binarize"), order="C").view(np.uint8)
        bits = np.not_equal(X, 0, order="C").view(np.uint8)
        if not np.array_equal(X, bits):
            row, column = np.argwhere(bits != X)[0]
            raise KetlearnError(
                f"A Born machine learns bits, but X holds {X[row, column]} in row {row}, column {column}. "
                "Give only 0 and 1, or set binarize= to the threshold above which a value is read as 1."
            )
        return bits

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        bits = self._bits(X, fresh)
        table = Table(bits, np.empty((len(bits), 0)), checked_weights(sample_weight, bits))
        table.counting()
        return table

    def _runs_on(self, training: bool = False) -> Backend | None:
        if self.hardware_ is not None and (training or self.backend is None):
            return None
        return super()._runs_on()

    def _begin(self, table: Table, fresh: bool) -> None:
        seed, bits, n_bits = seed_of(self.random_state), Bits(table.X, table.weights), self.n_features_in_
        self.bandwidths_ = usual_bandwidths(n_bits) if is_auto(self.bandwidths) else _checked(self.bandwidths)
        rng = np.random.default_rng(seed)
        weights = self._build_default(bits, rng) if self.circuit is None else self._adopt(self.circuit, rng)
        if self.initial_weights is not None:
            weights = self._flat(self.initial_weights, "initial_weights")
        self.training_ = {"state": start(weights, rng), "seed": seed, "data": table.fingerprint()}
        self._publish()

    def _build_default(self, bits: Bits, rng: np.random.Generator) -> Array:
        n_bits = self.n_features_in_
        self._circuit: Circuit | None = None
        self._width = int(self.n_qubits or n_bits)
        if self._width < n_bits:
            raise KetlearnError(
                f"X has {n_bits} bits, and each needs a qubit, but n_qubits is {self._width}."
            )
        if (chip := self._chip()) is None:
            ansatz, self.hardware_ = Ansatz.complete(n_bits, self._width), None
        else:
            ansatz, self.hardware_ = wired(chip, bits, self._width, rng)
        self.pairs_: Array | None = ansatz.pairs
        return ansatz.first_weights(bits, rng)

    def _adopt(self, circuit: Circuit, rng: np.random.Generator) -> Array:
        if self.n_qubits not in (None, circuit.n_qubits):
            raise KetlearnError(
                f"n_qubits is {self.n_qubits}, but the circuit has {circuit.n_qubits} qubits."
            )
        if not circuit.n_weights:
            raise KetlearnError("There is nothing to train: the circuit has no weights.")
        _check_circuit(circuit, self.n_features_in_)
        self._circuit = circuit.copy()
        self._width, self.pairs_, chip = circuit.n_qubits, None, self._chip()
        self.hardware_ = None if chip is None else Placement.of(circuit, Probs.on(self._wires()), chip)
        return rng.normal(0, WEIGHT_SPREAD / np.sqrt(self._degree()), circuit.n_weights)

    def _ansatz(self) -> Ansatz:
        assert self.pairs_ is not None
        return Ansatz(self.n_features_in_, self._width, self.pairs_)

    def _wires(self) -> Sequence[int]:
        measured = [] if self._circuit is None else self._circuit.measured
        return measured or range(self.n_features_in_)

    def _degree(self) -> float:
        return (
            self._ansatz().degree if self._circuit is None else max(self._circuit.n_weights / self._width, 1)
        )

    def _weight_shape(self) -> tuple[int, ...]:
        return (self._ansatz().n_gates,) if self._circuit is None else self._circuit.weight_shape

    def _flat(self, weights: Any, what: str) -> Array:
        array, shape = numeric(weights, what, finite=True), self._weight_shape()
        if array.shape not in (shape, (np.prod(shape),)):
            raise KetlearnError(
                f"{what} has shape {array.shape}, but the circuit's weights have shape {shape}."
            )
        return array.ravel()

    def _iqp(self) -> IqpSource | None:
        if self._circuit is None:
            return Iqp(self._ansatz().gates())
        with suppress(LimitError):
            return FoundIqp(self._circuit, self._wires())
        return None

    def _way(self, backend: Backend | None, most_qubits: int) -> IqpSource | None:
        """The model's parities without a state, if they can be had and it has more than so many qubits."""
        return self._iqp() if self._width > most_qubits and is_ideal(backend) else None

    def _draw(self, usual: int, rng: np.random.Generator, factor: int = 1) -> Parities:
        count = usual if is_auto(self.n_parities) else int(self.n_parities)
        return Parities.drawn(self.n_features_in_, self.bandwidths_, factor * count, rng)

    def _check_room(self, backend: Backend | None) -> None:
        """Only a state vector can simulate a gate on every pair, which planning so many would be slow to find."""
        if self._circuit is None and self.hardware_ is None and isinstance(backend, Simulator | None):
            n_bits = self.n_features_in_
            require(16 << n_bits, f"With a gate on each pair, simulating the runs of {n_bits} qubits")

    def _planned(self, backend: Backend | None, rng: np.random.Generator, factor: int = 1) -> Planned:
        self._check_room(backend)
        if self.n_features_in_ <= MOST_LISTED_BITS:
            parities = Parities.every(self.n_features_in_, self.bandwidths_)
        else:
            parities = self._draw(PLANNED_PARITIES, rng, factor)
        return Planned(self.circuit_, self._wires(), parities, backend)

    def _parity_stream(self) -> np.random.Generator:
        return np.random.default_rng([self.training_["seed"], 1])

    def _fresh_problem(self, source: Source, bits: Bits) -> Problem:
        return FreshMmd(source, bits, partial(self._draw, FRESH_PARITIES), self._parity_stream())

    def _steps(self) -> int:
        if is_auto(self.max_iter):
            return STEPS if self.weights_.size <= MANY_WEIGHTS else STEPS // 2
        return int(self.max_iter)

    def _plan(self, degree: float, steps: int) -> Plan:
        rate = (
            min(RATE * degree**RATE_POWER, LARGEST_RATE)
            if is_auto(self.learning_rate)
            else float(self.learning_rate)
        )
        verbose = None if self.verbose is None else bool(self.verbose)
        return Plan(
            "adam", steps, lambda done, _: rate * min(1, (1 - done / steps) / FALLING_SHARE), verbose=verbose
        )

    def _runs(self, table: Table) -> Iterable[Run]:
        if self.n_iter_ >= self._steps():
            return []
        bits, backend = Bits(table.X, table.weights), self._runs_on(training=True)
        if (source := self._way(backend, MOST_TRAINED_IQP_QUBITS)) is None:
            problem: Problem = PlannedMmd(self._planned(backend, self._parity_stream()), bits)
        else:
            problem = self._fresh_problem(source, bits)
        return [Run(problem, self._plan(self._degree(), self._steps()), self.training_["state"])]

    def _publish(self) -> None:
        state = self.training_["state"]
        self.weights_ = state["parameters"].reshape(self._weight_shape()).copy()
        self.n_iter_ = state["epochs"]

    @property
    def circuit_(self) -> Circuit:
        check_is_fitted(self)
        return self._ansatz().circuit() if self._circuit is None else self._circuit.copy()

    @property
    def loss_curve_(self) -> list[float]:
        check_is_fitted(self)
        return list(self.training_["state"]["losses"])

    def _estimates(self, seed: int) -> tuple[Parities, Estimates]:
        """The parities that a score compares, and the model's values of them."""
        weights, backend = self._flat(self.weights_, "weights_"), self._runs_on()
        rng = np.random.default_rng(seed)
        if (source := self._way(backend, MOST_LISTED_BITS)) is None:
            planned = self._planned(backend, rng, SCORING_FACTOR)
            return planned.parities, planned.estimates(weights)
        parities = self._draw(FRESH_PARITIES, rng, SCORING_FACTOR)
        assert parities.rows is not None
        return parities, source.estimates(weights, parities.rows, rng)

    def mmd(self, X: Any, *, random_state: Any = 0) -> Array:
        """MMD² between the model and the distribution that some rows came from, for each bandwidth.

        Up to 20 qubits, it sums all parities. Past that, it takes ten times as many random ones as a step does.
        Either way it has no bias, so for a good model it can be a little below zero.

        Parameters
        ----------
        X : array of shape (rows, bits)
            Two or more rows, which the model was not trained on.
        random_state : int, Generator or None, default=0
            Chooses the parities. By default, every call and every model gets the same ones.

        Returns
        -------
        ndarray of shape (bandwidths,)
            Lower is better.
        """
        check_is_fitted(self)
        bits = self._bits(X, fewest=2)
        parities, estimates = self._estimates(seed_of(random_state))
        return parities.distances(estimates, parities.estimated_from(bits))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean of `mmd(X)`, so that higher is better.

        Parameters
        ----------
        X : array of shape (rows, bits)
            Two or more rows, which the model was not trained on.
        y : object, default=None
            Ignored.

        Returns
        -------
        float
            Near zero for a model that matches the rows.
        """
        return -float(self.mmd(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Run the circuit on `backend`. If that cannot run it, the `LimitError` says why.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int or Generator, default=None
            For a simulator. By default, the back end's `seed`, or else the model's `random_state`.

        Returns
        -------
        ndarray of shape (n_samples, bits)
            Zeros and ones, as 8-bit integers.
        """
        check_is_fitted(self)
        count, backend = whole_number(n_samples, "n_samples", 1), self._runs_on()
        seeds = random_state, settings_of(backend).seed, self.random_state
        seed = seed_of(next((each for each in seeds if each is not None), None))
        require(4 * count * self.n_features_in_, f"{count:,} samples")
        try:
            self._check_room(backend)
            weights = self._flat(self.weights_, "weights_")
            return drawn(self.circuit_, Probs.on(self._wires()), weights, backend, count, seed)
        except LimitError as error:
            raise LimitError(
                f"This back end cannot sample the model. {error}\nTo run it elsewhere, export it: "
                "kl.write_circuit(model.trained_circuit(), 'born.qasm'). A model that is fitted with hardware= "
                "has far fewer gates, which a device or a matrix product state can run."
            ) from error

    def trained_circuit(self) -> Circuit:
        """The circuit with numbers in place of its weights, ready for export.

        Returns
        -------
        Circuit
            It ends by measuring the bits, in the order of the data's columns.
        """
        check_is_fitted(self)
        weights = self._flat(self.weights_, "weights_")
        if self._circuit is None:
            return self._ansatz().circuit(weights.tolist())
        circuit = self._circuit.bind(weights=weights)
        circuit.measured = list(self._wires())
        return circuit

    def __sklearn_is_fitted__(self) -> bool:
        return "training_" in vars(self)


def _checked(bandwidths: Any) -> Array:
    listed = bandwidths if np.iterable(bandwidths) and not isinstance(bandwidths, str) else [bandwidths]
    if not (values := [positive(each, "Each of bandwidths") for each in listed]):
        raise KetlearnError("bandwidths is empty; give one or more, or 'auto'.")
    return np.array(values)


def _check_circuit(circuit: Circuit, n_bits: int) -> None:
    if circuit.n_inputs:
        raise KetlearnError(f"A Born machine's circuit takes no inputs, but this has {circuit.n_inputs}.")
    if circuit.measured and len(circuit.measured) != n_bits:
        raise KetlearnError(f"X has {n_bits} bits, but the circuit measures {len(circuit.measured)}.")
    if not circuit.measured and circuit.n_qubits < n_bits:
        raise KetlearnError(f"X has {n_bits} bits, but the circuit has only {circuit.n_qubits} qubits.")


def _check_stored(model: BornMachine) -> None:
    """The compiled routines check no bounds."""
    circuit, pairs, width = model._circuit, model.pairs_, model._width
    schema.expect((circuit is None) != (pairs is None), "it must have either a circuit or pairs")
    if circuit is not None:
        _check_circuit(circuit, model.n_features_in_)
        schema.expect(circuit.n_qubits == width, "width must be the circuit's")
    elif pairs is not None:
        fits = model.n_features_in_ <= width and (pairs < width).all() and (pairs[:, 0] < pairs[:, 1]).all()
        schema.expect(fits, f"pairs must each join two of {width} qubits")
    check_stored_state(model.training_["state"], len(model._flat(model.weights_, "weights")))
    schema.expect(model.n_iter_ == model.training_["state"]["epochs"], "n_iter must be the number of steps")


schema.declare(
    BornMachine,
    settings={
        "circuit": schema.NONE | schema.instance(Circuit),
        "bandwidths": schema.AUTO | schema.NUMBERS,
        "n_parities": schema.AUTO | schema.COUNT,
        **dict.fromkeys(["learning_rate", "max_iter", "verbose"], schema.NUMBER_FOR_FIT),
        "initial_weights": schema.NONE | schema.NUMBERS,
        "binarize": schema.NONE | schema.real(-schema.LARGEST, schema.LARGEST),
        "backend": schema.BACKEND,
        "random_state": schema.SEED,
    },
    learned={
        **schema.FEATURES,
        "circuit": (schema.NONE | schema.instance(Circuit)).at("_circuit"),
        "width": schema.whole(1, MOST_QUBITS).at("_width"),
        "pairs": schema.NONE | schema.array(None, 2, of="i", least=0),
        "weights": schema.NUMBERS,
        "bandwidths": schema.array(None, least=5e-324, most=schema.LARGEST).that("one or more", len),
        "n_iter": schema.whole(),
        "training": schema.fields(
            state=STORED_STATE, seed=schema.whole(), data=schema.each(schema.whole(), 3, list)
        ),
    },
    left_out=("callback",),
    finish=_check_stored,
    parts=stored_hardware,
)
