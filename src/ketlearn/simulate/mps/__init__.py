"""Matrix product states: wide circuits that hold little entanglement."""
