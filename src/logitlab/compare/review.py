"""Stored models on new rows: their metrics, their stability, and the verdict on two."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from logitlab.base.errors import LogitlabError, counted, listed, quoted
from logitlab.base.records import Record
from logitlab.base.resources import memory_budget
from logitlab.base.settings import Costs
from logitlab.compare.labelled_file import FileRequest, LabelledFile, read_labelled
from logitlab.compare.unseen_rows import holds_training_rows
from logitlab.data.names import match_key
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.metrics import METRICS, Performance, performance
from logitlab.evaluation.paired import Change, Verdict, paired_changes, verdict
from logitlab.evaluation.scoring import Scorecard, Scorer, share_to_rank
from logitlab.evaluation.segments import Segment, score_segments, segmenting
from logitlab.evaluation.summary import (
    change_cell,
    describe_classes,
    describe_segments,
    estimate_cell,
    guessing_cell,
    text_table,
)
from logitlab.evaluation.tables import plot_tables
from logitlab.model.bins import Shift
from logitlab.model.classifier import Classifier
from logitlab.model.shifts import measure_shifts

_RANKED_CELL_BYTES = 220  # for each row and class, as measured on two models and grouped rows
_FEWEST_RANKED_CELLS = 1_000_000  # under any budget, which gives an AUC to about 0.001
_UNSHOWN = ("average_precision", "brier")  # which only the JSON holds
_MOST_PRINTED_INDICES = 22  # lines: the header, the score and twenty columns
_NOTABLE_CLASSES = 0.01  # about the index of even odds that change by a fifth


class Stability(Record):
    """Population stability indices against the training rows. None can't be measured."""

    score: float | None
    columns: dict[str, float | None]


class ModelReview(Performance):
    path: str
    threshold: float | None  # of two classes
    baseline: dict[str, Estimate]  # always giving the file's own class shares
    segments: list[Segment]
    stability: Stability
    drift: dict[str, str]  # column -> how it differs from the training rows
    saw_rows: bool  # the file holds its training rows, as far as its fingerprint can tell
    notes: list[str]


class Review(Record):
    source: str
    target: str
    classes: list[str]  # of two, the second is the positive one
    rows: int  # where a row with a count is that many rows
    unlabelled: int
    costs: Costs | None
    models: list[ModelReview]
    verdict: Verdict | None = None  # on the second of two models
    changes: dict[str, Change] = Field(default_factory=dict)


def review(
    models: Sequence[tuple[str, Classifier]], request: FileRequest
) -> tuple[Review, list[Scorecard]]:
    """Judge the models, each given with its path. Without classes, there are no scorecards."""
    _require_comparable(models)
    criteria, reviews, cards = request.like.criteria, [], []
    for name, model in models:
        judged = model.model_copy(update={"criteria": criteria})
        with read_labelled(judged, request) as file:
            found, card = _review_model(name, judged, file, request)
        reviews.append(found)
        cards += [replace(card)] if card else []  # the copy lets go of the cached rankings
    changes = {}
    if len(cards) == 2:
        first, second = (card.predictions for card in cards)
        if not np.array_equal(first.labels, second.labels):
            raise LogitlabError(
                "the two models' marks for a missing value leave different rows without a class.",
                "Give the marks of both in {data.read.missing}.",
            )
        # These very models are compared, so the choice of their training rows adds no variance.
        changes = paired_changes(first, second)
    return Review(
        source=file.schema.source,
        target=model.target,
        classes=model.classes,
        rows=round(file.cases),
        unlabelled=file.schema.unlabelled if cards else file.schema.rows,
        costs=criteria.costs if criteria else None,
        models=reviews,
        verdict=verdict(changes["log_loss"]) if changes else None,
        changes=changes,
    ), cards


def describe_review(found: Review) -> Iterator[str]:
    models, last = found.models, found.models[-1]
    rows, paths = f"{counted(found.rows, 'row')} of {found.source}", [each.path for each in models]
    if last.metrics:
        classes = describe_classes(found.classes, [model.threshold for model in models])
        yield f"{rows}, {classes}; 95% intervals in brackets"
        table = [["", *paths, *(["change"] if found.changes else []), "guessing"]]
        for metric in (name for name in last.metrics if name not in _UNSHOWN):
            cells = [estimate_cell(model.metrics[metric]) for model in models]
            if found.changes:
                cells.append(change_cell(found.changes[metric]) if metric in found.changes else "")
            table.append([METRICS[metric].title, *cells, guessing_cell(last.baseline, metric)])
        yield text_table(table)
    else:
        yield f"{rows}, without classes"
    yield from _verdicts(found)
    for model in models:
        if model.segments and len(models) > 1:
            yield f"{model.path}:"
        yield from describe_segments(model.segments)
    if stability := _stability_table(models):
        yield text_table(stability[:_MOST_PRINTED_INDICES])
    if others := len(stability[_MOST_PRINTED_INDICES:]):
        yield f"--json also has {counted(others, 'column')} with a lower index"
    yield from _of_models("drift", found, [list(model.drift.values()) for model in models])
    if not any(model.drift or model.stability.score is None for model in models):
        yield "no drift in the columns" + (" or the class shares" if last.metrics else "")


def write_review(found: Review, last: Classifier, cards: Sequence[Scorecard], page: Path) -> None:
    """Write the report's sections for the last model, beside the one before it."""
    from logitlab.reporting.findings import Scoresheet
    from logitlab.reporting.report import write_validation  # matplotlib is slow to import

    rows, own, sheet = f"{counted(found.rows, 'row')} of {found.source}", found.models[-1], None
    if cards:
        scores = dict(zip(("last", "before"), reversed(found.models), strict=False))
        named = dict(zip(scores, reversed(cards), strict=False))
        titles = {name: each.path for name, each in scores.items()}
        tables = plot_tables(named, last.fit.settings.min_level_rows)
        sheet = Scoresheet(last, rows, scores, titles, own.baseline, own.segments, tables)
    notes = [*_verdicts(found), *remarks(found), *(f"drift: {how}" for how in own.drift.values())]
    write_validation(page, f"{own.path} on {rows}", sheet, _stability_table(found.models), notes)


def remarks(found: Review) -> Iterator[str]:
    """Yield what a reader should know before trusting the numbers."""
    for model in found.models:
        if model.saw_rows:
            yield (
                f"warning: {found.source} holds rows that {model.path} was trained on, which "
                "flatter it. Evaluate on later rows."
            )
    yield from _of_models("note", found, [model.notes for model in found.models])


def _verdicts(found: Review) -> Iterator[str]:
    if found.verdict:
        first, second = found.models
        yield f"verdict on {second.path} against {first.path}, by log-loss: {found.verdict}"


def _stability_table(models: Sequence[ModelReview]) -> list[list[str]]:
    """Return the score's index and then the columns', the highest first, or nothing if none."""
    indices = [{"(score)": each.stability.score, **each.stability.columns} for each in models]
    known = [(name, index) for own in indices for name, index in own.items() if index is not None]
    rows = [
        [name, *("" if own.get(name) is None else f"{own[name]:.3f}" for own in indices)]
        for name in dict(sorted(known, key=lambda each: (each[0] != "(score)", -each[1])))
    ]
    return [["population stability index", *(each.path for each in models)], *rows] if rows else []


def _require_comparable(models: Sequence[tuple[str, Classifier]]) -> None:
    tasks = {tuple(map(match_key, [model.target, *model.classes])) for _, model in models}
    if len(tasks) > 1:
        said = (f"{name} predicts {quoted(m.target)} as {listed(m.classes)}" for name, m in models)
        raise LogitlabError(
            f"{', and '.join(said)}.",
            "Only models with one target, the same classes and one positive class, which is "
            "named last, can be compared. Evaluate each alone.",
        )


def _review_model(
    name: str, model: Classifier, file: LabelledFile, request: FileRequest
) -> tuple[ModelReview, Scorecard | None]:
    schema, classes = file.schema, model.classes
    shifts, counts, notes = measure_shifts(model, file.rows), file.drift, list(schema.notes)
    if schema.unlabelled:  # the newest rows, whose classes are still to come, matter most here
        try:
            with read_labelled(model, replace(request, by=(), has_classes=False)) as whole:
                shifts, counts = measure_shifts(model, whole.rows), whole.drift
        except LogitlabError as error:  # as for a footnote, which is no row
            notes.append(f"stability is that of the labelled rows, since {error.message.fact}")
    notes += counts.notes()
    indices = {key: shift.stability_index for key, shift in shifts.items()}
    columns = {column.name: indices.get(column.name) for column in model.encoder.columns}
    if None not in indices:
        unknown = ["the score", listed(key for key in columns if key not in indices)]
        notes.append(
            f"the stability of {' or of '.join(filter(None, unknown))} can't be measured, because "
            "the model's file holds no bins of its training rows; train it again"
        )
    names_weights = model.criteria and model.criteria.weight
    if schema.weight:
        notes.append(f"the rows are weighted by {quoted(schema.weight)}")
    elif not (names_weights or np.isclose(sum(model.fit.class_weights), model.fit.rows)):
        notes.append("the model's file doesn't name its weights, so each row counts once")
    # Later dates are normal.
    dates = {column.name for column in model.encoder.columns if column.kind == "date"}
    drift = {
        key: f"{quoted(key)} has a population stability index of {indices[key]:.2f}"
        for key in columns
        if key in shifts and key not in dates and shifts[key].exceeds()
    }
    drift |= counts.more_missing(model) | counts.findings(model.encoder)

    card, segments = None, list[Segment]()
    scores = baseline = Performance(metrics={}, per_class={}, confusion=[])
    if request.has_classes:
        # As many rows are ranked as in the pipeline, or fewer if the memory budget can't hold them.
        room = max(memory_budget() / _RANKED_CELL_BYTES, _FEWEST_RANKED_CELLS)
        share = share_to_rank(schema.rows, len(classes), room)
        scorer = Scorer({None: model}, file.clusters, share)
        # Each card holds the ranked rows, so only one at a time is alive.
        baseline = performance(scorer.guessing_own_shares(file.rows))
        for column in file.by:
            segments += score_segments(file.rows, segmenting(file.rows, column), scorer)
        scores = performance(card := file.rows.sum(scorer.card))
        notes += scorer.notes()
        drift |= _shifted_classes(model, card)
    saw_rows = card and holds_training_rows(model.trained_on, file.rows, schema, file.columns)
    return ModelReview(
        **dict(scores),
        path=name,
        threshold=model.threshold if len(classes) == 2 else None,
        baseline=baseline.metrics,
        segments=segments,
        stability=Stability(score=indices.get(None), columns=columns),
        drift=drift,
        saw_rows=bool(saw_rows),
        notes=notes,
    ), card


def _shifted_classes(model: Classifier, card: Scorecard) -> dict[str, str]:
    weights, old = card.totals.confusion.sum(axis=1), model.fit.class_shares
    new = weights / weights.sum()
    if not Shift(old, model.fit.rows, new * card.totals.effective_rows).exceeds(_NOTABLE_CLASSES):
        return {}
    at = 1 if len(old) == 2 else np.abs(new - old).argmax()
    shares = f"is {new[at]:.1%} of the rows, and was {old[at]:.1%} in training"
    return {model.target: f"{quoted(model.classes[at])} {shares}"}


def _of_models(kind: str, found: Review, lines: list[list[str]]) -> Iterator[str]:
    """A line that holds for all models is said once."""
    for at, (model, own) in enumerate(zip(found.models, lines, strict=True)):
        for line in own:
            if not all(line in each for each in lines):
                yield f"{kind} for {model.path}: {line}"
            elif at == 0:
                yield f"{kind}: {line}"
