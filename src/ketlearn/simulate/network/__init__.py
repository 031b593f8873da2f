"""Expectation values as networks of small tensors, contracted in a cheap order."""
