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
LEAST_UNREAD_BITS = 8  # with fewer, the probabilities are nearly as large as the state


class MatrixProductStates(Method):
    name, option, readouts, truncates = "matrix product states", "mps", (tuple, Probs, Overlap), True
    draws = True

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        bits, readout = narrowest(rivals, LEAST_CHAIN_BITS), request.readout
        least = LEAST_CYCLES * request.circuit.n_qubits
        if any(rival.bits is None and rival.cost(1) - rival.cost(0) <= least for rival in rivals):
            raise LimitError("Another method takes less than they do at any bond.")
        if request.body.starts:
            raise LimitError("They cannot start from amplitudes().")
        from ketlearn.simulate.mps.expectations import ChainRunner
        from ketlearn.simulate.mps.probabilities import ChainProbabilities
        from ketlearn.simulate.mps.sampling import ChainSamples

        if isinstance(readout, tuple):
            return [ChainRunner(request.circuit, readout, request.wish.max_bond, request.dtype)]
        assert isinstance(readout, Probs)
        if request.draws:
            return [ChainSamples(request.circuit, readout.qubits or (), request.dtype)]
        if not readout.qubits or len(readout.qubits) + LEAST_UNREAD_BITS > bits:
            raise LimitError("Too many qubits are read together.")
        return [ChainProbabilities(request.circuit, readout.qubits, request.dtype)]

    def factors(
        self, request: Request, parts: list[Circuit], plan: Plan
    ) -> tuple[list[Factor], list[Circuit]]:
        from ketlearn.simulate.mps.overlaps import chain_factors

        return chain_factors(parts, *request.wish)
