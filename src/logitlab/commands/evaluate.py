"""`logitlab evaluate`: how stored models do on new rows, and how far those rows have drifted."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from logitlab.base.errors import naming_settings
from logitlab.base.resources import single_threaded_blas
from logitlab.commands.predict import OPTIONS, load_classifier, model_path, note, refuse_loss
from logitlab.compare.labelled_file import FileRequest, NoClassesError
from logitlab.compare.review import describe_review, remarks, review, write_review
from logitlab.evaluation.summary import rounded

_PAGE_MARK = b">logitlab validation<"


def evaluate(
    file: Path,
    models: Sequence[Path] | None = None,
    by: Sequence[str] | None = None,
    read: Mapping[str, object] | None = None,
    as_json: bool = False,
    target: str | None = None,
    report: Path | None = None,
) -> None:
    paths = models or [model_path(None)]
    named = [(str(path), load_classifier(path, "evaluated", target)) for path in paths]
    if report:
        refuse_loss(
            report, [file, *paths], "evaluate", lambda page: _PAGE_MARK in page.read_bytes()
        )
    request = FileRequest(file, named[-1][1], read or {}, by or [])
    with single_threaded_blas(), naming_settings(OPTIONS):
        try:
            found, cards = review(named, request)
        except NoClassesError as error:
            if target or by:  # which mean nothing without classes
                raise
            found, cards = review(named, replace(request, has_classes=False))
            note(f"only stability is measured, since {error}")
    if report:
        write_review(found, request.like, cards, report.resolve())
    if as_json:
        print(json.dumps(rounded(found.model_dump()), indent=2))
    else:
        print(*describe_review(found), sep="\n")
    for line in remarks(found):
        print(line, file=sys.stderr)
