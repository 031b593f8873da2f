"""A compiled function on JAX's arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ketlearn.backends import function as functions
from ketlearn.backends.autodiff import Derivative, rows_without_inputs, stacked_shapes
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout
from ketlearn.errors import KetlearnError
from ketlearn.jax.primitive import values


def compile(circuit: Circuit, readout: Readout, backend: Backend | None = None) -> Callable[..., jax.Array]:
    """The circuit as a JAX function of `(inputs, weights)`; see `run`."""
    return partial(run, functions.compile(circuit, readout, backend))


def run(
    function: functions.Function, inputs: Any = None, weights: Any = None, per_row: bool = False
) -> jax.Array:
    """Call a compiled function on JAX arrays: `(..., features)` gives `(..., *function.output_shape)`.

    It works under `jit`, `vmap` and `scan`, and can be differentiated in both modes to any order. With
    `per_row`, the weights have the inputs' leading axes too. Leave out an argument that the circuit has no
    symbols for.
    """
    x, w = (jnp.zeros(0, jnp.float32) if array is None else jnp.asarray(array) for array in (inputs, weights))
    if inputs is None:
        x = x.reshape(*rows_without_inputs(function, w.shape, per_row), 0)
    if weights is None and per_row:
        w = w.reshape(*x.shape[:-1], 0)
    if jnp.iscomplexobj(w):
        raise KetlearnError("The weights must be real, not complex.")
    shapes = stacked_shapes(function, x.shape, w.shape, per_row)
    real = jnp.finfo(jnp.result_type(x, w, jnp.float32)).dtype
    x, w = (array.astype(jnp.promote_types(array.dtype, real)) for array in (x, w.reshape(shapes[1])))
    return values(Derivative(function), x, w).reshape((*x.shape[:-1], *function.output_shape))
