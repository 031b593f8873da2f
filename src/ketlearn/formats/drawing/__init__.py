"""Circuits drawn as text and as matplotlib figures."""

from ketlearn.formats.drawing.figure import to_figure
from ketlearn.formats.drawing.text import to_text

__all__ = ["to_figure", "to_text"]
