"""Predictions for new rows, read by the columns that a model has stored."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from logitlab.base.errors import naming_settings
from logitlab.base.read_settings import READ_OPTION, ReadSettings
from logitlab.base.wording import Message, counted, quoted
from logitlab.data.arrow import text_array, to_arrow
from logitlab.data.rows import Rows
from logitlab.data.schema import Column
from logitlab.ingest.reading import conform, frame_table, map_rows
from logitlab.models.classifier import Classifier

if TYPE_CHECKING:
    import pandas as pd

    from logitlab.polynomial.model import Polynomial

Result = TypeVar("Result")

_DECIMALS = 12  # so that a row's probability reads the same alone and in a block


@dataclass(frozen=True)
class Answers:
    columns: dict[str, pa.Array]
    remarks: Counter[str]  # what was unusual -> in how many rows


def predict_file(
    model: "Classifier | Polynomial",
    path: Path,
    present: Callable[[Mapping[str, pa.Array]], Result],
    tell: Callable[[str], None],
    read: Mapping[str, object] | None = None,
) -> Iterator[tuple[Result, Counter[str]]]:
    """`present` of each block's own columns followed by the answers, and that block's remarks."""

    def work(cells: Mapping[str, pa.Array], typed: pa.Table) -> tuple[Result, Counter[str]]:
        answers = _answer(model, typed)
        return present({**_renamed(cells, answers.columns), **answers.columns}), answers.remarks

    def tell_note(note: Message) -> None:
        tell(note.worded(READ_OPTION))

    with naming_settings(READ_OPTION):
        yield from map_rows(work, path, _inputs(model), _reading(model, read or {}), tell=tell_note)


def predict_frame(model: Classifier, table: "str | Path | pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    notes: list[str] = []
    if isinstance(table, pd.DataFrame):
        answers = _answer(model, conform(frame_table(table), _inputs(model), _reading(model, {})))
        added = pa.table(answers.columns).to_pandas().set_axis(table.index)
        names = _renamed({name: name for name in table.columns}, answers.columns)
        kept = table.rename(columns={old: new for new, old in names.items()})
        frame, remarks = pd.concat([kept, added], axis=1), answers.remarks
    else:
        parts = list(predict_file(model, Path(table), pa.table, tell=notes.append))
        frames = [part.to_pandas() for part, _ in parts]
        frame = pd.concat(frames or [pd.DataFrame()], ignore_index=True)
        remarks = sum((remarks for _, remarks in parts), Counter[str]())
    for line in notes + describe_remarks(remarks):
        warnings.warn(line, stacklevel=3)
    return frame


def answer_names(model: "Classifier | Polynomial") -> list[str]:
    if isinstance(model, Classifier):
        return ["prediction", *(f"probability_{name}" for name in model.classes)]
    return list(model.predict_columns(np.zeros(0)))


def describe_remarks(remarks: Counter[str]) -> list[str]:
    return [f"{counted(count, 'row')} with {what}" for what, count in remarks.items()]


def _answer(model: "Classifier | Polynomial", typed: pa.Table) -> Answers:
    rows = Rows.unlabelled(typed)
    if not isinstance(model, Classifier):
        found = model.predict_columns(rows.numbers[model.x])
        outside = f"{quoted(model.x)} outside the range that the curve was fitted on"
        remarks = +Counter({outside: int(found["extrapolated"].sum())})
        return Answers({name: to_arrow(values) for name, values in found.items()}, remarks)
    log_probabilities = model.log_probabilities(rows)
    decided = text_array(model.classes).take(to_arrow(model.decide(log_probabilities)))
    columns = [decided, *map(to_arrow, np.exp(log_probabilities).round(_DECIMALS))]
    unseen = {
        f"a level of {quoted(name)} that was unseen or rare in training": count
        for name, count in model.encoder.count_unseen(rows).items()
    }
    missing = {
        f"a missing value in {quoted(name)}, filled with the training mean": int(
            np.isnan(values).sum()
        )
        for number in model.encoder.numbers
        if not number.flags_missing
        for name, values in [(number.column.name, rows.numbers[number.column.name])]
    }
    remarks = +Counter(unseen | missing)
    return Answers(dict(zip(answer_names(model), columns, strict=True)), remarks)


def _inputs(model: "Classifier | Polynomial") -> list[Column]:
    if isinstance(model, Classifier):
        return model.encoder.columns
    return [Column(name=model.x, kind="number")]


def _reading(model: "Classifier | Polynomial", given: Mapping[str, object]) -> ReadSettings:
    """What the values mean carries over from training; how that file was laid out doesn't."""
    inherited = model.read.model_dump(include={"missing", "date_order"})
    return ReadSettings.model_validate({**inherited, **given})


def _renamed(columns: Mapping[str, Result], added: Mapping[str, object]) -> dict[str, Result]:
    """A column of the input that is named like an answer is kept, as `input_<name>`."""
    result = {}
    for name, column in columns.items():
        new_name = name
        while new_name in added or (new_name != name and new_name in columns):
            new_name = f"input_{new_name}"
        result[new_name] = column
    return result
