"""Amplitude encoding: the routines normalise a run of real features, and NumPy makes any other first state."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from ketlearn.circuit.evaluation import evaluate, pull_back
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, Expression, dependence
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import NotFiniteError
from ketlearn.simulate.descent import Descent, Epoch
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.method import Executable
from ketlearn.simulate.recording import Recording, Replay
from ketlearn.simulate.runner import NUMBERS_PER_BLOCK, ROWS_EXPLAINED, Loss, Pull
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.readers import Reader
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, union

_ORDINARY = 1e-140, 1e140  # norms whose squares neither overflow nor vanish


def state_vector(body: Body, reader: Reader, dtype: Any) -> "StateVector | Started":
    return Started(body, reader, dtype) if body.starts else StateVector(body.steps, reader, dtype)


def unit_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of any size over their norms, and the norms. A row of zeros becomes NaN."""
    parts = np.ascontiguousarray(values).view(float)
    powers = np.frexp(np.abs(parts).max(axis=1))[1]
    with np.errstate(all="ignore"):
        parts = np.ldexp(parts, -powers[:, None])  # exact, and leaves no square to overflow or vanish
        norms = np.sqrt(np.vecdot(parts, parts))
        return (parts / norms[:, None]).view(values.dtype), np.ldexp(norms, powers)


class Register:
    """One `amplitudes` operation."""

    def __init__(self, operation: Operation) -> None:
        self.entries, self.size = operation.angles, 1 << len(operation.qubits)
        self.depends = union(map(dependence, self.entries))
        features = [e.index if isinstance(e, Expression) and e.op == INPUT else -1 for e in self.entries]
        in_a_run = features[0] >= 0 and features == list(range(features[0], features[0] + len(features)))
        self.features = slice(features[0], features[-1] + 1) if in_a_run else None

    def normalised(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's state, and the norm that it was divided by."""
        run = self.features
        values = evaluate(self.entries, inputs, weights) if run is None else inputs[:, run]
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.vecdot(values, values).real)
        state = np.zeros((len(values), self.size), complex)
        filled = (state if values.dtype.kind == "c" else state.real)[:, : values.shape[1]]
        if _ORDINARY[0] < norms.min() <= norms.max() < _ORDINARY[1]:
            np.divide(values, norms[:, None], out=filled)
            return state, norms
        filled[:], norms = unit_rows(values)
        if not np.isfinite(filled).all():
            raise NotFiniteError("Some amplitudes cannot be normalised.")
        return state, norms

    def pull(
        self, inputs: np.ndarray, weights: np.ndarray, by_state: np.ndarray, wrt: int
    ) -> tuple[Any, Any]:
        """The gradients by inputs and weights, for a cotangent of the normalised state."""
        state, norms = self.normalised(inputs, weights)
        by_values = (by_state - np.vecdot(state, by_state).real[:, None] * state) / norms[:, None]
        by_values = (by_values if inputs.dtype.kind == "c" else by_values.real)[:, : len(self.entries)]
        if self.features is None:
            return pull_back(self.entries, inputs.real, weights, by_values, wrt)
        by_inputs = np.zeros_like(inputs)
        by_inputs[:, self.features] = by_values
        return by_inputs, 0.0


class Started(Executable):
    """A state vector whose first state is the product of some `amplitudes` operations."""

    name = StateVector.name
    bits: int
    idea = StateVector.idea

    def __init__(self, body: Body, reader: Reader, dtype: Any) -> None:
        self.registers = [Register(start) for start in body.starts]
        self.features = self.registers[0].features if len(self.registers) == 1 else None
        self._make = partial(
            StateVector, body.steps, reader, dtype, [q for start in body.starts for q in start.qubits]
        )
        self.inner = inner = self._make(real_starts=self.features is not None)
        self.bits = inner.bits
        self.depends = union(register.depends for register in self.registers)
        self.numbers_per_row, self.state_bytes = 4 << inner.rotations.start_bits, inner.state_bytes

    def cost(self, rows: int) -> float:
        return 2 * self.inner.cost(0) + self.inner.cost(rows) + 3.0 * rows * min(self.numbers_per_row, 2**900)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return f"{self.inner.explain(rows)} It starts from each row's normalised amplitudes."

    def _features(self, inputs: np.ndarray) -> slice | None:
        """The columns from which the routines can make the whole first state, if there are any."""
        return self.features if inputs.dtype.kind != "c" else None

    @cached_property
    def _from_arrays(self) -> StateVector:
        """For first states that NumPy makes, which may be complex."""
        return self._make() if self.inner.is_real else self.inner

    def _inner_for(self, inputs: np.ndarray) -> StateVector:
        return self.inner if self._features(inputs) else self._from_arrays

    def _starts(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray | slice:
        if features := self._features(inputs):
            return features
        return _product([register.normalised(inputs, weights)[0] for register in self.registers])

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._inner_for(inputs).forward(inputs, weights, self._starts(inputs, weights))

    def record(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> Recording | None:
        features, through = self._features(inputs), ON_START if self.depends & wrt else 0
        return self.inner.record(inputs, weights, wrt | through, features) if features else None

    def record_loss(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective, epoch: Epoch | None = None
    ) -> Replay | None:
        features = self._features(inputs)
        return self.inner.record_loss(inputs, weights, objective, epoch, features) if features else None

    def evaluate_block(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        if self.depends & ON_WEIGHTS:
            return super().evaluate_block(inputs, weights, objective)
        return self._inner_for(inputs).evaluate_block(
            inputs, weights, objective, self._starts(inputs, weights)
        )

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        if self.depends & ON_WEIGHTS or not self._inner_for(inputs).is_small(batch_size):
            return super().descend(inputs, objective, order, batch_size, descent)
        if features := self._features(inputs):
            return self.inner.descend(inputs, objective, order, batch_size, descent, features)
        step = max(NUMBERS_PER_BLOCK // (self.numbers_per_row * batch_size), 1) * batch_size
        losses = []
        for rows in (order[block] for block in row_blocks(len(order), step)):
            starts = self._starts(inputs[rows], descent.parameters)
            losses.append(self._from_arrays.descend(inputs, objective, rows, batch_size, descent, starts))
        return np.concatenate(losses)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        through = ON_START if self.depends & wrt else 0
        if features := self._features(inputs):
            return self.inner.vjp(inputs, weights, wrt | through, features)
        states = [register.normalised(inputs, weights)[0] for register in self.registers]
        outputs, pull_inner = self._from_arrays.vjp(inputs, weights, wrt | through, _product(states))

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_inputs, by_weights, by_starts = pull_inner(cotangent)
            for k, register in enumerate(self.registers):
                if register.depends & wrt:
                    parts = register.pull(inputs, weights, _by_factor(by_starts, states, k), wrt)
                    by_inputs = by_inputs + parts[0] if wrt & ON_INPUTS else by_inputs
                    by_weights = by_weights + parts[1]
            return by_inputs, by_weights

        return outputs, pull


def _product(states: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), states)


def _by_factor(by_product: np.ndarray, states: Sequence[np.ndarray], k: int) -> np.ndarray:
    if len(states) == 1:
        return by_product
    one = np.ones((len(by_product), 1))
    before, after = _product([one, *states[:k]]).conj(), _product([one, *states[k + 1 :]]).conj()
    return np.einsum("rabc,ra,rc->rb", by_product.reshape(*before.shape, -1, after.shape[1]), before, after)
