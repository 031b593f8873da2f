"""The search protocol of the field's benchmark paper."""
