"""Opening a model file, and predicting new rows that are read by the contract that it stores."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from logitlab.base.arrays import Floats
from logitlab.base.errors import LogitlabError, Naming, counted, naming_settings, quoted
from logitlab.base.records import NoCurve, read_model
from logitlab.base.settings import ARGUMENTS, MEANINGS, ReadSettings
from logitlab.data.arrow import as_table, text_array, to_arrow
from logitlab.data.names import Lookup
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, raw_columns
from logitlab.model.classifier import Classifier
from logitlab.model.drift import Drift, measure_drift
from logitlab.polynomial.model import Polynomial
from logitlab.prediction.frames import as_pandas, typed_classes
from logitlab.prediction.reasons import Reasons
from logitlab.prediction.writing import without_nan
from logitlab.reader.cells import CellBlock, Typed
from logitlab.reader.reading import Reader
from logitlab.reader.sources import FRAME_TITLE, Source, frame_source, open_source

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")
Model = Classifier | Polynomial

_DECIMALS = 12  # so that a row's answers read the same alone and in a block


class TableClassifier(Classifier):
    """A classifier that reads its own input. The stages use the plain one, and need no reader."""

    def predict(
        self,
        table: "str | Path | pd.DataFrame | Mapping[str, object]",
        *,
        read: Mapping[str, object] | None = None,
        allow_drift: bool = False,
        reasons: int = 0,
        toward: object = None,
    ) -> Any:
        """Return a file's or a DataFrame's rows, with the columns that `logitlab predict` adds.

        A dict is one row, and gives a dict of its answers. Notes come as warnings.
        """
        import pandas as pd

        notes: list[str] = []
        result: Any
        table, answering = as_pandas(table), Answering(self, reasons, toward, allow_drift)
        with naming_settings(ARGUMENTS):
            if isinstance(table, Mapping):
                answers = answering.frame(self._one_row(table), read, notes.append)
                answers.pop("extrapolated", None)  # a warning tells of it
                result = {name: column[0].as_py() for name, column in answers.items()}
            elif isinstance(table, pd.DataFrame):
                answers = answering.frame(table, read, notes.append)
                names = _renamed({name: name for name in table.columns}, answers)
                kept = table.rename(columns={old: new for new, old in names.items()})
                added = pa.table(answers).to_pandas().set_axis(table.index)
                result = pd.concat([kept, added], axis=1)
            elif isinstance(table, str | PathLike):
                parts = answering.file(
                    Path(table).expanduser(), read, notes.append, dict, ARGUMENTS
                )
                frames = [pa.table(typed_classes(self, part)).to_pandas() for part in parts]
                no_rows = pd.DataFrame(columns=answering.names)
                result = pd.concat(frames or [no_rows], ignore_index=True)
            else:
                kind = type(table).__name__
                raise LogitlabError(f"the table is a {kind}, not a DataFrame, a path or a dict.")
        for line in notes:
            warnings.warn(line, stacklevel=2)
        return result

    def _one_row(self, row: Mapping[str, object]) -> "pd.DataFrame":
        import pandas as pd

        if None in row:  # csv.DictReader puts surplus cells under this key
            raise LogitlabError("the row has more cells than the header has names.")
        for name in (name for name, cell in row.items() if pd.api.types.is_list_like(cell)):
            if Lookup(column.name for column in input_columns(self))(name):
                raise LogitlabError(
                    f"{quoted(name)} holds several values, and a dict is one row.",
                    "Give several rows as a DataFrame.",
                )
        return pd.DataFrame([{str(name).lstrip("\ufeff"): cell for name, cell in row.items()}])


def load_model(path: str | Path) -> TableClassifier | Polynomial:
    """Open a model file, such as models/classifier.json or models/polyfit.json."""
    model = read_model(Path(path).expanduser(), TableClassifier, Polynomial, NoCurve)
    if isinstance(model, TableClassifier | Polynomial):
        return model
    raise LogitlabError(
        f"{path} holds no curve, because polyfit.x is empty.",
        "Set {polyfit.x} and {polyfit.y in params.yaml}, and run `dvc repro`.",
    )


class Answering:
    """Adds a model's answers to rows, and refuses rows that are unlike the training rows."""

    def __init__(
        self, model: Model, reasons: int = 0, toward: object = None, allow_drift: bool = False
    ) -> None:
        if not isinstance(reasons, Integral) or reasons < 0:
            raise LogitlabError(
                f"the number of reasons is {reasons!r}.", "Give a whole number from 0."
            )
        if toward is not None and not reasons:
            raise LogitlabError("reasons toward a class need a number of reasons.", "Give one too.")
        self._model: Model = model
        self._allow_drift: bool = allow_drift
        self._reasons: Reasons | None = None
        if not isinstance(model, Classifier):
            if reasons:
                raise LogitlabError("a polynomial has one column, so it has no reasons to rank.")
            self.names: list[str] = list(model.predict_columns(np.zeros(0)))
            return
        self.names = ["prediction", *(f"probability_{name}" for name in model.classes)]
        if model.points:
            self.names.append("score")
        if any(column.usual for column in model.encoder.columns):
            self.names.append("extrapolated")
        if reasons:
            self._reasons = Reasons(model, reasons, toward)
            self.names += self._reasons.names

    def file(
        self,
        path: Path,
        read: Mapping[str, object] | None,
        tell: Callable[[str], None],
        present: Callable[[Mapping[str, pa.Array]], Result],
        naming: Naming,
    ) -> Iterator[Result]:
        """For each block, yield `present` of its own columns followed by the answers.

        Drift is refused after the last block, so the caller must hold the results back until then.
        """

        def work(block: CellBlock, typed: Typed) -> tuple[Result, Drift]:
            answers, drift = self._answer(as_table(typed))
            return present({**_renamed(block.cells, answers), **answers}), drift

        source, settings = open_rows(self._model, path, read or {})
        reader, drift = Reader(source, _columns(self._model), settings), Drift()
        for result, found in reader.map(work, keep_cells=True):
            drift += found
            yield result
        for note in reader.notes():
            tell(note.worded(naming))
        for line in self._judge(drift, source.title):
            tell(line)

    def frame(
        self, frame: "pd.DataFrame", read: Mapping[str, object] | None, tell: Callable[[str], None]
    ) -> dict[str, pa.Array]:
        model, known = self._model, {}
        assert isinstance(model, Classifier)
        reader = Reader(frame_source(frame), _columns(model), _reading(model, read or {}))
        answers, drift = self._answer(reader.table())
        for line in [*(note.fact for note in reader.notes()), *self._judge(drift, FRAME_TITLE)]:
            tell(line)
        target = Lookup(names := reader.source.names)(model.target)
        if target and len(labels := frame.iloc[:, names.index(target)].dropna()):
            with suppress(pa.ArrowException):  # the column may hold any Python object
                known[model.target] = pa.array(labels.iloc[:1].to_numpy())
        typed = typed_classes(model, known | answers)
        return {name: typed[name] for name in answers}

    def _answer(self, typed: pa.Table) -> tuple[dict[str, pa.Array], Drift]:
        model, rows = self._model, Rows.unlabelled(typed)
        if not isinstance(model, Classifier):
            found = model.predict_columns(rows.numbers[model.x])
            drift = Drift(len(rows), +Counter({model.x: int(found["extrapolated"].sum())}))
            return {name: to_arrow(values) for name, values in found.items()}, drift
        logs = model.log_probabilities(rows)
        drift, extrapolated = measure_drift(model.encoder, rows)
        columns = [text_array(model.classes).take(to_arrow(model.decide(logs))), *np.exp(logs)]
        if points := model.points:
            columns.append(points.offset + points.slope * (logs[1] - logs[0]))
        if "extrapolated" in self.names:
            columns.append(to_arrow(extrapolated))
        if self._reasons:
            columns += self._reasons.columns(rows, logs)
        return dict(zip(self.names, map(_rounded, columns), strict=True)), drift

    def _judge(self, drift: Drift, place: str) -> list[str]:
        if isinstance(self._model, Classifier):
            return drift.judged(self._model, place, self._allow_drift)
        outside = "outside the range that the curve was fitted on"
        found = drift.extrapolated.items()
        return [f"{counted(rows, 'row')} with {quoted(name)} {outside}" for name, rows in found]


def open_rows(
    model: Model, path: Path, read: Mapping[str, object], *others: str
) -> tuple[Source, ReadSettings]:
    """Open a file that has the model's columns, and perhaps these others."""
    settings = _reading(model, read)
    source = open_source(path, [*others, *(each.name for each in input_columns(model))], settings)
    source.check_marks(ReadSettings().overridden(read))
    return source, settings


def input_columns(model: Model) -> list[Column]:
    """Return the columns that a table must hold."""
    return raw_columns(_columns(model))


def _reading(model: Model, given: Mapping[str, object]) -> ReadSettings:
    """Return the settings for a new file. It inherits what values mean, but not the layout."""
    inherited = model.read.model_dump(include={*MEANINGS, "date_order"})
    return ReadSettings.model_validate(inherited).overridden(given)


def _columns(model: Model) -> list[Column]:
    if isinstance(model, Classifier):
        return model.encoder.columns
    return [Column(name=model.x, kind="number")]


def _rounded(column: pa.Array | Floats) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    rounded = to_arrow(column.round(_DECIMALS) + 0.0)  # adding 0 turns -0 into 0
    return without_nan(rounded)


def _renamed(columns: Mapping[str, Result], added: Mapping[str, object]) -> dict[str, Result]:
    """Keep a column of the input that is named like an answer, as `input_<name>`."""
    result = {}
    for name, column in columns.items():
        new_name = name
        while new_name in added or (new_name != name and new_name in columns):
            new_name = f"input_{new_name}"
        result[new_name] = column
    return result
