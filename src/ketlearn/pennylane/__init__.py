"""The PennyLane device `qml.device("ketlearn.qubit")`."""

from ketlearn.pennylane.device import KetlearnDevice

__all__ = ["KetlearnDevice"]
