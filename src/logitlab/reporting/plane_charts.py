"""The rows as points, and the models' decision boundaries over them."""

from functools import partial

import numpy as np
from contourpy import contour_generator
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from logitlab.base.arrays import Floats, Integers
from logitlab.data.dataset import Dataset
from logitlab.data.schema import Column
from logitlab.evaluation.cell_values import spelled
from logitlab.reporting.canvas import COLOURS, MODELS, MUTED, Canvas, Chart, class_style
from logitlab.reporting.findings import Findings
from logitlab.reporting.plane import Plane, column_plane, sample_rows, score_plane

_BREAK = np.full((1, 2), np.nan)
_COARSE_VALUES = 12  # with no more distinct values than this, points hide each other
_JITTER = 0.08  # share of the range: less than the step between so many values
_NAMED_REGION = 0.02  # share of the plane that has room for a name


def plane_charts(found: Findings, dataset: Dataset) -> dict[str, Chart]:
    """Outside a lesson, only if the plane can show the whole model."""
    encoder = found.ours.encoder
    if not found.is_lesson and (
        encoder.categories or encoder.appended_terms or encoder.numbers[2:]
    ):
        return {}
    models = {"gd": found.ours, "sklearn": found.theirs}
    models = {name: models[name] for name in found.scores}
    sample = sample_rows(dataset, models)
    plane = column_plane(sample, models) or score_plane(sample)
    rows, total = len(sample.labels), dataset.split.stored_rows
    shown = f"{total:,} {found.simulated}rows"
    shown = f"All {shown}" if rows == total else f"A seeded sample of {rows:,} of the {shown}"
    if rows < total and _favours_a_class(sample.labels, found.ours.fit.class_weights):
        shown += " (rare classes over-represented)"
    missing = rows - len(plane.labels)
    whole = f"{shown}, less {missing:,} with a missing value" if missing else shown
    charts: dict[str, Chart] = {
        "data": partial(_data, found, plane, whole),
        "boundary": partial(_boundary, found, plane, whole),
    }
    if plane.columns and not plane.exact:
        charts["scores"] = partial(_boundary, found, score_plane(sample), shown)
    return charts


def _favours_a_class(labels: Integers, class_sizes: list[float]) -> bool:
    """Whether the sample has more rows of some class than chance would give."""
    due = len(labels) * np.divide(class_sizes, sum(class_sizes))
    return bool((np.bincount(labels, minlength=len(due)) > due + 4 * np.sqrt(due)).any())


def _data(found: Findings, plane: Plane, shown: str, canvas: Canvas) -> None:
    labels = _lay_out(found, plane, canvas)
    _points(found, plane, canvas)
    where = ", placed by the model's scores"
    if plane.columns:
        where = "" if plane.exact else ", in the numeric columns that best explain the predictions"
    canvas.describe("The data", f"{shown}{where}.", *labels)


def _boundary(found: Findings, plane: Plane, shown: str, canvas: Canvas) -> None:
    labels, axes, threshold = _lay_out(found, plane, canvas), canvas.axes, found.summary.threshold
    x, y = (np.linspace(*ends, plane.grid_side) for ends in (axes.get_xlim(), axes.get_ylim()))
    nodes = np.reshape(np.meshgrid(x, y), (2, -1))[: len(plane.points)]
    for model, logits in zip(found.scores, plane.logits(nodes), strict=True):
        if threshold is not None:  # the negative class competes with the threshold's log-odds
            cut = np.log(max(threshold, 1e-300) / max(1 - threshold, 1e-300))
            logits = np.vstack([np.full_like(logits, cut), logits])
        borders = _borders(x, y, logits.reshape(-1, len(y), len(x)), canvas, shade=model == "gd")
        if model == "gd" and len(logits) > len(COLOURS):
            _name_regions(found.summary.classes, nodes, logits.argmax(axis=0), canvas)
        style = MODELS[model] | ({"linewidth": 1.3} if threshold is None else {})
        key = found.titles[model]
        if np.isnan(borders).all():
            key += " (no boundary in view)"
        canvas.line(borders[:, 0], borders[:, 1], key, **style, zorder=4, gid=model)
    _points(found, plane, canvas)
    note = shown + (f"; threshold {threshold:.3g}." if threshold is not None else ".")
    if not plane.exact:
        note += " A slice through more dimensions, so a point's side is only a guide."
    elif not plane.columns:
        note += " All columns count here. Our boundary is exact, and scikit-learn's projected."
    title = "Decision boundaries" if plane.columns else "Boundaries by the model's scores"
    canvas.describe(title, note, *labels)


def _borders(x: Floats, y: Floats, logits: Floats, canvas: Canvas, shade: bool) -> Floats:
    """Where the leading class changes, as points with NaN between the segments."""
    top_two = np.argsort(logits, axis=0, kind="stable")[-2:]
    second, first = np.take_along_axis(logits, top_two, axis=0)
    segments = [_BREAK]
    for label in np.unique(top_two[1]).tolist():
        lead = logits[label] - np.where(top_two[1] == label, second, first)
        contours = contour_generator(x, y, lead, line_type="Separate", fill_type="OuterCode")
        for outline in zip(*contours.filled(0, np.inf), strict=True) if shade else ():
            fill = PathPatch(Path(*outline), color=class_style(label)["color"], alpha=0.11, lw=0)
            canvas.axes.add_artist(fill)
        for line in map(np.array, contours.lines(0)):
            # Two classes share each border, and drawing it twice would fill in the dashes.
            rows, columns = np.searchsorted(y[:-1], line[:, 1]), np.searchsorted(x[:-1], line[:, 0])
            line[top_two[:, rows, columns].max(axis=0) != label] = np.nan
            segments += [line, _BREAK]
    return np.vstack(segments)


def _name_regions(classes: list[str], nodes: Floats, leaders: Integers, canvas: Canvas) -> None:
    """Where colours repeat, they cannot tell the regions apart."""
    card = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1.5}
    for label in np.flatnonzero(np.bincount(leaders) > _NAMED_REGION * len(leaders)).tolist():
        inside = nodes[:, leaders == label]
        # A node near the middle, since the middle itself of a curved region may lie outside it.
        offsets = (inside - inside.mean(axis=1, keepdims=True)) / np.ptp(nodes, axis=1)[:, None]
        x, y = [*inside[:, (offsets**2).sum(axis=0).argmin()], label][:2]
        name = canvas.name(classes[label], 50)
        canvas.axes.text(x, y, name, ha="center", va="center", bbox=card, zorder=5)


def _lay_out(found: Findings, plane: Plane, canvas: Canvas) -> tuple[str, str]:
    """Fix the limits and ticks, and name the axes."""
    axes, classes = canvas.axes, found.summary.classes
    canvas.height = 215
    for limit, values in zip(("xlim", "ylim"), plane.points, strict=False):
        margin = 0.06 * np.ptp(values) or 0.1 * abs(values[0]) or 1
        axes.set(**{limit: (values.min() - margin, values.max() + margin)})
    for axis, column in zip((axes.xaxis, axes.yaxis), plane.columns, strict=False):
        if column.kind == "date":
            axis.set_major_formatter(partial(_date_tick, column))
    labels = [
        canvas.name(column.name, 150) + (" (jittered)" if _is_coarse(plane, values) else "")
        for column, values in zip(plane.columns, plane.points, strict=False)
    ]
    if len(plane.points) == 2:
        x_label, y_label = labels or ("first direction of the scores", "second direction")
        return x_label, y_label
    axes.set_ylim(-0.6, len(classes) - 0.4)
    canvas.name_ticks(axes.yaxis, classes, 70)
    return labels[0] if labels else f"log-odds of {canvas.name(classes[1])}", "actual class"


def _date_tick(column: Column, days: float, _: int) -> str:
    return spelled(days, column)


def _points(found: Findings, plane: Plane, canvas: Canvas) -> None:
    places = [
        values + _JITTER * np.ptp(values) * jitter if _is_coarse(plane, values) else values
        for values, jitter in zip(plane.points, plane.jitter, strict=False)
    ]
    x, y = [*places, plane.labels + 0.7 * plane.jitter[1]][:2]
    hollow = plane.held_out  # so that a model that only learned its rows by heart shows
    size = float(np.interp(len(x), (100, 1500), (4.6, 2.6)))
    # The rarest class goes on top.
    counts = np.bincount(plane.labels, minlength=len(found.summary.classes))
    if hollow.any():
        canvas.key("hollow: test row", color=MUTED, marker="o", linestyle="", fillstyle="none")
    for label, name in enumerate(found.summary.classes):
        style = class_style(label) | {"linestyle": "", "zorder": 3 - counts[label] / len(x)}
        role = " (positive)" if name == found.summary.positive else ""
        canvas.key(canvas.name(name, 110) + role, **style)
        style |= {"markersize": size, "alpha": 0.8}
        solid, ringed = ((plane.labels == label) & side for side in (~hollow, hollow))
        canvas.line(x[solid], y[solid], **style, markeredgewidth=0)
        canvas.line(x[ringed], y[ringed], **style, markeredgewidth=0.8, fillstyle="none")


def _is_coarse(plane: Plane, values: Floats) -> bool:
    """Whether points would hide each other, in a plane where moving them misleads nobody."""
    return not plane.exact and len(np.unique(values)) <= min(_COARSE_VALUES, len(values) // 10)
