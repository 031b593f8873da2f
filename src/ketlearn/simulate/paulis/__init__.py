"""Pauli propagation: the readout, as a sum of Pauli strings, goes backwards through the circuit.

`program` lowers a request. `search` finds the strings that matter, `prune` keeps the work that reaches the first
state, and `replay` does that work on real numbers. `graph` drives those three, and `runner` decides how far to go.
"""
