"""Version 1 documents, rewritten as version 2. Nothing else in ketlearn reads version 1.

Version 1 held each object's attributes, under the names that ketlearn 0.1.0 and scikit-learn gave them. Its
plain values and circuits have kept their form. What comes out is checked as any version 2 document is.
"""

from typing import Any

from ketlearn.circuit.checks import MOST_QUBITS
from ketlearn.circuit.stored_observables import spelled
from ketlearn.circuit.terms import Term
from ketlearn.schema import expect
from ketlearn.store.classes import class_named
from ketlearn.store.records import UNFITTED, is_note, stored_fields

# Any other learned field has its attribute's name, less the last underscore.
RENAMED = {
    "n_features_in_": "features",
    "feature_names_in_": "feature_names",
    "_fit_dtype": "dtype",
    "_infrequent_indices": "infrequent",
    "features_": "indicated",
    "_precomputed": "takes_mask",
    "_n_features": "columns",
    "_scaler": "scaler",
    "_transformer_to_input_indices": "positions",
}
NO_KNOTS: dict[str, Any] = {"fields": {}}
USUAL_PACE = {"rate_factor": 1.0, "decay_factor": 1.0}
# What version 2 stores in addition, with the values that keep a fitted model's rules as they were.
ADDED: dict[str, dict[str, Any]] = {
    "AngleScaler": {"knots": None, "component_knots": NO_KNOTS},
    "Encoder": {"own_columns": 12},
    "VariationalClassifier": USUAL_PACE,
    "VariationalRegressor": USUAL_PACE,
    "zoo": {"knots": NO_KNOTS},
}


def migrated(data: Any) -> Any:
    match data:
        case list():
            return [migrated(item) for item in data]
        case {"fields": dict(entries), **rest} if not rest:
            return {"fields": {name: migrated(item) for name, item in entries.items()}}
        case {"pipeline": list(steps)}:
            settings: dict[str, Any] = {"steps": [{"tuple": migrated(step)} for step in steps]}
            return {"class": "Pipeline", "settings": settings, "learned": UNFITTED}
        case {"object": ["Observable", {"fields": {"terms": {"tuple": list(terms)}}}]}:
            settings = {"terms": list(map(_term, terms))}
            return {"class": "Observable", "settings": settings, "learned": UNFITTED}
        case {"object": [str(name), {"fields": dict(attributes)}]}:
            return _record(name, attributes)
        case dict():
            return {tag: migrated(parts) for tag, parts in data.items()}
    return data


def _term(data: Any) -> list[Any]:
    term = Term(**data["object"][1]["fields"])
    in_range = all(type(mask) is int and mask >= 0 and mask.bit_length() <= MOST_QUBITS for mask in term[1:])
    expect(
        in_range and not (term.x | term.z) & term.projected and not term.ones & ~term.projected,
        "a readout's term is damaged",
    )
    return spelled(term)


def _record(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    kind = class_named(name)
    fields = stored_fields(kind)
    settings, learned, notes = {}, {}, {}
    if not attributes.get("_infrequent_enabled", True):
        attributes.pop("_infrequent_indices", None)  # left by an earlier fit
    for attribute, value in attributes.items():
        field = RENAMED.get(attribute, attribute.removesuffix("_"))
        if attribute in fields.settings:
            settings[attribute] = migrated(value)
        elif field != attribute and field in fields.learned:
            learned[field] = migrated(value)
        elif is_note(kind, attribute):
            notes[attribute] = migrated(value)
    expect(settings or not fields.settings, f"a {name} has lost its fields")
    if learned:
        learned |= ADDED.get(name.partition(".")[0], {})
    record = {"class": name, "settings": settings, "learned": learned or UNFITTED, "notes": notes}
    if output := attributes.get("_sklearn_output_config", {}).get("fields", {}).get("transform"):
        record["output"] = output
    return record
