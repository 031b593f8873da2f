"""Trajectories as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence

from ketlearn.circuit.readouts import Probs
from ketlearn.errors import LimitError
from ketlearn.simulate.method import Executable, Method
from ketlearn.simulate.request import Request

LEAST_CYCLES = 2e6  # for a row, however small its states


class Trajectories(Method):
    name, readouts, noise, dynamic = "trajectories", (tuple, Probs), (False, True), True

    def obstacle(self, request: Request) -> str:
        if request.channels is None and not request.circuit.is_dynamic:
            return "Nothing in the circuit is random."
        return super().obstacle(request)

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        if request.tolerance is None:
            raise LimitError("They are a random sample, and need Simulator(tolerance=...).")
        if any(not way.may_give_up and way.cost(1) - way.cost(0) < LEAST_CYCLES for way in rivals):
            raise LimitError("Another method takes less than a few of them.")
        from ketlearn.simulate.trajectories.runner import TrajectoryRunner

        return [TrajectoryRunner(request, request.tolerance)]
