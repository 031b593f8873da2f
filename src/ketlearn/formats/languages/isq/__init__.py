"""The isQ language, read without its compiler, and written."""

from ketlearn.formats.languages.isq.program import from_isq
from ketlearn.formats.languages.isq.writer import to_isq

__all__ = ["from_isq", "to_isq"]
