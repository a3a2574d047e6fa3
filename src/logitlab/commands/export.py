"""`logitlab export`: a classifier as SQL, as Python or as a table."""

import csv
from contextlib import suppress
from itertools import islice
from pathlib import Path

from logitlab.base.errors import LogitlabError, listed
from logitlab.base.settings import ReadSettings, load_params
from logitlab.commands.predict import (
    is_stream,
    load_classifier,
    model_path,
    note,
    refuse_loss,
    whole_or_nothing,
)
from logitlab.data.names import Lookup
from logitlab.model.classifier import Classifier
from logitlab.prediction.answers import input_columns
from logitlab.prediction.effect_table import HEADER, effect_table
from logitlab.prediction.formula import SIGNATURE
from logitlab.prediction.python_module import python_module
from logitlab.reader.sources import open_source

_HEADER_LINES = 100  # a header may follow a title
_STARTS = (f"-- {SIGNATURE}".encode(), f'"""{SIGNATURE}'.encode(), ",".join(HEADER).encode())


def export(
    to: str,
    table: str | None,
    output: Path | None,
    model: Path | None,
    dialect: str | None = None,
    data: Path | None = None,
) -> None:
    if to == "sql" and not table:
        raise LogitlabError("SQL needs the table that holds the rows.", "Name it with --table.")
    for option, value in {"--table": table, "--dialect": dialect, "--data": data}.items():
        if to != "sql" and value is not None:
            raise LogitlabError(f"{option} is only for --to sql.", "Leave it out.")
    fitted = load_classifier(path := model_path(model), "exported")
    if output and not is_stream(output):
        refuse_loss(output, [path], "export", lambda old: old.read_bytes().startswith(_STARTS))
    if table:
        from logitlab.prediction.sql_query import sql_query  # only this needs sqlglot

        header = _header(fitted, data, ReadSettings()) if data else []
        if data is None and model is None:
            with suppress(LogitlabError, OSError):  # a model needs no project and no table
                header = _header(fitted, Path(load_params().data.path), fitted.read)
        text = sql_query(fitted, table, dialect or "standard", header)
    else:
        text = python_module(fitted) if to == "python" else effect_table(fitted)
    with whole_or_nothing(output) as stream:
        stream.write(text.encode())


def _header(model: Classifier, data: Path, read: ReadSettings) -> list[str]:
    """Return a file's names as they are written. The model holds them without stray spaces."""
    names = [column.name for column in input_columns(model)]
    source = open_source(data, names, read)
    source.locate(input_columns(model))  # which refuses a file that lacks one
    part, header = source.first, source.first.header
    if part.separator and data.is_file():  # the reader trims the cells of a text file
        file = data.open(encoding=read.encoding or "utf-8-sig", errors="replace", newline="")
        with file, suppress(csv.Error):
            rows = islice(csv.reader(file, delimiter=part.separator), _HEADER_LINES)
            header = next((row for row in rows if list(map(str.strip, row)) == header), header)
    if respelled := [each for each in map(Lookup(header), names) if each and each not in names]:
        note(f"the query spells {listed(respelled)} as {data.name} does")
    return header
