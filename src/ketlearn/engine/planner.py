"""Choose the cheapest exact method for a circuit, a readout and a number of rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ketlearn.circuit.arguments import check_angles
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS
from ketlearn.circuit.readouts import Observable, Probs, Projector, Resolved, State
from ketlearn.engine import matrix, objectives
from ketlearn.engine.descent import Descent
from ketlearn.engine.losses import Objective
from ketlearn.engine.memory import memory_limit, require
from ketlearn.engine.objectives import NUMBERS_PER_BLOCK
from ketlearn.engine.plan import NotFiniteError
from ketlearn.engine.readers import Amplitudes, Expectations, Parities, Reader
from ketlearn.engine.split import Split, is_wide_projector
from ketlearn.engine.starts import state_vector
from ketlearn.engine.structure import Body, visible
from ketlearn.errors import LimitError

LEAST_SPLIT_BITS = 7
MOST_SPLIT_PROBS = 8  # qubits whose outcomes are worth reading as products
LEAST_CHAIN_BITS = 16
MOST_UNCHECKED_BITS = 20
ROWS_EXPLAINED = 256
NAMES = {"StateVector": "one state vector", "Started": "one state vector", "Split": "separate light cones"}
NAMES |= {"MatrixBlock": "a matrix for the closing block", "Chains": "matrix product states"}


class Planner:
    """A runner for exact simulation. `methods` holds every way that applies; each call takes the cheapest."""

    def __init__(self, circuit: Circuit, readout: Resolved, precision: str = "double") -> None:
        self.circuit, self.readout, self.precision = circuit, readout, precision
        self.dtype = np.dtype(np.float32 if precision == "single" else np.float64)
        everything = Body.of(circuit)
        self.body, self.n_steps = visible(everything, readout), len(everything.steps)
        methods = list(self._methods())
        self.methods = [method for method in methods if self._fits(method.bits)]
        if not self.methods:
            bits = min(method.bits for method in methods)
            require(
                2 * self.dtype.itemsize << bits,
                f"The state of the {bits} entangled qubits that the readout sees",
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self.circuit, self.readout, self.precision)

    def _fits(self, bits: int) -> bool:
        return bits <= MOST_UNCHECKED_BITS or 2 * self.dtype.itemsize << bits <= memory_limit()

    def _methods(self) -> Iterator[Any]:
        body, readout, bits = self.body, self.readout, LEAST_SPLIT_BITS
        terms = [term for column in readout for term in column.terms] if isinstance(readout, tuple) else []
        if not any(map(is_wide_projector, terms)):
            whole = state_vector(body, self._reader(), self.dtype)
            yield whole
            if self.circuit.n_inputs and matrix.may_pay(body):
                yield matrix.MatrixBlock(body, self._reader(), self.dtype)
            bits = whole.bits
        if bits < LEAST_SPLIT_BITS or not (observables := self._observables()):
            return
        split = Split(body, observables, self.dtype)
        if split.bits < bits or any(map(is_wide_projector, terms)):
            yield split
        if split.bits >= LEAST_CHAIN_BITS and not body.starts:
            from ketlearn.engine.chains import Chains

            with suppress(LimitError):
                yield Chains(self.circuit, observables, self.dtype)

    def _reader(self) -> Reader:
        if isinstance(self.readout, State):
            return Amplitudes(range(self.circuit.n_qubits))
        if isinstance(self.readout, Probs):
            qubits = self.readout.qubits or ()
            return Parities([1 << q for q in qubits], 1 << len(qubits))
        return Expectations(self.readout)

    def _observables(self) -> tuple[Observable, ...]:
        if isinstance(self.readout, tuple):
            return self.readout
        qubits = self.readout.qubits if isinstance(self.readout, Probs) else None
        if (
            qubits is None
            or len(qubits) > MOST_SPLIT_PROBS
            or 2 * len(qubits) > self.body.qubits().bit_count()
        ):
            return ()
        return tuple(Projector(bits, qubits) for bits in np.ndindex((2,) * len(qubits)))

    def _choose(self, rows: int, per_row: bool = False) -> Any:
        if len(self.methods) == 1:
            return self.methods[0]
        usable = (
            method for method in self.methods if not (per_row and isinstance(method, matrix.MatrixBlock))
        )
        return min(usable, key=lambda method: method.cost(rows))

    def _in_blocks(
        self, work: Callable[[Any, slice, np.ndarray], Any], rows: int, weights: np.ndarray
    ) -> list[Any]:
        """`work(method, rows, their weights)` for blocks that bound the method's own memory."""
        method = self._choose(rows, weights.ndim == 2)
        step = max(NUMBERS_PER_BLOCK // method.numbers_per_row, 1) if method.numbers_per_row else rows
        blocks = (slice(first, first + step) for first in range(0, rows, step))
        return [work(method, block, weights[block] if weights.ndim == 2 else weights) for block in blocks]

    def _named(self, error: NotFiniteError, inputs: np.ndarray, weights: np.ndarray) -> Exception:
        try:
            check_angles(self.circuit, inputs, weights)
        except ValueError as named:
            return named
        return error

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        try:
            parts = self._in_blocks(
                lambda method, rows, own: method.forward(inputs[rows], own), len(inputs), weights
            )
        except NotFiniteError as error:
            raise self._named(error, inputs, weights) from None
        return _stacked(parts)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Callable[..., Any]]:
        method = self._choose(len(inputs), weights.ndim == 2)
        if len(inputs) == 1 or method.numbers_per_row * len(inputs) <= NUMBERS_PER_BLOCK:
            try:
                outputs, pull_all = method.vjp(inputs, weights, wrt)
            except NotFiniteError as error:
                raise self._named(error, inputs, weights) from None
            return outputs, lambda cotangent: _typed(inputs, wrt, *pull_all(cotangent)[:2])

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = self._in_blocks(
                lambda method, rows, own: method.vjp(inputs[rows], own, wrt)[1](cotangent[rows]),
                len(inputs),
                weights,
            )
            by_inputs, by_weights = [part[0] for part in parts], [part[1] for part in parts]
            return _typed(
                inputs,
                wrt,
                _stacked(by_inputs),
                _stacked(by_weights) if weights.ndim == 2 else sum(by_weights),
            )

        return self.forward(inputs, weights), pull

    def evaluate(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective
    ) -> tuple[float, np.ndarray, np.ndarray]:
        try:
            return objectives.evaluate(self._choose(len(inputs)), inputs, weights, objective)
        except NotFiniteError as error:
            raise self._named(error, inputs, weights) from None

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        try:
            return objectives.descend(
                self._choose(batch_size), inputs, objective, order, int(batch_size), descent
            )
        except NotFiniteError as error:
            raise self._named(error, inputs, descent.parameters[: self.circuit.n_weights]) from None

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        costs = sorted((method.cost(rows), NAMES[type(method).__name__]) for method in self.methods)
        return "\n".join(
            [
                f"The readout sees {len(self.body.steps):,} of the circuit's {self.n_steps:,} elementary steps, "
                f"on {self.body.qubits().bit_count()} of its {self.circuit.n_qubits} qubits.",
                f"Estimated cycles for {rows:,} row(s): "
                + "; ".join(f"{cost:.2g} with {name}" for cost, name in costs)
                + ".",
                self._choose(rows).explain(rows),
            ]
        )


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _typed(
    inputs: np.ndarray, wrt: int, by_inputs: np.ndarray, by_weights: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A gradient that was asked for is a writable array of the inputs' type, even where it is all zero."""
    return (np.require(by_inputs, inputs.dtype, "W") if wrt & ON_INPUTS else by_inputs), by_weights
