"""Assigning each row to the test set or to one of the training set's cross-validation folds.

The stratified and group methods look only at what came before a row, so appending rows moves no
old one, and no method looks at a feature.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from logitlab.base.arrays import Integers, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.records import Record
from logitlab.base.seeded import deal, uniform
from logitlab.base.settings import SplitSettings
from logitlab.base.wording import quoted
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema

TEST = -1
FOLDS = 5


class Split(Record):
    settings: SplitSettings
    train: int
    test: int  # 0 when the model is scored on its training rows


def assign_folds(blocks: Iterable[Rows], schema: Schema, settings: SplitSettings) -> Integers:
    """One byte for each row: TEST, or its fold."""
    if settings.method == "time":
        times = np.concatenate([rows.numbers[str(schema.time)] for rows in blocks])
        return _by_time(times, settings.test_size)
    if settings.method == "group":
        return np.concatenate(list(_by_group(blocks, str(schema.group), settings)))
    shuffled = None
    if settings.method == "shuffle":
        # The draw of scikit-learn's train_test_split.
        order = np.random.RandomState(settings.seed).permutation(schema.rows)
        shuffled = np.zeros(schema.rows, bool)
        shuffled[order[: math.ceil(settings.test_size * schema.rows)]] = True
    return np.concatenate(list(_by_class(blocks, settings, shuffled)))


def check_split(counts: Integers, classes: list[str], settings: SplitSettings) -> Split:
    """`counts` holds the training and the test rows of each class."""
    for name, (train, test) in zip(classes, counts, strict=True):
        if train + test == 1 and settings.test_size:
            raise LogitlabError(
                f"the class {quoted(name)} has only 1 row, too few to learn from and to test on.",
                "Add rows, merge it with another class, remove it, or set {split.test_size} to 0.",
            )
        if not train:
            raise LogitlabError(
                f"all {test} rows of the class {quoted(name)} fell in the test set.",
                "Change {split.seed} or {split.test_size}, or set {split.method} to stratified.",
            )
    train, test = map(int, counts.sum(axis=0))
    if settings.test_size and not test:
        raise LogitlabError(
            f"split.test_size {settings.test_size:g} holds out none of the {train} rows. "
            "Raise it, or set it to 0 to train and score on all rows."
        )
    return Split(settings=settings, train=train, test=test)


def _by_class(
    blocks: Iterable[Rows], settings: SplitSettings, shuffled: Mask | None
) -> Iterator[Integers]:
    # A class is seeded by when it first appeared, so that renaming it changes nothing.
    seeds: dict[int, int] = {}
    seen: Counter[int] = Counter()
    trained: Counter[int] = Counter()
    for rows in blocks:
        folds = np.full(len(rows), TEST, np.int8)
        members = {k: np.flatnonzero(rows.labels == k) for k in np.unique(rows.labels).tolist()}
        for label, at in sorted(members.items(), key=lambda item: item[1][0]):
            seed = seeds.setdefault(label, (settings.seed << 16) + 2 * len(seeds))
            if shuffled is None:
                training = at[~_held_out(seen[label] + np.arange(len(at)), settings, seed)]
            else:
                training = at[~shuffled[rows.positions[at]]]
            folds[training] = _dealt(trained[label] + np.arange(len(training)), seed + 1)
            seen[label] += len(at)
            trained[label] += len(training)
        yield folds


def _by_group(blocks: Iterable[Rows], column: str, settings: SplitSettings) -> Iterator[Integers]:
    ranks: dict[int, int] = {}
    seed = settings.seed << 16
    for rows in blocks:
        groups, first, codes = np.unique(rows.hashes(column), True, True)
        for group in groups[np.argsort(first)].tolist():
            ranks.setdefault(group, len(ranks))
        rank = np.array([ranks[group] for group in groups.tolist()], np.int64)
        folds = np.where(_held_out(rank, settings, seed), TEST, _dealt(rank, seed + 1))
        yield folds.astype(np.int8)[codes]


def _by_time(times: np.ndarray, test_size: float) -> Integers:
    """The latest rows are held out, and the rest form FOLDS + 1 periods. Ties stay together."""
    ordered = np.sort(times)
    train = len(times) - math.ceil(test_size * len(times))
    folds = np.searchsorted(ordered[np.arange(1, FOLDS + 1) * train // (FOLDS + 1)], times, "right")
    if train < len(times):
        start = ordered[train]
        folds[times > start if start == ordered[0] else times >= start] = TEST
    return folds.astype(np.int8)


def _held_out(ranks: Integers, settings: SplitSettings, seed: int) -> Mask:
    """One rank at random from each run of about 1/test_size, which keeps the share exact."""
    share = Fraction(settings.test_size).limit_denominator(10**6)
    rarer = min(share, 1 - share)
    picked = np.zeros(len(ranks), bool)
    if rarer:
        run = ranks * rarer.numerator // rarer.denominator
        start, stop = (-(-at * rarer.denominator // rarer.numerator) for at in (run, run + 1))
        picked = ranks == start + (uniform(run, seed) * (stop - start)).astype(np.int64)
    return picked if rarer == share else ~picked


def _dealt(ranks: Integers, seed: int) -> Integers:
    return deal(ranks, FOLDS, lambda runs: uniform(runs, seed) * FOLDS)
