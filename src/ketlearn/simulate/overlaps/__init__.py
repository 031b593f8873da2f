"""Matrices of overlaps between the states of many rows, from which kernels are made."""
