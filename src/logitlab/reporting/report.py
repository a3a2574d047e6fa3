"""From a run's findings to its figures, and to one page that needs no other file or network."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from logitlab.base.cores import in_forks
from logitlab.base.files import scratch_folder, write_text
from logitlab.base.resources import thread_count
from logitlab.data.dataset import Dataset
from logitlab.evaluation.coefficients import effect_sample
from logitlab.reporting.canvas import FONT, RC, Canvas, Chart, Lettering
from logitlab.reporting.effect_charts import effect_charts
from logitlab.reporting.effect_words import worded_effects
from logitlab.reporting.findings import Findings, Scoresheet, conclusion
from logitlab.reporting.model_charts import (
    MOST_TABLED_CLASSES,
    concept_charts,
    model_charts,
    performance_charts,
)
from logitlab.reporting.numerals import count, number, odds_ratio, percent, plain
from logitlab.reporting.plane_charts import plane_charts
from logitlab.reporting.whole_effects import WholeEffects

_MOST_WORKERS = 4  # each has a few figures to draw, which repays starting it


@dataclass(frozen=True)
class Picture:
    description: str
    png: bytes
    svg: bytes | None  # for the page, if the PNG has stand-ins: a browser has fonts of its own
    stand_ins: dict[str, str]

    @property
    def url(self) -> str:
        kind, content = ("svg+xml", self.svg) if self.svg else ("png", self.png)
        return f"data:image/{kind};base64,{b64encode(content).decode()}"


def write_report(
    found: Findings, dataset: Dataset, page: Path, figures: Path | None = None
) -> Mapping[str, Picture]:
    """Write the page with its figures inside, and their PNG files if a folder is given."""
    # The table is read once: the planes' smaller sample lies within this one.
    dataset = replace(dataset, rows=effect_sample(found.ours, dataset.without(None)).kept())
    whole = WholeEffects(found.ours, dataset.rows)
    effects = worded_effects(found, whole)
    charts = (
        plane_charts(found, dataset) | model_charts(found) | effect_charts(found, whole, effects)
    )
    pictures = render(charts | (concept_charts() if found.is_lesson else {}), found.names())
    text = _page(
        "report",
        found.sheet,
        pictures,
        found=found,
        summary=found.summary,
        curve=found.curve,
        conclusion=conclusion(found),
        effects=effects,
        shapes=[name for name in pictures if name.startswith("effect_")],
    )
    if figures is not None:
        _write_figures(pictures, figures)
    write_text(text, page)
    return pictures


def write_validation(
    page: Path,
    heading: str,
    sheet: Scoresheet | None,
    stability: Sequence[Sequence[str]] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write the report's sections on performance, for a stored model on other rows.

    Rows without labels have no `sheet`. `stability` is a table of text, whose first row is its
    header. `notes` are the sentences that a reader should see first.
    """
    pictures = {}
    if sheet:
        names = [sheet.scored_rows, sheet.model.target, *sheet.model.classes]
        pictures = render(performance_charts(sheet), [*names, *sheet.titles.values()])
    text = _page("validation", sheet, pictures, heading=heading, stability=stability, notes=notes)
    write_text(text, page)


def render(charts: Mapping[str, Chart], names: Iterable[str]) -> dict[str, Picture]:
    """Draw the charts, on several cores if that is safe. `names` is the user's text in them."""
    lettering = Lettering.covering(names)
    # From the defaults, so that a personal matplotlibrc changes nothing.
    style: Any = dict(matplotlib.rcParamsDefault.items())
    style |= {**RC, "font.family": list(lettering.families)}
    del style["backend"]
    with matplotlib.rc_context(style):
        draw = partial(picture_of, lettering=lettering)
        pictures = in_forks(draw, [*charts.values()], "drawing", min(thread_count(), _MOST_WORKERS))
    return dict(zip(charts, pictures, strict=True))


def picture_of(chart: Chart, lettering: Lettering) -> Picture:
    chart(canvas := Canvas(lettering))
    pixels, size = FigureCanvasAgg(canvas.finish()).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", size, pixels).convert("RGB")
    image.save(png := io.BytesIO(), "png", compress_level=1)
    stand_ins, svg = canvas.stand_ins, io.BytesIO()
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


def _write_figures(pictures: Mapping[str, Picture], folder: Path) -> None:
    """Replace the whole folder, so that no stale figure survives."""
    with scratch_folder(folder) as scratch:
        (new := scratch / "new").mkdir()
        for name, picture in pictures.items():
            (new / f"{name}.png").write_bytes(picture.png)
        if folder.exists():
            folder.rename(scratch / "old")
        new.rename(folder)


def _page(
    template: str, sheet: Scoresheet | None, pictures: Mapping[str, Picture], **content: Any
) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    spellings = {each.__name__: each for each in (count, number, odds_ratio, percent, plain)}
    environment.filters.update(spellings)
    return environment.get_template(f"{template}.html.j2").render(
        spellings | content,
        sheet=sheet,
        pictures=pictures,
        confusions=[name for name in pictures if name.startswith("confusion_")],
        most_tabled=MOST_TABLED_CLASSES,
        stand_ins={mark: run for p in pictures.values() for run, mark in p.stand_ins.items()},
    )
