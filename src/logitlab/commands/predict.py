"""`logitlab predict`: a file's rows, with a model's answers added."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from logitlab.base.errors import LogitlabError
from logitlab.base.files import replacing
from logitlab.base.progress import progress
from logitlab.commands.options import overridden
from logitlab.parallel.resources import single_threaded_blas
from logitlab.prediction.answers import answer_names, describe_remarks, predict_file
from logitlab.prediction.csv_text import csv_header, csv_lines
from logitlab.prediction.loading import load_model
from logitlab.project import paths


def predict(
    file: Path, output: Path | None, model: Path | None, read: Mapping[str, object] | None = None
) -> None:
    model_path = model or paths.CLASSIFIER
    if not model_path.exists():
        raise LogitlabError(
            f"{model_path} does not exist. Run `dvc repro`, or name a model file with --model."
        )
    if (
        output
        and output.exists()
        and any(output.samefile(p) for p in (file, model_path) if p.exists())
    ):
        raise LogitlabError(f"writing to {output} would overwrite an input. Choose another name.")
    fitted, remarks = load_model(model_path), Counter[str]()
    if read:
        read = overridden(fitted.read, read).model_dump(include=set(read))

    with ExitStack() as stack:
        stream = sys.stdout.buffer
        if output and output.exists() and not output.is_file():  # a pipe or a device
            stream = stack.enter_context(output.open("wb"))
        elif output:
            stream = stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
        stack.enter_context(single_threaded_blas())
        header = None
        for (names, lines), found in progress(
            predict_file(fitted, file, _as_csv, _note, read), "predicting"
        ):
            if header is None:
                stream.write(header := csv_header(names))
            stream.write(lines)
            remarks += found
        if header is None:
            stream.write(csv_header(answer_names(fitted)))
        stream.flush()
    for line in describe_remarks(remarks):
        _note(line)


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _as_csv(columns: Mapping[str, pa.Array]) -> tuple[list[str], memoryview]:
    return list(columns), csv_lines(columns.values())
