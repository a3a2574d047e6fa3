"""The types that tables and predicted classes have in Python and in Parquet."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from logitlab.data.arrow import decoded, text_array
from logitlab.data.names import (
    LEVEL_KEYS,
    Lookup,
    boolean_key,
    choose_matching,
    class_key,
    match_key,
)
from logitlab.model.classifier import Classifier
from logitlab.reader.sources import is_frame


def as_pandas(table: Any) -> Any:
    """Convert another library's DataFrame through Arrow. Anything else is returned as it is."""
    import pandas as pd

    if isinstance(table, pd.DataFrame) or not is_frame(table):
        return table
    arrow, levels = pa.table(table), pa.dictionary(pa.int32(), pa.string())
    for at, field in enumerate(arrow.schema):
        if pa.types.is_dictionary(field.type) and field.type.value_type == pa.string_view():
            arrow = arrow.set_column(at, field.name, arrow[at].cast(levels))  # as Polars holds them
    # As floats, long ids beside a missing value would lose their last digits.
    return arrow.to_pandas(integer_object_nulls=True, date_as_object=False)


def label_key(classes: Sequence[str]) -> Callable[[str], str]:
    """Return the key by which a user's label matches a class. True, yes and 1 may be one."""
    key = class_key(classes)
    if key is match_key and len(set(map(boolean_key, classes))) == len(classes):
        return LEVEL_KEYS[choose_matching(classes, declared=False)]
    return key


def typed_classes(model: object, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Give the predicted classes the type of the target's column, so that they compare equal.

    Without that column, they are numbers or booleans if that keeps their spelling, unlike `01`.
    """
    if not isinstance(model, Classifier):
        return dict(columns)
    target, classes = Lookup(columns)(model.target), text_array(model.classes)
    own = [decoded(columns[target]).type] if target else []
    spellings = [name.lower() for name in model.classes]
    for kind in [*own, pa.int64(), pa.float64(), pa.bool_()]:
        with suppress(pa.ArrowException):
            typed = classes.cast(kind)
            if kind in own or typed.cast(pa.string()).to_pylist() == spellings:
                answers = list(columns)[list(columns).index("prediction") :]
                names = {"prediction", "runner_up"}.intersection(answers)
                return {**columns, **{name: columns[name].cast(kind) for name in names}}
    return dict(columns)
