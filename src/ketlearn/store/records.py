"""An object to and from the fields that its class declares."""

import inspect
from functools import cache
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator

from ketlearn import schema
from ketlearn.errors import KetlearnError

UNFITTED = "nothing"
BY_NAME = schema.mapping(schema.TEXT, schema.ANYTHING)
RECORD = schema.fields(
    settings=BY_NAME,
    learned=schema.words(UNFITTED) | BY_NAME,
    output=schema.words("default", "pandas", "polars").if_present,  # as given to `set_output`
    notes=BY_NAME.if_present,  # attributes that the user added
)


class StoredFields(NamedTuple):
    """A class's declarations joined, with each field's attribute named."""

    settings: dict[str, schema.Kind]
    learned: dict[str, schema.Kind]
    declarations: list[schema.Declaration]
    defaults: dict[str, Any]  # of the constructor's parameters
    taken: set[str]  # the attributes that the class itself uses


@cache
def stored_fields(kind: type) -> StoredFields:
    found = schema.declarations_of(kind)
    settings, learned = (
        {n: k.at(k.attribute or n + suffix) for each in found for n, k in getattr(each, part).items()}
        for part, suffix in (("settings", ""), ("learned", "_"))
    )
    left_out = {name for each in found for name in each.left_out}
    parameters = inspect.signature(kind).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items() if name not in left_out}
    stored = (str(k.attribute) for k in (*settings.values(), *learned.values()))
    return StoredFields(settings, learned, found, defaults, {*stored, *left_out, *parameters, *dir(kind)})


def record_of(value: Any) -> dict[str, Any]:
    fields, absent = stored_fields(value.__class__), object()
    own = fields.declarations[-1].parts(value) if fields.declarations[-1].parts else {}

    def read(kinds: dict[str, schema.Kind]) -> dict[str, Any]:
        found = {name: own.get(name, getattr(value, str(k.attribute), absent)) for name, k in kinds.items()}
        return {name: item for name, item in found.items() if item is not absent}

    for name in fields.defaults.keys() - {kind.attribute for kind in fields.settings.values()}:
        if repr(getattr(value, name)) != repr(fields.defaults[name]):
            raise KetlearnError(f"A model file cannot hold the {name} of a {type(value).__name__}.")
    record = {"settings": read(fields.settings), "learned": read(fields.learned) or UNFITTED}
    if isinstance(value, BaseEstimator):
        if output := vars(value).get("_sklearn_output_config", {}).get("transform"):
            record["output"] = output
        if notes := {name: item for name, item in vars(value).items() if is_note(type(value), name)}:
            record["notes"] = notes
    return record


def is_note(kind: type, name: str) -> bool:
    return (
        issubclass(kind, BaseEstimator) and not name.startswith("_") and name not in stored_fields(kind).taken
    )


def built(kind: type, record: dict[str, Any]) -> Any:
    """The object, from its constructor. A setting that the file lacks, as an older one will, has its default."""
    fields, sizes = stored_fields(kind), schema.Sizes()
    RECORD.admits(record, sizes)
    settings, learned = record["settings"], record["learned"]
    needed = {name for name, default in fields.defaults.items() if default is inspect.Parameter.empty}
    kinds = {name: k if k.attribute in needed else k.if_present for name, k in fields.settings.items()}
    schema.check_fields(kinds, settings, sizes)
    build = fields.declarations[-1].build or kind
    made = build(**{str(kinds[name].attribute): item for name, item in settings.items()})
    for name, item in record.get("notes", {}).items():
        schema.expect(is_note(kind, name), f"{name!r:.40} cannot be set")
        setattr(made, name, item)
    if learned != UNFITTED:
        schema.check_fields(fields.learned, learned, sizes)
        for name, item in learned.items():
            setattr(made, str(fields.learned[name].attribute), item)
        for name, each in fields.learned.items():
            if each.default is not None and name not in learned:
                setattr(made, str(each.attribute), each.default(made))
        for declaration in fields.declarations:
            replacement = declaration.finish and declaration.finish(made)
            made = made if replacement is None else replacement
    return made.set_output(transform=record["output"]) if "output" in record else made
