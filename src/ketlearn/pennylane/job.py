"""One tape's results and derivatives."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pennylane.measurements import ExpectationMP, ProbabilityMP, StateMP

from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import Probs, Resolved, State
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.observables import observable
from ketlearn.formats.pennylane.operators import wire_order
from ketlearn.pennylane.from_state import measure_state, sample_state
from ketlearn.pennylane.plans import Arguments, TapeParameter, runner_of
from ketlearn.pennylane.support import takes_measurement
from ketlearn.simulate.runner import Runner


class _Ragged(tuple):
    """Gradients of different shapes. PennyLane's torch interface passes the whole tuple to NumPy."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.fromiter(self, object, len(self))


class TapeRun:
    """A preprocessed tape, with its numbers gathered."""

    def __init__(self, tape: Any, backend: Simulator) -> None:
        self.tape, self.backend = tape, backend
        self.arguments = Arguments(tape.operations)
        self.batched = self.arguments.batch_size is not None
        listed = [wire for m in tape.measurements if type(m) is StateMP for wire in m.wires]
        self.order = list(dict.fromkeys([*listed, *wire_order(tape, self.arguments.labels)]))

    def results(self, rng: np.random.Generator) -> Any:
        tape, inputs, weights = self.tape, self.arguments.inputs, self.arguments.weights
        if tape.shots or not all(map(takes_measurement, tape.measurements)):
            state = self._rows(self._runner(State()).forward(inputs, weights))
            if tape.shots:
                return sample_state(tape, state, self.order, rng)
            return _unless_single(measure_state(tape.measurements, state, self.order, self.batched))
        results = {}
        for runner, columns in self._readouts():
            output = runner.forward(inputs, weights)
            results.update({k: self._rows(output[:, where]) for k, where in columns.items()})
        return _unless_single([results[k] for k in range(len(results))])

    def vjp(self, cotangents: Any) -> tuple[np.ndarray, ...]:
        """The gradient of each trainable parameter, in that parameter's shape."""
        slots, wrt = self._trainable()
        if not slots:
            return ()
        by_measurement = [cotangents] if len(self.tape.measurements) == 1 else cotangents
        inputs, weights = self.arguments.inputs, self.arguments.weights
        totals: list[Any] = [0.0, 0.0]
        for runner, columns in self._readouts():
            output, pull = runner.vjp(inputs, weights, wrt)
            shape = self._rows(output[:, next(iter(columns.values()))]).shape
            given = [np.asarray(by_measurement[k]) for k in columns]
            # jax.jacobian sends a stack of cotangents at once.
            stack = max((c.shape[: max(c.ndim - len(shape), 0)] for c in given), key=len)
            given = [
                np.broadcast_to(c, stack + shape).reshape(-1, len(output), int(np.prod(shape)) // len(output))
                for c in given
            ]
            # The engine's complex cotangent is the conjugate of PennyLane's.
            pulled = [pull(np.ascontiguousarray(c, output.dtype)) for c in np.concatenate(given, -1).conj()]
            for is_input in {slot.is_input for slot in slots}:
                totals[is_input] += np.array([pair[not is_input].real for pair in pulled])
        gradients = [_share(totals[slot.is_input], slot, stack) for slot in slots]
        return _Ragged(gradients) if len(gradients) > 1 else tuple(gradients)

    def jacobian(self) -> Any:
        """For each measurement, its derivative by each trainable parameter; these must be scalars."""
        slots, wrt = self._trainable()
        if any(slot.shape or slot.batched for slot in slots):
            raise KetlearnError("A whole Jacobian needs scalar parameters; preprocess the tape first.")
        inputs, weights = self.arguments.inputs, self.arguments.weights
        weights = np.ascontiguousarray(np.broadcast_to(weights, (len(inputs), weights.shape[-1])))
        results = dict.fromkeys(range(len(self.tape.measurements)), ())
        for runner, columns in self._readouts() if slots else ():
            output, pull = runner.vjp(inputs, weights, wrt)
            slopes = np.zeros((weights.shape[1], *output.shape), output.dtype)
            for column in range(output.shape[1]):
                for unit in (1, 1j) if output.dtype.kind == "c" else (1,):
                    cotangent = np.zeros_like(output)
                    cotangent[:, column] = unit
                    slopes[:, :, column] += unit * pull(cotangent)[1].T
            for k, where in columns.items():
                results[k] = _unless_single([np.array(self._rows(slopes[s.start][:, where])) for s in slots])
        return _unless_single(list(results.values()))

    def _rows(self, values: np.ndarray) -> Any:
        return values if self.batched else values[0]

    def _runner(self, readout: Resolved) -> Runner:
        return runner_of(self.tape.operations, self.arguments, self.order, readout, self.backend)

    def _readouts(self) -> Iterator[tuple[Runner, dict[int, int | slice]]]:
        """Each runner, with the columns that it gives to each measurement. Expectations share one."""
        places = {wire: q for q, wire in enumerate(self.order)}
        expectations = {}
        for k, measurement in enumerate(self.tape.measurements):
            if not takes_measurement(measurement):
                raise KetlearnError(f"{measurement} has no device gradient; preprocess the tape first.")
            if type(measurement) is ExpectationMP:
                expectations[k] = observable(measurement.obs, places)
            elif type(measurement) is ProbabilityMP:
                qubits = [places[wire] for wire in measurement.wires or self.order]
                yield self._runner(Probs(qubits)), {k: slice(None)}
            else:
                yield self._runner(State()), {k: slice(None)}
        if expectations:
            yield self._runner(tuple(expectations.values())), {k: c for c, k in enumerate(expectations)}

    def _trainable(self) -> tuple[list[TapeParameter], int]:
        slots, chosen, wrt = self.arguments.slots, [], 0
        for k in self.tape.trainable_params:
            if k >= len(slots) or (slot := slots[k]) is None:
                raise KetlearnError(
                    f"Parameter {k} belongs to a matrix or an observable, which only a QNode can train on "
                    "this device. Leave it out of trainable_params."
                )
            chosen.append(slot)
            wrt |= ON_INPUTS if slot.is_input else ON_WEIGHTS
        return chosen, wrt


def _share(gradients: np.ndarray, slot: TapeParameter, stack: tuple[int, ...]) -> np.ndarray:
    """One parameter's part of `(cotangents, [rows,] columns)` gradients."""
    part = gradients[..., slot.start : slot.stop]
    if slot.batched:
        return part.reshape(*stack, -1, *slot.shape)
    return (part.sum(1) if part.ndim == 3 else part).reshape(stack + slot.shape)


def _unless_single(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
