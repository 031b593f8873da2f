"""A fixed number of ones as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence

from ketlearn.circuit.readouts import Probs
from ketlearn.errors import LimitError
from ketlearn.simulate.method import Executable, Method, narrowest
from ketlearn.simulate.ones.finding import find
from ketlearn.simulate.request import Request

LEAST_BITS = 10


class FixedOnes(Method):
    name, readouts = "a fixed number of ones", (tuple, Probs)
    draws, from_rows = True, False

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_BITS)
        if request.everything.starts:
            raise LimitError("It cannot start from amplitudes().")
        found = find(request.everything.steps, self.from_rows)
        from ketlearn.simulate.ones.runner import OnesRunner

        return [OnesRunner(self.name, found, request, list(rivals))]


class OnesFromRows(FixedOnes):
    """Its cost is known only at a call, which it then compares with its rivals'. So it is planned after them."""

    name, from_rows = "a number of ones that each row sets", True

    def obstacle(self, request: Request) -> str:
        return super().obstacle(request) if request.circuit.n_inputs else "There are no features."
