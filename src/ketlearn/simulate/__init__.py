"""The planner, and the methods among which it chooses: one folder for each."""
