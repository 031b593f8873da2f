"""A column transformer: its fitted parts, and the columns that each takes and gives."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing

from ketlearn.schema import (
    ANYTHING,
    FLAG,
    NONE,
    REAL,
    TEXT,
    each,
    expect,
    instance,
    mapping,
    row,
    whole,
    words,
)
from ketlearn.store.scikit.steps import agree, declare_step, inputs_of, outputs_of

PARTS = each(row(TEXT, words("drop", "passthrough") | instance(BaseEstimator), ANYTHING))


def _column_transformer(**settings: Any) -> ColumnTransformer:
    expect(PARTS.admits(settings["transformers"], {}), f"transformers must be {PARTS.words}")
    weights = NONE | mapping(TEXT, REAL)
    expect(weights.admits(settings.get("transformer_weights"), {}), f"the weights must be {weights.words}")
    return ColumnTransformer(**settings)


def _finish(step: ColumnTransformer) -> None:
    positions, width = step._transformer_to_input_indices, step.n_features_in_
    taken = sorted({k for columns in positions.values() for k in columns})
    expect(len(taken) == width and taken[-1] < width, "the parts do not cover the features")
    names = getattr(step, "feature_names_in_", None)
    table = np.arange(width)[None] if names is None else pd.DataFrame([range(width)], columns=names)
    listed = [name for name, *_ in step.transformers] + ["remainder"] * bool(positions["remainder"])
    expect([name for name, *_ in step.transformers_] == listed, "the fitted parts are not those listed")
    end = 0
    for name, part, columns in step.transformers_:
        own, given = positions[name], step.output_indices_[name]
        found = np.ravel(_safe_indexing(table, columns, axis=1)).tolist() if own else []
        expect(found == own, f"the part {name!r:.40} names other columns than it was fitted to")
        if own and not (isinstance(part, str) and part == "drop"):
            expect(inputs_of(part) == len(own) or _is_nameless(part), f"the part {name!r:.40} is not fitted")
            fits = given.start == end and agree(outputs_of(part), given.stop - end)
            if names is not None and hasattr(part, "feature_names_in_"):
                fits = fits and np.array_equal(part.feature_names_in_, names[own])
            expect(fits, f"the part {name!r:.40} does not fit its columns")
            end = given.stop
    expect(outputs_of(step) == end, "the parts do not give the outputs")
    # A twin with nothing to learn works out the private fields, as this version of scikit-learn has them.
    parts = [(name, "drop", positions[name]) for name, *_ in step.transformers]
    remainder = "drop" if step.remainder == "drop" else "passthrough"
    twin = ColumnTransformer(parts, remainder=remainder).fit(table)
    vars(step).update(vars(twin) | vars(step))


def _is_nameless(part: Any) -> bool:
    """A step that never learns how many columns it takes, such as one that passes a single column on."""
    return isinstance(part, BaseEstimator) and inputs_of(part) is None


declare_step(
    ColumnTransformer,
    "transformers remainder sparse_threshold n_jobs transformer_weights verbose verbose_feature_names_out",
    {
        "transformers": PARTS,
        "positions": mapping(TEXT, each(whole())).at("_transformer_to_input_indices"),
        "output_indices": mapping(TEXT, instance(slice)),
        "sparse_output": FLAG,
    },
    _column_transformer,
    finish=_finish,
    left_out=("force_int_remainder_cols",),  # without effect in any supported version
)
