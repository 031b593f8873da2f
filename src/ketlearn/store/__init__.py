"""Model files: plain data, written atomically."""
