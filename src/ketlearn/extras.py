"""The optional libraries, and the extra that installs each."""

from importlib.util import find_spec

from ketlearn.errors import MissingExtraError

MODULES = {
    "dask": ("distributed",),
    "gpu": ("torch", "triton"),
    "jax": ("jax",),
    "parquet": ("pyarrow",),
    "pennylane": ("pennylane",),
    "qiskit": ("qiskit",),
    "torch": ("torch",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose`, with the command that mends it, unless this extra's libraries are installed."""
    if missing := [name for name in MODULES[extra] if find_spec(name) is None]:
        raise MissingExtraError(f"{purpose} needs {' and '.join(missing)}: pip install 'ketlearn[{extra}]'.")
