"""Quantum kernels: Gram matrices, their training and their diagnosis."""
