"""A pipeline is its steps, each of which must take what the one before it gives."""

from itertools import pairwise
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ketlearn.schema import NONE, TEXT, declare, each, expect, instance, row, words
from ketlearn.store.scikit.steps import agree, inputs_of, outputs_of
from ketlearn.study.data.preparation import Columns, Encoder


def _pipeline(steps: list[Any]) -> Pipeline:
    pipeline = Pipeline([tuple(step) for step in steps])
    pipeline._validate_steps()
    for (name, before), (_, after) in pairwise(step for step in steps if isinstance(step[1], BaseEstimator)):
        fits = agree(outputs_of(before), inputs_of(after))
        if isinstance(before, Columns) and isinstance(after, Encoder) and hasattr(after, "places_"):
            fits = after.takes(before)
        expect(fits, f"the step after {name!r:.40} does not take the columns that it gives")
    return pipeline


declare(
    Pipeline,
    settings={"steps": each(row(TEXT, NONE | words("passthrough") | instance(BaseEstimator)))},
    left_out=("memory", "verbose", "transform_input"),  # they matter only while fitting
    build=_pipeline,
)
