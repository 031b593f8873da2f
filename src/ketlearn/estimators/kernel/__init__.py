"""Machines on a quantum kernel."""
