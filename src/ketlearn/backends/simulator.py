"""The simulator's settings."""

import re
from dataclasses import dataclass

import numpy as np

from ketlearn import schema
from ketlearn.backends.noise.channels import Channel
from ketlearn.backends.noise.model import NoiseModel
from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Resolved
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.extras import require_extra
from ketlearn.runtime.streams import stream
from ketlearn.simulate.density.noisy import Measured, Noisy
from ketlearn.simulate.planner import Planner
from ketlearn.simulate.protocol import Runner
from ketlearn.transforms.measurement import refuse_state
from ketlearn.transforms.shots import frequencies, sampling_runner

MOST_SHOTS = 10**15  # counts stay exact in double precision


@dataclass(frozen=True)
class Simulator:
    """Run circuits on this machine, in "double" or "single" precision.

    With `shots`, outputs are sampled as a device's would be, and gradients come from parameter shifts. Each
    compiled function has its own random stream, which `seed` starts. `noise` is a `NoiseModel`, or a
    `Channel` to follow every gate; noisy circuits run as density matrices, always in double precision.
    `device` is "cpu" or, for exact simulation on an NVIDIA GPU, "cuda" or "cuda:N".
    """

    shots: int | None = None
    noise: NoiseModel | Channel | None = None
    precision: str = "double"
    device: str = "cpu"
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("double", "single"):
            raise KetlearnError(f"precision must be 'double' or 'single', not {self.precision!r}.")
        if self.shots is not None and whole_number(self.shots, "shots", 1) > MOST_SHOTS:
            raise LimitError(f"shots may be {MOST_SHOTS:.0e} at most; shots=None gives exact values.")
        if self.seed is not None:
            whole_number(self.seed, "seed")
        if not isinstance(self.noise, NoiseModel | Channel | None):
            raise KetlearnError(
                f"noise must be a ketlearn NoiseModel or Channel, such as Channel.depolarizing(0.01), "
                f"not {type(self.noise).__module__}.{type(self.noise).__name__}."
            )
        if not isinstance(self.device, str) or not re.fullmatch("cpu|cuda(:[0-9]+)?", self.device):
            raise KetlearnError(f"device must be the string 'cpu', 'cuda' or 'cuda:N', not {self.device!r}.")
        if self.device != "cpu" and not self.exact:
            refused = "noise" if self.shots is None else "shots"
            raise KetlearnError(f"A GPU runs only exact simulation; with {refused}, use device='cpu'.")

    @property
    def exact(self) -> bool:
        return self.shots is None and self.noise is None

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        if self.device != "cpu":
            require_extra("gpu", "Simulating on a GPU (Linux only)")
            from ketlearn.simulate.statevector.cuda.runner import DeviceRunner

            return DeviceRunner(circuit, readout, self.precision, self.device)
        if self.exact:
            return Planner(circuit, readout, self.precision)
        noisy, measured = Noisy(circuit, {}, {}), refuse_state(readout)
        if self.noise is not None:
            model = NoiseModel().after(self.noise) if isinstance(self.noise, Channel) else self.noise
            noisy, measured = model.attach(circuit, measured)
        if self.shots is None:
            return self._plan(noisy, measured)
        return sampling_runner(noisy, measured, self._plan, self.shots, stream(self.seed))

    def sample_probabilities(self, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The share of this simulator's shots in which each of some separate events happens."""
        return chances if self.shots is None else frequencies(chances, self.shots, rng)

    def _plan(self, noisy: Noisy, readout: Measured) -> Runner:
        if self.noise is None:
            return Planner(noisy.circuit, readout, self.precision)
        from ketlearn.simulate.density.runner import DensityRunner

        return DensityRunner(noisy, readout, noisy.circuit)


def on_gpu(backend: object) -> bool:
    return isinstance(backend, Simulator) and backend.device != "cpu"


schema.declare(
    Simulator,
    settings={
        "shots": schema.NONE | schema.COUNT,
        "noise": schema.NONE | schema.instance(NoiseModel, Channel),
        "precision": schema.TEXT,
        "device": schema.TEXT,
        "seed": schema.SEED,
    },
)
