"""Where a circuit runs, behind one small protocol."""
