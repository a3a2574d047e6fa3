"""Opens the pipeline's table together with its split, as `generate` and `split` wrote them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from logitlab.base import paths
from logitlab.base.blocks import Blocks, ClusterBlocks, LocalBlocks
from logitlab.base.resources import memory_budget
from logitlab.data.likeness import Clusters
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema
from logitlab.data.splitting import (
    PERIODS_PER_FOLD,
    TEST,
    TUNING_FOLDS,
    Split,
    read_split,
    with_folds,
)
from logitlab.data.table_file import GroupFile, Loaders, table_loaders


@dataclass(frozen=True)
class TrainingSet:
    rows: Blocks[Rows]
    size: float  # about how many rows a pass goes over
    periods: int | None  # how many it spans, under a split by time
    clusters: str | None = None  # the column whose rows are not independent

    def tuning_folds(self) -> Iterator[tuple[Blocks[Rows], Blocks[Rows]]]:
        """Yield each fold's rows to learn from and to judge by. Time only runs forwards."""
        relation: np.ufunc
        if self.periods is None:
            judged, relation = range(TUNING_FOLDS), np.not_equal
        else:
            judged, relation = range(1, self.periods)[-TUNING_FOLDS:], np.less
        for fold in judged:
            yield (
                self.rows.derive(partial(_where, "tuning_folds", relation, fold)),
                self.rows.derive(partial(_where, "tuning_folds", np.equal, fold)),
            )


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    split: Split
    rows: Blocks[Rows]

    @classmethod
    def open(
        cls,
        table: Path,
        schema: Schema,
        split: Path,
        place: Callable[[Loaders], Blocks[Rows]] = LocalBlocks,
    ) -> "Dataset":
        """Open the files. `place` decides where the blocks are read and worked on."""
        summary = read_split(split)
        loaders = [
            partial(_load, load, split.resolve(), group, summary)
            for group, load in enumerate(table_loaders(table, schema))
        ]
        return cls(schema, summary, place(loaders))

    def kept(self) -> "Dataset":
        """Keep the rows in memory for repeated passes, if they need under half of the budget."""
        return replace(self, rows=self.rows.kept()) if self.size < memory_budget() / 2 else self

    @property
    def size(self) -> int:
        """About how many bytes the rows take in memory."""
        return 8 * self.split.stored_rows * len(self.schema.features)

    @property
    def clusters(self) -> str | None:
        """The column whose rows are not independent."""
        return self.split.clusters.column

    def shipped_fold(self, refit: bool) -> int | None:
        """Return the fold that the model to ship leaves out, if it leaves out any."""
        return TEST if self.split.held_out == [TEST] and not refit else None

    def without(self, fold: int | None) -> TrainingSet:
        """Return the training rows of the model that is scored on this fold, or all for None."""
        split, settings = self.split, self.split.settings
        rows, share, periods = self.rows, 1.0, None
        is_forward = settings.method == "time" and settings.cross_validates
        if is_forward:
            periods = PERIODS_PER_FOLD * (settings.fold_count + 1 if fold is None else fold)
        elif settings.method == "time":
            periods = TUNING_FOLDS + (2 if fold is None and split.test else 1)
        if fold is not None:
            relation = np.less if is_forward else np.not_equal
            rows = rows.derive(partial(_where, "folds", relation, fold))
            untested = split.train / (split.train + split.test)
            share = untested if fold == TEST else 1 - 1 / len(split.held_out)
        return TrainingSet(rows, share * split.stored_rows, periods, self.clusters)


def load_schema() -> Schema:
    return Schema.model_validate_json(paths.SCHEMA.read_bytes())


def load_dataset(distribute: bool = True) -> Dataset:
    """Open the project's dataset, on the Dask cluster that the environment names, if any."""
    place: Callable[[Loaders], Blocks[Rows]] = LocalBlocks
    if distribute and (address := os.environ.get("DASK_SCHEDULER_ADDRESS")):
        place = partial(ClusterBlocks.on, address)
    return Dataset.open(paths.TABLE, load_schema(), paths.SPLIT, place)


def with_clusters(rows: Blocks[Rows], schema: Schema) -> tuple[Blocks[Rows], str | None]:
    """Return the `rows` and `clusters` that a `Dataset` would have, for a table without a split."""
    clusters = Clusters.of(rows, schema)
    return rows.derive(clusters.named_in), clusters.column


def _load(load: Callable[[], Rows], split: Path, group: int, summary: Split) -> Rows:
    rows = summary.clusters.named_in(with_folds(load(), GroupFile(split).read(group)))
    if rows.weights is None or rows.counted:
        return rows
    return replace(rows, weights=rows.weights / summary.mean_weight)


def _where(field: str, relation: np.ufunc, fold: int, rows: Rows) -> Rows:
    return rows.where(relation(getattr(rows, field), fold))
