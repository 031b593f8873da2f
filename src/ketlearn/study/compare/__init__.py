"""Did the quantum model help? Trials and the verdict."""
