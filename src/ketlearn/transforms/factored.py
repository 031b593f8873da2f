"""Overlaps as a product, with the cheapest method for each unconnected part of the circuit."""

from functools import cached_property

import numpy as np

from ketlearn.circuit.readouts import Overlap, State
from ketlearn.simulate import planner
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Pull, Runner
from ketlearn.simulate.structure import components, without_shared_tail


def factored(request: Request, plan: Plan) -> Runner:
    """Other readouts pass through. Its runners are cached, so `plan` must be the simulator's exact one."""
    if not isinstance(request.readout, Overlap):
        return plan(request)
    return planner.shared(request, lambda: Factored(request, plan))


class Factored(Runner):
    """The whole state is planned only if something asks for it, as a wrapper round this runner may."""

    def __init__(self, request: Request, plan: Plan) -> None:
        from ketlearn.simulate.overlaps.states import StateVectors

        self.request, self.plan, factors = request.about(request.circuit.copy(), State()), plan, []
        every = [part for _, part in components(without_shared_tail(request.circuit))]
        parts = [part for part in every if part.operations] or every[:1]
        for method in planner.covering(request):
            own, parts = method.factors(request, parts, plan)
            factors += own
        dense = [StateVectors(part, plan(request.about(part, State()))) for part in parts]
        self.overlaps = [*dense, *factors][0].product([*dense, *factors])
        self.held_bytes = sum(each.runner.held_bytes for each in dense) + 2000 * len(
            request.circuit.operations
        )

    @cached_property
    def _whole(self) -> Runner:
        return self.plan(self.request)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._whole.forward(inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        return self._whole.vjp(inputs, weights, wrt)
