"""State vectors: `compile` writes a circuit as a program, which `cpu` or `cuda` runs."""
