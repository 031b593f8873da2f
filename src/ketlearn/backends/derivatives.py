"""Jacobians and the quantum metric tensor, as batches of runs with one set of weights a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ketlearn.backends.protocol import Backend, plan_on
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit import expressions
from ketlearn.circuit.arguments import NamingFaults, SlopeError
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, dependence
from ketlearn.circuit.formulas import Formulas
from ketlearn.circuit.operations import AMPLITUDES, angles_of
from ketlearn.circuit.readouts import Combination, Resolved, State, expressions_of
from ketlearn.circuit.rows import weights_of
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.runner import Runner
from ketlearn.simulate.structure import components, is_opaque
from ketlearn.transforms.partials import Partials, blocks, factor_matrix
from ketlearn.transforms.postselection import kept_outcomes
from ketlearn.transforms.product_rule import request_for

if TYPE_CHECKING:
    from ketlearn.backends.function import Function

T = TypeVar("T")

_DERIVED: WeakKeyDictionary[Function, tuple[Runner, dict[Hashable, Any]]] = WeakKeyDictionary()


def derived(function: Function, key: Hashable, build: Callable[[], T]) -> T:
    """`build()`, made once and kept while `function` has its plan. The result must not refer to `function`."""
    runner, made = _DERIVED.get(function, (None, {}))
    if runner is not function.runner:
        _DERIVED[function] = function.runner, (made := {})
    if key not in made:
        made[key] = build()
    return made[key]


class ShiftedJacobian:
    """Every column's derivative by the symbols that a circuit uses, at one or two runs for each turn."""

    def __init__(self, circuit: Circuit, readout: Resolved | Combination, backend: Backend, wrt: int) -> None:
        self._partials, self._wrt = Partials(request_for(circuit, readout), plan_on(backend), wrt), wrt
        coordinates = self._partials.coordinates
        moving = [k for k, coordinate in enumerate(coordinates) if dependence(coordinate) & wrt]
        links = [
            (j, leaf, slope)
            for j, k in enumerate(moving, start=1)
            for leaf, slope in expressions.gradient(coordinates[k])
            if leaf.depends & wrt
        ]
        links.sort(key=lambda link: link[1].index)
        self._stencil = self._partials.stencil([(), *((k,) for k in moving)])
        self._formulas = Formulas(coordinates, [link[2] for link in links], [link[1] for link in links])
        # A symbol's derivative sums its links' slopes times these shares of the runs.
        self._shares = factor_matrix(self._stencil, 1 + len(moving))[np.array([j for j, _, _ in links], int)]
        self._link_of_share = np.repeat(np.arange(len(links)), np.diff(self._shares.indptr))
        self.symbols, firsts = np.unique(np.array([s.index for _, s, _ in links], int), return_index=True)
        self._first_shares = self._shares.indptr[firsts]
        n_runs, columns = self._stencil.n_runs, self._partials.columns
        tables = self._formulas.size + self._shares.nnz
        self.row_bytes = 16 * ((2 * n_runs + len(self.symbols)) * columns + 2 * tables)
        self.block_bytes = self.row_bytes + 16 * n_runs * len(coordinates)

    def __call__(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs `(rows, columns)`, and their derivatives `(rows, symbols, columns)`."""
        partials, shares, n_rows = self._partials, self._shares, len(inputs)
        values = self._formulas(inputs, weights)
        points, slopes = values[:, : len(partials.coordinates)], values[:, len(partials.coordinates) :].real
        # Callers size their blocks of rows by `block_bytes`, so only the shifts are ever split.
        pieces = [partials.values(moved) for _, _, moved in partials.batches(points, self._stencil)]
        if not np.isfinite(slopes).all():
            raise SlopeError("An angle has no finite derivative.", (self._wrt,))
        runs = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        row = np.arange(n_rows)[:, None]
        chain = sparse.csr_array(
            (
                (slopes[:, self._link_of_share] * shares.data).ravel(),
                (shares.indices * n_rows + row).ravel(),
                np.append(self._first_shares + shares.nnz * row, shares.nnz * n_rows),
            ),
            (n_rows * len(self.symbols), len(runs) * n_rows),
        )
        # The matrix is real, so complex columns go through it as pairs of real ones.
        by_symbol = chain @ np.ascontiguousarray(runs, partials.dtype).view(float).reshape(chain.shape[1], -1)
        return runs[0], by_symbol.view(partials.dtype).reshape(n_rows, len(self.symbols), partials.columns)


def jacobian(
    function: Function, X: Any = None, W: Any = None, wrt: str = "weights", per_row: bool = False
) -> np.ndarray:
    """Each row's derivatives, `(rows, *output_shape, *weight_shape)` or `(..., features)`."""
    if wrt not in ("weights", "inputs"):
        raise KetlearnError(f"A Jacobian is taken with wrt='weights' or wrt='inputs', not {wrt!r}.")
    inputs, weights = function.arguments(X, W, per_row)
    circuit, is_complex = function.circuit, function.dtype is complex
    flag, shape = (ON_WEIGHTS, circuit.weight_shape) if wrt == "weights" else (ON_INPUTS, (circuit.n_inputs,))
    by_complex = flag == ON_INPUTS and np.iscomplexobj(inputs)
    if is_complex and by_complex:
        raise KetlearnError("A complex output has no single Jacobian by complex inputs; use vjp().")
    dtype = np.dtype(complex if is_complex or by_complex else float)
    columns, count = math.prod(function.output_shape), math.prod(shape)
    function._require_rows(len(inputs))
    require(
        len(inputs) * columns * count * dtype.itemsize,
        f"A Jacobian of {len(inputs):,} x {columns:,} x {count:,}",
    )
    result = np.zeros((len(inputs), columns, count), dtype)
    if result.size:
        by_shifts = derived(function, ("few turns", flag), lambda: _shifts_are_cheaper(function, flag))
        with NamingFaults(function.circuit, inputs, weights):
            (_fill_by_shifts if by_shifts else _fill_by_columns)(result, function, inputs, weights, flag)
    return result.reshape(len(inputs), *function.output_shape, *shape)


def _shifts_are_cheaper(function: Function, wrt: int) -> bool:
    """A column by the adjoint method costs about three runs (a complex one six); a turn costs two (one)."""
    operations = function.circuit.operations
    prepared = angles_of(operation for operation in operations if operation.name == AMPLITUDES)
    if not function.backend.exact or any(dependence(entry) & wrt for entry in prepared):
        return False
    if not _is_in_turns(function.circuit) or expressions_of(function.readout):
        return False
    turns = sum(bool(dependence(angle) & wrt) for angle in angles_of(operations))
    return turns < math.prod(function.output_shape) * (6 if isinstance(function.readout, State) else 1)


def _is_in_turns(circuit: Circuit) -> bool:
    """Whether the output is a sum of sinusoids of a few turns' angles, and of nothing else."""
    opaque = (op for op in circuit.operations if is_opaque(op) and any(map(dependence, op.angles)))
    return not kept_outcomes(circuit) and next(opaque, None) is None


def _fill_by_shifts(
    result: np.ndarray, function: Function, inputs: np.ndarray, weights: np.ndarray, wrt: int
) -> None:
    shifted = derived(
        function,
        ("jacobian", wrt),
        lambda: ShiftedJacobian(function.circuit, function.readout, function.backend, wrt),
    )
    require(shifted.row_bytes, "The shifted runs for one row of a Jacobian")
    for rows in blocks(len(inputs), shifted.block_bytes):
        try:
            slopes: np.ndarray = shifted(inputs[rows], weights_of(rows, weights))[1].view(function.dtype)
            result[rows, :, shifted.symbols] = slopes.swapaxes(1, 2)
        except SlopeError:  # the adjoint method knows which angles the readout cannot see
            _fill_by_columns(result[rows], function, inputs[rows], weights_of(rows, weights), wrt)


def _fill_by_columns(
    result: np.ndarray, function: Function, inputs: np.ndarray, weights: np.ndarray, wrt: int
) -> None:
    """One adjoint pass for each pair of a row and a column."""
    n_rows, columns, count = result.shape
    pairs = result.reshape(n_rows * columns, count)
    sets = np.broadcast_to(weights, (n_rows, weights.shape[-1]))
    for block in blocks(len(pairs), 16 * (inputs.shape[1] + sets.shape[1] + columns)):
        row, column = np.divmod(np.arange(block.start, block.stop), columns)
        shared = wrt == ON_INPUTS and weights.ndim == 1
        _, pull = function.runner.vjp(inputs[row], weights if shared else sets[row], wrt)
        for unit in (1.0, 1j) if function.dtype is complex else (1.0,):
            cotangent: np.ndarray = np.zeros((len(row), columns), function.dtype)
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
    with NamingFaults(function.circuit, inputs, weights):
        for part in parts:
            place: tuple[Any, ...] = () if len(part.symbols) == count else np.ix_(part.symbols, part.symbols)
            for rows in blocks(len(inputs), part.block_bytes + 16 * len(part.symbols) ** 2):
                result[rows, *place] += _metric(*part(inputs[rows], weights))
    return result


def _metric(states: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    # The real product of interleaved parts is the real part of the complex one, in half the work.
    parallel, flat = (slopes @ states.conj()[:, :, None]).view(float), slopes.view(float)
    return flat @ flat.mT - parallel @ parallel.mT.copy()


class _AdjointJacobian:
    """As a `ShiftedJacobian` of the state by the weights, for any circuit, at two adjoint passes an amplitude."""

    def __init__(self, state: Function) -> None:
        self._state, self.symbols = state, np.arange(state.circuit.n_weights)
        self.row_bytes = self.block_bytes = 32 * (1 + len(self.symbols)) << state.circuit.n_qubits

    def __call__(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states = np.asarray(self._state.runner.forward(inputs, weights), complex)
        slopes = np.zeros((*states.shape, len(self.symbols)), complex)
        _fill_by_columns(slopes, self._state, inputs, weights, ON_WEIGHTS)
        return states, slopes.mT.copy()


def _state_jacobians(function: Function) -> list[ShiftedJacobian | _AdjointJacobian]:
    """One for each unconnected part that has weights: the metric of a product state is the sum of theirs."""
    backend = function.backend if function.backend.exact else Simulator()
    parts: list[ShiftedJacobian | _AdjointJacobian] = []
    for qubits, circuit in components(function.circuit):
        if circuit.is_dynamic or not _is_in_turns(circuit):
            parts.append(_AdjointJacobian(type(function)(circuit, State(), backend)))
            require(parts[-1].row_bytes, f"The metric tensor of {len(qubits)} connected qubits")
        elif turns := sum(bool(dependence(angle) & ON_WEIGHTS) for angle in angles_of(circuit.operations)):
            what = f"The metric tensor of {len(qubits)} connected qubits and {turns:,} turns"
            require(16 * turns << len(qubits), what)
            parts.append(ShiftedJacobian(circuit, State(), backend, ON_WEIGHTS))
            require(parts[-1].row_bytes, what)
    return parts
