"""OpenQASM 2 and 3, read with the reference parser, and written."""

from ketlearn.formats.languages.qasm.statements import from_qasm
from ketlearn.formats.languages.qasm.writer import to_qasm

__all__ = ["from_qasm", "to_qasm"]
