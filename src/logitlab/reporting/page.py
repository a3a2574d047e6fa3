"""reports/report.html: one page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from logitlab.reporting.findings import Findings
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
    filters = {"number": _number, "percent": _percent, "count": _count, "address": _address}
    environment.filters.update(filters)
    stops = _slider_stops(found)
    return environment.get_template("report.html.j2").render(
        found=found,
        summary=found.summary,
        curve=found.curve,
        pictures=pictures,
        treatments=_treatments(found),
        stops=stops,
        start=sum(stop[0] < (found.summary.threshold or 0) for stop in stops),
        stand_ins={mark: run for p in pictures.values() for run, mark in p.stand_ins.items()},
    )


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


def _number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}"
    return text.rstrip(".").replace("-", "−") if value else "0"


def _percent(share: float) -> str:
    """Near 100%, with enough decimals to tell a model from guessing when a class is very rare."""
    decimals = 1 - int(np.floor(np.log10(100 - 100 * share))) if 0.999 < share < 1 else 1
    return f"{100 * share:.{decimals}f}%"


def _count(weight: float) -> str:
    return f"{weight:,.0f}" if float(weight).is_integer() else _number(weight)


def _address(picture: Picture) -> str:
    kind, content = ("svg+xml", picture.svg) if picture.svg else ("png", picture.png)
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
