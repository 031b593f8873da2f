"""Reduced states and entanglement entropy, of a circuit or of given states."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ketlearn.backends.function import compile
from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.checks import qubit_tuple
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import DensityMatrix
from ketlearn.circuit.rows import weights_of
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.transforms.partials import blocks


def reduced_states(
    source: Any, qubits: Any, X: Any = None, weights: Any = None, per_row: bool = False
) -> Any:
    """Find the state of some qubits alone, as a density matrix, by tracing out the others.

    Parameters
    ----------
    source : Circuit or array of shape (..., 2**n_qubits)
        A circuit, which is run on `X` and `weights`, or state vectors along the last axis of an array. A torch
        or JAX array stays one, and stays differentiable.
    qubits : sequence of int
        The k qubits to keep. The first one listed is the high bit of the matrix's indices.
    X : array-like of shape (n_rows, n_inputs), default=None
        The features. Leave them out if the circuit has no inputs.
    weights : array_like, default=None
        The weights, flat or in the circuit's `weight_shape`. Leave them out if the circuit has none.
    per_row : bool, default=False
        If True, each row has its own weights, so the weights have a first axis of `n_rows`.

    Returns
    -------
    array of shape (n_rows, 2**k, 2**k)
        A density matrix for each row, or for each given state.

    Examples
    --------
    Half of a Bell pair is a fair coin.

    >>> bell = kl.Circuit(2).h(0).cnot(0, 1)
    >>> np.allclose(kl.analysis.reduced_states(bell, [0]), [[[0.5, 0], [0, 0.5]]])
    True
    """
    if not isinstance(source, Circuit):
        states, n_qubits = checked_states(source)
        return _traced(states, qubit_tuple(qubits, "reduced_states", n_qubits), n_qubits)
    kept = qubit_tuple(qubits, "reduced_states", source.n_qubits)
    return np.concatenate(list(_run(source, kept, X, weights, per_row, all_at_once=True)))


def entanglement_entropy(
    source: Any, qubits: Any, X: Any = None, weights: Any = None, per_row: bool = False, base: float = math.e
) -> Any:
    """Measure how entangled some qubits are with the rest, as their von Neumann entropy.

    After measurements, resets or channels, this is the entropy of those qubits' own state, of which only a part
    comes from entanglement.

    Parameters
    ----------
    source : Circuit or array of shape (..., 2**n_qubits)
        A circuit, which is run on `X` and `weights`, or state vectors along the last axis of an array. A torch
        or JAX array stays one, and stays differentiable.
    qubits : sequence of int
        The qubits on one side of the cut.
    X : array-like of shape (n_rows, n_inputs), default=None
        The features. Leave them out if the circuit has no inputs.
    weights : array_like, default=None
        The weights, flat or in the circuit's `weight_shape`. Leave them out if the circuit has none.
    per_row : bool, default=False
        If True, each row has its own weights, so the weights have a first axis of `n_rows`.
    base : float, default=math.e
        The base of the logarithm. 2 gives bits.

    Returns
    -------
    array of shape (n_rows,)
        The entropy of each row, or of each given state. 0 means no entanglement.

    Examples
    --------
    >>> bell = kl.Circuit(2).h(0).cnot(0, 1)
    >>> kl.analysis.entanglement_entropy(bell, [0], base=2).round(6)
    array([1.])
    """
    if not base > 0 or base == 1:
        raise KetlearnError(f"The base of a logarithm is positive and not 1, not {base!r}.")
    if isinstance(source, Circuit):
        kept = _smaller_side(qubits, source.n_qubits, is_pure=not source.is_dynamic)
        batches = _run(source, kept, X, weights, per_row, all_at_once=False)
        return np.concatenate([_entropy(matrices) for matrices in batches]) / math.log(base)
    states, n_qubits = checked_states(source)
    return _entropy(_traced(states, _smaller_side(qubits, n_qubits), n_qubits)) / math.log(base)


def checked_states(states: Any) -> tuple[Any, int]:
    """The states, normalised, and their number of qubits."""
    xp = _library_of(states)
    states = np.asarray(states) if xp is np else states
    size = states.shape[-1] if states.ndim else 0
    if size < 2 or size & (size - 1):
        raise KetlearnError(f"A state has 2**n amplitudes on its last axis, not shape {tuple(states.shape)}.")
    largest = xp.amax(xp.abs(states), axis=-1, keepdims=True)
    numpy = isinstance(states, np.ndarray)  # only its values can be looked at: the others may be traced
    if numpy and (bad := np.flatnonzero(~np.isfinite(largest) | (largest == 0))).size:
        raise KetlearnError(f"The state in row {bad[0]} is all zeros, or holds NaN or infinite values.")
    states = states / largest  # so that no square overflows or vanishes
    return states / xp.linalg.vector_norm(states, axis=-1, keepdims=True), size.bit_length() - 1


def _library_of(array: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return torch
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else np


def _smaller_side(qubits: Any, n_qubits: int, is_pure: bool = True) -> tuple[int, ...]:
    """Both sides of a pure state have the same entropy."""
    listed = qubit_tuple(qubits, "entanglement_entropy", n_qubits)
    return (
        listed
        if 2 * len(listed) <= n_qubits or not is_pure
        else tuple(q for q in range(n_qubits) if q not in listed)
    )


def _require_matrices(rows: int, n_qubits: int) -> None:
    require(32 * rows * 4**n_qubits, f"The reduced states of {n_qubits} qubits for {rows:,} row(s)")


def _traced(states: Any, kept: tuple[int, ...], n_qubits: int) -> Any:
    _require_matrices(math.prod(states.shape[:-1]), len(kept))
    rest = [q for q in range(n_qubits) if q not in kept]
    order = np.arange(2**n_qubits).reshape((2,) * n_qubits).transpose(*kept, *rest)
    matrices = states[..., order.reshape(2 ** len(kept), -1)]
    return matrices @ matrices.conj().mT


def _entropy(matrices: Any) -> Any:
    xp = _library_of(matrices)
    shares = xp.linalg.eigvalsh(matrices)
    shares = xp.where(shares > xp.finfo(shares.dtype).eps, shares, xp.ones_like(shares))
    return xp.abs(xp.sum(shares * xp.log(shares), axis=-1))


def _run(
    circuit: Circuit, kept: tuple[int, ...], X: Any, W: Any, per_row: bool, all_at_once: bool
) -> Iterator[np.ndarray]:
    """The reduced states, a batch of rows at a time."""
    _require_matrices(1, len(kept))
    function = compile(circuit, DensityMatrix(kept))
    inputs, weights = function.arguments(X, W, per_row)
    if all_at_once:
        _require_matrices(len(inputs), len(kept))
    yield np.zeros((0, *function.output_shape), complex)
    for rows in blocks(len(inputs), 64 * 4 ** len(kept)):
        with NamingFaults(circuit, inputs, weights):
            outputs = function.runner.forward(inputs[rows], weights_of(rows, weights))
        yield outputs.reshape(-1, *function.output_shape)
