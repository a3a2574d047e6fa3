"""Giving each row to the fold that holds it out, and to a fold that tunes the settings.

No method looks at a feature. The stratified one looks only at what came before a row, so appending
rows moves no old one. The group method looks only at a row's group, so no edit moves another row.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from logitlab.base.arrays import Hashes, Integers, Mask
from logitlab.base.seeded import deal, uniform
from logitlab.base.settings import SplitSettings
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema

TEST = -1
TUNING_FOLDS = 5
PERIODS_PER_FOLD = 3  # under a split by time, so that the first fold can be tuned too
_MOST_SALTS = 100


@dataclass(frozen=True, slots=True)
class Assignment:
    """One byte for each row. Without `split.folds`, a fold is TEST or the row's tuning fold."""

    folds: Integers
    tuning_folds: Integers
    salt: int = 0  # see `by_value`

    @classmethod
    def single(cls, is_test: Mask, tuning_folds: Integers, salt: int = 0) -> "Assignment":
        tuning_folds = tuning_folds.astype(np.int8)
        return cls(np.where(is_test, np.int8(TEST), tuning_folds), tuning_folds, salt)

    @classmethod
    def join(cls, parts: Iterable["Assignment"]) -> "Assignment":
        folds, tuning_folds = zip(*((each.folds, each.tuning_folds) for each in parts), strict=True)
        return cls(np.concatenate(folds), np.concatenate(tuning_folds))


def assign_folds(blocks: Iterable[Rows], schema: Schema, settings: SplitSettings) -> Assignment:
    if settings.method == "time":
        return _by_time(blocks, str(schema.time), settings)
    if settings.method == "group":
        return _by_group(blocks, str(schema.group), len(schema.classes), settings)
    shuffled = _shuffled(schema.rows, settings) if settings.method == "shuffle" else None
    return Assignment.join(_by_class(blocks, settings, shuffled))


def by_value(groups: Hashes, settings: SplitSettings, salt: int) -> Assignment:
    """From each group's hash alone. By this, later runs tell which rows a model never saw."""
    seed = (settings.seed << 16) + 2 * salt
    side, tuning = uniform(groups, seed), (uniform(groups, seed + 1) * TUNING_FOLDS).astype(np.int8)
    if settings.cross_validates:
        return Assignment((side * settings.fold_count).astype(np.int8), tuning, salt)
    return Assignment.single(side < settings.test_size, tuning, salt)


def has_clusters(blocks: Iterable[Rows], column: str) -> bool:
    """Whether some group has several cases. Usually the first block shows that."""
    seen = []
    for rows in blocks:
        seen.append(rows.id_hashes(column)[rows.cases > 0])
        if rows.cases.max(initial=0) > 1 or _has_repeats(seen[-1]):
            return True
    return _has_repeats(np.concatenate(seen))


def _has_repeats(ids: Hashes) -> bool:
    return not np.diff(np.sort(ids)).all()


def deal_counts(rows: Rows, settings: SplitSettings) -> tuple[Integers, Assignment, Integers]:
    """Each unit of each count goes its own way: the rows, their folds, and their parts' counts.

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
    dealt = (
        Assignment(side, tuning)
        if settings.cross_validates
        else Assignment.single(side == 0, tuning)
    )
    return at, dealt, counts[at, cells]


def _shuffled(rows: int, settings: SplitSettings) -> Integers:
    """The draw of scikit-learn's train_test_split, or of its KFold."""
    order, folds = np.random.RandomState(settings.seed).permutation(rows), np.zeros(rows, np.int8)
    if settings.cross_validates:
        for fold, members in enumerate(np.array_split(order, settings.fold_count)):
            folds[members] = fold
    else:
        folds[order[: math.ceil(settings.test_size * rows)]] = TEST
    return folds


def _by_class(
    blocks: Iterable[Rows], settings: SplitSettings, shuffled: Integers | None
) -> Iterator[Assignment]:
    # A class is seeded by when it first appeared, so that renaming it changes nothing.
    seeds: dict[int, int] = {}
    seen: Counter[int] = Counter()
    tuned: Counter[tuple[int, int]] = Counter()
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
                folds[at] = _dealt(ranks, settings.fold_count, seed)
            else:
                folds[at] = np.where(_held_out(ranks, settings.test_size, seed), TEST, 0)
            for fold in np.unique(folds[at]).tolist():
                inside = at[folds[at] == fold]
                ranks = tuned[label, fold] + np.arange(len(inside))
                tuning[inside] = (_dealt(ranks, TUNING_FOLDS, seed + 1) + fold) % TUNING_FOLDS
                tuned[label, fold] += len(inside)
        yield (
            Assignment(folds, tuning)
            if settings.cross_validates
            else Assignment.single(folds == TEST, tuning)
        )


def _by_group(
    blocks: Iterable[Rows], column: str, classes: int, settings: SplitSettings
) -> Assignment:
    """With few groups, a hash can leave a side without a class. Other salts are then tried."""
    parts = [(rows.id_hashes(column), rows.labels, rows.cases > 0) for rows in blocks]
    groups, labels, weighs = (np.concatenate(each) for each in zip(*parts, strict=True))

    def spans(folds: Integers, among: Mask) -> Integers:
        """The number of folds that each class is in."""
        cells = labels[among].astype(np.int32) * 256 + folds[among].view(np.uint8)
        return (np.bincount(cells, minlength=256 * classes).reshape(classes, -1) > 0).sum(axis=1)

    best, best_merit = None, (-1, -1, -1)
    for salt in range(_MOST_SALTS):
        tried = by_value(groups, settings, salt)
        is_test = tried.folds == TEST
        tuned = spans(tried.tuning_folds, weighs & ~is_test)
        if settings.cross_validates:
            learned = tested = spans(tried.folds, weighs) > 1
        else:
            learned = tuned > 0
            tested = (spans(tried.folds, weighs & is_test) > 0) | (settings.test_size == 0)
        merit = (int(learned.sum()), int(tested.sum()), int((tuned > 1).sum()))
        if best is None or merit > best_merit:
            best, best_merit = tried, merit
        if min(merit) == classes:
            break
    assert best is not None
    return best


def _by_time(blocks: Iterable[Rows], column: str, settings: SplitSettings) -> Assignment:
    """A tuning fold is a period. Folds are later runs of periods, and ties stay together."""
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
    """One rank at random from each run of about 1/test_size, which keeps the share exact."""
    share = Fraction(test_size).limit_denominator(10**6)
    rarer = min(share, 1 - share)
    picked = np.zeros(len(ranks), bool)
    if rarer:
        run = ranks * rarer.numerator // rarer.denominator
        up = rarer.numerator - 1  # to round up
        start, stop = ((at * rarer.denominator + up) // rarer.numerator for at in (run, run + 1))
        picked = ranks == start + (uniform(run, seed) * (stop - start)).astype(np.int64)
    return picked if rarer == share else ~picked


def _dealt(ranks: Integers, folds: int, seed: int) -> Integers:
    return deal(ranks, folds, lambda runs: uniform(runs, seed) * folds)
