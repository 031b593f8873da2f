"""Circuits that keep the number of ones, in C(n, k) amplitudes."""
