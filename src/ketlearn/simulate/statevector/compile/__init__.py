"""From a circuit's steps to the flat tables of `program`."""
