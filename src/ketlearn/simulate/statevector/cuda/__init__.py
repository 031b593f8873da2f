"""The planner's programs on an NVIDIA GPU. Needs the `gpu` extra."""
