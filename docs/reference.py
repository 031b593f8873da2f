"""Prepare the package's docstrings for the API reference."""

import inspect
import re
from typing import Any

import griffe

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.gates import GATES

HEADING = re.compile(r"^(\w+)\n-{3,}$", re.MULTILINE)
ENTRY = re.compile(r"^(\w+(?:, \w+)*) : ", re.MULTILINE)


class Reference(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for module in pkg.modules.values():
            # A lazy package has no `__all__` to read: its public names are the imports of its stub.
            if not module.is_alias and module.filepath.with_suffix(".pyi").exists():
                own = [name for name, path in module.imports.items() if path.startswith("ketlearn.")]
                module.exports = [name for name in own if not module[name].is_module]

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """The gate methods are made from the gate table, so the source does not show them."""
        if cls.path != f"{Circuit.__module__}.Circuit":
            return
        for position, name in enumerate(GATES, start=cls.endlineno):
            method, kind = getattr(Circuit, name), griffe.ParameterKind.positional_only
            parameters = (griffe.Parameter(word, kind=kind) for word in inspect.signature(method).parameters)
            function = griffe.Function(
                name, lineno=position, parameters=griffe.Parameters(*parameters), returns="Circuit"
            )
            function.docstring = griffe.Docstring(method.__doc__, parent=function)
            cls.set_member(name, function)

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """An override without a docstring takes its base's, as in `help`."""
        for base in cls.mro():
            for name in cls.members.keys() & base.members.keys():
                cls[name].docstring = cls[name].docstring or base[name].docstring

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Lines of `name : meaning` become a list, which Markdown would otherwise run together."""
        if obj.docstring and HEADING.search(obj.docstring.value):
            obj.docstring.value = ENTRY.sub(r"- `\1`: ", HEADING.sub(r"**\1**\n", obj.docstring.value))
