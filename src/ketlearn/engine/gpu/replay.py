"""Small batches that recur run as CUDA graphs, since launching their kernels takes longer than running them."""

from collections import Counter
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from ketlearn.engine.gpu import device as gpu
from ketlearn.engine.gpu.angles import Gradients
from ketlearn.engine.gpu.statevector import Pull

CALLS_BEFORE_RECORDING = 3  # recording takes about as long as these do
MOST_RECORDINGS, MOST_BYTES = 8, 2**28  # for one function: a recording keeps its memory
MOST_SHAPES_COUNTED = 256


class Replays:
    """Runs a method's `vjp` on arguments from any device, directly or from a recording."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.n_bytes, self._lock = device, 0, Lock()
        self.calls, self.recordings = Counter[tuple](), dict[tuple, _Recording]()

    def vjp(self, method: Any, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        # Each stream has its own recording, because nothing orders two streams' uses of the same memory.
        key = method, inputs.shape, inputs.is_complex(), weights.shape, wrt, gpu.stream_number(self.device)
        with self._lock:
            if key not in self.recordings and self._is_due(key, len(inputs) * method.row_bytes(wrt != 0)):
                self.recordings[key] = _Recording(method, *self._widened(inputs, weights), wrt)
        if recording := self.recordings.get(key):
            return recording.vjp(inputs, weights)
        outputs, pull = method.vjp(*self._widened(inputs, weights), wrt)
        return outputs, lambda cotangent: pull(cotangent.to(self.device).resolve_conj().resolve_neg())

    def _is_due(self, key: tuple, n_bytes: int) -> bool:
        has_room = 0 < n_bytes <= MOST_BYTES - self.n_bytes and len(self.recordings) < MOST_RECORDINGS
        if not (has_room and gpu.can_record(self.device)):
            return False
        if len(self.calls) > MOST_SHAPES_COUNTED:
            self.calls.clear()
        self.calls[key] += 1
        is_due = self.calls[key] > CALLS_BEFORE_RECORDING
        self.n_bytes += n_bytes * is_due
        return is_due

    def _widened(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        wide = torch.complex128 if inputs.is_complex() else torch.float64
        return inputs.to(self.device, wide), weights.to(self.device, torch.float64)


class _Recording:
    """Both passes on arrays of their own. Arguments are copied in and results out, so calls may overlap."""

    def __init__(self, method: Any, inputs: Tensor, weights: Tensor, wrt: int) -> None:
        self._lock, self._latest = Lock(), object()  # the call whose last state the arrays hold
        with torch.inference_mode(False):
            self.inputs, self.weights = inputs.clone(), weights.clone()
            outputs, pull = method.vjp(self.inputs, self.weights, wrt)
            self.cotangent = torch.zeros_like(outputs, memory_format=torch.contiguous_format)
            if wrt:
                pull(self.cotangent)  # nothing can be compiled or loaded while recording
            record = gpu.recorder(inputs.device)
            self._forwards, (self.outputs, pull) = record(lambda: method.vjp(self.inputs, self.weights, wrt))
            if wrt:
                self._backwards, self.gradients = record(lambda: pull(self.cotangent))

    def vjp(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Pull]:
        call = object()

        def run() -> None:
            self.inputs.copy_(inputs, non_blocking=True)
            self.weights.copy_(weights, non_blocking=True)
            self._forwards()

        def pull(cotangent: Tensor) -> Gradients:
            with self._lock:
                if self._latest is not call:
                    run()
                self._latest = None  # the backward pass uses the state up
                self.cotangent.copy_(cotangent, non_blocking=True)
                self._backwards()
                a, b = (
                    None if each is None else each.to(inputs.device, copy=True) for each in self.gradients
                )
                return a, b

        with self._lock:
            self._latest = call
            run()
            return self.outputs.to(inputs.device, copy=True), pull
