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

LEAST_BITS = 14  # a smaller state is seldom dearer
MOST_PROBS = 3  # qubits whose outcomes are each worth a network
PLANNING_CYCLES = 4e5  # for each step that a term sees
MOST_PLANNING_CYCLES = 2e10  # since it refuses more steps


class TensorNetworks(Method):
    name, readouts = "tensor networks", (tuple, Probs)

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_BITS)
        if not (observables := request.observables(MOST_PROBS)):
            raise LimitError("Too many qubits are read together.")
        if request.body.starts:
            raise LimitError("It does not cover amplitudes().")
        terms = sum(len(each.terms) for each in observables)
        steps = len(request.body.steps) * (1 + terms) / 2  # one of many sees about half
        able = [way for way in rivals if way.differentiable and way.state_bytes <= memory_limit()]
        ways = partial(self._ways, request, observables, able)
        if able:
            raise Postponed(min(PLANNING_CYCLES * steps, MOST_PLANNING_CYCLES), ways)
        return ways()

    def _ways(
        self, request: Request, observables: Sequence[Observable], rivals: Sequence[Executable]
    ) -> list[Executable]:
        from ketlearn.simulate.network.planning import planned
        from ketlearn.simulate.network.runner import Networks

        cycles = min((way.cost(DOUBLES) for way in rivals if not way.may_give_up), default=inf)
        return [Networks(self.name, planned(request.body.steps, observables, cycles), request.dtype)]
