"""The planner and the compiled kernels that run its plans."""
