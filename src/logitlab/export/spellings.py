"""What a model knows of how each column is written, in the form that exports use."""

import math

from logitlab.base.read_settings import ReadSettings
from logitlab.data.arrow import text_array
from logitlab.data.schema import Column
from logitlab.export.row_reading import Spelling
from logitlab.ingest.columns.conversion import _LARGEST_FRACTION
from logitlab.ingest.values.dates import read_dates
from logitlab.ingest.values.numerals import read_numbers


def spelling_of(column: Column, read: ReadSettings) -> Spelling:
    marks = tuple(read.marks_of(column.name))
    decimal = column.decimal or read.decimal or "."
    if column.kind == "category":
        return Spelling(
            column.name,
            marks,
            keeps=tuple(column.keeps),
            decimal=decimal,
            codes=column.codes,
            digits=column.digits,
        )
    cells = text_array(list(marks))
    if column.kind == "date":
        order = read.date_order or column.date_order
        return Spelling(
            column.name,
            marks,
            _finite(read_dates(cells, order or "dmy").tolist()),
            date_order=order,
            first_year=read.first_year or column.first_year,
        )
    plain = read_numbers(cells, ".").tolist()
    own = read_numbers(cells, decimal).tolist()
    largest = max(map(abs, column.usual or [math.inf]))
    is_share = column.unit == "%" or (not column.unit and largest <= _LARGEST_FRACTION)
    percent = is_share and read.percent == "fraction"
    most = max(1.0, _LARGEST_FRACTION * largest) if column.usual else 1.0
    return Spelling(
        column.name,
        marks,
        _finite([b if "," in mark else a for mark, a, b in zip(marks, plain, own, strict=True)]),
        decimal=decimal,
        grouped=column.grouped,
        unit=column.unit,
        percent=percent,
        largest=most if percent and column.unit else None,
        answers=column.matching == "boolean",
    )


def _finite(values: list[float]) -> tuple[float, ...]:
    return tuple(filter(math.isfinite, values))
