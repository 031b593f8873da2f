"""Did the quantum model help? Trials, their statistics and the verdict."""
