"""The look of every figure: one panel, with a title above it and a legend below.

A user's name is drawn on one line of bounded width, and never as an empty box.
"""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from logitlab.evaluation.summary import one_line
from logitlab.reporting.numerals import plain

Style = dict[str, Any]
Chart = Callable[["Canvas"], None]


class Colour:
    INK = "#1b2533"
    MUTED = "#566070"
    BACKDROP = "#c3c9d3"  # for what is shown only as context
    FAINT = "#e6e9ee"
    # From Okabe and Ito's and Paul Tol's palettes, which colour-blind readers can tell apart.
    BLUE = "#0072B2"
    ORANGE = "#E69F00"
    ALERT = "#D55E00"
    SERIES = (BLUE, ORANGE, "#009E73", "#882255", "#56B4E9", ALERT, "#999933")


OURS: Style = {"color": Colour.INK, "linewidth": 2}
MODELS: Sequence[Style] = (OURS, {"color": "#CC79A7", "linewidth": 1.8, "linestyle": (0, (3, 2.5))})
GUIDE: Style = {"color": "#8b94a3", "linewidth": 1, "linestyle": (0, (1, 2)), "zorder": 1}

FONT = "DejaVu Sans"  # ships with matplotlib, so figures look the same everywhere
_GOOD_FALLBACK = re.compile(r"SansCJK-Regular|HanSans|PingFang|Hiragino Sans|msyh\.|wqy", re.I)

_DPI = 160
# Lengths are in points.
_INCH = 72
_WIDTH, _EDGE, _PAD = 360, 10, 3
_ROOM = _WIDTH - 2 * _EDGE
_SIZE, _LINE = 9, 13  # of the type, and from one line to the next
_LABEL = 22  # a title or an axis label, with the space around it
_HANDLE = 3.3 * _SIZE  # a legend's handle, with the padding that RC sets on both sides
_WIDE_TICK = 40  # five labels wider than this would touch
_MOST_CHARACTERS = 76  # of ordinary text in a line
_LETTERS_ACROSS = 45  # that fit under a heat map
_WIDE_SPAN = 20  # the ratio of an axis's ends from which it is logarithmic
_MOST_KEYS = 24  # a longer legend would dwarf the panel
_MOST_NAMED_TICKS = 25  # more names would collide
_RULER: Any = RendererAgg(1, 1, _DPI)  # type: ignore[no-untyped-call]
RC: Style = {
    "font.size": _SIZE,
    "text.parse_math": False,
    "text.color": Colour.INK,
    "axes.edgecolor": "#b4bbc6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # spares the search for a place for the unused axes title
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": Colour.FAINT,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "logitlab",
    "xtick.bottom": False,
    "ytick.left": False,
    **{f"{axis}tick.labelcolor": Colour.MUTED for axis in "xy"},
    **{f"{axis}tick.major.pad": 1 for axis in "xy"},
}


def class_style(label: int) -> Style:
    """Return a marker as well as a colour, so that 56 classes all differ."""
    return {"color": Colour.SERIES[label % len(Colour.SERIES)], "marker": "os^DvP<X"[label % 8]}


@dataclass(frozen=True)
class Lettering:
    families: tuple[str, ...] = (FONT,)
    # A mark such as [1], for each run of characters that none of the families has.
    stand_ins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def covering(cls, names: Iterable[str]) -> "Lettering":
        """Find installed fonts for what ours lacks. Text that none can draw gets a number."""
        text = "\n".join(map(_one_line, names))
        families, missing = [FONT], {character for character in text if not character.isascii()}
        missing -= _glyphs(font_manager.findfont(FONT), missing)
        # Listed afresh, because matplotlib's cache misses fonts installed after its first run.
        installed = font_manager.findSystemFonts() if missing else []
        for path in sorted(installed, key=lambda path: (not _GOOD_FALLBACK.search(path), path)):
            if missing and (found := _glyphs(path, missing)):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                missing -= found
        runs = re.findall(f"[{''.join(missing)}]+", text) if missing else []
        marks = {run: f"[{number}]" for number, run in enumerate(dict.fromkeys(runs), start=1)}
        return cls(tuple(families), marks)


class Canvas:
    """What a chart draws on. It calls `describe`, and draws its panel on `axes` or by `line`."""

    def __init__(self, lettering: Lettering) -> None:
        self.figure = Figure(dpi=_DPI)
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.height = 185.0  # of the panel, in points
        self.title = self.note = ""
        self.stand_ins: dict[str, str] = {}  # those of the lettering that this figure uses
        self.keys: list[tuple[str, Style]] = []
        self._lettering = lettering
        self._labels = ("", "")
        self._points = Affine2D().scale(1 / _INCH) + self.figure.dpi_scale_trans
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda value, _: plain(value))

    def name(self, text: str, room: float = 140) -> str:
        """Fit a user's text into `room` points. The cut is in the middle, as ends tell more."""
        whole, marks = _one_line(text), self._lettering.stand_ins
        for run in sorted(marks, key=len, reverse=True):  # since a long run may hold a short one
            if run in whole:
                whole, self.stand_ins[run] = whole.replace(run, marks[run]), marks[run]
        shown, kept = whole, min(len(whole), int(room))
        while kept > 2 and (width := self._width(shown)) > room:
            kept = min(kept - 1, int(len(shown) * room / width))
            shown = f"{whole[: (kept + 1) // 2]}…{whole[len(whole) - kept // 2 :]}"
        return shown

    def describe(self, title: str, note: str, x: str, y: str) -> None:
        self.title, self.note, self._labels = title, note, (x, y)

    def line(self, x: Any, y: Any, key: str | None = None, **style: Any) -> None:
        self.axes.plot(x, y, **style)
        if key is not None:
            self.key(key, **style)

    def key(self, text: str, **style: Any) -> None:
        self.keys.append((text, style))

    def name_ticks(self, axis: Axis, names: Sequence[str], room: float) -> None:
        """Put a name at each whole number from 0, or at every few if they would collide."""
        places = range(0, len(names), math.ceil(len(names) / _MOST_NAMED_TICKS))
        axis.set_ticks(places, [self.name(names[at], room) for at in places])
        axis.grid(False)

    def heat_map(
        self, cells: Any, across: Sequence[str], down: Sequence[str], **style: Any
    ) -> None:
        """Draw a cell for each two names. The names across stand upright if they need to."""
        edges = [np.arange(len(names) + 1) - 0.5 for names in (across, down)]
        self.axes.pcolormesh(*edges, cells, edgecolor="white", rasterized=True, **style)
        is_upright = (max(map(len, across)) + 1) * len(across) > _LETTERS_ACROSS
        self.name_ticks(self.axes.xaxis, across, 90 if is_upright else 230 / len(across))
        self.name_ticks(self.axes.yaxis, down, 90)
        self.axes.tick_params("x", labelrotation=90 if is_upright else 0)

    def log_scale_if_wide(self, which: str) -> None:
        """Call this after drawing. Ticks are plain numbers, as powers are slow to typeset."""
        axis = getattr(self.axes, f"{which}axis")
        span = axis.get_data_interval()[1] / axis.get_minpos()
        if span > _WIDE_SPAN:
            self.axes.set(**{f"{which}scale": "log"})
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 50 else (1,), numticks=6))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter(lambda value, _: plain(value))

    def finish(self) -> Figure:
        """Place the legend, the panel and the heading, from the bottom up.

        The margins are ours for speed. With matplotlib's constrained layout the example's figures
        take 1.3 times as long, and its pipeline has no such time to spare (docs/performance.md).
        """
        x_ticks, y_ticks = self.axes.get_xticklabels(), self.axes.get_yticklabels()
        widest = self._widest(tick.get_text() for tick in x_ticks)
        locator = self.axes.xaxis.get_major_locator()
        if widest > _WIDE_TICK and isinstance(locator, MaxNLocator):
            locator.set_params(nbins=3)
        if any(tick.get_rotation() for tick in x_ticks):
            tick_height, overhang = widest, 0.0
        else:
            tick_height, overhang = _SIZE, widest / 2 + _PAD
        left = _EDGE + _LABEL + self._widest(tick.get_text() for tick in y_ticks)
        width = _WIDTH - left - np.clip(overhang, 2 * _EDGE, 4 * _EDGE)
        label_at = _EDGE + self._draw_legend()
        bottom = label_at + _LABEL + tick_height
        self._text(left + width / 2, label_at, self._labels[0], ha="center")
        upright = {"rotation": 90, "rotation_mode": "anchor", "ha": "center"}
        self._text(_EDGE + _SIZE, bottom + self.height / 2, self._labels[1], **upright)

        lines = self._wrap(self.note)
        total = bottom + self.height + _LINE * (len(lines) + 1) + _LABEL
        # A fallback font may have no bold face.
        has_bold = self.title.isascii() or self._lettering.families == (FONT,)
        bold = {"weight": "bold", "family": FONT} if has_bold else {}
        self._text(_EDGE, total - _LABEL + _PAD, self.title, size=12, **bold)
        for number, line in enumerate(lines, start=1):
            self._text(_EDGE, total - _LABEL - _LINE * number, line, color=Colour.MUTED)
        self.figure.set_size_inches(_WIDTH / _INCH, total / _INCH)
        self.axes.set_position((left / _WIDTH, bottom / total, width / _WIDTH, self.height / total))
        for axis, place in ((self.axes.xaxis, (0.5, 0)), (self.axes.yaxis, (0, 0.5))):
            axis.set_label_coords(*place)  # spares measuring every tick again
        return self.figure

    def _draw_legend(self) -> float:
        """Draw the legend, and return its height."""
        if not self.keys:
            return _PAD
        keys = self.keys[:_MOST_KEYS]
        if extra := len(self.keys) - len(keys):
            keys.append((f"and {extra} more", {"linestyle": ""}))
        texts = [text for text, _ in keys]
        handles = [Line2D([], [], solid_capstyle="butt", **style) for _, style in keys]
        # The last column needs no padding after it.
        columns = max(int((_ROOM + _SIZE) / (_HANDLE + self._widest(texts))), 1)
        corner = {"bbox_to_anchor": (_EDGE, _EDGE - _PAD), "bbox_transform": self._points}
        legend = self.figure.legend(handles, texts, loc="lower left", ncols=columns, **corner)
        return legend.get_window_extent(_RULER).height * _INCH / _DPI + 2 * _PAD

    def _wrap(self, text: str) -> list[str]:
        """Wrap by measured width, since textwrap counts a wide character as one."""
        attempts = (textwrap.wrap(text, length) for length in range(_MOST_CHARACTERS, 0, -4))
        return next(lines for lines in attempts if self._widest(lines) <= _ROOM)

    def _text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x, y, text, transform=self._points, **style)

    def _widest(self, texts: Iterable[str]) -> float:
        return max(map(self._width, texts), default=0)

    def _width(self, text: str) -> float:
        return sum(_advance(character, self._lettering.families) for character in text)


@cache
def _advance(character: str, families: tuple[str, ...]) -> float:
    """Return a character's width. It is measured between bars, since a space alone has none."""
    font = FontProperties(family=list(families), size=_SIZE)
    framed, frame = (
        _RULER.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return (framed - frame) * _INCH / _DPI


def _one_line(name: str) -> str:
    return " ".join(one_line(name).split())


def _glyphs(path: str, wanted: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):
        return set()
    # Emoji fonts hold pictures, and a last-resort font has a box for every character.
    if not font.scalable or re.search("Emoji|LastResort", Path(path).name):
        return set()
    return {character for character in wanted if font.get_char_index(ord(character))}
