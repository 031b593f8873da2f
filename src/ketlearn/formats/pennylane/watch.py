"""What a function reads besides its arguments, so that a trace of it is dropped when any of that changes.

It follows the names in the user's own code: globals, closed-over variables, defaults and attributes, through
containers and the functions that these lead to. An installed library's functions are taken to be pure, unless
they draw random numbers or ask the operating system.
"""

import dis
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby, pairwise
from numbers import Number
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml
from autograd.tracer import isbox

from ketlearn.formats.pennylane.parts import as_numpy, is_traced

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LIBRARIES = {"ketlearn", "pennylane", "autograd", "torch", "jax", "jaxlib", "numpy", "functools", "builtins"}
_UNSTEADY = {"random", "_random", "secrets", "time", "datetime", "uuid", "os", "posix", "io", "_io"}
_TORCH_DRAWS = ("rand", "normal", "bernoulli", "multinomial", "poisson", "dropout", "distributions")
_ANY_NAME = {"getattr", "vars", "globals", "eval", "attrgetter", "asdict", "astuple", "__dict__"}
_TYPE_TESTS = {
    "isinstance",
    "type",
    "hasattr",
    "dtype",
    "isscalar",
    "is_tensor",
    "is_abstract",
    "get_interface",
    "requires_grad",
    "__class__",
}
_STOPS = {"detach", "stop_gradient", "unwrap", "toarray", "to_numpy", "getval"}  # symbols pass through these
_STOPS |= {"no_grad", "set_grad_enabled", "inference_mode"}
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")  # where a torch module keeps its attributes
_FIXED = (str, bytes, Number, np.generic, np.dtype, range, slice, frozenset, type(None), type(...))
_WRAPPERS = (MethodType, partial, staticmethod, classmethod, property)
_ARGUMENT = "an argument"

Found: TypeAlias = Iterator[tuple[str, Any]]  # values to visit, each with the name that led to it


class Watch:
    """The first root is the function. `obstacle` says why watching cannot keep a trace of it right, if so."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._package = (getattr(inspect.unwrap(roots[0]), "__module__", None) or "").partition(".")[0]
        self._kept = list(roots)  # so that no id is reused
        self._names: set[str] = set()
        self._used_whole = {_ARGUMENT}
        known = -1
        # A name in one function may be an attribute of an object that was visited earlier.
        while known < len(self._names) + len(self._used_whole):
            known, self.obstacle = len(self._names) + len(self._used_whole), ""
            self._objects: list[tuple[Callable[[], Any], Any]] = []
            self._contents: list[tuple[Callable[[], Any], Any]] = []
            seen, waiting = {}, [(_ARGUMENT, root) for root in roots]
            while waiting:
                name, value = waiting.pop()
                if (key := (id(value), name in self._used_whole)) not in seen and not isinstance(
                    value, _FIXED
                ):
                    seen[key] = value
                    waiting += self._visit(name, value)
        if not self._names.isdisjoint(("except", "suppress")):
            self.obstacle = "it catches errors, which could hide that its gates depend on a value"
        if "rvs" in self._names:  # SciPy's draws
            self._unsteady("rvs")
        if stops := self._names & _STOPS:
            self.obstacle = f"it uses {min(stops)}, which may stop a gradient"
        if parts := self._names & {"real", "imag"}:
            self.obstacle = f"it uses {min(parts)}, which NumPy does not apply to an array of symbols"
        self.takes_imag = "imag" in parts
        self.tests_types = not self._names.isdisjoint(_TYPE_TESTS)

    def unchanged(self) -> bool:
        for read, value in self._objects:
            if read() is not value:
                return False
        return not self._contents or all(read() == value for read, value in self._contents)

    def _is_own(self, module: str) -> bool:
        """The function's package is the user's even if it is installed."""
        package = module.partition(".")[0]
        return package not in _LIBRARIES and (package == self._package or not _is_installed(module))

    def _same(self, name: str, read: Callable[[], Any]) -> tuple[str, Any]:
        self._objects.append((read, value := read()))
        return name, value

    def _equal(self, read: Callable[[], Any]) -> None:
        self._contents.append((read, read()))

    def _unsteady(self, name: str) -> None:
        self.obstacle = f"it uses {name}, which may give something new at each call"

    def _visit(self, name: str, value: Any) -> Found:
        """Watch a value, and give those that it leads to."""
        if isinstance(value, list | tuple | dict) or (
            isinstance(value, np.ndarray) and value.dtype == object
        ):
            self._equal(partial(_identities, value))
            self._kept.append(items := _items(value))
            yield from ((name, item) for item in items)
        elif isbox(value) or (hasattr(type(value), "__array__") and hasattr(value, "dtype")):
            if is_traced(value):
                self.obstacle = f"it reads {name}, which is being differentiated but is not an argument"
            elif qml.math.get_interface(value) != "jax":
                self._equal(partial(_numbers, value))
        elif isinstance(value, _WRAPPERS):
            yield "self", getattr(value, "__self__", None)
            parts = ("__func__", "func", "args", "keywords", "fget")
            yield from ((name, getattr(value, part, None)) for part in parts)
        elif isinstance(value, Iterator) or (isinstance(value, qml.QNode) and value.shots):
            self._unsteady(name)
        elif not self._is_own(home := _home(value)):
            yield from self._foreign(name, value, home)
        else:
            yield from self._attributes(name, value)
            if isinstance(value, FunctionType):
                yield from self._function(value)

    def _foreign(self, name: str, value: Any, home: str) -> Found:
        is_module, is_torch = isinstance(value, ModuleType), home.startswith("torch")
        found = self._names & vars(value).keys() if is_module else {str(getattr(value, "__name__", ""))}
        if home == "torch.utils._contextlib":  # it wraps a function under @torch.no_grad()
            self._names.add("no_grad")
        draws = [f"torch.{each}" for each in found if is_torch and each.startswith(_TORCH_DRAWS)]
        if draws or not _UNSTEADY.isdisjoint(home.split(".")):
            self._unsteady(draws[0] if draws else home if is_module else name)
        elif is_module:
            yield from ((each, vars(value)[each]) for each in found if inspect.ismodule(vars(value)[each]))
        elif isinstance(value, qml.measurements.MeasurementProcess):
            yield self._same(name, partial(getattr, value, "obs"))
        elif isinstance(value, qml.tape.QuantumScript):
            yield from ((name, value.operations), (name, value.measurements))
        elif isinstance(value, qml.operation.Operator):
            # An operator that is made of others builds `data` anew at each reading, so its parts are watched.
            held = vars(value)
            numbers = [key for key in ("data", "_data") if held.get(key)] + ["scalar"] * ("scalar" in held)
            yield from (self._same(name, partial(held.get, key)) for key in numbers)
            parts = *held.get("operands", ()), value.hyperparameters or None
            yield from ((name, part) for part in parts)
        elif home.endswith(".dropout") and getattr(value, "training", False):
            self._same(name, partial(getattr, value, "training", None))
            self._unsteady(name)
        elif is_torch and _MODULE_TABLES[0] in getattr(value, "__dict__", ()):  # one of torch's own layers
            self._same(name, partial(getattr, value, "training"))
            yield from ((name, vars(value)[table]) for table in _MODULE_TABLES)
            yield from self._attributes(name, value)
        elif callable(value):  # it may wrap the user's, as qml.adjoint(f) does
            yield name, getattr(value, "__wrapped__", None)
            yield from self._attributes(name, value) if is_torch else ()
        elif not home.startswith(("pennylane", "ketlearn")):
            try:
                self._equal(partial(pickle.dumps, value))
            except Exception:
                self.obstacle = f"it reads {name}, a {type(value).__name__} whose changes cannot be seen"

    def _function(self, function: FunctionType) -> Found:
        code, outer = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        read = _names_read(code)
        self._names |= read.names
        self._used_whole |= read.used_whole
        for each in read.variables | (outer.keys() if read.names & {"globals", "eval"} else set()):
            if each in cells:
                yield self._same(each, partial(_held, cells[each]))
            elif each in outer:
                yield self._same(each, partial(outer.get, each))
            elif each in sys.modules:  # imported within the function
                yield each, sys.modules[each]
            elif each in ("open", "input"):
                self._unsteady(each)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            yield from ((_ARGUMENT, each) for each in _items(defaults or ()))

    def _attributes(self, name: str, value: Any) -> Found:
        own, is_class = getattr(value, "__dict__", {}), isinstance(value, type)
        tables: list[Mapping[str, Any]] = [own, *(own[each] for each in _MODULE_TABLES if each in own)]
        classes = value.__mro__[1:] if is_class else type(value).__mro__
        tables += [vars(kind) for kind in classes if self._is_own(kind.__module__)]
        everything = not self._names.isdisjoint(_ANY_NAME)
        for table in tables:
            for key, item in list(table.items()):
                # Calling, indexing or looping over an object runs methods that the code does not name.
                is_special = key == "forward" or key.startswith("__")
                is_run = is_special and name in self._used_whole and (is_class or key != "__init__")
                if isinstance(item, MemberDescriptorType) and (everything or key in self._names):
                    yield self._same(key, partial(getattr, value, key, None))
                elif (is_run and callable(item)) or key in self._names or (everything and not is_special):
                    yield self._same(key, partial(table.get, key))
                    if table is not own and not is_class:  # an instance may come to hide it
                        self._same(key, partial(own.get, key))


def _home(value: Any) -> str:
    if isinstance(value, FunctionType):  # its `__module__` may be that of a function that it wraps
        return str(value.__globals__.get("__name__"))
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return home if isinstance(home, str) else type(getattr(value, "__self__", value)).__module__


@cache
def _is_installed(module: str) -> bool:
    """A notebook has no file, and neither has a module that is built in."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return module in sys.builtin_module_names if file is None else file.startswith(_INSTALLED)


class _Read(NamedTuple):
    variables: set[str]  # outer ones
    names: set[str]  # of globals and attributes; and "except", if it catches errors
    used_whole: set[str]  # the variables and attributes that are used for more than their own attributes


@lru_cache(maxsize=1024)
def _names_read(code: CodeType) -> _Read:
    read = _Read(set(), set(code.co_names), set())
    steps = [
        each for each in dis.get_instructions(code) if each.opname not in ("PRECALL", "PUSH_NULL", "NOP")
    ]
    for step, following in pairwise(steps):
        if step.opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            read.names.add("except")
        if step.opname.startswith("LOAD_") and not following.opname.endswith(("_ATTR", "_METHOD")):
            loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            read.used_whole.update(
                loaded if "CONST" not in step.opname and "CLOSURE" not in step.opname else ()
            )
    for _, group in groupby(steps, lambda each: each.positions and each.positions.lineno):
        line = list(group)
        # A tally, as in `calls += 1` or `log.append(x)`, cannot reach the gates unless another line reads it.
        adds = any(
            a.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and b.argrepr == "+=" for a, b in pairwise(line)
        )
        is_tally = adds or (len(line) > 1 and line[1].argval == "append")
        outer = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "IMPORT_NAME")
        read.variables.update(each.argval for each in line[is_tally:] if each.opname in outer)
    for inner in code.co_consts:
        for own, more in zip(read, _names_read(inner), strict=True) if isinstance(inner, CodeType) else ():
            own.update(more)
    return read


def _held(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [*container, *container.values()]
    return list(container.flat if isinstance(container, np.ndarray) else container)


def _identities(container: Any) -> list[int]:
    return list(map(id, _items(container)))


def _numbers(array: Any) -> tuple[Any, ...]:
    return array.shape, getattr(array, "requires_grad", None), as_numpy(array).tobytes()
