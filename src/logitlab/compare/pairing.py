"""Scoring two stored runs on the cases of today's table that neither's models trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from operator import eq
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from logitlab.base.arrays import Floats, Integers
from logitlab.base.blocks import Blocks, LocalBlocks
from logitlab.base.errors import LogitlabError
from logitlab.base.records import Record
from logitlab.compare.results import Results, TableFile, Tables, stored_table
from logitlab.compare.unseen_rows import SEEN, find_scorers, first_rows
from logitlab.data.clusters import Cases
from logitlab.data.dataset import with_clusters
from logitlab.data.fingerprint import Fingerprint, digest_columns
from logitlab.data.names import class_key
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema
from logitlab.data.table_file import table_loaders
from logitlab.evaluation.paired import (
    JACKKNIFE_ROWS,
    Change,
    TrainingVariance,
    Verdict,
    paired_changes,
    training_variance,
    verdict,
)
from logitlab.evaluation.scoring import Predictions
from logitlab.model.classifier import Classifier

_MOST_MATCHED_UNITS = 10**9 - 1  # the largest count that NumPy's hypergeometric draws take


class Judgement(Record):
    verdict: Verdict  # on the classifier's log-loss
    paired: bool = False
    reason: str | None = None  # why the test is not a paired one
    caveat: str | None = None  # what to know before trusting the scores
    rows: int | None = None  # that neither run saw, where a row with a count is that many rows
    flipped: int | None = None  # predictions that changed
    now_right: int | None = None
    now_wrong: int | None = None
    metrics: dict[str, Change] = Field(default_factory=dict)


@dataclass(frozen=True)
class ScorableRun:
    """A run's models, with a table and the model that may score each of its rows."""

    fingerprint: Fingerprint
    models: list[Classifier]  # one for each held-out fold
    schema: Schema
    rows: Blocks[Rows]
    scorers: Integers  # from `find_scorers`

    @classmethod
    def find(
        cls, fingerprint: Fingerprint, models: Mapping[int, Classifier], table: Path, schema: Schema
    ) -> Self:
        """`models` holds each model under the fold that it never saw."""
        rows, folds = LocalBlocks(table_loaders(table, schema)).kept(), sorted(models)
        scorers = find_scorers(fingerprint, folds, rows, schema)
        return cls(fingerprint, [models[fold] for fold in folds], schema, rows, scorers)

    def shares_rows_with(self, other: Self) -> bool:
        """Tell whether the tables begin alike: with the same classes, and some same feature."""
        first = partial(first_rows, min(self.schema.rows, other.schema.rows))
        theirs = [column.name for column in other.schema.features]
        names = [column.name for column in self.schema.features if column.name in theirs]
        (our_target, *ours), (their_target, *others) = (
            digest_columns(side.rows.derive(first), [side.schema.target, *names]).values()
            for side in (self, other)
        )
        return our_target == their_target and any(map(eq, ours, others))

    def cases(self) -> Cases:
        clustered, clusters = with_clusters(self.rows, self.schema)
        blocks = list(clustered.map(lambda rows: rows.as_cases(clusters)))
        groups = [block.groups for block in blocks if block.groups is not None]
        weights = np.concatenate([block.weights for block in blocks])
        return Cases(weights, blocks[0].counted, np.concatenate(groups) if groups else None)

    def predictions(self, at: Integers, scorers: Integers, classes: list[str]) -> Predictions:
        """Score the rows at these ascending positions, numbering the classes as in `classes`."""
        blocks = self.rows.map(partial(self._score_block, at, scorers, classes))
        return Predictions.join(list(blocks))

    def _score_block(
        self, positions: Integers, scorers: Integers, classes: list[str], rows: Rows
    ) -> Predictions:
        start = rows.positions[0]
        inside = slice(*np.searchsorted(positions, [start, start + len(rows)]))
        at, scorers = positions[inside] - start, scorers[inside]
        by_scorer = [
            _predictions(model, rows.take(at[scorers == scorer]), self.schema.target, classes)
            for scorer, model in enumerate(self.models)
        ]
        return Predictions.join(by_scorer).where(np.argsort(np.argsort(scorers, kind="stable")))


class _Shared(NamedTuple):
    """The cases that both runs held out, with an entry for each row and pair of scorers."""

    positions: Integers
    old_scorers: Integers
    new_scorers: Integers
    weights: Floats


def pair_runs(before: Results, after: Results, tables: Tables, tests: int = 1) -> Judgement:
    """Pair the runs on the later one's table, or raise an error that says why they can't be."""
    new = _scorable(after, tables.find(after, after))
    try:
        old = _scorable(before, tables.find(before, after, new.schema.rows))
    except LogitlabError:
        # A column of its own may have left the table. The cache can still have its rows.
        if (own := stored_table(before.run)) is None:
            raise
        old = _scorable(before, own)
        if not old.shares_rows_with(new):
            raise
    return pair(old, new, tests)


def pair(before: ScorableRun, after: ScorableRun, tests: int = 1) -> Judgement:
    """Judge both runs by the later one's row weights, clusters and positive class."""
    cases, classes = after.cases(), after.models[0].classes
    shared = _shared_cases(before, after, cases)
    if not len(shared.positions):
        raise LogitlabError("no row was held out by both runs")
    old = before.predictions(shared.positions, shared.old_scorers, classes)
    new = after.predictions(shared.positions, shared.new_scorers, classes)
    if not np.array_equal(old.labels, new.labels):
        raise LogitlabError("the two runs' settings find different rows in the table")
    groups = before.cases().groups if cases.groups is None else cases.groups
    groups = None if groups is None else groups[shared.positions]
    new = replace(new, weights=shared.weights, counted=cases.counted, groups=groups)
    metrics = paired_changes(old, new, tests, _training_variance(before, after, shared, classes))
    counts = new.weights if new.counted else np.sign(new.weights)
    if metrics["log_loss"].low is None:
        raise LogitlabError(f"too few rows or groups can be paired ({counts.sum():,.0f} rows)")
    was_right, is_right = (side.decisions == side.labels for side in (old, new))
    return Judgement(
        verdict=verdict(metrics["log_loss"]),
        paired=True,
        rows=round(counts.sum()),
        flipped=round(counts @ (old.decisions != new.decisions)),
        now_right=round(counts @ (is_right & ~was_right)),
        now_wrong=round(counts @ (was_right & ~is_right)),
        metrics=metrics,
    )


def _scorable(results: Results, table: TableFile) -> ScorableRun:
    fingerprint, models = results.fingerprint, results.scoring_models
    try:
        return ScorableRun.find(fingerprint, models, *table)
    except LogitlabError as error:
        raise LogitlabError(
            f"the model of {results.run.name} was trained on {error}, so nothing shows which rows "
            "it has not seen"
        ) from None


def _predictions(model: Classifier, rows: Rows, target: str, classes: list[str]) -> Predictions:
    """Number the classes as in `classes`, whichever order the model has them in."""
    key = class_key(classes)
    own = list(map(key, model.classes))
    order = np.array([own.index(key(name)) for name in classes])
    wanted = {key(name): at for at, name in enumerate(classes)}
    scored = Predictions.of(model, rows)
    return replace(
        scored,
        labels=rows.levels[target].recoded(wanted, -1, key).astype(np.intp),
        log_probabilities=scored.log_probabilities[order],
        decisions=np.argsort(order)[scored.decisions],
    )


def _shared_cases(before: ScorableRun, after: ScorableRun, cases: Cases) -> _Shared:
    rows = min(before.schema.rows, after.schema.rows)
    weights = cases.weights[:rows]
    if not (before.fingerprint.deal or after.fingerprint.deal):
        old, new = before.scorers[:rows], after.scorers[:rows]
        at = np.flatnonzero((old != SEEN) & (new != SEEN) & (weights > 0))
        return _Shared(at, old[at], new[at], weights[at])
    old, new = (_units(side, weights) for side in (before, after))
    if not cases.counted or not np.array_equal(old.sum(axis=1), new.sum(axis=1)):
        raise LogitlabError("the two runs find different counts in the table")
    return _match_units(old, new, split_alike=before.fingerprint.split == after.fingerprint.split)


def _units(side: ScorableRun, counts: Floats) -> Integers:
    scorers = side.scorers[: len(counts)]
    if side.fingerprint.deal:
        return scorers
    return np.eye(len(side.models) + 1, dtype=np.int64)[scorers] * counts.astype(np.int64)[:, None]


def _match_units(old: Integers, new: Integers, split_alike: bool) -> _Shared:
    """A row's counted cases have no names, so two splits overlap as two random draws would."""
    (rows, old_width), new_width = old.shape, new.shape[1]
    overlaps = np.zeros((rows, old_width, new_width), np.int64)
    old, new = old.copy(), new.copy()
    if split_alike and old_width == new_width:
        same = np.flatnonzero((old == new).all(axis=1))
        overlaps[same] = old[same, :, None] * np.eye(old_width, dtype=np.int64)
        old[same] = new[same] = 0
    if old.sum(axis=1).max() > _MOST_MATCHED_UNITS:
        raise LogitlabError("the two runs split counts of a billion or more differently")
    random = np.random.default_rng(0)
    for one, other in product(range(old_width), range(new_width)):
        drawn = random.hypergeometric(new[:, other], new[:, other + 1 :].sum(axis=1), old[:, one])
        overlaps[:, one, other] += drawn
        old[:, one] -= drawn
        new[:, other] -= drawn
    at = np.nonzero(overlaps[:, :SEEN, :SEEN])
    return _Shared(at[0], at[1], at[2], overlaps[at].astype(np.float64))


def _training_variance(
    before: ScorableRun, after: ScorableRun, shared: _Shared, classes: list[str]
) -> TrainingVariance:
    sample = slice(None, None, 1 + len(shared.positions) // JACKKNIFE_ROWS)
    positions = shared.positions[sample]
    by_fold = []
    for side in (before, after):
        if len(side.models) > 1 and not side.fingerprint.split.time:  # whose folds train each other
            scorers = (np.full(len(positions), at) for at in range(len(side.models)))
            answers = (side.predictions(positions, each, classes) for each in scorers)
            by_fold.append(np.array([each.log_probabilities for each in answers]))
    cases = shared.weights.sum() if after.schema.weight_kind == "count" else len(shared.weights)
    same_folds = np.array_equal(shared.old_scorers, shared.new_scorers)
    models = before.models, after.models
    return training_variance(models, cases, by_fold, shared.weights[sample], same_folds)
