"""The PennyLane device `qml.device("ketlearn.qubit")`."""

from ketlearn.extras import require_extra

require_extra("pennylane", "The ketlearn.qubit device")

from ketlearn.pennylane.device import KetlearnDevice

__all__ = ["KetlearnDevice"]
