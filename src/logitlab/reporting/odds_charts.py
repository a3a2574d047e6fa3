"""The leading columns' odds ratios, and the axis that every figure of odds shares."""

from functools import partial

import numpy as np
from matplotlib.axis import Axis

from logitlab.reporting.canvas import (
    COLOURS,
    INK,
    Canvas,
    Chart,
    class_style,
)
from logitlab.reporting.effect_words import Contrast, WordedEffect, worded_effects
from logitlab.reporting.findings import Findings

_MOST_ODDS = 12  # rows that can be read at a glance
_CARD = {"facecolor": "white", "linewidth": 0, "pad": 1}
_RATIO_TICKS = 5


def odds_charts(found: Findings) -> dict[str, Chart]:
    rows = [each for each in worded_effects(found) if each.contrasts and each.row.shape != "pair"]
    return {"odds_ratios": partial(_odds_ratios, found, rows[:_MOST_ODDS])} if rows else {}


def _odds_ratios(found: Findings, rows: list[WordedEffect], canvas: Canvas) -> None:
    """Drawn as log-odds, which cannot overflow, and labelled as ratios."""
    axes, contrasts = canvas.axes, [each.contrasts[0] for each in rows]
    values = [(each.log_odds, each.low, each.high) for each in contrasts]
    middle, low, high = np.array(values, dtype=float).T
    places = np.arange(len(rows))
    axes.hlines(places, low, high, color=COLOURS[0], linewidth=1.6, alpha=0.6)
    canvas.line(middle, places, **class_style(0), linestyle="", markersize=5, gid="odds")
    axes.axvline(0, color=INK, linewidth=1, zorder=1)
    across = axes.get_yaxis_transform()
    for at, (each, contrast) in enumerate(zip(rows, contrasts, strict=True)):
        words = canvas.name(_label(found, each.row.effect, contrast), 290)
        axes.text(0, at - 0.3, words, transform=across, bbox=_CARD, size=8, zorder=1.5)
        axes.text(1, at - 0.3, contrast.ratio, transform=across, bbox=_CARD, ha="right", zorder=1.5)
    axes.set(ylim=(len(rows) - 0.6, -0.8), yticks=[])
    axes.spines["left"].set_visible(False)
    canvas.height = max(27 * len(rows), 70)
    axes.set_xlim(tick_ratios(axes.xaxis, *axes.get_xlim()))
    note = f"The columns that matter most{in_simulated_rows(found)}, in that order"
    note += ", with 95% intervals where there are any." if np.isfinite(low).any() else "."
    if not found.ours.fit.converged:
        note += " The fit has not converged."
    if any(each.row.effect in found.paired for each in rows):
        note += " * Only a part: the column is also in a pair."
    canvas.describe("Odds ratios", note, f"{odds_of(found, None, canvas)} (1: no effect)", "")


def _label(found: Findings, name: str, contrast: Contrast) -> str:
    case = contrast.case
    if contrast.against is not None:
        case += f" vs {contrast.against.removeprefix('of ')}"
    classes = f" ({' vs '.join(contrast.classes)})" if contrast.classes else ""
    mark = "*" if name in found.paired else ""
    return f"{name}{mark}: {case}{classes}"


def tick_ratios(axis: Axis, low: float, high: float) -> tuple[float, float]:
    """Ticks at the powers of a round ratio. Returns limits with a tick on each side of 1."""
    reach = max(high, 0) - min(low, 0)
    bases = (1.001, 1.01, 1.1, 1.25, 1.5, 2, 5, 10, 100)
    fitting = (np.log(base) for base in bases if (_RATIO_TICKS - 0.5) * np.log(base) > reach)
    step = next(fitting, np.log(10) * (reach // 9 + 1))
    low, high = min(low, -1.1 * step), max(high, 1.1 * step)
    places = step * np.arange(np.ceil(low / step), high / step)
    powers = places / np.log(10)
    digits = 4 if step < 0.01 else 3
    axis.set_ticks(
        places, [f"{10**p:.{digits}g}" if abs(p) < 2.9 else f"1e{p:.0f}" for p in powers]
    )
    return low, high


def odds_of(found: Findings, classes: tuple[str, str] | None, canvas: Canvas) -> str:
    if classes:
        return f"odds of {' against '.join(canvas.name(each, 70) for each in classes)}"
    if len(found.ours.classes) == 2:
        return f"odds of “{canvas.name(found.ours.contrasts()[0][0], 100)}”"
    reference = found.ours.reference
    return "odds" if reference is None else f"odds against {canvas.name(reference, 90)}"


def in_simulated_rows(found: Findings) -> str:
    return " in simulated rows" if found.summary.simulated else ""
