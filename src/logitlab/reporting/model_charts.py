"""How the classifier was fitted, and how well it does."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from logitlab.evaluation.coefficients import Coefficient
from logitlab.evaluation.scoring import judged_classes
from logitlab.features.plain_terms import INTERCEPT
from logitlab.reporting.canvas import (
    ALERT,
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

_MOST_ODDS = 20  # rows that can be read at a glance
_MOST_NUMBERED_CLASSES = 20  # with more, a cell is too small for its count
_WEAKEST = 4  # of more classes than colours, those whose curves are named
_BACKGROUND: Style = {"color": "#c3c9d3", "linewidth": 1, "zorder": 1.5}


def model_charts(found: Findings) -> dict[str, Chart]:
    charts: dict[str, Chart] = {
        **{f"confusion_{model}": partial(_confusion, found, model) for model in MODELS},
        "roc": partial(_roc, found),
        "precision_recall": partial(_precision_recall, found),
        "calibration": partial(_calibration, found),
        "loss": partial(_loss, found),
    }
    effects = [row for row in found.coefficients if row.term != INTERCEPT and row.estimate]
    if effects and not found.ours.fit.separation:
        charts["odds_ratios"] = partial(_odds_ratios, found, effects)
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
        type_size = min(13, 330 / size / len(_count(counts.max())))
        for (row, column), count in np.ndenumerate(counts):
            if count or size <= 6:
                colour = "white" if shares[row, column] > 0.7 else INK
                style = {"ha": "center", "va": "center", "color": colour, "size": type_size}
                axes.text(column, row, _count(count), style)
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
    """Both models' curves for two classes, and ours for each of several. Returns the note."""
    classes, is_binary = found.summary.classes, found.summary.positive is not None
    names = [classes[label] for label in judged_classes(len(classes))]
    is_crowded = len(names) > len(COLOURS)
    if is_crowded:
        ours = found.summary.gd.per_class
        names.sort(key=lambda name: np.inf if (area := ours[name][metric].value) is None else area)
    for model in MODELS if is_binary else ["gd"]:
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
    for model, style in MODELS.items():
        claimed, seen, low, high, _ = found.calibration.columns(model)
        marks = {"marker": "o", "markersize": 6 if model == "gd" else 3, "linestyle": ""}
        canvas.line(claimed, seen, found.titles[model], **(style | marks))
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


def _odds_ratios(found: Findings, effects: list[Coefficient], canvas: Canvas) -> None:
    """Drawn as log-odds, which cannot overflow, and labelled as ratios."""
    rows = sorted(effects, key=found.clarity, reverse=True)[:_MOST_ODDS]
    rows.sort(key=lambda row: (row.estimate or 0) * found.standard_deviations.get(row.term, 1))
    axes, classes = canvas.axes, found.summary.classes
    values = np.array([(row.estimate, row.low, row.high) for row in rows], dtype=float).T
    middle, low, high = values * [found.standard_deviations.get(row.term, 1) for row in rows]
    labels = np.array([classes.index(row.of_class) for row in rows])
    is_crowded = len(classes) > len(COLOURS)  # so each row names its class
    for label in np.unique(labels).tolist():
        at, style = np.flatnonzero(labels == label), class_style(label if len(classes) > 2 else 0)
        axes.hlines(at, low[at], high[at], color=style["color"], linewidth=1.6, alpha=0.6)
        key = None if is_crowded else f"class {canvas.name(classes[label], 100)}"
        canvas.line(middle[at], at, key, **style, linestyle="", markersize=5, gid="odds")
    axes.axvline(0, color=INK, linewidth=1, zorder=1)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    names = [f"{row.term} → {row.of_class}" if is_crowded else row.term for row in rows]
    canvas.name_ticks(axes.yaxis, names, 150)
    canvas.height = max(14 * len(rows), 90)
    _tick_ratios(axes)
    note = _odds_note(found, rows, len(effects), has_intervals=bool(np.isfinite(low).any()))
    if len(classes) > 2 and found.ours.reference is not None:
        note += f" Against {canvas.name(found.ours.reference)}."
    canvas.describe("Odds ratios", note, "odds ratio (1: no effect)", "")


def _tick_ratios(axes: Axes) -> None:
    """Ticks at the powers of the smallest round ratio that gives no more than five."""
    reach = np.ptp(axes.get_xlim())
    bases = (1.001, 1.01, 1.1, 1.25, 1.5, 2, 5, 10, 100)
    step = next(
        (np.log(b) for b in bases if 4.5 * np.log(b) > reach), np.log(10) * (reach // 9 + 1)
    )
    places = step * np.arange(np.ceil(axes.get_xlim()[0] / step), axes.get_xlim()[1] / step)
    powers = places / np.log(10)
    axes.set_xticks(places, [f"{10**p:.3g}" if abs(p) < 2.9 else f"1e{p:.0f}" for p in powers])


def _odds_note(found: Findings, rows: list[Coefficient], total: int, has_intervals: bool) -> str:
    note = f"The {len(rows)} clearest effects" if len(rows) < total else "Effects"
    note += " in simulated rows" if found.summary.simulated else ""
    note += f" ({rows[0].note.partition(';')[0]})" if rows[0].note else ""
    note += ", with 95% intervals." if has_intervals else ", without intervals."
    if found.standard_deviations:
        note += " A numeric column moves by one standard deviation."
    if found.ours.encoder.products:
        note += " With powers and products, no term can be read alone."
    if found.ours.encoder.categories:
        note += " A level is against its column's reference level."
    return note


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


def _count(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"
