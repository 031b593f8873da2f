"""The one function that XLA calls. It follows a table of steps, and hands all else to Python.

A call's only attribute is the address of its `Header`. Python takes over where there are no steps, where
another thread is using their arrays, and where a number is not finite: it then names the fault, or mends it.
"""

import ctypes
import math
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from numba import types
from numba.core.ccallback import CFunc

from ketlearn.jax import xla
from ketlearn.runtime.board import BOARD_WORDS, close_board, new_board, open_board, take_seat
from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.native import add_atomically, call_c, make_calls, pointer
from ketlearn.simulate.statevector.compile.program import table

LOAD, STORE, ZERO, CHECK, RUN, REUSE, KEEP = range(7)
USERS, KEPT, FLAG_WORDS = range(3)  # the flags that a function's calls share
# XLA's threads help through one board for all calls. Its request for a thread follows the board's own words.
SCHEDULE, _, CONTEXT, HELP, ITSELF = range(BOARD_WORDS, BOARD_WORDS + 5)


class Header(NamedTuple):
    python: int  # a C function of the call frame
    steps: int
    n_steps: int
    flags: int
    board: int


class Step(NamedTuple):
    """LOAD and STORE fill `length` rows, from an operand and to a result. Each is the sum of `terms` rows.

    ZERO clears `length` bytes, and CHECK looks for faults in `length` words. RUN makes `length` stored calls
    on each thread. REUSE skips `length` steps if the states that KEEP marked belong to the operands loaded so far.
    """

    kind: int
    length: int = 0
    address: int = 0
    stride: int = 0  # between the rows at `address`, in numbers
    size: int = 0  # of those numbers, in bytes
    buffer: int = 0
    buffer_size: int = 0
    width: int = 0
    terms: int = 0
    sources: int = 0  # the address of each row's terms
    threads: int = 0


_HEADER, _STEP = table(Header, []).dtype, table(Step, []).dtype
_STEP_BYTES = _STEP.itemsize


@inlined(_nrt=False)
def _word(address: int, place: int) -> int:
    return pointer(address, np.int64)[place]


@inlined(_nrt=False)
def _read(address: int, size: int, k: int) -> float:
    return pointer(address, np.float64)[k] if size == 8 else pointer(address, np.float32)[k]


@inlined(_nrt=False)
def _move(step: Any, frame: int) -> tuple[bool, bool]:
    """Whether all the numbers are finite, and whether they were there already."""
    loading, width, terms = step.kind == LOAD, step.width, step.terms
    buffers = _word(frame, xla.FRAME_OPERANDS if loading else xla.FRAME_RESULTS)
    theirs = _word(_word(buffers, step.buffer), xla.BUFFER_DATA), step.buffer_size, width
    ours = step.address, step.size, step.stride
    (source, source_size, stride), (target, size, _) = (theirs, ours) if loading else (ours, theirs)
    sources, finite, same = pointer(step.sources, np.int64), True, True
    for row in range(step.length):
        first = sources[row * terms] * stride
        for column in range(width):
            value, at = _read(source, source_size, first + column), row * width + column
            for term in range(1, terms):
                value += _read(source, source_size, sources[row * terms + term] * stride + column)
            finite &= math.isfinite(value)
            if size == 8:
                same &= loading and pointer(target, np.float64)[at] == value
                pointer(target, np.float64)[at] = value
            else:
                same = False
                pointer(target, np.float32)[at] = value
    return finite, same


def _help(board: int) -> int:
    take_seat(board)
    return 0


@inlined(_nrt=False)
def _run(step: Any, frame: int, address: int) -> bool:
    board, api = pointer(address, np.int64), _word(frame, xla.FRAME_API)
    opened = open_board(address, step.address, step.threads, step.length)
    for _ in range(step.threads - 1 if opened else 0):
        board[CONTEXT] = _word(frame, xla.FRAME_CONTEXT)
        error = call_c(_word(api, xla.API_SCHEDULE), address + 8 * SCHEDULE)
        if error:  # XLA has no threads; its request to drop an error has the same layout
            board[CONTEXT] = error
            call_c(_word(api, xla.API_DESTROY_ERROR), address + 8 * SCHEDULE)
            break
    succeeded = make_calls(step.address, step.length)
    return (not opened or close_board(address)) and succeeded


@inlined(_nrt=False)
def _follow(frame: int, header: Any) -> bool:
    """False if Python must take over."""
    flags = pointer(header.flags, np.int64)
    reusable, flags[KEPT], place = flags[KEPT] != 0, 0, 0
    while place < header.n_steps:
        step, good = pointer(header.steps + place * _STEP_BYTES, _STEP), True
        if step.kind <= STORE:
            good, same = _move(step, frame)
            reusable &= same
        elif step.kind == ZERO:
            for k in range(step.length):
                pointer(step.address, np.uint8)[k] = 0
        elif step.kind == CHECK:
            for k in range(step.length):
                good &= _word(step.address, k * step.stride) == 0
        elif step.kind == RUN:
            good = _run(step, frame, header.board)
        elif step.kind == REUSE:
            place += step.length * reusable
        else:
            flags[KEPT] = 1
        if not good:
            return False
        place += 1
    return True


def _handle(frame: int) -> int:
    extension = _word(frame, xla.FRAME_EXTENSION)
    if extension and pointer(extension, np.int32)[2 * xla.EXTENSION_KIND] == xla.METADATA_KIND:
        version = pointer(_word(extension, xla.EXTENSION_METADATA) + 8 * xla.METADATA_VERSION, np.int32)
        version[0], version[1] = xla.VERSION
        return 0
    attribute = _word(_word(_word(frame, xla.FRAME_ATTRIBUTES), 0), xla.SCALAR_VALUE)
    header = pointer(_word(attribute, 0), _HEADER)
    flags = pointer(header.flags, np.int64)
    done = add_atomically(flags, USERS, 1) == 0 and header.n_steps > 0 and _follow(frame, header)
    add_atomically(flags, USERS, -1)
    return 0 if done else call_c(header.python, frame)


@cache
def registered() -> tuple[str, int]:
    """The name by which XLA knows the handler, and the address of the board that all calls share."""
    handle, helper = _c_function(_handle), _c_function(_help)
    board = new_board(ITSELF + 1 - BOARD_WORDS)
    board[[SCHEDULE, HELP, ITSELF]] = xla.SCHEDULE_SIZE, helper.address, board.ctypes.data
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((handle, helper, board)))  # XLA's threads may outlive modules
    jax.ffi.register_ffi_target("ketlearn", jax.ffi.pycapsule(handle.ctypes))
    return "ketlearn", board.ctypes.data


def _c_function(function: Any) -> CFunc:
    routine = entry(function, _nrt=False)
    compiled = CFunc(function, ((types.int64,), types.int64), {}, {"error_model": "numpy", "_nrt": False})
    compiled._cache = routine._cache
    compiled.compile()
    return compiled
