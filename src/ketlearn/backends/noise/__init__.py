"""Channels, and the models that attach them to a circuit's gates."""
