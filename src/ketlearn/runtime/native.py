"""Calls between compiled routines by address, with arguments that were stored in memory beforehand.

So whatever makes them holds no copy of the engine: it compiles quickly, and gives the engine's own bits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic

from ketlearn.runtime.jit import entry, inlined

CALL_BYTES = 2**13
_REPEAT, _ROUTINE, _ARGUMENTS = range(3)  # the words of a stored call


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
def _call_routine(_: Any, address: Any, arguments: Any) -> Any:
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
        if context.get_abi_sizeof(kind) > CALL_BYTES - 8 * _ARGUMENTS:
            raise OverflowError("These arguments need a larger CALL_BYTES.")
        context.pack_value(builder, value, args[1], builder.inttoptr(args[0], kind.as_pointer()))

    return types.none(types.int64, value), emit


@intrinsic
def _get(_: Any, stored: Any) -> Any:
    return signature(stored.dtype, stored), lambda context, builder, _, args: context.unpack_value(
        builder, stored.dtype, args[0]
    )


@entry(_nrt=False)
def _store(calls: np.ndarray, place: int, repeat: int, routine: int, arguments: Any) -> None:
    address = calls.ctypes.data + place * CALL_BYTES
    words = pointer(address, np.int64)
    words[_REPEAT], words[_ROUTINE] = repeat, routine
    _put(address + 8 * _ARGUMENTS, arguments)


@entry(_nrt=False, no_cpython_wrapper=True)
def _repeat(routine: int, stored: Any) -> None:
    if not _call_routine(routine, _get(stored)):
        raise RuntimeError


@inlined(_nrt=False)
def make_calls(address: int, count: int) -> bool:
    """Make so many stored calls in turn. False if one raised."""
    for call in range(address, address + count * CALL_BYTES, CALL_BYTES):
        words = pointer(call, np.int64)
        if not _call_routine(words[_REPEAT], (words[_ROUTINE], call + 8 * _ARGUMENTS)):
            return False
    return True


class Routine:
    """A compiled routine, for arguments of the same types as these.

    Nothing checks them again, since Numba takes as long to do so as a small job takes to run.
    """

    def __init__(self, routine: Any, arguments: tuple[object, ...]) -> None:
        self._routine, self._kinds = routine, typeof(arguments)
        self.call: Callable[..., Any] = routine.compile(tuple(self._kinds))

    def stored(self, shares: Sequence[Sequence[tuple[object, ...]]]) -> np.ndarray:
        """Equally many calls for each thread, as `(threads, calls, words)`. It only points to their arrays."""
        calls, place = np.empty((len(shares), len(shares[0]), CALL_BYTES // 8), np.int64), 0
        store, repeat, routine = self._storing
        for share in shares:
            for arguments in share:
                store(calls, place, repeat, routine, arguments)
                place += 1
        return calls

    @cached_property
    def _storing(self) -> tuple[Callable[..., None], int, int]:
        word, kinds = types.int64, self._kinds
        store = _store.compile((word[:, :, ::1], word, word, word, kinds))
        return store, _address(_repeat, (word, types.CPointer(kinds))), _address(self._routine, tuple(kinds))


def _address(routine: Any, kinds: tuple[Any, ...]) -> int:
    routine.compile(kinds)
    compiled = routine.overloads[kinds]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
