"""Ending a circuit with the measurement that its readout stands for."""

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Combination, Probs, Readout, State, resolve
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.simulate.structure import axes


def measuring(circuit: Circuit, readout: Readout) -> Circuit:
    """A copy whose measured bits give the readout: a 0 stands for +1 of that qubit's X, Y or Z."""
    ended, (resolved, _) = circuit.copy(), resolve(readout, circuit)
    if isinstance(resolved, Probs):
        ended.measured = [wire for wire in resolved.qubits or () if wire < FIRST_BIT]
        return ended
    assert not isinstance(resolved, State)  # a model never reads it
    terms = [
        term
        for part in (resolved.parts if isinstance(resolved, Combination) else resolved)
        for term in (
            part.terms if isinstance(part, Observable) else [Term(1.0, z=mask_of(part.qubits or ()))]
        )
        if dependence(term.coefficient) or term.coefficient
    ]
    x, z = axes(terms)
    if any(axes([term]) != (x & term.support, z & term.support) for term in terms):
        raise KetlearnError(
            "The readout needs a qubit in more than one basis, so no single measurement gives it. "
            "Pass measure=False, and add the measurements yourself."
        )
    for q in members(x & z):
        ended.sdg(q)
    for q in members(x):
        ended.h(q)
    ended.measured = [wire for wire in members(x | z) if wire < FIRST_BIT]
    return ended
