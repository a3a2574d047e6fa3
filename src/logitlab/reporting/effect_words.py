"""One sentence for each column and pair, from the same numbers that its figure draws."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.errors import listed
from logitlab.evaluation.coefficients import LEAST_MOVE, EffectRow, trend, turning_points
from logitlab.model.classifier import Classifier
from logitlab.model.terms import Category, Flag, Interaction, Monomial, Number, Spline
from logitlab.reporting.findings import Findings
from logitlab.reporting.numerals import odds_ratio, percent, plain, point_names
from logitlab.reporting.whole_effects import ENDS, ColumnPoints, WholeEffects

_MOST_CELLS = 25  # along a side of a pair's map, which names them all
_EMPTY_CELL = 0.1  # of an even share of the rows; with less, a cell's value is mostly the prior's
_RARE_LEVEL = 0.01  # of the rows
_TAIL = 0.05  # a sentence about no more of the rows than this says how few they are
_BODY = 0.25  # of a curve's range; if it moves less between its tails, they are its main feature
_SMALL_TURN = 0.1  # of a curve's range; "on the whole" passes over these
_STEEP = 0.2  # a stretch is named if its share of a move exceeds its share of the width by this
_ROUND_STEPS = np.array([1, 2, 5, 10])
_NUDGE = 1e-3  # the part of a step over which a line's slope is read
_NO_RISE = 1e-7  # a line that its required direction holds flat is so only to the fit's accuracy
_NO_INTERVAL = "The rows give this no interval, and reports/coefficients.csv says why."
_COURSES = {
    "rising": "rises as {name} {grows}",
    "falling": "falls as {name} {grows}",
    "peak": "rises as {name} {grows} to {turn}, and then falls",
    "valley": "falls as {name} {grows} to {turn}, and then rises",
    None: "goes up and down as {name} {grows}",
}

Classes = tuple[str, str] | None  # of several classes, the odds are of one against another


@dataclass(frozen=True)
class Contrast:
    """The odds in one case against those in another."""

    case: str  # such as "for Two year", "at 72" or "20 more"
    against: str | None  # such as "for One year" or "at 2"; None for a step
    log_odds: float
    low: float | None = None
    high: float | None = None

    @property
    def is_contradicted(self) -> bool:
        """Whether the model's figure lies outside the interval that the rows allow."""
        return self.low is not None and not self.low <= self.log_odds <= (self.high or 0)


@dataclass(frozen=True)
class WordedEffect:
    """A row of reports/effects.csv, with what a reader needs to understand it."""

    row: EffectRow
    columns: list[str]
    sentence: str
    classes: Classes
    contrasts: list[Contrast] = field(default_factory=list)  # the main one first
    remarks: list[str] = field(default_factory=list)
    points: ColumnPoints | None = None  # where its curve is drawn, if it has one
    cells: tuple[Floats, list[str], list[str]] | None = None  # a pair's map, and its sides' names


def worded_effects(found: Findings, whole: WholeEffects) -> list[WordedEffect]:
    """Return the effects, the most important first. Separated classes have no finite ones."""
    pairs = {pair.name: pair for pair in found.ours.encoder.interactions}
    return [
        _of_pair(whole, row, pairs[row.effect])
        if row.shape == "pair"
        else _ColumnWords(found, whole, row.effect).worded(row)
        for row in ([] if found.ours.fit.separation else found.leading_effects)
    ]


def _main_classes(model: Classifier, values: Floats) -> tuple[Floats, Classes]:
    """Return the factors that reduce a row for each class to the two classes that differ most."""
    names = model.contrasts()[0]
    single = np.eye(len(names))
    if len(model.classes) == 2:
        return single[0], None
    if model.reference is not None:
        at = int(np.abs(values).max(axis=1).argmax())
        return single[at], (names[at], model.reference)
    lowest, *_, highest = np.argsort(values[:, np.ptp(values, axis=0).argmax()])
    return single[highest] - single[lowest], (names[highest], names[lowest])


def _subject(classes: Classes) -> str:
    return "the chance of “{}” against “{}”".format(*classes) if classes else "risk"


class _ColumnWords:
    """Each `of_` method returns a part of the sentence, and adds the contrasts that size it."""

    def __init__(self, found: Findings, whole: WholeEffects, name: str) -> None:
        self.found, self.whole = found, whole
        self.groups = [group for group, _ in found.ours.encoder.groups if name in group.columns]
        self.factors = [x for group in self.groups for x in group.factors if x.name == name]
        self.points = whole.points(self.factors)
        values = whole.of_column(self.points)
        self.mix, self.classes = _main_classes(found.ours, values)
        self.heights = self.mix @ values  # the whole effect at the points
        self.contrasts: list[Contrast] = []
        self.remarks: list[str] = []
        self.opening = ""

    def worded(self, row: EffectRow) -> WordedEffect:
        name, margin, remarks = row.effect, self.whole.margins[row.effect], self.remarks
        # A line's pair may have knots, and yet leave it straight once averaged over the rows.
        has_knots = any(isinstance(each, Spline) for each in self.factors)
        is_drawn = isinstance(margin, Spline) or (has_knots and self._bends())
        if isinstance(margin, Category):
            course = self.of_levels(margin)
        elif is_drawn or any(isinstance(group, Monomial) for group in self.groups):
            course = self.of_curve() + self.of_codes(margin)
        else:
            course = self.of_line(margin) + self.of_codes(margin)

        if direction := self.found.ours.fit.settings.monotone.get(name):
            remarks.append(f"model.monotone requires that it only goes {direction}.")
        if partners := self.found.partners.get(name):
            remarks.append(f"This is the average over {', '.join(partners)}, on which it depends.")
        if any(each.is_contradicted for each in self.contrasts):
            cause = "constrained" if direction else "shrunk to predict well"
            remarks.append(f"The model is {cause}, and differs here from what the rows allow.")
        sentence = f"{self.opening}{_subject(self.classes)} {course}"
        drawn = self.points if is_drawn else None
        return WordedEffect(row, [name], sentence, self.classes, self.contrasts, remarks, drawn)

    def of_levels(self, category: Category) -> str:
        """The contrast is with the baseline, which gives it an interval, and is put above 1."""
        names, heights, shares = self.points.names, self.heights, self.whole.shares(self.points)
        for at, name in enumerate(names):
            if original := self.whole.copies.get(f"{category.name}={name}"):
                self.remarks.append(f"{name} is the same as {original}, and is counted there.")
                shares[at] = -1
        common = np.flatnonzero(shares >= min(_RARE_LEVEL, np.sort(shares)[-2:].min()))
        bottom, top = common[heights[common].argmin()], common[heights[common].argmax()]
        is_paired = category.name in self.found.partners  # and so without an interval
        base = names.index(category.baseline) if category.baseline and not is_paired else bottom
        is_up = heights[top] - heights[base] >= heights[base] - heights[bottom]
        high, low = (top, base) if is_up else (base, bottom)
        contrast = Contrast(f"for {names[high]}", f"for {names[low]}", heights[high] - heights[low])
        term = f"{category.name}={names[high if is_up else low]}"
        self.contrasts.append(self._with_interval(contrast, term, 1 if is_up else -1))
        aside = ", rare levels aside" if np.ptp(heights) > heights[top] - heights[bottom] else ""
        ends = f"{names[top]}, and lowest where it is {names[bottom]}"
        return f"is highest where {category.name} is {ends}{aside}"

    def of_line(self, number: Number | Spline) -> str:
        """The step is the round number that is nearest to one standard deviation."""
        column, std = number.column, number.std or 1.0
        sizes = _ROUND_STEPS * 10.0 ** math.floor(math.log10(std))
        size = float(sizes[np.abs(np.log(sizes / std)).argmin()])
        size = max(size, 1) if self.whole.is_whole(column) else size
        rise = np.diff(self._at(number.mean, number.mean + _NUDGE * size))[0] / _NUDGE
        rise = rise if abs(rise) > _NO_RISE else 0
        contrast = Contrast(
            f"{plain(size)}{' days' if column.kind == 'date' else ''} more", None, rise
        )
        if column.matching == "boolean":
            contrast = Contrast("at 1", "at 0", rise)
        self.contrasts.append(self._with_interval(contrast, column.name, size))
        return self._course(np.array([0, rise]), LEAST_MOVE)

    def of_curve(self) -> str:
        """Name the curve's course, and the steepest stretch of its largest rise or fall."""
        knots, names, least = self.points.numbers, self.points.names, LEAST_MOVE
        heights = self.heights[: len(knots)]
        if trend(heights, least) is None:
            least = max(least, _SMALL_TURN * float(np.ptp(heights)))
        course, turns = self._course(heights, least), turning_points(heights, least)
        if len(turns) == 1:
            return course
        if least > LEAST_MOVE and trend(heights, least):
            self.opening = "on the whole, "
        has_turns = len(turns) > 2
        # A thin tail can go a long way, so the stretch is sought without it, if enough is left.
        inner = np.unique(knots.clip(*self.whole.quantiles(self.points.column, ENDS)))
        if np.ptp(within := self._at(*inner)) > max(2 * least, _BODY * np.ptp(heights)):
            knots, names = inner, point_names(inner.tolist(), self.points.column)
            heights, turns = within, turning_points(within, least)
        largest = int(np.abs(np.diff(heights[turns])).argmax())
        run = np.arange(turns[largest], turns[largest + 1] + 1)
        values, weights = self.whole.quantities(self.points.column)
        above, below = (
            weights @ side(values[:, None], knots) for side in (np.greater_equal, np.less_equal)
        )
        common = run[np.minimum(above, below)[run] >= _TAIL * weights.sum()]
        steep = _steepest(knots[run], heights[run])
        # An even move is sized where rows are common, since its ends may lie far out.
        is_even = steep is None and not has_turns
        start, end = common[[0, -1]] if is_even and len(common) > 1 else run[steep or [0, -1]]
        rise = heights[end] - heights[start]
        self.contrasts.append(Contrast(f"at {names[end]}", f"at {names[start]}", rise))
        for share, tail in (
            (above[start], f"{names[start]} or more"),
            (below[end], f"{names[end]} or less"),
        ):
            if share < _TAIL * weights.sum():
                self.remarks.append(f"Only {percent(share)} of the rows have {tail}.")
        stretch = f"between {names[start]} and {names[end]}"
        if has_turns:
            return f"{course}, with its main {'rise' if rise > 0 else 'fall'} {stretch}"
        return course if is_even else f"{course}, most {stretch}"

    def of_codes(self, number: Number | Spline) -> str:
        """Set each code against the mean. The sentence names one that outweighs the quantities."""
        knots, shares = len(self.points.numbers), self.whole.shares(self.points)
        rises = self.heights - self._at(number.mean)
        (mean,) = point_names([number.mean], number.column)
        for at, code in enumerate(self.points.codes, knots):
            flag = Flag(column=number.column, code=None if math.isnan(code) else code)
            case = "a missing value" if flag.code is None else f"the code {plain(code)}"
            contrast = Contrast(f"for {case}", f"at the mean, {mean}", rises[at])
            # A curve's own term for missing values is against its first knot, and not the mean.
            if flag in self.found.ours.encoder.flags:
                contrast = self._with_interval(contrast, flag.term_names[0], 1)
            self.contrasts.append(contrast)
        squares = shares * rises**2
        if number.flags_missing and (others := self.whole.missing_with(number.name)):
            # The sentence must not lead with this blank, as the other blanks' terms may cancel it.
            squares[-1] = 0
            self.remarks.append(
                f"Rows that lack it also lack {listed(others)}, whose effects add to this one."
            )
        if (at := int(squares.argmax())) < knots or squares[at] < squares[:knots].sum():
            return ""
        self.contrasts.insert(0, self.contrasts.pop(at - len(squares)))
        return (
            f"; above all, it is {'higher' if rises[at] > 0 else 'lower'} {self.contrasts[0].case}"
        )

    def _course(self, heights: Floats, least: float) -> str:
        column, turns = self.points.column, turning_points(heights, least)
        if len(turns) == 1:
            return f"hardly changes with {column.name}"
        grows = "advances" if column.kind == "date" else "rises"
        turn = self.points.names[turns[1]]
        return _COURSES[trend(heights, least)].format(name=column.name, grows=grows, turn=turn)

    def _bends(self) -> bool:
        knots = self.points.numbers
        heights = self.heights[: len(knots)]
        chord = np.interp(knots, knots[[0, -1]], heights[[0, -1]])
        return bool(np.abs(heights - chord).max() > LEAST_MOVE)

    def _at(self, *numbers: float) -> Floats:
        return self.mix @ self.whole.of_column(ColumnPoints(self.points.column, np.array(numbers)))

    def _with_interval(self, contrast: Contrast, term: str, size: float) -> Contrast:
        """Add the interval of a term's coefficient, if the contrast is `size` times that alone."""
        model, name = self.found.ours, self.points.column.name
        # Without a reference class it is a difference of two estimates, whose error isn't stored.
        if name in self.found.partners or self.mix.min() < 0:
            return contrast
        rows = [row for row in self.found.column_terms[name] if row.term == term]
        if not rows:
            return contrast
        if (row := rows[self.mix.argmax()]).low is None or row.high is None:
            if _NO_INTERVAL not in self.remarks:
                self.remarks.append(_NO_INTERVAL)
            return contrast
        if model.classes[1:] == [model.reference]:  # the table gives the negative class's odds
            size = -size
        low, high = sorted((size * row.low, size * row.high))
        return replace(contrast, low=low, high=high)


def _steepest(x: Floats, y: Floats) -> list[int] | None:
    """Return the ends of the steepest stretch that holds most of a move, if one stands out."""
    widths, moves = ((each - each[:, None]) / (each[-1] - each[0]) for each in (x, y))
    is_main = (moves >= 0.5) & (moves - widths >= _STEEP)
    steepness = np.divide(moves, widths, out=np.zeros_like(moves), where=is_main)
    return list(divmod(int(steepness.argmax()), len(x))) if is_main.any() else None


def _of_pair(whole: WholeEffects, row: EffectRow, pair: Interaction) -> WordedEffect:
    """Name the darkest cell of the pair's map, in which cells with hardly any rows are NaN."""
    sides = [whole.points([factor]) for factor in pair.factors]
    shares = whole.shares(*sides)
    kept = [np.sort(np.argsort(-shares.sum(axis), kind="stable")[:_MOST_CELLS]) for axis in (1, 0)]
    across, down = (np.array(side.names)[at].tolist() for side, at in zip(sides, kept, strict=True))
    values = whole.of_pair(pair, *sides)[:, kept[0][:, None], kept[1]]
    filling = shares[np.ix_(*kept)]
    is_filled = filling >= _EMPTY_CELL * filling.mean()
    mix, classes = _main_classes(whole.model, values[:, is_filled])
    cells = np.where(is_filled, np.tensordot(mix, values, 1), np.nan)
    first, second = divmod(int(np.nanargmax(np.abs(cells))), len(down))
    sentence = (
        f"together they {'raise' if cells[first, second] > 0 else 'lower'} {_subject(classes)} "
        f"most where {pair.first.name} is {across[first]} and {pair.second.name} is {down[second]}"
    )
    remarks = [
        f"The odds there are {odds_ratio(cells[first, second])} times what the two give alone.",
        f"That cell has {100 * filling[first, second]:.2g}% of the rows.",
    ]
    remarks += ["The map has only the commonest values."] if cells.size < shares.size else []
    return WordedEffect(
        row, pair.columns, sentence, classes, remarks=remarks, cells=(cells, across, down)
    )
