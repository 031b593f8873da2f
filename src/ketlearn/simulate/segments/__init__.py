"""A circuit as a chain of links: stretches of gates, dense matrices, evolutions and measurements."""
