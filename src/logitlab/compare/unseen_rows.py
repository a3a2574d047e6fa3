"""Which rows of today's table a stored model never saw, as its fingerprint shows.

A run has one model for each of its held-out folds. A row's scorer is an index into those models.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from logitlab.base.arrays import Integers, Mask
from logitlab.base.blocks import Blocks
from logitlab.base.errors import LogitlabError, listed, quoted
from logitlab.base.settings import SplitSettings
from logitlab.data.fingerprint import (
    Fingerprint,
    Sketches,
    digest_assignment,
    digest_columns,
    sketch_distance,
    sketch_rows,
)
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema
from logitlab.data.splitting import TEST, assign_counts, assign_rows, by_value
from logitlab.evaluation.table_faults import SURELY_LARGER, tells_rows_apart

SEEN = -1  # every scorer may have seen the row

_MOST_REKEYED_SHARE = 0.01  # so few rows with a corrected id can't move a verdict
_SHARED_SKETCH = 0.3  # a correlation of two sketches; five standard errors above chance


def find_scorers(
    trained_on: Fingerprint, folds: list[int], rows: Blocks[Rows], schema: Schema
) -> Integers:
    """Repeat a run's split on today's table, and return each row's scorer, or SEEN.

    If the run split counts, a row has one column for each scorer instead, with SEEN last, which
    holds its number of cases. An error says what the run was trained on that the table lacks.
    """
    split = trained_on.split
    if old := trained_on.sketches:
        key = str(schema.group if split.group else schema.time)
        _require_same_keys(old, sketch_rows(rows, key, old.columns), key)
        return np.concatenate(list(rows.map(partial(_by_key, trained_on, folds, key))))
    if trained_on.rows > schema.rows:
        raise LogitlabError(f"a table of {trained_on.rows:,} rows, and this has {schema.rows:,}")
    is_training = np.zeros(schema.rows, bool)
    first = rows.derive(partial(first_rows, trained_on.rows))
    if trained_on.deal:
        if schema.weight_kind != "count":
            raise LogitlabError("counts, which this table lacks")
        parts = rows.derive(partial(_assigned, split))
        if digest_assignment(parts.derive(partial(first_rows, trained_on.rows))) != trained_on.deal:
            raise LogitlabError("counts that have changed or moved")
        scorers: Integers = np.zeros((schema.rows, len(folds) + 1), np.int64)
        for part in parts:
            own = _scorers(split, folds, part.folds, part.positions >= trained_on.rows)
            np.add.at(scorers, (part.positions, own), part.cases.astype(np.int64))
            is_training[part.positions[part.folds != TEST]] = True
    else:
        # Weights have no say in a split by position, and appended rows take the folds in turn.
        unweighted = first.map(lambda block: replace(block, weights=None))
        assigned = (np.arange(schema.rows) % split.fold_count).astype(np.int8)
        old_schema = schema.model_copy(update={"rows": trained_on.rows})
        assigned[: trained_on.rows] = assign_rows(unweighted, old_schema, split).folds
        scorers = _scorers(split, folds, assigned, np.arange(schema.rows) >= trained_on.rows)
        is_training = assigned != TEST
    training = first.derive(lambda block: block.where(is_training[block.positions]))
    digests = digest_columns(training, list(trained_on.digests))
    if changed := [name for name in digests if digests[name] != trained_on.digests[name]]:
        raise LogitlabError(f"rows whose order or values of {listed(changed, 3)} have changed")
    return scorers


def holds_training_rows(
    fingerprint: Fingerprint | None, rows: Blocks[Rows], schema: Schema, columns: set[str]
) -> bool:
    """Tell whether a table with these columns has training rows, as far as sums over rows show."""
    if fingerprint is None:
        return False
    key, names = key_column(fingerprint), [column.name for column in schema.features]
    if key and key not in columns:
        return False
    first = rows.derive(partial(first_rows, fingerprint.rows))
    if names and digest_columns(first, names, key).items() <= fingerprint.contents.items():
        return True
    if not (key and fingerprint.sketches and columns >= set(fingerprint.sketches.columns)):
        return False
    old = fingerprint.sketches.keyed_values
    new = sketch_rows(rows, key, fingerprint.sketches.columns).keyed_values
    sizes = [sketch_distance(old), sketch_distance(new)]
    shared = (sum(sizes) - sketch_distance(old, new)) / 2
    return shared > _SHARED_SKETCH * math.sqrt(math.prod(sizes))


def key_column(fingerprint: Fingerprint) -> str | None:
    return fingerprint.split.group_name or fingerprint.split.time


def first_rows(count: int, rows: Rows) -> Rows:
    return rows.where(rows.positions < count)


def _by_key(trained_on: Fingerprint, folds: list[int], key: str, rows: Rows) -> Integers:
    if trained_on.salt is None:  # take the last model whose training rows came earlier
        latest = [trained_on.latest_times[fold] for fold in folds]
        return (np.searchsorted(latest, rows.numbers[key]) - 1).astype(np.int8)
    assigned = by_value(rows.id_hashes(key), trained_on.split, trained_on.salt).folds
    return _scorers(trained_on.split, folds, assigned, np.zeros(len(rows), bool))


def _scorers(split: SplitSettings, folds: list[int], assigned: Integers, is_new: Mask) -> Integers:
    if not split.cross_validates:
        return np.where(is_new | (assigned == TEST), np.int8(0), np.int8(SEEN))
    # A fold without a model had no rows, so any model may score those that it has now.
    return np.searchsorted(folds[:-1], assigned).astype(np.int8)


def _assigned(split: SplitSettings, rows: Rows) -> Rows:
    at, assigned, counts = assign_counts(rows, split)
    return replace(rows.take(at), weights=counts.astype(np.float64), folds=assigned.folds)


def _require_same_keys(old: Sketches, new: Sketches, key: str) -> None:
    """Refuse a table with fresh ids, which would pass training rows off as held out."""
    if not tells_rows_apart(old):
        return
    changed = sketch_distance(old.values, new.values)
    rekeyed = (sketch_distance(old.keyed_values, new.keyed_values) - SURELY_LARGER * changed) / 2
    if rekeyed > _MOST_REKEYED_SHARE * sketch_distance(old.keyed_values):
        raise LogitlabError(f"rows that now have another {quoted(key)}")
