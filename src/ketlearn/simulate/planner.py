"""Choose the cheapest exact method for a circuit, a readout and a number of rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Observable, Probs, Projector, Resolved, State
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import memory_limit, require
from ketlearn.simulate import objectives
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.objectives import NUMBERS_PER_BLOCK
from ketlearn.simulate.statevector import matrix
from ketlearn.simulate.statevector.bundle import Bundle, can_bundle
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Parities, Reader
from ketlearn.simulate.statevector.cones import LightCones, is_wide_projector
from ketlearn.simulate.statevector.cpu.dispatch import TooEntangledError
from ketlearn.simulate.statevector.starts import state_vector
from ketlearn.simulate.structure import Body, visible

LEAST_SPLIT_BITS = 7
MOST_SPLIT_PROBS = 8  # qubits whose outcomes are worth reading as products
LEAST_LIVE_BITS, LEAST_CHAIN_BITS = 14, 16
MOST_UNCHECKED_BITS = 20
ROWS_EXPLAINED, CHOICES_REMEMBERED = 256, 64


class Planner:
    """A runner for exact simulation. `methods` holds every way that applies; each call takes the cheapest."""

    def __init__(self, circuit: Circuit, readout: Resolved, precision: str = "double") -> None:
        self.circuit, self.readout, self.precision = circuit, readout, precision
        self.dtype = np.dtype(np.float32 if precision == "single" else np.float64)
        everything = Body.of(circuit)
        self.body, self.n_steps = visible(everything, readout), len(everything.steps)
        self._chosen: dict[tuple[int, bool], Any] = {}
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
        if bits < LEAST_SPLIT_BITS or isinstance(readout, State):
            return
        if observables := self._observables():
            split = LightCones(body, observables, self.dtype)
            if split.bits < bits or any(map(is_wide_projector, terms)):
                yield split
                if can_bundle(split):
                    yield Bundle(split)
            bits = split.bits
        if bits >= LEAST_LIVE_BITS:
            from ketlearn.simulate.density.method import LiveQubits

            with suppress(LimitError):
                yield (live := LiveQubits(self.circuit, body, readout, self.dtype, bits))
                if live.is_thin:
                    return
        if observables and bits >= LEAST_CHAIN_BITS and not body.starts:
            from ketlearn.simulate.mps.method import Chains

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
        if (method := self._chosen.get((rows, per_row))) is None:
            usable = (each for each in self.methods if not (per_row and isinstance(each, matrix.MatrixBlock)))
            if len(self._chosen) > CHOICES_REMEMBERED:
                self._chosen.clear()
            method = self._chosen[rows, per_row] = _cheapest(list(usable), rows)
        return method

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        method = self._choose(len(inputs), weights.ndim == 2)
        with NamingFaults(self.circuit, inputs, weights):
            try:
                return _forward(method, inputs, weights)
            except TooEntangledError:
                others = [
                    m for m in self.methods if m is not method and not isinstance(m, matrix.MatrixBlock)
                ]
                if not others:
                    raise
                return _forward(_cheapest(others, len(inputs)), inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Callable[..., Any]]:
        method = self._choose(len(inputs), weights.ndim == 2)
        if _is_one_block(method, inputs):
            with NamingFaults(self.circuit, inputs, weights):
                outputs, pull_all = method.vjp(inputs, weights, wrt)
            return outputs, lambda cotangent: _typed(inputs, *pull_all(cotangent)[:2])

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_inputs, by_weights = np.zeros_like(inputs), np.zeros(weights.shape)
            for rows in _blocks(method, inputs):
                gradients = method.vjp(inputs[rows], weights_of(rows, weights), wrt)[1](cotangent[rows])
                by_inputs[rows], part = _typed(inputs[rows], *gradients[:2])
                weights_of(rows, by_weights)[...] += part
            return by_inputs, by_weights

        return self.forward(inputs, weights), pull

    def evaluate(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective
    ) -> tuple[float, np.ndarray, np.ndarray]:
        with NamingFaults(self.circuit, inputs, weights):
            return objectives.evaluate(self._choose(len(inputs)), inputs, weights, objective)

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        with NamingFaults(self.circuit, inputs, descent.parameters[: self.circuit.n_weights]):
            return objectives.descend(
                self._choose(batch_size), inputs, objective, order, int(batch_size), descent
            )

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        costs = sorted((method.cost(rows), method.name) for method in self.methods)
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


def _cheapest(methods: list[Any], rows: int) -> Any:
    return methods[0] if len(methods) == 1 else min(methods, key=lambda method: method.cost(rows))


def _forward(method: Any, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if _is_one_block(method, inputs):
        return method.forward(inputs, weights)
    blocks = _blocks(method, inputs)
    return np.concatenate([method.forward(inputs[rows], weights_of(rows, weights)) for rows in blocks])


def _is_one_block(method: Any, inputs: np.ndarray) -> bool:
    return len(inputs) == 1 or method.numbers_per_row * len(inputs) <= NUMBERS_PER_BLOCK


def _blocks(method: Any, inputs: np.ndarray) -> list[slice]:
    """Runs of rows short enough to bound the method's own memory."""
    return row_blocks(len(inputs), NUMBERS_PER_BLOCK // method.numbers_per_row)


def _typed(
    inputs: np.ndarray, by_inputs: np.ndarray, by_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A method gives an empty gradient by the inputs where none is wanted, or they have no effect."""
    by_inputs = by_inputs.astype(inputs.dtype, copy=False) if by_inputs.size else np.zeros_like(inputs)
    return by_inputs, by_weights
