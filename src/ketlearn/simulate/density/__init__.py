"""Noisy circuits, exactly: a density matrix as its real coefficients on the Pauli strings."""
