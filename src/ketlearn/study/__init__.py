"""Did the quantum model help? Fair comparisons with classical models, and their report."""
