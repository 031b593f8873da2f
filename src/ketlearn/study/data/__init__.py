"""A table as a learning problem: its target, metric, preparation and splits."""
