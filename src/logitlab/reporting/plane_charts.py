"""A sample of the rows as points in a plane, with the models' decision boundaries over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from logitlab.base.arrays import Floats, Integers, Mask
from logitlab.data.dataset import Dataset
from logitlab.data.rows import Rows, class_sample
from logitlab.data.schema import Column
from logitlab.data.splitting import TEST
from logitlab.model.classifier import Classifier
from logitlab.model.encoder import Encoder
from logitlab.reporting.canvas import MODELS, Canvas, Chart, Colour, class_style
from logitlab.reporting.findings import Findings

_FEWEST_POINTS, _MOST_POINTS = 300, 1500  # enough to show a shape, and too few to hide it
_MOST_CELLS = 4_000_000  # points or grid nodes, times terms
_GRID_SIDE = 150  # nodes, between which a boundary is drawn straight
_BREAK = np.full((1, 2), np.nan)
_COARSE_VALUES = 12  # with no more distinct values than this, points hide each other
_JITTER = 0.08  # share of the range: less than the step between so many values
_NAMED_REGION = 0.02  # share of the plane that has room for a name


class PlottedRows(NamedTuple):
    """The rows to draw. In every array the last axis runs over them."""

    numbers: Floats  # the encoder's numeric columns; NaN is a missing value
    logits: Floats  # of shape (models, logits, rows)
    labels: Integers
    held_out: Mask

    def take(self, rows: Any) -> "PlottedRows":
        arrays: list[Any] = [array[..., rows] for array in self]
        return PlottedRows(*arrays)


@dataclass(frozen=True)
class Plane:
    rows: PlottedRows
    points: Floats  # the rows' coordinates, along one or two axes
    columns: list[Column]  # along the axes; none where the axes are our model's scores
    exact: bool  # every point lies on the side that our model gives it
    logits: Callable[[Floats], Floats]  # from coordinates to shape (models, logits, places)
    grid_side: int = _GRID_SIDE


def plane_charts(found: Findings, dataset: Dataset) -> dict[str, Chart]:
    """Outside a lesson, there are figures only if a plane can show the whole model."""
    encoder = found.ours.encoder
    fits_a_plane = not (encoder.categories or encoder.curves_and_pairs or encoder.numbers[2:])
    if not (found.is_lesson or fits_a_plane):
        return {}
    models = [found.ours, found.theirs][: len(found.sheet.scores)]
    sample = _sample_rows(dataset, models)
    plane = _column_plane(sample, models) or _score_plane(sample)
    rows, total = len(sample.labels), dataset.split.stored_rows
    shown = f"{total:,} {found.simulated}rows"
    shown = f"All {shown}" if rows == total else f"A seeded sample of {rows:,} of the {shown}"
    if rows < total and _favours_a_class(sample.labels, found.ours.fit.class_weights):
        shown += " (rare classes over-represented)"
    missing = rows - len(plane.rows.labels)
    whole = f"{shown}, less {missing:,} with a missing value" if missing else shown
    charts: dict[str, Chart] = {
        "data": partial(_data, found, plane, whole),
        "boundary": partial(_boundary, found, plane, whole),
    }
    if plane.columns and not plane.exact:
        charts["scores"] = partial(_boundary, found, _score_plane(sample), shown)
    return charts


def _sample_rows(dataset: Dataset, models: list[Classifier]) -> PlottedRows:
    ours = models[0]
    wanted = np.clip(_MOST_CELLS // ours.encoder.dense_terms, _FEWEST_POINTS, _MOST_POINTS)
    share = wanted / dataset.split.stored_rows
    blocks = class_sample(dataset.rows, share, np.array(ours.fit.class_weights))
    parts = zip(*blocks.map(partial(_sample_block, models)), strict=True)
    sample = PlottedRows(*(np.concatenate(arrays, axis=-1) for arrays in parts))
    # Row weights can make a large class look rare, and then it gives too many rows.
    return sample.take(np.s_[:: max(len(sample.labels) // (2 * wanted), 1)])


def _column_plane(sample: PlottedRows, models: list[Classifier]) -> Plane | None:
    """Return the plane of the two numeric columns that best explain our logits, if there is one.

    The other columns follow those two by least squares, so the plane runs through the cloud of
    rows. Holding them at their means would show a slice in which hardly any row lies.
    """
    encoder = models[0].encoder
    axes = 2 if len(encoder.columns) > 1 else 1
    if encoder.curves_and_pairs or len(encoder.numbers) < axes:
        return None
    fills = np.array([[number.fill] for number in encoder.numbers])
    filled = np.where(np.isnan(sample.numbers), fills, sample.numbers)
    chosen = _best_pair(filled, _centred(sample.logits[0]))
    shown = ~np.isnan(sample.numbers[chosen]).any(axis=0)
    if not shown.any():
        return None
    sample, points = sample.take(shown), filled[chosen][:, shown]
    follow = _linear_fit(points, filled[:, shown])
    numeric = Encoder(numbers=encoder.numbers, products=encoder.products, categories=[])
    names = [number.column.name for number in encoder.numbers]

    def from_numbers(at: Floats) -> Floats:
        values, blank = follow(at), np.zeros(at.shape[1], np.int8)
        values[chosen] = at
        rows = Rows(dict(zip(names, values, strict=True)), {}, blank, blank, blank)
        design = numeric.encode(rows)
        return np.array([model.logits(design) for model in models])

    # What levels, missing values and the scatter about the plane add to the logits, on average.
    rest = _linear_fit(points, sample.logits - from_numbers(points))
    columns = [encoder.numbers[at].column for at in chosen]
    exact = len(encoder.columns) == len(chosen)
    side = int(np.clip((_MOST_CELLS / encoder.dense_terms) ** 0.5, 12, _GRID_SIDE))
    return Plane(sample, points, columns, exact, lambda at: from_numbers(at) + rest(at), side)


def _score_plane(sample: PlottedRows) -> Plane:
    """Place the rows by our log-odds or, for several classes, where our logits vary most."""
    points = logits = sample.logits[0]
    if len(logits) > 1:
        contrasts = _centred(logits - logits.mean(axis=0))
        directions = np.linalg.eigh(contrasts @ contrasts.T)[1][:, :-3:-1].T
        # An eigenvector's sign is arbitrary.
        directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
        points = (directions @ contrasts).round(9)
    return Plane(sample, points, [], len(logits) <= 3, _linear_fit(points, sample.logits))


def _sample_block(models: list[Classifier], rows: Rows) -> PlottedRows:
    encoder = models[0].encoder
    design = encoder.encode(rows)  # which both models share
    numbers = [rows.numbers[number.column.name] for number in encoder.numbers]
    logits = np.array([model.logits(design) for model in models])
    held_out = rows.folds == TEST
    return PlottedRows(
        np.reshape(numbers, (len(numbers), len(rows))), logits, rows.labels, held_out
    )


def _best_pair(columns: Floats, logits: Floats) -> list[int]:
    """Choose two columns by forward selection, on the variance of the logits that they explain."""
    columns = _centred(columns)
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    chosen: list[int] = []
    for _ in range(min(2, len(columns))):
        gains = ((columns @ logits.T) ** 2).sum(axis=1) / ((columns**2).sum(axis=1) + 1e-9)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        columns = columns - np.outer(columns @ columns[best], columns[best])
    return sorted(chosen)


def _linear_fit(inputs: Floats, outputs: Floats) -> Callable[[Floats], Floats]:
    centre, scale = inputs.mean(axis=1, keepdims=True), np.ptp(inputs, axis=1, keepdims=True)
    scale[scale == 0] = 1
    slopes = _centred(outputs) @ np.linalg.pinv((inputs - centre) / scale, rtol=1e-7)
    return lambda at: outputs.mean(axis=-1, keepdims=True) + slopes @ ((at - centre) / scale)


def _centred(values: Floats) -> Floats:
    return values - values.mean(axis=-1, keepdims=True)


def _favours_a_class(labels: Integers, class_sizes: list[float]) -> bool:
    """Return whether the sample has more rows of some class than chance would give."""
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
    for model, style, logits in zip(found.sheet.scores, MODELS, plane.logits(nodes), strict=False):
        if threshold is not None:  # the negative class competes with the threshold's log-odds
            cut = np.log(max(threshold, 1e-300) / max(1 - threshold, 1e-300))
            logits = np.vstack([np.full_like(logits, cut), logits])
        borders = _borders(x, y, logits.reshape(-1, len(y), len(x)), canvas, shade=model == "gd")
        if model == "gd" and len(logits) > len(Colour.SERIES):
            _name_regions(found.summary.classes, nodes, logits.argmax(axis=0), canvas)
        style = style | ({"linewidth": 1.3} if threshold is None else {})
        key = found.sheet.titles[model]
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
    """Return where the leading class changes, as points with NaN between the segments."""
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
    """Write each large region's class on it, for when there are more classes than colours."""
    card = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1.5}
    for label in np.flatnonzero(np.bincount(leaders) > _NAMED_REGION * len(leaders)).tolist():
        inside = nodes[:, leaders == label]
        # A node near the middle, since the middle itself of a curved region may lie outside it.
        offsets = (inside - inside.mean(axis=1, keepdims=True)) / np.ptp(nodes, axis=1)[:, None]
        x, y = [*inside[:, (offsets**2).sum(axis=0).argmin()], label][:2]
        name = canvas.name(classes[label], 50)
        canvas.axes.text(x, y, name, ha="center", va="center", bbox=card, zorder=5)


def _lay_out(found: Findings, plane: Plane, canvas: Canvas) -> tuple[str, str]:
    """Fix the limits and ticks, and return the labels of the axes."""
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
    return column.spelled(days)


def _points(found: Findings, plane: Plane, canvas: Canvas) -> None:
    jitters = np.random.default_rng(0).uniform(-0.5, 0.5, (2, len(plane.rows.labels)))
    places = [
        values + _JITTER * np.ptp(values) * jitter if _is_coarse(plane, values) else values
        for values, jitter in zip(plane.points, jitters, strict=False)
    ]
    x, y = [*places, plane.rows.labels + 0.7 * jitters[1]][:2]
    hollow = plane.rows.held_out  # this shows a model that only learnt its rows by heart
    size = float(np.interp(len(x), (100, 1500), (4.6, 2.6)))
    # The rarest class goes on top.
    counts = np.bincount(plane.rows.labels, minlength=len(found.summary.classes))
    if hollow.any():
        canvas.key(
            "hollow: test row", color=Colour.MUTED, marker="o", linestyle="", fillstyle="none"
        )
    for label, name in enumerate(found.summary.classes):
        style = class_style(label) | {"linestyle": "", "zorder": 3 - counts[label] / len(x)}
        role = " (positive)" if name == found.summary.positive else ""
        canvas.key(canvas.name(name, 110) + role, **style)
        style |= {"markersize": size, "alpha": 0.8}
        solid, ringed = ((plane.rows.labels == label) & side for side in (~hollow, hollow))
        canvas.line(x[solid], y[solid], **style, markeredgewidth=0)
        canvas.line(x[ringed], y[ringed], **style, markeredgewidth=0.8, fillstyle="none")


def _is_coarse(plane: Plane, values: Floats) -> bool:
    """Return whether points would hide each other, and jitter can't cross an exact boundary."""
    return not plane.exact and len(np.unique(values)) <= min(_COARSE_VALUES, len(values) // 10)
