"""reports/effects.csv: how much each column matters, and whether it could be left out."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.data.dataset import TrainingSet
from logitlab.data.sampling import class_sample
from logitlab.logistic.design import Design, concatenate
from logitlab.models.classifier import Classifier

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 4_000_000  # enough for an importance to two digits


class EffectRow(NamedTuple):
    effect: str
    shape: str
    importance: float  # the standard deviation of what it adds to the log-odds
    test: str | None = None
    statistic: float | None = None
    df: int | None = None
    p_value: float | None = None


def effect_rows(model: Classifier, training: TrainingSet) -> list[EffectRow]:
    """The most important first."""
    encoder, inference = model.encoder, model.fit.inference
    share = min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(len(encoder.columns), 1)) / training.size
    sample = class_sample(training.rows, share, np.array(model.fit.class_weights))
    design = concatenate(list(sample.map(encoder.encode)))
    coefficients = np.array(model.coefficients)
    importance = partial(
        _importance,
        design,
        design.sparse.tocsc() if design.sparse is not None else None,
        coefficients,
    )
    rows = []
    for name, terms in encoder.effect_terms.items():
        test = inference.tests.get(name) if inference else None
        shape = encoder.shapes[name] if coefficients[:, terms].any() else "left out"
        rows.append(
            EffectRow(
                name, shape, importance(np.array(terms)), **(test.model_dump() if test else {})
            )
        )
    rows += [EffectRow(name, "left out", 0.0) for name in model.fit.left_out]
    return sorted(rows, key=lambda row: -round(row.importance, 6))


def _importance(design: Design, sparse: Any, coefficients: Floats, terms: Integers) -> float:
    dense, stored = terms[terms < design.dense_terms], terms[terms >= design.dense_terms]
    added = design.dense[:, dense - 1] @ coefficients[:, dense].T
    if len(stored):
        added += sparse[:, stored - design.dense_terms] @ coefficients[:, stored].T
    if len(coefficients) > 1:  # only differences between the classes count
        added -= added.mean(axis=1, keepdims=True)
    added -= np.average(added, axis=0, weights=design.weights)
    return float(np.sqrt(np.average((added**2).mean(axis=1), weights=design.weights)))
