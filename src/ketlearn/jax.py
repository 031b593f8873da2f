"""Circuits as JAX functions. Needs the `jax` extra."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ketlearn.extras import require_extra

require_extra("jax", "ketlearn.jax")

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ketlearn.backends import function as functions
from ketlearn.backends.autodiff import Derivative, stacked_shapes, wanted
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout

__all__ = ["compile", "run"]


def compile(circuit: Circuit, readout: Readout, backend: Backend | None = None) -> Callable[..., jax.Array]:
    """The circuit as a JAX function of `(inputs, weights)`; see `run`."""
    return partial(run, functions.compile(circuit, readout, backend))


def run(function: functions.Function, inputs: Any = None, weights: Any = None) -> jax.Array:
    """Call a compiled function on JAX arrays: `(..., features)` gives `(..., *function.output_shape)`.

    It works under `jit`, `vmap`, and reverse mode (`grad`, `vjp`, `jacrev`) to any order.
    Leave out an argument that the circuit has no symbols for.
    """
    # A copy, since vmap may hand on a NumPy array inside its tracer, which custom_vjp rejects under jit.
    x, w = (jnp.zeros(0, jnp.float32) if array is None else jnp.array(array) for array in (inputs, weights))
    shapes = stacked_shapes(function, x.shape, w.shape, False)
    real = jnp.finfo(jnp.result_type(x, w, jnp.float32)).dtype
    x, w = (array.astype(jnp.promote_types(array.dtype, real)) for array in (x, w.reshape(shapes[1])))
    return _values(Derivative(function), x, w).reshape((*x.shape[:-1], *function.output_shape))


def _leading(inputs: jax.Array, weights: jax.Array) -> tuple[int, ...]:
    return jnp.broadcast_shapes(inputs.shape[:-1], weights.shape[:-1])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _values(derivative: Derivative, inputs: jax.Array, weights: jax.Array) -> jax.Array:
    dtype = jnp.promote_types(weights.dtype, jnp.complex64 if derivative.dtype.kind == "c" else jnp.float32)
    result = jax.ShapeDtypeStruct((*_leading(inputs, weights), derivative.columns), dtype)

    def on_host(*arrays: Any) -> np.ndarray:
        return derivative.values(*map(np.asarray, arrays)).astype(dtype)

    return jax.pure_callback(on_host, result, inputs, weights, vmap_method="expand_dims")


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _gradients(
    derivative: Derivative, wrt: int, inputs: jax.Array, weights: jax.Array, cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def on_host(*arrays: Any) -> tuple[np.ndarray, np.ndarray]:
        x, w, weighting = map(np.asarray, arrays)
        # JAX's complex cotangents are the conjugates of the engine's.
        by_inputs, by_weights = derivative.gradients(x, w, weighting.conj(), wrt)
        return by_inputs.conj().astype(x.dtype), by_weights.astype(w.dtype)

    results = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (inputs, weights))
    return jax.pure_callback(on_host, results, inputs, weights, cotangent, vmap_method="broadcast_all")


def _kept(primals: tuple[Any, ...]) -> tuple[Any, Any]:
    """The values, and which of them are differentiated: as None or (), which stay static under `jit`."""
    return tuple(p.value for p in primals), tuple(() if p.perturbed else None for p in primals)


def _values_forward(derivative: Derivative, *primals: Any) -> tuple[jax.Array, Any]:
    arrays, marks = _kept(primals)
    return _values(derivative, *arrays), (arrays, marks)


def _values_backward(derivative: Derivative, kept: Any, cotangent: Any) -> tuple[Any, Any]:
    arrays, marks = kept
    wrt = wanted(*(mark is not None for mark in marks))
    if not wrt or isinstance(cotangent, SymbolicZero):
        return None, None
    return _gradients(derivative, wrt, *arrays, cotangent)


def _gradients_forward(derivative: Derivative, wrt: int, *primals: Any) -> tuple[Any, Any]:
    arrays, marks = _kept(primals)
    return _gradients(derivative, wrt, *arrays), (arrays, marks)


def _gradients_backward(derivative: Derivative, wrt: int, kept: Any, direction: Any) -> tuple[Any, Any, Any]:
    """The gradients' product with a direction is the cotangent's product with the derivative along it."""
    (inputs, weights, cotangent), marks = kept
    moves = [not isinstance(part, SymbolicZero) for part in direction]
    moving = wrt & wanted(*moves)
    by_inputs = by_weights = by_cotangent = None
    if moving:
        leading, following = _leading(inputs, weights), derivative.along(moving)
        parts = [inputs, *(part for k, part in enumerate(direction) if moving >> k & 1)]
        extended = jnp.concatenate([jnp.broadcast_to(p, (*leading, p.shape[-1])) for p in parts], -1)
        if needed := wanted(*(mark is not None for mark in marks[:2])):
            by_extended, by_weights = _gradients(following, needed, extended, weights, cotangent)
            by_inputs = by_extended[..., : inputs.shape[-1]]
        if marks[2] is not None:
            by_cotangent = _values(following, extended, weights)
    return by_inputs, by_weights, by_cotangent


_values.defvjp(_values_forward, _values_backward, symbolic_zeros=True)
_gradients.defvjp(_gradients_forward, _gradients_backward, symbolic_zeros=True)
