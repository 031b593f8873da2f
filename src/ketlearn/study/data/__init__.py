"""A table as a learning problem: its target, metric, preparation and splits, and the statistics of their scores."""
