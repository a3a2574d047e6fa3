"""A classifier as a table, from which a person can work out any row's log-odds.

One rule reads it: find the row's value under each effect, interpolating between knots and taking
the outer knot beyond them, and add up. Each entry is the model's own answer for a made-up row.
"""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.files import spreadsheet_text
from logitlab.data.arrow import as_table, text_array, to_arrow
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.model.classifier import Classifier
from logitlab.model.encoder import sparse_matrix
from logitlab.model.terms import INTERCEPT, MISSING, OTHER, Factor, TermGroup, spelled_knot
from logitlab.prediction.python_module import spelling_of

HEADER = ("effect", "value", "other_value", "log_odds")

_DECIMALS = 10
_NO_BEND = 5e-9  # the most log-odds that leaving out knots may cost
_SURE_DIGITS = 14  # of a column's largest knot; a limit's further digits are errors of rounding


class _Side:
    """The values of one column at which an effect is given. Its knots, if any, come first."""

    def __init__(self, model: Classifier, factors: Sequence[Factor]) -> None:
        self.column: Column = factors[0].column
        column, stops = self.column, [stop for each in factors for stop in each.stops]
        self.knots = _tidied(sorted({float(stop) for stop in stops if not isinstance(stop, str)}))
        marks = model.read.marks_of(column.name)
        if column.kind == "category":
            levels = [*map(str, stops), MISSING, OTHER]
            cells = {level: "" if level == MISSING else level for level in levels}
            cells |= dict.fromkeys(marks, "")
            self.labels = list(cells)
            self.cells = text_array(list(cells.values())).dictionary_encode()
            return
        marked = () if column.derivation else spelling_of(column, model.read).marked
        codes = {code: code for code in column.special or []} | dict.fromkeys(marked, math.nan)
        self.labels = [spelled_knot(knot, column) for knot in self.knots]
        self.labels += [*(f"(code {spelled_knot(code, column)})" for code in codes), MISSING]
        # A knot that happens to equal a code stands for the quantities beside it.
        beside = [math.nextafter(knot, math.inf) if knot in codes else knot for knot in self.knots]
        self.cells = to_arrow(np.array([*beside, *codes.values(), math.nan]))

    def needed(self, values: Floats) -> Mask:
        """Mark all but the knots at which nothing bends. `values` has a row for each label."""
        kept, knots = np.ones(len(values), bool), np.array(self.knots)
        if len(knots):
            heights, at = values[: len(knots)], [0, len(knots) - 1]
            # As in Douglas and Peucker's method, the knot that is missed most is added in turn.
            while True:
                through = np.array([np.interp(knots, knots[at], each[at]) for each in heights.T])
                misses = np.abs(through.T - heights).max(axis=1)
                if misses.max() <= _NO_BEND:
                    break
                at = sorted([*at, int(misses.argmax())])
            for end, beside in ((0, 1), (-1, -2)):
                if len(at) > 1 and np.abs(heights[at[end]] - heights[at[beside]]).max() <= _NO_BEND:
                    del at[end]
            kept[: len(knots)] = np.isin(np.arange(len(knots)), at)
        return kept


def effect_table(model: Classifier) -> str:
    """Return the CSV. With several classes, each has its own rows, which a last column tells."""
    coefficients, points = np.array(model.coefficients), model.points
    effects: dict[tuple[str, ...], list[tuple[TermGroup, range]]] = defaultdict(list)
    for group, span in model.encoder.groups:
        if model.squares or len(group.factors) > min(len(group.columns), 2):
            raise LogitlabError(
                "a table holds lines and pairs, and this model has powers or longer products.",
                "Use --to sql or --to python, or fit curves in place of {model.degree}.",
            )
        if coefficients[:, span].any():  # an L1 penalty may have left the group out
            effects[tuple(group.columns)].append((group, span))
    intercepts = coefficients[:, 0].copy()
    entries = [entry for each in effects.values() for entry in _entries(model, each, intercepts)]

    lines: list[Sequence[object]] = [[*HEADER, *(["points"] if points else [])]]
    if len(coefficients) > 1:
        lines = [[*HEADER, "class"]]
    for at in range(len(coefficients)):
        for place, (*names, values) in enumerate([(INTERCEPT, "", "", intercepts), *entries]):
            numbers = [values[at]]
            if points:
                numbers.append(points.slope * values[at] + (0 if place else points.offset))
            cells = [round(float(number), _DECIMALS) + 0 for number in numbers]
            lines.append([*names, *cells, *([model.classes[at]] if len(coefficients) > 1 else [])])
    used, blanks = {name for names in effects for name in names}, [""] * (len(lines[0]) - 3)
    for column in model.encoder.columns:
        if column.derivation and column.name in used:
            lines.append([column.name, "(derived as)", column.derivation.expression, *blanks])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in line]
        for line in lines
    )
    return text.getvalue()


def _entries(
    model: Classifier, groups: Sequence[tuple[TermGroup, range]], intercepts: Floats
) -> Iterator[tuple[str, str, str, Floats]]:
    """Yield one effect's rows, with log-odds for each class. A constant may go to `intercepts`."""
    first = groups[0][0]
    factors = [factor for group, _ in groups for factor in group.factors]
    sides = [_Side(model, [x for x in factors if x.name == name]) for name in first.columns]
    shape = [len(side.labels) for side in sides]
    grid = zip(sides, np.indices(shape).reshape(len(shape), -1), strict=True)
    rows = Rows.unlabelled(as_table({s.column.name: s.cells.take(to_arrow(at)) for s, at in grid}))
    weights = [[own[at] for own in model.coefficients] for _, span in groups for at in span]
    terms = sparse_matrix([group.values(rows) for group, _ in groups])
    values = (terms @ np.array(weights)).reshape(*shape, -1)
    knots = sides[0].knots
    if len(sides) == 1 and len(knots) == 2 and knots[0] <= 0 <= knots[1]:
        # A line is measured from 0, as in an equation, so that its knots show its slope.
        at_zero = (knots[1] * values[0] - knots[0] * values[1]) / (knots[1] - knots[0])
        intercepts += at_zero
        values -= at_zero
    kept = [
        np.flatnonzero(side.needed(np.moveaxis(values, at, 0).reshape(shape[at], -1)))
        for at, side in enumerate(sides)
    ]
    for cell in product(*kept):
        labels = [*(side.labels[at] for side, at in zip(sides, cell, strict=True)), ""]
        yield first.name, labels[0], labels[1], values[cell]


def _tidied(knots: list[float]) -> list[float]:
    """Round the outer knots. They are sums, and so may be 1.5020000000000002 for 1.502."""
    if len(knots) < 2:
        return knots
    decimals = _SURE_DIGITS - math.ceil(math.log10(max(-knots[0], knots[-1])))
    tidy = [round(knots[0], decimals), *knots[1:-1], round(knots[-1], decimals)]
    # In a column that is huge and nearly constant, those digits do count.
    return tidy if np.allclose(np.diff(tidy), np.diff(knots), rtol=1e-9, atol=0) else knots
