"""Variables, scopes, branches and loops, which work alike in isQ and OpenQASM."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ketlearn.circuit.conditions import ALWAYS, NEVER, Condition
from ketlearn.errors import KetlearnError
from ketlearn.formats import outcomes, values
from ketlearn.formats.builder import Builder
from ketlearn.formats.outcomes import Bit, Digits, as_condition, is_measured, lifted, simplest

_ENDLESS = "A loop whose end depends on a measurement cannot be unrolled into a circuit."


@dataclass
class Variable:
    """A name's value, and its type in the language. For an array, `kind` is the type of its elements."""

    kind: Any
    value: Any
    is_constant: bool = False


Scope = dict[str, Variable]


class Jump(NamedTuple):
    """How a statement ended, if not by reaching its end: "break", "continue" or "return" with a value.

    It did so only in the runs `where` that holds.
    """

    kind: str
    value: Any = None
    where: Bit = True


class Interpreter(ABC):
    builder: Builder
    scopes: list[Scope]  # the innermost last
    steps_per_scope = 0

    @abstractmethod
    def run(self, node: Any) -> Any:
        """A node's value. A statement's is None, or the Jump that ended it."""

    def set(self, variable: Variable, value: Any) -> None:
        self.builder.write(vars(variable), "value", value)

    def scoped(self, statements: Iterable[Any], names: Scope | None = None) -> Jump | None:
        self.builder.spend(self.steps_per_scope)
        self.scopes.append(names or {})
        try:
            return self._rest(iter(statements))
        finally:
            self.scopes.pop()

    def _rest(self, statements: Iterable[Any]) -> Jump | None:
        jump = None
        for statement in statements:
            if jump := self.run(statement):
                break
        if jump is None or jump.where is True:
            return jump
        return self.first([(jump.where, partial(jump._replace, where=True))], partial(self._rest, statements))

    def first(
        self, cases: Iterable[tuple[Any, Callable[[], Any]]], default: Callable[[], Any]
    ) -> Jump | None:
        """Run the first body whose test is true, or else the default. Measurements may decide which."""
        arms: list[tuple[Condition, Callable[[], Any]]] = []
        left = ALWAYS
        for test, body in cases:
            holds = self.builder.decided(test)
            if holds is True and not arms:
                return body()
            if holds is not False:
                self.builder.spend(outcomes.size(left) * outcomes.size(as_condition(holds)))
                if (where := simplest((left & as_condition(holds)).cases)).cases:
                    arms.append((where, body))
                    left = simplest(left.cases + where.cases)
        if not arms:
            return default()
        arms += [(left, default)] if left.cases else []
        ends = zip(arms, self.builder.branches(arms), strict=True)
        return self._joined([(where & as_condition(jump.where), jump) for (where, _), jump in ends if jump])

    def _joined(self, jumps: Sequence[tuple[Condition, Jump]]) -> Jump | None:
        if not jumps:
            return None
        kind, value, anywhere = *jumps[0][1][:2], NEVER
        for where, jump in jumps:
            if jump.kind != kind:
                raise KetlearnError(_ENDLESS)
            value, anywhere = self.builder.chosen(where, jump.value, value), anywhere ^ where
        return Jump(kind, value, self.builder.decided(anywhere))

    def loop(self, body: Sequence[Any], rounds: Iterable[Scope]) -> Jump | None:
        """Run the body in each scope of `rounds`. Only a return reaches beyond the loop."""
        for names in rounds:
            if (jump := self.scoped(body, names)) and jump.kind != "continue":
                self.foreseen(jump.where)
                return jump if jump.kind == "return" else None
        return None

    def returned(self, jump: Jump | None) -> Any:
        """What a procedure's body gave."""
        if jump and jump.value is not None and jump.where is not True:
            raise KetlearnError("After some results of the measurements, this returns nothing.")
        return jump.value if jump else None

    def foreseen(self, value: Any) -> Any:
        """A value on which a loop's end depends."""
        if is_measured(value):
            raise KetlearnError(_ENDLESS)
        return value

    def logical(self, is_or: bool, left: Any, right: Callable[[], Any]) -> Any:
        """`&&` or `||`, which looks at its right side only where it must."""
        if not is_measured(left):
            return is_or if values.as_bool(left) == is_or else self.truth(right())
        holds = as_condition(self.builder.decided(left))
        (other,) = self.builder.branches([(~holds if is_or else holds, right)])
        return self.combined("|" if is_or else "&", holds, self.truth(other))

    def combined(self, sign: str, a: Any, b: Any, plain: Callable[..., Any] = values.binary) -> Any:
        return outcomes.combined(sign, a, b, plain, self.builder.spend)

    def truth(self, value: Any) -> Any:
        if isinstance(value, Digits):
            return self.combined("!=", value, 0)
        return value if isinstance(value, Condition) else lifted(values.as_bool, value)

    def unary(self, sign: str, value: Any, plain: Callable[..., Any] = values.unary) -> Any:
        if sign in ("!", "not") or (sign == "~" and isinstance(value, Condition)):
            return self.combined("^", self.truth(value), True)
        return lifted(partial(plain, sign), value)

    def at_each(self, angles: Sequence[Any], apply: Callable[[tuple[Any, ...]], None]) -> None:
        """Apply a gate at each value that its angles may take, under the condition for it."""
        if not any(map(is_measured, angles)):
            apply(tuple(angles))
            return
        for where, given in outcomes.combinations(angles, self.builder.spend):
            with self.builder.when(where):
                apply(given)
