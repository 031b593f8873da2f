"""Circuits from and to Qiskit. Qubit q stays qubit q; only the indices of states and matrices reverse."""

from ketlearn.extras import require_extra

require_extra("qiskit", "A Qiskit circuit")

from ketlearn.formats.qiskit.observables import readout_from_qiskit
from ketlearn.formats.qiskit.reader import from_qiskit
from ketlearn.formats.qiskit.writer import to_qiskit

__all__ = ["from_qiskit", "readout_from_qiskit", "to_qiskit"]
