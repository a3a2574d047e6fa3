"""How the classifier was fitted, and how well it does."""

from functools import partial

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from logitlab.evaluation.scoring import judged_classes
from logitlab.reporting.canvas import (
    ALERT,
    BACKDROP,
    COLOURS,
    GUIDE,
    INK,
    MODELS,
    MOST_NAMED_TICKS,
    Canvas,
    Chart,
    Style,
    class_style,
)
from logitlab.reporting.findings import Findings
from logitlab.reporting.number_text import count

MOST_TABLED_CLASSES = 6  # with more, a confusion matrix is too wide for a table
_MOST_NUMBERED_CLASSES = 20  # with more, a cell is too small for its count
_WEAKEST = 4  # of more classes than colours, those whose curves are named
_BACKGROUND: Style = {"color": BACKDROP, "linewidth": 1, "zorder": 1.5}


def model_charts(found: Findings) -> dict[str, Chart]:
    charts: dict[str, Chart] = {
        "roc": partial(_roc, found),
        "precision_recall": partial(_precision_recall, found),
        "calibration": partial(_calibration, found),
    }
    if found.is_lesson or len(found.summary.classes) > MOST_TABLED_CLASSES:
        charts |= {f"confusion_{name}": partial(_confusion, found, name) for name in found.scores}
    if found.is_lesson or not found.ours.fit.converged:
        charts["loss"] = partial(_loss, found)
    if found.summary.penalty_scores:
        charts["penalty"] = partial(_penalty, found)
    return charts


def _confusion(found: Findings, model: str, canvas: Canvas) -> None:
    axes, classes = canvas.axes, found.summary.classes
    counts, size = np.array(found.scores[model].confusion), len(classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    shades = LinearSegmentedColormap.from_list("shades", ["#f3f6fa", COLOURS[0]])
    edges = np.arange(size + 1) - 0.5
    cells = axes.pcolormesh(edges, edges, shares, cmap=shades, vmin=0, vmax=1)
    cells.set(edgecolor="white", linewidth=4 / size, rasterized=size > 30)
    axes.set(ylim=(size - 0.5, -0.5), frame_on=False)
    canvas.height = min(120 + 20 * size, 290)
    slanted = max(map(len, classes)) * min(size, MOST_NAMED_TICKS) > 45
    canvas.name_ticks(axes.yaxis, classes, 75)
    canvas.name_ticks(axes.xaxis, classes, 75 if slanted else 230 / size)
    axes.tick_params("x", labelrotation=90 if slanted else 0)
    if size <= _MOST_NUMBERED_CLASSES:
        type_size = min(13, 330 / size / len(count(counts.max())))
        for (row, column), cell in np.ndenumerate(counts):
            if cell or size <= MOST_TABLED_CLASSES:
                colour = "white" if shares[row, column] > 0.7 else INK
                style = {"ha": "center", "va": "center", "color": colour, "size": type_size}
                axes.text(column, row, count(cell), style)
    note = f"{found.titles[model]} on {found.scored_rows}. Darker is more of the actual class."
    canvas.describe("Confusion matrix", note, "predicted", "actual")


def _roc(found: Findings, canvas: Canvas) -> None:
    note = _class_curves(found, "roc", "auc", canvas)
    canvas.line([0, 1], [0, 1], "chance", **GUIDE)
    canvas.describe("ROC curve", note.format("AUC"), "false positive rate", "true positive rate")


def _precision_recall(found: Findings, canvas: Canvas) -> None:
    note = _class_curves(found, "precision_recall", "average_precision", canvas)
    if found.summary.positive is not None:
        actual = np.sum(found.summary.gd.confusion, axis=1)
        canvas.line([0, 1], [actual[1] / actual.sum()] * 2, "chance", **GUIDE)
    canvas.describe("Precision and recall", note.format("average precision"), "recall", "precision")


def _class_curves(found: Findings, table: str, metric: str, canvas: Canvas) -> str:
    """Each model's curve for two classes, and ours for each of several. Returns the note."""
    classes, is_binary = found.summary.classes, found.summary.positive is not None
    names = [classes[label] for label in judged_classes(len(classes))]
    is_crowded = len(names) > len(COLOURS)
    if is_crowded:
        ours = found.summary.gd.per_class
        names.sort(key=lambda name: np.inf if (area := ours[name][metric].value) is None else area)
    for model in found.scores if is_binary else ["gd"]:
        for at, name in enumerate(names):
            area = found.scores[model].per_class[name][metric].value
            key = found.titles[model] if is_binary else canvas.name(name, 100)
            key += f": {'undefined' if area is None else f'{area:.3f}'}"
            style = MODELS[model] if is_binary else class_style(at) | {"markevery": 0.25}
            if is_background := is_crowded and at >= _WEAKEST:
                style = _BACKGROUND
            x, y = getattr(found, table).columns(model, name)
            if table == "precision_recall":  # average precision is the area under these steps
                x, y = np.append(x[:1] * 0, x), np.append(y[:1], y)
                style = style | {"drawstyle": "steps-pre"}
            canvas.line(x, y, None if is_background else key, **style)
    _unit_square(canvas)
    whose = "" if is_binary else " Our model, each class against the rest."
    if is_crowded:
        canvas.key(f"the other {len(names) - _WEAKEST} classes", **_BACKGROUND)
        whose += f" The {_WEAKEST} weakest are in colour."
    return f"On {found.scored_rows}, with the {{}} in the legend.{whose}"


def _calibration(found: Findings, canvas: Canvas) -> None:
    for model in found.scores:
        claimed, seen, low, high, _ = found.calibration.columns(model)
        marks = {"marker": "o", "markersize": 6 if model == "gd" else 3, "linestyle": ""}
        canvas.line(claimed, seen, found.titles[model], **(MODELS[model] | marks))
        if model == "gd":
            canvas.axes.vlines(claimed, low, high, color=INK, linewidth=1, alpha=0.45)
    canvas.line([0, 1], [0, 1], "perfect", **GUIDE)
    _unit_square(canvas)
    labels = ("probability of the predicted class", "share that was right")
    if (positive := found.summary.positive) is not None:
        labels = (f"predicted probability of {canvas.name(positive)}", "observed share")
    note = f"{found.scored_rows}, in bins of 0.1, with 95% intervals."
    canvas.describe("Calibration", note, *labels)


def _loss(found: Findings, canvas: Canvas) -> None:
    steps, losses = found.loss.columns()
    fit, is_long = found.ours.fit, len(steps) > 200
    canvas.line(steps, losses, **MODELS["gd"], marker="o" if len(steps) < 40 else "")
    canvas.axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if is_long:
        canvas.log_scale("x")
    if len(losses) and losses.max() > 50 * losses.min() > 0:
        canvas.log_scale("y")
    outcome = "converged" if fit.converged else "NOT CONVERGED"
    note = f"The {fit.solver} solver on {fit.rows:,} {found.simulated}rows: {outcome}."
    canvas.describe("Training loss", note, "iteration", "mean loss, with any penalty")


def _penalty(found: Findings, canvas: Canvas) -> None:
    summary = found.summary
    l2, l1, losses = np.array([(s.l2, s.l1, s.log_loss) for s in summary.penalty_scores]).T
    name, along, across = ("l1", l1, l2) if np.ptp(l1) else ("l2", l2, l1)
    chosen = np.argmin(np.abs(l2 - float(summary.l2)) + np.abs(l1 - summary.l1))
    for other in np.unique(across):
        at = np.flatnonzero(across == other)
        at = at[np.argsort(along[at])]
        canvas.line(along[at], losses[at], **(MODELS["gd"] if other == across[chosen] else GUIDE))
    if np.ptp(across):
        canvas.key("other values of l2", **GUIDE)
    key = f"chosen: l2 {summary.l2:g}, l1 {summary.l1:g}"
    canvas.line(along[chosen], losses[chosen], key, color=ALERT, marker="o", ms=7, linestyle="")
    canvas.log_scale("x")
    note = f"By cross-validation within the {summary.rows.fitted:,} {found.simulated}training rows."
    canvas.describe("Choice of penalty", note, name, "held-out log-loss")


def _unit_square(canvas: Canvas) -> None:
    canvas.axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
