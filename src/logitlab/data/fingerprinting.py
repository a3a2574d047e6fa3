"""Making a model's fingerprint."""

from collections.abc import Sequence

from logitlab.data.dataset import Dataset
from logitlab.data.fingerprint import Fingerprint, digest_columns


def fingerprint_of(dataset: Dataset, columns: Sequence[str]) -> Fingerprint:
    schema, split = dataset.schema, dataset.split
    training = dataset.without(dataset.shipped_fold(refit=False))
    return Fingerprint(
        rows=schema.rows,
        split=split.settings,
        salt=split.salt if schema.group else None,
        digests=digest_columns(training.rows, [schema.target, *columns]),
    )
