"""Where a column's knots lie: at quantiles, so that skew and outliers don't matter."""

import numpy as np

from logitlab.base.arrays import Floats, Integers

CURVE_SEGMENTS = 24
_OUTER_ROWS = 5  # at least, at or beyond each outer knot, so that outliers place no knot


def quantile_knots(values: Floats, cases: Floats, segments: int, fewest_rows: int) -> Floats:
    """Place up to `segments` + 1 knots at quantiles. `cases` says how many rows each value is.

    Git holds the knots, so none may show a single row's value. Each is a value that `fewest_rows`
    rows share, or else the rounded mean of so many neighbouring rows.
    """
    present = ~np.isnan(values)
    distinct, rows = np.unique(values[present], return_counts=True)
    if (cases != 1).any():  # finding each row's place takes several times as long as sorting
        rows = np.bincount(distinct.searchsorted(values[present]), cases[present])
    reached = np.cumsum(rows)
    inside = (reached >= _OUTER_ROWS) & (rows.sum() - reached + rows >= _OUTER_ROWS)
    if not inside.any():
        return distinct[inside]
    distinct, rows = distinct[inside], rows[inside]

    # A shared value is a pool by itself. The values between two shared ones fill pools in order.
    is_shared = rows >= fewest_rows
    rare_rows = np.cumsum(rows * ~is_shared) - rows * ~is_shared
    pools = (rare_rows - np.maximum.accumulate(rare_rows * is_shared)) // fewest_rows
    starts = np.flatnonzero(np.append(True, is_shared[1:] | is_shared[:-1] | (np.diff(pools) != 0)))
    sizes = np.add.reduceat(rows, starts)
    means = np.add.reduceat(distinct * rows, starts) / sizes
    kept = np.flatnonzero(sizes >= fewest_rows)
    if len(kept) > segments + 1:
        reached = np.cumsum(sizes[kept])
        shares = np.linspace(0, 1, segments + 1)
        if segments > CURVE_SEGMENTS:  # a fine grid is finer still where rows thin out
            shares = np.sin(shares * np.pi / 2) ** 2
        kept = kept[np.unique(np.searchsorted(reached, shares * reached[-1]))]
    if len(kept) < 2:
        return means[kept]
    return np.where(is_shared[starts[kept]], distinct[starts[kept]], _rounded(means[kept]))


def _rounded(knots: Floats) -> Floats:
    """Round to as few digits as keep the knots in order."""
    distances = np.diff(knots)
    nearest = np.minimum(np.append(distances, np.inf), np.append(np.inf, distances))
    digits = -np.floor(np.log10(nearest) - np.log10(2))
    # Only whole powers of ten are exact, so one of these two is 1.
    up, down = 10.0 ** np.maximum(digits, 0), 10.0 ** np.maximum(-digits, 0)
    return np.round(knots * up / down) * down / up


def rank_positions(shares: Floats) -> Floats:
    """Place each knot between 0 and 1, given its share of the rows.

    The square root keeps a value that most rows have, such as 0, from crowding out the others.
    """
    widths = np.sqrt(shares) + np.finfo(np.float32).eps
    middles = np.cumsum(widths) - widths / 2
    return (middles - middles[0]) / (middles[-1] - middles[0])


def thinned(positions: Floats, segments: int) -> Integers:
    """Choose the knots that are nearest to even steps in position."""
    if len(positions) <= segments + 1:
        return np.arange(len(positions))
    places = np.interp(np.linspace(0, 1, segments + 1), positions, np.arange(len(positions)))
    # A common value, such as −9999, needs its neighbours as knots if it is to differ from them.
    wide = np.flatnonzero(np.diff(positions) > 1 / segments)
    return np.unique(np.concatenate([places.round().astype(int), wide, wide + 1]))
