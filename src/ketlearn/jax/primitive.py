"""One JAX primitive, whose derivatives, transposes and batches are all written with itself.

Its operands are stacked as a `Derivative` takes them: the inputs, the weights, an array that it only waits
for, a cotangent if `wrt`, and a direction for each of `moving`. Both are ON_INPUTS, ON_WEIGHTS, both or 0.

| `moving` | `wrt` | Results |
|---|---|---|
| 0 | 0 | The outputs |
| 0 | some | The cotangent carried back to each of `wrt` |
| some | either | The derivative of those along the directions |

Transposing swaps `moving` and `wrt`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ketlearn.backends.autodiff import Derivative, wanted
from ketlearn.jax.calls import lowered, on_host, output_dtype

_circuit = Primitive("ketlearn")
_circuit.multiple_results = True


def values(derivative: Derivative, inputs: jax.Array, weights: jax.Array) -> jax.Array:
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Within `shard_map`, each must vary over the devices where the other does, or its gradient is not summed.
        zero = jax.lax.full_like(inputs, 0, weights.dtype, ()) + jax.lax.full_like(weights, 0, shape=())
        inputs, weights = inputs + zero, weights + zero
    return _circuit.bind(inputs, weights, weights, derivative=derivative, moving=0, wrt=0)[0]


def _positions(flags: int) -> list[int]:
    """Where the inputs and the weights are among the operands, if `flags` has them."""
    return [k for k in range(2) if flags >> k & 1]


def _leading(arrays: Sequence[Any]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape[:-1] for array in arrays))


def _summed(array: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    repeated = [k for k, size in enumerate(shape) if size != array.shape[k]]
    return array.sum(repeated, keepdims=True) if repeated else array


@_circuit.def_abstract_eval
def _types(*operands: Any, derivative: Derivative, moving: int, wrt: int) -> list[Any]:
    if wrt:
        return [operands[k].update(weak_type=False) for k in _positions(wrt)]
    inputs, weights, _, *direction = operands
    shape = *_leading([inputs, weights, *direction]), derivative.columns
    return [weights.update(shape, output_dtype(derivative, weights), weak_type=False)]


def _along(*operands: Any, derivative: Derivative, moving: int, wrt: int) -> list[jax.Array]:
    """A call with directions, as a call without on the next `Derivative`."""
    (inputs, *others), direction = operands[: 3 + bool(wrt)], operands[3 + bool(wrt) :]
    leading = _leading([inputs, others[0], *direction])
    if (
        not wrt
        and not derivative.directions
        and derivative.dtype.kind == "f"
        and derivative.function.backend.exact
    ):
        # A column by the adjoint method costs about four runs, and serves all directions. A symbol costs two.
        symbols = math.prod(leading) * sum(part.shape[-1] for part in direction)
        if 2 * derivative.columns * math.prod(_leading(operands[:2])) <= symbols:
            return [_by_columns(operands[:3], direction, derivative, moving)]
    extended = jnp.concatenate(
        [jnp.broadcast_to(p, (*leading, p.shape[-1])) for p in (inputs, *direction)], -1
    )
    results = _circuit.bind(extended, *others, derivative=derivative.along(moving), moving=0, wrt=wrt)
    if 0 in _positions(wrt):
        return [_summed(results[0][..., : inputs.shape[-1]], inputs.shape), *results[1:]]
    return results


def _by_columns(
    fixed: Sequence[Any], direction: Sequence[Any], derivative: Derivative, moving: int
) -> jax.Array:
    """The outputs' derivative along a direction, from each row's Jacobian."""
    leading, columns, arrays = _leading(fixed[:2]), derivative.columns, [array[None] for array in fixed]
    for k in _positions(moving):
        arrays[k] = jnp.broadcast_to(arrays[k], (columns, *leading, arrays[k].shape[-1]))
    units = jnp.eye(columns, dtype=fixed[1].dtype).reshape(columns, *(1 for _ in leading), columns)
    slopes = _circuit.bind(*arrays, units, derivative=derivative, moving=0, wrt=moving)
    products = (jnp.vecdot(slope, part[None]).real for slope, part in zip(slopes, direction, strict=True))
    return jnp.moveaxis(sum(products), 0, -1)


def _jvp(operands: Any, tangents: Any, *, derivative: Derivative, moving: int, wrt: int) -> tuple[Any, Any]:
    given = {k: tangent for k, tangent in enumerate(tangents) if k != 2 and not isinstance(tangent, ad.Zero)}
    if moving and given:

        def along(changed: dict[int, jax.Array]) -> list[jax.Array]:
            arrays = (changed.get(k, operand) for k, operand in enumerate(operands))
            return _along(*arrays, derivative=derivative, moving=moving, wrt=wrt)

        return jax.jvp(along, ({k: operands[k] for k in given},), (given,))
    moved = wanted(0 in given, 1 in given)
    derivative = derivative if wrt or not moved else replace(derivative, expected=moved)
    bind = partial(_circuit.bind, derivative=derivative, wrt=wrt)
    results = bind(*operands, moving=moving)
    # The gradient waits for the outputs, so that it finds the states that their call has kept.
    fixed = *operands[:2], operands[2] if wrt else results[0]
    terms = [bind(*fixed, given[3], moving=0)] if 3 in given else []
    if moved:
        terms.append(bind(*fixed, *operands[3:], *(given[k] for k in _positions(moved)), moving=moved))
    if not terms:
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)]


def _transpose(cotangents: Any, *operands: Any, derivative: Derivative, moving: int, wrt: int) -> list[Any]:
    first = 3 + bool(moving and wrt)
    fixed, linear = list(operands[:first]), operands[first:]
    shapes = [(each.aval if ad.is_undefined_primal(each) else each).shape for each in linear]
    for k, shape in zip(_positions(moving), shapes, strict=False):
        fixed[k] = jnp.broadcast_to(fixed[k], np.broadcast_shapes(fixed[k].shape, shape))
    given = [ct for ct in cotangents if not isinstance(ct, ad.Zero)]
    if not given:
        return [None] * len(operands)
    still = sum(
        1 << k for k, ct in zip(_positions(wrt), cotangents, strict=False) if not isinstance(ct, ad.Zero)
    )
    # JAX's complex cotangents are the conjugates of the engine's.
    results = _circuit.bind(*fixed, *map(jnp.conj, given), derivative=derivative, moving=still, wrt=moving)
    return [None] * first + [
        _summed(jnp.conj(result), shape) if ad.is_undefined_primal(each) else None
        for each, result, shape in zip(linear, results, shapes, strict=True)
    ]


def _batch(
    operands: Any, axes: Any, *, derivative: Derivative, moving: int, wrt: int
) -> tuple[Any, list[int]]:
    size = next(array.shape[axis] for array, axis in zip(operands, axes, strict=True) if axis is not None)
    arrays = [
        jnp.expand_dims(array, 0) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(operands, axes, strict=True)
    ]
    # Each member of the batch has its own gradient, even by an array that they all share.
    for k in _positions(wrt):
        arrays[k] = jnp.broadcast_to(arrays[k], (size, *arrays[k].shape[1:]))
    results = _circuit.bind(*arrays, derivative=derivative, moving=moving, wrt=wrt)
    return [jnp.broadcast_to(each, (size, *each.shape[1:])) for each in results], [0] * len(results)


@_circuit.def_impl
def _eager(*operands: Any, derivative: Derivative, moving: int, wrt: int) -> list[jax.Array]:
    """Outside `jit` nothing is compiled, and errors keep their classes."""
    if moving:
        return _along(*operands, derivative=derivative, moving=moving, wrt=wrt)
    arrays = [np.asarray(array) for k, array in enumerate(operands) if k != 2]
    return [jax.device_put(result) for result in on_host(derivative, wrt, *arrays)]


def _through_host(*operands: Any, derivative: Derivative, moving: int, wrt: int) -> list[jax.Array]:
    """For a program on another device, which must send its arrays here."""
    if moving:
        return _along(*operands, derivative=derivative, moving=moving, wrt=wrt)
    types = _types(*map(jax.typeof, operands), derivative=derivative, moving=0, wrt=wrt)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
    return jax.pure_callback(
        lambda x, w, _, *rest: on_host(derivative, wrt, *map(np.asarray, (x, w, *rest))), shapes, *operands
    )


def _on_cpu(ctx: Any, *operands: Any, derivative: Derivative, moving: int, wrt: int) -> Any:
    if moving:
        return mlir.lower_fun(_along)(ctx, *operands, derivative=derivative, moving=moving, wrt=wrt)
    return lowered(ctx, operands, derivative, wrt)


ad.primitive_jvps[_circuit] = _jvp
ad.primitive_transposes[_circuit] = _transpose
batching.primitive_batchers[_circuit] = _batch
mlir.register_lowering(_circuit, mlir.lower_fun(_through_host))
mlir.register_lowering(_circuit, _on_cpu, "cpu")
