"""Circuits as plain data: gates, symbolic angles, readouts and templates."""
