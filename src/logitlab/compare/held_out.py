"""Scoring a stored model on the rows of today's table that it provably never trained on."""

from dataclasses import dataclass, replace
from functools import partial
from operator import eq
from pathlib import Path

import numpy as np

from logitlab.base.arrays import Hashes, Mask
from logitlab.base.errors import LogitlabError
from logitlab.base.wording import listed
from logitlab.data.fingerprint import digest_columns
from logitlab.data.loaders import table_loaders
from logitlab.data.rows import Rows
from logitlab.data.schema import Schema, match_key
from logitlab.data.splitting import TEST, assign_folds
from logitlab.evaluation.scoring import Predictions
from logitlab.models.classifier import Classifier
from logitlab.parallel.blocks import Blocks, LocalBlocks


@dataclass(frozen=True)
class HeldOut:
    model: Classifier
    schema: Schema
    rows: Blocks[Rows]
    unseen: Mask  # for each row of the table

    @classmethod
    def find(cls, model: Classifier, table: Path, schema: Schema) -> "HeldOut":
        """Split the table's first rows as the model's run did, and check its fingerprint."""
        proof = model.trained_on
        if proof is None:
            raise LogitlabError("has no record of its training rows")
        if sorted(map(match_key, model.classes)) != sorted(map(match_key, schema.classes)):
            raise LogitlabError(f"has the classes {listed(model.classes)}, and the table others")
        if proof.rows > schema.rows:
            raise LogitlabError(
                f"was trained on a table of {proof.rows:,} rows, and this one has {schema.rows:,}"
            )
        rows = LocalBlocks(table_loaders(table, schema)).kept()
        first = rows.map(partial(_among, np.arange(schema.rows) < proof.rows))
        folds = assign_folds(first, schema.model_copy(update={"rows": proof.rows}), proof.split)
        unseen = np.pad(folds.folds == TEST, (0, schema.rows - proof.rows), constant_values=True)
        digests = digest_columns(rows.derive(partial(_among, ~unseen)), list(proof.digests))
        if changed := [name for name in digests if digests[name] != proof.digests[name]]:
            raise LogitlabError(
                f"was trained on rows whose order or values of {listed(changed, 3)} have changed, "
                "so nothing shows which rows it has not seen"
            )
        return cls(model, schema, rows, unseen)

    def shares_rows_with(self, other: "HeldOut") -> bool:
        """Whether two tables begin with the same rows: the same classes, and some same feature."""
        rows = min(self.schema.rows, other.schema.rows)
        theirs = [column.name for column in other.schema.features]
        names = [column.name for column in self.schema.features if column.name in theirs]
        (our_target, *ours), (their_target, *others) = (
            digest_columns(
                side.rows.derive(partial(_among, np.arange(side.schema.rows) < rows)),
                [side.schema.target, *names],
            ).values()
            for side in (self, other)
        )
        return our_target == their_target and any(map(eq, ours, others))

    def predictions(self, chosen: Mask, classes: list[str]) -> Predictions:
        """For the chosen rows, with the classes numbered as in `classes`."""
        own = [match_key(name) for name in self.model.classes]
        order = np.array([own.index(match_key(name)) for name in classes])
        wanted = {match_key(name): at for at, name in enumerate(classes)}

        def score(rows: Rows) -> Predictions:
            rows = _among(chosen, rows)
            scored = Predictions.of(self.model, rows)
            return replace(
                scored,
                labels=rows.levels[self.schema.target].recoded(wanted, -1).astype(np.intp),
                log_probabilities=scored.log_probabilities[order],
                decisions=np.argsort(order)[scored.decisions],
            )

        return Predictions.join(list(self.rows.map(score)))

    def groups(self, chosen: Mask) -> Hashes | None:
        if (name := self.schema.group) is None:
            return None
        hashes = self.rows.map(lambda rows: _among(chosen, rows).id_hashes(name))
        return np.concatenate(list(hashes))


def _among(chosen: Mask, rows: Rows) -> Rows:
    return rows.where(chosen[rows.positions])
