"""What a column of row weights means."""

from pathlib import Path
from typing import Literal

import numpy as np

from logitlab.base.errors import LogitlabError
from logitlab.base.wording import quoted
from logitlab.data.arrow import to_floats, unchunked
from logitlab.data.schema import Column
from logitlab.data.table_file import read_back

WeightKind = Literal["count", "sampling"]


def weight_kind(table: Path, column: Column, declared: WeightKind | None) -> WeightKind:
    """Counts and sampling weights give the same estimates, but very different intervals."""
    weights = (to_floats(unchunked(each.column(0))) for each in read_back(table, [column]))
    has_fractions = any((each != np.floor(each)).any() for each in weights)
    if has_fractions and declared == "count":
        raise LogitlabError(
            f"{quoted(column.name)} holds fractions, which can't be counts of rows.",
            "Set {data.weight_kind} to sampling.",
        )
    if not has_fractions and declared is None:
        raise LogitlabError(
            f"{quoted(column.name)} holds whole numbers, which may be counts or sampling weights.",
            "Set {data.weight_kind} to count if a row stands for that many identical cases, or to "
            "sampling if it is one case of a survey.",
        )
    return declared or "sampling"
