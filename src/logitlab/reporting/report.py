"""From a run's findings to its figures and its page."""

from collections.abc import Mapping
from pathlib import Path

from logitlab.base.files import write_text
from logitlab.data.dataset import Dataset
from logitlab.reporting.concept_charts import concept_charts
from logitlab.reporting.curve_charts import curve_charts
from logitlab.reporting.effect_charts import effect_charts
from logitlab.reporting.findings import Findings
from logitlab.reporting.model_charts import model_charts
from logitlab.reporting.odds_charts import odds_charts
from logitlab.reporting.page import build_page
from logitlab.reporting.plane_charts import plane_charts
from logitlab.reporting.rendering import Picture, render, write_figures


def write_report(
    found: Findings, dataset: Dataset, page: Path, figures: Path | None = None, workers: int = 1
) -> Mapping[str, Picture]:
    """The page holds its own figures. More than one worker means forked processes."""
    charts = plane_charts(found, dataset) | model_charts(found) | curve_charts(found)
    charts |= odds_charts(found) | effect_charts(found)
    charts |= concept_charts() if found.is_lesson else {}
    pictures = render(charts, found.names(), workers)
    text = build_page(found, pictures)
    if figures is not None:
        write_figures(pictures, figures)
    write_text(text, page)
    return pictures
