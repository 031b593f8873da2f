"""Ending a circuit with the measurement that its readout stands for."""

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs, Readout, resolve
from ketlearn.circuit.steps import members
from ketlearn.errors import KetlearnError
from ketlearn.simulate.structure import axes


def measuring(circuit: Circuit, readout: Readout) -> Circuit:
    """A copy whose measured bits give the readout: a 0 stands for +1 of that qubit's X, Y or Z."""
    ended, (resolved, _) = circuit.copy(), resolve(readout, circuit)
    if isinstance(resolved, Probs):
        ended.measured = list(resolved.qubits or ())
        return ended
    assert isinstance(resolved, tuple)  # a model never reads State()
    terms = [term for column in resolved for term in column.terms if term.coefficient]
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
    ended.measured = members(x | z)
    return ended
