"""Jacobians and the quantum metric tensor, as batches of runs with one set of weights a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ketlearn.backends.partials import Partials, blocks
from ketlearn.backends.protocol import Backend
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit import expressions
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, dependence
from ketlearn.circuit.operations import AMPLITUDES, angles_of
from ketlearn.circuit.readouts import Resolved, State
from ketlearn.engine.memory import require
from ketlearn.engine.structure import components
from ketlearn.errors import KetlearnError

if TYPE_CHECKING:
    from ketlearn.backends.function import Function

T = TypeVar("T")

_DERIVED: WeakKeyDictionary[Function, dict[Hashable, Any]] = WeakKeyDictionary()


def derived(function: Function, key: Hashable, build: Callable[[], T]) -> T:
    """`build()`, made once and kept while `function` lives. The result must not refer to `function`."""
    made = _DERIVED.setdefault(function, {})
    if key not in made:
        made[key] = build()
    return made[key]


class ShiftedJacobian:
    """Every column's derivative by the symbols that a circuit uses, at one or two runs for each turn."""

    def __init__(self, circuit: Circuit, readout: Resolved, backend: Backend, wrt: int) -> None:
        self._partials = Partials(circuit, readout, backend, wrt)
        coordinates = self._partials.coordinates
        moving = [k for k, coordinate in enumerate(coordinates) if dependence(coordinate) & wrt]
        links = [
            (j, leaf.index, slope)
            for j, k in enumerate(moving, start=1)
            for leaf, slope in expressions.gradient(coordinates[k])
            if leaf.depends & wrt
        ]
        self._stencil = self._partials.stencil([(), *((k,) for k in moving)])
        self._sources = np.array([j for j, _, _ in links], int)
        self.symbols, self._targets = np.unique(np.array([k for _, k, _ in links], int), return_inverse=True)
        self._expressions = coordinates + [slope for _, _, slope in links]
        arrays = sum(self._stencil.factors.shape) + 2 * len(self.symbols)
        self.row_bytes = 16 * (arrays * self._partials.columns + 2 * len(self._expressions))

    def __call__(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs `(rows, columns)`, and their derivatives `(rows, symbols, columns)`."""
        partials, n_rows, n_symbols = self._partials, len(inputs), len(self.symbols)
        values = expressions.evaluate(self._expressions, inputs, weights)
        points, slopes = np.hsplit(values, [len(partials.coordinates)])
        runs = np.empty((self._stencil.shifts.shape[0], n_rows, partials.columns), partials.dtype)
        for shifts, rows, moved in partials.batches(points, self._stencil):
            runs[shifts, rows] = partials.values(moved)
        # The matrices are real, so complex columns go through them as pairs of real ones.
        by_angle = self._stencil.factors @ runs.view(float).reshape(len(runs), -1)
        row = np.arange(n_rows)[:, None]
        places = (row * n_symbols + self._targets).ravel(), (self._sources * n_rows + row).ravel()
        chain = sparse.csr_array((slopes.real.ravel(), places), (n_rows * n_symbols, len(by_angle) * n_rows))
        by_symbol = chain @ by_angle.reshape(len(by_angle) * n_rows, -1)
        return runs[0], by_symbol.view(partials.dtype).reshape(n_rows, n_symbols, partials.columns)


def jacobian(
    function: Function, X: Any = None, W: Any = None, wrt: str = "weights", per_row: bool = False
) -> np.ndarray:
    """Each row's derivatives, `(rows, *output_shape, *weight_shape)` or `(..., features)`."""
    if wrt not in ("weights", "inputs"):
        raise KetlearnError(f"A Jacobian is taken with wrt='weights' or wrt='inputs', not {wrt!r}.")
    inputs, weights = function.arguments(X, W, per_row)
    circuit, of_state = function.circuit, isinstance(function.readout, State)
    flag, shape = (ON_WEIGHTS, circuit.weight_shape) if wrt == "weights" else (ON_INPUTS, (circuit.n_inputs,))
    by_complex = flag == ON_INPUTS and np.iscomplexobj(inputs)
    if of_state and by_complex:
        raise KetlearnError("A complex state has no single Jacobian by complex inputs; use vjp().")
    dtype = np.dtype(complex if of_state or by_complex else float)
    columns, count = math.prod(function.output_shape), math.prod(shape)
    require(
        len(inputs) * columns * count * dtype.itemsize,
        f"A Jacobian of {len(inputs):,} x {columns:,} x {count:,}",
    )
    result = np.zeros((len(inputs), columns, count), dtype)
    if result.size:
        if derived(function, ("few turns", flag), lambda: _shifts_are_cheaper(function, flag)):
            _fill_by_shifts(result, function, inputs, weights, flag)
        else:
            _fill_by_columns(result, function, inputs, weights, flag)
    return result.reshape(len(inputs), *function.output_shape, *shape)


def _shifts_are_cheaper(function: Function, wrt: int) -> bool:
    """A column by the adjoint method costs about three runs (a complex one six); a turn costs two (one)."""
    operations = function.circuit.operations
    prepared = angles_of(operation for operation in operations if operation.name == AMPLITUDES)
    if not function.backend.exact or any(dependence(entry) & wrt for entry in prepared):
        return False
    turns = sum(bool(dependence(angle) & wrt) for angle in angles_of(operations))
    return turns < math.prod(function.output_shape) * (6 if isinstance(function.readout, State) else 1)


def _fill_by_shifts(
    result: np.ndarray, function: Function, inputs: np.ndarray, weights: np.ndarray, wrt: int
) -> None:
    shifted = derived(
        function,
        ("jacobian", wrt),
        lambda: ShiftedJacobian(function.circuit, function.readout, function.backend, wrt),
    )
    require(shifted.row_bytes, "The shifted runs for one row of a Jacobian")
    for rows in blocks(len(inputs), shifted.row_bytes):
        slopes = shifted(inputs[rows], weights[rows] if weights.ndim == 2 else weights)[1]
        result[rows, :, shifted.symbols] = slopes.swapaxes(1, 2)


def _fill_by_columns(
    result: np.ndarray, function: Function, inputs: np.ndarray, weights: np.ndarray, wrt: int
) -> None:
    """One adjoint pass for each pair of a row and a column."""
    n_rows, columns, count = result.shape
    pairs = result.reshape(n_rows * columns, count)
    sets = np.broadcast_to(weights, (n_rows, weights.shape[-1]))
    of_state = isinstance(function.readout, State)
    for block in blocks(len(pairs), 16 * (inputs.shape[1] + sets.shape[1] + columns)):
        row, column = np.divmod(np.arange(block.start, block.stop), columns)
        shared = wrt == ON_INPUTS and weights.ndim == 1
        _, pull = function.runner.vjp(inputs[row], weights if shared else sets[row], wrt)
        for unit in (1.0, 1j) if of_state else (1.0,):
            cotangent = np.zeros((len(row), columns), complex if of_state else float)
            cotangent[np.arange(len(row)), column] = unit
            pairs[block] += unit * pull(cotangent)[wrt == ON_WEIGHTS]


def metric_tensor(function: Function, X: Any = None, W: Any = None) -> np.ndarray:
    """The Fubini-Study metric of each row's state, `(rows, weights, weights)`, by flat weight position.

    It is Re(<di|dj> - <di|state><state|dj>), a quarter of the quantum Fisher information. It belongs to the
    ideal state, so it is simulated exactly whatever the function's readout and back end.
    """
    inputs, weights = function.arguments(X, W, False)
    count = function.circuit.n_weights
    require(8 * len(inputs) * count**2, f"A metric tensor of {len(inputs):,} x {count:,} x {count:,}")
    parts = derived(function, "metric", lambda: _state_jacobians(function))
    result = np.zeros((len(inputs), count, count))
    for part in parts:
        for rows in blocks(len(inputs), part.row_bytes + 16 * len(part.symbols) ** 2):
            states, slopes = part(inputs[rows], weights)
            # The real product of interleaved parts is the real part of the complex one, in half the work.
            parallel = (slopes @ states.conj()[:, :, None]).view(float)
            flat = slopes.view(float)
            gram = flat @ flat.swapaxes(1, 2) - parallel @ parallel.swapaxes(1, 2)
            result[rows, part.symbols[:, None], part.symbols] += gram
    return result


def _state_jacobians(function: Function) -> list[ShiftedJacobian]:
    """One for each unconnected part that has weights: the metric of a product state is the sum of theirs."""
    backend = function.backend if function.backend.exact else Simulator()
    parts = []
    for qubits, circuit in components(function.circuit):
        if turns := sum(bool(dependence(angle) & ON_WEIGHTS) for angle in angles_of(circuit.operations)):
            what = f"The metric tensor of {len(qubits)} connected qubits and {turns:,} turns"
            require(16 * turns << len(qubits), what)
            parts.append(ShiftedJacobian(circuit, State(), backend, ON_WEIGHTS))
            require(parts[-1].row_bytes, what)
    return parts
