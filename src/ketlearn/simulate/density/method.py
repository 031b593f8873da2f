"""Density matrices as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence

from ketlearn.circuit.operations import DENSE
from ketlearn.circuit.readouts import Probs, State
from ketlearn.errors import LimitError
from ketlearn.simulate.method import Executable, Method, narrowest
from ketlearn.simulate.request import Request

LEAST_LIVE_BITS = 14  # from here, density matrices of the live qubits may be smaller than one state
MOST_BITS = 24


class DensityMatrices(Method):
    name, readouts, noise, dynamic = "density matrices", (tuple, Probs), (False, True), True

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        assert not isinstance(request.readout, State)
        is_pure = request.channels is None and not request.circuit.is_dynamic
        bits = int(min(narrowest(rivals, LEAST_LIVE_BITS * is_pure), MOST_BITS))
        for op in request.circuit.operations:
            if op.name in DENSE and (obstacle := op.obstacle_to_steps()):
                raise LimitError(obstacle)
        from ketlearn.simulate.density.dynamic import rewired
        from ketlearn.simulate.density.live import LiveQubits
        from ketlearn.simulate.density.runner import DensityRunner

        if is_pure:
            return [LiveQubits(request.circuit, request.body, request.readout, request.dtype, bits)]
        question = request.noisy, request.readout
        return [
            DensityRunner(*(rewired(*question) if request.circuit.is_dynamic else question), request.dtype)
        ]
