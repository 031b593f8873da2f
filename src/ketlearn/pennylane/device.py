"""The engine behind PennyLane's device interface."""

from dataclasses import replace
from typing import Any

import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.math import Interface

from ketlearn.backends.simulator import Simulator
from ketlearn.pennylane.job import TapeRun
from ketlearn.pennylane.preprocessing import NAME, prepare
from ketlearn.runtime.streams import stream


@simulator_tracking
@single_tape_support
class KetlearnDevice(Device):
    """A state-vector simulator with broadcasting and adjoint gradients.

    Each circuit structure is planned once and reused while only its numbers change.
    `seed` fixes the samples drawn with shots. `precision` is "double" or "single".
    """

    name = NAME

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = None, precision: str = "double"
    ) -> None:
        super().__init__(wires, shots)
        self._backend = Simulator(precision=precision)
        self._rng = stream(seed)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        if circuit is not None and (
            circuit.shots or any(isinstance(m.obs, qml.SparseHamiltonian) for m in circuit.measurements)
        ):
            return False
        first_order = execution_config.derivative_order == 1
        return first_order and execution_config.gradient_method in ("best", "adjoint", "device")

    supports_vjp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.mcm_config.mcm_method not in (None, "deferred"):
            raise DeviceError(f"mcm_method={config.mcm_config.mcm_method!r} is not supported on {NAME}.")
        if config.use_device_gradient or not self.supports_derivatives(config, circuit):
            return config
        # A QNode asks for whole Jacobians by default, which cost one pass for each output and cannot be
        # broadcast. JAX is left the choice, since its forward mode cannot use vector-Jacobian products.
        by_choice = config.interface in (Interface.JAX, Interface.JAX_JIT)
        return replace(
            config,
            gradient_method="adjoint",
            use_device_gradient=True,
            use_device_jacobian_product=bool(config.use_device_jacobian_product) or not by_choice,
            grad_on_execution=False,
            convert_to_numpy=config.interface is not Interface.TORCH,  # it would rebuild every operator
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        return qml.CompilePipeline(prepare(wires=self.wires, config=execution_config or ExecutionConfig()))

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(TapeRun(tape, self._backend).results(self._rng) for tape in circuits)

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(TapeRun(tape, self._backend).jacobian() for tape in circuits)

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(
            TapeRun(tape, self._backend).vjp(dy) for tape, dy in zip(circuits, cotangents, strict=True)
        )
