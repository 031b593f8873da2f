"""Circuits as plain data: gates, symbolic angles, readouts and templates."""

from ketlearn.circuit import ansatze, feature_maps

__all__ = ["ansatze", "feature_maps"]
