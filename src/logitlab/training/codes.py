"""Finding the special codes among a column's numbers, such as −7 in a count or 999 for "never".

Only the values decide, never the classes.
"""

from collections.abc import Sequence

import numpy as np

from logitlab.base.arrays import Floats, Integers
from logitlab.base.settings import ModelSettings
from logitlab.data.names import match_key
from logitlab.data.schema import Column
from logitlab.training.statistics import TrainingStatistics

_MOST_CODES = 4  # at one end of a column
_FEWEST_OTHERS = 5  # distinct values; among fewer, one may stand apart by design, as doses do
_FAR = 3  # times the others' range; a skewed column's own tail seldom has such a gap
# 99, 999 and so on are so well known as codes that a sixth of that gap is enough for them.
_NINES = 10.0 ** np.arange(2, 16) - 1


def with_found_codes(
    columns: Sequence[Column], summary: TrainingStatistics, settings: ModelSettings
) -> list[Column] | None:
    """Return the columns with their codes, or None if there are none but those declared.

    A required direction holds for every number of its column, unless its owner declares a code.
    """
    fewest_rows, ordered = settings.min_level_rows, set(map(match_key, settings.monotone))
    numeric, moments = [each for each in columns if each.kind != "category"], summary.moments
    ends = np.column_stack([moments.lowest, moments.highest])
    rows = np.column_stack([moments.at_lowest, moments.at_highest])
    may_be_code = (rows >= fewest_rows) & (ends != 0) & (ends == ends.round())
    found = {}
    for at in np.flatnonzero(may_be_code.any(axis=1)):
        is_ordered = match_key(numeric[at].name) in ordered
        if numeric[at].special is None and numeric[at].kind == "number" and not is_ordered:
            seen = np.append(summary.sample.values[at], ends[at])
            values, counts = np.unique(seen[~np.isnan(seen)], return_counts=True)
            low = max(_negatives(values, counts), _apart(-values[::-1])) * may_be_code[at, 0]
            high = _apart(values[low:]) * may_be_code[at, 1]
            is_code = np.ones(len(values), bool)
            is_code[low : len(values) - high] = False
            # Git holds the codes, so none may be the value of only a few rows.
            is_common = (counts >= fewest_rows) | np.isin(values, ends[at])
            if len(codes := values[is_code & is_common]):
                found[numeric[at].name] = {"special": codes.tolist()}
    return [each.model_copy(update=found.get(each.name)) for each in columns] if found else None


def _negatives(values: Floats, counts: Integers) -> int:
    """Count the few negative whole numbers of a column that otherwise starts at zero or above."""
    count = int(values.searchsorted(0))
    if count > _MOST_CODES or len(values) - count < max(_FEWEST_OTHERS, 2 * count):
        return 0
    # Neighbours that thin out below zero are a tail, as in temperatures.
    is_tail = count > 1 and values[0] == -count and (np.diff(counts[: count + 1]) > 0).all()
    return 0 if is_tail or (values[:count] % 1).any() else count


def _apart(values: Floats) -> int:
    """Count the highest of these ascending values, if they lie far beyond all the others."""
    least_gap = _FAR / 6 if abs(values[-1]) in _NINES else _FAR
    for count in range(min(_MOST_CODES, len(values) - _FEWEST_OTHERS), 0, -1):
        others = values[:-count]
        if values[-count] - others[-1] > least_gap * np.ptp(others):
            return count
    return 0
