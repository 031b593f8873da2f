"""Variables, scopes and loops, which work alike in isQ and OpenQASM."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ketlearn.formats.builder import Builder


@dataclass(slots=True)
class Variable:
    """A name's value, and its type in the language. For an array, `kind` is the type of its elements."""

    kind: Any
    value: Any
    is_constant: bool = False


Scope = dict[str, Variable]


class Jump(NamedTuple):
    """How a statement ended, if not by reaching its end: "break", "continue" or "return" with a value."""

    kind: str
    value: Any = None


class Interpreter(ABC):
    builder: Builder
    scopes: list[Scope]  # the innermost last
    steps_per_scope = 0

    @abstractmethod
    def run(self, node: Any) -> Any:
        """A node's value. A statement's is None, or the Jump that ended it."""

    def scoped(self, statements: Iterable[Any], names: Scope | None = None) -> Jump | None:
        self.builder.spend(self.steps_per_scope)
        self.scopes.append(names or {})
        try:
            for statement in statements:
                if jump := self.run(statement):
                    return jump
            return None
        finally:
            self.scopes.pop()

    def loop(self, body: Sequence[Any], rounds: Iterable[Scope]) -> Jump | None:
        """Run the body in each scope of `rounds`. Only a return reaches beyond the loop."""
        for names in rounds:
            if (jump := self.scoped(body, names)) and jump.kind != "continue":
                return jump if jump.kind == "return" else None
        return None
