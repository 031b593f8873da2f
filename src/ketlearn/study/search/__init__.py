"""What comparisons and benchmarks share: one catalogue of models, one executor and one ledger."""
