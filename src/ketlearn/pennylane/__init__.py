"""The PennyLane device `qml.device("ketlearn.qubit")`, and `jit` for its QNodes."""

from ketlearn.extras import require_extra

require_extra("pennylane", "The ketlearn.qubit device")

from ketlearn.pennylane.device import KetlearnDevice
from ketlearn.pennylane.jitted import jit

__all__ = ["KetlearnDevice", "jit"]
