"""Assigns each row to the fold that holds it out, and to a fold that tunes the settings.

The stratified method looks only at what came before a row, so appending rows moves no old one.
The group method looks only at a row's group, so no edit moves another row.
data/split.parquet holds the result, in the table's own row groups, with a `Split` as its summary.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitlab.base import seeded
from logitlab.base.arrays import Floats, Hashes, Integers, Mask
from logitlab.base.blocks import LocalBlocks
from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.files import replacing
from logitlab.base.records import Record
from logitlab.base.seeded import uniform
from logitlab.base.settings import SplitSettings
from logitlab.data.arrow import as_table, to_arrow, to_numpy, unchunked
from logitlab.data.likeness import Clusters
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema
from logitlab.data.table_file import table_loaders

TEST = -1
TUNING_FOLDS = 5
PERIODS_PER_FOLD = 3  # under a split by time, so that the first fold can be tuned too
_MOST_SALTS = 100
_FEW_GROUPS = 100  # with more, any salt gives folds that are even enough

Tables = list[pa.Table]


@dataclass(frozen=True, slots=True)
class Assignment:
    """Each row's fold and tuning fold. Without `split.folds`, a training row's are the same."""

    folds: Integers
    tuning_folds: Integers
    salt: int = 0  # see `by_value`

    @classmethod
    def single(cls, is_test: Mask, tuning_folds: Integers, salt: int = 0) -> "Assignment":
        tuning_folds = tuning_folds.astype(np.int8)
        return cls(np.where(is_test, np.int8(TEST), tuning_folds), tuning_folds, salt)


def assign_rows(blocks: Iterable[Rows], schema: Schema, settings: SplitSettings) -> Assignment:
    if settings.method == "time":
        return _by_time(blocks, str(schema.time), settings)
    if settings.method == "group":
        return _by_group(blocks, str(schema.group), len(schema.classes), settings)
    shuffled = _shuffled(schema.rows, settings) if settings.method == "shuffle" else None
    return _by_class(blocks, settings, shuffled)


def by_value(groups: Hashes, settings: SplitSettings, salt: int) -> Assignment:
    """Assign groups by their hashes alone, so later runs can tell which a model never saw."""
    seed = (settings.seed << 16) + 2 * salt
    side, tuning = uniform(groups, seed), (uniform(groups, seed + 1) * TUNING_FOLDS).astype(np.int8)
    if settings.cross_validates:
        return Assignment((side * settings.fold_count).astype(np.int8), tuning, salt)
    return Assignment.single(side < settings.test_size, tuning, salt)


def assign_counts(rows: Rows, settings: SplitSettings) -> tuple[Integers, Assignment, Integers]:
    """Assign each unit of each count on its own. Return each part's row, folds and count.

    Exact shares of each count would make the test rows a mirror of the training rows.
    """
    sides = [settings.test_size, 1 - settings.test_size]
    if settings.cross_validates:
        sides = [1 / settings.fold_count] * settings.fold_count
    random = np.random.default_rng([settings.seed, *rows.positions[:1].tolist()])
    shares = np.repeat(sides, TUNING_FOLDS) / TUNING_FOLDS
    counts = random.multinomial(rows.cases.astype(np.int64), shares)
    at, cells = np.nonzero(counts)
    side, tuning = (each.astype(np.int8) for each in np.divmod(cells, TUNING_FOLDS))
    if settings.cross_validates:
        return at, Assignment(side, tuning), counts[at, cells]
    return at, Assignment.single(side == 0, tuning), counts[at, cells]


class Split(Record):
    """The summary of a split. `train` and `test` count cases, so a count of 3 is three rows."""

    settings: SplitSettings
    train: int  # with folds, all rows
    test: int  # 0 when the model is scored on its training rows
    held_out: list[int]  # the folds that are scored
    stored_rows: int  # the rows that a pass goes over, whatever their counts
    scored_rows: int  # the stored rows that are held out
    salt: int = 0
    mean_weight: float = 1.0  # sampling weights are divided by it, since they have no scale
    clusters: Clusters

    def describe(self) -> str:
        method = self.settings.method
        if self.settings.cross_validates:
            return f"{self.test:,} rows held out in {len(self.held_out)} folds ({method})"
        return f"{self.train:,} training rows and {self.test:,} test rows ({method})"


def write_split(table: Path, schema: Schema, settings: SplitSettings, destination: Path) -> Split:
    split, tables = make_split(table, schema, settings)
    layout = tables[0].schema.with_metadata({"split": split.model_dump_json()})
    with replacing(destination) as scratch, pq.ParquetWriter(scratch, layout) as writer:
        for each in tables:
            writer.write_table(each, max(len(each), 1))
    return split


def make_split(table: Path, schema: Schema, settings: SplitSettings) -> tuple[Split, Tables]:
    """Return the summary and each row group's folds, or raise an error that says why not."""
    keys = [name for name in (schema.group, schema.time) if name]
    blocks = LocalBlocks(table_loaders(table, schema, keys)).kept()
    by_unit = schema.weight_kind == "count" and not keys
    whole = None if by_unit else assign_rows(blocks, schema, settings)
    tables = [_fold_table(rows, whole, settings) for rows in blocks]

    # Both end with TEST, so that it can be their index.
    stored = np.zeros(max(settings.fold_count, TUNING_FOLDS) + 2, int)
    cases = np.zeros((len(schema.classes), len(stored)))
    weight = 0.0
    for rows in map(with_folds, blocks, tables):
        np.add.at(stored, rows.folds, 1)
        np.add.at(cases, (rows.labels, rows.folds), rows.cases)
        weight += 0 if rows.weights is None else rows.weights.sum()

    held_out = _held_out_folds(cases, schema.classes, settings)
    total, test = int(cases.sum()), int(cases[:, held_out].sum())
    split = Split(
        settings=settings,
        train=total if settings.cross_validates else total - test,
        test=test,
        held_out=held_out,
        stored_rows=int(stored.sum()),
        scored_rows=int(stored[held_out].sum()),
        salt=whole.salt if whole else 0,
        mean_weight=weight / total if schema.weight_kind == "sampling" else 1.0,
        clusters=Clusters.of(blocks, schema),
    )
    return split, tables


def read_split(path: Path) -> Split:
    return Split.model_validate_json(pq.read_metadata(path).metadata[b"split"])


def with_folds(rows: Rows, table: pa.Table) -> Rows:
    """Join a row group of the table to the same row group of the split's file."""
    columns = {name: to_numpy(unchunked(table[name])) for name in table.column_names}
    if "count" in columns:
        rows = replace(rows.take(columns["row"]), weights=columns["count"].astype(np.float64))
    folds, tuning_folds = (columns[name].astype(np.int8) for name in ("fold", "tuning_fold"))
    return replace(rows, folds=folds, tuning_folds=tuning_folds)


def _shuffled(rows: int, settings: SplitSettings) -> Integers:
    """Return the same folds as scikit-learn's train_test_split or KFold."""
    order, folds = np.random.RandomState(settings.seed).permutation(rows), np.zeros(rows, np.int8)
    if settings.cross_validates:
        for fold, members in enumerate(np.array_split(order, settings.fold_count)):
            folds[members] = fold
    else:
        folds[order[: math.ceil(settings.test_size * rows)]] = TEST
    return folds


def _by_class(
    blocks: Iterable[Rows], settings: SplitSettings, shuffled: Integers | None
) -> Assignment:
    # A class is seeded by when it first appeared, so that renaming it changes nothing.
    seeds: dict[int, int] = {}
    seen: Counter[int] = Counter()
    tuned: Counter[tuple[int, int]] = Counter()
    parts = []
    for rows in blocks:
        folds, tuning = np.zeros((2, len(rows)), np.int8)
        members = {k: np.flatnonzero(rows.labels == k) for k in np.unique(rows.labels).tolist()}
        for label, at in sorted(members.items(), key=lambda item: item[1][0]):
            seed = seeds.setdefault(label, (settings.seed << 16) + 2 * len(seeds))
            ranks = seen[label] + np.arange(len(at))
            seen[label] += len(at)
            if shuffled is not None:
                folds[at] = shuffled[rows.positions[at]]
            elif settings.cross_validates:
                folds[at] = _rotated(ranks, settings.fold_count, seed)
            else:
                folds[at] = np.where(_held_out(ranks, settings.test_size, seed), TEST, 0)
            for fold in np.unique(folds[at]).tolist():
                inside = at[folds[at] == fold]
                ranks = tuned[label, fold] + np.arange(len(inside))
                tuning[inside] = (_rotated(ranks, TUNING_FOLDS, seed + 1) + fold) % TUNING_FOLDS
                tuned[label, fold] += len(inside)
        parts.append((folds, tuning))
    folds, tuning = np.hstack(parts)
    if settings.cross_validates:
        return Assignment(folds, tuning)
    return Assignment.single(folds == TEST, tuning)


def _by_group(
    blocks: Iterable[Rows], column: str, classes: int, settings: SplitSettings
) -> Assignment:
    """Assign whole groups. With few, a hash can leave a side without a class, so try salts."""
    parts = [(rows.id_hashes(column), rows.labels, rows.cases > 0) for rows in blocks]
    groups, labels, weighs = (np.concatenate(each) for each in zip(*parts, strict=True))

    # A fold that is rich in a class is scored by a model that saw little of it, which lowers the
    # pooled AUC of few groups. An id's rows keep the first salt that works, so as never to move.
    evens = settings.shared and settings.cross_validates and len(np.unique(groups)) <= _FEW_GROUPS

    def counted(folds: Integers, among: Mask) -> Integers:
        """Count the rows of each class in each fold, with TEST last."""
        cells = labels[among].astype(np.int32) * 256 + folds[among].view(np.uint8)
        return np.bincount(cells, minlength=256 * classes).reshape(classes, -1)

    merits = []  # of each salt: the classes that can be learned, tested and tuned, and its evenness
    for salt in range(_MOST_SALTS):
        tried = by_value(groups, settings, salt)
        held = counted(tried.folds, weighs)
        tuned = (counted(tried.tuning_folds, weighs & (tried.folds != TEST)) > 0).sum(axis=1)
        if settings.cross_validates:
            learned = tested = (held > 0).sum(axis=1) > 1
        else:
            learned, tested = tuned > 0, (held[:, TEST] > 0) | (settings.test_size == 0)
        usable = learned.sum(), tested.sum(), (tuned > 1).sum()
        if min(usable) == classes and not evens:
            return tried
        merits.append((*usable, _evenness(held[:, : settings.fold_count]) if evens else ()))
    return by_value(groups, settings, merits.index(max(merits)))


def _evenness(held: Integers) -> tuple[int, float]:
    """Rank folds by how many have rows, then by how alike their models' class shares are."""
    trained = held.sum(axis=1, keepdims=True) - held
    shares = trained / np.maximum(trained.sum(axis=0), 1)
    return int(held.any(axis=0).sum()), -shares.var(axis=1).sum()


def _by_time(blocks: Iterable[Rows], column: str, settings: SplitSettings) -> Assignment:
    """Cut time into periods, the tuning folds. A fold is a run of them. Ties stay together."""
    parts = [(rows.numbers[column], rows.cases) for rows in blocks]
    times, cases = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(times)
    passed = np.cumsum(cases[order])

    def times_at(ranks: Integers | int) -> np.ndarray:
        return times[order[np.searchsorted(passed, ranks, "right")]]

    def periods(count: int, rows: int) -> Integers:
        return np.searchsorted(times_at(np.arange(1, count) * rows // count), times, "right")

    total = int(passed[-1])
    if settings.cross_validates:
        tuning = periods(PERIODS_PER_FOLD * (settings.fold_count + 1), total).astype(np.int8)
        return Assignment(tuning // PERIODS_PER_FOLD, tuning)
    train = total - math.ceil(settings.test_size * total)
    is_test = np.zeros(len(times), bool)
    if train < total:
        start = times_at(train)
        is_test = times > start if start == times.min() else times >= start
    return Assignment.single(
        is_test, np.where(is_test, TUNING_FOLDS + 1, periods(TUNING_FOLDS + 1, train))
    )


def _held_out(ranks: Integers, test_size: float, seed: int) -> Mask:
    """Pick one rank at random from each run of about 1/test_size, so the share is exact."""
    share = Fraction(test_size).limit_denominator(10**6)
    rarer = min(share, 1 - share)
    picked = np.zeros(len(ranks), bool)
    if rarer:
        run = ranks * rarer.numerator // rarer.denominator
        up = rarer.numerator - 1  # to round up
        start, stop = ((at * rarer.denominator + up) // rarer.numerator for at in (run, run + 1))
        picked = ranks == start + (uniform(run, seed) * (stop - start)).astype(np.int64)
    return picked if rarer == share else ~picked


def _rotated(ranks: Integers, folds: int, seed: int) -> Integers:
    return seeded.assign_folds(ranks, folds, lambda runs: uniform(runs, seed) * folds)


def _fold_table(rows: Rows, whole: Assignment | None, settings: SplitSettings) -> pa.Table:
    if whole is not None:
        at = rows.positions
        columns = {"fold": whole.folds[at], "tuning_fold": whole.tuning_folds[at]}
    else:
        at, own, counts = assign_counts(rows, settings)
        columns = {"row": at, "count": counts, "fold": own.folds, "tuning_fold": own.tuning_folds}
    return as_table({name: to_arrow(values) for name, values in columns.items()})


def _held_out_folds(cases: Floats, classes: list[str], settings: SplitSettings) -> list[int]:
    """Return the folds to score. `cases` counts each class in each fold, with TEST last."""
    if settings.cross_validates:
        first = 1 if settings.method == "time" else 0  # fold 0 has no earlier rows to learn from
        held_out = [fold for fold in range(first, cases.shape[1]) if cases[:, fold].any()]
    else:
        held_out = [TEST] if cases[:, TEST].any() else []
    for name, own in zip(classes, cases, strict=True):
        _require_training_rows(quoted(name), own, held_out, settings)
    if settings.test_size and not held_out:
        raise LogitlabError(
            f"split.test_size {settings.test_size:g} holds out none of the "
            f"{cases.sum():,.0f} rows.",
            "Raise it, or set it to 0 to train and score on all rows.",
        )
    return held_out


def _require_training_rows(
    name: str, cases: Floats, held_out: list[int], settings: SplitSettings
) -> None:
    if not cases.any():
        raise LogitlabError(f"every row of the class {name} has weight 0.", "Check {data.weight}.")
    if cases.sum() == 1 and settings.test_size:
        raise LogitlabError(
            f"the class {name} has only 1 row, too few to learn from and to test on.",
            "Add rows, merge it with another class, remove it, or set {split.test_size} to 0.",
        )
    if settings.cross_validates and settings.method == "time":
        if held_out and not cases[: held_out[0]].any():
            raise LogitlabError(
                f"the class {name} has no row before the first fold, so nothing could learn it.",
                "Set {split.folds} lower, or leave it empty.",
            )
    elif any(cases[fold] == cases.sum() for fold in held_out):
        raise LogitlabError(
            f"all {cases.sum():,.0f} rows of the class {name} were held out together.",
            "Change {split.seed} or {split.test_size}, or set {split.method} to stratified.",
        )
