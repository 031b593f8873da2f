"""Every public name has a numpydoc docstring that agrees with its signature, and examples that run."""

import ast
import doctest
import inspect
import pkgutil
import re
from contextlib import suppress
from pathlib import Path

import griffe
import matplotlib.pyplot as plt
import numpy as np
import pytest
import yaml

import ketlearn

ROOT = Path(__file__).resolve().parents[1]
PLUGINS = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["plugins"]
SITE = next(plugin for plugin in PLUGINS if "mkdocstrings" in plugin)["mkdocstrings"]["handlers"]["python"]
LISTED = re.findall(r"^::: (\S+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)


def is_shown(member):
    """As on the site, where the last filter that matches a name decides."""
    verdicts = [rule[0] != "!" for rule in SITE["options"]["filters"] if re.search(rule.lstrip("!"), member)]
    return verdicts[-1] if verdicts else True


def public_names():
    """The functions and classes of the API reference."""
    for path in LISTED:
        value = pkgutil.resolve_name(path)
        names = [f"{path}.{name}" for name in value.__all__] if inspect.ismodule(value) else [path]
        yield from (name for name in names if callable(pkgutil.resolve_name(name)))


def own_methods(name):
    """The methods that ketlearn wrote for a class, each under the name of the base that has it."""
    cls = pkgutil.resolve_name(name)
    for member, method in inspect.getmembers(cls, inspect.isroutine) if inspect.isclass(cls) else []:
        if (
            is_shown(member)
            and callable(method)
            and getattr(method, "__module__", "").startswith("ketlearn.")
        ):
            base = next(base for base in cls.__mro__ if member in vars(base))
            yield f"{base.__module__}.{base.__name__}.{member}"


NAMES = list(public_names())
METHODS = sorted({method for name in NAMES for method in own_methods(name)})


def entries_of(value, kind):
    sections = griffe.Docstring(inspect.getdoc(value)).parse("numpy", warnings=False)
    return [entry for section in sections if kind in section.kind for entry in section.value]


def signature_of(value):
    """What a user passes. Errors and results are made by ketlearn, so a result lists its fields as attributes."""
    if inspect.isclass(value) and issubclass(value, Exception | ketlearn.Comparison):
        return {}
    parameters = inspect.signature(value).parameters
    if parameters.keys() <= {
        name for entry in entries_of(value, "attributes") for name in entry.name.split(", ")
    }:
        return {}
    return {name: parameter for name, parameter in parameters.items() if name != "self"}


@pytest.mark.parametrize("name", NAMES + METHODS)
def test_the_parameters_are_those_of_the_signature(name):
    value = pkgutil.resolve_name(name)
    assert inspect.getdoc(value)
    entries, signature = entries_of(value, "parameters"), signature_of(value)
    assert sorted(entry.name.lstrip("*") for entry in entries) == sorted(signature)
    for entry in entries:
        default = signature[entry.name.lstrip("*")].default
        assert entry.annotation and entry.description, entry.name
        assert (entry.value is None) == (default is inspect.Parameter.empty), entry.name
        # Of choices in braces, the site shows the first as the default.
        with suppress(ValueError, SyntaxError):  # a default that is no literal
            assert ast.literal_eval(entry.value) == default, entry.name


@pytest.mark.parametrize("name", NAMES)
def test_there_is_an_example(name):
    assert ">>> " in inspect.cleandoc(pkgutil.resolve_name(name).__doc__).partition("Examples\n--------\n")[2]


@pytest.mark.parametrize(
    "name", [name for name in NAMES + METHODS if ">>> " in (pkgutil.resolve_name(name).__doc__ or "")]
)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = pkgutil.resolve_name(name).__doc__
    examples = doctest.DocTestParser().get_doctest(text, {"kl": ketlearn, "np": np}, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.DocTestRunner(verbose=False, optionflags=flags).run(examples)
    plt.close("all")
    assert not results.failed
