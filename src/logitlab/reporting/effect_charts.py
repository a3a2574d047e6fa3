"""The figures of effects: the leading odds ratios, each curve, and a heat map for each pair."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from logitlab.base.arrays import Floats
from logitlab.evaluation.coefficients import LARGEST_LOG_ODDS
from logitlab.reporting.canvas import GUIDE, Canvas, Chart, Colour, Style
from logitlab.reporting.effect_words import Classes, Contrast, WordedEffect
from logitlab.reporting.findings import Findings
from logitlab.reporting.numerals import odds_ratio, plain
from logitlab.reporting.whole_effects import ColumnPoints, WholeEffects

_BARS, _BAR_HEIGHT = 30, 0.2  # of the histogram; the height is a share of the panel's
_MOST_CODES, _CODE_WIDTH = 4, 0.14  # that stand beside a curve, each in this share of the panel
_SQUASHED = 0.1  # if the middle half of the knots spans less of their range, wide gaps are cut
_WIDEST_GAP = 2  # the median gaps to which a wide one is cut
_SHADES = LinearSegmentedColormap.from_list("shades", [Colour.BLUE, "white", Colour.ALERT])
_MOST_ODDS = 12  # rows that can be read at a glance
_CARD = {"facecolor": "white", "linewidth": 0, "pad": 1}
_RATIO_TICKS = 5


def effect_charts(
    found: Findings, whole: WholeEffects, effects: list[WordedEffect]
) -> dict[str, Chart]:
    """A curve's or a pair's figure is named by its rank, since its own name may not suit a file."""
    charts: dict[str, Chart] = {}
    if columns := [each for each in effects if each.contrasts]:
        charts["odds_ratios"] = partial(_odds_ratios, found, columns[:_MOST_ODDS])
    for rank, each in enumerate(effects, start=1):
        if each.points:
            charts[f"effect_{rank}"] = partial(_curve, found, whole, each.points)
        elif each.cells:
            charts[f"effect_{rank}"] = partial(_pair, found, each)
    return charts


def _curve(found: Findings, whole: WholeEffects, points: ColumnPoints, canvas: Canvas) -> None:
    axes, column, knots = canvas.axes, points.column, points.numbers
    points = replace(points, codes=points.codes[-_MOST_CODES:])
    x, codes = _places(knots), np.arange(len(points.codes))
    asides = x[-1] + (codes + 1) * np.ptp(x) * _CODE_WIDTH / (1 - _CODE_WIDTH * len(codes))
    classes, values = found.ours.contrasts()[0], whole.of_column(points)
    margins = _margins(found, points)
    shown = np.sort(np.argsort(-np.ptp(values, axis=1))[: len(Colour.SERIES)])
    for colour, label in zip(Colour.SERIES, shown.tolist(), strict=False):
        y = values[label]
        key = canvas.name(classes[label], 100) if len(found.ours.classes) > 2 else None
        canvas.line(x, y[: len(x)], key, color=colour, linewidth=2, gid="effect")
        axes.plot(asides, y[len(x) :], "o", color=colour, markersize=5, gid="codes")
        ends = np.array([y - margins[label], y + margins[label]])
        axes.fill_between(x, *ends[:, : len(x)], color=colour, alpha=0.2, linewidth=0, gid="band")
        axes.vlines(asides, *ends[:, len(x) :], color=colour, linewidth=5, alpha=0.2)
    axes.axhline(0, **GUIDE)
    bottom, top = _tick_ratios(axes.yaxis, *axes.get_ylim())
    axes.set_ylim(bottom - (top - bottom) * _BAR_HEIGHT / (1 - _BAR_HEIGHT), top)
    _histogram(whole, points, x, asides, canvas)
    _tick_knots(points, x, asides, whole.is_whole(column), canvas)

    note = f"Against the average {found.simulated}row"
    note += ", with a 95% band." if margins.any() else "."
    note += " Grey bars count the rows."
    if x is not knots:
        note += " Sparse stretches of the axis are shortened."
    if len(classes) > 1 and found.ours.reference is None:
        note += " The distance between two classes is what counts."
    if len(shown) < len(classes):
        note += f" These {len(shown)} classes change most."
    if column.name in found.partners:
        note += " Its pairs are averaged in" + (", but not in the band." if margins.any() else ".")
    name = canvas.name(column.name, 200)
    canvas.describe(name, note, name, _odds_of(found, None, canvas))


def _places(knots: Floats) -> Floats:
    """Return where to draw the knots: at their values, unless a long tail would squash them."""
    if np.ptp(np.quantile(knots, [0.25, 0.75])) >= _SQUASHED * np.ptp(knots):
        return knots
    gaps = np.diff(knots)
    return np.append(0, np.cumsum(np.minimum(gaps, _WIDEST_GAP * np.median(gaps))))


def _margins(found: Findings, points: ColumnPoints) -> Floats:
    """Return half the width of the band of the column's own curve, or 0 where none is stored."""
    margins = np.zeros((len(found.ours.contrasts()[0]), len(points.names)))
    for curve in found.ours.fit.effects:
        if curve.columns == [points.column.name]:
            knots = [each for each in curve.points[0] if not isinstance(each, str)]
            for row, stored in zip(margins, curve.margins or [], strict=False):
                row[: len(points.numbers)] = np.interp(points.numbers, knots, stored[: len(knots)])
                row[-1] = stored[-1] if stored[len(knots) :] else row[-1]  # of a missing value
    return margins


def _histogram(
    whole: WholeEffects, points: ColumnPoints, x: Floats, asides: Floats, canvas: Canvas
) -> None:
    values, weights = whole.quantities(points.column)
    width = np.ptp(x) / _BARS
    edges = np.linspace(x[0], x[-1], _BARS + 1)
    if x is points.numbers and whole.is_whole(points.column):  # each bar has as many values
        edges = np.arange(x[0] - 0.5, x[-1] + np.ceil(width), np.ceil(width))
    along = np.interp(values, points.numbers, x, left=-np.inf, right=np.inf)
    bars, codes = np.histogram(along, edges, weights=weights)[0], whole.shares(points)[len(x) :]
    heights = 0.9 * _BAR_HEIGHT * np.append(bars, codes) / max([*bars, *codes, 1e-300])
    style: Style = {
        "color": Colour.BACKDROP,
        "lw": 0,
        "transform": canvas.axes.get_xaxis_transform(),
    }
    steps = np.append(heights[: len(bars)], 0)
    canvas.axes.fill_between(edges, steps, step="post", gid="rows", **style)
    for aside, height in zip(asides, heights[len(bars) :], strict=True):
        canvas.axes.fill_between([aside - width, aside + width], height, **style)


def _tick_knots(
    points: ColumnPoints, x: Floats, asides: Floats, is_whole: bool, canvas: Canvas
) -> None:
    knots, is_date = points.numbers, points.column.kind == "date"
    is_tight = is_date or np.abs(knots).max() >= 1e6 or len(asides) > 2
    steps = 2 if is_tight else 4
    end = min([x[-1], *(asides - (0.3 if is_tight else 0.2) * np.ptp(x))])  # clear of the codes
    if x is knots and not is_date:
        locator = MaxNLocator(steps + 1, steps=[1, 2, 5, 10], integer=is_whole)
        values = np.array(locator.tick_values(knots[0], knots[-1]))
        values = values[(knots[0] <= values) & (values <= end)]
    else:
        values = np.interp(np.linspace(x[0], end, steps + 1), x, knots)
        values = np.unique(values.round()) if is_whole else values
    ticks = np.interp(values, knots, x)
    canvas.axes.set_xticks([*ticks, *asides], replace(points, numbers=values).names)


def _pair(found: Findings, pair: WordedEffect, canvas: Canvas) -> None:
    """Draw a cell of one size for each two knots or levels, so that skew squashes nothing."""
    assert pair.cells
    cells, across, down = pair.cells
    reach = np.nanmax(np.abs(cells)) or 1
    canvas.heat_map(cells.T, across, down, cmap=_SHADES, vmin=-reach, vmax=reach, linewidth=0.5)
    canvas.axes.set_facecolor(Colour.FAINT)
    canvas.height = max(185, 11 * len(down))
    for share in (-1, -0.5, 0, 0.5, 1):
        swatch = {"color": _SHADES((share + 1) / 2), "marker": "s", "ms": 9, "mec": Colour.BACKDROP}
        canvas.key(f"×{odds_ratio(share * reach)}", **swatch, linestyle="")
    note = f"The pair multiplies a {found.simulated}row's {_odds_of(found, pair.classes, canvas)}"
    note += ", on top of each column's whole effect."
    note += " Grey cells have hardly any rows." if np.isnan(cells).any() else ""
    names = (canvas.name(name, 200) for name in pair.columns)
    canvas.describe(canvas.name(" × ".join(pair.columns), 200), note, *names)


def _odds_ratios(found: Findings, rows: list[WordedEffect], canvas: Canvas) -> None:
    """Draw log-odds, which cannot overflow, and label them as ratios."""
    axes, contrasts = canvas.axes, [each.contrasts[0] for each in rows]
    values = [(each.log_odds, each.low, each.high) for each in contrasts]
    middle, low, high = np.array(values, dtype=float).T
    lines = np.arange(len(rows))
    axes.hlines(lines, low, high, color=Colour.BLUE, linewidth=1.6, alpha=0.6)
    axes.plot(middle, lines, "o", color=Colour.BLUE, markersize=5, gid="odds")
    axes.axvline(0, color=Colour.INK, linewidth=1, zorder=1)
    across = axes.get_yaxis_transform()
    for at, (each, contrast) in enumerate(zip(rows, contrasts, strict=True)):
        words = canvas.name(_label(each, contrast), 290)
        axes.text(0, at - 0.3, words, transform=across, bbox=_CARD, size=8, zorder=1.5)
        ratio = odds_ratio(contrast.log_odds)
        axes.text(1, at - 0.3, ratio, transform=across, bbox=_CARD, ha="right", zorder=1.5)
    axes.set(ylim=(len(rows) - 0.6, -0.8), yticks=[])
    axes.spines["left"].set_visible(False)
    canvas.height = max(27 * len(rows), 70)
    axes.set_xlim(_tick_ratios(axes.xaxis, *axes.get_xlim()))
    note = f"The {found.simulated}columns that matter most, in that order"
    note += (
        ". Dots are the model's, and lines the 95% intervals that the rows allow."
        if np.isfinite(low).any()
        else "."
    )
    if not found.ours.fit.converged:
        note += " The fit has not converged."
    canvas.describe("Odds ratios", note, f"{_odds_of(found, None, canvas)} (1: no change)", "")


def _label(effect: WordedEffect, contrast: Contrast) -> str:
    cases = [contrast.case, contrast.against] if contrast.against else []
    case = " vs ".join(each.partition(" ")[2] for each in cases) or contrast.case
    classes = f" ({' vs '.join(effect.classes)})" if effect.classes else ""
    return f"{effect.row.effect}: {case}{classes}"


def _tick_ratios(axis: Axis, low: float, high: float) -> tuple[float, float]:
    """Put ticks at the powers of a round ratio, and return limits with one on each side of 1."""
    reach = max(high, 0) - min(low, 0)
    bases = (1.001, 1.01, 1.1, 1.25, 1.5, 2, 5, 10, 100)
    fitting = (np.log(base) for base in bases if (_RATIO_TICKS - 0.5) * np.log(base) > reach)
    step = next(fitting, np.log(10) * (reach // 9 + 1))
    low, high = min(low, -1.1 * step), max(high, 1.1 * step)
    ticks = step * np.arange(np.ceil(low / step), high / step)
    digits = 4 if step < 0.01 else 3
    names = [
        odds_ratio(at) if abs(at) > LARGEST_LOG_ODDS else plain(float(f"{np.exp(at):.{digits}g}"))
        for at in ticks
    ]
    axis.set_ticks(ticks, names)
    return low, high


def _odds_of(found: Findings, classes: Classes, canvas: Canvas) -> str:
    if classes:
        return f"odds of {' against '.join(canvas.name(each, 70) for each in classes)}"
    if len(found.ours.classes) == 2:
        return f"odds that {canvas.name(found.sheet.event(), 130)}"
    reference = found.ours.reference
    return "odds" if reference is None else f"odds against {canvas.name(reference, 90)}"
