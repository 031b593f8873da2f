"""Running circuits on a Qiskit device."""
