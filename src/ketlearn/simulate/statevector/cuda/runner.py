"""A runner for exact simulation on a GPU, for arrays or for tensors that stay where they are."""

import cmath
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.arguments import check_angles, checked_inputs
from ketlearn.circuit.checks import numeric
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import State
from ketlearn.circuit.rows import weights_of
from ketlearn.errors import LimitError, NotFiniteError
from ketlearn.runtime.memory import size_text
from ketlearn.runtime.tensors import as_array, as_tensor
from ketlearn.simulate import runner
from ketlearn.simulate.method import Executable
from ketlearn.simulate.request import Request
from ketlearn.simulate.statevector.cones import LightCones
from ketlearn.simulate.statevector.cuda import device as gpu
from ketlearn.simulate.statevector.cuda.angles import Gradients
from ketlearn.simulate.statevector.cuda.cones import DeviceCones
from ketlearn.simulate.statevector.cuda.replay import Replays, Step, wide_type
from ketlearn.simulate.statevector.cuda.starts import DeviceStarted
from ketlearn.simulate.statevector.cuda.whole import DeviceStateVector, Pull
from ketlearn.simulate.statevector.starts import Started
from ketlearn.simulate.statevector.whole import StateVector

OnDevice = DeviceStateVector | DeviceStarted | DeviceCones


def moved(request: Request, ways: Sequence[StateVector | Started | LightCones]) -> list["DeviceRunner"]:
    """Those whose states fit on the device. They share one store of recordings."""
    device = gpu.find_device(request.device)
    replays, limit = Replays(device), gpu.total_bytes(device)
    runners = [DeviceRunner(request, way.name, _moved(way, device), replays) for way in ways]
    least = min((each.method for each in runners), key=lambda method: method.bits)
    if least.state_bytes > limit:
        raise LimitError(
            f"The state of the {least.bits} entangled qubits that the readout sees would need "
            f"{size_text(least.state_bytes)} of GPU memory, of {size_text(limit)}. Matrix product states "
            "are not covered on a GPU; with little entanglement, the CPU can use them."
        )
    return [each for each in runners if each.method.state_bytes <= limit]


def _moved(method: StateVector | Started | LightCones, device: torch.device) -> OnDevice:
    if isinstance(method, LightCones):
        return DeviceCones(method, [_moved(part, device) for part in method.parts], device)
    return DeviceStarted(method, device) if isinstance(method, Started) else DeviceStateVector(method, device)


class DeviceRunner(Executable):
    """It cuts the rows to fit the device."""

    takes_tensors = True

    def __init__(self, request: Request, name: str, method: OnDevice, replays: Replays) -> None:
        self.circuit, self.columns, self.name = request.circuit, request.columns, name
        self.method, self.replays, self.device = method, replays, replays.device
        real = torch.float32 if request.precision == "single" else torch.float64
        self.dtype = real.to_complex() if isinstance(request.readout, State) else real

    def cost(self, rows: int) -> float:
        return self.method.cost(rows)

    def explain(self, rows: int = runner.ROWS_EXPLAINED) -> str:
        return f"On {gpu.describe(self.device)}. {self.method.explain()}"

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, runner.Pull]:
        outputs, pull_tensors = self.on_tensors(as_tensor(inputs), as_tensor(weights), wrt)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, ...]:
            pairs = zip(pull_tensors(as_tensor(cotangent)), (inputs, weights), strict=True)
            return tuple(np.zeros(like.shape) if found is None else found.numpy() for found, like in pairs)

        return outputs.numpy(), pull

    def on_tensors(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        """As `vjp`, for unchecked values in tensors of the right shapes. A gradient not in `wrt` is None.

        Results are where the inputs are. Inputs that are elsewhere come to the device a batch at a time.
        """
        inputs, weights = inputs.detach(), weights.detach()
        if inputs.is_complex() or weights.is_complex():
            self._check_values(inputs, weights)
        rows, method = len(inputs), self.method

        def cut(backward: bool) -> list[slice]:
            row_bytes = method.row_bytes(backward) + 32 * (inputs.shape[1] + weights.shape[-1])
            return gpu.batches(rows, row_bytes, self.device, "One row's gradient" if backward else "One row")

        def run(own_inputs: Tensor, own_weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
            outputs, total, pull = self.replays.run(Step(method, self.dtype, wrt), own_inputs, own_weights)
            if not cmath.isfinite(total):  # a sum that merely overflows raises nothing
                self._check_values(inputs, weights)
                if not outputs.isfinite().all():
                    raise NotFiniteError("An angle is NaN or infinite.")
            return outputs, pull

        if len(cut(wrt != 0)) == 1:
            return run(inputs, weights, wrt)
        if inputs.is_cuda:
            gpu.room_for(rows * self.columns * self.dtype.itemsize, inputs.device, "The output")
        outputs = inputs.new_empty((rows, self.columns), dtype=self.dtype)
        for batch in cut(False):
            outputs[batch] = run(inputs[batch], weights_of(batch, weights), 0)[0]

        def pull(cotangent: Tensor) -> Gradients:
            by_inputs = torch.zeros_like(inputs, dtype=wide_type(inputs)) if wrt & ON_INPUTS else None
            by_weights = inputs.new_zeros(weights.shape, dtype=torch.float64) if wrt & ON_WEIGHTS else None
            for batch in cut(True):
                _, pull_batch = run(inputs[batch], weights_of(batch, weights), wrt)
                of_inputs, of_weights = pull_batch(cotangent[batch])
                if by_inputs is not None and of_inputs is not None:
                    by_inputs[batch] = of_inputs
                if by_weights is not None:
                    weights_of(batch, by_weights).add_(of_weights)
            return by_inputs, by_weights

        return outputs, pull

    def _check_values(self, inputs: Tensor, weights: Tensor) -> None:
        """The host's checks, which name the row and the cause."""
        flat = numeric(as_array(weights), "weights", finite=True)
        check_angles(self.circuit, checked_inputs(self.circuit, as_array(inputs)), flat)
