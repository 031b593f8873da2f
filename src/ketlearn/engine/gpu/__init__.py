"""The planner's programs on an NVIDIA GPU. Only this file may be imported without torch and Triton."""

from importlib.util import find_spec

from ketlearn.errors import KetlearnError


def require_libraries() -> None:
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise KetlearnError(
            f"Simulating on a GPU needs {' and '.join(missing)}: pip install 'ketlearn[gpu]', on Linux."
        )
