"""The look of every figure: one panel, with a title above it and a key below.

Margins come from measuring the few texts that vary, which is far quicker than a layout pass.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from logitlab.reporting.lettering import FONT, Lettering

Style = dict[str, Any]
Chart = Callable[["Canvas"], None]

INK, MUTED, FAINT, ALERT = "#1b2533", "#566070", "#e6e9ee", "#D55E00"
# From Okabe and Ito's and Paul Tol's palettes, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#882255", "#56B4E9", "#D55E00", "#999933")
MODELS: dict[str, Style] = {
    "gd": {"color": INK, "linewidth": 2},
    "sklearn": {"color": "#CC79A7", "linewidth": 1.8, "linestyle": (0, (3, 2.5))},
}
GUIDE: Style = {"color": "#8b94a3", "linewidth": 1, "linestyle": (0, (1, 2)), "zorder": 1}

DPI = 160
_WIDTH, _EDGE, _LINE, _SIZE = 360, 10, 13, 9  # in points
_MOST_KEYS = 24
_RULER: Any = RendererAgg(1, 1, DPI)  # type: ignore[no-untyped-call]
RC: Style = {
    "font.size": _SIZE,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": "#b4bbc6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # spares the search for a place for the unused axes title
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": FAINT,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "logitlab",
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
    **{"xtick.bottom": False, "ytick.left": False, "xtick.major.pad": 1, "ytick.major.pad": 1},
}


def class_style(label: int) -> Style:
    """Shape as well as colour, so that 56 classes all differ."""
    return {"color": COLOURS[label % len(COLOURS)], "marker": "os^DvP<X"[label % 8]}


class Canvas:
    def __init__(self, lettering: Lettering) -> None:
        self.figure = Figure(dpi=DPI)
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.height = 185.0  # of the panel, in points
        self.title = self.note = ""
        self.replaced: list[str] = []  # text that no font could draw
        self.keys: list[tuple[str, Style]] = []
        self._lettering = lettering
        self._labels = ("", "")
        self._points = Affine2D().scale(1 / 72) + self.figure.dpi_scale_trans
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_tick)

    def name(self, text: str, room: float = 140) -> str:
        """Users' text, cut in the middle to so many points, since terms differ at their ends."""
        whole, replaced = self._lettering.spell(text)
        self.replaced += replaced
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
        """One name for each whole number from 0, or for every few where they would collide."""
        places = range(0, len(names), -(-len(names) // 25))
        axis.set_ticks(places, [self.name(names[at], room) for at in places])
        axis.grid(False)

    def log_scale(self, which: str) -> None:
        """Call it after drawing. Plain numbers, because typesetting powers of ten is slow."""
        self.axes.set(**{f"{which}scale": "log"})
        axis = getattr(self.axes, f"{which}axis")
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 60 * low else (1,), numticks=6))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(_tick)

    def finish(self) -> Figure:
        """Place everything, from the bottom up."""
        x_ticks, y_ticks = self.axes.get_xticklabels(), self.axes.get_yticklabels()
        widest = max((self._width(tick.get_text()) for tick in x_ticks), default=0)
        if widest > 40 and isinstance(locator := self.axes.xaxis.get_major_locator(), MaxNLocator):
            locator.set_params(nbins=3)
        left = _EDGE + 22 + max((self._width(tick.get_text()) for tick in y_ticks), default=0)
        slanted = [self._width(tick.get_text()) for tick in x_ticks if tick.get_rotation()]
        label_at = self._draw_key() + 4
        bottom = label_at + 20 + max(slanted, default=10)
        right = max(2 * _EDGE, 0 if slanted else min(widest / 2 + 3, 4 * _EDGE))
        width, top = _WIDTH - left - right, bottom + self.height
        self._text(left + width / 2, label_at, self._labels[0], ha="center")
        upright = {"rotation": 90, "rotation_mode": "anchor", "ha": "center"}
        self._text(_EDGE + 8, bottom + self.height / 2, self._labels[1], **upright)

        words = self.note.split()
        lines = self._flow([self._width(word) + 2.9 for word in words])
        # Rounded to whole pixels here, so that the titles of neighbouring figures are level.
        heading = _LINE * len(lines) + 22
        total = 9 * np.ceil((top + _LINE + heading) / 9)
        top = total - heading
        for line in reversed(lines):
            self._text(_EDGE, top, " ".join(words[at] for at, _ in line), color=MUTED)
            top += _LINE
        self._text(_EDGE, top + 3, self.title, size=12, weight="bold", family=FONT)
        self.figure.set_size_inches(_WIDTH / 72, total / 72)
        self.axes.set_position((left / _WIDTH, bottom / total, width / _WIDTH, self.height / total))
        for axis, place in ((self.axes.xaxis, (0.5, 0)), (self.axes.yaxis, (0, 0.5))):
            axis.set_label_coords(*place)  # spares measuring every tick again
        return self.figure

    def _draw_key(self) -> float:
        keys = self.keys[:_MOST_KEYS]
        if extra := len(self.keys) - len(keys):
            keys.append((f"and {extra} more", {"linestyle": ""}))
        marks = [10 if style.get("linestyle") == "" else 22 for _, style in keys]
        widths = [
            mark + self._width(text) + 11 for mark, (text, _) in zip(marks, keys, strict=True)
        ]
        y = float(_EDGE)
        for line in reversed(self._flow(widths)):
            for at, x in line:
                text, style = keys[at]
                ends = x + np.linspace(0, marks[at] - 5, 3)
                placed: Style = {
                    "markevery": [1],
                    "solid_capstyle": "butt",
                    "transform": self._points,
                }
                self.figure.add_artist(Line2D(ends, [y + 3] * 3, **(style | placed)))
                self._text(x + marks[at], y, text)
            y += _LINE + 1
        return y

    @staticmethod
    def _flow(widths: Sequence[float]) -> list[list[tuple[int, float]]]:
        """Items broken into lines, each item as its index and its left edge."""
        lines: list[list[tuple[int, float]]] = []
        x = np.inf
        for at, width in enumerate(widths):
            if x + width > _WIDTH - _EDGE / 2:
                lines.append([])
                x = _EDGE
            lines[-1].append((at, x))
            x += width
        return lines

    def _text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x, y, text, transform=self._points, **style)

    def _width(self, text: str) -> float:
        return sum(_advance(character, self._lettering.families) for character in text)


def _tick(value: float, _: float) -> str:
    """The whole value: a shared factor or offset in the axis's corner is easily overlooked."""
    value = float(f"{value:.12g}")
    commas = "," * (abs(value) >= 1e4)  # but none in a year
    text = f"{value + 0.0:{commas}.12g}"
    if value and not 1e-4 <= abs(value) < 1e8:
        text = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    return text.replace("-", "−")


@cache
def _advance(character: str, families: tuple[str, ...]) -> float:
    font = FontProperties(family=list(families), size=_SIZE)
    framed, frame = (
        _RULER.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return (framed - frame) * 72 / DPI
