"""Matrix product states as one of the planner's methods. The rest of this folder loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Overlap, Probs
from ketlearn.errors import LimitError
from ketlearn.simulate.method import Executable, Method, Plan, narrowest
from ketlearn.simulate.request import Request

if TYPE_CHECKING:
    from ketlearn.simulate.overlaps.tiles import Factor

LEAST_CHAIN_BITS = 16
LEAST_CYCLES = 20_000  # for each qubit and row
MOST_PROBS = 8  # qubits whose outcomes are worth reading one by one


class MatrixProductStates(Method):
    name, option, readouts, truncates = "matrix product states", "mps", (tuple, Probs, Overlap), True

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_CHAIN_BITS)
        if any(
            r.bits is None and r.cost(1) - r.cost(0) <= LEAST_CYCLES * request.circuit.n_qubits
            for r in rivals
        ):
            raise LimitError("Another method takes less than they do at any bond.")
        if request.body.starts:
            raise LimitError("They cannot start from amplitudes().")
        if not (observables := request.observables(MOST_PROBS)):
            raise LimitError("Too many qubits are read together.")
        from ketlearn.simulate.mps.expectations import ChainRunner

        return [ChainRunner(request.circuit, observables, request.wish.max_bond, request.dtype)]

    def factors(
        self, request: Request, parts: list[Circuit], plan: Plan
    ) -> tuple[list[Factor], list[Circuit]]:
        from ketlearn.simulate.mps.overlaps import chain_factors

        return chain_factors(parts, *request.wish)
