"""What the studies share: one catalogue of models, one way to fit them, one executor and one ledger."""
