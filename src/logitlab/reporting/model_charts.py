"""The figures of the classifier's fit and scores, of the polynomial, and of the concepts."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from logitlab.base import paths
from logitlab.base.arrays import Floats
from logitlab.evaluation.scoring import judged_classes
from logitlab.polynomial.model import Polynomial
from logitlab.reporting.canvas import GUIDE, MODELS, OURS, Canvas, Chart, Colour, Style, class_style
from logitlab.reporting.findings import Findings, Scoresheet
from logitlab.reporting.numerals import count

MOST_TABLED_CLASSES = 6  # with more, a confusion matrix is too wide for a table
_MOST_NUMBERED_CLASSES = 20  # with more, a cell is too small for its count
_WEAKEST = 4  # how many curves are named, when there are more classes than colours
_BACKGROUND: Style = {"color": Colour.BACKDROP, "linewidth": 1, "zorder": 1.5}
_PROBABILITIES = np.linspace(0.005, 0.995, 199)
_INPUTS = np.linspace(-6, 6, 241)
_ADULT_HEIGHTS = (150, 200)  # in cm: always in view for the simulated people
_NAMED_ROWS = 5  # as many as fit in the legend
_RING: Style = {
    "color": Colour.ALERT,
    "marker": "o",
    "markersize": 9,
    "fillstyle": "none",
    "linestyle": "",
}


def performance_charts(sheet: Scoresheet, is_lesson: bool = False) -> dict[str, Chart]:
    charts: dict[str, Chart] = {
        "roc": partial(_roc, sheet),
        "precision_recall": partial(_precision_recall, sheet),
        "calibration": partial(_calibration, sheet),
    }
    if sheet.is_binary:
        charts["decision_curve"] = partial(_decision_curve, sheet)
    if is_lesson or len(sheet.model.classes) > MOST_TABLED_CLASSES:
        charts |= {f"confusion_{name}": partial(_confusion, sheet, name) for name in sheet.scores}
    return charts


def model_charts(found: Findings) -> dict[str, Chart]:
    charts = performance_charts(found.sheet, found.is_lesson)
    if found.is_lesson or not found.ours.fit.converged:
        charts["loss"] = partial(_loss, found)
    if found.summary.penalty_scores:
        charts["penalty"] = partial(_penalty, found)
    if curve := found.curve:
        charts["polynomial"] = partial(_polynomial, curve, found.curve_points)
        if curve.degree_curve:
            charts["degree_curve"] = partial(_degrees, curve)
        if curve.learning_curve:
            charts["learning_curve"] = partial(_sizes, curve)
    return charts


def concept_charts() -> dict[str, Chart]:
    """Return the teaching figures, which depend on no data."""
    return {
        "concept_sigmoid": _sigmoids,
        "concept_log_odds": _log_odds,
        "concept_losses": _losses,
        "concept_convexity": _convexity,
    }


def _confusion(sheet: Scoresheet, model: str, canvas: Canvas) -> None:
    axes, classes = canvas.axes, sheet.model.classes
    counts, size = np.array(sheet.scores[model].confusion), len(classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    shades = LinearSegmentedColormap.from_list("shades", ["#f3f6fa", Colour.BLUE])
    canvas.heat_map(shares, classes, classes, cmap=shades, vmin=0, vmax=1, linewidth=4 / size)
    axes.set(ylim=(size - 0.5, -0.5), frame_on=False)
    canvas.height = min(120 + 20 * size, 290)
    if size <= _MOST_NUMBERED_CLASSES:
        type_size = min(13, 330 / size / len(count(counts.max())))
        for (row, column), cell in np.ndenumerate(counts):
            if cell or size <= MOST_TABLED_CLASSES:
                colour = "white" if shares[row, column] > 0.7 else Colour.INK
                style = {"ha": "center", "va": "center", "color": colour, "size": type_size}
                axes.text(column, row, count(cell), style)
    note = f"{sheet.titles[model]} on {sheet.scored_rows}. Darker is more of the actual class."
    canvas.describe("Confusion matrix", note, "predicted", "actual")


def _roc(sheet: Scoresheet, canvas: Canvas) -> None:
    note = _class_curves(sheet, paths.ROC, "auc", canvas)
    canvas.line([0, 1], [0, 1], "chance", **GUIDE)
    canvas.describe("ROC curve", note.format("AUC"), "false positive rate", "true positive rate")


def _precision_recall(sheet: Scoresheet, canvas: Canvas) -> None:
    note = _class_curves(sheet, paths.PRECISION_RECALL, "average_precision", canvas)
    if sheet.is_binary:
        canvas.line([0, 1], [sheet.class_shares[1]] * 2, "chance", **GUIDE)
    canvas.describe("Precision and recall", note.format("average precision"), "recall", "precision")


def _class_curves(sheet: Scoresheet, table: Path, metric: str, canvas: Canvas) -> str:
    """Draw each model's curve for two classes, or ours for each of more, and return the note."""
    classes, is_binary = sheet.model.classes, sheet.is_binary
    names = [classes[label] for label in judged_classes(len(classes))]
    is_crowded = len(names) > len(Colour.SERIES)
    if is_crowded:
        ours = sheet.ours.per_class
        names.sort(key=lambda name: np.inf if (area := ours[name][metric].value) is None else area)
    for model, line in zip(sheet.scores if is_binary else [sheet.name], MODELS, strict=False):
        for at, name in enumerate(names):
            area = sheet.scores[model].per_class[name][metric].value
            key = canvas.name(sheet.titles[model], 240) if is_binary else canvas.name(name, 100)
            key += f": {'undefined' if area is None else f'{area:.3f}'}"
            style = line if is_binary else class_style(at) | {"markevery": 0.25}
            if is_background := is_crowded and at >= _WEAKEST:
                style = _BACKGROUND
            x, y = sheet.tables[table].columns(model, name)
            if table == paths.PRECISION_RECALL:  # average precision is the area under these steps
                x, y = np.append(x[:1] * 0, x), np.append(y[:1], y)
                style = style | {"drawstyle": "steps-pre"}
            canvas.line(x, y, None if is_background else key, **style)
    _unit_square(canvas)
    whose = "" if is_binary else " Our model, each class against the rest."
    if is_crowded:
        canvas.key(f"the other {len(names) - _WEAKEST} classes", **_BACKGROUND)
        whose += f" The {_WEAKEST} weakest are in colour."
    return f"On {sheet.scored_rows}, with the {{}} in the legend.{whose}"


def _calibration(sheet: Scoresheet, canvas: Canvas) -> None:
    for model, style, size in zip(sheet.scores, MODELS, (6, 3), strict=False):
        claimed, seen, low, high, _ = sheet.tables[paths.CALIBRATION].columns(model)
        marks = {"marker": "o", "markersize": size, "linestyle": ""}
        canvas.line(claimed, seen, canvas.name(sheet.titles[model], 240), **(style | marks))
        if model == sheet.name:
            canvas.axes.vlines(claimed, low, high, color=Colour.INK, linewidth=1, alpha=0.45)
    corners = canvas.axes.dataLim.get_points()
    ends = [corners.min(), corners.max()]
    canvas.line(ends, ends, "perfect", **GUIDE)
    labels = ("probability of the predicted class", "share that was right")
    if sheet.is_binary:
        labels = (f"predicted probability that {canvas.name(sheet.event(), 170)}", "observed share")
    note = f"{sheet.scored_rows}, in groups of about equal size, with 95% intervals."
    canvas.describe("Calibration", note, *labels)


def _decision_curve(sheet: Scoresheet, canvas: Canvas) -> None:
    """Draw Vickers and Elkin's net benefit: true less false positives, at the threshold's odds."""
    thresholds, *cells = sheet.tables[paths.THRESHOLDS].columns()
    _, false, _, true = cells / np.sum(cells, axis=0)
    odds, rate = thresholds / (1 - thresholds), sheet.class_shares[1]
    benefits = true - false * odds
    canvas.line(thresholds, benefits, "by the model", **OURS, gid="model")
    canvas.line(thresholds, rate - (1 - rate) * odds, "flag all", color=Colour.ORANGE, gid="all")
    canvas.line([0, 1], [0, 0], "flag none", color=Colour.BLUE)
    # The axis ends soon after the model's line has all but met that of flagging none.
    reach = max(1.5 * thresholds[np.abs(benefits) > rate / 30].max(initial=0), 2 * rate, 0.05)
    canvas.axes.set(xlim=(0, min(reach, 1)), ylim=np.array([-0.2, 1.05]) * (rate or 1))
    note = f"On {sheet.scored_rows}. The model helps where its line is above both others."
    canvas.describe("Decision curve", note, "threshold", "net benefit per row")


def _loss(found: Findings, canvas: Canvas) -> None:
    fit, steps = found.ours.fit, 1 + np.arange(len(found.losses))
    canvas.line(steps, found.losses, **OURS, marker="o" if len(steps) < 40 else "")
    canvas.axes.locator_params("x", integer=True, min_n_ticks=1)
    canvas.log_scale_if_wide("x")
    canvas.log_scale_if_wide("y")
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
        canvas.line(along[at], losses[at], **(OURS if other == across[chosen] else GUIDE))
    if np.ptp(across):
        canvas.key("other values of l2", **GUIDE)
    key = f"chosen: l2 {summary.l2:g}, l1 {summary.l1:g}"
    canvas.line(along[chosen], losses[chosen], key, **_RING)
    canvas.log_scale_if_wide("x")
    note = f"By cross-validation within the {summary.rows.fitted:,} {found.simulated}training rows."
    canvas.describe("Choice of penalty", note, name, "held-out log-loss")


def _unit_square(canvas: Canvas) -> None:
    canvas.axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))


def _sigmoids(canvas: Canvas) -> None:
    for colour, (slope, offset) in zip(
        Colour.SERIES, ((1, 0), (3, 0), (0.4, 0), (1, -3)), strict=False
    ):
        key = f"w = {slope}, b = {offset}".replace("-", "−")
        canvas.line(_INPUTS, _sigmoid(slope * _INPUTS + offset), key, color=colour, linewidth=2)
    canvas.axes.set_yticks((0, 0.5, 1))
    note = "The slope w sets how steep the curve is, and the offset b shifts it."
    canvas.describe("The sigmoid", note, "x", "p = σ(wx + b)")


def _log_odds(canvas: Canvas) -> None:
    log_odds = np.log(_PROBABILITIES / (1 - _PROBABILITIES))
    canvas.line(_PROBABILITIES, log_odds, color=Colour.BLUE, linewidth=2)
    key = "p = 0.6 gives ln 1.5"
    canvas.line(0.6, np.log(1.5), key, color=Colour.ORANGE, marker="o", markersize=7, linestyle="")
    note = "The sigmoid's inverse. The model is linear on this scale."
    canvas.describe("Log-odds", note, "probability p", "ln(p / (1 − p))")


def _losses(canvas: Canvas) -> None:
    _both_losses(_PROBABILITIES, _PROBABILITIES, canvas)
    note = "For y = 1. Only cross-entropy punishes a confident mistake hard."
    canvas.describe("Cross-entropy and squared error", note, "predicted probability p", "loss")


def _convexity(canvas: Canvas) -> None:
    _both_losses(_INPUTS, _sigmoid(_INPUTS), canvas)
    ends = _INPUTS[[0, 140]]
    canvas.line(ends, (1 - _sigmoid(ends)) ** 2, "a chord below the curve", **GUIDE, marker="o")
    canvas.axes.set_ylim(-0.1, 2.6)
    note = "For x = 1 and y = 1. It goes flat where the model is most wrong."
    canvas.describe("Squared error is not convex in w", note, "weight w, with p = σ(wx)", "loss")


def _both_losses(x: Floats, p: Floats, canvas: Canvas) -> None:
    canvas.line(x, -np.log(p), "cross-entropy, −ln p", color=Colour.BLUE, linewidth=2)
    canvas.line(x, (1 - p) ** 2, "squared error, (1 − p)²", color=Colour.ORANGE, linewidth=2)


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits))


def _polynomial(curve: Polynomial, points: dict[str, list[float]], canvas: Canvas) -> None:
    axes, (x, y, rows) = canvas.axes, (np.array(points[key]) for key in ("x", "y", "rows"))
    ends = [*curve.x_range, *(_ADULT_HEIGHTS if curve.simulated and curve.x == "height" else ())]
    margin = 0.02 * np.ptp(ends) or 1
    grid = np.linspace(min(ends) - margin, max(ends) + margin, 300)
    axes.plot(
        x, y, "o", color=Colour.MUTED, alpha=0.5, mew=0, markersize=3.5 if len(x) < 500 else 2.4
    )
    canvas.line(grid, curve.predict(grid), f"degree {curve.degree}", **OURS, gid="curve")
    if curve.line:
        canvas.line(grid, curve.line.predict(grid), "scikit-learn's line", **MODELS[1])
    if curve.residual_sd is not None:
        for band, key, alpha in (
            (curve.confidence_band(grid), "95% for the mean", 0.35),
            (curve.prediction_band(grid), "95% for a new row", 0.12),
        ):
            axes.fill_between(grid, *band, color=Colour.BLUE, alpha=alpha, linewidth=0)
            canvas.key(key, color=Colour.BLUE, alpha=alpha, linewidth=7)
    if min(ends) < curve.x_range[0] or max(ends) > curve.x_range[1]:
        for span in zip(grid[[0, -1]], curve.x_range, strict=True):
            axes.axvspan(*span, color=Colour.FAINT, alpha=0.6, linewidth=0, zorder=0)
        canvas.key("beyond the data", color=Colour.FAINT, linewidth=7)
    # A high degree can swing far from the points, and must not flatten them.
    room, (low, high) = 0.5 * np.ptp(y) or 0.1 * abs(y[0]) or 1, axes.get_ylim()
    axes.set(xlim=grid[[0, -1]], ylim=(max(low, y.min() - room), min(high, y.max() + room)))
    if count := len(points["influential"]):
        marked = np.isin(rows, points["influential"])
        numbers = ", ".join(map(str, points["influential"][:_NAMED_ROWS]))
        more = ", …" if count > _NAMED_ROWS else ""
        key = f"influential: {'row' if count == 1 else 'rows'} {numbers}{more}"
        canvas.line(x[marked], y[marked], key, **_RING, gid="influential")
    canvas.height = 215
    note = f"Fitted to {curve.counted_rows}"
    note += f"; a seeded sample of {len(x):,} is drawn." if len(x) < curve.rows else "."
    canvas.describe("The polynomial", note, canvas.name(curve.x, 250), canvas.name(curve.y, 200))


def _degrees(curve: Polynomial, canvas: Canvas) -> None:
    # The constant's large error would flatten the differences that matter.
    scores = curve.degree_curve[1 if curve.degree > 1 else 0 :]
    _errors([each.degree for each in scores], scores, canvas)
    # Not at `curve.rmse`, which for a chosen degree also pays for the choosing.
    if own := [each.rmse for each in scores if each.degree == curve.degree]:
        key = "chosen" if curve.auto_degree else "in use"
        canvas.line(curve.degree, own, key, **_RING, gid="degree")
    canvas.axes.locator_params("x", nbins=6, integer=True, min_n_ticks=1)
    note = f"Cross-validation on {curve.counted_rows}."
    canvas.describe("Error by degree", note, "degree", "RMSE")


def _sizes(curve: Polynomial, canvas: Canvas) -> None:
    _errors([each.rows for each in curve.learning_curve], curve.learning_curve, canvas)
    canvas.log_scale_if_wide("x")
    best = ", ".join(str(each.best_degree) for each in curve.learning_curve)
    note = f"Degree {curve.degree} on random subsets of {curve.counted_rows}."
    note += f" Best degree at each size: {best}."
    canvas.describe("Learning curve", note, "training rows", "RMSE")


def _errors(x: list[int], scores: list[Any], canvas: Canvas) -> None:
    errors = np.array([(each.rmse, each.train_rmse) for each in scores], dtype=float).T
    canvas.line(x, errors[0], "held out", color=Colour.BLUE, marker="o", linewidth=1.8)
    canvas.line(x, errors[1], "training", color=Colour.ORANGE, marker="s", linewidth=1.8)
    canvas.log_scale_if_wide("y")
