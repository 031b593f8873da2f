"""The compiled interpreter of state-vector programs. `program` describes what it reads."""
