"""Calls between compiled routines by address, with arguments that were stored in memory beforehand.

So the routine that XLA calls holds no copy of the engine: it compiles quickly, and gives the engine's own bits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic

from ketlearn.runtime.jit import entry

MOST_ARGUMENT_BYTES = 2**13


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """An address as a pointer to numbers of a NumPy type or, for a structured dtype, as one record."""
    result = kind.dtype if isinstance(kind.dtype, types.Record) else types.CPointer(kind.dtype)
    return result(types.int64, kind), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(result)
    )


@intrinsic
def add_atomically(_: Any, words: Any, position: Any, amount: Any) -> Any:
    """Add to a word that threads share, and return its old value."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(args[0], [args[1]]), args[2], "seq_cst")

    return types.int64(words, types.int64, types.int64), emit


@intrinsic
def call_c(_: Any, address: Any, argument: Any) -> Any:
    """Call a C function from one pointer to another."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call_routine(_: Any, address: Any, arguments: Any) -> Any:
    """Call a compiled routine that returns nothing. False if it raised."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, tuple(arguments))
        callee, values = builder.inttoptr(args[0], kind.as_pointer()), cgutils.unpack_tuple(builder, args[1])
        return context.call_conv.call_function(builder, callee, types.none, tuple(arguments), values)[0].is_ok

    return types.boolean(types.int64, arguments), emit


@intrinsic
def _put(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_data_type(value)
        if context.get_abi_sizeof(kind) > MOST_ARGUMENT_BYTES:
            raise OverflowError("These arguments need a larger MOST_ARGUMENT_BYTES.")
        context.pack_value(builder, value, args[1], builder.inttoptr(args[0], kind.as_pointer()))

    return types.none(types.int64, value), emit


@intrinsic
def _get(_: Any, stored: Any) -> Any:
    return signature(stored.dtype, stored), lambda context, builder, _, args: context.unpack_value(
        builder, stored.dtype, args[0]
    )


@entry(_nrt=False)
def _store(address: int, arguments: Any) -> None:
    _put(address, arguments)


@entry(_nrt=False, no_cpython_wrapper=True)
def _repeat(routine: int, stored: Any, failures: Any) -> None:
    if not call_routine(routine, _get(stored)):
        add_atomically(failures, 0, 1)


def stored_calls(routine: Any, calls: Sequence[tuple[object, ...]]) -> tuple[int, int, np.ndarray]:
    """The addresses of a routine like `_repeat` and of this one, and each call's arguments as a row of memory.

    The calls have equal types. Their arrays must outlive the memory, which only points to them.
    """
    kinds, memory = typeof(calls[0]), np.empty((len(calls), MOST_ARGUMENT_BYTES // 8), np.int64)
    store = _store.compile((types.int64, kinds))
    for row, arguments in zip(memory, calls, strict=True):
        store(row.ctypes.data, arguments)
    repeat = _address(_repeat, (types.int64, types.CPointer(kinds), types.CPointer(types.int64)))
    return repeat, _address(routine, tuple(kinds)), memory


def _address(routine: Any, kinds: tuple[Any, ...]) -> int:
    routine.compile(kinds)
    compiled = routine.overloads[kinds]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
