"""Answering a request by way of other requests: shifts, shots and mended angles."""
