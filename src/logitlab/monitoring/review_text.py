"""A review of stored models, for the terminal."""

from collections.abc import Iterator

from logitlab.base.wording import counted
from logitlab.evaluation.terminal import (
    TITLES,
    aligned,
    change_cell,
    describe_classes,
    describe_segments,
    estimate_cell,
    guessing_cell,
)
from logitlab.monitoring.review import Review


def describe_review(found: Review) -> Iterator[str]:
    models, last = found.models, found.models[-1]
    classes = describe_classes(found.classes, [model.threshold for model in models])
    yield f"{counted(found.rows, 'row')} of {found.source}, {classes}; 95% intervals in brackets"
    table = [["", *(model.path for model in models), *(["change"] if found.changes else [])]]
    table[0].append("guessing")
    for metric in filter(last.metrics.__contains__, TITLES):
        cells = [estimate_cell(model.metrics[metric]) for model in models]
        if found.changes:
            cells.append(change_cell(found.changes[metric]) if metric in found.changes else "")
        table.append([TITLES[metric], *cells, guessing_cell(last.baseline, metric)])
    yield from aligned(table)
    if found.verdict:
        yield f"verdict on {last.path} against {models[0].path}, by log-loss: {found.verdict}"
    for model in models:
        if model.segments and len(models) > 1:
            yield f"{model.path}:"
        yield from describe_segments(model.segments)
    yield from _of_models("drift", found, [list(model.drift.values()) for model in models])
    if not any(model.drift for model in models):
        yield "no drift in the columns or the class shares"


def remarks(found: Review) -> Iterator[str]:
    """What to know before trusting the numbers."""
    for model in found.models:
        if model.saw_rows:
            yield (
                f"warning: {found.source} holds rows that {model.path} was trained on, which "
                "flatter it. Evaluate on later rows."
            )
    yield from _of_models("note", found, [model.notes for model in found.models])


def _of_models(kind: str, found: Review, lines: list[list[str]]) -> Iterator[str]:
    """A line that holds for all models is said once."""
    for at, (model, own) in enumerate(zip(found.models, lines, strict=True)):
        for line in own:
            if not all(line in each for each in lines):
                yield f"{kind} for {model.path}: {line}"
            elif at == 0:
                yield f"{kind}: {line}"
