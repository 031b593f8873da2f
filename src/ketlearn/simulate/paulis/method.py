"""Pauli propagation as one of the planner's methods. The rest of this folder loads on first use."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf

from ketlearn.circuit.readouts import Probs
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import memory_limit
from ketlearn.simulate.method import Executable, Method, Postponed, narrowest
from ketlearn.simulate.request import Request

LEAST_BITS = 14  # a smaller state is never worth planning for
# Nor is a row of fewer cycles for each operation: without a tolerance, when the search seldom succeeds, and with one.
LEAST_CYCLES = 1e5, 1e3
LONG_CALL_CYCLES = 2e8  # but a call of many rows is, past this
EXACT_SLOTS, LAST_RESORT_SLOTS = 2**18, 2**20
MOST_TABLE_BYTES = 2**28
PLANNING_SHARE = (
    0.5  # an exact search may take so much of the best rival's time for one row, or of a long call
)


class PauliPropagation(Method):
    name, readouts, noise, dynamic = "Pauli propagation", (tuple, Probs), (False, True), True

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_BITS)
        sure = [way for way in rivals if way.differentiable and not way.may_give_up]
        sure = [way for way in sure if way.state_bytes <= memory_limit()]
        cycles = min((way.cost(1) for way in sure), default=inf)
        size = len(request.circuit.operations)
        if cycles < LEAST_CYCLES[request.tolerance is not None] * size:
            long_call = max(LONG_CALL_CYCLES, LEAST_CYCLES[0] * size)
            raise Postponed(long_call, partial(self._ways, request, sure, long_call))
        return self._ways(request, sure, cycles)

    def _ways(self, request: Request, sure: list[Executable], cycles: float) -> list[Executable]:
        from ketlearn.simulate.paulis.graph import table_bytes
        from ketlearn.simulate.paulis.program import Program
        from ketlearn.simulate.paulis.runner import Exact, Tightening

        may_drop = request.tolerance is not None
        program = Program(request, inf if may_drop else PLANNING_SHARE * cycles)
        slots = EXACT_SLOTS if sure or may_drop else LAST_RESORT_SLOTS
        while table_bytes(program, slots) > MOST_TABLE_BYTES:
            slots //= 2
        ways: list[Executable] = []
        try:
            ways.append(
                folded := Exact(program, program.folded, request.dtype, slots, PLANNING_SHARE * cycles)
            )
        except LimitError:
            if not may_drop:
                raise
        if ways and request.circuit.n_inputs and not program.reuploads:
            # One propagation for all rows has more strings, and pays only if they are fewer than these moves.
            slots = min(slots, 1 << max(graph.n_moves for graph in folded.graphs).bit_length())
            with suppress(LimitError):
                ways.append(Exact(program, program.shared, request.dtype, slots, PLANNING_SHARE * cycles))
        if request.tolerance is not None:
            ways.append(Tightening(program, request.dtype, request.tolerance, sure + ways))
        return ways
