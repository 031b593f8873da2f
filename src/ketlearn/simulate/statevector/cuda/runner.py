"""A runner for exact simulation on a GPU, for arrays or for tensors that stay where they are."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.arguments import check_angles, checked_inputs, numeric
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import Probs, Resolved, State
from ketlearn.circuit.rows import weights_of
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import size_text
from ketlearn.simulate.planner import ROWS_EXPLAINED, Planner
from ketlearn.simulate.statevector.cones import LightCones
from ketlearn.simulate.statevector.cpu.dispatch import NotFiniteError
from ketlearn.simulate.statevector.cuda import device as gpu
from ketlearn.simulate.statevector.cuda.angles import Gradients
from ketlearn.simulate.statevector.cuda.cones import DeviceCones
from ketlearn.simulate.statevector.cuda.replay import Replays, Step, wide_type
from ketlearn.simulate.statevector.cuda.starts import DeviceStarted
from ketlearn.simulate.statevector.cuda.whole import DeviceStateVector, Pull
from ketlearn.simulate.statevector.starts import Started
from ketlearn.simulate.statevector.whole import StateVector


class _Candidates(Planner):
    """The planner's methods, whether or not the host has the memory for them."""

    def _fits(self, bits: int) -> bool:
        return True


def _moved(method: StateVector | Started | LightCones, device: torch.device) -> Any:
    if isinstance(method, LightCones):
        return DeviceCones(method, [_moved(part, device) for part in method.parts], device)
    return DeviceStarted(method, device) if isinstance(method, Started) else DeviceStateVector(method, device)


class DeviceRunner:
    """It takes the cheapest of the planner's state-vector methods, and cuts the rows to fit the device."""

    def __init__(self, circuit: Circuit, readout: Resolved, precision: str, device: str) -> None:
        self.circuit, self.settings = circuit, (readout, precision, device)
        self.device = gpu.find_device(device)
        self.replays = Replays(self.device)
        real = torch.float32 if precision == "single" else torch.float64
        self.dtype = real.to_complex() if isinstance(readout, State) else real
        qubits = readout.qubits or () if isinstance(readout, Probs) else range(circuit.n_qubits)
        self.columns = len(readout) if isinstance(readout, tuple) else 1 << len(qubits)
        planned = _Candidates(circuit, readout, precision).methods
        methods = [
            _moved(m, self.device) for m in planned if isinstance(m, StateVector | Started | LightCones)
        ]
        limit = gpu.total_bytes(self.device)
        self.methods = [method for method in methods if method.state_bytes <= limit]
        if not self.methods:
            least = min(methods, key=lambda method: method.bits)
            raise LimitError(
                f"The state of the {least.bits} entangled qubits that the readout sees would need "
                f"{size_text(least.state_bytes)} of GPU memory, of {size_text(limit)}. Matrix product states "
                "are not covered on a GPU; with little entanglement, the CPU can use them."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceRunner, (self.circuit, *self.settings)

    def choose(self, rows: int) -> Any:
        return min(self.methods, key=lambda method: method.cost(rows))

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return f"On {gpu.describe(self.device)}. {self.choose(rows).explain()}"

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Callable[..., Any]]:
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
        rows, method = len(inputs), self.choose(len(inputs))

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
                of_inputs, of_weights = run(inputs[batch], weights_of(batch, weights), wrt)[1](
                    cotangent[batch]
                )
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


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float64)).numpy(force=True)


def as_tensor(array: np.ndarray) -> Tensor:
    """torch takes neither read-only arrays nor negative strides."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
