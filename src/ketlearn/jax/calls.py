"""A call in an XLA program: the steps that the handler follows for it, and the Python that stands behind them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np

from ketlearn.backends.autodiff import Derivative, Sets
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.jax import handler, xla
from ketlearn.jax.handler import CHECK, KEEP, LOAD, REUSE, RUN, STORE, ZERO, Header, Step
from ketlearn.simulate.recording import Replay
from ketlearn.simulate.statevector.compile.program import table

MOST_SETS = 256  # each has stored calls of its own
MOST_NUMBERS = 2**21  # of arguments, which a script copies

_CFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_scripts: WeakValueDictionary[tuple[Any, ...], _Script] = WeakValueDictionary()


def on_host(derivative: Derivative, wrt: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """The outputs for inputs and weights or, with a cotangent too, the gradients by each of `wrt`."""
    inputs, weights, *cotangent = arrays
    if wrt:
        gradients = derivative.gradients(inputs, weights, cotangent[0], wrt)
        return [each.astype(arrays[k].dtype) for k, each in enumerate(gradients) if wrt >> k & 1]
    return [derivative.values(inputs, weights).astype(output_dtype(derivative, weights))]


def output_dtype(derivative: Derivative, weights: Any) -> np.dtype:
    return np.promote_types(weights.dtype, np.complex64 if derivative.dtype.kind == "c" else np.float32)


def lowered(ctx: Any, operands: Sequence[Any], derivative: Derivative, wrt: int) -> Any:
    name, board = handler.registered()
    inputs, weights = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in ctx.avals_in[:2])
    key = derivative, inputs, weights, wrt or derivative.expected
    script = _scripts.get(key) or _scripts.setdefault(key, _Script(*key))
    steps = table(Step, script.backward(ctx.avals_in[3]) if wrt else script.forward())
    python = _CFunction(partial(_answer, derivative, wrt, tuple(ctx.avals_in), tuple(ctx.avals_out)))
    addresses = ctypes.cast(python, ctypes.c_void_p).value, steps.ctypes.data
    header = table(Header, [(*addresses, len(steps), script.flags.ctypes.data, board)])
    # XLA keeps a host callback for as long as the program exists or runs, and then runs it on the caller's thread.
    ctx.module_context.add_host_callback(lambda: (script, steps, python, header))
    return jax.ffi.ffi_lowering(name)(ctx, *operands, header=np.int64(header.ctypes.data))


def _answer(derivative: Derivative, wrt: int, operands: Any, results: Any, frame: int) -> int:
    """Make the call in Python. Returns XLA's error, or 0."""
    try:
        arrays = [_buffer(frame, xla.FRAME_OPERANDS, k, each) for k, each in enumerate(operands) if k != 2]
        for k, result in enumerate(on_host(derivative, wrt, *arrays)):
            _buffer(frame, xla.FRAME_RESULTS, k, results[k])[...] = result
    except BaseException as error:
        message = ctypes.create_string_buffer(f"{type(error).__name__}: {error}".encode(errors="replace"))
        request = np.array([xla.ERROR_SIZE, 0, ctypes.addressof(message), xla.INVALID_ARGUMENT], np.int64)
        return _CFunction(_word(_word(frame, xla.FRAME_API), xla.API_CREATE_ERROR))(request.ctypes.data)
    return 0


def _word(address: int, place: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * place).value


def _buffer(frame: int, side: int, place: int, kind: Any) -> np.ndarray:
    data = _word(_word(_word(frame, side), place), xla.BUFFER_DATA)
    memory = (ctypes.c_char * (kind.size * kind.dtype.itemsize)).from_address(data)
    return np.ndarray(kind.shape, kind.dtype, memory)


class _Script:
    """The steps of a forward call and of its gradient, which share a recording. There are none without one."""

    def __init__(self, derivative: Derivative, inputs: Any, weights: Any, wrt: int) -> None:
        self.inputs, self.weights, self.wrt = inputs, weights, wrt
        self.flags, self.held = np.zeros(handler.FLAG_WORDS, np.int64), list[object]()
        runner = derivative.function.runner
        call_cost = 0 if math.prod(weights.shape[:-1]) <= MOST_SETS else math.inf
        sets = self.sets = Sets(runner, inputs.shape, weights.shape, call_cost)
        numbers = sets.count * sets.rows * (inputs.shape[-1] + sets.per_row * weights.shape[-1])
        self.recording = None
        if derivative.directions or inputs.dtype.kind == "c" or not sets.rows or numbers > MOST_NUMBERS:
            return
        # For each row that the engine takes, its place among the rows of the operand.
        self.of_inputs = sets.split(_places(inputs.shape))
        self.of_weights = sets.split_weights(_places(weights.shape))
        self.rows = np.zeros((*self.of_inputs.shape[:-1], inputs.shape[-1]))
        self.flat = np.zeros((*self.of_weights.shape[:-1], weights.shape[-1]))
        with suppress(KetlearnError):  # Python raises it again, if the call is ever made
            self.recording = runner.record(self.rows, self.flat, wrt)

    def forward(self) -> list[Step]:
        if (recording := self.recording) is None:
            return []
        of_outputs = self.sets.split(_places((*self.sets.leading, 1)))
        store = self._store(0, self.weights, recording.outputs, of_outputs)
        return [*self._arguments(), *self._replayed(recording.forward), store, Step(KEEP)]

    def backward(self, cotangent: Any) -> list[Step]:
        if (recording := self.recording) is None:
            return []
        again = self._replayed(recording.forward)
        load = self._move(LOAD, 3, cotangent, recording.cotangent, self.sets.split(_places(cotangent.shape)))
        steps = [
            *self._arguments(),
            Step(REUSE, len(again)),
            *again,
            load,
            *self._replayed(recording.backward),
        ]
        if self.wrt & ON_INPUTS:
            steps.append(self._store(0, self.inputs, recording.by_inputs, self.of_inputs))
        if self.wrt & ON_WEIGHTS:
            owners = self.of_weights.repeat(1 if self.sets.per_row else recording.by_weights.shape[1])
            steps.append(self._store(self.wrt & ON_INPUTS, self.weights, recording.by_weights, owners))
        return steps

    def _arguments(self) -> list[Step]:
        return [
            self._move(LOAD, 0, self.inputs, self.rows, self.of_inputs),
            self._move(LOAD, 1, self.weights, self.flat, self.of_weights),
        ]

    def _store(self, buffer: int, kind: Any, array: np.ndarray, owners: np.ndarray) -> Step:
        """Each row of the result is the sum of the rows of `array` that it owns."""
        sources = np.argsort(owners, None, kind="stable").reshape(owners.max() + 1, -1)
        return self._move(STORE, buffer, kind, array, sources)

    def _move(self, step: int, buffer: int, kind: Any, array: np.ndarray, sources: np.ndarray) -> Step:
        sources, (width, size) = np.ascontiguousarray(sources), (array.shape[-1], array.itemsize)
        self.held.append(sources)
        terms, stride = sources.shape[-1], array.strides[-2] // size
        ours = sources.size // terms, array.ctypes.data, stride, size
        return Step(step, *ours, buffer, np.finfo(kind.dtype).bits // 8, width, terms, sources.ctypes.data)

    def _replayed(self, replay: Replay) -> list[Step]:
        threads, length, _ = replay.calls.shape
        return [
            *(Step(ZERO, array.nbytes, array.ctypes.data) for array in replay.zeroed),
            Step(RUN, length, replay.calls.ctypes.data, threads=threads),
            Step(CHECK, len(replay.faults), replay.faults.ctypes.data, replay.faults.strides[0] // 8),
        ]


def _places(shape: tuple[int, ...]) -> np.ndarray:
    """The number of each row of an array of this shape, in a last axis of one."""
    return np.arange(math.prod(shape[:-1]), dtype=np.int64).reshape(*shape[:-1], 1)
