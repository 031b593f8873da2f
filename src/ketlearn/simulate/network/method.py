"""Tensor networks as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence
from functools import partial
from math import inf

from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs
from ketlearn.errors import LimitError
from ketlearn.runtime.lanes import DOUBLES
from ketlearn.runtime.memory import memory_limit
from ketlearn.simulate.method import Executable, Method, Postponed, narrowest
from ketlearn.simulate.request import Request

LEAST_BITS = 14  # a smaller state is never dearer
MOST_PROBS = 3  # qubits whose outcomes are each worth a network
PLANNING_CYCLES = 4e5  # for each step and term
MOST_STEPS, MOST_STEPS_EACH = 50_000, 5000  # in the light cones of all terms, and of one


class TensorNetworks(Method):
    name, readouts = "tensor networks", (tuple, Probs)

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_BITS)
        if not (observables := request.observables(MOST_PROBS)):
            raise LimitError("Too many qubits are read together.")
        if request.body.starts:
            raise LimitError("It does not cover amplitudes().")
        steps = min(len(request.body.steps) * sum(len(each.terms) for each in observables), MOST_STEPS)
        able = [way for way in rivals if way.differentiable and way.state_bytes <= memory_limit()]
        ways = partial(self._ways, request, observables, able)
        if able:
            raise Postponed(PLANNING_CYCLES * steps, ways)
        return ways()

    def _ways(
        self, request: Request, observables: Sequence[Observable], rivals: Sequence[Executable]
    ) -> list[Executable]:
        from ketlearn.simulate.network.runner import Networks

        cycles = min((way.cost(DOUBLES) for way in rivals if not way.may_give_up), default=inf)
        return [Networks(self.name, request, observables, cycles)]
