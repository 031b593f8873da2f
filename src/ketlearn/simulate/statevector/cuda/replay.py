"""One batch on the device. Those that recur run as CUDA graphs, since launches outlast small kernels."""

from collections import Counter
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.simulate.statevector.cuda import device as gpu
from ketlearn.simulate.statevector.cuda.angles import Gradients
from ketlearn.simulate.statevector.cuda.whole import Pull

if TYPE_CHECKING:
    from ketlearn.simulate.statevector.cuda.runner import OnDevice

CALLS_BEFORE_RECORDING = 3  # recording takes about as long as these do
MOST_RECORDINGS, SHARE_RECORDED = 8, 1 / 64  # for one function, since a recording keeps its memory
SHARE_OF_FREE = 1 / 8  # on a crowded card, the memory is worth more than the time
MOST_SHAPES_COUNTED = 256


class Step(NamedTuple):
    """A method's `vjp` on widened arguments, with the outputs' type and each gradient in `wrt`."""

    method: "OnDevice"
    dtype: torch.dtype
    wrt: int

    def __call__(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Pull]:
        """Between the outputs and the pullback is a sum that is finite if they and the arguments are."""
        outputs, pull_method = self.method.vjp(inputs, weights, self.wrt)
        outputs = outputs.to(self.dtype).contiguous()

        def pull(cotangent: Tensor) -> Gradients:
            by_inputs, by_weights = pull_method(cotangent.to(self.dtype))
            if by_inputs is None and self.wrt & ON_INPUTS:
                by_inputs = torch.zeros_like(inputs)
            if by_weights is None and self.wrt & ON_WEIGHTS:
                by_weights = torch.zeros_like(weights)
            return by_inputs if by_inputs is None else by_inputs.to(inputs.dtype), by_weights

        return outputs, outputs.sum() + inputs.sum() + weights.sum(), pull


class Replays:
    """Runs steps on arguments from any device, and gives their results where the inputs are."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.room, self._lock = device, SHARE_RECORDED * gpu.total_bytes(device), Lock()
        self.calls, self.recordings = Counter[tuple](), dict[tuple, _Graphs]()

    def run(self, step: Step, inputs: Tensor, weights: Tensor) -> tuple[Tensor, complex, Pull]:
        # Each stream has its own recording, because nothing orders two streams' uses of the same memory.
        key = step, inputs.shape, inputs.is_complex(), weights.shape, gpu.stream_number(self.device)
        with self._lock:
            if key not in self.recordings and gpu.can_record(self.device):
                self._record_if_due(key, step, inputs, weights)
        if recording := self.recordings.get(key):
            return recording.run(inputs, weights)
        outputs, total, pull_here = step(*self._widened(inputs, weights))

        def pull(cotangent: Tensor) -> Gradients:
            here = cotangent.detach().to(self.device).resolve_conj().resolve_neg()
            return _moved(pull_here(here), inputs.device, copy=False)

        return outputs.to(inputs.device), total.item(), pull

    def _record_if_due(self, key: tuple, step: Step, inputs: Tensor, weights: Tensor) -> None:
        n_bytes = len(inputs) * step.method.row_bytes(step.wrt != 0) + 32 * (inputs.numel() + weights.numel())
        if n_bytes > self.room or len(self.recordings) == MOST_RECORDINGS:
            return
        if len(self.calls) > MOST_SHAPES_COUNTED:
            self.calls.clear()
        self.calls[key] += 1
        recurs = self.calls[key] > CALLS_BEFORE_RECORDING
        if recurs and n_bytes <= SHARE_OF_FREE * gpu.free_bytes(self.device):
            self.recordings[key] = _Graphs(step, *self._widened(inputs, weights))
            self.room -= n_bytes
            gpu.set_aside(self.recordings[key], n_bytes, self.device)

    def _widened(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return inputs.to(self.device, wide_type(inputs)), weights.to(self.device, torch.float64)


class _Graphs:
    """Both passes on arrays of their own. Arguments are copied in and results out, so calls may overlap."""

    def __init__(self, step: Step, inputs: Tensor, weights: Tensor) -> None:
        self._lock, self._latest = Lock(), object()  # the call whose last state the arrays hold
        with torch.inference_mode(False):
            self.inputs, self.weights = inputs.clone(memory_format=torch.contiguous_format), weights.clone()
            outputs, _, pull = step(self.inputs, self.weights)  # nothing can be compiled while recording
            if step.wrt:
                self.cotangent = torch.zeros_like(outputs)
                pull(self.cotangent)
            record = gpu.recorder(inputs.device)
            self._forwards, (self.outputs, self.total, pull) = record(lambda: step(self.inputs, self.weights))
            if step.wrt:
                self._backwards, self.gradients = record(lambda: pull(self.cotangent))

    def run(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, complex, Pull]:
        call = object()

        def forwards() -> None:
            self.inputs.copy_(inputs, non_blocking=True)
            self.weights.copy_(weights, non_blocking=True)
            self._forwards()

        def pull(cotangent: Tensor) -> Gradients:
            with self._lock:
                if self._latest is not call:
                    forwards()
                self._latest = None  # the backward pass uses the state up
                self.cotangent.copy_(cotangent.detach(), non_blocking=True)
                self._backwards()
                return _moved(self.gradients, inputs.device, copy=True)

        with self._lock:
            self._latest = call
            forwards()
            return self.outputs.to(inputs.device, copy=True), self.total.item(), pull


def wide_type(inputs: Tensor) -> torch.dtype:
    return torch.complex128 if inputs.is_complex() else torch.float64


def _moved(gradients: Gradients, device: torch.device, copy: bool) -> Gradients:
    by_inputs, by_weights = (None if each is None else each.to(device, copy=copy) for each in gradients)
    return by_inputs, by_weights
