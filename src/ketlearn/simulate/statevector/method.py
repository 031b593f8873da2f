"""The methods that use state vectors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs, State
from ketlearn.circuit.steps import members
from ketlearn.errors import LimitError
from ketlearn.extras import require_extra
from ketlearn.simulate.method import Executable, Method, Plan, narrowest
from ketlearn.simulate.request import Request
from ketlearn.simulate.statevector import matrix, middle
from ketlearn.simulate.statevector.bundle import Bundle, can_bundle
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Parities, Reader
from ketlearn.simulate.statevector.cones import LightCones, is_wide_projector
from ketlearn.simulate.statevector.linked import MOST_AMPLITUDES
from ketlearn.simulate.statevector.registers import Registers, best_registers
from ketlearn.simulate.statevector.starts import Started, state_vector
from ketlearn.simulate.statevector.whole import StateVector

if TYPE_CHECKING:
    from ketlearn.simulate.overlaps.tiles import Factor

LEAST_SPLIT_BITS = 7
LEAST_SPARED_SHARE = 0.1  # of one state vector's work, for two registers to be worth planning
MOST_SPLIT_PROBS = 8  # qubits whose outcomes are worth reading as products


class WholeState(Method):
    name, option = StateVector.name, "statevector"

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[StateVector | Started]:
        return [state_vector(request.body, reader_for(request), request.dtype)]


class ClosingMatrix(Method):
    name, option = matrix.MatrixBlock.name, "statevector"

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        body, ways = request.body, list[Executable]()
        if request.circuit.n_inputs and len(qubits := members(body.qubits())) <= matrix.MOST_QUBITS:
            block = body, qubits, matrix.block_start(body), reader_for(request)
            ways += [matrix.MatrixBlock(*block, request.dtype)] if matrix.may_pay(*block[:3]) else []
            ways += [middle.CarriedBack(*block, request.dtype)] if middle.may_pay(*block) else []
        if not ways:
            raise LimitError("No deep, narrow block follows the last input.")
        return ways


class TwoRegisters(Method):
    name, option = Registers.name, "statevector"

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        narrowest(rivals, LEAST_SPLIT_BITS)
        body, whole = request.body, [way for way in rivals if isinstance(way, StateVector)]
        if not whole or 2 << body.qubits().bit_count() > MOST_AMPLITUDES:
            raise LimitError("It is for a state vector that starts from zeros and fits the cache.")
        spared, masks = best_registers(body.steps)
        if spared <= LEAST_SPARED_SHARE * whole[0].rotations.work:
            raise LimitError("No two groups of qubits do much before they meet.")
        return [Registers(body.steps, masks, whole[0].reader, request.dtype)]


class SeparateCones(Method):
    name, option, readouts = LightCones.name, "statevector", (tuple, Probs)

    def plan(self, request: Request, rivals: Sequence[Executable]) -> list[Executable]:
        cones = _cones(request, rivals)
        return [cones, Bundle(cones)] if can_bundle(cones) else [cones]


class OnGpu(Method):
    """It plans as the CPU does, and moves the programs to the device."""

    name, option, device = "state vectors on a GPU", "statevector", "cuda"

    def plan(self, request: Request, rivals: Sequence[Executable]) -> Sequence[Executable]:
        require_extra("gpu", "Simulating on a GPU (Linux only)")
        from ketlearn.simulate.statevector.cuda.runner import moved

        ways: list[StateVector | Started | LightCones] = []
        try:
            ways += WholeState().plan(request, ways)
        except LimitError as refusal:
            reason = f"{refusal} Try device='cpu'."
        with suppress(LimitError):
            ways.append(_cones(request, ways))
        if not ways:
            raise LimitError(reason)
        return moved(request, ways)

    def factors(
        self, request: Request, parts: list[Circuit], plan: Plan
    ) -> tuple[list[Factor], list[Circuit]]:
        runners = [plan(request.about(part, State())) for part in parts]
        from ketlearn.simulate.statevector.cuda.overlaps import DeviceStates

        return [DeviceStates(*each, request.device) for each in zip(parts, runners, strict=True)], []


def reader_for(request: Request) -> Reader:
    readout = request.readout
    if isinstance(readout, State):
        return Amplitudes(range(request.circuit.n_qubits))
    if isinstance(readout, Probs):
        qubits = readout.qubits or ()
        return Parities([1 << q for q in qubits], 1 << len(qubits))
    if any(is_wide_projector(term) for column in readout for term in column.terms):
        raise LimitError("A projector on many qubits is read from its own light cone.")
    return Expectations(readout)


def _cones(request: Request, rivals: Sequence[Executable]) -> LightCones:
    bits = narrowest(rivals, LEAST_SPLIT_BITS)
    if not (observables := request.observables(MOST_SPLIT_PROBS)):
        raise LimitError("Too many qubits are read together.")
    is_whole = bits < inf and len(observables) == 1 and _is_one_factor(observables[0])
    if is_whole or (cones := LightCones(request.body, observables, request.dtype)).bits >= bits:
        raise LimitError("One of them is as wide as the whole.")
    return cones


def _is_one_factor(observable: Observable) -> bool:
    return len(observable.terms) == 1 and observable.support.bit_count() == 1
