"""The compiled interpreter of state-vector programs, and how its work is shared among threads."""
