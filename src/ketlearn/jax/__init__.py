"""Circuits as JAX functions. Needs the `jax` extra."""

from ketlearn.extras import require_extra

require_extra("jax", "ketlearn.jax")

from ketlearn.jax.function import compile, run

__all__ = ["compile", "run"]
