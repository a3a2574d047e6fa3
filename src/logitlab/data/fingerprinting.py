"""Making a model's fingerprint."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from logitlab.data.dataset import Dataset
from logitlab.data.fingerprint import Fingerprint, digest_columns, digest_deal, sketch_rows
from logitlab.data.rows import Rows


def fingerprint_of(dataset: Dataset, columns: Sequence[str]) -> Fingerprint:
    """It describes the models that are scored on held-out rows, and so never a refitted one."""
    schema, split = dataset.schema, dataset.split
    key = schema.group or schema.time
    names = [schema.target, *(column.name for column in schema.features)]
    contents = digest_columns(dataset.rows, names + ([schema.weight] if schema.weight else []), key)
    if key is None:
        training = dataset.without(dataset.shipped_fold(refit=False))
        return Fingerprint(
            rows=schema.rows,
            split=split.settings,
            digests=digest_columns(training.rows, [schema.target, *columns]),
            deal=digest_deal(dataset.rows) if schema.weight_kind == "count" else None,
            contents=contents,
        )
    latest_times = {
        fold: max(dataset.without(fold).rows.map(partial(_latest_time, key)))
        for fold in (split.held_out if schema.time else [])
    }
    return Fingerprint(
        rows=schema.rows,
        split=split.settings,
        salt=split.salt if schema.group else None,
        latest_times=latest_times,
        sketches=sketch_rows(dataset.rows, key, [name for name in columns if name != key]),
        contents=contents,
    )


def _latest_time(column: str, rows: Rows) -> float:
    return float(rows.numbers[column].max(initial=-np.inf))
