"""`logitlab recalibrate`: a copy of a classifier whose probabilities suit another population."""

import math
from collections.abc import Mapping
from pathlib import Path

from logitlab.base.errors import LogitlabError, counted, naming_settings, quoted
from logitlab.base.records import read_model, save_model
from logitlab.base.resources import single_threaded_blas
from logitlab.commands.predict import OPTIONS, load_classifier, model_path, note, refuse_loss
from logitlab.compare.labelled_file import FileRequest, LabelledFile, read_labelled
from logitlab.evaluation.metrics import performance
from logitlab.evaluation.scoring import Scorer, share_to_rank
from logitlab.model.classifier import Classifier, Recalibration


def recalibrate(
    file: Path | None,
    output: Path,
    model: Path | None = None,
    slope: bool = False,
    prevalence: float | None = None,
    target: str | None = None,
    read: Mapping[str, object] | None = None,
    allow_drift: bool = False,
) -> None:
    if file is None and (prevalence is None or slope or target or read):
        raise LogitlabError("a labelled FILE is needed, except for --prevalence by itself.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise LogitlabError(
            f"the prevalence is {prevalence:g}, but should be above 0 and below 1.",
            "Give the positive class's share of the rows, such as 0.05 for 5%.",
        )
    fitted = load_classifier(path := model_path(model), "recalibrated")
    if len(fitted.classes) > 2:
        raise LogitlabError(f"{path} has {len(fitted.classes)} classes, and this is for two.")
    refuse_loss(output, [path, *([file] if file else [])], "recalibrate", _is_recalibrated)

    change = Recalibration(prevalence=_expected_prevalence(fitted))
    if file:
        renamed = load_classifier(path, "recalibrated", target)
        reading = read_labelled(renamed, FileRequest(file, renamed, read or {}))
        with single_threaded_blas(), naming_settings(OPTIONS), reading as labelled:
            unusual = labelled.drift.judged(fitted, labelled.schema.source, allow_drift)
            for line in [*labelled.schema.notes, *unusual]:
                note(line)
            change = _fitted_change(renamed, labelled, slope)
    if prevalence is not None:
        # Sampling by class multiplies the odds by one factor (King and Zeng, 2001).
        intercept = change.intercept + _logit(prevalence) - _logit(change.prevalence)
        change = change.model_copy(update={"prevalence": prevalence, "intercept": intercept})
    save_model(fitted.recalibrated(change), output.resolve())
    print(
        f"{output}: log-odds = {change.intercept:.4f} + {change.slope:.4g} * those of {path}, "
        f"for {change.prevalence:.2%} of {quoted(fitted.classes[1])}. "
        f"The threshold stays {fitted.threshold:g}."
    )


def _fitted_change(model: Classifier, file: LabelledFile, fits_slope: bool) -> Recalibration:
    """Take the file's calibration slope, and then the calibration intercept under that slope."""
    source, share = file.schema.source, share_to_rank(file.schema.rows, 2)
    card = file.rows.sum(Scorer({None: model}, None, share).card)
    sizes, fewest = card.totals.confusion.sum(axis=1), model.fit.settings.min_level_rows
    if not sizes.all() or file.cases < fewest:
        found = f"only {counted(file.cases, 'row')}" if sizes.all() else "only one class"
        raise LogitlabError(f"{source} has {found}.", "Add rows, or give --prevalence by itself.")
    slope = performance(card).metrics["calibration_slope"].value if fits_slope else 1
    if slope is None or slope <= 0:
        cause = "separate its classes, or are all equal" if slope is None else "rank it backwards"
        raise LogitlabError(f"{source} gives no slope: the scores {cause}.", "Leave out --slope.")
    share_of_positives, rows = sizes[1] / sizes.sum(), round(file.cases)
    change = Recalibration(source=source, rows=rows, prevalence=share_of_positives, slope=slope)
    if fits_slope:
        card = file.rows.sum(Scorer({None: model.recalibrated(change)}, None, share).card)
    if (intercept := performance(card).metrics["calibration_intercept"].value) is None:
        raise LogitlabError(f"{source} gives no intercept: its scores are too extreme.")
    return change.model_copy(update={"intercept": intercept})


def _expected_prevalence(model: Classifier) -> float:
    if model.recalibrations:
        return model.recalibrations[-1].prevalence
    return 0.5 if model.fit.settings.class_weight else float(model.fit.fitted_shares[1])


def _is_recalibrated(path: Path) -> bool:
    try:
        return bool(read_model(path, Classifier).recalibrations)
    except LogitlabError:
        return False


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
