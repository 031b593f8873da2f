"""A valid file with one field edited is refused with our own error, or is a model that works."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_models import ROWS, SAMPLES, answers
from sklearn.base import clone

import ketlearn as kl

GONE, TWICE = object(), object()
STAND_INS = [
    *(GONE, TWICE, None, True, "", "text", [], [[]], {}, {"fields": {}}, {"tuple": []}, {"array": 0}),
    *(-1, 0, 1, 2, 3, 10**4, 10**7, 10**12, 10**400, -0.5, 1e-320, 1e308, float("nan"), {"float": "inf"}),
    {"range": [0, 10**12, 1]},
    {"objects": [[10**12, 0], []]},
]


def with_first(value):
    def edit(array):
        array = array.astype(float if array.dtype.kind == "f" or value != value else int)
        array.flat[:1] = value
        return array

    return edit


ARRAY_EDITS = [
    *map(with_first, (np.nan, -1, 0, 10**15)),
    *(lambda a: a * np.inf, lambda a: a * 1e300, lambda a: a * 1j, lambda a: a.astype(str)),
    *(lambda a: a[1:], lambda a: a[..., 1:], lambda a: a[:0], lambda a: a[None], lambda a: a.T),
    *(lambda a: np.concatenate([a, a]), lambda a: np.empty((10**12, 0))),
]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def places_in(data, place=()):
    """The way to each field; of a long list, to its first and last items."""
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in [keys[0], keys[-1]] if isinstance(keys, range) and len(keys) > 6 else keys:
        yield (*place, key)
        yield from places_in(data[key], (*place, key))


def with_field(members, place, value):
    parent = document = json.loads(members["model.json"])
    for key in place[:-1]:
        parent = parent[key]
    if value is GONE:
        del parent[place[-1]]
    else:
        parent[place[-1]] = [parent[place[-1]]] * 2 if value is TWICE else value
    return members | {"model.json": json.dumps(document)}


def with_array(members, name, edit):
    stream = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            np.save(stream, edit(np.load(io.BytesIO(members[name]))))
    except (TypeError, ValueError, IndexError):  # this edit does not suit this array
        return members
    return members | {name: stream.getvalue()}


def refused_or_valid(members, rows, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    try:
        model = kl.load(path)
    except kl.KetlearnError as error:
        assert path.name in str(error)
        return
    kl.save(model, path)
    if not hasattr(model, "predict"):  # a list, say, in the model's place
        return
    clone(model)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = answers(model, rows)
    except kl.KetlearnError:  # a valid model can refuse these rows, or be too wide to run
        return
    except ValueError as error:  # or be a pipeline for a table with other columns
        assert rows == "table" or "feature" in str(error)
        return
    assert len(found) == len(ROWS[rows])
    assert np.isfinite(found).all() or not hasattr(model, "classes_")


@pytest.mark.parametrize(
    "sample", sorted(SAMPLES.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
@settings(max_examples=25)
@given(data=st.data())
def test_an_edited_field_is_refused_or_valid(sample, data, tmp_path):
    members = members_of(sample.with_suffix(".ketl"))
    if data.draw(st.integers(0, 3)):
        place = data.draw(st.sampled_from(list(places_in(json.loads(members["model.json"])))))
        members = with_field(members, place, data.draw(st.sampled_from(STAND_INS)))
    else:
        name = data.draw(st.sampled_from([name for name in members if name.endswith(".npy")]))
        members = with_array(members, name, data.draw(st.sampled_from(ARRAY_EDITS)))
    refused_or_valid(members, json.loads(sample.read_text())["rows"], tmp_path / "edited.ketl")


def edited(tmp_path, sample, old, new):
    members = members_of(SAMPLES / sample)
    assert old in members["model.json"]
    with zipfile.ZipFile(tmp_path / "edited.ketl", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new) if name == "model.json" else content)
    return tmp_path / "edited.ketl"


@pytest.mark.parametrize(
    ("sample", "old", "new", "cause"),
    [
        ("version-1/noisy.ketl", b'"z": 1', b'"z": -1', "term is damaged"),
        ("version-2/noisy.ketl", b'"Z", [0]', b'"Z", [-1]', "out of range"),
        ("version-2/noisy.ketl", b'"Z", [0]', b'"Z", [7]', "out of range"),
        ("version-2/noisy.ketl", b'["x", [3]]', b'["x", [16000000, 2]]', "symbols"),
        ("version-2/noisy.ketl", b'"epochs": 2', b'"epochs": 9', "losses must be"),
        ("version-2/fidelity.ketl", b'"sharpness"', b'"sharpnes"', "no field named 'sharpnes'"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, sample, old, new, cause):
    with pytest.raises(kl.KetlearnError, match=cause):
        kl.load(edited(tmp_path, sample, old, new))
