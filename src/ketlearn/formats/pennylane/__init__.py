"""Circuits from and to PennyLane."""

from ketlearn.extras import require_extra

require_extra("pennylane", "A PennyLane circuit")

from ketlearn.formats.pennylane.observables import readout_from_pennylane
from ketlearn.formats.pennylane.reader import from_pennylane
from ketlearn.formats.pennylane.writer import to_pennylane

__all__ = ["from_pennylane", "readout_from_pennylane", "to_pennylane"]
