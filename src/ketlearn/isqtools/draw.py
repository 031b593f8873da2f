"""Circuits drawn with matplotlib."""

from typing import Any

from ketlearn.errors import KetlearnError
from ketlearn.formats.languages.qcis import from_qcis


class Drawer:
    """Draws QCIS on a new pyplot figure, kept as `fg`."""

    def __init__(self) -> None:
        self.fg: Any = None

    def plot(self, circuit: Any, **style: Any) -> None:
        """Draw QCIS text or an `IsqCircuit`. isqtools' style options are accepted and have no effect."""
        self.fg = from_qcis(getattr(circuit, "qcis", circuit)).draw()

    def save(self, filename: Any) -> None:
        """Write the last drawing, in the format that the name's suffix says."""
        if self.fg is None:
            raise KetlearnError("There is nothing to save; call plot() first.")
        self.fg.savefig(filename)
