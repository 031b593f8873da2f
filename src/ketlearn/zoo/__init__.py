"""The classifiers of "Better than classical?" (Bowles, Ahmed and Schuld, 2024)."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Not at the top: two threads that each imported one model's module would then wait for each other.
    from ketlearn.zoo.registry import CLASSES

    if name == "__all__":
        return list(CLASSES)
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CLASSES[name]


def __dir__() -> list[str]:
    return __getattr__("__all__")
