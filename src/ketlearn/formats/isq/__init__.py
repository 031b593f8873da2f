"""The isQ language, read without its compiler, and written."""

from ketlearn.formats.isq.program import from_isq
from ketlearn.formats.isq.writer import to_isq

__all__ = ["from_isq", "to_isq"]
