"""The points at which a pair is read."""

import math

import numpy as np

from logitlab.features.encoder import Encoder
from logitlab.features.plain_terms import MISSING
from logitlab.models.classifier import Effect

_DEVIATIONS = np.linspace(-1.5, 1.5, 5)  # from the mean: most rows lie within them


def on_usual_values(pair: Effect, encoder: Encoder) -> Effect:
    """A side that is straight has its two knots at the column's extremes, where few rows lie.

    It gets points about its mean instead. Their values are exact, and their shares only a guide.
    """
    numbers = {each.column.name: each for each in encoder.numeric}
    points, mixes = list(pair.points), [np.eye(len(side)) for side in pair.points]
    for side, name in enumerate(pair.columns):
        ends = [point for point in points[side] if not isinstance(point, str)]
        if len(ends) != 2:
            continue
        (low, high), mean, std = ends, numbers[name].mean, numbers[name].std
        is_flag = numbers[name].column.matching == "boolean"
        # Only a column of these two values varies so much.
        if is_flag or math.isclose(std**2, (mean - low) * (high - mean), rel_tol=0.01):
            continue
        usual = np.round(mean + std * _DEVIATIONS, 1 - math.floor(math.log10(std)))
        usual = np.unique(usual.clip(low, high))
        along = (usual - low) / (high - low)
        inside = np.outer(1 - along, mixes[side][0]) + np.outer(along, mixes[side][1])
        mixes[side] = np.vstack([inside, mixes[side][2:]])
        points[side] = [*usual.tolist(), *(each for each in points[side] if each == MISSING)]
    first, second = mixes
    shape = (first.shape[1], second.shape[1])
    values = first @ np.reshape(pair.values, (-1, *shape)) @ second.T
    shares = (first / first.sum(axis=0)) @ np.reshape(pair.shares, shape)
    shares = shares @ (second / second.sum(axis=0)).T
    return Effect(
        columns=pair.columns,
        points=points,
        shares=shares.ravel().tolist(),
        values=values.reshape(len(values), -1).tolist(),
    )
