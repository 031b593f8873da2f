"""Density matrices as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence

from ketlearn.circuit.readouts import Probs, State
from ketlearn.simulate.method import Executable, Method, narrowest
from ketlearn.simulate.request import Request

LEAST_LIVE_BITS = 14
MOST_BITS = 24


class DensityMatrices(Method):
    name, readouts, noise = "density matrices", (tuple, Probs), (False, True)

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        assert not isinstance(request.readout, State)
        bits = int(min(narrowest(rivals, LEAST_LIVE_BITS), MOST_BITS))
        from ketlearn.simulate.density.live import LiveQubits
        from ketlearn.simulate.density.runner import DensityRunner

        if request.channels is not None:
            return [DensityRunner(request.noisy, request.readout)]
        return [LiveQubits(request.circuit, request.body, request.readout, request.dtype, bits)]
