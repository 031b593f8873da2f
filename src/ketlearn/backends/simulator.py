"""The simulator's settings."""

from dataclasses import dataclass
from typing import Any

from ketlearn.backends.protocol import Runner
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Resolved
from ketlearn.engine.planner import Planner
from ketlearn.errors import KetlearnError


@dataclass(frozen=True)
class Simulator:
    """Run circuits on this machine, in "double" or "single" precision."""

    shots: int | None = None
    noise: Any = None
    precision: str = "double"
    device: str = "cpu"
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("double", "single"):
            raise KetlearnError(f"precision must be 'double' or 'single', not {self.precision!r}.")

    @property
    def exact(self) -> bool:
        return self.shots is None and self.noise is None

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        if not self.exact or self.device != "cpu":
            raise KetlearnError("Shots, noise and GPUs are not supported.")
        return Planner(circuit, readout, self.precision)
