"""reports/report.html: one page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from logitlab.evaluation.summary import Summary
from logitlab.reporting.conclusion import class_shares, conclusion, gain_of_curves, rare_class
from logitlab.reporting.effect_words import worded_effects
from logitlab.reporting.findings import LEFT_OUT, Findings
from logitlab.reporting.model_charts import MOST_TABLED_CLASSES
from logitlab.reporting.number_text import count, number, odds_ratio, percent, plain
from logitlab.reporting.rendering import Picture


def build_page(found: Findings, pictures: Mapping[str, Picture]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    spellings = {each.__name__: each for each in (count, number, odds_ratio, percent, plain)}
    environment.filters.update(spellings, address=_address)
    stops = _slider_stops(found)
    return environment.get_template("report.html.j2").render(
        spellings,
        found=found,
        summary=found.summary,
        curve=found.curve,
        pictures=pictures,
        shapes=[name for name in pictures if name.startswith("effect_")],
        conclusion=conclusion(found),
        gain=gain_of_curves(found.summary),
        tiles=_tiles(found.summary),
        effects=worded_effects(found),
        left_out=LEFT_OUT,
        most_tabled=MOST_TABLED_CLASSES,
        treatments=_treatments(found),
        stops=stops,
        start=sum(stop[0] < (found.summary.threshold or 0) for stop in stops),
        stand_ins={mark: run for p in pictures.values() for run, mark in p.stand_ins.items()},
    )


def _tiles(summary: Summary) -> dict[str, float | None]:
    """The metrics that head the page, with what guessing gets."""
    guesses = {name: each.value for name, each in summary.baseline.metrics.items()}
    match rare_class(summary):
        case None:
            names = ["accuracy", "auc", "log_loss"]
        case 0:
            names = ["specificity", "auc", "log_loss"]
        case _:
            names = ["recall", "precision", "top_precision", "auc"]
            guesses["precision"] = class_shares(summary)[1]  # of rows flagged at random
    return {name: guesses[name] for name in (*names, "cost") if name in summary.gd.metrics}


def _treatments(found: Findings) -> dict[str, list[str]]:
    """Columns that were treated alike share a row, or 500 numbers would bury the one left out."""
    groups: dict[str, list[str]] = {}
    for name, fate in found.summary.columns.items():
        groups.setdefault(fate, []).append(name)
    return groups


def _slider_stops(found: Findings) -> list[list[float]]:
    """Thresholds with their confusion matrices. The run's own need not be a round number."""
    if (own := found.summary.threshold) is None:
        return []
    stops = [stop for stop in found.thresholds.columns().T.tolist() if stop[0] != own]
    return sorted([*stops, [own, *np.ravel(found.summary.gd.confusion).tolist()]])


def _address(picture: Picture) -> str:
    kind, content = ("svg+xml", picture.svg) if picture.svg else ("png", picture.png)
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
