"""Predictions for new rows, read and checked by the contract that a model has stored."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from logitlab.base.errors import naming_settings
from logitlab.base.read_settings import ARGUMENTS, READ_OPTION, ReadSettings
from logitlab.base.wording import Message, Naming, counted, quoted
from logitlab.data.arrow import text_array, to_arrow
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, raw_columns
from logitlab.features.drift import Drift, measure_drift, refuse_drift
from logitlab.ingest.formats.sources import open_source
from logitlab.ingest.frames import TITLE, frame_source
from logitlab.ingest.reading import conform, map_rows
from logitlab.models.classifier import Classifier

if TYPE_CHECKING:
    import pandas as pd

    from logitlab.polynomial.model import Polynomial

Result = TypeVar("Result")

_DECIMALS = 12  # so that a row's probability reads the same alone and in a block
_OPTIONS = {**READ_OPTION, "allow_drift": "--allow-drift"}


@dataclass(frozen=True)
class Answers:
    columns: dict[str, pa.Array]
    drift: Drift


def predict_file(
    model: "Classifier | Polynomial",
    path: Path,
    present: Callable[[Mapping[str, pa.Array]], Result],
    tell: Callable[[str], None],
    read: Mapping[str, object] | None = None,
    allow_drift: bool = False,
    naming: Naming = _OPTIONS,
) -> Iterator[Result]:
    """`present` of each block's own columns followed by the answers.

    Drift is refused after the last block, so the caller must hold the results back until then.
    """

    def work(cells: Mapping[str, pa.Array], typed: pa.Table) -> tuple[Result, Drift]:
        answers = _answer(model, typed)
        return present({**_renamed(cells, answers.columns), **answers.columns}), answers.drift

    def tell_note(note: Message) -> None:
        tell(note.worded(naming))

    with naming_settings(naming):
        columns, settings, drift = _columns(model), reading(model, read or {}), Drift()
        source = open_source(path, [column.name for column in input_columns(model)], settings)
        source.check_marks(ReadSettings().overridden(read or {}))
        for result, found in map_rows(work, source, columns, settings, tell=tell_note):
            drift += found
            yield result
        for line in _judge(model, drift, source.title, allow_drift):
            tell(line)


def predict_frame(
    model: Classifier,
    table: "str | Path | pd.DataFrame",
    read: Mapping[str, object] | None = None,
    allow_drift: bool = False,
) -> "pd.DataFrame":
    import pandas as pd

    notes: list[str] = []
    if isinstance(table, pd.DataFrame):
        with naming_settings(ARGUMENTS):
            columns, settings = _columns(model), reading(model, read or {})
            typed = conform(frame_source(table), columns, settings, lambda n: notes.append(n.fact))
            answers = _answer(model, typed)
            notes += _judge(model, answers.drift, TITLE, allow_drift)
        added = pa.table(answers.columns).to_pandas().set_axis(table.index)
        names = _renamed({name: name for name in table.columns}, answers.columns)
        kept = table.rename(columns={old: new for new, old in names.items()})
        frame = pd.concat([kept, added], axis=1)
    else:
        parts = predict_file(
            model, Path(table), pa.table, notes.append, read, allow_drift, ARGUMENTS
        )
        frames = [part.to_pandas() for part in parts]
        frame = pd.concat(frames or [pd.DataFrame()], ignore_index=True)
    for line in notes:
        warnings.warn(line, stacklevel=3)
    return frame


def answer_names(model: "Classifier | Polynomial") -> list[str]:
    if not isinstance(model, Classifier):
        return list(model.predict_columns(np.zeros(0)))
    names = ["prediction", *(f"probability_{name}" for name in model.classes)]
    has_ranges = any(column.usual for column in model.encoder.columns)
    return [*names, "extrapolated"] if has_ranges else names


def input_columns(model: "Classifier | Polynomial") -> list[Column]:
    """What a table must hold."""
    return raw_columns(_columns(model))


def _columns(model: "Classifier | Polynomial") -> list[Column]:
    if isinstance(model, Classifier):
        return model.encoder.columns
    return [Column(name=model.x, kind="number")]


def reading(model: "Classifier | Polynomial", given: Mapping[str, object]) -> ReadSettings:
    """What the values mean carries over from training; how that file was laid out doesn't."""
    inherited = model.read.model_dump(include={"missing", "date_order", "first_year", "percent"})
    return ReadSettings.model_validate(inherited).overridden(given)


def _answer(model: "Classifier | Polynomial", typed: pa.Table) -> Answers:
    rows = Rows.unlabelled(typed)
    if not isinstance(model, Classifier):
        found = model.predict_columns(rows.numbers[model.x])
        drift = Drift(len(rows), +Counter({model.x: int(found["extrapolated"].sum())}))
        return Answers({name: to_arrow(values) for name, values in found.items()}, drift)
    log_probabilities = model.log_probabilities(rows)
    decided = text_array(model.classes).take(to_arrow(model.decide(log_probabilities)))
    drift, extrapolated = measure_drift(model.encoder, rows)
    probabilities = np.exp(log_probabilities).round(_DECIMALS)
    columns = [decided, *map(to_arrow, probabilities), to_arrow(extrapolated)]
    return Answers(dict(zip(answer_names(model), columns, strict=False)), drift)


def _judge(model: "Classifier | Polynomial", drift: Drift, place: str, allowed: bool) -> list[str]:
    """Refuse rows that are unlike the training rows, or else say what was unusual."""
    if not isinstance(model, Classifier):
        return [
            f"{counted(rows, 'row')} with {quoted(name)} outside the range that the curve was "
            "fitted on"
            for name, rows in drift.extrapolated.items()
        ]
    findings = drift.findings(model.encoder)
    if not allowed:
        refuse_drift(findings, place)
    return [*findings.values(), *drift.notes()]


def _renamed(columns: Mapping[str, Result], added: Mapping[str, object]) -> dict[str, Result]:
    """A column of the input that is named like an answer is kept, as `input_<name>`."""
    result = {}
    for name, column in columns.items():
        new_name = name
        while new_name in added or (new_name != name and new_name in columns):
            new_name = f"input_{new_name}"
        result[new_name] = column
    return result
