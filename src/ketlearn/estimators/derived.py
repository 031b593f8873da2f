"""A model's one cache. Users may edit a model in place, so each entry is kept only while its sources are."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ketlearn.backends.function import is_unchanged
from ketlearn.circuit.circuit import Circuit

T = TypeVar("T")


class DerivedCache(dict[Hashable, tuple[list[Any], Any]]):
    """Sources must stay the same objects, and circuits and lists keep their contents. Bytes need only be equal."""

    def kept(self, name: Hashable, sources: list[Any], make: Callable[[], T]) -> T:
        if not self.holds(name, sources):
            self[name] = _snapshot(sources), make()
        return self[name][1]

    def holds(self, name: Hashable, sources: list[Any]) -> bool:
        return name in self and _is_same(sources, self[name][0])


def _snapshot(source: Any) -> Any:
    if isinstance(source, list):
        return list(map(_snapshot, source))
    return source.copy() if isinstance(source, Circuit) else source


def _is_same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, list):
        return len(now) == len(then) and all(map(_is_same, now, then))
    if isinstance(now, Circuit):
        return is_unchanged(now, then) and now.measured == then.measured
    return isinstance(now, bytes) and now == then
