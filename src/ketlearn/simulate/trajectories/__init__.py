"""Noise and measurements as a mean over random pure states."""
