"""The quantum reservoir."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import X, Z
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.estimators.reservoir.base import WARM_UP, Dynamics, SequenceTransformer
from ketlearn.estimators.reservoir.dynamics import CALM, Drive, Kept, windowed

MOST_ISING_QUBITS, MOST_QUBITS = 30, 200
COUPLINGS, FIELDS = (-0.5, 0.5), (0.5, 1.5)


class Reservoir(SequenceTransformer):
    """Features of a sequence, from a fixed random quantum system that it drives.

    At each step an input qubit is reset and turned by the step's value. All qubits then evolve together, and
    are read at several times. The other qubits remember earlier steps, so a linear model on these features can
    forecast. No step's features depend on a later step.

    Parameters
    ----------
    n_qubits : int, default=6
        The size of the system. Each column takes an input qubit, up to half of all; more columns take turns.
    n_times : int, default=4
        How many evenly spaced times of each step are read.
    time : float, default=2.0
        How long a step lasts. Longer steps mix more, and forget sooner.
    input_scale : float, default=0.5
        A standard score z becomes the angle pi/2 + arctan(input_scale z). Larger is less linear.
    correlations : bool, default=True
        Whether to read Z Z on each pair of qubits, beside Z on each qubit.
    evolution : Circuit, default=None
        What acts between two readings, in place of the random Ising model: gates and channels with no symbols.
        `n_qubits` and `time` are then unused.
    memory : int, default=None
        If given, each reading runs only the last so many steps, as a circuit that any back end takes.
        By default the state is kept through the whole series, which needs a `Simulator`.
    each_row : {"step", "series"}, default="step"
        Whether `X` is one long series, `(steps, columns)`, or many: `(series, steps)` or
        `(series, steps, columns)`.
    summary : {"last", "mean", "all"}, default="last"
        For many series: the features of the last step, their mean over the steps, or those of every step.
    carry_state : bool, default=True
        For one long series: whether `transform` goes on from the end of the training rows. Rows that begin
        as the training rows did start from rest, as all do if this is False.
    warm_up : int, default=100
        Rest is the state after so many steps at each column's centre, from |0...0>.
    scale_features : bool, default=True
        Whether `fit` learns each column's centre and scale. If False, values are taken as standard scores.
    backend : Simulator or QiskitBackend, default=None
        Where it runs, with any shots and noise. By default it is simulated exactly.
    random_state : int or Generator, default=None
        Seeds the couplings and fields.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_qubits, n_qubits)
        The Hamiltonian's coefficient of X X on each pair, above the diagonal. None with an `evolution`.
    fields_ : ndarray of shape (n_qubits,)
        Its coefficient of Z on each qubit. None with an `evolution`.
    evolution_ : Circuit
        What acts between two readings.
    center_, scale_ : ndarray of shape (columns,)
        Each column's median, and a robust estimate of its standard deviation.
    history_ : ndarray of shape (steps, columns)
        The long series so far.

    See Also
    --------
    compare_forecasts : Tunes it, and scores it beside classical controls.

    References
    ----------
    Fujii and Nakajima, "Harnessing disordered-ensemble quantum dynamics for machine learning",
    Physical Review Applied 8, 024030 (2017).

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> wave = np.sin(np.arange(301) / 3)[:, None]
    >>> X, y = wave[:-1], wave[1:, 0]
    >>> model = make_pipeline(kl.Reservoir(4, random_state=0), Ridge(1e-3)).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.99
    True
    """

    def __init__(
        self,
        n_qubits: int = 6,
        *,
        n_times: int = 4,
        time: float = 2.0,
        input_scale: float = 0.5,
        correlations: bool = True,
        evolution: Circuit | None = None,
        memory: int | None = None,
        each_row: str = "step",
        summary: str = "last",
        carry_state: bool = True,
        warm_up: int = 100,
        scale_features: bool = True,
        backend: Backend | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_qubits, self.n_times, self.time, self.input_scale = n_qubits, n_times, time, input_scale
        self.correlations, self.evolution, self.memory = correlations, evolution, memory
        self.each_row, self.summary, self.carry_state, self.warm_up = each_row, summary, carry_state, warm_up
        self.scale_features, self.backend, self.random_state = scale_features, backend, random_state

    def _draw(self) -> None:
        if self.evolution is not None:
            self.couplings_, self.fields_, self.evolution_ = None, None, self.evolution.copy()
            return
        rng, n = np.random.default_rng(self.random_state), self.n_qubits
        self.couplings_, self.fields_ = np.triu(rng.uniform(*COUPLINGS, (n, n)), 1), rng.uniform(*FIELDS, n)
        pairs = sum(self.couplings_[i, j] * X(i) @ X(j) for i, j in combinations(range(n), 2))
        hamiltonian = pairs + sum(self.fields_[q] * Z(q) for q in range(n))
        self.evolution_ = Circuit(n).evolve(hamiltonian, self.time / self.n_times)

    def _drive(self) -> Drive:
        return Drive(self.evolution_, len(self.center_), self.n_times, bool(self.correlations))

    def _dynamics(self) -> Dynamics:
        if self.memory is None:
            return Kept(self._drive(), self.backend)
        return windowed(self._drive(), self.backend, self.memory)

    def _inputs(self, series: np.ndarray) -> np.ndarray:
        return CALM + np.arctan(self.input_scale * super()._inputs(series))

    def _step_width(self) -> int:
        drive = self._drive()
        return drive.turns * drive.times * len(drive.groups)

    def _step_names(self, columns: list[str]) -> list[str]:
        drive = self._drive()
        words = ["".join(f"Z{q}" for q in group) for group in drive.groups]
        return [f"{word}_t{time + 1}" for time in range(drive.turns * drive.times) for word in words]

    def circuit(self, n_steps: int) -> Circuit:
        """Give the fitted reservoir's circuit, starting from all zeros, to draw or export.

        Parameters
        ----------
        n_steps : int
            The number of steps of the series that it covers.

        Returns
        -------
        Circuit
            Its inputs are the angles.
        """
        check_is_fitted(self)
        drive = self._drive()
        return drive.circuit(whole_number(n_steps, "n_steps", 1) * drive.turns, drive.times)


def _is_evolution(circuit: Circuit) -> bool:
    has_start = any(op.name == AMPLITUDES for op in circuit.operations)
    has_symbols = circuit.n_inputs or circuit.n_weights
    return 1 < circuit.n_qubits <= MOST_QUBITS and not (has_symbols or circuit.n_bits or has_start)


_EVOLUTION = schema.instance(Circuit).that(
    f"on 2 to {MOST_QUBITS} qubits, with no inputs, weights, measurements or amplitudes", _is_evolution
)
schema.declare(
    Reservoir,
    settings={
        "n_qubits": schema.whole(2, MOST_ISING_QUBITS),
        "n_times": schema.whole(1, 1000),
        "time": schema.POSITIVE,
        "input_scale": schema.POSITIVE,
        "correlations": schema.FLAG,
        "evolution": schema.NONE | _EVOLUTION,
        "memory": schema.NONE | schema.whole(1, 1000),
        "warm_up": WARM_UP,
        "scale_features": schema.FLAG,
        "backend": schema.BACKEND,
        "random_state": schema.SEED,
    },
    learned={
        "couplings": schema.NONE | schema.array("qubits", "qubits"),
        "fields": schema.NONE | schema.array("qubits"),
        "evolution": _EVOLUTION,
    },
)
