"""The rows as points, and the models' decision boundaries over them."""

from functools import partial

import numpy as np
from contourpy import contour_generator
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from logitlab.numerics.arrays import Floats
from logitlab.reporting.canvas import MODELS, MUTED, Canvas, Chart, class_style
from logitlab.reporting.findings import Findings
from logitlab.reporting.plane import Plane, column_plane, sample_rows, score_plane
from logitlab.tables.dataset import Dataset


def plane_charts(found: Findings, dataset: Dataset) -> dict[str, Chart]:
    models = {"gd": found.ours, "sklearn": found.theirs}
    sample = sample_rows(dataset, models)
    plane = column_plane(sample, models) or score_plane(sample)
    rows, total = len(sample.labels), found.summary.rows.train + found.summary.rows.test
    shown = f"{total:,} {found.simulated}rows"
    shown = f"All {shown}" if rows == total else f"A seeded sample of {rows:,} of the {shown}"
    charts: dict[str, Chart] = {
        "data": partial(_data, found, plane, shown, rows - len(plane.labels)),
        "boundary": partial(_boundary, found, plane, shown, rows - len(plane.labels)),
    }
    if plane.columns and not plane.exact:
        charts["scores"] = partial(_boundary, found, score_plane(sample), shown, 0)
    return charts


def _data(found: Findings, plane: Plane, shown: str, gaps: int, canvas: Canvas) -> None:
    labels = _lay_out(found, plane, canvas)
    _points(found, plane, canvas, mark_test=True)
    if plane.held_out.any():
        canvas.key("hollow: test row", color=MUTED, marker="o", linestyle="", fillstyle="none")
    where = ", placed by the model's scores"
    if plane.columns:
        where = "" if plane.exact else ", in the two columns that best explain the predictions"
    canvas.describe("The data", f"{_without(shown, gaps)}{where}.", *labels)


def _boundary(found: Findings, plane: Plane, shown: str, gaps: int, canvas: Canvas) -> None:
    labels, axes, threshold = _lay_out(found, plane, canvas), canvas.axes, found.summary.threshold
    x, y = (np.linspace(*ends, plane.grid_side) for ends in (axes.get_xlim(), axes.get_ylim()))
    nodes = np.reshape(np.meshgrid(x, y), (2, -1))[: len(plane.points)]
    note = _without(shown, gaps) + (f"; threshold {threshold:g}." if threshold is not None else ".")
    for model, logits in zip(MODELS, plane.logits(nodes), strict=True):
        lines = []
        for label, lead in enumerate(_leads(logits, threshold)):
            contours = contour_generator(
                x, y, lead.reshape(len(y), -1), line_type="ChunkCombinedNan", fill_type="OuterCode"
            )
            if model == "gd":
                for outline in zip(*contours.filled(0, np.inf), strict=True):
                    fill = {"color": class_style(label)["color"], "alpha": 0.11, "linewidth": 0}
                    axes.add_artist(PathPatch(Path(*outline), **fill))
            if (line := contours.lines(0)[0][0]) is not None and (label or threshold is None):
                lines += [line, np.full((1, 2), np.nan)]
        style = MODELS[model] | ({"linewidth": 1.1} if threshold is None else {})
        title = found.titles[model] + " (no boundary in view)" * (not lines)
        canvas.line(*np.vstack(lines or [np.empty((0, 2))]).T, title, **style, zorder=4, gid=model)
    _points(found, plane, canvas, mark_test=False)
    if not plane.exact:
        note += (
            " What is not drawn follows the axes by least squares, so a point's side is a guide."
        )
    elif not plane.columns:
        note += " Every column counts here, and each point lies on its true side of our boundary."
    title = "Decision boundaries" if plane.columns else "Decision boundaries, by the model's scores"
    canvas.describe(title, note, *labels)


def _leads(logits: Floats, threshold: float | None) -> Floats:
    """For each class, how far it is ahead of the best other one."""
    if threshold is not None:
        lead = logits[0] - np.log(np.clip(threshold, 1e-300, 1) / max(1 - threshold, 1e-300))
        return np.array([-lead, lead])
    second, first = np.partition(logits, -2, axis=0)[-2:]
    return logits - np.where(logits == first, second, first)


def _lay_out(found: Findings, plane: Plane, canvas: Canvas) -> tuple[str, str]:
    """Fix the limits and ticks, and name the axes."""
    axes, classes = canvas.axes, found.summary.classes
    canvas.height = 215
    for limit, values in zip((axes.set_xlim, axes.set_ylim), plane.points, strict=False):
        margin = 0.06 * np.ptp(values) or 0.1 * abs(values[0]) or 1
        limit(values.min() - margin, values.max() + margin)
    for axis, column in zip((axes.xaxis, axes.yaxis), plane.columns, strict=False):
        if column.kind == "date":
            axis.set_major_formatter(lambda days, _: str(np.datetime64(round(days), "D")))
            axis.get_major_locator().set_params(nbins=3)  # type: ignore[call-arg]
    labels = [canvas.name(column.name, 200) for column in plane.columns]
    if len(plane.points) == 2:
        return (labels[0], labels[1]) if labels else ("first direction of the scores", "second")
    axes.set_ylim(-0.6, len(classes) - 0.4)
    canvas.name_ticks(axes.yaxis, classes, 70)
    return labels[0] if labels else f"log-odds of {canvas.name(classes[1])}", "actual class"


def _points(found: Findings, plane: Plane, canvas: Canvas, mark_test: bool) -> None:
    x, y = [*plane.points, plane.labels + 0.7 * (plane.jitter - 0.5)][:2]
    hollow = plane.held_out & mark_test
    size = float(np.interp(len(x), (100, 1500), (4.6, 2.6)))
    # The rarest class goes on top.
    counts = np.bincount(plane.labels, minlength=len(found.summary.classes))
    for label, name in enumerate(found.summary.classes):
        style = class_style(label) | {"linestyle": "", "zorder": 3 - counts[label] / len(x)}
        canvas.key(
            canvas.name(name, 110) + " (positive)" * (name == found.summary.positive), **style
        )
        style |= {"markersize": size, "alpha": 0.8}
        solid, ringed = ((plane.labels == label) & side for side in (~hollow, hollow))
        canvas.line(x[solid], y[solid], **style, markeredgewidth=0)
        canvas.line(x[ringed], y[ringed], **style, markeredgewidth=0.8, fillstyle="none")


def _without(shown: str, gaps: int) -> str:
    return f"{shown}, less {gaps:,} with a gap" if gaps else shown
