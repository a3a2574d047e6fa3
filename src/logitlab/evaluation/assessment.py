"""Judging a run: both fits and guessing on held-out rows, the checks, and the files with it all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from logitlab.base import paths
from logitlab.base.errors import LogitlabError, counted, quoted
from logitlab.base.files import write_csv, write_json
from logitlab.base.records import save_model
from logitlab.base.resources import single_threaded_blas
from logitlab.base.settings import EvaluateSettings, PointScale
from logitlab.data.dataset import Dataset
from logitlab.data.fingerprint import fingerprint_of, sketch_rows
from logitlab.data.schema import Column, column_fates
from logitlab.evaluation.checks import Evidence, run_checks
from logitlab.evaluation.coefficients import (
    HEADER,
    LEFT_OUT_NOTE,
    EffectRow,
    coefficient_rows,
    effect_rows,
    goodness,
)
from logitlab.evaluation.metrics import REPORTED
from logitlab.evaluation.paired import curve_gain
from logitlab.evaluation.scoring import FoldModels, Scorer, share_to_rank
from logitlab.evaluation.segments import Segment, score_segments, segmenting
from logitlab.evaluation.summary import RowCounts, Summary, rounded
from logitlab.evaluation.table_faults import tells_rows_apart
from logitlab.evaluation.tables import ReportTable, plot_tables
from logitlab.evaluation.thresholds import with_thresholds
from logitlab.model.classifier import Classifier
from logitlab.model.shifts import with_bins
from logitlab.polynomial.model import Polynomial

_MOST_NAMED_COLUMNS = 8


@dataclass(frozen=True)
class Assessment:
    classifier: Classifier  # ours, with its threshold and the fingerprint of its training rows
    summary: Summary
    coefficients: ReportTable
    effects: ReportTable
    plots: dict[Path, ReportTable]  # the tables that DVC plots and the report draws


def assess(
    dataset: Dataset,
    ours: Classifier,
    theirs: Classifier,
    curve: Polynomial | None,
    settings: EvaluateSettings,
    by: Sequence[Column] = (),
) -> Assessment:
    """`by` holds the columns of `evaluate.by`, which the dataset's rows must have."""
    if settings.points and len(ours.classes) > 2:
        raise LogitlabError(
            f"evaluate.points is for two classes, and there are {len(ours.classes)}.",
            "Leave {evaluate.points} empty.",
        )
    dataset, split = dataset.kept(), dataset.split
    with single_threaded_blas():
        ours = with_thresholds(ours, dataset, settings)
        models: FoldModels = {fold: ours.fold_models.get(fold, ours) for fold in split.held_out}
        share = share_to_rank(split.scored_rows or split.stored_rows, len(ours.classes))
        scorer = Scorer(models or {None: ours}, dataset.clusters, share)
        scored = dataset.rows.sum(partial(scorer.beside, theirs))
        if not scored.gd.cases:
            raise LogitlabError("every test row has weight 0.", "Check {data.weight}.")
        summary = _summarise(Evidence(dataset, ours, theirs, scorer, scored), curve, settings, by)
        training = dataset.without(dataset.shipped_fold(ours.fit.settings.refit))
        effects = effect_rows(ours, training)
        binned = with_bins(ours, training.rows, training.size)
    terms = [*coefficient_rows("gd", ours), *coefficient_rows("sklearn", theirs)]
    return Assessment(
        _to_ship(binned, dataset, settings.points),
        summary,
        ReportTable(HEADER, list(terms)),
        ReportTable(EffectRow._fields, list(effects)),
        plot_tables({"gd": scored.gd, "sklearn": scored.sklearn}, ours.fit.settings.min_level_rows),
    )


def write_assessment(found: Assessment, curve: Polynomial | None) -> None:
    save_model(found.classifier, paths.CLASSIFIER)
    write_json(rounded(found.summary.headline(curve)), paths.METRICS)
    write_json(rounded(found.summary.stored()), paths.SUMMARY)
    terms = found.coefficients
    write_csv(terms.header, rounded(terms.rows, 10), paths.COEFFICIENTS)
    for path, table in {paths.EFFECTS: found.effects, **found.plots}.items():
        write_csv(table.header, rounded(table.rows), path)


def _summarise(
    found: Evidence, curve: Polynomial | None, settings: EvaluateSettings, by: Sequence[Column]
) -> Summary:
    dataset, ours, scorer = found.dataset, found.ours, found.scorer
    schema, split, objective = dataset.schema, dataset.split, ours.fit.settings
    segments: list[Segment] = []
    for column in by:
        divided = segmenting(dataset.rows, column, objective.min_level_rows)
        segments += score_segments(dataset.rows, divided, scorer, found.folds)
    is_binary = len(schema.classes) == 2
    return Summary(
        source=schema.source,
        simulated=schema.simulated,
        target=schema.target,
        classes=schema.classes,
        positive=schema.classes[1] if is_binary else None,
        rows=RowCounts(
            train=split.train, test=split.test, unlabelled=schema.unlabelled, fitted=ours.fit.rows
        ),
        split=split.settings.method,
        folds=len(split.held_out) if split.settings.cross_validates else None,
        columns=column_fates(schema, ours.encoder.treatments)
        | dict.fromkeys(ours.fit.left_out, LEFT_OUT_NOTE),
        threshold=ours.threshold if is_binary else None,
        threshold_rule=settings.threshold if isinstance(settings.threshold, str) else None,
        costs=settings.costs,
        l2=objective.l2 if objective.penalised else 0.0,
        l1=float(objective.l1),
        penalty_scores=ours.fit.penalty_scores,
        gd=found.scores["gd"],
        sklearn=found.scores["sklearn"],
        baseline=found.baseline,
        curve_gain=curve_gain(dataset, ours, scorer, found.held_out.gd),
        segments=segments,
        agreeing_digits=found.agreeing_digits,
        fit=goodness(ours),
        checks=run_checks(found),
        suspected_leaks=[column.name for column in found.leaks],
        undefined=dict(_undefined(found, curve)),
        notes=list(_notes(found, curve)),
    )


def _undefined(found: Evidence, curve: Polynomial | None) -> Iterator[tuple[str, str]]:
    """Yield each null of reports/metrics.json with its reason."""
    for name, metric in product(found.scores, REPORTED):
        if reason := found.scores[name].metrics[metric].reason:
            yield f"{name}.{metric}", reason
    for metric in ("rmse", "r2"):
        if curve and metric in curve.undefined:
            yield f"polyfit.{metric}", curve.undefined[metric]


def _notes(found: Evidence, curve: Polynomial | None) -> Iterator[str]:
    """Yield what a reader of the metrics should know was sampled, weighted or guessed."""
    schema, split, ours = found.dataset.schema, found.dataset.split, found.ours
    refitted = "The model to ship and its coefficients are from all rows."
    if schema.simulated:
        yield "The table is simulated."
    if curve and curve.simulated:
        yield "The body measurements behind the polynomial are simulated."
    if not split.test:
        yield "No rows were held out: the metrics are those of the training rows."
    elif split.settings.cross_validates:
        folds, how = len(split.held_out), "to earlier rows" if split.settings.time else "without it"
        yield f"Each of {folds} folds was scored by a model fitted {how}. {refitted}"
    elif ours.fold_models:
        yield f"The metrics are those of a fit to the training rows. {refitted}"
    if ours.fit.unused_auto:
        yield f"{ours.fit.unused_auto}."
    if ours.fit.incomplete:
        left_out = counted(ours.fit.incomplete, "row")
        yield (
            f"A fit with p-values uses complete rows, so it left out {left_out}. "
            f"{quoted(ours.classes[-1])} is {ours.fit.fitted_shares[-1]:.1%} of the complete "
            f"rows, and {ours.fit.class_shares[-1]:.1%} of all."
        )
    if schema.weight_kind == "count":
        yield f"Each row counts as many cases as {quoted(schema.weight)} says, everywhere."
    elif schema.weight_kind == "sampling":
        yield (
            f"{quoted(schema.weight)} holds sampling weights. The fit and the metrics use them, "
            "scaled to a mean of 1, and the intervals allow for them."
        )
    yield from found.scorer.notes()
    if found.theirs.fit.sampled:
        yield f"scikit-learn fitted a seeded sample of {found.theirs.fit.rows:,} training rows."
    if found.held_out.unseen:
        commonest = found.held_out.unseen.most_common(_MOST_NAMED_COLUMNS)
        counts = ", ".join(f"{count:,} in {quoted(name)}" for name, count in commonest)
        yield f"Scored rows with a level that was rare or absent in training: {counts}."
    yield from (f"Reading: {note}." for note in schema.notes)


def _to_ship(model: Classifier, dataset: Dataset, points: PointScale | None) -> Classifier:
    """Add the model's fingerprint and score scale, and drop what only models/gd.json needs."""
    used = [column.name for column in model.encoder.columns]
    trained_on = fingerprint_of(dataset, [*used, *model.fit.left_out])
    if model.fit.left_out and (key := dataset.schema.group or dataset.schema.time):
        # `logitlab evaluate` reads only the used columns, so they alone are sketched if they
        # tell the rows apart, which `compare` needs in order to notice new ids.
        sketches = sketch_rows(dataset.rows, key, [name for name in used if name != key])
        if tells_rows_apart(sketches):
            trained_on = trained_on.model_copy(update={"sketches": sketches})
    shipped = {
        "trained_on": trained_on,
        "points": points,
        "fit": model.fit.model_copy(update={"priors": None, "pull": None}),
        "fold_models": {},
        "straight_models": {},
        "fold_thresholds": {fold: each.threshold for fold, each in model.fold_models.items()},
    }
    return model.model_copy(update=shipped)
