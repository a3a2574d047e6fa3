"""Turning charts into image files, on several cores where that is safe."""

import io
import multiprocessing
import sys
import threading
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from logitlab.base.files import scratch_folder
from logitlab.reporting.canvas import RC, Canvas, Chart
from logitlab.reporting.lettering import FONT, Lettering

_MOST_WORKERS = 4  # each has a few figures to draw, which repays starting it
_inherited: list[tuple[Chart, Lettering]] = []  # a forked worker's copy of the charts


@dataclass(frozen=True)
class Picture:
    description: str
    png: bytes
    svg: bytes | None  # for the page, if the PNG has stand-ins: a browser has fonts of its own
    stand_ins: dict[str, str]


def render(
    charts: Mapping[str, Chart], names: Iterable[str], workers: int = 1
) -> dict[str, Picture]:
    """`names` holds all of the users' text that the charts may show."""
    lettering = Lettering.covering(names)
    jobs = [(chart, lettering) for chart in charts.values()]
    # From the defaults, so that a personal matplotlibrc changes nothing.
    style: Any = dict(matplotlib.rcParamsDefault.items())
    style |= {**RC, "font.family": list(lettering.families)}
    del style["backend"]
    with matplotlib.rc_context(style):
        # Only a forked worker starts with matplotlib imported, and forking is safe only on Linux
        # while no other thread can hold a lock.
        workers = min(workers, _MOST_WORKERS)
        if workers == 1 or sys.platform != "linux" or threading.active_count() > 1:
            return {name: _picture(*job) for name, job in zip(charts, jobs, strict=True)}
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(workers, fork, _inherited.extend, (jobs,)) as pool:
            return dict(zip(charts, pool.map(_inherited_picture, range(len(jobs))), strict=True))


def write_figures(pictures: Mapping[str, Picture], folder: Path) -> None:
    """The new folder takes the place of the old one whole, so that no stale figure survives."""
    with scratch_folder(folder) as scratch:
        (new := scratch / "new").mkdir()
        for name, picture in pictures.items():
            (new / f"{name}.png").write_bytes(picture.png)
        if folder.exists():
            folder.rename(scratch / "old")
        new.rename(folder)


def _inherited_picture(at: int) -> Picture:
    return _picture(*_inherited[at])


def _picture(chart: Chart, lettering: Lettering) -> Picture:
    chart(canvas := Canvas(lettering))
    pixels, size = FigureCanvasAgg(canvas.finish()).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", size, pixels).convert("RGB")
    image.save(png := io.BytesIO(), "png", compress_level=1)
    stand_ins, svg = {run: lettering.stand_ins[run] for run in canvas.replaced}, io.BytesIO()
    if stand_ins:
        with (
            warnings.catch_warnings(),
            matplotlib.rc_context({"font.family": [FONT, "sans-serif"]}),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            chart(canvas := Canvas(Lettering()))
            canvas.finish().savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    description = f"{canvas.title}. {canvas.note}"
    return Picture(description, png.getvalue(), svg.getvalue() or None, stand_ins)
